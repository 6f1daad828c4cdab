//! Readings gathered by device and quantity, in the order in which they were written.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use wattchdog_text::stamp::Clock;

use super::{Identity, Log, Meaning, Owner, Quantity};
use crate::Fault;
use crate::times::{Times, make_room};
use crate::trace::Allocation;
use wattchdog_text::display::figure;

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

    #[inline]
    fn extend(&mut self, more: impl ExactSizeIterator<Item = f64>) {
        match self {
            Self::Levels(values) => {
                make_room(values, more.len());
                values.extend(more.map(|value| value as f32));
            }
            Self::Totals(values) => values.extend(more),
        }
    }
}

impl Series {
    pub fn new(meaning: Meaning, identity: Identity, clock: Option<Clock>) -> Self {
        let values = match meaning.quantity {
            Quantity::Energy | Quantity::OutputTokens | Quantity::InputTokens => {
                Values::Totals(Vec::new())
            }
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
        self.times
            .iter()
            .enumerate()
            .map(|(at, time)| (time, self.values.get(at)))
    }

    pub fn has_readings(&self) -> bool {
        self.readings().any(|(_, value)| !value.is_nan())
    }

    /// The same series with other readings.
    pub fn with(&self, readings: impl IntoIterator<Item = (i64, f64)>) -> Self {
        let mut series = Self::new(self.meaning.clone(), self.identity.clone(), self.clock);
        readings
            .into_iter()
            .for_each(|(time, value)| series.push(time, value));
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
    stored: Mutex<Stored>,
    has_bare_times: AtomicBool,
}

#[derive(Default)]
struct Stored {
    series: Vec<Series>,
    readings: usize,
    /// How many polls have been looked for, and for each series the last that it was in.
    polls: u64,
    last_poll: Vec<u64>,
}

impl Stored {
    /// Most logs give the same series in the same order, poll after poll. Those are stored a series at
    /// a time, which is far quicker than going to another series for each reading.
    fn append(&mut self, mut readings: &[Reading]) {
        self.last_poll.resize(self.series.len(), 0);
        while !readings.is_empty() {
            let width = self.first_poll(readings);
            let pairs = readings.iter().zip(&readings[width..]);
            let repeats = pairs
                .take_while(|(before, after)| before.slot == after.slot)
                .count();
            let (polls, rest) = readings.split_at(width + repeats);
            if repeats < width {
                for reading in polls {
                    self.series[reading.slot as usize].push(reading.time, reading.value);
                }
            } else {
                self.append_by_series(polls, width);
            }
            readings = rest;
        }
    }

    /// How many readings come before the first that is a series' second.
    fn first_poll(&mut self, readings: &[Reading]) -> usize {
        self.polls += 1;
        for (at, reading) in readings.iter().enumerate() {
            let last_poll = &mut self.last_poll[reading.slot as usize];
            if *last_poll == self.polls {
                return at;
            }
            *last_poll = self.polls;
        }
        readings.len()
    }

    /// Each of the `polls` has the same `width` series in the same order. The last may stop short.
    fn append_by_series(&mut self, polls: &[Reading], width: usize) {
        let whole = polls.len() / width;
        let in_last = polls.len() % width;
        for (place, first) in polls[..width].iter().enumerate() {
            let count = whole + usize::from(place < in_last);
            let readings = (0..count).map(|poll| &polls[poll * width + place]);
            let series = &mut self.series[first.slot as usize];
            series
                .times
                .extend(readings.clone().map(|reading| reading.time));
            series.values.extend(readings.map(|reading| reading.value));
        }
    }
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
            owner: identity
                .owner
                .clone()
                .filter(|_| meaning.quantity.is_draw()),
            clock,
        };
        let count = names.slots.len();
        if count > SERIES_LIMIT {
            return Err(over_limit(SERIES_LIMIT, "series").help(
                "check that the right column identifies the device; --device-column names another",
            ));
        }
        Ok(*names.slots.entry(key).or_insert_with(|| {
            names
                .not_yet_stored
                .push(Series::new(meaning.clone(), identity, clock));
            count as u32
        }))
    }

    /// Some times are numbers of no stated unit.
    pub fn note_bare_times(&self) {
        self.has_bare_times.store(true, Ordering::Relaxed);
    }

    pub fn store(&self, readings: &[Reading]) -> Result<(), Fault> {
        let stored = &mut *lock(&self.stored);
        stored.series.append(&mut lock(&self.names).not_yet_stored);
        stored.readings += readings.len();
        if stored.readings > READING_LIMIT {
            return Err(over_limit(READING_LIMIT, "readings"));
        }
        stored.append(readings);
        Ok(())
    }

    pub fn finish(self, format: &'static str, notes: Vec<String>) -> Log {
        let mut series = self
            .stored
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .series;
        series.retain(|series| series.values.len() > 0);
        Log {
            format,
            series,
            usual_interval: None,
            has_bare_times: self.has_bare_times.into_inner(),
            notes,
        }
    }
}

fn over_limit(limit: usize, what: &str) -> Fault {
    Fault::new(format!(
        "this has more than the limit of {} {what}",
        figure(limit as f64, 1)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::Dice;

    #[test]
    fn storing_a_series_at_a_time_keeps_each_ones_readings_in_order() {
        let mut dice = Dice(1);
        for _ in 0..200 {
            let width = 1 + dice.below(9);
            let rows_a_slip = 1 + dice.below(200);
            let mut slot = 0;
            let readings = Vec::from_iter((0..dice.below(500)).map(|row| {
                slot = if dice.below(rows_a_slip) == 0 {
                    dice.below(width)
                } else {
                    (slot + 1) % width
                };
                Reading {
                    slot: slot as u32,
                    time: row as i64,
                    value: dice.below(1000) as f64,
                }
            }));
            let meanings = ["watts", "energy_wh"].map(|name| Meaning::of(name).unwrap());
            let series = (0..width)
                .map(|slot| Series::new(meanings[slot % 2].clone(), Identity::default(), None));
            let mut stored = Stored {
                series: series.collect(),
                ..Stored::default()
            };
            for block in readings.chunks(1 + dice.below(200)) {
                stored.append(block);
            }
            for (slot, series) in (0..).zip(&stored.series) {
                let expected = readings.iter().filter(|reading| reading.slot == slot);
                assert!(
                    series
                        .readings()
                        .eq(expected.map(|reading| (reading.time, reading.value)))
                );
            }
        }
    }
}
