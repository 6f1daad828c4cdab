//! One counter of tokens, through its resets, dips and gaps.

use std::ops::Range;

use wattchdog_text::stamp::{Clock, DAY, SECOND};

use super::counter::{Counter, Rise};
use crate::read::{Owner, Quantity, Series};
use crate::{Fault, stats};
use wattchdog_text::display::figure;

pub struct Count {
    pub owner: Owner,
    pub is_input: bool,
    pub counter: Counter,
    /// The time in which it can be trusted to show a change, in microseconds.
    pub interval: i64,
    pub is_rounded: bool,
    pub resets: u64,
    /// Where its total is known better than when the tokens came: resets and gaps.
    pub vague: Vec<Range<i64>>,
    /// Gaps with a reset in them, whose tokens are not known at all.
    pub lost: Vec<Range<i64>>,
}

fn pace(rise: &Rise) -> f64 {
    rise.amount / (rise.to - rise.from) as f64
}

/// The pace of its busy steps.
fn brisk(counter: &Counter) -> f64 {
    let mut paces = Vec::from_iter(counter.rises.iter().map(pace).filter(|pace| *pace > 0.0));
    let share = if paces.len() < 40 { 0.5 } else { 0.95 };
    stats::quantile(&mut paces, share).unwrap_or(0.0)
}

impl Count {
    /// One with no reset and no gap.
    pub(super) fn new(series: &Series, counter: Counter, interval: i64) -> Self {
        Self {
            owner: series
                .identity
                .owner
                .as_deref()
                .cloned()
                .unwrap_or_default(),
            is_input: series.meaning.quantity == Quantity::InputTokens,
            counter,
            interval,
            is_rounded: false,
            resets: 0,
            vague: Vec::new(),
            lost: Vec::new(),
        }
    }

    pub fn of(series: &Series) -> Result<Self, Fault> {
        let (mut counter, interval) = match series.meaning.quantity {
            Quantity::TokenRate => held(series),
            _ => (running(series)?, series.times.interval()),
        };
        let fastest = counter.rises.iter().map(pace).fold(0.0, f64::max);
        let usual = stats::mean(counter.rises.iter().map(pace)).unwrap_or(0.0);
        let longest = series.times.slowest_pace() * 9 / 2;
        let is_gap = |rise: &&Rise| {
            rise.to - rise.from > longest && series.meaning.quantity != Quantity::TokenRate
        };
        let restarts = std::mem::take(&mut counter.restarts);
        let vague = counter
            .rises
            .iter()
            .filter(is_gap)
            .chain(&restarts)
            .map(|rise| rise.from..rise.to)
            .collect();
        let lost = restarts
            .iter()
            .filter(is_gap)
            .map(|rise| rise.from..rise.to)
            .collect();
        // A sum of counters falls when one restarts, and not to what it has counted since.
        counter.rises.extend(restarts.iter().map(|rise| {
            match pace(rise) > 1.5 * fastest && fastest > 0.0 {
                true => Rise {
                    amount: usual * (rise.to - rise.from) as f64,
                    ..*rise
                },
                false => *rise,
            }
        }));
        counter.rises.sort_by_key(|rise| rise.from);
        let rounded =
            rounded_steps(&counter).filter(|_| series.meaning.quantity != Quantity::TokenRate);
        Ok(Self {
            is_rounded: rounded.is_some(),
            resets: restarts.len() as u64,
            vague,
            lost,
            ..Self::new(series, counter, rounded.map_or(interval, |step| 8 * step))
        })
    }
}

fn running(series: &Series) -> Result<Counter, Fault> {
    let (plain, falls) = Counter::of(series.readings());
    if falls * 12 > series.values.len().max(24) as u64 {
        return Err(Fault::cell(&series.meaning.name, "falls too often to be a running total").help(
            "give the total so far; or name the column tokens_per_second or tokens_per_minute for a rate, or output_length for each row's own tokens",
        ));
    }
    let leap = 20.0 * brisk(&plain);
    let counter = if plain.restarts.is_empty() {
        plain
    } else {
        Counter::of(without_dips(series, leap).into_iter()).0
    };
    let is_busy = counter
        .rises
        .iter()
        .filter(|rise| rise.amount > 0.0)
        .count()
        * 2
        > counter.rises.len().max(40);
    let total = counter.total();
    match counter.rises.iter().find(|rise| is_busy && pace(rise) > 10.0 * leap && rise.amount > 0.1 * total) {
        Some(rise) => Err(Fault::cell(&series.meaning.name, format_args!("leaps by {} in one step", figure(rise.amount, 1)))
            .help("a sum does that when a replica joins it: give each replica's own counter, with a column that names it")),
        None => Ok(counter),
    }
}

/// A sum that lacks a replica for a while falls, and later leaps back. That is no reset.
fn without_dips(series: &Series, leap: f64) -> Vec<(i64, f64)> {
    let (mut kept, mut dip) = (Vec::<(i64, f64)>::new(), None::<usize>);
    for (time, total) in series.readings() {
        if let Some(&(last_time, last)) = kept.last() {
            let is_back = |start: &usize| {
                total >= kept[start - 1].1 && (total - last) / (time - last_time) as f64 > leap
            };
            if let Some(start) = dip.take_if(|start| is_back(start)) {
                kept.truncate(start);
            } else if total < last {
                dip = dip
                    .filter(|start| last < kept[start - 1].1 && total > 0.0)
                    .or(Some(kept.len()));
            }
        }
        kept.push((time, total));
    }
    kept
}

/// The usual time between its steps, if a spreadsheet has cut it to a few digits.
fn rounded_steps(counter: &Counter) -> Option<i64> {
    let steps = Vec::from_iter(counter.rises.iter().filter(|rise| rise.amount > 0.0));
    let is_round = steps.iter().all(|rise| rise.amount % 1e4 == 0.0);
    let waits = steps
        .windows(2)
        .map(|pair| (pair[1].to - pair[0].to) as f64);
    let wait = stats::median(waits).filter(|_| is_round && steps.len() >= 10)? as i64;
    (wait > (steps[0].to - steps[0].from) * 3 / 2).then_some(wait)
}

/// Each rate holds until the next. The last holds for the usual interval or, in the hours of a typical
/// day, until the first comes round. Also gives a step that none of the changes falls within.
fn held(rates: &Series) -> (Counter, i64) {
    let (first, last, usual) = (
        rates.times.first(),
        rates.times.last(),
        rates.times.interval(),
    );
    let is_a_day = rates.clock > Some(Clock::Local) && last - first < DAY && usual >= 900 * SECOND;
    let span = first..if is_a_day { first + DAY } else { last + usual };
    let ends = rates.times.iter().skip(1).chain([span.end]);
    let rise = |((from, rate), to): ((i64, f64), i64)| Rise {
        from,
        to,
        amount: rate * (to - from) as f64 / 1e6,
    };
    let rises = Vec::from_iter(rates.readings().zip(ends).map(rise));
    let divisor = |a: i64, b: i64| {
        std::iter::successors(Some((a, b)), |&(a, b)| (b > 0).then(|| (b, a % b)))
            .last()
            .map_or(a, |pair| pair.0)
    };
    let step = rises
        .iter()
        .map(|rise| rise.to - rise.from)
        .fold(0, divisor);
    (
        Counter {
            rises,
            span,
            restarts: Vec::new(),
        },
        if is_a_day { step } else { usual },
    )
}
