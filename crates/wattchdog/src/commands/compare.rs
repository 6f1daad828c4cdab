//! `compare`.

use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use wattchdog_adapters::files;
use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry;
use wattchdog_app::telemetry::args::Order;
use wattchdog_energy::cost::Share;
use wattchdog_health::speed::table::{self, Columns};
use wattchdog_health::speed::{Better, DEFAULT_THRESHOLD, Method};
use wattchdog_report::Exit;
use wattchdog_report::compare::Comparison;

use crate::pricing::Output;

const FILE_LIMIT: u64 = 64 << 20;

#[derive(Args)]
pub struct Arguments {
    /// A table with a header, and one run of a benchmark in each row; - is standard input
    file: PathBuf,
    /// The column that names the card; give it twice for a host and an index
    #[arg(long, value_name = "COLUMN", required = true)]
    device_column: Vec<String>,
    /// The column with the result
    #[arg(long, value_name = "COLUMN")]
    value_column: String,
    /// Which results are better: lower for a time, higher for a rate
    #[arg(long, value_name = "WHICH", value_parser = better())]
    better: Better,
    /// Compare only rows that agree in this column, such as the model or the test; it may be repeated
    #[arg(long, value_name = "COLUMN")]
    group_column: Vec<String>,
    /// Also compare each card's latest runs with its earlier ones
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// Whether the day or the month comes first, where 03/04 leaves it open
    #[arg(long, value_name = "ORDER", requires = "time_column")]
    date_order: Option<Order>,
    /// The least slowdown that counts [default: 5%]
    #[arg(long, value_name = "SHARE")]
    threshold: Option<Share>,
    #[command(flatten)]
    output: Output,
}

fn better() -> impl TypedValueParser<Value = Better> {
    PossibleValuesParser::new([Better::Lower, Better::Higher].map(<&str>::from))
        .try_map(|name| name.parse::<Better>())
}

pub fn compare(args: Arguments, json: bool) -> Result<Exit> {
    args.output.check(json, std::iter::once(&args.file))?;
    let method = Method {
        better: args.better,
        threshold: args.threshold.map_or(DEFAULT_THRESHOLD, Share::get),
        is_in_order: args.time_column.is_some(),
    };
    let columns = Columns {
        devices: args.device_column,
        value: args.value_column,
        groups: args.group_column,
        time: args.time_column,
        date_order: args.date_order.map(Into::into),
    };
    let text = files::read_output(&args.file, FILE_LIMIT).map_err(Error::new)?;
    let table = table::read(&text, &columns, args.better).map_err(|(line, why)| {
        Error::new(format!(
            "{}, line {line}: {why}",
            telemetry::name_of(&args.file)
        ))
    })?;
    let comparison = Comparison::new(method, &method.judge(&table.cards), &table);
    let (exit, csv) = (comparison.exit(), comparison.csv());
    args.output.show(comparison.report(), || csv, json)?;
    Ok(exit)
}
