//! The config's `[check]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use wattchdog_health::checks::{CheckSpec, Runner, Tool};
use wattchdog_health::ledger::Policy;
use wattchdog_health::{Judge, Phase, Profile, RuleId, Verdict};

use crate::values::Time;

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
    pub slurm_repair: bool,
    pub slurm_remedy_budget: Option<u32>,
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
            Err("the diagnostics level must be from 0 to 4")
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
            ..Judge::default()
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

    /// A phase's checks on this machine: the usual one, and then the user's own. `level` is DCGM's, if one was chosen.
    pub fn checks(&self, phase: Phase, level: Option<u8>, is_amd: bool) -> Vec<CheckSpec> {
        let dcgm_level = level.unwrap_or(1);
        let collector = CheckSpec {
            needs_idle: false,
            ..CheckSpec::of_phase(phase, Runner::Collector, self.timeout(phase, dcgm_level))
        };
        let command = |name: &str, command: &str, tool: Tool| CheckSpec {
            name: name.into(),
            needs_idle: phase == Phase::Diagnostics || tool == Tool::Nccl,
            runner: Runner::Command {
                command: command.into(),
                tool,
            },
            ..collector.clone()
        };
        let mut checks = match (phase, &self.diagnostics_command, &self.nccl_command) {
            (Phase::Diagnostics, Some(diagnostics), _) => vec![command(
                "diagnostics_command",
                diagnostics,
                Tool::Diagnostics,
            )],
            (Phase::Diagnostics, None, _) if dcgm_level == 0 || is_amd => Vec::new(),
            (Phase::Diagnostics, None, _) => vec![command(
                "dcgmi",
                &format!("dcgmi diag -r {dcgm_level} -j"),
                Tool::Dcgm,
            )],
            (Phase::Network, _, Some(nccl)) => {
                vec![collector.clone(), command("nccl_command", nccl, Tool::Nccl)]
            }
            _ => vec![collector.clone()],
        };
        for custom in self.commands.iter().filter(|custom| custom.phase == phase) {
            checks.push(command(
                &custom.name,
                &custom.command,
                Tool::Custom(custom.name.clone()),
            ));
        }
        checks
    }

    pub(super) fn timeout(&self, phase: Phase, level: u8) -> Duration {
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
