//! Seeded storms over a few servers, with calm between them. `rules` checks that nothing wrong is done, and
//! this that what is due is done in time.

use Condition::*;
use fastrand::Rng;
use jiff::SignedDuration;
use wattchdog_control::evidence::Grain;
use wattchdog_runtime::store::Scope;
use wattchdog_sim::campaign::{self, Life, Tally};
use wattchdog_sim::{Fact, LATEST, WatcherHandle};

use super::rules::{self, History};
use super::*;

const PROBE_TIMEOUT: Duration = minutes(1);
const SERVERS: u32 = 4;
/// The server that has ranks, and that may have a twin.
const ODD_ONE: usize = 3;

struct Play<'a> {
    fleet: &'a Fleet,
    random: Rng,
    policy: Policy,
    servers: Vec<Machine>,
    watcher: WatcherHandle,
    history: History,
    tally: Tally,
}

fn config(place: usize) -> ServerConfig {
    let tokens_per_minute = if place.is_multiple_of(2) { 0.0 } else { 600.0 };
    let ranks = if place == ODD_ONE { 2 } else { 1 };
    ServerConfig {
        tokens_per_minute,
        has_counters: place != 2,
        ranks,
        ..ServerConfig::default()
    }
}

impl Play<'_> {
    /// A watcher that has died is started again at the end.
    async fn pass(&mut self, time: Duration) {
        self.fleet.pass(time).await;
        if self.watcher.is_dead() {
            self.restart();
        }
    }

    fn restart(&mut self) {
        self.watcher.kill();
        self.tally.add("crash", 1);
        self.history.watcher_starts.push(self.fleet.elapsed());
        self.watcher = self.fleet.watch(&self.policy);
    }

    fn jump_clock(&mut self) {
        self.tally.add("clock jump", 1);
        self.fleet
            .jump_clock(SignedDuration::from_hours(self.random.i64(-30..30)));
    }

    async fn arm(&mut self) {
        let now = self.fleet.elapsed();
        if self.fleet.arm(Scope::Everything).await {
            let History {
                stand_downs,
                unread,
                arms,
                ..
            } = &mut self.history;
            stand_downs
                .iter_mut()
                .chain(unread)
                .for_each(|span| span.end = span.end.min(now));
            arms.push(now);
        }
    }

    /// With a store that works until the watcher has had time to read it. Returns its end.
    async fn disarm(&mut self, least: Duration) -> Duration {
        self.mend_store();
        self.pass(3 * LATEST).await;
        let (now, length) = (
            self.fleet.elapsed(),
            least + SECOND * self.random.u32(1..3600),
        );
        assert!(self.fleet.disarm(None, length, "chaos").await);
        self.history.stand_downs.push(now..now + length);
        self.pass(self.policy.tick + 3 * PROBE_TIMEOUT).await;
        now + length
    }

    fn mend_store(&self) {
        self.fleet.store.faults().clear();
        self.fleet.store.set_down(false);
    }

    /// One failing probe after another, as docs/watch.md counts them.
    fn time_to_convict(&self, has_counters: bool) -> Duration {
        let Policy {
            tick,
            probe_every,
            failures,
            timeouts,
            ..
        } = self.policy;
        probe_every
            + tick.max(PROBE_TIMEOUT) * if has_counters { failures } else { timeouts }
            + SECOND
    }

    async fn fault(&mut self) {
        let (fleet, server) = (
            self.fleet,
            self.servers[self.random.usize(..self.servers.len())].clone(),
        );
        let conditions = [
            Healthy,
            Zombie,
            Zombie,
            Crashed,
            Erroring,
            Saturated,
            Mute,
            Loading,
            Asleep,
            WrongKey,
            Overloaded,
            Dozing,
            HungAsleep,
            QueueFull,
            Undelivered,
            Unready,
            Queued,
        ];
        match self.random.u32(..37) {
            30..33 => server.set(
                self.random
                    .choice([QueueFull, Undelivered, Unready, Queued])
                    .unwrap(),
            ),
            33 => self.servers[ODD_ONE].set(self.random.choice([StuckRank, DeadPair]).unwrap()),
            34 => {
                server.change(|config| {
                    (config.loads_closed, config.load_takes) = (true, minutes(15))
                });
                server.restart();
            }
            35 => server.change(|config| config.grain = Grain::Arrivals),
            36 => {
                self.tally.add("crash loop", 1);
                server.change(|config| config.restarts_as = Erroring);
                for _ in 0..4 {
                    server.restart();
                    self.pass(minutes(5)).await;
                }
            }
            0..8 => {
                let condition = self.random.choice(conditions).unwrap();
                self.history
                    .naps
                    .extend(matches!(condition, Asleep | Dozing).then(|| fleet.elapsed()));
                server.set(condition);
            }
            8 => self.servers.iter().for_each(|server| server.set(Crashed)),
            9 | 10 => server.change(|config| {
                config.restarts_as = self
                    .random
                    .choice([Healthy, Healthy, Crashed, Zombie])
                    .unwrap()
            }),
            11 => server.change(|config| config.check_fails ^= true),
            12 => server.restart(),
            13 | 14 => self
                .watcher
                .crash_at(self.watcher.steps() + self.random.u64(..60)),
            15 => self.jump_clock(),
            16 => _ = self.disarm(Duration::ZERO).await,
            17 => {
                let (now, length) = (
                    fleet.elapsed(),
                    LATEST + SECOND * self.random.u32(LATEST.as_secs() as u32..3600),
                );
                // A command that was allowed a moment before may still start.
                if fleet.disarm(None, length, "chaos").await {
                    self.history.unread.push(now + LATEST..now + length);
                }
            }
            18 => self.arm().await,
            19 => fleet.store.set_down(true),
            20..23 => self.mend_store(),
            23 | 24 => fleet
                .store
                .faults()
                .start(self.random.u64(..), self.random.f32() / 8.0),
            25 => server.change(|config| config.lateness = SECOND * self.random.u32(..59)),
            26 => server.change(|config| config.metrics_delay = SECOND * self.random.u32(..90)),
            27 => {
                self.tally.add("flapping server", 1);
                let ill = self.random.choice([Zombie, Crashed, Erroring]).unwrap();
                for condition in [ill, Healthy].repeat(6) {
                    server.set(condition);
                    let time = self.policy.tick.mul_f32(3.0 * self.random.f32());
                    self.pass(time).await;
                }
            }
            // It crashes again as soon as each restore has been confirmed.
            28 => {
                for _ in 0..4 {
                    server.change(|config| {
                        (config.condition, config.restarts_as) = (Crashed, Healthy)
                    });
                    self.pass(8 * self.policy.tick).await;
                }
            }
            _ => self.restart(),
        }
    }

    async fn storm(&mut self) {
        for _ in 0..30 {
            self.fault().await;
            let time =
                self.policy.tick.mul_f32(15.0 * self.random.f32()) + Duration::from_millis(137);
            self.pass(time).await;
        }
    }

    /// The faults stop, and leave some servers as zombies. An operator arms what was given up on.
    async fn recover(&mut self) {
        self.mend_store();
        self.pass(3 * LATEST).await;
        self.watcher.crash_at(u64::MAX);
        for (place, server) in self.servers.iter().enumerate() {
            let condition = if self.random.bool() { Zombie } else { Healthy };
            server.change(|current| {
                *current = ServerConfig {
                    condition,
                    ..config(place)
                }
            });
        }
        // A restore that was under way has to end, and its server to load.
        self.pass(minutes(2)).await;
        self.arm().await;
        let began = self.fleet.elapsed();
        // A spent budget, the longest grace, and then one server at a time.
        let limit =
            hours(1) + 4 * self.policy.grace + SERVERS * (self.time_to_convict(false) + minutes(2));
        while self
            .servers
            .iter()
            .any(|server| server.config().condition != Healthy)
        {
            assert!(
                self.fleet.elapsed() - began < limit,
                "a zombie was not restored, from {began:?} on"
            );
            self.pass(minutes(1)).await;
        }
        if self.policy == restoring() {
            self.tally.time(
                "from a storm's end to the last recovery, by default",
                self.fleet.elapsed() - began,
            );
        }
        self.pass(hours(1) + 2 * self.policy.probe_every).await;
    }

    async fn a_stand_down_ends_on_time(&mut self) {
        // One that falls between two ticks is never seen, and calls for no probe.
        let end = self.disarm(2 * self.policy.tick).await;
        self.jump_clock();
        if self.random.bool() {
            self.restart();
        }
        // The server without counters, for which no traffic stands in.
        let latest = end.max(self.fleet.elapsed()) + self.policy.tick + SECOND;
        self.pass(latest - self.fleet.elapsed() + self.policy.probe_every)
            .await;
        let is_back = |at: &Duration| (end..latest).contains(at);
        assert!(
            self.servers[2].probes().iter().any(is_back),
            "a stand-down outlasted {end:?}"
        );
    }

    async fn a_lone_zombie_is_restored_on_time(&mut self) {
        let time = self.policy.probe_every.mul_f32(1.0 + self.random.f32());
        self.pass(time).await;
        let (server, began) = (
            self.servers[self.random.usize(..3)].clone(),
            self.fleet.elapsed(),
        );
        server.set(Zombie);
        // Traffic is last seen at the check after the fault.
        let (has_counters, late) = (server.config().has_counters, self.policy.tick);
        self.pass(
            self.time_to_convict(has_counters)
                + if server.config().tokens_per_minute > 0.0 {
                    late
                } else {
                    Duration::ZERO
                },
        )
        .await;
        let restore = server.restores().into_iter().find(|at| *at > began);
        let took =
            restore.unwrap_or_else(|| panic!("the zombie of {began:?} was restored late")) - began;
        if self.policy == restoring() {
            self.tally.time(
                if has_counters {
                    "to a lone zombie's restore, by default"
                } else {
                    "the same without counters"
                },
                took,
            );
        }
        self.pass(hours(1) + 2 * self.policy.probe_every).await;
    }

    fn settle_accounts(&mut self) {
        for (place, server) in self.servers.iter().enumerate() {
            rules::check(server, &self.history, &format!("s{place}"));
            let is_needless = |fact: &&Fact| matches!(fact, Fact::Restore { met: Healthy, .. });
            self.tally.add(
                "restore of a server that had just got well",
                server.facts().iter().filter(is_needless).count() as u64,
            );
            server.forget_facts();
        }
        self.tally.note(&self.fleet.take_announced());
        self.history = History {
            watcher_starts: Vec::from_iter(self.history.watcher_starts.pop()),
            ..History::default()
        };
    }
}

/// A run that fails still tells its journal.
impl Drop for Play<'_> {
    fn drop(&mut self) {
        self.tally.note(&self.fleet.take_announced());
    }
}

fn play(
    Life {
        seed,
        storms,
        month,
    }: Life,
) -> Tally {
    simulate(async |fleet| {
        // A year at the default tick takes long, so most long lives have a slower one.
        let ticks: &[u64] = if month.is_zero() {
            &[1, 1, 1, 5]
        } else {
            &[
                1, 5, 5, 10, 10, 10, 15, 15, 15, 15, 20, 20, 20, 20, 30, 30, 30, 30, 30, 30,
            ]
        };
        let tick = minutes(ticks[seed as usize % ticks.len()]);
        let policy = Policy {
            tick,
            probe_every: tick.max(minutes(10)),
            ..restoring()
        };
        let servers = Vec::from_iter(
            (0..SERVERS as usize).map(|place| fleet.add(&format!("s{place}"), config(place))),
        );
        let (watcher, history) = (
            fleet.watch(&policy),
            History {
                watcher_starts: vec![Duration::ZERO],
                ..History::default()
            },
        );
        let (random, tally) = (Rng::with_seed(seed), Tally::default());
        let mut play = Play {
            fleet,
            random,
            policy,
            servers,
            watcher,
            history,
            tally,
        };
        // No other watcher wants the subjects.
        fleet.store.faults().set_still(true);
        play.pass(minutes(11)).await;
        for storm in 1..=storms {
            play.storm().await;
            play.recover().await;
            play.a_stand_down_ends_on_time().await;
            play.a_lone_zombie_is_restored_on_time().await;
            play.pass((month * storm).saturating_sub(fleet.elapsed()))
                .await;
            play.settle_accounts();
        }
        play.tally.note_faults(&fleet.store.faults());
        play.tally.lived = fleet.elapsed();
        std::mem::take(&mut play.tally)
    })
}

#[test]
fn storms_break_no_rule_and_every_zombie_is_restored_in_time() {
    let rare = [
        "restore.refused gave_up",
        "restore.refused correlated",
        "restore.refused budget_spent",
        "restore.refused store_unwritable",
        "restore.vetoed",
        "server.restarted",
        "server.unproved",
        "probe.loading",
        "probe.busy",
        "probe.excused orders",
        "reply lost",
    ];
    campaign::run(40, &rare, play);
}
