use jiff::SignedDuration;
use wattchdog_control::Moment;
use wattchdog_control::orders::StandDown;
use wattchdog_runtime::store::Scope;

use super::*;

#[test]
fn a_stand_down_sends_nothing_expires_and_forgets_the_failures_before_it() {
    for subject in [Some("a"), None] {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                server.set(Condition::Erroring);
                fleet.pass(minutes(11)).await;
                fleet.disarm(subject, hours(1), "work").await;
                fleet.pass(minutes(59)).await;
                assert_eq!(
                    (later(server.probes()), state(fleet).await),
                    (vec![70, 71], State::Disarmed)
                );
                assert_eq!(
                    fleet.store.subjects(None).await.unwrap()[0]
                        .snapshot
                        .next_probe,
                    None
                );
                fleet.pass(minutes(4)).await;
                assert_eq!(
                    (&later(server.probes())[2..5], later(server.restores())),
                    (&[132, 133, 134][..], vec![134])
                );
                assert_eq!(fleet.store.stand_downs().await.unwrap(), []);
            },
        );
    }
}

#[test]
fn a_stand_down_on_another_subject_changes_nothing() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            fleet.disarm(Some("b"), hours(1), "work").await;
            server.set(Condition::Zombie);
            fleet.pass(minutes(14)).await;
            assert_eq!(server.restores().len(), 1);
        },
    );
}

#[test]
fn a_disarm_during_the_last_probe_stops_the_restore_even_if_it_is_over_by_then() {
    for length in [hours(1), SECOND] {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                server.set(Condition::Zombie);
                fleet.pass(minutes(12) + 30 * SECOND).await;
                fleet.disarm(Some("a"), length, "wait").await;
                fleet.pass(minutes(3)).await;
                assert_eq!(
                    (said(fleet, "probe.excused"), server.restores()),
                    (1, vec![])
                );
            },
        );
    }
}

#[test]
fn a_watcher_that_starts_disarmed_sends_no_first_probe() {
    simulate(async |fleet| {
        let server = fleet.add("a", ServerConfig::default());
        fleet.disarm(Some("a"), hours(1), "work").await;
        fleet.watch(&restoring());
        fleet.pass(minutes(30) + SECOND).await;
        assert_eq!(server.probes(), []);
        fleet.arm(Scope::Subject("a")).await;
        fleet.pass(minutes(1)).await;
        assert_eq!(server.probes().len(), 1);
    });
}

#[test]
fn a_clock_that_jumps_neither_stretches_nor_shortens_a_stand_down() {
    // The second was made on another host, so only its wall time means anything here.
    for (boot, jump) in [(1, -48), (1, 48), (2, -48), (2, 48)] {
        after_a_good_hour(
            ServerConfig::default(),
            restoring(),
            async |fleet, server| {
                let since = Moment {
                    boot,
                    ..fleet.now()
                };
                let stand_down = StandDown {
                    id: 0,
                    subject: None,
                    since,
                    length: hours(1),
                    by: "ops".into(),
                    reason: None,
                };
                fleet.store.disarm(&stand_down).await.unwrap();
                server.set(Condition::Erroring);
                fleet.pass(minutes(5)).await;
                fleet.jump_clock(SignedDuration::from_hours(jump));
                fleet.pass(hours(1)).await;
                assert_eq!(
                    (later(server.probes())[0], later(server.restores())),
                    (121, vec![123])
                );
            },
        );
    }
}

#[test]
fn a_stand_down_holds_and_ends_while_the_store_is_away() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            fleet.disarm(None, hours(1), "work").await;
            fleet.pass(minutes(2)).await;
            fleet.store.set_down(true);
            fleet.pass(hours(1)).await;
            assert_eq!(later(server.probes()), [121]);
        },
    );
}
