//! A device's idle floor, its mean, and how much of the time was measured.

use std::ops::Range;

use wattchdog_text::stamp::DAY;

use super::{Device, Samples};
use crate::stats;
use crate::units::{Joules, Seconds, Watts};

#[derive(Clone, Debug)]
pub struct Level {
    pub floor: Watts,
    /// Over the time that was measured.
    pub mean: Watts,
    pub measured: Seconds,
    /// In microseconds.
    pub gaps: Vec<Range<i64>>,
}

impl Level {
    /// `effort` is how many readings the floor may be taken from.
    pub fn of(device: &Device, effort: usize) -> Self {
        let (mut sum, mut measured, mut gaps) = (0.0, 0, Vec::new());
        if let Some(counter) = &device.counter {
            let mut end = counter.span.start;
            for rise in &counter.rises {
                gaps.extend(Some(end..rise.from).filter(|gap| !gap.is_empty()));
                (sum, measured, end) = (
                    sum + rise.amount * 1e6,
                    measured + rise.to - rise.from,
                    rise.to,
                );
            }
            gaps.extend(Some(end..counter.span.end).filter(|gap| !gap.is_empty()));
        } else {
            let (longest, mut samples) = (device.power.longest_step(), device.power.iter());
            let mut last = samples.next().unwrap_or_default();
            for (time, watts) in samples {
                match time - last.0 {
                    step if step > longest => gaps.push(last.0..time),
                    step => {
                        (sum, measured) = (
                            sum + f64::from(watts + last.1) * 0.5 * step as f64,
                            measured + step,
                        )
                    }
                }
                last = (time, watts);
            }
        }
        let values = &device.power.values;
        let mean = if measured > 0 {
            sum / measured as f64
        } else {
            values.first().map_or(0.0, |watts| (*watts).into())
        };
        let floor = device.power.floor(effort);
        Self {
            floor: Watts(floor.min(mean)),
            mean: Watts(mean),
            measured: Seconds::of_micros(measured),
            gaps,
        }
    }

    pub fn measured_energy(&self) -> Joules {
        self.mean.over(self.measured)
    }

    /// With each gap at the mean. A device that is gone for over a day is taken to have been away.
    pub fn energy(&self) -> Joules {
        let bridged = self
            .gaps
            .iter()
            .map(|gap| gap.end - gap.start)
            .filter(|length| *length <= DAY);
        self.mean
            .over(self.measured + Seconds::of_micros(bridged.sum()))
    }
}

impl Samples {
    pub(crate) fn floor(&self, effort: usize) -> f64 {
        floor(
            stats::spread(self.values.len(), effort)
                .map(|at| self.values[at])
                .collect(),
        )
    }
}

/// The middle of the lowest cluster of readings. A low percentile would be the bottom of its noise.
fn floor(values: Vec<f32>) -> f64 {
    let values = stats::sorted(values);
    // A meter that drops out reads 0, and a card that is on never does.
    let zeros = values.partition_point(|watts| *watts <= 0.0);
    let values = &values[if zeros * 5 < values.len() { zeros } else { 0 }..];
    let Some(last) = values.len().checked_sub(1) else {
        return 0.0;
    };
    let at = |share: f64| values[(last as f64 * share).round() as usize];
    let mut centre = at(0.03);
    let reach = (3.0 * (at(0.1) - at(0.01))).clamp(0.02 * centre, 0.15 * centre + 1.0);
    let mut cluster = values;
    for _ in 0..5 {
        cluster = &values[values.partition_point(|watts| *watts < centre - reach)
            ..values.partition_point(|watts| *watts <= centre + reach)];
        centre = cluster[(cluster.len() - 1) / 2];
    }
    // Under a load that never rests there is no cluster, and the search climbs into the load.
    if centre > at(0.03) + reach {
        return at(0.03).into();
    }
    // Its middle half: as steady as the median, and finer where readings are whole watts.
    let quarter = cluster.len() / 4;
    stats::mean(
        cluster[quarter..cluster.len() - quarter]
            .iter()
            .map(|watts| f64::from(*watts)),
    )
    .unwrap_or(0.0)
}
