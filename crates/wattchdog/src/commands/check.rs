//! `check`.

use std::path::PathBuf;

use clap::Args;
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};
use wattchdog_adapters::files;
use wattchdog_adapters::machine::collector::NOT_FOUND;
use wattchdog_adapters::machine::{Machine, nvml};

use wattchdog_health::Phase;
use wattchdog_report::Exit;
use wattchdog_report::check;

use super::inquiry::{Ledger, Subject};
use crate::config::Config;
use crate::console;
use crate::state::State;
use wattchdog_app::check::live::Live;
use wattchdog_app::check::memory::Memory;

use wattchdog_app::check::slurm::{Mode, Visit};
use wattchdog_app::check::{Inquiry, slurm};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry;
use wattchdog_app::values::Time;

const FILE_LIMIT: u64 = 64 << 20;
/// DCGM's lowest level that puts the cards under load.
const REPAIR_LEVEL: u8 = 2;

#[derive(Args)]
pub struct Arguments {
    /// Judge saved output of one machine's tools, in place of this machine; - is standard input
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,
    /// The level of `dcgmi diag`, or 0 for none; it makes that phase required [default: 1, if DCGM is there]
    #[arg(long, value_name = "LEVEL", conflicts_with = "from", value_parser = clap::value_parser!(u8).range(0..=4))]
    diagnostics: Option<u8>,
    /// Phases that must run, or the verdict is inconclusive [default: identity,host,hardware; none with --from]
    #[arg(long, value_name = "PHASES", value_delimiter = ',', value_parser = phase)]
    require: Vec<Phase>,
    /// One time limit for every phase [default: 1m; longer for diagnostics and the network]
    #[arg(long, value_name = "TIME", conflicts_with = "from")]
    timeout: Option<Time>,
    /// Where the host's /proc, /sys and /dev are, from inside a container
    #[arg(long, value_name = "DIR", default_value = "/", conflicts_with = "from")]
    root: PathBuf,
    /// List the rules, and check nothing
    #[arg(long)]
    rules: bool,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    pub slurm: slurm::Options,
}

fn phase(name: &str) -> std::result::Result<Phase, NameError> {
    Phase::deserialize(StrDeserializer::new(name))
}

/// The child process that reads NVML.
pub fn nvml() -> ! {
    let found = nvml::query().inspect(|text| console::print(text));
    std::process::exit(if found.is_some() { 0 } else { NOT_FOUND.into() })
}

pub async fn check(
    mut args: Arguments,
    state: State,
    config: Option<Config>,
    json: bool,
) -> Result<Exit> {
    let raw = config.map(|config| config.raw).unwrap_or_default();
    let keep_routine = raw.keep_routine();
    let mut settings = raw.check;
    let on_slurm = args
        .slurm
        .node(args.subject.sighting.node.clone(), args.from.is_empty());
    let on_slurm = on_slurm.map_err(|why| Error::new(format!("--slurm: {why}")))?;
    let mode = args.slurm.mode(args.diagnostics.is_some());
    if let Some(node) = &on_slurm {
        args.subject.sighting.node = Some(node.name.clone());
        if mode == Mode::Cheap {
            slurm::keep_it_cheap(&mut settings);
        }
    }
    settings.timeouts.extend(
        args.timeout
            .iter()
            .flat_map(|time| Phase::ALL.map(|phase| (phase, *time))),
    );
    let machine = args.from.is_empty().then(|| Machine(args.root.clone()));
    let _turn = match (&on_slurm, &machine) {
        (Some(node), Some(machine)) if settings.slurm_repair => {
            slurm::take_turn(node, machine, mode)
                .await
                .map_err(|why| Error::new(why).exit(Exit::CouldNotTell))?
        }
        _ if mode == Mode::Repair => {
            return Err(Error::new(
                "--repair needs `slurm_repair = true` in [check]",
            ));
        }
        _ => None,
    };
    let mut inquiry = Inquiry::default();
    let profile = args
        .subject
        .profile(&settings, machine.as_ref(), &mut inquiry)?;
    let mut judge = settings.judge(profile);
    if args.rules {
        return Ok(console::show(&check::rules(&judge), json));
    }
    telemetry::check_inputs(args.from.iter())?;
    let read = |path: &PathBuf| {
        Ok((
            telemetry::name_of(path),
            files::read_output(path, FILE_LIMIT).map_err(Error::new)?,
        ))
    };
    let saved = args.from.iter().map(read).collect::<Result<Vec<_>>>()?;
    inquiry.take_files(&Vec::from_iter(
        saved.iter().map(|(name, text)| (&**name, &**text)),
    ));

    let ledger = Ledger::open(state, &args.subject, machine.as_ref(), &mut inquiry).await;
    if on_slurm.is_some() && !ledger.is_named {
        // Another node's `check` may have condemned a card, and a pass here would resume its node.
        inquiry.unreadable("no store is named; give the cluster's shared store with --state, or with `state` in the config");
    }
    let place = args.subject.place(
        machine.as_ref(),
        &judge.profile,
        inquiry.run.evidence.boot.clone(),
    );
    let memory = ledger.store.as_ref().map(|store| Memory {
        store,
        policy: settings.policy(),
        place,
    });

    let visit = match &on_slurm {
        Some(node) => Some(
            Visit::begin(
                node,
                machine.as_ref(),
                memory.as_ref(),
                &settings,
                mode,
                &mut inquiry,
                &mut judge,
            )
            .await,
        ),
        None => None,
    };
    let has_own_load_test = settings
        .commands
        .iter()
        .any(|custom| custom.phase == Phase::Diagnostics);
    let (mut required, level) = (
        args.require,
        args.diagnostics
            .or(settings.diagnostics_level.map(|level| level.0))
            .or((mode == Mode::Repair && !has_own_load_test).then_some(REPAIR_LEVEL)),
    );
    if let Some(machine) = &machine {
        if required.is_empty() {
            required = settings.require.clone().unwrap_or(vec![
                Phase::Identity,
                Phase::Host,
                Phase::Hardware,
            ]);
            required.extend(settings.nccl_command.as_ref().map(|_| Phase::Network));
            required.extend(settings.commands.iter().map(|custom| custom.phase));
        }
        required.extend(
            (level > Some(0) || settings.diagnostics_command.is_some())
                .then_some(Phase::Diagnostics),
        );
        required.sort();
        required.dedup();
        let is_cheap_on_slurm = on_slurm.is_some() && mode == Mode::Cheap;

        let judge = if is_cheap_on_slurm {
            slurm::past_early_doubts(&judge)
        } else {
            judge.clone()
        };
        let mut live = Live::new(machine, &settings, level);
        live.needs_diagnostics = required.contains(&Phase::Diagnostics);
        inquiry.examine(live, &judge, memory.as_ref()).await;
    }
    inquiry.conclude(&required, &judge, memory.as_ref()).await;
    if let Some(visit) = visit {
        visit.end(&mut inquiry, &judge).await;
    }
    // It runs every few minutes on every node, and the ledger never forgets.
    let is_routine = !args.subject.record
        && inquiry
            .conduct
            .slurm
            .as_ref()
            .is_some_and(|slurm| !slurm.is_new);
    ledger
        .record(memory, &mut inquiry, &judge, is_routine)
        .await;
    Ok(console::show(
        &ledger.close(inquiry, &judge, keep_routine).await,
        json,
    ))
}
