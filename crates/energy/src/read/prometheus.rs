//! The JSON of Prometheus's query API, from a saved file or page by page from a server.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use foldhash::HashMap;
use serde::Deserialize;
use serde::de::{self, Deserializer};
use serde_json::value::RawValue;
use wattchdog_text::display::excerpt;
use wattchdog_text::stamp::Clock;

use super::series::{Collector, Reading};
use super::{Identity, Log, Meaning, Options, Quantity};
use crate::Fault;
use crate::units::Seconds;

/// The name of each of Prometheus's formats begins so.
pub(super) const FORMAT: &str = "Prometheus";

#[derive(Deserialize)]
struct Reply<'a> {
    error: Option<String>,
    #[serde(default)]
    warnings: Vec<String>,
    #[serde(default, borrow)]
    data: Data<'a>,
}

#[derive(Default, Deserialize)]
struct Data<'a> {
    /// Old servers send `null` for nothing.
    #[serde(borrow)]
    result: Option<Vec<Entry<'a>>>,
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    metric: Option<&'a RawValue>,
    #[serde(default)]
    values: Vec<(Figure, Figure)>,
    value: Option<(Figure, Figure)>,
}

/// A number, in quotes or not.
#[derive(Clone, Copy)]
struct Figure(f64);

impl<'de> Deserialize<'de> for Figure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = f64;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("a number")
            }

            fn visit_f64<E>(self, value: f64) -> Result<f64, E> {
                Ok(value)
            }

            fn visit_i64<E>(self, value: i64) -> Result<f64, E> {
                Ok(value as f64)
            }

            fn visit_u64<E>(self, value: u64) -> Result<f64, E> {
                Ok(value as f64)
            }

            fn visit_unit<E>(self) -> Result<f64, E> {
                Ok(f64::NAN)
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<f64, E> {
                text.trim()
                    .parse()
                    .map_err(|_| E::custom(format_args!("{text:?} is not a number")))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

pub(super) fn is(head: &str) -> bool {
    let start = &head[..head.floor_char_boundary(4096)];
    let has = |key: &str| start.contains(&format!("\"{key}\""));
    has("resultType") || has("errorType") || has("result") && has("values")
}

pub(super) fn slot_of<'a>(
    collector: &Collector,
    meaning: &Meaning,
    labels: impl Iterator<Item = (&'a str, &'a str)> + Clone,
    clock: Option<Clock>,
    options: &Options,
) -> Result<u32, Fault> {
    if let Some(tokens) = &options.tokens {
        return collector.slot(
            meaning,
            tokens.identity(labels, &options.kept_labels),
            "",
            clock,
        );
    }
    let apart: String = labels
        .clone()
        .flat_map(|(name, value)| [name, "=", value, ","])
        .collect();
    let identity =
        Identity::of_labels(labels.clone()).with_owner(labels, meaning.quantity, options);
    collector.slot(meaning, identity, &apart, clock)
}

/// Gathers replies into one log.
pub struct Pages<'a> {
    options: &'a Options,
    collector: Collector,
    /// Each series' slot and scale, by the JSON of its labels, which every page repeats. `None` is left out.
    known: HashMap<String, Option<(u32, f64)>>,
    notes: Vec<String>,
    /// Every time so far has been on one even grid.
    resampled: bool,
}

impl<'a> Pages<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            collector: Collector::default(),
            known: HashMap::default(),
            notes: Vec::new(),
            resampled: true,
        }
    }

    /// Takes the samples that lie `within` these microseconds, and returns how many there were.
    pub fn add(&mut self, json: &[u8], within: RangeInclusive<i64>) -> Result<usize, Fault> {
        let mut count = 0;
        for reply in serde_json::Deserializer::from_slice(json).into_iter::<Reply>() {
            let Reply {
                error,
                warnings,
                data,
            } = reply?;
            if let Some(error) = error {
                return Err(Fault::new(format!(
                    "this is an error from Prometheus: {}",
                    excerpt(&error, 300)
                ))
                .help("`wattchdog audit --prometheus URL` reads the raw samples, in pages"));
            }
            for warning in warnings {
                self.note(format!("Prometheus warned: {}", excerpt(&warning, 300)));
            }
            for entry in data.result.unwrap_or_default() {
                count += self.entry(entry, &within)?;
            }
        }
        Ok(count)
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) && self.notes.len() < 10 {
            self.notes.push(note);
        }
    }

    /// The slot and the scale of a series, or `None` if it is of no use.
    fn introduce(&mut self, metric: &str) -> Result<Option<(u32, f64)>, Fault> {
        let metric: BTreeMap<String, Option<String>> = serde_json::from_str(metric)?;
        let labels = metric
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), value.as_deref()?)));
        let name = labels
            .clone()
            .find(|label| label.0 == "__name__")
            .map_or(Cow::Borrowed("the query's result"), |label| label.1.into());
        let meaning = match self.options.meaning_of_metric(&name) {
            Some(meaning) => meaning,
            None if self.options.tokens.is_some()
                && Meaning::of(&name)
                    .or(super::memory::meaning(&name))
                    .is_some() =>
            {
                return Ok(None);
            }
            None if self.options.tokens.is_some() => {
                self.note(format!(
                    "Nothing says what {name} is, so it was read as a running total of output tokens."
                ));
                super::tokens::counter(&name, Quantity::OutputTokens, u8::MAX)
            }
            None if self.options.unit.is_none()
                && super::vocabulary::Words::of(&name).is_other_measure() =>
            {
                return Ok(None);
            }
            None => {
                if self.options.unit.is_none() {
                    self.note(format!(
                        "Nothing says what {name} is, so it was read as watts."
                    ));
                }
                Meaning {
                    rest: String::new(),
                    ..Meaning::power(&name)
                }
            }
        };
        let meaning = meaning.in_unit(self.options.unit);
        let slot = slot_of(
            &self.collector,
            &meaning,
            labels,
            Some(Clock::Absolute),
            self.options,
        )?;
        Ok(Some((slot, meaning.scale.unwrap_or(1.0))))
    }

    fn entry(
        &mut self,
        Entry {
            metric,
            values,
            value,
        }: Entry<'_>,
        within: &RangeInclusive<i64>,
    ) -> Result<usize, Fault> {
        let metric = metric.map_or("{}", RawValue::get);
        if !self.known.contains_key(metric) {
            let series = self.introduce(metric)?;
            self.known.insert(metric.into(), series);
        }
        let Some((slot, scale)) = self.known[metric] else {
            return Ok(0);
        };
        let mut readings = Vec::with_capacity(values.len());
        for (Figure(time), Figure(value)) in values.into_iter().chain(value) {
            if !(0.0..1e10).contains(&time) {
                return Err(Fault::new(format!("{time} is not a time in seconds")));
            }
            let time = (time * 1e3).round() as i64 * 1000;
            if within.contains(&time) {
                readings.push(Reading {
                    slot,
                    time,
                    value: value * scale,
                });
            }
        }
        let step = |pair: &[Reading]| pair[1].time - pair[0].time;
        self.resampled = self.resampled
            && readings.windows(3).all(|three| {
                step(three) == step(&three[1..])
                    || step(three).max(step(&three[1..]))
                        % step(three).min(step(&three[1..])).max(1)
                        == 0
            });
        self.collector.store(&readings).map(|()| readings.len())
    }

    pub fn finish(self) -> Log {
        self.collector.finish(FORMAT, self.notes)
    }
}

/// A saved reply, which may be `query_range`'s.
pub(super) fn read(json: &[u8], options: &Options) -> Result<Log, Fault> {
    let mut pages = Pages::new(options);
    pages.add(json, i64::MIN..=i64::MAX)?;
    let resampled = pages.resampled && options.tokens.is_none();
    let mut log = Log {
        format: "Prometheus JSON",
        ..pages.finish()
    };
    let Some(series) = log
        .series
        .iter()
        .find(|series| resampled && series.values.len() > 2)
    else {
        return Ok(log);
    };
    let step = series.times.interval();
    let frozen = |series: &super::Series| {
        let last = series.values.len() - 1;
        (0..last)
            .rev()
            .take_while(|at| series.values.get(*at) == series.values.get(last))
            .count() as i64
            * step
    };
    let mut note = format!(
        "The times are exactly {} apart, as query_range makes them. Its step can invent a period; --prometheus reads the raw samples.",
        Seconds::of_micros(step)
    );
    if let Some(micros) = log
        .series
        .iter()
        .map(frozen)
        .min()
        .filter(|micros| *micros >= 60_000_000.max(3 * step))
    {
        note += &format!(
            " Every series repeats its last value for {}, as Prometheus does after a series has ended, so the energy is probably too high.",
            Seconds::of_micros(micros)
        );
    }
    log.notes.push(note);
    Ok(log)
}
