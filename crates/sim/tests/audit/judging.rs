//! What the audit makes of a beat once it has found one.

use wattchdog_energy::audit::{Audit, Change, Nature, Suspect};
use wattchdog_energy::units::Seconds;
use wattchdog_sim::power::{Background, HOUR, START, Scenario, Timer};

use crate::{audit, seeds, summary};

fn with_timer(timer: Timer) -> Scenario {
    Scenario {
        length: 6.0 * HOUR,
        timers: vec![timer],
        ..Scenario::pinged(1, 5.0)
    }
}

#[test]
fn a_ping_is_hot_a_third_of_the_time_and_computes_for_a_hundredth() {
    let audit = audit(&Scenario {
        with_utilisation: true,
        traffic: 0.0,
        ..with_timer(Timer::every(60.78))
    });
    let source = &audit.sources[0];
    assert_eq!(
        [source.duty(), source.compute.unwrap().duty].map(|duty| (duty * 100.0).round()),
        [33.0, 1.0]
    );
    assert_eq!(audit.flat, Vec::from_iter(16..22));
    assert!(audit.unexplained().0 < 3.0 && source.alias.is_none() && source.spells.is_empty());
    let what_if =
        [5.0, 300.0, 600.0, 1800.0].map(|every| source.at_interval(Seconds(every)).0.round());
    assert!(
        (what_if[0] - 659.0).abs() < 10.0 && what_if[1..] == [44.0, 22.0, 7.0],
        "{what_if:?}"
    );
}

#[test]
fn periodic_work_is_not_waste() {
    let batch = Scenario {
        with_utilisation: true,
        ..with_timer(Timer {
            computing: 19.0,
            ..Timer::every(60.78)
        })
    };
    let checkpoints = with_timer(Timer {
        hot: 130.0,
        watts: 600.0,
        ..Timer::every(142.0)
    });
    let ripple = with_timer(Timer {
        hot: 90.0,
        watts: 3.5,
        ..Timer::every(142.0)
    });
    for (scenario, nature) in [
        (batch, Nature::Computing),
        (checkpoints, Nature::Dips),
        (ripple, Nature::Dips),
    ] {
        let audit = audit(&Scenario {
            traffic: 0.0,
            noise_w: 0.1,
            ..scenario
        });
        assert!(
            audit.sources.is_empty() && audit.work[0].nature == nature,
            "{}",
            summary(&audit)
        );
    }
}

#[test]
fn coarse_readings_give_the_right_watts_and_offer_the_alias() {
    let audit = audit(&Scenario {
        jitter: 0.0,
        ..Scenario::pinged(1, 60.0)
    });
    let source = &audit.sources[0];
    assert!(
        (source.alias.unwrap().0 - 60.78).abs() < 0.03,
        "{:?}",
        source.alias
    );
    assert!(
        (source.excess.0 / 217.0 - 1.0).abs() < 0.1,
        "{}",
        summary(&audit)
    );
}

#[test]
fn a_suspect_is_bounded_from_above_whether_or_not_it_is_guilty() {
    let at_most = |scenario: &Scenario| {
        let devices = scenario.trace().devices;
        Suspect::of_period(Seconds(121.0), &devices, &Audit::of(&devices))
            .at_most
            .unwrap()
            .0
    };
    for seed in seeds(3) {
        let innocent = Scenario {
            seed,
            ..with_timer(Timer::every(60.78))
        };
        assert!(at_most(&innocent) < 8.0, "{}", at_most(&innocent));
        for (hot, watts) in [(20.0, 1.5), (3.0, 100.0)] {
            let mut guilty = innocent.clone();
            guilty.timers.push(Timer {
                hot,
                watts,
                cards: 16..22,
                ..Timer::every(121.0)
            });
            let cost = 6.0 * watts * hot / 121.0;
            assert!(
                (cost..cost + 12.0).contains(&at_most(&guilty)),
                "{} for {cost}",
                at_most(&guilty)
            );
        }
    }
}

#[test]
fn a_fix_shows_as_a_saving_and_a_source_that_is_gone() {
    let trace = Scenario {
        traffic: 0.0,
        ..with_timer(Timer {
            during: 0.0..4.0 * HOUR,
            ..Timer::every(60.78)
        })
    }
    .trace();
    let change = Change::at(((START + 4.0 * HOUR) * 1e6) as i64, &trace).unwrap();
    assert!(
        (change.saving().0 - 217.0).abs() < 6.0 && change.margin.unwrap().0 < 20.0,
        "{}",
        change.saving()
    );
    assert!(matches!(change.sources()[..], [(Some(_), None)]));

    let whole = Audit::of(&trace.devices);
    let source = &whole.sources[0];
    assert!(
        (source.excess.0 - 217.0).abs() < 8.0 && (source.active_share - 0.67).abs() < 0.02,
        "{}",
        summary(&whole)
    );
}

#[test]
fn any_trace_gives_figures_that_add_up() {
    use Background::*;
    for seed in seeds(150) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut between = |low: f64, high: f64| low * (high / low).powf(rng.f64());
        let interval = between(0.1, 120.0);
        let timers = Vec::from_iter((0..seed % 4).map(|_| {
            let period = interval * between(0.7, 100.0);
            let (hot, spread) = (period * between(0.02, 1.0), period * between(1e-5, 0.2));
            let during = 0.0..period * between(10.0, 1e4);
            Timer {
                hot,
                spread,
                during,
                watts: between(2.0, 600.0),
                cards: 0..2,
                ..Timer::every(period)
            }
        }));
        let audit = audit(&Scenario {
            length: interval * between(5.0, 5000.0),
            cards: 3,
            working: 2,
            cards_a_host: 1 + seed as usize % 3,
            timers,
            traffic: between(1e-4, 0.6),
            request_length: interval * between(0.5, 30.0),
            background: [Flat, Daily, Shifts, Step, RandomWalk, RedNoise, Flat][seed as usize % 7],
            ..Scenario::pinged(seed, interval)
        });
        assert!(
            audit.floor() <= audit.mean() && audit.coverage() <= 1.0,
            "seed {seed}"
        );
        for source in &audit.sources {
            let is_sound =
                source.hot <= source.period && source.excess.0 > 0.0 && source.event.0.is_finite();
            assert!(
                is_sound && source.excess * source.active_share <= audit.mean(),
                "seed {seed}: {}",
                summary(&audit)
            );
        }
    }
}

#[test]
fn a_ping_is_found_on_cards_that_spend_much_of_the_day_at_another_level() {
    // The watts above idle before a share of the day, and after it, when the ping begins.
    for (share, before, after) in [(0.4, 500.0, 0.0), (0.8, 500.0, 0.0), (0.5, 0.0, 50.0)] {
        let (mut csv, mut rng) = (
            String::from("timestamp,device,watts\n"),
            fastrand::Rng::with_seed(1),
        );
        for card in 0..8 {
            for time in (0..5760).map(|poll| f64::from(poll * 15 + card)) {
                let (level, pings) = if time < share * 24.0 * HOUR {
                    (before, false)
                } else {
                    (after, true)
                };
                let pulse = 80.0 * f64::from(pings && time % 60.78 < 20.0);
                let watts = 78.0
                    + pulse
                    + level * (0.9 + 0.2 * f64::from(level > 100.0) * rng.f64())
                    + rng.f64();
                csv += &format!("{},gpu{card},{watts:.1}\n", START + time);
            }
        }
        let audit = Audit::of(&wattchdog_sim::power::read_back(csv.as_bytes()).devices);
        let [source] = &audit.sources[..] else {
            panic!("{share}: {}", summary(&audit))
        };
        let saved = source.excess.0 * source.active_share / (210.6 * (1.0 - share));
        let is_right = (source.period.0 - 60.78).abs() < 0.03 && source.members.len() == 8;
        assert!(
            is_right && (0.85..1.05).contains(&saved),
            "{share}: {}",
            summary(&audit)
        );
    }
}

#[test]
fn a_ping_that_hardly_lets_the_cards_cool_is_still_waste() {
    let audit = audit(&with_timer(Timer {
        hot: 24.0,
        ..Timer::every(30.4)
    }));
    assert!(
        audit.sources.len() == 1 && audit.work.is_empty(),
        "{}",
        summary(&audit)
    );
}
