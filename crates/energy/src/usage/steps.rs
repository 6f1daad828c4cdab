//! Gives each reading the time that it stands for: until the next, unless that is a gap.

use std::ops::Range;

use crate::stats;
use crate::trace::Samples;

/// Fewer readings say too little of their pace to replace what is known of it.
const ENOUGH_READINGS: usize = 8;
const STEPS_LOOKED_AT: usize = 400;

/// One series, which may come in several parts. Times are microseconds.
#[derive(Clone, Default)]
pub struct Steps {
    /// The newest reading, which waits for the next.
    last: Option<(i64, f32)>,
    pace: i64,
    /// A longer step is a gap.
    pub longest: i64,
}

impl Steps {
    /// No reading stands for longer than `limit`.
    pub fn feed(&mut self, samples: &Samples, limit: i64, mut each: impl FnMut(Range<i64>, f32)) {
        if self.pace == 0 || samples.values.len() >= ENOUGH_READINGS {
            self.pace = pace(samples).min(limit);
            self.longest = samples
                .longest_step()
                .max(self.pace * 9 / 2)
                .min(limit * 11 / 10);
        }
        for (time, value) in samples.iter() {
            match self.last {
                Some((before, _)) if time <= before => continue,
                Some((before, held)) if time - before <= self.longest => each(before..time, held),
                Some((before, held)) => each(before..before + self.pace, held),
                None => {}
            }
            self.last = Some((time, value));
        }
    }

    /// The last reading stands for one usual step.
    pub fn finish(&mut self, each: impl FnOnce(Range<i64>, f32)) {
        if let Some((time, value)) = self.last.take() {
            each(time..time + self.pace, value);
        }
    }

    pub fn newest(&self) -> i64 {
        self.last.map_or(i64::MIN, |(time, _)| time)
    }
}

/// The usual step. Where two jobs scrape one exporter, short and long steps take turns, and this is the long.
pub fn pace(samples: &Samples) -> i64 {
    let times = Vec::from_iter(samples.times.iter().take(STEPS_LOOKED_AT));
    let mut steps = Vec::from_iter(times.windows(2).map(|pair| (pair[1] - pair[0]) as f64));
    // Among a few steps, the long one is a gap.
    let share = if steps.len() < ENOUGH_READINGS {
        0.0
    } else {
        0.6
    };
    stats::quantile(&mut steps, share).unwrap_or(0.0) as i64
}
