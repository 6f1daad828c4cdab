//! Whether one card takes part in a beat, and what that costs it.

use super::card::Card;
use super::chunks::lesser;
use super::fold;
use super::pulse::{Contrast, Pulse, Zone};
use super::search::Found;
use crate::read::Quantity;
use crate::stats::{self, Tally};

/// In this many readings, a few real requests fall evenly over the cycle.
const AMPLE: usize = 100_000;
/// A card that computes for less of the time than this is at rest.
pub(super) const RESTING: f32 = 0.05;

pub struct Share {
    pub device: usize,
    /// Mean watts at each phase.
    pub profile: Vec<f32>,
    pub floor: f64,
    /// Of the whole trace.
    pub lowest: f64,
    /// Mean watts between pulses, and the same with nothing else running.
    pub cold: f64,
    pub rest: f64,
    /// Watts above `rest` in a pulse.
    pub height: f64,
    /// Watts that stopping the source would save.
    pub excess: f64,
    /// Watts that it would cost on a card with nothing else to do.
    pub alone: f64,
    pub activity: Option<Busy>,
}

/// The share of the time that a card computed.
#[derive(Clone, Copy)]
pub struct Busy {
    pub basis: Quantity,
    pub all: f64,
    pub hot: f64,
    pub cold: f64,
    /// The share of the readings between pulses at which it was at rest.
    pub resting: f64,
}

impl Share {
    pub fn of(card: &Card<'_>, found: &Found, length: f64) -> Option<Self> {
        let Found { beat, pulse, .. } = found;
        let mut contrast = Contrast::of(
            card,
            card.len(),
            |watts| card.soften(watts),
            (beat, pulse),
            length,
        );
        // Softening flattens the pulses on a floor that has risen. They then differ in size, and not in sign.
        if contrast.chance > 1e-4 && contrast.sign_chance > 1e-5 {
            return None;
        }
        let profile = fold::profile(&contrast.bins, 0);
        let (cold, floor) = (mean_in(Zone::Cold, &profile, pulse)?, f64::from(card.floor));
        let mean_height = mean_in(Zone::Core, &profile, pulse)? - cold;
        let busy = contrast.busy(floor + (0.25 * mean_height).max(0.1 * floor).max(2.0));
        let (rest, height) = contrast.undisturbed(busy);
        // Less is the warmth of a neighbour, or the rounding of a sensor.
        if height < (0.02 * rest).max(2.0) {
            return None;
        }
        let ceiling = (rest + 1.3 * height) as f32;
        let is_disturbed = contrast
            .core
            .iter()
            .chain(&contrast.cold)
            .any(|watts| *watts > ceiling);
        let profile = (is_disturbed && card.len() < AMPLE || busy > 0.05)
            .then(|| without_traffic(card, found, [rest as f32, ceiling], cold))
            .flatten()
            .unwrap_or(profile);
        let mean_height = mean_in(Zone::Core, &profile, pulse)? - cold;
        let excess = stats::mean(profile.iter().copied())
            .map(|mean| mean - cold)
            .filter(|excess| *excess > 0.0)?;
        // Other work hides the pulses that it overlaps, or adds to them, or something between.
        let hidden = (height / mean_height).clamp(1.0, 1.0 / (1.0 - busy).max(0.1));
        let profile = profile.iter().map(|watts| *watts as f32).collect();
        Some(Self {
            device: card.device,
            profile,
            floor,
            lowest: card.lowest.into(),
            cold,
            rest,
            height,
            excess,
            alone: excess * hidden,
            activity: activity(card, found, length),
        })
    }
}

fn mean_in(zone: Zone, profile: &[f64], pulse: &Pulse) -> Option<f64> {
    stats::mean(
        profile
            .iter()
            .zip(&pulse.zones)
            .filter(|(_, other_zone)| **other_zone == zone)
            .map(|(watts, _)| *watts),
    )
}

/// The profile with readings above `ceiling` cut down to it, and its cold level kept at `cold`. Real
/// requests draw far more than a pulse, and where they happen to fall would decide its cost. `None`
/// if such peaks keep to the beat, and so belong to it.
fn without_traffic(
    card: &Card<'_>,
    Found { beat, pulse, .. }: &Found,
    [rest, ceiling]: [f32; 2],
    cold: f64,
) -> Option<Vec<f64>> {
    let mut bins = vec![Tally::default(); pulse.zones.len()];
    let last = bins.len().checked_sub(1)?;
    let mut peaks = [0.0; 3];
    let mut was_above = false;
    // A floor that is raised for a whole stretch is no request, and the pulses may ride on it.
    let mut take = |places: &[usize], watts: &[f32]| {
        let lift = (watts.iter().copied().fold(f32::MAX, lesser) - rest).max(0.0);
        for (place, watts) in places.iter().zip(watts) {
            let is_above = watts - lift > ceiling;
            bins[place & last].add(lesser(watts - lift, ceiling).into());
            if is_above && !was_above {
                peaks[pulse.zones[place & last] as usize] += 1.0;
            }
            was_above = is_above;
        }
    };
    let stretch = beat.period * (8.0 * card.interval / beat.period).ceil();
    let mut until = stretch;
    // The readings from the start of the present stretch on, which may span several chunks.
    let mut places = Vec::new();
    let mut watts = Vec::new();
    beat.place(card, pulse.zones.len(), |placed| {
        let held = places.len();
        places.extend_from_slice(placed.places);
        watts.extend_from_slice(placed.values);
        let mut start = 0;
        for (at, &time) in (held..).zip(placed.times) {
            if time > until {
                take(&places[start..at], &watts[start..at]);
                start = at;
                until = time + stretch;
            }
        }
        places.drain(..start);
        watts.drain(..start);
    });
    take(&places, &watts);
    let (all, share): (f64, f64) = (peaks.iter().sum(), pulse.share(Zone::Cold));
    if all * share - peaks[Zone::Cold as usize] > 3.5 * (all * share * (1.0 - share)).sqrt() + 1.0 {
        return None;
    }
    let profile = fold::profile(&bins, 0);
    let lift = cold - mean_in(Zone::Cold, &profile, pulse)?;
    Some(profile.iter().map(|watts| watts + lift).collect())
}

fn activity(card: &Card<'_>, Found { beat, pulse, .. }: &Found, length: f64) -> Option<Busy> {
    let (activity, mut clock, mut zones) = (card.activity?, beat.clock(), [Tally::default(); 3]);
    let mut resting = Tally::default();
    for (time, busy) in activity.busy.iter() {
        let time = (time - card.origin) as f64 * 1e-6;
        if let Some((_, bin)) = (0.0..=length)
            .contains(&time)
            .then(|| clock.bin(time, pulse.zones.len()))
            .flatten()
        {
            zones[pulse.zones[bin] as usize].add(busy.into());
            if pulse.zones[bin] == Zone::Cold {
                resting.add(f64::from(busy < RESTING));
            }
        }
    }
    let [cold, edge, core] = zones;
    // The work that starts a pulse may be over before the power has risen.
    let hot = (core.sum + edge.sum - edge.count * cold.mean()?)
        / Some(core.count).filter(|count| *count > 0.0)?;
    let all = (cold.sum + edge.sum + core.sum) / (cold.count + edge.count + core.count);
    Some(Busy {
        basis: activity.basis,
        all,
        hot: hot.clamp(0.0, 1.0),
        cold: cold.mean()?,
        resting: resting.mean()?,
    })
}
