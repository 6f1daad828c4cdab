//! Adds the cards' accounts up by label, and gives each group the tokens that its cards made.

use std::collections::BTreeMap;

use super::account::{Account, Context, Gap};
use super::dimension::{Dimension, Value};
use super::grid::seconds;
use super::holders::Join;
use super::stay::Stay;
use super::tally::{Amount, State, Tally};
use super::workload;
use crate::read::Owner;

/// An idle card made few tokens, and yet a server whose work no reading caught made all of its own.
const WEIGHT_OF_IDLE_TIME: f64 = 1e-6;

pub struct Group {
    /// One for each label.
    pub values: Vec<Value>,
    pub tally: Tally,
    /// `None` if no engine is known to run on its cards.
    pub output_tokens: Option<f64>,
}

/// The engines of one join that have the same labels, as the models of a pod that serves several.
struct Variant {
    labels: Vec<String>,
    /// Its share of the cards' time.
    share: f64,
    /// Its tokens for each unit of a stay's [`weight`].
    tokens_per_weight: f64,
}

struct Name {
    values: Vec<Value>,
    share: f64,
    tokens_per_weight: Option<f64>,
}

pub struct Grouping<'a> {
    context: &'a Context<'a>,
    dimensions: Vec<Dimension>,
    /// For each join.
    variants: Vec<Vec<Variant>>,
    groups: BTreeMap<Vec<Value>, (Tally, Option<f64>)>,
}

/// Tokens are divided among the cards that may have made them by this.
fn weight(stay: &Stay) -> f64 {
    stay.tally[State::Working].gpu_seconds + WEIGHT_OF_IDLE_TIME * stay.tally.total().gpu_seconds
}

impl<'a> Grouping<'a> {
    /// `tokens` are each engine's. Returns the groups in the order of their names.
    pub fn of(
        context: &'a Context<'a>,
        accounts: &[Account],
        by: &[String],
        tokens: &[f64],
    ) -> Vec<Group> {
        let has_slurm = context
            .holders
            .all
            .iter()
            .any(|holder| !holder.owner.job.is_empty());
        let dimensions = by
            .iter()
            .map(|label| Dimension::of(label, has_slurm))
            .collect();
        let mut grouping = Self {
            context,
            dimensions,
            variants: Vec::new(),
            groups: BTreeMap::new(),
        };

        let mut join_weights = vec![0.0; context.holders.joins.len()];
        for stay in accounts.iter().flat_map(|account| &account.stays) {
            if let Some(join) = context.holders.all[stay.holder].join {
                join_weights[join] += weight(stay);
            }
        }
        let mut engine_weights = vec![0.0; tokens.len()];
        for (join, weight) in context.holders.joins.iter().zip(join_weights) {
            for engine in &join.engines {
                engine_weights[*engine] += weight;
            }
        }
        let per_weight =
            |(tokens, weight): (&f64, f64)| if weight > 0.0 { tokens / weight } else { 0.0 };
        let tokens_per_weight = Vec::from_iter(tokens.iter().zip(engine_weights).map(per_weight));
        grouping.variants = context
            .holders
            .joins
            .iter()
            .map(|join| grouping.variants_of(join, &tokens_per_weight))
            .collect();

        for (card, account) in accounts.iter().enumerate() {
            for stay in &account.stays {
                grouping.add_stay(stay);
            }
            for gap in &account.gaps {
                grouping.add_gap(card, gap);
            }
        }
        let group = |(values, (tally, output_tokens))| Group {
            values,
            tally,
            output_tokens,
        };
        grouping.groups.into_iter().map(group).collect()
    }

    fn labels(&self, owner: &Owner, workload: &str) -> Vec<String> {
        let label = |(at, dimension): (usize, &Dimension)| {
            dimension.of_owner(
                owner,
                workload,
                owner.kept.get(at).map_or("", String::as_str),
            )
        };
        self.dimensions.iter().enumerate().map(label).collect()
    }

    /// In each cell, the engines that are there share the cards by their tokens, or evenly if they made none.
    fn variants_of(&self, join: &Join, tokens_per_weight: &[f64]) -> Vec<Variant> {
        let fleet = self.context.fleet;
        let cells = fleet.frame.grid.cells_in(&self.context.span);
        let read_cells = |engine: usize| {
            let all = &fleet.engines[engine].cells;
            let read = all
                .range()
                .filter(|at| cells.contains(at) && all.get(*at).is_read);
            read.map(|at| (at, f64::from(all.get(at).tokens) + f64::EPSILON))
        };
        let mut in_cell = vec![0.0; join.traffic.range().len()];
        let first = join.traffic.range().start;
        for (at, tokens) in join.engines.iter().flat_map(|engine| read_cells(*engine)) {
            in_cell[at - first] += tokens;
        }
        let mut by_labels = BTreeMap::<Vec<String>, (f64, f64)>::new();
        for &engine in &join.engines {
            let owner = &fleet.engines[engine].owner;
            let (time, made) = by_labels
                .entry(self.labels(owner, &workload::of_pod(&owner.pod)))
                .or_default();
            *time += f64::EPSILON
                + read_cells(engine)
                    .map(|(at, tokens)| tokens / in_cell[at - first])
                    .sum::<f64>();
            *made += tokens_per_weight[engine];
        }
        let all_time: f64 = by_labels.values().map(|(time, _)| time).sum();
        let variant = |(labels, (time, tokens)): (_, (f64, f64))| Variant {
            labels,
            share: time / all_time,
            tokens_per_weight: tokens,
        };
        by_labels.into_iter().map(variant).collect()
    }

    /// The card's own labels come first, and its engines give those that it lacks.
    fn values(
        &self,
        card: usize,
        holder: usize,
        of_engine: &[String],
        otherwise: &Value,
    ) -> Vec<Value> {
        let card = &self.context.fleet.cards[card];
        let holder = &self.context.holders.all[holder];
        let of_holder = self.labels(&holder.owner, &holder.workload);
        let value = |(at, dimension): (usize, &Dimension)| {
            let names = match dimension.of_card(card) {
                Some(name) => [name, ""],
                None => [
                    &*of_holder[at],
                    of_engine.get(at).map_or("", String::as_str),
                ],
            };
            match names.into_iter().find(|name| !name.is_empty()) {
                Some(name) => Value::Named(name.into()),
                None => otherwise.clone(),
            }
        };
        self.dimensions.iter().enumerate().map(value).collect()
    }

    /// Each name that a holder's time goes under.
    fn names(&self, card: usize, holder: usize, otherwise: &Value) -> Vec<Name> {
        let holders = self.context.holders;
        let is_by_node = self.dimensions == [Dimension::Node];
        let Some(join) = holders.all[holder]
            .join
            .filter(|join| is_by_node || !holders.joins[*join].is_ambiguous)
        else {
            return vec![Name {
                values: self.values(card, holder, &[], otherwise),
                share: 1.0,
                tokens_per_weight: None,
            }];
        };
        let name = |variant: &Variant| Name {
            values: self.values(card, holder, &variant.labels, otherwise),
            share: variant.share,
            tokens_per_weight: Some(variant.tokens_per_weight),
        };
        self.variants[join].iter().map(name).collect()
    }

    fn add(&mut self, values: Vec<Value>, tally: Tally, tokens: Option<f64>) {
        // What is left of an engine that ran outside the span is no group.
        if tally.total().gpu_seconds < 1e-6 && tokens.is_none_or(|tokens| tokens == 0.0) {
            return;
        }
        let (sum, made) = self.groups.entry(values).or_default();
        *sum += tally;
        if let Some(tokens) = tokens {
            *made.get_or_insert(0.0) += tokens;
        }
    }

    fn add_stay(&mut self, stay: &Stay) {
        let mut held = stay.tally;
        let free = std::mem::take(&mut held[State::Unallocated]);
        self.add(
            self.values(stay.card, stay.holder, &[], &Value::Nobody),
            Tally::of(State::Unallocated, free),
            None,
        );
        for Name {
            values,
            share,
            tokens_per_weight,
        } in self.names(stay.card, stay.holder, &Value::Unlabelled)
        {
            self.add(
                values,
                held * share,
                tokens_per_weight.map(|tokens| tokens * weight(stay)),
            );
        }
    }

    /// A gap belongs to a name that stands on both sides of it.
    fn add_gap(&mut self, card: usize, gap: &Gap) {
        let holders = self.context.holders;
        let names = |holder: usize| {
            let is_free = holders.has_workloads && !holders.all[holder].is_named();
            self.names(
                card,
                holder,
                if is_free {
                    &Value::Nobody
                } else {
                    &Value::Unlabelled
                },
            )
        };
        let across = Vec::from_iter(
            gap.across
                .iter()
                .flat_map(|holder| names(*holder))
                .map(|name| name.values),
        );
        let mut parts = Vec::new();
        for &(holder, share_of_card) in &gap.beside {
            for Name {
                mut values, share, ..
            } in names(holder)
            {
                for (at, dimension) in self.dimensions.iter().enumerate() {
                    if !dimension.is_of_hardware()
                        && !across.iter().any(|other| other[at] == values[at])
                    {
                        values[at] = Value::Unknown;
                    }
                }
                parts.push((values, seconds(&gap.span) * share_of_card * share));
            }
        }
        for (values, gpu_seconds) in parts {
            self.add(
                values,
                Tally::of(
                    State::Unknown,
                    Amount {
                        gpu_seconds,
                        joules: 0.0,
                    },
                ),
                None,
            );
        }
    }
}
