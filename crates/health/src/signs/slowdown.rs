//! Hardware slowdowns between two checks.
//!
//! The kernel has no file for these. The driver counts their time, and each hourly check reads that count anyway.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{LASTS, Sign};
use crate::{Card, PciAddress, RuleId};

/// A slowdown is sustained if it takes this many seconds, and this share of the time between two readings.
const SECONDS: f64 = 360.0;
const SHARE: f64 = 0.05;

#[derive(Default)]
pub struct Slowdowns {
    /// The time of each card's last reading, and its seconds of slowdown so far.
    readings: BTreeMap<PciAddress, (Duration, f64)>,
    /// The cards whose last reading found that they had been slowed: when, and for how many seconds. A slowdown that
    /// has ended must not fail every test of its node until that is replaced.
    found: BTreeMap<PciAddress, (Duration, f64)>,
}

impl Slowdowns {
    pub fn read(&mut self, cards: &[Card], now: Duration) {
        for card in cards {
            let counters = [
                card.slowdown.hardware_thermal_seconds,
                card.slowdown.power_brake_seconds,
            ];
            let seconds = counters.into_iter().flatten().reduce(f64::max);
            let (Some(gpu), Some(seconds)) = (card.pci, seconds) else {
                continue;
            };
            let Some((then, before)) = self.readings.insert(gpu, (now, seconds)) else {
                continue;
            };
            let slowed = seconds - before;
            if slowed >= SECONDS.max(SHARE * now.saturating_sub(then).as_secs_f64()) {
                self.found.insert(gpu, (now, slowed));
            } else {
                self.found.remove(&gpu);
            }
        }
    }

    pub fn signs(&self, now: Duration) -> Vec<Sign> {
        let sign = |(gpu, (at, seconds)): (&PciAddress, &(Duration, f64))| {
            let detail = format!("for {:.0} minutes between two checks", seconds / 60.0);
            (now < *at + LASTS)
                .then(|| Sign::new(&RuleId::ThrottleSustained, Some(*gpu), detail, *at))
        };
        self.found.iter().filter_map(sign).collect()
    }
}
