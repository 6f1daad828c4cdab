//! How busy each device was, from whatever was logged beside its power.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Activity;
use super::clean::{Clean, levels};
use crate::read::{Identity, Quantity};
use crate::stats;

/// The best sign of work for each device, by its key. A CPU speaks for all the cards of its host.
pub fn activities(mut others: Vec<Clean>) -> BTreeMap<String, Arc<Activity>> {
    others.retain(|clean| clean.counts.used > 1);
    others.sort_by_key(|clean| (clean.series.meaning.quantity, clean.series.meaning.rank));
    let mut found = BTreeMap::new();
    for Clean { series, .. } in others {
        let basis = series.meaning.quantity;
        let key = match basis {
            Quantity::CpuPower => {
                Identity { host: series.identity.host.clone(), ..Identity::default() }.key()
            }
            _ => series.identity.key(),
        };
        if found.contains_key(&key) {
            continue;
        }
        let mut busy = levels(series);
        let mut some: Vec<f32> = stats::spread(busy.values.len(), 2001).map(|at| busy.values[at]).collect();
        let mut level = |share| stats::quantile(&mut some, share).unwrap_or(0.0) as f32;
        let threshold = match basis {
            // A resident server is always one process, which says nothing of its work.
            Quantity::Processes
                if busy.values.iter().all(|count| *count == busy.values[0] && *count > 0.0) =>
            {
                continue;
            }
            Quantity::Processes => Some(level(0.05)),
            Quantity::CpuPower => {
                Some(level(0.05) + (level(0.2) - level(0.02)).mul_add(4.0, 3.0).max(0.1 * level(0.05)))
            }
            _ => None,
        };
        for value in &mut busy.values {
            *value = threshold.map_or(*value / 100.0, |threshold| f32::from(*value > threshold));
        }
        found.insert(key, Arc::new(Activity { basis, busy }));
    }
    found
}
