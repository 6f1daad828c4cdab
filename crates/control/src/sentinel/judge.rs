//! Weighs a probe's outcome against the check that followed it.

use std::time::Duration;

use super::{Case, Event, Excuse, Mode, Proof, RouteMemory, Sentinel, Trigger, Verdict, Witness};
use crate::Moment;
use crate::evidence::{Blindness, Fault, Outcome, ProbeReport};

impl Sentinel {
    pub(super) fn judge(&mut self, now: Moment, report: ProbeReport, alive: bool, orders_changed: bool) {
        let Some((trigger, started)) = self.last_probe else { return };
        let took = report.took;
        let model = report.model.clone();
        let verdict = self.weigh(now, started, report, alive, orders_changed);
        match verdict {
            Verdict::Failed { .. } if self.streak.convicts(&self.policy) => self.case = Case::Open,
            // Traffic has had its say on the streak already, and wrong answers outlast it.
            Verdict::Failed { .. } | Verdict::Busy { .. } => {}
            _ => self.drop_case(),
        }
        self.events.push(Event::Probed {
            trigger,
            started: now.wall_at(started),
            took,
            verdict: verdict.clone(),
        });
        if matches!(verdict, Verdict::Healthy { .. }) {
            self.passed(now, model);
        }
        // The first failure after a dirty check is news, and gets confirmed at full pace. It still
        // widens the gap, or failing and passing by turns would be a probe a minute.
        let news = matches!(verdict, Verdict::Failed { .. }) && self.streak.len() == 1;
        if trigger == Trigger::Extra
            && let Some(gap) = self.backoff.widen(&self.policy)
            && !news
            && (!self.dirt.is_empty()
                || !matches!(verdict, Verdict::Healthy { .. })
                || gap > 2 * self.policy.tick)
        {
            self.events.push(Event::BackedOff { gap });
        }
        self.verdict = Some(verdict);
    }

    fn passed(&mut self, now: Moment, model: Option<String>) {
        self.grace = None;
        self.may_wake = false;
        self.restore_failure = None;
        self.unconfirmed_restores = 0;
        self.memory.worked = true;
        self.memory.passed = Some(model);
        self.memory.proof = Some(Proof { at: now.wall, by: Witness::Completion });
        if self.route == RouteMemory::NotReady {
            self.route = RouteMemory::Discredited;
        }
        if let Some(restored) = self.restored.take() {
            self.events.push(Event::Recovered { after: now.uptime.saturating_sub(restored) });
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
        let loading_since = self.loading_since.take().unwrap_or(started);
        let not_ready = self.route == RouteMemory::NotReady;
        let loading = match &report.outcome {
            Outcome::Passed { .. } => None,
            Outcome::Loading(detail) => Some(detail.clone()),
            Outcome::Failed(_, detail) | Outcome::Blind(Blindness::Overloaded, detail) => {
                not_ready.then(|| format!("the server last said that it is not ready ({detail})"))
            }
            Outcome::Blind(..) => None,
        };
        // Loading only postpones: when its time is up, the outcome is weighed as it is.
        if let Some(detail) = loading.filter(|_| !alive) {
            self.loading_since = Some(loading_since);
            if started.saturating_sub(loading_since) < self.policy.load_limit {
                return Verdict::Loading { detail };
            }
        }
        let (fault, detail) = match report.outcome {
            Outcome::Passed { tokens } => return Verdict::Healthy { tokens },
            Outcome::Blind(why, detail) => return Verdict::Blind { why, detail },
            Outcome::Loading(detail) => (Fault::LoadingTooLong, detail),
            Outcome::Failed(fault, detail) => (fault, detail),
        };
        if alive && fault != Fault::WrongAnswer {
            return Verdict::Busy { detail };
        }
        if self.policy.mode != Mode::Once && !self.memory.vouches_for(fault, &report.model) {
            return Verdict::Blind { why: Blindness::NeverPassed, detail };
        }
        let excuse = if orders_changed || self.holds.in_force(now).is_some() {
            Excuse::Orders
        } else if self.asleep {
            Excuse::Asleep
        } else if self.grace_at(started).is_some() {
            Excuse::Grace
        } else {
            self.streak.time(started, report.took);
            let (count, of) = self.streak.add(fault, &detail, self.traffic.has_counters(), &self.policy);
            return Verdict::Failed { fault, detail, count, of };
        };
        Verdict::Excused { fault, detail, excuse }
    }
}
