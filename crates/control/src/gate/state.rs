//! A node's states, and every move between them. `docs/architecture.md` draws this table.

use strum::{EnumString, IntoStaticStr, VariantArray};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum State {
    /// It has never had the taint. This is not stored.
    Outside,
    Waiting,
    Testing,
    /// Its taint is about to go.
    Passed,
    Admitted,
    /// Someone else took the taint off.
    Released,
    /// It will be tested again.
    KeptBack,
    /// By an operator, until another order.
    Held,
    Remedy,
    /// A card failed, and is not condemned yet.
    Failed,
    /// It is to be terminated.
    Rejected,
    /// Rejected, and left running until its replacement has come.
    Quarantined,
    Terminating,
    Terminated,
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
    NeedsRemedy,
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
    InstanceGone,
    /// Its instance is still there long after the call, or the provider has never known it.
    Unconfirmed,

    /// It is to be tested as if it were new: for a fault in service, a reboot or an operator's order.
    StartOver,
    HeldByHand,
    AdmittedByHand,
    /// Someone else took its taint off.
    UntaintedByOther,

    // Without `enforce`, a test ends in one of these.
    WouldAdmit,
    WouldKeepBack,
    WouldTerminate,
}

impl Transition {
    /// The states in which it can happen, and the state that it leads to.
    #[rustfmt::skip]
    pub fn route(self) -> (&'static [State], State) {
        use State::*;
        const ANY: &[State] = State::VARIANTS;
        match self {
            Self::Arrived => (&[Outside], Waiting),
            Self::FoundInService => (&[Outside], Released),
            Self::PassedInService => (&[Outside, Released], Admitted),

            Self::TestStarted => (&[Waiting, KeptBack, WouldAdmit, WouldKeepBack, WouldTerminate], Testing),
            Self::TestVoided => (&[Waiting, Testing, Passed, Remedy, Rejected], Waiting),
            Self::TestPassed => (&[Testing], Passed),
            Self::PassedOnce => (&[Testing], Waiting),
            Self::Untainted => (&[Passed], Admitted),

            // A duplicate GPU id also keeps back the other node, whose test may have ended.
            Self::KeptBack => (&[Testing, Passed, Failed, Rejected, Quarantined], KeptBack),
            Self::NeedsRemedy => (&[Testing], Remedy),
            Self::RemedyEnded => (&[Remedy], Waiting),
            Self::ActionRefused => (&[Remedy, Rejected, Terminating], KeptBack),

            // A node that leaves during its test is `Waiting`, and its output may still show a failed card.
            Self::CardFailed => (&[Testing, Waiting], Failed),
            Self::ControlPassed => (&[Failed], Waiting),
            Self::CardCondemned => (&[Failed], Rejected),
            Self::CameBack => (&[Testing], Rejected),
            Self::Overdue => (&[KeptBack], Rejected),

            Self::Reported => (&[Rejected], Rejected),
            Self::AwaitsReplacement => (&[Rejected], Quarantined),
            Self::WaitEnded => (&[Quarantined], Rejected),
            // A call to the provider that failed is granted anew.
            Self::TerminationGranted => (&[Rejected, Terminating], Terminating),
            Self::InstanceGone => (&[Terminating], Terminated),
            Self::Unconfirmed => (&[Terminating], Rejected),

            Self::StartOver => (ANY, Waiting),
            Self::HeldByHand => (ANY, Held),
            Self::AdmittedByHand => (ANY, Passed),
            Self::UntaintedByOther => (ANY, Released),

            Self::WouldAdmit => (&[Testing], WouldAdmit),
            Self::WouldKeepBack => (&[Testing], WouldKeepBack),
            Self::WouldTerminate => (&[Testing], WouldTerminate),
        }
    }
}

impl State {
    /// The one function that gives a node its next state. Tests and the storms fail on a move that the table
    /// lacks. A release build makes the move all the same, since a gate that stops admits no node.
    pub(super) fn after(self, transition: Transition) -> Self {
        let (sources, next) = transition.route();
        debug_assert!(
            sources.contains(&self),
            "{transition} in the state {self:?}"
        );
        next
    }
}
