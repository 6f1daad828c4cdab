//! From a budget in watts to the slow interval.

use std::time::Duration;

use super::{Event, Policy, Sentinel};

/// The golden ratio's fraction: its multiples cover an interval as evenly as any can.
const GOLDEN: f64 = 0.618_033_988_749_895;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WattBudget {
    pub watts: f64,
    /// From a fault in an idle server to its conviction.
    pub detect_within: Duration,
    pub probe_timeout: Duration,
    /// A probe's price as the user gave it, until one is measured.
    pub joules: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub budget: WattBudget,
    pub every: Duration,
    /// The price that it rests on, and whether that was measured.
    pub price: Option<(f64, bool)>,
    pub detects_in: Duration,
}

impl Pace {
    pub fn watts(&self) -> Option<f64> {
        self.price
            .map(|(joules, _)| joules / self.every.as_secs_f64())
    }

    /// The interval that the budget alone would set. Zero without a price.
    pub(super) fn affordable_interval(&self) -> Duration {
        self.price.map_or(Duration::ZERO, |(joules, _)| {
            Duration::try_from_secs_f64(joules / self.budget.watts).unwrap_or(Duration::MAX)
        })
    }

    pub fn is_over_budget(&self) -> bool {
        self.watts()
            .is_some_and(|watts| watts > self.budget.watts * 1.001)
    }

    pub fn is_too_slow(&self) -> bool {
        self.detects_in > self.budget.detect_within
    }

    /// Finding a zombie goes before the budget.
    fn of(
        policy: &Policy,
        budget: WattBudget,
        usual: Duration,
        measured: Option<f64>,
        has_counters: bool,
    ) -> Self {
        let failures = if has_counters {
            policy.failures
        } else {
            policy.failures.max(policy.timeouts)
        };
        let rest = policy
            .tick
            .max(budget.probe_timeout)
            .saturating_mul(failures)
            + policy.dither();
        // Any closer, and the cards would never be seen at rest, so the price would seem to be zero.
        let shortest = policy
            .meter_window
            .map_or(policy.tick, |window| policy.tick.max(3 * window));
        let price = measured
            .map(|joules| (joules, true))
            .or(budget.joules.map(|joules| (joules, false)));
        let wanted = price.map_or(usual, |(joules, _)| {
            Duration::try_from_secs_f64(joules / budget.watts)
                .unwrap_or(Duration::MAX)
                .max(shortest)
        });
        let every = wanted
            .min(budget.detect_within.saturating_sub(rest))
            .max(policy.tick);
        Self {
            budget,
            every,
            price,
            detects_in: every + rest,
        }
    }
}

impl Policy {
    /// Power is read on a beat, and probes that kept step with it would all be misread alike.
    fn dither(&self) -> Duration {
        self.meter_window
            .map_or(Duration::ZERO, |window| window / 2)
    }
}

impl Sentinel {
    /// Each probe falls a golden step later in the beat than the last, so a few cover it evenly.
    pub(super) fn slow_interval(&self) -> Duration {
        let (every, beat) = (self.policy.probe_every, self.policy.dither());
        if beat.is_zero() {
            every
        } else {
            beat.mul_f64((every.div_duration_f64(beat) - GOLDEN).ceil() + GOLDEN)
        }
    }

    pub(super) fn set_pace(&mut self, measured: Option<f64>) {
        let Some(budget) = self.policy.watt_budget else {
            return;
        };
        // What was measured is kept up no more.
        let measured = measured.filter(|_| self.policy.meter_window.is_some());
        let has_counters = self.traffic.shows_tokens != Some(false);
        let pace = Pace::of(
            &self.policy,
            budget,
            self.usual_interval,
            measured,
            has_counters,
        );
        self.policy.probe_every = pace.every;
        let is_alike = |old: &Pace| {
            (old.every.div_duration_f64(pace.every) - 1.0).abs() < 0.05
                && (old.is_over_budget(), old.price.map(|price| price.1))
                    == (pace.is_over_budget(), pace.price.map(|price| price.1))
        };
        if !self.pace_said.as_ref().is_some_and(is_alike) {
            self.pace_said = Some(pace);
            self.events.push(Event::Paced(pace));
        }
    }
}
