//! All the devices' power through time.

use std::ops::Range;

use rayon::prelude::*;

use crate::stats::Tally;
use crate::trace::Device;

/// The total in each of so many equal columns of a span of microseconds. A column is `None` where the
/// readings of more than a few devices are missing, since those did not draw 0 W.
pub fn timeline(devices: &[Device], span: Range<i64>, columns: usize) -> Vec<Option<f64>> {
    let width = ((span.end - span.start) as f64 / columns as f64).max(1.0);
    let place = |time: i64| (time - span.start) as f64 / width;
    let of_device = |device: &Device| {
        let (mut tallies, longest) = (vec![Tally::default(); columns], device.power.longest_step());
        let steps = device.power.iter().zip(device.power.iter().skip(1));
        for ((from, before), (to, after)) in
            steps.skip_while(|(_, to)| to.0 <= span.start).take_while(|(from, _)| from.0 < span.end)
        {
            if to - from > longest {
                continue;
            }
            // Each reading stands for the time that is nearest to it.
            let middle = place(from).midpoint(place(to));
            for (from, to, watts) in [(place(from), middle, before), (middle, place(to), after)] {
                for (column, tally) in
                    tallies.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize)
                {
                    let weight = to.min(column as f64 + 1.0) - from.max(column as f64);
                    *tally =
                        Tally { sum: tally.sum + weight * f64::from(watts), count: tally.count + weight };
                }
            }
        }
        let life =
            place(device.power.times.first()) as usize..place(device.power.times.last()).ceil() as usize;
        // The watts, and how many devices are heard and expected.
        Vec::from_iter(tallies.iter().enumerate().map(|(column, tally)| {
            [tally.mean().unwrap_or(0.0), f64::from(tally.count > 0.0), f64::from(life.contains(&column))]
        }))
    };
    let add = |mut all: Vec<[f64; 3]>, one: Vec<[f64; 3]>| {
        all.as_flattened_mut().iter_mut().zip(one.as_flattened()).for_each(|(all, one)| *all += one);
        all
    };
    let sums = devices.par_iter().map(of_device).reduce(|| vec![[0.0; 3]; columns], add);
    sums.into_iter()
        .map(|[watts, heard, expected]| {
            (heard > 0.0 && heard >= 0.95 * expected).then(|| watts * expected.max(heard) / heard)
        })
        .collect()
}
