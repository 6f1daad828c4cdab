//! The real gate and its runtime, on the simulated cloud.

mod breaker;
mod chaos;
mod controls;
mod crashes;
mod flow;
mod keeping_back;
mod operating;
mod recalling;
mod rules;
mod serving;
mod terminating;

use std::time::Duration;

use wattchdog_control::gate::{AlertKind, Pod, Policy, State, Verb};
use wattchdog_health::Phase;
use wattchdog_health::ledger::{Kind, Status};
use wattchdog_sim::campaign::seeds;
use wattchdog_sim::gate::{Flaw, Yard, enforcing, simulate_gate};
use wattchdog_sim::{hours, minutes};

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn join(yard: &Yard, count: usize, flaw: Flaw) -> Vec<String> {
    (0..count).map(|_| yard.cloud.join(flaw)).collect()
}

/// Bad nodes, each with two good ones beside it, so that the breaker has no cause.
fn sprinkle(yard: &Yard, count: usize, flaw: Flaw) -> Vec<String> {
    (0..count)
        .map(|_| join(yard, 2, Flaw::None))
        .map(|_| yard.cloud.join(flaw))
        .collect()
}

/// A node with a card that an operator has condemned.
fn returner(yard: &Yard) -> String {
    let host = yard.cloud.new_host(Flaw::BadCard);
    yard.rule(Kind::Condemn, &host.suspect());
    yard.cloud.join_on(host, None)
}

fn admitted(yard: &Yard) -> usize {
    yard.cloud
        .instances()
        .iter()
        .filter(|own| !own.node.is_gated())
        .count()
}

fn terminated(yard: &Yard) -> usize {
    yard.cloud
        .instances()
        .iter()
        .filter(|own| own.terminated.is_some())
        .count()
}

fn condemned(yard: &Yard) -> usize {
    yard.tables()
        .ledger
        .0
        .values()
        .filter(|own| own.ruling.as_ref().is_some_and(|own| own.is_condemned))
        .count()
}

fn card_of(yard: &Yard, name: &str) -> Status {
    yard.status(&yard.cloud.instance(name).host.suspect())
}

fn dossier(yard: &Yard, name: &str) -> wattchdog_control::gate::Dossier {
    let (uid, tables) = (yard.cloud.instance(name).node.target.uid, yard.tables());
    tables
        .dossiers
        .get(&uid)
        .unwrap_or_else(|| &tables.reporting.dossiers[&uid])
        .clone()
}

/// Nodes that were in service before there was a gate.
fn join_untainted(yard: &Yard, count: usize, flaw: Flaw) -> Vec<String> {
    let names = join(yard, count, flaw);
    names
        .iter()
        .for_each(|name| yard.cloud.change(name, |own| own.node.gate_taint = None));
    names
}

fn give_work(yard: &Yard, name: &str) {
    yard.cloud.change(name, |own| {
        own.pods.push(Pod {
            name: "a/training".into(),
            ..Pod::default()
        })
    });
}

fn is_gated(yard: &Yard, name: &str) -> bool {
    yard.cloud.instance(name).node.is_gated()
}

fn alert_of(yard: &Yard, name: &str) -> Option<AlertKind> {
    dossier(yard, name).alert().map(|alert| alert.kind)
}

fn runs(yard: &Yard, name: &str, phase: Phase) -> usize {
    yard.cloud
        .instance(name)
        .begun
        .iter()
        .filter(|own| own.1 == phase)
        .count()
}

fn calls(yard: &Yard, phase: Option<Phase>) -> Vec<usize> {
    yard.cloud
        .estate()
        .calls
        .iter()
        .filter(|call| call.0 == phase)
        .map(|call| call.1)
        .collect()
}

fn notice(yard: &Yard, name: &str) -> String {
    yard.cloud
        .instance(name)
        .node
        .notice
        .map_or(String::new(), |own| {
            format!("{}: {}", own.reason, own.message)
        })
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}
