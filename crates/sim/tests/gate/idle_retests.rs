//! Idle nodes take their load tests again.

use wattchdog_health::signs::Sign;

use super::*;

fn load_tests(harness: &Harness, names: &[String]) -> Vec<usize> {
    names
        .iter()
        .map(|name| runs(harness, name, Phase::Diagnostics))
        .collect()
}

#[test]
fn idle_nodes_are_retested_weekly_one_at_a_time_and_busy_ones_are_left_alone() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 4, &repairing()).await;
        schedule(harness, &names[3], [pod("a/training")]);
        harness.pass(hours(7 * 24 - 1)).await;
        assert_eq!(load_tests(harness, &names), [1; 4]);
        for _ in 0..300 {
            harness.pass(minutes(1)).await;
            assert!(admitted(harness) >= 3);
        }
        assert_eq!(load_tests(harness, &names), [2, 2, 2, 1]);
        assert!(
            harness.tables().outages.is_empty()
                && harness.cloud.instance(&names[3]).retaints.is_empty()
        );
    });
}

#[test]
fn they_can_be_turned_off() {
    simulate_gate(async |harness| {
        let mut policy = repairing();
        policy.repair.retest_every = None;
        let (names, _) = serving(harness, 2, &policy).await;
        harness.pass(hours(9 * 24)).await;
        assert_eq!(load_tests(harness, &names), [1, 1]);
    });
}

#[test]
fn a_node_on_probation_is_retested_daily() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 3, &repairing()).await;
        harness.cloud.afflict(&names[1], xid(48, Cure::Reset));
        harness.pass(hours(3 * 24 + 8)).await;
        assert_eq!(load_tests(harness, &names), [1, 5, 1]);
    });
}

#[test]
fn the_node_that_has_failed_before_goes_first() {
    simulate_gate(async |harness| {
        let mut policy = repairing();
        policy.repair.probation = minutes(1);
        let (names, _) = serving(harness, 4, &policy).await;
        harness.cloud.afflict(&names[2], xid(48, Cure::Reset));
        harness.pass(hours(1)).await;
        harness.suspender(hours(8 * 24))();
        while admitted(harness) == 4 {
            assert!(harness.elapsed() < hours(9 * 24));
            harness.pass(minutes(1)).await;
        }
        assert_eq!(
            Vec::from_iter(names.iter().map(|name| is_gated(harness, name))),
            [false, false, true, false]
        );
    });
}

#[test]
fn none_begins_while_a_pod_has_just_come_for_a_gpu() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 3, &repairing()).await;
        harness.cloud.cloud_state().waiting_work = Some(jiff::Timestamp::MAX - hours(1));
        harness.suspender(hours(8 * 24))();
        harness.pass(hours(3)).await;
        assert_eq!(load_tests(harness, &names), [1; 3]);
    });
}

#[test]
fn a_repeated_xid_of_an_application_orders_one_load_test_and_evicts_nothing() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 3, &repairing()).await;
        let name = &names[0];
        schedule(harness, name, [pod("a/training")]);
        let sign = Sign {
            rule: "xid.repeated".into(),
            gpu: Some("0000:11:00".into()),
            port: None,
            detail: "Xid 31 twice".into(),
            at: 5,
        };
        harness.cloud.tell(name, |report| report.signs.push(sign));
        harness.pass(hours(2)).await;
        assert!(harness.cloud.instance(name).retaints.is_empty());
        assert_has(
            &our_condition(harness, name),
            "takes its load tests when it is next idle",
        );
        harness.cloud.change(name, |instance| instance.pods.clear());
        harness.pass(hours(5)).await;
        assert_eq!(
            (load_tests(harness, &names), admitted(harness)),
            (vec![2, 1, 1], 3)
        );
    });
}
