//! Grace, budget, giving up, leases and a failing store.

use jiff::SignedDuration;
use wattchdog_runtime::store::{Page, Scope};

use super::*;

fn incurable() -> ServerConfig {
    ServerConfig {
        restarts_as: Condition::Erroring,
        load_takes: Duration::ZERO,
        ..ServerConfig::default()
    }
}

#[test]
fn failures_do_not_count_in_the_grace_after_our_start() {
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                condition: Condition::Zombie,
                ..ServerConfig::default()
            },
        );
        fleet.watch(&restoring());
        fleet.pass(minutes(20)).await;
        assert_eq!(server.restores()[0].as_secs() / 60, 13);
    });
}

#[test]
fn the_first_healthy_verdict_ends_the_grace() {
    simulate(async |fleet| {
        let server = fleet.add("a", ServerConfig::default());
        fleet.watch(&restoring());
        fleet.pass(SECOND).await;
        server.set(Condition::Crashed);
        fleet.pass(minutes(3)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn someone_elses_restart_starts_a_grace_however_we_see_it() {
    type Restart = fn(&Machine);
    let loads: Restart = |server| server.set(Condition::Loading);
    let port_closes: Restart = |server| server.set(Condition::Crashed);
    let counters_fall: Restart = |server| server.restart();
    for restart in [loads, port_closes, counters_fall] {
        after_a_good_hour(incurable(), restoring(), async |fleet, server| {
            restart(server);
            fleet.pass(minutes(1)).await;
            server.set(Condition::Erroring);
            fleet.pass(minutes(20)).await;
            assert_eq!(said(fleet, "server.restarted"), 1);
            assert!(
                (73..=74).contains(&later(server.restores())[0]),
                "{:?}",
                later(server.restores())
            );
        });
    }
}

#[test]
fn the_grace_doubles_and_three_restores_that_did_not_help_stop_until_arm() {
    after_a_good_hour(incurable(), restoring(), async |fleet, server| {
        server.set(Condition::Erroring);
        fleet.pass(hours(10)).await;
        assert_eq!(later(server.restores()), [72, 84, 106]);
        assert!(refused(fleet, "gave_up") && said(fleet, "server.restarted") == 0);

        server.set(Condition::Healthy);
        fleet.pass(hours(1)).await;
        server.set(Condition::Erroring);
        fleet.pass(hours(1)).await;
        assert_eq!(
            server.restores().len(),
            3,
            "getting better by itself is not `arm`"
        );

        fleet.arm(Scope::Subject("a")).await;
        fleet.pass(minutes(4)).await;
        assert_eq!(server.restores().len(), 4);
    });
}

#[test]
fn restores_that_help_for_a_moment_stop_at_three_an_hour_through_kills_and_clock_jumps() {
    simulate(async |fleet| {
        let server = fleet.add("a", ServerConfig::default());
        let policy = Policy {
            grace: Duration::ZERO,
            ..restoring()
        };
        while fleet.elapsed() < hours(4) {
            let watcher = fleet.watch(&policy);
            server.set(Condition::Healthy);
            fleet.pass(minutes(2)).await;
            server.set(Condition::Crashed);
            fleet.pass(minutes(9)).await;
            watcher.kill();
            fleet.jump_clock(SignedDuration::from_hours(2));
            fleet.arm(Scope::Fleet).await;
        }
        let restores = server.restores();
        assert!(
            restores.len() >= 9 && refused(fleet, "budget_spent"),
            "{restores:?}"
        );
        assert!(
            restores
                .windows(4)
                .all(|four| four[3] - four[0] >= hours(1)),
            "{restores:?}"
        );
    });
}

#[test]
fn a_second_watcher_stands_by_and_takes_over_from_a_dead_one() {
    simulate(async |fleet| {
        let server = fleet.add("a", ServerConfig::default());
        let first = fleet.watch(&restoring());
        fleet.watch(&restoring());
        fleet.pass(hours(1) + SECOND).await;
        assert_eq!(
            (server.probes().len(), said(fleet, "watch.standby")),
            (7, 1)
        );
        first.kill();
        server.set(Condition::Zombie);
        fleet.pass(minutes(15)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn a_watcher_that_only_reports_gives_way_to_one_that_can_restore() {
    after_a_good_hour(
        ServerConfig::default(),
        Policy::default(),
        async |fleet, server| {
            fleet.watch(&restoring());
            fleet.pass(minutes(30) + SECOND).await;
            assert_eq!(
                (later(server.probes()), said(fleet, "watch.standby")),
                (vec![60, 70, 80, 90], 1)
            );
        },
    );
}

#[test]
fn without_a_store_nothing_is_restored_and_the_journal_catches_up() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            fleet.store.set_down(true);
            server.set(Condition::Zombie);
            fleet.pass(minutes(40)).await;
            assert!(server.restores().is_empty() && refused(fleet, "store_unwritable"));
            assert_eq!(said(fleet, "store.failed"), 1);

            fleet.store.set_down(false);
            fleet.pass(minutes(11)).await;
            assert_eq!(server.restores().len(), 1);
            let journal = fleet
                .store
                .journal(
                    "a",
                    Page {
                        after: 0,
                        limit: 1000,
                        routine: true,
                    },
                )
                .await
                .unwrap();
            assert_eq!(
                journal
                    .into_iter()
                    .map(|(_, record)| record)
                    .collect::<Vec<_>>(),
                fleet.announced()
            );
        },
    );
}

#[test]
fn a_new_watcher_waits_for_a_dead_ones_command() {
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                restore_takes: minutes(4),
                ..ServerConfig::default()
            },
        );
        let policy = Policy {
            grace: Duration::ZERO,
            ..restoring()
        };
        let first = fleet.watch(&policy);
        fleet.pass(SECOND).await;
        server.set(Condition::Crashed);
        fleet.pass(minutes(3)).await;
        assert_eq!(server.restores().len(), 1);
        first.kill();
        fleet.watch(&policy);
        fleet.pass(minutes(20)).await;
        assert_eq!(
            (
                server.restores().len(),
                said(fleet, "restore.orphaned"),
                said(fleet, "restore.recovered")
            ),
            (1, 1, 1)
        );
    });
}

#[test]
fn an_operators_restore_needs_no_failure_and_is_confirmed() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            fleet.ask_restore("a").await;
            fleet.pass(minutes(4)).await;
            assert_eq!(
                (server.restores().len(), said(fleet, "restore.recovered")),
                (1, 1)
            );
        },
    );
}

#[test]
fn a_rehearsing_watcher_restores_nothing_by_itself() {
    after_a_good_hour(
        ServerConfig::default(),
        Policy {
            mode: Mode::Rehearse,
            ..restoring()
        },
        async |fleet, server| {
            server.set(Condition::Zombie);
            fleet.pass(hours(1)).await;
            assert_eq!(server.restores(), []);
        },
    );
}

#[test]
fn a_request_that_lay_unread_does_not_fire_when_a_watcher_comes() {
    simulate(async |fleet| {
        let server = fleet.add("a", ServerConfig::default());
        fleet.ask_restore("a").await;
        fleet.pass(minutes(5)).await;
        fleet.watch(&restoring());
        fleet.pass(minutes(1)).await;
        assert!(server.restores().is_empty() && refused(fleet, "stale_evidence"));
        assert_eq!(state(fleet).await, State::Healthy);
    });
}

#[test]
fn traffic_does_not_confirm_a_recovery() {
    after_a_good_hour(
        ServerConfig {
            restarts_as: Condition::Saturated,
            ..in_use()
        },
        restoring(),
        async |fleet, server| {
            server.set(Condition::Zombie);
            fleet.pass(minutes(30)).await;
            assert_eq!(
                (server.restores().len(), said(fleet, "restore.recovered")),
                (1, 0)
            );
            server.set(Condition::Healthy);
            fleet.pass(minutes(11)).await;
            assert_eq!(said(fleet, "restore.recovered"), 1);
        },
    );
}

#[test]
fn a_permit_is_not_used_after_a_pause_or_without_its_process_on_record() {
    for paused in [true, false] {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                let store = fleet.store.clone();
                match paused {
                    true => fleet.store.after_permit(fleet.suspender(minutes(1))),
                    false => fleet.store.after_permit(move || store.set_down(true)),
                }
                server.set(Condition::Zombie);
                // A later permit may be used.
                while !fleet
                    .announced()
                    .iter()
                    .any(|record| record.text("result") == Some("not_started"))
                {
                    assert!(fleet.elapsed() < hours(1) + minutes(15));
                    fleet.pass(10 * SECOND).await;
                }
                assert_eq!(server.restores(), []);
            },
        );
    }
}
