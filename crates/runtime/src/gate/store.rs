//! What the gate needs from a store. Each method is one transaction.

use std::time::Duration;

use wattchdog_control::Moment;
use wattchdog_control::authority::gate::Answers;
use wattchdog_control::gate::{Changes, Gpu, NodeRecord, Order, Trip};
use wattchdog_health::ledger::{Entries, Event};
use wattchdog_health::speed::cards::{PastRun, Wanted};

use crate::heartbeat::{Heartbeat, Lag};
use crate::store::{LEASE_HOLDS, Numbered, Result, Watcher};

/// One process's session. Dropping it without [`GateStore::leave_gate`] is a crash.
pub trait GateStore {
    /// How often to renew or seek the lease, and to collect orders.
    fn poll_interval(&self) -> Duration;

    /// For how long after its word nobody can take us for dead.
    fn holds_for(&self) -> Duration {
        LEASE_HOLDS
    }

    /// A gate that only reports has a lease and nodes of its own, so having a look disturbs nothing.
    async fn take_gate(&self, name: &str, enforce: bool) -> Result<GateClaim>;

    /// Shows that we are alive, and gives the orders that are not obeyed yet, oldest first.
    async fn gate_orders(&self, lease: &GateLease) -> Result<Vec<Order>>;

    /// Vouches for the row of our gate, unless that has a `lag`. See [`crate::heartbeat`].
    async fn gate_heartbeat(&self, now: Moment, lag: Option<Lag>) -> Result<()>;

    async fn consult(&self, gpus: &[Gpu]) -> Result<Entries>;

    /// The ledger's events for these cards.
    async fn history(&self, gpus: &[Gpu]) -> Result<Vec<Event>>;

    async fn past_runs(&self, wanted: &Wanted) -> Result<Vec<PastRun>>;

    /// Writes the changes, asks the authority about their requests, and writes what that grants.
    /// It may be repeated when its reply was lost.
    async fn commit_gate(
        &self,
        lease: &GateLease,
        now: Moment,
        changes: &Changes,
        records: Numbered<'_>,
    ) -> Result<Answers>;

    async fn leave_gate(&self, now: Moment) -> Result<()>;
}

#[derive(Debug)]
pub enum GateClaim {
    Ours(Box<LeasedGate>),
    Theirs { watcher: String },
}

#[derive(Debug)]
pub struct LeasedGate {
    pub lease: GateLease,
    /// Those that are not closed.
    pub node_records: Vec<NodeRecord>,
    pub trip: Option<Trip>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GateLease {
    pub gate: i64,
    /// Rises with every change of hands, which fences off the holders before.
    pub epoch: i64,
}

/// A gate as the store last heard of it.
#[derive(Debug)]
pub struct GateStanding {
    pub id: i64,
    pub name: String,
    pub enforce: bool,
    pub watcher: Watcher,
    pub heartbeat: Heartbeat,
    pub hindrances: Vec<String>,
    pub trip: Option<Trip>,
    pub nodes: Vec<NodeRecord>,
}
