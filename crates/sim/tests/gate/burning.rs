//! `burn --raw` as the gate's diagnostics, and the service's suspicions.

use wattchdog_control::gate::Cause;
use wattchdog_health::RuleId;
use wattchdog_health::burn::{End, FORMAT, GpuResults, Load, Results, TestResult};

use super::*;

/// What one card does under load.
#[derive(Clone, Copy)]
struct Card {
    tflops: f64,
    wrong_runs: u32,
    is_proven: bool,
}

const GOOD: Card = Card {
    tflops: 700.0,
    wrong_runs: 0,
    is_proven: true,
};
const WRONG: Card = Card {
    wrong_runs: 4,
    ..GOOD
};
const SLOW: Card = Card {
    tflops: 560.0,
    ..GOOD
};

fn results(host: Host, card: Card) -> String {
    let test = TestResult {
        name: "fp32".into(),
        runs: 9,
        wrong_runs: card.wrong_runs,
        ..TestResult::default()
    };
    let load = Load {
        is_proven: card.is_proven,
        tests: vec![test],
        free_bytes: 100,
        tested_bytes: 96,
        sustained_tflops: vec![card.tflops; 5],
        ..Load::default()
    };
    let gpu = GpuResults {
        uuid: host.uuid(0).try_into().unwrap(),
        model: "NVIDIA H100".into(),
        power_limit_w: None,
        end: End::Finished,
        load,
        links: Default::default(),
        ecc_before: Default::default(),
        ecc_after: Default::default(),
    };
    serde_json::to_string(&Results {
        format: FORMAT,
        gpus: vec![gpu],
        ..Results::default()
    })
    .unwrap()
}

/// It has one card, so nothing on the node is a control or a peer.
fn join_with(harness: &Harness, card: Card) -> String {
    let host = Host {
        cards: 1,
        ..harness.cloud.new_host(Flaw::None)
    };
    let name = harness.cloud.join_on(
        Host {
            flaw: Flaw::Prints(results(host, card).leak()),
            ..host
        },
        None,
    );
    harness
        .cloud
        .change(&name, |instance| instance.node.gpus = Some(1));
    name
}

fn replacing() -> Policy {
    Policy {
        replace: true,
        ..enforcing()
    }
}

#[test]
fn a_wrong_card_is_condemned_only_once_another_node_has_passed() {
    simulate_gate(async |harness| {
        let name = join_with(harness, WRONG);
        harness.gate(&enforcing());
        harness.pass(hours(2)).await;
        assert_eq!(
            (record(harness, &name).state.name(), condemned(harness)),
            (State::Failed, 0)
        );
        join_with(harness, GOOD);
        harness.pass(hours(2)).await;
        assert_eq!(
            (condemned(harness), terminated(harness), admitted(harness)),
            (1, 1, 1)
        );
    });
}

#[test]
fn unproven_kernels_and_a_slow_card_cost_the_node_and_never_the_card() {
    for (card, rule) in [
        (
            Card {
                is_proven: false,
                ..WRONG
            },
            RuleId::BurnUnproven,
        ),
        (SLOW, RuleId::BurnSlow),
    ] {
        simulate_gate(async |harness| {
            let name = join_with(harness, card);
            (0..4).for_each(|_| _ = join_with(harness, GOOD));
            harness.gate(&replacing());
            harness.pass(minutes(18)).await;
            assert_eq!(
                record(harness, &name).problem.unwrap().cause,
                Cause::Rule(rule)
            );
            harness.pass(hours(4)).await;
            assert_eq!(
                (condemned(harness), terminated(harness), admitted(harness)),
                (0, 1, 4)
            );
        });
    }
}

#[test]
fn a_node_that_comes_alone_is_held_against_the_ledger() {
    simulate_gate(async |harness| {
        (0..3).for_each(|_| _ = join_with(harness, GOOD));
        let gate = harness.gate(&enforcing());
        harness.pass(hours(1)).await;
        gate.kill();
        harness.gate(&enforcing());
        let name = join_with(harness, SLOW);
        harness.pass(hours(1)).await;
        assert_has(
            &our_condition(harness, &name),
            "20% under the median of 4 like cards",
        );
        assert_eq!(admitted(harness), 3);
    });
}

#[test]
fn a_suspicion_brings_a_load_test_when_the_node_is_idle_and_nothing_else() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 3, &repairing()).await;
        give_work(harness, &names[1]);
        harness.order(Verb::Suspect, &names[1]);
        harness.pass(hours(2)).await;
        assert!(harness.cloud.instance(&names[1]).retaints.is_empty());
        harness
            .cloud
            .change(&names[1], |instance| instance.pods.clear());
        harness.pass(hours(2)).await;
        let load_tests = Vec::from_iter(
            names
                .iter()
                .map(|name| runs(harness, name, Phase::Diagnostics)),
        );
        assert_eq!(
            (load_tests, admitted(harness), condemned(harness)),
            (vec![1, 2, 1], 3, 0)
        );
    });
}
