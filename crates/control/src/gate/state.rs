//! A node's states, and every move between them. `docs/architecture.md` draws this table.

use strum::{EnumDiscriminants, EnumString, IntoStaticStr, VariantArray};

use wattchdog_health::ladder::RemedyKind;

use super::TerminationReason;

#[derive(Clone, Copy, Debug, PartialEq, EnumDiscriminants)]
#[strum_discriminants(
    name(State),
    doc = "The name of a [`NodeState`], as it is stored and shown.",
    derive(PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray),
    strum(serialize_all = "snake_case", const_into_str)
)]
pub enum NodeState {
    /// It has never had the taint. This is not stored.
    Outside,
    Waiting,
    Testing,
    /// Its taint is about to go.
    Passed,
    Admitted,
    /// In service without a pass: someone else took the taint off, or it was there before the gate.
    Released {
        /// It had a failed or condemned card. The gate leaves the taint off for a day.
        is_unfit: bool,
    },
    /// It will be tested again.
    KeptBack,
    /// By an operator, until another order.
    Held,
    /// Its pods are being moved off. It is then terminated for this reason, or else tested again.
    Draining(Option<TerminationReason>),
    /// The remedy is due or running, or the gate waits to see that it has happened.
    Remedy(RemedyKind),
    /// A card failed, and is not condemned yet.
    Failed,
    /// It is to be terminated.
    Rejected(TerminationReason),
    /// Rejected, and left running until its replacement has come.
    Quarantined(TerminationReason),
    Terminating {
        reason: TerminationReason,
        /// The provider has accepted the call, or the Node left meanwhile. Either way, the provider is only
        /// asked whether the instance has gone.
        is_shutting_down: bool,
    },
    Terminated(TerminationReason),
    WouldAdmit,
    WouldKeepBack,
    WouldTerminate,
}

/// What has happened to a node. Its state changes by one of these, and in no other way.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Transition {
    /// It has the gate's taint. Without `enforce`, having GPUs is enough.
    Arrived,
    /// It was in service before the gate saw it, and there is now something to store of it.
    FoundInService,
    /// A node that was never tested has passed a routine check.
    PassedInService,

    TestStarted,
    /// Its test, or the result, no longer counts: the gate has restarted, or the node left for a while.
    TestVoided,
    TestPassed,
    /// It passed the test that it had failed, and must do so once more.
    PassedOnce,
    /// Our untainting has arrived.
    Untainted,

    /// It did not pass, and no card is to be condemned.
    KeptBack,
    /// It has work, and a fault that cannot be repaired under that.
    NeedsDrain,
    /// Its last pod has gone.
    Drained,
    NeedsReset,
    NeedsReboot,
    RemedyEnded,
    /// The authority or an inspection has refused a remedy or a replacement, so its tests go on meanwhile.
    ActionRefused,

    CardFailed,
    /// The test has passed on another node, so this one is tested again.
    ControlPassed,
    /// The ledger has the condemnation of its card, or may have it after a crash.
    CardCondemned,
    /// It came with a card that the ledger condemns.
    CameBack,
    /// It is still kept back after the deadline, and the config says to replace it.
    Overdue,

    /// The provider has been told of the fault, or could not be.
    Reported,
    AwaitsReplacement,
    /// Its replacement has come, or the wait for one is over.
    WaitEnded,
    TerminationGranted,
    /// The provider has accepted the call, or the Node has left the cluster.
    ShutdownBegan,
    InstanceGone,
    /// Its instance is still there long after the call, or the provider has never known it.
    Unconfirmed,

    /// It is to be tested as if it were new: for a fault in service, a reboot or an operator's order.
    StartOver,
    HeldByHand,
    AdmittedByHand,
    /// Someone else took its taint off.
    UntaintedByOther,
    /// The same, while it had a failed or condemned card.
    UntaintedWhileUnfit,

    // Without `enforce`, a test ends in one of these.
    WouldAdmit,
    WouldKeepBack,
    WouldTerminate,
}

impl NodeState {
    /// The one function that gives a node its next state. `None` if this cannot happen in this state.
    #[rustfmt::skip]
    pub fn after(self, transition: Transition) -> Option<Self> {
        use NodeState::*;
        use Transition as On;
        Some(match (transition, self) {
            (On::Arrived, Outside) => Waiting,
            (On::FoundInService, Outside) => Released { is_unfit: false },
            (On::PassedInService, Outside | Released { .. }) => Admitted,

            (On::TestStarted, Waiting | KeptBack) => Testing,
            (On::TestVoided, Waiting | Testing | Passed | Remedy(_) | Rejected(_)) => Waiting,
            (On::TestPassed, Testing) => Passed,
            (On::PassedOnce, Testing) => Waiting,
            (On::Untainted, Passed) => Admitted,

            // A duplicate GPU id also keeps back the other node, whose test may have ended.
            (On::KeptBack, Testing | Passed | Failed | Rejected(_) | Quarantined(_)) => KeptBack,
            (On::NeedsDrain, Testing | Remedy(_) | Rejected(TerminationReason::Overdue)) => Draining(None),
            (On::NeedsDrain, Rejected(reason)) => Draining(Some(reason)),
            (On::Drained, Draining(None)) => Waiting,
            (On::Drained, Draining(Some(reason))) => Rejected(reason),
            (On::NeedsReset, Testing) => Remedy(RemedyKind::Reset),
            (On::NeedsReboot, Testing) => Remedy(RemedyKind::Reboot),
            (On::RemedyEnded, Remedy(_)) => Waiting,
            (On::ActionRefused, Remedy(_) | Rejected(_) | Terminating { .. }) => KeptBack,

            // A node that leaves during its test is `Waiting`, and its output may still show a failed card.
            (On::CardFailed, Testing | Waiting) => Failed,
            (On::ControlPassed, Failed) => Waiting,

            // The three ways to a termination.
            (On::CardCondemned, Failed) => Rejected(TerminationReason::Failed),
            (On::CameBack, Testing) => Rejected(TerminationReason::Returner),
            (On::Overdue, KeptBack) => Rejected(TerminationReason::Overdue),

            (On::Reported, Rejected(reason)) => Rejected(reason),
            (On::AwaitsReplacement, Rejected(reason)) => Quarantined(reason),
            (On::WaitEnded, Quarantined(reason)) => Rejected(reason),
            (On::TerminationGranted, Rejected(reason)) => Terminating { reason, is_shutting_down: false },
            // A call to the provider that failed is granted anew.
            (On::TerminationGranted, Terminating { .. }) => self,
            (On::ShutdownBegan, Terminating { reason, .. }) => Terminating { reason, is_shutting_down: true },
            (On::InstanceGone, Terminating { reason, .. }) => Terminated(reason),
            (On::Unconfirmed, Terminating { reason, .. }) => Rejected(reason),

            (On::StartOver, _) => Waiting,
            (On::HeldByHand, _) => Held,
            (On::AdmittedByHand, _) => Passed,
            (On::UntaintedByOther, _) => Released { is_unfit: false },
            (On::UntaintedWhileUnfit, _) => Released { is_unfit: true },

            (On::WouldAdmit, Testing) => WouldAdmit,
            (On::WouldKeepBack, Testing) => WouldKeepBack,
            (On::WouldTerminate, Testing) => WouldTerminate,
            (On::TestStarted, WouldAdmit | WouldKeepBack | WouldTerminate) => Testing,

            _ => return None,
        })
    }

    pub fn name(self) -> State {
        self.into()
    }

    /// Why the node is terminated, or would be once its card is condemned.
    pub fn termination_reason(self) -> Option<TerminationReason> {
        match self {
            Self::Failed => Some(TerminationReason::Failed),
            Self::Draining(reason) => reason,
            Self::Rejected(reason)
            | Self::Quarantined(reason)
            | Self::Terminating { reason, .. }
            | Self::Terminated(reason) => Some(reason),
            _ => None,
        }
    }

    pub fn is_shutting_down(self) -> bool {
        matches!(
            self,
            Self::Terminating {
                is_shutting_down: true,
                ..
            }
        )
    }
}

/// Whether the gate's watch of the cluster shows a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Present,
    /// It had a taint of ours when it went, and is not known to have been deleted.
    MayBeStranded,
    /// It is known to be outside the selector, with a taint of ours.
    Stranded,
    /// The cluster, or our selector, no longer has it.
    Gone,
}
