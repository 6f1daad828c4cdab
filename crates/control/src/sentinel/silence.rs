//! Times how long a server has shown no life. Every excuse for that runs out here.

use std::time::Duration;

use super::{Event, Proof, Sentinel, Unproved, Verdict, Witness};
use crate::Moment;

/// For a model that is asleep, or a server that is stood down.
const LONGEST_REST: Duration = Duration::from_secs(24 * 3600);
/// For one that is woken less often than that.
const LONGEST_WAIT_FOR_WAKING: Duration = Duration::from_secs(7 * 24 * 3600);
/// A server that has been restarted this often without showing life is in a crash loop.
const CRASH_LOOP: u32 = 2;

/// Times are uptimes.
#[derive(Debug, Default)]
pub(super) struct Silence {
    /// When we took up timing it, and how long it had lasted by then.
    timed: Option<(Duration, Duration)>,
    /// When it was last asleep or stood down.
    last_rest: Option<Duration>,
    /// An earlier watcher began timing it, and may have seen restarts that we know nothing of.
    is_inherited: bool,
    /// Someone else's restarts since the last proof of life.
    pub restarts: u32,
    /// Processes that have followed each other behind its closed port, with no restore of ours in
    /// between: how many, and when the first one started.
    pub processes: Option<(u32, Duration)>,
}

impl Silence {
    /// An earlier watcher's silence goes on.
    pub fn resume(now: Moment, unproved: Option<Unproved>) -> Self {
        let timed = unproved.map(|unproved| (now.uptime, now.since(unproved.since)));
        Self {
            timed,
            is_inherited: timed.is_some(),
            ..Self::default()
        }
    }

    pub fn note_process(&mut self, start: Duration) {
        let (count, first) = self.processes.unwrap_or((0, start));
        self.processes = Some((count.saturating_add(1), first));
    }

    pub fn dying_in_loads_since(&self) -> Option<Duration> {
        self.processes
            .filter(|(count, _)| *count > CRASH_LOOP)
            .map(|(_, first)| first)
    }

    pub fn length(&self, now: Moment) -> Duration {
        self.timed.map_or(Duration::ZERO, |(from, before)| {
            before + now.uptime.saturating_sub(from)
        })
    }
}

impl Sentinel {
    pub(super) fn prove(&mut self, now: Moment, by: Witness) {
        self.silence = Silence::default();
        self.sleep_state.is_being_woken = false;
        self.memory.worked = true;
        self.memory.proof = Some(Proof { at: now.wall, by });
        if self.memory.unproved.take().is_some() {
            self.publisher.note_new_memory();
        }
    }

    pub(super) fn lack_proof(&mut self, now: Moment) {
        if self.memory.unproved.is_none() {
            self.memory.unproved = Some(Unproved {
                since: now,
                is_overdue: false,
            });
            self.silence.timed = Some((now.uptime, Duration::ZERO));
            self.publisher.note_new_memory();
        }
    }

    pub(super) fn time_silence(&mut self, now: Moment) {
        let is_resting = self.is_resting();
        if is_resting {
            self.silence.last_rest = Some(now.uptime);
        }
        // The server has its say first.
        if self.verdict.is_none() && self.probes.awaits_verdict() {
            return;
        }
        let length = self.silence.length(now);
        let since_rest = self
            .silence
            .last_rest
            .map_or(length, |rest| now.uptime.saturating_sub(rest));
        let allowed = self.longest_trouble();
        let until_woken = self
            .wake_interval()
            .unwrap_or_default()
            .saturating_add(allowed);
        let longest_rest = until_woken.clamp(LONGEST_REST, LONGEST_WAIT_FOR_WAKING);
        let is_overdue = since_rest.min(length) >= allowed || length >= longest_rest;
        if let Some(unproved) = &mut self.memory.unproved
            && is_overdue
            && !unproved.is_overdue
        {
            unproved.is_overdue = true;
            self.events.push(Event::Overdue { length });
        }
    }

    /// How long a server that we probe may show no life: a grace period and five rounds of
    /// probing, or the load timeout for one that is loading.
    fn longest_trouble(&self) -> Duration {
        let usual = self.policy.grace.saturating_add(5 * self.policy.tick);
        let is_looping =
            self.silence.restarts >= CRASH_LOOP || self.silence.dying_in_loads_since().is_some();
        match self.verdict {
            Some(Verdict::Loading { .. }) if !is_looping && !self.silence.is_inherited => {
                usual.max(self.policy.load_limit)
            }
            _ => usual,
        }
    }
}
