//! What a store keeps of a subject's restores, and how each event changes that. Every store applies these
//! functions to its rows, and has no rule of its own.

use super::outage::{Queue, Tried};
use super::{Decision, Fleet, RestoreReason};
use crate::Moment;
use crate::sentinel::State;

/// Restores are named by the ids of their actions, which rise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RestoreHistory {
    /// Restores since the last completion that passed.
    pub unconfirmed: u32,
    pub last: Option<i64>,
    /// The restore after which it was last convicted.
    pub convicted_after: Option<i64>,
    /// No more are allowed until `arm`.
    pub gave_up: bool,
    /// It failed together with most others, and has not recovered since.
    pub in_outage: bool,
    /// No restore has cured any subject since this one's first.
    pub in_streak: bool,
    /// It was last refused only because it was not its turn.
    pub is_queued: bool,
}

impl RestoreHistory {
    /// The authority has answered this subject's request.
    pub fn decided(&mut self, reason: &RestoreReason, decision: &Decision) {
        self.gave_up |= decision.give_up;
        if matches!(reason, RestoreReason::Convicted { .. }) {
            self.convicted_after = self.last;
            self.is_queued = decision.is_queued;
        }
    }

    pub fn granted(&mut self, action: i64) {
        self.in_streak |= self.unconfirmed == 0;
        self.unconfirmed += 1;
        self.last = Some(action);
        self.is_queued = false;
    }

    /// The last restore never started. `previous` is the one before it.
    pub fn take_back(&mut self, previous: Option<i64>) {
        if self.unconfirmed > 0 {
            self.unconfirmed -= 1;
            self.last = previous;
        }
    }

    /// A completion has passed. Returns whether that cured it, in which case the caller calls
    /// [`Self::end_streak`] on every subject.
    #[must_use]
    pub fn confirm(&mut self) -> bool {
        let is_cure = self.unconfirmed > 0;
        self.unconfirmed = 0;
        self.in_outage = false;
        self.is_queued = false;
        is_cure
    }

    pub fn end_streak(&mut self) {
        self.in_streak = false;
    }

    /// The authority has declared an outage. `is_failing` is whether this subject's last probe failed.
    pub fn join_outage(&mut self, is_failing: bool) {
        self.in_outage |= !self.gave_up && (is_failing || self.unconfirmed > 0);
    }

    /// An operator allows restores again.
    pub fn arm(&mut self) {
        self.gave_up = false;
        self.unconfirmed = 0;
    }

    /// A pod that was deleted hands its restores to the next one, which has not asked for a turn yet.
    pub fn hand_over(&mut self) -> Self {
        Self {
            is_queued: false,
            ..std::mem::take(self)
        }
    }
}

/// What the fleet's count needs to know of a subject.
#[derive(Clone, Copy)]
pub struct Member {
    /// Its watcher runs, and writes its heartbeats.
    pub is_watched: bool,
    pub state: State,
    /// Its last probe failed.
    pub is_failing: bool,
    pub has_unconfirmed_restore: bool,
    /// It has shown life since the onset of the failure that is being decided on.
    pub is_heard: bool,
}

impl Fleet {
    /// Counts so many subjects that are alike.
    pub fn add(&mut self, member: Member, subjects: u32) {
        if !member.is_watched || matches!(member.state, State::Asleep | State::Disarmed) {
            return;
        }
        self.watched += subjects;
        if member.is_failing || member.has_unconfirmed_restore {
            self.failing += subjects;
        } else if !member.is_heard {
            self.unheard += subjects;
        }
    }
}

impl Queue {
    /// Takes in a subject whose last restore began at `started`. A restore stays unconfirmed when its watcher
    /// crashes, so only a subject that nobody has leased is to be left out.
    pub fn add_restored(&mut self, name: &str, history: RestoreHistory, started: Moment) {
        let is_old_casualty = history.gave_up && !history.in_outage;
        if let Some(restore) = history.last
            && history.unconfirmed > 0
            && !is_old_casualty
        {
            self.tried.push(Tried {
                name: name.into(),
                restore,
                started,
                is_convicted_again: history.convicted_after >= history.last,
                is_in_streak: history.in_streak,
                is_queued: history.is_queued,
            });
        }
    }

    /// Takes in a subject that is watched, and so would take its turn. They come in the order of their names.
    pub fn add_watched(&mut self, name: &str, history: RestoreHistory, state: State) {
        let is_untried = history.is_queued && history.unconfirmed == 0 && state == State::Failing;
        if is_untried && self.untried.is_none() {
            self.untried = Some(name.into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_takes_in_those_that_fail_or_await_a_cure_unless_they_were_given_up() {
        for (gave_up, is_failing, unconfirmed, expected) in [
            (false, true, 0, true),
            (false, false, 1, true),
            (false, false, 0, false),
            (true, true, 1, false),
        ] {
            let mut history = RestoreHistory {
                gave_up,
                unconfirmed,
                ..RestoreHistory::default()
            };
            history.join_outage(is_failing);
            assert_eq!(history.in_outage, expected);
        }
    }

    #[test]
    fn a_restore_that_is_confirmed_already_is_not_taken_back() {
        let mut history = RestoreHistory {
            last: Some(2),
            ..RestoreHistory::default()
        };
        history.take_back(Some(1));
        assert_eq!((history.unconfirmed, history.last), (0, Some(2)));
    }

    #[test]
    fn a_pod_hands_over_its_restores_and_not_its_turn() {
        let restored = RestoreHistory {
            unconfirmed: 2,
            ..RestoreHistory::default()
        };
        let mut old = RestoreHistory {
            is_queued: true,
            ..restored
        };
        assert_eq!(old.hand_over(), restored);
        assert_eq!(old, RestoreHistory::default());
    }

    #[test]
    fn the_fleet_counts_only_those_that_are_watched_and_probed() {
        for (is_watched, state, expected) in [
            (true, State::Failing, 1),
            (false, State::Failing, 0),
            (true, State::Asleep, 0),
        ] {
            let mut fleet = Fleet::default();
            let member = Member {
                is_watched,
                state,
                is_failing: true,
                has_unconfirmed_restore: false,
                is_heard: false,
            };
            fleet.add(member, 1);
            assert_eq!(fleet.watched, expected);
        }
    }
}
