//! Watches one server: when to probe it, what a probe means, and when to ask for a restore.
//!
//! [`Sentinel::decide`] takes what just happened and returns what to record and the one thing to
//! do next, whose result is the next [`Input`]. Every probe is followed by a free check, and the
//! two are judged together: that is how a timeout turns out to mean "busy".

mod backoff;
mod errors;
mod event;
mod free_checks;
mod judge;
mod loading;
mod memory;
mod observe;
mod pace;
mod policy;
mod probes;
mod publish;
mod ranks;
mod replicas;
mod restore;
mod schedule;
mod silence;
mod sleep;
mod stand_downs;
mod streak;
#[cfg(test)]
mod tests;
mod traffic;

use std::mem::take;
use std::time::Duration;

pub use event::{Event, Excuse, Trigger, Trouble, Verdict};
pub use memory::{Memory, Proof, Snapshot, State, Unproved, Witness};
pub use pace::{Pace, WattBudget};
pub use policy::{Mode, Policy};

use crate::authority::{Request, RestoreReason};
use crate::evidence::{Observation, ProbeReport};
use crate::orders::Orders;
use crate::{Moment, ShownRefusal};
use backoff::Backoff;
use errors::Errors;
use free_checks::{FreeChecks, RouteMemory};
use loading::Load;
use pace::Pacing;
use probes::Probes;
use publish::Publisher;
use restore::Restores;
use silence::Silence;
use sleep::SleepState;
use stand_downs::StandDowns;
use streak::Streak;
use traffic::{Traffic, TrafficProof};

#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "the largest is the commonest, and none is stored"
)]
pub enum Input {
    /// We have just started, or a wait is over.
    Woke,
    /// The orders are `None` if the store could not be read; the last ones then stand.
    Checked(Observation, Option<Orders>),
    Probed(ProbeReport),
    /// An operator wants a restore. Whatever was under way has been dropped.
    Asked {
        by: String,
        at: Moment,
    },
    /// The authority said no, for this reason.
    Refused(ShownRefusal),
    /// The command has ended, well or badly.
    Restored {
        attempt: u32,
        failure: Option<String>,
    },
}

#[derive(Debug, PartialEq)]
pub enum Effect {
    /// Do nothing until this uptime.
    Wait(Duration),
    /// Run the free checks, then read the orders.
    Check(Check),
    /// Send a real completion.
    Probe(Probe),
    /// Ask the authority, and run the command if it agrees.
    Restore(Request),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Check {
    /// Leave out whatever would restart the server's idle timer.
    pub let_sleep: bool,
    /// Wait as long as for a probe: llama.cpp serves its counters only between batches.
    pub patient: bool,
    /// If the route does not answer, look for a server's process that has started since this uptime.
    pub new_process_since: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Probe {
    /// Send one request to each of these data-parallel ranks. With none, send one to the server.
    pub ranks: Vec<u32>,
    /// A request that times out is to keep its place in the server's queue, unless an earlier one
    /// has. Its answer passes a later probe, if it is no older than this.
    pub leave_waiting: Option<Duration>,
}

#[derive(Debug)]
pub struct Step {
    pub events: Vec<Event>,
    /// `None` on a quiet tick, which writes nothing.
    pub snapshot: Option<Snapshot>,
    /// A completion passed, which confirms every restore before it.
    pub passed: bool,
    /// Stand-downs that have run out, to be closed so that no clock can revive them.
    pub expired: Vec<i64>,
    pub effect: Effect,
}

/// Each part owns its own state, and has a file of its own.
#[derive(Debug)]
pub struct Sentinel {
    policy: Policy,
    pacing: Pacing,
    memory: Memory,

    // What we send.
    checks: FreeChecks,
    probes: Probes,
    backoff: Backoff,

    // What the server shows.
    traffic: Traffic,
    traffic_proof: TrafficProof,
    errors: Errors,
    load: Load,
    sleep_state: SleepState,
    silence: Silence,

    // What that comes to.
    verdict: Option<Verdict>,
    streak: Streak,
    conviction: Conviction,
    grace: Option<Grace>,
    restores: Restores,
    stand_downs: StandDowns,

    publisher: Publisher,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
struct Grace {
    until: Duration,
    /// Probe at every tick, to see the server come up. Off when restarts keep coming.
    eager: bool,
}

/// Whether the server is convicted, and what the authority has said to that.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Conviction {
    None,
    /// Enough failures, and traffic has its last chance to testify.
    Open,
    Refused,
}

impl Sentinel {
    pub fn new(now: Moment, policy: Policy, memory: Memory, orders: &Orders) -> Self {
        let first_probe = now.uptime + memory.first_probe_wait(now, &policy);
        let mut sentinel = Self {
            pacing: Pacing::new(policy.probe_every),
            traffic: Traffic::new(memory.unproved.is_some()),
            silence: Silence::resume(now, memory.unproved),
            policy,
            memory,
            checks: FreeChecks::new(now.uptime),
            probes: Probes::new(first_probe),
            backoff: Backoff::default(),
            traffic_proof: TrafficProof::default(),
            errors: Errors::default(),
            load: Load::new(now.uptime, orders.unconfirmed_restores > 0),
            sleep_state: SleepState::default(),
            verdict: None,
            streak: Streak::default(),
            conviction: Conviction::None,
            grace: None,
            restores: Restores::resume(now.uptime, orders.unconfirmed_restores),
            stand_downs: StandDowns::default(),
            publisher: Publisher::default(),
            events: Vec::new(),
        };
        sentinel.stand_downs.update(now, orders.stand_downs.clone());
        sentinel.start_grace(now, true);
        sentinel
    }

    pub fn decide(&mut self, now: Moment, input: Input) -> Step {
        let mut expired = Vec::new();
        let effect = match input {
            Input::Woke => self.tick(now),
            Input::Checked(observation, orders) => {
                let effect = self.checked(now, observation, orders);
                self.time_silence(now);
                expired = self.stand_downs.expired(now);
                effect
            }
            Input::Probed(report) => self.probed(now, report),
            Input::Asked { by, at } => {
                self.probes.abandon();
                self.ask(RestoreReason::Operator { by, asked: at })
            }
            Input::Refused(why) => self.refused(now, why),
            Input::Restored { attempt, failure } => self.restored(now, attempt, failure),
        };
        let events = take(&mut self.events);
        let passed = events.iter().any(|event| {
            matches!(
                event,
                Event::Probed {
                    verdict: Verdict::Healthy { .. },
                    ..
                }
            )
        });
        let snapshot = self.publish(now, !events.is_empty());
        Step {
            events,
            snapshot,
            passed,
            expired,
            effect,
        }
    }

    fn tick(&mut self, now: Moment) -> Effect {
        self.look(now, self.conviction == Conviction::Open)
    }

    fn look(&mut self, now: Moment, patient: bool) -> Effect {
        let routine = !self.probes.is_unjudged() && !patient;
        let check = Check {
            let_sleep: routine && self.lets_sleep(),
            patient,
            new_process_since: self.new_process_since(),
        };
        self.checks.latest = check;
        self.checks.sent_at = now.uptime;
        Effect::Check(check)
    }

    fn probed(&mut self, now: Moment, report: ProbeReport) -> Effect {
        self.traffic.owe(report.own_progress);
        self.traffic
            .ranks
            .probed(now.uptime, self.probes.ranks(), &report.failed_ranks);
        self.errors
            .probed(&report, self.probes.ranks().len().max(1));
        self.probes.answered(report);
        self.look(now, false)
    }

    fn checked(&mut self, now: Moment, observation: Observation, orders: Option<Orders>) -> Effect {
        self.checks
            .skip_ticks_before(now.uptime + self.policy.tick / 2, self.policy.tick);
        let orders_changed = self.obey(now, orders);
        let report = self.probes.take_report();
        let seen = self.observe(now, observation, report.is_some());
        if let Some(report) = report {
            self.judge(now, report, seen.alive, orders_changed);
        }
        if self.is_resting() && !seen.alive {
            self.lack_proof(now);
        }
        if seen.unsure {
            self.streak.doubt(now.uptime, &self.policy);
        }
        self.traffic_proof.defers_probe =
            seen.alive && self.traffic_defers() && !self.needs_probe_despite_traffic(now);
        let troubled = !self.checks.troubles().is_empty() || self.unsettled();
        self.backoff.tick(now.uptime, troubled, &self.policy);

        if self.conviction == Conviction::Open && !self.is_resting() {
            return self.await_traffic(now, seen.silent);
        }
        self.probe_or_wait(now)
    }

    /// Evidence follows the process that it was about.
    fn follow_new_process(&mut self, now: Moment, eager: bool) -> Duration {
        self.clear_failures();
        self.traffic.forget();
        self.errors = Errors::default();
        self.traffic_proof.seen_at = None;
        self.load.since = None;
        self.sleep_state.sleepless_waits = 0;
        self.start_grace(now, eager)
    }

    fn start_grace(&mut self, now: Moment, eager: bool) -> Duration {
        let did_not_help = self.restores.unconfirmed.saturating_sub(1).min(8);
        let length = self.policy.grace * (1 << did_not_help);
        self.grace = Some(Grace {
            until: now.uptime + length,
            eager,
        });
        length
    }

    fn grace_at(&self, uptime: Duration) -> Option<Grace> {
        self.grace.filter(|grace| uptime < grace.until)
    }

    fn clear_failures(&mut self) {
        self.streak = Streak::default();
        self.conviction = Conviction::None;
    }

    fn is_resting(&self) -> bool {
        self.stand_downs.is_disarmed() || self.sleep_state.is_asleep
    }

    /// The last real verdict was not healthy.
    fn unsettled(&self) -> bool {
        !matches!(self.verdict, None | Some(Verdict::Healthy { .. }))
    }

    fn alive_since_probe(&self) -> bool {
        self.traffic_proof
            .alive_after
            .zip(self.probes.last())
            .is_some_and(|(alive, (_, probed))| alive >= probed)
    }
}
