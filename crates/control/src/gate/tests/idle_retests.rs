//! How many idle nodes are retested at once, and when a retest gives way.

use super::*;

const WEEK: u64 = 7 * 24 * 3600;

/// Each node has passed, and is then due for a retest, whose load test does not end.
fn due(names: &str) -> Rig {
    let policy = Policy {
        checks: CheckSpec::list(&ALL_GO),
        ..without_floor()
    };
    let mut rig = Rig::new(policy, names).started().holding(&["diagnostics"]);
    rig.pass(WEEK - 1);
    while rig.asked("retaint").is_empty() {
        assert!(rig.now.as_secs() < WEEK + 2 * 3600);
        rig.pass(1);
    }
    rig
}

#[test]
fn a_small_fleet_gives_one_node_at_a_time() {
    let mut rig = due("a b c");
    rig.pass(120);
    assert_eq!(rig.asked("retaint").len(), 1);
}

#[test]
fn a_broken_test_is_given_two_nodes_and_no_more() {
    let mut rig = due("a b c d");
    for name in ["a", "b", "c", "d"] {
        rig = rig.answer(name, Phase::Diagnostics, "");
    }
    rig.release();
    rig.pass(4 * 3600);
    assert_eq!(rig.asked("retaint").len(), 2);
}

#[test]
fn a_retest_is_stopped_for_a_pod_that_came_within_the_minute_before_it() {
    for (before, stops) in [(60, 1), (61, 0)] {
        let mut rig = due("a");
        rig.pass(5);
        let made = rig.of("a").since.wall - Duration::from_secs(before);
        rig.take(Input::WorkWaiting(Ok(Some(made))));
        assert_eq!(rig.asked("stop").len(), stops);
    }
}

#[test]
fn only_a_retest_that_has_found_nothing_gives_way() {
    let rig = due("a");
    assert!(rig.of("a").may_give_way());
    let changes: [fn(&mut NodeRecord); 5] = [
        |record| record.attempts = 1,
        |record| record.flags.may_skip_tests = false,
        |record| record.flags.has_failed_card = true,
        |record| record.flags.is_idle_retest = false,
        |record| record.state = NodeState::KeptBack,
    ];
    for change in changes {
        let mut record = rig.of("a").clone();
        change(&mut record);
        assert!(!record.may_give_way());
    }
}

#[test]
fn a_node_that_has_given_way_is_left_alone_for_an_hour() {
    let mut rig = due("a");
    rig.pass(5);
    rig.take(Input::WorkWaiting(Ok(Some(rig.moment().wall))));
    let request_id = rig.call();
    rig.take(Input::Ended(
        request_id,
        BatchRunEnd::NotStarted("it was stopped".into()),
    ));
    rig.pass(3500);
    assert_eq!(
        (&*rig.states(), rig.asked("retaint").len()),
        ("admitted", 1)
    );
}

#[test]
fn without_a_load_test_no_node_is_taken() {
    let mut rig = Rig::new(without_floor(), "a").started();
    rig.pass(WEEK + 3 * 3600);
    assert!(rig.asked("retaint").is_empty() && rig.asked("look for work").is_empty());
}
