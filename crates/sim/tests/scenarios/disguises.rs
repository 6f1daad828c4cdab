//! Zombies that look busy or well, and live servers that look dead.

use wattchdog_control::evidence::Grain;

use super::*;

fn with_ranks(config: ServerConfig) -> ServerConfig {
    ServerConfig { ranks: 4, ..config }
}

/// The whole minutes from the fault to the first restore.
fn minutes_to_restore(config: ServerConfig, condition: Condition) -> Option<u64> {
    after_a_good_hour(config, restoring(), async |fleet, server| {
        server.set(condition);
        fleet.pass(hours(2)).await;
        later(server.restores()).first().map(|minute| minute - 60)
    })
}

#[test]
fn a_stuck_rank_is_found_whether_the_others_are_idle_or_busy() {
    // Traffic is last seen at the check after the fault.
    for (config, minutes) in [(ServerConfig::default(), 13), (in_use(), 14)] {
        assert_eq!(
            minutes_to_restore(with_ranks(config), Condition::StuckRank),
            Some(minutes)
        );
    }
}

#[test]
fn traffic_on_every_rank_still_leaves_only_one_probe_an_hour() {
    after_a_good_hour(with_ranks(in_use()), restoring(), async |_, server| {
        assert_eq!(server.probes().len(), 2);
    });
}

#[test]
fn a_stuck_rank_that_our_probes_cannot_reach_is_blind_and_not_healthy() {
    let config = ServerConfig {
        heeds_rank: false,
        ..with_ranks(in_use())
    };
    after_a_good_hour(config, restoring(), async |fleet, server| {
        server.set(Condition::StuckRank);
        for _ in 0..6 {
            fleet.pass(minutes(10)).await;
            assert_eq!(
                (state(fleet).await, server.restores()),
                (State::Blind, vec![])
            );
        }
    });
}

#[test]
fn a_scheduler_that_works_while_nothing_is_delivered_is_a_zombie() {
    assert_eq!(
        minutes_to_restore(in_use(), Condition::Undelivered),
        Some(20)
    );
}

#[test]
fn a_full_queue_that_does_not_move_is_a_zombie_and_without_counters_it_is_blind() {
    assert_eq!(minutes_to_restore(in_use(), Condition::QueueFull), Some(4));
    assert_eq!(
        minutes_to_restore(ServerConfig::default(), Condition::QueueFull),
        Some(12)
    );
    assert_eq!(
        minutes_to_restore(
            ServerConfig {
                has_counters: false,
                ..in_use()
            },
            Condition::QueueFull
        ),
        None
    );
}

#[test]
fn a_counter_of_arrivals_proves_nothing() {
    assert_eq!(
        minutes_to_restore(
            ServerConfig {
                grain: Grain::Arrivals,
                ..in_use()
            },
            Condition::Zombie
        ),
        Some(20)
    );
}

#[test]
fn a_server_that_was_ready_and_says_that_it_is_not_is_not_loading() {
    assert_eq!(
        minutes_to_restore(ServerConfig::default(), Condition::Unready),
        Some(4)
    );
}

#[test]
fn two_dead_replicas_by_turns_are_no_progress() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::DeadPair);
            fleet.pass(minutes(25)).await;
            assert_eq!(server.restores().len(), 1);
        },
    );
}

#[test]
fn a_supervisors_restarts_earn_one_grace_period_and_no_more() {
    let config = ServerConfig {
        restarts_as: Condition::Erroring,
        load_takes: minutes(1),
        ..ServerConfig::default()
    };
    after_a_good_hour(config, Policy::default(), async |fleet, server| {
        for _ in 0..4 {
            server.restart();
            fleet.pass(minutes(5)).await;
        }
        assert_eq!(said(fleet, "server.unproved"), 1);
        assert!(said(fleet, "probe.failed") > 0);
    });
}

#[test]
fn a_probe_keeps_its_place_in_a_queue_that_no_counter_shows() {
    let unseen = ServerConfig {
        has_counters: false,
        ..in_use()
    };
    let long_requests = ServerConfig {
        grain: Grain::Requests,
        ..ServerConfig::default()
    };
    let arrivals = ServerConfig {
        grain: Grain::Arrivals,
        ..in_use()
    };
    for config in [unseen, long_requests, arrivals] {
        let queue = |wait| ServerConfig {
            queue_takes: minutes(wait),
            ..config.clone()
        };
        assert_eq!(minutes_to_restore(queue(9), Condition::Queued), None);
        assert!(minutes_to_restore(queue(11), Condition::Queued).is_some());
    }
}

#[test]
fn every_excuse_runs_out_and_proof_ends_the_alarm() {
    for (condition, limit) in [
        (Condition::WrongKey, 25),
        (Condition::Loading, 61),
        (Condition::Asleep, 24 * 60 + 1),
    ] {
        after_a_good_hour(
            ServerConfig::default(),
            Policy::default(),
            async |fleet, server| {
                server.set(condition);
                fleet.pass(minutes(limit - 2)).await;
                assert!(!is_overdue(fleet).await, "{condition:?}");
                fleet.pass(minutes(3)).await;
                assert!(is_overdue(fleet).await, "{condition:?}");
                server.set(Condition::Healthy);
                fleet.pass(minutes(11)).await;
                assert!(!is_overdue(fleet).await, "{condition:?}");
            },
        );
    }
}

#[test]
fn neither_new_watchers_nor_new_stand_downs_renew_an_excuse() {
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                condition: Condition::Zombie,
                ..ServerConfig::default()
            },
        );
        for _ in 0..4 {
            let watcher = fleet.watch(&restoring());
            fleet.pass(minutes(5)).await;
            watcher.kill();
        }
        assert!(is_overdue(fleet).await && server.restores().is_empty());
    });
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Zombie);
            for _ in 0..25 {
                fleet.disarm(None, minutes(58), "again").await;
                fleet.pass(hours(1)).await;
            }
            assert!(is_overdue(fleet).await && server.restores().is_empty());
        },
    );
}
