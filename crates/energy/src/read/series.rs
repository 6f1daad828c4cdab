//! Readings gathered by device and quantity, in the order in which they were written.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use wattchdog_text::stamp::Clock;

use super::{Identity, Log, Meaning, Owner, Quantity};
use crate::Fault;
use crate::times::Times;
use crate::trace::Allocation;
use crate::units::figure;

const SERIES_LIMIT: usize = 500_000;
const READING_LIMIT: usize = 1_000_000_000;

pub struct Series {
    pub meaning: Meaning,
    pub identity: Identity,
    /// `None` if the readings have no times.
    pub clock: Option<Clock>,
    pub times: Times,
    pub values: Values,
    /// Who held the device and when, once its series have been joined.
    pub allocations: Vec<Allocation>,
    /// Times in which a running total stands still because nothing was measured.
    pub pauses: Vec<Range<i64>>,
}

/// In the quantity's own unit. NaN is a reading that was missing.
#[derive(Clone)]
pub enum Values {
    Levels(Vec<f32>),
    /// Running totals need every digit.
    Totals(Vec<f64>),
}

impl Values {
    pub fn len(&self) -> usize {
        match self {
            Self::Levels(values) => values.len(),
            Self::Totals(values) => values.len(),
        }
    }

    pub fn get(&self, at: usize) -> f64 {
        match self {
            Self::Levels(values) => values[at].into(),
            Self::Totals(values) => values[at],
        }
    }

    #[inline]
    fn push(&mut self, value: f64) {
        match self {
            Self::Levels(values) => values.push(value as f32),
            Self::Totals(values) => values.push(value),
        }
    }
}

impl Series {
    pub fn new(meaning: Meaning, identity: Identity, clock: Option<Clock>) -> Self {
        let values = match meaning.quantity {
            Quantity::Energy | Quantity::OutputTokens | Quantity::InputTokens => Values::Totals(Vec::new()),
            _ => Values::Levels(Vec::new()),
        };
        Self {
            meaning,
            identity,
            clock,
            times: Times::default(),
            values,
            allocations: Vec::new(),
            pauses: Vec::new(),
        }
    }

    #[inline]
    pub fn push(&mut self, time: i64, value: f64) {
        self.times.push(time);
        self.values.push(value);
    }

    pub fn readings(&self) -> impl Iterator<Item = (i64, f64)> + Clone {
        self.times.iter().enumerate().map(|(at, time)| (time, self.values.get(at)))
    }

    pub fn has_readings(&self) -> bool {
        self.readings().any(|(_, value)| !value.is_nan())
    }

    /// The same series with other readings.
    pub fn with(&self, readings: impl IntoIterator<Item = (i64, f64)>) -> Self {
        let mut series = Self::new(self.meaning.clone(), self.identity.clone(), self.clock);
        readings.into_iter().for_each(|(time, value)| series.push(time, value));
        series
    }
}

#[derive(Clone, Copy)]
pub struct Reading {
    /// From [`Collector::slot`].
    pub slot: u32,
    pub time: i64,
    pub value: f64,
}

/// Shared by the threads that read one file.
#[derive(Default)]
pub struct Collector {
    // Apart, so that naming a series does not wait for a block to be stored.
    names: Mutex<Names>,
    stored: Mutex<(Vec<Series>, usize)>,
    has_bare_times: AtomicBool,
}

/// What tells one series from another.
#[derive(PartialEq, Eq, Hash)]
struct SeriesKey {
    name: String,
    device: String,
    part: String,
    owner: Option<Box<Owner>>,
    clock: Option<Clock>,
}

#[derive(Default)]
struct Names {
    slots: HashMap<SeriesKey, u32>,
    not_yet_stored: Vec<Series>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Collector {
    /// `apart` keeps two series of one device from being mixed as they are read.
    pub fn slot(
        &self,
        meaning: &Meaning,
        identity: Identity,
        apart: &str,
        clock: Option<Clock>,
    ) -> Result<u32, Fault> {
        let names = &mut *lock(&self.names);
        let key = SeriesKey {
            name: meaning.name.to_lowercase(),
            device: identity.key(),
            part: format!("{}/{apart}", identity.part),
            // A counter of tokens is told by its part alone, however often it is scraped.
            owner: identity.owner.clone().filter(|_| meaning.quantity.is_draw()),
            clock,
        };
        let count = names.slots.len();
        if count > SERIES_LIMIT {
            return Err(over_limit(SERIES_LIMIT, "series").help("is the right column taken for the device?"));
        }
        Ok(*names.slots.entry(key).or_insert_with(|| {
            names.not_yet_stored.push(Series::new(meaning.clone(), identity, clock));
            count as u32
        }))
    }

    /// Some times are numbers of no stated unit.
    pub fn note_bare_times(&self) {
        self.has_bare_times.store(true, Ordering::Relaxed);
    }

    pub fn store(&self, readings: &[Reading]) -> Result<(), Fault> {
        let (series, count) = &mut *lock(&self.stored);
        series.append(&mut lock(&self.names).not_yet_stored);
        *count += readings.len();
        if *count > READING_LIMIT {
            return Err(over_limit(READING_LIMIT, "readings"));
        }
        for Reading { slot, time, value } in readings {
            series[*slot as usize].push(*time, *value);
        }
        Ok(())
    }

    pub fn finish(self, format: &'static str, notes: Vec<String>) -> Log {
        let (mut series, _) = self.stored.into_inner().unwrap_or_else(PoisonError::into_inner);
        series.retain(|series| series.values.len() > 0);
        Log { format, series, usual_interval: None, has_bare_times: self.has_bare_times.into_inner(), notes }
    }
}

fn over_limit(limit: usize, what: &str) -> Fault {
    Fault::new(format!("this has more than the limit of {} {what}", figure(limit as f64, 1)))
}
