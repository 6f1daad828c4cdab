//! The tables of a gate that enforces and of one that reports, in memory. The decisions are the real authority's.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use wattchdog_control::Moment;
use wattchdog_control::authority::gate::{self as authority, Answers, Budget, Revision, Situation};
use wattchdog_control::gate::{Changes, Gpu, NodeRecord, Order, Trip, Uid};
use wattchdog_control::orders::StandDown;
use wattchdog_health::history::Outage;
use wattchdog_health::ledger::{self, Entries, Event};
use wattchdog_health::speed::cards::{PastRun, Wanted};
use wattchdog_health::{GpuUuid, Serial};
use wattchdog_runtime::gate::{GateClaim, GateLease, GateStore, LeasedGate};
use wattchdog_runtime::heartbeat::Lag;
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::{Numbered, Result, StoreError};

use crate::FaultInjection;
use crate::clock::Clock;
use crate::crash_point::CrashPoint;

type Mishap = Box<dyn FnOnce()>;

#[derive(Default)]
pub struct Tables {
    pub is_down: bool,
    /// Lookups and histories find nothing, as for a gate that keeps no ledger.
    pub is_forgetful: bool,
    pub node_records: BTreeMap<Uid, NodeRecord>,
    pub ledger: Entries,
    /// Each with the time since the start at which it was really written.
    pub events: Vec<(Duration, Event)>,
    pub trip: Option<Trip>,
    pub orders: Vec<Order>,
    pub stand_downs: Vec<StandDown>,
    pub journal: Vec<Record>,
    /// By node, and by when each began.
    pub outages: BTreeMap<(Uid, jiff::Timestamp), Outage>,
    pub lookups: usize,
    /// Raising it takes the lease away.
    pub epoch: i64,
    /// Runs once, in the commit of the next record of this kind.
    pub after: Option<(&'static str, Mishap)>,
    pub reporting: Reporting,
    /// The name of the gate that enforces.
    gate: String,
    spent: BTreeMap<(Budget, Uid), Moment>,
    /// By gate, under its present lease.
    records_saved: BTreeMap<i64, u64>,
}

/// What a gate that only reports has of its own.
#[derive(Default)]
pub struct Reporting {
    pub node_records: BTreeMap<Uid, NodeRecord>,
    pub orders: Vec<Order>,
}

/// The ids of the two gates.
const ENFORCING: i64 = 1;
const REPORTING: i64 = 2;

impl Tables {
    pub fn append(&mut self, at: Duration, event: &Event) {
        self.ledger
            .0
            .entry(event.key().unwrap_or_default())
            .or_default()
            .apply(event);
        self.events.push((at, event.clone()));
    }

    /// Of these cards, and of the boards that they are on.
    pub(super) fn entries<'a>(
        &self,
        cards: impl Iterator<Item = (Option<&'a GpuUuid>, Option<&'a Serial>)>,
    ) -> Entries {
        let mut keys = Vec::new();
        for (uuid, serial) in cards {
            let key = uuid.and_then(|uuid| ledger::key(Some(uuid), None));
            let known = key.as_ref().and_then(|key| self.ledger.0.get(key));
            let serial = serial.or(known.and_then(|entry| entry.serial.as_ref()));
            keys.extend(key);
            keys.extend(ledger::key(None, serial));
            if uuid.is_none() {
                let on_board = self
                    .ledger
                    .0
                    .iter()
                    .filter(|(_, entry)| entry.serial.as_ref() == serial);
                keys.extend(on_board.map(|(key, _)| key.clone()));
            }
        }
        let entry = |key: String| {
            let entry = self.ledger.0.get(&key)?.clone();
            Some((key, entry))
        };
        Entries(keys.into_iter().filter_map(entry).collect())
    }
}

pub(super) struct Session {
    pub tables: Rc<RefCell<Tables>>,
    pub crash_point: Rc<CrashPoint>,
    pub clock: Clock,
    pub faults: FaultInjection,
}

fn ids(gpu: &Gpu) -> (Option<&GpuUuid>, Option<&Serial>) {
    (gpu.uuid.as_ref(), gpu.serial.as_ref())
}

/// A session with no faults. The store's test suite runs on this too, so it cannot drift from the real one.
pub fn session(tables: Rc<RefCell<Tables>>) -> impl GateStore {
    Session {
        tables,
        crash_point: Rc::default(),
        clock: Clock::start(),
        faults: FaultInjection::default(),
    }
}

impl Session {
    async fn carry<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.faults
            .carry(call)
            .await
            .unwrap_or_else(|| Err(StoreError::Failed("the connection was reset".into())))
    }

    fn open(&self, lease: Option<&GateLease>) -> Result<RefMut<'_, Tables>> {
        match self.tables.borrow_mut() {
            tables if tables.is_down => Err(StoreError::Failed("the database is down".into())),
            tables
                if lease.is_some_and(|lease| {
                    lease.gate == ENFORCING && lease.epoch != tables.epoch
                }) =>
            {
                Err(StoreError::LeaseLost)
            }
            tables => Ok(tables),
        }
    }

    fn commit(
        &self,
        lease: &GateLease,
        now: Moment,
        changes: &Changes,
        records: Numbered<'_>,
    ) -> Result<Answers> {
        let tables = &mut *self.open(Some(lease))?;
        let saved = tables.records_saved.entry(lease.gate).or_default();
        let (records, end) = (records.after(*saved), records.end());
        *saved = end.max(*saved);
        tables.journal.extend_from_slice(records);
        if let Some((_, injected)) = tables
            .after
            .take_if(|(kind, _)| records.iter().any(|record| record.kind == *kind))
        {
            injected();
        }
        let (node_records, orders) = match lease.gate {
            ENFORCING => (&mut tables.node_records, &mut tables.orders),
            _ => (
                &mut tables.reporting.node_records,
                &mut tables.reporting.orders,
            ),
        };
        node_records.extend(
            changes
                .node_records
                .iter()
                .map(|record| (record.target.uid.clone(), record.clone())),
        );
        changes
            .closed
            .iter()
            .for_each(|uid| _ = node_records.remove(uid));
        orders.retain(|order| Some(order.id) > changes.obeyed);
        let is_inert = changes.ledger.events.is_empty()
            && changes.requests.is_empty()
            && changes.breaker.is_none();
        assert!(
            lease.gate == ENFORCING || is_inert,
            "a gate that only reports has acted: {changes:?}"
        );
        changes
            .ledger
            .events
            .iter()
            .for_each(|event| tables.append(self.clock.elapsed(), event));
        for (uid, outage) in &changes.history.outages {
            tables
                .outages
                .insert((uid.clone(), outage.began), outage.clone());
        }
        tables.trip = changes.breaker.clone().unwrap_or(tables.trip.take());
        let gpus = changes
            .requests
            .iter()
            .flat_map(|request| &request.gpus)
            .map(ids);
        let situation =
            Situation {
                gate: tables.gate.clone(),
                stand_downs: tables.stand_downs.clone(),
                is_tripped: tables.trip.is_some(),
                spent: tables.spent.clone(),
                ordered: tables
                    .orders
                    .iter()
                    .map(|order| order.node.clone())
                    .collect(),
                ledger: tables.entries(
                    gpus.chain(changes.revisions.iter().map(|Revision { event, .. }| {
                        (event.uuid.as_ref(), event.serial.as_ref())
                    })),
                ),
            };
        let decisions = authority::decide(now, &changes.revisions, &changes.requests, situation);
        decisions
            .events
            .iter()
            .for_each(|event| tables.append(self.clock.elapsed(), event));
        decisions
            .lapsed
            .iter()
            .for_each(|key| _ = tables.spent.remove(key));
        for (kind, node) in &decisions.actions {
            if let Some(budget) = kind.budget() {
                tables.spent.insert((budget, node.uid.clone()), now);
            }
        }
        Ok(decisions.committed())
    }
}

impl GateStore for Session {
    fn poll_interval(&self) -> Duration {
        self.faults.poll_interval(Duration::from_secs(5))
    }

    fn holds_for(&self) -> Duration {
        2 * self.poll_interval()
    }

    async fn take_gate(&self, name: &str, enforce: bool) -> Result<GateClaim> {
        let mut tables = self.open(None)?;
        tables
            .records_saved
            .remove(&if enforce { ENFORCING } else { REPORTING });
        if !enforce {
            let node_records = tables.reporting.node_records.values().cloned().collect();
            let lease = GateLease {
                gate: REPORTING,
                epoch: 0,
            };
            return Ok(GateClaim::Ours(Box::new(LeasedGate {
                lease,
                node_records,
                trip: None,
            })));
        }
        tables.epoch += 1;
        tables.gate = name.to_owned();
        let (lease, node_records) = (
            GateLease {
                gate: ENFORCING,
                epoch: tables.epoch,
            },
            tables.node_records.values().cloned().collect(),
        );
        Ok(GateClaim::Ours(Box::new(LeasedGate {
            lease,
            node_records,
            trip: tables.trip.clone(),
        })))
    }

    async fn gate_orders(&self, lease: &GateLease) -> Result<Vec<Order>> {
        let read = async {
            let tables = self.open(Some(lease))?;
            Ok(if lease.gate == ENFORCING {
                &tables.orders
            } else {
                &tables.reporting.orders
            }
            .clone())
        };
        self.carry(read).await
    }

    /// Nobody reads it here.
    async fn gate_heartbeat(&self, _: Moment, _: Option<Lag>) -> Result<()> {
        self.open(None).map(drop)
    }

    async fn consult(&self, gpus: &[Gpu]) -> Result<Entries> {
        let look = async {
            let mut tables = self.open(None)?;
            tables.lookups += 1;
            Ok(tables.entries(gpus.iter().filter(|_| !tables.is_forgetful).map(ids)))
        };
        self.crash_point.around(self.carry(look)).await
    }

    async fn history(&self, gpus: &[Gpu]) -> Result<Vec<Event>> {
        let read = async {
            let (tables, keys) = (self.open(None)?, Vec::from_iter(gpus.iter().map(Gpu::key)));
            let events = tables
                .events
                .iter()
                .map(|(_, event)| event)
                .filter(|event| !tables.is_forgetful && keys.contains(&event.key()));
            Ok(events.cloned().collect())
        };
        self.crash_point.around(self.carry(read)).await
    }

    async fn past_runs(&self, wanted: &Wanted) -> Result<Vec<PastRun>> {
        let read = async {
            let tables = self.open(None)?;
            let runs = tables
                .events
                .iter()
                .filter_map(|(_, event)| PastRun::of(event));
            Ok(runs
                .filter(|run| wanted.0.contains_key(&run.measurements.peers))
                .collect())
        };
        self.crash_point.around(self.carry(read)).await
    }

    async fn commit_gate(
        &self,
        lease: &GateLease,
        now: Moment,
        changes: &Changes,
        records: Numbered<'_>,
    ) -> Result<Answers> {
        self.crash_point
            .around(self.carry(async { self.commit(lease, now, changes, records) }))
            .await
    }

    async fn leave_gate(&self, _: Moment) -> Result<()> {
        Ok(())
    }
}
