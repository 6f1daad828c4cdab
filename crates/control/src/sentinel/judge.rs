//! Weighs a probe's outcome against the check that followed it.

use std::time::Duration;

use super::errors::is_error;
use super::traffic::EngineActivity;
use super::{Conviction, Event, Excuse, Mode, RouteMemory, Sentinel, Trigger, Verdict, Witness};
use crate::Moment;
use crate::evidence::{Blindness, Fault, Outcome, ProbeReport};

impl Sentinel {
    pub(super) fn judge(
        &mut self,
        now: Moment,
        report: ProbeReport,
        alive: bool,
        orders_changed: bool,
    ) {
        let Some((trigger, started)) = self.probes.last() else {
            return;
        };
        let took = report.took;
        let model = report.model.clone();
        let verdict = self.weigh(now, started, report, alive, orders_changed);
        match verdict {
            Verdict::Failed { .. } if self.streak.convicts(&self.policy) => {
                self.conviction = Conviction::Open
            }
            // Traffic has had its say on the streak already, and wrong answers outlast it.
            Verdict::Failed { .. } | Verdict::Busy { .. } => {}
            _ => self.clear_failures(),
        }
        self.events.push(Event::Probed {
            trigger,
            started: now.wall_at(started),
            took,
            verdict: verdict.clone(),
        });
        if matches!(verdict, Verdict::Healthy { .. }) {
            self.note_wait(trigger);
            self.passed(now, model);
        } else if !alive {
            self.lack_proof(now);
        }
        // The first failure after a dirty check is new, and gets confirmed at full pace. It still
        // widens the gap, or failing and passing by turns would be a probe a minute.
        let is_first_failure = matches!(verdict, Verdict::Failed { .. }) && self.streak.len() == 1;
        if trigger == Trigger::Extra
            && let Some(gap) = self.backoff.widen(&self.policy)
            && !is_first_failure
            && (!self.checks.troubles().is_empty()
                || !matches!(verdict, Verdict::Healthy { .. })
                || gap > 2 * self.policy.tick)
        {
            self.events.push(Event::BackedOff { gap });
        }
        self.verdict = Some(verdict);
    }

    fn passed(&mut self, now: Moment, model: Option<String>) {
        self.prove(now, Witness::Completion);
        self.grace = None;
        self.sleep_state.is_unloaded_by_us = false;
        self.load.is_ours = false;
        self.load.last_answer = self.probes.last().map(|(_, sent)| sent);

        self.memory.passed = Some(model);
        if self.checks.route == RouteMemory::NotReady {
            self.checks.route = RouteMemory::Discredited;
        }
        if let Some(restored) = std::mem::take(&mut self.restores).ended_at {
            self.events.push(Event::Recovered {
                after: now.uptime.saturating_sub(restored),
            });
        }
    }

    fn weigh(
        &mut self,
        now: Moment,
        started: Duration,
        report: ProbeReport,
        alive: bool,
        orders_changed: bool,
    ) -> Verdict {
        let activity = self.traffic.take_activity();
        // Loading only postpones: when its time is up, the outcome is weighed as it is.
        if !alive && let Some(detail) = self.excuse_as_load(started, &report.outcome) {
            return Verdict::Loading { detail };
        }
        let last_tick = now.uptime.saturating_sub(self.policy.tick / 2);
        let is_queue_stuck = self.traffic.flat_for() >= self.policy.tick / 2
            || self
                .traffic
                .stuck_rank(self.checks.sent_at, last_tick)
                .is_some();
        let (fault, detail) = match report.outcome {
            Outcome::Passed { tokens } => return self.weigh_pass(now, tokens),
            Outcome::Blind(why, detail) => return Verdict::Blind { why, detail },
            Outcome::QueueFull(detail) if is_queue_stuck => (
                Fault::QueueStuck,
                format!("its queue is full and does not move ({detail})"),
            ),
            Outcome::QueueFull(detail) => {
                return Verdict::Blind {
                    why: Blindness::Overloaded,
                    detail,
                };
            }
            Outcome::Loading(detail) => (Fault::LoadingTooLong, detail),
            Outcome::Failed(fault, detail) => (fault, detail),
        };
        // An error comes at once, so the counters have had no time to move since the check before it.
        let follows_traffic = self
            .traffic_proof
            .seen_at
            .is_some_and(|seen| started <= seen + self.policy.tick / 2)
            && !self
                .errors
                .fails_everyone(self.policy.failures, self.longest_on_traffic());
        if (alive && fault != Fault::WrongAnswer) || (follows_traffic && is_error(fault)) {
            return self.weigh_under_traffic(now, fault, detail);
        }
        let is_its_fault = report.is_admitted || self.memory.vouches_for(fault, &report.model);
        if self.policy.mode != Mode::Once && !is_its_fault {
            return Verdict::Blind {
                why: Blindness::NeverPassed,
                detail,
            };
        }
        let excuse = if orders_changed || self.stand_downs.in_force(now).is_some() {
            Excuse::Orders
        } else if self.sleep_state.is_asleep {
            Excuse::Asleep
        } else if self.grace_at(started).is_some() {
            Excuse::Grace
        } else {
            self.streak.time(started, report.took);
            let (count, of) = self.streak.add(fault, &detail, activity, &self.policy);
            let detail = match activity {
                EngineActivity::Working => {
                    format!("{detail}, while its engine is at work on something long")
                }
                EngineActivity::Still | EngineActivity::Unclear => detail,
            };
            return Verdict::Failed {
                fault,
                detail,
                count,
                of,
            };
        };
        Verdict::Excused {
            fault,
            detail,
            excuse,
        }
    }

    /// A probe has failed while other requests made tokens. Those may be served well, so it never counts.
    fn weigh_under_traffic(&self, now: Moment, fault: Fault, detail: String) -> Verdict {
        let doubt = if is_error(fault) {
            "other requests make tokens, and may end in the same way"
        } else if self.errors.time_without_success(now.uptime) >= self.longest_on_traffic() {
            "other requests make tokens, and none is known to have succeeded for a long time"
        } else {
            return Verdict::Busy { detail };
        };
        Verdict::Blind {
            why: Blindness::FailsUnderTraffic,
            detail: format!("{detail}; {doubt}"),
        }
    }

    /// A probe that reaches a rank moves its counter. If that stays still, another rank has answered.
    fn weigh_pass(&self, now: Moment, tokens: Option<u64>) -> Verdict {
        let long_ago = now
            .uptime
            .checked_sub(self.policy.tick.saturating_mul(self.policy.failures));
        match long_ago.and_then(|time| self.traffic.stuck_rank(self.checks.sent_at, time)) {
            Some(rank) => Verdict::Blind {
                why: Blindness::RankUnreached,
                detail: format!(
                    "rank {rank} holds requests and makes no progress, and another rank answered our probe"
                ),
            },
            None => Verdict::Healthy { tokens },
        }
    }
}
