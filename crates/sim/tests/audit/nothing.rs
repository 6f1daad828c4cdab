//! Traces that have no source.

use wattchdog_sim::power::{Background, HOUR, Scenario};

use crate::{audit, seeds, summary};

#[test]
fn noise_traffic_days_steps_and_walks_give_no_source() {
    use Background::*;
    let kinds = [
        (Flat, 0.0),
        (Flat, 0.02),
        (Flat, 0.3),
        (Daily, 0.1),
        (Shifts, 0.0),
        (Step, 0.0),
        (RandomWalk, 0.0),
        (RedNoise, 0.0),
    ];
    let paces = [
        (1.0, 1.0),
        (5.0, 6.0),
        (15.0, 31.0),
        (30.0, 6.0),
        (15.0, 0.5),
        (60.0, 120.0),
        (120.0, 400.0),
    ];
    let seeds = seeds(224);
    let monitor_conditions = Vec::from_iter(seeds.clone().filter_map(|seed| {
        let ((background, traffic), (interval, hours)) = (
            kinds[seed as usize % kinds.len()],
            paces[seed as usize % paces.len()],
        );
        let scenario = Scenario {
            length: hours * HOUR,
            cards: 6,
            working: 4,
            cards_a_host: [6, 2, 1][seed as usize % 3],
            timers: Vec::new(),
            traffic,
            request_length: [15.0, 60.0, 5.0, 300.0, 20.0][seed as usize % 5],
            background,
            ..Scenario::pinged(seed, interval)
        };
        Some(summary(&audit(&scenario)))
            .filter(|found| !found.is_empty())
            .map(|found| format!("seed {seed}, {background:?}: {found}"))
    }));
    println!(
        "{} of {} traces without a source gave one",
        monitor_conditions.len(),
        seeds.end
    );
    assert!(
        monitor_conditions.len() as u64 * 100 <= seeds.end,
        "{monitor_conditions:#?}"
    );
}
