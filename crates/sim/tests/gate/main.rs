//! The real gate and its runtime, on the simulated cloud.

mod breaker;
mod burning;
mod chaos;
mod controls;
mod crashes;
mod draining;
mod flow;
mod groups;
mod idle_retests;
mod keeping_back;
mod operating;
mod pairs;
mod repair_chaos;
mod repairing;
mod retainting;
mod rules;
mod serving;
mod terminating;

use std::time::Duration;

use wattchdog_control::gate::{AlertKind, Pod, Policy, RemedyRunner, RepairPolicy, State, Verb};
use wattchdog_health::Phase;
use wattchdog_health::checks::CheckSpec;
use wattchdog_health::ladder::RemedyKind::{self, Reboot, Reset};
use wattchdog_health::ledger::{Kind, Status};
use wattchdog_sim::campaign::seeds;
use wattchdog_sim::gate::{Ailment, Cure, Flaw, Harness, Host, Symptom, enforcing, simulate_gate};
use wattchdog_sim::{hours, minutes};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn remedies(an_hour: u32) -> RepairPolicy {
    RepairPolicy {
        remedy: Some(RemedyRunner::Command),
        remedy_budget: an_hour,
        ..RepairPolicy::default()
    }
}

/// As the chart sets a gate up, with `drain` and `replace` on.
fn repairing() -> Policy {
    let repair = RepairPolicy {
        remedy: Some(RemedyRunner::Job),
        drain: true,
        ..RepairPolicy::default()
    };
    Policy {
        agent_wait: Some(minutes(10)),
        replace: true,
        repair,
        ..enforcing()
    }
}

/// With an agent, and the GPU Operator's pods.
fn join_equipped(harness: &Harness, host: Host) -> String {
    harness.cloud.cloud_state().has_agents = true;
    let name = harness.cloud.join_on(Host { cards: 2, ..host }, None);
    harness
        .cloud
        .change(&name, |instance| instance.node.has_running_operands = true);
    name
}

/// Nodes that have passed this gate.
async fn serving(
    harness: &Harness,
    count: usize,
    policy: &Policy,
) -> (Vec<String>, wattchdog_sim::WatcherHandle) {
    let names = Vec::from_iter(
        (0..count).map(|_| join_equipped(harness, harness.cloud.new_host(Flaw::None))),
    );
    let gate = harness.gate(policy);
    harness.pass(minutes(20)).await;
    (names, gate)
}

fn xid(code: u32, cure: Cure) -> Ailment {
    Ailment {
        symptom: Symptom::Xid(code),
        cure,
    }
}

/// `name` has its namespace.
fn pod(name: &str) -> Pod {
    Pod {
        name: name.into(),
        uid: name.into(),
        ..Pod::default()
    }
}

fn schedule(harness: &Harness, node: &str, pods: impl IntoIterator<Item = Pod>) {
    harness
        .cloud
        .change(node, |instance| instance.pods.extend(pods));
}

fn remedies_of(harness: &Harness, name: &str) -> Vec<RemedyKind> {
    harness
        .cloud
        .instance(name)
        .remedies
        .iter()
        .map(|remedy| remedy.kind)
        .collect()
}

fn join(harness: &Harness, count: usize, flaw: Flaw) -> Vec<String> {
    (0..count).map(|_| harness.cloud.join(flaw)).collect()
}

/// Bad nodes, each with two good ones beside it, so that the breaker has no cause.
fn sprinkle(harness: &Harness, count: usize, flaw: Flaw) -> Vec<String> {
    (0..count)
        .map(|_| join(harness, 2, Flaw::None))
        .map(|_| harness.cloud.join(flaw))
        .collect()
}

/// A node with a card that an operator has condemned.
fn returner(harness: &Harness) -> String {
    let host = harness.cloud.new_host(Flaw::BadCard);
    harness.write_to_ledger(Kind::Condemn, &host.suspect());
    harness.cloud.join_on(host, None)
}

fn admitted(harness: &Harness) -> usize {
    harness
        .cloud
        .instances()
        .iter()
        .filter(|instance| !instance.node.is_gated())
        .count()
}

fn terminated(harness: &Harness) -> usize {
    harness
        .cloud
        .instances()
        .iter()
        .filter(|instance| instance.terminated.is_some())
        .count()
}

fn condemned(harness: &Harness) -> usize {
    harness
        .tables()
        .ledger
        .0
        .values()
        .filter(|entry| {
            entry
                .decision
                .as_ref()
                .is_some_and(|decision| decision.is_condemned)
        })
        .count()
}

fn card_of(harness: &Harness, name: &str) -> Status {
    harness.status(&harness.cloud.instance(name).host.suspect())
}

fn record(harness: &Harness, name: &str) -> wattchdog_control::gate::NodeRecord {
    let (uid, tables) = (
        harness.cloud.instance(name).node.target.uid,
        harness.tables(),
    );
    tables
        .node_records
        .get(&uid)
        .unwrap_or_else(|| &tables.reporting.node_records[&uid])
        .clone()
}

/// Nodes that were in service before there was a gate.
fn join_untainted(harness: &Harness, count: usize, flaw: Flaw) -> Vec<String> {
    let names = join(harness, count, flaw);
    names.iter().for_each(|name| {
        harness
            .cloud
            .change(name, |instance| instance.node.gate_taint = None)
    });
    names
}

fn give_work(harness: &Harness, name: &str) {
    harness.cloud.change(name, |instance| {
        instance.pods.push(Pod {
            name: "a/training".into(),
            ..Pod::default()
        })
    });
}

fn is_gated(harness: &Harness, name: &str) -> bool {
    harness.cloud.instance(name).node.is_gated()
}

fn alert_of(harness: &Harness, name: &str) -> Option<AlertKind> {
    record(harness, name).alert().map(|alert| alert.kind)
}

fn runs(harness: &Harness, name: &str, phase: Phase) -> usize {
    harness
        .cloud
        .instance(name)
        .begun
        .iter()
        .filter(|run| run.1 == phase)
        .count()
}

fn calls(harness: &Harness, phase: Option<Phase>) -> Vec<usize> {
    harness
        .cloud
        .cloud_state()
        .calls
        .iter()
        .filter(|call| call.0 == phase)
        .map(|call| call.1)
        .collect()
}

fn our_condition(harness: &Harness, name: &str) -> String {
    harness
        .cloud
        .instance(name)
        .node
        .our_condition
        .map_or(String::new(), |condition| {
            format!("{}: {}", condition.reason, condition.message)
        })
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
