use wattchdog_energy::cost::{Comparison, Floor, Machine, Measured, Split, Weight};
use wattchdog_energy::units::Watts;
use wattchdog_sim::power::{HOUR, Serving};

use crate::{assert_near, measure, seeds, tariff, tokens};

fn fleet(serving: &Serving) -> Measured {
    measure(&serving.csv(), Machine::default())
}

#[test]
fn the_floor_and_the_slope_are_recovered_through_resets_and_gaps() {
    let (mut worst, mut inside, mut all) = ([0.0_f64; 2], 0, 0);
    for seed in seeds(4) {
        for interval in [5.0, 15.0, 30.0] {
            let measured = fleet(&Serving {
                interval,
                ..Serving::day(seed)
            });
            let fit = measured.fit.as_ref().unwrap();
            assert!(
                measured.is_straight
                    && measured.floor == Floor::Fitted
                    && measured.coverage() < 0.99,
                "seed {seed}"
            );
            for ((found, truth), worst) in [(fit.idle, 480.0), (fit.slope, 0.4)]
                .into_iter()
                .zip(&mut worst)
            {
                *worst = worst.max((found.value / truth - 1.0).abs());
                (inside, all) = (
                    inside + u32::from((found.value - truth).abs() <= found.margin),
                    all + 1,
                );
            }
        }
    }
    println!(
        "floor {:.2}%, slope {:.2}%; {inside} of {all} intervals hold the truth",
        worst[0] * 100.0,
        worst[1] * 100.0
    );
    assert!(worst[0] < 0.02 && worst[1] < 0.02 && inside * 10 >= all * 7);
}

#[test]
fn a_log_whose_tokens_lag_by_a_reading_fits_as_well() {
    for lag in [0, 1] {
        let (mut rng, mut total) = (fastrand::Rng::with_seed(1), 0.0);
        let mut files = ["timestamp,device,watts\n", "timestamp,tokens\n"].map(String::from);
        for poll in 0..600 {
            let rate = rng.f64() * 1000.0;
            total += rate * 60.0;
            files[0] += &format!(
                "{},gpu0,{}\n",
                1_772_409_600 + poll * 60,
                100.0 + 0.5 * rate
            );
            files[1] += &format!("{},{total}\n", 1_772_409_600 + (poll + lag) * 60);
        }
        let fit = measure(&files, Machine::default()).fit.unwrap();
        assert_near(fit.idle.value, 100.0, 0.02);
        assert_near(fit.slope.value, 0.5, 0.02);
    }
}

#[test]
fn full_load_is_never_guessed_from_the_busiest_hour() {
    let files = Serving {
        swing: [-0.1, 0.4],
        ..Serving::day(1)
    }
    .csv();
    let unknown = measure(&files, Machine::default());
    assert!(unknown.machine.loaded.is_none() && unknown.point.naive_power.is_none());
    assert!(
        unknown
            .point
            .load
            .to_string()
            .ends_with("tokens per GPU-second")
    );
    let by_rate = measure(
        &files,
        Machine {
            full_rate: Some(9000.0),
            ..Machine::default()
        },
    );
    assert_near(by_rate.machine.loaded.unwrap().0, 4080.0, 0.02);
    let by_power = measure(
        &files,
        Machine {
            loaded: Some(Watts(4080.0)),
            ..Machine::default()
        },
    );
    assert_near(
        by_power.point.load.utilisation.unwrap().get(),
        by_rate.point.load.utilisation.unwrap().get(),
        0.02,
    );
}

#[test]
fn a_fleet_that_never_idles_has_no_floor_to_show() {
    assert_eq!(
        fleet(&Serving {
            swing: [0.5, 0.9],
            unrest: 0.03,
            ..Serving::day(1)
        })
        .floor,
        Floor::Extrapolated
    );
    let steady = fleet(&Serving {
        swing: [0.6, 0.6],
        unrest: 0.01,
        ..Serving::day(1)
    });
    assert!(
        steady.floor == Floor::Unknown
            && steady.machine.idle.is_none()
            && steady.curve().is_empty()
    );
    assert_near(steady.point.power.unwrap().0, 480.0 + 0.6 * 3600.0, 0.01);
}

#[test]
fn cards_that_stay_hot_bend_the_line_and_are_priced_as_measured() {
    for (swing, unrest) in [([-0.1, 0.3], 0.05), ([-0.01, -0.01], 0.01)] {
        let serving = Serving {
            swing,
            unrest,
            replicas: 1,
            tail: [200.0, 40.0],
            ..Serving::day(1)
        };
        let (measured, polls) = (fleet(&serving), serving.polls());
        assert!(
            !measured.is_straight && measured.floor == Floor::Measured,
            "{swing:?}"
        );
        assert_near(measured.machine.idle.unwrap().0, 160.0, 0.03);
        let mean = polls.iter().flat_map(|poll| &poll.watts).sum::<f64>() / polls.len() as f64;
        assert_near(measured.point.power.unwrap().0, mean, 0.01);
    }
}

#[test]
fn no_tokens_cost_the_floor_and_have_no_price() {
    let measured = fleet(&Serving {
        swing: [-9.0, -9.0],
        ..Serving::day(1)
    });
    let bill = tariff(0.1, 2.0).bill(measured.point);
    assert!(bill.per_token.is_none() && measured.point.idle_share() == Some(1.0));
    assert_near(bill.total.unwrap(), 2.0 + 0.48 * 1.3 * 0.1, 1e-3);
}

#[test]
fn a_split_weighs_prompts_as_the_power_does_and_adds_up() {
    let files = Serving {
        joules: [0.4, 0.04],
        ..Serving::day(2)
    }
    .csv();
    let (measured, log) = (
        measure(&files, Machine::default()),
        tokens(&files[1], Some("model")).unwrap(),
    );
    assert_near(measured.machine.idle.unwrap().0, 480.0, 0.02);
    let bill = tariff(0.1, 2.0).bill(measured.point);
    let split = Split::of(None, &log, "model", &measured, &bill, None);
    assert!(
        matches!(split.weight, Weight::Fitted(weight) if (weight - 0.1).abs() < 0.005),
        "{:?}",
        split.weight
    );
    assert_eq!(split.groups[0].payer.name(), "large");
    assert_near(split.groups[0].share, 2.0 / 3.0, 0.05);
    let spent = split.groups.iter().map(|group| {
        group.per_token.unwrap().with_load().0.money.unwrap() * group.output_tokens / 1e6
    });
    assert_near(
        spent.sum(),
        bill.total.unwrap() * measured.duration.0 / HOUR,
        1e-6,
    );
    let by_output = Split::of(None, &log, "model", &measured, &bill, Some(0.0));
    assert_near(
        by_output.groups[0].share,
        by_output.groups[0].output_tokens / measured.output_tokens,
        1e-6,
    );
}

#[test]
fn more_traffic_is_not_credited_to_the_engine_nor_the_other_way_round() {
    let usual = Serving {
        swing: [-0.2, 0.4],
        ..Serving::day(3)
    };
    let (before, prices) = (fleet(&usual), tariff(0.2, 3.0));
    for (after, busier_share) in [
        (
            Serving {
                swing: [-0.2, 0.9],
                ..usual.clone()
            },
            1.0,
        ),
        (
            Serving {
                swing: [0.7, 0.7],
                unrest: 0.01,
                ..usual.clone()
            },
            1.0,
        ),
        (
            Serving {
                joules: [0.3, 0.0],
                ..usual.clone()
            },
            0.0,
        ),
    ] {
        let comparison = Comparison::of([&before, &fleet(&after)], &prices);
        let (joules, money) = (comparison.joules.unwrap(), comparison.money.unwrap());
        assert!(
            joules.total() < -0.05 && (joules.busier / joules.total() - busier_share).abs() < 0.03,
            "{joules:?}"
        );
        let [from, to] = [comparison.before, comparison.after]
            .map(|bill| *bill.per_token.unwrap().with_load().0);
        assert_near(
            joules.total(),
            to.joules.unwrap() - from.joules.unwrap(),
            1e-9,
        );
        assert_near(money.total(), to.money.unwrap() - from.money.unwrap(), 1e-9);
    }
}

#[test]
fn a_fleet_that_grows_is_no_floor_that_rises() {
    let is_kept = |line: &&str| {
        !([",gpu4,", ",gpu5,", ",2,large,"]
            .iter()
            .any(|part| line.contains(part))
            && *line < "1772440000")
    };
    let files = Serving::day(4)
        .csv()
        .map(|file| String::from_iter(file.split_inclusive('\n').filter(is_kept)));
    let measured = measure(&files, Machine::default());
    assert!(measured.is_straight && measured.devices < 5.5);
    assert_near(
        measured.machine.idle.unwrap().0 / measured.devices,
        80.0,
        0.02,
    );
}

#[test]
fn time_whose_tokens_were_lost_is_not_priced() {
    let mut files = ["timestamp,device,watts\n", "timestamp,tokens\n"].map(String::from);
    for minute in 0..600 {
        files[0] += &format!("{},gpu0,500\n", 1_772_409_600 + minute * 60);
        if !(200..400).contains(&minute) {
            files[1] += &format!(
                "{},{}\n",
                1_772_409_600 + minute * 60,
                minute % 399 * 60_000
            );
        }
    }
    let measured = measure(&files, Machine::default());
    assert_near(measured.point.load.rate.unwrap(), 1000.0, 1e-9);
    assert_near(measured.coverage(), 2.0 / 3.0, 0.05);
}

#[test]
fn counts_that_a_spreadsheet_rounded_show_no_false_peak() {
    let rows = (0..2000).map(|minute| {
        format!(
            "{},{:.5E}\n",
            1_772_409_600 + minute * 60,
            1.2e11 + f64::from(minute) * 6e4
        )
    });
    let log = tokens(
        &format!("timestamp,tokens\n{}", String::from_iter(rows)),
        None,
    )
    .unwrap();
    assert_near(
        wattchdog_energy::plan::Demand::of_log(&log).peak(),
        1000.0,
        0.15,
    );
}
