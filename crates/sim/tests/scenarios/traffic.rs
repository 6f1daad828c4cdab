//! Traffic can defer a probe or veto a restore, and never convicts.

use super::*;

#[test]
fn counters_that_move_leave_one_probe_an_hour() {
    after_a_good_hour(in_use(), restoring(), async |fleet, server| {
        fleet.pass(minutes(5)).await;
        assert_eq!(server.probes().len(), 2);
        let snapshot = fleet.store.subjects(None).await.unwrap().remove(0).snapshot;
        assert!(
            snapshot.next_probe.unwrap() > fleet.now().wall,
            "status must not call the probe overdue"
        );
        assert!(fleet.store.writes() < 12, "{}", fleet.store.writes());
    });
}

#[test]
fn a_zombie_with_users_is_restored_within_five_minutes() {
    for offset in [0, 20, 58] {
        after_a_good_hour(in_use(), restoring(), async |fleet, server| {
            fleet.pass(SECOND * offset).await;
            server.set(Condition::Zombie);
            fleet.pass(minutes(5)).await;
            assert_eq!(server.restores().len(), 1);
        });
    }
}

#[test]
fn a_zombie_whose_users_have_left_is_restored_within_fourteen_minutes() {
    after_a_good_hour(in_use(), restoring(), async |fleet, server| {
        server.change(|config| {
            *config = ServerConfig {
                condition: Condition::Zombie,
                ..ServerConfig::default()
            }
        });
        fleet.pass(minutes(13) + SECOND).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn waiting_requests_never_convict_a_server_that_completes() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.change(|config| config.stuck_lane = true);
            fleet.pass(hours(1)).await;
            assert_eq!((later(server.probes())[0], server.restores()), (62, vec![]));
        },
    );
}

#[test]
fn a_probe_that_times_out_while_counters_move_means_busy() {
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                condition: Condition::Saturated,
                ..in_use()
            },
        );
        fleet.watch(&Policy {
            grace: Duration::ZERO,
            failures: 1,
            ..restoring()
        });
        fleet.pass(minutes(50)).await;
        assert_eq!(state(fleet).await, State::Busy);
        // This engine does not count its successes, so after an hour nothing shows that it serves anyone.
        fleet.pass(minutes(130)).await;
        assert_eq!(
            (server.restores(), state(fleet).await),
            (vec![], State::Blind)
        );
        assert!(
            server.probes().len() < 24,
            "they back off to the slow interval"
        );
    });
}

#[test]
fn traffic_defers_no_probe_until_one_has_passed() {
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                condition: Condition::Saturated,
                ..in_use()
            },
        );
        fleet.watch(&restoring());
        fleet.pass(minutes(30)).await;
        server.set(Condition::Healthy);
        fleet.pass(minutes(11)).await;
        server.change(|config| {
            (config.condition, config.tokens_per_minute) = (Condition::Erroring, 0.0)
        });
        fleet.pass(minutes(14)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn traffic_that_resumes_cancels_the_failures_before_it() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Erroring);
            fleet.pass(minutes(11)).await;
            server.change(|config| config.tokens_per_minute = 100.0);
            fleet.pass(minutes(1)).await;
            server.change(|config| config.tokens_per_minute = 0.0);
            fleet.pass(minutes(4)).await;
            assert_eq!(later(server.probes())[..6], [70, 71, 72, 73, 74, 75]);
            assert_eq!(
                (said(fleet, "restore.vetoed"), later(server.restores())),
                (1, vec![75])
            );
        },
    );
}

#[test]
fn our_own_tokens_are_not_progress() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            assert_eq!(server.probes().len(), 7);
            server.set(Condition::Mute);
            fleet.pass(minutes(15)).await;
            assert_eq!((server.restores().len(), said(fleet, "probe.busy")), (1, 0));
        },
    );
}

#[test]
fn work_slower_than_our_own_probe_still_vetoes() {
    for rate in [0.6, 1.0, 2.0, 4.0] {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                server.change(|config| {
                    (config.condition, config.tokens_per_minute) = (Condition::Saturated, rate)
                });
                fleet.pass(hours(3)).await;
                assert_eq!(server.restores(), [], "{rate} tokens a minute");
            },
        );
    }
}

#[test]
fn a_long_prefill_that_hangs_the_metrics_page_gets_a_patient_look() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.change(|config| {
                *config = ServerConfig {
                    condition: Condition::Saturated,
                    metrics_delay: 30 * SECOND,
                    ..in_use()
                }
            });
            fleet.pass(hours(3)).await;
            assert!(server.restores().is_empty() && said(fleet, "restore.vetoed") > 0);

            server.change(|config| {
                (config.condition, config.metrics_delay) = (Condition::Zombie, hours(1))
            });
            fleet.pass(minutes(15)).await;
            assert_eq!(server.restores().len(), 1);
        },
    );
}

#[test]
fn a_live_engine_does_not_hide_a_stuck_one() {
    after_a_good_hour(in_use(), restoring(), async |fleet, server| {
        server
            .change(|config| (config.condition, config.stuck_lane) = (Condition::Saturated, true));
        fleet.pass(minutes(6)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn with_an_expected_text_traffic_defers_nothing_and_excuses_no_wrong_answer() {
    after_a_good_hour(
        in_use(),
        Policy {
            expects_text: true,
            ..restoring()
        },
        async |fleet, server| {
            assert_eq!(server.probes().len(), 7);
            server.set(Condition::Saturated);
            fleet.pass(hours(1)).await;
            assert_eq!(server.restores(), []);
            server.set(Condition::Garbage);
            fleet.pass(minutes(13)).await;
            assert_eq!(server.restores().len(), 1);
        },
    );
}

#[test]
fn without_counters_it_takes_ten_timeouts_but_three_errors() {
    for (condition, probes) in [(Condition::Zombie, 10), (Condition::Erroring, 3)] {
        after_a_good_hour(
            ServerConfig {
                has_counters: false,
                ..ServerConfig::default()
            },
            restoring(),
            async |fleet, server| {
                server.set(condition);
                fleet.pass(minutes(25)).await;
                let restored = server.restores()[0];
                assert_eq!(
                    later(
                        server
                            .probes()
                            .into_iter()
                            .filter(|&at| at < restored)
                            .collect()
                    )
                    .len(),
                    probes
                );
            },
        );
    }
}
