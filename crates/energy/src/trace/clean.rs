//! Drops what cannot be a reading, puts the rest in order, and counts what it did.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::counter::Counter;
use super::{Allocation, Counts, Refusal, Samples, per_row};
use crate::read::vocabulary::Words;
use crate::read::{Options, Quantity, Scope, Series, Values, is_card, metrics};
use crate::{Fault, stats};
use wattchdog_text::display::figure;

/// A whole data centre, in watts.
const MOST_POWER: f64 = 1e9;
/// In MiB. DCGM's blank for a 32-bit field is above it.
const MOST_MEMORY: f64 = 1e8;
/// DCGM writes this and larger numbers for "blank".
const BLANK: f64 = 140_737_488_355_328.0;
/// No card draws this many watts. Only above it is a reading compared with its neighbours.
const BEYOND_A_CARD: f64 = 5000.0;
/// No card usually draws this many watts, and a small one idles at as many milliwatts.
const IMPLAUSIBLE_FOR_A_CARD: f64 = 3000.0;

pub struct File {
    pub name: String,
    pub series: Vec<Clean>,
}

pub struct Clean {
    pub series: Series,
    pub counts: Counts,
}

pub fn file(
    name: String,
    mut all: Vec<Series>,
    options: &Options,
    notes: &mut Vec<String>,
) -> Result<File, Refusal> {
    let is_draw = |series: &Series| series.meaning.quantity.is_draw();
    // A page of metrics has many that sound like power. Where one is known, the rest are not needed.
    if all.iter().any(|series| {
        is_draw(series) && series.meaning.rank < metrics::GUESSED && series.has_readings()
    }) {
        all.retain(|series| !is_draw(series) || series.meaning.rank < metrics::GUESSED);
    }
    let has_gauge = all
        .iter()
        .any(|series| series.meaning.quantity == Quantity::Power && series.has_readings());
    all.retain(|series| {
        !(has_gauge
            && series.meaning.quantity == Quantity::Energy
            && series.meaning.scale.is_none())
    });
    settle_units(&mut all, notes).map_err(|fault| (name.clone(), fault))?;
    if options.unit.is_none()
        && let Some(fault) = all
            .par_iter()
            .find_map_first(|series| refuse_if_implausible(series).err())
    {
        return Err((name, fault));
    }
    per_row::accumulate(&mut all);

    if all
        .iter()
        .any(|series| is_draw(series) && runs_over_itself(series))
    {
        let note = "its times run back over a range that it already covers. If it is several hosts' logs one after the other, their cards were merged and the totals are too low: give them as separate files.";
        notes.push(format!("{name}: {note}"));
    }

    // Several series of one device are its MIG slices, or it under the names of the pods that used it.
    let mut by_device = BTreeMap::<_, Vec<Series>>::new();
    for series in all {
        // A known metric has one rank, whatever its exporter's version calls it.
        let rank = series.meaning.rank;
        let guessed_name = (rank >= metrics::GUESSED).then(|| series.meaning.name.to_lowercase());
        let key = (
            guessed_name,
            rank,
            series.identity.key(),
            series.identity.part.clone(),
        );
        by_device.entry(key).or_default().push(series);
    }
    let join_device = |(_, mut repeats): (_, Vec<Series>)| {
        repeats[0].allocations = Allocation::of(&repeats);
        join(repeats)
    };
    let mut series: Vec<Clean> = by_device.into_par_iter().filter_map(join_device).collect();

    let is_erratic = |clean: &Clean| {
        clean.series.meaning.quantity == Quantity::Energy
            && Counter::of(clean.series.readings()).1 * 5 > clean.counts.used.max(10)
    };
    if let Some(erratic) = series
        .extract_if(.., |clean| is_erratic(clean))
        .last()
        .filter(|_| !has_gauge)
    {
        let fault = Fault::cell(
            &erratic.series.meaning.name,
            "falls too often to be a running total of energy",
        );
        return Err((
            name,
            fault.help(
                "give power, the total so far, or a column named duration with each row's seconds",
            ),
        ));
    }
    if !series.iter().any(|clean| {
        is_draw(&clean.series)
            && clean.counts.used > u64::from(clean.series.meaning.quantity == Quantity::Energy)
    }) {
        let cause = if has_gauge {
            "every power reading in this is impossible"
        } else {
            "one reading of an energy counter gives no power"
        };
        return Err((name, Fault::new(cause)));
    }
    Ok(File { name, series })
}

/// Whether it passes through the same time more than once, with other readings.
fn runs_over_itself(series: &Series) -> bool {
    if series.times.is_ordered() {
        return false;
    }
    let mut times = Vec::from_iter(series.times.iter());
    let steps = || times.windows(2).map(|pair| pair[1] - pair[0]);
    let (forward, rewinds) = (
        steps().map(|step| step.max(0) as f64).sum::<f64>(),
        steps().filter(|step| *step < 0).count(),
    );
    times.sort_unstable();
    times.dedup();
    let is_new = times.len() * 10 > series.values.len() * 9;
    is_new
        && rewinds * 20 < times.len()
        && forward > 1.8 * (times[times.len() - 1] - times[0]) as f64
}

fn typical(series: &Series, share: f64) -> Option<f64> {
    let some = stats::spread(series.values.len(), 501).map(|at| series.values.get(at));
    stats::quantile(
        &mut some.filter(|value| *value >= 0.0).collect::<Vec<_>>(),
        share,
    )
}

/// A logger may put NVML's milliwatts under a header that says watts.
fn refuse_if_implausible(series: &Series) -> Result<(), Fault> {
    let Series {
        meaning, identity, ..
    } = series;
    let is_of_a_card = match meaning.scope {
        Scope::Card => true,
        Scope::Unnamed => is_card(&identity.label) || !identity.uuid.is_empty(),
        _ => false,
    };
    let is_a_sum = Words::of(&identity.label).scope() > Scope::Unnamed;
    if meaning.quantity != Quantity::Power
        || meaning.rank < metrics::GUESSED
        || !is_of_a_card
        || is_a_sum
    {
        return Ok(());
    }
    // Still larger numbers are no milliwatts either, and are dropped as impossible.
    let Some(watts) =
        typical(series, 0.5).filter(|watts| (IMPLAUSIBLE_FOR_A_CARD..1e7).contains(watts))
    else {
        return Ok(());
    };
    let cause = format!("is usually {} W, which no card draws", figure(watts, 1));
    Err(Fault::cell(&meaning.name, cause)
        .help("pass --unit mW if these are milliwatts, or --unit W if they are of several cards"))
}

/// For columns whose names give no unit.
fn settle_units(all: &mut [Series], notes: &mut Vec<String>) -> Result<(), Fault> {
    for series in all
        .iter_mut()
        .filter(|series| series.meaning.scale.is_none())
    {
        let name = &series.meaning.name;
        let factor = match series.meaning.quantity {
            Quantity::Energy => {
                return Err(Fault::cell(name, "is energy, and has no unit")
                    .help("pass --unit J, mJ, Wh or kWh"));
            }
            Quantity::Power => {
                let Some(size) = typical(series, 0.5).filter(|size| (1e4..1e7).contains(size))
                else {
                    continue;
                };
                // NVML counts milliwatts. Nothing that draws tens of kilowatts is polled this fast.
                if !(1..900_000).contains(&series.times.interval()) {
                    let fault = Fault::cell(
                        name,
                        format_args!(
                            "has no unit, and {} could be watts or milliwatts",
                            figure(size, 1)
                        ),
                    );
                    return Err(fault.help("pass --unit W or --unit mW"));
                }
                let note = format!(
                    "{name:?} has no unit, and was read as milliwatts; --unit gives another."
                );
                if !notes.contains(&note) {
                    notes.push(note);
                }
                1e-3
            }
            Quantity::Utilisation => {
                let values = || {
                    series
                        .readings()
                        .map(|reading| reading.1)
                        .filter(|value| !value.is_nan())
                };
                let is_share = values().all(|value| value <= 1.0)
                    && values().any(|value| value.fract() != 0.0);
                if is_share { 100.0 } else { continue }
            }
            _ => continue,
        };
        if let Values::Levels(values) = &mut series.values {
            values.iter_mut().for_each(|value| *value *= factor);
        }
    }
    Ok(())
}

/// One series from several of the same thing.
pub fn join(mut repeats: Vec<Series>) -> Option<Clean> {
    let out_of_order = repeats
        .iter()
        .filter(|series| !series.times.is_ordered())
        .map(|series| {
            series
                .times
                .iter()
                .zip(series.times.iter().skip(1))
                .filter(|(before, after)| after < before)
                .count() as u64
        });
    let mut counts = Counts {
        out_of_order: out_of_order.sum(),
        ..Counts::default()
    };
    let allocations = repeats
        .iter_mut()
        .flat_map(|series| std::mem::take(&mut series.allocations))
        .collect();
    let pauses = repeats
        .iter_mut()
        .flat_map(|series| std::mem::take(&mut series.pauses))
        .collect();
    let mut series = match repeats.len() {
        0 | 1 => repeats.pop()?,
        _ => repeats[0].with(repeats.iter().flat_map(Series::readings)),
    };

    let all_below = |values: &[f32], most: f64| {
        values.iter().fold(true, |all, value| {
            all & (*value >= 0.0) & (*value < most as f32)
        })
    };
    let is_power = matches!(
        series.meaning.quantity,
        Quantity::Power | Quantity::CpuPower
    );
    // Such readings are all possible, so their typical size need not be worked out.
    let is_like_a_card = is_power
        && matches!(&series.values, Values::Levels(values) if all_below(values, BEYOND_A_CARD));
    let most = match series.meaning.quantity {
        _ if is_like_a_card => BEYOND_A_CARD,
        Quantity::Power | Quantity::CpuPower => {
            (typical(&series, 0.9).unwrap_or(0.0) * 25.0).clamp(BEYOND_A_CARD, MOST_POWER)
        }
        Quantity::Utilisation => 100.5,
        Quantity::Memory => MOST_MEMORY,
        _ => BLANK * series.meaning.scale.unwrap_or(1.0) * 0.999,
    };
    let is_possible = |value: f64| (0.0..most).contains(&value);
    let all_possible = match &series.values {
        Values::Levels(values) => is_like_a_card || all_below(values, most),
        Values::Totals(values) => values.iter().all(|value| is_possible(*value)),
    };
    if !all_possible {
        let all = series.values.len() as u64;
        counts.missing = series
            .readings()
            .filter(|reading| reading.1.is_nan())
            .count() as u64;
        series = series.with(series.readings().filter(|reading| is_possible(reading.1)));
        counts.impossible = all - counts.missing - series.values.len() as u64;
    }
    if !series.times.is_ordered() {
        let mut readings: Vec<(i64, f64)> = series.readings().collect();
        readings.sort_by_key(|reading| reading.0);
        series = series.with(readings.chunk_by(|a, b| a.0 == b.0).map(|same| {
            let (time, first) = same[0];
            counts.repeated += same.len() as u64 - 1;
            counts.conflicting += same
                .iter()
                .filter(|other| (other.1 - first).abs() > 0.05 * first)
                .count() as u64;
            (
                time,
                same.iter().map(|reading| reading.1).sum::<f64>() / same.len() as f64,
            )
        }));
    }
    counts.used = series.values.len() as u64;
    Some(Clean {
        series: Series {
            allocations,
            pauses,
            ..series
        },
        counts,
    })
}

pub fn levels(series: Series) -> Samples {
    match series.values {
        Values::Levels(values) => Samples {
            times: series.times,
            values,
        },
        Values::Totals(_) => Counter::of(series.readings()).0.power(),
    }
}
