//! A card that works for hours and idles for hours is two traces in one.
//!
//! A ping that is plain in one of them can be lost in their mixture, so each is also searched alone,
//! and what it shows overrules what the whole did not get right.

use std::ops::Range;

use super::{FEWEST_CYCLES, Nature, Source};
use crate::stats;
use crate::trace::Samples;

const FEWEST_BLOCKS: usize = 48;
const MOST_BLOCKS: usize = 400;
const READINGS_A_BLOCK: usize = 50;
/// In blocks. A shorter change is a request or a pulse.
const SHORTEST_RUN: usize = 3;

/// The places of the readings in its quieter stretches, and in its busier. `None` if it has one level.
pub fn of(samples: &Samples) -> Option<[Vec<Range<usize>>; 2]> {
    let (values, hours) = (
        &samples.values,
        (samples.times.last() - samples.times.first()) / 3_600_000_000,
    );
    let blocks = (hours as usize)
        .clamp(FEWEST_BLOCKS, MOST_BLOCKS)
        .min(values.len() / 16);
    let start = |block: usize| block * values.len() / blocks;
    let means = Vec::from_iter((0..blocks).filter_map(|block| {
        let in_block = &values[start(block)..start(block + 1)];
        mean_logarithm(stats::spread(in_block.len(), READINGS_A_BLOCK).map(|at| in_block[at]))
    }));
    let (mut border, mut levels) = (stats::mean(means.iter().copied())?, [0.0; 2]);
    for _ in 0..4 {
        let side = |is_high: bool| {
            stats::mean(
                means
                    .iter()
                    .copied()
                    .filter(|mean| (*mean > border) == is_high),
            )
        };
        levels = [side(false)?, side(true)?];
        border = levels[0].midpoint(levels[1]);
    }
    let mut is_high = Vec::from_iter(means.iter().map(|mean| *mean > border));
    for state in [true, false] {
        stats::flip_short_runs(&mut is_high, state, SHORTEST_RUN);
    }
    let (mut stretches, mut end) = ([Vec::new(), Vec::new()], 0);
    for run in is_high.chunk_by(|a, b| a == b) {
        end += run.len();
        // The change lies somewhere in the blocks that meet.
        let (from, to) = (
            end - run.len() + usize::from(end > run.len()),
            end - usize::from(end < blocks),
        );
        stretches[usize::from(run[0])].extend((from < to).then(|| start(from)..start(to)));
    }
    let scatter = stats::mean(
        means
            .iter()
            .zip(&is_high)
            .map(|(mean, high)| (mean - levels[usize::from(*high)]).abs()),
    )?;
    let are_distinct = levels[1] - levels[0] > (3.0 * scatter).max(0.15);
    (are_distinct && stretches.iter().all(|stretch| !stretch.is_empty())).then_some(stretches)
}

/// Less than a watt counts as one. The logarithm of a product stands for many of its factors' own.
fn mean_logarithm(watts: impl Iterator<Item = f32>) -> Option<f64> {
    /// Times any `f32`, this is still a finite `f64`.
    const LARGEST_PRODUCT: f64 = 1e250;
    let mut logarithms = stats::Tally::default();
    let mut product = 1.0;
    for watts in watts {
        product *= f64::from(watts.max(1.0));
        logarithms.count += 1.0;
        if product > LARGEST_PRODUCT {
            logarithms.sum += product.ln();
            product = 1.0;
        }
    }
    logarithms.sum += product.ln();
    logarithms.mean()
}

/// `length` is that of the whole, in seconds.
pub fn overrule(mut whole: Vec<Source>, mut parts: Vec<Source>, length: f64) -> Vec<Source> {
    let energy = |source: &Source| source.excess.0 * source.active_share;
    let is_same = |a: &Source, b: &Source| (a.period.0 / b.period.0 - 1.0).abs() < 0.005;
    parts.retain(|part| part.nature == Nature::Waste);
    parts.sort_by(|a, b| energy(b).total_cmp(&energy(a)));
    let is_right = |source: &Source, part: &Source| {
        is_same(source, part)
            && source.nature == part.nature
            && source.members.len() >= part.members.len()
            && energy(source) > 0.7 * energy(part)
    };
    let is_new = |at: usize| {
        let part = &parts[at];
        !parts[..at].iter().any(|larger| is_same(larger, part))
            && !whole.iter().any(|source| is_right(source, part))
    };
    let news = Vec::from_iter((0..parts.len()).map(is_new));
    if let Some(first) = news.iter().position(|news| *news).map(|at| &parts[at]) {
        // The mixture has misled the search, so on those cards only what a part bears out is kept.
        let is_apart = |source: &Source| {
            !source.shares_cards_with(first)
                || source.period.0 * FEWEST_CYCLES > first.active_share * length
        };
        whole.retain(|source| {
            match parts
                .iter()
                .zip(&news)
                .find(|(part, _)| is_same(source, part))
            {
                Some((_, is_new)) => !is_new,
                None => is_apart(source),
            }
        });
    }
    whole.extend(
        parts
            .into_iter()
            .zip(news)
            .filter_map(|(part, is_new)| is_new.then_some(part)),
    );
    whole.sort_by(|a, b| b.excess.0.total_cmp(&a.excess.0));
    whole
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_product_gives_the_mean_of_the_logarithms() {
        let mut dice = stats::Dice(1);
        for largest in [2.0, 700.0, 1e9, f32::MAX] {
            let watts =
                Vec::from_iter((0..READINGS_A_BLOCK).map(|_| largest * dice.share() as f32));
            let plain = stats::mean(watts.iter().map(|watts| f64::from(*watts).max(1.0).ln()));
            assert!((mean_logarithm(watts.into_iter()).unwrap() - plain.unwrap()).abs() < 1e-12);
        }
    }
}
