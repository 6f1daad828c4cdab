//! A scaler that sees demand only once it has come.

use std::collections::VecDeque;

use super::{Demand, Policy};
use crate::units::Seconds;

const TICK: Seconds = Seconds(10.0);
const MOST_TICKS: usize = 2_000_000;

/// For each tick: the demand, and how many nodes are paid for and how many of those serve.
pub fn follow(demand: &Demand, policy: &Policy, wanted: impl Fn(f64) -> u32) -> (Vec<f64>, Vec<[u32; 2]>) {
    let parts = ((demand.step.0 / TICK.0).ceil() as usize).min(MOST_TICKS / demand.rates.len()).max(1);
    let rates = Vec::from_iter(demand.rates.iter().flat_map(|rate| std::iter::repeat_n(*rate, parts)));
    let ticks = |time: Seconds| (time.0 / demand.step.0 * parts as f64 - 1e-9).ceil() as usize;

    // A day begins with the nodes that the days before it left.
    let before = if demand.repeats { 2 * rates.len() } else { 0 };
    let wanted = Vec::from_iter(rates.iter().cycle().take(before + rates.len()).map(|rate| wanted(*rate)));
    let paid = trailing(&wanted, ticks(policy.scale_down_after), |new, old| new >= old);
    // The newest go first, so those that serve are the ones that were paid for all through a start-up.
    let ready = trailing(&paid, ticks(policy.start_up), |new, old| new <= old);
    (rates, paid.into_iter().zip(ready).skip(before).map(Into::into).collect())
}

/// The best of each value and the `reach` before it.
fn trailing(values: &[u32], reach: usize, beats: impl Fn(u32, u32) -> bool) -> Vec<u32> {
    let mut best = VecDeque::new();
    Vec::from_iter(values.iter().enumerate().map(|(at, value)| {
        while best.pop_back_if(|old| beats(*value, values[*old])).is_some() {}
        best.push_back(at);
        best.pop_front_if(|old| *old + reach < at);
        values[best[0]]
    }))
}
