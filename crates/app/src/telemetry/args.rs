//! The flags that say where power readings are, and how to read them.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use jiff::tz::{Offset, TimeZone};
use wattchdog_energy::read::{Options, Unit};
use wattchdog_energy::units::Seconds;
use wattchdog_text::duration;
use wattchdog_text::number::Mark;
use wattchdog_text::stamp::{Clock, DateOrder, Format, Localiser, TimeUnit};

use crate::error::{Error, Result};
use crate::values::Time;

#[derive(Args)]
#[command(next_help_heading = "Reading files")]
pub struct Reading {
    /// The column with the times: its name, or its number from 1 [default: by the header]
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// A column that tells devices apart; repeat it for a host and a card
    #[arg(long, value_name = "COLUMN")]
    device_column: Vec<String>,
    /// A column with power or energy; repeat it for one column a device
    #[arg(long, value_name = "COLUMN")]
    power_column: Vec<String>,
    /// The column with utilisation in percent
    #[arg(long, alias = "utilization-column", value_name = "COLUMN")]
    utilisation_column: Option<String>,
    /// W, mW or kW; for a running total, J, mJ, Wh or kWh [default: what the file says, or W]
    #[arg(long, value_parser = unit)]
    unit: Option<Unit>,
    /// The time between polls, for a log that has no times
    #[arg(long, value_name = "TIME", value_parser = positive)]
    interval: Option<Time>,
    /// The number of GPUs, for a log whose rows cycle through them without naming them
    #[arg(long, value_name = "N")]
    cards: Option<NonZeroUsize>,
    #[command(flatten)]
    spelling: Spelling,
}

#[derive(Args)]
#[command(next_help_heading = "Reading files")]
pub struct Spelling {
    /// The decimal mark, if a number like 1,234 is ambiguous
    #[arg(long, value_name = "MARK")]
    decimal: Option<Decimal>,
    /// Whether the day or the month comes first, where 03/04 leaves it open
    #[arg(long, value_name = "ORDER")]
    date_order: Option<Order>,
    /// The time zone of timestamps that have none: Europe/Berlin, +02:00 or local [default: UTC]
    #[arg(long, aliases = ["timezone", "tz"], value_name = "ZONE", value_parser = zone, allow_hyphen_values = true)]
    time_zone: Option<TimeZone>,
    /// The unit of times that are numbers [default: by the header, or by their size]
    #[arg(long, value_name = "UNIT")]
    time_unit: Option<Tick>,
    /// Leave out and count rows that cannot be read [default: refuse the file]
    #[arg(long)]
    skip_bad_rows: bool,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reading Prometheus")]
pub struct Server {
    /// Read from this Prometheus server; user:password@ in the URL is basic auth
    #[arg(long, value_name = "URL")]
    pub prometheus: Option<String>,
    /// How far back from the end to read [default: 24h, or the whole of a file]
    #[arg(long, value_name = "TIME", conflicts_with = "start", value_parser = positive)]
    pub since: Option<Time>,
    /// Where to begin: RFC 3339 or Unix seconds
    #[arg(long, value_name = "TIME")]
    pub start: Option<String>,
    /// Where to end [default: now, or a file's end]
    #[arg(long, value_name = "TIME")]
    pub end: Option<String>,
    /// The environment variable that holds a bearer token [default: WATTCHDOG_PROMETHEUS_TOKEN, if it is set]
    #[arg(
        long,
        value_name = "VARIABLE",
        requires = "prometheus",
        conflicts_with = "bearer_token_file"
    )]
    pub bearer_token_env: Option<String>,
    /// A file that holds a bearer token
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    pub bearer_token_file: Option<PathBuf>,
    /// 'Name: value' to send with every request, or @FILE with one a line; may be repeated
    #[arg(long, requires = "prometheus")]
    pub header: Vec<String>,
    /// A private CA, or the server's self-signed certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "prometheus")]
    pub ca_file: Option<PathBuf>,
    /// Sign requests for Amazon's Prometheus in this region, with the usual AWS credentials
    #[arg(long, value_name = "REGION", requires = "prometheus")]
    pub sigv4_region: Option<String>,
}

#[derive(Args)]
pub struct PowerServer {
    #[command(flatten)]
    pub server: Server,
    /// A power metric, {labels} to match, or both; may be repeated [default: find the usual exporters' metrics]
    #[arg(long, requires = "prometheus", conflicts_with = "files")]
    pub selector: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Decimal {
    Point,
    Comma,
}

#[derive(Clone, Copy, ValueEnum)]
enum Tick {
    S,
    Ms,
    Us,
    Ns,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Order {
    Dmy,
    Mdy,
}

impl From<Order> for DateOrder {
    fn from(order: Order) -> Self {
        match order {
            Order::Dmy => Self::DayFirst,
            Order::Mdy => Self::MonthFirst,
        }
    }
}

fn unit(text: &str) -> std::result::Result<Unit, &'static str> {
    Unit::of_cell(text)
        .ok_or("this is not a unit of power or energy; use W, mW, kW, J, mJ, Wh or kWh")
}

pub fn zone(text: &str) -> std::result::Result<TimeZone, &'static str> {
    let fixed = || {
        jiff::fmt::strtime::parse("%:::z", text)
            .ok()?
            .offset()
            .map(Offset::to_time_zone)
    };
    let compact = || {
        jiff::fmt::strtime::parse("%z", text)
            .ok()?
            .offset()
            .map(Offset::to_time_zone)
    };
    let named = || match text {
        "local" => TimeZone::try_system().ok(),
        _ => TimeZone::get(text).ok(),
    };
    fixed()
        .or_else(compact)
        .or_else(named)
        .ok_or("this is not a time zone; write it like Europe/Berlin, UTC or +02:00")
}

pub fn positive(text: &str) -> std::result::Result<Time, String> {
    let time = text.parse::<Time>().map_err(|error| error.to_string())?;
    if time.0.as_micros() == 0 {
        Err("this must be longer than 0".into())
    } else {
        Ok(time)
    }
}

impl Reading {
    pub fn options(self) -> Options {
        Options {
            time_column: self.time_column,
            device_columns: self.device_column,
            power_columns: self.power_column,
            utilisation_column: self.utilisation_column,
            unit: self.unit,
            interval: self.interval.map(|interval| interval.0),
            cards: self.cards.map(NonZeroUsize::get),
            ..self.spelling.options()
        }
    }
}

impl Server {
    /// The microseconds to read, where `whole` is what would be read without any flag.
    pub fn window(&self, whole: Range<i64>, options: &Options) -> Result<Range<i64>> {
        let time = |flag, text: &Option<String>| {
            text.as_ref()
                .map(|text| moment(flag, text, options))
                .transpose()
        };
        let end = time("--end", &self.end)?.unwrap_or(whole.end);
        let length = self
            .since
            .map_or(whole.end - whole.start, |since| since.0.as_micros() as i64);
        match time("--start", &self.start)?.unwrap_or(end - length) {
            start if start < end => Ok(start..end),
            _ => Err(Error::new(
                "--start must come before --end, which by default is now, or the end of the file",
            )),
        }
    }

    /// Whether files are to be cut to a window.
    pub fn cuts_files(&self) -> bool {
        self.prometheus.is_none()
            && (self.since.is_some() || self.start.is_some() || self.end.is_some())
    }
}

impl Spelling {
    pub fn options(self) -> Options {
        Options {
            decimal: self.decimal.map(|mark| match mark {
                Decimal::Point => Mark::Point,
                Decimal::Comma => Mark::Comma,
            }),
            date_order: self.date_order.map(Into::into),
            zone: self.time_zone,
            time_unit: self.time_unit.map(|unit| match unit {
                Tick::S => TimeUnit::Seconds,
                Tick::Ms => TimeUnit::Milliseconds,
                Tick::Us => TimeUnit::Microseconds,
                Tick::Ns => TimeUnit::Nanoseconds,
            }),
            skip_bad_rows: self.skip_bad_rows,
            ..Options::default()
        }
    }
}

/// A moment inside a span of microseconds: a date and time, or a time from the span's start.
pub fn moment_within(
    flag: &str,
    text: &str,
    span: &Range<i64>,
    has_dates: bool,
    options: &Options,
) -> Result<i64> {
    let at = match duration::parse(text) {
        // `14:30:00` is also a duration, but is not meant as one.
        Ok(after) if !text.contains(':') => span.start + after.as_micros() as i64,
        _ if has_dates => moment(flag, text, options)?,
        _ => {
            return Err(Error::new(format!("{flag}: the log has no dates"))
                .help("give an offset from the start of the log, like 90s"));
        }
    };
    if at > span.start && at < span.end {
        return Ok(at);
    }
    let length = Seconds::of_micros(span.end - span.start);
    let extent = if has_dates {
        format!("run {}", super::times(span))
    } else {
        format!("are {length} long")
    };
    Err(Error::new(format!(
        "{flag}: {text} is outside the readings, which {extent}"
    )))
}

/// A flag's date and time in microseconds, read as those in the files are.
pub fn moment(flag: &str, text: &str, options: &Options) -> Result<i64> {
    let refuse = |why: &dyn std::fmt::Display| {
        Error::new(format!("{flag}: {text:?} {why}"))
            .help("write it like 2026-03-02T14:00:00Z, or as Unix seconds")
    };
    let format = Format {
        order: options.date_order,
        ..Format::default()
    };
    let stamp = format
        .parse(text.as_bytes())
        .map_err(|error| refuse(&error))?;
    match (stamp.clock, &options.zone) {
        (Clock::Local, Some(zone)) => Ok(Localiser::new(zone).absolute(stamp.micros)),
        (Clock::Local | Clock::Absolute, _) => Ok(stamp.micros),
        (Clock::TimeOfDay | Clock::Elapsed, _) => Err(refuse(&"has no date")),
    }
}
