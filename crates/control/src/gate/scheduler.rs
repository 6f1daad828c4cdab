//! The scheduler: which waiting nodes share a batch, and which batches may run now.
//!
//! It knows nodes only by their UIDs. [`super::batches`] takes each batch through the phases.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use wattchdog_health::Phase;

use super::test_run::NodeTestRun;
use super::{Policy, RequestId, Uid};

/// How long a load test waits for the rest of its batch. Runs that begin together are controls for each other.
const GATHER_FOR_LOAD: Duration = Duration::from_secs(3);

/// All of its times are uptimes.
#[derive(Default)]
pub(super) struct Scheduler {
    /// Each by order of arrival.
    queues: BTreeMap<Lane, BTreeMap<u64, Queued>>,
    batches: BTreeMap<u64, Batch>,
    runs: BTreeMap<RequestId, BatchRun>,
    /// Phases whose command has been seen to pause in the middle of a node's output.
    pausing: BTreeSet<Phase>,
    wake: Option<Duration>,
}

/// Routine checks have batches of their own, so that a large fleet in service holds up no new node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Lane {
    Test,
    Routine,
}

struct Queued {
    uid: Uid,
    since: Duration,
}

pub(super) struct Batch {
    lane: Lane,
    /// Those that are still under test.
    pub nodes: Vec<Uid>,
    /// Until then, those that are ready for a load test wait for the others.
    gathers_until: Option<Duration>,
    /// All its nodes wait for a group. It takes no place, or their partners might never be started.
    pub is_parked: bool,
}

/// One phase, run on some nodes of a batch by one command.
pub(super) struct BatchRun {
    pub batch: u64,
    pub phase: Phase,
    pub nodes: Vec<Uid>,
    pub drafts: BTreeMap<Uid, Draft>,
    /// Nodes that went ahead while the output was idle, and the size of the report that each went on.
    pub ahead: BTreeMap<Uid, usize>,
}

/// A node's test run as it would stand with its report so far.
pub(super) struct Draft {
    pub test_run: NodeTestRun,
    pub report_size: usize,
}

/// Each shared failure cuts a node's batch to a quarter, so that the node at fault is soon alone.
pub(super) fn batch_size(policy: &Policy, shared_failures: u32) -> usize {
    policy
        .batch_size
        .checked_shr(2 * shared_failures)
        .unwrap_or(0)
        .max(1)
}

impl BatchRun {
    /// Whether some node's silence or broken-off report accounts for a run that does not end.
    fn has_straggler(&self) -> bool {
        let is_whole = |uid| {
            self.ahead.contains_key(uid)
                || self
                    .drafts
                    .get(uid)
                    .is_some_and(|draft| draft.test_run.looks_whole)
        };
        !self.nodes.iter().all(is_whole)
    }
}

impl Scheduler {
    pub fn enqueue(&mut self, lane: Lane, arrival: u64, uid: Uid, now: Duration) {
        self.queues
            .entry(lane)
            .or_default()
            .insert(arrival, Queued { uid, since: now });
    }

    /// When a batch that is waiting for more nodes is due.
    pub fn wake(&self) -> Option<Duration> {
        self.wake
    }

    pub fn wake_by(&mut self, time: Duration) {
        self.wake = Some(self.wake.map_or(time, |other| other.min(time)));
    }

    /// Begins a round. Each batch is to be handed back to [`Scheduler::keep`], unless it has ended.
    pub fn take_batches(&mut self) -> BTreeMap<u64, Batch> {
        self.wake = None;
        std::mem::take(&mut self.batches)
    }

    pub fn keep(&mut self, id: u64, batch: Batch) {
        self.batches.insert(id, batch);
    }

    /// Routine checks leave half of the places free.
    fn has_room(&self, lane: Lane, parallel: usize) -> bool {
        let routine = self
            .batches
            .values()
            .filter(|batch| batch.lane == Lane::Routine)
            .count();
        let active = self
            .batches
            .values()
            .filter(|batch| !batch.is_parked)
            .count();
        active < parallel && (lane == Lane::Test || routine < parallel.div_ceil(2))
    }

    /// The next batch, once there is room for it and it is full or has waited for `policy.gather`.
    ///
    /// `shared_failures` gives that count for a node, or `None` if the node no longer waits in this lane.
    pub fn next_batch(
        &mut self,
        lane: Lane,
        policy: &Policy,
        now: Duration,
        shared_failures: impl Fn(&Uid) -> Option<u32>,
    ) -> Option<Batch> {
        if !self.has_room(lane, policy.parallel) {
            return None;
        }
        let queue = self.queues.get_mut(&lane)?;
        let first = queue.iter().find_map(|(arrival, queued)| {
            Some((*arrival, queued.since, shared_failures(&queued.uid)?))
        });
        let Some((first_arrival, first_since, failures)) = first else {
            self.queues.remove(&lane);
            return None;
        };
        let size = batch_size(policy, failures);
        let alike = queue
            .range(first_arrival..)
            .filter(|(_, queued)| shared_failures(&queued.uid) == Some(failures));
        let arrivals = Vec::from_iter(alike.map(|(arrival, _)| *arrival).take(size));
        let due = first_since + policy.gather;
        if arrivals.len() < size && now < due {
            self.wake_by(due);
            return None;
        }
        let nodes = arrivals
            .iter()
            .filter_map(|arrival| Some(queue.remove(arrival)?.uid))
            .collect();
        Some(Batch {
            lane,
            nodes,
            gathers_until: None,
            is_parked: false,
        })
    }

    /// Whether the nodes that are ready for a load test should wait for the others of their batch.
    pub fn keeps_gathering(
        &mut self,
        id: u64,
        batch: &mut Batch,
        is_any_behind: bool,
        now: Duration,
    ) -> bool {
        // Nodes that have gone ahead while the output was idle have waited already.
        let has_gone_ahead = self
            .runs
            .values()
            .any(|run| run.batch == id && !run.ahead.is_empty());
        let until = batch.gathers_until.take().unwrap_or(now + GATHER_FOR_LOAD);
        if !is_any_behind || has_gone_ahead || until <= now {
            return false;
        }
        batch.gathers_until = Some(until);
        self.wake_by(until);
        true
    }

    pub fn lane(&self, batch: u64) -> Option<Lane> {
        self.batches.get(&batch).map(|batch| batch.lane)
    }

    pub fn begin_run(&mut self, id: RequestId, batch: u64, phase: Phase, nodes: Vec<Uid>) {
        let run = BatchRun {
            batch,
            phase,
            nodes,
            drafts: BTreeMap::new(),
            ahead: BTreeMap::new(),
        };
        self.runs.insert(id, run);
    }

    pub fn run(&mut self, id: RequestId) -> Option<&mut BatchRun> {
        self.runs.get_mut(&id)
    }

    pub fn end_run(&mut self, id: RequestId) -> Option<BatchRun> {
        self.runs.remove(&id)
    }

    pub fn is_running(&self, id: RequestId) -> bool {
        self.runs.contains_key(&id)
    }

    pub fn has_run(&self, batch: u64) -> bool {
        self.runs.values().any(|run| run.batch == batch)
    }

    pub fn run_with(&self, uid: &Uid) -> Option<RequestId> {
        let (id, _) = self.runs.iter().find(|(_, run)| run.nodes.contains(uid))?;
        Some(*id)
    }

    /// Whether this batch has a run under way for this phase or an earlier one.
    pub fn is_in_phase(&self, batch: u64, phase: Phase) -> bool {
        self.runs
            .values()
            .any(|run| run.batch == batch && run.phase <= phase)
    }

    /// A report of this phase that looked whole was not, so none is trusted again before its run ends.
    pub fn note_pause(&mut self, phase: Phase) {
        self.pausing.insert(phase);
    }

    /// Whether a report of this run that looks whole can be taken as whole, although the command has not ended.
    pub fn trusts_whole_reports(&self, id: RequestId) -> bool {
        self.runs
            .get(&id)
            .is_some_and(|run| run.has_straggler() && !self.pausing.contains(&run.phase))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_in_a_phase_until_its_own_runs_have_passed_it() {
        let mut scheduler = Scheduler::default();
        scheduler.begin_run(RequestId(1), 7, Phase::Hardware, vec!["a".into()]);
        assert!(scheduler.is_in_phase(7, Phase::Hardware));
        assert!(!scheduler.is_in_phase(7, Phase::Identity));
        assert!(!scheduler.is_in_phase(8, Phase::Hardware));
        assert_eq!(scheduler.run_with(&"a".into()), Some(RequestId(1)));
    }

    #[test]
    fn a_phase_that_has_paused_once_is_not_trusted_again() {
        let mut scheduler = Scheduler::default();
        scheduler.begin_run(RequestId(1), 7, Phase::Hardware, vec!["a".into()]);
        assert!(scheduler.trusts_whole_reports(RequestId(1)));
        scheduler.note_pause(Phase::Hardware);
        assert!(!scheduler.trusts_whole_reports(RequestId(1)));
    }

    #[test]
    fn routine_checks_take_half_of_the_places() {
        let mut scheduler = Scheduler::default();
        for id in 0..2 {
            assert!(scheduler.has_room(Lane::Routine, 4));
            let batch = Batch {
                lane: Lane::Routine,
                nodes: Vec::new(),
                gathers_until: None,
                is_parked: false,
            };
            scheduler.keep(id, batch);
        }
        assert!(!scheduler.has_room(Lane::Routine, 4));
        assert!(scheduler.has_room(Lane::Test, 4));
    }

    #[test]
    fn a_batch_waits_for_its_slower_nodes_while_its_run_goes_on() {
        let mut scheduler = Scheduler::default();
        let mut batch = Batch {
            lane: Lane::Test,
            nodes: Vec::new(),
            gathers_until: None,
            is_parked: false,
        };
        scheduler.begin_run(RequestId(1), 7, Phase::Hardware, vec!["a".into()]);
        assert!(scheduler.keeps_gathering(7, &mut batch, true, Duration::ZERO));
    }
}
