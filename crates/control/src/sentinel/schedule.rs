//! When the next real completion is due.

use std::time::Duration;

use super::{Conviction, Effect, Event, Mode, Probe, Sentinel, Trigger, Trouble, Verdict};
use crate::Moment;
use crate::evidence::Blindness;

/// Tokens do not show that requests succeed, so traffic stands in for a completion for only this many slow
/// intervals: an hour by default. A probe adds no heat to cards that are at work.
const INTERVALS_ON_TRAFFIC: u32 = 6;

impl Sentinel {
    /// `None` while no probe may be sent at all.
    pub(super) fn due(&self) -> Option<(Trigger, Duration)> {
        if self.stand_downs.is_disarmed() {
            return None;
        }
        if self.sleep_state.is_asleep {
            return self.sleep_state.wake_at.map(|at| (Trigger::Wake, at));
        }
        let (None, Some((_, last))) = (self.probes.owed, self.probes.last()) else {
            return self.probes.owed;
        };
        let confirm = last + self.policy.tick;
        let coming_up = matches!(
            self.verdict,
            Some(Verdict::Excused { .. } | Verdict::Loading { .. })
        ) && self.grace_at(last).is_some_and(|grace| grace.eager);
        let confirming = matches!(self.verdict, Some(Verdict::Failed { .. }))
            && self.streak.len() > 0
            && self.conviction != Conviction::Refused;
        if coming_up || confirming {
            return Some((Trigger::Confirm, confirm));
        }
        if self.unsettled() || !self.checks.troubles().is_empty() {
            return Some((Trigger::Extra, last + self.backoff.gap(&self.policy)));
        }
        let proof = self
            .traffic_proof
            .alive_after
            .filter(|_| self.traffic_defers())
            .map_or(last, |alive| alive.max(last));
        let proof = self
            .traffic
            .ranks
            .oldest_proof()
            .map_or(proof, |rank| rank.min(proof));
        let earliest = self.undisturbed_until().unwrap_or_default().max(confirm);
        let due = (proof + self.slow_interval()).min(last + self.longest_on_traffic());
        Some((Trigger::Interval, due.max(earliest)))
    }

    pub(super) fn longest_on_traffic(&self) -> Duration {
        self.slow_interval() * INTERVALS_ON_TRAFFIC
    }

    /// When traffic can no longer put the next probe off.
    fn end_of_deferral(&self) -> Option<Duration> {
        self.probes
            .last()
            .map(|(_, last)| last + self.longest_on_traffic())
    }

    pub(super) fn needs_probe_despite_traffic(&self, now: Moment) -> bool {
        self.is_a_rank_due(now)
            || self.end_of_deferral().is_some_and(|end| end <= now.uptime)
            || self
                .checks
                .troubles()
                .iter()
                .any(|(trouble, _)| *trouble == Trouble::Errors)
    }

    /// Traffic on the other ranks does not stand in for this one's probe.
    fn is_a_rank_due(&self, now: Moment) -> bool {
        self.traffic
            .ranks
            .oldest_proof()
            .is_some_and(|proof| proof + self.slow_interval() <= now.uptime)
    }

    fn next_request(&self, now: Moment) -> Probe {
        // Traffic vouches for no rank's answers.
        let stale_after = if self.policy.expects_text {
            Duration::ZERO
        } else {
            self.slow_interval() / 2
        };
        let could_be_queued = self.traffic.shows_tokens != Some(true)
            || self.streak.is_unclear()
            || self.sleep_state.is_being_woken;
        let is_followed_up = self.policy.mode != Mode::Once;
        Probe {
            ranks: self
                .traffic
                .ranks
                .unproved(self.checks.sent_at, now.uptime.saturating_sub(stale_after)),
            leave_waiting: (could_be_queued && is_followed_up).then_some(2 * self.policy.tick),
        }
    }

    /// Traffic proves life. It does not prove a right answer, a recovery, or that our probe works.
    pub(super) fn traffic_defers(&self) -> bool {
        let blind = matches!(self.verdict, Some(Verdict::Blind { why, .. }) if why != Blindness::Overloaded);
        let awaits_pass = self.restores.ended_at.is_some() || self.memory.passed.is_none();
        !self.policy.expects_text && self.probes.owed.is_none() && !awaits_pass && !blind
    }

    pub(super) fn probe_or_wait(&mut self, now: Moment) -> Effect {
        match self.due() {
            Some((trigger, at)) if at <= now.uptime && !self.traffic_proof.defers_probe => {
                if trigger == Trigger::Start {
                    self.memory.note_first_probe(now, &self.policy);
                    self.publisher.forget();
                }
                if trigger == Trigger::Wake {
                    self.begin_waking(now);
                }

                self.checks.next_tick = now.uptime + self.policy.tick;
                self.backoff.probed();
                let probe = self.next_request(now);
                self.probes.sent(trigger, now.uptime, &probe.ranks);
                Effect::Probe(probe)
            }
            _ => {
                let promised = self.publisher.promised_probe();
                if self.alive_since_probe()
                    && !self.is_resting()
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
        let outlook = self
            .traffic_proof
            .alive_after
            .filter(|_| self.traffic_proof.defers_probe)
            .map(|alive| alive + self.policy.probe_every);
        let outlook = outlook.map(|time| self.end_of_deferral().map_or(time, |end| end.min(time)));
        Some(outlook.unwrap_or(at).max(now.uptime))
    }

    pub(super) fn wait(&self, now: Moment) -> Effect {
        let due = self
            .due()
            .map(|(_, at)| at)
            .filter(|&at| at > now.uptime && !self.traffic_proof.defers_probe);
        Effect::Wait(due.map_or(self.checks.next_tick, |at| at.min(self.checks.next_tick)))
    }
}
