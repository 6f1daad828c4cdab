//! `remedy`: what the gate's Job runs on a node.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use jiff::Timestamp;
use wattchdog_adapters::host;
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::machine::collector::{Collector, TimeLimit};
use wattchdog_app::error::{Error, Result};
use wattchdog_control::gate::RemedyOutcome;
use wattchdog_health::ladder::RemedyKind;
use wattchdog_report::Exit;

use crate::console;

const TIME_LIMIT: Duration = Duration::from_mins(10);
/// The shell's status for a command that cannot be run. The gate takes it to mean that nothing was done.
const NOT_STARTED: i32 = 126;

#[derive(Args)]
pub struct Arguments {
    /// reset or reboot
    kind: RemedyKind,
    /// Where the host's root is
    #[arg(long, value_name = "DIR")]
    root: PathBuf,
    /// Act only if the host's boot id is this one; empty for any boot
    #[arg(long, value_name = "ID")]
    boot: String,
    /// Do nothing after this time
    #[arg(long, value_name = "TIME")]
    not_after: Timestamp,
}

pub async fn remedy(args: Arguments) -> Result<Exit> {
    let machine = Machine(args.root);
    let collector = Collector {
        machine: &machine,
        chroot: true,
        time_limit: TimeLimit::EachTool(TIME_LIMIT),
    };
    let is_same_boot = args.boot.is_empty() || machine.boot_id() == Some(args.boot);
    let outcome = match args.kind {
        _ if !is_same_boot => {
            RemedyOutcome::NotStarted("the machine has booted since the fault was found".into())
        }
        _ if host::now().wall > args.not_after => RemedyOutcome::NotStarted(format!(
            "it is too late: it had to begin by {}, on the node's clock",
            args.not_after
        )),
        RemedyKind::Reset => collector.reset().await,
        RemedyKind::Reboot => collector.reboot().await,
    };
    match outcome {
        RemedyOutcome::Reset | RemedyOutcome::Ran => Ok(Exit::Good),
        RemedyOutcome::Failed(why) => Err(Error::new(why).exit(Exit::Bad)),
        RemedyOutcome::NotStarted(why) => {
            console::error(&why);
            std::process::exit(NOT_STARTED)
        }
    }
}
