//! Decides when a failure is believed, so that its card may be condemned or its node replaced.
//!
//! A failure is believed when both of these hold:
//!
//! 1. A control has shown that the test works. See [`super::controls`].
//! 2. The [`super::breaker`] has not tripped, and no test that is still open could trip it. Failures finish sooner
//!    than passes, so a card that failed in a batch run also waits for that run to end.

use std::collections::BTreeMap;

use wattchdog_health::Phase;

use super::breaker::{BreakerStatus, Prospect};
use super::controls::Stage;
use super::{Entry, Gate, NOW, NodeRecord, NodeState, Outcome, RequestId, Transition, Uid, Work};
use crate::RefusalCode;

const WAITS_FOR_NEIGHBOURS: &str = "it waits for the results of the nodes tested at the same time, which could still trip the breaker";

/// Failures that are neither believed nor dropped yet.
#[derive(Default)]
pub(super) struct OpenFailures {
    pub cards: BTreeMap<Uid, FailedCard>,
    /// Each is weighed once, in the next step.
    pub kept_back: Vec<KeptBackFailure>,
}

#[derive(Clone, Copy)]
pub(super) struct FailedCard {
    /// The one that it failed in.
    batch_run: Option<RequestId>,
    /// The breaker's latest start when it failed.
    horizon: i64,
}

/// A node has failed its test and is kept back, since no card can be condemned for that.
pub(super) struct KeptBackFailure {
    pub uid: Uid,
    /// It is past its deadline, and the config says to replace such nodes.
    pub is_to_be_replaced: bool,
}

impl NodeRecord {
    fn may_yet_fail(&self) -> bool {
        self.is_undecided() && !self.flags.is_overdue
    }
}

impl Gate {
    /// One of the node's cards has failed, and waits for [`Gate::settle_failures`].
    pub(super) fn open_failure(&mut self, uid: &Uid, batch_run: Option<RequestId>) {
        self.entry(uid).work = Work::Queued;
        let horizon = self.breaker.latest();
        self.failures
            .cards
            .insert(uid.clone(), FailedCard { batch_run, horizon });
    }

    pub(super) fn settle_failures(&mut self) {
        for failure in std::mem::take(&mut self.failures.kept_back) {
            self.settle_kept_back(failure);
        }
        for (uid, failure) in self.failures.cards.clone() {
            if !failure
                .batch_run
                .is_some_and(|id| self.scheduler.is_running(id))
            {
                self.settle_failed_card(&uid, failure.horizon);
            }
        }
    }

    /// `may_fail` says which of the nodes that have not failed still could.
    fn breaker_status(
        &self,
        uid: &Uid,
        horizon: i64,
        may_fail: impl Fn(&NodeRecord) -> bool,
    ) -> BreakerStatus {
        // A failure that an operator has upheld has no place.
        let Some((place, _)) = self.entries[uid].record.trial else {
            return BreakerStatus::CannotTrip;
        };
        self.breaker.status(place, horizon, |other| {
            let other = &self.entries[other].record;
            if other.outcome() == Some(Outcome::Failed) {
                Prospect::Failed
            } else if may_fail(other) {
                Prospect::MayFail
            } else {
                Prospect::WillNotFail
            }
        })
    }

    fn settle_kept_back(&mut self, failure: KeptBackFailure) {
        let uid = &failure.uid;
        let status = self.breaker_status(uid, self.breaker.latest(), NodeRecord::may_yet_fail);
        if let BreakerStatus::Tripped(windows) = &status {
            self.trip(windows);
        }
        let is_due = failure.is_to_be_replaced
            && self.control_stage(uid) == Stage::Confirmed
            && self.entries[uid].record.state == NodeState::KeptBack;
        if !is_due {
            return;
        }
        if let BreakerStatus::CannotTrip = status {
            self.enter(uid, Transition::Overdue);
        } else if !self.breaker.is_tripped() {
            let text = format!("not terminated: {WAITS_FOR_NEIGHBOURS}");
            self.show_refusal(uid, RefusalCode::Neighbours.with_text(text));
        }
    }

    fn settle_failed_card(&mut self, uid: &Uid, horizon: i64) {
        let phase = self.entries[uid].record.phase;
        let status = self.breaker_status(uid, horizon, |other| match other.outcome() {
            Some(Outcome::Pending) => other.phase <= phase,
            // Its answer may only have been lost, and its next test may fail like this one.
            Some(Outcome::Unsure) => other.may_yet_fail(),
            _ => false,
        });
        if let BreakerStatus::Tripped(windows) = &status {
            self.trip(windows);
        }
        if self.breaker.is_tripped() {
            self.failures.cards.remove(uid);
            return self.refuse_for_breaker(uid);
        }

        let Entry { record, batch, .. } = &self.entries[uid];
        let is_batch_pending = self
            .scheduler
            .is_in_phase(*batch, phase.unwrap_or(Phase::Identity));
        match self.control_stage(uid) {
            Stage::Confirmed if matches!(status, BreakerStatus::CannotTrip) => {
                self.failures.cards.remove(uid);
                self.request_action(uid, None);
            }
            Stage::Confirmed => {
                let text = format!("not condemned: {WAITS_FOR_NEIGHBOURS}");
                self.show_refusal(uid, RefusalCode::Neighbours.with_text(text));
            }
            Stage::Retest(_) if is_batch_pending => {}
            // It cannot be tested again. The ledger has the failure as a sighting, with its evidence.
            _ if record.is_gone() && !is_batch_pending => {
                self.controls.forget(uid);
                self.failures.cards.remove(uid);
                self.entry(uid).work = NOW;
            }
            Stage::Retest(_) => self.retest_after_control(uid),
            Stage::NoControl => {
                let text = format!("not condemned: {}", self.waiting_for_control(uid));
                self.show_refusal(uid, RefusalCode::NoControl.with_text(text));
            }
        }
    }
}
