//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};

use crate::commands::{
    agent, audit, burn, check, compare, cost, demo, fabric, gate, init, ledger, plan, record,
    reliability, remedy, store, usage,
};
use crate::global::Global;
use crate::settings::{ProbeSettings, WatchSettings};
use wattchdog_app::values::{Name, Time};

/// Catches LLM servers that answer /health and complete nothing, finds what keeps idle GPUs hot, prices tokens, and remembers broken GPUs.
#[derive(Parser)]
#[command(version, max_term_width = 100)]
#[command(
    after_help = "Start with `wattchdog demo`, which needs no GPU, network or config, or with `wattchdog init`.\n\n\
    Exit status: 0 good or done; 1 unhealthy or refused; 2 wrong usage or unreadable input; 3 could not tell."
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show what wattchdog does, on a simulated fleet
    Demo(demo::Arguments),
    /// Find the servers, exporters and GPUs on this machine, and write a config that only reports
    Init(init::Arguments),
    /// Send one real completion to a server, and report its health
    Probe(Box<ProbeSettings>),
    /// Watch one server, and restore it when it is up but no longer completes requests (a zombie)
    Watch {
        #[command(flatten)]
        probe: Box<ProbeSettings>,
        #[command(flatten)]
        watch: Box<WatchSettings>,
    },
    /// Run every job in the config file; SIGHUP reads it again
    Run,
    /// Check a config file, and the keys and files that it names
    Validate {
        /// [default: the config file]
        file: Option<PathBuf>,
    },
    /// Show the state of each server and node, and what is disarmed
    Status,
    /// Show the history of a server, a node or a GPU, and why each action was taken or refused
    Explain(Explain),
    /// Stop probing, restoring and terminating for a while
    Disarm(Disarm),
    /// Undo `disarm`, and allow restores again after they have stopped helping
    Arm(Arm),
    /// Run a server's restore command now, for real, and confirm that it recovers
    Restore(Restore),
    /// Remove a server that is no longer watched, or a gate that no longer runs, from `status`
    Forget {
        /// The server or gate, as `status` names it
        name: Name,
    },
    /// Find periodic power waste in telemetry that you already have, and name its source
    Audit(Box<audit::Arguments>),
    /// Compute the cost of a million tokens, including idle power
    Cost(Box<cost::Arguments>),
    /// Compare fleet sizes, scaling and batch sizes on your traffic
    Plan(Box<plan::Arguments>),
    /// Account for every GPU-hour by its state and its owner, and rank what could be saved
    Usage(Box<usage::Arguments>),
    /// Check the health of this machine's GPUs, or of saved output from their tools
    Check(Box<check::Arguments>),
    /// Test this machine's GPUs under load, against known answers; it needs only NVIDIA's driver
    Burn(Box<burn::Arguments>),
    /// Find the slow GPUs in a table of benchmark results
    Compare(Box<compare::Arguments>),
    /// Find the slow nodes and links of a network, with nccl-tests on pairs of nodes
    Fabric(Box<fabric::Arguments>),
    /// Track bad GPUs by serial number and UUID, whatever instance they come back in
    #[command(subcommand)]
    Ledger(ledger::Command),
    /// Retest, admit or hold a node by hand, or reset the gate's breaker
    Gate(gate::Arguments),
    /// Count faults, repairs and the hours that they cost, by provider, instance type and zone
    Reliability(Box<reliability::Arguments>),
    /// Run on a node, and report its GPUs, quick checks and kernel errors to the gate
    Agent(Box<agent::Arguments>),
    /// Save exporters' and engines' metrics to a folder, where there is no Prometheus
    Record(Box<record::Arguments>),
    /// Move the store from SQLite to PostgreSQL
    #[command(subcommand)]
    Store(store::Command),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages
    Manual {
        /// Such as /usr/local/share/man/man1; it is created if missing
        folder: PathBuf,
    },
    /// Print what NVML says; `check` runs this as a child, which it can abandon
    #[command(hide = true)]
    Nvml,
    /// Test one GPU; `burn` runs this as a child, which it can abandon
    #[command(hide = true)]
    BurnChild { order: String },
    /// Reset this node's GPUs or reboot it; the gate runs this in a Job
    #[command(hide = true)]
    Remedy(remedy::Arguments),
}

#[derive(Args)]
pub struct Explain {
    /// A server, a node or its instance id, a gate, or a GPU's serial number, UUID or start of a UUID
    pub name: Name,
    /// Include routine probes that passed
    #[arg(long)]
    pub all: bool,
    /// How many of the latest records to show
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub limit: u32,
}

#[derive(Args)]
pub struct Disarm {
    /// The server, workload, node or gate [default: all of them]
    pub name: Option<Name>,
    /// How long; at most 24h, or the config's max_disarm [default: 1h]
    #[arg(long = "for", value_name = "TIME", allow_hyphen_values = true)]
    pub length: Option<String>,
    /// Why, for whoever reads the status
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Arm {
    /// The server, workload, node or gate [default: undo only a fleet-wide disarm]
    pub name: Option<Name>,
    /// Undo every disarm, including those of single servers, nodes and gates
    #[arg(long, conflicts_with = "name")]
    pub all: bool,
    /// Why, for the journal
    #[arg(long, value_name = "TEXT")]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Restore {
    /// The server, as `status` names it
    pub name: Name,
    /// How long to wait for a completion after the command [default: until the grace period is over]
    #[arg(long, value_name = "TIME")]
    pub wait: Option<Time>,
}

#[cfg(test)]
mod tests;
