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
    /// Also read how much of each card's memory is in use.
    pub with_memory: bool,
}

impl Options {
    fn meaning_of_metric(&self, name: &str) -> Option<Meaning> {
        match self.tokens {
            Some(_) => tokens::meaning(name),
            None => self.meaning_of_reading(name).map(|meaning| meaning.in_unit(self.unit)),
        }
    }

    fn meaning_of_reading(&self, name: &str) -> Option<Meaning> {
        match Meaning::of(name) {
            None if self.with_memory => memory::meaning(name),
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
    pub(crate) fn is_of_metrics(&self) -> bool {
        self.format.starts_with(prometheus::FORMAT)
    }

    /// Whether it is exporters' pages, which may hold both power and tokens.
    pub fn is_of_pages(&self) -> bool {
        self.format == exposition::FORMAT
    }

    /// Whether it holds power or energy.
    pub fn has_power(&self) -> bool {
        self.series.iter().any(|series| series.meaning.quantity.is_draw() && series.has_readings())
    }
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
