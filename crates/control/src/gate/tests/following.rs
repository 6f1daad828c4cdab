//! The cluster's word on its nodes, and ours to it.

use Phase::Hardware;

use super::*;

#[test]
fn a_gate_at_rest_writes_nothing_and_a_node_that_is_not_ours_is_left_alone() {
    let mut rig = Rig::new(policy(), "a").started();
    rig.change("b", |node| (node.gate_taint, node.has_gpus) = (None, false));
    assert!(rig.gate.step(rig.moment()).changes.is_empty());
    assert!(
        rig.of("b").state.name() == State::Outside
            && rig.of("b").flags.has_served
            && !rig.of("a").needs_a_person()
    );
    rig.remove("a");
    assert!(rig.said(Kind::Gone).is_empty());
}

#[test]
fn a_hindrance_is_said_once_and_so_is_its_end() {
    let mut rig = Rig::new(policy(), "").started();
    (0..2).for_each(|_| rig.take(Input::Blind("refused".into())));
    assert_eq!(
        rig.saved.hindrances,
        Some(vec!["cannot watch the cluster's nodes: refused".into()])
    );
    rig.take(Input::Listed(Vec::new()));
    assert_eq!(
        (
            rig.said(Kind::Hindered).len(),
            rig.said(Kind::Unhindered).len()
        ),
        (1, 1)
    );
}

#[test]
fn a_hindrance_ends_once_its_call_is_no_longer_tried_but_a_blind_watch_does_not() {
    let failures: [fn() -> Input; 2] = [
        || Input::NodeWritten("gone".into(), Err("refused".into())),
        || Input::LookedUp(RequestId(0), Err("refused".into())),
    ];
    for failure in failures {
        let mut rig = Rig::new(policy(), "").started();
        rig.take(Input::Blind("refused".into()));
        for _ in 0..2 {
            rig.take(failure());
            rig.pass(119);
            assert_eq!(rig.saved.hindrances.as_ref().unwrap().len(), 2);
        }
        let now = rig.moment();
        assert_eq!(
            rig.gate.step(now).wake,
            Some(now.uptime + Duration::from_secs(1))
        );
        rig.pass(1);
        assert_eq!(
            rig.saved.hindrances,
            Some(vec!["cannot watch the cluster's nodes: refused".into()])
        );
    }
}

#[test]
fn an_older_version_is_an_echo_for_five_minutes_and_then_a_restored_cluster() {
    for (wait, tests) in [(0, 1), (299, 1), (300, 2), (301, 2)] {
        let mut rig = Rig::new(policy(), "a").started();
        rig.pass(wait);
        rig.take(Input::Seen(Box::new(node("a"))));
        assert_eq!(rig.asked("identity").len(), tests, "{wait}");
    }
}

#[test]
fn a_node_that_leaves_in_mid_test_and_comes_back_is_tested_anew_under_its_present_id() {
    let mut rig = Rig::new(policy(), "a").holding(&["hardware"]).started();
    rig.change("a", |node| {
        node.target.provider_id = "aws:///zone/i-set".into()
    });
    assert_eq!(rig.of("a").target.provider_id, "aws:///zone/i-set");
    rig.gate.take(rig.moment(), Input::Gone("a".into()));
    assert_eq!(rig.of("a").state.name(), State::Waiting);
    rig.change("a", |_| {});
    assert_eq!(
        (rig.asked("identity").len(), rig.of("a").is_gone()),
        (2, false)
    );
}

#[test]
fn a_node_that_has_gone_is_not_released_and_is_forgotten_only_once_that_is_saved() {
    let mut rig = Rig::new(
        Policy {
            can_terminate: false,
            ..policy()
        },
        "a",
    )
    .condemning("a")
    .started();
    rig.remove("a");
    assert_eq!(
        (
            rig.saved
                .node_records
                .last()
                .map(|record| (record.state.name(), record.is_gone())),
            rig.saved.closed.len()
        ),
        (Some((State::Rejected, true)), 0)
    );
    rig.pass(0);
    assert_eq!(rig.saved.closed, ["a".into()]);
}

#[test]
fn a_node_that_has_gone_stays_for_a_thousand_starts() {
    let mut rig = Rig::new(policy(), "a b").started();
    rig.remove("b");
    rig.pass(0);
    for (place, closed) in [(1000, 0), (1001, 1)] {
        let record = NodeRecord {
            state: NodeState::Held,
            trial: Some((place, Outcome::Passed)),
            ..NodeRecord::new(node("z").target, Moment::at(0))
        };
        rig.gate.resume(record);
        rig.gate.begin_trial(&"z".into());
        (0..2).for_each(|_| rig.pass(0));
        assert_eq!(rig.saved.closed.len(), closed);
    }
}

#[test]
fn a_retest_that_overtakes_an_admission_puts_the_taint_back() {
    let mut rig = Rig::new(policy(), "a").holding(&["admit"]).started();
    rig.order(Verb::Retest, "a");
    assert!(rig.of("a").flags.has_served);
    rig.release();
    assert_eq!(
        (
            rig.asked("retaint").len(),
            rig.said(Kind::Released).len(),
            &*rig.states()
        ),
        (1, 0, "admitted")
    );

    let mut rig = Rig::new(policy(), "a")
        .answer("a", Hardware, "")
        .holding(&["hold"])
        .started();
    rig.order(Verb::Retest, "a");
    assert!(!rig.of("a").flags.has_served);
}

#[test]
fn only_a_long_first_test_is_shown() {
    let mut rig = Rig::new(
        Policy {
            batch_size: 1,
            parallel: 1,
            ..policy()
        },
        "a b",
    )
    .holding(&["hardware"])
    .started();
    rig.pass(29);
    assert!(rig.asked("show").is_empty());
    rig.pass(1);
    assert_eq!(
        (rig.asked("show"), rig.of("a").needs_a_person()),
        (vec!["show a Testing"], false)
    );

    let mut rig = Rig::new(policy(), "a")
        .answer("a", Hardware, "")
        .started()
        .holding(&["hardware"]);
    rig.pass(99);
    assert_eq!(
        (rig.asked("show"), rig.of("a").needs_a_person()),
        (vec!["show a KeptBack"], true)
    );
}

#[test]
fn a_place_and_a_card_are_named_by_what_lasts() {
    let target = Target {
        provider_id: "gce://project/zone/name".into(),
        ..node("a").target
    };
    assert_eq!(
        (
            Node {
                target,
                ..node("a")
            }
            .place(None)
            .instance,
            Uid::from("a").to_string()
        ),
        ("project/zone/name".into(), "a".into())
    );
    let card = |name: Option<&str>, board| {
        [Gpu {
            uuid: name.and_then(|name| GpuUuid::parse(&uuid(name))),
            serial: Serial::parse(&serial(board)),
            fault: None,
        }]
    };
    let pairs = [(Some("b"), "a"), (None, "a"), (None, "b")];
    assert_eq!(
        pairs.map(|(name, board)| Gpu::are_same(&card(Some("a"), "a"), &card(name, board))),
        [false, true, false]
    );
    let inspection = Inspection {
        node: Some(node("a")),
        pods: vec![Pod {
            name: "work".into(),
            ..Pod::default()
        }],
    };
    assert_eq!(
        inspection.objection(&node("a").target).unwrap(),
        "it is running the pod work"
    );
}

/// The gate has ended with its untainting of `a` on the way.
fn succeeded(held: &[&'static str]) -> Rig {
    let mut rig = Rig::new(policy(), "a")
        .holding(&["admit"])
        .started()
        .holding(held);
    rig.restart();
    rig
}

#[test]
fn an_earlier_gates_untainting_that_arrives_before_our_first_write_is_undone() {
    for is_seen in [true, false] {
        let mut rig = succeeded(&["show", "identity"]);
        assert_eq!(rig.asked("show"), ["show a Testing"]);
        let after = rig.write("a", |node| node.gate_taint = None).unwrap();
        if is_seen {
            rig.take(Input::Seen(after));
        }
        rig.held = vec!["identity"];
        rig.pass(0);
        assert!(rig.nodes["a"].is_gated() && rig.of("a").flags.has_served);
        assert_eq!(
            (&*rig.states(), rig.said(Kind::Retainted).len()),
            ("testing", 1)
        );
        rig.release();
        assert_eq!(
            (&*rig.states(), rig.asked("hardware").len()),
            ("admitted", 2)
        );
    }
}

#[test]
fn so_is_our_own_that_timed_out_before_an_operator_held_the_node() {
    let mut rig = Rig::new(policy(), "a")
        .holding(&["admit", "hold"])
        .started();
    rig.waiting.clear();
    rig.take(Input::NodeWritten("a".into(), Err("no answer".into())));
    rig.order(Verb::Hold, "a");
    rig.change("a", |node| node.gate_taint = None);
    rig.release();
    rig.pass(1);
    assert!(rig.states() == "held" && rig.nodes["a"].is_gated());
}

#[test]
fn once_an_untainting_is_void_or_done_a_taint_that_goes_is_someone_elses_doing() {
    let mut done = Rig::new(policy(), "a")
        .started()
        .holding(&["show", "identity"]);
    done.change("a", |node| node.gate_taint = Some(0));
    for mut rig in [succeeded(&["identity"]), done] {
        rig.change("a", |node| node.gate_taint = None);
        assert_eq!(rig.states(), "released");
    }
}

#[test]
fn a_node_that_passes_before_a_late_untainting_is_undone_is_still_admitted() {
    let mut rig = succeeded(&["show", "identity"]);
    rig.change("a", |node| node.gate_taint = None);
    rig.held = vec!["show"];
    rig.pass(0);
    assert_eq!(rig.states(), "passed");
    rig.release();
    assert_eq!(rig.states(), "admitted");
}
