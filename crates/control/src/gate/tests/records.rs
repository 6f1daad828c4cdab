//! What a node's record says of it: its alert, its problem and its condition.

use wattchdog_health::{RuleId, Verdict};

use super::*;
use crate::RefusalCode;

fn record(state: NodeState) -> NodeRecord {
    NodeRecord {
        state,
        ..NodeRecord::new(node("a").target, Moment::at(0))
    }
}

#[test]
fn each_state_has_its_alert_and_that_of_a_node_that_is_no_more_ends() {
    use AlertKind::*;
    use Presence::{Gone, Present};
    let (ends, lasts) = (true, false);
    let (is_refused, is_clear) = (true, false);
    let reason = TerminationReason::Failed;
    let shutting_down = NodeState::Terminating {
        reason,
        is_shutting_down: true,
    };
    for (state, presence, has_refusal, expected) in [
        (
            NodeState::Terminated(reason),
            Present,
            is_refused,
            Some((Terminated, lasts)),
        ),
        (
            NodeState::Terminated(reason),
            Present,
            is_clear,
            Some((Terminated, ends)),
        ),
        (
            NodeState::Terminated(reason),
            Gone,
            is_refused,
            Some((Terminated, ends)),
        ),
        (shutting_down, Gone, is_clear, Some((Terminated, lasts))),
        (
            NodeState::Rejected(reason),
            Gone,
            is_clear,
            Some((Condemned, ends)),
        ),
        (
            NodeState::Rejected(reason),
            Present,
            is_clear,
            Some((Condemned, lasts)),
        ),
        (NodeState::Failed, Gone, is_clear, Some((Fault, ends))),
        (NodeState::Failed, Present, is_clear, Some((Fault, lasts))),
        (NodeState::KeptBack, Gone, is_clear, None),
        (NodeState::Held, Present, is_refused, None),
        (
            NodeState::WouldAdmit,
            Present,
            is_refused,
            Some((Stranded, lasts)),
        ),
    ] {
        let refusal = has_refusal.then(|| RefusalCode::Lingers.with_text(""));
        let alert = NodeRecord {
            presence,
            refusal,
            ..record(state)
        }
        .alert();
        assert_eq!(
            alert.map(|alert| (alert.kind, alert.until.is_some())),
            expected,
            "{state:?} {presence:?}"
        );
    }
}

#[test]
fn a_node_in_service_needs_a_person_once_its_agent_has_gone() {
    let mut record = record(NodeState::Admitted);
    assert!(!record.needs_a_person());
    record.flags.is_agent_gone = true;
    assert!(record.needs_a_person());
}

#[test]
fn a_problem_gives_way_to_the_next_unless_that_says_less() {
    use Verdict::*;
    for (first, second, expected) in [
        (Reset, Inconclusive, "first"),
        (Lost, Lost, "first"),
        (Inconclusive, Inconclusive, "second"),
        (Reset, Lost, "second"),
        (Lost, Reset, "second"),
    ] {
        let mut record = record(NodeState::KeptBack);
        record.note_problem(Moment::at(0), &Cause::NoAnswer, "first", first);
        record.note_problem(Moment::at(0), &Cause::NoAnswer, "second", second);
        assert_eq!(record.problem.unwrap().reason, expected, "{first} {second}");
    }
}

#[test]
fn only_the_test_that_follows_a_failed_card_confirms_a_failure() {
    let mut record = record(NodeState::Testing);
    record.cause = Some(Cause::Rule(RuleId::GpuLost));
    assert!(record.is_confirming_failure());
    record.attempts = 1;
    assert!(!record.is_confirming_failure());
}

#[test]
fn a_stranded_node_has_not_left_the_cluster() {
    for (presence, expected) in [
        (Presence::Present, false),
        (Presence::Stranded, false),
        (Presence::Gone, true),
    ] {
        let record = NodeRecord {
            presence,
            ..record(NodeState::KeptBack)
        };
        assert_eq!(record.has_left_the_cluster(), expected);
    }
}

#[test]
fn a_released_nodes_health_is_unknown_and_that_is_worth_an_event() {
    let condition = record(NodeState::Released { is_unfit: false })
        .our_condition()
        .unwrap();
    assert_eq!(
        (condition.is_healthy, &*condition.reason),
        (None, "Released")
    );
    assert!(condition.is_worth_an_event());
    assert!(
        !OurCondition {
            reason: "Testing".into(),
            ..condition
        }
        .is_worth_an_event()
    );
}

#[test]
fn each_reason_for_which_the_gate_takes_a_node_out_of_service_skips_groups() {
    let none = Flags::default();
    for flags in [
        Flags {
            may_skip_tests: true,
            ..none
        },
        Flags {
            is_control: true,
            ..none
        },
        Flags {
            failed_in_service: true,
            ..none
        },
    ] {
        assert!(
            NodeRecord {
                flags,
                ..record(NodeState::Waiting)
            }
            .skips()
            .groups
        );
    }
}

#[test]
fn a_failed_card_is_a_reason_for_termination() {
    assert_eq!(
        NodeState::Failed.termination_reason(),
        Some(TerminationReason::Failed)
    );
}

#[test]
fn another_node_under_the_same_name_is_not_the_idle_one() {
    let inspection = |name| Inspection {
        node: Some(node(name)),
        pods: Vec::new(),
    };
    assert!(inspection("a").is_idle(&node("a").target));
    assert!(!inspection("b").is_idle(&node("a").target));
}
