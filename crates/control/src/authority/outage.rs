//! Whose turn it is, when most subjects have failed together.
//!
//! 1. One at a time: the latest restore is awaited until its server recovers or is convicted again.
//! 2. Servers that have not been tried go before any retry.
//! 3. Once [`STOP_AFTER`] different servers in a row were not cured, no new one is tried.

use std::time::Duration;

use crate::Moment;

/// So many servers that a restore did not cure point to a cause outside the servers.
pub const STOP_AFTER: usize = 3;
/// A server that is blind, disarmed or unwatched is never convicted again. This outlasts the default
/// load timeout, the longest grace and a conviction, one after the other.
pub const AWAIT_AT_MOST: Duration = Duration::from_secs(2 * 3600);

/// A subject whose latest restore no completion has confirmed.
#[derive(Clone, Debug)]
pub struct Tried {
    pub name: String,
    /// That restore's id. Later ones are higher.
    pub restore: i64,
    pub started: Moment,
    pub is_convicted_again: bool,
    /// No restore has cured any subject since this one was first tried.
    pub is_in_streak: bool,
    /// It was last refused only because it was not its turn.
    pub is_queued: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    /// Without old casualties: those that we gave up on before they became part of an outage.
    pub tried: Vec<Tried>,
    /// The first of those that wait for their turn and have not been tried.
    pub untried: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Turn {
    Now,
    After(String),
    /// Not until `arm`, or until one of those that were tried is cured.
    Stopped,
}

impl Queue {
    /// For a subject that has just been convicted.
    pub fn turn(&self, now: Moment, subject: &str) -> Turn {
        if let Some(awaited) = self.awaited()
            && awaited.name != subject
            && now.since(awaited.started) < AWAIT_AT_MOST
        {
            return Turn::After(awaited.name.clone());
        }
        let is_retry = self.tried.iter().any(|tried| tried.name == subject);
        match (is_retry, self.is_stopped(), &self.untried) {
            (false, true, _) => Turn::Stopped,
            (true, false, Some(untried)) => Turn::After(untried.clone()),
            _ => Turn::Now,
        }
    }

    /// Who should probe now, and not after its back-off. Only a hint: whoever asks first may go first.
    pub fn next(&self) -> Option<&str> {
        if self.awaited().is_some() {
            return None;
        }
        if self.untried.is_some() && !self.is_stopped() {
            return self.untried.as_deref();
        }
        let queued = self.tried.iter().filter(|tried| tried.is_queued);
        queued
            .min_by_key(|tried| tried.restore)
            .map(|tried| tried.name.as_str())
    }

    fn awaited(&self) -> Option<&Tried> {
        let latest = self.tried.iter().max_by_key(|tried| tried.restore)?;
        (!latest.is_convicted_again).then_some(latest)
    }

    fn is_stopped(&self) -> bool {
        self.tried.iter().filter(|tried| tried.is_in_streak).count() >= STOP_AFTER
    }
}
