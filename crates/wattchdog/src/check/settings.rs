//! The config's `[check]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use wattchdog_health::ledger::Policy;
use wattchdog_health::{Judge, Phase, Profile, RuleId, Verdict};

use crate::settings::Time;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CheckSettings {
    pub require: Option<Vec<Phase>>,
    pub diagnostics_level: Option<Level>,
    pub diagnostics_command: Option<String>,
    pub nccl_command: Option<String>,
    pub disk: Option<PathBuf>,
    pub timeouts: BTreeMap<Phase, Time>,
    strikes: Option<usize>,
    strikes_within: Option<Time>,
    parole: Option<Time>,
    pub profiles: BTreeMap<String, Profile>,
    rules: BTreeMap<ChangedRule, Verdict>,
    pub commands: Vec<Custom>,
    pub slurm_floor: super::slurm::Floor,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Custom {
    pub name: String,
    pub phase: Phase,
    pub command: String,
    verdict: Option<Verdict>,
}

/// DCGM's, where 0 is none.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "u8")]
pub struct Level(pub u8);

impl TryFrom<u8> for Level {
    type Error = &'static str;

    fn try_from(level: u8) -> Result<Self, Self::Error> {
        if level <= 4 {
            Ok(Self(level))
        } else {
            Err("a level is from 0 to 4")
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct ChangedRule(RuleId);

impl TryFrom<String> for ChangedRule {
    type Error = String;

    fn try_from(id: String) -> Result<Self, String> {
        let rule = RuleId::parse(&id);
        rule.may_override()
            .map_err(|why| format!("{id:?}: {why}, and an id is written in quotes"))
            .map(|()| Self(rule))
    }
}

impl Custom {
    pub fn rule(&self) -> RuleId {
        RuleId::Custom(self.name.clone())
    }
}

impl CheckSettings {
    pub fn judge(&self, profile: Profile) -> Judge {
        let changed = self
            .rules
            .iter()
            .map(|(id, verdict)| (id.0.clone(), *verdict));
        let custom_verdicts = self
            .commands
            .iter()
            .map(|custom| (custom.rule(), custom.verdict.unwrap_or(Verdict::Config)));
        let custom_phases = self
            .commands
            .iter()
            .map(|custom| (custom.rule(), custom.phase))
            .collect();
        Judge {
            profile,
            verdicts: changed.chain(custom_verdicts).collect(),
            custom_phases,
        }
    }

    pub fn policy(&self) -> Policy {
        let usual = Policy::default();
        Policy {
            strikes: self.strikes.unwrap_or(usual.strikes),
            window: self.strikes_within.map_or(usual.window, |time| time.0),
            parole: self.parole.map(|time| time.0),
        }
    }

    pub fn timeout(&self, phase: Phase, level: u8) -> Duration {
        let minutes = match phase {
            Phase::Identity | Phase::Host | Phase::Hardware => 1,
            Phase::Diagnostics if self.diagnostics_command.is_some() => 60,
            Phase::Diagnostics => [2, 2, 15, 60, 180][usize::from(level)],
            Phase::Network => 10,
        };
        self.timeouts
            .get(&phase)
            .map_or(Duration::from_secs(60 * minutes), |time| time.0)
    }
}
