//! A device's readings, made ready for the search.

use std::borrow::Cow;
use std::ops::Range;

use super::chunks::{CHUNK, Points};
use crate::stats;
use crate::trace::{Activity, Device, Level, Samples};

const FEWEST_READINGS: usize = 20;

pub struct Card<'a> {
    pub device: usize,
    samples: Cow<'a, Samples>,
    held: bool,
    pub activity: Option<&'a Activity>,
    /// The search counts seconds from here.
    pub origin: i64,
    pub interval: f64,
    pub floor: f32,
    /// Its floor in the whole trace, where this is a part of it.
    pub lowest: f32,
    /// The seconds that it has, where this is a part.
    pub stretches: Vec<Range<f64>>,
    softness: f32,
}

impl<'a> Card<'a> {
    /// `step` is the usual time between all the device's readings, in microseconds.
    pub fn new(
        index: usize,
        device: &'a Device,
        level: &Level,
        step: i64,
        span: &Range<i64>,
    ) -> Option<Self> {
        let mut samples = Cow::Borrowed(&device.power);
        if samples.times.first() < span.start || samples.times.last() > span.end {
            samples = Cow::Owned(
                samples
                    .iter()
                    .filter(|(time, _)| (span.start..=span.end).contains(time))
                    .collect(),
            );
        }
        let fresh = fresh_readings(&samples);
        let (held, samples) = (fresh.is_some(), fresh.map_or(samples, Cow::Owned));
        let floor = level.floor.0 as f32;
        let step = match &samples {
            Cow::Borrowed(_) => step,
            Cow::Owned(fewer) => fewer.times.interval(),
        };
        (samples.values.len() >= FEWEST_READINGS).then(|| Self {
            device: index,
            interval: step as f64 / 1e6,
            samples,
            held,
            activity: device.activity.as_deref(),
            origin: span.start,
            floor,
            lowest: floor,
            stretches: Vec::new(),
            softness: softness(floor),
        })
    }

    /// Its quieter and its busier stretches, each with a floor of its own.
    pub fn regimes(&self) -> Option<[Self; 2]> {
        let part = |places: Vec<Range<usize>>| {
            let times = Vec::from_iter(self.samples.times.iter());
            let samples: Samples = places
                .iter()
                .cloned()
                .flatten()
                .map(|at| (times[at], self.samples.values[at]))
                .collect();
            let seconds = |at: usize| (times[at] - self.origin) as f64 * 1e-6;
            let stretches = places
                .iter()
                .map(|place| seconds(place.start)..seconds(place.end - 1))
                .collect();
            let floor = samples.floor(4000) as f32;
            Self {
                samples: Cow::Owned(samples),
                floor,
                softness: softness(floor),
                stretches,
                ..*self
            }
        };
        Some(super::regimes::of(&self.samples)?.map(part))
    }

    pub fn is_held(&self) -> bool {
        self.held
    }

    pub fn len(&self) -> usize {
        self.samples.values.len()
    }

    /// Seconds and watts.
    #[inline]
    pub fn points(&self) -> impl Iterator<Item = (f64, f32)> + Clone {
        let origin = self.origin;
        self.samples
            .iter()
            .map(move |(time, watts)| ((time - origin) as f64 * 1e-6, watts))
    }

    /// Watts above the floor, squeezed into -1 to 1. Real traffic draws many times what a probe does,
    /// and would drown it; this way both read as "hot".
    #[inline]
    pub fn soften(&self, watts: f32) -> f32 {
        let above = watts - self.floor;
        above / (above.abs() + self.softness)
    }

    /// The mean time between readings, finely enough to work out an alias.
    pub fn pace(&self) -> f64 {
        let steps = self
            .points()
            .zip(self.points().skip(1))
            .map(|(before, after)| after.0 - before.0)
            .take(20_000);
        let (time, polls) = steps.fold((0.0, 0.0), |(time, polls), step| {
            (time + step, polls + (step / self.interval).round())
        });
        if polls > 0.0 {
            time / polls
        } else {
            self.interval
        }
    }
}

/// Seconds and watts.
impl Points for Card<'_> {
    #[inline]
    fn for_each_chunk(&self, mut visit: impl FnMut(&[f64], &[f32])) {
        let mut watts = self.samples.values.chunks(CHUNK);
        self.samples
            .times
            .seconds_in_chunks::<CHUNK>(self.origin, |times| {
                visit(times, watts.next().unwrap_or_default());
            });
    }
}

/// A card's readings as [`Card::soften`] gives them.
pub struct Softened<'a>(pub &'a Card<'a>);

impl Points for Softened<'_> {
    #[inline]
    fn for_each_chunk(&self, mut visit: impl FnMut(&[f64], &[f32])) {
        let mut softened = [0.0; CHUNK];
        self.0.for_each_chunk(|times, watts| {
            for (value, watts) in softened.iter_mut().zip(watts) {
                *value = self.0.soften(*watts);
            }
            visit(times, &softened[..watts.len()]);
        });
    }
}

fn softness(floor: f32) -> f32 {
    (0.75 * floor).max(5.0)
}

/// An exporter that is scraped faster than it refreshes repeats each value. The repeats would show
/// its own beat and aliases of the real ones, so this keeps one reading for each refresh.
fn fresh_readings(samples: &Samples) -> Option<Samples> {
    let looked_at = &samples.values[..samples.values.len().min(4000)];
    let repeats = looked_at
        .iter()
        .zip(looked_at.iter().skip(1))
        .filter(|(a, b)| a == b)
        .count();
    let count = looked_at.len() - repeats;
    if count < FEWEST_READINGS || count * 10 > looked_at.len() * 7 {
        return None;
    }
    let mut changes: Vec<(i64, f32)> = samples.iter().take(looked_at.len()).collect();
    changes.dedup_by_key(|reading| reading.1);
    let holds = || {
        changes
            .windows(2)
            .map(|pair| (pair[1].0 - pair[0].0) as f64)
    };
    let (usual, interval) = (stats::median(holds())?, samples.times.interval() as f64);
    let regular = holds()
        .filter(|hold| (hold - usual).abs() <= (0.15 * usual).max(1.1 * interval).min(0.4 * usual));
    // Two levels that take turns are a square wave, and no refresh.
    let new_values = changes
        .windows(3)
        .filter(|three| three[0].1 != three[2].1)
        .count();
    if usual < 1.7 * interval
        || regular.count() * 10 < changes.len() * 8
        || new_values * 2 < changes.len()
    {
        return None;
    }
    let mut last = (i64::MIN / 2, f32::NAN);
    let is_fresh = |reading: &(i64, f32)| {
        let fresh = reading.1 != last.1 || (reading.0 - last.0) as f64 > usual + 0.6 * interval;
        last = if fresh { *reading } else { last };
        fresh
    };
    Some(samples.iter().filter(is_fresh).collect())
}

/// The fullest stretch that has no silence far longer than everything that was measured. One stray
/// date would otherwise squeeze the whole trace into a point.
pub fn dense_span(devices: &[Device], levels: &[Level]) -> Range<i64> {
    let mut runs: Vec<Range<i64>> = Vec::new();
    for (device, level) in devices.iter().zip(levels) {
        let Range { mut start, end } = device.span();
        runs.extend(
            level
                .gaps
                .iter()
                .map(|gap| std::mem::replace(&mut start, gap.end)..gap.start),
        );
        runs.push(start..end);
    }
    runs.sort_unstable_by_key(|run| run.start);
    let join = |runs: &mut Vec<Range<i64>>, silence: i64| {
        runs.dedup_by(|next, run| {
            next.start - run.end <= silence && {
                run.end = run.end.max(next.end);
                true
            }
        });
    };
    join(&mut runs, 0);
    let measured: i64 = runs.iter().map(|run| run.end - run.start).sum();
    join(&mut runs, measured.saturating_mul(3));
    runs.into_iter()
        .max_by_key(|run| run.end - run.start)
        .unwrap_or(0..0)
}
