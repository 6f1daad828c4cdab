//! A machine from an MLPerf Inference result, by MLPerf's own method.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde_json::Value;
use wattchdog_text::stamp::{Clock, DateOrder, Format};

use crate::trace::Trace;
use crate::units::{Seconds, Watts, percent};
use crate::{Fault, stats};

/// So many readings at each end of the ranging run are taken to be idle.
const EDGE: usize = 20;

/// What `mlperf_log_detail.txt` says of a run.
pub struct Run {
    /// On the power meter's clock, in microseconds.
    window: RangeInclusive<i64>,
    pub scenario: Option<String>,
    pub tokens_per_second: Option<f64>,
    pub is_valid: bool,
}

pub struct Loaded {
    pub power: Watts,
    pub readings: usize,
    pub window: Seconds,
}

impl Run {
    pub fn read(detail: &str) -> Result<Self, Fault> {
        const KEYS: [&str; 5] = [
            "power_begin",
            "power_end",
            "effective_scenario",
            "result_validity",
            "tokens_per_second",
        ];
        let mut events = BTreeMap::<String, (usize, Value)>::new();
        for (line, text) in detail
            .lines()
            .enumerate()
            .filter(|(_, text)| KEYS.iter().any(|key| text.contains(key)))
        {
            let Some((_, json)) = text.split_once(":::MLLOG") else {
                continue;
            };
            let mut event: Value =
                serde_json::from_str(json).map_err(|error| Fault::from(error).after(line))?;
            let key = event["key"].as_str().unwrap_or_default().to_owned();
            events.insert(
                key,
                (
                    line,
                    event.get_mut("value").map(Value::take).unwrap_or_default(),
                ),
            );
        }
        let text = |key: &str| events.get(key).and_then(|event| event.1.as_str());
        let time = |key: &str| {
            let (line, value) = events.get(key).ok_or_else(|| {
                Fault::new(format!("this has no {key}"))
                    .help("only results with a power measurement have one")
            })?;
            let (format, text) = (
                Format {
                    order: Some(DateOrder::MonthFirst),
                    ..Format::default()
                },
                value.as_str().unwrap_or_default(),
            );
            let stamp = format
                .parse(text.as_bytes())
                .ok()
                .filter(|stamp| stamp.clock <= Clock::Local);
            stamp
                .map(|stamp| stamp.micros)
                .ok_or_else(|| Fault::cell(text, "is not a date and time").after(*line))
        };
        // A Server run also logs the rate that was scheduled, which is not what it completed.
        let rates = [
            "result_completed_tokens_per_second",
            "result_tokens_per_second",
        ];
        Ok(Self {
            window: time("power_begin")?..=time("power_end")?,
            scenario: text("effective_scenario").map(String::from),
            tokens_per_second: rates
                .iter()
                .find_map(|key| events.get(*key)?.1.as_f64())
                .filter(|rate| *rate > 0.0),
            is_valid: text("result_validity") != Some("INVALID"),
        })
    }

    /// The plain mean of the readings in its window.
    pub fn loaded(&self, power: &Trace) -> Result<Loaded, Fault> {
        let within =
            Vec::from_iter(readings(power).filter(|reading| self.window.contains(&reading.0)));
        let window = Seconds::of_micros(self.window.end() - self.window.start());
        let reach = within
            .first()
            .zip(within.last())
            .map_or(0, |(first, last)| last.0 - first.0);
        let covered = Seconds::of_micros(reach).0 / window.0;
        match stats::mean(within.iter().map(|reading| reading.1)) {
            Some(mean) if covered >= 0.9 => Ok(Loaded {
                power: Watts(mean),
                readings: within.len(),
                window,
            }),
            _ => Err(Fault::new(format!(
                "its readings cover {} of the time from power_begin to power_end",
                percent(covered.max(0.0))
            ))
            .help("check that the log is complete, and from the same run and clock as mlperf_log_detail.txt")),
        }
    }

    /// The mean of the first and last readings, of those that lie outside the run itself. The machine
    /// is loading a model or cooling down then, so its true floor is no higher.
    pub fn floor(&self, power: &Trace) -> Option<Watts> {
        let all = Vec::from_iter(readings(power));
        let ends = all
            .iter()
            .take(EDGE)
            .chain(all.iter().skip(EDGE).rev().take(EDGE));
        stats::mean(
            ends.filter(|reading| !self.window.contains(&reading.0))
                .map(|reading| reading.1),
        )
        .map(Watts)
    }
}

fn readings(power: &Trace) -> impl Iterator<Item = (i64, f64)> {
    power
        .devices
        .iter()
        .take(1)
        .flat_map(|node| node.power.iter())
        .map(|(time, watts)| (time, watts.into()))
}
