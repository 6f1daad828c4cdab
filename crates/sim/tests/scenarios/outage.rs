//! When most subjects fail together, the cause is probably shared.

use wattchdog_runtime::store::Scope;

use super::*;

async fn fail_together(
    fleet: &Fleet,
    failing: usize,
    of: usize,
    restarts_as: Condition,
) -> Vec<Machine> {
    let config = ServerConfig {
        restarts_as,
        load_takes: minutes(15),
        ..ServerConfig::default()
    };
    let servers: Vec<Machine> = (0..of)
        .map(|n| fleet.add(&format!("s{n}"), config.clone()))
        .collect();
    fleet.watch(&restoring());
    fleet.pass(hours(1) + SECOND).await;
    servers[..failing]
        .iter()
        .for_each(|server| server.set(Condition::Zombie));
    servers
}

fn all_restores(servers: &[Machine]) -> Vec<Duration> {
    let mut restores: Vec<Duration> = servers.iter().flat_map(Machine::restores).collect();
    restores.sort();
    restores
}

#[test]
fn an_outage_is_restored_one_at_a_time_to_the_last_server() {
    simulate(async |fleet| {
        let servers = fail_together(fleet, 5, 5, Condition::Healthy).await;
        fleet.pass(hours(4)).await;
        let restores = all_restores(&servers);
        assert_eq!(restores.len(), 5);
        assert!(
            restores
                .windows(2)
                .all(|pair| (minutes(15)..minutes(20)).contains(&(pair[1] - pair[0]))),
            "{restores:?}"
        );
    });
}

#[test]
fn incurable_servers_leave_no_curable_one_untried_and_are_retried_last() {
    for incurable in [&[0][..], &[0, 1], &[0, 1, 3, 4, 6]] {
        simulate(async |fleet| {
            let servers = fail_together(fleet, 8, 8, Condition::Healthy).await;
            for place in incurable {
                servers[*place].change(|config| config.restarts_as = Condition::Zombie);
            }
            fleet.pass(hours(24)).await;
            assert_eq!(said(fleet, "restore.recovered"), 8 - incurable.len());
            let last_first_try = servers
                .iter()
                .map(|server| server.restores()[0])
                .max()
                .unwrap();
            for place in incurable {
                let restores = servers[*place].restores();
                assert!(
                    restores.len() == 3 && restores[1] > last_first_try,
                    "{incurable:?}: {restores:?}"
                );
            }
            let restores = all_restores(&servers);
            assert!(
                restores
                    .windows(2)
                    .all(|pair| pair[1] - pair[0] >= minutes(15)),
                "{restores:?}"
            );
        });
    }
}

#[test]
fn a_server_that_comes_back_blind_holds_the_others_up_for_two_hours() {
    simulate(async |fleet| {
        let servers = fail_together(fleet, 4, 4, Condition::Healthy).await;
        servers[0].change(|config| config.restarts_as = Condition::WrongKey);
        fleet.pass(hours(2)).await;
        assert_eq!(all_restores(&servers).len(), 1);
        fleet.pass(hours(2)).await;
        assert_eq!(said(fleet, "restore.recovered"), 3);
    });
}

#[test]
fn if_three_in_a_row_do_not_recover_the_others_are_left_alone_until_arm() {
    simulate(async |fleet| {
        let servers = fail_together(fleet, 4, 5, Condition::Zombie).await;
        fleet.pass(hours(12)).await;
        assert_eq!(
            servers
                .iter()
                .map(|server| server.restores().len())
                .collect::<Vec<_>>(),
            [3, 3, 3, 0, 0]
        );
        assert!(refused(fleet, "correlated") && refused(fleet, "outage_uncured"));

        servers
            .iter()
            .for_each(|server| server.change(|config| config.restarts_as = Condition::Healthy));
        fleet.arm(Scope::Fleet).await;
        fleet.pass(hours(3)).await;
        assert_eq!(said(fleet, "restore.recovered"), 4);
    });
}

#[test]
fn an_outage_is_seen_although_its_servers_are_probed_minutes_apart() {
    simulate(async |fleet| {
        let config = ServerConfig {
            restarts_as: Condition::Erroring,
            ..in_use()
        };
        let servers: Vec<Machine> = (0..100)
            .map(|n| fleet.add(&format!("s{n}"), config.clone()))
            .collect();
        fleet.watch(&restoring());
        fleet.pass(hours(1)).await;
        for server in &servers {
            server.change(|config| config.tokens_per_minute = 0.0);
            fleet.pass(6 * SECOND).await;
        }
        fleet.pass(minutes(25)).await;
        servers
            .iter()
            .for_each(|server| server.set(Condition::Erroring));
        fleet.pass(hours(3)).await;
        assert_eq!(
            servers
                .iter()
                .filter(|server| !server.restores().is_empty())
                .count(),
            3
        );
    });
}

#[test]
fn a_minority_is_restored_all_at_once() {
    for (failing, of) in [(2, 2), (3, 6)] {
        simulate(async |fleet| {
            let servers = fail_together(fleet, failing, of, Condition::Healthy).await;
            fleet.pass(minutes(14)).await;
            assert_eq!(all_restores(&servers).len(), failing);
        });
    }
}

#[test]
fn an_old_casualty_does_not_hold_up_a_later_outage() {
    simulate(async |fleet| {
        let servers = fail_together(fleet, 1, 4, Condition::Zombie).await;
        fleet.pass(hours(6)).await;
        for server in &servers[1..] {
            server.change(|config| {
                (config.condition, config.restarts_as) = (Condition::Zombie, Condition::Healthy)
            });
        }
        fleet.pass(hours(3)).await;
        assert_eq!(said(fleet, "restore.recovered"), 3);
    });
}

#[test]
fn ticks_are_staggered_and_no_hang_makes_another_late() {
    simulate(async |fleet| {
        let hung = ServerConfig {
            condition: Condition::Zombie,
            metrics_delay: hours(1),
            ..ServerConfig::default()
        };
        for n in 0..50 {
            fleet.add(&format!("hung{n}"), hung.clone());
        }
        let (first, second) = (
            fleet.add("a", ServerConfig::default()),
            fleet.add("b", ServerConfig::default()),
        );
        fleet.watch(&Policy::default());
        fleet.pass(minutes(31)).await;
        assert!(first.probes()[0] < second.probes()[0]);
        assert_eq!(
            first
                .probes()
                .windows(2)
                .map(|pair| (pair[1] - pair[0]).as_secs())
                .collect::<Vec<_>>(),
            [600; 3]
        );
    });
}
