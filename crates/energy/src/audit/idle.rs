//! Cards that compute nothing, and those of them that run hot all the same. No search for a beat sees
//! that: the heat is in every reading.

use std::collections::BTreeMap;

use super::Audit;
use super::measure::RESTING;
use crate::read::Quantity;
use crate::stats;
use crate::trace::{Device, PeerGroup};
use crate::units::Watts;

const READINGS_LOOKED_AT: usize = 1000;
/// The share of its readings at which an idle card is at rest. A probe may be caught now and then.
const NEARLY_ALWAYS: f64 = 0.97;
/// Like cards idle this far apart by their silicon and their cooling. Raised clocks add more than both.
const USUAL_SPREAD: f64 = 0.25;
const USUAL_SPREAD_W: f64 = 10.0;

#[derive(Default)]
pub struct Idle {
    /// The devices whose utilisation shows no work, in order, and what they draw.
    pub devices: Vec<usize>,
    pub power: Watts,
    /// Those that draw far more than the lowest floor of a like card, and by how much in all.
    pub hot: Vec<usize>,
    pub excess: Watts,
    /// The log names no model for one of those, so the cards of its host were taken to be like it.
    pub assumes_like_cards: bool,
}

impl Idle {
    /// `beating` says of each device whether it takes part in anything periodic.
    pub(super) fn of(devices: &[Device], audit: &Audit, beating: &[bool]) -> Self {
        let mut coolest = BTreeMap::<&PeerGroup, f64>::new();
        // A sensor that reads 0 W shows no floor.
        for (device, level) in devices
            .iter()
            .zip(&audit.levels)
            .filter(|(_, level)| level.floor.0 > 0.0)
        {
            let lowest = coolest.entry(&device.peer_group).or_insert(level.floor.0);
            *lowest = lowest.min(level.floor.0);
        }
        let mut idle = Self::default();
        for (at, device) in devices
            .iter()
            .enumerate()
            .filter(|(_, device)| is_idle(device))
        {
            let level = &audit.levels[at];
            idle.devices.push(at);
            idle.power = idle.power + level.mean * audit.presence[at];
            // What lies above the floor of a card with a beat is that beat's.
            let usual = if beating[at] {
                level.floor.0
            } else {
                usual_watts(device).min(level.mean.0)
            };
            let cool = coolest.get(&device.peer_group).copied().unwrap_or(usual);
            if usual - cool > (USUAL_SPREAD * cool).max(USUAL_SPREAD_W) {
                idle.hot.push(at);
                idle.assumes_like_cards |=
                    matches!(device.peer_group, PeerGroup::Host(_)) && cool < level.floor.0;
                idle.excess = idle.excess + Watts(usual - cool) * audit.presence[at];
            }
        }
        idle
    }
}

fn some(values: &[f32]) -> impl Iterator<Item = f32> {
    stats::spread(values.len(), READINGS_LOOKED_AT).map(|at| values[at])
}

fn is_idle(device: &Device) -> bool {
    let utilisation = device
        .activity
        .as_ref()
        .filter(|activity| activity.basis == Quantity::Utilisation);
    let at_rest = utilisation.and_then(|activity| {
        stats::mean(some(&activity.busy.values).map(|busy| f64::from(busy < RESTING)))
    });
    at_rest.is_some_and(|share| share >= NEARLY_ALWAYS)
}

fn usual_watts(device: &Device) -> f64 {
    stats::median(some(&device.power.values).map(f64::from)).unwrap_or(0.0)
}
