//! A simulated LLM server on 16 cards, and a record of what was really done to it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;
use wattchdog_control::authority::{Permit, Restore};
use wattchdog_control::evidence::{
    Blindness, CommandReport, Counters, Fault, Finished, Grain, Identity, IdleTimer, Lane,
    Observation, Outcome, ProbeReport, Reading, Route, Sleep, Startup,
};
use wattchdog_control::sentinel::{Check, Probe};
use wattchdog_health::checks::CommandEnd;
use wattchdog_runtime::{HeldCommand, Server};

use crate::clock::Clock;
use crate::crash_point::CrashPoint;

pub const CARDS: u32 = 16;
pub const FLOOR_WATTS: f64 = 328.0;
/// After any work the cards hold their clocks this long, at this much above the floor: 3.66 Wh.
const HOT_FOR: Duration = Duration::from_secs(20);
const HOT_WATTS: f64 = 658.8;
const COMPLETION: Duration = Duration::from_millis(650);
const PROBE_TOKENS: f64 = 4.0;
const TOKENS_PER_REQUEST: f64 = 200.0;
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const CHECK: Duration = Duration::from_millis(2);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Condition {
    #[default]
    Healthy,
    /// So full of other work that our probes time out.
    Saturated,
    /// Answers its health route and completes nothing.
    Zombie,
    /// Generates our tokens and never delivers them.
    Mute,
    Crashed,
    Erroring,
    Garbage,
    Loading,
    /// Loading behind a closed port.
    Booting,
    /// On purpose.
    Asleep,
    /// Asleep by its own timer.
    Dozing,
    /// Says that it dozes, and never wakes.
    HungAsleep,
    /// A zombie that turns requests away, as its queue is full.
    QueueFull,
    /// Its scheduler works through the requests, and no answer comes out.
    Undelivered,
    /// A zombie whose route says "not ready", since somebody's health check has failed.
    Unready,
    /// Its last rank is a zombie, and the others are well.
    StuckRank,
    /// Two zombies answer by turns.
    DeadPair,
    /// Alive, and answers a request once that has waited its turn.
    Queued,
    WrongKey,
    Overloaded,
}

/// How the engine counts the ends of its users' requests.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Requests {
    NotCounted,
    Succeed,
    Fail,
    HalfFail,
    /// One in a thousand succeeds, which is one in half an hour.
    MostFail,
    /// They are so long that none ends, and a gateway sends each of our probes three times.
    RunOnBehindRetries,
    /// They are so long that none ends.
    RunOn,
}

/// What a scenario can change about a server.
#[derive(Clone, Debug)]
pub struct ServerConfig {
    pub condition: Condition,
    pub has_counters: bool,
    pub grain: Grain,
    pub requests: Requests,
    /// Data-parallel ranks. Each gets the same share of the users.
    pub ranks: u32,
    pub heeds_rank: bool,
    pub queue_takes: Duration,
    /// It dozes after this long without a request or a reading of its counters.
    pub dozes_after: Option<Duration>,
    /// What the watcher can tell of that.
    pub idle_timer: IdleTimer,
    /// It is `Booting` and not `Loading` after a restart.
    pub loads_closed: bool,
    pub shows_process: bool,
    /// How fast its process takes the model in.
    pub load_bytes_per_second: u64,
    /// What users get out of it while it works. With any, a server that does not has a queue.
    pub tokens_per_minute: f64,
    /// A second engine behind the port holds requests and makes no progress.
    pub stuck_lane: bool,
    /// The metrics page takes this long, as llama.cpp's does during a long prefill.
    pub metrics_delay: Duration,
    /// A completion that passes takes this much longer.
    pub lateness: Duration,
    /// The free route says "not ready", whatever the condition.
    pub says_not_ready: bool,
    /// The free checks cannot tell whether it is asleep.
    pub hides_sleep: bool,
    /// Any request wakes it.
    pub wakes: bool,
    pub check_fails: bool,
    pub queue_pairs: Option<Result<u64, String>>,
    pub model: &'static str,
    pub restore_takes: Duration,
    pub load_takes: Duration,
    /// The condition that a restart ends in.
    pub restarts_as: Condition,
}

impl Default for ServerConfig {
    fn default() -> Self {
        Self {
            condition: Condition::Healthy,
            has_counters: true,
            grain: Grain::Tokens,
            requests: Requests::NotCounted,
            ranks: 1,
            heeds_rank: true,
            queue_takes: Duration::from_secs(400),
            dozes_after: None,
            idle_timer: IdleTimer::None,
            loads_closed: false,
            shows_process: true,
            load_bytes_per_second: 0,
            tokens_per_minute: 0.0,
            stuck_lane: false,
            metrics_delay: Duration::ZERO,
            lateness: Duration::ZERO,
            says_not_ready: false,
            hides_sleep: false,
            wakes: false,
            check_fails: false,
            queue_pairs: None,
            model: "big-model",
            restore_takes: Duration::from_secs(5),
            load_takes: Duration::from_secs(90),
            restarts_as: Condition::Healthy,
        }
    }
}

/// Times are since the start of the simulation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fact {
    /// When it read the server's state, which is at its end.
    Check {
        at: Duration,
    },
    Probe {
        at: Duration,
        met: Condition,
    },
    Restore {
        at: Duration,
        met: Condition,
    },
    RestoreEnded {
        at: Duration,
    },
}

#[derive(Default)]
struct Inner {
    config: ServerConfig,
    progress: f64,
    /// The part of `progress` that no client got.
    undelivered: f64,
    /// The part that its last rank missed.
    missed: f64,
    finished: Finished,
    readings: u64,
    started: Duration,
    last_touched: Duration,
    /// Since when a probe has waited in its queue.
    waiting_since: Option<Duration>,
    /// The time up to which users' tokens are in `progress`.
    counted_to: Duration,
    restarts: u32,
    commands_running: u32,
    facts: Vec<Fact>,
}

#[derive(Clone)]
pub struct Machine {
    clock: Clock,
    inner: Rc<RefCell<Inner>>,
}

impl Machine {
    pub(crate) fn new(clock: Clock, config: ServerConfig) -> Self {
        Self {
            clock,
            inner: Rc::new(RefCell::new(Inner {
                config,
                ..Inner::default()
            })),
        }
    }

    pub fn change(&self, change: impl FnOnce(&mut ServerConfig)) {
        self.count_traffic();
        change(&mut self.inner.borrow_mut().config);
    }

    pub fn set(&self, condition: Condition) {
        self.change(|config| config.condition = condition);
    }

    pub fn config(&self) -> ServerConfig {
        self.inner.borrow().config.clone()
    }

    /// A new process: its counters start again, and it loads its model.
    pub fn restart(&self) {
        let loading = if self.config().loads_closed {
            Condition::Booting
        } else {
            Condition::Loading
        };
        self.set(loading);
        let incarnation = {
            let mut inner = self.inner.borrow_mut();
            (inner.progress, inner.undelivered, inner.missed) = (0.0, 0.0, 0.0);
            inner.finished = Finished::default();
            inner.started = self.clock.elapsed();
            inner.waiting_since = None;
            inner.restarts += 1;
            inner.restarts
        };
        let machine = self.clone();
        tokio::task::spawn_local(async move {
            sleep(machine.config().load_takes).await;
            if machine.inner.borrow().restarts == incarnation
                && machine.config().condition == loading
            {
                machine.set(machine.config().restarts_as);
            }
        });
    }

    pub fn facts(&self) -> Vec<Fact> {
        self.inner.borrow().facts.clone()
    }

    pub fn forget_facts(&self) {
        self.inner.borrow_mut().facts.clear();
    }

    pub fn probes(&self) -> Vec<Duration> {
        self.facts()
            .iter()
            .filter_map(|fact| {
                if let Fact::Probe { at, .. } = fact {
                    Some(*at)
                } else {
                    None
                }
            })
            .collect()
    }

    /// A power log's rows for `seconds` since the start: each card every 15 s, with noise. `heat` scales
    /// what a probe adds, and `epoch` is the start in Unix seconds.
    pub fn power_rows(
        &self,
        host: &str,
        seconds: std::ops::Range<u64>,
        heat: f64,
        epoch: i64,
    ) -> String {
        let (probes, mut rows) = (self.probes(), String::new());
        for second in seconds.filter(|second| second % 15 == 7) {
            let (at, mut noise) = (
                Duration::from_secs(second),
                fastrand::Rng::with_seed(second),
            );
            let last = probes[..probes.partition_point(|probe| *probe <= at)].last();
            let watts = FLOOR_WATTS
                + if last.is_some_and(|probe| at < *probe + HOT_FOR) {
                    heat * HOT_WATTS
                } else {
                    0.0
                };
            for card in 0..CARDS {
                let watts = watts / f64::from(CARDS) + noise.f64() - 0.5;
                rows += &format!("{},{host}/{card},{watts:.2}\n", epoch + second as i64);
            }
        }
        rows
    }

    pub fn restores(&self) -> Vec<Duration> {
        self.facts()
            .iter()
            .filter_map(|fact| {
                if let Fact::Restore { at, .. } = fact {
                    Some(*at)
                } else {
                    None
                }
            })
            .collect()
    }

    /// The mean power above the floor that probes have caused so far.
    pub fn probe_watts(&self) -> f64 {
        let now = self.clock.elapsed();
        let (mut hot, mut cool_at) = (Duration::ZERO, Duration::ZERO);
        for at in self.probes() {
            let until = (at + HOT_FOR).min(now);
            hot += until - at.max(cool_at);
            cool_at = until;
        }
        HOT_WATTS * hot.as_secs_f64() / now.as_secs_f64()
    }

    pub(crate) fn command_running(&self) -> bool {
        self.inner.borrow().commands_running > 0
    }

    fn note(&self, fact: Fact) {
        self.inner.borrow_mut().facts.push(fact);
    }

    fn count_traffic(&self) {
        let (now, mut inner) = (self.clock.elapsed(), self.inner.borrow_mut());
        let ServerConfig {
            condition,
            tokens_per_minute,
            grain,
            dozes_after,
            ..
        } = inner.config;
        let tokens = tokens_per_minute * (now - inner.counted_to).as_secs_f64() / 60.0;
        let counts_arrivals = grain == Grain::Arrivals && condition == Condition::Zombie;
        if serves_users(condition) || counts_arrivals {
            inner.add_progress(tokens);
            inner.finish_requests(tokens / TOKENS_PER_REQUEST);
        }
        inner.counted_to = now;
        if tokens_per_minute > 0.0 || condition != Condition::Healthy {
            inner.last_touched = now;
        }
        if dozes_after.is_some_and(|timer| now >= inner.last_touched + timer) {
            inner.config.condition = Condition::Dozing;
        }
    }

    fn counters(&self) -> Counters {
        let inner = &mut *self.inner.borrow_mut();
        inner.readings += 1;
        inner.last_touched = self.clock.elapsed();
        let Inner {
            config,
            progress,
            undelivered,
            missed,
            finished,
            readings,
            ..
        } = &*inner;
        let is_other_replica =
            config.condition == Condition::DeadPair && readings.is_multiple_of(2);
        let progress = progress.floor() + if is_other_replica { 1000.0 } else { 0.0 };
        let demand = if config.tokens_per_minute > 0.0 {
            3.0
        } else {
            0.0
        };
        let lane = |number: u32| {
            let is_last = number + 1 == config.ranks;
            // A stuck rank's gauges are as it last reported them, and it gets no more work.
            let is_stuck = is_last && config.condition == Condition::StuckRank;
            Lane {
                key: number.to_string(),
                rank: Some(number).filter(|_| config.ranks > 1),
                progress: if is_last { progress - missed } else { progress },
                demand: if is_stuck && config.heeds_rank {
                    0.0
                } else {
                    demand
                },
                ..Lane::default()
            }
        };
        let mut lanes = Vec::from_iter((0..config.ranks).map(lane));
        lanes.extend(config.stuck_lane.then(|| Lane {
            key: "stuck".into(),
            demand: 3.0,
            ..Lane::default()
        }));
        let finished = Finished {
            succeeded: finished.succeeded.floor(),
            failed: finished.failed.floor(),
        };
        Counters {
            lanes,
            started: None,
            grain: config.grain,
            delivered: Some(progress - undelivered),
            finished: (config.requests != Requests::NotCounted).then_some(finished),
        }
    }

    fn startup(&self, check: Check) -> Startup {
        let Inner {
            config, started, ..
        } = &*self.inner.borrow();
        let age = self.clock.elapsed() - *started;
        let is_new = self.clock.now().uptime.saturating_sub(age) >= check.new_process_since;
        match config.condition {
            _ if !config.shows_process => Startup::Unknown,
            Condition::Booting | Condition::Loading if is_new => Startup::Process {
                age,
                loaded_bytes: config.load_bytes_per_second * age.as_secs(),
            },
            Condition::Booting | Condition::Crashed => Startup::Gone,
            _ => Startup::Unknown,
        }
    }

    /// What a plain `/health` would say.
    pub fn route(&self) -> Route {
        match self.config() {
            ServerConfig {
                condition: Condition::Unready,
                ..
            } => Route::NotReadyOrUnhealthy("/ready: HTTP 503".into()),
            ServerConfig {
                condition: Condition::Crashed | Condition::Booting,
                ..
            } => Route::Refused("the connection was refused".into()),
            ServerConfig {
                condition: Condition::Loading,
                ..
            } => Route::NotReady("/health: HTTP 503 Loading model".into()),
            ServerConfig {
                says_not_ready: true,
                ..
            } => Route::NotReady("/ready: HTTP 503".into()),
            _ => Route::Answers,
        }
    }

    async fn observe(&self, check: Check) -> Observation {
        let patience = if check.patient {
            PROBE_TIMEOUT
        } else {
            CHECK_TIMEOUT
        };
        let delay = self.config().metrics_delay;
        sleep(CHECK + delay.min(patience)).await;
        self.note(Fact::Check {
            at: self.clock.elapsed(),
        });
        self.count_traffic();
        let config = self.config();
        let up = !matches!(
            config.condition,
            Condition::Crashed | Condition::Loading | Condition::Booting
        );
        let sleep = match config.condition {
            Condition::Asleep => Sleep::OnPurpose,
            Condition::Dozing | Condition::HungAsleep => Sleep::Idle,
            _ => Sleep::Awake,
        };
        let counters = match config.has_counters {
            false => Reading::Absent,
            true if !up || sleep == Sleep::Idle || check.let_sleep => Reading::Skipped,
            true if delay > patience => Reading::Silent,
            true => Reading::Read(self.counters()),
        };
        Observation {
            route: self.route(),
            counters,
            sleep: (up && !config.hides_sleep).then_some(sleep),
            wakes: config.wakes,
            idle_timer: Some(config.idle_timer),
            startup: self.startup(check),
            sight: Vec::new(),
            identity: up.then(|| Identity {
                engine: "simulated".into(),
                model: Some(config.model.into()),
            }),
            queue_pairs: config.queue_pairs,
            command_failure: config
                .check_fails
                .then(|| "the check command exited with status 1".into()),
        }
    }

    /// How long a probe waits in the queue, if it gets its turn before its timeout.
    fn turn_in_queue(&self, probe: &Probe) -> Option<Duration> {
        let (now, mut inner) = (self.clock.elapsed(), self.inner.borrow_mut());
        let since = inner
            .waiting_since
            .take()
            .filter(|_| probe.leave_waiting.is_some())
            .unwrap_or(now);
        let wait = (since + inner.config.queue_takes).saturating_sub(now);
        if wait < PROBE_TIMEOUT {
            return Some(wait);
        }
        inner.waiting_since = probe.leave_waiting.map(|_| since);
        None
    }

    async fn complete(&self, probe: Probe) -> ProbeReport {
        use Condition::*;
        self.count_traffic();
        let ServerConfig {
            condition,
            model,
            lateness,
            ranks,
            heeds_rank,
            ..
        } = self.config();
        let misses_stuck_rank = ranks > 1 && !(heeds_rank && probe.ranks.contains(&(ranks - 1)));
        let turn = (condition == Queued)
            .then(|| self.turn_in_queue(&probe))
            .flatten();
        let is_served = turn.is_some() || (condition == StuckRank && misses_stuck_rank);
        let met = if is_served { Healthy } else { condition };
        self.note(Fact::Probe {
            at: self.clock.elapsed(),
            met,
        });
        let failed = |fault, detail: &str| Outcome::Failed(fault, detail.into());
        let passed = Outcome::Passed {
            tokens: Some(PROBE_TOKENS as u64),
        };
        let timed_out = (
            PROBE_TIMEOUT,
            failed(Fault::Timeout, "the completion timed out after 1m"),
        );
        let (took, outcome) = match met {
            Healthy | Asleep | Dozing => (turn.unwrap_or(COMPLETION + lateness), passed),
            Saturated | Zombie | Mute | HungAsleep | Undelivered | Unready | StuckRank
            | DeadPair | Queued => timed_out,
            Crashed | Booting => (
                CHECK,
                failed(Fault::Connection, "the connection was refused"),
            ),
            Erroring => (CHECK, failed(Fault::ServerError, "HTTP 500")),
            Garbage => (
                COMPLETION,
                failed(Fault::WrongAnswer, "the answer is wrong"),
            ),
            Loading => (CHECK, Outcome::Loading("HTTP 503 Loading model".into())),
            QueueFull => (
                CHECK,
                Outcome::QueueFull("HTTP 503 The engine is currently busy".into()),
            ),
            WrongKey => (
                CHECK,
                Outcome::Blind(Blindness::KeyRejected, "HTTP 401".into()),
            ),
            Overloaded => (
                CHECK,
                Outcome::Blind(Blindness::Overloaded, "HTTP 429".into()),
            ),
        };
        if matches!(condition, Asleep | Dozing) {
            self.set(Healthy);
        }
        if matches!(
            condition,
            Healthy | Garbage | Mute | Undelivered | StuckRank
        ) {
            self.inner.borrow_mut().add_progress(PROBE_TOKENS);
        }
        match met {
            Healthy => self.inner.borrow_mut().finished.succeeded += 1.0,
            Erroring => {
                let is_retried =
                    self.inner.borrow().config.requests == Requests::RunOnBehindRetries;
                self.inner.borrow_mut().finished.failed += if is_retried { 3.0 } else { 1.0 };
            }
            _ => {}
        }
        self.inner.borrow_mut().last_touched = self.clock.elapsed();
        let mut failed_ranks = probe.ranks;
        failed_ranks.retain(|rank| match outcome {
            Outcome::Passed { .. } => false,
            _ => met != StuckRank || rank + 1 == ranks,
        });
        sleep(took).await;
        let own_progress = PROBE_TOKENS * f64::from(ranks);
        ProbeReport {
            outcome,
            model: Some(model.into()),
            own_progress,
            failed_ranks,
            is_admitted: false,
            took,
        }
    }

    async fn run_restore(self) {
        sleep(self.config().restore_takes).await;
        self.restart();
        self.inner.borrow_mut().commands_running -= 1;
        self.note(Fact::RestoreEnded {
            at: self.clock.elapsed(),
        });
    }
}

impl Inner {
    fn finish_requests(&mut self, count: f64) {
        let (succeeded, failed) = match self.config.requests {
            Requests::Succeed => (count, 0.0),
            Requests::Fail => (0.0, count),
            Requests::HalfFail => (count / 2.0, count / 2.0),
            Requests::MostFail => (count / 1000.0, count),
            Requests::NotCounted | Requests::RunOn | Requests::RunOnBehindRetries => (0.0, 0.0),
        };
        self.finished.succeeded += succeeded;
        self.finished.failed += failed;
    }

    fn add_progress(&mut self, tokens: f64) {
        let whole_tokens = (self.progress + tokens).floor() - self.progress.floor();
        self.progress += tokens;
        match self.config.condition {
            Condition::Undelivered => self.undelivered += whole_tokens,
            Condition::StuckRank => self.missed += whole_tokens,
            _ => {}
        }
    }
}

/// Whether its counters move for its users.
fn serves_users(condition: Condition) -> bool {
    use Condition::*;
    matches!(
        condition,
        Healthy
            | Saturated
            | Erroring
            | Garbage
            | WrongKey
            | Overloaded
            | Undelivered
            | StuckRank
            | Queued
    )
}

/// One watcher's connection to a machine.
#[derive(Clone)]
pub(crate) struct Link {
    pub name: String,
    pub machine: Machine,
    pub crash_point: Rc<CrashPoint>,
}

impl Server for Link {
    type Command = Self;

    fn recall(&mut self, _: &Identity) {}

    async fn check(&mut self, check: Check) -> Observation {
        self.crash_point.around(self.machine.observe(check)).await
    }

    async fn probe(&mut self, probe: Probe) -> ProbeReport {
        self.crash_point.around(self.machine.complete(probe)).await
    }

    fn hold_restore(&mut self, _: &str) -> Result<Self, String> {
        Ok(self.clone())
    }
}

impl HeldCommand for Link {
    fn process(&self) -> String {
        self.name.clone()
    }

    async fn run(self, _: Permit<Restore>) -> CommandReport {
        let Self {
            machine,
            crash_point,
            ..
        } = self;
        crash_point.step().await;
        let ServerConfig {
            condition,
            restore_takes: took,
            ..
        } = machine.config();
        machine.note(Fact::Restore {
            at: machine.clock.elapsed(),
            met: condition,
        });
        machine.inner.borrow_mut().commands_running += 1;
        // A task of its own, since a real command outlives its watcher.
        let _ = crash_point
            .around(tokio::task::spawn_local(machine.run_restore()))
            .await;
        CommandReport {
            end: CommandEnd::Exited(0),
            output: String::new(),
            output_file: None,
            took,
        }
    }
}
