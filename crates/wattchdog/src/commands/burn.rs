//! `burn`, and the child that it runs for each card.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use wattchdog_adapters::machine::Machine;
use wattchdog_app::check::burn::{Plan, USUAL_LENGTH};
use wattchdog_app::check::live::Live;
use wattchdog_app::check::{Inquiry, memory::Memory};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry::args::positive;
use wattchdog_app::values::Time;
use wattchdog_burn::Order;
use wattchdog_health::Phase;
use wattchdog_report::Exit;

use super::inquiry::{Ledger, Subject};
use crate::config::Config;
use crate::state::State;
use crate::{console, export};

const REQUIRED: [Phase; 3] = [Phase::Identity, Phase::Hardware, Phase::Diagnostics];
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_hours(7 * 24);

#[derive(Args)]
pub struct Arguments {
    /// How long the load lasts; starting and the links take a little more [default: 2m]
    #[arg(long = "for", value_name = "TIME", value_parser = length, allow_hyphen_values = true)]
    length: Option<Time>,
    /// Test only these GPUs, by nvidia-smi's index or by UUID [default: all]
    #[arg(long, value_name = "GPUS", value_delimiter = ',')]
    only: Vec<String>,
    /// Use the data of an earlier run [default: fresh data]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// How long a card may give no sign before it counts as hung [default: 90s]
    #[arg(long, value_name = "TIME", value_parser = positive)]
    timeout: Option<Time>,
    /// Also write one self-contained page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print the results without a verdict, for the gate or `check --from` to judge
    #[arg(long, conflicts_with_all = ["record", "html"])]
    raw: bool,
    /// Where the host's /proc, /sys and /dev are, from inside a container
    #[arg(long, value_name = "DIR", default_value = "/")]
    root: PathBuf,
    #[command(flatten)]
    subject: Subject,
}

fn length(text: &str) -> std::result::Result<Time, String> {
    let time = positive(text)?;
    (SHORTEST..=LONGEST)
        .contains(&time.0)
        .then_some(time)
        .ok_or("this is from 1s to 7d".into())
}

pub async fn burn(
    args: Arguments,
    state: State,
    config: Option<Config>,
    json: bool,
) -> Result<Exit> {
    if let Some(page) = &args.html {
        export::check_page(page, [])?;
    }
    let raw_config = config.map(|config| config.raw).unwrap_or_default();
    let keep_routine = raw_config.keep_routine();
    let mut settings = raw_config.check;
    settings.commands.clear();
    let mut plan = Plan::new(args.length.map_or(USUAL_LENGTH, |time| time.0));
    plan.only = args.only;
    plan.seed = args.seed.unwrap_or(plan.seed);
    plan.silence = args.timeout.map_or(plan.silence, |time| time.0);

    let machine = Machine(args.root);
    let mut inquiry = Inquiry::default();
    let judge = settings.judge(
        args.subject
            .profile(&settings, Some(&machine), &mut inquiry)?,
    );
    let ledger = match args.raw {
        true => Ledger::default(),
        false => Ledger::open(state, &args.subject, Some(&machine), &mut inquiry).await,
    };
    let place = args.subject.place(Some(&machine), &judge.profile, None);
    let memory = ledger.store.as_ref().map(|store| Memory {
        store,
        policy: settings.policy(),
        place,
    });

    let burnt = inquiry
        .burn(Live::new(&machine, &settings, None), &plan, &judge)
        .await;
    burnt.map_err(|name| {
        Error::new(format!("--only: this machine has no GPU {name:?}"))
            .help("`nvidia-smi -L` lists the indexes and the UUIDs")
    })?;
    if let Some(results) = inquiry.run.evidence.burn.as_deref().filter(|_| args.raw) {
        console::print(&console::json_line(results));
        return Ok(Exit::Good);
    }
    inquiry.conclude(&REQUIRED, &judge, memory.as_ref()).await;
    ledger.record(memory, &mut inquiry, &judge, false).await;
    let check = ledger.close(inquiry, &judge, keep_routine).await;
    if args.raw {
        return Err(
            Error::new(format!("no card was tested. {}", check.headline()))
                .exit(Exit::CouldNotTell),
        );
    }
    let exit = console::show(&check, json);
    if let Some(page) = &args.html {
        export::write(page, &check.tell().html())?;
    }
    Ok(exit)
}

/// It prints each update as a line of JSON, and ends once nobody reads them.
pub fn child(order: &str) -> Result<Exit> {
    let order: Order = serde_json::from_str(order)
        .map_err(|error| Error::new(format!("this is no order of `burn`: {error}")))?;
    wattchdog_burn::run(&order, &mut |update| {
        if stdout()
            .write_all(console::json_line(update).as_bytes())
            .is_err()
        {
            std::process::exit(Exit::CouldNotTell.code().into());
        }
    });
    Ok(Exit::Good)
}
