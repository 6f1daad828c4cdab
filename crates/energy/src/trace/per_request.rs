//! Token logs with one row for each request: how they are told from running totals, and counted.

use std::ops::Range;

use wattchdog_text::stamp::SECOND;

use super::{Count, Counter, Rise};
use crate::read::{Quantity, Series, tokens};
use crate::stats;

/// Requests are added up over this time.
const STEP: i64 = SECOND;
/// No usual request has more output tokens. A running total soon has.
const LONGEST_ANSWER: f64 = 100_000.0;
/// Few servers allow a longer one.
const LONGEST_USUAL_ANSWER: f64 = 32_768.0;
/// What a benchmark may fix the length of its answers at.
const FIXED_LENGTHS: std::ops::RangeInclusive<f64> = 1.0..=8192.0;
/// Fewer falls may be a counter's resets.
const FEWEST_FALLS: usize = 3;
/// Fewer rows say nothing by their times, or by standing still.
const FEWEST_ROWS: usize = 8;
/// How many rows, and how many unnamed counters among them, are looked for.
const ROWS_LOOKED_AT: usize = 4000;
const MOST_COUNTERS: usize = 1000;

/// Times and counts, in order of time.
type Rows = Vec<(i64, f64)>;

/// How the rows of some series follow each other.
#[derive(Default)]
struct Steps {
    all: usize,
    rises: usize,
    falls: usize,
    /// Those whose time is far from the usual. A poller keeps a pace, and requests do not.
    uneven: usize,
}

impl Steps {
    fn of(sequences: &[Rows]) -> Self {
        let mut steps = Self::default();
        for rows in sequences {
            let usual = stats::median(rows.windows(2).map(|pair| (pair[1].0 - pair[0].0) as f64))
                .unwrap_or(0.0);
            for pair in rows.windows(2) {
                steps.all += 1;
                steps.rises += usize::from(pair[1].1 > pair[0].1);
                steps.falls += usize::from(pair[1].1 < pair[0].1);
                steps.uneven +=
                    usize::from(((pair[1].0 - pair[0].0) as f64 - usual).abs() > 0.25 * usual);
            }
        }
        steps
    }

    /// It falls about as often as it rises.
    fn wanders(&self) -> bool {
        self.falls >= FEWEST_FALLS && self.falls * 3 > self.rises
    }

    /// And too often for a counter that mostly rests, and is sometimes reset.
    fn wanders_often(&self) -> bool {
        self.wanders() && self.falls * 12 > self.all
    }

    fn stands_still(&self) -> bool {
        self.all >= FEWEST_ROWS && self.rises + self.falls == 0
    }

    fn is_uneven(&self) -> bool {
        self.all >= FEWEST_ROWS && self.uneven * 3 > self.all
    }
}

/// Whether each row has the tokens of one request. Evenly spaced counts with nothing beside them are not
/// taken so, since they may as well be a rate.
pub fn is_so(all: &[Series]) -> bool {
    let is_output = |series: &&Series| series.meaning.quantity == Quantity::OutputTokens;
    if all
        .iter()
        .filter(is_output)
        .any(|series| tokens::is_length(&series.meaning.name))
    {
        return true;
    }
    let outputs = sequences(all, Quantity::OutputTokens);
    let usual = stats::median(outputs.iter().flatten().map(|row| row.1));
    let longest = outputs.iter().max_by_key(|rows| rows.len());
    if usual.is_none_or(|tokens| tokens > LONGEST_ANSWER)
        || longest.is_some_and(|rows| are_counters_in_turn(rows))
    {
        return false;
    }
    let output = Steps::of(&outputs);
    let input = Steps::of(&sequences(all, Quantity::InputTokens));
    if output.is_uneven() {
        // An idle server's running total stands still too.
        let is_a_total = all
            .iter()
            .filter(is_output)
            .any(|series| series.meaning.name.ends_with("_total"));
        let is_a_fixed_length =
            !is_a_total && usual.is_some_and(|tokens| FIXED_LENGTHS.contains(&tokens));
        return output.wanders() || output.stands_still() && is_a_fixed_length;
    }
    // A benchmark fixes the length of its answers, and its prompts still differ.
    input.all > 0 && output.wanders_often()
        || input.wanders_often() && (output.wanders() || output.stands_still())
}

/// Whether counts that [`is_so`] did not take for each request's own may still be that, as in a sweep from short
/// answers to long ones: they come at uneven times, and all are of the size of one answer.
pub fn may_be_so(all: &[Series]) -> bool {
    let mut names = all.iter().map(|series| &series.meaning.name);
    let outputs = sequences(all, Quantity::OutputTokens);
    let steps = Steps::of(&outputs);
    let is_an_answer = |row: &(i64, f64)| (1.0..=LONGEST_USUAL_ANSWER).contains(&row.1);
    !names.any(|name| name.ends_with("_total"))
        && steps.is_uneven()
        && steps.rises > 0
        && outputs.iter().flatten().all(is_an_answer)
}

/// Each series' rows. Series of one row, as where a column has each request's id, are taken together.
fn sequences(all: &[Series], quantity: Quantity) -> Vec<Rows> {
    let mut sequences = vec![Rows::new()];
    for series in all
        .iter()
        .filter(|series| series.meaning.quantity == quantity)
    {
        let rows = series.readings().filter(|row| row.1 >= 0.0);
        match series.values.len() {
            1 => sequences[0].extend(rows),
            _ => sequences.push(rows.collect()),
        }
    }
    for rows in &mut sequences {
        rows.sort_by_key(|row| row.0);
    }
    sequences
}

/// Whether every so many rows make a total that grows: several counters, with no column to tell them apart.
fn are_counters_in_turn(rows: &[(i64, f64)]) -> bool {
    let rows = &rows[..rows.len().min(ROWS_LOOKED_AT)];
    (2..=MOST_COUNTERS.min(rows.len() / 3)).any(|counters| {
        let pairs = rows.iter().zip(&rows[counters..]);
        let rises = pairs
            .clone()
            .filter(|(before, after)| after.1 > before.1)
            .count();
        let falls = pairs.filter(|(before, after)| after.1 < before.1).count();
        rises > 8 * falls
    })
}

/// From the first request to the last.
pub fn span(all: &[Series]) -> Range<i64> {
    let times = || all.iter().flat_map(|series| series.times.iter());
    times().min().unwrap_or(0)..times().max().unwrap_or(0)
}

/// `span` is the whole log's, and not empty. Also gives how many counts were impossible.
pub fn count(series: &Series, span: &Range<i64>) -> (Count, u64) {
    let present = series.readings().filter(|row| !row.1.is_nan());
    let (mut rows, impossible): (Rows, Rows) =
        present.partition(|row| (0.0..1e12).contains(&row.1));
    rows.sort_by_key(|row| row.0);
    let step_of = |time: i64| (time.min(span.end - 1) - span.start) / STEP;
    let rises = rows
        .chunk_by(|a, b| step_of(a.0) == step_of(b.0))
        .map(|together| {
            let from = span.start + step_of(together[0].0) * STEP;
            Rise {
                from,
                to: span.end.min(from + STEP),
                amount: together.iter().map(|row| row.1).sum(),
            }
        });
    let counter = Counter {
        rises: rises.collect(),
        span: span.clone(),
        restarts: Vec::new(),
    };
    (Count::new(series, counter, STEP), impossible.len() as u64)
}
