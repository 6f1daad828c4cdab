//! Puts every GPU-hour in one state, says whose it was, and ranks what could be saved.
//!
//! A [`FleetBuilder`] reduces telemetry to the cells of a [`grid`]. Each card's cells are cut by holder into
//! [`piece`]s, which get their states, and which [`runs`] may correct. A holder's pieces on one card make a [`stay`], and the stays are added
//! up into [`groups`] and [`savings`].

mod account;
mod card;
mod change;
mod dimension;
mod engine;
mod fleet;
mod grid;
mod groups;
mod holders;
mod intake;
mod levels;
mod piece;
mod presence;
mod runs;
mod savings;
mod stay;
mod steps;
mod tally;
mod timers;
mod workload;

use std::ops::Range;

use rayon::prelude::*;

use crate::cost::Tariff;
use crate::read::Options;
use crate::trace::names::counting_order;
use crate::units::Seconds;
use account::{Account, Columns, Context};
use groups::Grouping;
use holders::Holders;

pub use account::Column;
pub use change::{Change, Compared, Fall};
pub use dimension::Value;
pub use fleet::{Fleet, FleetBuilder, pace_of, span_of};
pub use groups::Group;
pub use intake::{Intake, Subject};
pub use levels::BareFrom;
pub use savings::{Kind, Party, Saving, Scaler};
pub use tally::{Amount, State, Tally};

pub struct Question {
    /// Empty asks for the namespace, or else the Slurm job, or else the node.
    pub by: Vec<String>,
    /// Its hourly price is one GPU's.
    pub tariff: Tariff,
    pub scaler: Scaler,
    /// A GPU that has no readings for longer than this was not there.
    pub absent_after: Option<Seconds>,
}

/// One card over time.
pub struct Row {
    pub id: String,
    pub tally: Tally,
    pub columns: Vec<Column>,
    /// The end of its last reading, if that came well before the end of the span.
    pub silent_since: Option<i64>,
}

/// Times are microseconds.
pub struct Usage {
    pub span: Range<i64>,
    pub by: Vec<String>,
    pub tally: Tally,
    /// Largest first, as are the savings: by money, or without a price by energy.
    pub groups: Vec<Group>,
    pub savings: Vec<Saving>,
    pub rows: Vec<Row>,
    pub columns: Vec<Range<i64>>,
    /// For each column, the joules of all held and idle time.
    pub idle_joules: Vec<f64>,
    /// Of all engines, whether or not their cards are known. `None` without token counts.
    pub output_tokens: Option<f64>,
    /// GPU-seconds in which there was no reading at all. The rest of the unknown time lacks only a utilisation.
    pub unread_seconds: f64,
    /// Idle GPU-seconds that are in no saving, because their engines were not read then.
    pub seconds_without_tokens: f64,
    /// GPU-seconds before cards came and after they left, which are in no figure.
    pub absent_seconds: f64,
    /// Whether any card names a pod or a job, and whether any gives its memory in use.
    pub has_owners: bool,
    pub has_memory: bool,
    /// Some tokens are joined to cards only by their host, or by nothing.
    pub has_loose_joins: bool,
    /// The time that was searched for periodic waste.
    pub searched: Range<i64>,
}

impl Question {
    /// How the cards' readings must be read to answer it.
    pub fn reading(&self, options: Options) -> Options {
        Options {
            owners_by: Some("model".into()),
            kept_labels: self.by.clone(),
            with_gauges: true,
            ..options
        }
    }

    /// Also gives the two sides of the fleet's change, if it has one within its span.
    pub fn answer(&self, fleet: &Fleet) -> (Usage, Option<Change>) {
        let holders = Holders::of(fleet);
        let levels = levels::of(&fleet.cards, &fleet.frame.grid);
        let absent_after = self.absent_after.map(|time| (time.0 * 1e6) as i64);
        let presences = presence::of(&fleet.cards, &fleet.span, absent_after);
        let usage = |span, timers| {
            self.usage(&Context {
                fleet,
                holders: &holders,
                levels: &levels,
                presences: &presences,
                timers,
                by: &self.by,
                span,
            })
        };
        let change_at = fleet
            .change_at
            .filter(|at| *at > fleet.span.start && *at < fleet.span.end);
        let change = change_at
            .zip(fleet.timers_before_change.as_ref())
            .map(|(at, timers)| Change {
                at,
                before: usage(fleet.span.start..at, timers),
                after: usage(at..fleet.span.end, &fleet.timers),
                absent_is_given_back: absent_after.is_some(),
            });
        (usage(fleet.span.clone(), &fleet.timers), change)
    }

    fn labels(&self, holders: &Holders) -> Vec<String> {
        let owners = || holders.all.iter().map(|holder| &holder.owner);
        let usual = if owners().any(|owner| !owner.namespace.is_empty()) {
            "namespace"
        } else if owners().any(|owner| !owner.job.is_empty()) {
            "slurm_job"
        } else if holders.has_workloads {
            "workload"
        } else {
            "node"
        };
        if self.by.is_empty() {
            vec![usual.into()]
        } else {
            self.by.clone()
        }
    }

    fn usage(&self, context: &Context<'_>) -> Usage {
        let Context {
            fleet,
            holders,
            span,
            ..
        } = context;
        let columns = Columns::of(fleet.frame.grid, span);
        let accounts: Vec<Account> = (0..fleet.cards.len())
            .into_par_iter()
            .map(|card| context.account(card, &columns))
            .collect();
        let tokens = Vec::from_iter(
            fleet
                .engines
                .iter()
                .map(|engine| engine.tokens_in(&fleet.frame, span)),
        );
        let by = self.labels(holders);

        let larger_first = |a: Amount, b: Amount| {
            let size = |amount: Amount| (amount.cost(&self.tariff).unwrap_or(0.0), amount.joules);
            let ((cost_a, joules_a), (cost_b, joules_b)) = (size(a), size(b));
            cost_b
                .total_cmp(&cost_a)
                .then(joules_b.total_cmp(&joules_a))
        };
        let mut groups = Grouping::of(context, &accounts, &by, &tokens);
        groups.sort_by(|a, b| larger_first(a.tally.total(), b.tally.total()));
        let mut savings = savings::find(context, &accounts, self.scaler);
        savings.sort_by(|a, b| larger_first(a.amount, b.amount));

        let unread_seconds = accounts
            .iter()
            .flat_map(|account| &account.gaps)
            .map(|gap| grid::seconds(&gap.span))
            .sum();
        let idle_joules = |column: usize| {
            accounts
                .iter()
                .map(|account| account.idle_joules[column])
                .sum()
        };
        let idle_joules = (0..columns.spans().len()).map(idle_joules).collect();
        let stays = accounts.iter().flat_map(|account| &account.stays);
        let seconds_without_tokens = stays.map(|stay| stay.seconds_without_tokens).sum();
        let rows = rows(context, accounts);
        let mut tally = Tally::default();
        for row in &rows {
            tally += row.tally;
        }
        let mut gauges = fleet.cards.iter().flat_map(|card| card.gauges.values());
        Usage {
            span: span.clone(),
            by,
            groups,
            savings,
            columns: columns.spans(),
            output_tokens: (!tokens.is_empty()).then(|| tokens.iter().sum()),
            idle_joules,
            unread_seconds,
            seconds_without_tokens,
            absent_seconds: (rows.len() as f64 * grid::seconds(span) - tally.total().gpu_seconds)
                .max(0.0),
            has_owners: holders.has_workloads,
            has_memory: gauges.any(|gauges| !gauges.memory.cells.range().is_empty()),
            has_loose_joins: holders.joins.iter().any(|join| !join.is_exact),
            searched: context.timers.searched.clone(),
            tally,
            rows,
        }
    }
}

/// The cards that were there within the span, in the order in which people count.
fn rows(context: &Context<'_>, accounts: Vec<Account>) -> Vec<Row> {
    let slack = (context.span.end - context.span.start) / 100;
    let mut rows = Vec::new();
    for ((card, presence), account) in context
        .fleet
        .cards
        .iter()
        .zip(context.presences)
        .zip(accounts)
    {
        let gpu_seconds = account
            .gaps
            .iter()
            .map(|gap| grid::seconds(&gap.span))
            .sum();
        let mut tally = Tally::of(
            State::Unknown,
            Amount {
                gpu_seconds,
                joules: 0.0,
            },
        );
        for stay in &account.stays {
            tally += stay.tally;
        }
        let is_silent = |end: &i64| *end + slack < context.span.end.min(presence.span.end);
        let silent_since = Some(card.read_span().end).filter(is_silent);
        if tally.total().gpu_seconds > 0.0 {
            rows.push(Row {
                id: card.id.clone(),
                tally,
                columns: account.row,
                silent_since,
            });
        }
    }
    rows.sort_by_cached_key(|row| counting_order(&row.id));
    rows
}

impl Usage {
    pub fn duration(&self) -> Seconds {
        Seconds(grid::seconds(&self.span))
    }

    /// The mean for a day of an amount that is of the whole span.
    pub fn a_day(&self, amount: Amount) -> Amount {
        amount * (86_400.0 / self.duration().0)
    }

    /// All the savings together.
    pub fn savable(&self) -> Amount {
        self.savings.iter().map(|saving| saving.amount).sum()
    }

    /// In each column, the mean number of GPUs that were in these states.
    pub fn gpus_over_time(&self, states: &[State]) -> Vec<f64> {
        let in_column = |(at, span): (usize, &Range<i64>)| {
            let cells = self.rows.iter().flat_map(|row| {
                states
                    .iter()
                    .map(move |state| row.columns[at][*state as usize])
            });
            cells.map(f64::from).sum::<f64>() / grid::seconds(span)
        };
        self.columns.iter().enumerate().map(in_column).collect()
    }
}
