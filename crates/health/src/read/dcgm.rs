//! `dcgmi diag`, as JSON of versions 3 and 4, or as its table.

use std::collections::BTreeMap;

use serde_json::Value;

use super::json::{self, items};
use crate::{Card, Case, Phase, Serial};

const ROOTS: [&str; 2] = ["DCGM Diagnostic", "DCGM GPU Diagnostic"];
const NOT_RUN: [&str; 4] = [
    "Unable to connect to host engine",
    "Unable to complete diagnostic",
    "dcgmi: command not found",
    "dcgmi: not found",
];
const WRONG_DATA: [&str; 3] = ["dcgm.52", "dcgm.58", "dcgm.79"];

pub fn read(text: &str, case: &mut Case) -> bool {
    let begun: usize = ROOTS.iter().map(|root| text.matches(&format!("\"{root}")).count()).sum();
    let documents = if begun > 0 { json::documents(text).0 } else { Vec::new() };
    let runs = Vec::from_iter(
        documents
            .iter()
            .filter_map(|document| Some((document, ROOTS.iter().find_map(|root| document.get(root))?))),
    );
    runs.iter().for_each(|(document, run)| judge(document, run, case));
    if runs.len() < begun {
        case.note("report.cut", None, "dcgmi's JSON is not whole");
    }
    let error = text.lines().find(|line| NOT_RUN.iter().any(|error| line.contains(error)));
    error.inspect(|line| case.note("dcgm.not_run", None, line));
    table(text, case) || begun > 0 || error.is_some()
}

/// Each GPU's id, and its place in the case.
fn cards(document: &Value, run: &Value, case: &mut Case) -> BTreeMap<String, usize> {
    let top = |key: &str| document.get(key).or(run.get(key)).unwrap_or(&Value::Null);
    let old =
        top("GPU Device Serials").as_object().into_iter().flatten().map(|(id, serial)| (id.clone(), serial));
    let groups = items(top("entity_groups")).filter(|group| group["entity_group"] == "GPU");
    let new = groups
        .flat_map(|group| items(&group["entities"]))
        .filter_map(|own| Some((json::text(&own["entity_id"])?, &own["serial_num"])));
    let mut all = Vec::from_iter(old.chain(new));
    all.sort_by_key(|(id, _)| id.parse::<u32>().ok());
    BTreeMap::from_iter(all.into_iter().filter_map(|(id, serial)| {
        let serial = json::text(serial).as_deref().and_then(Serial::parse);
        Some((
            id.clone(),
            case.card(Card { serial, index: id.parse().ok(), is_listed: true, ..Card::default() })?,
        ))
    }))
}

#[derive(Clone, Copy, Default)]
struct Tally {
    passed: bool,
    tested: bool,
    failed: bool,
}

fn judge(document: &Value, run: &Value, case: &mut Case) {
    let mut cards = cards(document, run, case);
    let (mut tallies, mut notes) =
        (BTreeMap::<usize, Tally>::new(), Vec::<(String, Option<usize>, String)>::new());
    let (mut results, mut has_hardware_tests) = (0, false);
    for category in items(&run["test_categories"]) {
        let is_hardware = category["category"] != "Deployment";
        has_hardware_tests |= is_hardware;
        for test in items(&category["tests"]) {
            let status = |result: &Value| result["status"].as_str().unwrap_or_default().to_lowercase();
            let has_failure = items(&test["results"]).any(|result| status(result) == "fail");
            let summary =
                test.get("test_summary").filter(|summary| !has_failure && status(summary) == "fail");
            for result in items(&test["results"]).chain(summary) {
                results += 1;
                let id = ["gpu_id", "entity_id", "gpu_ids"].iter().find_map(|key| json::text(&result[key]));
                let id = id.filter(|id| {
                    id.parse::<u32>().is_ok() && result.get("entity_group").is_none_or(|group| group == "GPU")
                });
                let card = id.and_then(|id| match cards.get(&id) {
                    Some(card) => Some(*card),
                    None => case
                        .card(Card { index: id.parse().ok(), is_listed: true, ..Card::default() })
                        .map(|card| *cards.entry(id).or_insert(card)),
                });
                let (name, status) = (test["name"].as_str().unwrap_or("a test"), status(result));
                let mut messages = Vec::from_iter(items(&result["warnings"]).map(|warning| {
                    let text =
                        warning["warning"].as_str().or(warning["warnings"].as_str()).or(warning.as_str());
                    (warning["error_id"].as_u64(), format!("{name}: {}", text.unwrap_or(&status)))
                }));
                if messages.is_empty() {
                    messages
                        .push((None, format!("{name}: {}", result["warnings"].as_str().unwrap_or(&status))));
                }
                notes.extend(messages.into_iter().filter(|_| status != "pass").map(|(id, message)| {
                    let rule = match &*status {
                        "fail" => format!("dcgm.{}", id.unwrap_or(0)),
                        "warn" => "dcgm.warning".into(),
                        "skip" | "not run" => "dcgm.some_skipped".into(),
                        _ => "report.mangled".into(),
                    };
                    (rule, card, message)
                }));
                // A result that names no GPU is for them all.
                for card in cards.values().filter(|own| card.is_none_or(|card| card == **own)) {
                    let (tally, is_pass) =
                        (tallies.entry(*card).or_default(), status == "pass" || status == "warn");
                    tally.passed |= is_pass;
                    tally.tested |= is_pass && is_hardware;
                    tally.failed |= status == "fail";
                }
            }
        }
    }
    let error = [run, document].into_iter().find_map(|own| own["runtime_error"].as_str());
    if error.is_some() || results == 0 {
        case.note("dcgm.not_run", None, error.unwrap_or("there are no results"));
    }
    case.phases.extend((results > 0).then_some(Phase::Diagnostics));

    let is_wrong = |note: &(String, Option<usize>, String)| WRONG_DATA.contains(&&*note.0);
    let all_alike = cards.len() > 2
        && cards.values().all(|card| notes.iter().any(|note| is_wrong(note) && note.1 == Some(*card)));
    for note in &notes {
        case.note(if all_alike && is_wrong(note) { "dcgm.all_alike" } else { &note.0 }, note.1, &note.2);
    }
    for card in cards.into_values().filter(|_| results > 0) {
        let tally = tallies.get(&card).copied().unwrap_or_default();
        if !tally.failed && !(if has_hardware_tests { tally.tested } else { tally.passed }) {
            case.note("dcgm.skipped", Some(card), "every test of its hardware was skipped, or is missing");
        }
        case.cards[card].is_examined |= tally.passed || tally.failed;
        case.cards[card].is_tested |= tally.tested && !tally.failed;
    }
}

/// It has no error ids, so it can pass or hold a machine, and condemn nothing.
fn table(text: &str, case: &mut Case) -> bool {
    let is_head = |line: &&str| super::squash(line) == "diagnosticresult" && line.starts_with('|');
    let rows = Vec::from_iter(
        text.lines()
            .map(str::trim)
            .skip_while(|line| !is_head(line))
            .take_while(|line| line.starts_with(['|', '+'])),
    );
    let says = |row: &&&str, word: &str| {
        row.split('|').nth(2).is_some_and(|result| result.split([' ', ':']).any(|own| own == word))
    };
    let Some(last) = rows.last() else { return false };
    match rows.iter().find(|row| says(row, "Fail")) {
        Some(row) => case.note("dcgm.0", None, row),
        None if !(last.starts_with("+-") && last.ends_with('+')) || rows.len() < 4 => {
            case.note("report.cut", None, last)
        }
        None if rows.iter().any(|row| says(&row, "Skip")) || !rows.iter().any(|row| says(&row, "Pass")) => {
            case.note("dcgm.skipped", None, "the table has tests that were skipped");
        }
        None => {}
    }
    case.phases.insert(Phase::Diagnostics);
    true
}
