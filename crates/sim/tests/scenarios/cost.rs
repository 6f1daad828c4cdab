//! What watching costs, and that nothing brings back a probe a minute.

use wattchdog_sim::Fact;
use wattchdog_sim::demo::idle_watts;

use super::*;

#[test]
fn thirty_one_idle_hours_cost_what_the_interval_says() {
    for (every, watts) in [(1, 217.0), (5, 43.0), (10, 22.0), (30, 7.3)] {
        let cost = idle_watts(minutes(every), false);
        assert!(
            (cost / watts - 1.0).abs() < 0.05,
            "{cost} W at {every} minutes"
        );
    }
    assert_eq!(idle_watts(minutes(1), true), 0.0);
}

#[test]
fn a_quiet_tick_checks_and_writes_nothing() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            let (writes, facts) = (fleet.store.writes(), server.facts().len());
            fleet.pass(minutes(9)).await;
            assert_eq!(fleet.store.writes(), writes);
            assert!(matches!(
                server.facts()[facts..],
                [Fact::Check { .. }, _, _, _, _, _, _, _, Fact::Check { .. }]
            ));
        },
    );
}

#[test]
fn a_check_that_stays_dirty_is_probed_at_once_and_then_ever_less() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.change(|config| config.check_fails = true);
            fleet.pass(minutes(40)).await;
            assert_eq!(later(server.probes()), [61, 63, 67, 75, 85, 95]);
            assert_eq!(
                (said(fleet, "check.dirty"), said(fleet, "probe.backoff")),
                (1, 4)
            );
            assert_eq!(server.restores(), []);
        },
    );
}

#[test]
fn a_check_that_flaps_backs_off_at_any_rhythm() {
    for clean_for in 1..9 {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                while fleet.elapsed() < hours(11) {
                    server.change(|config| config.check_fails = true);
                    fleet.pass(minutes(1)).await;
                    server.change(|config| config.check_fails = false);
                    fleet.pass(minutes(clean_for)).await;
                }
                assert!(
                    later(server.probes()).len() <= 64,
                    "clean for {clean_for}: {:?}",
                    later(server.probes())
                );
            },
        );
    }
}

#[test]
fn a_quiet_spell_or_a_new_kind_of_trouble_is_probed_at_once_again() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.change(|config| config.check_fails = true);
            fleet.pass(minutes(26)).await;
            server.change(|config| config.check_fails = false);
            fleet.pass(minutes(11)).await;
            server.change(|config| config.check_fails = true);
            fleet.pass(minutes(16)).await;
            server.set(Condition::Crashed);
            fleet.pass(minutes(1)).await;
            assert_eq!(later(server.probes())[5..], [95, 98, 100, 104, 112, 114]);
        },
    );
}

#[test]
fn a_failure_that_we_may_not_restore_backs_off() {
    after_a_good_hour(
        ServerConfig::default(),
        Policy::default(),
        async |fleet, server| {
            server.set(Condition::Erroring);
            fleet.pass(minutes(50)).await;
            assert_eq!(
                later(server.probes()),
                [70, 71, 72, 73, 75, 79, 87, 97, 107]
            );
            assert!(refused(fleet, "observe_only") && said(fleet, "probe.backoff") > 0);
            assert_eq!(
                (server.restores(), state(fleet).await),
                (vec![], State::Failing)
            );
        },
    );
}

#[test]
fn no_lasting_or_flapping_trouble_costs_a_probe_a_minute() {
    use Condition::*;
    let pairs = [
        (WrongKey, WrongKey),
        (Overloaded, Erroring),
        (Erroring, Healthy),
        (Crashed, Healthy),
        (Loading, Healthy),
        (Loading, Erroring),
        (Asleep, Healthy),
    ];
    for (first, second) in pairs {
        after_a_good_hour(
            ServerConfig::default(),
            Policy::default(),
            async |fleet, server| {
                server.change(|config| config.check_fails = true);
                while fleet.elapsed() < hours(11) {
                    for condition in [first, second] {
                        server.set(condition);
                        fleet.pass(minutes(1)).await;
                    }
                }
                let probes = later(server.probes()).len();
                assert!(
                    probes <= 130,
                    "{probes} probes in ten hours of {first:?} and {second:?}"
                );
            },
        );
    }
}

#[test]
fn a_watcher_in_a_crash_loop_backs_off_too() {
    simulate(async |fleet| {
        let server = fleet.add("a", ServerConfig::default());
        while fleet.elapsed() < hours(10) {
            let watcher = fleet.watch(&restoring());
            fleet.pass(minutes(1)).await;
            watcher.kill();
        }
        assert!(
            (55..70).contains(&server.probes().len()),
            "{}",
            server.probes().len()
        );
    });
}

#[test]
fn too_few_queue_pairs_call_for_a_probe_and_an_unknown_count_does_not() {
    let config = ServerConfig {
        queue_pairs: Some(Ok(12)),
        ..ServerConfig::default()
    };
    after_a_good_hour(
        config,
        Policy {
            queue_pairs: Some(12),
            ..restoring()
        },
        async |fleet, server| {
            server.change(|config| config.queue_pairs = Some(Err("no netlink".into())));
            fleet.pass(minutes(4)).await;
            server.change(|config| config.queue_pairs = Some(Ok(11)));
            fleet.pass(minutes(1)).await;
            assert_eq!(
                (later(server.probes()), said(fleet, "check.unknown")),
                (vec![65], 1)
            );
        },
    );
}
