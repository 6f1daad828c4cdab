//! When most nodes fail, the test or the image is more likely at fault than their cards.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use wattchdog_health::{Phase, ledger};

use super::controls::Stage;
use super::{
    Cause, Entry, Event, Gate, Kind, NOW, NodeRecord, Outcome, RequestId, State, TerminationReason,
    Uid, Work,
};
use crate::RefusalCode;
use crate::authority::gate::Revision;

const WINDOW: usize = 20;
const FEWEST_FAILURES: usize = 3;
/// A node that has gone stays in the order of starts until this many have started after it.
const HISTORY: i64 = 1000;
const WAITS_FOR_NEIGHBOURS: &str =
    "it waits for the nodes that started beside it, which could still trip the breaker";

#[derive(Clone, Debug, PartialEq)]
pub struct Trip {
    pub at: Timestamp,
    pub reason: String,
}

/// Whether so many of `all` nodes have failed that it points at the test.
pub(super) fn is_most(failed: usize, all: usize) -> bool {
    failed >= FEWEST_FAILURES && 2 * failed > all
}

pub(super) struct Breaker {
    pub trip: Option<Trip>,
    /// In the order that they were started.
    trials: BTreeMap<i64, Uid>,
    /// Failed cards that are not condemned yet, with the call that they failed in and the latest start by then.
    pub unsettled: BTreeMap<Uid, (Option<RequestId>, i64)>,
    /// Nodes that have just failed without a card to blame, and whether each is to be replaced.
    pub unattributed_failures: Vec<(Uid, bool)>,
    /// Nodes that have gone, and may be due to be forgotten.
    pub departed: BTreeSet<Uid>,
}

impl Breaker {
    pub fn new(trip: Option<Trip>) -> Self {
        let (trials, unsettled, unattributed_failures, departed) = Default::default();
        Self {
            trip,
            trials,
            unsettled,
            unattributed_failures,
            departed,
        }
    }

    pub fn resume(&mut self, record: &NodeRecord) {
        self.trials.extend(
            record
                .trial
                .map(|(place, _)| (place, record.target.uid.clone())),
        );
    }

    fn latest(&self) -> i64 {
        self.trials.last_key_value().map_or(0, |(place, _)| *place)
    }

    pub fn is_history(&self, record: &NodeRecord) -> bool {
        record
            .trial
            .is_some_and(|(place, _)| place + HISTORY > self.latest())
    }

    /// The runs of starts around `place` of which too many failed, the worst last. Every run that holds it is
    /// weighed, since a wave is over before its first batch's failures are in. Starts after `horizon`
    /// are left out: they have had no time to fail.
    fn suspects(&self, place: i64, horizon: i64, has_failed: impl Fn(&Uid) -> bool) -> Vec<Run> {
        let mut near = Vec::from_iter(self.trials.range(..place).rev().take(WINDOW - 1));
        near.reverse();
        near.extend(self.trials.range(place..=horizon.max(place)).take(WINDOW));
        let near = Vec::from_iter(
            near.into_iter()
                .map(|(_, uid)| Some(uid).filter(|uid| has_failed(uid))),
        );
        let is_suspect = |run: &&[Option<&Uid>]| is_most(run.iter().flatten().count(), run.len());
        let run = |run: &[Option<&Uid>]| Run {
            failed: run.iter().flatten().copied().cloned().collect(),
            of: run.len(),
        };
        let mut runs = Vec::from_iter(
            near.windows(WINDOW.min(near.len()).max(1))
                .filter(is_suspect)
                .map(run),
        );
        runs.sort_by_key(|run| run.failed.len());
        runs
    }
}

/// Of the GPU nodes that have been in service, by instance type.
#[derive(Default)]
pub(super) struct Problems {
    nodes: BTreeMap<String, usize>,
    /// How many of them have a problem with each cause.
    by_cause: BTreeMap<(String, Cause), usize>,
}

struct Run {
    failed: Vec<Uid>,
    of: usize,
}

impl Gate {
    pub(super) fn begin_trial(&mut self, uid: &Uid) {
        let place = self.breaker.latest() + 1;
        self.breaker.trials.insert(place, uid.clone());
        self.edit(uid).trial = Some((place, Outcome::Pending));
        let oldest = self.breaker.trials.get(&(place - HISTORY));
        self.breaker.departed.extend(
            oldest
                .filter(|uid| self.entries[*uid].record.flags.is_gone)
                .cloned(),
        );
    }

    /// `None` takes it out of the count.
    pub(super) fn count(&mut self, uid: &Uid, outcome: Option<Outcome>) {
        if outcome.is_some() && self.entries[uid].record.trial.is_none() {
            self.begin_trial(uid);
        }
        let Some((place, _)) = self.entries[uid].record.trial else {
            return;
        };
        self.edit(uid).trial = outcome.map(|outcome| (place, outcome));
        if outcome.is_none() {
            self.breaker.trials.remove(&place);
            self.breaker
                .departed
                .extend(self.entries[uid].record.flags.is_gone.then(|| uid.clone()));
        }
    }

    pub(super) fn count_if_pending(&mut self, uid: &Uid, outcome: Outcome) {
        if self.outcome(uid) == Some(Outcome::Pending) {
            self.count(uid, Some(outcome));
        }
    }

    fn outcome(&self, uid: &Uid) -> Option<Outcome> {
        self.entries[uid].record.trial.map(|(_, outcome)| outcome)
    }

    pub(super) fn weigh_failure(&mut self, uid: &Uid, batch_run: Option<RequestId>) {
        self.entry(uid).work = Work::Queued;
        self.breaker
            .unsettled
            .insert(uid.clone(), (batch_run, self.breaker.latest()));
    }

    /// Trips if the failures around this node call for it. Returns whether they still might, were every
    /// node to fail for which `is_open` holds.
    fn is_in_doubt(
        &mut self,
        uid: &Uid,
        horizon: i64,
        is_open: impl Fn(&Self, &Uid) -> bool,
    ) -> bool {
        // An operator has upheld a failure that has no place.
        let Some((place, _)) = self.entries[uid].record.trial else {
            return false;
        };
        let has_failed = |uid: &Uid| self.outcome(uid) == Some(Outcome::Failed);
        let is_in_doubt = !self
            .breaker
            .suspects(place, horizon, |uid| has_failed(uid) || is_open(self, uid))
            .is_empty();
        if is_in_doubt {
            // The worst gives the reason. Its start may be past a broken test's first victims, which the others hold.
            self.breaker
                .suspects(place, horizon, has_failed)
                .iter()
                .rev()
                .for_each(|run| self.trip(run));
        }
        is_in_doubt
    }

    /// Failures finish sooner than passes. So each waits for the nodes in its own call, and for any
    /// others whose results could still trip the breaker.
    pub(super) fn settle(&mut self) {
        for (uid, is_to_go) in std::mem::take(&mut self.breaker.unattributed_failures) {
            let is_open = |gate: &Self, uid: &Uid| {
                let other = &gate.entries[uid].record;
                other.is_undecided() && !other.flags.is_overdue
            };
            let is_in_doubt = self.is_in_doubt(&uid, self.breaker.latest(), is_open);
            let is_confirmed = self.control_stage(&uid) == Stage::Confirmed;
            if !is_to_go || !is_confirmed || self.entries[&uid].record.state != State::KeptBack {
                continue;
            }
            if !is_in_doubt {
                self.enter(&uid, State::Rejected).termination_reason =
                    Some(TerminationReason::Overdue);
            } else if self.breaker.trip.is_none() {
                self.show_refusal(
                    &uid,
                    RefusalCode::Neighbours
                        .with_text(format!("not terminated: {WAITS_FOR_NEIGHBOURS}")),
                );
            }
        }
        for (uid, (batch_run, horizon)) in self.breaker.unsettled.clone() {
            if batch_run.is_some_and(|batch_run| self.dispatch.is_running(batch_run)) {
                continue;
            }
            let phase = self.entries[&uid].record.phase;
            let is_open = |gate: &Self, uid: &Uid| {
                let other = &gate.entries[uid].record;
                match gate.outcome(uid) {
                    Some(Outcome::Pending) => other.phase <= phase,
                    // Its answer may only have been lost, and its next test may fail like this one.
                    Some(Outcome::Unsure) => other.is_undecided() && !other.flags.is_overdue,
                    _ => false,
                }
            };
            let is_in_doubt = self.is_in_doubt(&uid, horizon, is_open);
            if self.breaker.trip.is_some() {
                self.breaker.unsettled.remove(&uid);
                self.refuse_for_breaker(&uid);
            } else {
                self.settle_failed_card(&uid, is_in_doubt);
            }
        }
    }

    fn settle_failed_card(&mut self, uid: &Uid, is_in_doubt: bool) {
        let Entry { record, batch, .. } = &self.entries[uid];
        let phase = record.phase.unwrap_or(Phase::Identity);
        let is_batch_pending = self.dispatch.is_in_phase(*batch, phase);
        match self.control_stage(uid) {
            Stage::Confirmed if is_in_doubt => {
                self.show_refusal(
                    uid,
                    RefusalCode::Neighbours
                        .with_text(format!("not condemned: {WAITS_FOR_NEIGHBOURS}")),
                );
            }
            Stage::Confirmed => {
                self.breaker.unsettled.remove(uid);
                self.request_action(uid, None);
            }
            Stage::Retest(_) if is_batch_pending => {}
            // It cannot be tested again. The ledger has the failure as a sighting, with its evidence.
            _ if record.flags.is_gone && !is_batch_pending => {
                self.controls.forget(uid);
                self.breaker.unsettled.remove(uid);
                self.entry(uid).work = NOW;
            }
            Stage::Retest(_) => self.retest_after_control(uid),
            Stage::NoControl => self.show_refusal(
                uid,
                RefusalCode::NoControl
                    .with_text(format!("not condemned: {}", self.waiting_for_control(uid))),
            ),
        }
    }

    /// Whether the breaker counts the failure of this node's present test.
    ///
    /// Nodes that fail in service are the only ones to be called back, so they fail in a row however good the
    /// tests are. They count only if most nodes of their type have the same problem.
    pub(super) fn counts_toward_breaker(&mut self, uid: &Uid) -> bool {
        let Entry { record, node, .. } = &self.entries[uid];
        let is_found_in_service =
            record.flags.failed_in_service && record.phase.is_none_or(Phase::is_cheap);
        let Some(problem) = record.problem.as_ref().filter(|_| is_found_in_service) else {
            return true;
        };
        let problems = self.problems.get_or_insert_with(|| {
            let mut problems = Problems::default();
            for other @ Entry { record, node, .. } in self.entries.values() {
                if record.flags.has_served && record.is_live() && other.is_gpu_node() {
                    *problems
                        .nodes
                        .entry(node.instance_type.clone())
                        .or_default() += 1;
                    if let Some(problem) = &record.problem {
                        *problems
                            .by_cause
                            .entry((node.instance_type.clone(), problem.cause.clone()))
                            .or_default() += 1;
                    }
                }
            }
            problems
        });
        let nodes = problems
            .nodes
            .get(&node.instance_type)
            .copied()
            .unwrap_or(0);
        let alike = problems
            .by_cause
            .get(&(node.instance_type.clone(), problem.cause.clone()))
            .copied()
            .unwrap_or(0);
        is_most(alike, nodes)
    }

    fn trip(&mut self, Run { failed, of }: &Run) {
        if self.breaker.trip.is_none() {
            let reason = format!(
                "{} of {of} nodes that were started in a row have failed",
                failed.len()
            );
            let message = format!(
                "{reason}, which points at the test or the image. Nothing more is condemned or terminated until `wattchdog gate reset`"
            );
            self.out.events.push(Event::new(Kind::Tripped, message));
            self.breaker.trip = Some(Trip {
                at: self.now.wall,
                reason,
            });
            self.out.changes.breaker = Some(self.breaker.trip.clone());
        }
        for uid in failed {
            let record = &self.entries[uid].record;
            let Some(of) = record.condemned_at.filter(|_| !record.flags.is_suspended) else {
                continue;
            };
            let reason = "Suspended: the breaker tripped, so the test may be at fault.";
            let suspend = |event| ledger::Event {
                kind: ledger::Kind::Pardon,
                suspends: true,
                reason: reason.into(),
                ..event
            };
            let revisions = self
                .condemnations(uid, of)
                .into_iter()
                .map(|event| Revision {
                    of: Some(of),
                    event: suspend(event),
                });
            self.out.changes.revisions.extend(revisions);
            self.edit(uid).flags.is_suspended = true;
            self.emit(
                uid,
                Kind::Suspended,
                "the condemnation of its card is suspended".into(),
            );
        }
    }

    /// The ledger's events for a node's faulty cards.
    pub(super) fn condemnations(&self, uid: &Uid, time: Timestamp) -> Vec<ledger::Event> {
        let record = &self.entries[uid].record;
        let event = |gpu: &super::Gpu| ledger::Event {
            time,
            kind: ledger::Kind::Condemn,
            uuid: gpu.uuid.clone(),
            serial: gpu.serial.clone(),
            place: (!record.flags.is_gone).then(|| self.place(uid)),
            reason: gpu.fault.clone().unwrap_or_default(),
            by: self.policy.name.clone(),
            parole: self
                .policy
                .ledger
                .parole
                .and_then(|wait| time.checked_add(wait).ok()),
            evidence: record.evidence.clone(),
            ..ledger::Event::default()
        };
        record.faulty().map(event).collect()
    }

    /// The failures so far no longer count. If they are not upheld, their cards are cleared and their
    /// nodes tested again. Returns the cards that were suspended.
    pub(super) fn reset(&mut self, uphold: bool, by: &str, why: &str) -> Vec<String> {
        let (mut cards, mut in_service) = (Vec::new(), BTreeSet::new());
        (self.breaker.trip, self.out.changes.breaker) = (None, Some(None));
        for uid in Vec::from_iter(self.entries.keys().cloned()) {
            let record = &self.entries[&uid].record;
            let (state, flags) = (record.state, record.flags);
            if flags.is_suspended {
                cards.extend(record.faulty().map(super::Gpu::name));
                let holders = self.duplicate_gpus(&uid).filter(|(gpu, other_node)| {
                    gpu.fault.is_some() && other_node.state == State::Admitted
                });
                in_service.extend(
                    holders
                        .filter(|_| uphold)
                        .map(|(_, other_node)| other_node.target.uid.clone()),
                );
                let settle = |event: ledger::Event| match uphold {
                    true => ledger::Event {
                        by: by.into(),
                        ..event
                    },
                    false => {
                        let reason = format!("The test that condemned it was at fault: {why}");
                        ledger::Event {
                            kind: ledger::Kind::Pardon,
                            by: by.into(),
                            reason,
                            parole: None,
                            ..event
                        }
                    }
                };
                let events = self.condemnations(&uid, self.now.wall).into_iter();
                self.out
                    .changes
                    .revisions
                    .extend(events.map(|event| Revision {
                        of: None,
                        event: settle(event),
                    }));
                self.edit(&uid).flags.is_suspended = false;
            }
            if self.outcome(&uid) == Some(Outcome::Failed) {
                self.count(&uid, None);
                self.edit(&uid).flags.is_upheld = uphold;
            }
            match state {
                // Its card is condemned without it, or its failure is dropped.
                State::Failed if flags.is_gone && uphold => _ = self.enter(&uid, state),
                _ if flags.is_gone => self.controls.forget(&uid),
                State::Failed if !uphold => {
                    self.start_over(&uid, &format!("{by} has reset the breaker"));
                    let record = self.edit(&uid);
                    record.flags.has_failed_card = false;
                    record.flags.may_skip_tests = flags.may_skip_tests;
                }
                State::Failed | State::KeptBack => _ = self.enter(&uid, state),
                _ => {}
            }
        }
        in_service
            .iter()
            .for_each(|uid| self.start_over(uid, "one of its cards is condemned again"));
        cards
    }
}
