//! All the devices' power through time.

use std::ops::Range;

use rayon::prelude::*;

use crate::stats::Tally;
use crate::trace::Device;

#[derive(Clone, Copy, Default)]
pub struct Column {
    watts: f64,
    /// How many devices have readings in it, and how many had begun and not ended.
    heard: f64,
    expected: f64,
    /// The sum of the shares of its time that each device measured.
    pub covered: f64,
}

impl Column {
    pub fn devices(&self) -> f64 {
        self.expected.max(self.heard)
    }

    /// `None` where the readings of more than a few devices are missing, since those did not draw 0 W.
    pub fn total(&self) -> Option<f64> {
        (self.heard > 0.0 && self.heard >= 0.95 * self.expected)
            .then(|| self.watts * self.devices() / self.heard)
    }

    fn add(&mut self, other: Self) {
        self.watts += other.watts;
        self.heard += other.heard;
        self.expected += other.expected;
        self.covered += other.covered;
    }
}

/// The total in each of so many equal columns of a span of microseconds.
pub fn timeline(devices: &[Device], span: Range<i64>, count: usize) -> Vec<Option<f64>> {
    columns(devices, span, count)
        .iter()
        .map(Column::total)
        .collect()
}

pub fn columns(devices: &[Device], span: Range<i64>, columns: usize) -> Vec<Column> {
    let width = ((span.end - span.start) as f64 / columns as f64).max(1.0);
    let place = |time: i64| (time - span.start) as f64 / width;
    let of_device = |device: &Device| {
        let (mut tallies, longest) = (vec![Tally::default(); columns], device.power.longest_step());
        let steps = device.power.iter().zip(device.power.iter().skip(1));
        for ((from, before), (to, after)) in steps
            .skip_while(|(_, to)| to.0 <= span.start)
            .take_while(|(from, _)| from.0 < span.end)
        {
            if to - from > longest {
                continue;
            }
            // Each reading stands for the time that is nearest to it.
            let middle = place(from).midpoint(place(to));
            for (from, to, watts) in [(place(from), middle, before), (middle, place(to), after)] {
                for (column, tally) in tallies
                    .iter_mut()
                    .enumerate()
                    .take(to.ceil() as usize)
                    .skip(from as usize)
                {
                    let weight = to.min(column as f64 + 1.0) - from.max(column as f64);
                    *tally = Tally {
                        sum: tally.sum + weight * f64::from(watts),
                        count: tally.count + weight,
                    };
                }
            }
        }
        let life = place(device.power.times.first()) as usize
            ..place(device.power.times.last()).ceil() as usize;
        Vec::from_iter(tallies.iter().enumerate().map(|(column, tally)| Column {
            watts: tally.mean().unwrap_or(0.0),
            heard: f64::from(tally.count > 0.0),
            expected: f64::from(life.contains(&column)),
            covered: tally.count,
        }))
    };
    let add = |mut all: Vec<Column>, one: Vec<Column>| {
        all.iter_mut().zip(one).for_each(|(all, one)| all.add(one));
        all
    };
    devices
        .par_iter()
        .map(of_device)
        .reduce(|| vec![Column::default(); columns], add)
}
