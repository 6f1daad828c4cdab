//! One clean trace of devices, from the series of any number of files.

mod activity;
mod allocation;
mod choose;
mod clean;
mod clocks;
mod count;
mod counter;
mod level;
mod merge;
pub(crate) mod names;
mod per_request;
mod per_row;
mod tokens;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use wattchdog_text::stamp::Clock;

use crate::Fault;
use crate::read::{Identity, Log, Options, Quantity, Scope, metrics};
use crate::times::Times;
use crate::units::Joules;

pub(crate) use activity::Gauge;
pub use allocation::Allocation;
pub(crate) use count::Count;
pub(crate) use counter::{Counter, Rise, rates};
pub use level::Level;
pub use tokens::TokenLog;

pub struct Trace {
    pub devices: Vec<Device>,
    pub scope: Scope,
    /// `None` for one poll that has no time.
    pub clock: Option<Clock>,
    /// The columns or metrics that gave the power.
    pub read_from: Vec<String>,
    pub readings: Counts,
    /// What energy counters say, where power was read beside them.
    pub counter_energy: Option<Joules>,
    /// What was assumed or left out.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    pub used: u64,
    pub missing: u64,
    pub impossible: u64,
    /// Another reading of the same device at the same time.
    pub repeated: u64,
    /// Of those, the ones that disagree with the first.
    pub conflicting: u64,
    pub out_of_order: u64,
    pub counter_resets: u64,
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.used += other.used;
        self.missing += other.missing;
        self.impossible += other.impossible;
        self.repeated += other.repeated;
        self.conflicting += other.conflicting;
        self.out_of_order += other.out_of_order;
        self.counter_resets += other.counter_resets;
    }
}

#[derive(Clone)]
pub struct Device {
    pub id: String,
    pub(crate) identity: Arc<Identity>,
    pub(crate) peer_group: PeerGroup,
    pub power: Samples,
    /// Where the power was worked out from a counter, which misses nothing between its readings.
    pub(crate) counter: Option<counter::Counter>,
    pub(crate) activity: Option<Arc<Activity>>,
    /// Who held it and when, if that was asked for.
    pub(crate) allocations: Vec<Allocation>,
    pub(crate) gauges: Vec<Gauge>,
}

/// Equal for devices that should idle alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum PeerGroup {
    Model(String),
    /// Where the log names no model.
    Host(String),
}

/// Readings in order of time, no two at once.
#[derive(Clone, Default)]
pub struct Samples {
    pub(crate) times: Times,
    pub(crate) values: Vec<f32>,
}

/// How busy a device was, from 0 to 1.
pub(crate) struct Activity {
    pub basis: Quantity,
    pub busy: Samples,
}

impl Samples {
    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (i64, f32)> + Clone {
        self.times.iter().zip(self.values.iter().copied())
    }

    pub(crate) fn push(&mut self, time: i64, value: f32) {
        self.times.push(time);
        self.values.push(value);
    }

    /// A longer step than this, in microseconds, is a gap.
    pub(crate) fn longest_step(&self) -> i64 {
        (self.times.slowest_pace() * 9 / 2).max(2_000_000)
    }
}

impl FromIterator<(i64, f32)> for Samples {
    fn from_iter<I: IntoIterator<Item = (i64, f32)>>(all: I) -> Self {
        let mut samples = Self::default();
        all.into_iter()
            .for_each(|(time, value)| samples.push(time, value));
        samples
    }
}

/// A fault, and the file that it is in.
pub type Refusal = (String, Fault);

impl Trace {
    /// Each log comes with the name of its file.
    pub fn assemble(logs: Vec<(String, Log)>, options: &Options) -> Result<Self, Refusal> {
        let (mut notes, mut files) = (Vec::new(), Vec::new());
        let several = logs.len() > 1;
        let mut names = BTreeSet::new();
        for (name, mut log) in logs {
            if !log.has_power() {
                let fault = Fault::new(format!("this {} has no power readings", log.format));
                return Err((
                    name,
                    fault
                        .help("is the power missing from every line? --power-column names a field"),
                ));
            }
            clocks::settle(&mut log, options).map_err(|fault| (name.clone(), fault))?;
            clocks::check_unit(&mut log, clocks::Rows::Polls)
                .map_err(|fault| (name.clone(), fault))?;
            names.extend(log.series.iter().map(|series| series.meaning.name.clone()));
            notes.extend(log.notes.drain(..).map(|note| {
                if several {
                    format!("{name}: {note}")
                } else {
                    note
                }
            }));
            files.push(clean::file(name, log.series, options, &mut notes)?);
        }
        let clock = clocks::common(&files, &mut notes)?;
        if clock == Some(Clock::Local) {
            notes.push(
                "The times name no zone, and were read as UTC; --time-zone gives another.".into(),
            );
        }
        let series = merge::files(files, &mut notes);
        let mut trace = choose::devices(series, clock, notes, options);
        // A series that was joined across an exporter's upgrade keeps only one of its names.
        let generations = trace
            .read_from
            .iter()
            .flat_map(|name| metrics::generations(name));
        let read_from = BTreeSet::from_iter(
            generations
                .filter(|name| names.contains(*name))
                .map(String::from),
        );
        trace.read_from = read_from.into_iter().collect();
        Ok(trace)
    }

    /// First and last time, in microseconds.
    pub fn span(&self) -> Range<i64> {
        let spans = self.devices.iter().map(Device::span);
        spans
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0)
    }

    pub fn is_one_poll(&self) -> bool {
        self.devices.iter().all(|device| device.span().is_empty())
    }

    pub fn has_wall_clock(&self) -> bool {
        self.clock.is_some_and(|clock| clock <= Clock::Local)
    }

    /// Keeps only this time, with both its ends.
    pub fn cut(&mut self, span: &Range<i64>) {
        self.devices = self.within(span.start..span.end + 1);
        self.readings.used = self
            .devices
            .iter()
            .map(|device| device.power.values.len() as u64)
            .sum();
        self.counter_energy = None;
    }

    /// The devices that have readings in this time, with only those.
    pub fn within(&self, span: Range<i64>) -> Vec<Device> {
        let cut = |device: &Device| Device {
            id: device.id.clone(),
            identity: device.identity.clone(),
            gauges: device.gauges.clone(),
            peer_group: device.peer_group.clone(),
            power: device
                .power
                .iter()
                .filter(|(time, _)| span.contains(time))
                .collect(),
            counter: None,
            activity: device.activity.clone(),
            allocations: device.allocations.clone(),
        };
        self.devices
            .iter()
            .map(cut)
            .filter(|device| device.power.values.len() > 1)
            .collect()
    }
}

impl Device {
    pub fn span(&self) -> Range<i64> {
        self.counter.as_ref().map_or(
            self.power.times.first()..self.power.times.last(),
            |counter| counter.span.clone(),
        )
    }
}
