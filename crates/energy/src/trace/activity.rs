//! How busy each device was, from whatever was logged beside its power.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::clean::{Clean, levels};
use super::{Activity, Samples};
use crate::read::{Identity, Quantity, Series, Values};
use crate::stats;

const LARGEST_IF_NOT_MIB: f64 = 300.0;

/// The utilisation or the memory of a card, or of one of its MIG slices.
#[derive(Clone)]
pub(crate) struct Gauge {
    /// Empty for the whole card.
    pub slice: String,
    pub quantity: Quantity,
    /// In percent or in MiB.
    pub readings: Samples,
}

/// Each device's gauges by its key, the best first.
pub fn gauges(others: &[Clean]) -> BTreeMap<String, Vec<Gauge>> {
    let mut all = Vec::from_iter(others.iter().map(|clean| &clean.series));
    // Memory without a unit that never reaches a context's MiB is in GB, or in percent.
    all.retain(|series| {
        let is_unclear =
            series.meaning.quantity == Quantity::Memory && series.meaning.scale.is_none();
        !is_unclear
            || series
                .readings()
                .any(|(_, value)| value > LARGEST_IF_NOT_MIB)
    });
    all.sort_by_key(|series| series.meaning.rank);
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for Series {
        meaning,
        identity,
        times,
        values,
        ..
    } in all
    {
        if let (Quantity::Utilisation | Quantity::Memory, Values::Levels(values)) =
            (meaning.quantity, values)
        {
            let readings = Samples {
                times: times.clone(),
                values: values.clone(),
            };
            let gauge = Gauge {
                slice: identity.part.clone(),
                quantity: meaning.quantity,
                readings,
            };
            found.entry(identity.key()).or_default().push(gauge);
        }
    }
    found
}

/// The best sign of work for each device, by its key. A CPU speaks for all the cards of its host.
pub fn activities(mut others: Vec<Clean>) -> BTreeMap<String, Arc<Activity>> {
    others
        .retain(|clean| clean.counts.used > 1 && clean.series.meaning.quantity != Quantity::Memory);
    others.sort_by_key(|clean| (clean.series.meaning.quantity, clean.series.meaning.rank));
    let mut found = BTreeMap::new();
    for Clean { series, .. } in others {
        let basis = series.meaning.quantity;
        let key = match basis {
            Quantity::CpuPower => Identity {
                host: series.identity.host.clone(),
                ..Identity::default()
            }
            .key(),
            _ => series.identity.key(),
        };
        if found.contains_key(&key) {
            continue;
        }
        let mut busy = levels(series);
        let mut some: Vec<f32> = stats::spread(busy.values.len(), 2001)
            .map(|at| busy.values[at])
            .collect();
        let mut level = |share| stats::quantile(&mut some, share).unwrap_or(0.0) as f32;
        let threshold = match basis {
            // A resident server is always one process, which says nothing of its work.
            Quantity::Processes
                if busy
                    .values
                    .iter()
                    .all(|count| *count == busy.values[0] && *count > 0.0) =>
            {
                continue;
            }
            Quantity::Processes => Some(level(0.05)),
            Quantity::CpuPower => Some(
                level(0.05)
                    + (level(0.2) - level(0.02))
                        .mul_add(4.0, 3.0)
                        .max(0.1 * level(0.05)),
            ),
            _ => None,
        };
        for value in &mut busy.values {
            *value = threshold.map_or(*value / 100.0, |threshold| f32::from(*value > threshold));
        }
        found.insert(key, Arc::new(Activity { basis, busy }));
    }
    found
}
