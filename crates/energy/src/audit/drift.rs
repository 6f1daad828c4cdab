//! Follows a beat whose phase wanders, as a loop of work and `sleep` does.
//!
//! It finds the chain of pulses, about a period apart, that covers the most heat, and pays for each
//! cycle that is longer or shorter.

use rayon::prelude::*;

use super::beat::Beat;
use super::cohort::{Levels, Pool};
use super::fold::half_of;
use super::tune::explained;
use crate::stats;

const MOST_CELLS: f64 = 3e6;
const SCREENED_CYCLES: f64 = 400.0;
/// Of the period. Cycles that differ more are no timer's.
const WIDEST_SPREAD: f64 = 0.16;
/// What it costs to move a pulse, against the heat that the move may gain in one cycle.
const STIFFNESS: [f32; 4] = [0.15, 0.6, 2.5, 10.0];

/// How well the best chain predicts cycles that it has not seen.
struct Trial {
    stiffness: f32,
    explained: f64,
    /// The same for the steady beat, and all that there is to explain.
    steady: f64,
    variance: f64,
}

/// The pool that chains are fitted to. Traffic is hotter than a pulse, and must not be worth more.
fn capped(pool: &Pool, period: f64, levels: Levels) -> Pool {
    pool.with(
        pool.points()
            .map(|(time, value)| (time, value.min(levels.hot))),
    )
    .against_surroundings(period)
}

fn trial(pool: &Pool, tracker: &Tracker, steady: &Beat) -> Option<Trial> {
    let is_lesson = |time: f64| half_of((time / steady.period) as usize + 7) == 0;
    let lesson = tracker.heat(pool.points().filter(|point| is_lesson(point.0)));
    let test = pool.with(pool.points().filter(|point| !is_lesson(point.0)));
    let fit = |stiffness: &f32| {
        (
            explained(&test, &tracker.chain(&lesson, *stiffness)),
            *stiffness,
        )
    };
    let (best, stiffness) = STIFFNESS
        .par_iter()
        .map(fit)
        .max_by(|a, b| a.0.total_cmp(&b.0))?;
    Some(Trial {
        stiffness,
        explained: best,
        steady: explained(&test, steady),
        variance: test.variance(),
    })
}

/// Whether a long trace is worth following, going by a stretch from where it is hot.
fn is_promising(pool: &Pool, steady: &Beat, width: f64, levels: Levels) -> Option<bool> {
    let hot = pool
        .points()
        .filter(|point| point.1 > levels.middle())
        .map(|point| point.0);
    let (middle, length) = (stats::median(hot)?, SCREENED_CYCLES * steady.period);
    let shifted = pool
        .points()
        .map(|(time, value)| (time - middle + length / 2.0, value));
    let stretch = capped(
        &pool.with(shifted.filter(|point| (0.0..length).contains(&point.0))),
        steady.period,
        levels,
    );
    let tracker = Tracker::new(&stretch, steady.period, width, levels, length)?;
    trial(&stretch, &tracker, steady).map(|trial| trial.explained > 0.04 * trial.variance)
}

/// A beat that drifts, if it predicts unseen cycles clearly better than the steady one.
pub fn follow(raw: &Pool, steady: &Beat, levels: Levels, length: f64) -> Option<Beat> {
    let width = pulse_width(raw, levels)?;
    let tracker = Tracker::new(raw, steady.period, width, levels, length)?;
    if length > 4.0 * SCREENED_CYCLES * steady.period && !is_promising(raw, steady, width, levels)?
    {
        return None;
    }
    let pool = &capped(raw, steady.period, levels);
    let Trial { stiffness, .. } = trial(pool, &tracker, steady).filter(|trial| {
        trial.explained >= 1.08 * trial.steady && trial.explained >= 0.08 * trial.variance
    })?;
    let rough = tracker.chain(&tracker.heat(pool.points()), stiffness);
    let (period, spread) = mean_period(&rough, raw, levels);
    let tracker = Tracker::new(pool, period, width, levels, length)
        .filter(|_| spread < WIDEST_SPREAD * period)?;
    Some(tracker.chain(&tracker.heat(pool.points()), stiffness))
}

/// The mean and the spread of the cycles whose pulses were seen. In a gap the chain only coasts.
pub fn mean_period(beat: &Beat, pool: &Pool, levels: Levels) -> (f64, f64) {
    let is_seen = |mark: f64| {
        let first = pool
            .times
            .partition_point(|time| *time < mark - beat.period / 2.0);
        let cycle = pool.times[first..]
            .iter()
            .zip(&pool.values[first..])
            .take_while(|(time, _)| **time < mark + beat.period / 2.0);
        beat.is_active(mark) && cycle.into_iter().any(|(_, value)| *value > levels.middle())
    };
    let seen: Vec<bool> = beat.marks.iter().map(|mark| is_seen(*mark)).collect();
    let cycles = (1..seen.len())
        .filter(|&at| seen[at - 1] && seen[at])
        .map(|at| beat.marks[at] - beat.marks[at - 1]);
    stats::Estimate::of(&cycles.collect::<Vec<_>>())
        .map_or((beat.period, 0.0), |cycles| (cycles.mean, cycles.deviation))
}

struct Tracker {
    period: f64,
    /// Cells in a cycle, in a pulse, and in all.
    cycle: usize,
    pulse: usize,
    cells: usize,
    /// The heat that one cell of a pulse holds.
    worth: f32,
}

impl Tracker {
    fn new(pool: &Pool, period: f64, width: f64, levels: Levels, length: f64) -> Option<Self> {
        let cycle = (16.0 * period / width)
            .clamp(96.0, 1024.0)
            .min(MOST_CELLS * period / length) as usize;
        let cell = period / cycle as f64;
        (cycle >= 16 && width < 0.9 * period).then(|| Self {
            period,
            cycle,
            pulse: ((width / cell).round() as usize).max(1),
            cells: (length / cell) as usize + 2,
            worth: (levels.hot - levels.middle()) * (cell / pool.interval) as f32,
        })
    }

    /// What a pulse would cover, if it were centred on each cell.
    fn heat(&self, points: impl Iterator<Item = (f64, f32)>) -> Vec<f32> {
        let mut steps = vec![0.0; self.cells + self.pulse + 1];
        for (time, value) in points {
            let at = ((time / self.period * self.cycle as f64) as usize).min(self.cells - 1);
            steps[at] += value;
            steps[at + self.pulse] -= value;
        }
        let sums = steps.into_iter().scan(0.0, |sum, step: f32| {
            *sum += f64::from(step);
            Some(*sum as f32)
        });
        sums.skip(self.pulse / 2).take(self.cells).collect()
    }

    fn chain(&self, heat: &[f32], stiffness: f32) -> Beat {
        let (cycle, toll) = (self.cycle, f64::from(stiffness * self.worth));
        // The best chain that ends at each cell, and how far back its pulse before lies.
        let (mut score, mut back): (Vec<f64>, _) = (
            heat.iter().map(|heat| f64::from(*heat)).collect(),
            vec![0_u32; heat.len()],
        );
        // No cycle is much under two thirds of the period, or one pulse could be counted twice.
        let (stretch, early) = (cycle / 8, (cycle * 3 / 10).min(cycle - self.pulse));
        let (mut earlier, mut later) = ((f64::MIN, 0), vec![(0.0, 0); stretch + early]);
        for start in (cycle..heat.len()).step_by(stretch) {
            let mut best = (f64::MIN, 0);
            for (offset, slot) in later.iter_mut().enumerate().rev() {
                let at = start - cycle + offset;
                best = if score[at] >= best.0 - toll {
                    (score[at], at)
                } else {
                    (best.0 - toll, best.1)
                };
                *slot = best;
            }
            for (at, later) in (start..heat.len()).zip(&later[..stretch]) {
                let due = at - cycle;
                earlier = if score[due] >= earlier.0 - toll {
                    (score[due], due)
                } else {
                    (earlier.0 - toll, earlier.1)
                };
                let before = if earlier.0 >= later.0 {
                    earlier
                } else {
                    *later
                };
                score[at] += before.0;
                back[at] = (at - before.1) as u32;
            }
        }
        let last = (heat.len().saturating_sub(cycle)..heat.len())
            .max_by(|a, b| score[*a].total_cmp(&score[*b]));
        let mut marks = Vec::new();
        for at in std::iter::successors(last, |&at| (back[at] > 0).then(|| at - back[at] as usize))
        {
            // A chain may leap over cycles that show no pulse, and they still count.
            let leaps = ((back[at] as usize + cycle / 2) / cycle).max(1);
            let places = (0..leaps)
                .map(|leap| at as f64 + 0.5 - f64::from(back[at]) * leap as f64 / leaps as f64);
            marks.extend(places.map(|place| place * self.period / cycle as f64));
        }
        marks.reverse();
        Beat {
            period: self.period,
            marks,
            spells: Vec::new(),
        }
    }
}

/// How long the usual hot run lasts.
fn pulse_width(pool: &Pool, levels: Levels) -> Option<f64> {
    let (mut runs, mut start, mut last) = (Vec::new(), None, (0.0, false));
    for (time, value) in pool.points().take(200_000) {
        let (is_hot, edge) = (value > levels.middle(), time.midpoint(last.0));
        match (last.1, is_hot) {
            _ if time - last.0 > 2.5 * pool.interval => start = None,
            (false, true) => start = Some(edge),
            (true, false) => runs.extend(start.take().map(|start| edge - start)),
            _ => {}
        }
        last = (time, is_hot);
    }
    let usual = stats::quantile(&mut runs, 0.4)?;
    stats::mean(
        runs.into_iter()
            .filter(|run| (run - usual).abs() <= (0.3 * usual).max(1.3 * pool.interval)),
    )
}
