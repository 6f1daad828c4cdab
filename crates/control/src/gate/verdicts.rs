//! What follows when a phase has been judged.

use super::intents::{CardFailure, Intent};
use std::collections::BTreeSet;

use wattchdog_health::Verdict;
use wattchdog_health::ledger::{self, Batch};
use wattchdog_text::display::{count, excerpt};

use super::controls::Failure;
use super::routine::Routine;
use super::test_run::{Blame, NodeTestRun, PastRuns, PhaseResult, Trouble};
use super::{
    Cause, Gate, Gpu, Kind, NodeRecord, NodeState, Outcome, RequestId, Transition, Uid, Work,
};

pub(super) const LONGEST_REASON: usize = 700;

fn faults<'a>(gpus: impl IntoIterator<Item = &'a Gpu>, verb: &str) -> String {
    let each = gpus
        .into_iter()
        .filter_map(|gpu| Some(format!("{}{verb} {}", gpu.name(), gpu.fault.as_ref()?)));
    excerpt(&Vec::from_iter(each).join("; "), LONGEST_REASON)
}

impl Gate {
    /// Acts on the result of the node's latest phase. `batch_run` is the run that it shared with its batch.
    pub(super) fn conclude(&mut self, uid: &Uid, batch_run: Option<RequestId>) {
        let entry = self
            .entries
            .get_mut(uid)
            .expect("only a node under test is concluded");
        let Some(test_run) = &mut entry.test_run else {
            return;
        };
        test_run.compare_with_peers(self.peers.profile(uid));
        let (result, is_routine) = (test_run.result(&self.policy), test_run.is_routine);
        match result {
            PhaseResult::Fault(trouble) if entry.record.is_gone() => {
                self.fail_after_leaving(uid, trouble, batch_run)
            }
            _ if entry.record.is_gone() => _ = self.enter(uid, Transition::TestVoided),
            PhaseResult::Pass if test_run.past_runs == PastRuns::Unread => {
                test_run.past_runs = PastRuns::Due;
                entry.work = Work::Queued;
            }
            PhaseResult::Pass if let Some(step) = test_run.next_step(&self.policy) => {
                test_run.step = step;
                entry.work = Work::Queued;
                self.offer_control(uid);
            }
            PhaseResult::Pass if is_routine => {
                self.offer_control(uid);
                self.end_routine_check(uid, result);
            }
            _ if is_routine => self.end_routine_check(uid, result),
            PhaseResult::Pass => {
                self.offer_control(uid);
                self.pass(uid);
            }
            PhaseResult::Returner => self.reject_returner(uid),
            PhaseResult::Fault(trouble) => self.fail(uid, trouble.cause, batch_run),
            PhaseResult::Trouble(trouble) => self.conclude_trouble(uid, trouble),
        }
    }

    /// After a strike, or a fault that a remedy may mend, the ledger's history decides what follows.
    fn conclude_trouble(&mut self, uid: &Uid, trouble: Trouble) {
        let is_strike = trouble.verdict.is_strike() && self.policy.ledger.strikes > 0;
        if is_strike || self.repair_cause(uid, &trouble).is_some() {
            let entry = self.entry(uid);
            if let Some(test_run) = &mut entry.test_run {
                (test_run.needs_history, entry.work) = (true, Work::Queued);
            }
        } else {
            let is_of_group = self.is_in_group_check(uid);
            self.entry(uid).group_failures += u32::from(is_of_group);
            self.keep_back(uid, trouble);
        }
    }

    /// Commands go by name, so if another node has that name now, the output may be its own.
    fn fail_after_leaving(&mut self, uid: &Uid, trouble: Trouble, batch_run: Option<RequestId>) {
        let name = &self.entries[uid].record.target.name;
        if self
            .entries
            .values()
            .any(|other| other.record.target.name == *name && !other.record.is_gone())
        {
            self.enter(uid, Transition::TestVoided);
        } else {
            self.fail(uid, trouble.cause, batch_run);
        }
    }

    pub(super) fn test_run(&self, uid: &Uid) -> Option<&NodeTestRun> {
        self.entries[uid].test_run.as_deref()
    }

    pub(super) fn findings(&self, uid: &Uid, time: jiff::Timestamp) -> Batch {
        let Some(test_run) = self.test_run(uid) else {
            return Batch::default();
        };
        let mut batch = test_run.record(&self.policy, time);
        if !self.entries[uid].node.monitor_conditions.is_empty() {
            self.spare_old_conditions(
                uid,
                &test_run.all_findings(),
                &test_run.evidence().cards,
                &mut batch.events,
            );
        }
        batch
    }

    /// Where its cards are, for the ledger. An agent knows of a boot before the kubelet has told of it.
    pub(super) fn place(&self, uid: &Uid) -> ledger::Place {
        let node = &self.entries[uid].node;
        let mut place = node.place(self.policy.profile(node).price_per_hour);
        if let Some(agent_report) = self.agent_report_of(uid) {
            place.boot = agent_report.boot.replace('-', "");
        }
        place
    }

    /// Everything but condemnations, which need the authority.
    pub(super) fn write_down(&mut self, uid: &Uid, mut findings: Batch) {
        findings
            .events
            .retain(|event| event.kind != ledger::Kind::Condemn);
        if let Some(digest) = findings.evidence.keys().next() {
            self.edit(uid).evidence = Some(digest.clone());
        }
        self.out.changes.ledger.events.extend(findings.events);
        self.out.changes.ledger.evidence.extend(findings.evidence);
    }

    pub(super) fn pass(&mut self, uid: &Uid) {
        let cards = count(self.entries[uid].record.gpus.len() as u64, "known GPU");
        let reason = format!(
            "it passed {}, with {cards}{}",
            self.phases_run(uid),
            self.unread_by(uid)
        );
        self.note_load_test(uid);
        self.act_on(uid, Intent::Admit { reason });
    }

    pub(super) fn admit(&mut self, uid: &Uid, reason: String) {
        if self.entries[uid].record.flags.owes_second_pass {
            self.enter(uid, Transition::PassedOnce)
                .flags
                .owes_second_pass = false;
            let message =
                "testing it again: it has passed the test that it failed, and must do so twice";
            self.emit(uid, Kind::Retest, message.into());
            return;
        }
        // Dated to the lookup, so that the end of a parole overturns no decision that was made since.
        let looked_up = self
            .test_run(uid)
            .and_then(|test_run| test_run.ledger.as_ref())
            .map_or(self.now.wall, |lookup| lookup.1);
        self.write_down(uid, self.findings(uid, looked_up));
        self.confirm_by_flag(uid);
        self.controls.forget(uid);
        self.entry(uid).routine = Routine::after_pass(self.now.uptime);
        self.set_outcome(uid, Some(Outcome::Passed));
        self.entry(uid).group_failures = 0;
        self.entry(uid).shared_failures = 0;
        let record = self.enter(uid, Transition::TestPassed);
        record.cause = None;
        record.reason = reason;

        record.findings.clear();
        record.flags.has_failed_card = false;
    }

    fn reject_returner(&mut self, uid: &Uid) {
        let gpus = self
            .test_run(uid)
            .map(NodeTestRun::gpus)
            .unwrap_or_default();
        let reason = faults(&gpus, " is condemned");
        self.identify(uid, gpus);
        let now = self.now;
        self.edit(uid)
            .note_problem(now, &Cause::CONDEMNED, &reason, Verdict::Condemn);
        self.act_on(uid, Intent::Reject { reason });
    }

    pub(super) fn reject(&mut self, uid: &Uid, reason: String) {
        self.write_down(uid, self.findings(uid, self.now.wall));
        self.set_outcome(uid, None);
        self.controls.forget(uid);
        self.entry(uid).shared_failures = 0;
        let record = self.enter(uid, Transition::CameBack);
        (record.cause, record.reason) = (Some(Cause::CONDEMNED), reason.clone());

        record.flags.has_failed_card = false;
        self.emit(
            uid,
            Kind::Returner,
            format!("refused before any test: {reason}"),
        );
    }

    fn fail(&mut self, uid: &Uid, cause: Cause, batch_run: Option<RequestId>) {
        let (findings, mut gpus) = (
            self.findings(uid, self.now.wall),
            self.entries[uid].record.gpus.clone(),
        );
        for gpu in &mut gpus {
            // A later phase may have added a UUID to a serial.
            let is_its = |event: &&ledger::Event| {
                event.kind == ledger::Kind::Condemn
                    && (event.key() == gpu.key()
                        || gpu.uuid.is_none() && event.serial == gpu.serial)
            };
            let event = findings.events.iter().find(is_its).cloned();
            gpu.uuid = gpu
                .uuid
                .take()
                .or(event.as_ref().and_then(|event| event.uuid.clone()));
            gpu.fault = event.map(|event| event.reason);
        }
        if gpus.iter().all(|gpu| gpu.fault.is_none()) {
            let reason = format!(
                "a card failed ({cause}), and the output does not say which of its cards that is"
            );
            self.edit(uid).flags.has_failed_card = self.policy.enforce;
            return self.keep_back(uid, Trouble::new(Cause::UnnamedGpu, reason, Blame::Test));
        }
        self.fail_cards(uid, cause, gpus, findings, batch_run);
    }

    /// Some of `gpus` have a fault.
    pub(super) fn fail_cards(
        &mut self,
        uid: &Uid,
        cause: Cause,
        gpus: Vec<Gpu>,
        findings: Batch,
        batch_run: Option<RequestId>,
    ) {
        let (now, reason) = (self.now, faults(&gpus, ":"));
        self.identify(uid, gpus);
        self.edit(uid)
            .note_problem(now, &cause, &reason, Verdict::Condemn);
        self.act_on(
            uid,
            Intent::Condemn(CardFailure {
                cause,
                reason,
                findings,
                batch_run,
            }),
        );
    }

    /// The card is condemned once [`Gate::settle_failures`] believes the failure.
    pub(super) fn open_condemnation(&mut self, uid: &Uid, failure: CardFailure) {
        let CardFailure {
            cause,
            reason,
            findings,
            batch_run,
        } = failure;
        self.entry(uid).decided_after = findings
            .events
            .iter()
            .map(|event| event.time)
            .max()
            .unwrap_or_default();
        self.write_down(uid, findings);
        let counts = self.counts_toward_breaker(uid);
        self.set_outcome(uid, counts.then_some(Outcome::Failed));
        self.entry(uid).shared_failures = 0;
        let record = self.enter(uid, Transition::CardFailed);
        record.cause = Some(cause);
        record.reason = reason.clone();
        record.flags.has_failed_card = true;
        if record.phase.is_some_and(|phase| !phase.is_cheap()) {
            record.flags.may_skip_tests = false;
            record.flags.failed_in_service = false;
        }
        // What an operator upheld was an earlier failure.
        record.flags.is_upheld = false;
        let phase = record
            .phase
            .map_or(String::new(), |phase| format!(" the {phase} phase"));
        self.emit(uid, Kind::Failed, format!("failed{phase}: {reason}"));
        self.ask_for_control(uid, Failure::Card);
        self.open_failure(uid, batch_run);
    }

    /// Returns whether this node has a GPU id that another live node has too.
    pub(super) fn keep_back_duplicates(&mut self, uid: &Uid) -> bool {
        // A node in service is left alone, and one that is kept back has its own next test.
        let is_stoppable = |state| {
            matches!(
                state,
                NodeState::Testing
                    | NodeState::Passed
                    | NodeState::Failed
                    | NodeState::Rejected(_)
                    | NodeState::Quarantined(_)
            )
        };
        let Some(this_trouble) = self.duplicate_gpu_trouble(uid) else {
            return false;
        };
        let is_leaving = |other_node: &NodeRecord| {
            other_node.state == NodeState::Passed
                && self.reconciler.is_writing(&other_node.target.uid)
        };
        let duplicate_gpus = self
            .duplicate_gpus(uid)
            .filter(|(_, other_node)| is_stoppable(other_node.state) && !is_leaving(other_node));
        for other_node in
            BTreeSet::from_iter(duplicate_gpus.map(|(_, other_node)| other_node.target.uid.clone()))
        {
            let trouble = self
                .duplicate_gpu_trouble(&other_node)
                .unwrap_or_else(|| this_trouble.clone());
            self.keep_back(&other_node, trouble);
        }
        self.keep_back(uid, this_trouble);
        true
    }

    fn duplicate_gpu_trouble(&self, uid: &Uid) -> Option<Trouble> {
        let (gpu, other_node) = self.duplicate_gpus(uid).next()?;
        let so = match self.entries[&other_node.target.uid].node.is_ready {
            true => "so one of the two reports is wrong",
            false => "which is not Ready: delete that Node if its machine has gone",
        };
        let reason = format!("{} is on {} too, {so}", gpu.name(), other_node.target.name);
        Some(Trouble::new(Cause::DuplicateGpu, reason, Blame::Ours))
    }
}
