//! Who held a device, and when, from the labels that its readings came under.

use std::ops::Range;

use crate::read::{Owner, Series};

#[derive(Clone, Debug)]
pub struct Allocation {
    pub owner: Owner,
    /// In microseconds. Those of a shared card's owners overlap.
    pub spans: Vec<Range<i64>>,
}

impl Allocation {
    /// From all the series of one device. Each reading stands for the time that is nearest to it.
    pub(super) fn of(all: &[Series]) -> Vec<Self> {
        let owned = || {
            all.iter().filter(|series| {
                series.meaning.quantity.is_draw() && series.identity.owner.is_some()
            })
        };
        let Some(longest) = owned().max_by_key(|series| series.values.len()) else {
            return Vec::new();
        };
        let ordered = longest
            .with(sorted_times(longest).into_iter().map(|time| (time, 0.0)))
            .times;
        let reach = (ordered.interval() / 2).max(1);
        // A longer step has missed a poll, which may have been another owner's.
        let longest_step = ordered.slowest_pace() * 3 / 2;
        let allocation = |series: &Series| {
            let times = sorted_times(series);
            let runs = times.chunk_by(|before, after| after - before <= longest_step);
            let spans = runs
                .map(|run| run[0] - reach..run[run.len() - 1] + reach)
                .collect();
            Some(Self {
                owner: series.identity.owner.as_deref()?.clone(),
                spans,
            })
        };
        owned().filter_map(allocation).collect()
    }
}

fn sorted_times(series: &Series) -> Vec<i64> {
    let present = series.readings().filter(|(_, value)| !value.is_nan());
    let mut times = Vec::from_iter(present.map(|(time, _)| time));
    times.sort_unstable();
    times.dedup();
    times
}
