//! Nothing is shown as well, and no alert is missing, longer than the documented time after a watcher or
//! the store has died. The checker knows only what the storm did and what an operator saw: the names of
//! states, and the notifications. Its times are those of docs/service.md.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use wattchdog_sim::campaign::seeds;
use wattchdog_sim::{Outage, WatcherHandle};

use super::*;

const LOOKS_WELL: [&str; 4] = ["healthy", "busy", "asleep", "disarmed"];
const SHOWN_WITHIN: Duration = Duration::from_secs(31);
const TOLD_WITHIN: Duration = Duration::from_secs(60);
/// A tick to its next call, that call's limit, the 30 s beyond it, and a heartbeat.
const STUCK_WITHIN: Duration = Duration::from_secs(60 + 145 + 30 + 6);
/// A tick, and three probes a tick apart, each beside store calls that time out.
const CRASH_TOLD_WITHIN: Duration = minutes(6);
/// A store or a watcher that is away for less than this is no change.
const BLIP: Duration = Duration::from_secs(20);
const SAMPLE_EVERY: Duration = Duration::from_secs(2);
const SERVERS: [&str; 3] = ["s0", "s1", "s2"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    Killed,
    Paused,
    /// The loop of `s0`, which crashes meanwhile.
    Stuck,
    Store(Outage),
}

/// What has been done, and how long ago.
#[derive(Clone, Copy, Debug)]
struct Episode {
    injected: Mishap,
    length: Duration,
    age: Duration,
    /// `s0` crashed as it began.
    has_crash: bool,
}

/// One who is on call, and has nothing but the notifications.
#[derive(Default)]
struct Pager {
    firing: BTreeSet<(String, String)>,
    heard: BTreeSet<String>,
    /// Replicas that were both without the store may each say a thing.
    tolerates_repeats: bool,
}

impl Pager {
    fn listen(&mut self, fleet: &Fleet) {
        for notification in fleet.take_told() {
            let alert = notification.alert;
            let key = (alert.name.clone(), alert.subject.clone());
            let is_new = match notification.resolved {
                Some(_) => self.firing.remove(&key),
                None => self.firing.insert(key) || alert.updated.is_some(),
            };
            assert!(
                is_new || self.tolerates_repeats,
                "told twice at {:?}: {alert:?}",
                fleet.elapsed()
            );
            self.heard.insert(alert.name);
        }
    }

    fn has(&self, name: &str) -> bool {
        self.firing.iter().any(|(firing, _)| firing == name)
    }
}

/// Returns the names of the rules that applied.
fn check(
    episode: Episode,
    states: &BTreeMap<String, &str>,
    pager: &Pager,
    has_replica: bool,
) -> Vec<&'static str> {
    let Episode {
        injected,
        age,
        has_crash,
        ..
    } = episode;
    let looks_well = |server: &str| {
        states
            .get(server)
            .is_some_and(|state| LOOKS_WELL.contains(state))
    };
    let is_store_dead = matches!(
        injected,
        Mishap::Store(Outage::Down | Outage::ReadOnly | Outage::Hung)
    );
    let is_watcher_dead = matches!(injected, Mishap::Killed | Mishap::Paused);
    let is_rejected = injected == Mishap::Store(Outage::RejectsCommits) && has_crash;
    let rules = [
        (
            "a killed watcher shows nothing",
            injected == Mishap::Killed,
            !SERVERS.into_iter().any(looks_well),
        ),
        (
            "silence shows nothing",
            (is_store_dead || is_watcher_dead) && age > SHOWN_WITHIN,
            !SERVERS.into_iter().any(looks_well),
        ),
        (
            "a crash never looks well",
            has_crash && age > STUCK_WITHIN,
            !looks_well("s0"),
        ),
        (
            "one stuck loop hides no other",
            injected == Mishap::Stuck,
            looks_well("s1") && looks_well("s2"),
        ),
        (
            "a dead store is told",
            is_store_dead && age > TOLD_WITHIN,
            pager.has("StoreDown"),
        ),
        (
            "a crash is told without the store",
            is_store_dead && has_crash && age > CRASH_TOLD_WITHIN,
            pager.has("ServerDown"),
        ),
        (
            "a dead watcher is told",
            is_watcher_dead && has_replica && age > TOLD_WITHIN,
            pager.has("WatcherDied"),
        ),
        (
            "a stuck loop is told",
            injected == Mishap::Stuck && age > STUCK_WITHIN + SAMPLE_EVERY,
            pager.has("WatcherDied"),
        ),
        (
            "writes that fail are told",
            is_rejected && age > minutes(1) + TOLD_WITHIN,
            pager.has("WatcherDied"),
        ),
    ];
    let mut applied = Vec::new();
    for (rule, applies, holds) in rules {
        assert!(
            !applies || holds,
            "{rule}: {episode:?}, {states:?}, {:?}",
            pager.firing
        );
        if applies {
            applied.push(rule);
        }
    }
    applied
}

/// After the mishap is over and the fleet has been calm.
fn check_aftermath(episode: Episode, states: &BTreeMap<String, &str>, pager: &Pager) {
    assert!(
        pager.firing.is_empty(),
        "{:?} outlasts {episode:?}",
        pager.firing
    );
    assert!(
        SERVERS.iter().all(|server| states[*server] == "healthy"),
        "{states:?} after {episode:?}"
    );
    let mut may_hear = match episode.injected {
        _ if episode.length < BLIP => vec![],
        Mishap::Store(Outage::Down | Outage::ReadOnly | Outage::Hung) => vec!["StoreDown"],
        _ => vec!["WatcherDied"],
    };
    if episode.has_crash {
        may_hear.extend(["ServerDown", "NoProofOfLife"]);
    }
    let is_true = |name: &String| may_hear.contains(&name.as_str());
    assert!(
        pager.heard.iter().all(is_true),
        "a false alert among {:?} in {episode:?}",
        pager.heard
    );
}

async fn states(fleet: &Fleet) -> BTreeMap<String, &'static str> {
    fleet
        .showing()
        .await
        .states
        .into_iter()
        .map(|(name, state)| (name, state.name()))
        .collect()
}

fn set(fleet: &Fleet, service: &mut WatcherHandle, injected: Mishap, is_on: bool) {
    match injected {
        Mishap::Killed if is_on => service.kill(),
        Mishap::Killed => *service = fleet.serve("a", &Policy::default()),
        Mishap::Paused => service.set_paused(is_on),
        Mishap::Stuck => service.set_stuck("s0", is_on),
        Mishap::Store(outage) => fleet.store.set_outage(is_on.then_some(outage)),
    }
}

fn storm(seed: u64) -> Vec<&'static str> {
    let outages = [
        Outage::Down,
        Outage::ReadOnly,
        Outage::Hung,
        Outage::RejectsCommits,
    ]
    .map(Mishap::Store);
    let mut injected_counts = [
        &[Mishap::Killed, Mishap::Paused, Mishap::Stuck][..],
        &outages,
    ]
    .concat();
    simulate(async |fleet| {
        let mut random = Rng::with_seed(seed);
        fleet.store.poll_in_real_time();
        // It is started before there are servers, so it takes none over and hides no death.
        let has_replica = random.bool();
        let _replica = has_replica.then(|| fleet.serve("b", &Policy::default()));
        let servers = SERVERS.map(|name| fleet.add(name, ServerConfig::default()));
        let mut service = fleet.serve("a", &Policy::default());
        fleet.pass(minutes(1)).await;

        let mut applied = Vec::new();
        random.shuffle(&mut injected_counts);
        for injected in injected_counts {
            fleet
                .pass(Duration::from_millis(random.u64(..60_000)))
                .await;
            let longest = random
                .choice([BLIP, minutes(2), minutes(10), minutes(10)])
                .unwrap();
            let has_crash = injected == Mishap::Stuck || random.u8(..4) > 0;
            let length = longest.mul_f32(0.2 + 0.7 * random.f32());
            let mut episode = Episode {
                injected,
                length,
                age: Duration::ZERO,
                has_crash,
            };
            let mut pager = Pager {
                tolerates_repeats: has_replica,
                ..Pager::default()
            };
            set(fleet, &mut service, injected, true);
            if has_crash {
                servers[0].set(Condition::Crashed);
            }
            while episode.age < length {
                fleet.pass(SAMPLE_EVERY).await;
                episode.age += SAMPLE_EVERY;
                pager.listen(fleet);
                applied.extend(check(episode, &states(fleet).await, &pager, has_replica));
                let is_stuck = service.vitals().stuck_loop().is_some();
                assert!(
                    !is_stuck || !matches!(injected, Mishap::Store(_)),
                    "a restart for {episode:?}"
                );
                assert!(
                    is_stuck || injected != Mishap::Stuck || episode.age < STUCK_WITHIN,
                    "{episode:?}"
                );
            }
            episode.length = episode.age;
            set(fleet, &mut service, injected, false);
            // What the store still says of a server that died meanwhile must not come back as current.
            for _ in 0..45 {
                fleet.pass(SAMPLE_EVERY).await;
                let state = states(fleet).await["s0"];
                let is_known =
                    has_crash && matches!(injected, Mishap::Store(_)) && length > minutes(2);
                assert!(
                    !is_known || !LOOKS_WELL.contains(&state),
                    "{state} after {episode:?}"
                );
            }
            servers[0].set(Condition::Healthy);
            fleet.pass(minutes(11)).await;
            pager.listen(fleet);
            check_aftermath(episode, &states(fleet).await, &pager);
        }
        applied.sort_unstable();
        applied.dedup();
        applied
    })
}

#[test]
fn no_death_of_a_watcher_or_the_store_is_hidden_or_untold_for_long() {
    let applied = BTreeSet::from_iter(seeds(16).flat_map(storm));
    assert_eq!(
        applied.len(),
        9,
        "not every rule was put to the test: {applied:?}"
    );
}

#[test]
fn a_server_that_dies_and_recovers_without_the_store_is_told_once_each_way_and_journalled() {
    simulate(async |fleet| {
        fleet.store.poll_in_real_time();
        let (old, new) = (
            fleet.add("old", ServerConfig::default()),
            fleet.add("new", ServerConfig::default()),
        );
        let _service = fleet.serve("a", &Policy::default());
        fleet.pass(minutes(1)).await;
        old.set(Condition::Crashed);
        fleet.pass(minutes(5)).await;
        fleet.store.set_outage(Some(Outage::ReadOnly));
        fleet.pass(minutes(1)).await;
        old.set(Condition::Healthy);
        fleet.pass(minutes(11)).await;
        new.set(Condition::Crashed);
        fleet.pass(minutes(5)).await;
        fleet.store.set_outage(None);
        fleet.pass(minutes(5)).await;

        let line = |told: wattchdog_runtime::alerts::Notification| {
            format!(
                "{} {} {}",
                told.alert.name,
                told.alert.subject,
                told.resolved.is_none()
            )
        };
        assert_eq!(
            Vec::from_iter(fleet.take_told().into_iter().map(line)),
            [
                "ServerDown old true",
                "StoreDown a true",
                "ServerDown old false",
                "ServerDown new true",
                "StoreDown a false"
            ]
        );
        let page = wattchdog_runtime::store::Page {
            after: 0,
            limit: 1000,
            routine: false,
        };
        let journal = fleet.store.journal("new", page).await.unwrap();
        assert_eq!(
            journal
                .iter()
                .filter(|(_, record)| record.kind == "alert.firing")
                .count(),
            1
        );
    });
}

#[test]
fn a_backlog_is_saved_as_soon_as_the_store_is_back_and_not_at_the_next_tick() {
    simulate(async |fleet| {
        fleet.store.poll_in_real_time();
        for name in SERVERS {
            fleet.add(name, ServerConfig::default());
        }
        let _service = fleet.serve("a", &Policy::default());
        fleet.pass(30 * SECOND).await;
        fleet.store.set_down(true);
        fleet.pass(40 * SECOND).await;
        fleet.store.set_down(false);
        fleet.pass(3 * SECOND).await;
        assert_eq!(
            Vec::from_iter(states(fleet).await.into_values()),
            ["healthy"; 3]
        );
    });
}
