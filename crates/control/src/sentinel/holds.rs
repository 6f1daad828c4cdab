use std::time::Duration;

use crate::Moment;
use crate::orders::StandDown;

/// The stand-downs on one subject, each pinned to our uptime when first seen.
///
/// One made on another host or before a reboot is measured on the wall clock, and pinning keeps
/// that clock from stretching it afterwards. They also still end while the store is unreadable.
#[derive(Debug, Default)]
pub(super) struct Holds(Vec<(StandDown, Duration)>);

impl Holds {
    pub fn update(&mut self, now: Moment, open: Vec<StandDown>) {
        let pin = |stand_down: StandDown| {
            let known = self.0.iter().find(|(known, _)| known.id == stand_down.id);
            let ends = known.map_or(now.uptime + stand_down.remaining(now), |&(_, ends)| ends);
            (stand_down, ends)
        };
        self.0 = open.into_iter().map(pin).collect();
    }

    /// The one that ends last, and the uptime at which it does.
    pub fn in_force(&self, now: Moment) -> Option<&(StandDown, Duration)> {
        self.0.iter().filter(|(_, ends)| *ends > now.uptime).max_by_key(|(_, ends)| *ends)
    }

    pub fn expired(&self, now: Moment) -> Vec<i64> {
        self.0.iter().filter(|(_, ends)| *ends <= now.uptime).map(|(stand_down, _)| stand_down.id).collect()
    }
}
