//! Which phases of a cycle are hot, and whether readings bear that out.

use super::beat::Beat;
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
        let (low, high) =
            profile.iter().fold((f64::MAX, f64::MIN), |(low, high), level| (level.min(low), level.max(high)));
        let cold = stats::median(profile.iter().copied().filter(|level| *level <= low + 0.4 * (high - low)))
            .unwrap_or(low);
        profile.iter_mut().for_each(|level| *level -= cold);
        let height = high - cold;

        let sure = (0.3 * height).max((4.5 * noise).min(0.9 * height));
        let raised = (0.02 * height).max(0.7 * noise).min(0.3 * height);
        let mut zones = vec![Zone::Cold; bins];
        for (start, length) in fold::runs(bins, |at| profile[at] > raised) {
            if (start..start + length).any(|at| profile[at % bins] >= sure) {
                (start + bins - 1..=start + bins + length).for_each(|at| zones[at % bins] = Zone::Edge);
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
        Self { zones, profile, radius }
    }

    pub fn share(&self, zone: Zone) -> f64 {
        self.zones.iter().filter(|own| **own == zone).count() as f64 / self.zones.len() as f64
    }

    /// How many separate pulses a cycle has.
    pub fn count(&self) -> usize {
        fold::runs(self.zones.len(), |at| self.zones[at] != Zone::Cold).len()
    }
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
        points: impl Iterator<Item = (f64, f32)>,
        count: usize,
        soften: impl Fn(f32) -> f32,
        (beat, pulse): (&Beat, &Pulse),
        length: f64,
    ) -> Self {
        let (active, extent) = (beat.active_time(length), beat.extent(length));
        let cycles_a_block = (active / beat.period / BLOCKS as f64).ceil().max(1.0);
        let block_of = |cycle: usize| (cycle as i64 as f64 / cycles_a_block) as i64 as usize;
        let mut blocks = vec![[(0.0_f32, 0_u32); 3]; block_of((extent.end / beat.period * 1.5) as usize) + 2];
        let stride = [Zone::Cold, Zone::Edge, Zone::Core]
            .map(|zone| (count as f64 * active / length * pulse.share(zone) / KEPT) as u32 | 1);
        let (mut bins, mut kept) =
            (vec![Tally::default(); pulse.zones.len()], [Vec::new(), Vec::new(), Vec::new()]);
        let (mut clock, mut skip, mut block) = (beat.clock(), [0; 3], (0, 0));
        points.for_each(|(time, value)| {
            let Some((cycle, bin)) = clock.bin(time, bins.len()) else { return };
            bins[bin].add(value.into());
            if cycle != block.0 {
                block = (cycle, block_of(cycle).min(blocks.len() - 1));
            }
            let zone = pulse.zones[bin] as usize;
            let (sum, count) = &mut blocks[block.1][zone];
            (*sum, *count) = (*sum + soften(value), *count + 1);
            if skip[zone] == 0 {
                kept[zone].push(value);
                skip[zone] = stride[zone];
            }
            skip[zone] -= 1;
        });
        let mean = |(sum, count): (f32, u32)| (count > 0).then(|| f64::from(sum) / f64::from(count));
        let contrasts: Vec<f64> =
            blocks.iter().filter_map(|[cold, _, core]| Some(mean(*core)? - mean(*cold)?)).collect();
        let [cold, _, core] = kept;
        let chance = Estimate::of(&contrasts).map_or(1.0, |estimate| estimate.chance());
        Self { bins, chance, sign_chance: stats::sign_test(&contrasts), core, cold }
    }

    /// The share of cold readings above a level: how much of the time something else runs.
    pub fn busy(&self, level: f64) -> f64 {
        self.cold.iter().filter(|value| f64::from(**value) > level).count() as f64
            / self.cold.len().max(1) as f64
    }

    /// The cold level and the pulse's height, in cycles where nothing else runs. A pulse that is only
    /// there on average, as chance makes them, has none.
    pub fn undisturbed(&mut self, busy: f64) -> (f64, f64) {
        let share = ((1.0 - busy) / 2.0).max(0.12);
        let cold = stats::quantile(&mut self.cold, share).unwrap_or(0.0);
        (cold, stats::quantile(&mut self.core, share).map_or(0.0, |core| core - cold))
    }
}
