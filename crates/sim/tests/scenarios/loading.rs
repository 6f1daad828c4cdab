//! Loads behind a closed port.

use super::*;

fn slow_to_load(load: Duration) -> ServerConfig {
    ServerConfig {
        loads_closed: true,
        load_takes: load,
        ..ServerConfig::default()
    }
}

#[test]
fn somebody_elses_load_is_left_alone_where_its_process_is_seen() {
    after_a_good_hour(
        slow_to_load(minutes(15)),
        restoring(),
        async |fleet, server| {
            server.restart();
            fleet.pass(minutes(14)).await;
            assert_eq!(state(fleet).await, State::Loading);
            fleet.pass(minutes(3)).await;
            assert_eq!(
                (server.restores(), state(fleet).await),
                (vec![], State::Healthy)
            );
            assert_eq!(said(fleet, "server.unproved"), 0);
        },
    );
}

#[test]
fn a_crash_is_restored_at_once_and_the_load_after_it_is_not_cut_short() {
    for shows_process in [true, false] {
        let config = ServerConfig {
            shows_process,
            ..slow_to_load(minutes(40))
        };
        after_a_good_hour(config, restoring(), async |fleet, server| {
            server.set(Condition::Crashed);
            fleet.pass(hours(2)).await;
            assert_eq!(
                (later(server.restores()), said(fleet, "restore.recovered")),
                (vec![63], 1)
            );
        });
    }
}

#[test]
fn a_load_outlasts_its_timeout_only_while_its_process_grows() {
    for (load_bytes_per_second, restores) in [(0, 1), (1 << 20, 0)] {
        let config = ServerConfig {
            load_bytes_per_second,
            ..slow_to_load(minutes(100))
        };
        after_a_good_hour(config, restoring(), async |fleet, server| {
            server.restart();
            fleet.pass(minutes(105)).await;
            assert_eq!(
                (server.restores().len(), said(fleet, "server.unproved")),
                (restores, 1)
            );
        });
    }
}

#[test]
fn a_load_that_dies_is_a_crash_from_the_next_tick() {
    after_a_good_hour(
        slow_to_load(hours(5)),
        restoring(),
        async |fleet, server| {
            server.restart();
            fleet.pass(minutes(30)).await;
            server.set(Condition::Crashed);
            fleet.pass(minutes(4)).await;
            assert_eq!(server.restores().len(), 1);
        },
    );
}

#[test]
fn a_server_that_dies_in_every_load_raises_the_alarm_early_and_is_restored_after_the_load_timeout()
{
    after_a_good_hour(
        slow_to_load(hours(5)),
        restoring(),
        async |fleet, server| {
            for _ in 0..4 {
                server.restart();
                fleet.pass(minutes(5)).await;
            }
            assert!(is_overdue(fleet).await && server.restores().is_empty());
            while fleet.elapsed() < hours(2) + minutes(15) && server.restores().is_empty() {
                server.restart();
                fleet.pass(minutes(5)).await;
            }
            fleet.pass(minutes(50)).await;
            assert_eq!(
                server.restores().len(),
                1,
                "the load after our restore is a new one"
            );
        },
    );
}

#[test]
fn loads_that_ended_or_were_given_up_long_ago_do_not_shorten_the_next() {
    for restarts_as in [Condition::Erroring, Condition::Crashed] {
        let config = ServerConfig {
            restarts_as,
            ..slow_to_load(minutes(15))
        };
        after_a_good_hour(config, Policy::default(), async |fleet, server| {
            for _ in 0..4 {
                server.restart();
                fleet.pass(minutes(14)).await;
                assert_eq!(state(fleet).await, State::Loading);
                fleet.pass(minutes(46)).await;
            }
        });
    }
}
