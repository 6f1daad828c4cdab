use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use wattchdog_energy::cost::{Machine, Share};
use wattchdog_energy::units::Watts;

use crate::{assert_near, tariff};

/// Zero, or anything up to `most`, with small values likelier.
fn amount(most: f64) -> impl Strategy<Value = f64> {
    prop_oneof![1 => Just(0.0), 9 => (0.0..1.0_f64).prop_map(move |share| most * share.powi(3))]
}

#[test]
fn cost_per_token_never_rises_with_utilisation_and_its_parts_add_up() {
    let config = ProptestConfig {
        cases: 500,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let inputs = (
        amount(1e4),
        amount(1e4),
        amount(1e6),
        amount(1.0),
        amount(100.0),
    );
    let holds = |(idle, under_load, rate, per_kwh, per_hour): (f64, f64, f64, f64, f64)| {
        let machine = Machine {
            idle: Some(Watts(idle)),
            loaded: Some(Watts(idle + under_load)),
            full_rate: Some(1.0 + rate),
        };
        let tariff = tariff(per_kwh, per_hour);
        let mut last = [f64::MAX; 2];
        for point in machine.curve() {
            let bill = tariff.bill(point);
            let per_token = bill.per_token.unwrap();
            let (per_token, load) = per_token.with_load();
            let now = [per_token.money.unwrap(), per_token.joules.unwrap()];
            assert!(now[0] <= last[0] * (1.0 + 1e-12) && now[1] <= last[1] * (1.0 + 1e-12));
            assert!(
                per_token.naive_money.unwrap() <= now[0] * (1.0 + 1e-12)
                    && bill.floor.unwrap() <= bill.total.unwrap()
            );
            assert_near(
                per_token.rent.unwrap() + per_token.electricity.unwrap(),
                now[0],
                1e-12,
            );
            assert_near(
                now[0] * load.rate.unwrap() * 3600.0 / 1e6,
                bill.total.unwrap(),
                1e-12,
            );
            assert_near(
                per_token.electricity.unwrap(),
                now[1] / 3.6 * 1.3 * tariff.per_kwh.as_ref().unwrap().amount,
                1e-12,
            );
            assert_near(per_token.grams.unwrap(), now[1] / 3.6 * 1.3 * 400.0, 1e-12);
            last = now;
        }
        let full = *tariff
            .bill(machine.at(Share::ALL))
            .per_token
            .unwrap()
            .with_load()
            .0;
        assert_near(full.naive_money.unwrap(), last[0], 1e-12);
        assert!(
            tariff
                .bill(machine.at(Share::new(0.0).unwrap()))
                .per_token
                .is_none()
        );
        Ok(())
    };
    TestRunner::new(config).run(&inputs, holds).unwrap();
}
