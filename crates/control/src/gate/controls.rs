//! Tells a bad node from a broken test.
//!
//! A control is a pass of the same check on another node. Where the fleet has other nodes of the failed one's
//! instance type, it must be one of those. A failure is confirmed in one of two ways:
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

use super::{Cause, Uid};

/// A second failure must begin this soon after its control, or the test may have changed again.
const CONTROL_LASTS: Duration = Duration::from_secs(3600);

/// One check on one node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct PhaseRun {
    pub phase: Phase,
    /// The check's place in the policy.
    pub step: usize,
    pub batch: u64,
    /// An uptime.
    pub begun: Duration,
}

/// What a node would be acted on for. A second failure confirms the first only if it is the same.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Failure {
    Card,
    /// Kept back past the deadline, for this cause.
    Overdue(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    NoControl,
    /// A control passed at this uptime. The node must now be tested again.
    Retest(Duration),
    Confirmed,
}

/// The instance type whose passes count, or `None` for any.
pub(super) type Scope = Option<String>;

pub(super) struct Suspect {
    failure: Failure,
    pub scope: Scope,
    /// A control must have begun at this uptime or later.
    pub since: Duration,
    pub latest_run: PhaseRun,
    pub stage: Stage,
}

/// The runs that have passed in one scope.
#[derive(Default)]
struct Passes {
    /// When the latest of each check began.
    latest: BTreeMap<usize, Duration>,
    /// When the first and the last of a batch's check began.
    by_batch: BTreeMap<(u64, usize), RangeInclusive<Duration>>,
}

#[derive(Default)]
pub(super) struct Controls {
    passes: BTreeMap<Scope, Passes>,
    suspects: BTreeMap<Uid, Suspect>,
}

impl Passes {
    fn add(&mut self, run: PhaseRun) {
        let latest = self.latest.entry(run.step).or_default();
        *latest = run.begun.max(*latest);
        let span = self
            .by_batch
            .entry((run.batch, run.step))
            .or_insert(run.begun..=run.begun);
        *span = run.begun.min(*span.start())..=run.begun.max(*span.end());
    }

    fn surround(&self, run: PhaseRun) -> bool {
        self.by_batch
            .get(&(run.batch, run.step))
            .is_some_and(|span| span.contains(&run.begun))
    }

    fn follow(&self, run: PhaseRun) -> bool {
        self.latest
            .get(&run.step)
            .is_some_and(|begun| *begun >= run.begun)
    }
}

impl Controls {
    /// Returns the nodes for which this pass is the control.
    pub fn passed(
        &mut self,
        node: &Uid,
        instance_type: &str,
        run: PhaseRun,
        now: Duration,
    ) -> Vec<Uid> {
        self.passes.entry(None).or_default().add(run);
        self.passes
            .entry(Some(instance_type.into()))
            .or_default()
            .add(run);

        let mut controlled = Vec::new();
        for (uid, suspect) in &mut self.suspects {
            let is_open = suspect.latest_run.step == run.step && suspect.stage != Stage::Confirmed;
            if !is_open || uid == node || !suspect.accepts(instance_type) {
                continue;
            }
            if self.passes[&suspect.scope].surround(suspect.latest_run) {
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
    pub fn failed(
        &mut self,
        node: &Uid,
        scope: Scope,
        run: PhaseRun,
        failure: Failure,
        now: Duration,
    ) {
        let passes = self.passes.entry(scope.clone()).or_default();
        let still_holds = |earlier: &Suspect| {
            // A node of its type may have come since, and only such a node's pass then counts.
            let is_in_scope = earlier.scope == scope
                || passes.follow(PhaseRun {
                    begun: earlier.since,
                    ..run
                });
            earlier.failure == failure && earlier.latest_run.step == run.step && is_in_scope
        };
        let earlier = self.suspects.remove(node).filter(still_holds);
        let (stage, since) = match earlier.map(|earlier| (earlier.stage, earlier.since)) {
            _ if passes.surround(run) => (Stage::Confirmed, run.begun),
            // The run was already under way when its control passed.
            Some((Stage::Retest(at), since)) if run.begun < at => (Stage::Retest(at), since),
            Some((Stage::Retest(at), since)) if run.begun < at + CONTROL_LASTS => {
                (Stage::Confirmed, since)
            }
            Some((stage @ (Stage::Confirmed | Stage::NoControl), since)) => (stage, since),
            _ if passes.follow(run) => (Stage::Retest(now), run.begun),
            _ => (Stage::NoControl, run.begun),
        };
        self.suspects.insert(
            node.clone(),
            Suspect {
                failure,
                scope,
                since,
                latest_run: run,
                stage,
            },
        );
    }

    pub fn suspect(&self, node: &Uid) -> Option<&Suspect> {
        self.suspects.get(node)
    }

    pub fn stage(&self, node: &Uid) -> Option<Stage> {
        self.suspect(node).map(|suspect| suspect.stage)
    }

    pub fn without_control(&self) -> impl Iterator<Item = (&Uid, &Suspect)> {
        self.suspects
            .iter()
            .filter(|(_, suspect)| suspect.stage == Stage::NoControl)
    }

    pub fn forget(&mut self, node: &Uid) {
        self.suspects.remove(node);
    }

    pub fn batch_ended(&mut self, batch: u64) {
        for passes in self.passes.values_mut() {
            passes
                .by_batch
                .retain(|(of_batch, _), _| *of_batch != batch);
        }
    }
}

impl Suspect {
    pub fn accepts(&self, instance_type: &str) -> bool {
        self.scope
            .as_ref()
            .is_none_or(|wanted| wanted == instance_type)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(batch: u64, begun: u64) -> PhaseRun {
        PhaseRun {
            step: 2,
            phase: Phase::Diagnostics,
            batch,
            begun: at(begun),
        }
    }

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    /// After a failure that began at 100 in batch 1, and these passes, which all end at 500.
    fn after(passes: &[PhaseRun], passes_come_first: bool) -> Controls {
        let mut controls = Controls::default();
        if !passes_come_first {
            controls.failed(
                &"bad".into(),
                Some("big".into()),
                run(1, 100),
                Failure::Card,
                at(500),
            );
        }
        for pass in passes {
            controls.passed(&"good".into(), "big", *pass, at(500));
        }
        if passes_come_first {
            controls.failed(
                &"bad".into(),
                Some("big".into()),
                run(1, 100),
                Failure::Card,
                at(500),
            );
        }
        controls
    }

    #[test]
    fn a_pass_counts_by_when_it_began_and_not_by_when_it_ended() {
        let other_phase = PhaseRun {
            step: 1,
            phase: Phase::Hardware,
            ..run(1, 100)
        };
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
                assert_eq!(
                    after(passes, passes_come_first).stage(&"bad".into()),
                    Some(stage),
                    "{passes:?}"
                );
            }
        }
    }

    #[test]
    fn only_the_same_failure_soon_after_the_control_confirms() {
        let overdue = Failure::Overdue(Cause::NoAnswer);
        for (begun, failure, stage) in [
            (500, Failure::Card, Stage::Confirmed),
            (4099, Failure::Card, Stage::Confirmed),
            (499, Failure::Card, Stage::Retest(at(500))),
            (4100, Failure::Card, Stage::NoControl),
            (500, overdue, Stage::NoControl),
        ] {
            let mut controls = after(&[run(2, 200)], false);
            controls.failed(
                &"bad".into(),
                Some("big".into()),
                run(3, begun),
                failure,
                at(5000),
            );
            assert_eq!(controls.stage(&"bad".into()), Some(stage), "{begun}");
        }
    }

    #[test]
    fn neither_the_node_itself_nor_one_of_another_type_is_a_control() {
        let mut controls = after(&[], false);
        assert!(
            controls
                .passed(&"bad".into(), "big", run(2, 200), at(500))
                .is_empty()
        );
        assert!(
            controls
                .passed(&"good".into(), "small", run(1, 100), at(500))
                .is_empty()
        );
        controls.failed(&"lone".into(), None, run(1, 100), Failure::Card, at(500));
        assert_eq!(controls.stage(&"lone".into()), Some(Stage::Confirmed));
        controls.failed(
            &"lone".into(),
            Some("new".into()),
            run(3, 600),
            Failure::Card,
            at(900),
        );
        assert_eq!(controls.stage(&"lone".into()), Some(Stage::NoControl));
    }

    #[test]
    fn the_passes_of_a_batch_go_when_it_ends_and_no_others_do() {
        let run = |batch| PhaseRun {
            phase: Phase::Hardware,
            step: 1,
            batch,
            begun: Duration::ZERO,
        };
        let mut controls = Controls::default();
        for batch in [1, 2] {
            controls.passed(&"z".into(), "", run(batch), Duration::ZERO);
        }
        controls.batch_ended(1);
        assert_eq!(
            [1, 2].map(|batch| controls.passes[&None].surround(run(batch))),
            [false, true]
        );
    }
}
