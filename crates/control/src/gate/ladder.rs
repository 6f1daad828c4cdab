//! Finds out whether a failed test calls for a repair, and which step of [`ladder`] is due.

use std::time::Duration;

use wattchdog_health::ladder::{self, Fault, Next, RemedyKind};
use wattchdog_health::ledger::{Batch, Event};
use wattchdog_health::{GpuUuid, Property, RuleId, Verdict};

use super::test_run::{Blame, Trouble};
use super::{Cause, Gate, Gpu, Transition, Uid};
use crate::RefusalCode;

/// So many nodes whose links fail within `TOGETHER` point at a switch.
pub(crate) const SHARED_BY: usize = 3;
const TOGETHER: Duration = Duration::from_mins(10);
/// A link's repair waits this many times `retry`, so that the other agents have had their say.
const RETRIES_FOR_NEIGHBOURS: u32 = 3;
/// After a remedy, links have this many times `retry` to train.
const RETRIES_TO_TRAIN: u32 = 30;
/// Another monitor takes a while to see that a remedy has worked.
const MONITORS_LAG: Duration = Duration::from_mins(5);

#[derive(Clone)]
pub(super) struct RepairPlan {
    pub fault: Fault,
    pub next: Next,
    pub delay: Option<Delay>,
}

/// Why nothing is done about a fault just now.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Delay {
    /// More evidence is on its way.
    TooEarly,
    /// Several nodes lost a link together.
    Shared,
}

/// The worst of what a remedy may mend.
pub(super) struct RepairCause {
    cause: Cause,
    verdict: Verdict,
    reason: String,
}

impl Gate {
    /// A lost card can stop a test at its first phase, so what the node's agent has logged counts too.
    pub(super) fn repair_cause(&self, uid: &Uid, trouble: &Trouble) -> Option<RepairCause> {
        let record = &self.entries[uid].record;
        let test_run = self.test_run(uid)?;
        if test_run.is_routine || trouble.blame == Blame::Ours {
            return None;
        }
        let listed = test_run.listed();
        let had_more_cards = listed < record.gpus.len() || self.peers.has_more_gpus(uid, listed);
        let has_long_hung = trouble.cause == Cause::Rule(RuleId::DriverHung)
            && record.flags.has_served
            && record.flags.is_overdue;
        let verdict = match trouble.verdict {
            // A wrong profile gives every node too few cards.
            _ if trouble.is_short_of_profile() && !had_more_cards => Verdict::Inconclusive,
            _ if has_long_hung => Verdict::Reboot,
            verdict => verdict,
        };
        let tested = RepairCause {
            cause: trouble.cause.clone(),
            verdict,
            reason: trouble.reason.clone(),
        };
        let logged = self.fault(uid).map(|concern| RepairCause {
            cause: concern.cause,
            verdict: concern.verdict,
            reason: concern.reason,
        });
        let causes = logged.into_iter().chain([tested]);
        causes
            .filter(|cause| cause.verdict.is_strike())
            .max_by_key(|cause| cause.verdict)
    }

    /// Ends a test that did not pass, once the ledger's `history` of `gpus` is known.
    pub(super) fn climb(
        &mut self,
        uid: &Uid,
        trouble: Trouble,
        mut gpus: Vec<Gpu>,
        sightings: Batch,
        history: &[Event],
    ) {
        let Some(RepairCause {
            cause,
            verdict,
            reason,
        }) = self.repair_cause(uid, &trouble)
        else {
            return self.keep_back(uid, trouble);
        };
        let findings = self
            .test_run(uid)
            .map(|test_run| test_run.all_findings())
            .unwrap_or_default();
        let fault = Fault::new(
            verdict,
            reason,
            self.cards_at_fault(uid, &cause, verdict, &sightings),
            &findings,
        );
        let since = self
            .now
            .wall
            .checked_sub(self.policy.repair.probation)
            .unwrap_or(jiff::Timestamp::MIN);
        let last = self.entries[uid].record.repair.step.as_deref();
        let fault = fault.with_ports(&self.signals(uid).signs, last);
        // The ledger's answer may be for a whole batch.
        let is_ours = |event: &&Event| {
            gpus.iter()
                .any(|gpu| gpu.uuid.is_some() && gpu.uuid == event.uuid)
        };
        let history = Vec::from_iter(history.iter().filter(is_ours).cloned());
        let next = match ladder::next(&fault, last, &history, since) {
            // Another monitor's condition may simply not have been cleared.
            Next::GiveUp if matches!(cause, Cause::Rule(RuleId::Condition(_))) => Next::Stuck,
            next => next,
        };
        if next == Next::GiveUp && self.policy.ledger.strikes > 0 {
            for gpu in gpus
                .iter_mut()
                .filter(|gpu| gpu.uuid.is_some() && gpu.uuid.as_ref() == fault.only_gpu())
            {
                gpu.fault = Some(format!("a reboot has not mended it: {}", fault.reason));
            }
            if gpus.iter().any(|gpu| gpu.fault.is_some()) {
                return self.fail_cards(
                    uid,
                    Cause::Rule(RuleId::LedgerUnrepaired),
                    gpus,
                    sightings,
                    None,
                );
            }
        }
        let delay = self.delay(uid, &cause);
        if let Some(test_run) = &mut self.entry(uid).test_run {
            test_run.repair = Some(Box::new(RepairPlan { fault, next, delay }));
        }
        self.keep_back(uid, trouble);
    }

    fn cards_at_fault(
        &self,
        uid: &Uid,
        cause: &Cause,
        verdict: Verdict,
        sightings: &Batch,
    ) -> Vec<GpuUuid> {
        let record = &self.entries[uid].record;
        let struck = sightings.events.iter().filter(|event| event.strike);
        let struck = Vec::from_iter(struck.filter_map(|event| event.uuid.clone()));
        let Some(last) = record.repair.step.as_ref().filter(|_| struck.is_empty()) else {
            return struck;
        };
        if cause
            .rule()
            .is_some_and(|rule| self.is_old_condition(uid, rule))
        {
            return last.fault.gpus.clone();
        }
        if verdict != Verdict::Lost {
            return Vec::new();
        }
        // After a reboot, nothing may name the card that the reboot was for. It is then only missing.
        let missing = self.missing_cards(uid);
        let is_missing = |uuid: &&GpuUuid| {
            record.gpus.len() == 1 || missing.iter().any(|gpu| gpu.uuid.as_ref() == Some(uuid))
        };
        last.fault.gpus.iter().filter(is_missing).cloned().collect()
    }

    fn delay(&self, uid: &Uid, cause: &Cause) -> Option<Delay> {
        let record = &self.entries[uid].record;
        if matches!(cause, Cause::Rule(RuleId::Condition(_))) {
            let last = record.repair.step.as_ref()?;
            return (self.now.wall < last.began + MONITORS_LAG).then_some(Delay::TooEarly);
        }
        if !cause.is(Property::MayBeShared) {
            return None;
        }
        if record.repair.is_shared {
            return Some(Delay::Shared);
        }
        if record.repair.step.is_some() {
            let is_training = record.kept_since.is_none_or(|since| {
                self.now.since(since) < self.policy.retry.saturating_mul(RETRIES_TO_TRAIN)
            });
            return is_training.then_some(Delay::TooEarly);
        }
        let since = record
            .problem
            .as_ref()
            .map_or(self.now, |problem| problem.since);
        let problems = self
            .entries
            .values()
            .filter_map(|entry| entry.record.problem.as_ref());
        let together = problems.filter(|other| {
            other.cause.is(Property::MayBeShared)
                && other.since.since(since).max(since.since(other.since)) <= TOGETHER
        });
        match together.count() {
            SHARED_BY.. => Some(Delay::Shared),
            _ if self.now.since(since)
                < self.policy.retry.saturating_mul(RETRIES_FOR_NEIGHBOURS) =>
            {
                Some(Delay::TooEarly)
            }
            _ => None,
        }
    }

    /// The way into the remedy that is due, if one is and we have the means.
    pub(super) fn remedy_transition(&self, plan: &RepairPlan) -> Option<Transition> {
        match plan.next {
            _ if plan.delay.is_some() || self.policy.repair.remedy.is_none() => None,
            Next::Remedy(RemedyKind::Reset) => Some(Transition::NeedsReset),
            Next::Remedy(RemedyKind::Reboot) => Some(Transition::NeedsReboot),
            Next::GiveUp | Next::Stuck => None,
        }
    }

    /// It is said once for each node, and shown after each of its tests.
    pub(super) fn show_shared_fault(&mut self, uid: &Uid) {
        let refusal = RefusalCode::SharedFault.with_text(
            "not repaired: several nodes lost a link together, which points at a switch",
        );
        if std::mem::replace(&mut self.edit(uid).repair.is_shared, true) {
            self.edit(uid).refusal = Some(refusal);
        } else {
            self.show_refusal(uid, refusal);
        }
    }
}
