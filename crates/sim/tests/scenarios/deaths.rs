//! No server is shown as well, and no alert is missing, longer than the documented time after it has died.
//! The checker knows only what the storm did and what an operator saw. Its times are those of docs/watch.md.

use std::collections::BTreeSet;

use Condition::*;
use fastrand::Rng;
use wattchdog_control::evidence::{Grain, IdleTimer};
use wattchdog_sim::campaign::seeds;

use super::*;

const LOOKS_WELL: [&str; 3] = ["healthy", "busy", "asleep"];
const SAMPLE_EVERY: Duration = Duration::from_secs(10);
/// Failures do not count for a new watcher's grace period, and the excuse runs out five ticks after that.
const EXCUSE: Duration = minutes(16);
const FIRST_PROBE: Duration = minutes(1);

struct Death {
    name: &'static str,
    alive: ServerConfig,
    dead: Condition,
    /// Its supervisor restarts it this often.
    restarted_every: Option<Duration>,
    shown_within: Duration,
    told_within: Duration,
}

fn deaths() -> Vec<Death> {
    let death = |name, alive, dead, (shown, told)| Death {
        name,
        alive,
        dead,
        restarted_every: None,
        shown_within: minutes(shown),
        told_within: minutes(told),
    };
    let (closed, with_users, idle, unclear) = ((1, 3), (3, 5), (12, 14), (12, 22));
    let sleeper = ServerConfig {
        dozes_after: Some(minutes(5)),
        idle_timer: IdleTimer::Possible,
        ..ServerConfig::default()
    };
    let crash_loop = death("crash loop", ServerConfig::default(), Erroring, (1, 16));
    vec![
        death("crash", ServerConfig::default(), Crashed, closed),
        death("hang with users", in_use(), Zombie, with_users),
        death("full queue", in_use(), QueueFull, with_users),
        death("not ready", ServerConfig::default(), Unready, with_users),
        death("idle hang", ServerConfig::default(), Zombie, idle),
        death("idle errors", ServerConfig::default(), Erroring, idle),
        death(
            "idle rank",
            ServerConfig {
                ranks: 4,
                ..ServerConfig::default()
            },
            StuckRank,
            idle,
        ),
        death(
            "rank among busy ones",
            ServerConfig {
                ranks: 4,
                ..in_use()
            },
            StuckRank,
            idle,
        ),
        death(
            "no counters",
            ServerConfig {
                has_counters: false,
                ..in_use()
            },
            Zombie,
            unclear,
        ),
        death(
            "arrivals",
            ServerConfig {
                grain: Grain::Arrivals,
                ..in_use()
            },
            Zombie,
            unclear,
        ),
        death("nothing delivered", in_use(), Undelivered, unclear),
        death("two replicas", ServerConfig::default(), DeadPair, unclear),
        death(
            "hang while asleep",
            sleeper,
            HungAsleep,
            (6 * 60 + 2, 6 * 60 + 22),
        ),
        Death {
            restarted_every: Some(minutes(5)),
            ..crash_loop
        },
    ]
}

/// Returns the alerts that were seen.
fn play(death: &Death, random: &mut Rng) -> BTreeSet<String> {
    let policy = if random.bool() {
        restoring()
    } else {
        Policy::default()
    };
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                restarts_as: death.dead,
                ..death.alive.clone()
            },
        );
        let mut watcher = fleet.watch(&policy);
        fleet
            .pass(hours(1) + Duration::from_millis(random.u64(..600_000)))
            .await;
        let before = fleet.showing().await;
        assert!(
            LOOKS_WELL.contains(&before.states["a"].name()) && before.alerts.is_empty(),
            "{before:?}"
        );

        server.set(death.dead);
        let kills_watcher = random.bool();
        let mut told_within = if kills_watcher {
            death.shown_within + EXCUSE
        } else {
            death.told_within
        };
        let (mut age, mut alerts) = (Duration::ZERO, BTreeSet::new());
        let end = told_within.max(death.told_within) + hours(1);
        while age < end {
            if death
                .restarted_every
                .is_some_and(|every| age.as_secs().is_multiple_of(every.as_secs()))
            {
                server.restart();
            }
            if kills_watcher && age > death.shown_within && random.u8(..20) == 0 {
                watcher.kill();
                watcher = fleet.watch(&policy);
                // A new watcher lets the server answer its first probe, unless the alert is firing already.
                if alerts.is_empty() {
                    told_within = told_within.max(age + FIRST_PROBE);
                }
            }
            fleet.pass(SAMPLE_EVERY).await;
            age += SAMPLE_EVERY;
            let showing = fleet.showing().await;
            let context = || {
                format!(
                    "{} at {age:?}, {:?}, {kills_watcher}: {showing:?}",
                    death.name, policy.mode
                )
            };
            let looks_well = LOOKS_WELL.contains(&showing.states["a"].name());
            assert!(
                !looks_well || age <= death.shown_within + SAMPLE_EVERY,
                "shown as well: {}",
                context()
            );
            assert!(
                !showing.alerts.is_empty() || age <= told_within + SAMPLE_EVERY,
                "untold: {}",
                context()
            );
            alerts.extend(showing.alerts.into_iter().map(|alert| alert.name));
        }
        assert!(!alerts.is_empty(), "{} was never told", death.name);
        alerts
    })
}

#[test]
fn no_death_of_a_server_is_hidden_or_untold_for_long() {
    let mut alerts = BTreeSet::new();
    for seed in seeds(8) {
        let mut random = Rng::with_seed(seed);
        for death in deaths() {
            alerts.extend(play(&death, &mut random));
        }
    }
    for name in ["Zombie", "ServerDown", "NoProofOfLife"] {
        assert!(alerts.contains(name), "{name} was never raised");
    }
}
