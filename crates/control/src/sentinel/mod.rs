//! Watches one server: when to probe it, what a probe means, and when to ask for a restore.
//!
//! [`Sentinel::decide`] takes what just happened and returns what to record and the one thing to
//! do next, whose result is the next [`Input`]. Every probe is followed by a free check, and the
//! two are judged together: that is how a timeout turns out to mean "busy".

mod backoff;
mod errors;
mod event;
mod judge;
mod loading;
mod memory;
mod observe;
mod pace;
mod policy;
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
use crate::sight::Sight;
use crate::{Moment, ShownRefusal};
use backoff::Backoff;
use errors::Errors;
use loading::Load;
use silence::Silence;
use sleep::Slumber;
use stand_downs::StandDowns;
use streak::Streak;
use traffic::Traffic;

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

/// Times of type `Duration` are uptimes.
#[derive(Debug)]
pub struct Sentinel {
    policy: Policy,
    /// As configured. A budget changes the policy's.
    usual_interval: Duration,
    pace_said: Option<Pace>,
    memory: Memory,
    traffic: Traffic,
    errors: Errors,
    streak: Streak,
    backoff: Backoff,
    stand_downs: StandDowns,
    /// The stand-down that we last reported as in force.
    disarmed_by: Option<i64>,
    serial: Option<i64>,
    unconfirmed_restores: u32,
    /// When the restore that no completion has confirmed yet ended.
    restored: Option<Duration>,
    /// How its command failed, if it did.
    restore_failure: Option<String>,
    grace: Option<Grace>,
    watched_since: Duration,
    load: Load,
    route: RouteMemory,
    slumber: Slumber,
    silence: Silence,
    /// A silence has begun or ended, and the store has yet to hear of it.
    has_silence_changed: bool,
    /// As last reported.
    sight: Vec<Sight>,
    /// What the last tick's free checks found.
    dirt: Vec<(Trouble, String)>,
    dirt_reported: bool,
    queue_pairs_known: bool,
    verdict: Option<Verdict>,
    /// A probe to send whatever the traffic says, and not before this time.
    owed_probe: Option<(Trigger, Duration)>,
    last_probe: Option<(Trigger, Duration)>,
    /// The ranks that the last probe went to.
    probed_ranks: Vec<u32>,
    /// The last probe has no verdict yet.
    probe_out: bool,
    /// The last probe's report, until the check after it has been weighed with it.
    unjudged: Option<ProbeReport>,
    conviction: Conviction,
    /// Traffic last made progress at some time after this.
    alive_after: Option<Duration>,
    /// When a check last showed that.
    traffic_seen: Option<Duration>,
    /// It did so at the last check, which makes any probe needless.
    deferred: bool,
    /// The last check that we asked for, and when.
    check: (Check, Duration),
    next_tick: Duration,
    /// What the store last heard: the state, and when the next probe was due.
    published: Option<(State, Option<Duration>)>,
    events: Vec<Event>,
}

#[derive(Clone, Copy, Debug)]
struct Grace {
    until: Duration,
    /// Probe at every tick, to see the server come up. Off when restarts keep coming.
    eager: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum RouteMemory {
    #[default]
    Unknown,
    Answers,
    Refused,
    NotReady,
    /// Says "not ready" although a completion has passed since, so that is no excuse any more.
    Discredited,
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
            usual_interval: policy.probe_every,
            pace_said: None,
            traffic: Traffic::new(memory.unproved.is_some()),
            silence: Silence::resume(now, memory.unproved),
            policy,
            memory,
            errors: Errors::default(),
            streak: Streak::default(),
            backoff: Backoff::default(),
            stand_downs: StandDowns::default(),
            disarmed_by: None,
            serial: None,
            unconfirmed_restores: orders.unconfirmed_restores,
            restored: (orders.unconfirmed_restores > 0).then_some(now.uptime),
            restore_failure: None,
            grace: None,
            watched_since: now.uptime,
            load: Load::new(orders.unconfirmed_restores > 0),
            route: RouteMemory::default(),
            slumber: Slumber::default(),
            has_silence_changed: false,
            sight: Vec::new(),
            dirt: Vec::new(),
            dirt_reported: false,
            queue_pairs_known: true,
            verdict: None,
            owed_probe: Some((Trigger::Start, first_probe)),
            last_probe: None,
            probed_ranks: Vec::new(),
            probe_out: false,
            unjudged: None,
            conviction: Conviction::None,
            alive_after: None,
            traffic_seen: None,
            deferred: false,
            check: (Check::default(), now.uptime),
            next_tick: now.uptime,
            published: None,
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
                self.unjudged = None;
                if take(&mut self.probe_out) {
                    self.owed_probe = self.last_probe;
                }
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
        let has_changed = take(&mut self.has_silence_changed) || !events.is_empty();
        let snapshot = self.publish(now, has_changed);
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
        let routine = self.unjudged.is_none() && !patient;
        let check = Check {
            let_sleep: routine && self.lets_sleep(),
            patient,
            new_process_since: self.new_process_since(),
        };
        self.check = (check, now.uptime);
        Effect::Check(check)
    }

    fn probed(&mut self, now: Moment, report: ProbeReport) -> Effect {
        self.traffic.owe(report.own_progress);
        self.traffic
            .ranks
            .probed(now.uptime, &self.probed_ranks, &report.failed_ranks);
        self.errors.probed(&report, self.probed_ranks.len().max(1));
        self.unjudged = Some(report);
        self.look(now, false)
    }

    fn checked(&mut self, now: Moment, observation: Observation, orders: Option<Orders>) -> Effect {
        self.skip_ticks_before(now.uptime + self.policy.tick / 2);
        let orders_changed = self.obey(now, orders);
        let report = self.unjudged.take();
        self.probe_out = false;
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
        self.deferred =
            seen.alive && self.traffic_defers() && !self.needs_probe_despite_traffic(now);
        let troubled = !self.dirt.is_empty() || self.unsettled();
        self.backoff.tick(now.uptime, troubled, &self.policy);

        if self.conviction == Conviction::Open && !self.is_resting() {
            return self.hear_traffic(now, seen.silent);
        }
        self.probe_or_wait(now)
    }

    /// Evidence follows the process that it was about.
    fn new_incarnation(&mut self, now: Moment, eager: bool) -> Duration {
        self.drop_case();
        self.traffic.forget();
        self.errors = Errors::default();
        self.traffic_seen = None;
        self.load.since = None;
        self.slumber.waits_in_vain = 0;
        self.start_grace(now, eager)
    }

    fn start_grace(&mut self, now: Moment, eager: bool) -> Duration {
        let did_not_help = self.unconfirmed_restores.saturating_sub(1).min(8);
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

    fn drop_case(&mut self) {
        self.streak = Streak::default();
        self.conviction = Conviction::None;
    }

    fn is_resting(&self) -> bool {
        self.disarmed_by.is_some() || self.slumber.is_asleep
    }

    /// The last real verdict was not healthy.
    fn unsettled(&self) -> bool {
        !matches!(self.verdict, None | Some(Verdict::Healthy { .. }))
    }

    fn alive_since_probe(&self) -> bool {
        self.alive_after
            .zip(self.last_probe)
            .is_some_and(|(alive, (_, probed))| alive >= probed)
    }
}
