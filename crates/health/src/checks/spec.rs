//! One test, as data.

use std::fmt;
use std::time::Duration;

use super::Tool;
use crate::Phase;

/// A list of these is run in order, and is sorted by phase. A phase may have several.
#[derive(Clone, Debug, PartialEq)]
pub struct CheckSpec {
    /// A phase's usual test has the phase's name.
    pub name: String,
    pub phase: Phase,
    /// It takes all of a card, so someone's job would die of it.
    pub needs_idle: bool,
    /// `None` tests each node by itself.
    pub group: Option<Group>,
    pub runner: Runner,
    pub time_limit: Duration,
}

/// For a test that several nodes take together.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Group {
    pub grouping: Grouping,
    /// The least that nccl-tests must show, in GB/s.
    pub bus_bandwidth: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grouping {
    /// So many take it once, and have one result.
    Together(usize),
    /// In rounds of pairs, which name the slow node. A pair is slow if it is behind the others by this share.
    Pairs { threshold: f64 },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Runner {
    /// Our own reading of the machine: in this process for `check`, and by the node's agent for the gate.
    Collector,
    /// Through `sh -c`.
    Command { command: String, tool: Tool },
    /// A Kubernetes Job on each node.
    Job,
}

impl CheckSpec {
    /// A phase's usual test.
    pub fn of_phase(phase: Phase, runner: Runner, time_limit: Duration) -> Self {
        Self {
            name: phase.to_string(),
            phase,
            needs_idle: !phase.is_cheap(),
            group: None,
            runner,
            time_limit,
        }
    }

    /// Whether it runs in rounds of pairs.
    pub fn is_in_pairs(&self) -> bool {
        self.group
            .is_some_and(|group| matches!(group.grouping, Grouping::Pairs { .. }))
    }

    /// Each of these phases by the collector, with no time limit.
    pub fn list(phases: &[Phase]) -> Vec<Self> {
        let of_phase = |phase: &Phase| Self::of_phase(*phase, Runner::Collector, Duration::MAX);
        phases.iter().map(of_phase).collect()
    }
}

/// As in "the hardware phase" or "the burn-in check".
impl fmt::Display for CheckSpec {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.name == self.phase.to_string() {
            "phase"
        } else {
            "check"
        };
        write!(out, "{} {kind}", self.name)
    }
}
