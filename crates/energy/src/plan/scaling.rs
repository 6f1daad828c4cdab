//! A scaler that sees demand only once it has come.

use std::collections::VecDeque;

use super::fixed::NodeRates;
use super::{Demand, Policy, Tick, nodes_for};
use crate::units::Seconds;

const TICK: Seconds = Seconds(10.0);
const MOST_TICKS: usize = 2_000_000;

/// Each model has a scaler of its own.
pub fn ticks(demand: &Demand, node: NodeRates, policy: &Policy) -> Vec<Tick> {
    let parts = ((demand.step.0 / TICK.0).ceil() as usize)
        .min(MOST_TICKS / demand.rates.len())
        .max(1);
    let count = |time: Seconds| (time.0 / demand.step.0 * parts as f64 - 1e-9).ceil() as usize;
    let mut all = vec![Tick::default(); demand.rates.len() * parts];
    for model in &demand.models {
        let rates = &model.rates[model.steps.clone()];
        let rates = Vec::from_iter(
            rates
                .iter()
                .flat_map(|rate| std::iter::repeat_n(*rate, parts)),
        );
        // A day begins with the nodes that the days before it left.
        let before = if demand.repeats { 2 * rates.len() } else { 0 };
        let days = rates.iter().cycle().take(before + rates.len());
        let wanted =
            Vec::from_iter(days.map(|rate| nodes_for(*rate, node.usable).max(policy.fewest_nodes)));
        let paid = trailing(&wanted, count(policy.scale_down_after), |new, old| {
            new >= old
        });
        // The newest go first, so those that serve are the ones that were paid for all through a start-up.
        let ready = trailing(&paid, count(policy.start_up), |new, old| new <= old);
        for (at, (tick, rate)) in all[model.steps.start * parts..]
            .iter_mut()
            .zip(&rates)
            .enumerate()
        {
            tick.asked += rate;
            tick.served += rate.min(f64::from(ready[before + at]) * node.full);
            tick.paid = tick.paid.saturating_add(paid[before + at]);
            tick.ready = tick.ready.saturating_add(ready[before + at]);
        }
    }
    all
}

/// The best of each value and the `reach` before it.
fn trailing(values: &[u32], reach: usize, beats: impl Fn(u32, u32) -> bool) -> Vec<u32> {
    let mut best = VecDeque::new();
    Vec::from_iter(values.iter().enumerate().map(|(at, value)| {
        while best
            .pop_back_if(|old| beats(*value, values[*old]))
            .is_some()
        {}
        best.push_back(at);
        best.pop_front_if(|old| *old + reach < at);
        values[best[0]]
    }))
}
