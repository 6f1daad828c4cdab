//! Condemning, remedying and terminating, and what operators say to that.

use Phase::{Diagnostics, Hardware, Identity};

use super::*;

fn returner(policy: Policy) -> Rig {
    Rig::new(policy, "a").condemning("a")
}

#[test]
fn a_condemnation_says_who_what_where_and_on_what_evidence() {
    let ledger = ledger::Policy {
        parole: Some(Duration::from_secs(60)),
        ..Default::default()
    };
    let rig = Rig::new(Policy { ledger, ..policy() }, "a")
        .answer("a", Hardware, broken("a"))
        .with_control()
        .started();
    let decision = rig
        .decisions
        .iter()
        .find(|event| event.kind == ledger::Kind::Condemn)
        .unwrap();
    let place = decision.place.as_ref().unwrap();
    assert_eq!(
        (&*place.node, &*place.instance, &*decision.by),
        ("a", "i-a", "gate")
    );
    assert_eq!(
        (&decision.serial, decision.parole),
        (&Serial::parse(&serial("a")), Some(Moment::at(60).wall))
    );
    assert!(decision.reason.contains("remap"), "{}", decision.reason);
    let evidence = &rig.saved.ledger.evidence[decision.evidence.as_ref().unwrap()];
    assert_eq!(
        *evidence,
        format!("$ identity\n{}\n$ hardware\n{}", identity("a"), broken("a"))
    );
    let event = rig
        .events
        .iter()
        .find(|event| event.kind == Kind::Failed)
        .unwrap();
    assert_eq!(
        (
            event.cause.as_deref().unwrap(),
            &event.gpus,
            &event.evidence
        ),
        ("remap.failure", &vec![uuid("a")], &decision.evidence)
    );
}

#[test]
fn the_evidence_of_an_identity_stands_once() {
    let failing = Rig::new(policy(), "a")
        .answer("a", Identity, broken("a"))
        .started();
    for (rig, output) in [
        (failing, broken("a")),
        (returner(policy()).started(), identity("a")),
    ] {
        assert_eq!(
            Vec::from_iter(rig.saved.ledger.evidence.values()),
            [&format!("$ identity\n{output}")]
        );
    }
}

#[test]
fn a_card_that_was_named_by_its_serial_alone_is_condemned_by_its_uuid_and_its_neighbour_is_not() {
    let cards = |more: [&str; 3]| {
        format!(
            "serial, {}\n{}, {}\n{}, {}\n",
            more[0],
            serial("a"),
            more[1],
            serial("b"),
            more[2]
        )
    };
    let flags = cards([
        "uuid, remapped_rows.failure",
        &format!("{}, Yes", uuid("a")),
        &format!("{}, No", uuid("b")),
    ]);
    let rig = Rig::new(policy(), "a")
        .answer("a", Identity, cards(["name", "H100", "H100"]))
        .answer("a", Hardware, flags)
        .started();
    assert_eq!(
        Vec::from_iter(rig.of("a").faulty().map(Gpu::name)),
        [uuid("a")]
    );

    let board = |field: &str, [a, b]: [&str; 2]| {
        format!(
            "uuid, serial, {field}\n{}, {2}, {a}\n{}, {2}, {b}\n",
            uuid("a"),
            uuid("b"),
            serial("a")
        )
    };
    let rig = Rig::new(policy(), "a").answer("a", Identity, board("name", ["K80"; 2]));
    let rig = rig
        .answer("a", Hardware, board("remapped_rows.failure", ["Yes", "No"]))
        .started();
    assert_eq!(
        Vec::from_iter(rig.of("a").faulty().map(Gpu::name)),
        [uuid("a")]
    );
}

#[test]
fn a_node_is_marked_before_it_is_ended_and_its_card_is_condemned_meanwhile() {
    let mut rig = Rig::new(policy(), "a")
        .answer("a", Hardware, broken("a"))
        .with_control()
        .holding(&["show"])
        .started();
    assert_eq!(
        (&*rig.states(), rig.asked("inspect").len()),
        ("rejected admitted", 0)
    );
    rig.release();
    // The second says that its next step is now the termination.
    assert_eq!(
        rig.asked("show a"),
        [
            "show a HardwareFailed",
            "show a HardwareFailed",
            "show a Terminated"
        ]
    );
}

#[test]
fn a_pass_waits_for_its_own_write_and_holds_up_no_termination() {
    let mut rig = Rig::new(policy(), "a b")
        .answer("b", Hardware, broken("b"))
        .holding(&["hardware", "show a"])
        .started();
    rig.pass(30);
    rig.held = vec!["show a"];
    rig.pass(0);
    assert_eq!(
        (&*rig.states(), rig.asked("admit").len()),
        ("passed terminated", 0)
    );
    rig.release();
    assert_eq!(rig.states(), "admitted terminated");
}

#[test]
fn a_failure_waits_for_its_call_even_if_its_own_report_is_final() {
    let mut rig = Rig::new(policy(), "a b")
        .with_control()
        .holding(&["hardware"])
        .started();
    let call = rig.call();
    rig.take(Input::Reported(
        call,
        "z".into(),
        Report {
            is_final: true,
            ..text(needs("z", "None"))
        },
    ));
    rig.take(Input::Reported(
        call,
        "a".into(),
        Report {
            is_final: true,
            ..text(broken("a"))
        },
    ));
    assert_eq!(rig.states(), "failed testing admitted");
    rig.take(Input::Ended(call, BatchRunEnd::Ended("it ended".into())));
    assert_eq!(rig.states(), "terminated kept_back admitted");
}

#[test]
fn a_share_is_of_the_gpu_nodes_and_a_refused_node_asks_again_on_the_grid() {
    let returners = Allowance {
        nodes: 0,
        share: 0.4,
    };
    let mut rig = Rig::new(
        Policy {
            returners,
            ..policy()
        },
        "a b c",
    )
    .condemning("a")
    .holding(&["identity"]);
    rig.nodes.insert(
        "c".into(),
        Node {
            gate_taint: None,
            has_gpus: false,
            ..node("c")
        },
    );
    rig.pass(8);
    rig.release();
    assert_eq!(
        rig.said(Kind::Refused),
        ["not terminated: this hour's budget for known-bad returners is spent"]
    );
    assert!(
        rig.of("a").is_refused_for(crate::RefusalCode::BudgetSpent)
            && !rig.of("b").is_refused_for(crate::RefusalCode::BudgetSpent)
    );
    assert_eq!(
        rig.gate.entries[&"a".into()].work,
        Work::Rest(Duration::from_secs(10))
    );
    assert_eq!(
        Allowance {
            nodes: 0,
            share: 0.05
        }
        .of(20),
        1
    );
}

#[test]
fn an_unread_order_holds_a_condemnation_back_in_silence() {
    let mut rig = Rig::new(
        Policy {
            can_terminate: false,
            ..policy()
        },
        "a",
    )
    .answer("a", Hardware, broken("a"))
    .with_control();
    rig.ordered.insert("a".into());
    rig.pass(0);
    assert_eq!(
        (
            &*rig.states(),
            rig.of("a").condemned_at,
            rig.said(Kind::Refused).len()
        ),
        ("failed admitted", None, 0)
    );
    rig.ordered.clear();
    rig.pass(1);
    assert!(rig.of("a").state.name() == State::Rejected && rig.of("a").condemned_at.is_some());
}

#[test]
fn a_condemnation_that_was_asked_for_before_a_crash_is_not_made_again() {
    let mut rig = Rig::new(policy(), "a")
        .answer("a", Hardware, broken("a"))
        .with_control()
        .started();
    rig.saved
        .node_records
        .retain(|record| record.state.name() == State::Failed);
    rig.restart();
    assert_eq!(
        (&*rig.states(), rig.said(Kind::Condemned).len()),
        ("terminated admitted", 1)
    );
}

#[test]
fn a_condemned_card_stops_an_admission_whoever_asks_for_it() {
    let mut rig = Rig::new(
        Policy {
            can_terminate: false,
            ..policy()
        },
        "a",
    )
    .holding(&["hardware"])
    .started()
    .condemning("a");
    rig.release();
    rig.order(Verb::Admit, "a");
    let why = format!("the ledger condemns {}", uuid("a"));
    let said = [
        format!("testing it again: {why}"),
        format!("testing it again: it cannot be admitted by hand, as {why}"),
    ];
    assert_eq!(rig.said(Kind::Retest), said);
}

#[test]
fn a_remedy_is_shown_and_one_over_budget_is_refused() {
    let rig = |an_hour| {
        Rig::new(
            Policy {
                repair: remedies(an_hour),
                ..policy()
            },
            "a",
        )
        .answer("a", Hardware, needs("a", "GPU Reset"))
        .started()
    };
    assert_eq!(
        (rig(1).asked("show")[0], rig(1).asked("remedy")),
        ("show a Remedy", vec!["remedy a"; 2])
    );
    assert_eq!(
        rig(0).said(Kind::Refused),
        ["not remedied: this hour's budget for remedies is spent"]
    );
}

#[test]
fn the_provider_is_said_to_be_told_only_if_it_can_be() {
    for can_report in [true, false] {
        let rig = returner(Policy {
            can_report,
            hold_for_replacement: Some(Duration::from_secs(9)),
            ..policy()
        })
        .started();
        assert_eq!(
            (rig.said(Kind::Reported).len(), rig.asked("show")),
            (usize::from(can_report), vec!["show a CondemnedGPU"; 2])
        );
    }
}

#[test]
fn an_instance_that_will_not_go_is_asked_after_and_then_terminated_again() {
    let mut rig = Rig {
        outcomes: [ActionOutcome::Begun, ActionOutcome::Begun],
        ..returner(policy())
    };
    rig.pass(899);
    assert_eq!(
        (rig.asked("confirm").len(), rig.said(Kind::Lingers).len()),
        (90, 0)
    );
    assert!(rig.of("a").is_leaving());
    rig.pass(1);
    assert_eq!(
        (rig.asked("terminate").len(), rig.said(Kind::Lingers).len()),
        (2, 1)
    );

    let mut rig = Rig {
        outcomes: [ActionOutcome::Failed("no".into()), ActionOutcome::Done],
        ..returner(policy())
    };
    rig.pass(1);
    assert_eq!(
        (
            rig.said(Kind::TerminateFailed).len(),
            rig.said(Kind::Lingers).len()
        ),
        (1, 0)
    );
}

#[test]
fn a_terminated_node_that_stays_ready_is_reported_once() {
    for is_ready in [true, false] {
        let mut rig = returner(policy()).started();
        rig.change("a", |node| node.is_ready = is_ready);
        rig.pass(899);
        assert!(rig.said(Kind::Lingers).is_empty());
        rig.pass(9000);
        assert_eq!(rig.said(Kind::Lingers).len(), usize::from(is_ready));
    }
}

#[test]
fn only_the_provider_can_say_that_an_instance_went_with_its_node() {
    let mut rig = Rig {
        outcomes: [ActionOutcome::Failed("no".into()), ActionOutcome::Begun],
        ..returner(policy())
    }
    .started();
    rig.remove("a");
    rig.pass(15);
    assert!(
        rig.of("a").state.name() == State::Terminating
            && !rig.asked("confirm").is_empty()
            && rig.said(Kind::Gone).is_empty()
    );
    rig.outcomes[1] = ActionOutcome::Done;
    rig.pass(10);
    assert_eq!(rig.said(Kind::Terminated).len(), 1);
}

#[test]
fn nobody_can_take_back_a_termination_that_has_begun() {
    let outcome = || Rig {
        outcomes: [ActionOutcome::Begun, ActionOutcome::Begun],
        ..returner(policy())
    };
    for mut rig in [
        outcome().started(),
        outcome().holding(&["terminate"]).started(),
    ] {
        assert_eq!(
            rig.order(Verb::Hold, "a"),
            "declined ops's order to hold: its termination has begun"
        );
        rig.change("a", |node| node.gate_taint = None);
        assert_eq!(rig.states(), "terminating");
    }
    let failing = || {
        Rig {
            outcomes: [ActionOutcome::Failed("no".into()), ActionOutcome::Done],
            ..returner(policy())
        }
        .started()
    };
    let (mut held, mut released) = (failing(), failing());
    assert_eq!(
        held.order(Verb::Admit, "a"),
        "declined ops's order to admit: it was terminated"
    );
    held.order(Verb::Hold, "a");
    released.change("a", |node| node.gate_taint = None);
    assert_eq!(
        [held.asked("show").pop(), released.asked("show").pop()],
        [Some("show a HeldByHand"), Some("show a RecallDue")]
    );
    released.pass(7200);
    assert_eq!(
        (&*released.states(), released.asked("retaint").len()),
        ("released", 0)
    );
    assert_eq!(
        released.of("a").alert().map(|alert| alert.kind),
        Some(AlertKind::Fault)
    );
}

#[test]
fn an_order_needs_the_list_and_a_node_that_it_can_apply_to() {
    let mut rig = Rig::new(policy(), "a").holding(&["hardware", "retaint"]);
    let order = Order {
        id: 1,
        verb: Verb::Hold,
        node: "a".into(),
        uid: None,
        by: "ops".into(),
        reason: String::new(),
    };
    rig.take(Input::Ordered(vec![order]));
    assert_eq!(rig.gate.obeyed, 0);
    rig.pass(0);
    assert_eq!(rig.order(Verb::Admit, "a"), "ops let it in: why");
    assert_eq!(
        rig.order(Verb::Admit, "a"),
        "declined ops's order to admit: it does not have the taint"
    );
    rig.order(Verb::Retest, "a");
    rig.order(Verb::Admit, "a");
    assert!(!rig.of("a").flags.owes_taint);

    let mut observer = Rig::new(
        Policy {
            enforce: false,
            ..policy()
        },
        "a",
    )
    .started();
    assert_eq!(
        observer.order(Verb::Recheck, "a"),
        "ops asked for a retest: why"
    );
    assert_eq!(
        (
            observer.asked("identity").len(),
            observer.of("a").flags.owes_taint
        ),
        (2, false)
    );
}

#[test]
fn an_overdue_node_is_shown_as_that_when_it_is_replaced() {
    let mut rig = Rig::new(
        Policy {
            replace: true,
            ..policy()
        },
        "a",
    )
    .answer("a", Hardware, "")
    .with_control();
    rig.pass(1800);
    let mut shown = rig.asked("show a");
    shown.dedup();
    assert_eq!(
        shown,
        ["show a KeptBack", "show a Overdue", "show a Terminated"]
    );
}

/// `a` has been condemned, and then `b` and `c` have failed.
fn tripped() -> Rig {
    let ledger = ledger::Policy {
        parole: Some(Duration::from_secs(9999)),
        ..Default::default()
    };
    let rig = Rig::new(
        Policy {
            can_terminate: false,
            ledger,
            ..policy()
        },
        "a y",
    );
    let mut rig = ["a", "b", "c"]
        .into_iter()
        .fold(rig, |rig, name| rig.answer(name, Hardware, broken(name)))
        .started();
    rig.held.push("hardware");
    ["b", "c"]
        .into_iter()
        .for_each(|name| rig.change(name, |_| {}));
    rig.release();
    assert!(
        rig.decisions
            .iter()
            .any(|event| event.suspends && event.reason.starts_with("Suspended"))
    );
    rig
}

#[test]
fn a_reset_is_signed_by_its_operator_and_finds_a_card_whose_node_was_tested_again_or_has_gone() {
    for (verb, kind, has_parole) in [
        (Verb::Reset, ledger::Kind::Pardon, false),
        (Verb::Uphold, ledger::Kind::Condemn, true),
    ] {
        let mut rig = tripped();
        rig.answers.clear();
        rig.order(Verb::Retest, "a");
        ["a", "b"].into_iter().for_each(|name| rig.remove(name));
        rig.pass(1);
        rig.events.clear();
        rig.order(verb, "");
        let decision = rig
            .decisions
            .iter()
            .rfind(|event| event.uuid == GpuUuid::parse(&uuid("a")))
            .unwrap();
        assert_eq!(
            (
                decision.kind,
                &*decision.by,
                decision.parole.is_some(),
                &decision.place
            ),
            (kind, "ops", has_parole, &None)
        );
        assert_eq!(
            decision.reason.ends_with("at fault: why"),
            verb == Verb::Reset
        );
        assert!(
            !rig.events
                .iter()
                .any(|event| event.kind == Kind::Retest && event.node.as_ref().unwrap().name == "b")
        );
    }
}

#[test]
fn upholding_retaints_no_node_for_a_good_card_that_stood_beside_the_bad_one() {
    let mut rig =
        tripped()
            .answer("d", Identity, identity("z"))
            .answer("d", Hardware, needs("z", "None"));
    let good = Gpu {
        uuid: GpuUuid::parse(&uuid("z")),
        serial: None,
        fault: None,
    };
    let cards = [rig.of("a").gpus.clone(), vec![good]].concat();
    rig.gate.set_cards(&"a".into(), cards);
    rig.remove("a");
    rig.change("d", |_| {});
    rig.order(Verb::Uphold, "");
    assert_eq!(
        (rig.of("d").state.name(), rig.asked("retaint").len()),
        (State::Admitted, 0)
    );
}

#[test]
fn a_run_is_twenty_starts_that_hold_the_failure() {
    let mut rig = Rig::new(policy(), "");
    for (failed, trips) in [(1..=11, false), (2..=12, true)] {
        rig.gate = Gate::new(Moment::at(0), policy(), Vec::new(), None);
        for place in 1..=21 {
            let outcome = if failed.contains(&place) {
                Outcome::Failed
            } else {
                Outcome::Passed
            };
            let record = NodeRecord::new(node(&place.to_string()).target, Moment::at(0));
            rig.gate.resume(NodeRecord {
                trial: Some((place, outcome)),
                ..record
            });
        }
        rig.gate
            .failures
            .kept_back
            .push(crate::gate::failures::KeptBackFailure {
                uid: "21".into(),
                is_to_be_replaced: false,
            });
        rig.gate.settle_failures();
        assert_eq!(rig.gate.breaker.is_tripped(), trips);
    }
}

#[test]
fn a_node_that_someone_lets_in_during_its_test_is_waited_for_no_more() {
    let mut rig = Rig::new(
        Policy {
            checks: CheckSpec::list(&ALL_GO),
            ..policy()
        },
        "a b",
    )
    .answer("b", Diagnostics, diagnosis(&serial("b"), Some(22)));
    rig.held.push("diagnostics a");
    rig.gate.policy.batch_size = 1;
    rig.pass(0);
    ["a", "b"]
        .into_iter()
        .for_each(|name| rig.change(name, |node| node.gate_taint = None));
    assert_eq!(
        [rig.of("a").trial, rig.of("b").trial],
        [Some((1, Outcome::Unsure)), Some((2, Outcome::Failed))]
    );
}

#[test]
fn a_replacement_that_came_while_the_gate_was_down_ends_the_hold() {
    let hold_for_replacement = Some(Duration::from_secs(900));
    let mut rig = Rig::new(
        Policy {
            can_report: true,
            hold_for_replacement,
            ..policy()
        },
        "b",
    )
    .condemning("b");
    let large = |name| Node {
        instance_type: "large".into(),
        ..node(name)
    };
    rig.nodes.insert("b".into(), large("b"));
    rig.pass(0);
    assert_eq!(rig.states(), "quarantined");
    rig.nodes.insert("a".into(), large("a"));
    rig.restart();
    assert_eq!(rig.asked("terminate"), ["terminate b"]);
}

#[test]
fn a_node_that_left_in_quarantine_is_not_replaced_after_a_restart() {
    let policy = Policy {
        can_report: true,
        hold_for_replacement: Some(Duration::from_secs(900)),
        ..policy()
    };
    let mut rig = returner(policy).started().holding(&["locate"]);
    rig.remove("a");
    rig.held.clear();
    rig.restart();
    rig.pass(1);
    rig.change("b", |_| {});
    assert_eq!(rig.states(), "admitted");
}

#[test]
fn one_lost_answer_at_the_deadline_replaces_no_node() {
    let policy = Policy {
        replace: true,
        ..policy()
    };
    let mut rig = Rig::new(policy, "a")
        .answer("a", Hardware, needs("a", "GPU Reset"))
        .with_control();
    rig.pass(1799);
    rig = rig.answer("a", Hardware, "");
    rig.pass(1);
    assert_eq!(
        (rig.of("a").flags.is_overdue, rig.asked("terminate").len()),
        (true, 0)
    );
    rig.answers.clear();
    rig.pass(300);
    assert_eq!(rig.states(), "admitted admitted");
}

#[test]
fn output_for_a_name_that_another_node_now_has_condemns_no_card_of_the_one_that_left() {
    for is_replaced in [true, false] {
        let mut rig = Rig::new(policy(), "a")
            .answer("a", Hardware, broken("a"))
            .with_control()
            .holding(&["hardware"])
            .started();
        rig.remove("a");
        if is_replaced {
            let target = Target {
                uid: "next".into(),
                ..node("a").target
            };
            rig.take(Input::Seen(Box::new(Node {
                target,
                gate_taint: None,
                has_gpus: false,
                ..node("a")
            })));
        }
        rig.release();
        assert_eq!(rig.said(Kind::Condemned).len(), usize::from(!is_replaced));
    }
}

#[test]
fn a_report_that_is_configured_during_a_termination_is_not_taken_for_its_end() {
    let mut rig = Rig::new(policy(), "a").condemning("a");
    rig.outcomes[0] = ActionOutcome::Failed("denied".into());
    rig.pass(0);
    rig.gate.policy.can_report = true;
    rig.restart();
    assert_eq!(rig.of("a").state.name(), State::Terminating);
    assert_eq!(
        (rig.asked("report").len(), rig.asked("terminate").len()),
        (0, 2)
    );
}

#[test]
fn an_instance_that_is_not_found_has_gone_only_if_the_provider_once_had_it() {
    for (answer, terminated) in [
        (ActionOutcome::Failed("no such instance".into()), 0),
        (ActionOutcome::Begun, 1),
    ] {
        let mut rig = Rig::new(policy(), "a")
            .condemning("a")
            .holding(&["confirm"]);
        rig.outcomes = [answer, ActionOutcome::NotFound];
        rig.pass(0);
        rig.remove("a");
        rig.restart();
        rig.release();
        rig.pass(60);
        assert_eq!(rig.said(Kind::Terminated).len(), terminated);
        let last = rig.saved.node_records.last().unwrap();
        assert_eq!(
            last.state.name(),
            [State::Rejected, State::Terminated][terminated]
        );
    }
}

#[test]
fn a_remedy_that_only_exits_0_clears_no_xid() {
    for (outcome, state) in [
        (RemedyOutcome::Ran, "remedy"),
        (RemedyOutcome::Reset, "admitted"),
    ] {
        let policy = Policy {
            repair: remedies(5),
            agent_wait: Some(Duration::ZERO),
            ..without_floor()
        };
        let mut rig = Rig::new(policy, "a").started();
        rig.remedy_outcome = outcome;
        rig.tell("a", |_| {});
        rig.tell("a", |report| {
            _ = report
                .log
                .add(5, "4,5,5000,-;NVRM: Xid (PCI:0000:11:00): 48, pid=7")
        });
        rig.pass(60);
        assert_eq!(rig.states(), state);
        rig.pass(7200);
        assert_eq!(rig.of("a").is_in_service(), state == "admitted");
    }
}

#[test]
fn a_retest_gives_way_to_work_that_comes_while_it_runs() {
    let repair = RepairPolicy {
        retest_every: Some(Duration::from_mins(30)),
        ..RepairPolicy::default()
    };
    let mut rig = Rig::new(
        Policy {
            checks: CheckSpec::list(&ALL_GO),
            repair,
            ..without_floor()
        },
        "a",
    )
    .started()
    .holding(&["diagnostics"]);
    rig.pass(3700);
    assert_eq!(rig.states(), "testing");
    let test = rig.call();
    rig.take(Input::WorkWaiting(Ok(Some(rig.moment().wall))));
    assert_eq!(rig.asked("stop"), ["stop a"]);
    rig.take(Input::NotStarted(
        test,
        "a".into(),
        "its Job was deleted".into(),
    ));
    assert_eq!(rig.states(), "admitted");
    assert!(rig.of("a").reason.ends_with("put off: work is waiting"));
}

#[test]
fn no_order_overtakes_a_remedy_and_its_job_is_stopped_if_someone_takes_the_taint_off() {
    let rig = Rig::new(
        Policy {
            repair: remedies(5),
            ..policy()
        },
        "a",
    )
    .answer("a", Hardware, needs("a", "Reset"));
    let mut rig = rig.holding(&["remedy"]).started();
    for verb in [Verb::Hold, Verb::Admit, Verb::Retest] {
        assert!(rig.order(verb, "a").ends_with("its remedy has begun"));
    }
    rig.change("a", |node| node.gate_taint = None);
    assert_eq!(rig.asked("stop"), ["stop a"]);
}
