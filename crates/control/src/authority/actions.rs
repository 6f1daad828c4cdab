//! The table of actions: every kind that wattchdog takes, and the limits that bind each.
//!
//! [`check`] is the one function that applies those limits, for watchers, the gate and Slurm alike.

use std::time::Duration;

use jiff::Timestamp;
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::{BUDGET_WINDOW, FRESH_FOR};
use crate::floor::Capacity;
use crate::orders::StandDown;
use crate::{Moment, RefusalCode};

/// Kinds that do the same thing under different limits are stored and counted under one name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum ActionKind {
    /// Restart an LLM server.
    Restore,
    /// Take the gate's taint off a node.
    Admit,
    /// Write to the ledger that a card is bad.
    Condemn,
    /// Reset a node's cards, or reboot it.
    Remedy,
    /// Begin to drain a tainted node that has a lost or condemned card.
    #[strum(serialize = "drain")]
    BeginDrain,
    /// The same, for any other fault.
    #[strum(serialize = "drain")]
    BeginDrainOnDoubt,
    /// Go on with a drain that has begun.
    Evict,
    Terminate,
    /// Of a node that came with a card that the ledger condemns.
    #[strum(serialize = "terminate")]
    TerminateReturner,
    /// Put the gate's taint back on a node in service that has a lost or condemned card.
    Retaint,
    /// The same, for a fault that the node may still work with, or that may be our mistake.
    #[strum(serialize = "retaint")]
    RetaintOnDoubt,
    /// The same, for a node that nothing is known against and that is only to be tested.
    #[strum(serialize = "retaint")]
    Recheck,
    /// Drain a Slurm node that has a lost or condemned card.
    Drain,
    #[strum(serialize = "drain")]
    DrainOnDoubt,
    /// Lift a drain of ours.
    Resume,
}

/// Each allows so many actions an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Budget {
    Restores,
    Terminations,
    Returners,
    Remedies,
    Drains,
}

/// What can stop an action, beside its budget.
#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    /// The gate's breaker has tripped.
    Breaker,
    /// An operator has run `wattchdog disarm`.
    StandDown,
    /// Too few nodes would be left in service.
    Floor,
    /// No fresh inspection has found the node free of work.
    IdleNode,
}

impl ActionKind {
    /// The table.
    #[rustfmt::skip]
    fn row(self) -> (Option<Budget>, &'static [Limit]) {
        use Limit::*;
        match self {
            Self::Restore           => (Some(Budget::Restores),     &[StandDown]),
            Self::Admit             => (None,                       &[]),
            Self::Condemn           => (None,                       &[Breaker]),
            Self::Remedy            => (Some(Budget::Remedies),     &[Breaker, StandDown, IdleNode]),
            Self::BeginDrain        => (Some(Budget::Drains),       &[Breaker, StandDown]),
            Self::BeginDrainOnDoubt => (Some(Budget::Drains),       &[Breaker, StandDown, Floor]),
            Self::Evict             => (None,                       &[Breaker, StandDown]),
            Self::Terminate         => (Some(Budget::Terminations), &[Breaker, StandDown, IdleNode]),
            Self::TerminateReturner => (Some(Budget::Returners),    &[Breaker, StandDown, IdleNode]),
            // A taint stops no pod that is running, so `disarm` leaves it alone.
            Self::Retaint           => (None,                       &[]),
            Self::RetaintOnDoubt    => (None,                       &[Floor]),
            // With the tests in doubt, a node that is only to be tested might never come back.
            Self::Recheck           => (None,                       &[Breaker, Floor]),
            Self::Drain             => (None,                       &[StandDown]),
            Self::DrainOnDoubt      => (None,                       &[StandDown, Floor]),
            Self::Resume            => (None,                       &[StandDown]),
        }
    }

    pub fn budget(self) -> Option<Budget> {
        self.row().0
    }

    pub fn is_bound_by(self, limit: Limit) -> bool {
        self.row().1.contains(&limit)
    }
}

/// How an action ended. An action with no result is under way, or nobody saw its end.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum ActionResult {
    Succeeded,
    Failed,
    /// A termination's permit went to the report to the provider, or to the wait for a replacement.
    Reported,
    /// The node went first.
    Interrupted,
}

/// What the limits are held against. Those that do not bind the action may keep their defaults.
#[derive(Default)]
pub struct Facts<'a> {
    pub is_tripped: bool,
    /// The longest of those that cover the server or the node.
    pub stand_down: Option<&'a StandDown>,
    /// Actions an hour. `None` if no provider or command is configured to carry the action out.
    pub allowance: Option<u32>,
    /// When each of the other actions on the same budget began.
    pub spent: &'a [Moment],
    /// The share of the nodes that must stay in service.
    pub floor: f64,
    /// `None` if the nodes could not be counted.
    pub capacity: Option<Capacity>,
    /// When an inspection of the node last raised no objection.
    pub inspected: Option<Moment>,
}

/// The limit that stops an action.
#[derive(Clone, Debug, PartialEq)]
pub enum Obstacle {
    Tripped,
    NoProvider,
    StoodDown {
        until: Timestamp,
        by: String,
    },
    BudgetSpent {
        kind: Budget,
        budget: u32,
        frees_at: Timestamp,
    },
    Floor(Capacity),
    /// The floor binds it, and the nodes could not be counted.
    Uncounted,
    /// Nothing else stands in the way: inspect the node, and ask again.
    Uninspected,
}

impl Obstacle {
    pub fn code(&self) -> RefusalCode {
        match self {
            Self::Tripped => RefusalCode::Tripped,
            Self::NoProvider => RefusalCode::NoProvider,
            Self::StoodDown { .. } => RefusalCode::StoodDown,
            Self::BudgetSpent { .. } => RefusalCode::BudgetSpent,
            Self::Floor(_) | Self::Uncounted => RefusalCode::Floor,
            Self::Uninspected => RefusalCode::Uninspected,
        }
    }
}

/// A permit runs out with the inspection that it rests on, so half of that time is left for the action.
const INSPECTION_LASTS: Duration = Duration::from_secs(FRESH_FOR.as_secs() / 2);

/// Gives the first of this kind's limits that stops it.
pub fn check(now: Moment, kind: ActionKind, facts: &Facts) -> Result<(), Obstacle> {
    if kind.is_bound_by(Limit::Breaker) && facts.is_tripped {
        return Err(Obstacle::Tripped);
    }
    if kind.budget().is_some() && facts.allowance.is_none() {
        return Err(Obstacle::NoProvider);
    }
    if kind.is_bound_by(Limit::StandDown)
        && let Some(stand_down) = facts.stand_down
    {
        let until = now.wall_after(stand_down.remaining(now));
        return Err(Obstacle::StoodDown {
            until,
            by: stand_down.by.clone(),
        });
    }
    if let (Some(kind), Some(budget)) = (kind.budget(), facts.allowance)
        && let Some(frees_at) = frees_at(now, budget, facts.spent)
    {
        return Err(Obstacle::BudgetSpent {
            kind,
            budget,
            frees_at,
        });
    }
    if kind.is_bound_by(Limit::Floor) && facts.floor > 0.0 {
        let capacity = facts.capacity.ok_or(Obstacle::Uncounted)?;
        if !capacity.can_spare(facts.floor) {
            return Err(Obstacle::Floor(capacity));
        }
    }
    let is_inspected = facts
        .inspected
        .is_some_and(|at| now.since(at) <= INSPECTION_LASTS);
    if kind.is_bound_by(Limit::IdleNode) && !is_inspected {
        return Err(Obstacle::Uninspected);
    }
    Ok(())
}

/// When a budget will have room again, if it has none now.
fn frees_at(now: Moment, budget: u32, spent: &[Moment]) -> Option<Timestamp> {
    let left = spent
        .iter()
        .map(|action| BUDGET_WINDOW.saturating_sub(now.since(*action)));
    let mut left = Vec::from_iter(left.filter(|left| !left.is_zero()));
    let excess = left.len().checked_sub(budget as usize)?;
    left.sort();
    Some(now.wall_after(left.get(excess).copied().unwrap_or(BUDGET_WINDOW)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kinds that are stopped when all is well but for `change`.
    fn stopped<'a>(change: impl Fn(&mut Facts<'a>)) -> Vec<ActionKind> {
        let now = Moment::at(100);
        let mut facts = Facts {
            allowance: Some(1),
            floor: 0.8,
            capacity: Some(Capacity {
                in_service: 10,
                all: 10,
            }),
            inspected: Some(Moment::at(85)),
            ..Facts::default()
        };
        change(&mut facts);
        let kinds = ActionKind::VARIANTS.iter().copied();
        kinds
            .filter(|kind| check(now, *kind, &facts).is_err())
            .collect()
    }

    #[test]
    fn each_limit_stops_exactly_its_kinds() {
        use ActionKind::*;
        let stand_down = StandDown {
            id: 1,
            subject: None,
            since: Moment::at(0),
            length: Duration::from_secs(600),
            by: "root".into(),
            reason: None,
        };
        let spent = [Moment::at(0)];
        let with_budget = [
            Restore,
            Remedy,
            BeginDrain,
            BeginDrainOnDoubt,
            Terminate,
            TerminateReturner,
        ];
        let under_floor = [BeginDrainOnDoubt, RetaintOnDoubt, Recheck, DrainOnDoubt];
        assert_eq!(stopped(|_| {}), []);
        assert_eq!(
            stopped(|facts| facts.is_tripped = true),
            [
                Condemn,
                Remedy,
                BeginDrain,
                BeginDrainOnDoubt,
                Evict,
                Terminate,
                TerminateReturner,
                Recheck
            ]
        );
        assert_eq!(
            stopped(|facts| facts.stand_down = Some(&stand_down)),
            [
                Restore,
                Remedy,
                BeginDrain,
                BeginDrainOnDoubt,
                Evict,
                Terminate,
                TerminateReturner,
                Drain,
                DrainOnDoubt,
                Resume
            ]
        );
        assert_eq!(stopped(|facts| facts.allowance = None), with_budget);
        assert_eq!(stopped(|facts| facts.spent = &spent), with_budget);
        assert_eq!(
            stopped(|facts| facts.capacity = Some(Capacity {
                in_service: 8,
                all: 10
            })),
            under_floor
        );
        assert_eq!(stopped(|facts| facts.capacity = None), under_floor);
        assert_eq!(
            stopped(|facts| facts.inspected = Some(Moment::at(84))),
            [Remedy, Terminate, TerminateReturner]
        );
    }
}
