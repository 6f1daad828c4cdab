//! The routine check: an enforcing gate runs the cheap phases on every node in service, at its start
//! and then hourly. The node keeps its state meanwhile. What is found goes to [`super::retaint`].

use std::time::Duration;

use wattchdog_health::checks::CheckSpec;
use wattchdog_health::{Property, Verdict};
use wattchdog_text::display::count;

use super::concerns::{Certainty, Concern};
use super::controls::Failure;
use super::policy::back_off;
use super::test_run::{PhaseResult, Trouble};
use super::{Entry, Gate, Kind, NOW, NodeState, Transition, Uid};

pub(super) const CHECK_EVERY: Duration = Duration::from_secs(3600);
/// Not at once, or a flood of errors would keep a node under check.
const SOON: Duration = Duration::from_secs(60);
/// One answer that was lost is not worth a word.
const MISSES_TO_SHOW: u32 = 2;

#[derive(Default)]
pub(super) struct Routine {
    /// The uptime of the next check.
    due: Duration,
    result: LastCheck,
}

#[derive(Default)]
enum LastCheck {
    /// None since the gate started.
    #[default]
    Unknown,
    Passed,
    Found(Box<Concern>),
    /// So many checks in a row gave no verdict, the first of them at that uptime.
    Missed {
        times: u32,
        since: Duration,
        trouble: Box<Trouble>,
    },
}

impl Routine {
    /// For a node that has just passed its tests.
    pub fn after_pass(now: Duration) -> Self {
        Self {
            due: now + CHECK_EVERY,
            result: LastCheck::Passed,
        }
    }

    /// For a node that someone has let in as it is.
    pub fn after_order(now: Duration) -> Self {
        Self {
            due: now + CHECK_EVERY,
            result: LastCheck::Unknown,
        }
    }

    pub fn has_passed(&self) -> bool {
        matches!(self.result, LastCheck::Passed)
    }

    pub fn concern(&self) -> Option<&Concern> {
        match &self.result {
            LastCheck::Found(concern) => Some(concern),
            _ => None,
        }
    }

    /// Why nothing recent is known of the node's health.
    pub fn miss(&self) -> Option<&Trouble> {
        match &self.result {
            LastCheck::Missed { times, trouble, .. } if *times >= MISSES_TO_SHOW => Some(trouble),
            _ => None,
        }
    }
}

impl Entry {
    /// In service, as the gate and the cluster both see it.
    pub(super) fn is_serving(&self) -> bool {
        self.record.is_in_service() && !self.record.is_gone() && !self.node.is_gated()
    }

    pub(super) fn is_gpu_node(&self) -> bool {
        self.node.has_gpus || !self.record.gpus.is_empty() || !self.record.cursor.boot.is_empty()
    }

    pub(super) fn is_in_routine_check(&self) -> bool {
        self.test_run
            .as_ref()
            .is_some_and(|test_run| test_run.is_routine)
    }
}

impl Gate {
    pub(super) fn plan_routine_check(&mut self, uid: &Uid) {
        let entry = &self.entries[uid];
        if !self.policy.enforce || !entry.is_gpu_node() {
            return;
        }
        if entry.routine.due <= self.now.uptime {
            self.enqueue(uid);
        } else {
            self.wake(uid, entry.routine.due);
        }
    }

    pub(super) fn check_at_once(&mut self, uid: &Uid) {
        self.entry(uid).routine.due = Duration::ZERO;
        self.touched.insert(uid.clone());
    }

    pub(super) fn check_soon(&mut self, uid: &Uid) {
        let soon = self.now.uptime + SOON;
        let routine = &mut self.entry(uid).routine;
        routine.due = routine.due.min(soon);
    }

    /// What it went ahead on was not all of its output.
    pub(super) fn restart_routine_check(&mut self, uid: &Uid) {
        if let Some(entry) = self.entries.get_mut(uid).filter(|entry| entry.is_serving()) {
            entry.test_run = None;
            entry.work = NOW;
            self.check_at_once(uid);
        }
    }

    /// The identity phase has answered. A node keeps the cards that it was tested with.
    pub(super) fn learn_cards_in_service(&mut self, uid: &Uid) {
        let Entry {
            record,
            test_run: Some(test_run),
            ..
        } = &self.entries[uid]
        else {
            return;
        };
        if record.gpus.is_empty() {
            self.set_cards(uid, test_run.gpus());
        }
    }

    /// `result` is of the last cheap phase, or of the first that did not pass.
    pub(super) fn end_routine_check(&mut self, uid: &Uid, result: PhaseResult) {
        let Entry {
            record,
            test_run: Some(test_run),
            ..
        } = &self.entries[uid]
        else {
            return;
        };
        let cards = test_run.gpus();
        let has_new_card = cards
            .iter()
            .any(|card| !record.gpus.iter().any(|known| known.is(card)));
        let mut concern = match result {
            PhaseResult::Returner => Concern::condemned(),
            PhaseResult::Fault(trouble) => self.concern_for(uid, trouble),
            PhaseResult::Trouble(trouble) if self.is_finding(uid, &trouble) => {
                self.concern_for(uid, trouble)
            }
            _ if has_new_card => Concern::changed(),
            PhaseResult::Trouble(trouble) => return self.miss_routine_check(uid, trouble),
            PhaseResult::Pass => return self.pass_routine_check(uid),
        };
        concern.sightings = self.findings(uid, self.now.wall);
        concern.only_gpu = test_run.only_faulty_gpu();
        let needs_control = concern.certainty == Certainty::AfterControl;
        self.close_routine_check(uid, LastCheck::Found(Box::new(concern)), CHECK_EVERY);
        if needs_control {
            self.ask_for_control(uid, Failure::Card);
            self.test_again_for_control(uid);
        } else {
            self.controls.forget(uid);
        }
    }

    /// A driver that is being upgraded is away for a while, so its absence counts only if it lasts.
    fn is_finding(&self, uid: &Uid, trouble: &Trouble) -> bool {
        if !trouble.cause.is(Property::Driver) {
            return trouble.verdict > Verdict::Inconclusive;
        }
        match &self.entries[uid].routine.result {
            LastCheck::Missed {
                since,
                trouble: last,
                ..
            } => {
                last.cause.is(Property::Driver) && self.now.uptime >= *since + self.policy.deadline
            }
            LastCheck::Found(concern) => concern.cause == trouble.cause,
            LastCheck::Unknown | LastCheck::Passed => false,
        }
    }

    fn concern_for(&self, uid: &Uid, trouble: Trouble) -> Concern {
        let Entry {
            record,
            node,
            test_run,
            ..
        } = &self.entries[uid];
        let listed = test_run.as_ref().map_or(0, |test_run| test_run.listed());
        let certainty = match trouble.verdict {
            Verdict::Condemn => Certainty::AfterControl,
            // A wrong profile gives every node too few cards, so some node must be known to have had more.
            Verdict::Lost if trouble.is_short_of_profile() => {
                let is_lost = listed < record.gpus.len()
                    || self.peers.has_more_gpus(&node.target.uid, listed);
                if is_lost {
                    Certainty::Certain
                } else {
                    Certainty::Doubt
                }
            }
            Verdict::Lost => Certainty::Certain,
            _ => Certainty::Doubt,
        };
        let mut concern = Concern::new(
            trouble.cause.clone(),
            &trouble.reason,
            trouble.verdict,
            certainty,
        );
        // If the next reading is good, this one was passing or wrong. A reset or a reboot calls for a load test.
        concern.may_skip_tests = !trouble.verdict.is_strike()
            || trouble.is_short_of_profile() && certainty == Certainty::Doubt;
        concern
    }

    fn pass_routine_check(&mut self, uid: &Uid) {
        let Entry {
            record,
            test_run: Some(test_run),
            ..
        } = &self.entries[uid]
        else {
            return;
        };
        let is_untested = record.state == NodeState::Outside
            || matches!(record.state, NodeState::Released { .. })
                && record.phase.is_none()
                && record.cause.is_none();
        // Only an operator's acceptance lets it pass with fewer cards than it had.
        let cards = test_run.gpus();
        if cards.len() < record.gpus.len() {
            self.set_cards(uid, cards);
        }
        if is_untested {
            let cards = count(self.entries[uid].record.gpus.len() as u64, "known GPU");
            let reason = format!(
                "in service, it passed {}, with {cards}{}",
                self.phases_run(uid),
                self.unread_by(uid)
            );
            self.write_down(uid, self.findings(uid, self.now.wall));
            let record = self.enter(uid, Transition::PassedInService);
            record.reason = reason.clone();
            record.clear_problem();
            self.emit(uid, Kind::Checked, reason);
        }
        // An accepted finding that has gone is a new fault if it comes back.
        let present = self.entries[uid]
            .test_run
            .as_ref()
            .map(|test_run| test_run.finding_ids())
            .unwrap_or_default();
        if !self.entries[uid]
            .record
            .findings
            .iter()
            .all(|finding| present.contains(finding))
        {
            self.edit(uid)
                .findings
                .retain(|finding| present.contains(finding));
        }
        self.end_probation_if_over(uid);
        self.controls.forget(uid);
        self.entry(uid).shared_failures = 0;
        self.close_routine_check(uid, LastCheck::Passed, CHECK_EVERY);
    }

    /// Silence taints nothing: it is more often the way to the node that has failed than the node.
    fn miss_routine_check(&mut self, uid: &Uid, trouble: Trouble) {
        let (times, since) = match std::mem::take(&mut self.entry(uid).routine.result) {
            LastCheck::Missed {
                times,
                since,
                trouble: last,
            } if last.cause.is(Property::Driver) == trouble.cause.is(Property::Driver) => {
                (times + 1, since)
            }
            LastCheck::Missed { times, .. } => (times + 1, self.now.uptime),
            // Silence does not clear what was found.
            found @ LastCheck::Found(_) => {
                return self.close_routine_check(uid, found, CHECK_EVERY);
            }
            LastCheck::Unknown | LastCheck::Passed => (1, self.now.uptime),
        };
        let missed = LastCheck::Missed {
            times,
            since,
            trouble: Box::new(trouble),
        };
        self.close_routine_check(uid, missed, back_off(self.policy.retry, times));
    }

    fn close_routine_check(&mut self, uid: &Uid, result: LastCheck, pause: Duration) {
        let due = self.now.uptime + pause;
        let entry = self.entry(uid);
        entry.routine = Routine { due, result };
        entry.test_run = None;
        entry.work = NOW;
        self.touched.insert(uid.clone());
    }

    /// The phases that its present test has begun, for a message.
    pub(super) fn phases_run(&self, uid: &Uid) -> String {
        let begun = self.entries[uid].run.map_or(0, |run| run.step + 1);
        let was_taken = |check: &&CheckSpec| {
            self.test_run(uid)
                .is_none_or(|test_run| test_run.takes(check))
        };
        let names = self.policy.checks[..begun]
            .iter()
            .filter(was_taken)
            .map(|check| check.name.as_str());
        Vec::from_iter(names).join(", ")
    }

    /// A clause for what its present test could not read, or nothing.
    pub(super) fn unread_by(&self, uid: &Uid) -> String {
        let unread = self.entries[uid]
            .test_run
            .as_ref()
            .map(|test_run| test_run.unread())
            .unwrap_or_default();
        if unread.is_empty() {
            String::new()
        } else {
            format!("; not read: {}", unread.join(", "))
        }
    }
}
