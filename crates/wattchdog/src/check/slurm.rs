//! `check --slurm`.

use std::time::Duration;

use clap::Args;
use wattchdog_adapters::host;
use wattchdog_adapters::slurm::SlurmNode;
use wattchdog_control::slurm::{Action, Circumstances, decide};
use wattchdog_health::{Case, Judgement, Phase};
use wattchdog_report::check::Slurm;

use super::memory::Memory;
use super::settings::Settings;
use crate::settings::Time;

const NODE: &str = "SLURMD_NODENAME";
/// Slurm ends a health check after a minute, and a job is waiting for its prolog.
const PHASE_TIME: Duration = Duration::from_secs(15);

#[derive(Args)]
#[command(next_help_heading = "Slurm")]
pub struct Options {
    /// Drain this node for a fault, and resume it when that has gone; for HealthCheckProgram and Prolog
    #[arg(long)]
    slurm: bool,
    /// Slurm gives its hooks no PATH [default: scontrol, in the usual folders]
    #[arg(long, value_name = "FILE", requires = "slurm")]
    scontrol: Option<String>,
}

impl Options {
    pub fn is_hook(&self) -> bool {
        self.slurm && std::env::var_os(NODE).is_some()
    }

    /// Saved output is of some other machine than this host.
    pub fn node(&self, named: Option<String>, is_live: bool) -> Result<Option<SlurmNode>, String> {
        let own = || Some(host::name().split('.').next()?.to_owned()).filter(|_| is_live);
        if !self.slurm {
            return Ok(None);
        }
        let name =
            named.or_else(|| std::env::var(NODE).ok()).or_else(own).ok_or("with --from, it needs --node")?;
        SlurmNode::new(self.scontrol.clone().unwrap_or("scontrol".into()), name).map(Some)
    }
}

/// Slurm may start a job at any moment, so no test takes the cards unless it is asked for on the spot.
pub fn keep_it_cheap(settings: &mut Settings) {
    (settings.diagnostics_command, settings.nccl_command) = (None, None);
    settings.diagnostics_level = 0.try_into().ok();
    settings.commands.retain(|custom| custom.phase.is_cheap());
    settings.require.iter_mut().for_each(|phases| phases.retain(|phase| phase.is_cheap()));
    for phase in Phase::ALL {
        settings.timeouts.entry(phase).or_insert(Time(PHASE_TIME));
    }
}

pub async fn act(node: &SlurmNode, case: &Case, judgement: &Judgement, memory: Option<&Memory<'_>>) -> Slurm {
    let now = match memory {
        Some(memory) => Circumstances { boot: &memory.place.boot, has_pardon: memory.has_pardon(case).await },
        None => Circumstances::default(),
    };
    let done = async {
        Ok::<_, String>(match decide(case, judgement, &node.standing().await?, now) {
            Action::Drain(reason) => node.drain(&reason).await.map(|()| ("drained", Some(reason)))?,
            Action::Resume => node.undrain().await.map(|()| ("resumed", None))?,
            Action::Leave(why) => (Slurm::NONE, why),
        })
    };
    let (action, reason) = done.await.unwrap_or_else(|why| ("failed", Some(why)));
    Slurm { node: node.name.clone(), action, reason }
}
