//! Zombies that look busy or well, and live servers that look dead.

use wattchdog_control::evidence::Grain;

use super::*;

fn with_ranks(plant: Plant) -> Plant {
    Plant { ranks: 4, ..plant }
}

/// The whole minutes from the fault to the first restore.
fn minutes_to_restore(plant: Plant, condition: Condition) -> Option<u64> {
    after_a_good_hour(plant, restoring(), async |fleet, server| {
        server.set(condition);
        fleet.pass(hours(2)).await;
        later(server.restores()).first().map(|minute| minute - 60)
    })
}

#[test]
fn a_stuck_rank_is_found_whether_the_others_are_idle_or_busy() {
    // Traffic is last seen at the check after the fault.
    for (plant, minutes) in [(Plant::default(), 13), (in_use(), 14)] {
        assert_eq!(
            minutes_to_restore(with_ranks(plant), Condition::StuckRank),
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
    let plant = Plant {
        heeds_rank: false,
        ..with_ranks(in_use())
    };
    after_a_good_hour(plant, restoring(), async |fleet, server| {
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
        minutes_to_restore(Plant::default(), Condition::QueueFull),
        Some(12)
    );
    assert_eq!(
        minutes_to_restore(
            Plant {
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
            Plant {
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
        minutes_to_restore(Plant::default(), Condition::Unready),
        Some(4)
    );
}

#[test]
fn two_dead_replicas_by_turns_are_no_progress() {
    after_a_good_hour(Plant::default(), restoring(), async |fleet, server| {
        server.set(Condition::DeadPair);
        fleet.pass(minutes(25)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn a_supervisors_restarts_earn_one_grace_period_and_no_more() {
    let plant = Plant {
        restarts_as: Condition::Erroring,
        load_takes: minutes(1),
        ..Plant::default()
    };
    after_a_good_hour(plant, Policy::default(), async |fleet, server| {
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
    let unseen = Plant {
        has_counters: false,
        ..in_use()
    };
    let long_requests = Plant {
        grain: Grain::Requests,
        ..Plant::default()
    };
    let arrivals = Plant {
        grain: Grain::Arrivals,
        ..in_use()
    };
    for plant in [unseen, long_requests, arrivals] {
        let queue = |wait| Plant {
            queue_takes: minutes(wait),
            ..plant.clone()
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
            Plant::default(),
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
            Plant {
                condition: Condition::Zombie,
                ..Plant::default()
            },
        );
        for _ in 0..4 {
            let watcher = fleet.watch(&restoring());
            fleet.pass(minutes(5)).await;
            watcher.kill();
        }
        assert!(is_overdue(fleet).await && server.restores().is_empty());
    });
    after_a_good_hour(Plant::default(), restoring(), async |fleet, server| {
        server.set(Condition::Zombie);
        for _ in 0..25 {
            fleet.disarm(None, minutes(58), "again").await;
            fleet.pass(hours(1)).await;
        }
        assert!(is_overdue(fleet).await && server.restores().is_empty());
    });
}
