//! Checks that several nodes take together: who waits for whom, and for how long.

use wattchdog_health::RuleId;
use wattchdog_health::checks::{Group, Grouping, Runner};

use super::*;

const LIMIT: u64 = 1000;

fn with_groups_of(nodes: usize) -> Policy {
    let limit = Duration::from_secs(LIMIT);
    let spec = |phase| CheckSpec::of_phase(phase, Runner::Collector, limit);
    let fabric = CheckSpec {
        name: "fabric".into(),
        group: Some(Group {
            grouping: Grouping::Together(nodes),
            bus_bandwidth: None,
        }),
        ..spec(Phase::Network)
    };
    Policy {
        checks: vec![spec(Phase::Identity), spec(Phase::Hardware), fabric],
        floor: 0.0,
        ..policy()
    }
}

/// `a` is ready for its group, and `b` is held in its first phase.
fn with_slow_partner(change: impl FnOnce(&mut Node)) -> Rig {
    let mut rig = Rig::new(with_groups_of(2), "a")
        .holding(&["identity b"])
        .started();
    rig.change("b", change);
    rig
}

#[test]
fn a_lone_node_waits_for_a_partner_that_is_being_tested() {
    let mut rig = with_slow_partner(|_| {});
    rig.pass(900);
    assert_eq!(rig.states(), "testing testing");
    rig.release();
    assert_eq!(rig.states(), "admitted admitted");
}

#[test]
fn a_lone_node_waits_no_longer_than_its_partners_checks_may_take() {
    let mut rig = with_slow_partner(|_| {});
    rig.pass(600 + 3 * LIMIT - 1);
    assert_eq!(rig.of("a").cause, None);
    rig.pass(1);
    assert_eq!(rig.of("a").cause, Some(Cause::NoGroup));
}

#[test]
fn a_node_of_another_zone_or_type_is_no_partner() {
    let changes: [fn(&mut Node); 2] = [
        |node| node.zone = "other".into(),
        |node| node.instance_type = "other".into(),
    ];
    for change in changes {
        let mut rig = with_slow_partner(change);
        rig.pass(599);
        assert_eq!(rig.of("a").cause, None);
        rig.pass(1);
        assert_eq!(rig.of("a").cause, Some(Cause::NoGroup));
    }
}

#[test]
fn a_node_that_lacked_a_group_is_tested_again_for_a_newcomer() {
    let policy = Policy {
        retry: Duration::from_secs(3000),
        ..with_groups_of(2)
    };
    let mut rig = Rig::new(policy, "a").started();
    rig.pass(600);
    assert_eq!(rig.states(), "kept_back");
    rig.change("b", |_| {});
    rig.pass(605);
    assert_eq!(rig.states(), "admitted admitted");
}

#[test]
fn nodes_that_wait_for_a_group_leave_room_for_its_other_members() {
    let policy = Policy {
        batch_size: 1,
        parallel: 1,
        ..with_groups_of(3)
    };
    let mut rig = Rig::new(policy, "a b c").started();
    rig.pass(5);
    assert_eq!(rig.asked("fabric").len(), 1);
    assert_eq!(rig.states(), "admitted admitted admitted");
}

#[test]
fn a_node_that_the_gate_took_out_of_service_needs_no_group() {
    let mut rig = Rig::new(with_groups_of(2), "a b").started();
    rig.pass(5);
    rig.order(Verb::Recheck, "a");
    rig.pass(5);
    assert_eq!(rig.asked("retaint"), ["retaint a"]);
    assert_eq!(rig.states(), "admitted admitted");
    assert_eq!(rig.asked("fabric").len(), 1);

    rig.order(Verb::Retest, "a");
    rig.order(Verb::Retest, "b");
    rig.pass(5);
    assert_eq!(rig.asked("fabric").len(), 2);
}

#[test]
fn to_the_breaker_a_node_has_passed_whatever_becomes_of_its_group() {
    let mut rig = Rig::new(with_groups_of(2), "a").started();
    assert_eq!(rig.of("a").outcome(), Some(Outcome::Passed));
    rig.pass(600);
    assert_eq!(rig.states(), "kept_back");
    assert_eq!(rig.of("a").outcome(), Some(Outcome::Passed));
}

#[test]
fn a_command_that_fails_is_the_cause_and_not_its_missing_log() {
    for (remark, rule) in [
        (Some("it timed out".into()), RuleId::CommandFailed),
        (None, RuleId::PhaseNotRun),
    ] {
        let mut policy = with_groups_of(2);
        policy.checks[2].group = Some(Group {
            grouping: Grouping::Together(2),
            bus_bandwidth: Some(40.0),
        });
        let mut rig = Rig::new(policy, "a b");
        rig.answers
            .insert(("a", Phase::Network), Report { remark, ..text("") });
        rig.pass(5);
        assert_eq!(rig.of("a").cause, Some(Cause::Rule(rule)));
    }
}

#[test]
fn a_node_that_is_ready_a_moment_later_is_in_the_same_group() {
    let mut rig = Rig::new(with_groups_of(2), "a b").started();
    rig.pass(1);
    rig.change("c", |_| {});
    rig.pass(2);
    assert_eq!(rig.asked("fabric").len(), 1);
    assert_eq!(rig.states(), "admitted admitted admitted");
}

#[test]
fn a_node_whose_command_cannot_start_has_not_passed() {
    let mut rig = Rig::new(with_groups_of(2), "a")
        .holding(&["identity"])
        .started();
    let request_id = rig.call();
    rig.take(Input::Ended(
        request_id,
        BatchRunEnd::NotStarted("no shell".into()),
    ));
    assert_eq!(rig.of("a").outcome(), Some(Outcome::Unsure));
}
