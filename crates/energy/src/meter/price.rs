//! What one of our own probes costs: the energy above the level that the cards were resting at.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::stats;
use crate::trace::{Device, Level, Samples};

/// Readings may be further apart than a pulse is long, so a few probes can all be measured low.
const FEWEST: usize = 8;
/// Cards count as idle up to this far above their floor.
const IDLE: f64 = 1.15;

/// A hundredth of a watt-hour.
const NEGLIGIBLE: f64 = 36.0;

/// In joules, with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Price {
    pub joules: f64,
    pub low_joules: f64,
    pub high_joules: f64,
    /// Those that met idle cards.
    pub probes: usize,
}

impl Price {
    pub fn is_about_zero(&self) -> bool {
        self.low_joules <= 0.0 || self.high_joules < NEGLIGIBLE
    }
}

/// One device around one probe, in watts and joules.
#[derive(Clone, Copy, Default)]
struct Pulse {
    before: f64,
    after: f64,
    energy: f64,
    /// What one reading at its peak counts for.
    step: f64,
}

/// `None` if the readings have a gap there.
fn pulse(readings: &[(i64, f32)], longest_step: i64, at: i64, window: i64) -> Option<Pulse> {
    let within = |span: Range<i64>| {
        readings.partition_point(|reading| reading.0 < span.start)
            ..readings.partition_point(|reading| reading.0 < span.end)
    };
    let mean = |span: Range<i64>| {
        stats::mean(
            readings[within(span)]
                .iter()
                .map(|reading| f64::from(reading.1)),
        )
    };
    let (before, after) = (mean(at - window..at)?, mean(at + window..at + 2 * window)?);
    let mut pulse = Pulse {
        before,
        after,
        ..Pulse::default()
    };
    let inside = within(at..at + window);
    for pair in readings.get(inside.start..=inside.end)?.windows(2) {
        let length =
            Some(pair[1].0 - pair[0].0).filter(|length| *length <= longest_step.min(window))?;
        // Each stands for the time to the next. Over probes that fall anywhere between readings, that is exact.
        let energy = (f64::from(pair[0].1) - (before + after) / 2.0) * length as f64 / 1e6;
        (pulse.energy, pulse.step) = (pulse.energy + energy, pulse.step.max(energy));
    }
    Some(pulse).filter(|_| !inside.is_empty())
}

fn pulses(power: &Samples, probes: &[i64], window: i64) -> Vec<Option<Pulse>> {
    let (readings, longest_step) = (Vec::from_iter(power.iter()), power.longest_step());
    probes
        .iter()
        .map(|at| pulse(&readings, longest_step, *at, window))
        .collect()
}

/// `probes` are in order, and like `window` in microseconds. The cards must rest for a window before a
/// probe, and for the second window after it. The error says what is missing.
pub fn price(devices: &[Device], probes: &[i64], window: i64) -> Result<Price, String> {
    let is_alone = |place: &usize| {
        let others = [place.checked_sub(1), Some(place + 1)]
            .into_iter()
            .filter_map(|at| probes.get(at?));
        others
            .into_iter()
            .all(|other| (other - probes[*place]).abs() >= 2 * window)
    };
    let alone = Vec::from_iter(
        (0..probes.len())
            .filter(is_alone)
            .map(|place| probes[place]),
    );
    let mut totals = vec![Some(Pulse::default()); alone.len()];
    for device in devices {
        for (total, pulse_totals) in totals.iter_mut().zip(pulses(&device.power, &alone, window)) {
            *total = total.zip(pulse_totals).map(|(a, b)| Pulse {
                before: a.before + b.before,
                after: a.after + b.after,
                energy: a.energy + b.energy,
                step: a.step + b.step,
            });
        }
    }
    let floor: f64 = devices
        .iter()
        .map(|device| Level::of(device, 4000).floor.0)
        .sum();
    let measured = Vec::from_iter(totals.into_iter().flatten());
    let idle = Vec::from_iter(
        measured
            .iter()
            .filter(|pulse| pulse.before.max(pulse.after) <= IDLE * floor),
    );
    // Someone's request in the same window costs far more than ours.
    let usual = stats::quantile(
        &mut Vec::from_iter(idle.iter().map(|pulse| pulse.energy)),
        0.75,
    )
    .unwrap_or(0.0);
    let most = 3.0 * usual.max(0.0) + (IDLE - 1.0) * floor * window as f64 / 1e6;
    let idle = Vec::from_iter(idle.into_iter().filter(|pulse| pulse.energy <= most));
    let energies = Vec::from_iter(idle.iter().map(|pulse| pulse.energy));
    let Some(mut estimate) = stats::Estimate::of(&energies).filter(|_| idle.len() >= FEWEST) else {
        let (all, read, idle) = (probes.len(), measured.len(), idle.len());
        return Err(format!(
            "A probe has no price yet. Measuring its energy takes {FEWEST} probes on idle GPUs, and there were {idle} (probes: {all}; alone, with readings around them: {read})."
        ));
    };
    // Rounding to whole readings scatters the results, even where these happen to agree.
    let step = stats::median(idle.iter().map(|pulse| pulse.step)).unwrap_or(0.0);
    estimate.deviation = estimate.deviation.max(step / 12_f64.sqrt());
    let (joules, margin) = (estimate.mean.max(0.0), estimate.margin(0.025));
    Ok(Price {
        joules,
        low_joules: (joules - margin).max(0.0),
        high_joules: joules + margin,
        probes: idle.len(),
    })
}
