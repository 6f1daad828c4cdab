//! Tokens a second, through a history or a typical day.

use std::collections::BTreeMap;
use std::ops::Range;

use wattchdog_text::stamp::{DAY, SECOND};

use super::probes;
use crate::trace::{Count, TokenLog, rates};
use crate::units::Seconds;

/// Bursts within this time are taken to wait in a queue.
const SHORTEST_STEP: i64 = 60 * SECOND;
const MOST_STEPS: i64 = 1_000_000;
/// A log with very many models gets longer steps.
const MOST_STEPS_OF_ALL_MODELS: usize = 20_000_000;

pub struct Demand {
    /// Of all the models, in equal steps.
    pub rates: Vec<f64>,
    /// At least one. A node serves only one of them.
    pub models: Vec<ModelDemand>,
    pub step: Seconds,
    /// Its end runs on into its beginning.
    pub repeats: bool,
    /// The tokens that were left out, as those of health probes.
    pub probe_tokens: f64,
}

pub struct ModelDemand {
    /// Empty if the log names none.
    pub name: String,
    pub rates: Vec<f64>,
    /// The steps in which it was deployed.
    pub steps: Range<usize>,
}

impl ModelDemand {
    pub fn peak(&self) -> f64 {
        self.rates.iter().copied().fold(0.0, f64::max)
    }

    pub fn mean(&self) -> f64 {
        self.rates.iter().sum::<f64>() / self.rates.len() as f64
    }
}

impl Demand {
    /// From rates that share a day equally. `None` if there are none.
    pub fn of_day(rates: Vec<f64>) -> Option<Self> {
        (!rates.is_empty()).then(|| Self {
            step: Seconds(86_400.0 / rates.len() as f64),
            models: vec![ModelDemand {
                name: String::new(),
                rates: rates.clone(),
                steps: 0..rates.len(),
            }],
            rates,
            repeats: true,
            probe_tokens: 0.0,
        })
    }

    pub fn of_log(log: &TokenLog) -> Self {
        let span = &log.span;
        let length = span.end - span.start;
        let repeats = !log.has_wall_clock && length == DAY;
        let by_model = counters_by_model(log);
        let steps = (length as f64 / log.interval.max(SHORTEST_STEP) as f64).round() as i64;
        let steps =
            (steps.clamp(1, MOST_STEPS) as usize).min(MOST_STEPS_OF_ALL_MODELS / by_model.len());
        let step = Seconds::of_micros(length) * (1.0 / steps as f64);
        let step_at = |time: i64| Seconds::of_micros(time - span.start).0 / step.0;

        let mut models = Vec::new();
        for counters in by_model.values() {
            // A typical day is what someone expects, and has no probes in it.
            let rises = Vec::from_iter(counters.iter().flat_map(|count| match repeats {
                true => count.counter.rises.clone(),
                false => probes::without(&count.counter.rises),
            }));
            let start = counters
                .iter()
                .map(|count| count.counter.span.start)
                .min()
                .unwrap_or(span.start);
            let end = counters
                .iter()
                .map(|count| count.counter.span.end)
                .max()
                .unwrap_or(span.end);
            let deployed = step_at(start) as usize..steps.min(step_at(end).ceil() as usize);
            models.push(ModelDemand {
                name: counters
                    .first()
                    .map_or(String::new(), |count| count.owner.model.clone()),
                rates: rates(rises.iter(), span, steps),
                steps: if by_model.len() > 1 {
                    deployed
                } else {
                    0..steps
                },
            });
        }
        let total = Vec::from_iter(
            (0..steps).map(|at| models.iter().map(|model| model.rates[at]).sum::<f64>()),
        );
        let with_probes: f64 = log.rates(false, span, steps).iter().sum();
        let probe_tokens = ((with_probes - total.iter().sum::<f64>()) * step.0)
            .round()
            .max(0.0);
        Self {
            rates: total,
            models,
            step,
            repeats,
            probe_tokens,
        }
    }

    pub fn duration(&self) -> Seconds {
        self.step * self.rates.len() as f64
    }

    pub fn peak(&self) -> f64 {
        self.rates.iter().copied().fold(0.0, f64::max)
    }

    pub fn mean(&self) -> f64 {
        self.rates.iter().sum::<f64>() / self.rates.len() as f64
    }
}

/// The counters of output that run within the log's span. There is always at least one entry.
fn counters_by_model(log: &TokenLog) -> BTreeMap<String, Vec<&Count>> {
    let mut by_model = BTreeMap::<String, Vec<&Count>>::new();
    for count in log.counters.iter().filter(|count| !count.is_input) {
        if count.counter.span.start < log.span.end && count.counter.span.end > log.span.start {
            by_model
                .entry(count.owner.model.to_lowercase())
                .or_default()
                .push(count);
        }
    }
    if by_model.is_empty() {
        by_model.insert(String::new(), Vec::new());
    }
    by_model
}
