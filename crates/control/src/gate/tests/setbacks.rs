//! What a test that does not pass leaves behind, and what a failure waits for.

use Phase::Hardware;
use wattchdog_health::{RuleId, Verdict};

use super::*;
use crate::RefusalCode;

/// `a` has been in service, and is at the start of another test with its record so changed.
fn retesting(policy: Policy, change: impl FnOnce(&mut NodeRecord)) -> Rig {
    let mut rig = Rig::new(policy, "a").started().holding(&["identity"]);
    rig.order(Verb::Retest, "a");
    change(&mut rig.gate.entry(&"a".into()).record);
    rig
}

#[test]
fn a_busy_node_is_cleared_of_a_failed_card_only_if_that_failed_a_cheap_phase_in_service() {
    for failed_in_service in [true, false] {
        let policy = Policy {
            checks: CheckSpec::list(&ALL_GO),
            ..policy()
        };
        let mut rig = retesting(policy, |record| {
            record.flags.has_failed_card = true;
            record.flags.failed_in_service = failed_in_service;
        });
        rig.busy.push("a");
        rig.release();
        assert_eq!(rig.of("a").cause, Some(Cause::InUse));
        assert_eq!(rig.of("a").flags.has_failed_card, !failed_in_service);
    }
}

#[test]
fn a_node_that_fails_needs_a_load_test_unless_a_wrong_profile_could_explain_it() {
    for (verdict, failed_in_service, may_skip) in [
        (Verdict::Config, true, true),
        (Verdict::Config, false, false),
        (Verdict::Reset, true, false),
    ] {
        let mut policy = policy();
        policy.judge.verdicts.insert(RuleId::RecoveryReset, verdict);
        let rig = retesting(policy, |record| {
            record.flags.may_skip_tests = true;
            record.flags.failed_in_service = failed_in_service;
        });
        let mut rig = rig.answer("a", Hardware, needs("a", "Reset"));
        rig.release();
        assert_eq!(rig.of("a").flags.may_skip_tests, may_skip, "{verdict}");
    }
}

#[test]
fn only_a_suspension_outlasts_a_setback() {
    for is_suspended in [true, false] {
        let rig = retesting(policy(), |record| {
            record.condemned_at = Some(Timestamp::UNIX_EPOCH);
            record.flags.is_suspended = is_suspended;
        });
        let mut rig = rig.answer("a", Hardware, "");
        rig.release();
        assert_eq!(rig.of("a").condemned_at.is_some(), is_suspended);
    }
}

#[test]
fn a_failed_card_waits_for_earlier_nodes_that_have_not_reached_its_phase() {
    let mut rig = Rig::new(policy(), "b c")
        .holding(&["identity b"])
        .answer("a", Hardware, broken("a"))
        .started();
    rig.nodes
        .extend(["a", "z"].map(|name| (name.into(), node(name))));
    rig.take(Input::Listed(rig.nodes.values().cloned().collect()));
    assert!(rig.of("a").is_refused_for(RefusalCode::Neighbours));
    rig.release();
    assert_eq!(rig.asked("terminate"), ["terminate a"]);
}

#[test]
fn an_overdue_node_says_that_it_waits_for_its_neighbours() {
    let policy = Policy {
        replace: true,
        deadline: Duration::ZERO,
        ..policy()
    };
    let rig = Rig::new(policy, "a")
        .with_control()
        .answer("a", Hardware, needs("a", "Reset"));
    let mut rig = rig.holding(&["identity b", "identity c"]).started();
    rig.change("b", |_| {});
    rig.change("c", |_| {});
    rig.pass(60);
    assert!(rig.of("a").is_refused_for(RefusalCode::Neighbours));
}

#[test]
fn a_reset_drops_the_failure_of_a_node_that_has_gone() {
    let mut rig = Rig::new(policy(), "a b c").with_control();
    for name in ["a", "b", "c"] {
        rig = rig.answer(name, Hardware, broken(name));
    }
    let mut rig = rig.started().holding(&["identity"]);
    rig.remove("a");
    rig.order(Verb::Reset, "");
    assert!(!rig.gate.breaker.is_tripped());
    assert!(
        rig.decisions
            .iter()
            .all(|event| event.kind != ledger::Kind::Condemn)
    );
}

#[test]
fn the_ledger_is_asked_again_only_after_a_pause() {
    let mut rig = Rig::new(policy(), "a").holding(&["look up"]).started();
    let Some(Effect::LookUp(request_id, _)) = rig.waiting.pop() else {
        panic!()
    };
    rig.take(Input::LookedUp(request_id, Err("down".into())));
    assert_eq!(rig.asked("look up").len(), 1);
    rig.pass(lookups::LEDGER_RETRY.as_secs());
    assert_eq!(rig.asked("look up").len(), 2);
}

#[test]
fn a_history_is_read_only_for_the_test_that_asked() {
    let needing_reset = |policy| Rig::new(policy, "a").answer("a", Hardware, needs("a", "Reset"));

    let mut rig = needing_reset(policy()).holding(&["read history"]).started();
    let Some(Effect::ReadHistory(request_id, gpus)) = rig.waiting.pop() else {
        panic!()
    };
    assert_eq!(gpus.len(), 1);
    rig.held = vec!["identity"];
    rig.order(Verb::Retest, "a");
    rig.take(Input::HistoryRead(request_id, Err("down".into())));
    rig.release();
    assert_eq!(rig.states(), "kept_back");
}

#[test]
fn a_node_that_goes_between_two_checks_is_closed_without_the_answer() {
    let mut rig = Rig::new(policy(), "a").holding(&["look up"]).started();
    rig.remove("a");
    rig.pass(0);
    assert_eq!(
        rig.saved.node_records.last().unwrap().state,
        NodeState::Waiting
    );
    assert_eq!(rig.saved.closed, ["a".into()]);
}

#[test]
fn a_terminated_node_goes_without_a_word() {
    let mut rig = Rig::new(policy(), "a").condemning("a").started();
    assert_eq!(rig.states(), "terminated");
    rig.remove("a");
    assert_eq!(rig.said(Kind::Gone), [""; 0]);
}

#[test]
fn a_problem_is_on_most_nodes_of_those_with_gpus_that_have_served() {
    let mut rig = Rig::new(policy(), "a b c").started().holding(&["identity"]);
    for name in ["n", "o", "p"] {
        rig.change(name, |_| {});
    }
    for name in ["u", "v", "w"] {
        rig.change(name, |node| {
            (node.has_gpus, node.gate_taint) = (false, None)
        });
    }
    for name in ["a", "b", "c"] {
        let record = &mut rig.gate.entry(&name.into()).record;
        record.flags.failed_in_service = true;
        record.note_problem(Moment::at(0), &Cause::NoAnswer, "", Verdict::Reset);
    }
    assert!(rig.gate.counts_toward_breaker(&"a".into()));
}

#[test]
fn no_node_is_checked_for_a_control_while_the_breaker_is_tripped() {
    let mut rig = Rig::new(policy(), "x").started();
    rig.pass(10);
    for name in ["a", "b", "c"] {
        rig = rig.answer(name, Hardware, broken(name));
        rig.nodes.insert(name.into(), node(name));
    }
    rig.take(Input::Listed(rig.nodes.values().cloned().collect()));
    rig.pass(60);
    assert!(rig.gate.breaker.is_tripped());
    assert_eq!(rig.asked("identity x").len(), 1);
}
