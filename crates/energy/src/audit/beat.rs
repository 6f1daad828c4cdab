//! A source's clock: where in its cycle each moment lies.

use std::ops::Range;

use super::chunks::{self, CHUNK, Points};

/// Times are seconds from the start of the search.
#[derive(Clone, Debug, Default)]
pub struct Beat {
    pub period: f64,
    /// The middle of each cycle, where those drift. Empty for a steady clock.
    pub marks: Vec<f64>,
    /// When it ran, in order. Empty for all the time.
    pub spells: Vec<Range<f64>>,
}

impl Beat {
    pub fn steady(period: f64) -> Self {
        Self {
            period,
            ..Self::default()
        }
    }

    pub fn drifts(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Whether a trace this long could not tell the two periods apart.
    pub fn has_period_of(&self, other: &Self, length: f64) -> bool {
        let apart = (self.period / other.period - 1.0).abs();
        apart
            < if self.drifts() || other.drifts() {
                0.01
            } else {
                1e-4
            }
            || apart * length / self.period < 0.5
    }

    /// From its first cycle to its last.
    pub fn extent(&self, length: f64) -> Range<f64> {
        self.spells
            .first()
            .zip(self.spells.last())
            .map_or(0.0..length, |(first, last)| first.start..last.end)
    }

    pub fn active_time(&self, length: f64) -> f64 {
        if self.spells.is_empty() {
            length
        } else {
            self.spells
                .iter()
                .map(|spell| spell.end - spell.start)
                .sum()
        }
    }

    /// With no stretches it stays as it is.
    pub fn confine_to(&mut self, stretches: &[Range<f64>]) {
        let spells = if self.spells.is_empty() {
            stretches
        } else {
            &self.spells
        };
        let shared = spells.iter().flat_map(|a| {
            stretches
                .iter()
                .map(|b| a.start.max(b.start)..a.end.min(b.end))
        });
        let shared = Vec::from_iter(shared.filter(|spell| !spell.is_empty()));
        if !shared.is_empty() {
            self.spells = shared;
        }
    }

    pub fn is_active(&self, time: f64) -> bool {
        let next = self.spells.partition_point(|spell| spell.end < time);
        self.spells.is_empty()
            || self
                .spells
                .get(next)
                .is_some_and(|spell| spell.start <= time)
    }

    /// Calls `visit` with the readings in its spells, a chunk or less at a time. It places each among a
    /// power of two of `bins`, as [`Clock::bin`] would.
    #[inline]
    pub fn place(&self, points: &impl Points, bins: usize, mut visit: impl FnMut(Placed<'_>)) {
        let mut clock = self.clock();
        let mut places = [0; CHUNK];
        points.for_each_chunk(|times, values| {
            let mut from = 0;
            while from < times.len() {
                let placed = clock.place_while_active(&times[from..], bins, &mut places);
                if placed > 0 {
                    let range = from..from + placed;
                    visit(Placed {
                        times: &times[range.clone()],
                        values: &values[range],
                        places: &places[..placed],
                    });
                }
                from += placed.max(1);
            }
        });
    }

    pub fn clock(&self) -> Clock<'_> {
        Clock {
            beat: self,
            until: f64::NEG_INFINITY,
            rate: 1.0 / self.period,
            base: 0.0,
            limits: 0.0..f64::MAX,
            active: true,
        }
    }
}

/// Some readings, and where each lies on a beat.
pub struct Placed<'a> {
    pub times: &'a [f64],
    pub values: &'a [f32],
    /// The cycle times the number of bins, plus the bin. They never go back.
    pub places: &'a [usize],
}

/// Reads a beat at times that do not go back.
pub struct Clock<'a> {
    beat: &'a Beat,
    /// What follows holds until this time.
    until: f64,
    rate: f64,
    base: f64,
    limits: Range<f64>,
    active: bool,
}

impl Clock<'_> {
    /// Cycles so far, whose fraction is the phase. `None` outside its spells.
    #[inline]
    pub fn cycles(&mut self, time: f64) -> Option<f64> {
        if time > self.until {
            self.advance(time);
        }
        self.active.then(|| self.cycles_at(time))
    }

    /// For a time up to `until`.
    #[inline]
    fn cycles_at(&self, time: f64) -> f64 {
        let cycles = self.base + time * self.rate;
        let cycles = if cycles < self.limits.start {
            self.limits.start
        } else {
            cycles
        };
        chunks::lesser(cycles, self.limits.end)
    }

    /// The cycle, and which of a power of two of bins.
    #[inline]
    pub fn bin(&mut self, time: f64, bins: usize) -> Option<(usize, usize)> {
        let place = (self.cycles(time)? * bins as i32 as f64) as i64 as usize;
        Some((place >> bins.trailing_zeros(), place & (bins - 1)))
    }

    /// Fills in the places of the times before the first that is outside its spells, and counts them.
    fn place_while_active(&mut self, times: &[f64], bins: usize, places: &mut [usize]) -> usize {
        let mut placed = 0;
        while let rest @ [first, ..] = &times[placed..] {
            if *first > self.until {
                self.advance(*first);
            }
            if !self.active {
                break;
            }
            // The clock runs evenly until it next advances, which a steady one never does.
            let mut count = rest.len();
            if rest[count - 1] > self.until {
                count = 1 + rest[1..]
                    .iter()
                    .take_while(|time| **time <= self.until)
                    .count();
            }
            for (place, time) in places[placed..].iter_mut().zip(&rest[..count]) {
                *place = chunks::floor(self.cycles_at(*time) * bins as f64);
            }
            placed += count;
        }
        placed
    }

    #[cold]
    fn advance(&mut self, time: f64) {
        let Beat { marks, spells, .. } = self.beat;
        self.active = self.beat.is_active(time);
        let spell = spells.get(spells.partition_point(|spell| spell.end < time));
        self.until = spell.map_or(
            f64::MAX,
            |spell| if self.active { spell.end } else { spell.start },
        );
        if marks.is_empty() {
            return;
        }
        // A pulse keeps its length when its cycle is stretched, so the phase runs at one rate.
        let next = marks
            .partition_point(|mark| *mark < time)
            .min(marks.len() - 1);
        let nearest = next - usize::from(next > 0 && time - marks[next - 1] <= marks[next] - time);
        self.until = self.until.min(
            marks
                .get(nearest + 1)
                .map_or(f64::MAX, |after| marks[nearest].midpoint(*after)),
        );
        self.base = nearest as f64 + 0.5 - marks[nearest] * self.rate;
        self.limits = nearest as f64..nearest as f64 + 0.9999;
    }
}

#[cfg(test)]
impl Beat {
    /// Steady or drifting, with or without spells, for a few thousand seconds.
    pub fn random(dice: &mut crate::stats::Dice) -> Self {
        let period = 3.0 + 60.0 * dice.share();
        let mut beat = Self::steady(period);
        if dice.below(2) == 0 {
            let cycles = (2000.0 / period) as usize;
            beat.marks
                .extend((0..cycles).map(|cycle| (cycle as f64 + 0.3 * dice.share()) * period));
        }
        for spell in 0..dice.below(4) {
            let start = 700.0 * spell as f64 + 100.0 * dice.share();
            beat.spells.push(start..start + 600.0 * dice.share());
        }
        beat
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::cohort::Pool;
    use crate::stats::Dice;

    #[test]
    fn a_chunk_is_placed_as_the_clock_places_each_reading() {
        let mut dice = Dice(1);
        for _ in 0..200 {
            let pool = Pool::random(&mut dice);
            let beat = Beat::random(&mut dice);
            let mut quick = Vec::new();
            beat.place(
                &pool,
                256,
                |Placed {
                     times,
                     values,
                     places,
                 }| {
                    quick.extend((0..times.len()).map(|at| (times[at], values[at], places[at])));
                },
            );
            let mut clock = beat.clock();
            let plain = pool.points().filter_map(|(time, value)| {
                let (cycle, bin) = clock.bin(time, 256)?;
                Some((time, value, cycle * 256 + bin))
            });
            assert_eq!(quick, Vec::from_iter(plain));
            assert!(quick.is_sorted_by_key(|reading| reading.2));
        }
    }
}
