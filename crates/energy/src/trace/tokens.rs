//! Token counters, made ready to be added up.

use std::ops::Range;

use wattchdog_text::display::count;
use wattchdog_text::stamp::Clock;

use super::counter::{Counter, Rise};
use super::{clean, clocks};
use crate::read::{Log, Options, Quantity, Series};
use crate::{Fault, stats};

pub struct TokenLog {
    pub(crate) counters: Vec<Count>,
    /// In microseconds: from its first reading to its last, and between two.
    pub span: Range<i64>,
    pub interval: i64,
    pub has_wall_clock: bool,
    pub read_from: Vec<String>,
    pub notes: Vec<String>,
}

pub(crate) struct Count {
    pub group: String,
    pub is_input: bool,
    pub counter: Counter,
    /// Where its total is known better than when the tokens came: restarts and gaps.
    pub vague: Vec<Range<i64>>,
}

impl TokenLog {
    pub fn assemble(mut log: Log, options: &Options) -> Result<Self, Fault> {
        if log.series.iter().any(|series| series.clock.is_none()) {
            return Err(Fault::new("these token counts have no times").help(PLAINEST));
        }
        clocks::settle(&mut log, options)?;
        let Log { series: mut all, mut notes, .. } = log;
        all.retain(Series::has_readings);
        // Two names for the same tokens would count them twice.
        let kind = |series: &Series| {
            let quantity = series.meaning.quantity;
            (quantity == Quantity::InputTokens, quantity == Quantity::TokenRate, series.meaning.rank)
        };
        let best = [false, true].map(|is_input| all.iter().map(kind).filter(|own| own.0 == is_input).min());
        all.retain(|series| best.contains(&Some(kind(series))));
        if best[0].is_none() {
            return Err(Fault::new("this has no count of output tokens").help(PLAINEST));
        }
        let by = options.tokens.as_ref().and_then(|tokens| tokens.by.as_ref());
        if let Some(by) = by.filter(|_| all.iter().all(|series| series.identity.label.is_empty())) {
            return Err(Fault::new(format!("no token count has a label or a column {by:?} to split by")));
        }

        let has_wall_clock = all.iter().all(|series| series.clock <= Some(Clock::Local));
        let mut read_from = Vec::from_iter(all.iter().map(|series| series.meaning.name.clone()));
        read_from.sort();
        read_from.dedup();
        let (mut counters, mut intervals, mut restarts, mut dropped) = (Vec::new(), Vec::new(), 0, 0);
        for series in all {
            refuse_if_mixed(&series)?;
            let Some(clean::Clean { series, counts }) = clean::join(vec![series]) else { continue };
            dropped += counts.impossible;
            if counts.used > 1 {
                let (own, falls) = Count::of(&series)?;
                intervals.push(series.times.interval() as f64);
                restarts += falls * u64::from(!own.is_input);
                counters.push(own);
            }
        }
        let spans = counters.iter().filter(|own| !own.is_input).map(|own| own.counter.span.clone());
        let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let span = span.ok_or_else(|| Fault::new("no counter of tokens has two readings").help(PLAINEST))?;
        if restarts > 0 {
            notes.push(format!("The token counters were reset {}.", count(restarts, "time")));
        }
        if dropped > 0 {
            notes.push(format!("Left out {}.", count(dropped, "impossible token count")));
        }
        let interval = stats::median(intervals).unwrap_or(0.0) as i64;
        Ok(Self { counters, span, interval, has_wall_clock, read_from, notes })
    }

    pub fn has_input(&self) -> bool {
        self.counters.iter().any(|own| own.is_input)
    }

    /// Tokens a second in each of so many equal cells of a span.
    pub(crate) fn rates(&self, is_input: bool, span: &Range<i64>, cells: usize) -> Vec<f64> {
        let (mut rates, width) = (vec![0.0; cells], (span.end - span.start) as f64 / cells as f64);
        let counters = self.counters.iter().filter(|own| own.is_input == is_input);
        for rise in counters.flat_map(|own| &own.counter.rises).filter(|rise| rise.amount > 0.0) {
            let [from, to] = [rise.from, rise.to].map(|time| (time - span.start) as f64 / width);
            let rate = rise.amount * 1e6 / (rise.to - rise.from) as f64;
            for (cell, sum) in rates.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize) {
                *sum += rate * (to.min(cell as f64 + 1.0) - from.max(cell as f64));
            }
        }
        rates
    }
}

const PLAINEST: &str = "the plainest file has the header timestamp,tokens, with a running total";

fn refuse_if_mixed(series: &Series) -> Result<(), Fault> {
    let pairs = series.readings().zip(series.readings().skip(1));
    let clashes = pairs.filter(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() > 0.0).count();
    if clashes * 10 > series.values.len() {
        return Err(Fault::cell(&series.meaning.name, "has different counts at the same times")
            .help("several counters need a column that tells them apart, like model or instance"));
    }
    Ok(())
}

impl Count {
    /// Also returns how often it was reset.
    fn of(series: &Series) -> Result<(Self, u64), Fault> {
        let interval = series.times.interval();
        let (mut counter, falls) = match series.meaning.quantity {
            Quantity::TokenRate => (held(series, interval), 0),
            _ => Counter::of(series.readings()),
        };
        if falls * 5 > series.values.len().max(10) as u64 {
            return Err(Fault::cell(&series.meaning.name, "falls too often to be a running total")
                .help("give the total so far, or a rate in a column named tokens_per_second"));
        }
        let pace = |rise: &Rise| rise.amount / (rise.to - rise.from) as f64;
        let fastest = counter.rises.iter().map(pace).fold(0.0, f64::max);
        let usual = stats::mean(counter.rises.iter().map(pace)).unwrap_or(0.0);
        let gaps = counter.rises.iter().filter(|rise| rise.to - rise.from > interval * 9 / 2);
        let vague = gaps.chain(&counter.restarts).map(|rise| rise.from..rise.to).collect();
        let restarts = std::mem::take(&mut counter.restarts);
        let resets = restarts.len() as u64;
        // A sum of counters falls when one restarts, and not to what it has counted since.
        counter.rises.extend(restarts.into_iter().map(|rise| match pace(&rise) > 1.5 * fastest {
            true => Rise { amount: usual * (rise.to - rise.from) as f64, ..rise },
            false => rise,
        }));
        counter.rises.sort_by_key(|rise| rise.from);
        let is_input = series.meaning.quantity == Quantity::InputTokens;
        Ok((Self { group: series.identity.label.clone(), is_input, counter, vague }, resets))
    }
}

/// Each rate holds until the next, and the last for the usual interval.
fn held(rates: &Series, interval: i64) -> Counter {
    let span = rates.times.first()..rates.times.last() + interval;
    let ends = rates.times.iter().skip(1).chain([span.end]);
    let rise =
        |((from, rate), to): ((i64, f64), i64)| Rise { from, to, amount: rate * (to - from) as f64 / 1e6 };
    Counter { rises: rates.readings().zip(ends).map(rise).collect(), span, restarts: Vec::new() }
}
