//! From a line in the spectrum to the period behind it.

use super::beat::Beat;
use super::chunks::{self, CHUNK};
use super::cohort::{Levels, Pool};
use super::fold::{self, Fold};
use super::spectrum::{Line, Spectrum};
use crate::stats::{self, Tally};

/// Enough points to place a clear pulse's edges.
pub const QUICK: usize = 20_000;
/// Fewer than this leave a pulse's edges vague.
const SPARSE: usize = 1000;
const HIGHEST_HARMONIC: usize = 96;

/// The harmonic that a line seems to be. A short pulse has many of equal height, so the tallest line
/// need not be the first. It is the `n`th if lines like it stand a `n`th of its frequency apart.
pub fn harmonic(line: Line, spectrum: &Spectrum) -> usize {
    let highest = ((line.frequency / spectrum.bin_width / 3.0) as usize).min(HIGHEST_HARMONIC);
    let is_comb = |&n: &usize| {
        let power = |place: f64| spectrum.power_at(line.frequency * place / n as f64);
        let coprime = |other: &usize| {
            (2..=n).all(|factor| !n.is_multiple_of(factor) || !other.is_multiple_of(factor))
        };
        let teeth: Vec<usize> = (1..n)
            .rev()
            .filter(coprime)
            .take(3)
            .chain((n + 1..).filter(coprime).take(usize::from(n > 2)))
            .collect();
        let stands = |&&tooth: &&usize| {
            let (on_tooth, between) = (
                power(tooth as f64),
                power(tooth as f64 - 0.5).midpoint(power(tooth as f64 + 0.5)),
            );
            on_tooth >= 0.15 * line.power && on_tooth >= 4.0 * between
        };
        teeth.iter().filter(stands).count() * 3 >= teeth.len() * 2
    };
    (2..=highest).rev().find(is_comb).unwrap_or(1)
}

/// The period nearby whose fold has the sharpest edges. `reach` is how many cycles the trace may
/// gain or lose.
pub fn sharpen(pool: &Pool, beat: &Beat, length: f64, mut reach: f64) -> Beat {
    let (extent, bins) = (
        beat.extent(length),
        fold::bins_for(beat.period, pool.interval).min(1024),
    );
    let middle = extent.start.midpoint(extent.end);
    let mean = stats::mean(pool.values.iter().map(|value| f64::from(*value))).unwrap_or(0.0) as f32;
    let (times, values): (Vec<f64>, Vec<f64>) = pool
        .points()
        .filter(|point| beat.is_active(point.0))
        .map(|(time, value)| (time - middle, f64::from(value - mean)))
        .unzip();
    let narrowest = (1.5 * bins as f64 / times.len().max(1) as f64).max(1.0);
    let (mut frequency, mut tallies) = (1.0 / beat.period, vec![Tally::default(); bins]);
    for _ in 0..4 {
        let radius = ((reach / 8.0 * bins as f64).max(narrowest) as usize).min(bins / 8);
        let trials = (-4..=4)
            .map(|step| frequency + f64::from(step) / 4.0 * reach / (extent.end - extent.start));
        let scores = Vec::from_iter(trials.map(|trial| {
            fold_evenly(&times, &values, trial, &mut tallies);
            (
                trial,
                fold::windows(&tallies, radius)
                    .map(|window| window.sum.powi(2) / window.count.max(1.0))
                    .sum::<f64>(),
            )
        }));
        // With few readings several periods fit alike, and the middle one is the best guess.
        let best = scores.iter().map(|score| score.1).fold(0.0, f64::max);
        frequency = stats::mean(
            scores
                .iter()
                .filter(|score| score.1 >= best * (1.0 - 1e-4))
                .map(|score| score.0),
        )
        .unwrap_or(frequency);
        reach /= 3.5;
    }
    Beat {
        period: 1.0 / frequency,
        ..beat.clone()
    }
}

/// Folds readings at a steady frequency, into a power of two of tallies.
fn fold_evenly(times: &[f64], values: &[f64], frequency: f64, tallies: &mut [Tally]) {
    /// Whole cycles, which put a time before zero at a place above it.
    const AHEAD: f64 = (1_u64 << 40) as f64;
    tallies.fill(Tally::default());
    let Some(last) = tallies.len().checked_sub(1) else {
        return;
    };
    let rate = frequency * tallies.len() as f64;
    let mut places = [0; CHUNK];
    for (times, values) in times.chunks(CHUNK).zip(values.chunks(CHUNK)) {
        for (place, time) in places.iter_mut().zip(times) {
            *place = chunks::floor(time * rate + AHEAD);
        }
        for (place, value) in places.iter().zip(values) {
            tallies[place & last].add(*value);
        }
    }
}

/// With few readings, a whole range of periods keeps the hot ones together. This takes its middle,
/// weighting each period by how much room it leaves for the pulse's two edges.
pub fn centre(pool: &Pool, beat: Beat, levels: Levels, length: f64) -> Beat {
    if pool.values.len() > SPARSE {
        return beat;
    }
    let trials = Vec::from_iter((-120..=120).map(|step| {
        let frequency = 1.0 / beat.period + f64::from(step) / 120.0 * 0.3 / length;
        let score = |value: f32| {
            f64::from(
                (2.0 * (value - levels.middle()) / (levels.hot - levels.cold)).clamp(-1.0, 1.0),
            )
        };
        let mut points = Vec::from_iter(
            pool.points()
                .map(|(time, value)| ((time * frequency).fract(), score(value))),
        );
        points.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        let count = points.len();
        let room =
            |at: usize| (points[at % count].0 - points[(at + count - 1) % count].0).rem_euclid(1.0);
        // The arc with the most heat, found on two turns of the circle.
        let (mut best, mut arc) = ((0.0, 0.0), (0.0, 0));
        for at in 0..2 * count {
            arc = if arc.0 > 0.0 && at - arc.1 < count - 1 {
                arc
            } else {
                (0.0, at)
            };
            arc.0 += points[at % count].1;
            if arc.0 > best.0 {
                best = (arc.0, room(arc.1) * room(at + 1));
            }
        }
        (frequency, best.0, best.1)
    }));
    let most = trials.iter().map(|trial| trial.1).fold(0.0, f64::max);
    let weights = || {
        trials
            .iter()
            .map(|(frequency, heat, room)| (frequency, room * (4.0 * (heat - most)).exp()))
    };
    let period = weights().map(|(_, weight)| weight).sum::<f64>()
        / weights()
            .map(|(frequency, weight)| frequency * weight)
            .sum::<f64>();
    Beat {
        period: if period.is_finite() {
            period
        } else {
            beat.period
        },
        ..beat
    }
}

pub fn explained(pool: &Pool, beat: &Beat) -> f64 {
    Fold::of(pool, beat, fold::bins_for(beat.period, pool.interval))
        .fit()
        .explained
}

/// Readings at an even pace cannot tell a period from these two. Returns the beat that fits best,
/// which jitter in the readings' times may show, and the likeliest of the others.
pub fn unalias(pool: &Pool, beat: Beat, length: f64) -> (Beat, f64) {
    let [slower, faster] = [-1.0, 1.0].map(|sign| 1.0 / (1.0 / pool.pace + sign / beat.period));
    if slower <= 0.0 || pool.interval > 1.5 * pool.pace {
        return (beat, faster);
    }
    let (count, explained_now) = (pool.values.len() as f64, explained(pool, &beat));
    let mean = pool
        .values
        .iter()
        .map(|value| f64::from(*value))
        .sum::<f64>()
        / count;
    let variance = pool
        .values
        .iter()
        .map(|value| (f64::from(*value) - mean).powi(2))
        .sum::<f64>()
        / count;
    let rivals = [slower, faster].into_iter().filter_map(|period| {
        let rival = Beat {
            period,
            ..beat.clone()
        };
        // A pace that wanders has no alias worth the search.
        let rival = (explained(pool, &rival) > 0.5 * explained_now)
            .then(|| sharpen(pool, &rival, length, 0.15))?;
        Some((explained(pool, &rival), rival))
    });
    match rivals.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((better, rival))
            if variance - explained_now > 1.4 * (variance - better)
                && (better - explained_now) * count > 30.0 * variance =>
        {
            (rival, beat.period)
        }
        _ => (beat, slower),
    }
}
