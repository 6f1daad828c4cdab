//! Gives idle nodes their load tests again, the riskiest first. Such a test gives way to work.

use std::time::Duration;

use jiff::Timestamp;
use wattchdog_health::{RuleId, Verdict};
use wattchdog_text::display::excerpt;

use super::concerns::Concern;
use super::intents::Intent;
use super::{Cause, Effect, Entry, Gate, Inspection, Kind, NodeRecord, NodeState, RequestId, Uid};
use crate::authority::actions::ActionKind;

/// In a real year of faults, a count with this half-life put a quarter of the next week's faults in 5% of the nodes.
const HALF_LIFE: Duration = Duration::from_hours(30 * 24);
const ON_PROBATION_EVERY: Duration = Duration::from_hours(24);
/// Between two searches, and before a busy node is looked at again, as multiples of `retry`.
const RETRIES_A_SEARCH: u32 = 6;
const RETRIES_WHEN_SUSPECT: u32 = 12;
const RETRIES_WHEN_BUSY: u32 = 360;
/// Each is two calls to the API server.
const INSPECTIONS_A_SEARCH: usize = 10;
/// One node in so many is retested at a time.
const NODES_A_RETEST: usize = 100;
/// A pod that has waited this long beside an idle node does not fit there.
const SCHEDULED_WITHIN: Duration = Duration::from_mins(1);

/// All times here are uptimes.
#[derive(Default)]
pub(super) struct Search {
    /// The next look, while there is something to look for.
    pub wake: Option<Duration>,
    not_before: Duration,
    is_looking_for_work: bool,
    inspection: Option<RequestId>,
}

/// One node's.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn {
    not_before: Duration,
    is_giving_way: bool,
    /// It has a tainted GPU, and no work that would be lost with the whole node.
    pub is_found_idle: bool,
}

impl NodeRecord {
    /// It was taken only for a retest, and nothing has gone against it since.
    pub(super) fn may_give_way(&self) -> bool {
        let is_untroubled =
            self.attempts == 0 && self.flags.may_skip_tests && !self.flags.has_failed_card;
        self.flags.is_idle_retest
            && is_untroubled
            && matches!(self.state, NodeState::Waiting | NodeState::Testing)
    }

    fn is_suspected(&self) -> bool {
        self.risk.suspicion.is_some() || self.tainted_gpu.is_some()
    }

    /// Its faults, each of which counts half as much after `HALF_LIFE`.
    fn risk_score(&self, now: Timestamp) -> f64 {
        let weight = |fault: &Timestamp| {
            0.5_f64.powf(now.duration_since(*fault).as_secs_f64() / HALF_LIFE.as_secs_f64())
        };
        self.risk.faults.iter().map(weight).sum()
    }
}

impl Gate {
    fn has_load_tests(&self) -> bool {
        self.policy
            .checks
            .iter()
            .any(|check| check.needs_idle && check.group.is_none())
    }

    /// Takes the agent's signs that are no fault.
    pub(super) fn note_suspicions(&mut self, uid: &Uid) {
        for sign in self.waive_signs(uid, |verdict| verdict <= Verdict::Inconclusive) {
            let meaning = RuleId::parse(&sign.rule)
                .rule()
                .map_or("A sign", |rule| rule.meaning);
            let text = format!("{meaning} ({})", excerpt(&sign.detail, 400));
            let then = self.suspect(uid, &text);
            self.emit(uid, Kind::Suspected, format!("{text}; {then}"))
                .cause = Some(sign.rule);
        }
    }

    /// Gives what will come of it, as a clause.
    pub(super) fn suspect(&mut self, uid: &Uid, suspicion: &str) -> &'static str {
        self.put_on_record(uid);
        if !self.has_load_tests() {
            return "no load test is configured";
        }
        self.edit(uid).risk.suspicion = Some(suspicion.into());
        self.entry(uid).idle_retest.not_before = Duration::ZERO;
        self.idle_search.not_before = Duration::ZERO;
        "it takes its load tests when it is next idle"
    }

    /// The node has passed its latest check.
    pub(super) fn note_load_test(&mut self, uid: &Uid) {
        let Entry { record, run, .. } = &self.entries[uid];
        if run.is_some_and(|run| !run.phase.is_cheap()) && !record.skips().diagnostics {
            let now = self.now.wall;
            let risk = &mut self.edit(uid).risk;
            risk.load_tested = Some(now);
            risk.suspicion = None;
        }
    }

    /// The node has been taken out of service, for whatever reason.
    pub(super) fn note_taken_for_retest(&mut self, uid: &Uid) {
        // One that has given way is left alone for a while.
        let not_before = self
            .now
            .uptime
            .saturating_add(self.policy.retry.saturating_mul(RETRIES_WHEN_BUSY));
        self.entry(uid).idle_retest = Turn {
            not_before,
            ..Turn::default()
        };
        if self.entries[uid].record.flags.is_idle_retest {
            self.idle_search.not_before = Duration::ZERO;
        }
    }

    fn is_due_for_retest(&self, entry: &Entry) -> bool {
        let Entry {
            record,
            node,
            routine,
            ..
        } = entry;
        if !entry.is_serving() || entry.idle_retest.not_before > self.now.uptime {
            return false;
        }
        if record.tainted_gpu.is_some() {
            return record.problem.is_some();
        }
        // A full test would keep back a node that someone has let in, or that has a doubtful line in its log.
        let is_well = routine.has_passed()
            && record.problem.is_none()
            && record.findings.is_empty()
            && record.cause.is_none();
        let every =
            self.policy
                .repair
                .retest_every
                .map(|every| match record.risk.probation_until {
                    Some(_) => every.min(ON_PROBATION_EVERY),
                    None => every,
                });
        let last = record.risk.load_tested.unwrap_or(record.since.wall);
        let is_time =
            record.is_suspected() || every.is_some_and(|every| self.now.wall >= last + every);
        is_time
            && is_well
            && node.takes_work()
            && self.has_load_tests()
            && self.signals(&record.target.uid).is_empty()
    }

    /// How many more retests may begin. A broken test keeps its nodes out, so it is not given more of them.
    fn free_places(&mut self) -> usize {
        let places = (self.fleet_count().capacity.all / NODES_A_RETEST).max(1);
        let records = self.entries.values().map(|entry| &entry.record);
        let out = records.filter(|record| {
            record.flags.is_idle_retest && record.is_live() && record.is_undecided()
        });
        let (running, kept_back): (Vec<_>, Vec<_>) = out.partition(|record| record.attempts == 0);
        let (running, kept_back) = (running.len(), kept_back.len());
        if kept_back > places
            || self
                .preview(ActionKind::Recheck, self.policy.floor)
                .is_err()
        {
            return 0;
        }
        places.saturating_sub(running)
    }

    /// The riskiest first.
    fn retest_candidates(&mut self) -> Vec<Uid> {
        let mut due = Vec::from_iter(
            self.entries
                .values()
                .filter(|entry| self.is_due_for_retest(entry)),
        );
        let risk = |entry: &Entry| entry.record.risk_score(self.now.wall);
        due.sort_by(|a, b| {
            let by_suspicion = b.record.is_suspected().cmp(&a.record.is_suspected());
            by_suspicion
                .then(risk(b).total_cmp(&risk(a)))
                .then(a.idle_retest.not_before.cmp(&b.idle_retest.not_before))
        });
        let due = due.into_iter().map(|entry| {
            (
                entry.record.target.uid.clone(),
                entry.record.tainted_gpu.is_some(),
            )
        });
        let due = Vec::from_iter(due);
        let has_room = !due.is_empty() && self.free_places() > 0;
        let chosen = due
            .into_iter()
            .filter(|(_, has_tainted_gpu)| has_room || *has_tainted_gpu);
        chosen
            .map(|(uid, _)| uid)
            .take(INSPECTIONS_A_SEARCH)
            .collect()
    }

    /// With nothing to do it sets no timer, since the hourly checks bring it here again.
    pub(super) fn plan_idle_retests(&mut self) {
        let search = &self.idle_search;
        if !self.policy.enforce
            || search.not_before > self.now.uptime
            || search.is_looking_for_work
            || search.inspection.is_some()
        {
            return;
        }
        let is_testing = self
            .entries
            .values()
            .any(|entry| entry.record.may_give_way() && !entry.record.is_gone());
        let is_any_suspected = self
            .entries
            .values()
            .any(|entry| entry.is_serving() && entry.record.is_suspected());
        let looks = is_testing || !self.retest_candidates().is_empty();
        let pause = self
            .policy
            .retry
            .saturating_mul(if is_testing { 1 } else { RETRIES_A_SEARCH });
        let next = self.now.uptime.saturating_add(pause);
        self.idle_search.not_before = next;
        self.idle_search.wake = is_any_suspected.then_some(next);
        if looks {
            // The answer sets the timer.
            self.idle_search.wake = None;
            self.idle_search.is_looking_for_work = true;
            self.out.effects.push(Effect::LookForWork);
        }
    }

    /// `newest` is when the newest pod was made that waits for a GPU.
    pub(super) fn work_looked_for(&mut self, newest: Result<Option<Timestamp>, String>) {
        self.idle_search.is_looking_for_work = false;
        self.idle_search.wake = Some(self.idle_search.not_before);
        let Ok(newest) = newest else { return };
        let came_since =
            |time: Timestamp| newest.is_some_and(|made| made + SCHEDULED_WITHIN >= time);
        let is_wanted =
            |entry: &&Entry| entry.record.may_give_way() && came_since(entry.record.since.wall);
        for target in Vec::from_iter(
            self.entries
                .values()
                .filter(is_wanted)
                .map(|entry| entry.record.target.clone()),
        ) {
            self.entry(&target.uid).idle_retest.is_giving_way = true;
            self.out.effects.push(Effect::StopTest(target));
        }
        let candidates = self.retest_candidates();
        if !came_since(self.now.wall) && !candidates.is_empty() {
            let request_id = RequestId(self.next_serial());
            self.idle_search.inspection = Some(request_id);
            self.idle_search.wake = None;
            self.out
                .effects
                .push(Effect::Inspect(request_id, self.targets(&candidates)));
        }
    }

    pub(super) fn is_idle_search(&self, request_id: RequestId) -> bool {
        self.idle_search.inspection == Some(request_id)
    }

    pub(super) fn idle_nodes_inspected(&mut self, found: Vec<(Uid, Result<Inspection, String>)>) {
        self.idle_search.inspection = None;
        self.idle_search.wake = Some(self.idle_search.not_before);
        self.fleet = None;
        let mut places = self.free_places();
        for (uid, inspection) in found {
            let Some(entry) = self
                .entries
                .get(&uid)
                .filter(|entry| self.is_due_for_retest(entry))
            else {
                continue;
            };
            if !inspection.is_ok_and(|inspection| inspection.is_idle(&entry.record.target)) {
                let retries = if entry.record.is_suspected() {
                    RETRIES_WHEN_SUSPECT
                } else {
                    RETRIES_WHEN_BUSY
                };
                let pause = self.policy.retry.saturating_mul(retries);
                self.entry(&uid).idle_retest.not_before = self.now.uptime.saturating_add(pause);
            } else if entry.record.tainted_gpu.is_some() {
                self.entry(&uid).idle_retest.is_found_idle = true;
                self.touched.insert(uid);
            } else if places > 0 && !self.retaints.contains_key(&uid) {
                places -= 1;
                let why = entry
                    .record
                    .risk
                    .suspicion
                    .as_deref()
                    .unwrap_or("it is due for its load tests");
                self.request_retaint(
                    &uid,
                    Concern::recheck(Cause::IdleRetest, &format!("it is idle, and {why}")),
                );
            }
        }
    }

    pub(super) fn is_giving_way(&self, uid: &Uid) -> bool {
        let entry = &self.entries[uid];
        entry.idle_retest.is_giving_way && entry.record.may_give_way()
    }

    /// It has passed the cheap phases, and goes back into service as it was. It stays due for the rest.
    pub(super) fn give_way(&mut self, uid: &Uid, why: &str) {
        let reason = format!("it passed its cheap phases, and its load tests were put off: {why}");
        self.act_on(uid, Intent::Admit { reason });
    }
}
