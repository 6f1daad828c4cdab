//! `cost`.

use std::ops::Range;
use std::path::PathBuf;

use clap::Args;
use wattchdog_energy::cost::{Comparison, Machine, Measured, Point, Share, Split, Tariff};
use wattchdog_energy::read::{Options, Scope};
use wattchdog_energy::trace::{TokenLog, Trace};
use wattchdog_energy::units::percent;
use wattchdog_report::Exit;
use wattchdog_report::cost::{Basis, Estimate, Fleet};

use crate::pricing::{self, MachineFlags, Output, Prices};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::mlperf::Described;
use wattchdog_app::telemetry::args::{PowerServer, Reading, moment_within};
use wattchdog_app::telemetry::server::Session;
use wattchdog_app::telemetry::tokens::TokenFlags;
use wattchdog_app::telemetry::{self, times};

#[derive(Args)]
pub struct Arguments {
    /// Power logs, to go with --tokens
    #[arg(value_name = "FILE", requires = "tokens", conflicts_with_all = ["prometheus", "mlperf"])]
    files: Vec<PathBuf>,
    /// The token rate as a percentage of the full-load rate, like 15%; not nvidia-smi's GPU utilisation [default: 100%]
    #[arg(
        long,
        alias = "utilization",
        value_name = "SHARE",
        allow_hyphen_values = true
    )]
    #[arg(conflicts_with_all = ["tokens", "prometheus"])]
    utilisation: Option<Share>,
    #[command(flatten)]
    questions: Questions,
    #[command(flatten)]
    machine: MachineFlags,
    #[command(flatten)]
    prices: Prices,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    tokens: TokenFlags,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    server: PowerServer,
}

#[derive(Args)]
struct Questions {
    /// Split the cost by this label, like model, charging each value for the GPUs that it used
    #[arg(long, value_name = "LABEL")]
    by: Option<String>,
    /// The weight of an input token when splitting a shared GPU's cost; an output token is 1 [default: fitted, or 0.25]
    #[arg(long, value_name = "WEIGHT", requires = "by", allow_negative_numbers = true, value_parser = pricing::amount)]
    input_weight: Option<f64>,
    /// Compare before and after this moment, and say why the cost changed
    #[arg(long, value_name = "TIME")]
    change_at: Option<String>,
}

pub async fn cost(args: Arguments, json: bool) -> Result<Exit> {
    let Arguments {
        files,
        utilisation,
        questions,
        machine,
        prices,
        output,
        tokens,
        reading,
        server,
    } = args;
    let options = Options {
        owners_by: questions.by.clone(),
        ..reading.options()
    };
    let inputs = || files.iter().chain(&tokens.tokens);
    output.check(json, inputs())?;
    tokens.refuse_part_of_a_recording(&files)?;
    let (tariff, described) = (prices.tariff()?, machine.describe()?);
    if machine.mlperf.is_some() && (!tokens.tokens.is_empty() || server.server.prometheus.is_some())
    {
        return Err(Error::new(
            "--mlperf cannot be used with token counts: it was measured on another machine",
        )
        .help("`wattchdog plan --mlperf FOLDER` prices your traffic on such nodes"));
    }
    let session = Session::open(&server.server, &options).await?;
    let estimate = match tokens
        .read(session.as_ref(), questions.by.clone(), &options)
        .await?
    {
        None if questions.by.is_some()
            || questions.change_at.is_some()
            || server.server.cuts_files() =>
        {
            return Err(Error::new(
                "--by, --change-at, --since, --start and --end need token counts",
            )
            .help("give --tokens FILE or --prometheus URL"));
        }
        None => of_figures(
            described,
            utilisation.unwrap_or(Share::ALL),
            tariff,
            machine.mlperf,
        )?,
        Some(log) => {
            let power = match &session {
                // Rent needs no power data.
                Some(session)
                    if tariff.per_hour.is_some() && !session.has_power(&server.selector) =>
                {
                    None
                }
                Some(session) => Some(session.power(&server.selector, &options).await?),
                None if files.is_empty() => None,
                None => Some(telemetry::from_files(&files, &options)?),
            };
            let window = if server.server.cuts_files() {
                server.server.window(log.span.clone(), &options)?
            } else {
                i64::MIN..i64::MAX
            };
            let narrows =
                |selectors: &[String]| selectors.iter().any(|selector| selector.contains('{'));
            if power.is_some()
                && tokens.tokens.is_empty()
                && narrows(&server.selector) != narrows(&tokens.tokens_selector)
            {
                return Err(Error::new("only one of the power and the tokens is filtered by label, so they may be of different machines")
                    .help("give labels in both --selector and --tokens-selector; {} matches every series"));
            }
            let origin = power.as_ref().map(|input| input.origin.clone());
            let power = power.map(telemetry::Input::into_trace).transpose()?;
            Estimate {
                origin,
                ..questions.measure(power, log, window, described, tariff, &options)?
            }
        }
    };
    output.show(estimate.report(), || estimate.csv(), json)
}

fn estimate(
    described: Described,
    point: Point,
    curve: Vec<Point>,
    tariff: Tariff,
    basis: Basis,
) -> Estimate {
    let Described {
        machine,
        scope,
        notes,
        ..
    } = described;
    let (bill, curve) = (
        tariff.bill(point),
        curve.into_iter().map(|point| tariff.bill(point)).collect(),
    );
    Estimate {
        origin: None,
        scope,
        machine,
        tariff,
        bill,
        curve,
        basis,
        notes,
    }
}

fn of_figures(
    mut described: Described,
    utilisation: Share,
    tariff: Tariff,
    folder: Option<PathBuf>,
) -> Result<Estimate> {
    let (machine, point) = (described.machine, described.machine.at(utilisation));
    match machine {
        Machine {
            loaded: Some(_), ..
        } if point.power.is_none() => {
            return Err(Error::new(format!(
                "the power at {} depends on the idle floor, which is not known",
                point.load
            ))
            .help(
                "give --idle, as measured on this machine; another machine's idle power does not carry over",
            ));
        }
        Machine {
            loaded: None,
            idle: Some(_),
            ..
        } => {
            return Err(Error::new("--idle needs --loaded, the draw at full load"));
        }
        Machine {
            loaded: None,
            full_rate,
            ..
        } if full_rate.is_none() || tariff.per_hour.is_none() => {
            return Err(Error::new("there is nothing to price").help(
                "give --idle and --loaded; --price-per-hour and --tokens-per-second; --mlperf FOLDER; \
                 FILE --tokens FILE; or --prometheus URL",
            ));
        }
        Machine { loaded: None, .. } => {
            pricing::need_no_power(&tariff, "give --idle and --loaded")?
        }
        _ => {}
    }
    let basis = described
        .mlperf
        .take()
        .map_or(Basis::Figures, Basis::Mlperf);
    let origin = folder.map(|folder| folder.display().to_string());
    Ok(Estimate {
        origin,
        ..estimate(described, point, machine.curve(), tariff, basis)
    })
}

impl Questions {
    fn measure(
        self,
        power: Option<Trace>,
        log: TokenLog,
        window: Range<i64>,
        mut described: Described,
        tariff: Tariff,
        options: &Options,
    ) -> Result<Estimate> {
        let known = described.machine;
        match &power {
            Some(trace) => described
                .notes
                .extend(overlap(trace, &log)?.into_iter().chain(trace.notes.clone())),
            None if tariff.per_hour.is_none() || known.idle.is_some() || known.loaded.is_some() => {
                return Err(Error::new("without a power log, token counts can price only rent")
                    .help("add a power log, or give --price-per-hour without --idle and --loaded; to price traffic from those two, use `wattchdog plan`"));
            }
            None => pricing::need_no_power(&tariff, "add a power log")?,
        }
        let measure = |within| Measured::of(power.as_ref(), &log, within, known);
        let measured = measure(window.clone())?;
        let compare = |text: &String| -> Result<Comparison> {
            let at = moment_within(
                "--change-at",
                text,
                &measured.span,
                log.has_wall_clock,
                options,
            )?;
            Ok(Comparison::of(
                [&measure(window.start..at)?, &measure(at..window.end)?],
                &tariff,
            ))
        };
        let comparison = self.change_at.as_ref().map(compare).transpose()?;
        let bill = tariff.bill(measured.point);
        let split = self.by.map(|by| {
            let split = Split::of(
                power.as_ref(),
                &log,
                &by,
                &measured,
                &bill,
                self.input_weight,
            );
            (by, split)
        });

        described.machine = measured.machine;
        described.notes.extend(log.notes);
        if let Some(scope) = power
            .map(|trace| trace.scope)
            .filter(|_| described.scope == Scope::Unnamed)
        {
            described.scope = scope;
        }
        let (point, curve) = (measured.point, measured.curve());
        Ok(estimate(
            described,
            point,
            curve,
            tariff,
            Basis::Measured(Box::new(Fleet {
                measured,
                split,
                comparison,
            })),
        ))
    }
}

/// Refuses logs that do not overlap, and gives a note for those that hardly do.
fn overlap(power: &Trace, tokens: &TokenLog) -> Result<Option<String>> {
    if power.has_wall_clock() != tokens.has_wall_clock {
        return Err(Error::new(
            "only one of the power and the tokens has dates, so they cannot be lined up",
        ));
    }
    let (power_span, other) = (power.span(), &tokens.span);
    let shared = power_span.end.min(other.end) - power_span.start.max(other.start);
    if shared <= 0 {
        return Err(Error::new(format!(
            "the power and the tokens do not overlap in time: they run {} and {}",
            times(&power_span),
            times(other)
        ))
        .help("if a log has no time zone, set it with --time-zone"));
    }
    let share =
        shared as f64 / (power_span.end - power_span.start).max(other.end - other.start) as f64;
    Ok((share < 0.9).then(|| {
        format!(
            "The two logs share only {} of the longer one's time, and only that overlap is used.",
            percent(share)
        )
    }))
}
