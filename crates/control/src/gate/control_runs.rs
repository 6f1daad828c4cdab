//! Finds a node to run a control on, for the failures that have none. See [`super::controls`].

use std::collections::BTreeMap;
use std::time::Duration;

use wattchdog_health::Phase;

use super::controls::{Failure, PhaseRun, Stage};
use super::dossier::RECALLED;
use super::{Effect, Entry, Gate, Inspection, Kind, NOW, State, Ticket, Uid, Work};

const SEARCH_EVERY: Duration = Duration::from_secs(15);
/// Each is two calls to the API server.
const INSPECTIONS_A_SEARCH: usize = 10;
/// How long a node is left alone after it was found busy, or was tried and gave no control.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(120);
const TAINT_AGAIN_AFTER: Duration = Duration::from_secs(3600);
/// A broken test keeps the control node out too. A second one allows for the first being bad.
const MOST_CONTROL_NODES: usize = 2;

#[derive(Default)]
pub(super) struct Search {
    /// The uptime of the next search, while a control is wanted.
    pub wake: Option<Duration>,
    not_before: Duration,
    /// The inspection that looks for an idle node, and the node whose failure it is for.
    inspection: Option<(Ticket, Uid)>,
}

/// The clause for a node's `refusal`.
pub(super) fn waiting_for(phase: Phase) -> String {
    let node = if phase.is_cheap() { "another node" } else { "an idle or a new node" };
    format!("it waits for the {phase} phase to pass on {node}, which would show that the test works")
}

impl Gate {
    /// The node's latest phase has passed.
    pub(super) fn offer_control(&mut self, uid: &Uid) {
        let Some(run) = self.entries[uid].run else { return };
        if !run.phase.is_cheap() {
            self.entry(uid).control_from = Duration::ZERO;
        }
        for suspect in self.controls.passed(uid, run, self.now.uptime) {
            let entry = self.entry(&suspect);
            if entry.dossier.state == State::KeptBack && matches!(entry.work, Work::Rest(_)) {
                entry.work = NOW;
            }
            self.touched.insert(suspect);
        }
    }

    /// The node's latest phase has failed, and that would cost a card or the node.
    pub(super) fn ask_for_control(&mut self, uid: &Uid, failure: Failure) {
        let Entry { dossier, run, .. } = &self.entries[uid];
        // After a restart the run is not known, and only a control that begins from now on counts.
        let phase = dossier.phase.unwrap_or(Phase::Identity);
        let run = run.unwrap_or(PhaseRun { phase, batch: 0, begun: self.now.uptime });
        self.controls.failed(uid, run, failure, self.now.uptime);
    }

    /// An operator who upholds a failure takes the place of its control.
    pub(super) fn control_stage(&self, uid: &Uid) -> Stage {
        if self.entries[uid].dossier.flags.is_upheld {
            return Stage::Confirmed;
        }
        self.controls.stage(uid).unwrap_or(Stage::NoControl)
    }

    pub(super) fn retest_after_control(&mut self, uid: &Uid) {
        let dossier = self.enter(uid, State::Waiting);
        dossier.flags.owes_second_pass = true;
        let message = "testing it again: the test has passed on another node, and may have been mended since";
        self.say(uid, Kind::Retest, message.into());
    }

    pub(super) fn search_for_controls(&mut self) {
        let mut wanted = BTreeMap::new();
        for (uid, phase, since) in self.controls.wanted() {
            let Entry { dossier, batch, .. } = &self.entries[uid];
            // Its own batch may still bring one.
            if !dossier.flags.is_gone && !dossier.flags.is_upheld && !self.dispatch.is_in_phase(*batch, phase)
            {
                wanted.entry(phase).or_insert((uid.clone(), since));
            }
        }
        for (uid, run) in self.routine_faults_without_control() {
            wanted.entry(run.phase).or_insert((uid, run.begun));
        }
        self.search.wake = None;
        if wanted.is_empty() || self.breaker.trip.is_some() {
            self.search.not_before = Duration::ZERO;
            return;
        }
        if self.search.not_before <= self.now.uptime {
            self.search.not_before = self.now.uptime + SEARCH_EVERY;
            for (phase, (suspect, since)) in wanted {
                if phase.is_cheap() {
                    self.check_a_serving_node(&suspect);
                } else if !self.is_control_coming(phase, since) {
                    self.look_for_idle_node(&suspect);
                }
            }
        }
        self.search.wake = Some(self.search.not_before);
    }

    /// Whether a node that is in its first test will run this phase, or began it late enough.
    fn is_control_coming(&self, phase: Phase, since: Duration) -> bool {
        self.entries.values().any(|Entry { dossier, run, work, .. }| {
            let is_first_test = dossier.is_live() && dossier.attempts == 0 && !dossier.flags.has_failed_card;
            let is_in_time = |run: PhaseRun| run.phase < phase || run.phase == phase && run.begun >= since;
            match dossier.state {
                State::Waiting => is_first_test && (*work == Work::Queued || dossier.flags.owes_taint),
                State::Testing => is_first_test && run.is_none_or(is_in_time),
                _ => false,
            }
        })
    }

    /// Nodes in service that passed their last check. Those of the suspect's type come first, and then
    /// those that have been left alone longest.
    fn control_candidates(&self, suspect: &Uid, is_fit: impl Fn(&Entry) -> bool) -> Vec<Uid> {
        let instance_type = &self.entries[suspect].node.instance_type;
        let is_candidate = |entry: &&Entry| {
            entry.is_serving()
                && entry.routine.has_passed()
                && entry.dossier.problem.is_none()
                && is_fit(entry)
        };
        let mut candidates = Vec::from_iter(self.entries.values().filter(is_candidate));
        candidates.sort_by_key(|entry| (entry.node.instance_type != *instance_type, entry.control_from));
        candidates.into_iter().map(|entry| entry.dossier.target.uid.clone()).collect()
    }

    /// The cheap phases only read, so a busy node will do.
    fn check_a_serving_node(&mut self, suspect: &Uid) {
        let candidates = self.control_candidates(suspect, |entry| matches!(entry.work, Work::Rest(_)));
        if let Some(uid) = candidates.first() {
            self.check_at_once(uid);
        }
    }

    fn look_for_idle_node(&mut self, suspect: &Uid) {
        let is_out = |entry: &&Entry| entry.dossier.flags.is_control && entry.dossier.is_live();
        let control_nodes = self.entries.values().filter(is_out).count();
        if self.search.inspection.is_some() || control_nodes >= MOST_CONTROL_NODES || !self.can_spare_a_node()
        {
            return;
        }
        let now = self.now.uptime;
        let mut candidates =
            self.control_candidates(suspect, |entry| entry.control_from <= now && !entry.node.is_draining);
        candidates.truncate(INSPECTIONS_A_SEARCH);
        if candidates.is_empty() {
            return;
        }
        let ticket = Ticket(self.next_serial());
        self.search.inspection = Some((ticket, suspect.clone()));
        self.out.effects.push(Effect::Inspect(ticket, self.targets(&candidates)));
    }

    pub(super) fn is_search(&self, ticket: Ticket) -> bool {
        self.search.inspection.as_ref().is_some_and(|(own, _)| *own == ticket)
    }

    pub(super) fn searched(&mut self, found: Vec<(Uid, Result<Inspection, String>)>) {
        let Some((_, suspect)) = self.search.inspection.take() else { return };
        let mut idle = None;
        for (uid, inspection) in found {
            let Some(entry) = self.entries.get_mut(&uid) else { continue };
            if inspection.is_ok_and(|inspection| inspection.is_idle(&entry.dossier.target))
                && entry.is_serving()
            {
                idle.get_or_insert(uid);
            } else {
                entry.control_from = self.now.uptime + ASK_AGAIN_AFTER;
            }
        }
        let is_still_wanted =
            self.controls.stage(&suspect) == Some(Stage::NoControl) && self.breaker.trip.is_none();
        self.capacity = None;
        if let Some(uid) = idle
            && is_still_wanted
            && self.can_spare_a_node()
        {
            self.take_as_control(&uid, &suspect);
        }
    }

    /// It is tainted for the length of the test, so that no pod starts on a card under load.
    fn take_as_control(&mut self, uid: &Uid, suspect: &Uid) {
        let suspect = &self.entries[suspect].dossier.target.name;
        let reason = format!("it is idle, and can show whether the test that {suspect} failed works");
        self.entry(uid).control_from = self.now.uptime + TAINT_AGAIN_AFTER;
        self.send_back(uid, State::Waiting);
        let dossier = self.edit(uid);
        dossier.cause = RECALLED.into();
        dossier.reason = reason.clone();
        dossier.flags.is_control = true;
        dossier.flags.may_skip_tests = true;
        self.say(uid, Kind::Recalled, format!("tainted, and testing it again: {reason}")).cause =
            "gate.control".into();
    }
}
