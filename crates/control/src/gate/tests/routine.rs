//! What a routine check, or an agent, finds on a node in service.

use Phase::{Hardware, Identity};
use wattchdog_health::{RuleId, Verdict};

use super::*;
use crate::RefusalCode;

const HOUR: u64 = 3600;
const LOST: &str = "Unable to determine the device handle for GPU0000:11:00.0: GPU is lost.";
const NO_DRIVER: &str =
    "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.";

/// The floor keeps every node in service, unless its fault is certain.
fn at_the_floor(names: &str) -> Rig {
    Rig::new(
        Policy {
            floor: 1.0,
            ..policy()
        },
        names,
    )
}

/// Lists these nodes' cards as one node's.
fn cards(names: &[&str]) -> String {
    let rows = names
        .iter()
        .map(|name| format!("{}, {}, None\n", uuid(name), serial(name)));
    format!(
        "uuid, serial, gpu_recovery_action\n{}",
        String::from_iter(rows)
    )
}

fn with_cards(rig: Rig, names: &[&str]) -> Rig {
    rig.answer("a", Identity, cards(names))
        .answer("a", Hardware, cards(names))
}

#[test]
fn the_second_check_without_an_answer_is_shown_and_said_once() {
    let mut rig = at_the_floor("a").started().answer("a", Identity, "");
    rig.pass(HOUR);
    assert_eq!(rig.of("a").refusal, None);
    rig.pass(10);
    assert!(rig.of("a").is_refused_for(RefusalCode::Unchecked));
    assert_eq!(rig.said(Kind::Unchecked).len(), 1);
    rig.answers.clear();
    rig.pass(HOUR);
    assert_eq!(rig.of("a").refusal, None);
}

#[test]
fn a_lost_card_takes_a_node_out_of_service_below_the_floor() {
    let mut rig = at_the_floor("a").started().answer("a", Hardware, LOST);
    rig.pass(HOUR);
    assert_eq!(rig.asked("retaint"), ["retaint a"]);
    assert!(!rig.of("a").reason.contains("missing"));
}

#[test]
fn a_card_that_an_agent_no_longer_lists_is_lost_and_any_other_change_is_a_doubt() {
    for (listed, verdict) in [
        (&["a"][..], Verdict::Lost),
        (&["a", "c"], Verdict::Inconclusive),
        (&["a", "b", "c"], Verdict::Inconclusive),
    ] {
        let policy = Policy {
            floor: 1.0,
            agent_wait: Some(Duration::ZERO),
            ..policy()
        };
        let mut rig = with_cards(Rig::new(policy, "a"), &["a", "b"])
            .started()
            .holding(&["identity"]);
        rig.tell("a", |report| report.identity = cards(listed));
        let problem = rig.of("a").problem.clone().unwrap();
        assert_eq!(problem.verdict, verdict);
        assert_eq!(
            problem.reason.contains(&uuid("b")),
            verdict == Verdict::Lost
        );
    }
}

#[test]
fn a_node_that_is_let_in_without_a_card_is_known_by_those_that_it_has() {
    let rig = with_cards(Rig::new(policy(), "a"), &["a", "b"]).started();
    let mut rig = with_cards(rig, &["a"]);
    rig.pass(HOUR + 5);
    assert_eq!(rig.of("a").cause, Some(Cause::Rule(RuleId::GpuCount)));
    rig.order(Verb::Admit, "a");
    assert_eq!(rig.of("a").gpus.len(), 2);
    rig.pass(HOUR);
    assert_eq!((&*rig.states(), rig.of("a").gpus.len()), ("admitted", 1));
}

#[test]
fn a_card_that_fails_in_service_bars_an_admission_by_hand() {
    let mut rig = Rig::new(without_floor(), "a")
        .started()
        .answer("a", Hardware, broken("a"))
        .holding(&["retaint"]);
    rig.pass(HOUR);
    assert_eq!(rig.states(), "waiting");
    assert!(rig.of("a").flags.has_failed_card);
}

#[test]
fn a_retest_keeps_what_is_true_of_the_node() {
    let mut rig = Rig::new(policy(), "a").started().holding(&["identity"]);
    let flags = &mut rig.gate.entry(&"a".into()).record.flags;
    (
        flags.failed_in_service,
        flags.is_control,
        flags.is_agent_gone,
    ) = (true, true, true);
    rig.order(Verb::Retest, "a");
    let flags = rig.of("a").flags;
    assert!(flags.failed_in_service && flags.is_control && flags.is_agent_gone);
}

#[test]
fn only_a_change_in_an_agents_calling_is_told() {
    let mut rig = Rig::new(policy(), "a").started();
    for is_calling in [true, false, false, true, true] {
        rig.take(Input::AgentsCalling([("a".into(), is_calling)].into()));
        assert_eq!(rig.of("a").flags.is_agent_gone, !is_calling);
    }
    assert_eq!(
        [Kind::AgentGone, Kind::AgentBack].map(|kind| rig.said(kind).len()),
        [1, 1]
    );
}

#[test]
fn a_restart_remembers_that_an_agent_has_gone() {
    let mut rig = Rig::new(
        Policy {
            agent_wait: Some(Duration::ZERO),
            ..policy()
        },
        "a",
    )
    .started();
    rig.take(Input::AgentsCalling([("a".into(), false)].into()));
    rig.restart();
    assert!(rig.of("a").flags.is_agent_gone);
}

#[test]
fn only_a_node_that_went_with_our_taint_is_looked_for() {
    let mut rig = Rig::new(policy(), "a b")
        .answer("b", Hardware, "")
        .started();
    rig.remove("a");
    rig.remove("b");
    rig.pass(60);
    assert_eq!(rig.asked("locate"), ["locate b"]);
}

#[test]
fn a_restart_voids_a_test_and_a_condemnation_that_was_asked_for_stands() {
    let mut rig = Rig::new(policy(), "a").holding(&["identity"]).started();
    rig.restart();
    assert_eq!(rig.asked("identity").len(), 2);

    let failed = NodeRecord {
        state: NodeState::Failed,
        condemned_at: Some(Timestamp::UNIX_EPOCH),
        ..NodeRecord::new(node("a").target, Moment::at(0))
    };
    rig.gate = Gate::new(Moment::at(0), policy(), vec![failed], None);
    assert_eq!(rig.states(), "rejected");
}

#[test]
fn a_node_that_needs_a_reboot_gets_that_remedy() {
    let policy = Policy {
        repair: remedies(5),
        ..policy()
    };
    let rig = Rig::new(policy, "a")
        .answer("a", Hardware, needs("a", "Reboot"))
        .holding(&["remedy"])
        .started();
    assert_eq!(
        rig.of("a").state,
        NodeState::Remedy(wattchdog_health::ladder::RemedyKind::Reboot)
    );
}

#[test]
fn the_one_card_that_is_missing_gets_the_strike_for_a_loss() {
    let rig = with_cards(Rig::new(policy(), "a"), &["a", "b"]).started();
    let mut rig = with_cards(rig, &["a"]).answer("a", Hardware, needs("a", "Reset") + LOST);
    rig.order(Verb::Retest, "a");
    let strikes = Vec::from_iter(rig.decisions.iter().filter(|event| event.strike));
    let [strike] = strikes[..] else {
        panic!("{strikes:?}")
    };
    assert!(
        rig.decisions
            .iter()
            .any(|event| event.verdict == Some(Verdict::Reset))
    );
    assert_eq!(
        (strike.key(), &strike.serial),
        (Some(uuid("b")), &Serial::parse(&serial("b")))
    );
    assert_eq!((strike.verdict, &*strike.by), (Some(Verdict::Lost), "gate"));
    assert!(!strike.reason.is_empty() && rig.of("a").reason.starts_with(&strike.reason));
}

#[test]
fn a_reset_that_is_found_in_service_calls_for_a_load_test() {
    let rig = Rig::new(without_floor(), "a").started();
    let mut rig = rig
        .answer("a", Hardware, needs("a", "Reset"))
        .holding(&["retaint"]);
    rig.pass(HOUR);
    assert_eq!(
        (&*rig.states(), rig.of("a").flags.may_skip_tests),
        ("waiting", false)
    );
}

#[test]
fn a_recheck_is_no_problem_of_the_nodes() {
    let mut rig = Rig::new(without_floor(), "a")
        .started()
        .holding(&["retaint"]);
    rig.order(Verb::Recheck, "a");
    assert_eq!((&*rig.states(), &rig.of("a").problem), ("waiting", &None));
}

#[test]
fn misses_of_any_kind_add_up_and_only_the_drivers_own_count_toward_its_deadline() {
    let silent = || {
        Rig::new(without_floor(), "a")
            .started()
            .answer("a", Identity, "")
    };
    let mut rig = silent();
    rig.pass(HOUR);
    rig = rig.answer("a", Identity, NO_DRIVER);
    rig.pass(10);
    assert!(rig.of("a").is_refused_for(RefusalCode::Unchecked));

    let mut rig = silent();
    rig.pass(2 * HOUR);
    rig = rig.answer("a", Identity, NO_DRIVER);
    rig.pass(HOUR / 2);
    assert_eq!(rig.asked("retaint"), [""; 0]);
    rig.pass(600);
    assert_eq!(rig.asked("retaint"), ["retaint a"]);
}

#[test]
fn an_admission_says_what_was_not_read() {
    let output = needs("a", "None") + wattchdog_health::read::KERNEL_LOG_UNREAD + " /dev/kmsg\n";
    let rig = Rig::new(policy(), "a")
        .answer("a", Hardware, output)
        .started();
    assert_eq!(rig.states(), "admitted");
    assert!(rig.of("a").reason.contains("the kernel log"));
}

#[test]
fn an_accepted_finding_of_the_host_may_drift() {
    let host = |kib| format!("{}HardwareCorrupted: {kib} kB\n", needs("a", "None"));
    let rig = Rig::new(without_floor(), "a");
    let mut rig = rig.answer("a", Hardware, host(4)).started();
    rig.order(Verb::Admit, "a");
    rig = rig.answer("a", Hardware, host(8));
    rig.pass(HOUR);
    assert_eq!(
        (&*rig.states(), rig.asked("identity").len()),
        ("admitted", 2)
    );
    assert_eq!(rig.asked("retaint"), [""; 0]);
}

#[test]
fn to_accept_one_missing_card_accepts_no_second() {
    let mut rig = with_cards(Rig::new(without_floor(), "a"), &["a", "b"]);
    rig.nodes.get_mut("a").unwrap().gpus = Some(3);
    rig.pass(0);
    rig.order(Verb::Admit, "a");
    rig = with_cards(rig, &["a"]);
    rig.pass(HOUR);
    assert_eq!(rig.asked("retaint"), ["retaint a"]);
}

#[test]
fn cards_with_different_findings_are_each_blamed_when_their_node_is_replaced() {
    let mut policy = Policy {
        replace: true,
        deadline: Duration::ZERO,
        ..policy()
    };
    for rule in [RuleId::RecoveryReset, RuleId::RecoveryReboot] {
        policy.judge.verdicts.insert(rule, Verdict::Config);
    }
    let findings = cards(&["a", "b"])
        .replacen("None", "Reset", 1)
        .replacen("None", "Reboot", 1);
    let rig = with_cards(Rig::new(policy, "a").with_control(), &["a", "b"]);
    let mut rig = rig.answer("a", Hardware, findings).started();
    rig.pass(60);
    assert_eq!(
        (rig.asked("terminate").len(), rig.of("a").faulty().count()),
        (1, 2)
    );
}

#[test]
fn a_driver_that_is_still_away_gives_a_fresh_finding() {
    let mut rig = at_the_floor("a").started().answer("a", Identity, NO_DRIVER);
    rig.pass(2 * HOUR);
    let concern = |rig: &Rig| {
        rig.gate.entries[&"a".into()]
            .routine
            .concern()
            .unwrap()
            .reason
            .clone()
    };
    let first = concern(&rig);
    rig = rig.answer("a", Identity, format!("{NO_DRIVER} Again."));
    rig.pass(HOUR);
    assert_ne!(concern(&rig), first);
}
