//! Finds the pings of a known beat where they are no metronome of their own: among the real requests
//! of the same client, several at a time, or from a new address each time.

use std::collections::BTreeMap;

use super::{Metronome, RequestLog, Signature};
use crate::audit::{Audit, Source};
use crate::units::Seconds;

pub fn on_beat(log: &RequestLog, source: &Source, audit: &Audit) -> Vec<Metronome> {
    let mut groups = BTreeMap::<Signature, Vec<i64>>::new();
    for (signature, group) in &log.groups {
        let within = || {
            group
                .times
                .iter()
                .filter(|time| (audit.searched.start..=audit.searched.end).contains(time))
        };
        groups
            .entry(signature.clone())
            .or_default()
            .extend(within());
        if !signature.client.is_empty() {
            groups
                .entry(Signature {
                    client: String::new(),
                    ..signature.clone()
                })
                .or_default()
                .extend(within());
        }
    }
    let (span, beat) = (log.span(), source.parts[0].0.beat());
    let shared =
        Seconds::of_micros(span.end.min(audit.searched.end) - span.start.max(audit.searched.start))
            .0;
    let cycles = shared.min(beat.active_time(shared)) / source.period.0;
    let width = (3.0
        + 2.0 * source.drift.unwrap_or_default().0
        + audit.interval.0 * f64::from(beat.drifts()) / 2.0)
        / source.period.0;

    let mut found = Vec::from_iter(groups.into_iter().filter_map(|(signature, mut times)| {
        times.sort_unstable();
        let mut clock = beat.clock();
        let turns = times.iter().filter_map(|time| {
            Some((
                clock.cycles(Seconds::of_micros(time - audit.searched.start).0)?,
                *time,
            ))
        });
        let times = crowd(turns.collect(), width.min(0.25), cycles)?;
        let steps = times
            .windows(2)
            .map(|pair| Seconds::of_micros(pair[1] - pair[0]).0);
        let period = crate::stats::mean(steps.filter(|step| *step < 1.5 * source.period.0))?;
        Some(Metronome {
            signature,
            alike: Vec::new(),
            period: Seconds(period),
            times,
        })
    }));
    // What one client sends is also sent by any client.
    let has_client = found.iter().any(|timer| !timer.signature.client.is_empty());
    found.retain(|timer| timer.signature.client.is_empty() != has_client);
    found
}

/// One request for each cycle, from a stretch of phase that has one in most cycles while others do not.
fn crowd(mut turns: Vec<(f64, i64)>, width: f64, cycles: f64) -> Option<Vec<i64>> {
    let phase = |turn: f64| turn.rem_euclid(1.0);
    turns.sort_unstable_by(|a, b| phase(a.0).total_cmp(&phase(b.0)));
    let below = |end: f64| {
        turns.partition_point(|turn| phase(turn.0) < phase(end)) + turns.len() * end as usize
    };
    let (count, start) = (turns.iter().enumerate())
        .map(|(at, turn)| (below(phase(turn.0) + width) - at, phase(turn.0)))
        .max_by_key(|crowd| crowd.0)?;
    let expected = (turns.len() - count) as f64 * width / (1.0 - width);
    turns.retain(|turn| phase(turn.0 - start + 1e-9) < width);
    turns.sort_unstable_by_key(|turn| turn.1);
    turns.dedup_by(|next, first| next.0 - first.0 < 0.5);
    let extra = count as f64 - expected;
    let stands_out = extra > (0.6 * cycles).max(8.0 * expected.sqrt())
        && turns.len() as f64 >= (0.7 * cycles).max(10.0);
    stands_out.then(|| turns.into_iter().map(|turn| turn.1).collect())
}
