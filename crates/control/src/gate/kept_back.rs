//! A node that has not passed, and has no card to condemn: it is tested again, repaired, or in the end replaced.

use super::intents::{Intent, Setback};

use std::time::Duration;

use wattchdog_health::ladder::Next;
use wattchdog_health::{Phase, Property, Verdict};
use wattchdog_text::display::excerpt;
use wattchdog_text::duration::show;

use super::controls::{Failure, Stage};
use super::failures::KeptBackFailure;
use super::ladder::Delay;
use super::policy::back_off;
use super::test_run::{Blame, NodeTestRun, PhaseResult, Trouble};
use super::verdicts::LONGEST_REASON;
use super::{Cause, Gate, Gpu, Kind, Outcome, Transition, Uid};
use crate::RefusalCode;

impl Gate {
    pub(super) fn keep_back(&mut self, uid: &Uid, mut trouble: Trouble) {
        let entry = &self.entries[uid];
        if entry.record.is_gone() {
            self.enter(uid, Transition::TestVoided);
            return;
        }
        if entry.is_in_routine_check() {
            return self.end_routine_check(uid, PhaseResult::Trouble(trouble));
        }
        // A retest that we cannot run says nothing against a node that has just passed its cheap phases.
        let is_past_cheap_phases = self
            .test_run(uid)
            .is_some_and(|run| self.policy.checks[run.step].needs_idle);
        if trouble.cause == Cause::NoCommand && is_past_cheap_phases && entry.record.may_give_way()
        {
            let why = if self.is_giving_way(uid) {
                "work is waiting"
            } else {
                &trouble.reason
            };
            return self.give_way(uid, why);
        }
        let is_new_cause = entry.record.cause.as_ref() != Some(&trouble.cause);
        trouble.reason = self.reason_with_missing_cards(uid, &trouble);
        let time_left = self.note_attempt(uid, &trouble);
        let pause = back_off(self.policy.retry, self.entries[uid].record.attempts);
        self.act_on(
            uid,
            Intent::KeepBack(Setback {
                trouble,
                is_new_cause,
                time_left,
                pause,
            }),
        );
    }

    /// Plans what comes next for the node: a remedy, another test, or its replacement.
    pub(super) fn plan_after_setback(&mut self, uid: &Uid, setback: Setback) {
        let Setback {
            trouble,
            is_new_cause,
            time_left,
            pause,
        } = setback;
        self.record_sightings(uid, &trouble, is_new_cause);
        let blamed = self
            .test_run(uid)
            .map(NodeTestRun::blamed)
            .unwrap_or_default();
        let is_overdue = time_left.is_zero();
        let plan = self
            .test_run(uid)
            .and_then(|test_run| test_run.repair.clone());
        self.edit(uid).repair.next = plan.as_ref().map(|plan| plan.next);
        if self.needs_drain(uid, &trouble, plan.as_deref()) {
            self.end_test(uid, Transition::NeedsDrain, &trouble, is_overdue);
            return self.set_outcome(uid, None);
        }
        if let Some(plan) = &plan
            && let Some(transition) = self.remedy_transition(plan)
        {
            self.end_test(uid, transition, &trouble, is_overdue);
            self.count_trouble(uid, &trouble, Outcome::Unsure);
            return self.plan_remedy(uid, plan.fault.clone());
        }
        // When the remedies have run out, there is nothing to wait for.
        let has_had_its_time = match plan.as_deref() {
            Some(plan) if plan.delay.is_some() => false,
            Some(plan) if plan.next == Next::GiveUp => true,
            _ => is_overdue,
        };

        let is_of_group = trouble.blame == Blame::Ours && self.is_in_group_check(uid);
        self.end_test(uid, Transition::KeptBack, &trouble, is_overdue);
        let has_failed = match trouble.blame {
            Blame::Test => true,
            Blame::Unknown => has_had_its_time,
            Blame::Ours => false,
        };
        let outcome = if has_failed {
            Outcome::Failed
        } else if is_of_group {
            Outcome::Passed
        } else {
            Outcome::Unsure
        };
        self.count_trouble(uid, &trouble, outcome);
        // The deadline is met with a fresh test, so that no node is replaced on an old result.
        self.rest(
            uid,
            if is_overdue {
                pause
            } else {
                pause.min(time_left)
            },
        );
        if let Some(Delay::Shared) = plan.and_then(|plan| plan.delay) {
            self.show_shared_fault(uid);
        }
        if !has_failed {
            if trouble.blame == Blame::Ours {
                self.controls.forget(uid);
            }
            return;
        }
        // A node is replaced only if `replace` is set, and it fails after its deadline as it did the time before.
        // A cause that is new may be one lost answer from a node that has just been mended.
        let is_to_be_replaced = self.policy.replace && has_had_its_time && !is_new_cause;
        self.failures.kept_back.push(KeptBackFailure {
            uid: uid.clone(),
            is_to_be_replaced,
        });
        if is_to_be_replaced {
            self.prepare_replacement(uid, trouble.cause, &blamed);
        }
    }

    fn reason_with_missing_cards(&self, uid: &Uid, trouble: &Trouble) -> String {
        let mut reason = trouble.reason.clone();
        let missing = Vec::from_iter(self.missing_cards(uid).into_iter().map(Gpu::name));
        if trouble.verdict == Verdict::Lost && !missing.is_empty() {
            reason += &format!("; missing: {}", missing.join(", "));
        }
        excerpt(&reason, LONGEST_REASON)
    }

    /// Adds this test to the node's record. Returns the time that is left until its deadline.
    fn note_attempt(&mut self, uid: &Uid, trouble: &Trouble) -> Duration {
        let now = self.now;
        let findings = self
            .test_run(uid)
            .map(NodeTestRun::finding_ids)
            .unwrap_or_default();
        let record = self.edit(uid);
        record.note_problem(now, &trouble.cause, &trouble.reason, trouble.verdict);
        record.attempts += 1;
        if !findings.is_empty() {
            record.findings = findings;
        }
        // A wrong profile gives such findings too, and its mending calls for no load test.
        let may_be_profile = (trouble.verdict == Verdict::Config || trouble.is_short_of_profile())
            && record.flags.failed_in_service
            && record.phase.is_some_and(Phase::is_cheap);
        if trouble.blame == Blame::Test && !may_be_profile {
            record.flags.may_skip_tests = false;
        }
        if trouble.blame == Blame::Test && !trouble.cause.is(Property::MayBeShared) {
            record.repair.is_shared = false;
        }
        // The time for which it could not be tested is not held against it.
        if record.flags.is_blameless && trouble.blame != Blame::Ours {
            record.kept_since = None;
        }
        record.flags.is_blameless = trouble.blame == Blame::Ours;
        let kept_for = now.since(*record.kept_since.get_or_insert(now));
        self.policy.deadline.saturating_sub(kept_for)
    }

    /// Tells the ledger of a fault. Strikes are counted by boots, so the same fault is told again in each.
    fn record_sightings(&mut self, uid: &Uid, trouble: &Trouble, is_new_cause: bool) {
        let boot = self.place(uid).boot;
        if trouble.verdict > Verdict::Inconclusive
            && (is_new_cause || boot != self.entries[uid].recorded_boot)
        {
            self.write_down(uid, self.sightings(uid));
            self.entry(uid).recorded_boot = boot;
        }
    }

    /// Moves the node on, and says whatever is new about it.
    fn end_test(&mut self, uid: &Uid, transition: Transition, trouble: &Trouble, is_overdue: bool) {
        let Trouble { cause, reason, .. } = trouble;
        let output = self.test_run(uid).and_then(NodeTestRun::tail);
        let record = self.enter(uid, transition);
        let is_new_cause = record.cause.as_ref() != Some(cause);
        let was_overdue = record.flags.is_overdue;
        record.cause = Some(cause.clone());
        record.reason = reason.clone();

        record.flags.is_overdue = is_overdue;
        if !record.flags.is_suspended {
            record.condemned_at = None;
        }
        if is_new_cause {
            self.emit(uid, Kind::KeptBack, format!("kept back: {reason}"))
                .output = output;
        }
        if is_overdue && !was_overdue {
            let message = format!(
                "still kept back after {}: {reason}",
                show(self.policy.deadline)
            );
            self.emit(uid, Kind::Overdue, message);
        }
    }

    /// Gives the breaker this outcome, if the trouble says anything of our tests.
    fn count_trouble(&mut self, uid: &Uid, trouble: &Trouble, outcome: Outcome) {
        let flags = self.entries[uid].record.flags;
        // What happened to a node at work is no test's doing, and only the unlucky are tainted again.
        let is_passive = flags.has_served && trouble.cause.is(Property::Passive);
        let is_only_busy = trouble.cause == Cause::InUse;
        let counts =
            !flags.is_upheld && !is_passive && !is_only_busy && self.counts_toward_breaker(uid);
        self.set_outcome(uid, counts.then_some(outcome));
    }

    fn prepare_replacement(&mut self, uid: &Uid, cause: Cause, blamed: &[Gpu]) {
        let record = self.edit(uid);
        if !record.flags.is_suspended {
            for gpu in &mut record.gpus {
                gpu.fault = blamed
                    .iter()
                    .find(|card| card.is(gpu))
                    .and_then(|card| card.fault.clone());
            }
        }
        let was_waiting = self.controls.stage(uid) == Some(Stage::NoControl);
        self.ask_for_control(uid, Failure::Overdue(cause));
        match self.control_stage(uid) {
            Stage::Confirmed => {}
            Stage::Retest(_) => self.rest(uid, Duration::ZERO),
            Stage::NoControl => {
                let refusal = RefusalCode::NoControl
                    .with_text(format!("not terminated: {}", self.waiting_for_control(uid)));
                if was_waiting {
                    self.edit(uid).refusal = Some(refusal);
                } else {
                    self.show_refusal(uid, refusal);
                }
            }
        }
    }
}
