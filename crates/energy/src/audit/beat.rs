//! A source's clock: where in its cycle each moment lies.

use std::ops::Range;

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
        Self { period, ..Self::default() }
    }

    pub fn drifts(&self) -> bool {
        !self.marks.is_empty()
    }

    /// Whether a trace this long could not tell the two periods apart.
    pub fn has_period_of(&self, other: &Self, length: f64) -> bool {
        let apart = (self.period / other.period - 1.0).abs();
        apart < if self.drifts() || other.drifts() { 0.01 } else { 1e-4 }
            || apart * length / self.period < 0.5
    }

    /// From its first cycle to its last.
    pub fn extent(&self, length: f64) -> Range<f64> {
        self.spells.first().zip(self.spells.last()).map_or(0.0..length, |(first, last)| first.start..last.end)
    }

    pub fn active_time(&self, length: f64) -> f64 {
        if self.spells.is_empty() {
            length
        } else {
            self.spells.iter().map(|spell| spell.end - spell.start).sum()
        }
    }

    /// With no stretches it stays as it is.
    pub fn confine_to(&mut self, stretches: &[Range<f64>]) {
        let spells = if self.spells.is_empty() { stretches } else { &self.spells };
        let shared =
            spells.iter().flat_map(|a| stretches.iter().map(|b| a.start.max(b.start)..a.end.min(b.end)));
        let shared = Vec::from_iter(shared.filter(|spell| !spell.is_empty()));
        if !shared.is_empty() {
            self.spells = shared;
        }
    }

    pub fn is_active(&self, time: f64) -> bool {
        let next = self.spells.partition_point(|spell| spell.end < time);
        self.spells.is_empty() || self.spells.get(next).is_some_and(|spell| spell.start <= time)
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
        let cycles = self.base + time * self.rate;
        let cycles = if cycles < self.limits.start { self.limits.start } else { cycles };
        self.active.then_some(if cycles > self.limits.end { self.limits.end } else { cycles })
    }

    /// The cycle, and which of a power of two of bins.
    #[inline]
    pub fn bin(&mut self, time: f64, bins: usize) -> Option<(usize, usize)> {
        let place = (self.cycles(time)? * bins as i32 as f64) as i64 as usize;
        Some((place >> bins.trailing_zeros(), place & (bins - 1)))
    }

    #[cold]
    fn advance(&mut self, time: f64) {
        let Beat { marks, spells, .. } = self.beat;
        self.active = self.beat.is_active(time);
        let spell = spells.get(spells.partition_point(|spell| spell.end < time));
        self.until = spell.map_or(f64::MAX, |spell| if self.active { spell.end } else { spell.start });
        if marks.is_empty() {
            return;
        }
        // A pulse keeps its length when its cycle is stretched, so the phase runs at one rate.
        let next = marks.partition_point(|mark| *mark < time).min(marks.len() - 1);
        let nearest = next - usize::from(next > 0 && time - marks[next - 1] <= marks[next] - time);
        self.until =
            self.until.min(marks.get(nearest + 1).map_or(f64::MAX, |after| marks[nearest].midpoint(*after)));
        self.base = nearest as f64 + 0.5 - marks[nearest] * self.rate;
        self.limits = nearest as f64..nearest as f64 + 0.9999;
    }
}
