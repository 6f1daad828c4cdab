use wattchdog_energy::cost::{Machine, Share};
use wattchdog_energy::units::Watts;

use crate::{assert_near, seeds, tariff};

#[test]
fn cost_per_token_never_rises_with_utilisation_and_its_parts_add_up() {
    for seed in seeds(500) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut any = |most: f64| {
            if rng.u8(..10) == 0 {
                0.0
            } else {
                most * rng.f64().powi(3)
            }
        };
        let (idle, full_rate) = (any(1e4), 1.0 + any(1e6));
        let machine = Machine {
            idle: Some(Watts(idle)),
            loaded: Some(Watts(idle + any(1e4))),
            full_rate: Some(full_rate),
        };
        let (tariff, mut last) = (tariff(any(1.0), any(100.0)), [f64::MAX; 2]);
        for point in machine.curve() {
            let bill = tariff.bill(point);
            let per_token = bill.per_token.unwrap();
            let (per_token, load) = per_token.with_load();
            let now = [per_token.money.unwrap(), per_token.joules.unwrap()];
            assert!(
                now[0] <= last[0] * (1.0 + 1e-12) && now[1] <= last[1] * (1.0 + 1e-12),
                "seed {seed}"
            );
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
    }
}
