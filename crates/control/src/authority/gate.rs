//! Grants or refuses the gate's requests. `authorise` has the last conditions for each action. The gate has
//! already chosen the node, and judged its inspection.
//!
//! Requests come many at a time, and each grant spends its budget before the next request is checked.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use wattchdog_health::ladder::RemedyKind;
use wattchdog_health::ledger::{Entries, Event, Status};

pub use super::actions::Budget;
use super::actions::{self, ActionKind, Facts, Obstacle};
use super::{BUDGET_WINDOW, Permit};
use crate::Moment;
use crate::floor::Capacity;
use crate::node::{Gpu, Pod, Target, TerminationReason, Uid};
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
    Remedy {
        kind: RemedyKind,
        /// The boot in which the fault was found. Empty if that is not known.
        boot: String,
    },
    /// One round of a drain. `kind` is `BeginDrain`, `BeginDrainOnDoubt` or `Evict`.
    Drain {
        kind: ActionKind,
        floor: f64,
        capacity: Capacity,
        /// The node is drained for a card that the ledger condemns, and for nothing else.
        is_for_condemned_card: bool,
        round: DrainRound,
    },
    /// Take a node out of service. `kind` is `Retaint`, `RetaintOnDoubt` or `Recheck`.
    Retaint {
        kind: ActionKind,
        floor: f64,
        capacity: Capacity,
    },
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
    Blocked(Obstacle),
}

#[derive(Debug)]
pub struct Admit;

#[derive(Debug)]
pub struct Remedy {
    pub target: Target,
    pub kind: RemedyKind,
    /// It must not be carried out in any other boot.
    pub boot: String,
}

#[derive(Clone, Debug, Default)]
pub struct DrainRound {
    /// The pods that get an event, each with its message.
    pub notices: Vec<(Pod, String)>,
    pub evictions: Vec<Pod>,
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
    /// The gate now owes the node its taint, which the reconciler writes.
    Retaint,
    Remedy(Permit<Remedy>),
    Drain(Permit<DrainRound>),
    Terminate(Permit<Terminate>),
}

pub type Answers = Vec<(Uid, Result<Granted, Refusal>)>;

/// What a store must write before the answers mean anything.
#[derive(Debug, Default)]
pub struct Decisions {
    pub events: Vec<Event>,
    /// Those that were granted. Each draws on the budget of its kind.
    pub actions: Vec<(ActionKind, Target)>,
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
    pub fn kind(&self) -> ActionKind {
        match self {
            Self::Admit => ActionKind::Admit,
            Self::Condemn(_) => ActionKind::Condemn,
            Self::Remedy { .. } => ActionKind::Remedy,
            Self::Retaint { kind, .. } | Self::Drain { kind, .. } => *kind,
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
        let kind = request.act.kind();
        // One that lacks only its inspection keeps its place, so that no more are inspected than can go.
        if let Some(budget) = kind.budget()
            && matches!(answer, Ok(_) | Err(Refusal::Blocked(Obstacle::Uninspected)))
        {
            situation.spent.insert((budget, uid.clone()), now);
        }
        if answer.is_ok() {
            decisions.actions.push((kind, request.target.clone()));
        }
        decisions.answers.push((uid.clone(), answer));
    }
    decisions
}

fn grant(now: Moment, request: &Request, events: &mut Vec<Event>) -> Granted {
    // A permit runs out with the inspection that it rests on.
    let at = request.inspected.unwrap_or(now);
    let target = request.target.clone();
    match &request.act {
        Act::Admit => Granted::Admit(Permit::for_node(now, Admit)),
        Act::Condemn(condemnations) => {
            events.extend(condemnations.iter().cloned());
            Granted::Condemned
        }
        Act::Retaint { .. } => Granted::Retaint,
        Act::Remedy { kind, boot } => Granted::Remedy(Permit::for_node(
            at,
            Remedy {
                target,
                kind: *kind,
                boot: boot.clone(),
            },
        )),
        Act::Drain { round, .. } => Granted::Drain(Permit::for_node(at, round.clone())),
        Act::Terminate {
            reason,
            condemnations,
            ..
        } => {
            events.extend(condemnations.iter().cloned());
            Granted::Terminate(Permit::for_node(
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
/// The last four are [`actions::check`], whose table says which of them bind each other action.
/// The gate asks for a termination only in the states `Rejected` and `Terminating`, and
/// [`NodeState::after`](crate::gate::NodeState::after) has the ways into those.
fn authorise(now: Moment, request: &Request, situation: &Situation) -> Result<(), Refusal> {
    if situation.ordered.contains(&request.target.name) {
        return Err(Refusal::OrdersChanged);
    }
    check_ledger(now, request, situation)?;
    let kind = request.act.kind();
    let Target { name, uid, .. } = &request.target;
    let covering = situation
        .stand_downs
        .iter()
        .filter(|stand_down| stand_down.covers(name) || stand_down.covers(&situation.gate));
    let spent = kind
        .budget()
        .map_or(Vec::new(), |budget| spent_on_others(budget, uid, situation));
    let mut facts = Facts {
        is_tripped: situation.is_tripped,
        stand_down: StandDown::longest(covering, now),
        allowance: request.budget,
        spent: &spent,
        inspected: request.inspected,
        ..Facts::default()
    };
    if let Act::Retaint {
        floor, capacity, ..
    }
    | Act::Drain {
        floor, capacity, ..
    } = request.act
    {
        facts.floor = floor;
        facts.capacity = Some(capacity);
    }
    actions::check(now, kind, &facts).map_err(Refusal::Blocked)
}

/// Trying one node again is no second draw on a budget.
fn spent_on_others(budget: Budget, node: &Uid, situation: &Situation) -> Vec<Moment> {
    let draws = situation.spent.iter();
    let others = draws.filter(|((drawn_on, uid), _)| *drawn_on == budget && uid != node);
    others.map(|(_, at)| *at).collect()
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
        }
        | Act::Drain {
            is_for_condemned_card: true,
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
        Act::Terminate { .. }
        | Act::Condemn(_)
        | Act::Remedy { .. }
        | Act::Drain { .. }
        | Act::Retaint { .. } => Ok(()),
    }
}
