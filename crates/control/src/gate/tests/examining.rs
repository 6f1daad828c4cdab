//! Batches, and what is made of each node's output.

use Phase::{Diagnostics, Hardware, Host, Identity, Network};

use super::*;

/// Its state, its cause, and how the breaker counts it.
fn fate(phases: &[Phase], answers: &[(Phase, &str)]) -> String {
    let rig = Rig::new(
        Policy {
            checks: CheckSpec::list(phases),
            ..policy()
        },
        "a",
    );
    let rig = answers
        .iter()
        .fold(rig, |rig, (phase, output)| rig.answer("a", *phase, *output))
        .started();
    let NodeRecord { state, trial, .. } = rig.of("a");
    format!(
        "{} {} {}",
        state.name().into_str(),
        rig.of("a").cause_name(),
        trial.map_or("uncounted", |(_, outcome)| outcome.into_str())
    )
}

#[test]
fn only_a_test_that_went_against_a_node_counts_as_a_failure() {
    let (mismatch, reset) = (
        "Failed to initialize NVML: Driver/library version mismatch",
        needs("a", "GPU Reset"),
    );
    let collective =
        "# nThread 1 nGpus 8\nnode: Test NCCL failure common.cu:1005 'unhandled system error'\n";
    let unknown = diagnosis(&serial("a"), Some(9999));
    for (phase, output, expected) in [
        (Identity, &*reset, "kept_back recovery.reset unsure"),
        (Hardware, &reset, "kept_back recovery.reset failed"),
        (Hardware, mismatch, "kept_back driver.mismatch unsure"),
        (
            Hardware,
            &(needs("a", "None") + "[truncated]"),
            "kept_back report.cut unsure",
        ),
        (Diagnostics, &unknown, "kept_back dcgm.9999 failed"),
        (Network, collective, "kept_back nccl.failed failed"),
    ] {
        assert_eq!(
            fate(
                &[Identity, Hardware, Diagnostics, Network],
                &[(phase, output)]
            ),
            expected
        );
    }
}

#[test]
fn each_phase_needs_evidence_of_its_own_kind() {
    let (host, xid) = (
        "CPU(s): 8\n",
        "[1.0] NVRM: Xid (PCI:0000:11:00): 13, pid=7\n",
    );
    assert_eq!(
        fate(&[Identity], &[(Identity, host)]),
        "kept_back phase.not_run unsure"
    );
    assert_eq!(
        fate(&[Identity, Hardware, Diagnostics], &[(Hardware, host)]),
        "admitted  passed"
    );
    assert_eq!(
        fate(&[Identity, Hardware, Diagnostics], &[(Hardware, xid)]),
        "admitted  passed"
    );
    assert_eq!(
        fate(&[Identity, Host, Hardware], &[(Host, &identity("a"))]),
        "kept_back phase.not_run unsure"
    );
    assert_eq!(
        fate(&ALL_GO, &[(Diagnostics, &diagnosis(&serial("z"), None))]),
        "kept_back gate.changed unsure"
    );
}

#[test]
fn a_test_that_names_no_card_covers_them_by_its_count() {
    let bare = format!("uuid\n{}\n", uuid("a"));
    let answers = [
        (Identity, &*bare),
        (Diagnostics, &diagnosis(&serial("a"), None)),
    ];
    assert_eq!(fate(&[Identity, Diagnostics], &answers), "admitted  passed");
    let answers = [(Identity, &*bare), (Hardware, "CPU(s): 8\n")];
    assert_eq!(
        fate(&[Identity, Hardware], &answers),
        "kept_back report.silent unsure"
    );
}

#[test]
fn a_kernel_log_that_names_one_card_is_no_survey_of_the_rest() {
    let cards = format!(
        "uuid, pci.bus_id\n{}, 00000000:11:00.0\n{}, 00000000:12:00.0\n",
        uuid("a"),
        uuid("b")
    );
    let rig = Rig::new(
        Policy {
            checks: CheckSpec::list(&ALL_GO),
            ..policy()
        },
        "a",
    )
    .holding(&["diagnostics"]);
    let rig = rig
        .answer("a", Identity, cards)
        .answer(
            "a",
            Hardware,
            "[1.0] NVRM: Xid (PCI:0000:11:00): 13, pid=7\n",
        )
        .started();
    assert_eq!(rig.asked("diagnostics").len(), 1);
}

#[test]
fn what_a_node_printed_is_quoted_and_only_a_verdict_is_recorded() {
    let mut rig = Rig::new(policy(), "a b c")
        .answer("a", Hardware, "sh: no such tool\n")
        .answer("b", Hardware, needs("b", "GPU Reset"));
    rig.answers.insert(
        ("c", Hardware),
        Report {
            remark: Some("exit 1".into()),
            ..text(needs("c", "None"))
        },
    );
    rig.pass(20);
    let mut kept = Vec::from_iter(
        rig.events
            .iter()
            .filter(|event| event.kind == Kind::KeptBack),
    );
    kept.sort_by_key(|event| event.node.as_ref().map(|node| &node.name));
    assert_eq!(
        kept[0].message,
        "kept back: the hardware phase did not run (sh: no such tool)"
    );
    assert_eq!(kept[0].output.as_deref(), Some("sh: no such tool\n"));
    assert_eq!(
        kept[2].message,
        "kept back: the hardware command failed on it (exit 1)"
    );
    assert_eq!(
        Vec::from_iter(
            rig.decisions
                .iter()
                .map(|event| (event.key(), event.strike))
        ),
        [(Some(uuid("b")), true)]
    );
    assert!(rig.of("a").needs_a_person() && rig.of("a").attempts == 2);
}

#[test]
fn no_test_takes_a_card_in_use_and_only_an_old_node_is_asked_for_its_pods() {
    let used = hardware("a", "utilization.gpu [%]", "90 %");
    assert_eq!(
        fate(&ALL_GO, &[(Hardware, &used)]),
        "kept_back gate.in_use uncounted"
    );
    assert_eq!(
        fate(&[Identity, Hardware], &[(Identity, &used)]),
        "admitted  passed"
    );
    for (age, inspections) in [(3599, 0), (3600, 1), (3601, 1)] {
        let rig = Rig {
            now: Duration::from_secs(age),
            ..Rig::new(
                Policy {
                    checks: CheckSpec::list(&ALL_GO),
                    ..policy()
                },
                "a",
            )
        }
        .started();
        assert_eq!(rig.asked("inspect").len(), inspections);
    }
}

#[test]
fn a_new_node_is_not_held_to_the_cards_that_it_showed_before() {
    let two = identity("a") + &format!("{}, {}\n", uuid("b"), serial("b"));
    let mut rig = Rig::new(policy(), "a").answer("a", Identity, two).started();
    rig.answers.clear();
    rig.pass(10);
    assert_eq!((&*rig.states(), rig.of("a").attempts), ("admitted", 1));
}

#[test]
fn a_full_batch_does_not_gather_and_a_node_that_was_held_meanwhile_is_not_in_it() {
    let mut rig = Rig::new(
        Policy {
            batch_size: 2,
            gather: Duration::from_secs(5),
            ..policy()
        },
        "a b c",
    )
    .started();
    assert_eq!(rig.asked("identity"), ["identity a b"]);
    rig.order(Verb::Hold, "c");
    rig.pass(9);
    assert_eq!(rig.asked("identity").len(), 1);
}

#[test]
fn a_batch_keeps_its_place_until_its_call_has_ended() {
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
    let call = rig.call();
    rig.take(Input::NotStarted(call, "a".into(), "no image".into()));
    assert_eq!(
        (&*rig.states(), &*rig.of("a").cause_name()),
        ("kept_back waiting", "gate.no_command")
    );
    rig.take(Input::Ended(call, BatchRunEnd::Ended("it ended".into())));
    assert_eq!(rig.states(), "kept_back testing");
}

#[test]
fn an_answer_of_the_ledger_for_a_test_that_has_begun_anew_is_dropped() {
    let mut rig = Rig::new(policy(), "a").holding(&["look up"]).started();
    rig.held.push("identity");
    rig.order(Verb::Retest, "a");
    rig.held = vec!["identity"];
    rig.pass(0);
    assert_eq!(
        (rig.of("a").phase, rig.asked("hardware").len()),
        (Some(Identity), 0)
    );
}

/// Of a call for `a`, `b` and `c` that is cut off. Without `b`'s output, its silence explains that.
fn cut_off(a: &str, b: Option<&str>, batch_size: usize) -> Rig {
    let mut rig = Rig::new(
        Policy {
            batch_size,
            ..policy()
        },
        if batch_size == 1 { "a" } else { "a b" },
    )
    .holding(&["hardware"])
    .started();
    let call = rig.call();
    rig.take(Input::Reported(call, "a".into(), text(a)));
    b.into_iter()
        .for_each(|output| rig.take(Input::Reported(call, "b".into(), text(output))));
    rig.take(Input::Ended(
        call,
        BatchRunEnd::TimedOut("it timed out".into()),
    ));
    rig
}

#[test]
fn after_a_timeout_a_pass_counts_only_if_it_is_whole_and_another_node_explains_the_wait() {
    let (a, b, partial) = (needs("a", "None"), needs("b", "None"), "CPU(s): 8\n");
    assert_eq!(cut_off(&a, None, 16).states(), "admitted kept_back");
    assert_eq!(
        cut_off(&a, Some(partial), 16).states(),
        "admitted kept_back"
    );
    assert_eq!(
        cut_off(&a, Some(&(b.clone() + "[truncated]")), 16).states(),
        "admitted kept_back"
    );
    assert_eq!(
        cut_off(&broken("a"), Some(&b), 16).states(),
        "failed kept_back"
    );
    for (batch_size, doubts) in [(1, 0), (2, 1)] {
        let rig = cut_off(&a, Some(&b), batch_size);
        assert_eq!(
            (
                &*rig.of("a").cause_name(),
                rig.gate.entries[&"a".into()].shared_failures
            ),
            ("gate.timed_out", doubts)
        );
    }
}

#[test]
fn a_node_that_keeps_timing_out_gets_ever_less_company() {
    let mut rig = Rig::new(
        Policy {
            batch_size: 64,
            ..policy()
        },
        "a",
    )
    .holding(&["hardware"])
    .started();
    for doubts in [1, 2, 3, 3] {
        let call = rig.call();
        rig.take(Input::Reported(call, "a".into(), text(needs("a", "None"))));
        rig.take(Input::Ended(
            call,
            BatchRunEnd::TimedOut("it timed out".into()),
        ));
        assert_eq!(rig.gate.entries[&"a".into()].shared_failures, doubts);
        rig.pass(300);
    }
}

/// `a` has printed this when the call goes quiet, and `b` nothing.
fn went_idle(output: &str) -> (Rig, RequestId) {
    let mut rig = Rig::new(
        Policy {
            checks: CheckSpec::list(&ALL_GO),
            ..policy()
        },
        "a b",
    )
    .holding(&["hardware", "diagnostics"])
    .started();
    let call = rig.call();
    rig.take(Input::Reported(call, "a".into(), text(output)));
    rig.take(Input::OutputIdle(call));
    (rig, call)
}

#[test]
fn while_output_is_idle_only_a_whole_pass_goes_ahead() {
    for (output, phase) in [
        (needs("a", "None"), Diagnostics),
        (broken("a"), Hardware),
        ("CPU(s): 8\n".into(), Hardware),
    ] {
        let (mut rig, call) = went_idle(&output);
        assert_eq!(
            (rig.of("a").state.name(), rig.of("a").phase),
            (State::Testing, Some(phase))
        );
        rig.take(Input::Reported(call, "a".into(), text(output)));
        rig.take(Input::Ended(
            call,
            BatchRunEnd::TimedOut("it timed out".into()),
        ));
        assert_eq!(
            rig.of("a").cause_name() == "gate.timed_out",
            rig.of("a").state.name() == State::KeptBack
        );
    }
    assert_eq!(
        fate(&ALL_GO, &[(Hardware, "CPU(s): 8\n")]),
        "admitted  passed"
    );
}

#[test]
fn a_node_that_prints_more_after_going_ahead_is_tested_again_unless_it_is_held() {
    for is_held in [false, true] {
        let (mut rig, call) = went_idle(&needs("a", "None"));
        is_held.then(|| rig.order(Verb::Hold, "a"));
        rig.take(Input::Reported(
            call,
            "a".into(),
            Report {
                remark: Some("exit 1".into()),
                ..text(needs("a", "None"))
            },
        ));
        assert_eq!(rig.said(Kind::Retest).len(), usize::from(!is_held));
    }
}

#[test]
fn a_duplicate_gpu_id_stops_no_node_whose_taint_is_coming_off_and_no_node_twice() {
    let other_node = |held| {
        let mut rig = Rig::new(policy(), "a")
            .answer("b", Identity, identity("a"))
            .holding(&[held])
            .started();
        rig.pass(30);
        rig.change("b", |_| {});
        rig
    };
    assert_eq!(other_node("admit").states(), "passed kept_back");
    let mut rig = other_node("hardware");
    assert_eq!(rig.states(), "kept_back kept_back");
    rig.order(Verb::Retest, "b");
    assert_eq!(rig.of("a").attempts, 1);

    let mut rig = Rig::new(policy(), "a")
        .answer("b", Identity, identity("a"))
        .holding(&["hardware", "show a"])
        .started();
    rig.pass(30);
    rig.change("b", |_| {});
    assert_eq!(rig.states(), "kept_back kept_back");
}

#[test]
fn without_enforce_it_says_what_it_could_do_and_backs_off_as_it_would() {
    for (can_terminate, would) in [(true, "would terminate it"), (false, "would reject it")] {
        let mut rig = Rig::new(
            Policy {
                enforce: false,
                can_terminate,
                ..policy()
            },
            "a b",
        )
        .condemning("a")
        .answer("b", Hardware, "");
        rig.pass(30);
        assert!(rig.said(Kind::WouldTerminate)[0].starts_with(would));
        assert_eq!(rig.of("b").attempts, 3);
    }
}

#[test]
fn a_survey_of_one_card_does_not_vouch_for_the_other() {
    let both = format!("{}{}, {}\n", identity("a"), uuid("b"), serial("b"));
    let states = |second: &str| {
        let survey = format!("{}{}, {second}\n", needs("a", "None"), uuid("b"));
        let rig = Rig::new(policy(), "a").answer("a", Identity, &both);
        rig.answer("a", Hardware, survey).started().states()
    };
    assert_eq!(
        ["No, None", "[N/A], [N/A]"].map(states),
        ["admitted", "kept_back"]
    );
}

#[test]
fn of_two_cards_that_are_known_by_serial_only_the_failed_one_is_blamed() {
    let (good, bad) = (serial("a"), serial("b"));
    let survey = format!("index, serial, remapped_rows.failure\n0, {good}, No\n1, {bad}, Yes\n");
    let rig = Rig::new(policy(), "a").answer(
        "a",
        Identity,
        format!("index, serial\n0, {good}\n1, {bad}\n"),
    );
    let rig = rig.answer("a", Hardware, survey).started();
    assert_eq!(
        Vec::from_iter(rig.of("a").faulty().map(Gpu::name)),
        [format!("serial {bad}")]
    );
}

#[test]
fn the_evidence_of_a_fault_in_the_first_phase_is_kept_whole() {
    let long = format!("{}\n{}", "a banner\n".repeat(2000), broken("a"));
    let rig = Rig::new(policy(), "a")
        .answer("a", Phase::Identity, long)
        .started();
    assert!(
        rig.saved
            .ledger
            .evidence
            .values()
            .any(|text| text.contains(&broken("a")))
    );
}

#[test]
fn cards_are_counted_once_the_pci_bus_is_known() {
    let device = |address: u32, driver: &str| {
        format!(
            "{address}:00.0 3D controller: NVIDIA Corporation GH100 (rev a1)\n\tKernel driver in use: {driver}\n"
        )
    };
    let cards = format!(
        "uuid, pci.bus_id\n{}, 00000000:11:00.0\n{}, 00000000:12:00.0\n",
        uuid("a"),
        uuid("b")
    );
    for (driver, cause) in [("vfio-pci", ""), ("nvidia", "gpu.missing")] {
        let bus = [
            device(11, "nvidia"),
            device(12, "nvidia"),
            device(13, driver),
        ]
        .concat();
        let readings = format!("{}{}, No, None\n\n{bus}", needs("a", "None"), uuid("b"));
        let mut rig = Rig::new(policy(), "a")
            .answer("a", Identity, &cards)
            .answer("a", Hardware, readings);
        rig.nodes.insert(
            "a".into(),
            Node {
                gpus: Some(3),
                ..node("a")
            },
        );
        assert_eq!(rig.started().of("a").cause_name(), cause);
    }
}
