//! Whether a node needs a person, and which alert says so.

use std::time::Duration;

use jiff::Timestamp;
use strum::{EnumString, IntoStaticStr};
use wattchdog_health::Verdict;

use super::{NodeRecord, NodeState, TerminationReason};

/// Most nodes that give no verdict are only slow to boot.
const UNVERIFIED_AFTER: Duration = Duration::from_secs(300);
/// For how long an alert tells of a node that is no more.
const TELL_FOR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(const_into_str)]
pub enum AlertKind {
    #[strum(serialize = "GpuFault")]
    Fault,
    #[strum(serialize = "GpuCondemned")]
    Condemned,
    #[strum(serialize = "NodeTerminated")]
    Terminated,
    AgentGone,
    #[strum(serialize = "NodeStranded")]
    Stranded,
    /// Its checks give no verdict.
    #[strum(serialize = "NodeUnverified")]
    Unverified,
}

/// An alert fires between two times. `None` is no bound.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeAlert {
    pub kind: AlertKind,
    pub from: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl NodeRecord {
    pub fn needs_a_person(&self) -> bool {
        let is_retesting = matches!(self.state, NodeState::Waiting | NodeState::Testing)
            && (self.attempts > 0 || self.has_fault());
        matches!(
            self.state,
            NodeState::KeptBack
                | NodeState::Failed
                | NodeState::WouldKeepBack
                | NodeState::WouldTerminate
        ) || self.refusal.is_some()
            || is_retesting
            || self.is_stranded()
            || self.has_lost_its_agent()
    }

    fn has_fault(&self) -> bool {
        self.problem
            .as_ref()
            .is_some_and(|problem| problem.verdict > Verdict::Inconclusive)
    }

    /// An agent goes with a node that is being removed.
    pub fn has_lost_its_agent(&self) -> bool {
        self.flags.is_agent_gone && !self.is_leaving()
    }

    /// A node has one alert at a time, for the worst that there is to say.
    pub fn alert(&self) -> Option<NodeAlert> {
        let lasting = |kind| {
            Some(NodeAlert {
                kind,
                from: None,
                until: None,
            })
        };
        let passing = |kind| {
            Some(NodeAlert {
                kind,
                from: None,
                until: Some(self.since.wall_after(TELL_FOR)),
            })
        };
        let is_condemned = matches!(
            self.state,
            NodeState::Draining(Some(_))
                | NodeState::Rejected(_)
                | NodeState::Quarantined(_)
                | NodeState::Terminating { .. }
        ) && self.state.termination_reason() != Some(TerminationReason::Overdue);
        match self.state {
            NodeState::Terminated(_) if self.refusal.is_some() && !self.is_gone() => {
                lasting(AlertKind::Terminated)
            }
            NodeState::Terminated(_) => passing(AlertKind::Terminated),
            _ if self.is_stranded() => lasting(AlertKind::Stranded),
            _ if self.state.is_shutting_down() => lasting(AlertKind::Terminated),
            _ if self.is_gone() && is_condemned => passing(AlertKind::Condemned),
            NodeState::Failed if self.is_gone() => passing(AlertKind::Fault),
            _ if self.is_gone() => None,
            _ if is_condemned => lasting(AlertKind::Condemned),
            // An operator has it in hand.
            NodeState::Held => None,
            NodeState::Failed | NodeState::WouldTerminate => lasting(AlertKind::Fault),
            _ if self.has_fault() => lasting(AlertKind::Fault),
            _ if self.has_lost_its_agent() => lasting(AlertKind::AgentGone),
            // It has the taint, and the gate only reports.
            NodeState::Waiting | NodeState::Testing | NodeState::WouldAdmit
                if self.refusal.is_some() && self.problem.is_none() =>
            {
                lasting(AlertKind::Stranded)
            }
            _ if self.needs_a_person() || self.state.termination_reason().is_some() => {
                let from = self.troubled_since().wall_after(UNVERIFIED_AFTER);
                Some(NodeAlert {
                    kind: AlertKind::Unverified,
                    from: Some(from),
                    until: None,
                })
            }
            _ => None,
        }
    }
}
