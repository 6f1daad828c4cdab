//! What the store, and so `status`, gets to hear.

use super::{Sentinel, Snapshot, State, Verdict};
use crate::Moment;
use crate::evidence::Blindness;
use std::time::Duration;

/// What the store has heard.
#[derive(Debug, Default)]
pub(super) struct Publisher {
    /// The state, and the uptime at which the next probe was due.
    last: Option<(State, Option<Duration>)>,
    /// The sentinel's memory has changed since then.
    has_new_memory: bool,
}

impl Publisher {
    /// The next step writes a snapshot, whatever it holds.
    pub fn forget(&mut self) {
        self.last = None;
    }

    pub fn note_new_memory(&mut self) {
        self.has_new_memory = true;
    }

    /// When `status` says that the next probe is due.
    pub fn promised_probe(&self) -> Option<Duration> {
        self.last?.1
    }
}

impl Sentinel {
    fn state(&self) -> State {
        if self.stand_downs.is_disarmed() {
            return State::Disarmed;
        }
        if self.sleep_state.is_asleep {
            return State::Asleep;
        }
        let outlived = self.alive_since_probe();
        match self.verdict {
            Some(Verdict::Healthy { .. }) => State::Healthy,
            Some(Verdict::Blind {
                why: Blindness::Overloaded,
                ..
            }) if outlived => State::Busy,
            Some(Verdict::Blind { .. }) => State::Blind,
            Some(Verdict::Failed { .. }) if self.streak.len() > 0 => State::Failing,
            Some(Verdict::Busy { .. }) => State::Busy,
            Some(_) if outlived => State::Busy,
            Some(Verdict::Loading { .. }) => State::Loading,
            _ if self.restores.ended_at.is_some() => State::Recovering,
            _ => State::Starting,
        }
    }

    pub(super) fn publish(&mut self, now: Moment, has_events: bool) -> Option<Snapshot> {
        let state = self.state();
        let has_changed = std::mem::take(&mut self.publisher.has_new_memory) || has_events;
        if !has_changed
            && self
                .publisher
                .last
                .is_some_and(|(published, _)| published == state)
        {
            return None;
        }
        let next_probe = self.next_probe(now);
        self.publisher.last = Some((state, next_probe));
        let resting = matches!(state, State::Disarmed | State::Asleep);
        let detail = match self.verdict.as_ref().map(Verdict::detail) {
            _ if state == State::Asleep && self.memory.sleeps_on_purpose => {
                "it was paused, stopped or put to sleep, and we never wake it".to_owned()
            }
            _ if resting => String::new(),
            Some(detail) if !detail.is_empty() => detail.to_owned(),
            _ => self
                .checks
                .troubles()
                .iter()
                .map(|(_, detail)| detail.as_str())
                .collect::<Vec<_>>()
                .join("; "),
        };
        let detail = match &self.restores.failure {
            Some(failure) if detail.is_empty() => failure.clone(),
            Some(failure) => format!("{detail}; {failure}"),
            None => detail,
        };
        let cause = self
            .verdict
            .as_ref()
            .and_then(Verdict::cause)
            .filter(|_| !resting);
        let failed = matches!(
            self.verdict,
            Some(Verdict::Failed { .. } | Verdict::Excused { .. })
        );
        Some(Snapshot {
            state,
            detail,
            cause: cause.map(str::to_owned),
            refusal: self.streak.refusal.clone(),
            failing: failed
                && matches!(state, State::Failing | State::Starting | State::Recovering),
            failures: self.streak.len(),
            next_probe: next_probe.map(|at| now.wall_at(at)),
            memory: self.memory.clone(),
        })
    }
}
