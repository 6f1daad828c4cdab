//! The one place that allows a destructive action.
//!
//! [`actions`] has the table of limits that binds them all. [`decide`] adds what is particular to a restore,
//! [`gate`] to the gate's actions, and [`slurm`] to a drain. Only these make a [`Permit`].
//!
//! For a restore, a store reads a [`Situation`] inside a write transaction, calls [`decide`], records the
//! answer and commits. Only then does it turn the [`Grant`] into a permit.

pub mod actions;
pub mod gate;
pub mod history;
pub mod outage;
pub mod slurm;
pub mod slurm_repair;

use std::time::Duration;

use actions::{ActionKind, Facts, Obstacle};
use jiff::Timestamp;

use crate::orders::StandDown;
use crate::{Moment, RefusalCode};
use outage::{Queue, Turn};

pub const BUDGET_WINDOW: Duration = Duration::from_secs(3600);
/// Restores in a row that did not help, after which only `arm` allows another.
pub const GIVE_UP_AFTER: u32 = 3;
/// The fewest subjects whose failing together looks like a shared cause.
pub const OUTAGE_MINIMUM: u32 = 3;
pub const RECHECK_AFTER: usize = 3;
pub const RECHECK_WINDOW: Duration = Duration::from_secs(6 * 3600);
/// Evidence and permits go stale after this, so a watcher that was paused cannot act on waking.
pub const FRESH_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub reason: RestoreReason,
    /// False for a watcher that only reports.
    pub may_act: bool,
    pub budget: u32,
    pub time_limit: Duration,
}

impl Request {
    pub fn onset(&self) -> Timestamp {
        match self.reason {
            RestoreReason::Convicted { onset, .. } => onset,
            RestoreReason::Operator { asked, .. } => asked.wall,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum RestoreReason {
    Convicted {
        failures: u32,
        last_failure: String,
        /// About when they began. A sign of life from before then says nothing of a shared cause.
        onset: Timestamp,
        /// When the sentinel last looked at the server.
        seen: Moment,
        /// The [`Orders::serial`](crate::orders::Orders::serial) under which it counted.
        serial: i64,
    },
    /// A person's word replaces the evidence and the breakers, but no stand-down or budget.
    Operator { by: String, asked: Moment },
}

/// What the store knows about one subject and the fleet around it.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    pub subject: String,
    pub stand_downs: Vec<StandDown>,
    pub serial: i64,
    /// The latest restores, newest first, but for those that never started. The budget's worth is enough.
    pub restores: Vec<Moment>,
    pub unconfirmed_restores: u32,
    pub gave_up: bool,
    /// This subject failed together with most others and has not recovered since.
    pub in_outage: bool,
    pub fleet: Fleet,
    /// Its node, if a running gate sees that being drained or terminated.
    pub leaving_node: Option<String>,
}

/// Counts the subjects with a running watcher, other than those asleep or stood down.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub watched: u32,
    pub failing: u32,
    /// Not failing, and with no sign of life since the request's onset. Idle servers are probed
    /// minutes apart, so most of an outage is still unknown when its first members are convicted.
    pub unheard: u32,
    pub queue: Queue,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    ObserveOnly,
    /// A stand-down or the budget.
    Blocked(Obstacle),
    /// A `disarm` or `arm` came after the first failure.
    OrdersChanged,
    StaleEvidence {
        age: Duration,
    },
    GaveUp {
        restores: u32,
    },

    Correlated {
        failing: u32,
        of: u32,
        awaited: String,
    },
    /// In an outage, restores of this many different servers in a row have cured none.
    OutageUncured {
        servers: usize,
    },
    NodeLeaving(String),
    /// Never the authority's own answer: it could not be asked.
    StoreUnwritable(String),
}

impl Refusal {
    pub fn code(&self) -> RefusalCode {
        match self {
            Self::ObserveOnly => RefusalCode::ObserveOnly,
            Self::Blocked(obstacle) => obstacle.code(),
            Self::OrdersChanged => RefusalCode::OrdersChanged,
            Self::StaleEvidence { .. } => RefusalCode::StaleEvidence,
            Self::GaveUp { .. } => RefusalCode::GaveUp,

            Self::Correlated { .. } => RefusalCode::Correlated,
            Self::OutageUncured { .. } => RefusalCode::OutageUncured,
            Self::NodeLeaving(_) => RefusalCode::NodeLeaving,
            Self::StoreUnwritable(_) => RefusalCode::StoreUnwritable,
        }
    }
}

#[derive(Debug)]
pub struct Decision {
    pub answer: Result<Grant, Refusal>,
    /// Mark every failing subject as part of an outage. The mark stays until each recovers, so
    /// the last few are restored one at a time too.
    pub declare_outage: bool,
    /// Remember to refuse until `arm`, even if the server gets better by itself.
    pub give_up: bool,
    /// Nothing but its turn in an outage keeps it from a restore.
    pub is_queued: bool,
}

pub fn decide(now: Moment, request: &Request, situation: &Situation) -> Decision {
    let Fleet {
        watched, failing, ..
    } = situation.fleet;
    let refusal = refusal(now, request, situation);
    Decision {
        declare_outage: is_outage(failing, watched),
        give_up: matches!(refusal, Some(Refusal::GaveUp { .. })) && !situation.gave_up,
        is_queued: matches!(
            refusal,
            Some(Refusal::Correlated { .. } | Refusal::OutageUncured { .. })
        ),
        answer: match refusal {
            Some(refusal) => Err(refusal),
            None => Ok(Grant {
                at: now,
                attempt: situation.unconfirmed_restores + 1,
                time_limit: request.time_limit,
            }),
        },
    }
}

/// Whether the latest of these restores on one node, newest first, calls for a look at its GPUs.
pub fn calls_for_recheck(now: Moment, restores: &[Moment]) -> bool {
    let recent = restores
        .iter()
        .filter(|at| now.since(**at) < RECHECK_WINDOW)
        .count();
    recent > 0 && recent.is_multiple_of(RECHECK_AFTER)
}

fn is_outage(failing: u32, of: u32) -> bool {
    failing >= OUTAGE_MINIMUM && failing * 2 > of
}

fn refusal(now: Moment, request: &Request, situation: &Situation) -> Option<Refusal> {
    if !request.may_act {
        return Some(Refusal::ObserveOnly);
    }
    let facts = Facts {
        stand_down: StandDown::longest(&situation.stand_downs, now),
        allowance: Some(request.budget),
        spent: &situation.restores,
        ..Facts::default()
    };
    let obstacle = actions::check(now, ActionKind::Restore, &facts).err();
    // A stand-down is named before all else. The budget comes last, since it frees itself.
    if let Some(Obstacle::StoodDown { .. }) = obstacle {
        return obstacle.map(Refusal::Blocked);
    }
    let (RestoreReason::Convicted { seen: dated, .. }
    | RestoreReason::Operator { asked: dated, .. }) = request.reason;
    if now.since(dated) > FRESH_FOR {
        return Some(Refusal::StaleEvidence {
            age: now.since(dated),
        });
    }
    if let RestoreReason::Convicted { serial, .. } = request.reason {
        if serial != situation.serial {
            return Some(Refusal::OrdersChanged);
        }
        if let Some(node) = &situation.leaving_node {
            return Some(Refusal::NodeLeaving(node.clone()));
        }
        if situation.gave_up || situation.unconfirmed_restores >= GIVE_UP_AFTER {
            return Some(Refusal::GaveUp {
                restores: situation.unconfirmed_restores.max(GIVE_UP_AFTER),
            });
        }
        let Fleet {
            watched,
            failing,
            unheard,
            ref queue,
        } = situation.fleet;
        let of = watched.saturating_sub(unheard);
        if situation.in_outage || is_outage(failing, of) {
            match queue.turn(now, &situation.subject) {
                Turn::Now => {}
                Turn::After(awaited) => {
                    return Some(Refusal::Correlated {
                        failing,
                        of,
                        awaited,
                    });
                }
                Turn::Stopped => {
                    return Some(Refusal::OutageUncured {
                        servers: outage::STOP_AFTER,
                    });
                }
            }
        }
    }
    obstacle.map(Refusal::Blocked)
}

/// A yes that is not on record yet, and so allows nothing.
#[derive(Debug)]
pub struct Grant {
    at: Moment,
    attempt: u32,
    time_limit: Duration,
}

impl Grant {
    /// 1 for the first restore since the last completion that passed.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// For stores only, once the transaction that inserted `action` has committed.
    pub fn committed(self, action: i64) -> Permit<Restore> {
        Permit {
            grant: self,
            action,
            on: Restore,
        }
    }
}

#[derive(Debug)]
pub struct Restore;

/// Allows one action, soon. It cannot be cloned, and acting consumes it.
#[derive(Debug)]
pub struct Permit<Action> {
    grant: Grant,
    action: i64,
    on: Action,
}

impl<Action> Permit<Action> {
    /// For an action on a node, which is known in the store by its node and its kind.
    fn for_node(at: Moment, on: Action) -> Self {
        Self {
            grant: Grant {
                at,
                attempt: 1,
                time_limit: Duration::MAX,
            },
            action: 0,
            on,
        }
    }

    /// What it allows, and on what.
    pub fn on(&self) -> &Action {
        &self.on
    }

    pub fn action(&self) -> i64 {
        self.action
    }

    pub fn attempt(&self) -> u32 {
        self.grant.attempt
    }

    pub fn time_limit(&self) -> Duration {
        self.grant.time_limit
    }

    /// From when its [`FRESH_FOR`] counts.
    pub fn dated(&self) -> Moment {
        self.grant.at
    }

    pub fn expired(&self, now: Moment) -> bool {
        now.since(self.grant.at) > FRESH_FOR
    }
}

/// An action whose watcher ended before it could record the result.
#[derive(Clone, Debug, PartialEq)]
pub struct Unfinished {
    pub action: i64,
    pub started: Moment,
    pub time_limit: Duration,
    /// A command is held until its process is on record, so `None` means that it never ran.
    pub process: Option<String>,
}

impl Unfinished {
    /// `running` is what this host can see of the process: `None` if it was started on another.
    pub fn may_still_run(&self, now: Moment, running: Option<bool>) -> bool {
        self.process.is_some()
            && running != Some(false)
            && now.since(self.started) < self.time_limit + FRESH_FOR
    }
}

#[cfg(test)]
mod tests;
