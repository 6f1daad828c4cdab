//! How much of the fleet's time each device was there for. A card that replaces another, or is renamed,
//! must not add its watts to the other's.

use std::ops::Range;

use wattchdog_text::stamp::DAY;

use crate::trace::{Device, Level};

/// Hosts are polled at their own moments, so a device may miss this many polls and be there throughout.
const POLLS_OF_SLACK: i64 = 2;

/// For each device, its share of the time in which any device was there. `intervals` are the
/// microseconds between each one's readings.
pub fn of(devices: &[Device], levels: &[Level], intervals: &[i64]) -> Vec<f64> {
    let stays = Vec::from_iter(
        devices
            .iter()
            .zip(levels)
            .map(|(device, level)| stays(device, level)),
    );
    let whole = covered(stays.concat());
    let share = |(interval, stays): (&i64, Vec<Range<i64>>)| {
        let there = covered(stays);
        let slack = POLLS_OF_SLACK.saturating_mul(*interval).min(whole / 4);
        if there + slack >= whole {
            1.0
        } else {
            there as f64 / whole as f64
        }
    };
    intervals.iter().zip(stays).map(share).collect()
}

/// Its span, less the gaps of over a day, in which it is taken to have been away.
fn stays(device: &Device, level: &Level) -> Vec<Range<i64>> {
    let Range { mut start, end } = device.span();
    let mut stays = Vec::new();
    for gap in level.gaps.iter().filter(|gap| gap.end - gap.start > DAY) {
        stays.push(start..gap.start);
        start = gap.end;
    }
    stays.push(start..end);
    stays
}

/// The time that lies in any of these.
fn covered(mut spans: Vec<Range<i64>>) -> i64 {
    spans.sort_by_key(|span| span.start);
    let mut time = 0;
    let mut reached = i64::MIN;
    for span in spans {
        time += (span.end - span.start.max(reached)).max(0);
        reached = reached.max(span.end);
    }
    time
}
