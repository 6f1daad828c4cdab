//! A simulated LLM server on 16 cards, and a record of what was really done to it.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;
use wattchdog_control::authority::{Permit, Restore};
use wattchdog_control::evidence::{
    Blindness, CommandEnd, CommandReport, Counters, Fault, Identity, Lane, Observation, Outcome, ProbeReport,
    Reading, Route,
};
use wattchdog_control::sentinel::Check;
use wattchdog_runtime::{HeldCommand, Server};

use crate::clock::Clock;
use crate::fuse::Fuse;

pub const CARDS: u32 = 16;
pub const FLOOR_WATTS: f64 = 328.0;
/// After any work the cards hold their clocks this long, at this much above the floor: 3.66 Wh.
const HOT_FOR: Duration = Duration::from_secs(20);
const HOT_WATTS: f64 = 658.8;
const COMPLETION: Duration = Duration::from_millis(650);
const PROBE_TOKENS: f64 = 4.0;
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
    Asleep,
    WrongKey,
    Overloaded,
}

/// What a scenario can change about a server.
#[derive(Clone, Debug)]
pub struct Plant {
    pub condition: Condition,
    pub has_counters: bool,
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

impl Default for Plant {
    fn default() -> Self {
        Self {
            condition: Condition::Healthy,
            has_counters: true,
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
    plant: Plant,
    progress: f64,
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
    pub(crate) fn new(clock: Clock, plant: Plant) -> Self {
        Self { clock, inner: Rc::new(RefCell::new(Inner { plant, ..Inner::default() })) }
    }

    pub fn change(&self, change: impl FnOnce(&mut Plant)) {
        self.count_traffic();
        change(&mut self.inner.borrow_mut().plant);
    }

    pub fn set(&self, condition: Condition) {
        self.change(|plant| plant.condition = condition);
    }

    pub fn plant(&self) -> Plant {
        self.inner.borrow().plant.clone()
    }

    /// A new process: its counters start again, and it loads its model.
    pub fn restart(&self) {
        self.set(Condition::Loading);
        let incarnation = {
            let mut inner = self.inner.borrow_mut();
            inner.progress = 0.0;
            inner.restarts += 1;
            inner.restarts
        };
        let machine = self.clone();
        tokio::task::spawn_local(async move {
            sleep(machine.plant().load_takes).await;
            if machine.inner.borrow().restarts == incarnation
                && machine.plant().condition == Condition::Loading
            {
                machine.set(machine.plant().restarts_as);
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
            .filter_map(|fact| if let Fact::Probe { at, .. } = fact { Some(*at) } else { None })
            .collect()
    }

    /// A power log's rows for `seconds` since the start: each card every 15 s, with noise. `heat` scales
    /// what a probe adds, and `epoch` is the start in Unix seconds.
    pub fn power_rows(&self, host: &str, seconds: std::ops::Range<u64>, heat: f64, epoch: i64) -> String {
        let (probes, mut rows) = (self.probes(), String::new());
        for second in seconds.filter(|second| second % 15 == 7) {
            let (at, mut noise) = (Duration::from_secs(second), fastrand::Rng::with_seed(second));
            let last = probes[..probes.partition_point(|probe| *probe <= at)].last();
            let watts = FLOOR_WATTS
                + if last.is_some_and(|probe| at < *probe + HOT_FOR) { heat * HOT_WATTS } else { 0.0 };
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
            .filter_map(|fact| if let Fact::Restore { at, .. } = fact { Some(*at) } else { None })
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
        if serves_users(inner.plant.condition) {
            inner.progress += inner.plant.tokens_per_minute * (now - inner.counted_to).as_secs_f64() / 60.0;
        }
        inner.counted_to = now;
    }

    fn counters(&self) -> Counters {
        self.count_traffic();
        let Inner { plant, progress, .. } = &*self.inner.borrow();
        let demand = if plant.tokens_per_minute > 0.0 { 3.0 } else { 0.0 };
        let mut lanes = vec![Lane { key: "0".into(), progress: progress.floor(), demand }];
        lanes.extend(plant.stuck_lane.then(|| Lane { key: "1".into(), progress: 0.0, demand: 3.0 }));
        Counters { lanes, started: None }
    }

    /// What a plain `/health` would say.
    pub fn route(&self) -> Route {
        match self.plant() {
            Plant { condition: Condition::Crashed, .. } => {
                Route::Refused("the connection was refused".into())
            }
            Plant { condition: Condition::Loading, .. } => {
                Route::NotReady("/health: HTTP 503 Loading model".into())
            }
            Plant { says_not_ready: true, .. } => Route::NotReady("/ready: HTTP 503".into()),
            _ => Route::Answers,
        }
    }

    async fn observe(&self, check: Check) -> Observation {
        let patience = if check.patient { PROBE_TIMEOUT } else { CHECK_TIMEOUT };
        let delay = self.plant().metrics_delay;
        sleep(CHECK + delay.min(patience)).await;
        self.note(Fact::Check { at: self.clock.elapsed() });
        let plant = self.plant();
        let up = !matches!(plant.condition, Condition::Crashed | Condition::Loading);
        let counters = match plant.has_counters {
            false => Reading::Absent,
            true if !up => Reading::Skipped,
            true if delay > patience => Reading::Silent,
            true => Reading::Read(self.counters()),
        };
        Observation {
            route: self.route(),
            counters,
            asleep: (up && !plant.hides_sleep).then_some(plant.condition == Condition::Asleep),
            wakes: plant.wakes,
            identity: up.then(|| Identity { engine: "simulated".into(), model: Some(plant.model.into()) }),
            queue_pairs: plant.queue_pairs,
            command_failure: plant.check_fails.then(|| "the check command exited with status 1".into()),
        }
    }

    async fn complete(&self) -> ProbeReport {
        use Condition::*;
        let Plant { condition, model, lateness, .. } = self.plant();
        self.note(Fact::Probe { at: self.clock.elapsed(), met: condition });
        let failed = |fault, detail: &str| Outcome::Failed(fault, detail.into());
        let (took, outcome) = match condition {
            Healthy | Asleep => {
                (COMPLETION + lateness, Outcome::Passed { tokens: Some(PROBE_TOKENS as u64) })
            }
            Saturated | Zombie | Mute => {
                (PROBE_TIMEOUT, failed(Fault::Timeout, "the completion timed out after 1m"))
            }
            Crashed => (CHECK, failed(Fault::Connection, "the connection was refused")),
            Erroring => (CHECK, failed(Fault::ServerError, "HTTP 500")),
            Garbage => (COMPLETION, failed(Fault::WrongAnswer, "the answer is wrong")),
            Loading => (CHECK, Outcome::Loading("HTTP 503 Loading model".into())),
            WrongKey => (CHECK, Outcome::Blind(Blindness::KeyRejected, "HTTP 401".into())),
            Overloaded => (CHECK, Outcome::Blind(Blindness::Overloaded, "HTTP 429".into())),
        };
        if condition == Asleep {
            self.set(Healthy);
        }
        if matches!(condition, Healthy | Garbage | Mute) {
            self.inner.borrow_mut().progress += PROBE_TOKENS;
        }
        sleep(took).await;
        ProbeReport { outcome, model: Some(model.into()), own_progress: PROBE_TOKENS, took }
    }

    async fn run_restore(self) {
        sleep(self.plant().restore_takes).await;
        self.restart();
        self.inner.borrow_mut().commands_running -= 1;
        self.note(Fact::RestoreEnded { at: self.clock.elapsed() });
    }
}

fn serves_users(condition: Condition) -> bool {
    use Condition::*;
    matches!(condition, Healthy | Saturated | Erroring | Garbage | WrongKey | Overloaded)
}

/// One watcher's connection to a machine.
#[derive(Clone)]
pub(crate) struct Link {
    pub name: String,
    pub machine: Machine,
    pub fuse: Rc<Fuse>,
}

impl Server for Link {
    type Command = Self;

    fn recall(&mut self, _: &Identity) {}

    async fn check(&mut self, check: Check) -> Observation {
        self.fuse.around(self.machine.observe(check)).await
    }

    async fn probe(&mut self) -> ProbeReport {
        self.fuse.around(self.machine.complete()).await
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
        let Self { machine, fuse, .. } = self;
        fuse.step().await;
        let Plant { condition, restore_takes: took, .. } = machine.plant();
        machine.note(Fact::Restore { at: machine.clock.elapsed(), met: condition });
        machine.inner.borrow_mut().commands_running += 1;
        // A task of its own, since a real command outlives its watcher.
        let _ = fuse.around(tokio::task::spawn_local(machine.run_restore())).await;
        CommandReport { end: CommandEnd::Exited(0), output: String::new(), output_file: None, took }
    }
}
