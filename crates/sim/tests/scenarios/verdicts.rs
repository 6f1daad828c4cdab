//! What counts toward a restore, and what never does.

use super::*;

#[test]
fn an_idle_zombie_is_restored_within_fourteen_minutes_whenever_it_dies() {
    for offset in (0..600).step_by(53) {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                fleet.pass(SECOND * offset).await;
                server.set(Condition::Zombie);
                fleet.pass(minutes(14)).await;
                assert_eq!(server.restores().len(), 1);
                fleet.pass(minutes(3)).await;
                assert_eq!(
                    (said(fleet, "restore.recovered"), state(fleet).await),
                    (1, State::Healthy)
                );
            },
        );
    }
}

#[test]
fn confirming_probes_start_a_tick_apart_or_when_the_last_one_ends() {
    for (condition, tick, apart) in [
        (Condition::Erroring, 60, 60),
        (Condition::Zombie, 60, 60),
        (Condition::Zombie, 20, 60),
    ] {
        after_a_good_hour(
            ServerConfig::default(),
            Policy {
                tick: SECOND * tick,
                ..restoring()
            },
            async |fleet, server| {
                server.set(condition);
                fleet.pass(minutes(14)).await;
                let gaps: Vec<u64> = server.probes()[7..10]
                    .windows(2)
                    .map(|pair| (pair[1] - pair[0]).as_secs())
                    .collect();
                assert_eq!(gaps, [apart, apart]);
            },
        );
    }
}

#[test]
fn two_failures_and_a_pass_or_a_blind_probe_are_not_three_in_a_row() {
    for between in [Condition::Healthy, Condition::Overloaded] {
        let policy = Policy {
            probe_every: minutes(1),
            ..restoring()
        };
        after_a_good_hour(ServerConfig::default(), policy, async |fleet, server| {
            for condition in [Condition::Erroring, Condition::Erroring, between].repeat(20) {
                server.set(condition);
                fleet.pass(minutes(1)).await;
            }
            assert_eq!(
                (said(fleet, "probe.failed"), server.restores()),
                (40, vec![])
            );
        });
    }
}

#[test]
fn a_skipped_cycle_touches_no_counter() {
    after_a_good_hour(
        ServerConfig::default(),
        Policy::default(),
        async |fleet, server| {
            server.set(Condition::Erroring);
            fleet.pass(hours(1)).await;
            let failures = fleet.store.subjects(None).await.unwrap()[0]
                .snapshot
                .failures;
            assert_eq!(failures as usize, later(server.probes()).len());
        },
    );
}

#[test]
fn a_blind_probe_is_loud_and_never_restores() {
    for condition in [Condition::WrongKey, Condition::Overloaded] {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                server.set(condition);
                fleet.pass(hours(5)).await;
                assert_eq!(
                    (server.restores(), state(fleet).await),
                    (vec![], State::Blind)
                );
            },
        );
    }
}

#[test]
fn what_a_wrong_setting_could_cause_counts_only_once_the_probe_has_passed() {
    for condition in [Condition::Erroring, Condition::Crashed, Condition::Garbage] {
        simulate(async |fleet| {
            let server = fleet.add(
                "a",
                ServerConfig {
                    condition,
                    ..ServerConfig::default()
                },
            );
            let watcher = fleet.watch(&restoring());
            fleet.pass(hours(2)).await;
            assert_eq!(
                (server.restores(), state(fleet).await),
                (vec![], State::Blind)
            );

            server.set(Condition::Healthy);
            fleet.pass(minutes(11)).await;
            watcher.kill();
            server.set(condition);
            fleet.watch(&restoring());
            fleet.pass(minutes(14)).await;
            assert_eq!(server.restores().len(), 1, "the store remembers the pass");
        });
    }
}

#[test]
fn a_pass_does_not_vouch_for_another_model() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.change(|config| {
                (config.model, config.condition) = ("another", Condition::Erroring)
            });
            fleet.pass(hours(1)).await;
            assert_eq!(
                (server.restores(), state(fleet).await),
                (vec![], State::Blind)
            );
        },
    );
}

#[test]
fn a_sleeping_model_is_left_asleep_and_probed_when_it_wakes() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.change(|config| {
                (config.condition, config.check_fails) = (Condition::Asleep, true)
            });
            fleet.pass(hours(2)).await;
            assert_eq!(
                (later(server.probes()), state(fleet).await),
                (vec![], State::Asleep)
            );
            server.set(Condition::Healthy);
            fleet.pass(minutes(1)).await;
            assert_eq!(later(server.probes()), [181]);
        },
    );
}

#[test]
fn a_sleeper_that_crashes_is_restored() {
    simulate(async |fleet| {
        let server = fleet.add(
            "a",
            ServerConfig {
                condition: Condition::Asleep,
                ..ServerConfig::default()
            },
        );
        fleet.watch(&restoring());
        fleet.pass(hours(1)).await;
        server.set(Condition::Crashed);
        fleet.pass(minutes(4)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn a_server_may_load_for_an_hour_and_no_longer() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Loading);
            fleet.pass(minutes(60)).await;
            assert_eq!(
                (server.restores(), state(fleet).await),
                (vec![], State::Loading)
            );
            fleet.pass(minutes(14)).await;
            assert_eq!(server.restores().len(), 1);
        },
    );
}

#[test]
fn not_ready_excuses_timeouts_unless_a_completion_has_passed_in_spite_of_it() {
    for (passes_first, restores) in [(false, 0), (true, 1)] {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                server.change(|config| config.says_not_ready = true);
                fleet.pass(minutes(if passes_first { 2 } else { 0 })).await;
                server.set(Condition::Zombie);
                fleet.pass(minutes(15)).await;
                assert_eq!(server.restores().len(), restores);
            },
        );
    }
}

#[test]
fn not_ready_never_turns_a_blind_probe_into_a_failure() {
    for condition in [Condition::Overloaded, Condition::Erroring] {
        simulate(async |fleet| {
            let server = fleet.add(
                "a",
                ServerConfig {
                    condition,
                    says_not_ready: true,
                    ..ServerConfig::default()
                },
            );
            fleet.watch(&restoring());
            fleet.pass(hours(3)).await;
            assert_eq!(
                (server.restores(), state(fleet).await),
                (vec![], State::Blind)
            );
        });
    }
}

#[test]
fn a_load_during_a_stand_down_is_not_timed_from_an_earlier_one() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Loading);
            fleet.pass(minutes(2)).await;
            fleet.disarm(None, hours(2), "work").await;
            fleet.pass(hours(2) + minutes(50)).await;
            assert_eq!(
                (server.restores(), state(fleet).await),
                (vec![], State::Loading)
            );
        },
    );
}

#[test]
fn a_check_that_cannot_see_a_sleeper_neither_wakes_it_at_once_nor_trusts_it_for_good() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Asleep);
            for (hides_sleep, ticks) in [(false, 20), (true, 2), (false, 1), (true, 2)] {
                server.change(|config| config.hides_sleep = hides_sleep);
                fleet.pass(minutes(ticks)).await;
            }
            assert_eq!(later(server.probes()).len(), 0);
            server.set(Condition::Zombie);
            fleet.pass(minutes(5)).await;
            assert_eq!(server.restores().len(), 1);
        },
    );
}

#[test]
fn a_model_that_our_restore_unloaded_is_loaded_once_to_confirm_it() {
    for (wakes, recoveries) in [(true, 1), (false, 0)] {
        let config = ServerConfig {
            wakes,
            restarts_as: Condition::Asleep,
            ..ServerConfig::default()
        };
        after_a_good_hour(config, restoring(), async |fleet, server| {
            server.set(Condition::Zombie);
            fleet.pass(minutes(20)).await;
            assert_eq!(said(fleet, "restore.recovered"), recoveries);
            server.set(Condition::Asleep);
            fleet.pass(minutes(1)).await;
            fleet.ask_restore("a").await;
            fleet.pass(hours(1)).await;
            assert_eq!(server.config().condition, Condition::Asleep);
        });
    }
}
