//! Logs whose rows each give the energy of a stretch of time, as pyJoules' do, made into running totals.

use crate::read::{Quantity, Series};

/// A running total falls at fewer than one step in this many.
const STEPS_A_FALL: usize = 5;
/// A pause shorter than this share of the row before it is only the logger's own time.
const SLACK: f64 = 0.01;

/// Takes the series of durations out.
pub fn accumulate(all: &mut Vec<Series>) {
    let durations =
        Vec::from_iter(all.extract_if(.., |series| series.meaning.quantity == Quantity::Duration));
    for energy in all
        .iter_mut()
        .filter(|series| series.meaning.quantity == Quantity::Energy)
    {
        // A long table has durations for each device, and a wide one has them once.
        let of_device = durations
            .iter()
            .find(|series| series.identity.key() == energy.identity.key());
        let duration = of_device.or_else(|| {
            durations
                .iter()
                .find(|series| series.times.iter().eq(energy.times.iter()))
        });
        if let Some(total) = duration.and_then(|duration| running_total(energy, duration)) {
            *energy = total;
        }
    }
}

struct Row {
    start: i64,
    seconds: f64,
    joules: f64,
}

/// `None` if it is a running total already.
fn running_total(energy: &Series, duration: &Series) -> Option<Series> {
    let row = |((start, joules), (_, seconds))| Row {
        start,
        seconds,
        joules,
    };
    let mut rows = Vec::from_iter(energy.readings().zip(duration.readings()).map(row));
    rows.retain(|row| row.joules >= 0.0 && (1e-6..1e8).contains(&row.seconds));
    rows.sort_by_key(|row| row.start);
    rows.dedup_by_key(|row| row.start);
    let falls = rows
        .windows(2)
        .filter(|pair| pair[1].joules < pair[0].joules)
        .count();
    let rises = rows
        .windows(2)
        .filter(|pair| pair[1].joules > pair[0].joules)
        .count();
    if rows.is_empty() || rises > falls && falls * STEPS_A_FALL < rows.len() {
        return None;
    }

    let mut total = energy.with([(rows[0].start, 0.0)]);
    let mut joules = 0.0;
    for (at, row) in rows.iter().enumerate() {
        joules += row.joules;
        let end = row.start + (row.seconds * 1e6).ceil() as i64;
        let next = rows.get(at + 1).map_or(end, |next| next.start);
        if (next - end) as f64 > SLACK * row.seconds * 1e6 {
            total.push(end, joules);
            total.pauses.push(end..next);
        }
        total.push(next, joules);
    }
    Some(total)
}
