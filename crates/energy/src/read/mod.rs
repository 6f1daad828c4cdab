//! Recognises a file by its content, and reads it into series.

mod aligned;
mod blocks;
mod columns;
mod delimited;
mod exposition;
mod identity;
pub(crate) mod json;
mod lines;
mod memory;
pub mod metrics;
mod owner;
pub mod paging;
pub mod prometheus;
mod rows;
pub mod samples;
mod screens;
mod series;
pub mod tokens;
mod totals;
pub(crate) mod vocabulary;

use std::collections::BTreeMap;
use std::io::Read;
use std::time::Duration;

use jiff::tz::TimeZone;
use wattchdog_text::number::Mark;
use wattchdog_text::stamp::{DateOrder, TimeUnit};
use wattchdog_text::stream::Stream;

use crate::Fault;

pub use identity::Identity;
pub(crate) use identity::is_card;
pub(crate) use owner::plain as plain_label;
pub use owner::{MigSlice, Owner};
pub(crate) use rows::is_no_data;
pub(crate) use series::{Series, Values};
pub use totals::Totals;
pub use vocabulary::{Meaning, Quantity, Scope, Unit};

/// What users may say of a file that it does not say of itself.
#[derive(Clone, Default)]
pub struct Options {
    /// Each is a name, or a number from 1.
    pub time_column: Option<String>,
    pub device_columns: Vec<String>,
    pub power_columns: Vec<String>,
    pub utilisation_column: Option<String>,
    pub unit: Option<Unit>,
    pub decimal: Option<Mark>,
    pub date_order: Option<DateOrder>,
    pub zone: Option<TimeZone>,
    pub time_unit: Option<TimeUnit>,
    pub interval: Option<Duration>,
    /// How many cards take turns in a log that does not name them.
    pub cards: Option<usize>,
    pub skip_bad_rows: bool,
    pub tokens: Option<tokens::Tokens>,
    /// Asks who held each card and when, for a split by this label.
    pub owners_by: Option<String>,
    /// Further labels whose values each [`Owner`] keeps.
    pub kept_labels: Vec<String>,
    /// Keep each card's and each MIG slice's utilisation and memory in use, beside its owners.
    pub with_gauges: bool,
}

impl Options {
    fn meaning_of_metric(&self, name: &str) -> Option<Meaning> {
        match self.tokens {
            Some(_) => tokens::meaning(name),
            None => self
                .meaning_of_reading(name)
                .map(|meaning| meaning.in_unit(self.unit)),
        }
    }

    fn meaning_of_reading(&self, name: &str) -> Option<Meaning> {
        match Meaning::of(name) {
            None if self.with_gauges => memory::meaning(name),
            meaning => meaning,
        }
    }
}

pub enum Content {
    Log(Log),
    Totals(Totals),
}

/// One file's series, as they were written.
pub struct Log {
    pub format: &'static str,
    pub(crate) series: Vec<Series>,
    /// What is known of the pace of readings that have no times.
    pub(crate) usual_interval: Option<Duration>,
    /// Its times are numbers, and neither the file nor the user says of what unit.
    pub(crate) has_bare_times: bool,
    pub notes: Vec<String>,
}

impl Log {
    pub fn is_empty(&self) -> bool {
        self.series.is_empty()
    }

    /// Whether its series are metrics, whose counts are always running totals.
    pub fn is_of_metrics(&self) -> bool {
        self.format.starts_with(prometheus::FORMAT)
    }

    /// Each engine's counters as a log of their own, so that one's fault costs no other's tokens. A gateway's
    /// are left out beside an engine's. Without `is_named`, so is every metric that no engine is known to have.
    pub(crate) fn into_engines(self, is_named: bool) -> Vec<Self> {
        let best = self
            .series
            .iter()
            .map(|series| series.meaning.rank)
            .min()
            .unwrap_or(0);
        let mut engines = BTreeMap::<_, Vec<Series>>::new();
        for series in self.series {
            if is_named || series.meaning.rank == best && tokens::is_of_an_engine(&series.meaning) {
                engines
                    .entry(series.identity.owner.as_deref().map(Owner::engine))
                    .or_default()
                    .push(series);
            }
        }
        engines
            .into_values()
            .map(|series| Self {
                series,
                notes: Vec::new(),
                ..self
            })
            .collect()
    }

    /// Adds another file's token counters. Those that both have become one.
    pub fn append(&mut self, other: Self) {
        let mut places = BTreeMap::from_iter(self.series.iter().map(counter_key).zip(0..));
        for series in other.series {
            match places.get(&counter_key(&series)) {
                Some(&place) => {
                    for (time, value) in series.readings() {
                        Series::push(&mut self.series[place], time, value);
                    }
                }
                None => {
                    places.insert(counter_key(&series), self.series.len());
                    self.series.push(series);
                }
            }
        }
    }

    /// Puts the `earlier` readings of each of its series before its own. Returns the last `count` of each.
    pub(crate) fn continue_from(&mut self, earlier: Option<Self>, count: usize) -> Self {
        let earlier = earlier.into_iter().flat_map(|log| log.series);
        let mut last = BTreeMap::from_iter(earlier.map(|series| (counter_key(&series), series)));
        let mut newer = BTreeMap::new();
        for series in &mut self.series {
            if let Some(before) = last.remove(&counter_key(series)) {
                *series = series.with(before.readings().chain(series.readings()));
            }
            let older = series.values.len().saturating_sub(count);
            newer.insert(
                counter_key(series),
                series.with(series.readings().skip(older)),
            );
        }
        // A series that is silent for now may come back, and needs only its last total then.
        let silent = last
            .into_values()
            .map(|series| series.with(series.readings().last()));
        let series = newer.into_values().chain(silent).collect();
        Self {
            series,
            notes: Vec::new(),
            ..*self
        }
    }

    /// Whether it holds power or energy.
    pub fn has_power(&self) -> bool {
        self.series
            .iter()
            .any(|series| series.meaning.quantity.is_draw() && series.has_readings())
    }
}

/// Equal for one counter of tokens.
fn counter_key(series: &Series) -> (String, String) {
    (series.meaning.name.clone(), series.identity.part.clone())
}

pub fn read(source: impl Read + Send, options: &Options) -> Result<Content, Fault> {
    let stream = Stream::open(source)?;
    let head = stream.head();
    if head.trim().is_empty() {
        return Err(Fault::new("this is empty"));
    }
    let log = if json::begins(&head) {
        json::read(stream, &head, options)?
    } else if let Some(screen) = screens::Screen::of(&head).filter(|_| options.tokens.is_none()) {
        screens::read(stream, screen, options)?
    } else if let Some(format) = lines::Format::of(&head) {
        lines::read(stream, format, &head, options)?
    } else if exposition::is(&head) {
        exposition::read(stream, options)?
    } else if let Some(table) = aligned::Table::find(&head).filter(|_| options.tokens.is_none()) {
        aligned::read(stream, &table, options)?
    } else {
        return delimited::read(stream, &head, options);
    };
    Ok(Content::Log(log))
}
