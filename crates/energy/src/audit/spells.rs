//! When a source ran, if it was started or stopped during the trace.

use std::ops::Range;

use super::FEWEST_CYCLES;
use super::beat::Beat;
use super::cohort::Pool;
use super::pulse::{Pulse, Zone};
use crate::stats::{self, Tally};

#[derive(Clone, Copy, Default)]
struct Block {
    core: Tally,
    cold: Tally,
    /// Of the core readings, those that were cold.
    misses: f64,
}

/// Empty if it ran throughout. Only a pulse that is seen to be missing stops a spell: a gap or a busy
/// stretch hides a source, and does not end it.
pub fn find(pool: &Pool, beat: &Beat, pulse: &Pulse, length: f64) -> Vec<Range<f64>> {
    let size = (3.0 * beat.period).max(length / 1000.0);
    let mut blocks = vec![Block::default(); (length / size) as usize + 1];
    let (last, bins) = (blocks.len() - 1, pulse.zones.len());
    let zoned = || {
        let mut clock = beat.clock();
        pool.points().filter_map(move |(time, value)| {
            Some((
                ((time / size) as i32 as usize).min(last),
                pulse.zones[clock.bin(time, bins)?.1],
                f64::from(value),
            ))
        })
    };
    zoned().for_each(|(block, zone, value)| match zone {
        Zone::Core => blocks[block].core.add(value),
        Zone::Cold => blocks[block].cold.add(value),
        Zone::Edge => {}
    });
    let contrasts = blocks
        .iter()
        .filter_map(|block| Some(block.core.mean()? - block.cold.mean()?));
    let (Some(height), Some(low)) = (
        stats::quantile(&mut contrasts.collect::<Vec<_>>(), 0.92),
        stats::quantile(&mut pool.thinned(2000).values, 0.1),
    ) else {
        return Vec::new();
    };
    zoned()
        .filter(|(_, zone, value)| *zone == Zone::Core && *value < low + height / 2.0)
        .for_each(|(block, ..)| blocks[block].misses += 1.0);

    let state =
        |block: &Block| (block.core.count > 0.0).then_some(block.misses <= 0.55 * block.core.count);
    let mut latest = blocks.iter().find_map(state).unwrap_or(true);
    let mut running = Vec::from_iter(blocks.iter().map(|block| {
        latest = state(block).unwrap_or(latest);
        latest
    }));
    stats::flip_short_runs(&mut running, false, 3);
    stats::flip_short_runs(
        &mut running,
        true,
        (FEWEST_CYCLES * beat.period / size).ceil() as usize,
    );

    let missed = |state: bool| {
        let chosen = || {
            blocks
                .iter()
                .zip(&running)
                .filter(move |(_, block_state)| **block_state == state)
                .map(|(block, _)| block)
        };
        chosen().map(|block| block.misses).sum::<f64>()
            / chosen().map(|block| block.core.count).sum::<f64>().max(1.0)
    };
    let stopped = running.iter().filter(|running| !**running).count();
    if stopped * 50 < running.len()
        || stopped == running.len()
        || missed(true) > 0.2
        || missed(false) < 0.6
    {
        return Vec::new();
    }
    let mut end = 0.0;
    let runs = running.chunk_by(|a, b| a == b).map(|run| {
        let start = end;
        end = length.min(start + run.len() as f64 * size);
        (run[0], start..end)
    });
    runs.filter_map(|(running, spell)| running.then_some(spell))
        .collect()
}
