//! Several checks in one phase, an agent's tools, and the actions that a step records.

use wattchdog_health::RuleId;
use wattchdog_health::checks::{CommandEnd, Tool};

use super::*;

fn with_second_hardware_check(names: &str) -> Rig {
    let mut policy = policy();
    let second = CheckSpec {
        name: "second".into(),
        ..policy.checks[1].clone()
    };
    policy.checks.push(second);
    Rig {
        scripted_check: Some("second"),
        ..Rig::new(policy, names)
    }
}

#[test]
fn every_check_of_a_phase_must_pass() {
    let rig = with_second_hardware_check("a b")
        .answer("b", Phase::Hardware, "")
        .started();
    assert_eq!(rig.asked("second"), ["second a b"]);
    assert_eq!(rig.states(), "admitted kept_back");
}

#[test]
fn a_pass_of_another_check_in_the_phase_is_no_control() {
    let rig = with_second_hardware_check("a b").answer("a", Phase::Hardware, broken("a"));
    let mut rig = rig.answer("b", Phase::Hardware, "").started();
    rig.pass(60);
    assert!(rig.of("a").is_refused_for(crate::RefusalCode::NoControl));
    assert_eq!(rig.asked("terminate"), [""; 0]);
}

#[test]
fn an_agents_exit_status_counts_as_it_does_in_a_check() {
    let healthy = needs("a", "None");
    for (tool, end, output, cause) in [
        (Tool::Nvidia, CommandEnd::Exited(0), &*healthy, None),
        (
            Tool::Nvidia,
            CommandEnd::TimedOut,
            "",
            Some(Cause::Rule(RuleId::DriverHung)),
        ),
        (
            Tool::Nvidia,
            CommandEnd::Exited(9),
            &healthy,
            Some(Cause::Rule(RuleId::DriverError)),
        ),
        // Its `chroot` has failed.
        (
            Tool::Nvidia,
            CommandEnd::Exited(125),
            "",
            Some(Cause::NoAnswer),
        ),
        // Only that tool's readers see it.
        (
            Tool::Ports,
            CommandEnd::Exited(0),
            &healthy,
            Some(Cause::Rule(RuleId::PhaseNotRun)),
        ),
    ] {
        let report = Report {
            remark: (end != CommandEnd::Exited(0)).then(|| "it failed".into()),
            parts: vec![ReportPart {
                tool,
                end,
                bytes: output.len(),
            }],
            ..text(output)
        };
        let mut rig = Rig::new(policy(), "a");
        rig.answers.insert(("a", Phase::Hardware), report);
        assert_eq!(rig.started().of("a").cause, cause);
    }
}

#[test]
fn parts_that_do_not_account_for_the_output_are_not_believed() {
    let split = |lengths: &[usize]| {
        let part = |bytes: &usize| ReportPart {
            tool: Tool::Host,
            end: CommandEnd::Exited(0),
            bytes: *bytes,
        };
        let report = Report {
            parts: lengths.iter().map(part).collect(),
            ..text("aé")
        };
        report.split().map(|parts| parts.len())
    };
    assert_eq!(split(&[1, 2]), Some(2));
    for lengths in [&[][..], &[1], &[2, 1], &[1, 3], &[usize::MAX]] {
        assert_eq!(split(lengths), None);
    }
}

#[test]
fn each_action_gets_its_result() {
    use ActionKind::{Admit, Condemn, Retaint, Terminate};
    let mut rig = Rig::new(without_floor(), "a")
        .with_control()
        .answer("a", Phase::Hardware, broken("a"))
        .started();
    rig.order(Verb::Recheck, "z");
    let results = |name: &str| {
        let of_node = rig
            .saved
            .finished
            .iter()
            .filter(|(uid, ..)| *uid == name.into());
        Vec::from_iter(of_node.map(|(_, kind, result)| (*kind, *result)))
    };
    let succeeded = |kind| (kind, ActionResult::Succeeded);
    assert_eq!(results("a"), [Condemn, Terminate].map(succeeded));
    assert_eq!(results("z"), [Admit, Retaint, Admit].map(succeeded));
}

#[test]
fn a_node_is_not_tainted_while_an_order_for_it_is_unread() {
    let mut rig = Rig::new(without_floor(), "a").started();
    rig.ordered.insert("a".into());
    rig.order(Verb::Recheck, "a");
    rig.pass(5);
    assert_eq!(rig.asked("retaint"), [""; 0]);
    assert!(
        rig.of("a")
            .is_refused_for(crate::RefusalCode::OrdersChanged)
    );
    rig.ordered.clear();
    rig.pass(1);
    assert_eq!(rig.asked("retaint"), ["retaint a"]);
}

#[test]
fn a_remedy_that_is_abandoned_is_recorded_as_interrupted() {
    let abandon: [fn(&mut Rig); 2] = [
        |rig| rig.change("a", |node| node.gate_taint = None),
        Rig::restart,
    ];
    for abandon in abandon {
        let policy = Policy {
            repair: remedies(5),
            ..policy()
        };
        let rig = Rig::new(policy, "a").answer("a", Phase::Hardware, needs("a", "Reset"));
        let mut rig = rig.holding(&["remedy"]).started();
        assert_eq!(rig.states(), "remedy");
        abandon(&mut rig);
        assert_eq!(
            rig.saved.finished[0],
            ("a".into(), ActionKind::Remedy, ActionResult::Interrupted)
        );
    }
}

#[test]
fn a_termination_that_is_called_off_is_recorded_as_interrupted() {
    let mut rig = Rig::new(policy(), "a").condemning("a");
    rig.outcomes[0] = ActionOutcome::Throttled("slow down".into());
    rig.pass(0);
    rig.order(Verb::Hold, "a");
    assert_eq!(
        rig.saved.finished,
        [("a".into(), ActionKind::Terminate, ActionResult::Interrupted)]
    );
}
