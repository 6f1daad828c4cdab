//! Tells a bad node from a broken test.
//!
//! A control is a pass of the same phase on another node. A failure is confirmed in one of two ways:
//!
//! 1. Nodes of its own batch passed, in runs that began with its run or on both sides of it.
//! 2. A run that began later passed, and the node then failed again. Without that second failure, a
//!    test that had been mended in between would convict every node that it had failed.
//!
//! Nothing here is stored. A restart may bring a new test, so it voids every control.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use wattchdog_health::Phase;

use super::Uid;

/// A second failure must begin this soon after its control, or the test may have changed again.
const CONTROL_LASTS: Duration = Duration::from_secs(3600);

/// One phase on one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PhaseRun {
    pub phase: Phase,
    pub batch: u64,
    /// An uptime.
    pub begun: Duration,
}

/// What a node would be acted on for. A second failure confirms the first only if it is the same.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Failure {
    Card,
    /// Kept back past the deadline, for this cause.
    Overdue(String),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    NoControl,
    /// A control passed at this uptime. The node must now be tested again.
    Retest(Duration),
    Confirmed,
}

struct Suspect {
    failure: Failure,
    /// A control must have begun at this uptime or later.
    since: Duration,
    latest_run: PhaseRun,
    stage: Stage,
}

#[derive(Default)]
pub(super) struct Controls {
    /// When the latest passing run of each phase began.
    latest: BTreeMap<Phase, Duration>,
    /// When the first and the last passing run of a batch's phase began.
    by_batch: BTreeMap<(u64, Phase), RangeInclusive<Duration>>,
    suspects: BTreeMap<Uid, Suspect>,
}

impl Controls {
    /// Returns the nodes for which this pass is the control.
    pub fn passed(&mut self, node: &Uid, run: PhaseRun, now: Duration) -> Vec<Uid> {
        let latest = self.latest.entry(run.phase).or_default();
        *latest = run.begun.max(*latest);
        let span = self.by_batch.entry((run.batch, run.phase)).or_insert(run.begun..=run.begun);
        *span = run.begun.min(*span.start())..=run.begun.max(*span.end());

        let mut controlled = Vec::new();
        for (uid, suspect) in &mut self.suspects {
            let failed = suspect.latest_run;
            if uid == node || failed.phase != run.phase || suspect.stage == Stage::Confirmed {
                continue;
            }
            if failed.batch == run.batch && span.contains(&failed.begun) {
                suspect.stage = Stage::Confirmed;
                controlled.push(uid.clone());
            } else if suspect.stage == Stage::NoControl && run.begun >= suspect.since {
                suspect.stage = Stage::Retest(now);
                controlled.push(uid.clone());
            }
        }
        controlled
    }

    /// Notes a failure that calls for a condemnation or a termination.
    pub fn failed(&mut self, node: &Uid, run: PhaseRun, failure: Failure, now: Duration) {
        let earlier = self.suspects.remove(node);
        let earlier =
            earlier.filter(|earlier| earlier.failure == failure && earlier.latest_run.phase == run.phase);
        let in_batch = self.by_batch.get(&(run.batch, run.phase));
        let (stage, since) = match earlier.map(|earlier| (earlier.stage, earlier.since)) {
            _ if in_batch.is_some_and(|span| span.contains(&run.begun)) => (Stage::Confirmed, run.begun),
            // The run was already under way when its control passed.
            Some((Stage::Retest(at), since)) if run.begun < at => (Stage::Retest(at), since),
            Some((Stage::Retest(at), since)) if run.begun < at + CONTROL_LASTS => (Stage::Confirmed, since),
            Some((stage @ (Stage::Confirmed | Stage::NoControl), since)) => (stage, since),
            _ if self.has_passed_since(run) => (Stage::Retest(now), run.begun),
            _ => (Stage::NoControl, run.begun),
        };
        self.suspects.insert(node.clone(), Suspect { failure, since, latest_run: run, stage });
    }

    /// Whether a run of the same phase has passed that began no earlier than this one.
    pub fn has_passed_since(&self, run: PhaseRun) -> bool {
        self.latest.get(&run.phase).is_some_and(|begun| *begun >= run.begun)
    }

    pub fn stage(&self, node: &Uid) -> Option<Stage> {
        self.suspects.get(node).map(|suspect| suspect.stage)
    }

    /// The nodes that have no control yet, each with its phase and the earliest start that would count.
    pub fn wanted(&self) -> impl Iterator<Item = (&Uid, Phase, Duration)> {
        let waiting = self.suspects.iter().filter(|(_, suspect)| suspect.stage == Stage::NoControl);
        waiting.map(|(uid, suspect)| (uid, suspect.latest_run.phase, suspect.since))
    }

    pub fn forget(&mut self, node: &Uid) {
        self.suspects.remove(node);
    }

    pub fn batch_ended(&mut self, batch: u64) {
        for phase in Phase::ALL {
            self.by_batch.remove(&(batch, phase));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(batch: u64, begun: u64) -> PhaseRun {
        PhaseRun { phase: Phase::Diagnostics, batch, begun: at(begun) }
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// After a failure that began at 100 in batch 1, and these passes, which all end at 500.
    fn after(passes: &[PhaseRun], passes_come_first: bool) -> Controls {
        let mut controls = Controls::default();
        if !passes_come_first {
            controls.failed(&"bad".into(), run(1, 100), Failure::Card, at(500));
        }
        for pass in passes {
            controls.passed(&"good".into(), *pass, at(500));
        }
        if passes_come_first {
            controls.failed(&"bad".into(), run(1, 100), Failure::Card, at(500));
        }
        controls
    }

    #[test]
    fn a_pass_counts_by_when_it_began_and_not_by_when_it_ended() {
        let other_phase = PhaseRun { phase: Phase::Hardware, ..run(1, 100) };
        let cases: [(&[PhaseRun], Stage); 7] = [
            (&[run(1, 100)], Stage::Confirmed),
            (&[run(1, 99), run(1, 101)], Stage::Confirmed),
            (&[run(1, 101)], Stage::Retest(at(500))),
            (&[run(2, 100)], Stage::Retest(at(500))),
            (&[run(2, 99), run(2, 101)], Stage::Retest(at(500))),
            (&[run(1, 99)], Stage::NoControl),
            (&[other_phase], Stage::NoControl),
        ];
        for (passes, stage) in cases {
            for passes_come_first in [true, false] {
                assert_eq!(after(passes, passes_come_first).stage(&"bad".into()), Some(stage), "{passes:?}");
            }
        }
    }

    #[test]
    fn only_the_same_failure_soon_after_the_control_confirms() {
        let overdue = Failure::Overdue("gpu.count".into());
        for (begun, failure, stage) in [
            (500, Failure::Card, Stage::Confirmed),
            (4099, Failure::Card, Stage::Confirmed),
            (499, Failure::Card, Stage::Retest(at(500))),
            (4100, Failure::Card, Stage::NoControl),
            (500, overdue, Stage::NoControl),
        ] {
            let mut controls = after(&[run(2, 200)], false);
            controls.failed(&"bad".into(), run(3, begun), failure, at(5000));
            assert_eq!(controls.stage(&"bad".into()), Some(stage), "{begun}");
        }
    }

    #[test]
    fn a_node_is_not_its_own_control() {
        let mut controls = after(&[], false);
        assert!(controls.passed(&"bad".into(), run(2, 200), at(500)).is_empty());
    }
}
