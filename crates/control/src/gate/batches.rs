//! Starts the tests of each batch, and asks for whatever its nodes need next.

use std::collections::BTreeMap;
use std::time::Duration;

use wattchdog_health::{Judge, Property, RuleId, Verdict};

use super::controls::PhaseRun;
use super::scheduler::{Batch, Lane};
use super::test_run::{Blame, NodeTestRun, PastRuns, Trouble};
use super::{Cause, Effect, Entry, Gate, RequestId, Transition, Uid, Work};

/// A node that is older than this when its test begins may not have had the taint from birth.
const YOUNG: Duration = Duration::from_secs(3600);

impl Entry {
    fn lane(&self) -> Lane {
        if self.record.is_in_service() {
            Lane::Routine
        } else {
            Lane::Test
        }
    }

    fn is_under_test_in(&self, batch: u64) -> bool {
        self.batch == batch && self.test_run.is_some()
    }

    fn is_in_cheap_phase(&self) -> bool {
        self.test_run.is_some() && self.run.is_some_and(|run| run.phase.is_cheap())
    }
}

impl Gate {
    pub(super) fn enqueue(&mut self, uid: &Uid) {
        self.entry(uid).work = Work::Queued;
        let entry = &self.entries[uid];
        self.scheduler
            .enqueue(entry.lane(), entry.arrival, uid.clone(), self.now.uptime);
    }

    /// Moves the running batches on, and starts as many new ones as there is room for.
    pub(super) fn run_batches(&mut self) {
        let mut for_groups = Vec::new();
        for (id, mut batch) in self.scheduler.take_batches() {
            batch.nodes.retain(|uid| {
                self.entries
                    .get(uid)
                    .is_some_and(|entry| entry.is_under_test_in(id))
            });
            self.advance_batch(id, &mut batch, &mut for_groups);
            if !batch.nodes.is_empty() || self.scheduler.has_run(id) {
                self.scheduler.keep(id, batch);
            } else {
                self.controls.batch_ended(id);
            }
        }
        for lane in [Lane::Test, Lane::Routine] {
            while let Some(mut batch) = self.next_batch(lane) {
                let id = self.next_serial();
                for uid in &batch.nodes {
                    self.start_test(uid, id);
                }
                self.advance_batch(id, &mut batch, &mut for_groups);
                self.scheduler.keep(id, batch);
            }
        }
        self.run_groups(for_groups);
    }

    fn next_batch(&mut self, lane: Lane) -> Option<Batch> {
        self.scheduler
            .next_batch(lane, &self.policy, self.now.uptime, |uid| {
                let entry = self.entries.get(uid)?;
                let is_waiting = entry.work == Work::Queued
                    && entry.test_run.is_none()
                    && entry.lane() == lane
                    && !self.failures.cards.contains_key(uid);
                is_waiting.then_some(entry.shared_failures)
            })
    }

    fn start_test(&mut self, uid: &Uid, batch: u64) {
        let Entry { record, node, .. } = &self.entries[uid];
        let mut judge = Judge {
            profile: self.policy.profile(node),
            ..self.policy.judge.clone()
        };
        // The gate finds a control for every failed card, on another node.
        judge
            .verdicts
            .entry(RuleId::BurnNoControl)
            .or_insert(Verdict::Condemn);
        let (boot, cleared) = &record.cursor.cleared;
        if *boot == node.boot {
            judge.cleared.clone_from(cleared);
        }
        if let Some(step) = &record.repair.step {
            judge.repaired_ports.clone_from(&step.fault.ports);
        }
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
            NodeTestRun::routine(judge, self.place(uid), accepted)
        } else {
            let is_young = node
                .created
                .is_some_and(|created| self.now.wall < created + YOUNG);
            let mut test_run =
                NodeTestRun::new(judge, self.place(uid), is_young && !record.flags.has_served);
            test_run.skips = record.skips();
            if record.trial.is_none() && self.policy.enforce {
                self.begin_trial(uid);
            }
            self.catch_up(uid);
            self.enter(uid, Transition::TestStarted).boot = self.entries[uid].node.boot.clone();
            test_run
        };
        let entry = self.entry(uid);
        entry.work = Work::Queued;
        entry.test_run = Some(Box::new(test_run));
        entry.batch = batch;
        entry.run = None;
    }

    /// One effect for all of a batch's nodes that need the same thing next. Those that need a group are added to `for_groups`.
    fn advance_batch(&mut self, id: u64, batch: &mut Batch, for_groups: &mut Vec<Uid>) {
        let mut need_group = Vec::new();
        let mut need_lookup = Vec::new();
        let mut need_history = Vec::new();
        let mut need_past_runs = Vec::new();
        let mut need_inspection = Vec::new();
        let mut ready = BTreeMap::<usize, Vec<Uid>>::new();
        for uid in &batch.nodes {
            let entry = &self.entries[uid];
            let is_due = match entry.work {
                Work::Queued => true,
                Work::Rest(until) => until <= self.now.uptime,
                Work::Busy(_) | Work::Asking => false,
            };
            let Some(test_run) = entry.test_run.as_ref().filter(|_| is_due) else {
                continue;
            };
            let check = &self.policy.checks[test_run.step];
            if test_run.is_identified && test_run.ledger.is_none() {
                need_lookup.push(uid.clone());
            } else if test_run.needs_history {
                need_history.push(uid.clone());
            } else if test_run.past_runs == PastRuns::Due {
                need_past_runs.push(uid.clone());
            } else if check.needs_idle && self.is_giving_way(uid) {
                self.give_way(uid, "work is waiting");
            } else if check.needs_idle
                && let Some(why) = test_run.card_in_use()
            {
                self.keep_busy_node_back(uid, &why);
            } else if check.needs_idle && !test_run.is_idle {
                need_inspection.push(uid.clone());
            } else if check.group.is_some() {
                need_group.push(uid.clone());
            } else {
                ready.entry(test_run.step).or_default().push(uid.clone());
            }
        }
        batch.is_parked = !need_group.is_empty() && need_group.len() == batch.nodes.len();
        for_groups.extend(need_group);
        self.look_up(need_lookup);
        self.read_histories(need_history);
        self.read_past_runs(need_past_runs);
        self.inspect(&need_inspection);
        for (step, nodes) in ready {
            if !self.policy.checks[step].needs_idle || !self.keeps_gathering(id, batch, &nodes) {
                self.run_check(id, step, nodes);
            }
        }
    }

    fn keeps_gathering(&mut self, id: u64, batch: &mut Batch, ready: &[Uid]) -> bool {
        let is_behind = |uid| self.entries[uid].is_in_cheap_phase() && !ready.contains(uid);
        let is_any_behind = batch.nodes.iter().any(is_behind);
        self.scheduler
            .keeps_gathering(id, batch, is_any_behind, self.now.uptime)
    }

    /// Sets these nodes to wait for the result of the check at `step`.
    pub(super) fn begin_check(&mut self, step: usize, nodes: &[Uid]) -> RequestId {
        let phase = self.policy.checks[step].phase;
        let begun = self.now.uptime;
        for uid in nodes {
            let entry = self.entry(uid);
            entry.run = Some(PhaseRun {
                phase,
                step,
                batch: entry.batch,
                begun,
            });
            if !self.entries[uid].is_in_routine_check() {
                self.edit(uid).phase = Some(phase);
            }
        }
        self.begin_request(nodes)
    }

    pub(super) fn run_check(&mut self, batch: u64, step: usize, nodes: Vec<Uid>) {
        let check = Box::new(self.policy.checks[step].clone());
        let phase = check.phase;
        let request_id = self.begin_check(step, &nodes);
        self.out
            .effects
            .push(Effect::Run(request_id, check, self.targets(&nodes)));
        self.scheduler.begin_run(request_id, batch, phase, nodes);
    }

    /// A test takes all of a card, so someone's job would die of it.
    pub(super) fn keep_busy_node_back(&mut self, uid: &Uid, why: &str) {
        let record = &self.entries[uid].record;
        // A switch's fault calls for no load test of each node on it.
        let has_only_lost_a_link = record.repair.is_shared
            && record.flags.has_served
            && record
                .problem
                .as_ref()
                .is_some_and(|problem| problem.cause.is(Property::MayBeShared));
        if record.flags.may_skip_tests || has_only_lost_a_link {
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
}
