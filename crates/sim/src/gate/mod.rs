//! The stage for the gate's scenarios: a cloud, a store, an operator and the clock.

mod cloud;
pub mod demo;
mod host;
mod link;
mod repairs;
mod store;

use std::cell::{Cell, RefCell, RefMut};
use std::rc::Rc;
use std::time::Duration;

use tokio::task::spawn_local;
use wattchdog_control::Moment;
use wattchdog_control::gate::{Order, Policy, Verb};
use wattchdog_control::orders::StandDown;
use wattchdog_health::checks::CheckSpec;
use wattchdog_health::ledger::{Event, Kind, Status};
use wattchdog_health::{GpuUuid, Phase};
use wattchdog_runtime::World;
use wattchdog_runtime::gate::keep_gate;
use wattchdog_runtime::journal::Record;

use crate::WatcherHandle;
use crate::clock::Clock;
use crate::crash_point::CrashPoint;
use crate::fleet::on_virtual_time;
pub use cloud::{Admission, Cloud, CloudState, Instance};
pub use host::{Flaw, Host, nccl_log};
pub(crate) use link::Link;
pub use link::{DIAGNOSTICS_FAIL, DIAGNOSTICS_PASS, TIME_LIMIT};
pub use repairs::{Ailment, Bug, Cure, GUARDED, RemedyRun, Symptom};
pub use store::{Tables, session};

const OPERATOR: &str = "operator";

pub fn simulate_gate<T>(scenario: impl AsyncFnOnce(&Harness) -> T) -> T {
    on_virtual_time(async {
        let cloud = Cloud::new(Clock::start());
        scenario(&Harness {
            cloud,
            tables: Rc::default(),
            orders: Cell::new(0),
        })
        .await
    })
}

/// Identity, hardware and diagnostics, with a provider that can terminate.
pub fn enforcing() -> Policy {
    let phases = [Phase::Identity, Phase::Hardware, Phase::Diagnostics];
    Policy {
        enforce: true,
        can_terminate: true,
        checks: CheckSpec::list(&phases),
        ..Policy::default()
    }
}

pub struct Harness {
    pub cloud: Cloud,
    tables: Rc<RefCell<Tables>>,
    orders: Cell<i64>,
}

impl World for Clock {
    fn now(&self) -> Moment {
        Clock::now(self)
    }

    fn announce(&self, _: &Record) {}

    fn warn(&self, _: &str) {}

    fn is_running(&self, _: &str) -> Option<bool> {
        None
    }
}

impl Harness {
    /// Starts the real runtime.
    pub fn gate(&self, policy: &Policy) -> WatcherHandle {
        let crash_point = Rc::new(CrashPoint::default());
        let (clock, faults) = (self.cloud.clock.clone(), self.cloud.faults.clone());
        let session = store::Session {
            tables: self.tables.clone(),
            crash_point: crash_point.clone(),
            clock,
            faults,
        };
        let link = Link {
            cloud: self.cloud.clone(),
            crash_point: crash_point.clone(),
            may_change: policy.enforce,
        };
        let (world, policy) = (Rc::new(self.cloud.clock.clone()), policy.clone());
        let task = spawn_local(async move {
            keep_gate(
                session,
                world,
                &Default::default(),
                link,
                policy,
                std::future::pending::<()>(),
            )
            .await;
        });
        WatcherHandle::new(crash_point, task)
    }

    pub fn tables(&self) -> RefMut<'_, Tables> {
        self.tables.borrow_mut()
    }

    pub fn elapsed(&self) -> Duration {
        self.cloud.clock.elapsed()
    }

    pub async fn pass(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    /// Calling the result makes `time` pass for the gate in no time, as a suspend does.
    pub fn suspender(&self, time: Duration) -> impl FnOnce() + use<> {
        let clock = self.cloud.clock.clone();
        move || clock.suspend(time)
    }

    /// Sets the wall clock forward or back.
    pub fn jump_clock(&self, by: jiff::SignedDuration) {
        self.cloud.clock.jump(by);
    }

    /// Every watch ends with it, as when an API server restarts.
    pub fn set_api_down(&self, is_down: bool) {
        let mut cloud_state = self.cloud.cloud_state();
        (cloud_state.is_api_down, cloud_state.is_watch_stuck) = (is_down, false);
        cloud_state.watches.clear();
    }

    pub fn order(&self, verb: Verb, node: &str) {
        self.orders.set(self.orders.get() + 1);
        let (id, by, reason) = (self.orders.get(), OPERATOR.into(), "as agreed".into());
        let tables = &mut *self.tables();
        // As `wattchdog gate` does, it goes to the gate that enforces, if there has been one.
        let (orders, node_records) = if tables.epoch > 0 {
            (&mut tables.orders, &tables.node_records)
        } else {
            (&mut tables.reporting.orders, &tables.reporting.node_records)
        };
        // The order is for the node that has the name now, and not for a later one.
        let known = node_records
            .values()
            .find(|record| record.target.name == node && !record.is_gone());
        let uid = known.map(|record| record.target.uid.clone());
        orders.push(Order {
            id,
            verb,
            node: node.into(),
            uid,
            by,
            reason,
        });
    }

    pub fn disarm(&self, node: Option<&str>, length: Duration) {
        let (subject, since) = (node.map(String::from), self.cloud.clock.now());
        self.tables().stand_downs.push(StandDown {
            id: 0,
            subject,
            since,
            length,
            by: OPERATOR.into(),
            reason: None,
        });
    }

    /// An operator's condemnation or pardon.
    pub fn write_to_ledger(&self, kind: Kind, uuid: &str) {
        let before = self
            .tables()
            .entries([(GpuUuid::parse(uuid).as_ref(), None)].into_iter());
        let (time, uuid) = (
            before.time_after(self.cloud.clock.now().wall),
            GpuUuid::parse(uuid),
        );
        self.tables().append(
            self.elapsed(),
            &Event {
                time,
                kind,
                uuid,
                reason: "by hand".into(),
                ..Event::default()
            },
        );
    }

    pub fn status(&self, uuid: &str) -> Status {
        Status::of(
            self.tables()
                .ledger
                .decision(GpuUuid::parse(uuid).as_ref(), None),
            self.cloud.clock.now().wall,
        )
    }

    pub fn records(&self, kind: &str) -> Vec<Record> {
        self.tables()
            .journal
            .iter()
            .filter(|record| record.kind == kind)
            .cloned()
            .collect()
    }
}
