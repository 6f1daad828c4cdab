//! Which node is taken out of service to show that a load test works, and when.

use super::*;

/// These nodes are in service when `a` comes and fails its diagnostics.
fn failing_beside(names: &str, floor: f64, prepare: impl FnOnce(&mut Rig)) -> Rig {
    let policy = Policy {
        checks: CheckSpec::list(&ALL_GO),
        floor,
        ..policy()
    };
    let failure = diagnosis(&serial("a"), Some(58));
    let mut rig = Rig::new(policy, names)
        .answer("a", Phase::Diagnostics, failure)
        .started();
    rig.pass(10);
    rig.asked.clear();
    prepare(&mut rig);
    rig.change("a", |_| {});
    rig
}

#[test]
fn no_node_is_even_inspected_if_the_floor_cannot_spare_one() {
    let mut rig = failing_beside("x", 1.0, |_| {});
    rig.pass(60);
    assert_eq!(rig.asked("inspect"), [""; 0]);
}

#[test]
fn a_busy_node_is_asked_again_after_two_minutes() {
    let mut rig = failing_beside("x", 0.0, |rig| rig.busy.push("x"));
    rig.pass(119);
    assert_eq!(rig.asked("inspect"), ["inspect x"]);
    rig.pass(1);
    assert_eq!(rig.asked("inspect").len(), 2);
}

#[test]
fn a_node_that_gave_no_control_is_not_taken_again_for_an_hour() {
    // It is found busy once it has the taint, and so goes back untested.
    let mut rig = failing_beside("x", 0.0, |rig| rig.held.push("retaint"));
    rig.busy.push("x");
    rig.release();
    rig.busy.clear();
    rig.pass(3599);
    assert_eq!(rig.asked("retaint"), ["retaint x"]);
    rig.pass(16);
    assert_eq!(rig.asked("retaint").len(), 2);
}

#[test]
fn a_node_that_gave_a_control_may_be_taken_for_the_next_failure() {
    let mut rig = failing_beside("x", 0.0, |_| {}).answer(
        "b",
        Phase::Diagnostics,
        diagnosis(&serial("b"), Some(58)),
    );
    rig.pass(60);
    rig.change("b", |_| {});
    rig.pass(60);
    assert_eq!(rig.asked("terminate"), ["terminate a", "terminate b"]);
}

#[test]
fn a_refusal_to_take_a_control_is_nothing_against_that_node() {
    let mut rig = failing_beside("x", 0.0, |rig| _ = rig.ordered.insert("x".into()));
    rig.pass(5);
    assert_eq!(
        (rig.asked("retaint").len(), rig.said(Kind::Refused).len()),
        (0, 1)
    );
    rig.ordered.clear();
    rig.pass(15);
    assert_eq!(rig.asked("retaint"), ["retaint x"]);
}

#[test]
fn a_new_node_is_waited_for_only_if_it_will_run_the_test_in_time_and_is_of_the_same_type() {
    for (held, instance_type, is_awaited) in [
        ("hardware n", "", true),
        ("hardware n", "other", false),
        // It began the test before `a` did.
        ("diagnostics n", "", false),
    ] {
        let mut rig = failing_beside("x", 0.0, |rig| {
            rig.held.push(held);
            rig.change("n", |node| node.instance_type = instance_type.into());
            rig.pass(10);
        });
        rig.pass(30);
        assert_eq!(
            rig.asked("retaint").is_empty(),
            is_awaited,
            "{held} {instance_type}"
        );
    }
}

#[test]
fn a_node_that_has_been_kept_back_is_not_waited_for() {
    let mut rig = failing_beside("x", 0.0, |rig| {
        rig.answers.insert(("n", Phase::Hardware), text(""));
        rig.change("n", |_| {});
        rig.held.push("identity n");
        rig.pass(10);
    });
    rig.pass(30);
    assert_eq!(rig.asked("retaint"), ["retaint x"]);
}

#[test]
fn a_control_that_someone_else_taints_first_is_tested_all_the_same() {
    let mut rig = failing_beside("x", 0.0, |rig| rig.held.push("inspect x"));
    let inspection = rig.waiting.pop().unwrap();
    for input in rig.perform(inspection) {
        rig.gate.take(rig.moment(), input);
    }
    rig.held.clear();
    rig.change("x", |node| node.gate_taint = Some(0));
    assert_eq!(rig.said(Kind::Retainted), [""; 0]);
    assert_eq!(rig.asked("diagnostics x").len(), 1);
}

#[test]
fn no_node_is_taken_for_a_failure_that_no_longer_needs_it() {
    let mut rig = failing_beside("x", 0.0, |rig| rig.held.push("inspect x"));
    rig.order(Verb::Hold, "a");
    rig.release();
    assert_eq!(rig.asked("retaint"), [""; 0]);
}

#[test]
fn a_node_that_was_let_in_with_findings_is_no_control() {
    let mut rig = failing_beside("x", 0.0, |rig| {
        rig.gate
            .entry(&"x".into())
            .record
            .findings
            .push("accepted".into())
    });
    rig.pass(60);
    assert_eq!(rig.asked("inspect"), [""; 0]);
}

#[test]
fn after_a_restart_a_pass_of_an_earlier_phase_is_no_control() {
    let mut rig = failing_beside("x", 1.0, |_| {});
    rig.restart();
    rig.pass(60);
    assert_eq!(rig.asked("diagnostics"), ["diagnostics a"]);
    assert!(rig.of("a").is_refused_for(crate::RefusalCode::NoControl));
}

#[test]
fn no_second_node_is_taken_while_the_first_awaits_its_taint() {
    let mut rig = failing_beside("x y", 0.0, |rig| rig.held.push("retaint"));
    rig.pass(60);
    assert_eq!(rig.asked("retaint"), ["retaint x"]);
}

#[test]
fn a_lost_answer_in_the_second_test_keeps_its_control() {
    let rig = failing_beside("x", 0.0, |rig| rig.held.push("retaint"));
    let mut rig = rig.answer("a", Phase::Hardware, "");
    rig.release();
    assert_eq!(rig.of("a").cause, Some(Cause::NoAnswer));
    assert!(rig.gate.controls.stage(&"a".into()).is_some());
}

#[test]
fn a_failure_that_waits_names_the_type_that_its_control_must_have() {
    let mut rig = Rig::new(policy(), "a x")
        .answer("a", Phase::Hardware, broken("a"))
        .answer("x", Phase::Hardware, "");
    rig.nodes
        .values_mut()
        .for_each(|node| node.instance_type = "p5".into());
    assert!(
        rig.started()
            .of("a")
            .refusal
            .as_ref()
            .unwrap()
            .text
            .contains("p5")
    );
}
