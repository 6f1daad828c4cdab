//! `usage`.

use std::path::PathBuf;

use clap::Args;
use wattchdog_energy::cost::Tariff;
use wattchdog_energy::money::Price;
use wattchdog_energy::units::Seconds;
use wattchdog_energy::usage::{Question, Scaler};
use wattchdog_report::Exit;
use wattchdog_report::usage::Statement;

use crate::pricing::{self, Output};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry::args::{PowerServer, Reading};
use wattchdog_app::telemetry::fleet::Sources;
use wattchdog_app::telemetry::tokens::TokenFlags;
use wattchdog_app::values::Time;

#[derive(Args)]
#[command(mut_arg("since", |flag| flag.help("How far back from the end to read [default: 7d, or the whole of a file]")))]
pub struct Arguments {
    /// Logs of power and utilisation in any known format, or a folder that `record` wrote; - is standard input
    #[arg(
        value_name = "FILE",
        required_unless_present = "prometheus",
        conflicts_with = "prometheus"
    )]
    files: Vec<PathBuf>,
    /// Group by namespace, pod, workload, model, slurm_job, node, gpu or any label; may be repeated
    /// [default: namespace, or else slurm_job, workload or node]
    #[arg(long, value_name = "LABEL", value_delimiter = ',', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    by: Vec<String>,
    /// Compare before and after this moment: a date and time, or a time into the span like 3d
    #[arg(long, value_name = "TIME")]
    change_at: Option<String>,
    /// Treat a GPU with no readings for longer than this as not rented then, as under an autoscaler
    /// [default: treat it as rented, unless it is missing for most of the span]
    #[arg(long, value_name = "TIME")]
    absent_after: Option<Time>,
    /// How long a standby would idle before it is scaled down
    #[arg(long, value_name = "TIME", default_value = "30m")]
    scale_down_after: Time,
    /// How long it would then take to serve again
    #[arg(long, alias = "startup", value_name = "TIME", default_value = "5m")]
    start_up: Time,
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
#[command(next_help_heading = "Prices")]
struct Prices {
    /// Rent or amortisation of one GPU; cloud rent includes power, and needs no --price-per-kwh
    #[arg(long, value_name = "PRICE", allow_hyphen_values = true)]
    price_per_gpu_hour: Option<Price>,
    /// What a kWh costs, with or without a currency sign
    #[arg(long, value_name = "PRICE", allow_hyphen_values = true)]
    price_per_kwh: Option<Price>,
    /// Power usage effectiveness: the facility's energy divided by the machines', like 1.3
    #[arg(long, value_name = "RATIO", default_value = "1", allow_negative_numbers = true, value_parser = pricing::pue)]
    pue: f64,
}

pub async fn usage(args: Arguments, json: bool) -> Result<Exit> {
    let Arguments {
        files,
        by,
        change_at,
        absent_after,
        scale_down_after,
        start_up,
        prices,
        output,
        tokens,
        reading,
        server,
    } = args;
    output.check(json, files.iter().chain(&tokens.tokens))?;
    let Prices {
        price_per_gpu_hour: per_hour,
        price_per_kwh: per_kwh,
        pue,
    } = prices;
    let tariff = Tariff {
        per_kwh,
        per_hour,
        pue,
        grams_per_kwh: None,
    }
    .checked()?;
    let scaler = Scaler {
        scale_down_after: Seconds(scale_down_after.0.as_secs_f64()),
        start_up: Seconds(start_up.0.as_secs_f64()),
    };
    let sources = Sources {
        files,
        server: server.server,
        selectors: server.selector,
        tokens,
        options: reading.options(),
        change_at,
    };
    let absent_after = absent_after.map(|time| Seconds(time.0.as_secs_f64()));
    let question = Question {
        by,
        tariff,
        scaler,
        absent_after,
    };
    let zone = sources.options.zone.clone();
    let (origin, fleet) = sources.read(&question).await?;
    if !fleet.is_of_gpus() {
        let cause = format!(
            "{origin}: this power is of {}, so it counts no GPU-hours",
            fleet.scope.meaning()
        );
        return Err(
            Error::new(cause).help("give per-GPU readings, or run `wattchdog audit` on this input")
        );
    }
    let statement = Statement::of(origin, fleet, question, zone);
    output.show(statement.report(), || statement.csv(), json)
}
