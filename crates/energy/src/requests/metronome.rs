//! Finds the requests that come at a steady interval, among all those of their kind.

use std::ops::Range;

use super::fields::{Detail, Signature};
use super::read::{Group, RequestLog};
use crate::stats;
use crate::units::Seconds;

/// Random requests seldom keep a beat for this long.
const FEWEST: usize = 10;
/// Of one signature.
const MOST_METRONOMES: usize = 4;

pub struct Metronome {
    pub signature: Signature,
    /// What else all of them have in common: `max_tokens 4`, `the same prompt`.
    pub alike: Vec<String>,
    pub period: Seconds,
    /// In microseconds, in order.
    pub(super) times: Vec<i64>,
}

impl Metronome {
    pub fn count(&self) -> usize {
        self.times.len()
    }
}

/// Also returns how many requests the span has in all.
pub fn find(log: &RequestLog, span: &Range<i64>) -> (usize, Vec<Metronome>) {
    let mut details: Vec<(&Detail, &u32)> = log.details.iter().collect();
    details.sort_unstable_by_key(|detail| detail.1);
    let (mut requests, mut found) = (0, Vec::new());
    for (signature, group) in &log.groups {
        let mut open: Vec<bool> = group
            .times
            .iter()
            .map(|time| (span.start..=span.end).contains(time))
            .collect();
        requests += open.iter().filter(|open| **open).count();
        let mut by_detail = group.details.clone();
        by_detail.sort_unstable();
        let kinds: Vec<&[(u32, u32)]> = by_detail
            .chunk_by(|a, b| a.0 == b.0)
            .filter(|kind| kind.len() >= FEWEST)
            .collect();

        // Pings may share their client and route with real requests, and differ in one detail.
        for _ in 0..MOST_METRONOMES {
            let all: Vec<u32> = (0..open.len() as u32).collect();
            let subsets = kinds
                .iter()
                .map(|kind| kind.iter().map(|entry| entry.1).collect())
                .chain([all]);
            let rhythms = subsets.filter_map(|mut places: Vec<u32>| {
                places.retain(|place| open[*place as usize]);
                Some((rhythm(group, &places)?, places))
            });
            let Some(((_, period, times), places)) = rhythms.max_by_key(|((score, ..), _)| *score)
            else {
                break;
            };
            let is_shared = |kind: &&&[(u32, u32)]| {
                places
                    .iter()
                    .all(|place| kind.binary_search(&(kind[0].0, *place)).is_ok())
            };
            let alike =
                kinds
                    .iter()
                    .filter(is_shared)
                    .map(|kind| match details[kind[0].0 as usize].0 {
                        Detail {
                            name,
                            shown: Some(value),
                            ..
                        } => format!("{name} {value}"),
                        Detail { name, .. } => format!("the same {name}"),
                    });
            let mut alike: Vec<String> = alike.collect();
            alike.sort();
            found.push(Metronome {
                signature: signature.clone(),
                alike,
                period,
                times,
            });
            places
                .iter()
                .for_each(|place| open[*place as usize] = false);
        }
    }
    found.sort_by(|a, b| (&a.signature, &a.alike).cmp(&(&b.signature, &b.alike)));
    (requests, found)
}

/// How many more of these requests are on the beat than off it, their period, and their times.
fn rhythm(group: &Group, places: &[u32]) -> Option<(usize, Seconds, Vec<i64>)> {
    let mut times: Vec<i64> = places
        .iter()
        .map(|place| group.times[*place as usize])
        .collect();
    times.sort_unstable();
    let steps = || {
        times
            .windows(2)
            .map(|pair| Seconds::of_micros(pair[1] - pair[0]).0)
    };
    let usual = stats::median(steps()).filter(|usual| *usual >= 2.0)?;
    let on_beat: Vec<f64> = steps()
        .filter(|step| (step - usual).abs() <= (0.2 * usual).max(1.0).min(0.34 * usual))
        .collect();
    let is_steady = on_beat.len() + 1 >= FEWEST && on_beat.len() * 10 >= times.len() * 7;
    let period = Seconds(stats::mean(on_beat.iter().copied()).filter(|_| is_steady)?);
    Some((2 * on_beat.len() - times.len(), period, times))
}
