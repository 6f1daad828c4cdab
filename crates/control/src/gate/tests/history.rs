//! What the gate records of machines and their outages.

use Phase::Hardware;
use wattchdog_health::history::Ending;
use wattchdog_health::{RuleId, Verdict};

use super::*;

#[test]
fn a_machine_is_recorded_when_more_is_known_of_it_and_when_it_ends() {
    let mut rig = Rig::new(policy(), "a").started();
    let noted = |rig: &Rig| rig.saved.history.machines.len();
    let before = noted(&rig);
    assert_eq!(rig.saved.history.machines[before - 1].gpus, 1);
    rig.pass(2 * 3600);
    assert!(noted(&rig) == before && rig.saved.history.ended.is_empty());
    rig.change("a", |node| node.instance_type = "p5.48xlarge".into());
    rig.pass(3600);
    assert_eq!(noted(&rig), before + 1);
    rig.remove("a");
    rig.pass(3600);
    assert_eq!(rig.saved.history.ended.len(), 1);
}

#[test]
fn a_gate_that_only_reports_records_nothing() {
    let rig = Rig::new(
        Policy {
            enforce: false,
            ..policy()
        },
        "a",
    )
    .answer("a", Hardware, broken("a"))
    .started();
    assert!(rig.saved.history.is_empty());
    assert!(!Rig::new(policy(), "a").started().saved.history.is_empty());
}

#[test]
fn a_wrong_setting_is_an_outage_only_on_a_node_that_has_served() {
    let mut policy = without_floor();
    policy
        .judge
        .verdicts
        .insert(RuleId::RecoveryReset, Verdict::Config);
    let mut rig = Rig::new(policy, "a")
        .answer("a", Hardware, needs("a", "Reset"))
        .started();
    assert!(rig.saved.history.outages.is_empty());
    rig.answers.clear();
    rig.pass(600);
    let mut rig = rig.answer("a", Hardware, needs("a", "Reset"));
    rig.pass(2 * 3600);
    assert_eq!(rig.saved.history.outages.len(), 1);

    rig.answers.clear();
    rig.pass(3600);
    assert!(rig.saved.history.outages[1].1.ended_as(Ending::Returned));
    assert!(rig.of("a").risk.probation_until.is_some());
    rig.pass(8 * 24 * 3600);
    assert_eq!(rig.of("a").next_step(), None);
}

#[test]
fn a_failure_that_an_operator_puts_down_to_the_test_is_no_outage() {
    let mut rig = Rig::new(policy(), "a b c d e");
    for name in ["a", "b", "c", "d", "e"] {
        rig = rig.answer(name, Hardware, broken(name));
    }
    rig.pass(60);
    rig.answers.clear();
    rig.take(Input::Ordered(vec![Order {
        id: 1,
        verb: Verb::Reset,
        node: String::new(),
        uid: None,
        by: "ops".into(),
        reason: "why".into(),
    }]));
    rig.pass(600);
    assert!(
        rig.saved
            .history
            .outages
            .last()
            .unwrap()
            .1
            .ended_as(Ending::Dismissed)
    );
    assert_eq!(rig.of("a").risk.probation_until, None);
}
