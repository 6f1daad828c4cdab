//! A fleet's cost, shared out by a label of its token counters.

use std::collections::BTreeMap;

use super::{AtLoad, Bill, Measured, PerToken};
use crate::trace::TokenLog;

/// About what providers charge for an input token against an output token.
const USUAL_WEIGHT: f64 = 0.25;

/// What an input token counts for, where an output token is 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Weight {
    Given(f64),
    Fitted(f64),
    Usual,
}

pub struct Split {
    pub weight: Weight,
    /// Costliest first.
    pub groups: Vec<Group>,
}

pub struct Group {
    pub name: String,
    pub output_tokens: f64,
    pub input_tokens: f64,
    /// Of the energy and of the money, floor included.
    pub share: f64,
    /// For its own output tokens, at the load of the whole fleet.
    pub per_token: Option<AtLoad<PerToken>>,
}

impl Weight {
    pub fn get(self) -> f64 {
        match self {
            Self::Given(weight) | Self::Fitted(weight) => weight,
            Self::Usual => USUAL_WEIGHT,
        }
    }
}

impl Split {
    pub fn of(tokens: &TokenLog, measured: &Measured, bill: &Bill, weight: Option<f64>) -> Self {
        let fitted = measured.fit.as_ref().filter(|_| measured.is_straight).and_then(|fit| fit.input_weight);
        let weight = weight.map(Weight::Given).or(fitted.map(Weight::Fitted)).unwrap_or(Weight::Usual);
        let mut counts = BTreeMap::<&str, [f64; 2]>::new();
        for own in &tokens.counters {
            let amounts =
                measured.stretches.iter().map(|stretch| own.counter.between(stretch.start, stretch.end).0);
            counts.entry(&own.group).or_default()[usize::from(own.is_input)] += amounts.sum::<f64>();
        }
        let work = |[output, input]: [f64; 2]| output + weight.get() * input;
        let all = counts.values().copied().map(work).sum::<f64>().max(f64::MIN_POSITIVE);
        let mut groups = Vec::from_iter(counts.into_iter().map(|(name, [output, input])| {
            let share = work([output, input]) / all;
            let per_token = bill.per_token.as_ref().filter(|_| output > 0.0).and_then(|fleet| {
                let ((fleet, load), factor) = (fleet.with_load(), share * measured.output_tokens / output);
                let own = |figure: Option<f64>| Some(figure? * factor);
                AtLoad::new(load, |_| PerToken {
                    joules: own(fleet.joules),
                    money: own(fleet.money),
                    rent: own(fleet.rent),
                    electricity: own(fleet.electricity),
                    grams: own(fleet.grams),
                    naive_joules: own(fleet.naive_joules),
                    naive_money: own(fleet.naive_money),
                })
            });
            Group { name: name.into(), output_tokens: output, input_tokens: input, share, per_token }
        }));
        groups.sort_by(|a, b| b.share.total_cmp(&a.share));
        Self { weight, groups }
    }
}
