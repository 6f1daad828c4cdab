//! What the alerts say, and when receivers hear of it.

use wattchdog_runtime::alerts::Notification;
use wattchdog_sim::Outage;

use super::*;

/// A service with one server, `a`, whose first probe has passed.
fn with_a_service(
    config: ServerConfig,
    policy: Policy,
    scenario: impl AsyncFnOnce(&Fleet, &Machine),
) {
    simulate(async |fleet| {
        let server = fleet.add("a", config);
        let _service = fleet.serve("host", &policy);
        fleet.pass(minutes(1)).await;
        scenario(fleet, &server).await;
    });
}

/// `+` for one that begins or is told again, and `-` for one that ends.
fn signs(told: &[Notification]) -> Vec<String> {
    let sign = |told: &Notification| if told.resolved.is_some() { '-' } else { '+' };
    told.iter()
        .map(|told| format!("{}{}", sign(told), told.alert.name))
        .collect()
}

#[test]
fn a_crash_is_server_down_and_a_zombie_stays_one_while_its_restart_closes_the_port() {
    for (condition, name) in [
        (Condition::Crashed, "ServerDown"),
        (Condition::Zombie, "Zombie"),
    ] {
        with_a_service(
            ServerConfig {
                load_takes: minutes(8),
                ..ServerConfig::default()
            },
            restoring(),
            async |fleet, server| {
                server.set(condition);
                fleet.pass(hours(1)).await;
                assert_eq!(server.restores().len(), 1);
                assert_eq!(
                    signs(&fleet.take_told()),
                    [format!("+{name}"), format!("-{name}")]
                );
            },
        );
    }
}

#[test]
fn a_zombie_that_does_not_come_back_from_its_restart_becomes_server_down() {
    with_a_service(
        ServerConfig {
            restarts_as: Condition::Crashed,
            ..ServerConfig::default()
        },
        restoring(),
        async |fleet, server| {
            server.set(Condition::Zombie);
            fleet.pass(minutes(35)).await;
            assert_eq!(
                signs(&fleet.take_told()),
                ["+Zombie", "-Zombie", "+ServerDown"]
            );
        },
    );
}

#[test]
fn an_alert_has_the_present_words_and_its_first_time_and_is_told_again_only_when_we_give_up() {
    with_a_service(
        ServerConfig {
            restarts_as: Condition::Zombie,
            ..ServerConfig::default()
        },
        restoring(),
        async |fleet, server| {
            server.set(Condition::Zombie);
            fleet.pass(hours(6)).await;
            let told = fleet.take_told();
            let zombies = Vec::from_iter(
                told.iter()
                    .map(|told| &told.alert)
                    .filter(|alert| alert.name == "Zombie"),
            );
            let [first, last] = zombies[..] else {
                panic!("{told:#?}")
            };
            assert!(!first.summary.contains("not being restored"), "{first:?}");
            assert!(
                last.summary.contains("is not being restored")
                    && last.summary.contains("did not help"),
                "{last:?}"
            );
            assert_eq!((last.since, last.updated.is_some()), (first.since, true));
        },
    );
}

#[test]
fn alerts_from_before_a_store_died_end_from_memory() {
    // The first is well before the store's death is known, and the second never is.
    for (condition, next) in [
        (Condition::Healthy, &[][..]),
        (Condition::Crashed, &["+ServerDown"]),
    ] {
        with_a_service(
            ServerConfig::default(),
            Policy::default(),
            async |fleet, server| {
                server.set(Condition::WrongKey);
                while fleet.take_told().is_empty() {
                    fleet.pass(SECOND).await;
                }
                fleet
                    .pass(
                        server.probes().last().unwrap().saturating_add(55 * SECOND)
                            - fleet.elapsed(),
                    )
                    .await;
                server.set(condition);
                fleet.store.set_down(true);
                fleet.pass(minutes(10)).await;
                let mut told = signs(&fleet.take_told());
                told.retain(|sign| sign != "+StoreDown");
                assert_eq!(told, [&["-ProbeBlind"], next].concat());
            },
        );
    }
}

#[test]
fn a_store_that_takes_heartbeats_and_cannot_work_out_alerts_hides_none() {
    with_a_service(
        ServerConfig::default(),
        Policy::default(),
        async |fleet, server| {
            fleet.store.set_outage(Some(Outage::FailsReviews));
            server.set(Condition::Crashed);
            fleet.pass(minutes(10)).await;
            assert_eq!(signs(&fleet.take_told()), ["+StoreDown", "+ServerDown"]);
            fleet.store.set_outage(None);
            fleet.pass(minutes(10)).await;
            assert_eq!(signs(&fleet.take_told()), ["-StoreDown"]);
        },
    );
}
