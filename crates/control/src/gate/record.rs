//! What the gate keeps of a node across a restart.

use std::collections::BTreeMap;

use super::{Presence, Transition};
use jiff::Timestamp;
use strum::{EnumString, IntoStaticStr};
use wattchdog_health::history::Outage;
use wattchdog_health::ladder::{Next, Step};
use wattchdog_health::{GpuUuid, Phase, RuleId, Verdict};

use super::test_run::Skips;
use super::{Cause, NodeState};
use crate::node::{Gpu, Node, OurCondition, Target, TerminationReason};
use crate::{Moment, RefusalCode, ShownRefusal};

/// How a node counts towards the breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Outcome {
    Pending,
    Passed,
    /// Kept back with no test failed: most nodes that are still booting are.
    Unsure,
    Failed,
}

pub const STRANDED: &str =
    "it has left the selector with the gate's taint still on it, and the gate will not remove that";
pub const AGENT_GONE: &str = "its agent has stopped calling, so a fault would go unseen";

#[derive(Clone, Debug, PartialEq)]
pub struct NodeRecord {
    pub target: Target,
    /// The gate changes it only through `NodeRecord::apply`.
    pub state: NodeState,
    pub presence: Presence,
    pub since: Moment,
    /// The latest that was begun.
    pub phase: Option<Phase>,
    pub cause: Option<Cause>,
    pub reason: String,
    /// Why the next step is not being taken.
    pub refusal: Option<ShownRefusal>,
    /// The digest of the output that the ledger keeps.
    pub evidence: Option<String>,
    pub gpus: Vec<Gpu>,
    /// The cluster's id for the boot in which it was last tested, if it has one.
    pub boot: String,

    /// The time on the condemnations that we asked for.
    pub condemned_at: Option<Timestamp>,
    /// Its place in the order of starts.
    pub trial: Option<(i64, Outcome)>,
    pub kept_since: Option<Moment>,
    /// Tests that ended in its being kept back.
    pub attempts: u32,
    pub flags: Flags,
    pub cursor: Cursor,
    pub problem: Option<Problem>,
    /// The findings of the last test that it did not pass. If it is let in by hand, they stand accepted.
    pub findings: Vec<String>,
    pub repair: Repair,
    pub risk: Risk,
    /// The one that it is in, or that it ended in.
    pub outage: Option<Box<Outage>>,
    /// A GPU that we have tainted through DRA, or may have.
    pub tainted_gpu: Option<GpuUuid>,
}

/// How far a node's repair has come. It starts afresh when the node is back in service, or on an operator's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Repair {
    /// What the ladder called for after its last test.
    pub next: Option<Next>,
    pub step: Option<Box<Step>>,
    pub drain: DrainStage,
    /// Its reset has been granted, so the GPU Operator's pods are to stay off it until that ends.
    pub pauses_operator: bool,
    /// It lost a link together with other nodes. That holds while they come back one by one.
    pub is_shared: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum DrainStage {
    #[default]
    NotBegun,
    Begun(Moment),
    /// It was last seen without work.
    Done,
}

/// What decides when a node in service takes its load tests again.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Risk {
    /// When its latest outages began.
    pub faults: Vec<Timestamp>,
    pub probation_until: Option<Timestamp>,
    pub load_tested: Option<Timestamp>,
    /// A sign that calls for a load test, in words.
    pub suspicion: Option<String>,
}

/// What is wrong with a node. It lasts through every retry, until the node is fit for service.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub since: Moment,
    pub cause: Cause,
    pub reason: String,
    pub verdict: Verdict,
}

/// How much of what came unasked has been dealt with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cursor {
    /// Of its agent's report.
    pub serial: i64,
    pub boot: String,
    /// Kernel errors of that boot count from this line on.
    pub log_from: u64,
    /// The ids of other monitors' conditions, and of its agent's signs, that have been dealt with.
    pub waived: Vec<String>,
    /// For a log that a command prints: a boot, and the fingerprints of its errors that a reset has dealt with.
    pub cleared: (String, Vec<String>),
    /// By the id of each condition that stands, the boot in which it was first seen.
    pub first_boots: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Flags {
    /// It has been in service, so it may have work on it.
    pub has_served: bool,
    /// We are putting the taint back, so its absence releases nothing.
    pub owes_taint: bool,
    pub is_overdue: bool,
    /// It is kept back for something that is not its fault, such as the work that it runs.
    pub is_blameless: bool,
    /// It was taken out of service only because it was idle and due for a load test.
    pub is_idle_retest: bool,
    /// The provider has been told of the fault.
    pub is_reported: bool,
    /// The provider has shown that it has this instance, so if it no longer does, the instance has gone.
    pub is_known_to_provider: bool,
    pub is_suspended: bool,
    /// An operator has said that its failure is real, so the breaker counts it no more.
    pub is_upheld: bool,
    /// Its servers keep needing restores, and it has not been tested since.
    pub is_suspect: bool,
    pub is_draining: bool,
    /// It has only rebooted, or is suspect, so the cheap phases will do if its work is back already.
    pub may_skip_tests: bool,
    /// A card has failed, and has neither been condemned nor passed since. No order lets the node in.
    pub has_failed_card: bool,
    /// The test that it failed may have been broken, or its fault may come and go. One pass is too few.
    pub owes_second_pass: bool,
    /// It was taken out of service to show whether a test works.
    pub is_control: bool,
    /// It was taken out of service only to run in pairs: as a partner, or by an order.
    pub is_for_pairs: bool,
    /// It was taken out of service for a fault.
    pub failed_in_service: bool,

    pub is_agent_gone: bool,
}

impl NodeRecord {
    pub fn new(target: Target, now: Moment) -> Self {
        Self {
            target,
            state: NodeState::Outside,
            presence: Presence::Present,
            since: now,
            phase: None,
            cause: None,
            reason: String::new(),
            refusal: None,
            evidence: None,
            gpus: Vec::new(),
            boot: String::new(),

            condemned_at: None,
            trial: None,
            kept_since: None,
            attempts: 0,
            flags: Flags::default(),
            cursor: Cursor::default(),
            problem: None,
            findings: Vec::new(),
            repair: Repair::default(),
            risk: Risk::default(),
            outage: None,
            tainted_gpu: None,
        }
    }

    /// Tests and the storms fail on a move that cannot happen. A release build tests the node again, since a
    /// gate that stops admits no node.
    pub(super) fn apply(&mut self, transition: Transition) {
        let next = self.state.after(transition);
        debug_assert!(next.is_some(), "{transition} in the state {:?}", self.state);
        self.state = next.unwrap_or(NodeState::Waiting);
    }

    pub fn is_gone(&self) -> bool {
        self.presence != Presence::Present
    }

    pub fn is_stranded(&self) -> bool {
        self.presence == Presence::Stranded
    }

    pub(super) fn may_be_stranded(&self) -> bool {
        matches!(self.presence, Presence::MayBeStranded | Presence::Stranded)
    }

    /// A card has failed, and the node is tested again to confirm it.
    pub fn is_confirming_failure(&self) -> bool {
        matches!(self.state, NodeState::Waiting | NodeState::Testing)
            && self.attempts == 0
            && matches!(self.cause, Some(Cause::Rule(_)))
    }

    /// A test that gives no verdict does not hide the fault that an earlier one found.
    pub(super) fn note_problem(
        &mut self,
        now: Moment,
        cause: &Cause,
        reason: &str,
        verdict: Verdict,
    ) {
        let hides_fault = |known: &Problem| {
            known.verdict > Verdict::Inconclusive && verdict <= Verdict::Inconclusive
        };
        // The first report of a lost card, such as its Xid, says more than that it has gone.
        let is_same_loss =
            |known: &Problem| known.verdict == Verdict::Lost && verdict == Verdict::Lost;
        if !self
            .problem
            .as_ref()
            .is_some_and(|known| hides_fault(known) || is_same_loss(known))
        {
            let since = self.problem.as_ref().map_or(now, |known| known.since);
            self.problem = Some(Problem {
                since,
                cause: cause.clone(),
                reason: reason.into(),
                verdict,
            });
        }
    }

    /// It is in service again, or would be.
    pub(super) fn clear_problem(&mut self) {
        self.problem = None;
        self.flags.has_failed_card = false;
        self.flags.owes_second_pass = false;
        self.flags.is_control = false;
        self.flags.is_for_pairs = false;
        self.flags.failed_in_service = false;
    }

    /// When its problem began. For a node that has none, or has ended, when its state began.
    pub fn troubled_since(&self) -> Moment {
        match (&self.problem, self.state) {
            (_, NodeState::Held | NodeState::Terminating { .. } | NodeState::Terminated(_))
            | (None, _) => self.since,
            (Some(problem), _) => problem.since,
        }
    }

    /// How it counts toward the breaker, if it does.
    pub(super) fn outcome(&self) -> Option<Outcome> {
        self.trial.map(|(_, outcome)| outcome)
    }

    pub fn is_in_service(&self) -> bool {
        matches!(
            self.state,
            NodeState::Outside | NodeState::Admitted | NodeState::Released { .. }
        )
    }

    pub(super) fn skips(&self) -> Skips {
        // The gate itself took it out of service, so no other node is coming to take a check with it.
        let is_alone =
            self.flags.may_skip_tests || self.flags.is_control || self.flags.failed_in_service;
        Skips {
            diagnostics: self.flags.is_for_pairs && self.flags.may_skip_tests,
            groups: is_alone,
            pairs: is_alone && !self.flags.is_for_pairs && !self.was_blamed_in_pairs(),
        }
    }

    /// It was taken out of service for another node's sake, and nothing has gone against it.
    pub(super) fn is_only_a_partner(&self) -> bool {
        self.flags.is_for_pairs && self.flags.may_skip_tests && !self.is_by_hand()
    }

    pub(super) fn was_blamed_in_pairs(&self) -> bool {
        let rule = self
            .problem
            .as_ref()
            .and_then(|problem| problem.cause.rule());
        matches!(rule, Some(RuleId::PairsSlow | RuleId::PairsFailed))
    }

    /// Deleted, as far as the gate knows.
    pub fn has_left_the_cluster(&self) -> bool {
        self.is_gone() && !self.is_stranded()
    }

    pub fn faulty(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().filter(|gpu| gpu.fault.is_some())
    }

    /// A restore there would be wasted.
    pub fn is_leaving(&self) -> bool {
        self.flags.is_draining && !self.is_stranded()
            || matches!(
                self.state,
                NodeState::Terminating { .. } | NodeState::Terminated(_)
            )
    }

    pub fn is_undecided(&self) -> bool {
        matches!(
            self.state,
            NodeState::Waiting | NodeState::Testing | NodeState::KeptBack | NodeState::Remedy(_)
        )
    }

    pub fn is_refused_for(&self, code: RefusalCode) -> bool {
        self.refusal
            .as_ref()
            .is_some_and(|refusal| refusal.code == code)
    }

    /// Empty if it has none.
    pub fn cause_name(&self) -> String {
        self.cause.as_ref().map_or(String::new(), Cause::to_string)
    }

    pub fn is_by_hand(&self) -> bool {
        self.cause == Some(Cause::Operator)
    }

    /// Some providers put a new machine behind the old Node.
    pub fn has_rebooted(&self, node: &Node) -> bool {
        !self.boot.is_empty() && !node.boot.is_empty() && self.boot != node.boot
    }

    /// Whether its cards can be nowhere else.
    pub fn is_live(&self) -> bool {
        !self.is_gone()
            && !matches!(
                self.state,
                NodeState::Terminating { .. } | NodeState::Terminated(_)
            )
    }

    /// What its condition should say. `None` leaves it as it is.
    pub fn our_condition(&self) -> Option<OurCondition> {
        let mut condition = self.condition_of_state()?;
        if let Some(next_step) = self.next_step() {
            condition.message += &format!(". Next: {next_step}");
        }
        Some(condition)
    }

    fn condition_of_state(&self) -> Option<OurCondition> {
        let rejection = match self.state.termination_reason() {
            Some(TerminationReason::Returner) => "CondemnedGPU",
            Some(TerminationReason::Overdue) => "Overdue",
            _ => "HardwareFailed",
        };
        let (is_healthy, reason) = match self.state {
            NodeState::Admitted | NodeState::Released { .. } if self.refusal.is_some() => {
                let reason = if self.is_refused_for(RefusalCode::Unchecked) {
                    "Unchecked"
                } else {
                    "RecallDue"
                };
                return Some(OurCondition {
                    is_healthy: None,
                    reason: reason.into(),
                    message: self.refusal.clone()?.text,
                });
            }
            NodeState::Admitted | NodeState::Released { .. } if self.has_lost_its_agent() => {
                return Some(OurCondition {
                    is_healthy: None,
                    reason: "AgentGone".into(),
                    message: AGENT_GONE.into(),
                });
            }
            NodeState::Admitted if self.is_by_hand() => (Some(true), "AdmittedByHand"),
            NodeState::Admitted => (Some(true), "Passed"),
            NodeState::Released { .. } => (None, "Released"),
            NodeState::Held => (None, "HeldByHand"),
            NodeState::Draining(_) => (Some(false), "Draining"),
            NodeState::Remedy(_) => (Some(false), "Remedy"),
            NodeState::KeptBack => (
                Some(false),
                if self.flags.is_overdue {
                    "Overdue"
                } else {
                    "KeptBack"
                },
            ),
            NodeState::Failed
            | NodeState::Rejected(_)
            | NodeState::Quarantined(_)
            | NodeState::Terminating { .. } => (Some(false), rejection),
            NodeState::Terminated(_) => (Some(false), "Terminated"),
            _ => return None,
        };
        let refusal = self
            .refusal
            .as_ref()
            .map_or(String::new(), |why| format!("; {why}"));
        Some(OurCondition {
            is_healthy,
            reason: reason.into(),
            message: format!("{}{refusal}", self.reason),
        })
    }
}
