//! Which phases of a cycle are hot, and whether readings bear that out.

use super::beat::{Beat, Placed};
use super::chunks::{self, CHUNK, Points};
use super::fold::{self, Fold};
use crate::stats::{self, Estimate, Tally};

/// A trace is cut into at most this many stretches, each of which must show the pulse for itself.
const BLOCKS: usize = 32;
/// How many readings of each zone are kept for quantiles.
const KEPT: f64 = 600.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Zone {
    Cold,
    /// A pulse's rise, fall or tail.
    Edge,
    Core,
}

#[derive(Clone, Debug)]
pub struct Pulse {
    pub zones: Vec<Zone>,
    /// Softened, and above its cold level.
    pub profile: Vec<f64>,
    pub radius: usize,
}

impl Pulse {
    pub fn of(fold: &Fold) -> Self {
        let radius = fold.fit().radius;
        let (mut profile, noise) = (fold::profile(&fold.whole(), radius), fold.noise(radius));
        let bins = profile.len();
        let (low, high) = profile
            .iter()
            .fold((f64::MAX, f64::MIN), |(low, high), level| {
                (level.min(low), level.max(high))
            });
        let cold = stats::median(
            profile
                .iter()
                .copied()
                .filter(|level| *level <= low + 0.4 * (high - low)),
        )
        .unwrap_or(low);
        profile.iter_mut().for_each(|level| *level -= cold);
        let height = high - cold;

        let sure = (0.3 * height).max((4.5 * noise).min(0.9 * height));
        let raised = (0.02 * height).max(0.7 * noise).min(0.3 * height);
        let mut zones = vec![Zone::Cold; bins];
        for (start, length) in fold::runs(bins, |at| profile[at] > raised) {
            if (start..start + length).any(|at| profile[at % bins] >= sure) {
                (start + bins - 1..=start + bins + length)
                    .for_each(|at| zones[at % bins] = Zone::Edge);
            }
        }
        for (zone, level) in zones.iter_mut().zip(&profile) {
            if *zone == Zone::Edge && *level >= 0.65 * height {
                *zone = Zone::Core;
            }
        }
        // A dip of a bin or two would be lost in the margins.
        if !zones.contains(&Zone::Cold) {
            zones
                .iter_mut()
                .zip(&profile)
                .filter(|(_, level)| **level <= 0.0)
                .for_each(|(zone, _)| *zone = Zone::Cold);
        }
        Self {
            zones,
            profile,
            radius,
        }
    }

    pub fn share(&self, zone: Zone) -> f64 {
        self.zones
            .iter()
            .filter(|other_zone| **other_zone == zone)
            .count() as f64
            / self.zones.len() as f64
    }

    /// How many separate pulses a cycle has.
    pub fn count(&self) -> usize {
        fold::runs(self.zones.len(), |at| self.zones[at] != Zone::Cold).len()
    }
}

/// What a contrast needs of one zone's readings.
struct Gathered {
    /// Softened, for each stretch of the trace.
    blocks: Vec<Tally>,
    /// One reading in every `stride`, of which the next comes after `skip` more.
    kept: Vec<f32>,
    stride: usize,
    skip: usize,
}

impl Gathered {
    #[inline]
    fn add(&mut self, values: &[f32], block: usize, soften: impl Fn(f32) -> f32) {
        self.blocks[block].sum += chunks::sum(values, soften);
        self.blocks[block].count += values.len() as f64;
        let mut next = self.skip;
        while let Some(value) = values.get(next) {
            self.kept.push(*value);
            next += self.stride;
        }
        self.skip = next - values.len();
    }
}

/// Adds each reading of a chunk to its bin, and gives those in the cold zone and those in the core.
#[inline(never)]
fn fold_and_sort<'a>(
    places: &[usize],
    values: &[f32],
    pulse: &Pulse,
    bins: &mut [Tally],
    [cold, core]: &'a mut [[f32; CHUNK]; 2],
) -> [&'a [f32]; 2] {
    let Some(last) = bins.len().checked_sub(1) else {
        return [&[], &[]];
    };
    let zones = &pulse.zones[..bins.len()];
    let mut in_cold = 0;
    let mut in_core = 0;
    for (place, &value) in places.iter().zip(values) {
        let bin = place & last;
        let zone = zones[bin];
        bins[bin].add(value.into());
        // A branch on the zone would often be guessed wrongly. So both lists get the value, and it stays
        // only in the one that grows.
        cold[in_cold] = value;
        core[in_core] = value;
        in_cold += usize::from(zone == Zone::Cold);
        in_core += usize::from(zone == Zone::Core);
    }
    [&cold[..in_cold], &core[..in_core]]
}

/// One series' readings in a pulse's core, set against those in its cold part.
pub struct Contrast {
    pub bins: Vec<Tally>,
    /// Of a contrast this clear by luck.
    pub chance: f64,
    /// Of so many stretches showing one at all, whatever its size.
    pub sign_chance: f64,
    pub core: Vec<f32>,
    pub cold: Vec<f32>,
}

impl Contrast {
    /// Of about `count` points. `soften` is applied for the test, and not to what is kept.
    pub fn of(
        points: &impl Points,
        count: usize,
        soften: impl Fn(f32) -> f32,
        (beat, pulse): (&Beat, &Pulse),
        length: f64,
    ) -> Self {
        let (active, extent) = (beat.active_time(length), beat.extent(length));
        let cycles_a_block = (active / beat.period / BLOCKS as f64).ceil().max(1.0) as usize;
        let last_block = (extent.end / beat.period * 1.5) as usize / cycles_a_block + 1;
        let places_a_block = cycles_a_block * pulse.zones.len();
        let gather = |zone: Zone| Gathered {
            blocks: vec![Tally::default(); last_block + 1],
            kept: Vec::with_capacity(2 * KEPT as usize),
            stride: (count as f64 * active / length * pulse.share(zone) / KEPT) as usize | 1,
            skip: 0,
        };
        let mut cold = gather(Zone::Cold);
        let mut core = gather(Zone::Core);
        let mut bins = vec![Tally::default(); pulse.zones.len()];
        let mut room = [[0.0; CHUNK]; 2];
        beat.place(
            points,
            bins.len(),
            |Placed {
                 mut places,
                 mut values,
                 ..
             }| {
                while let Some(first) = places.first() {
                    let block = first / places_a_block;
                    let count = places
                        .partition_point(|place| *place < (block + 1) * places_a_block)
                        .max(1);
                    let [in_cold, in_core] =
                        fold_and_sort(&places[..count], values, pulse, &mut bins, &mut room);
                    cold.add(in_cold, block.min(last_block), &soften);
                    core.add(in_core, block.min(last_block), &soften);
                    places = &places[count..];
                    values = &values[count..];
                }
            },
        );
        let blocks = core.blocks.iter().zip(&cold.blocks);
        let contrasts: Vec<f64> = blocks
            .filter_map(|(core, cold)| Some(core.mean()? - cold.mean()?))
            .collect();
        let chance = Estimate::of(&contrasts).map_or(1.0, |estimate| estimate.chance());
        Self {
            bins,
            chance,
            sign_chance: stats::sign_test(&contrasts),
            core: core.kept,
            cold: cold.kept,
        }
    }

    /// The share of cold readings above a level: how much of the time something else runs.
    pub fn busy(&self, level: f64) -> f64 {
        self.cold
            .iter()
            .filter(|value| f64::from(**value) > level)
            .count() as f64
            / self.cold.len().max(1) as f64
    }

    /// The cold level and the pulse's height, in cycles where nothing else runs. A pulse that is only
    /// there on average, as chance makes them, has none.
    pub fn undisturbed(&mut self, busy: f64) -> (f64, f64) {
        let share = ((1.0 - busy) / 2.0).max(0.12);
        let cold = stats::quantile(&mut self.cold, share).unwrap_or(0.0);
        (
            cold,
            stats::quantile(&mut self.core, share).map_or(0.0, |core| core - cold),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::cohort::Pool;
    use crate::stats::Dice;

    #[test]
    fn a_contrast_by_chunks_is_the_one_by_single_readings() {
        const LENGTH: f64 = 3000.0;
        let mut dice = Dice(1);
        for _ in 0..100 {
            let pool = Pool::random(&mut dice);
            let beat = Beat::random(&mut dice);
            let zones = Vec::from_iter(
                (0..256).map(|_| [Zone::Cold, Zone::Edge, Zone::Core][dice.below(3)]),
            );
            let pulse = Pulse {
                zones,
                profile: Vec::new(),
                radius: 0,
            };
            let count = 10 * pool.values.len();
            let quick = Contrast::of(&pool, count, |value| 2.0 * value, (&beat, &pulse), LENGTH);

            let active = beat.active_time(LENGTH);
            let cycles_a_block = (active / beat.period / BLOCKS as f64).ceil().max(1.0) as usize;
            let mut clock = beat.clock();
            let mut sums = [0.0; 256];
            let mut values = [Vec::new(), Vec::new(), Vec::new()];
            let mut blocks = vec![[Tally::default(); 3]; LENGTH as usize];
            for (time, value) in pool.points() {
                let Some((cycle, bin)) = clock.bin(time, 256) else {
                    continue;
                };
                let zone = pulse.zones[bin] as usize;
                sums[bin] += f64::from(value);
                values[zone].push(value);
                blocks[cycle / cycles_a_block][zone].add(f64::from(2.0 * value));
            }
            assert!(quick.bins.iter().map(|bin| bin.sum).eq(sums));
            for (zone, kept) in [(Zone::Cold, &quick.cold), (Zone::Core, &quick.core)] {
                let stride =
                    (count as f64 * active / LENGTH * pulse.share(zone) / KEPT) as usize | 1;
                assert!(kept.iter().eq(values[zone as usize].iter().step_by(stride)));
            }
            let contrasts = blocks
                .iter()
                .filter_map(|[cold, _, core]| Some(core.mean()? - cold.mean()?));
            let estimate = Estimate::of(&Vec::from_iter(contrasts));
            assert_eq!(
                quick.chance,
                estimate.map_or(1.0, |estimate| estimate.chance())
            );
        }
    }
}
