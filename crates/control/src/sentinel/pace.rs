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

/// What a budget in watts has done to the slow interval.
#[derive(Debug)]
pub(super) struct Pacing {
    /// As configured. A budget changes the policy's.
    usual_interval: Duration,
    pub reported: Option<Pace>,
}

impl Pacing {
    pub fn new(usual_interval: Duration) -> Self {
        Self {
            usual_interval,
            reported: None,
        }
    }

    /// The interval that the budget alone would set. Zero without a budget or a price.
    pub fn affordable_interval(&self) -> Duration {
        let joules_and_watts = self
            .reported
            .and_then(|pace| Some((pace.price?.0, pace.budget.watts)));
        joules_and_watts.map_or(Duration::ZERO, |(joules, watts)| {
            time_to_afford(joules, watts)
        })
    }
}

fn time_to_afford(joules: f64, watts: f64) -> Duration {
    Duration::try_from_secs_f64(joules / watts).unwrap_or(Duration::MAX)
}

impl Pace {
    pub fn watts(&self) -> Option<f64> {
        self.price
            .map(|(joules, _)| joules / self.every.as_secs_f64())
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
            time_to_afford(joules, budget.watts).max(shortest)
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
            self.pacing.usual_interval,
            measured,
            has_counters,
        );
        self.policy.probe_every = pace.every;
        let is_alike = |old: &Pace| {
            (old.every.div_duration_f64(pace.every) - 1.0).abs() < 0.05
                && (old.is_over_budget(), old.price.map(|price| price.1))
                    == (pace.is_over_budget(), pace.price.map(|price| price.1))
        };
        if !self.pacing.reported.as_ref().is_some_and(is_alike) {
            self.pacing.reported = Some(pace);
            self.events.push(Event::Paced(pace));
        }
    }
}
