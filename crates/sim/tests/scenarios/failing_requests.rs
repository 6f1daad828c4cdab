//! A server whose tokens rise while its requests fail is not well, and one that is only saturated is.

use wattchdog_sim::Requests;

use super::*;

fn counting() -> ServerConfig {
    ServerConfig {
        requests: Requests::Succeed,
        ..in_use()
    }
}

async fn alerts(fleet: &Fleet) -> Vec<String> {
    fleet
        .showing()
        .await
        .alerts
        .into_iter()
        .map(|alert| alert.name)
        .collect()
}

#[test]
fn a_server_that_makes_tokens_and_fails_every_request_is_told_within_an_hour() {
    after_a_good_hour(in_use(), restoring(), async |fleet, server| {
        server.set(Condition::Erroring);
        fleet.pass(minutes(61)).await;
        for _ in 0..60 {
            assert_eq!(
                (state(fleet).await, alerts(fleet).await),
                (State::Blind, vec!["ProbeBlind".into()])
            );
            fleet.pass(minutes(5)).await;
        }
        assert_eq!(
            server.restores(),
            [],
            "its users may be served, for all that its counters say"
        );
        server.set(Condition::Healthy);
        fleet.pass(minutes(11)).await;
        assert_eq!(state(fleet).await, State::Healthy);
    });
}

#[test]
fn an_engine_that_counts_only_failed_requests_is_restored() {
    after_a_good_hour(counting(), restoring(), async |fleet, server| {
        server.change(|config| {
            (config.condition, config.requests) = (Condition::Erroring, Requests::Fail)
        });
        fleet.pass(minutes(2)).await;
        assert_eq!(state(fleet).await, State::Blind);
        fleet.pass(minutes(55)).await;
        assert_eq!(server.restores(), []);
        fleet.pass(minutes(20)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn errors_under_traffic_restore_nothing_while_anyone_may_be_served() {
    for (condition, requests) in [
        (Condition::Erroring, Requests::Succeed),
        (Condition::Erroring, Requests::HalfFail),
        (Condition::Erroring, Requests::MostFail),
        (Condition::Erroring, Requests::RunOn),
        (Condition::Erroring, Requests::RunOnBehindRetries),
        (Condition::Saturated, Requests::Fail),
        (Condition::Healthy, Requests::Fail),
    ] {
        for failures in [1, 3] {
            after_a_good_hour(
                counting(),
                Policy {
                    failures,
                    ..restoring()
                },
                async |fleet, server| {
                    server.change(|config| {
                        (config.condition, config.requests) = (condition, requests)
                    });
                    fleet.pass(hours(12)).await;
                    assert_eq!(
                        server.restores(),
                        [],
                        "{condition:?}, {requests:?}, {failures}"
                    );
                    assert!(
                        (12..90).contains(&server.probes().len()),
                        "{}",
                        server.probes().len()
                    );
                },
            );
        }
    }
}

#[test]
fn a_saturated_server_is_busy_only_while_its_requests_are_known_to_succeed() {
    for (requests, expected) in [
        (Requests::NotCounted, State::Blind),
        (Requests::Succeed, State::Busy),
        (Requests::HalfFail, State::Busy),
        (Requests::RunOn, State::Blind),
    ] {
        after_a_good_hour(counting(), restoring(), async |fleet, server| {
            server.change(|config| {
                (config.condition, config.requests) = (Condition::Saturated, requests)
            });
            fleet.pass(hours(2) + minutes(5)).await;
            assert_eq!(state(fleet).await, expected, "{requests:?}");
            fleet.pass(hours(24)).await;
            assert_eq!(
                (state(fleet).await, server.restores()),
                (expected, vec![]),
                "{requests:?}"
            );
        });
    }
}

#[test]
fn traffic_that_cancels_an_error_does_not_make_the_server_look_busy() {
    after_a_good_hour(
        ServerConfig::default(),
        restoring(),
        async |fleet, server| {
            server.set(Condition::Erroring);
            fleet.pass(minutes(10)).await;
            assert_eq!(state(fleet).await, State::Failing);
            server.change(|config| config.tokens_per_minute = 6000.0);
            fleet.pass(minutes(2)).await;
            assert_eq!(
                (state(fleet).await, server.restores()),
                (State::Blind, vec![])
            );
        },
    );
}
