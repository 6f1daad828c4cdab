//! A fleet's cost, shared out by a label of its token counters. Each group pays for the cards that it
//! held. Only cards that several groups held at once are split, by their tokens.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::claims::{Claim, CounterIndex, Links};
use super::holdings::{self, Holding, Use};
use super::{AtLoad, Bill, Measured, PerToken};
use crate::trace::{Count, TokenLog, Trace};

/// A group with more of its tokens from cards that were not found gets no figure per token.
const MOST_UNPLACED: f64 = 0.05;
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
    /// Costliest first. Their shares add up to 1.
    pub groups: Vec<Group>,
    /// The share of the cards' time that was split by tokens.
    pub by_tokens: f64,
    /// Whether any label says which cards made which tokens.
    pub is_linked: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Payer {
    /// A value of the label. It is empty for counters that lack it.
    Named(String),
    /// Those who held cards and have no token counter.
    NoTokens,
    Nobody,
}

pub struct Group {
    pub payer: Payer,
    pub output_tokens: f64,
    pub input_tokens: f64,
    /// `None` unless the power is of cards.
    pub gpu_hours: Option<f64>,
    /// Of the energy, floor included.
    pub energy_share: f64,
    /// Of the money, in which rent follows the cards' time. Without a price it is that of the energy.
    pub share: f64,
    /// Some of its tokens came from cards that no reading could be linked to, so its cost is too low.
    pub lacks_cards: bool,
    /// For its own output tokens, at the load of the whole fleet.
    pub per_token: Option<AtLoad<PerToken>>,
}

impl Payer {
    pub fn name(&self) -> &str {
        match self {
            Self::Named(name) => name,
            Self::NoTokens => "no tokens",
            Self::Nobody => "nobody",
        }
    }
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
    /// `power` and `tokens` must both have been read for a split `by` this label.
    pub fn of(
        power: Option<&Trace>,
        tokens: &TokenLog,
        by: &str,
        measured: &Measured,
        bill: &Bill,
        weight: Option<f64>,
    ) -> Self {
        let fitted = measured
            .fit
            .as_ref()
            .filter(|_| measured.is_straight)
            .and_then(|fit| fit.input_weight);
        let weight = weight
            .map(Weight::Given)
            .or(fitted.map(Weight::Fitted))
            .unwrap_or(Weight::Usual);
        let holdings = match power {
            Some(trace) => {
                let links = Links::of(&trace.devices, &tokens.counters, by);
                holdings::of(&trace.devices, &links, &measured.stretches)
            }
            None => [(
                Holding::throughout(Claim::Everyone),
                Use {
                    card_seconds: 1.0,
                    joules: 1.0,
                },
            )]
            .into(),
        };
        let mut books = Books {
            counters: &tokens.counters,
            index: CounterIndex::of(tokens.counters.iter().map(|count| &count.owner).collect()),
            priced: &measured.stretches,
            input_weight: weight.get(),
            accounts: BTreeMap::new(),
            is_placed: vec![false; tokens.counters.len()],
            by_tokens: Use::default(),
        };
        let mut whole = Use::default();
        for (holding, used) in holdings.iter().filter(|(_, used)| used.card_seconds > 0.0) {
            books.charge(holding, *used);
            whole += *used;
        }
        books.count_tokens();

        let by_tokens = ratio(books.by_tokens.card_seconds, whole.card_seconds);
        let mut groups = Vec::from_iter(
            books
                .accounts
                .into_values()
                .map(|account| account.close(whole, measured, bill)),
        );
        groups.sort_by(|a, b| b.share.total_cmp(&a.share));
        let is_linked = !holdings
            .keys()
            .any(|holding| holding.claims.contains(&Claim::Everyone));
        Self {
            weight,
            groups,
            by_tokens,
            is_linked,
        }
    }
}

fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}

struct Account {
    payer: Payer,
    used: Use,
    output_tokens: f64,
    input_tokens: f64,
    /// Output tokens that no card was linked to.
    unplaced_tokens: f64,
}

struct Books<'a> {
    counters: &'a [Count],
    index: CounterIndex<'a>,
    priced: &'a [Range<i64>],
    input_weight: f64,
    /// By the payer in lower case, since the two logs may spell a name differently.
    accounts: BTreeMap<Payer, Account>,
    /// For each counter, whether some card was linked to it.
    is_placed: Vec<bool>,
    by_tokens: Use,
}

impl Books<'_> {
    fn account(&mut self, payer: Payer) -> &mut Account {
        let key = match &payer {
            Payer::Named(name) => Payer::Named(name.to_lowercase()),
            other => other.clone(),
        };
        let empty = Account {
            payer,
            used: Use::default(),
            output_tokens: 0.0,
            input_tokens: 0.0,
            unplaced_tokens: 0.0,
        };
        self.accounts.entry(key).or_insert(empty)
    }

    /// A holder without counters pays an equal part. The others pool theirs.
    fn charge(&mut self, holding: &Holding, used: Use) {
        let part = used * (1.0 / holding.claims.len() as f64);
        let mut pooled = Use::default();
        let mut in_pool = BTreeSet::new();
        for claim in &holding.claims {
            let covered = self.index.covered_by(claim);
            match claim {
                _ if !covered.is_empty() => pooled += part,
                Claim::Group(name) => self.account(Payer::Named(name.clone())).used += part,
                Claim::Nobody => self.account(Payer::Nobody).used += part,
                _ => self.account(Payer::NoTokens).used += part,
            }
            in_pool.extend(covered);
        }

        let mut work = BTreeMap::<&str, f64>::new();
        let counters = self.counters;
        for &at in &in_pool {
            self.is_placed[at] = true;
            work.insert(&counters[at].owner.group, 0.0);
        }
        if work.len() > 1 {
            self.by_tokens += pooled;
            for counter in in_pool.iter().map(|at| &counters[*at]) {
                let weight = if counter.is_input {
                    self.input_weight
                } else {
                    1.0
                };
                *work.entry(&counter.owner.group).or_default() +=
                    weight * holding.gain(&counter.counter, self.priced).0;
            }
        }
        let all: f64 = work.values().sum();
        for (group, tokens) in &work {
            let share = if all > 0.0 {
                tokens / all
            } else {
                1.0 / work.len() as f64
            };
            self.account(Payer::Named((*group).into())).used += pooled * share;
        }
    }

    fn count_tokens(&mut self) {
        let always = Holding::throughout(Claim::Everyone);
        for (at, counter) in self.counters.iter().enumerate() {
            let (tokens, _) = always.gain(&counter.counter, self.priced);
            let is_placed = self.is_placed[at];
            let account = self.account(Payer::Named(counter.owner.group.clone()));
            if counter.is_input {
                account.input_tokens += tokens;
            } else {
                account.output_tokens += tokens;
                account.unplaced_tokens += if is_placed { 0.0 } else { tokens };
            }
        }
    }
}

impl Account {
    fn close(self, whole: Use, measured: &Measured, bill: &Bill) -> Group {
        let time_share = ratio(self.used.card_seconds, whole.card_seconds);
        let energy_share = if whole.joules > 0.0 {
            self.used.joules / whole.joules
        } else {
            time_share
        };
        let hourly =
            bill.rent.unwrap_or(0.0) * time_share + bill.electricity.unwrap_or(0.0) * energy_share;
        let share = bill
            .total
            .filter(|total| *total > 0.0)
            .map_or(energy_share, |total| hourly / total);
        let lacks_cards = self.unplaced_tokens > MOST_UNPLACED * self.output_tokens;
        let fleet = bill
            .per_token
            .as_ref()
            .filter(|_| self.output_tokens > 0.0 && !lacks_cards);
        let per_token = fleet.and_then(|fleet| {
            let (fleet, load) = fleet.with_load();
            let token_share = self.output_tokens / measured.output_tokens;
            let scaled = |figure: Option<f64>, share: f64| Some(figure? * share / token_share);
            AtLoad::new(load, |_| PerToken {
                joules: scaled(fleet.joules, energy_share),
                money: scaled(fleet.money, share),
                rent: scaled(fleet.rent, time_share),
                electricity: scaled(fleet.electricity, energy_share),
                grams: scaled(fleet.grams, energy_share),
                naive_joules: scaled(fleet.naive_joules, energy_share),
                naive_money: scaled(fleet.naive_money, share),
            })
        });
        Group {
            payer: self.payer,
            output_tokens: self.output_tokens,
            input_tokens: self.input_tokens,
            gpu_hours: measured
                .point
                .load
                .gpus
                .map(|_| self.used.card_seconds / 3600.0),
            energy_share,
            share,
            lacks_cards,
            per_token,
        }
    }
}
