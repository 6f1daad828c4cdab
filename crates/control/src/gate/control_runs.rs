//! Finds a node to run a control on, for the failures that have none. See [`super::controls`].

use std::collections::BTreeMap;
use std::time::Duration;

use wattchdog_health::Phase;

use super::concerns::Concern;
use super::controls::{Failure, PhaseRun, Stage, Suspect};
use super::{
    Cause, Effect, Entry, Gate, Inspection, Kind, NOW, NodeState, RequestId, Transition, Uid, Work,
};
use crate::authority::actions::ActionKind;

const SEARCH_EVERY: Duration = Duration::from_secs(15);
/// Each is two calls to the API server.
const INSPECTIONS_A_SEARCH: usize = 10;
/// After a node was found busy, or was checked again.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(120);
/// After a node was taken out of service and gave no control.
const TAINT_AGAIN_AFTER: Duration = Duration::from_secs(3600);
/// A broken test keeps the control node out too. A second one allows for the first being bad.
const MOST_CONTROL_NODES: usize = 2;

#[derive(Default)]
pub(super) struct Search {
    /// The uptime of the next search, while a control is wanted.
    pub wake: Option<Duration>,
    /// The inspection that looks for an idle node, and the node whose failure it is for.
    inspection: Option<(RequestId, Uid)>,
}

impl Gate {
    /// The clause for a node's `refusal`.
    pub(super) fn waiting_for_control(&self, uid: &Uid) -> String {
        let phase = self.entries[uid].record.phase.unwrap_or(Phase::Identity);
        let node = if phase.is_cheap() {
            "another node"
        } else {
            "an idle or a new node"
        };
        let scope = self
            .controls
            .suspect(uid)
            .and_then(|suspect| suspect.scope.as_ref());
        let of_type = scope
            .filter(|name| !name.is_empty())
            .map_or(String::new(), |name| format!(" of the type {name}"));
        format!(
            "it waits for the {phase} phase to pass on {node}{of_type}, which would show that the test works"
        )
    }

    /// The node's latest phase has passed.
    pub(super) fn offer_control(&mut self, uid: &Uid) {
        let entry = self
            .entries
            .get_mut(uid)
            .expect("only a node under test passes");
        let Some(run) = entry.run else { return };
        if entry.is_in_routine_check() && !entry.record.findings.is_empty() {
            // It passes only because an operator has accepted what the test finds.
            return;
        }
        if !run.phase.is_cheap() {
            entry.control_from = Duration::ZERO;
        }
        for suspect in self
            .controls
            .passed(uid, &entry.node.instance_type, run, self.now.uptime)
        {
            self.test_again_for_control(&suspect);
        }
    }

    /// A node in the state `Failed` is not tested from here, since it first waits for its batch.
    pub(super) fn test_again_for_control(&mut self, uid: &Uid) {
        let is_retest_due = matches!(self.controls.stage(uid), Some(Stage::Retest(_)));
        let entry = self.entry(uid);
        if entry.record.state == NodeState::KeptBack && matches!(entry.work, Work::Rest(_)) {
            entry.work = NOW;
        } else if entry.record.is_in_service() && is_retest_due {
            self.check_at_once(uid);
        }
        self.touched.insert(uid.clone());
    }

    /// The node's latest phase has failed, and that would cost a card or the node.
    pub(super) fn ask_for_control(&mut self, uid: &Uid, failure: Failure) {
        let Entry {
            record, node, run, ..
        } = &self.entries[uid];
        // After a restart the run is not known, and only a control that begins from now on counts.
        let phase = record.phase.unwrap_or(Phase::Identity);
        let step = self
            .policy
            .checks
            .iter()
            .position(|check| check.phase >= phase)
            .unwrap_or(0);
        let run = run.unwrap_or(PhaseRun {
            phase,
            step,
            batch: 0,
            begun: self.now.uptime,
        });
        let is_peer = |(other_uid, other): (&Uid, &Entry)| {
            other_uid != uid
                && other.record.is_live()
                && other.node.instance_type == node.instance_type
                && other.is_gpu_node()
        };
        let has_peers = !record.is_gone() && self.entries.iter().any(is_peer);
        let scope = has_peers.then(|| node.instance_type.clone());
        self.controls
            .failed(uid, scope, run, failure, self.now.uptime);
    }

    /// An operator who upholds a failure takes the place of its control.
    pub(super) fn control_stage(&self, uid: &Uid) -> Stage {
        if self.entries[uid].record.flags.is_upheld {
            return Stage::Confirmed;
        }
        self.controls.stage(uid).unwrap_or(Stage::NoControl)
    }

    pub(super) fn retest_after_control(&mut self, uid: &Uid) {
        let record = self.enter(uid, Transition::ControlPassed);
        record.flags.owes_second_pass = true;
        let message =
            "testing it again: the test has passed on another node, and may have been mended since";
        self.emit(uid, Kind::Retest, message.into());
    }

    pub(super) fn search_for_controls(&mut self) {
        if self.breaker.is_tripped() || self.controls.without_control().next().is_none() {
            self.search.wake = None;
            return;
        }
        // A node that is about to be tainted may be the control, which the next step will show.
        if !self.retaints.is_empty() || self.search.wake.is_some_and(|at| at > self.now.uptime) {
            return;
        }
        let mut wanted = BTreeMap::new();
        for (
            uid,
            Suspect {
                latest_run: run,
                scope,
                ..
            },
        ) in self.controls.without_control()
        {
            let record = &self.entries[uid].record;
            // Its own batch may still bring one.
            if !record.is_gone()
                && !record.flags.is_upheld
                && !self.scheduler.is_in_phase(run.batch, run.phase)
            {
                wanted
                    .entry((run.phase, scope.clone()))
                    .or_insert_with(|| uid.clone());
            }
        }
        self.search.wake = (!wanted.is_empty()).then(|| self.now.uptime + SEARCH_EVERY);
        for ((phase, _), suspect) in wanted {
            if phase.is_cheap() {
                self.check_a_serving_node(&suspect);
            } else if !self.is_control_coming(&suspect) {
                self.look_for_idle_node(&suspect);
            }
        }
    }

    /// Whether a node that is in its first test will run the suspect's phase, or began it late enough.
    fn is_control_coming(&self, suspect: &Uid) -> bool {
        let Some(suspect) = self.controls.suspect(suspect) else {
            return false;
        };
        let step = suspect.latest_run.step;
        let is_in_time =
            |run: PhaseRun| run.step < step || run.step == step && run.begun >= suspect.since;
        self.entries.values().any(
            |Entry {
                 record,
                 node,
                 run,
                 work,
                 ..
             }| {
                let is_first_test =
                    record.is_live() && record.attempts == 0 && !record.flags.has_failed_card;
                match record.state {
                    _ if !is_first_test || !suspect.accepts(&node.instance_type) => false,
                    NodeState::Waiting => *work == Work::Queued || record.flags.owes_taint,
                    NodeState::Testing => run.is_none_or(is_in_time),
                    _ => false,
                }
            },
        )
    }

    fn control_candidates(&self, suspect: &Uid, is_fit: impl Fn(&Entry) -> bool) -> Vec<Uid> {
        let Some(suspect) = self.controls.suspect(suspect) else {
            return Vec::new();
        };
        self.well_nodes(|entry| suspect.accepts(&entry.node.instance_type) && is_fit(entry))
    }

    /// Nodes in service that passed their last check, with those that have been left alone longest first.
    pub(super) fn well_nodes(&self, is_fit: impl Fn(&Entry) -> bool) -> Vec<Uid> {
        let is_candidate = |entry: &&Entry| {
            let is_well = entry.routine.has_passed()
                && entry.record.problem.is_none()
                && entry.record.findings.is_empty();
            entry.is_serving() && is_well && is_fit(entry)
        };
        let mut candidates = Vec::from_iter(self.entries.values().filter(is_candidate));
        candidates.sort_by_key(|entry| entry.control_from);
        candidates
            .into_iter()
            .map(|entry| entry.record.target.uid.clone())
            .collect()
    }

    /// Whether a well node may be taken out of service for another's sake.
    pub(super) fn may_be_taken(&self, entry: &Entry) -> bool {
        // A full test would keep back a node that someone has let in, or that has a doubtful line in its log.
        let is_clean =
            entry.record.cause.is_none() && self.signals(&entry.record.target.uid).is_empty();
        entry.control_from <= self.now.uptime && !entry.node.is_draining && is_clean
    }

    /// The cheap phases only read, so a busy node will do.
    fn check_a_serving_node(&mut self, suspect: &Uid) {
        let candidates =
            self.control_candidates(suspect, |entry| matches!(entry.work, Work::Rest(_)));
        if let Some(uid) = candidates.first() {
            return self.check_at_once(uid);
        }
        // The test has failed every node in service. If it has been mended, any of them will now pass.
        let now = self.now.uptime;
        let is_due =
            |uid: &&Uid| self.entries[*uid].is_serving() && self.entries[*uid].control_from <= now;
        let next = self
            .controls
            .without_control()
            .map(|(uid, _)| uid)
            .find(is_due)
            .cloned();
        if let Some(uid) = next {
            self.entry(&uid).control_from = now + ASK_AGAIN_AFTER;
            self.check_at_once(&uid);
        }
    }

    fn look_for_idle_node(&mut self, suspect: &Uid) {
        let is_out = |entry: &&Entry| {
            let record = &entry.record;
            record.flags.is_control
                && record.is_live()
                && (record.is_undecided() || record.state == NodeState::Failed)
        };
        let control_nodes = self.entries.values().filter(is_out).count();
        if self.search.inspection.is_some()
            || control_nodes >= MOST_CONTROL_NODES
            || !self.can_spare_a_node()
        {
            return;
        }
        let mut candidates = self.control_candidates(suspect, |entry| self.may_be_taken(entry));
        candidates.truncate(INSPECTIONS_A_SEARCH);
        if candidates.is_empty() {
            return;
        }
        let request_id = RequestId(self.next_serial());
        self.search.inspection = Some((request_id, suspect.clone()));
        self.out
            .effects
            .push(Effect::Inspect(request_id, self.targets(&candidates)));
    }

    pub(super) fn is_search(&self, request_id: RequestId) -> bool {
        self.search
            .inspection
            .as_ref()
            .is_some_and(|(awaited, _)| *awaited == request_id)
    }

    pub(super) fn searched(&mut self, found: Vec<(Uid, Result<Inspection, String>)>) {
        let Some((_, suspect)) = self.search.inspection.take() else {
            return;
        };
        let mut idle = None;
        for (uid, inspection) in found {
            let Some(entry) = self.entries.get_mut(&uid) else {
                continue;
            };
            if inspection.is_ok_and(|inspection| inspection.is_idle(&entry.record.target))
                && entry.is_serving()
            {
                idle.get_or_insert(uid);
            } else {
                entry.control_from = self.now.uptime + ASK_AGAIN_AFTER;
            }
        }
        let is_still_wanted =
            self.controls.stage(&suspect) == Some(Stage::NoControl) && !self.breaker.is_tripped();
        self.fleet = None;
        if let Some(uid) = idle
            && is_still_wanted
            && self.can_spare_a_node()
        {
            self.take_as_control(&uid, &suspect);
        }
    }

    /// It is tainted for the length of the test, so that no pod starts on a card under load.
    fn take_as_control(&mut self, uid: &Uid, suspect: &Uid) {
        let suspect = &self.entries[suspect].record.target.name;
        let reason =
            format!("it is idle, and can show whether the test that {suspect} failed works");

        self.request_retaint(uid, Concern::recheck(Cause::Control, &reason));
    }

    pub(super) fn note_taken_as_control(&mut self, uid: &Uid) {
        self.entry(uid).control_from = self.now.uptime + TAINT_AGAIN_AFTER;
    }

    pub(super) fn can_spare_a_node(&mut self) -> bool {
        self.preview(ActionKind::Recheck, self.policy.floor).is_ok()
    }
}
