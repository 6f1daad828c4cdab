//! Reports on nodes from agents and other monitors.

use Phase::{Hardware, Identity};

use super::*;

fn with_agents(policy: Policy, names: &str) -> Rig {
    let mut policy = Policy {
        agent_wait: Some(Duration::ZERO),
        floor: 0.0,
        ..policy
    };
    policy.judge.verdicts.insert(
        wattchdog_health::RuleId::parse("condition.Bad"),
        wattchdog_health::Verdict::Reset,
    );
    Rig::new(policy, names)
}

fn xid(agent_report: &mut AgentReport, number: u64, code: u32) {
    agent_report.log.add(
        number,
        &format!("4,{number},9,-;NVRM: Xid (PCI:0000:11:00): {code}, pid=7"),
    );
}

fn monitor_condition(message: &str) -> Vec<MonitorCondition> {
    vec![MonitorCondition {
        kind: "Bad".into(),
        message: message.into(),
        since: "noon".into(),
    }]
}

#[test]
fn a_condition_strikes_the_card_that_it_names_with_its_words_as_evidence() {
    let mut rig = with_agents(policy(), "a").started().holding(&["identity"]);
    rig.change("a", |node| {
        node.monitor_conditions = monitor_condition(&uuid("a"))
    });
    let strike = rig.decisions.last().unwrap();
    assert!(strike.strike && strike.serial.is_some() && strike.key() == Some(uuid("a")));
    let evidence = &rig.saved.ledger.evidence[strike.evidence.as_ref().unwrap()];
    assert_eq!(
        *evidence,
        format!("$ identity\n\n$ condition Bad noon\n{}\n", uuid("a"))
    );
    assert_eq!(
        rig.events.last().unwrap().cause.as_deref(),
        Some("condition.Bad")
    );
}

#[test]
fn a_report_counts_only_from_this_boot_and_goes_with_its_node() {
    for (boot, recalls) in [("", 1), ("one", 1), ("two", 0)] {
        let mut rig = with_agents(policy(), "a").started().holding(&["identity"]);
        rig.change("a", |node| node.boot = boot.into());
        rig.tell("a", |agent_report| xid(agent_report, 5, 79));
        assert_eq!(rig.asked("retaint").len(), recalls);
    }
    for (uid, is_kept) in [("a", false), ("its successor", true)] {
        let mut rig = with_agents(policy(), "a").started();
        rig.tell("a", |agent_report| agent_report.uid = Some(uid.into()));
        rig.remove("a");
        assert_eq!(
            (
                rig.gate.agent_reports.contains_key("a"),
                rig.saved.void_reports.len()
            ),
            (is_kept, 1)
        );
    }
}

#[test]
fn an_error_that_was_let_in_stays_waived_until_a_reboot_numbers_the_log_anew() {
    let mut rig = with_agents(policy(), "a").started();
    rig.tell("a", |agent_report| xid(agent_report, 5, 79));
    rig.order(Verb::Admit, "a");
    (0..2).for_each(|_| rig.tell("a", |_| {}));
    assert_eq!(rig.states(), "admitted");
    rig.tell("a", |agent_report| {
        (agent_report.boot, agent_report.log) = ("two".into(), Default::default())
    });
    rig.tell("a", |agent_report| xid(agent_report, 2, 79));
    assert_eq!(rig.states(), "kept_back");
}

#[test]
fn an_error_in_the_log_waits_for_the_hardware_phase_to_show_something_worse() {
    let mut rig = with_agents(policy(), "a").answer("a", Hardware, broken("a"));
    rig.tell("a", |agent_report| xid(agent_report, 5, 79));
    rig.pass(0);
    assert_eq!(rig.of("a").cause_name(), "remap.failure");
}

#[test]
fn an_admission_by_hand_is_not_undone_before_it_is_made() {
    let mut rig = with_agents(policy(), "a")
        .answer("a", Hardware, "")
        .started()
        .holding(&["admit"]);
    rig.order(Verb::Admit, "a");
    rig.change("a", |node| {
        node.monitor_conditions = monitor_condition("worse")
    });
    assert_eq!(rig.states(), "passed");
}

#[test]
fn only_a_change_cuts_a_back_off_short() {
    let mut rig = with_agents(policy(), "a").answer("a", Hardware, "");
    rig.tell("a", |_| {});
    rig.pass(0);
    rig.tell("a", |_| {});
    assert_eq!(rig.of("a").attempts, 1);
    rig.tell("a", |agent_report| agent_report.identity = identity("b"));
    assert_eq!(rig.of("a").attempts, 2);
}

#[test]
fn without_enforce_a_report_taints_nothing_and_a_harmless_one_tests_nothing() {
    let mut rig = with_agents(
        Policy {
            enforce: false,
            ..policy()
        },
        "a b",
    );
    rig.nodes.insert(
        "b".into(),
        Node {
            gate_taint: None,
            has_gpus: false,
            monitor_conditions: monitor_condition("worn"),
            ..node("b")
        },
    );
    rig.tell("a", |_| {});
    rig.pass(0);
    rig.tell("a", |agent_report| xid(agent_report, 5, 13));
    assert_eq!(
        (&*rig.states(), rig.asked("identity").len()),
        ("would_admit outside", 1)
    );
}

#[test]
fn a_drain_of_a_gpu_node_is_put_on_record_and_so_is_its_end() {
    let mut rig = with_agents(policy(), "a").started();
    rig.change("a", |node| {
        (node.has_gpus, node.is_draining) = (false, true)
    });
    for (name, has_gpus) in [("b", true), ("c", false)] {
        rig.change(name, |node| {
            (node.gate_taint, node.has_gpus, node.is_draining) = (None, has_gpus, true)
        });
    }
    assert_eq!(
        (
            &*rig.states(),
            ["a", "b", "c"].map(|name| rig.of(name).is_leaving())
        ),
        ("admitted admitted outside", [true, true, false])
    );
    rig.change("b", |node| node.is_draining = false);
    assert!(!rig.of("b").is_leaving());
}

#[test]
fn the_floor_counts_nodes_that_are_known_for_their_gpus_in_any_way() {
    for (has_cards, has_agent, is_spared) in [
        (true, false, true),
        (false, true, true),
        (false, false, false),
    ] {
        let mut rig = with_agents(policy(), if has_cards { "a b" } else { "a" })
            .started()
            .holding(&["identity"]);
        rig.gate.policy.floor = 0.8;
        rig.change("b", |node| (node.gate_taint, node.has_gpus) = (None, false));
        has_agent.then(|| rig.tell("b", |_| {}));
        rig.pass(20);
        rig.change("a", |node| {
            node.monitor_conditions = monitor_condition("worn")
        });
        assert_eq!(rig.asked("retaint").len(), usize::from(is_spared));
        if !is_spared {
            assert_eq!(
                (rig.asked("show").pop(), rig.wake),
                (Some("show a RecallDue"), Some(Duration::from_secs(30)))
            );
            assert!(rig.of("a").needs_a_person());
        }
    }
}

#[test]
fn a_rebooted_node_at_work_is_let_off_its_tests_unless_it_has_failed_one() {
    for (output, state) in [
        (String::new(), "admitted"),
        (needs("a", "GPU Reset"), "kept_back"),
    ] {
        let mut rig = with_agents(
            Policy {
                checks: CheckSpec::list(&ALL_GO),
                ..policy()
            },
            "a",
        );
        rig.tell("a", |_| {});
        let mut rig = Rig {
            busy: vec!["a"],
            ..rig.started()
        }
        .answer("a", Hardware, output);
        rig.tell("a", |agent_report| agent_report.boot = "two".into());
        assert_eq!(
            rig.of("a").trial.map(|trial| trial.1 == Outcome::Failed),
            Some(state == "kept_back")
        );
        rig.answers.clear();
        rig.pass(10);
        assert_eq!(rig.states(), state);
    }
}

#[test]
fn a_node_that_is_let_in_keeps_the_cards_that_were_tested_and_one_that_shows_none_forgets_none() {
    let mut rig = with_agents(policy(), "a")
        .answer("a", Hardware, "")
        .started()
        .answer("a", Identity, "");
    rig.pass(10);
    rig.tell("a", |agent_report| agent_report.identity = identity("b"));
    rig.order(Verb::Admit, "a");
    assert_eq!(rig.of("a").gpus[0].name(), uuid("a"));
}

#[test]
fn a_node_that_leaves_while_it_waits_to_be_retainted_is_left_at_that() {
    let mut rig = Rig::new(
        Policy {
            agent_wait: Some(Duration::ZERO),
            ..policy()
        },
        "a",
    )
    .started();
    rig.order(Verb::Recheck, "a");
    assert!(rig.of("a").flags.is_suspect);
    let said = rig.events.len();
    rig.remove("a");
    assert_eq!(rig.events.len(), said);
}

#[test]
fn a_condition_that_only_raises_a_doubt_goes_in_no_ledger() {
    let mut rig = with_agents(policy(), "a").started().holding(&["identity"]);
    let written = rig.decisions.len();
    rig.change("a", |node| {
        node.monitor_conditions = vec![MonitorCondition {
            kind: "Odd".into(),
            ..monitor_condition(&uuid("a")).remove(0)
        }]
    });
    assert_eq!(
        (rig.asked("retaint").len(), rig.decisions.len()),
        (1, written)
    );
}

#[test]
fn a_driver_that_is_away_in_service_is_a_fault_only_after_the_deadline() {
    let mismatch = "Failed to initialize NVML: Driver/library version mismatch";
    let mut rig = with_agents(policy(), "")
        .started()
        .answer("a", Identity, mismatch);
    rig.change("a", |node| node.gate_taint = None);
    rig.pass(1799);
    assert_eq!(
        (
            rig.asked("retaint").len(),
            rig.of("a").is_refused_for(crate::RefusalCode::Unchecked)
        ),
        (0, true)
    );
    rig.pass(300);
    assert_eq!(rig.asked("retaint").len(), 1);
}

#[test]
fn a_lost_card_in_the_log_is_certain_however_many_nodes_have_a_condition() {
    let mut rig = with_agents(policy(), "a b c d")
        .started()
        .holding(&["identity"]);
    rig.gate.policy.floor = 1.0;
    for name in ["a", "b", "c", "d"] {
        rig.change(name, |node| node.monitor_conditions = monitor_condition(""));
    }
    rig.tell("d", |agent_report| xid(agent_report, 5, 79));
    assert_eq!(rig.asked("retaint"), ["retaint a", "retaint d"]);
}

#[test]
fn an_error_that_is_no_fault_brings_a_check_in_a_minute_and_a_quiet_report_brings_none() {
    let mut rig = with_agents(policy(), "a").started();
    rig.tell("a", |_| {});
    rig.tell("a", |_| {});
    rig.pass(100);
    rig.tell("a", |agent_report| xid(agent_report, 5, 47));
    rig.pass(59);
    assert_eq!(rig.asked("identity").len(), 1);
    rig.pass(1);
    assert_eq!(rig.asked("identity").len(), 2);
}

#[test]
fn a_gate_that_only_reports_counts_a_new_nodes_old_errors() {
    let policy = Policy {
        enforce: false,
        ..policy()
    };
    let mut rig = with_agents(policy, "a");
    rig.tell("a", |agent_report| {
        xid(agent_report, 5, 156);
        agent_report.log.followed_from = 6;
    });
    assert_eq!(rig.started().states(), "would_keep_back");
}

#[test]
fn of_two_doubts_the_one_that_needs_a_load_test_counts() {
    let mut rig = with_agents(policy(), "a").started().holding(&["identity"]);
    rig.gate.policy.floor = 1.0;
    rig.order(Verb::Recheck, "a");
    rig.tell("a", |agent_report| agent_report.identity = identity("b"));
    assert_eq!(
        rig.of("a").problem.as_ref().unwrap().cause,
        Cause::GpusChanged
    );
}

#[test]
fn a_condition_strikes_once_however_many_boots_it_stands_through() {
    let mut rig = Rig::new(
        Policy {
            agent_wait: None,
            ..with_agents(policy(), "").gate.policy
        },
        "a y z",
    )
    .started();
    let boots_struck = |rig: &Rig| {
        let strikes = rig.decisions.iter().filter(|event| event.strike);
        Vec::from_iter(BTreeSet::from_iter(
            strikes.map(|event| event.place.clone().unwrap().boot),
        ))
    };
    for boot in ["one", "two", "three", "four"] {
        rig.change("a", |node| {
            (node.boot, node.monitor_conditions) = (boot.into(), monitor_condition(&uuid("a")))
        });
        rig.pass(600);
        rig.restart();
        rig.order(Verb::Retest, "a");
        rig.pass(600);
    }
    assert_eq!(boots_struck(&rig), ["one"]);
    rig.change("a", |node| {
        node.monitor_conditions[0].since = "midnight".into()
    });
    rig.order(Verb::Retest, "a");
    rig.pass(600);
    assert_eq!(boots_struck(&rig), ["four", "one"]);
}

#[test]
fn an_old_condition_gives_its_card_no_strike_beside_another_cards_fresh_fault() {
    let policy = Policy {
        agent_wait: None,
        ..with_agents(policy(), "").gate.policy
    };
    let identity = format!(
        "uuid, name\n{}, H100\n{}, H100\n{}, H100\n",
        uuid("a"),
        uuid("b"),
        uuid("c")
    );
    let hardware = format!(
        "uuid, remapped_rows.pending\n{}, No\n{}, Yes\n{}, No\n",
        uuid("a"),
        uuid("b"),
        uuid("c")
    );
    let mut rig = Rig::new(policy, "a y z")
        .answer("a", Phase::Identity, identity)
        .answer("a", Phase::Hardware, hardware)
        .started();
    for boot in ["one", "two"] {
        rig.change("a", |node| {
            (node.boot, node.monitor_conditions) = (boot.into(), monitor_condition(&uuid("a")))
        });
        rig.order(Verb::Retest, "a");
        rig.pass(600);
    }
    let strikes = rig.decisions.iter().filter(|event| event.strike);
    let struck = BTreeSet::from_iter(
        strikes.map(|event| (event.key().unwrap(), event.place.clone().unwrap().boot)),
    );
    let has_strike = |(card, boot): (&str, &str)| struck.contains(&(uuid(card), boot.to_owned()));
    assert_eq!(
        [("a", "one"), ("a", "two"), ("b", "two")].map(has_strike),
        [true, false, true]
    );
}
