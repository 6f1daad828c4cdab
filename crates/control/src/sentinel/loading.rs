//! Tells a server that is loading from one that has crashed, and times the load.

use std::time::Duration;

use super::{RouteMemory, Sentinel, Trouble};
use crate::Moment;
use crate::evidence::{Blindness, Outcome, Route, Startup};

/// A process that has taken in this much more is getting on with its load.
const LEAST_GROWTH: u64 = 64 << 20;
/// It may then go this long without, as when it compiles kernels.
const GROWTH_LASTS: Duration = Duration::from_secs(600);
/// Kubernetes and systemd try again sooner than this.
const RETRIED_WITHIN: Duration = Duration::from_secs(360);
/// Two estimates of one process's start differ by the time that a check takes.
const SAME_START_WITHIN: Duration = Duration::from_secs(30);

/// Times are uptimes.
#[derive(Debug, Default)]
pub(super) struct Load {
    watched_since: Duration,
    /// When the first probe that met this load was sent.
    pub since: Option<Duration>,
    startup: Startup,
    is_closed: bool,
    /// A process from before this time is not a new server.
    pub last_answer: Option<Duration>,
    /// Our restore has ended well, and the port has not opened since.
    pub is_ours: bool,
    /// When the loading process started.
    process_start: Option<Duration>,
    process_seen: Option<Duration>,
    loaded_bytes: u64,
    grew_at: Option<Duration>,
}

impl Load {
    pub fn new(watched_since: Duration, is_ours: bool) -> Self {
        Self {
            watched_since,
            is_ours,
            ..Self::default()
        }
    }
}

impl Sentinel {
    /// A process from before this uptime is no new server.
    pub(super) fn new_process_since(&self) -> Duration {
        self.load.last_answer.unwrap_or(
            self.load
                .watched_since
                .saturating_sub(self.policy.load_limit),
        )
    }

    pub(super) fn follow_startup(
        &mut self,
        now: Moment,
        route: &Route,
        startup: Startup,
    ) -> Option<(Trouble, String)> {
        self.load.is_closed = route.is_closed();
        // A load has ended well, or no supervisor is trying any more.
        let is_left_alone = self
            .load
            .process_seen
            .is_some_and(|seen| now.uptime > seen + RETRIED_WITHIN);
        if !self.load.is_closed || (startup == Startup::Gone && is_left_alone) {
            self.silence.processes = None;
        }
        if *route == Route::Answers {
            match self.restores.ended_at {
                None => self.load.last_answer = Some(self.checks.sent_at),
                // The old server may answer for a moment after our restore has started the new one.
                Some(restored) => {
                    self.load.is_ours &= now.uptime < restored + self.policy.grace / 2
                }
            }
        }
        let before = std::mem::replace(&mut self.load.startup, startup);
        match (before, startup) {
            (_, Startup::Process { age, loaded_bytes }) => {
                self.follow_process(now, age, loaded_bytes)
            }
            (Startup::Process { .. } | Startup::SaysStarting, Startup::Gone) => {
                return Some((
                    Trouble::Ended,
                    "the server that was starting has gone".into(),
                ));
            }
            _ => {}
        }
        None
    }

    fn follow_process(&mut self, now: Moment, age: Duration, loaded_bytes: u64) {
        let start = now.uptime.saturating_sub(age);
        let load = &mut self.load;
        load.process_seen = Some(now.uptime);
        if load
            .process_start
            .is_none_or(|known| known.abs_diff(start) > SAME_START_WITHIN)
        {
            load.process_start = Some(start);
            load.loaded_bytes = loaded_bytes;
            load.grew_at = None;
            self.silence.note_process(start);
        } else if loaded_bytes >= load.loaded_bytes.saturating_add(LEAST_GROWTH) {
            load.loaded_bytes = loaded_bytes;
            load.grew_at = Some(now.uptime);
        }
    }

    /// Why this outcome looks like a load, unless the load has had its time.
    pub(super) fn excuse_as_load(&mut self, sent: Duration, outcome: &Outcome) -> Option<String> {
        let since = self.load.since.take().unwrap_or(sent);
        let detail = self.sign_of_load(outcome)?;
        self.load.since = Some(since);
        // A supervisor's restarts do not make it a new load.
        if let Some(since) = self.silence.dying_in_loads_since() {
            return (sent.saturating_sub(since) < self.policy.load_limit).then_some(detail);
        }
        let has_taken = match self.load.startup {
            Startup::Process { age, .. } if self.load.is_closed => age,
            _ => sent.saturating_sub(since),
        };
        let is_growing = self.load.grew_at.is_some_and(|at| sent < at + GROWTH_LASTS);
        (has_taken < self.policy.load_limit || is_growing).then_some(detail)
    }

    fn sign_of_load(&self, outcome: &Outcome) -> Option<String> {
        let detail = match outcome {
            Outcome::Loading(detail) => return Some(detail.clone()),
            Outcome::Failed(_, detail)
            | Outcome::QueueFull(detail)
            | Outcome::Blind(Blindness::Overloaded, detail) => detail,
            Outcome::Passed { .. } | Outcome::Blind(..) => return None,
        };
        let is_closed = self.load.is_closed;
        let has_served = self.load.last_answer.is_some() || self.memory.passed.is_some();
        let sign = match self.load.startup {
            Startup::SaysStarting if is_closed => "the starting command says that it is starting",
            Startup::Process { .. } if is_closed => "its process is starting",
            Startup::NotSeenYet if is_closed => "this host's processes could not be read in time",
            Startup::Pod if is_closed && !has_served => "its pod is starting",
            Startup::Pod | Startup::Unknown if is_closed && self.load.is_ours => {
                "its port has not opened since our restore"
            }
            _ if self.checks.route == RouteMemory::NotReady => {
                "the server last said that it is not ready"
            }
            _ => return None,
        };
        Some(format!("{sign} ({detail})"))
    }
}
