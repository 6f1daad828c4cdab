//! When the next real completion is due.

use std::time::Duration;

use super::{Case, Effect, Event, Sentinel, Trigger, Verdict};
use crate::Moment;
use crate::evidence::Blindness;

impl Sentinel {
    /// `None` while no probe may be sent at all.
    pub(super) fn due(&self) -> Option<(Trigger, Duration)> {
        if self.disarmed_by.is_some() || self.asleep {
            return None;
        }
        let (None, Some((_, last))) = (self.owed_probe, self.last_probe) else {
            return self.owed_probe;
        };
        let confirm = last + self.policy.tick;
        let coming_up = matches!(self.verdict, Some(Verdict::Excused { .. } | Verdict::Loading { .. }))
            && self.grace_at(last).is_some_and(|grace| grace.eager);
        let confirming = matches!(self.verdict, Some(Verdict::Failed { .. }))
            && self.streak.len() > 0
            && self.case != Case::Refused;
        if coming_up || confirming {
            return Some((Trigger::Confirm, confirm));
        }
        if self.unsettled() || !self.dirt.is_empty() {
            return Some((Trigger::Extra, last + self.backoff.gap(&self.policy)));
        }
        let proof = self.alive_after.filter(|_| self.traffic_defers()).map_or(last, |alive| alive.max(last));
        Some((Trigger::Interval, proof + self.slow_interval()))
    }

    /// Traffic proves life. It does not prove a right answer, a recovery, or that our key works.
    pub(super) fn traffic_defers(&self) -> bool {
        let blind = matches!(self.verdict, Some(Verdict::Blind { why, .. }) if why != Blindness::Overloaded);
        !self.policy.expects_text && self.owed_probe.is_none() && self.restored.is_none() && !blind
    }

    pub(super) fn probe_or_wait(&mut self, now: Moment) -> Effect {
        match self.due() {
            Some((trigger, at)) if at <= now.uptime && !self.deferred => {
                if trigger == Trigger::Start {
                    self.memory.note_first_probe(now, &self.policy);
                    self.published = None;
                }
                self.owed_probe = None;
                self.probe_out = true;
                self.last_probe = Some((trigger, now.uptime));
                self.next_tick = now.uptime + self.policy.tick;
                self.backoff.probed();
                Effect::Probe
            }
            _ => {
                let promised = self.published.and_then(|(_, next_probe)| next_probe);
                if self.alive_since_probe()
                    && self.events.is_empty()
                    && promised.is_some_and(|at| at <= now.uptime)
                {
                    self.events.push(Event::Deferred);
                }
                self.wait(now)
            }
        }
    }

    /// The time to show in `status`. While traffic flows, a probe that is due will not be sent.
    pub(super) fn next_probe(&self, now: Moment) -> Option<Duration> {
        let (_, at) = self.due()?;
        let outlook = self.alive_after.filter(|_| self.deferred).map(|alive| alive + self.policy.probe_every);
        Some(outlook.unwrap_or(at).max(now.uptime))
    }

    /// Counters that were read a moment ago would seem to stand still, so checks keep their
    /// distance. Staying on the grid keeps a fleet's ticks staggered.
    pub(super) fn skip_ticks_before(&mut self, earliest: Duration) {
        if let Some(behind) = earliest.checked_sub(self.next_tick) {
            let tick = self.policy.tick.as_nanos();
            self.next_tick += Duration::from_nanos_u128(behind.as_nanos().div_ceil(tick) * tick);
        }
    }

    pub(super) fn wait(&self, now: Moment) -> Effect {
        let due = self.due().map(|(_, at)| at).filter(|&at| at > now.uptime && !self.deferred);
        Effect::Wait(due.map_or(self.next_tick, |at| at.min(self.next_tick)))
    }
}
