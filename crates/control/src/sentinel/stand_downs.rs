//! Takes in the operators' orders.

use std::time::Duration;

use super::{Backoff, Conviction, Event, Sentinel, Trigger, Trouble};
use crate::Moment;
use crate::orders::{Orders, StandDown};

impl Sentinel {
    /// Returns whether a `disarm` or `arm` has come since the last check.
    pub(super) fn obey(&mut self, now: Moment, orders: Option<Orders>) -> bool {
        let mut changed = false;
        if let Some(orders) = orders {
            changed = self
                .stand_downs
                .serial
                .replace(orders.serial)
                .is_some_and(|serial| serial != orders.serial);
            self.restores.unconfirmed = orders.unconfirmed_restores;
            self.set_pace(orders.probe_joules);
            self.stand_downs.update(now, orders.stand_downs);
            if orders.next_in_outage && self.conviction == Conviction::Refused {
                self.backoff.note(Trouble::Turn);
            }
        }
        let before = self.stand_downs.reported;
        self.stand_downs.reported = self
            .stand_downs
            .in_force(now)
            .map(|(stand_down, _)| stand_down.id);
        match self.stand_downs.in_force(now) {
            Some((stand_down, ends)) if before != self.stand_downs.reported => {
                self.events.push(Event::Disarmed {
                    stand_down: stand_down.clone(),
                    until: now.wall_at(*ends),
                });
            }
            None if before.is_some() => self.events.push(Event::Rearmed),
            _ => {}
        }
        changed |= before != self.stand_downs.reported;
        if changed {
            if before.is_some() || self.unsettled() {
                self.probes.owed.get_or_insert((Trigger::Rearm, now.uptime));
            }
            self.clear_failures();
            // No probe has followed the server meanwhile, so this may be another load.
            self.load.since = None;
            self.backoff = Backoff::default();
        }
        changed
    }
}

/// The stand-downs on one subject, each pinned to our uptime when first seen.
///
/// One made on another host or before a reboot is measured on the wall clock, and pinning keeps
/// that clock from stretching it afterwards. They also still end while the store is unreadable.
#[derive(Debug, Default)]
pub(super) struct StandDowns {
    pinned: Vec<(StandDown, Duration)>,
    /// The one that we last reported as in force.
    reported: Option<i64>,
    /// See [`Orders::serial`].
    pub serial: Option<i64>,
}

impl StandDowns {
    /// As of the last check.
    pub fn is_disarmed(&self) -> bool {
        self.reported.is_some()
    }

    pub fn update(&mut self, now: Moment, open: Vec<StandDown>) {
        let pin = |stand_down: StandDown| {
            let known = self
                .pinned
                .iter()
                .find(|(known, _)| known.id == stand_down.id);
            let ends = known.map_or(now.uptime + stand_down.remaining(now), |&(_, ends)| ends);
            (stand_down, ends)
        };
        self.pinned = open.into_iter().map(pin).collect();
    }

    /// The one that ends last, and the uptime at which it does.
    pub fn in_force(&self, now: Moment) -> Option<&(StandDown, Duration)> {
        self.pinned
            .iter()
            .filter(|(_, ends)| *ends > now.uptime)
            .max_by_key(|(_, ends)| *ends)
    }

    pub fn expired(&self, now: Moment) -> Vec<i64> {
        self.pinned
            .iter()
            .filter(|(_, ends)| *ends <= now.uptime)
            .map(|(stand_down, _)| stand_down.id)
            .collect()
    }
}
