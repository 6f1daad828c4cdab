//! A ledger that has grown: its export and import are streamed, and old passes lose their raw output.

use std::io::{Read, Write};
use std::process::{Child, Stdio};

use serde_json::{Value, json};
use wattchdog_health::ledger::digest;

use crate::check::{REMAP_FAILED, report, uuid};
use crate::sandbox::Sandbox;

const MEGABYTE: usize = 1 << 20;

fn check(second: usize, evidence: &str) -> Value {
    let time = jiff::Timestamp::from_second(1_700_000_000 + second as i64).unwrap();
    json!({"time": time, "kind": "check", "uuid": uuid(1), "verdict": "ok", "evidence": digest(evidence)})
}

fn export_of(outputs: &[String]) -> Value {
    let events = Vec::from_iter(
        outputs
            .iter()
            .enumerate()
            .map(|(second, output)| check(second, output)),
    );
    let evidence =
        serde_json::Map::from_iter(outputs.iter().map(|output| (digest(output), json!(output))));
    json!({"wattchdog_ledger": 1, "events": events, "evidence": evidence})
}

fn heap_bytes(child: &Child) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let kilobytes = status
        .split_once("RssAnon:")
        .unwrap()
        .1
        .split_whitespace()
        .next()
        .unwrap();
    kilobytes.parse::<usize>().unwrap() * 1024
}

#[test]
fn neither_an_import_nor_an_export_holds_its_file_in_memory() {
    let sandbox = Sandbox::new();
    let outputs =
        Vec::from_iter((0..128).map(|number| format!("{number:04}").repeat(MEGABYTE / 16)));
    let file = export_of(&outputs).to_string().into_bytes();
    let (most, end) = file.split_at(file.len() - MEGABYTE);

    let mut command = sandbox.command(&["ledger", "import", "-"]);
    let mut import = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut input = import.stdin.take().unwrap();
    input.write_all(most).unwrap();
    let importing = heap_bytes(&import);
    input.write_all(end).unwrap();
    drop(input);
    assert!(import.wait().unwrap().success());

    let mut export = sandbox
        .command(&["ledger", "export"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut output = export.stdout.take().unwrap();
    let mut printed = vec![0; most.len()];
    output.read_exact(&mut printed).unwrap();
    let exporting = heap_bytes(&export);
    output.read_to_end(&mut printed).unwrap();
    assert!(export.wait().unwrap().success());
    assert!(
        serde_json::from_slice::<Value>(&printed).unwrap()["evidence"]
            == export_of(&outputs)["evidence"]
    );
    assert!(
        importing.max(exporting) < file.len() / 2,
        "{importing} and {exporting} bytes"
    );
}

#[test]
fn a_mistake_at_the_end_of_an_export_is_named_with_its_line_and_nothing_is_written() {
    let sandbox = Sandbox::new();
    let outputs = Vec::from_iter((0..1200).map(|number| format!("output {number}")));
    let good = serde_json::to_string_pretty(&export_of(&outputs)).unwrap();
    let line_of = |part: &str| good[..good.find(part).unwrap()].lines().count();
    let last_time = check(1199, "")["time"].as_str().unwrap().to_owned();
    for (bad, near, why) in [
        (
            good.replace("output 1199", "output 9999"),
            line_of("output 1199"),
            "has been changed",
        ),
        (
            good.replace(&last_time, "2999-01-01T00:00:00Z"),
            line_of(&last_time),
            "event 1200 is dated in the future",
        ),
        (
            good.replace("ledger\": 1", "ledger\": 2"),
            line_of("wattchdog_ledger"),
            "newer release",
        ),
        (
            good[..good.len() - 2].to_owned(),
            good.lines().count(),
            "no whole export",
        ),
        (
            good.replace("\"events\"", "\"event\""),
            good.lines().count(),
            "no whole export",
        ),
        (format!("{good}{{}}"), good.lines().count(), "trailing"),
    ] {
        sandbox.write("export", bad);
        let mut command = sandbox.command(&["ledger", "import", "-"]);
        let ran = command
            .stdin(std::fs::File::open(sandbox.path("export")).unwrap())
            .output()
            .unwrap();
        let said = String::from_utf8(ran.stderr).unwrap();
        assert!(ran.status.code() == Some(2) && said.contains(why), "{said}");
        let line = said
            .split_once("standard input, line ")
            .unwrap()
            .1
            .split_once(':')
            .unwrap()
            .0;
        assert!(
            line.parse::<usize>().unwrap().abs_diff(near) <= 5,
            "{near}: {said}"
        );
        sandbox.line("ledger list").says(0, &["0 GPUs"]);
    }
    sandbox.write("export", good);
    sandbox
        .line("ledger import export")
        .says(0, &["added 1200"]);
}

#[test]
fn a_site_that_only_checks_ages_its_passes_and_keeps_every_failure() {
    let (recent, site) = (Sandbox::new(), Sandbox::new());
    let marked =
        |mark: &str, body: &str| format!("{}<!-- {mark} -->", report(body)).replace("f90", "f91");
    recent.write("pass.xml", marked("a-pass", ""));
    recent.write("short.xml", marked("a-card-is-missing", ""));
    recent.write("bad.xml", report(REMAP_FAILED));
    recent.line("check --record --from pass.xml").says(0, &[]);
    recent
        .line("check --record --from short.xml --gpus 3")
        .says(1, &[]);
    recent.line("check --record --from bad.xml").says(1, &[]);
    let mut old = recent.line("ledger export").json();
    for event in old["events"].as_array_mut().unwrap() {
        let time: jiff::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
        event["time"] = json!(time - jiff::SignedDuration::from_hours(31 * 24));
    }
    site.write("export", old.to_string());
    site.line("ledger import export").says(0, &[]);
    site.write("today.xml", marked("today", ""));

    site.write("c.toml", "keep_routine = '60d'");
    site.line("check --record --from today.xml --config c.toml")
        .says(0, &[]);
    assert!(site.line("ledger export").out.contains("a-pass"));
    site.line("check --record --from today.xml").says(0, &[]);
    let left = site.line("ledger export").out;
    assert!(!left.contains("a-pass"));
    assert!(
        ["today", "a-card-is-missing", "remapped_row_failure"]
            .iter()
            .all(|part| left.contains(part))
    );
    let card = uuid(1).replace("f90", "f91");
    site.line(&format!("ledger show {card} --evidence"))
        .says(0, &["1 old check is no longer kept"]);
    recent.write("export", left);
    recent.line("ledger import export").says(0, &[]);
}
