//! The audit, on generated traces whose sources are known. `WATTCHDOG_SEEDS` sets how many of each.

mod accuracy;
mod judging;
mod naming;
mod nothing;

use std::ops::Range;

use wattchdog_energy::audit::Audit;
use wattchdog_sim::power::Scenario;

fn seeds(usual: u64) -> Range<u64> {
    0..std::env::var("WATTCHDOG_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn audit(scenario: &Scenario) -> Audit {
    Audit::of(&scenario.trace().devices)
}

fn summary(audit: &Audit) -> String {
    let sources = audit.sources.iter().chain(&audit.work).map(|source| {
        format!(
            "{:?} {:.3} s, hot {}, {} on {} cards, drift {:?}, {} spells, {} pulses",
            source.nature,
            source.period.0,
            source.hot,
            source.excess,
            source.members.len(),
            source.drift,
            source.spells.len(),
            source.pulses
        )
    });
    sources.collect::<Vec<_>>().join("; ")
}
