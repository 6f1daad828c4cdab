//! Token counters, made ready to be added up.

use std::collections::BTreeSet;
use std::ops::Range;

use wattchdog_text::display::{count, excerpt};
use wattchdog_text::stamp::Clock;

use super::counter::rates;
use super::{Count, clean, clocks, per_request};
use crate::read::{Log, Options, Quantity, Series, tokens};
use crate::units::{Seconds, percent};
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

impl TokenLog {
    pub fn assemble(mut log: Log, options: &Options) -> Result<Self, Fault> {
        if log.series.iter().any(|series| series.clock.is_none()) {
            return Err(Fault::new("these token counts have no times").help(PLAINEST));
        }
        clocks::settle(&mut log, options)?;
        log.series.retain(Series::has_readings);
        choose(&mut log.series, &mut log.notes)?;
        let is_of_requests = !log.is_of_metrics() && per_request::is_so(&log.series);
        if !is_of_requests && !log.is_of_metrics() && per_request::may_be_so(&log.series) {
            let fault =
                Fault::new("these token counts may be a running total, or each request's own");
            return Err(fault.help(
                "name the column tokens_total for a total, or output_length for each request's",
            ));
        }
        clocks::check_unit(
            &mut log,
            if is_of_requests {
                clocks::Rows::Requests
            } else {
                clocks::Rows::Polls
            },
        )?;
        let Log {
            series: all,
            mut notes,
            ..
        } = log;
        let by = options
            .tokens
            .as_ref()
            .and_then(|tokens| tokens.by.as_ref());
        if let Some(by) = by.filter(|_| all.iter().all(|series| series.identity.label.is_empty())) {
            return Err(Fault::new(format!(
                "no token count has a label or a column {by:?} to split by"
            )));
        }

        let has_wall_clock = all.iter().all(|series| series.clock <= Some(Clock::Local));
        let mut read_from = Vec::from_iter(all.iter().map(|series| series.meaning.name.clone()));
        read_from.sort();
        read_from.dedup();
        let (mut counters, mut dropped) = (Vec::new(), 0);
        let requests = is_of_requests.then(|| per_request::span(&all));
        if let Some(span) = &requests {
            if span.is_empty() {
                return Err(Fault::new(
                    "these requests are all at one time, so they give no rate",
                ));
            }
            notes.push("Each row was read as the tokens of one request, at its time.".into());
        }
        for series in all {
            if let Some(span) = &requests {
                let (count, impossible) = per_request::count(&series, span);
                counters.push(count);
                dropped += impossible;
                continue;
            }
            refuse_if_mixed(&series)?;
            let Some(clean::Clean { series, counts }) = clean::join(vec![series]) else {
                continue;
            };
            dropped += counts.impossible;
            if counts.used > 1 {
                counters.push(Count::of(&series)?);
            }
        }
        let spans = counters
            .iter()
            .filter(|series| !series.is_input)
            .map(|series| series.counter.span.clone());
        let span = spans.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        let span =
            span.ok_or_else(|| Fault::new("no counter of tokens has two readings").help(PLAINEST))?;
        notes.extend(remarks(&counters));
        if dropped > 0 {
            notes.push(format!(
                "Left out {}.",
                count(dropped, "impossible token count")
            ));
        }
        let interval = stats::median(counters.iter().map(|series| series.interval as f64))
            .unwrap_or(0.0) as i64;
        Ok(Self {
            counters,
            span,
            interval,
            has_wall_clock,
            read_from,
            notes,
        })
    }

    /// The models that its counters name.
    pub fn models(&self) -> BTreeSet<&str> {
        self.counters
            .iter()
            .map(|count| &*count.owner.model)
            .filter(|model| !model.is_empty())
            .collect()
    }

    /// Leaves out the other models' tokens.
    pub fn keep_model(&mut self, model: &str) -> Result<(), Fault> {
        let is_wanted = |count: &Count| count.owner.model.eq_ignore_ascii_case(model);
        if !self.counters.iter().any(is_wanted) {
            let help = match Vec::from_iter(self.models()).join(", ") {
                models if models.is_empty() => {
                    "the token counts need a label or a column named model".into()
                }
                models => format!("they are of {}", excerpt(&models, 300)),
            };
            return Err(
                Fault::new(format!("no token counts are of the model {model:?}")).help(help),
            );
        }
        self.counters.retain(is_wanted);
        Ok(())
    }

    pub fn has_input(&self) -> bool {
        self.counters.iter().any(|series| series.is_input)
    }

    /// Tokens a second in each of so many equal cells of a span.
    pub(crate) fn rates(&self, is_input: bool, span: &Range<i64>, cells: usize) -> Vec<f64> {
        let counters = self
            .counters
            .iter()
            .filter(|count| count.is_input == is_input);
        rates(counters.flat_map(|count| &count.counter.rises), span, cells)
    }
}

const PLAINEST: &str = "the simplest file has the header timestamp,tokens, with a running total";

fn refuse_if_mixed(series: &Series) -> Result<(), Fault> {
    let pairs = series.readings().zip(series.readings().skip(1));
    let clashes = pairs
        .filter(|(a, b)| a.0 == b.0 && (a.1 - b.1).abs() > 0.0)
        .count();
    if clashes * 10 > series.values.len() {
        return Err(Fault::cell(&series.meaning.name, "has different counts at the same times")
            .help("several counters need a column of names, or a numbered one named with --by; or a spreadsheet has dropped the seconds"));
    }
    Ok(())
}

/// Keeps each token once, and the input apart.
fn choose(all: &mut Vec<Series>, notes: &mut Vec<String>) -> Result<(), Fault> {
    let says = |series: &Series, words: &[&str]| {
        series
            .identity
            .part
            .split('\0')
            .any(|value| words.contains(&value))
    };
    let is_sum = |series: &Series| says(series, &["total", "sum", "all", "grand total"]);
    if !all.iter().all(is_sum) && all.extract_if(.., |series| is_sum(series)).count() > 0 {
        notes.push("Left out the token counts that are sums of the others.".into());
    }
    all.retain(|series| !says(series, &["cached", "cache_read"]));
    all.retain(|series| {
        !(series.meaning.quantity == Quantity::TokenRate && says(series, &["input", "prompt"]))
    });
    for series in all
        .iter_mut()
        .filter(|series| says(series, &["input", "prompt"]))
    {
        series.meaning.quantity = Quantity::InputTokens;
    }
    // Beside a count or a rate, a length is a benchmark's setting.
    let is_length = |series: &Series| tokens::is_length(&series.meaning.name);
    let is_output = |series: &Series| {
        series.meaning.quantity != Quantity::InputTokens
            && series.meaning.rank != tokens::WITH_INPUT
    };
    if all
        .iter()
        .any(|series| is_output(series) && !is_length(series))
    {
        all.retain(|series| !is_length(series));
    }
    let kind = |series: &Series| {
        let quantity = series.meaning.quantity;
        (
            quantity == Quantity::InputTokens,
            quantity == Quantity::TokenRate,
            series.meaning.rank,
        )
    };
    let best =
        [false, true].map(|is_input| all.iter().map(kind).filter(|pair| pair.0 == is_input).min());
    all.retain(|series| best.contains(&Some(kind(series))));
    match best {
        [None, _] => Err(Fault::new("this has no count of output tokens").help(PLAINEST)),
        [Some((.., tokens::WITH_INPUT)), Some(_)] => Err(Fault::new(
            "this has the input tokens and a total, and not the output",
        )
        .help("add a column of output_tokens")),
        _ => Ok(()),
    }
}

fn remarks(counters: &[Count]) -> impl Iterator<Item = String> {
    let outputs = || counters.iter().filter(|series| !series.is_input);
    let resets: u64 = outputs().map(|series| series.resets).sum();
    let longest = |of: fn(&Count) -> &Vec<Range<i64>>| {
        let lengths = outputs().flat_map(|series| {
            of(series)
                .iter()
                .map(|gap| gap.end - gap.start)
                .filter(|length| *length > 4 * series.interval)
        });
        lengths.max().map(Seconds::of_micros)
    };
    let rises = || {
        outputs()
            .flat_map(|series| &series.counter.rises)
            .map(|rise| rise.amount)
    };
    let largest = rises().fold(0.0, f64::max) / rises().sum::<f64>();
    let remarks = [
        (resets > 0).then(|| format!("The token counters were reset {}.", count(resets, "time"))),
        longest(|series| &series.vague).map(|gap| format!("The token counts have gaps of up to {gap}, in which no peak can be seen.")),
        longest(|series| &series.lost).map(|gap| format!("A counter was reset within a gap of {gap}, so the tokens of that time are not known.")),
        outputs().any(|series| series.is_rounded).then(|| "The token counts have lost their last digits, as in a spreadsheet, so only slow changes show.".into()),
        (largest > 0.3 && rises().count() > 100).then(|| format!("One step holds {} of all the tokens; check that it is real.", percent(largest))),
    ];
    remarks.into_iter().flatten()
}
