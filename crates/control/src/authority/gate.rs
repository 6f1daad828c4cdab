//! Rules on the gate's requests. They come many at a time, and each grant spends before the next is weighed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use strum::{EnumString, IntoStaticStr};
use wattchdog_health::Verdict;
use wattchdog_health::ledger::{Entries, Event, Status};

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
    /// When the node was last found to be the same one, still tainted, and free of anyone's work.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Budget {
    Terminations,
    Returners,
    Remedies,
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
    fn draws_on(&self) -> Option<Budget> {
        match self {
            Self::Admit | Self::Condemn(_) => None,
            Self::Remedy(_) => Some(Budget::Remedies),
            Self::Terminate {
                termination_reason: TerminationReason::Returner,
                ..
            } => Some(Budget::Returners),
            Self::Terminate { .. } => Some(Budget::Terminations),
        }
    }
}

pub fn rule(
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
        let (uid, budget) = (&request.target.uid, request.act.draws_on());
        let answer = match refusal(now, request, &situation) {
            Some(refusal) => Err(refusal),
            None => Ok(grant(now, request, &mut decisions.events)),
        };
        // One that lacks only its inspection keeps its place, so that no more are inspected than can go.
        if let (Some(budget), Ok(_) | Err(Refusal::Uninspected)) = (budget, &answer) {
            situation.spent.insert((budget, uid.clone()), now);
            decisions
                .spend
                .extend(answer.is_ok().then(|| (budget, uid.clone())));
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

fn refusal(now: Moment, request: &Request, situation: &Situation) -> Option<Refusal> {
    let Request {
        target,
        act,
        gpus,
        inspected,
        budget,
    } = request;
    let with = |status: Status| {
        let decision = |gpu: &Gpu| {
            situation
                .ledger
                .decision_against(gpu.uuid.as_ref(), gpu.serial.as_ref())
        };
        gpus.iter()
            .find(|gpu| Status::of(decision(gpu), now.wall) == status)
    };
    if situation.ordered.contains(&target.name) {
        return Some(Refusal::OrdersChanged);
    }
    match act {
        Act::Admit => return with(Status::Condemned).map(|gpu| Refusal::Condemned(gpu.name())),
        Act::Terminate {
            termination_reason: TerminationReason::Failed | TerminationReason::Returner,
            ..
        } => {
            let is_in_doubt = situation.is_tripped && with(Status::Suspended).is_some();
            if with(Status::Condemned).is_none() && !is_in_doubt {
                return Some(Refusal::Cleared);
            }
        }
        _ => {}
    }
    if situation.is_tripped {
        return Some(Refusal::Tripped);
    }
    let kind = act.draws_on()?;
    let Some(budget) = *budget else {
        return Some(Refusal::NoProvider);
    };
    let covers = |stand_down: &&StandDown| {
        stand_down.covers(&target.name) || stand_down.covers(&situation.gate)
    };
    let covering = situation.stand_downs.iter().filter(covers);
    if let Some(stand_down) = StandDown::longest(covering, now) {
        let until = now.wall_after(stand_down.remaining(now));
        return Some(Refusal::StoodDown {
            until,
            by: stand_down.by.clone(),
        });
    }
    // Trying one node again is no second node.
    let others = situation
        .spent
        .iter()
        .filter(|((spent_kind, uid), _)| *spent_kind == kind && *uid != target.uid);
    if let Some(frees_at) = frees_at(now, budget, others.map(|(_, at)| *at)) {
        return Some(Refusal::BudgetSpent {
            kind,
            budget,
            frees_at,
        });
    }
    inspected
        .is_none_or(|at| now.since(at) > FRESH_FOR / 2)
        .then_some(Refusal::Uninspected)
}
