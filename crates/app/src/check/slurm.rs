//! `check --slurm`.

mod drain;
mod history;
mod repair;
mod turn;
mod visit;

use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use wattchdog_adapters::host;
use wattchdog_adapters::slurm::SlurmNode;
use wattchdog_control::floor::DEFAULT_FLOOR;
use wattchdog_energy::cost::Share;
use wattchdog_health::{Judge, Phase, Verdict, rules};

use super::settings::CheckSettings;
use crate::values::Time;
pub use turn::take_turn;
pub use visit::{Mode, Visit};

const NODE: &str = "SLURMD_NODENAME";
/// Slurm ends a health check after a minute, and a job is waiting for its prolog.
const PHASE_TIME: Duration = Duration::from_secs(15);

/// The share of the GPU nodes that no doubt takes out of service.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Floor(f64);

impl Default for Floor {
    fn default() -> Self {
        Self(DEFAULT_FLOOR)
    }
}

impl TryFrom<String> for Floor {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Ok(Self(text.parse::<Share>()?.get()))
    }
}

#[derive(Args)]
#[command(next_help_heading = "Slurm")]
pub struct Options {
    /// Drain this node for a fault, and resume it when that has gone; for HealthCheckProgram and Prolog
    #[arg(long)]
    slurm: bool,
    /// The path of scontrol, since Slurm gives its hooks no PATH [default: look in the usual folders]
    #[arg(long, value_name = "FILE", requires = "slurm")]
    scontrol: Option<String>,
    /// Take the next step of this node's repair; a health check starts this by itself
    #[arg(long, hide = true, requires = "slurm", conflicts_with = "from")]
    repair: bool,
}

impl Options {
    pub fn is_hook(&self) -> bool {
        self.slurm && std::env::var_os(NODE).is_some()
    }

    pub fn mode(&self, has_diagnostics: bool) -> Mode {
        match (self.repair, has_diagnostics) {
            (true, _) => Mode::Repair,
            (false, true) => Mode::Full,
            (false, false) => Mode::Cheap,
        }
    }

    /// Saved output is of some other machine than this host.
    pub fn node(&self, named: Option<String>, is_live: bool) -> Result<Option<SlurmNode>, String> {
        let host_name = || Some(host::name().split('.').next()?.to_owned()).filter(|_| is_live);
        if !self.slurm {
            return Ok(None);
        }
        let name = named
            .or_else(|| std::env::var(NODE).ok())
            .or_else(host_name)
            .ok_or("with --from, give the Slurm node's name with --node")?;
        SlurmNode::new(self.scontrol.clone().unwrap_or("scontrol".into()), name).map(Some)
    }
}

/// Slurm may start a job at any moment, so no test takes the cards unless it is asked for on the spot.
pub fn keep_it_cheap(settings: &mut CheckSettings) {
    (settings.diagnostics_command, settings.nccl_command) = (None, None);
    settings.diagnostics_level = 0.try_into().ok();
    settings.commands.retain(|custom| custom.phase.is_cheap());
    settings
        .require
        .iter_mut()
        .for_each(|phases| phases.retain(|phase| phase.is_cheap()));
    for phase in Phase::ALL {
        settings.timeouts.entry(phase).or_insert(Time(PHASE_TIME));
    }
}

/// The judge that says when a check stops, and nothing else.
///
/// A check stops at the first phase that fails. But the floor may keep a node with too few CPUs in service, and
/// then its hardware phase must still run, or a card could be lost there unseen.
pub fn past_early_doubts(judge: &Judge) -> Judge {
    let early_rules =
        rules::all().filter(|rule| rule.phase < Phase::Hardware && rule.verdict < Verdict::Lost);
    let early_commands = judge
        .custom_phases
        .iter()
        .filter(|(_, phase)| **phase < Phase::Hardware);
    let mut lenient = judge.clone();
    for id in early_rules
        .flat_map(|rule| rule.each_id())
        .chain(early_commands.map(|(id, _)| id.clone()))
    {
        lenient.verdicts.insert(id, Verdict::Inconclusive);
    }
    lenient
}
