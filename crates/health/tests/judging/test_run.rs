//! What a tool's exit status adds to its output.

use std::collections::BTreeMap;

use CommandEnd::{Exited, TimedOut};
use RuleId::*;
use wattchdog_health::checks::{CommandEnd, TestRun, Tool, ToolOutput};
use wattchdog_health::{Judge, Phase, RuleId};

use crate::{REMAP_FAILED, dcgm, uuid, xml};

const NCCL: &str = "# nThread 1 nGpus 1 minBytes 8 maxBytes 8589934592
#  Rank  0 Group  0 Pid 7 on a device  0 [0000:18:00] NVIDIA H100 80GB HBM3
# size count type redop root time algbw busbw #wrong time algbw busbw #wrong
8589934592 2147483648 float sum -1 1000.0 450.00 450.00 0 1000.0 450.00 450.00 0
# Avg bus bandwidth : 450
";

fn output(tool: Tool, end: CommandEnd, text: &str) -> ToolOutput {
    ToolOutput {
        end,
        ..ToolOutput::of_files(tool, "the tool", text.into())
    }
}

/// After nvidia-smi has listed so many healthy cards.
fn with_cards(cards: usize) -> TestRun {
    let mut run = TestRun::default();
    run.read(&Tool::Nvidia, &xml(&vec![""; cards]));
    run
}

/// The rules that were noted for how the tool ended, or `None` if its check did not run.
fn noted(tool: Tool, end: CommandEnd, text: &str) -> Option<Vec<RuleId>> {
    let output = output(tool, end, text);
    let mut run = with_cards(1);
    run.take(&output).ok()?;
    let of_the_end = run
        .evidence
        .observations
        .into_iter()
        .filter(|noted| noted.detail == output.summary);
    Some(of_the_end.map(|noted| noted.rule).collect())
}

fn diagnosis(status: &str, error: u32) -> String {
    dcgm(&[("1650000000100", status, error)])
}

#[test]
fn a_driver_tool_that_fails_is_a_fault_unless_its_output_has_one() {
    let harmless = xml(&["<ecc_mode><current_ecc>Disabled</current_ecc></ecc_mode>"]);
    assert_eq!(
        noted(Tool::Nvidia, Exited(9), &harmless),
        Some(vec![DriverError])
    );
    assert_eq!(
        noted(Tool::Nvidia, Exited(9), &xml(&[REMAP_FAILED])),
        Some(vec![])
    );
    assert_eq!(
        noted(Tool::Nvidia, Exited(127), ""),
        Some(vec![DriverError])
    );
}

#[test]
fn dcgmi_counts_as_run_only_with_results() {
    let (pass, failure) = (diagnosis("Pass", 0), diagnosis("Fail", 58));
    for (end, text, expected) in [
        (Exited(0), &*pass, Some(vec![])),
        (Exited(226), &failure, Some(vec![])),
        (Exited(226), &pass, Some(vec![DcgmNotRun])),
        (TimedOut, "", Some(vec![DriverHung])),
        (Exited(0), "", None),
        (Exited(127), &pass, None),
    ] {
        assert_eq!(
            noted(Tool::Dcgm, end.clone(), text),
            expected,
            "{end:?} {text}"
        );
    }
}

#[test]
fn a_diagnostics_command_is_judged_by_its_results_or_else_by_its_status() {
    let (pass, failure) = (diagnosis("Pass", 0), diagnosis("Fail", 58));
    for (end, text, expected) in [
        (Exited(0), "", Some(vec![])),
        (Exited(0), &pass, Some(vec![])),
        (Exited(1), &failure, Some(vec![])),
        (Exited(1), &pass, Some(vec![CommandFailed])),
        (Exited(1), &xml(&[REMAP_FAILED]), Some(vec![CommandFailed])),
        (TimedOut, &failure, Some(vec![CommandFailed])),
        (Exited(126), "", None),
    ] {
        assert_eq!(
            noted(Tool::Diagnostics, end.clone(), text),
            expected,
            "{end:?} {text}"
        );
    }
}

#[test]
fn a_diagnostics_command_without_results_has_tested_every_card_and_one_with_them_only_those() {
    for (text, expected) in [
        ("all good", [true, true]),
        (&diagnosis("Pass", 0), [true, false]),
    ] {
        let mut run = with_cards(2);
        run.take(&output(Tool::Diagnostics, Exited(0), text))
            .unwrap();
        assert_eq!(
            Vec::from_iter(run.evidence.cards.iter().map(|card| card.is_tested)),
            expected
        );
    }
}

#[test]
fn the_nccl_command_must_succeed_and_print_its_log() {
    for (end, text, expected) in [
        (Exited(0), NCCL, Some(vec![])),
        (Exited(1), NCCL, Some(vec![NcclFailed])),
        (Exited(0), "", Some(vec![NcclFailed])),
        (Exited(127), "", None),
    ] {
        assert_eq!(
            noted(Tool::Nccl, end.clone(), text),
            expected,
            "{end:?} {text}"
        );
    }
}

#[test]
fn a_users_command_blames_the_cards_that_it_names_unless_it_names_them_all() {
    let own = || Custom("own".into());
    for (cards, status, named, expected) in [
        (2, 0, vec![1], vec![]),
        (2, 127, vec![1], vec![(PhaseNotRun, None)]),
        (2, 1, vec![], vec![(own(), None)]),
        (2, 1, vec![1], vec![(own(), Some(1))]),
        (2, 1, vec![0, 1], vec![(own(), None)]),
        (1, 1, vec![0], vec![(own(), Some(0))]),
    ] {
        let text = String::from_iter(named.iter().map(|card| uuid(*card) + "\n"));
        let mut run = with_cards(cards);
        run.take(&output(Tool::Custom("own".into()), Exited(status), &text))
            .unwrap();
        let noted = run
            .evidence
            .observations
            .into_iter()
            .map(|noted| (noted.rule, noted.card));
        assert_eq!(
            Vec::from_iter(noted),
            expected,
            "{cards} {status} {named:?}"
        );
    }
}

#[test]
fn cards_count_as_idle_only_if_the_driver_has_shown_that() {
    assert_eq!(with_cards(1).idle_objection(), None);
    for rule in [DriverHung, ReportCut] {
        let mut run = with_cards(1);
        run.evidence.note(rule, None, "");
        assert!(run.idle_objection().is_some());
    }
    let mut run = with_cards(1);
    run.evidence.cards[0].is_in_use = true;
    assert!(run.idle_objection().unwrap().contains(&uuid(0)));
}

#[test]
fn a_machine_whose_card_is_lost_has_cards() {
    let mut run = TestRun::default();
    assert!(run.has_no_cards());
    run.evidence.note(GpuLost, None, "");
    assert!(!run.has_no_cards());
    assert!(!with_cards(1).has_no_cards());
}

#[test]
fn a_required_phase_is_missed_unless_it_ran_or_a_fault_ended_the_run() {
    let is_missed = |phase, rule: Option<RuleId>| {
        let mut run = with_cards(1);
        if let Some(rule) = rule {
            run.evidence.note(rule, None, "");
        }
        run.note_missing(&[phase], &BTreeMap::new(), &Judge::default());
        run.evidence.has(&PhaseNotRun)
    };
    assert!(is_missed(Phase::Diagnostics, None));
    assert!(!is_missed(Phase::Hardware, None));
    assert!(!is_missed(Phase::Diagnostics, Some(GpuLost)));
    assert!(!is_missed(Phase::Diagnostics, Some(GpuNone)));
}
