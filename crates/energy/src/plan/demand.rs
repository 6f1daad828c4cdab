//! Tokens a second, through a history or a typical day.

use wattchdog_text::stamp::{DAY, SECOND};

use crate::trace::TokenLog;
use crate::units::Seconds;

/// Bursts within this time are taken to wait in a queue.
const SHORTEST_STEP: i64 = 60 * SECOND;
const MOST_STEPS: i64 = 1_000_000;

pub struct Demand {
    /// In equal steps.
    pub rates: Vec<f64>,
    pub step: Seconds,
    /// Its end runs on into its beginning.
    pub repeats: bool,
}

impl Demand {
    /// From rates that share a day equally. `None` if there are none.
    pub fn of_day(rates: Vec<f64>) -> Option<Self> {
        (!rates.is_empty()).then(|| Self {
            step: Seconds(86_400.0 / rates.len() as f64),
            rates,
            repeats: true,
        })
    }

    pub fn of_log(log: &TokenLog) -> Self {
        let length = log.span.end - log.span.start;
        let steps = (length as f64 / log.interval.max(SHORTEST_STEP) as f64).round() as i64;
        let steps = steps.clamp(1, MOST_STEPS) as usize;
        Self {
            rates: log.rates(false, &log.span, steps),
            step: Seconds::of_micros(length) * (1.0 / steps as f64),
            repeats: !log.has_wall_clock && length == DAY,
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
