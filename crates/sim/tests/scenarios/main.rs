//! The real runtime and decisions against the simulated fleet. Assertions are on what was really
//! done to the machines wherever they can be, and not on what the watcher says it did.

mod alerting;
mod chaos;
mod cost;
mod crashes;
mod deaths;
mod disguises;
mod failing_requests;
mod false_green;
mod loading;
mod lost_calls;
mod outage;
mod restoring;
mod rules;
mod sleeping;
mod stand_downs;
mod traffic;
mod verdicts;
mod watts;

use std::time::Duration;

use wattchdog_control::sentinel::{Mode, Policy, State};
use wattchdog_runtime::AdminStore;
use wattchdog_sim::{Condition, Fleet, Machine, ServerConfig, hours, minutes, simulate};

const SECOND: Duration = Duration::from_secs(1);

fn restoring() -> Policy {
    Policy {
        mode: Mode::Restore,
        ..Policy::default()
    }
}

fn in_use() -> ServerConfig {
    ServerConfig {
        tokens_per_minute: 6000.0,
        ..ServerConfig::default()
    }
}

/// One server, `a`, watched for an hour. The scenario begins just after a probe has passed.
fn after_a_good_hour<T>(
    config: ServerConfig,
    policy: Policy,
    scenario: impl AsyncFnOnce(&Fleet, &Machine) -> T,
) -> T {
    simulate(async |fleet| {
        let server = fleet.add("a", config);
        fleet.watch(&policy);
        fleet.pass(hours(1) + SECOND).await;
        scenario(fleet, &server).await
    })
}

/// The whole minutes, since the start, of those after the good hour.
fn later(times: Vec<Duration>) -> Vec<u64> {
    times
        .iter()
        .filter(|&&at| at > hours(1) + SECOND)
        .map(|at| at.as_secs() / 60)
        .collect()
}

fn said(fleet: &Fleet, kind: &str) -> usize {
    fleet
        .announced()
        .iter()
        .filter(|record| record.kind == kind)
        .count()
}

fn refused(fleet: &Fleet, refusal: &str) -> bool {
    fleet
        .announced()
        .iter()
        .any(|record| record.text("refusal") == Some(refusal))
}

async fn state(fleet: &Fleet) -> State {
    fleet.store.subjects(Some("a")).await.unwrap()[0]
        .snapshot
        .state
}

async fn is_overdue(fleet: &Fleet) -> bool {
    let memory = fleet
        .store
        .subjects(Some("a"))
        .await
        .unwrap()
        .remove(0)
        .snapshot
        .memory;
    memory.unproved.is_some_and(|unproved| unproved.is_overdue)
}
