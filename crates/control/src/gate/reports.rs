//! Takes what the nodes of a batch run print, and decides when a node's report is final.

use std::rc::Rc;

use wattchdog_health::Phase;

use super::scheduler::{Draft, Lane, batch_size};
use super::signals::PassiveSignals;
use super::test_run::{Blame, NodeTestRun, PhaseResult, Trouble};
use super::{Cause, Gate, NodeState, Report, RequestId, Uid, Work};

#[derive(Clone, Debug)]
pub enum BatchRunEnd {
    /// It ended by itself. Some nodes may have answered, however it ended.
    Ended(String),
    TimedOut(String),
    /// It could not be started, which is no node's fault.
    NotStarted(String),
}

impl Gate {
    pub(super) fn reported(&mut self, request_id: RequestId, uid: &Uid, report: Report) {
        let Some(run) = self.scheduler.run(request_id) else {
            return;
        };
        if run
            .ahead
            .get(uid)
            .is_some_and(|size| *size != report.size())
        {
            run.ahead.remove(uid);
            let batch = run.batch;
            let phase = run.phase;
            return self.printed_after_going_ahead(uid, batch, phase);
        }
        if !self.awaits(uid, request_id) {
            return;
        }
        let entry = &self.entries[uid];
        let Some(test_run) = &entry.test_run else {
            return;
        };
        // In service, the kernel's errors and other monitors' conditions are weighed as they come.
        let signals = if test_run.is_routine {
            PassiveSignals::default()
        } else {
            self.signals(uid)
        };
        let report_size = report.size();
        let is_final = report.is_final;
        let test_run = test_run.with(&self.policy, report, &signals);
        let (model, equipment) = test_run.equipment();
        self.peers
            .note(uid, &entry.node.instance_type, model, equipment);
        if is_final {
            self.accept(uid, test_run, request_id);
        } else if let Some(run) = self.scheduler.run(request_id) {
            run.drafts.insert(
                uid.clone(),
                Draft {
                    test_run,
                    report_size,
                },
            );
        }
    }

    /// The report that the node passed on was not all of its output.
    fn printed_after_going_ahead(&mut self, uid: &Uid, batch: u64, phase: Phase) {
        self.scheduler.note_pause(phase);
        if self.scheduler.lane(batch) == Some(Lane::Routine) {
            return self.restart_routine_check(uid);
        }
        let Some(record) = self.entries.get(uid).map(|entry| &entry.record) else {
            return;
        };
        let rests_on_pass = matches!(
            record.state,
            NodeState::Testing | NodeState::Passed | NodeState::Admitted | NodeState::WouldAdmit
        );
        if rests_on_pass && record.is_live() {
            let why = format!("it printed more in the {phase} phase after it had gone ahead");
            self.start_over(uid, &why);
        }
    }

    pub(super) fn not_started(&mut self, request_id: RequestId, uid: &Uid, why: String) {
        if self.awaits(uid, request_id) {
            self.keep_back(uid, Trouble::new(Cause::NoCommand, why, Blame::Ours));
        }
    }

    /// The nodes that have passed need not wait for one that hangs. A failure does.
    pub(super) fn output_idle(&mut self, request_id: RequestId) {
        let is_trusted = self.scheduler.trusts_whole_reports(request_id);
        let Some(run) = self.scheduler.run(request_id) else {
            return;
        };
        for (
            uid,
            Draft {
                test_run,
                report_size,
            },
        ) in std::mem::take(&mut run.drafts)
        {
            if is_trusted
                && test_run.looks_whole
                && self.passes(&test_run)
                && self.awaits(&uid, request_id)
            {
                self.accept(&uid, test_run, request_id);
                if let Some(run) = self.scheduler.run(request_id) {
                    run.ahead.insert(uid, report_size);
                }
            }
        }
    }

    pub(super) fn batch_run_ended(&mut self, request_id: RequestId, end: &BatchRunEnd) {
        let is_trusted = self.scheduler.trusts_whole_reports(request_id);
        let Some(mut run) = self.scheduler.end_run(request_id) else {
            return;
        };
        let phase = run.phase;
        run.nodes.retain(|uid| self.awaits(uid, request_id));
        for uid in &run.nodes {
            let draft = run.drafts.remove(uid).map(|draft| draft.test_run);
            match (draft, end) {
                (None, BatchRunEnd::NotStarted(how)) => {
                    self.keep_back(
                        uid,
                        Trouble::new(Cause::NoCommand, how.clone(), Blame::Ours),
                    );
                }
                (None, BatchRunEnd::Ended(how) | BatchRunEnd::TimedOut(how)) => {
                    let reason = format!("it gave no answer in the {phase} phase ({how})");
                    let blame = if self.is_in_group_check(uid) {
                        Blame::Ours
                    } else {
                        Blame::Unknown
                    };
                    self.keep_back(uid, Trouble::new(Cause::NoAnswer, reason, blame));
                }
                (Some(test_run), BatchRunEnd::TimedOut(how))
                    if !(is_trusted && test_run.looks_whole) && self.passes(&test_run) =>
                {
                    self.keep_back_cut_off(uid, phase, how);
                }
                (Some(test_run), _) => self.accept(uid, test_run, request_id),
            }
        }
    }

    fn passes(&self, test_run: &NodeTestRun) -> bool {
        matches!(test_run.result(&self.policy), PhaseResult::Pass)
    }

    /// Any node of a run that timed out may be the one that was cut off. It is to blame only if it ran alone.
    fn keep_back_cut_off(&mut self, uid: &Uid, phase: Phase, how: &str) {
        let blame = if batch_size(&self.policy, self.entries[uid].shared_failures) == 1 {
            Blame::Unknown
        } else {
            self.entry(uid).shared_failures += 1;
            Blame::Ours
        };
        let reason = format!("its {phase} output may not be whole ({how})");
        self.keep_back(uid, Trouble::new(Cause::TimedOut, reason, blame));
    }

    /// The node's report of this phase is final.
    fn accept(&mut self, uid: &Uid, test_run: NodeTestRun, batch_run: RequestId) {
        let is_identity = test_run.step == 0;
        let is_routine = test_run.is_routine;
        let gpus = test_run.gpus();
        let entry = self.entry(uid);
        entry.work = Work::Queued;
        entry.test_run = Some(Box::new(test_run));
        // After the identity phase, the ledger is asked first, whatever else is wrong with the node.
        if !is_identity {
            self.conclude(uid, Some(batch_run));
        } else if gpus.is_empty() {
            self.consulted(uid, Rc::default());
        } else if is_routine {
            self.learn_cards_in_service(uid);
        } else {
            self.identify(uid, gpus);
        }
    }
}
