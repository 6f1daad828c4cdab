//! Cards that look slow or hot in a fleet's telemetry.

use wattchdog_health::suspects::{Window, find};

/// An hour of 6 hosts with 8 cards. Slots 4 to 7 are hotter by design. `change` gets the card's number.
fn suspects(change: impl Fn(usize, &mut Window)) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut windows = Vec::new();
    for time in 0..6 {
        for card in 0..48 {
            let mut window = Window {
                time,
                uuid: crate::uuid(card).try_into().unwrap(),
                model: "H100".into(),
                host: format!("host{}", card / 8),
                slot: (card % 8).to_string(),
                job: String::new(),
                sm_clock_mhz: Some(1700.0 + 30.0 * random.f64()),
                temperature_c: Some(if card % 8 < 4 { 55.0 } else { 69.0 } + 3.0 * random.f64()),
                power_w: Some(680.0),
            };
            change(card, &mut window);
            windows.push(window);
        }
    }
    find(&windows)
        .iter()
        .map(|suspect| format!("{} {}", suspect.rule, &suspect.uuid.as_str()[38..]))
        .collect()
}

#[test]
fn a_low_clock_counts_only_if_it_lasts() {
    let low_in = |count| {
        suspects(|card, window| {
            window.sm_clock_mhz = if card == 11 && window.time < count {
                Some(1400.0)
            } else {
                window.sm_clock_mhz
            }
        })
    };
    assert_eq!(low_in(6), ["telemetry.clock 11"]);
    assert_eq!(low_in(4), ["telemetry.clock 11"]);
    assert!(low_in(3).is_empty() && low_in(0).is_empty());
}

#[test]
fn a_heavier_job_and_another_model_are_no_suspects() {
    let heavier = |card, window: &mut Window| {
        if (8..12).contains(&card) {
            window.job = "heavy".into();
            window.sm_clock_mhz = Some(1400.0);
        } else if card == 20 {
            window.model = "L4".into();
            window.sm_clock_mhz = Some(1000.0);
        }
    };
    assert!(suspects(heavier).is_empty());
}

#[test]
fn a_card_that_is_alone_in_its_job_is_held_against_the_fleet() {
    let alone = |card: usize, window: &mut Window| {
        window.job = card.to_string();
        window.sm_clock_mhz = if card == 30 {
            Some(1400.0)
        } else {
            window.sm_clock_mhz
        };
    };
    assert_eq!(suspects(alone), ["telemetry.clock 30"]);
}

#[test]
fn heat_is_judged_by_the_slot_and_at_like_power() {
    let hot = |watts| {
        suspects(|card, window| {
            if card == 9 {
                window.temperature_c = Some(70.0);
                window.power_w = Some(watts);
            }
        })
    };
    assert_eq!(hot(680.0), ["telemetry.heat 09"]);
    assert!(hot(800.0).is_empty());
}
