//! The outside, as the loops see it. Implementations make no choices and never fail: whatever
//! goes wrong is part of the result.

use wattchdog_control::Moment;
use wattchdog_control::authority::{Permit, Restore};
use wattchdog_control::evidence::{CommandReport, Identity, Observation, ProbeReport};
use wattchdog_control::sentinel::{Check, Probe};

use crate::journal::Record;

pub trait World {
    fn now(&self) -> Moment;

    /// Shows a record to whoever is following along. Must not block.
    fn announce(&self, record: &Record);

    /// Logs a problem that belongs to no one subject. Must not block.
    fn warn(&self, message: &str);

    /// Whether a [`HeldCommand::process`] still runs; `None` if this host cannot tell.
    fn is_running(&self, process: &str) -> Option<bool>;
}

/// One watched server. Each call ends within a time limit of its own.
pub trait Server {
    type Command: HeldCommand;

    /// What an earlier watcher learned, for as long as the server cannot say it again.
    fn recall(&mut self, identity: &Identity);

    async fn check(&mut self, check: Check) -> Observation;

    async fn probe(&mut self, probe: Probe) -> ProbeReport;

    /// Creates the restore command's process, and holds it before its first instruction.
    fn hold_restore(&mut self, reason: &str) -> Result<Self::Command, String>;
}

/// Dropping this, or dying, ends the process without running the command.
pub trait HeldCommand {
    /// Names the process to any later watcher.
    fn process(&self) -> String;

    async fn run(self, permit: Permit<Restore>) -> CommandReport;
}
