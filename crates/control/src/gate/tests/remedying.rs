//! One reset or reboot: what it waits for, what confirms it, and what follows when it does not happen.

use Phase::Hardware;
use wattchdog_health::{RuleId, Verdict};

use super::*;

fn repairing(runner: RemedyRunner) -> Policy {
    let repair = RepairPolicy {
        remedy: Some(runner),
        ..remedies(50)
    };
    Policy {
        repair,
        ..without_floor()
    }
}

/// The driver of `a` asks for this action. Its boot is `one`.
fn needing(action: &str, runner: RemedyRunner) -> Rig {
    let mut rig = Rig::new(repairing(runner), "a").answer("a", Hardware, needs("a", action));
    rig.write("a", |node| node.boot = "one".into());
    rig
}

fn with_operands(mut rig: Rig) -> Rig {
    rig.write("a", |node| node.has_running_operands = true);
    rig
}

fn steps(rig: &Rig) -> Vec<&str> {
    rig.said(Kind::Remedy)
        .iter()
        .filter_map(|said| said.strip_prefix("running the remedy, for a "))
        .collect()
}

#[test]
fn a_command_takes_the_nodes_that_need_the_same_and_a_job_takes_one() {
    for (runner, calls) in [
        (RemedyRunner::Command, &["remedy a b", "remedy c"][..]),
        (RemedyRunner::Job, &["remedy a", "remedy b", "remedy c"]),
    ] {
        let rig = Rig::new(repairing(runner), "a b c")
            .answer("a", Hardware, needs("a", "Reset"))
            .answer("b", Hardware, needs("b", "Reset"))
            .answer("c", Hardware, needs("c", "Reboot"))
            .holding(&["remedy"])
            .started();
        assert_eq!(rig.asked("remedy"), calls);
    }
}

#[test]
fn only_our_own_reset_pauses_the_operators_pods() {
    for (action, runner, pauses) in [
        ("Reset", RemedyRunner::Job, 1),
        ("Reboot", RemedyRunner::Job, 0),
        ("Reset", RemedyRunner::Command, 0),
    ] {
        let mut rig = with_operands(needing(action, runner))
            .holding(&["remedy"])
            .started();
        rig.pass(10);
        assert_eq!((rig.asked("pause").len(), steps(&rig).len()), (pauses, 1));
    }
    let rig = needing("Reset", RemedyRunner::Job)
        .holding(&["remedy"])
        .started();
    assert_eq!(steps(&rig), ["reset"]);
}

/// The reset of `a` waits for this pod of the GPU Operator.
fn beside_operand(is_finished: bool) -> Rig {
    let mut rig = with_operands(needing("Reset", RemedyRunner::Job)).holding(&["remedy"]);
    let daemon = Pod {
        owner: Some("DaemonSet".into()),
        ..Pod::default()
    };
    rig.pods = vec![
        Pod {
            is_operand: true,
            is_finished,
            ..daemon.clone()
        },
        daemon,
    ];
    rig.started()
}

#[test]
fn a_reset_waits_three_minutes_for_the_operators_pods_to_go() {
    let mut rig = beside_operand(false);
    rig.pass(179);
    assert!(steps(&rig).is_empty());
    rig.pass(1);
    assert_eq!(steps(&rig), ["reset"]);

    let mut rig = beside_operand(true);
    rig.pass(5);
    assert_eq!(steps(&rig), ["reset"]);
}

#[test]
fn a_node_that_boots_while_its_remedy_waits_is_tested_instead() {
    let mut rig = beside_operand(false);
    rig.answers.clear();
    rig.change("a", |node| node.boot = "two".into());
    rig.pass(600);
    assert_eq!(
        rig.said(Kind::Retest),
        ["testing it again: it has booted by itself"]
    );
    assert!(steps(&rig).is_empty() && rig.states() == "admitted");
    assert!(rig.nodes["a"].has_running_operands);
}

#[test]
fn a_reboot_is_awaited_until_its_time_is_up_even_through_a_restart() {
    for restarts in [false, true] {
        let mut rig = needing("Reboot", RemedyRunner::Command).started();
        rig.pass(600);
        if restarts {
            rig.restart();
        }
        rig.pass(1199);
        assert!(rig.said(Kind::Retest).is_empty());
        rig.pass(1);
        assert_eq!(
            rig.said(Kind::Retest),
            ["testing it again: after 30m, nothing shows that its remedy has happened"]
        );
    }
}

#[test]
fn a_remedy_whose_end_nobody_saw_is_given_two_minutes() {
    let mut rig = needing("Reset", RemedyRunner::Command)
        .holding(&["remedy"])
        .started();
    let may_be_remedied = |rig: &Rig| rig.gate.may_be_remedied_any_moment(&"a".into());
    rig.restart();
    rig.pass(119);
    assert!(rig.said(Kind::Retest).is_empty() && may_be_remedied(&rig));
    rig.pass(1);
    assert_eq!(rig.said(Kind::Retest).len(), 1);

    let mut rig = needing("Reboot", RemedyRunner::Command).started();
    rig.pass(120);
    rig.settle();
    assert!(!may_be_remedied(&rig));
}

#[test]
fn a_reboot_without_a_boot_id_is_not_awaited() {
    let mut rig = needing("Reboot", RemedyRunner::Command);
    rig.write("a", |node| node.boot.clear());
    assert_eq!(
        rig.started().said(Kind::Retest)[0],
        "testing it again: the remedy has run, and nothing shows a reboot"
    );
}

#[test]
fn a_step_that_did_not_start_is_tried_again_and_a_reset_that_failed_is_not() {
    for (action, outcome, first_two) in [
        (
            "Reset",
            RemedyOutcome::NotStarted("no quota".into()),
            ["reset", "reset"],
        ),
        (
            "Reset",
            RemedyOutcome::Failed("in use".into()),
            ["reset", "reboot"],
        ),
        (
            "Reboot",
            RemedyOutcome::Failed("no route".into()),
            ["reboot", "reboot"],
        ),
    ] {
        let mut rig = needing(action, RemedyRunner::Command);
        rig.remedy_outcome = outcome;
        rig.pass(3600);
        assert_eq!(steps(&rig)[..2], first_two);
    }
}

#[test]
fn a_reset_is_confirmed_once_when_its_flag_has_gone() {
    for (outcome, ended, confirmation) in [
        (
            RemedyOutcome::Ran,
            "the remedy has run",
            "the flag has gone",
        ),
        (
            RemedyOutcome::Reset,
            "its GPUs have been reset",
            "the driver's tool has reset its GPUs",
        ),
    ] {
        let mut rig = needing("Reset", RemedyRunner::Command)
            .holding(&["remedy"])
            .started();
        rig.remedy_outcome = outcome;
        rig.answers.clear();
        rig.release();
        assert_eq!(
            rig.said(Kind::Retest),
            [format!("testing it again: {ended}")]
        );
        assert_eq!(
            rig.said(Kind::Remedied),
            [format!("the reset is confirmed: {confirmation}")]
        );
        let event = rig
            .decisions
            .iter()
            .find(|event| event.remedy.is_some())
            .unwrap();
        assert_eq!(event.by, rig.gate.policy.name);
        assert!(event.place.is_some() && !event.reason.is_empty());
    }
}

#[test]
fn a_node_shows_that_it_is_being_tested_after_its_remedy() {
    let mut rig = needing("Reset", RemedyRunner::Command)
        .holding(&["remedy"])
        .started();
    rig.held = vec!["identity"];
    rig.pass(10);
    assert_eq!(rig.asked("show").last(), Some(&"show a Remedied"));
}

#[test]
fn a_condition_that_outlives_the_reboot_neither_strikes_again_nor_condemns() {
    let mut policy = repairing(RemedyRunner::Command);
    policy
        .judge
        .verdicts
        .insert(RuleId::parse("condition.Bad"), Verdict::Reboot);
    let mut rig = Rig::new(policy, "a z").started();
    rig.change("a", |node| {
        node.boot = "one".into();
        node.monitor_conditions = vec![MonitorCondition {
            kind: "Bad".into(),
            message: uuid("a"),
            since: "noon".into(),
        }];
    });
    rig.pass(60);
    assert_eq!(steps(&rig), ["reboot"]);
    let strikes = |rig: &Rig| rig.decisions.iter().filter(|event| event.strike).count();
    let before = strikes(&rig);
    rig.change("a", |node| node.boot = "two".into());
    rig.pass(3 * 3600);
    assert!(
        rig.of("a")
            .next_step()
            .unwrap()
            .starts_with("The remedies have not taken effect.")
    );
    assert_eq!(rig.states(), "kept_back admitted");
    assert_eq!((steps(&rig).len(), strikes(&rig)), (1, before));
}

#[test]
fn too_few_cards_call_for_a_reboot_only_if_the_node_has_had_more() {
    let mut policy = repairing(RemedyRunner::Command);
    let two_cards = wattchdog_health::Profile {
        gpus: Some(2),
        ..Default::default()
    };
    policy.profiles.insert("default".into(), two_cards);
    let mut rig = Rig::new(policy, "a").holding(&["remedy"]).started();
    rig.pass(600);
    assert!(steps(&rig).is_empty());

    let both = format!(
        "uuid, serial, gpu_recovery_action\n{}, {}, None\n{}, {}, None\n",
        uuid("a"),
        serial("a"),
        uuid("b"),
        serial("b")
    );
    let mut rig = rig
        .answer("a", Phase::Identity, &both)
        .answer("a", Hardware, &both);
    rig.pass(3600);
    assert_eq!(rig.states(), "admitted");
    rig.answers.clear();
    rig.pass(2 * 3600);
    assert_eq!(steps(&rig), ["reboot"]);
}

#[test]
fn a_gate_that_only_reports_promises_no_remedy_that_it_lacks() {
    for action in ["Reset", "Reboot"] {
        let rig = Rig::new(
            Policy {
                enforce: false,
                ..policy()
            },
            "a",
        )
        .answer("a", Hardware, needs("a", action))
        .started();
        assert!(
            !rig.of("a").reason.contains("and then"),
            "{}",
            rig.of("a").reason
        );
    }
}

#[test]
fn a_permit_names_the_boot_that_it_is_for() {
    let rig = needing("Reboot", RemedyRunner::Job)
        .holding(&["remedy"])
        .started();
    let [Effect::Remedy(_, permits)] = &rig.waiting[..] else {
        panic!("{:?}", rig.asked)
    };
    assert_eq!(permits[0].on().boot, "one");
}

#[test]
fn a_pod_that_lands_while_a_remedy_waits_is_evicted_first() {
    let mut rig = beside_operand(false);
    rig.gate.policy.repair.drain = true;
    rig.busy.push("a");
    rig.pass(300);
    assert!(steps(&rig).is_empty());
    assert_eq!(rig.said(Kind::Evicted)[0], "evicted work");
}

#[test]
fn without_an_agent_a_reset_clears_its_xid_for_that_boot_alone() {
    let logged = format!(
        "NVRM: Xid (PCI:0000:11:00): 48, pid=7, name=python, A double bit error\n{}",
        needs("a", "None")
    );
    let mut rig = needing("None", RemedyRunner::Command).answer("a", Hardware, logged);
    rig.remedy_outcome = RemedyOutcome::Reset;
    rig.pass(2 * 3600);
    assert_eq!((steps(&rig), &*rig.states()), (vec!["reset"], "admitted"));
    rig.change("a", |node| node.boot = "two".into());
    rig.pass(3600);
    assert!(steps(&rig).len() > 1);
}

#[test]
fn a_machines_fault_is_not_judged_by_its_neighbours_remedies() {
    let mut policy = repairing(RemedyRunner::Command);
    policy
        .judge
        .verdicts
        .insert(RuleId::parse("condition.Bad"), Verdict::Reboot);
    let mut rig = Rig::new(policy, "a b y z").started();
    let fall_ill = |node: &mut Node| {
        node.boot = "one".into();
        node.monitor_conditions = vec![MonitorCondition {
            kind: "Bad".into(),
            message: String::new(),
            since: "noon".into(),
        }];
    };
    rig.change("b", fall_ill);
    rig.pass(60);
    rig.change("b", |node| {
        (node.boot, node.monitor_conditions) = ("two".into(), Vec::new())
    });
    rig.pass(600);
    let remedy = rig
        .decisions
        .iter()
        .find(|event| event.remedy.is_some())
        .unwrap();
    assert_eq!(remedy.node_verdict, Some(Verdict::Reboot));
    rig.change("a", fall_ill);
    rig.pass(60);
    assert_eq!(rig.asked("remedy"), ["remedy b", "remedy a"]);
}

#[test]
fn a_lost_card_that_is_missing_after_its_reboot_is_condemned_and_its_neighbour_is_not() {
    let listing = |cards: &[(&str, u8)]| {
        let rows = cards.iter().map(|(name, bus)| {
            format!(
                "{}, {}, 00000000:{bus}:00.0, None\n",
                uuid(name),
                serial(name)
            )
        });
        format!(
            "uuid, serial, pci.bus_id, gpu_recovery_action\n{}",
            String::from_iter(rows)
        )
    };
    let (both, one) = (listing(&[("a", 10), ("b", 11)]), listing(&[("a", 10)]));
    let mut rig = Rig::new(repairing(RemedyRunner::Command), "a y z")
        .answer("a", Phase::Identity, &both)
        .answer("a", Hardware, &both);
    rig.write("a", |node| node.boot = "one".into());
    let mut rig = rig.started().answer(
        "a",
        Hardware,
        format!("{both}\nNVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.\n"),
    );
    while steps(&rig).is_empty() {
        assert!(rig.now.as_secs() < 2 * 3600);
        rig.pass(10);
    }
    let mut rig = rig
        .answer("a", Phase::Identity, &one)
        .answer("a", Hardware, &one);
    rig.change("a", |node| node.boot = "two".into());
    rig.pass(3600);
    let condemned = rig
        .decisions
        .iter()
        .filter(|event| event.kind == ledger::Kind::Condemn);
    assert_eq!(
        Vec::from_iter(condemned.map(|event| event.uuid.clone())),
        [GpuUuid::parse(&uuid("b"))]
    );
    assert_eq!(steps(&rig), ["reboot"]);
}

#[test]
fn a_gpus_taint_that_cannot_be_lifted_is_tried_again_after_15_seconds() {
    let mut rig = Rig::new(policy(), "a").started().holding(&["taint a GPU"]);
    rig.gate.edit(&"a".into()).tainted_gpu = GpuUuid::parse(&uuid("a"));
    rig.pass(100);
    rig.change("a", |_| {});
    rig.take(Input::GpuTaintWritten("a".into(), Err("no answer".into())));
    rig.pass(14);
    assert_eq!(rig.asked("taint a GPU").len(), 1);
    rig.pass(1);
    assert_eq!(rig.asked("taint a GPU").len(), 2);
}

#[test]
fn a_kubelet_that_lags_behind_the_agent_confirms_no_reboot_while_the_agents_report_is_not_loaded() {
    let mut rig = needing("Reset", RemedyRunner::Command)
        .holding(&["identity", "remedy"])
        .started();
    rig.tell("a", |report| {
        (report.uid, report.boot) = (Some("a".into()), "two".into())
    });
    rig.held = vec!["remedy"];
    rig.pass(10);
    assert_eq!(rig.of("a").repair.step.as_ref().unwrap().boot, "two");
    rig.restart();
    rig.pass(10);
    assert!(rig.said(Kind::Remedied).is_empty());
    rig.change("a", |node| node.boot = "three".into());
    assert_eq!(
        rig.said(Kind::Remedied),
        ["the reboot is confirmed: it has a new boot id"]
    );
}
