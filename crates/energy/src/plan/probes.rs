//! Tells health probes from demand. They are a few tokens, alike each time, on a steady beat.

use crate::trace::Rise;

/// No probe asks for more tokens, and those that fall between two readings make no more a second.
const MOST_TOKENS: f64 = 32.0;
const MOST_TOKENS_A_SECOND: f64 = 0.5;
/// A steady stream that is faster than this is work.
const FASTEST: f64 = 2.0;
/// Fewer could keep a beat by chance.
const FEWEST: usize = 8;
/// So many need not be alike.
const FEWEST_OF_ANY_SIZE: usize = 60;
/// The share of a run that must be alike. A short request may come among the probes.
const ALIKE: f64 = 0.9;

fn seconds(from: i64, to: i64) -> f64 {
    (to - from) as f64 / 1e6
}

/// One counter's rises, without those of the stretches in which only probes came.
pub fn without(rises: &[Rise]) -> Vec<Rise> {
    let is_small = |rise: &Rise| {
        rise.amount <= MOST_TOKENS.max(MOST_TOKENS_A_SECOND * seconds(rise.from, rise.to))
    };
    let gains = Vec::from_iter(rises.iter().copied().filter(|rise| rise.amount > 0.0));
    let mut demand = Vec::new();
    for run in gains.chunk_by(|a, b| is_small(a) && is_small(b)) {
        let largest = largest_probe(run).unwrap_or(0);
        demand.extend(
            run.iter()
                .filter(|rise| size(rise) > largest || largest == 0),
        );
    }
    demand
}

/// In tenths of a token, since a rate gives fractions.
fn size(rise: &Rise) -> u64 {
    (rise.amount * 10.0).round() as u64
}

/// The largest size that is still a probe's, or `None` if these are no probes.
fn largest_probe(run: &[Rise]) -> Option<u64> {
    let tokens: f64 = run.iter().map(|rise| rise.amount).sum();
    if run.len() < FEWEST
        || tokens > FASTEST * seconds(run[0].from, run[run.len() - 1].to)
        || !keeps_a_beat(run)
    {
        return None;
    }
    // Users do not keep a beat with silence between, however long the answers are.
    let with_silence = run
        .windows(2)
        .filter(|pair| pair[1].from > pair[0].to)
        .count();
    if run.len() >= FEWEST_OF_ANY_SIZE && with_silence as f64 >= ALIKE * run.len() as f64 {
        return run.iter().map(size).max();
    }
    // Otherwise they must be alike. They have up to two sizes, as a reading may catch one more than the last.
    let mut sizes = Vec::from_iter(run.iter().map(size));
    sizes.sort_unstable();
    let mut kinds = Vec::from_iter(sizes.chunk_by(|a, b| a == b));
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.len()));
    // A size that comes once or twice is a request's.
    kinds.retain(|kind| kind.len() > 2);
    kinds.truncate(2);
    let alike: usize = kinds.iter().map(|kind| kind.len()).sum();
    // A late reading catches half as many again.
    let largest = kinds.iter().map(|kind| kind[0] * 3 / 2).max();
    largest.filter(|_| alike as f64 >= ALIKE * run.len() as f64)
}

/// The waits may differ by one reading, since a probe shows only at the next.
fn keeps_a_beat(run: &[Rise]) -> bool {
    let mut waits = Vec::from_iter(run.windows(2).map(|pair| pair[1].to - pair[0].to));
    waits.sort_unstable();
    let reading = run[run.len() / 2].to - run[run.len() / 2].from;
    let leeway = reading * 6 / 5 + waits[waits.len() / 2] / 10;
    let needed = (ALIKE * waits.len() as f64).ceil() as usize;
    waits
        .windows(needed)
        .any(|alike| alike[needed - 1] - alike[0] <= leeway)
}
