//! `plan`.

use std::path::PathBuf;

use clap::Args;
use wattchdog_energy::cost::Share;
use wattchdog_energy::plan::{Demand, Fleet, Policy, Strategy, settings};
use wattchdog_energy::units::Seconds;
use wattchdog_report::Exit;
use wattchdog_report::plan::Plan;

use crate::pricing::{self, MachineFlags, Output, Prices};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::mlperf::Described;
use wattchdog_app::telemetry::args::{Server, Spelling};
use wattchdog_app::telemetry::server::Session;
use wattchdog_app::telemetry::tokens::TokenFlags;
use wattchdog_app::telemetry::{self, name_of, refusal};
use wattchdog_app::values::Time;

#[derive(Args)]
pub struct Arguments {
    /// A typical day's traffic, as tokens a second in equal parts of the day, like 2000,500,9000,30000
    #[arg(long, value_name = "RATES", value_delimiter = ',', allow_hyphen_values = true, value_parser = rate)]
    #[arg(conflicts_with_all = ["tokens", "prometheus"])]
    day: Vec<f64>,
    /// How many nodes the fleet has now; the power, token rate and hourly price that you give are per node
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// Plan for this model's tokens alone [default: every model, each on nodes of its own]
    #[arg(long, value_name = "NAME", conflicts_with = "day")]
    model: Option<String>,
    /// The share of the capacity to keep free
    #[arg(
        long,
        value_name = "SHARE",
        default_value = "20%",
        allow_hyphen_values = true
    )]
    headroom: Share,
    /// How long a new node takes from being requested to serving
    #[arg(long, alias = "startup", value_name = "TIME", default_value = "10m")]
    start_up: Time,
    /// How long a node is unneeded before the autoscaler removes it
    #[arg(long, value_name = "TIME", default_value = "10m")]
    scale_down_after: Time,
    /// The fewest nodes that a scaler keeps for each model
    #[arg(long, value_name = "N", default_value_t = 1)]
    min_nodes: u32,
    /// A node's watts, tokens a second and latency at several batch sizes or concurrencies, as CSV
    #[arg(long, value_name = "FILE")]
    points: Option<PathBuf>,
    /// The highest latency allowed for a row of --points
    #[arg(long, value_name = "TIME", requires = "points")]
    max_latency: Option<Time>,
    /// The latency column to use, if --points has several
    #[arg(long, value_name = "COLUMN", requires = "points")]
    latency_column: Option<String>,
    #[command(flatten)]
    machine: MachineFlags,
    #[command(flatten)]
    prices: Prices,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    tokens: TokenFlags,
    #[command(flatten)]
    spelling: Spelling,
    #[command(flatten)]
    server: Server,
}

fn rate(text: &str) -> std::result::Result<f64, String> {
    match text.trim().as_bytes() {
        [b'0', b'0'..=b'9', ..] => Err(
            "commas separate the rates, so write them without thousands marks, like 2000,500"
                .into(),
        ),
        _ => pricing::amount(text),
    }
}

pub async fn plan(args: Arguments, json: bool) -> Result<Exit> {
    let seconds = |time: Time| Seconds(time.0.as_secs_f64());
    let (options, inputs) = (args.spelling.options(), || {
        args.tokens.tokens.iter().chain(&args.points)
    });
    args.output.check(json, inputs())?;
    if args.headroom.get() > 0.99 {
        return Err(Error::new(
            "--headroom must be below 100%, to leave some capacity to serve with",
        ));
    }
    let policy = Policy {
        headroom: args.headroom,
        start_up: seconds(args.start_up),
        scale_down_after: seconds(args.scale_down_after),
        fewest_nodes: args.min_nodes,
    };
    let (
        tariff,
        Described {
            machine: mut node,
            scope,
            mlperf,
            mut notes,
        },
    ) = (args.prices.tariff()?, args.machine.describe()?);
    if mlperf.is_some_and(|run| run.is_floor_from_ranging) {
        notes.push("The idle power is an upper bound, taken from the start and end of MLPerf's ranging run.".into());
    }

    let session = Session::open(&args.server, &options).await?;
    let mut log = args.tokens.read(session.as_ref(), None, &options).await?;
    match (&mut log, &args.model) {
        (Some(log), Some(model)) => log.keep_model(model)?,
        (None, Some(_)) => {
            return Err(Error::new("--model needs token counts")
                .help("give --tokens FILE or --prometheus URL"));
        }
        (_, None) => {}
    }
    if let Some(log) = log.as_mut().filter(|_| args.server.cuts_files()) {
        let window = args.server.window(log.span.clone(), &options)?;
        let overlap = window.start.max(log.span.start)..window.end.min(log.span.end);
        let outside = || {
            Error::new(format!(
                "no token counts are in that time range; they run {}",
                telemetry::times(&log.span)
            ))
        };
        log.span = Some(overlap)
            .filter(|overlap| !overlap.is_empty())
            .ok_or_else(outside)?;
    }
    let demand = log
        .as_ref()
        .map(Demand::of_log)
        .or(Demand::of_day(args.day));
    notes.extend(log.into_iter().flat_map(|log| {
        let served =
            "These counts show the tokens that were served. Whenever the fleet was at capacity, real demand was higher.";
        log.has_wall_clock.then(|| served.to_owned()).into_iter().chain(log.notes)
    }));

    let max_latency = args.max_latency.map(seconds);
    let rank = |path: &PathBuf| {
        let points = telemetry::read_file(path, |source| {
            settings::read(source, args.latency_column.as_deref(), options.decimal)
        })?;
        let traffic = demand.as_ref().map(|demand| (demand, &policy));
        settings::rank(points, max_latency, node.idle, traffic)
            .map_err(|fault| refusal(&name_of(path), &fault))
    };
    let settings = args
        .points
        .as_ref()
        .map(rank)
        .transpose()?
        .unwrap_or_default();
    let best = settings
        .first()
        .filter(|best| best.is_fast_enough && best.fleet.is_some());
    if let Some(best) = best.filter(|_| node.loaded.is_none() && node.full_rate.is_none()) {
        node = best.setting.node(node.idle);
        notes.push(format!("The fleets are of nodes at {}.", best.setting.name));
    }

    let mut fleets = Vec::new();
    if let Some(demand) = demand
        .as_ref()
        .filter(|_| settings.is_empty() || node.full_rate.is_some())
    {
        if node.full_rate.is_none_or(|rate| rate == 0.0)
            || node.idle.is_some() != node.loaded.is_some()
        {
            return Err(Error::new("a node needs --tokens-per-second above 0; for its power, give both --idle and --loaded, or leave both out")
                .help("give --tokens-per-second, --idle and --loaded; or --mlperf FOLDER; or --idle and --points FILE"));
        }
        if node.loaded.is_none() {
            pricing::need_no_power(&tariff, "give --idle and --loaded")?;
        }
        let others = [Strategy::Peak, Strategy::Headroom, Strategy::Scaling];
        for strategy in args.nodes.map(Strategy::Present).into_iter().chain(others) {
            fleets.push(Fleet::of(strategy, &node, demand, &policy)?);
        }
    } else if settings.is_empty() {
        return Err(Error::new("there is no traffic to plan for").help(
            "give --day RATES, --tokens FILE or --prometheus URL; or give --points FILE to rank batch sizes",
        ));
    }
    if args.nodes.is_some()
        && fleets.is_empty()
        && settings.iter().any(|ranked| ranked.is_fast_enough)
    {
        return Err(
            Error::new("--nodes needs traffic and a node's idle power to price the fleet")
                .help("add --idle, and --day or --tokens"),
        );
    }
    let plan = Plan {
        node,
        scope,
        tariff,
        policy,
        demand,
        fleets,
        settings,
        max_latency,
        notes,
    };
    args.output.show(plan.report(), || plan.csv(), json)
}
