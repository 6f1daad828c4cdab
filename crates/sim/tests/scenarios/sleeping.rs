//! Models that fall asleep by themselves.

use wattchdog_control::evidence::IdleTimer;
use wattchdog_control::sentinel::WattBudget;

use super::*;

fn sleeper(timer: Duration, idle_timer: IdleTimer) -> ServerConfig {
    ServerConfig {
        dozes_after: Some(timer),
        idle_timer,
        wakes: true,
        ..ServerConfig::default()
    }
}

fn dozing() -> ServerConfig {
    sleeper(minutes(5), IdleTimer::Possible)
}

#[test]
fn it_falls_asleep_under_our_watch_whatever_its_timer() {
    for (timer, idle_timer, within) in [
        (minutes(5), IdleTimer::Possible, minutes(7)),
        (minutes(30), IdleTimer::Known(minutes(30)), minutes(32)),
        (minutes(30), IdleTimer::Declared, minutes(10 + 20 + 32)),
    ] {
        simulate(async |fleet| {
            fleet.add("a", sleeper(timer, idle_timer));
            fleet.watch(&restoring());
            fleet.pass(within).await;
            assert_eq!(state(fleet).await, State::Asleep, "{idle_timer:?}");
        });
    }
}

#[test]
fn one_that_stays_awake_has_its_counters_read_at_every_tick_again() {
    let config = ServerConfig {
        idle_timer: IdleTimer::Possible,
        ..ServerConfig::default()
    };
    after_a_good_hour(config, restoring(), async |fleet, server| {
        assert_eq!(server.probes().len(), 7);
        server.change(|config| {
            (config.condition, config.tokens_per_minute) = (Condition::Zombie, 100.0)
        });
        fleet.pass(minutes(5)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn one_that_is_said_to_sleep_and_is_kept_awake_unseen_is_probed_every_80_minutes() {
    let config = ServerConfig {
        has_counters: false,
        idle_timer: IdleTimer::Declared,
        ..in_use()
    };
    after_a_good_hour(config, restoring(), async |fleet, server| {
        fleet.pass(hours(24)).await;
        let longest_gap = server
            .probes()
            .windows(2)
            .map(|pair| pair[1] - pair[0])
            .max()
            .unwrap();
        assert_eq!(longest_gap.as_secs() / 60, 80);
    });
}

#[test]
fn a_sleeper_that_hangs_while_awake_is_probed_once_its_timer_has_run_out() {
    simulate(async |fleet| {
        let server = fleet.add("a", sleeper(minutes(30), IdleTimer::Known(minutes(30))));
        fleet.watch(&restoring());
        fleet.pass(minutes(1)).await;
        server.set(Condition::Zombie);
        fleet.pass(minutes(35)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn it_is_woken_four_times_a_day_or_as_often_as_its_budget_allows() {
    let budget = WattBudget {
        watts: 0.25,
        detect_within: hours(1),
        probe_timeout: minutes(1),
        joules: Some(10_000.0),
    };
    for (policy, wakes) in [
        (restoring(), 8),
        (
            Policy {
                watt_budget: Some(budget),
                ..restoring()
            },
            4,
        ),
        (
            Policy {
                wake_every: None,
                ..restoring()
            },
            0,
        ),
    ] {
        after_a_good_hour(dozing(), policy, async |fleet, server| {
            fleet.pass(hours(48)).await;
            assert_eq!(
                (later(server.probes()).len(), state(fleet).await),
                (wakes, State::Asleep)
            );
            assert_eq!(said(fleet, "server.unproved"), usize::from(wakes == 0));
        });
    }
}

#[test]
fn one_that_hangs_while_asleep_is_restored_although_watchers_come_and_go() {
    simulate(async |fleet| {
        let server = fleet.add("a", dozing());
        for hour in 0..7 {
            let watcher = fleet.watch(&restoring());
            fleet.pass(hours(1)).await;
            watcher.kill();
            if hour == 0 {
                server.set(Condition::HungAsleep);
            }
        }
        assert_eq!(
            (server.restores().len(), said(fleet, "restore.recovered")),
            (1, 1)
        );
    });
}

#[test]
fn one_that_was_put_to_sleep_is_never_woken_even_if_it_later_looks_idle() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Asleep);
            fleet.pass(hours(20)).await;
            server.set(Condition::Dozing);
            fleet.pass(hours(20)).await;
            assert_eq!(later(server.probes()), [] as [u64; 0]);
        },
    );
}
