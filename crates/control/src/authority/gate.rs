//! Grants or refuses the gate's requests. `authorise` has the last conditions for each action. The gate has
//! already chosen the node, and judged its inspection.
//!
//! Requests come many at a time, and each grant spends its budget before the next request is checked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use wattchdog_health::Verdict;
use wattchdog_health::ledger::{Entries, Event, Status};

use super::actions::ActionKind;
pub use super::actions::Budget;
use super::{BUDGET_WINDOW, FRESH_FOR, Grant, Permit, frees_at};
use crate::Moment;
use crate::node::{Gpu, Target, TerminationReason, Uid};
use crate::orders::StandDown;

#[derive(Clone, Debug)]
pub struct Request {
    pub target: Target,
    pub act: Act,
    /// All of the node's for an admission, and otherwise those at fault.
    pub gpus: Vec<Gpu>,
    /// When an inspection of the node last raised no objection.
    pub inspected: Option<Moment>,
    /// How many nodes an hour may draw on this act's budget. `None` if there is no way to do it.
    pub budget: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Act {
    Admit,
    Condemn(Vec<Event>),
    Remedy(Verdict),
    Terminate {
        termination_reason: TerminationReason,
        reason: String,
        /// For the cards that a node is replaced for. They are written only if it may be.
        condemnations: Vec<Event>,
    },
}

/// A change to one of the gate's own decisions. It lapses if anyone has decided on the card since.
#[derive(Clone, Debug)]
pub struct Revision {
    /// The time of the condemnation to suspend, or `None` to settle a suspension.
    pub of: Option<Timestamp>,
    pub event: Event,
}

/// What the store knows, inside the transaction.
#[derive(Debug, Default)]
pub struct Situation {
    /// The name of the gate that asks. A stand-down of that name covers all its nodes.
    pub gate: String,
    pub stand_downs: Vec<StandDown>,
    pub is_tripped: bool,
    /// Each node's latest draw on each budget.
    pub spent: BTreeMap<(Budget, Uid), Moment>,
    /// The names of nodes with an operator's order that the gate has not read yet.
    pub ordered: BTreeSet<String>,
    /// Of every GPU in the requests and the revisions.
    pub ledger: Entries,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    /// The card was condemned while its node was under test.
    Condemned(String),
    /// The card is no longer condemned.
    Cleared,
    OrdersChanged,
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
    /// Nothing else stands in the way: look at the node, and ask again.
    Uninspected,
}

#[derive(Debug)]
pub struct Admit;

#[derive(Debug)]
pub struct Remedy {
    pub target: Target,
    pub verdict: Verdict,
}

#[derive(Debug)]
pub struct Terminate {
    pub target: Target,
    pub reason: String,
}

#[derive(Debug)]
pub enum Granted {
    Admit(Permit<Admit>),
    /// The same transaction has written the ledger.
    Condemned,
    Remedy(Permit<Remedy>),
    Terminate(Permit<Terminate>),
}

pub type Answers = Vec<(Uid, Result<Granted, Refusal>)>;

/// What a store must write before the answers mean anything.
#[derive(Debug, Default)]
pub struct Decisions {
    pub events: Vec<Event>,
    pub spend: Vec<(Budget, Uid)>,
    /// Draws that no longer count.
    pub lapsed: Vec<(Budget, Uid)>,
    answers: Answers,
}

impl Decisions {
    /// For stores only, once the transaction that wrote the rest has committed.
    pub fn committed(self) -> Answers {
        self.answers
    }
}

impl Act {
    fn kind(&self) -> ActionKind {
        match self {
            Self::Admit => ActionKind::Admit,
            Self::Condemn(_) => ActionKind::Condemn,
            Self::Remedy(_) => ActionKind::Remedy,
            Self::Terminate {
                termination_reason: TerminationReason::Returner,
                ..
            } => ActionKind::TerminateReturner,
            Self::Terminate { .. } => ActionKind::Terminate,
        }
    }
}

pub fn decide(
    now: Moment,
    revisions: &[Revision],
    requests: &[Request],
    mut situation: Situation,
) -> Decisions {
    let mut decisions = Decisions::default();
    let lapsed = situation
        .spent
        .extract_if(.., |_, at| now.since(*at) >= BUDGET_WINDOW);
    decisions.lapsed.extend(lapsed.map(|(key, _)| key));
    for Revision { of, event } in revisions {
        let decision = situation
            .ledger
            .decision(event.uuid.as_ref(), event.serial.as_ref());
        if decision
            .is_some_and(|decision| of.map_or(decision.is_suspended, |time| decision.time == time))
        {
            let event = Event {
                time: situation.ledger.time_after(now.wall),
                ..event.clone()
            };
            situation
                .ledger
                .0
                .entry(event.key().unwrap_or_default())
                .or_default()
                .apply(&event);
            decisions.events.push(event);
        }
    }
    for request in requests {
        let uid = &request.target.uid;
        let answer = authorise(now, request, &situation)
            .map(|()| grant(now, request, &mut decisions.events));
        if let Some(budget) = request.act.kind().limits().budget {
            // One that lacks only its inspection keeps its place, so that no more are inspected than can go.
            if matches!(answer, Ok(_) | Err(Refusal::Uninspected)) {
                situation.spent.insert((budget, uid.clone()), now);
            }
            if answer.is_ok() {
                decisions.spend.push((budget, uid.clone()));
            }
        }
        decisions.answers.push((uid.clone(), answer));
    }
    decisions
}

fn grant(now: Moment, request: &Request, events: &mut Vec<Event>) -> Granted {
    // It runs out with the inspection that it rests on.
    fn permit<Action>(at: Moment, on: Action) -> Permit<Action> {
        Permit {
            grant: Grant {
                at,
                attempt: 1,
                time_limit: Duration::MAX,
            },
            action: 0,
            on,
        }
    }
    let (at, target) = (request.inspected.unwrap_or(now), request.target.clone());
    match &request.act {
        Act::Admit => Granted::Admit(permit(now, Admit)),
        Act::Condemn(condemnations) => {
            events.extend(condemnations.iter().cloned());
            Granted::Condemned
        }
        Act::Remedy(verdict) => Granted::Remedy(permit(
            at,
            Remedy {
                target,
                verdict: *verdict,
            },
        )),
        Act::Terminate {
            reason,
            condemnations,
            ..
        } => {
            events.extend(condemnations.iter().cloned());
            Granted::Terminate(permit(
                at,
                Terminate {
                    target,
                    reason: reason.clone(),
                },
            ))
        }
    }
}

/// Decides whether an action is taken. A node is terminated only if all of these hold:
///
/// 1. No operator has given an order for it that the gate has not read.
/// 2. The ledger condemns one of its cards, unless it is to be replaced for being overdue.
/// 3. The breaker has not tripped.
/// 4. A provider is configured, and no stand-down covers the node or its gate.
/// 5. This hour's budget has room.
/// 6. An inspection at most 15 s old raised no objection in `Gate::inspected`: it found the same node in the
///    same boot, still tainted, with nobody's work on it and no other node on its instance.
///
/// [`ActionKind::limits`] says which of the last four bind each other action.
/// The gate asks for a termination only in the states `Rejected` and `Terminating`, and
/// [`NodeState::after`](crate::gate::NodeState::after) has the ways into those.
fn authorise(now: Moment, request: &Request, situation: &Situation) -> Result<(), Refusal> {
    let limits = request.act.kind().limits();
    if situation.ordered.contains(&request.target.name) {
        return Err(Refusal::OrdersChanged);
    }
    check_ledger(now, request, situation)?;
    if limits.is_stopped_by_breaker && situation.is_tripped {
        return Err(Refusal::Tripped);
    }
    if limits.budget.is_some() && request.budget.is_none() {
        return Err(Refusal::NoProvider);
    }
    if limits.is_stopped_by_stand_down {
        check_stand_downs(now, &request.target, situation)?;
    }
    if let (Some(kind), Some(budget)) = (limits.budget, request.budget) {
        check_budget(now, &request.target.uid, kind, budget, situation)?;
    }
    // The permit runs out with the inspection, so half of that time is left for the action.
    let is_inspected = request
        .inspected
        .is_some_and(|at| now.since(at) <= FRESH_FOR / 2);
    if limits.needs_idle_node && !is_inspected {
        return Err(Refusal::Uninspected);
    }
    Ok(())
}

/// The ledger may have changed since the node's test.
fn check_ledger(now: Moment, request: &Request, situation: &Situation) -> Result<(), Refusal> {
    let card_that_is = |status: Status| {
        request.gpus.iter().find(|gpu| {
            let decision = situation
                .ledger
                .decision_against(gpu.uuid.as_ref(), gpu.serial.as_ref());
            Status::of(decision, now.wall) == status
        })
    };
    match request.act {
        Act::Admit => match card_that_is(Status::Condemned) {
            Some(gpu) => Err(Refusal::Condemned(gpu.name())),
            None => Ok(()),
        },
        Act::Terminate {
            termination_reason: TerminationReason::Failed | TerminationReason::Returner,
            ..
        } => {
            // A card that the breaker has suspended is not cleared yet. The breaker refuses it instead.
            let is_in_doubt = situation.is_tripped && card_that_is(Status::Suspended).is_some();
            if card_that_is(Status::Condemned).is_some() || is_in_doubt {
                Ok(())
            } else {
                Err(Refusal::Cleared)
            }
        }
        Act::Terminate { .. } | Act::Condemn(_) | Act::Remedy(_) => Ok(()),
    }
}

fn check_stand_downs(now: Moment, target: &Target, situation: &Situation) -> Result<(), Refusal> {
    let covering = situation
        .stand_downs
        .iter()
        .filter(|stand_down| stand_down.covers(&target.name) || stand_down.covers(&situation.gate));
    match StandDown::longest(covering, now) {
        Some(stand_down) => Err(Refusal::StoodDown {
            until: now.wall_after(stand_down.remaining(now)),
            by: stand_down.by.clone(),
        }),
        None => Ok(()),
    }
}

fn check_budget(
    now: Moment,
    node: &Uid,
    kind: Budget,
    budget: u32,
    situation: &Situation,
) -> Result<(), Refusal> {
    // Trying one node again is no second node.
    let others = situation
        .spent
        .iter()
        .filter(|((spent_kind, uid), _)| *spent_kind == kind && uid != node);
    match frees_at(now, budget, others.map(|(_, at)| *at)) {
        Some(frees_at) => Err(Refusal::BudgetSpent {
            kind,
            budget,
            frees_at,
        }),
        None => Ok(()),
    }
}
