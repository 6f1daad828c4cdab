//! `dcgmi diag`. The layouts follow dcgmi's source, and the messages `dcgm_errors.h`.

use serde_json::{Value, json};
use wattchdog_health::{Judge, RuleId};

use crate::{dcgm, evidence, verdicts};

fn second(status: &str, error: u32) -> String {
    verdicts(&dcgm(&[
        ("1650000000100", "Pass", 0),
        ("1650000000101", status, error),
    ]))
}

/// One test on two GPUs.
fn run(category: &str, results: [Value; 2], summary: Value) -> Value {
    let results = results.into_iter().enumerate().map(|(id, mut result)| {
        result["entity_id"] = id.into();
        result
    });
    let test = json!({ "name": "a", "results": Vec::from_iter(results), "test_summary": summary });
    json!({ "DCGM Diagnostic": { "test_categories": [{ "category": category, "tests": [test] }] } })
}

fn status(word: &str) -> Value {
    json!({ "status": word })
}

fn failure(id: u32, message: &str) -> Value {
    json!({ "status": "Fail", "warnings": [{ "error_id": id, "warning": message }] })
}

#[test]
fn every_error_id_has_a_class() {
    for id in 3..=132 {
        assert_ne!(RuleId::Dcgm(id).rule().unwrap().ids, "dcgm.*", "{id}");
    }
    let classes: [(&[u32], &str); 5] = [
        (&[7, 52, 58, 79, 80, 111, 118, 132], "condemn"),
        (&[4, 6, 57, 81, 83, 84, 85, 125, 128], "reset"),
        (&[14, 18, 22, 23, 42, 86], "config"),
        (&[1, 44, 46, 47, 51, 56, 117, 133], "inconclusive"),
        (&[29], "ok"),
    ];
    for (ids, verdict) in classes {
        for id in ids {
            assert_eq!(
                second("Fail", *id),
                format!("{verdict}: ok {verdict}"),
                "{id}"
            );
        }
    }
}

#[test]
fn an_error_beside_a_pass_is_never_ok_and_never_condemns() {
    assert_eq!(second("Pass", 56), "inconclusive: ok inconclusive");
    assert_eq!(second("Pass", 58), "inconclusive: ok inconclusive");
    assert_eq!(second("Pass", 4), "reset: ok reset");
}

#[test]
fn an_error_that_is_only_in_the_summary_counts_and_one_that_it_repeats_does_not() {
    let missing = run(
        "Deployment",
        [status("Fail"), status("Fail")],
        failure(22, "Cannot open libcuda.so.1"),
    );
    let worst = Judge::default()
        .weigh(&evidence(&[&missing.to_string()]))
        .findings
        .remove(0);
    assert_eq!(
        (&*worst.rule.to_string(), &*worst.detail),
        ("dcgm.22", "a: Cannot open libcuda.so.1")
    );

    let repeated = run(
        "Hardware",
        [status("Pass"), failure(84, "rows")],
        failure(84, "rows"),
    );
    assert_eq!(
        Judge::default()
            .weigh(&evidence(&[&repeated.to_string()]))
            .findings
            .len(),
        1
    );
    let persistence = run(
        "Deployment",
        [status("Fail"), status("Fail")],
        failure(29, "off"),
    );
    assert_eq!(verdicts(&persistence.to_string()), "ok: ok ok");
}

#[test]
fn the_software_tests_flag_is_not_wrong_data() {
    let flagged = run(
        "Deployment",
        [status("Pass"), failure(52, "Found 1 faulty")],
        status("Fail"),
    );
    assert_eq!(
        Judge::default()
            .weigh(&evidence(&[&flagged.to_string()]))
            .findings[0]
            .rule,
        RuleId::MemoryUnrepairable
    );
}

#[test]
fn every_iteration_is_read() {
    let good = run("Hardware", [status("Pass"), status("Pass")], status("Pass"));
    let bad = run(
        "Hardware",
        [status("Pass"), failure(58, "mismatch")],
        status("Fail"),
    );
    let nested = |runs: [&Value; 2], result: &str| {
        verdicts(&format!(
            "{:#}",
            json!({ "iterations": runs, "Overall Result": result })
        ))
    };
    assert_eq!(nested([&good, &good], "Pass"), "ok: ok ok");
    assert_eq!(nested([&good, &bad], "Fail"), "condemn: ok condemn");
    assert_eq!(nested([&good, &Value::Null], "Fail"), "inconclusive: ok ok");
}

/// A value is broken after 45 characters, as dcgmi does it.
fn table(category: &str, rows: &[(&str, &str)]) -> String {
    let border = format!("+{}+{}+\n", "-".repeat(27), "-".repeat(48));
    let mut table = format!("{border}| {:26}| {:47}|\n", "Diagnostic", "Result");
    table += &format!(
        "|-----  Metadata  ----------+{}|\n| {:26}| {:47}|\n",
        "-".repeat(48),
        "DCGM Version",
        "4.2.3"
    );
    table += &format!("+-----  {category}  ----------+{}+\n", "-".repeat(48));
    for (label, value) in rows {
        for (at, piece) in value.as_bytes().chunks(45).enumerate() {
            let label = if at == 0 { label } else { "" };
            table += &format!("| {label:26}| {:47}|\n", str::from_utf8(piece).unwrap());
        }
    }
    table + &border
}

#[test]
fn version_3s_table_gives_the_message_and_its_gpu() {
    let pending = "GPU 2 had memory errors and row remappings are pending";
    let text = table(
        "Deployment",
        &[
            ("Denylist", "Pass"),
            ("Page Retirement/Row Remap", "Fail"),
            ("Error", pending),
        ],
    );
    let evidence = evidence(&[&text]);
    let findings = Judge::default().weigh(&evidence).findings;
    let expected = format!("GPU 2: DCGM finds a reset due (Page Retirement/Row Remap: {pending})");
    assert_eq!(
        Vec::from_iter(findings.iter().map(|finding| finding.in_words(&evidence))),
        [expected]
    );

    let split = [
        ("GPU Memory", "Pass - GPUs: 0, 2"),
        ("", "Fail - GPU: 1"),
        ("Warning", "GPU 1 Something new"),
    ];
    assert_eq!(
        verdicts(&table("Hardware", &split)),
        "inconclusive: ok inconclusive ok"
    );
    let off = [
        ("Persistence Mode", "Fail"),
        ("Error", "Persistence mode for GPU 0 is disabled."),
        ("Inforom", "Pass"),
    ];
    assert_eq!(verdicts(&table("Deployment", &off)), "ok: ok");
}

#[test]
fn version_4s_table_has_a_row_for_each_gpu() {
    let mismatch =
        "A memory mismatch was detected on GPU 1, but no error was reported by CUDA or NVML.";
    let failed = [
        ("memory", "Fail"),
        ("", "GPU0: Pass"),
        ("", "GPU1: Fail"),
        ("Warning: GPU1", mismatch),
    ];
    assert_eq!(verdicts(&table("Hardware", &failed)), "condemn: ok condemn");
    let skipped = [("memory", "Pass"), ("", "GPU0: Pass"), ("", "GPU1: Skip")];
    assert_eq!(
        verdicts(&table("Hardware", &skipped)),
        "inconclusive: ok inconclusive"
    );
    let warned = [
        ("memory", "Pass"),
        ("", "GPU0: Pass"),
        ("Warning: GPU0", "Couldn't allocate at least 75%"),
    ];
    assert_eq!(
        verdicts(&table("Hardware", &warned)),
        "inconclusive: inconclusive"
    );
}

#[test]
fn a_table_passes_only_if_it_is_whole_and_some_test_ran() {
    let passed = table(
        "Hardware",
        &[
            ("GPU Memory", "Pass - All"),
            ("Info", "GPU 0 Allocated"),
            ("EUD Test", "Skip - All"),
        ],
    );
    assert_eq!(verdicts(&passed), "ok:");
    assert_eq!(
        verdicts(&passed[..passed.rfind("\n+").unwrap()]),
        "inconclusive:"
    );
    assert_eq!(
        verdicts(&table("Hardware", &[("GPU Memory", "Skip - All")])),
        "inconclusive:"
    );
    assert_eq!(
        verdicts(&(table("Hardware", &[("GPU Memory", "Fail - All")]) + &passed)),
        "inconclusive:"
    );
}

#[test]
fn the_rows_that_failed_are_judged_without_the_rest_of_their_table() {
    let hot = "GPU 0 Thermal violations totaling 13.3 seconds started at 9.7 seconds into the test for GPU 0";
    let whole = table(
        "Hardware",
        &[("GPU Memory", "Fail - GPU: 0"), ("Warning", hot)],
    );
    assert_eq!(
        verdicts(&whole[whole.find("| GPU Memory").unwrap()..]),
        "config: config"
    );
    assert_eq!(
        verdicts("| GPU Memory | Pass - All |\n+---+---+\n"),
        "inconclusive:"
    );
}

#[test]
fn a_cell_that_names_two_gpus_condemns_neither() {
    let both = "GPU 0 Clocks are being throttled., GPU 3 Found 12 faulty memory elements on GPU 3";
    let verdicts = verdicts(&table(
        "Hardware",
        &[("Diagnostic", "Fail - GPUs: 0, 3"), ("Warning", both)],
    ));
    assert_eq!(verdicts, "inconclusive: inconclusive inconclusive");
}
