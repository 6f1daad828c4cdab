//! Each case with its tolerances. `--nocapture` prints the worst errors.

use std::ops::Range;

use wattchdog_energy::audit::Source;
use wattchdog_sim::power::{Background, FLOOR_W, HOUR, Scenario, Timer};

use crate::{audit, seeds, summary};

/// Percent of the period, of the excess, and of the energy of one event.
type Limits = [f64; 3];

const PLAIN: Limits = [0.05, 5.0, 5.0];

/// What stopping a timer saves: the mean power with it, less that without.
fn true_excess(scenario: &Scenario, which: usize) -> f64 {
    let (timer, events) = (&scenario.timers[which], scenario.events());
    let free_share = |card: usize| {
        let others = scenario
            .timers
            .iter()
            .enumerate()
            .filter(|(at, other)| *at != which && other.cards.contains(&card));
        let free: f64 = others
            .map(|(_, other)| 1.0 - other.hot / other.period)
            .product();
        free * if card < scenario.working {
            1.0 - scenario.traffic
        } else {
            1.0
        }
    };
    assert!(!events.pulses[which].is_empty());
    timer.cards.clone().map(free_share).sum::<f64>() * timer.watts * timer.hot / timer.period
}

#[track_caller]
fn check(name: &str, limits: Limits, scenario: impl Fn(u64) -> Scenario) {
    let failures = failures(name, limits, seeds(3), scenario);
    assert!(
        failures.is_empty(),
        "{name}:\n{}",
        failures[..failures.len().min(6)].join("\n")
    );
}

/// For a hard case, in which a few seeds would prove little: at most 2 in 100 may fail.
#[track_caller]
fn check_rate(name: &str, limits: Limits, scenario: impl Fn(u64) -> Scenario) {
    let seeds = 0..seeds(100).end.max(100);
    let failures = failures(name, limits, seeds.clone(), scenario);
    println!("{name}: {} failures in {} seeds", failures.len(), seeds.end);
    assert!(
        failures.len() as u64 * 100 <= 2 * seeds.end,
        "{name}:\n{}",
        failures.join("\n")
    );
}

fn failures(
    name: &str,
    limits: Limits,
    seeds: Range<u64>,
    scenario: impl Fn(u64) -> Scenario,
) -> Vec<String> {
    let (mut worst, mut failures) = ([0.0_f64; 5], Vec::new());
    for seed in seeds {
        let scenario = scenario(seed);
        let (audit, events) = (audit(&scenario), scenario.events());
        let mut fail =
            |what: &str| failures.push(format!("seed {seed}: {what}: {}", summary(&audit)));
        let off = |found: f64, truth: f64| (found / truth - 1.0).abs() * 100.0;
        for (which, (timer, pulses)) in scenario.timers.iter().zip(&events.pulses).enumerate() {
            let period = (pulses[pulses.len() - 1] - pulses[0]) / (pulses.len() - 1) as f64;
            let Some(source) = audit
                .sources
                .iter()
                .find(|source| off(source.period.0, period) < 0.6)
            else {
                fail(&format!("no source at {period}"));
                continue;
            };
            let errors = [
                off(source.period.0, period),
                off(source.excess.0, true_excess(&scenario, which)),
                off(
                    source.event.0,
                    timer.watts * timer.hot * timer.cards.len() as f64,
                ),
                (source.hot.0 - timer.hot).abs(),
                off(audit.floor().0, FLOOR_W * scenario.cards as f64)
                    * f64::from(scenario.background == Background::Flat),
            ];
            if errors
                .iter()
                .zip(limits.into_iter().chain([3.0, 4.0]))
                .any(|(error, limit)| *error > limit)
            {
                fail(&format!("off by {errors:.3?}"));
            }
            if !source
                .members
                .iter()
                .map(|member| member.device)
                .eq(timer.cards.clone())
            {
                fail("wrong cards");
            }
            worst = std::array::from_fn(|at| worst[at].max(errors[at]));
        }
        if audit.sources.len() + audit.work.len() > scenario.timers.len() {
            fail("a ghost");
        }
    }
    let [period, excess, event, hot, floor] = worst;
    println!(
        "{name}: period {period:.4}%, excess {excess:.1}%, event {event:.1}%, hot {hot:.1} s, floor {floor:.1}%"
    );
    failures
}

#[test]
fn a_ping_is_measured_at_any_usual_scrape_interval() {
    for (interval, hours) in [
        (1.0, 6.0),
        (5.0, 31.0),
        (15.0, 31.0),
        (30.0, 31.0),
        (15.0, 6.0),
        (30.0, 6.0),
    ] {
        let scenario = |seed| Scenario {
            length: hours * HOUR,
            ..Scenario::pinged(seed, interval)
        };
        check(
            &format!("every {interval} s for {hours} h"),
            PLAIN,
            scenario,
        );
    }
}

#[test]
fn hosts_may_be_scraped_at_their_own_moments_and_without_jitter() {
    for interval in [15.0, 30.0] {
        let scenario = |seed| Scenario {
            cards_a_host: 4,
            jitter: 0.0,
            ..Scenario::pinged(seed, interval)
        };
        check(&format!("hosts every {interval} s"), PLAIN, scenario);
    }
}

#[test]
fn fifteen_cycles_are_enough() {
    for (interval, cycles) in [(1.0, 15.0), (5.0, 30.0), (15.0, 60.0)] {
        let scenario = |seed| Scenario {
            length: cycles * 60.78,
            traffic: 0.0,
            ..Scenario::pinged(seed, interval)
        };
        check(
            &format!("{cycles} cycles every {interval} s"),
            [0.2, 10.0, 15.0],
            scenario,
        );
    }
}

#[test]
fn a_short_rare_pulse_gives_its_period_and_not_a_harmonic() {
    for (period, interval) in [(601.0, 15.0), (1801.0, 5.0), (1801.0, 15.0)] {
        let scenario = |seed| Scenario {
            timers: vec![Timer::every(period)],
            ..Scenario::pinged(seed, interval)
        };
        check(
            &format!("{period} s every {interval} s"),
            [0.05, 15.0, 15.0],
            scenario,
        );
    }
}

#[test]
fn two_sources_on_shared_cards_are_told_apart() {
    for (period, cards) in [(293.0, 8..20), (97.3, 0..16), (60.2, 4..12)] {
        let timers = vec![
            Timer::every(60.78),
            Timer {
                cards,
                ..Timer::every(period)
            },
        ];
        let scenario = |seed| Scenario {
            timers: timers.clone(),
            ..Scenario::pinged(seed, 15.0)
        };
        check(&format!("with {period} s"), [0.05, 10.0, 20.0], scenario);
    }
}

#[test]
fn a_sleep_loop_is_followed_as_it_drifts() {
    for (period, spread, interval) in [
        (60.78, 0.3, 15.0),
        (60.78, 2.0, 15.0),
        (60.78, 5.0, 15.0),
        (60.78, 5.0, 5.0),
        (601.0, 3.0, 15.0),
    ] {
        let timers = vec![Timer {
            spread,
            ..Timer::every(period)
        }];
        let scenario = |seed| Scenario {
            timers: timers.clone(),
            ..Scenario::pinged(seed, interval)
        };
        check(
            &format!("{period} s, spread {spread} s, every {interval} s"),
            [0.3, 15.0, 15.0],
            scenario,
        );
    }
}

#[test]
fn real_traffic_does_not_hide_a_ping() {
    for request_length in [15.0, 120.0] {
        let scenario = |seed| Scenario {
            traffic: 0.3,
            request_length,
            ..Scenario::pinged(seed, 15.0)
        };
        check(
            &format!("30% traffic in {request_length} s requests"),
            [0.05, 30.0, 30.0],
            scenario,
        );
    }
}

#[test]
fn an_exporter_that_repeats_its_values_adds_no_source() {
    for interval in [5.0, 15.0] {
        check(&format!("held 30 s, every {interval} s"), PLAIN, |seed| {
            Scenario {
                refresh: Some(30.0),
                ..Scenario::pinged(seed, interval)
            }
        });
    }
}

#[test]
fn a_floor_that_moves_does_not_change_the_answer() {
    for background in [
        Background::Daily,
        Background::Shifts,
        Background::Step,
        Background::RandomWalk,
        Background::RedNoise,
    ] {
        for period in [60.78, 601.0] {
            let scenario = |seed| Scenario {
                background,
                timers: vec![Timer::every(period)],
                ..Scenario::pinged(seed, 15.0)
            };
            check(
                &format!("{period} s on {background:?}"),
                [0.05, 15.0, 20.0],
                scenario,
            );
        }
    }
}

/// Where the cards stay at over twice their floor, a pulse without utilisation is listed as periodic work.
#[test]
fn a_floor_that_wanders_further_than_the_pulse_does_not_hide_it() {
    let (mut found, mut as_waste) = (0, 0);
    for seed in 0..100 {
        let scenario = Scenario {
            background: Background::RandomWalk,
            ..Scenario::pinged(seed, 15.0)
        };
        let audit = audit(&scenario);
        let is_the_ping = |source: &Source| {
            (source.period.0 / 60.78 - 1.0).abs() < 0.0005
                && (source.excess.0 / true_excess(&scenario, 0) - 1.0).abs() < 0.05
                && source.members.len() == 16
        };
        found += u32::from(audit.sources.iter().chain(&audit.work).any(is_the_ping));
        as_waste += u32::from(audit.sources.iter().any(is_the_ping));
    }
    println!("on a random walk: found in {found} of 100 seeds, and as waste in {as_waste}");
    assert!(found >= 98 && as_waste >= 93);
}

#[test]
fn the_rhythm_of_the_day_does_not_hide_an_hourly_timer() {
    let timers = vec![Timer {
        hot: 120.0,
        cards: 0..2,
        ..Timer::every(HOUR)
    }];
    let busy = Scenario {
        length: 14.0 * 24.0 * HOUR,
        cards: 3,
        working: 2,
        timers,
        ..Scenario::pinged(0, 13.0)
    };
    check_rate("hourly, for two weeks", [0.05, 15.0, 15.0], |seed| {
        Scenario {
            seed,
            background: Background::Daily,
            ..busy.clone()
        }
    });
}
