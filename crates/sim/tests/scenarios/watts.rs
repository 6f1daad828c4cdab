//! The real meter prices the real watcher's probes, from a log of the simulated cards.

use wattchdog_control::sentinel::WattBudget;
use wattchdog_energy::meter::{Audited, Price, Probed};
use wattchdog_energy::read::{self, Content, Options};
use wattchdog_energy::trace::Trace;

use super::*;

const JOULES: f64 = 3.66 * 3600.0;
const EPOCH: i64 = 1_767_225_600;

fn budget(watts: f64, joules: Option<f64>) -> Policy {
    let budget = WattBudget {
        watts,
        detect_within: hours(1),
        probe_timeout: minutes(1),
        joules,
    };
    Policy {
        watt_budget: Some(budget),
        meter_window: Some(minutes(1)),
        ..restoring()
    }
}

fn trace(rows: &str) -> Trace {
    let (text, options) = (
        format!("timestamp,device,watts\n{rows}"),
        Options::default(),
    );
    let Ok(Content::Log(log)) = read::read(text.as_bytes(), &options) else {
        panic!()
    };
    Trace::assemble(vec![(String::new(), log)], &options)
        .ok()
        .unwrap()
}

fn probed(server: &Machine) -> Probed {
    let probes = server
        .probes()
        .iter()
        .map(|at| EPOCH * 1_000_000 + at.as_micros() as i64)
        .collect();
    Probed {
        name: "a".into(),
        cards: vec!["a/*".into()],
        probes,
    }
}

fn last_day(fleet: &Fleet) -> std::ops::Range<u64> {
    fleet.elapsed().saturating_sub(hours(24)).as_secs()..fleet.elapsed().as_secs()
}

fn price(fleet: &Fleet, server: &Machine, heat: f64) -> Option<Price> {
    probed(server)
        .meter(
            &trace(&server.power_rows("a", last_day(fleet), heat, EPOCH)),
            60_000_000,
        )
        .price
}

fn watts_since(fleet: &Fleet, server: &Machine, since: Duration) -> f64 {
    server.probes().iter().filter(|at| **at > since).count() as f64 * JOULES
        / (fleet.elapsed() - since).as_secs_f64()
}

#[test]
fn the_price_is_within_a_twentieth_and_a_budget_of_five_watts_holds() {
    simulate(async |fleet| {
        let (server, mut known, mut worst) =
            (fleet.add("a", ServerConfig::default()), None, 0.0_f64);
        fleet.watch(&budget(5.0, None));
        for round in 1..=24 {
            fleet.pass(hours(3)).await;
            let price = price(fleet, &server, 1.0).unwrap();
            assert!(
                (price.low_joules..price.high_joules).contains(&JOULES),
                "round {round}: {price:?}"
            );
            worst = worst.max((price.joules / JOULES - 1.0).abs());
            fleet.store.set_probe_price("a", price.high_joules);
            known.get_or_insert(fleet.elapsed());
        }
        let watts = watts_since(fleet, &server, known.unwrap());
        println!(
            "The price was at most {:.1}% off, and the probes drew {watts:.2} W.",
            100.0 * worst
        );
        assert!(
            worst < 0.05 && (4.0..=5.0).contains(&watts),
            "{worst} {watts}"
        );

        let probes = server.probes().len();
        while server.probes().len() == probes {
            fleet.pass(SECOND).await;
        }
        fleet.pass(SECOND).await;
        server.set(Condition::Zombie);
        fleet.pass(hours(1)).await;
        assert_eq!(server.restores().len(), 1);
    });
}

#[test]
fn a_budget_gives_way_to_detection_and_says_so() {
    after_a_good_hour(
        ServerConfig::default(),
        budget(0.5, Some(JOULES)),
        async |fleet, server| {
            server.set(Condition::Zombie);
            fleet.pass(hours(1)).await;
            assert_eq!(
                (server.restores().len(), said(fleet, "probe.paced")),
                (1, 1)
            );
            let paced = fleet
                .announced()
                .into_iter()
                .find(|record| record.kind == "probe.paced")
                .unwrap();
            assert!(paced.message.contains("gave way"), "{}", paced.message);
        },
    );
}

#[test]
fn a_price_by_hand_sets_the_pace_and_without_any_the_configured_interval_does() {
    for (joules, watts) in [(Some(JOULES), 9.5..10.1), (None, 20.5..22.1)] {
        after_a_good_hour(
            ServerConfig::default(),
            budget(10.0, joules),
            async |fleet, server| {
                fleet.pass(hours(48)).await;
                assert!(
                    watts.contains(&watts_since(fleet, server, hours(1))),
                    "{}",
                    watts_since(fleet, server, hours(1))
                );
            },
        );
    }
}

#[test]
fn cards_that_hold_no_heat_cost_about_nothing_and_a_few_probes_give_no_price() {
    after_a_good_hour(
        ServerConfig::default(),
        budget(5.0, None),
        async |fleet, server| {
            assert_eq!(price(fleet, server, 1.0), None);
            fleet.pass(hours(12)).await;
            assert!(
                price(fleet, server, 0.0).unwrap().is_about_zero()
                    && !price(fleet, server, 1.0).unwrap().is_about_zero()
            );
        },
    );
}

#[test]
fn the_audit_leaves_our_own_probes_out() {
    after_a_good_hour(
        ServerConfig::default(),
        Policy {
            probe_every: minutes(2),
            ..restoring()
        },
        async |fleet, server| {
            fleet.pass(hours(3)).await;
            let power = trace(&server.power_rows("a", last_day(fleet), 1.0, EPOCH));
            assert_eq!(
                [&[][..], &[probed(server)]].map(|ours| Audited::of(&power, ours).sources.len()),
                [1, 0]
            );
        },
    );
}

#[test]
fn so_it_does_where_servers_share_a_pace_or_their_cards_are_not_named() {
    simulate(async |fleet| {
        let servers = ["a", "b", "c"].map(|name| (name, fleet.add(name, ServerConfig::default())));
        fleet.watch(&Policy {
            probe_every: minutes(2),
            ..restoring()
        });
        fleet.pass(hours(3)).await;
        let rows = servers
            .each_ref()
            .map(|(name, server)| server.power_rows(name, last_day(fleet), 1.0, EPOCH));
        let named = servers.each_ref().map(|(name, server)| Probed {
            cards: vec![format!("{name}/*")],
            ..probed(server)
        });
        let (power, unnamed) = (
            trace(&rows.concat()),
            [Probed {
                cards: Vec::new(),
                ..probed(&servers[0].1)
            }],
        );
        assert_eq!(
            [&named[..1], &named, &unnamed].map(|ours| Audited::of(&power, ours).sources.len()),
            [1, 0, 0]
        );
    });
}

#[test]
fn a_price_that_is_no_longer_measured_gives_way_to_one_by_hand() {
    after_a_good_hour(
        ServerConfig::default(),
        Policy {
            meter_window: None,
            ..budget(10.0, Some(JOULES))
        },
        async |fleet, server| {
            fleet.store.set_probe_price("a", 1.0);
            fleet.pass(hours(48)).await;
            assert!(watts_since(fleet, server, hours(1)) < 10.1);
        },
    );
}
