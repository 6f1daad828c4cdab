//! Readings folded on a beat, into bins of phase.

use super::beat::Beat;
use super::chunks::Points;
use crate::stats::{Tally, scramble};

/// The cycles are dealt at random into two halves, so that each can test what the other shows.
pub struct Fold {
    halves: [Vec<Tally>; 2],
}

/// How well a fold predicts readings that it has not seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fit {
    /// Variance explained, for each reading.
    pub explained: f64,
    /// How many bins to each side are best averaged.
    pub radius: usize,
}

/// How many bins suit a period: a power of two.
pub fn bins_for(period: f64, interval: f64) -> usize {
    ((4.0 * period / interval) as usize)
        .clamp(256, 4096)
        .next_power_of_two()
}

pub fn half_of(cycle: usize) -> usize {
    (scramble(cycle as u64) >> 63) as usize
}

impl Fold {
    pub fn of(points: &impl Points, beat: &Beat, bins: usize) -> Self {
        let mut halves = [0, 1].map(|_| vec![Tally::default(); bins]);
        beat.place(points, bins, |placed| {
            for (place, value) in placed.places.iter().zip(placed.values) {
                let cycle = place >> bins.trailing_zeros();
                halves[half_of(cycle)][place & (bins - 1)].add((*value).into());
            }
        });
        Self { halves }
    }

    pub fn whole(&self) -> Vec<Tally> {
        self.halves[0]
            .iter()
            .zip(&self.halves[1])
            .map(|(a, b)| Tally {
                sum: a.sum + b.sum,
                count: a.count + b.count,
            })
            .collect()
    }

    pub fn fit(&self) -> Fit {
        let halves = self.halves.each_ref().map(|half| centred(half));
        let count = halves
            .iter()
            .flatten()
            .map(|bin| bin.count)
            .sum::<f64>()
            .max(1.0);
        let radii = [0]
            .into_iter()
            .chain((0..).map(|power| 1 << power))
            .take_while(|radius| *radius <= halves[0].len() / 8);
        let fits = radii.map(|radius| {
            let gain = |teacher: &[Tally], pupil: &[Tally]| -> f64 {
                let guesses =
                    windows(teacher, radius).map(|window| window.sum / (window.count + 0.5));
                guesses
                    .zip(pupil)
                    .map(|(guess, bin)| guess * (2.0 * bin.sum - bin.count * guess))
                    .sum()
            };
            Fit {
                explained: (gain(&halves[0], &halves[1]) + gain(&halves[1], &halves[0])) / count,
                radius,
            }
        });
        fits.max_by(|a, b| a.explained.total_cmp(&b.explained))
            .unwrap_or_default()
    }

    /// The usual error of a bin of the profile, by how the halves differ.
    pub fn noise(&self, radius: usize) -> f64 {
        let pairs = windows(&self.halves[0], radius).zip(windows(&self.halves[1], radius));
        let differences = pairs.filter_map(|(a, b)| Some((a.mean()? - b.mean()?).abs()));
        crate::stats::quantile(&mut differences.collect::<Vec<_>>(), 0.6).unwrap_or(0.0)
            / (2.0 * 0.84)
    }
}

pub fn centred(bins: &[Tally]) -> Vec<Tally> {
    let (sum, count) = bins.iter().fold((0.0, 0.0), |(sum, count), bin| {
        (sum + bin.sum, count + bin.count)
    });
    bins.iter()
        .map(|bin| Tally {
            sum: bin.sum - bin.count * sum / f64::max(count, 1.0),
            count: bin.count,
        })
        .collect()
}

/// Each bin together with `radius` more on each side, around the circle.
pub fn windows(bins: &[Tally], radius: usize) -> impl Iterator<Item = Tally> {
    let at = move |index: usize| bins[index & (bins.len() - 1)];
    let before = (bins.len() - radius - 1..bins.len() + radius).map(at);
    let mut window = before.fold(Tally::default(), |all, bin| Tally {
        sum: all.sum + bin.sum,
        count: all.count + bin.count,
    });
    (0..bins.len()).map(move |index| {
        let (new, old) = (at(index + radius), at(index + bins.len() - radius - 1));
        window = Tally {
            sum: window.sum + new.sum - old.sum,
            count: window.count + new.count - old.count,
        };
        window
    })
}

/// The mean at each phase. Phases that were never seen lie on a line between their neighbours.
pub fn profile(bins: &[Tally], radius: usize) -> Vec<f64> {
    let seen: Vec<(usize, f64)> = bins
        .iter()
        .enumerate()
        .filter_map(|(at, bin)| Some((at, bin.mean()?)))
        .collect();
    let mut filled = bins.to_vec();
    for (&(from, before), &(to, after)) in seen.iter().zip(seen.iter().cycle().skip(1)) {
        let width = (to + bins.len() - from - 1) % bins.len() + 1;
        for step in 1..width {
            let level = before + (after - before) * step as f64 / width as f64;
            filled[(from + step) % bins.len()] = Tally {
                sum: level * 0.25,
                count: 0.25,
            };
        }
    }
    windows(&filled, radius)
        .map(|window| window.mean().unwrap_or(0.0))
        .collect()
}

/// The runs of bins for which `holds` does, around the circle, as first bin and length.
pub fn runs(bins: usize, holds: impl Fn(usize) -> bool) -> Vec<(usize, usize)> {
    let starts = (0..bins).filter(|&at| holds(at) && !holds((at + bins - 1) % bins));
    starts
        .map(|start| {
            (
                start,
                (0..bins)
                    .take_while(|step| holds((start + step) % bins))
                    .count(),
            )
        })
        .collect()
}

/// The widest share of the cycle in which no reading ever fell.
pub fn blind_share(bins: &[Tally]) -> f64 {
    let widest = runs(bins.len(), |at| bins[at].count == 0.0)
        .into_iter()
        .map(|run| run.1)
        .max();
    widest.unwrap_or(0) as f64 / bins.len() as f64
}
