use wattchdog_energy::cost::{Machine, Share};
use wattchdog_energy::plan::{Demand, Fleet, Policy, Strategy, settings};
use wattchdog_energy::units::{Seconds, Watts};

use crate::{assert_near, seeds, tokens};

const NODE: Machine = Machine {
    idle: Some(Watts(1000.0)),
    loaded: Some(Watts(3000.0)),
    full_rate: Some(100.0),
};

fn policy(headroom: f64, start_up: f64, scale_down_after: f64) -> Policy {
    let (start_up, scale_down_after) = (Seconds(start_up), Seconds(scale_down_after));
    Policy {
        headroom: Share::new(headroom).unwrap(),
        start_up,
        scale_down_after,
        fewest_nodes: 1,
    }
}

#[test]
fn a_day_of_two_halves_comes_out_as_on_paper() {
    let (day, policy) = (
        Demand::of_day(vec![400.0, 80.0]).unwrap(),
        policy(0.2, 1800.0, 3600.0),
    );
    // Nodes on average, watts, and tokens a second that are lost. The scaler pays for 4 spare nodes for an
    // hour, and is 300 tokens a second short for half an hour after midnight.
    for (strategy, nodes, watts, lost) in [
        (Strategy::Present(3), 3.0, 3000.0 + 190.0 * 20.0, 50.0),
        (Strategy::Peak, 4.0, 4000.0 + 240.0 * 20.0, 0.0),
        (Strategy::Headroom, 5.0, 5000.0 + 240.0 * 20.0, 0.0),
        (
            Strategy::Scaling,
            3.0 + 4.0 / 24.0,
            3000.0 + 4000.0 / 24.0 + 233.75 * 20.0,
            6.25,
        ),
    ] {
        let fleet = Fleet::of(strategy, &NODE, &day, &policy).unwrap();
        assert_near(fleet.point.rented, nodes, 1e-9);
        assert_near(fleet.point.power.unwrap().0, watts, 1e-9);
        assert_near(fleet.unserved * 240.0, lost, 1e-9);
    }
}

#[test]
fn a_slower_start_never_serves_more_and_all_demand_is_accounted_for() {
    for seed in seeds(40) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let day = Demand::of_day(
            (0..rng.usize(1..100))
                .map(|_| rng.f64().powi(3) * 5000.0)
                .collect(),
        )
        .unwrap();
        let headroom = rng.f64() * 0.5;
        let unserved = [0.0, 60.0, 600.0, 7200.0].map(|start_up| {
            let fleet = Fleet::of(
                Strategy::Scaling,
                &NODE,
                &day,
                &policy(headroom, start_up, 300.0),
            )
            .unwrap();
            assert_near(
                fleet.point.load.rate.unwrap() + fleet.unserved * day.mean(),
                day.mean(),
                1e-9,
            );
            fleet.unserved
        });
        assert!(
            unserved[0] == 0.0 && unserved.is_sorted(),
            "seed {seed}: {unserved:?}"
        );
    }
}

#[test]
fn a_file_of_hours_is_a_typical_day() {
    for file in [
        "hour,tokens_per_second\n0,400\n12,80\n",
        "time,tokens/s\n00:00,400\n12:00,80\n",
    ] {
        let demand = Demand::of_log(&tokens(file, None).unwrap());
        assert!(
            demand.repeats && demand.rates == [400.0, 80.0],
            "{:?}",
            demand.rates
        );
    }
    let uneven = Demand::of_log(
        &tokens("hour,tokens_per_second\n0,10\n7,5000\n8,10\n20,10\n", None).unwrap(),
    );
    assert_eq!((uneven.peak(), uneven.duration().0), (5000.0, 86_400.0));
}

#[test]
fn settings_are_ranked_by_energy_within_the_limit_and_on_the_traffic() {
    let file = "Batch;Power (kW);Tokens/s;p99 latency (ms)\n1;1,2;100;20\n16;2,0;900;80\n64;3,9;2000;200\n256;4,0;2500;900\n512;4,0;2600;\n";
    let ranked = |limit: Option<f64>, demand: Option<&Demand>| {
        let (all, policy) = (
            settings::read(file.as_bytes(), None, None).unwrap(),
            policy(0.0, 0.0, 0.0),
        );
        let ranked = settings::rank(
            all,
            limit.map(Seconds),
            Some(Watts(1000.0)),
            demand.map(|demand| (demand, &policy)),
        );
        Vec::from_iter(
            ranked
                .unwrap()
                .into_iter()
                .filter(|ranked| ranked.is_fast_enough)
                .map(|ranked| ranked.setting.name),
        )
        .join(", ")
    };
    assert!(ranked(None, None).starts_with("batch 512, batch 256"));
    assert_eq!(ranked(Some(0.2), None), "batch 64, batch 16, batch 1");
    assert_eq!(
        ranked(Some(0.2), Demand::of_day(vec![500.0]).as_ref()),
        "batch 16, batch 64, batch 1"
    );

    let refusal = |file: &str| {
        settings::read(file.as_bytes(), None, None)
            .err()
            .unwrap()
            .to_string()
    };
    assert!(
        refusal("batch,watts,tokens_per_second,latency\n1,500,10,20\n")
            .contains("line 2: \"20\" under \"latency\" has no unit")
    );
    assert!(refusal("batch,watts,tokens_per_second\n1,500,0\n").contains("above 0"));
    assert!(
        refusal("batch,watts,tps,ttft_ms,tpot_ms\n1,500,10,2,3\n")
            .contains("could each be the latency")
    );
}

/// A day of each model's counter, read every minute. `tokens` gives a minute's, or `None` for no reading.
fn history(models: &[&str], tokens_in: impl Fn(&str, u32) -> Option<u32>) -> Demand {
    let mut file = "timestamp,model,output_tokens\n".to_owned();
    for model in models {
        let mut total = 0;
        for (minute, more) in
            (0..=1440).filter_map(|minute| Some((minute, tokens_in(model, minute)?)))
        {
            file += &format!("{},{model},{total}\n", 1_772_409_600 + minute * 60);
            total += more;
        }
    }
    Demand::of_log(&tokens(&file, None).unwrap())
}

#[test]
fn a_node_serves_one_model() {
    // Together they would fit on one node.
    let demand = history(&["a", "b", "c"], |_, _| Some(20 * 60));
    let fleet = |strategy| Fleet::of(strategy, &NODE, &demand, &policy(0.2, 0.0, 0.0)).unwrap();
    for strategy in [Strategy::Peak, Strategy::Headroom, Strategy::Scaling] {
        assert_eq!(fleet(strategy).nodes, [3, 3]);
    }
    assert_near(fleet(Strategy::Present(2)).unserved, 1.0 / 3.0, 1e-9);
    assert!(fleet(Strategy::Present(3)).is_enough());
}

#[test]
fn a_model_that_replaces_another_takes_its_nodes() {
    let demand = history(&["old", "new"], |model, minute| {
        ((model == "old") == (minute < 720)).then_some(150 * 60)
    });
    for strategy in [Strategy::Peak, Strategy::Scaling] {
        let fleet = Fleet::of(strategy, &NODE, &demand, &policy(0.0, 0.0, 0.0)).unwrap();
        assert!(
            fleet.nodes[1] == 2 && fleet.is_enough(),
            "{:?}",
            fleet.nodes
        );
    }
}

#[test]
fn health_probes_keep_no_node_up() {
    let to_zero = Policy {
        fewest_nodes: 0,
        ..policy(0.2, 0.0, 0.0)
    };
    let probes: [fn(u32) -> u32; 3] = [
        |_| 2,
        |minute| 4 + minute % 2 * 4,
        |minute| u32::from(minute % 5 == 0) * 16,
    ];
    for probe in probes {
        let demand = history(&["a"], |_, minute| {
            Some(if minute < 360 { 3000 } else { probe(minute) })
        });
        assert_near(
            Fleet::of(Strategy::Scaling, &NODE, &demand, &to_zero)
                .unwrap()
                .point
                .rented,
            0.25,
            1e-9,
        );
        assert_eq!(
            demand.probe_tokens,
            f64::from((360..1440).map(probe).sum::<u32>())
        );
    }
}

#[test]
fn sparse_short_requests_are_demand() {
    for seed in seeds(100) {
        // Answers of many lengths in every minute, and answers of one token at random times.
        let draw =
            |minute: u32| fastrand::Rng::with_seed(seed << 32 | u64::from(minute)).u32(1..30);
        assert_eq!(
            history(&["a"], |_, minute| Some(draw(minute))).probe_tokens,
            0.0
        );
        assert_eq!(
            history(&["a"], |_, minute| Some((draw(minute) < 8).into())).probe_tokens,
            0.0
        );
    }
}
