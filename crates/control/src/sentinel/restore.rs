//! From enough failures to a request for a restore, and what follows it.

use super::traffic::EngineActivity;
use super::{Backoff, Conviction, Effect, Mode, Policy, RouteMemory, Sentinel, Trigger};
use crate::authority::{Request, RestoreReason};
use crate::{Moment, ShownRefusal};
use std::time::Duration;

/// Our restores that no completion has confirmed yet.
#[derive(Debug, Default)]
pub(super) struct Restores {
    pub unconfirmed: u32,
    /// The uptime at which the latest one ended.
    pub ended_at: Option<Duration>,
    /// How its command failed, if it did.
    pub failure: Option<String>,
}

impl Restores {
    /// An earlier watcher's restore counts as having just ended.
    pub fn resume(now: Duration, unconfirmed: u32) -> Self {
        Self {
            unconfirmed,
            ended_at: (unconfirmed > 0).then_some(now),
            failure: None,
        }
    }
}

impl Sentinel {
    /// Gives traffic its last chance to veto, and then asks.
    pub(super) fn await_traffic(&mut self, now: Moment, silent: bool) -> Effect {
        if self.streak.convicts_on_answers(&self.policy) {
            return self.convict(now);
        }
        if silent && !self.checks.latest.patient {
            return self.look(now, true);
        }
        if self.traffic.take_activity() == EngineActivity::Working {
            self.streak.credit_to_work();
            if !self.streak.convicts(&self.policy) {
                self.conviction = Conviction::None;
                return self.probe_or_wait(now);
            }
        }
        if now.uptime < self.streak.doubt_until {
            // Send nothing. Our share of the movement is finite, so the counters either stop or
            // prove to be someone else's.
            return Effect::Wait(self.checks.next_tick);
        }
        self.convict(now)
    }

    pub(super) fn refused(&mut self, now: Moment, why: ShownRefusal) -> Effect {
        // The store says `restoring` if the authority agreed and the command then never started.
        self.publisher.forget();
        if self.conviction != Conviction::Open {
            // It was an operator's request, so take up again what that interrupted.
            return self.tick(now);
        }
        self.conviction = Conviction::Refused;
        self.streak.refusal = Some(why);
        self.wait(now)
    }

    fn convict(&mut self, now: Moment) -> Effect {
        self.ask(RestoreReason::Convicted {
            failures: self.streak.len(),
            last_failure: self.streak.last.clone(),
            // A tick earlier, since subjects that are probed together are never quite in step.
            onset: now.wall_at(self.streak.began.saturating_sub(self.policy.tick)),
            seen: now,
            serial: self.stand_downs.serial.unwrap_or(-1),
        })
    }

    pub(super) fn ask(&self, reason: RestoreReason) -> Effect {
        let may_act = match self.policy.mode {
            Mode::Restore => true,
            Mode::Rehearse => matches!(reason, RestoreReason::Operator { .. }),
            Mode::Observe | Mode::Once => false,
        };
        let Policy {
            budget,
            restore_timeout: time_limit,
            ..
        } = self.policy;
        Effect::Restore(Request {
            reason,
            may_act,
            budget,
            time_limit,
        })
    }

    pub(super) fn restored(
        &mut self,
        now: Moment,
        attempt: u32,
        failure: Option<String>,
    ) -> Effect {
        self.load.is_ours = failure.is_none();
        self.restores = Restores {
            unconfirmed: attempt,
            ended_at: Some(now.uptime),
            failure,
        };
        self.sleep_state.is_unloaded_by_us = !self.sleep_state.is_asleep;
        self.silence.processes = None;
        self.traffic.replicas.forget_readings();
        self.follow_new_process(now, true);
        self.backoff = Backoff::default();
        self.checks.route = RouteMemory::Unknown;
        self.verdict = None;
        self.probes.owed = Some((Trigger::Restore, now.uptime));
        self.publisher.forget();
        self.tick(now)
    }
}
