//! Running totals that may reset.

use std::ops::Range;

use super::Samples;
use crate::units::Joules;

/// What a counter gained, and between which times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rise {
    pub from: i64,
    pub to: i64,
    pub amount: f64,
}

#[derive(Clone, Default)]
pub struct Counter {
    /// In order. Time that none covers is unknown.
    pub rises: Vec<Rise>,
    pub span: Range<i64>,
    /// The steps in which it was reset, each with the total that it showed afterwards.
    pub restarts: Vec<Rise>,
}

impl Counter {
    /// From readings in order. Also returns how often it fell.
    pub fn of(readings: impl Iterator<Item = (i64, f64)>) -> (Self, u64) {
        let mut readings = readings.peekable();
        let (Some(mut last), mut counter, mut falls) = (readings.next(), Self::default(), 0) else {
            return Default::default();
        };
        counter.span = last.0..last.0;
        while let Some((time, total)) = readings.next() {
            counter.span.end = time;
            if total >= last.1 {
                counter.rises.push(Rise {
                    from: last.0,
                    to: time,
                    amount: total - last.1,
                });
            } else {
                falls += 1;
                // One low reading that the next makes up for is a bad reading, and no reset.
                if readings.peek().is_some_and(|next| next.1 >= last.1) {
                    continue;
                }
                counter.restarts.push(Rise {
                    from: last.0,
                    to: time,
                    amount: total,
                });
            }
            last = (time, total);
        }
        (counter, falls)
    }

    pub fn total(&self) -> f64 {
        self.rises.iter().map(|rise| rise.amount).sum()
    }

    pub fn energy(&self) -> Joules {
        Joules(self.total())
    }

    /// What it gained in this time, and how much of the time it covers.
    pub fn between(&self, from: i64, to: i64) -> (f64, i64) {
        let first = self.rises.partition_point(|rise| rise.to <= from);
        self.rises[first..]
            .iter()
            .take_while(|rise| rise.from < to)
            .fold((0.0, 0), |(amount, covered), rise| {
                let shared = rise.to.min(to) - rise.from.max(from);
                (
                    amount + rise.amount * shared as f64 / (rise.to - rise.from) as f64,
                    covered + shared,
                )
            })
    }

    /// Adds another part of the same device.
    pub fn add(&mut self, other: &Self) {
        self.rises
            .iter_mut()
            .for_each(|rise| rise.amount += other.between(rise.from, rise.to).0);
    }

    /// The mean power of each rise, at its middle. A counter that is read more often than it is
    /// refreshed stands still and then jumps, so a rise is spread back over the standstill.
    pub fn power(&self) -> Samples {
        let runs = self
            .rises
            .chunk_by(|before, after| before.amount == 0.0 && before.to == after.from);
        runs.map(|run| {
            let (from, last) = (run[0].from, run[run.len() - 1]);
            (
                from.midpoint(last.to),
                (last.amount * 1e6 / (last.to - from) as f64) as f32,
            )
        })
        .collect()
    }
}

/// What these rises gain a second, in each of so many equal cells of a span.
pub fn rates<'a>(
    rises: impl Iterator<Item = &'a Rise>,
    span: &Range<i64>,
    cells: usize,
) -> Vec<f64> {
    let mut rates = vec![0.0; cells];
    let width = (span.end - span.start) as f64 / cells as f64;
    for rise in rises.filter(|rise| rise.amount > 0.0) {
        let [from, to] = [rise.from, rise.to].map(|time| (time - span.start) as f64 / width);
        let rate = rise.amount * 1e6 / (rise.to - rise.from) as f64;
        for (cell, sum) in rates
            .iter_mut()
            .enumerate()
            .take(to.ceil() as usize)
            .skip(from as usize)
        {
            *sum += rate * (to.min(cell as f64 + 1.0) - from.max(cell as f64));
        }
    }
    rates
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counter(totals: &[f64]) -> (Counter, u64) {
        Counter::of(
            (0..)
                .map(|second| second * 1_000_000)
                .zip(totals.iter().copied()),
        )
    }

    #[test]
    fn a_reset_loses_one_step_and_a_bad_reading_none() {
        let (reset, falls) = counter(&[900.0, 910.0, 3.0, 13.0, 23.0]);
        assert_eq!(
            (reset.energy(), reset.between(0, 4_000_000).1, falls),
            (Joules(30.0), 3_000_000, 1)
        );
        assert_eq!(
            counter(&[900.0, 910.0, 0.0, 930.0]).0.energy(),
            Joules(30.0)
        );
    }

    #[test]
    fn a_slow_refresh_makes_no_pulses() {
        assert_eq!(
            counter(&[0.0, 0.0, 0.0, 60.0, 60.0, 60.0, 120.0])
                .0
                .power()
                .values,
            [20.0, 20.0]
        );
    }
}
