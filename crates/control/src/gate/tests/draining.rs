//! When a drain may begin, and which pods it leaves alone.

use Phase::Hardware;

use super::*;
use crate::RefusalCode;

const HOUR: u64 = 3600;
const LOST: &str = "Unable to determine the device handle for GPU0000:11:00.0: GPU is lost.";

fn draining(floor: f64) -> Policy {
    let repair = RepairPolicy {
        drain: true,
        ..remedies(50)
    };
    Policy {
        repair,
        floor,
        ..policy()
    }
}

/// `a` runs a pod, and its hourly check has just found `output`.
fn after_finding(policy: Policy, output: &str, pod: Pod) -> Rig {
    let mut rig = Rig::new(policy, "a z")
        .started()
        .answer("a", Hardware, output);
    rig.pods = vec![Pod {
        name: "team/work".into(),
        ..pod
    }];
    while rig.asked("retaint").is_empty() {
        assert!(rig.now.as_secs() < 2 * HOUR);
        rig.pass(1);
    }
    rig
}

#[test]
fn a_rule_covers_another_if_it_fits_all_of_its_pods() {
    let rule = |text: &str| {
        let (namespace, label) = text.split_once('/').unwrap();
        let (key, value) = label
            .split_once('=')
            .map_or((label, None), |(key, value)| (key, Some(value.into())));
        PodRule {
            namespace: (!namespace.is_empty()).then(|| namespace.into()),
            label: (!key.is_empty()).then(|| (key.into(), value)),
            action: PodAction::LetFinish,
        }
    };
    for (wide, narrow) in [
        ("/", "a/job=x"),
        ("a/", "a/job"),
        ("/job", "/job=x"),
        ("/job=x", "a/job=x"),
    ] {
        assert!(
            rule(wide).covers(&rule(narrow)) && !rule(narrow).covers(&rule(wide)),
            "{wide} {narrow}"
        );
    }
    for (one, other) in [
        ("a/", "b/"),
        ("/job", "/team"),
        ("/job=x", "/job=y"),
        ("/job=x", "/team=x"),
    ] {
        assert!(!rule(one).covers(&rule(other)), "{one} {other}");
    }
}

#[test]
fn at_the_floor_a_lost_card_is_drained_and_a_doubt_is_not() {
    let mut rig = after_finding(draining(1.0), LOST, Pod::default());
    rig.pass(60);
    assert_eq!(rig.said(Kind::Evicted)[0], "evicted team/work");

    let mut rig = Rig::new(draining(0.5), "a z")
        .started()
        .holding(&["identity", "hardware"]);
    rig.order(Verb::Retest, "z");
    rig.gate.policy.floor = 1.0;
    rig.order(Verb::Retest, "a");
    let mut rig = rig
        .answer("a", Hardware, needs("a", "Reset"))
        .answer("z", Hardware, "");
    rig.busy.push("a");
    rig.release();
    rig.pass(60);
    assert!(
        rig.said(Kind::Evicted).is_empty() && rig.of("a").is_refused_for(RefusalCode::Floor),
        "{:?}",
        rig.of("a")
    );

    // Each try costs an inspection.
    let inspections = rig.asked("inspect a").len();
    rig.pass(200);
    assert_eq!(rig.asked("inspect a").len(), inspections);
}

#[test]
fn a_condemned_cards_node_is_drained_and_then_terminated() {
    let mut rig = Rig::new(draining(1.0), "a z").started().condemning("a");
    rig.busy.push("a");
    rig.pass(2 * HOUR);
    assert_eq!(rig.said(Kind::Evicted)[0], "evicted work");
    assert_eq!(
        rig.of("a").next_step().unwrap(),
        "When its pods have gone, it is due to be terminated."
    );
    assert!(rig.asked("terminate").is_empty() && rig.nodes["a"].held_taint.is_some());
    rig.busy.clear();
    rig.pass(60);
    assert_eq!(rig.asked("terminate"), ["terminate a"]);
}

#[test]
fn a_pod_that_comes_a_minute_after_the_drain_began_is_named_and_left_alone() {
    let stays = Pod {
        asks_to_stay: true,
        ..Pod::default()
    };
    for (late_by, is_evicted) in [(60, true), (61, false)] {
        let mut rig = after_finding(draining(0.0), LOST, stays.clone());
        rig.pass(120);
        let DrainStage::Begun(began) = rig.of("a").repair.drain else {
            panic!("{:?}", rig.of("a"))
        };
        let created = Some(began.wall + Duration::from_secs(late_by));
        rig.pods.push(Pod {
            name: "team/late".into(),
            created,
            ..Pod::default()
        });
        rig.pass(20);
        assert_eq!(rig.said(Kind::Evicted).is_empty(), !is_evicted);
        assert_eq!(
            rig.of("a").is_refused_for(RefusalCode::DrainStuck),
            !is_evicted
        );
        rig.pods.pop();
        rig.pass(20);
        assert_eq!(rig.of("a").refusal, None);
    }
}

#[test]
fn a_pod_is_stuck_two_minutes_after_its_grace_period_and_is_not_evicted_again() {
    let mut rig = after_finding(
        draining(0.0),
        LOST,
        Pod {
            asks_to_stay: true,
            ..Pod::default()
        },
    );
    rig.pass(60);
    rig.pods[0].deleted = Some(rig.moment().wall);
    rig.pods[0].asks_to_stay = false;
    let rounds = rig.asked("drain").len();
    rig.pass(119);
    assert!(rig.of("a").refusal.is_none() && !rig.of("a").reason.contains("waits for the pod"));
    assert!(rig.asked("drain").len() - rounds <= 12);
    rig.pass(12);
    assert!(
        rig.of("a").is_refused_for(RefusalCode::DrainStuck) && rig.said(Kind::Evicted).is_empty()
    );
}

#[test]
fn a_load_test_that_no_remedy_called_for_evicts_nothing() {
    for has_had_a_wrong_setting in [false, true] {
        let mut policy = Policy {
            checks: CheckSpec::list(&ALL_GO),
            ..draining(0.0)
        };
        policy.judge.verdicts.insert(
            wattchdog_health::RuleId::RecoveryReset,
            wattchdog_health::Verdict::Config,
        );
        let mut rig = Rig::new(policy, "a z").started();
        rig.busy.push("a");
        if has_had_a_wrong_setting {
            rig = rig.answer("a", Hardware, needs("a", "Reset"));
            rig.pass(2 * HOUR);
            rig.answers.clear();
        }
        rig.order(Verb::Retest, "a");
        rig.pass(HOUR);
        assert_eq!(rig.of("a").cause, Some(Cause::InUse));
        assert!(rig.asked("drain").is_empty());
    }
}
