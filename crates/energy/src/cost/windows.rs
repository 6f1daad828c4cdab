//! Power and tokens side by side, in equal windows of time.

use std::ops::Range;

use wattchdog_text::stamp::SECOND;

use crate::audit::timeline;
use crate::stats;
use crate::trace::{Count, Device, TokenLog};

/// Long enough that a request's tokens and its watts mostly fall in the same window.
const SHORTEST: i64 = 60 * SECOND;
const READINGS_EACH: i64 = 8;
/// How many windows a short trace is still cut into, and a long one at most.
const FEWEST: i64 = 40;
const MOST: i64 = 20_000;
const MOST_CELLS: i64 = 2_000_000;

#[derive(Clone, Copy)]
pub struct Window {
    pub watts: f64,
    pub devices: f64,
    /// Tokens a second.
    pub output: f64,
    pub input: f64,
    /// Nothing in it was bridged or guessed, so it may be fitted.
    pub is_clear: bool,
}

/// Windows made of cells of about half a reading, by which the tokens can be shifted against the power.
pub struct Grid {
    span: Range<i64>,
    cells_each: usize,
    power: Vec<Option<Window>>,
    /// Running sums over the cells, of output and of input.
    tokens: [Vec<f64>; 2],
}

impl Grid {
    /// Without devices, every window has 0 W.
    pub fn of(devices: &[Device], tokens: &TokenLog, span: Range<i64>) -> Self {
        let intervals = devices
            .iter()
            .map(|device| device.power.times.interval() as f64);
        let interval = (stats::median(intervals).unwrap_or(0.0) as i64)
            .max(tokens.interval)
            .max(1);
        let length = span.end - span.start;
        let width = SHORTEST
            .max(READINGS_EACH * interval)
            .min(length / FEWEST)
            .max(interval)
            .max(length / MOST);
        let count = (length / width).max(1);
        let cells_each =
            ((2 * length / count + interval / 2) / interval).clamp(1, MOST_CELLS / count) as usize;
        let count = count as usize;

        let vague = shares(tokens, &span, count, |series| {
            let Range { start, end } = series.counter.span;
            [
                series.vague.clone(),
                vec![start - tokens.interval..start, end..end + tokens.interval],
            ]
            .concat()
        });
        let lost = shares(tokens, &span, count, |series| series.lost.clone());
        let columns = timeline::columns(devices, span.clone(), count);
        let power = Vec::from_iter(columns.iter().zip(vague).zip(lost).map(
            |((column, vague), lost)| {
                if lost > 0.05 {
                    return None;
                }
                let watts = if devices.is_empty() {
                    0.0
                } else {
                    column.total()?
                };
                let is_clear = vague < 0.02 && column.covered >= 0.9 * column.devices();
                Some(Window {
                    watts,
                    devices: column.devices().max(1.0),
                    output: 0.0,
                    input: 0.0,
                    is_clear,
                })
            },
        ));
        let running = |is_input| {
            let sums = tokens
                .rates(is_input, &span, count * cells_each)
                .into_iter()
                .scan(0.0, |sum, rate| {
                    *sum += rate;
                    Some(*sum)
                });
            [0.0].into_iter().chain(sums).collect()
        };
        Self {
            tokens: [false, true].map(running),
            span,
            cells_each,
            power,
        }
    }

    /// Those that have power, each with the tokens of so many cells later.
    pub fn windows(&self, shift: isize) -> Vec<Window> {
        let window = |(at, window): (usize, &Option<Window>)| {
            let from = (at * self.cells_each).checked_add_signed(shift)?;
            let rate = |sums: &Vec<f64>| {
                Some((sums.get(from + self.cells_each)? - sums[from]) / self.cells_each as f64)
            };
            Some(Window {
                output: rate(&self.tokens[0])?,
                input: rate(&self.tokens[1])?,
                ..(*window)?
            })
        };
        self.power.iter().enumerate().filter_map(window).collect()
    }

    /// The stretches that have power, in microseconds.
    pub fn measured(&self) -> Vec<Range<i64>> {
        let width = (self.span.end - self.span.start) as f64 / self.power.len() as f64;
        let (time, mut end) = (
            |at: usize| self.span.start + (at as f64 * width).round() as i64,
            0,
        );
        let runs = self
            .power
            .chunk_by(|a, b| a.is_some() == b.is_some())
            .filter_map(|run| {
                end += run.len();
                run[0].map(|_| time(end - run.len())..time(end))
            });
        runs.collect()
    }
}

/// For each window, how much of the usual traffic is with counters that have such a stretch in it.
fn shares(
    tokens: &TokenLog,
    span: &Range<i64>,
    count: usize,
    stretches: impl Fn(&Count) -> Vec<Range<i64>>,
) -> Vec<f64> {
    let outputs = || tokens.counters.iter().filter(|series| !series.is_input);
    let all = outputs().map(|series| series.counter.total()).sum::<f64>()
        / (tokens.span.end - tokens.span.start) as f64;
    let (mut shares, width) = (
        vec![0.0; count],
        (span.end - span.start) as f64 / count as f64,
    );
    for series in outputs() {
        let Range { start, end } = series.counter.span;
        let share = series.counter.total() / (end - start) as f64 / all.max(f64::MIN_POSITIVE);
        for vague in stretches(series) {
            let [from, to] =
                [vague.start, vague.end].map(|time| (time - span.start) as f64 / width);
            shares
                .iter_mut()
                .take(to.ceil() as usize)
                .skip(from as usize)
                .for_each(|sum| *sum += share);
        }
    }
    shares
}
