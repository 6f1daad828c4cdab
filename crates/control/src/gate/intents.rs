//! What the gate means to do about a node whose test has ended. A gate that only reports stops here.

use std::time::Duration;

use wattchdog_health::ledger::Batch;

use super::test_run::Trouble;
use super::{Cause, Gate, RequestId, Uid};

pub(super) enum Intent {
    Admit {
        reason: String,
    },
    KeepBack(Setback),
    /// Terminate it, since the ledger condemns one of its cards.
    Reject {
        reason: String,
    },
    /// Condemn its failed cards, and then terminate it.
    Condemn(CardFailure),
}

/// A test that did not pass, and found no card to condemn.
pub(super) struct Setback {
    pub trouble: Trouble,
    pub is_new_cause: bool,
    /// Until the node's deadline.
    pub time_left: Duration,
    /// Before its next test.
    pub pause: Duration,
}

pub(super) struct CardFailure {
    pub cause: Cause,
    pub reason: String,
    /// For the ledger.
    pub findings: Batch,
    /// The run that the node shared with its batch.
    pub batch_run: Option<RequestId>,
}

impl Gate {
    /// Every test of a node that is out of service ends here, and a report-only gate's too.
    pub(super) fn act_on(&mut self, uid: &Uid, intent: Intent) {
        if !self.policy.enforce {
            return self.report_intent(uid, intent);
        }
        match intent {
            Intent::Admit { reason } => self.admit(uid, reason),
            Intent::KeepBack(setback) => self.plan_after_setback(uid, setback),
            Intent::Reject { reason } => self.reject(uid, reason),
            Intent::Condemn(failure) => self.open_condemnation(uid, failure),
        }
    }
}
