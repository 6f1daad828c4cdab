//! `fabric`.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use wattchdog_adapters::commands::Timed;
use wattchdog_adapters::host;
use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry::args::positive;
use wattchdog_app::values::{Name, Time};
use wattchdog_control::gate::Verb;
use wattchdog_energy::cost::Share;
use wattchdog_health::fabric::{Conclusion, DEFAULT_THRESHOLD, Limits, Member, Search};
use wattchdog_report::{Exit, fabric};

use super::{operator, with_admin_store};
use crate::config::find_state;
use crate::global::Global;
use crate::{console, export, pricing, signals};

const MOST_NODES: usize = 10_000;
const PAIR_TIME: Duration = Duration::from_mins(10);
const GATE_TIME: Duration = Duration::from_hours(2);
/// A running pair holds its pipes, and files for its input and output.
const FILES_A_PAIR: u64 = 10;

#[derive(Args)]
pub struct Arguments {
    /// The nodes, each as NAME or as NAME=RACK
    #[arg(required = true, value_name = "NODE")]
    nodes: Vec<Name>,
    /// Runs nccl-tests on the two nodes whose names it reads, and prints the log [default: the running gate's Jobs]
    #[arg(long, value_name = "COMMAND")]
    command: Option<String>,
    /// How far behind the others a slow pair is [default: 10%]
    #[arg(long, value_name = "SHARE", requires = "command")]
    threshold: Option<Share>,
    /// A floor in GB/s, for a fabric that may be slow throughout
    #[arg(long, value_name = "GB/S", requires = "command", value_parser = pricing::amount)]
    bus_bandwidth: Option<f64>,
    /// How many pairs run at once
    #[arg(long, value_name = "N", requires = "command", default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..=5000))]
    parallel: u16,
    /// The time limit of one pair's command, or of the wait for the gate [default: 10m, or 2h]
    #[arg(long, value_name = "TIME", value_parser = positive)]
    timeout: Option<Time>,
    /// Which gate, where several share the store
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    gate: Option<Name>,
    /// Also write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

fn members(nodes: &[Name]) -> Result<Vec<Member>> {
    let mut names = BTreeSet::new();
    let mut members = Vec::new();
    for Name(node) in nodes {
        let (name, rack) = node.split_once('=').unwrap_or((node, ""));
        if name.is_empty() || name.starts_with('-') || name.contains([' ', ',', '[']) {
            return Err(Error::new(format!("{node:?} is not one node's name")).help("give each as an argument of its own; `scontrol show hostnames` expands Slurm's lists"));
        }
        if !names.insert(wattchdog_health::checks::short_name(name)) {
            return Err(Error::new(format!("{name} is given twice")).help("nccl-tests shows a name only up to its first dot, so the names must differ before that"));
        }
        members.push(Member {
            name: name.into(),
            rack: rack.into(),
            is_doubted: false,
        });
    }
    if members.len() > MOST_NODES {
        return Err(Error::new(format!(
            "there are more than {MOST_NODES} nodes"
        )));
    }
    Ok(members)
}

async fn with_command(args: &Arguments, command: &str, members: Vec<Member>) -> Result<Conclusion> {
    if members.len() < 2 {
        return Err(Error::new(
            "a pair needs two nodes, and it takes three to name a slow one",
        ));
    }
    let limits = Limits {
        threshold: args.threshold.map_or(DEFAULT_THRESHOLD, Share::get),
        floor: args.bus_bandwidth,
        ..Limits::default()
    };
    let command = Timed {
        command: command.into(),
        folder: ".".into(),
        time_limit: args.timeout.map_or(PAIR_TIME, |time| time.0),
    };
    let wanted = u64::from(args.parallel);
    let parallel = host::allow_open_files(FILES_A_PAIR * (wanted + 1))
        .map_or_else(|files| files / FILES_A_PAIR / 2, |()| wanted);
    // Each command is in a session of its own, which is killed when its run is dropped.
    let stop = signals::stop()?;
    tokio::select! {
        conclusion = wattchdog_app::fabric::search(Search::new(members, limits), &command, parallel.max(1) as usize) => Ok(conclusion),
        () = stop => Err(Error::new("it was stopped before its end").exit(Exit::CouldNotTell)),
    }
}

pub async fn fabric(global: &Global, args: Arguments) -> Result<Exit> {
    if let Some(page) = &args.html {
        export::check_page(page, [])?;
    }
    let members = members(&args.nodes)?;
    let show = |conclusion: Conclusion| {
        let exit = fabric::exit(&conclusion);
        let report = fabric::report(conclusion);
        console::show(&report, global.json);
        args.html
            .iter()
            .try_for_each(|page| export::write(page, &report.document.html()))?;
        Ok(exit)
    };
    if let Some(command) = &args.command {
        return show(with_command(&args, command, members).await?);
    }
    if members.iter().any(|member| !member.rack.is_empty()) {
        return Err(Error::new(
            "NAME=RACK is for --command; the gate takes racks from the nodes' labels",
        ));
    }
    let state = find_state(global)?;
    if !state.is_there() {
        return Err(Error::new("there is no gate to run the pairs")
            .help("give --command, or name the running gate's store with --state or --config"));
    }
    with_admin_store(&state, async |store| {
        let operator = operator(&state, store, None);
        let names = members.into_iter().map(|member| member.name).collect();
        let given = operator
            .order_gate(Verb::Fabric, names, args.gate.as_ref().map(|name| &*name.0))
            .await?;
        tracing::info!("The gate takes the nodes out of service, and runs the idle ones in pairs.");
        show(
            operator
                .results_in_pairs(&given, args.timeout.map_or(GATE_TIME, |time| time.0))
                .await?,
        )
    })
    .await
}
