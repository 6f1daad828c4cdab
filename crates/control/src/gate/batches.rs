//! Cuts the waiting nodes into batches, and takes each batch through the phases.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use wattchdog_health::ledger::Entries;
use wattchdog_health::{Judge, Phase, Verdict};

use super::controls::PhaseRun;
use super::hindrances::Task;
use super::signals::PassiveSignals;
use super::test_run::{Blame, Result as Outcome, TestRun, Trouble};
use super::{Cause, Effect, Entry, Gate, Report, RequestId, State, Uid, Work};

/// A node that is older than this when its test begins may not have had the taint from birth.
const YOUNG: Duration = Duration::from_secs(3600);
pub(super) const LEDGER_RETRY: Duration = Duration::from_secs(2);
/// How long a load test waits for the rest of its batch. Runs that begin together are controls for each other.
const GATHER_FOR_LOAD: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub enum BatchRunEnd {
    /// It ended by itself. Some nodes may have answered, however it ended.
    Ended(String),
    TimedOut(String),
    /// It could not be started, which is no node's fault.
    NotStarted(String),
}

#[derive(Default)]
pub(super) struct Dispatch {
    /// By order of arrival, with the time that each was queued.
    queues: BTreeMap<Lane, BTreeMap<u64, (Uid, Duration)>>,
    pub next_cut: Option<Duration>,
    batches: BTreeMap<u64, Batch>,
    batch_runs: BTreeMap<RequestId, BatchRun>,
    pub lookups: BTreeMap<RequestId, Vec<Uid>>,
    /// Phases whose command has been seen to pause in the middle of a node's output.
    pausing: BTreeSet<Phase>,
}

/// Routine checks have batches of their own, so that a large fleet in service holds up no new node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lane {
    Test,
    Routine,
}

struct Batch {
    lane: Lane,
    /// Those that are still under test.
    nodes: Vec<Uid>,
    /// The uptime until which those that are ready for a load test wait for the others.
    gathers_until: Option<Duration>,
}

struct BatchRun {
    batch: u64,
    phase: Phase,
    nodes: Vec<Uid>,
    /// Each node's test run as it would stand with its report so far, and that report's size.
    drafts: BTreeMap<Uid, (TestRun, usize)>,
    /// Nodes that went ahead while the output was idle, and the size of the report that they went on.
    ahead: BTreeMap<Uid, usize>,
}

impl Dispatch {
    pub fn is_running(&self, request_id: RequestId) -> bool {
        self.batch_runs.contains_key(&request_id)
    }

    /// Whether this batch has a call under way for this phase or an earlier one.
    pub fn is_in_phase(&self, batch: u64, phase: Phase) -> bool {
        self.batch_runs
            .values()
            .any(|batch_run| batch_run.batch == batch && batch_run.phase <= phase)
    }

    fn wake_by(&mut self, uptime: Duration) {
        self.next_cut = Some(self.next_cut.map_or(uptime, |other| other.min(uptime)));
    }

    /// Routine checks leave half of the places free.
    fn has_room(&self, lane: Lane, parallel: usize) -> bool {
        let routine = self
            .batches
            .values()
            .filter(|batch| batch.lane == Lane::Routine)
            .count();
        self.batches.len() < parallel && (lane == Lane::Test || routine < parallel.div_ceil(2))
    }
}

impl Entry {
    fn lane(&self) -> Lane {
        if self.record.is_in_service() {
            Lane::Routine
        } else {
            Lane::Test
        }
    }
}

impl Gate {
    pub(super) fn enqueue(&mut self, uid: &Uid) {
        let entry = self.entry(uid);
        entry.work = Work::Queued;
        let (arrival, lane) = (entry.arrival, entry.lane());
        self.dispatch
            .queues
            .entry(lane)
            .or_default()
            .insert(arrival, (uid.clone(), self.now.uptime));
    }

    fn is_queued(&self, uid: &Uid, lane: Lane) -> bool {
        let is_failure = |uid| self.breaker.unsettled.contains_key(uid);
        self.entries.get(uid).is_some_and(|entry| {
            entry.work == Work::Queued
                && entry.test_run.is_none()
                && entry.lane() == lane
                && !is_failure(uid)
        })
    }

    pub(super) fn dispatch(&mut self) {
        self.dispatch.next_cut = None;
        for (id, mut batch) in std::mem::take(&mut self.dispatch.batches) {
            batch.nodes.retain(|uid| {
                self.entries
                    .get(uid)
                    .is_some_and(|entry| entry.batch == id && entry.test_run.is_some())
            });
            self.carry_on(id, &mut batch);
            if !batch.nodes.is_empty()
                || self
                    .dispatch
                    .batch_runs
                    .values()
                    .any(|batch_run| batch_run.batch == id)
            {
                self.dispatch.batches.insert(id, batch);
            } else {
                self.controls.batch_ended(id);
            }
        }
        for lane in [Lane::Test, Lane::Routine] {
            while self.dispatch.has_room(lane, self.policy.parallel)
                && let Some(nodes) = self.cut(lane)
            {
                let id = self.next_serial();
                nodes.iter().for_each(|uid| self.start(uid, id));
                let mut batch = Batch {
                    lane,
                    nodes,
                    gathers_until: None,
                };
                self.carry_on(id, &mut batch);
                self.dispatch.batches.insert(id, batch);
            }
        }
    }

    fn cut(&mut self, lane: Lane) -> Option<Vec<Uid>> {
        let queue = self.dispatch.queues.get(&lane)?;
        let mut waiting = queue
            .iter()
            .filter(|(_, (uid, _))| self.is_queued(uid, lane))
            .peekable();
        let Some((_, (first, since))) = waiting.peek() else {
            self.dispatch.queues.remove(&lane);
            return None;
        };
        let (splits, due) = (
            self.entries[first].shared_failures,
            *since + self.policy.gather,
        );
        let size = self
            .policy
            .batch_size
            .checked_shr(2 * splits)
            .unwrap_or(0)
            .max(1);
        let alike = waiting.filter(|(_, (uid, _))| self.entries[uid].shared_failures == splits);
        let places = Vec::from_iter(alike.map(|(place, _)| *place).take(size));
        if places.len() < size && self.now.uptime < due {
            self.dispatch.wake_by(due);
            return None;
        }
        let queue = self.dispatch.queues.get_mut(&lane)?;
        Some(
            places
                .iter()
                .filter_map(|place| Some(queue.remove(place)?.0))
                .collect(),
        )
    }

    fn start(&mut self, uid: &Uid, batch: u64) {
        let Entry { record, node, .. } = &self.entries[uid];
        let mut judge = Judge {
            profile: self.policy.profile(node),
            ..self.policy.judge.clone()
        };
        // A node that has served must still have as many cards as it had.
        let had = Some(record.gpus.len() as u32).filter(|had| *had > 0 && record.flags.has_served);
        judge.profile.gpus = judge.profile.gpus.max(had);
        let test_run = if record.is_in_service() {
            // What an operator accepted was the state of one boot.
            let accepted = if record.has_rebooted(node) {
                Vec::new()
            } else {
                record.findings.clone()
            };
            TestRun::routine(judge, self.place(uid), accepted)
        } else {
            let is_young = node
                .created
                .is_some_and(|created| self.now.wall < created + YOUNG);
            let test_run =
                TestRun::new(judge, self.place(uid), is_young && !record.flags.has_served);
            if record.trial.is_none() && self.policy.enforce {
                self.begin_trial(uid);
            }
            self.catch_up(uid);
            self.enter(uid, State::Testing).boot = self.entries[uid].node.boot.clone();
            test_run
        };
        let entry = self.entry(uid);
        (entry.work, entry.test_run, entry.batch, entry.run) =
            (Work::Queued, Some(Box::new(test_run)), batch, None);
    }

    /// One effect for all of a batch's nodes that need the same thing next.
    fn carry_on(&mut self, id: u64, batch: &mut Batch) {
        let (mut unknown, mut struck, mut unseen) = (Vec::new(), Vec::new(), Vec::new());
        let mut ready = BTreeMap::<Phase, Vec<Uid>>::new();
        for uid in &batch.nodes {
            let entry = &self.entries[uid];
            let is_due = matches!(entry.work, Work::Rest(until) if until <= self.now.uptime);
            let Some(test_run) = entry
                .test_run
                .as_ref()
                .filter(|_| entry.work == Work::Queued || is_due)
            else {
                continue;
            };
            let phase = self.policy.phases[test_run.step];
            match test_run.in_use().filter(|_| !phase.is_cheap()) {
                _ if test_run.is_identified && test_run.ledger.is_none() => {
                    unknown.push(uid.clone())
                }
                _ if test_run.needs_history => struck.push(uid.clone()),
                Some(card) => self.keep_busy_node_back(uid, &format!("{card} is in use")),
                None if !phase.is_cheap() && !test_run.is_idle => unseen.push(uid.clone()),
                None => ready.entry(phase).or_default().push(uid.clone()),
            }
        }
        if !unknown.is_empty() {
            let test_runs = unknown
                .iter()
                .filter_map(|uid| self.entries[uid].test_run.as_ref());
            let gpus = test_runs.flat_map(|test_run| test_run.gpus()).collect();
            let request_id = self.request_id(&unknown);
            self.dispatch.lookups.insert(request_id, unknown);
            self.out.effects.push(Effect::LookUp(request_id, gpus));
        }
        self.read_histories(struck);
        self.inspect(&unseen);
        for (phase, nodes) in ready {
            if !phase.is_cheap() && self.is_gathering(id, batch, &nodes) {
                continue;
            }
            for uid in &nodes {
                self.entry(uid).run = Some(PhaseRun {
                    phase,
                    batch: id,
                    begun: self.now.uptime,
                });
                if !self.entries[uid].is_in_routine_check() {
                    self.edit(uid).phase = Some(phase);
                }
            }
            let request_id = self.request_id(&nodes);
            self.out
                .effects
                .push(Effect::Run(request_id, phase, self.targets(&nodes)));
            let (drafts, ahead) = Default::default();
            self.dispatch.batch_runs.insert(
                request_id,
                BatchRun {
                    batch: id,
                    phase,
                    nodes,
                    drafts,
                    ahead,
                },
            );
        }
    }

    /// Whether the nodes that are `ready` for a load test should wait for others of their batch.
    fn is_gathering(&mut self, id: u64, batch: &mut Batch, ready: &[Uid]) -> bool {
        let is_in_cheap_phase = |uid: &&Uid| {
            let entry = &self.entries[*uid];
            entry.test_run.is_some() && entry.run.is_some_and(|run| run.phase.is_cheap())
        };
        let is_any_behind = batch
            .nodes
            .iter()
            .filter(is_in_cheap_phase)
            .any(|uid| !ready.contains(uid));
        // Nodes that have gone ahead while the output was idle have waited already.
        let has_gone_ahead = self
            .dispatch
            .batch_runs
            .values()
            .any(|batch_run| batch_run.batch == id && !batch_run.ahead.is_empty());
        let until = batch
            .gathers_until
            .take()
            .unwrap_or(self.now.uptime + GATHER_FOR_LOAD);
        if !is_any_behind || has_gone_ahead || until <= self.now.uptime {
            return false;
        }
        batch.gathers_until = Some(until);
        self.dispatch.wake_by(until);
        true
    }

    /// A test takes all of a card, so someone's job would die of it.
    pub(super) fn keep_busy_node_back(&mut self, uid: &Uid, why: &str) {
        if self.entries[uid].record.flags.may_skip_tests {
            return self.pass(uid);
        }
        // What failed in service was a cheap phase, which has now passed. So an operator may let it in.
        let record = self.edit(uid);
        record.flags.has_failed_card &= !record.flags.failed_in_service;
        if let Some(problem) = record
            .problem
            .as_mut()
            .filter(|_| record.flags.failed_in_service)
        {
            problem.verdict = Verdict::Inconclusive;
        }
        let reason = format!("its tests would disturb someone's work: {why}");
        self.keep_back(uid, Trouble::new(Cause::InUse, reason, Blame::Ours));
    }

    pub(super) fn reported(&mut self, request_id: RequestId, uid: &Uid, report: Report) {
        let awaits = self.awaits(uid, request_id);
        // In service, the kernel's errors and the conditions are weighed as they come.
        let signals = if awaits && !self.entries[uid].is_in_routine_check() {
            self.signals(uid)
        } else {
            PassiveSignals::default()
        };
        let Some(batch_run) = self.dispatch.batch_runs.get_mut(&request_id) else {
            return;
        };
        if batch_run
            .ahead
            .get(uid)
            .is_some_and(|size| *size != report.size())
        {
            let (phase, lane) = (
                batch_run.phase,
                self.dispatch
                    .batches
                    .get(&batch_run.batch)
                    .map(|batch| batch.lane),
            );
            batch_run.ahead.remove(uid);
            self.dispatch.pausing.insert(phase);
            if lane == Some(Lane::Routine) {
                return self.restart_routine_check(uid);
            }
            let is_trusted = |state| {
                matches!(
                    state,
                    State::Testing | State::Passed | State::Admitted | State::WouldAdmit
                )
            };
            if self
                .entries
                .get(uid)
                .is_some_and(|entry| is_trusted(entry.record.state) && entry.record.is_live())
            {
                self.start_over(
                    uid,
                    &format!("it printed more in the {phase} phase after it had gone ahead"),
                );
            }
        } else if let Some(test_run) = self
            .entries
            .get(uid)
            .and_then(|entry| entry.test_run.as_ref())
            .filter(|_| awaits)
        {
            let (size, is_final) = (report.size(), report.is_final);
            let draft = test_run.with(&self.policy, report, &signals);
            let (model, equipment) = draft.equipment();
            self.peers
                .note(uid, &self.entries[uid].node.instance_type, model, equipment);
            if is_final {
                return self.accept(uid, draft, request_id);
            }
            batch_run.drafts.insert(uid.clone(), (draft, size));
        }
    }

    pub(super) fn not_started(&mut self, request_id: RequestId, uid: &Uid, why: String) {
        if self.awaits(uid, request_id) {
            self.keep_back(uid, Trouble::new(Cause::NoCommand, why, Blame::Ours));
        }
    }

    /// Whether some node's silence or broken-off report accounts for a call that does not end.
    fn has_straggler(&self, batch_run: &BatchRun) -> bool {
        let is_whole = |uid| {
            batch_run.ahead.contains_key(uid)
                || batch_run
                    .drafts
                    .get(uid)
                    .is_some_and(|draft| draft.0.looks_whole)
        };
        !batch_run.nodes.iter().all(is_whole)
    }

    /// The nodes that have passed need not wait for one that hangs. A failure does.
    pub(super) fn output_idle(&mut self, request_id: RequestId) {
        let Some(mut batch_run) = self.dispatch.batch_runs.remove(&request_id) else {
            return;
        };
        let may_go =
            self.has_straggler(&batch_run) && !self.dispatch.pausing.contains(&batch_run.phase);
        for (uid, (draft, size)) in std::mem::take(&mut batch_run.drafts) {
            let passes = draft.looks_whole && matches!(draft.result(&self.policy), Outcome::Pass);
            if may_go && passes && self.awaits(&uid, request_id) {
                self.accept(&uid, draft, request_id);
                batch_run.ahead.insert(uid, size);
            }
        }
        self.dispatch.batch_runs.insert(request_id, batch_run);
    }

    pub(super) fn ended(&mut self, request_id: RequestId, end: &BatchRunEnd) {
        let Some(mut batch_run) = self.dispatch.batch_runs.remove(&request_id) else {
            return;
        };
        let (phase, is_explained) = (batch_run.phase, self.has_straggler(&batch_run));
        let is_trusted = is_explained && !self.dispatch.pausing.contains(&phase);
        for uid in Vec::from_iter(
            batch_run
                .nodes
                .into_iter()
                .filter(|uid| self.awaits(uid, request_id)),
        ) {
            let silence = |how: &str| format!("it gave no answer in the {phase} phase ({how})");
            let trouble = match (batch_run.drafts.remove(&uid).map(|draft| draft.0), end) {
                (None, BatchRunEnd::NotStarted(how)) => {
                    Trouble::new(Cause::NoCommand, how.clone(), Blame::Ours)
                }
                (None, BatchRunEnd::Ended(how) | BatchRunEnd::TimedOut(how)) => {
                    Trouble::new(Cause::NoAnswer, silence(how), Blame::Unknown)
                }
                // Any of them may be the one that was cut off.
                (Some(draft), BatchRunEnd::TimedOut(how))
                    if !(is_trusted && draft.looks_whole)
                        && matches!(draft.result(&self.policy), Outcome::Pass) =>
                {
                    let is_alone = self
                        .policy
                        .batch_size
                        .checked_shr(2 * self.entries[&uid].shared_failures)
                        <= Some(1);
                    self.entry(&uid).shared_failures += u32::from(!is_alone);
                    let reason = format!("its {phase} output may not be whole ({how})");
                    Trouble::new(
                        Cause::TimedOut,
                        reason,
                        if is_alone {
                            Blame::Unknown
                        } else {
                            Blame::Ours
                        },
                    )
                }
                (Some(draft), _) => {
                    self.accept(&uid, draft, request_id);
                    continue;
                }
            };
            self.keep_back(&uid, trouble);
        }
    }

    fn accept(&mut self, uid: &Uid, test_run: TestRun, batch_run: RequestId) {
        let (gpus, is_routine) = (
            Some(test_run.gpus()).filter(|_| test_run.step == 0),
            test_run.is_routine,
        );
        let entry = self.entry(uid);
        (entry.work, entry.test_run) = (Work::Queued, Some(Box::new(test_run)));
        match gpus {
            // Whatever else is wrong with it, the ledger is asked first.
            Some(gpus) if !gpus.is_empty() && is_routine => self.learn_cards_in_service(uid),
            Some(gpus) if !gpus.is_empty() => self.identify(uid, gpus),
            Some(_) => self.consulted(uid, Rc::default()),
            None => self.conclude(uid, Some(batch_run)),
        }
    }

    pub(super) fn looked_up(&mut self, request_id: RequestId, entries: Result<Entries, String>) {
        self.hindered(Task::ReadLedger, entries.as_ref().err().map(String::as_str));
        let entries = entries.map(Rc::new);
        for uid in self
            .dispatch
            .lookups
            .remove(&request_id)
            .unwrap_or_default()
        {
            match &entries {
                _ if !self.awaits(&uid, request_id) => {}
                Ok(entries) => self.consulted(&uid, entries.clone()),
                Err(_) => self.rest(&uid, LEDGER_RETRY),
            }
        }
    }

    fn consulted(&mut self, uid: &Uid, entries: Rc<Entries>) {
        let entry = &self.entries[uid];
        if !entry.is_in_routine_check()
            && !entry.record.flags.is_gone
            && self.keep_back_duplicates(uid)
        {
            return;
        }
        let now = self.now.wall;
        self.entry(uid)
            .test_run
            .iter_mut()
            .for_each(|test_run| test_run.consult(entries.clone(), now));
        let batch_run = self
            .dispatch
            .batch_runs
            .iter()
            .find(|(_, batch_run)| batch_run.nodes.contains(uid))
            .map(|(request_id, _)| *request_id);
        self.conclude(uid, batch_run);
    }
}
