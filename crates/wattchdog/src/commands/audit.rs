//! `audit`.

use std::path::{Path, PathBuf};

use clap::Args;
use jiff::tz::TimeZone;
use wattchdog_energy::audit::{Audit, Change, Suspect};
use wattchdog_energy::money::Price;
use wattchdog_energy::read::Options;
use wattchdog_energy::requests::{self, Naming, RequestLog};
use wattchdog_energy::trace::Trace;
use wattchdog_energy::units::Seconds;
use wattchdog_report::Exit;
use wattchdog_report::audit::{Findings, Report, Setting};
use wattchdog_text::stamp;

use crate::{console, export};
use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry::args::{PowerServer, Reading, moment, moment_within, positive, zone};
use wattchdog_app::telemetry::server::Session;
use wattchdog_app::telemetry::{self, Input, Power};
use wattchdog_app::values::Time;

#[derive(Args)]
pub struct Arguments {
    /// Power logs in any known format, gzipped or not; - is standard input
    #[arg(
        value_name = "FILE",
        required_unless_present = "prometheus",
        conflicts_with = "prometheus"
    )]
    files: Vec<PathBuf>,
    #[command(flatten)]
    questions: Questions,
    /// Also write the report as a self-contained HTML file
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// What a kWh costs, with or without a currency sign
    #[arg(long, value_name = "PRICE", allow_negative_numbers = true)]
    price_per_kwh: Option<Price>,
    /// Show what each periodic load would cost if it ran at these intervals
    #[arg(long, value_name = "TIMES", value_delimiter = ',', value_parser = positive)]
    #[arg(default_value = "10s,30s,1m,5m,10m,30m,1h")]
    what_if: Vec<Time>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    server: PowerServer,
}

#[derive(Args)]
struct Questions {
    /// A request log to search for the cause of each periodic load
    #[arg(long, value_name = "FILE")]
    requests: Option<PathBuf>,
    /// When the request log began, if its times count from there
    #[arg(long, value_name = "TIME", requires = "requests")]
    requests_start: Option<String>,
    /// The zone of the request log's times, if it is not that of the power's
    #[arg(long, value_name = "ZONE", requires = "requests", value_parser = zone, allow_hyphen_values = true)]
    requests_time_zone: Option<TimeZone>,
    /// The interval of a timer that you suspect, to get an upper bound on its cost; may be repeated
    #[arg(long, value_name = "TIME", value_parser = positive)]
    period: Vec<Time>,
    /// Compare before and after this moment: a date and time, or a time into the trace like 90m
    #[arg(long, value_name = "TIME")]
    change_at: Option<String>,
}

pub async fn audit(args: Arguments, json: bool) -> Result<Exit> {
    let Arguments {
        files,
        questions,
        html,
        price_per_kwh,
        what_if,
        reading,
        server,
    } = args;
    let (options, inputs) = (reading.options(), || {
        files.iter().chain(&questions.requests)
    });
    telemetry::check_inputs(inputs())?;
    html.as_ref()
        .map(|path| export::check_page(path, inputs()))
        .transpose()?;
    let Input {
        origin,
        formats,
        mut power,
    } = match Session::open(&server.server, &options).await? {
        Some(session) => session.power(&server.selector, &options).await?,
        None => telemetry::from_files(&files, &options)?,
    };
    if let (Power::Trace(trace), true) = (&mut power, server.server.cuts_files()) {
        let whole = trace.span();
        trace.cut(&server.server.window(whole.clone(), &options)?);
        if trace.devices.is_empty() {
            return Err(Error::new(format!(
                "{origin}: no readings are in that time range; they run {}",
                telemetry::times(&whole)
            )));
        }
    }
    let setting = Setting {
        origin,
        formats,
        price_per_kwh,
        what_if: what_if
            .iter()
            .map(|interval| Seconds(interval.0.as_secs_f64()))
            .collect(),
        zone: options.zone.clone().unwrap_or(TimeZone::UTC),
        for_page: html.is_some(),
    };
    let report = match power {
        Power::Trace(trace) if !trace.is_one_poll() => {
            questions.answer(trace, &setting, &options)?
        }
        _ if questions.are_asked() => {
            let cause = "--requests, --period and --change-at need power readings over time, and this has only a single poll or totals";
            return Err(Error::new(format!("{}: {cause}", setting.origin)));
        }
        Power::Trace(poll) => Report::of_poll(&poll, &setting),
        Power::Totals(totals) => Report::of_totals(&totals, &setting),
    };
    html.map(|path| export::write(&path, &report.document.html()))
        .transpose()?;
    Ok(console::show(&report, json))
}

impl Questions {
    fn are_asked(&self) -> bool {
        self.requests.is_some() || !self.period.is_empty() || self.change_at.is_some()
    }

    fn answer(&self, mut trace: Trace, setting: &Setting, options: &Options) -> Result<Report> {
        let change = self
            .change_at
            .as_ref()
            .map(|text| change(text, &trace, options))
            .transpose()?;
        let mut log = self
            .requests
            .as_ref()
            .map(|path| self.read_requests(path, &trace, options))
            .transpose()?;
        trace
            .notes
            .extend(log.iter_mut().flat_map(|log| log.notes.drain(..)));
        let (audit, devices) = (Audit::of(&trace.devices), &trace.devices);
        let suspect =
            |period: &Time| Suspect::of_period(Seconds(period.0.as_secs_f64()), devices, &audit);
        Ok(Report::of(&Findings {
            setting,
            trace: &trace,
            audit: &audit,
            naming: log.map(|log| Naming::of(&log, devices, &audit)),
            suspects: self.period.iter().map(suspect).collect(),
            change,
        }))
    }

    fn read_requests(&self, path: &Path, trace: &Trace, options: &Options) -> Result<RequestLog> {
        if !trace.has_wall_clock() {
            return Err(Error::new(
                "the power log has no dates, so requests cannot be matched to it",
            )
            .help("log the power with timestamps, or test the requests' interval with --period"));
        }
        let start = self
            .requests_start
            .as_ref()
            .map(|text| moment("--requests-start", text, options));
        let options = requests::Options {
            zone: self.requests_time_zone.clone().or(options.zone.clone()),
            date_order: options.date_order,
            time_unit: options.time_unit,
            year: stamp::show(trace.span().start, &TimeZone::UTC, "%Y")
                .parse()
                .ok(),
            start: start.transpose()?,
            skip_bad_rows: options.skip_bad_rows,
        };
        let log = telemetry::read_file(path, |source| RequestLog::read(source, &options))?;
        let (log_span, span) = (log.span(), trace.span());
        if log_span.end < span.start || log_span.start > span.end {
            let (name, log_span, span) = (
                telemetry::name_of(path),
                telemetry::times(&log_span),
                telemetry::times(&span),
            );
            return Err(Error::new(format!(
                "{name}: the requests are {log_span}, and the power {span}"
            ))
            .help(
                "the two logs must overlap in time; if the request log has no time zone, set --requests-time-zone",
            ));
        }
        Ok(log)
    }
}

fn change(text: &str, trace: &Trace, options: &Options) -> Result<Change> {
    let at = moment_within(
        "--change-at",
        text,
        &trace.span(),
        trace.has_wall_clock(),
        options,
    )?;
    Change::at(at, trace).ok_or_else(|| {
        Error::new(format!(
            "--change-at: no device has two readings on each side of {text}"
        ))
    })
}
