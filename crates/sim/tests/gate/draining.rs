//! Which pods leave a faulty node, and when.

use wattchdog_control::gate::{PodAction, PodRule};

use super::*;

fn evicted(harness: &Harness, name: &str) -> Vec<String> {
    harness.cloud.instance(name).evicted
}

#[test]
fn without_drain_nothing_is_evicted_and_the_repair_waits_for_the_pods() {
    simulate_gate(async |harness| {
        let mut policy = repairing();
        policy.repair.drain = false;
        let (names, _) = serving(harness, 5, &policy).await;
        let name = &names[0];
        schedule(harness, name, [pod("a/training")]);
        harness.cloud.afflict(name, xid(79, Cure::Reboot));
        harness.pass(hours(3)).await;
        assert!(
            evicted(harness, name).is_empty()
                && remedies_of(harness, name).is_empty()
                && terminated(harness) == 0
        );
        assert_has(
            &our_condition(harness, name),
            "it is running the pod a/training",
        );
        harness.cloud.change(name, |instance| instance.pods.clear());
        harness.pass(hours(1)).await;
        assert_eq!(
            (remedies_of(harness, name), is_gated(harness, name)),
            (vec![Reboot], false)
        );
    });
}

#[test]
fn pods_are_evicted_left_to_finish_or_given_a_deadline_by_the_first_rule_that_fits() {
    simulate_gate(async |harness| {
        let mut policy = repairing();
        policy.repair.pods = vec![
            PodRule {
                namespace: None,
                label: Some(("job".into(), Some("long".into()))),
                action: PodAction::LetFinish,
            },
            PodRule {
                namespace: Some("batch".into()),
                label: None,
                action: PodAction::EvictAfter(hours(1)),
            },
        ];
        let (names, _) = serving(harness, 5, &policy).await;
        let name = &names[0];
        let labelled = |name, value: &str| Pod {
            labels: [("job".into(), value.into())].into(),
            ..pod(name)
        };
        let asks_to_stay = Pod {
            asks_to_stay: true,
            ..pod("web/stays")
        };
        let daemon = Pod {
            owner: Some("DaemonSet".into()),
            ..pod("web/daemon")
        };
        schedule(
            harness,
            name,
            [
                pod("web/a"),
                labelled("batch/long", "long"),
                labelled("batch/short", "short"),
                asks_to_stay,
                daemon,
            ],
        );
        harness.cloud.afflict(name, xid(48, Cure::Reset));
        harness.pass(minutes(55)).await;
        assert_eq!(evicted(harness, name), ["web/a"]);
        assert_eq!(
            harness.cloud.instance(name).told,
            ["web/a", "batch/long", "batch/short", "web/stays"]
        );
        harness.pass(hours(5)).await;
        assert_eq!(evicted(harness, name), ["web/a", "batch/short"]);
        assert_has(
            &our_condition(harness, name),
            "it waits for the pod batch/long and 1 more. Next: When its pods have gone, it is due for a reset",
        );
        assert!(remedies_of(harness, name).is_empty() && terminated(harness) == 0);
    });
}

#[test]
fn a_drain_that_is_stuck_names_the_pod_and_the_budget() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 5, &repairing()).await;
        schedule(harness, &names[0], [pod("serving/a"), pod("serving/b")]);
        harness.cloud.afflict(&names[0], xid(48, Cure::Reset));
        harness.pass(minutes(2)).await;
        assert_has(
            &our_condition(harness, &names[0]),
            "the pod serving/b cannot be evicted: The disruption budget llm",
        );
        assert!(record(harness, &names[0]).needs_a_person());
        harness.pass(minutes(30)).await;
        assert!(!is_gated(harness, &names[0]));
    });
}

#[test]
fn a_pod_that_outlasts_its_grace_period_is_named_and_nothing_is_rebooted_under_it() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 5, &repairing()).await;
        let created = harness.cloud.instance(&names[0]).node.created;
        schedule(
            harness,
            &names[0],
            [Pod {
                deleted: created,
                ..pod("a/hung")
            }],
        );
        harness.cloud.afflict(&names[0], xid(79, Cure::Reboot));
        harness.pass(hours(2)).await;
        assert_has(
            &our_condition(harness, &names[0]),
            "the pod a/hung is still Terminating",
        );
        assert!(remedies_of(harness, &names[0]).is_empty());
    });
}

#[test]
fn drains_keep_to_their_budget_and_stop_for_a_stand_down() {
    simulate_gate(async |harness| {
        let mut policy = repairing();
        policy.repair.drain_budget = 1;
        let (names, _) = serving(harness, 20, &policy).await;
        harness.disarm(None, minutes(10));
        for name in &names[..2] {
            schedule(harness, name, [pod(&format!("a/{name}"))]);
            harness.cloud.afflict(name, xid(48, Cure::Reset));
        }
        for (time, drained) in [(9, 0), (55, 1), (15, 2)] {
            harness.pass(minutes(time)).await;
            assert_eq!(
                names
                    .iter()
                    .map(|name| evicted(harness, name).len())
                    .sum::<usize>(),
                drained
            );
        }
    });
}

#[test]
fn an_operators_hold_ends_a_drain_and_no_remedy_follows() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 5, &repairing()).await;
        schedule(harness, &names[0], [pod("serving/a"), pod("serving/b")]);
        harness.cloud.afflict(&names[0], xid(79, Cure::Reboot));
        harness.pass(minutes(1)).await;
        harness.order(Verb::Hold, &names[0]);
        harness.pass(hours(1)).await;
        assert_eq!(evicted(harness, &names[0]), ["serving/a"]);
        assert!(remedies_of(harness, &names[0]).is_empty());
    });
}

#[test]
fn a_wrong_setting_evicts_nothing() {
    simulate_gate(async |harness| {
        let mut policy = repairing();
        policy.profiles.insert(
            "default".into(),
            wattchdog_health::Profile {
                pcie_width: Some(16),
                ..Default::default()
            },
        );
        let (names, _) = serving(harness, 5, &policy).await;
        schedule(harness, &names[0], [pod("a/training")]);
        harness
            .cloud
            .change(&names[0], |instance| instance.host.flaw = Flaw::NarrowLink);
        harness.pass(hours(3)).await;
        assert!(is_gated(harness, &names[0]) && evicted(harness, &names[0]).is_empty());
        harness
            .cloud
            .change(&names[0], |instance| instance.host.flaw = Flaw::None);
        harness.pass(hours(1)).await;
        assert!(evicted(harness, &names[0]).is_empty());
    });
}

#[test]
fn a_node_that_has_rebooted_by_itself_is_drained_for_its_load_test() {
    simulate_gate(async |harness| {
        let (names, _) = serving(harness, 5, &repairing()).await;
        let name = &names[0];
        schedule(harness, name, [pod("a/training")]);
        harness.cloud.show(name, Symptom::Xid(79));
        harness.pass(seconds(1)).await;
        harness.cloud.tell(name, |report| {
            (report.boot, report.log) = ("second".into(), Default::default())
        });
        harness.pass(hours(1)).await;
        assert_eq!(
            (
                evicted(harness, name).len(),
                remedies_of(harness, name).len(),
                is_gated(harness, name)
            ),
            (1, 0, false)
        );
    });
}
