//! The table that `dcgmi diag` prints without `-j`.
//!
//! Version 3 gives `Fail - GPUs: 1, 2` and then the test's messages. Version 4 gives the test's result, and
//! then `GPU1: Fail` and the messages of each GPU in turn.

use std::collections::{BTreeMap, BTreeSet};

use super::{Run, Status, TestError, TestResult, messages};
use crate::read::squash;
use crate::{Evidence, RuleId};

/// dcgmi breaks a message after this many characters, even in mid-word.
const CELL_WIDTH: usize = 45;
const CATEGORIES: [&str; 6] = [
    "metadata",
    "deployment",
    "integration",
    "hardware",
    "stress",
    "custom",
];

/// A row, with the rows that continue it.
struct Entry {
    label: String,
    value: String,
    category: String,
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let mut lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .peekable();
    let mut found = false;
    while let Some(first) =
        lines.find(|line| is_header(line) || category(line).is_some() || is_result(line))
    {
        let mut rows = vec![first];
        while let Some(row) = lines.next_if(|line| line.starts_with(['|', '+']) && !is_header(line))
        {
            rows.push(row);
        }
        let last = rows[rows.len() - 1];
        if !is_header(first) || !is_border(last) {
            evidence.note(RuleId::ReportCut, None, "dcgmi's table is not whole");
        }
        let mut run = Run::default();
        let entries = entries(&rows);
        let tests = entries.chunk_by(|_, next| next.label.is_empty() || is_message(&next.label));
        run.results.extend(tests.flat_map(results));
        run.judge(evidence);
        found = true;
    }
    found
}

fn is_header(line: &str) -> bool {
    line.starts_with('|') && squash(line) == "diagnosticresult"
}

/// A row that no other table would have. People often paste only the rows that failed.
fn is_result(line: &str) -> bool {
    line.starts_with('|')
        && ["| Pass - ", "| Fail - ", "| Warning: GPU"]
            .iter()
            .any(|cell| line.contains(cell))
}

fn is_border(line: &str) -> bool {
    line.starts_with("+-") && line.ends_with('+') && squash(line).is_empty()
}

/// `|-----  Deployment  --------+-----`.
fn category(line: &str) -> Option<String> {
    let is_rule = line.starts_with("|--") || line.starts_with("+--");
    is_rule
        .then(|| squash(line))
        .filter(|name| CATEGORIES.contains(&&**name))
}

fn is_message(label: &str) -> bool {
    ["Error", "Warning", "Info"].contains(&label.split(':').next().unwrap_or_default())
}

fn entries(rows: &[&str]) -> Vec<Entry> {
    let mut entries = Vec::<Entry>::new();
    let mut current = String::new();
    for row in rows.iter().filter(|row| !is_header(row)) {
        if let Some(name) = category(row) {
            current = name;
        }
        let cells = row.strip_prefix('|').and_then(|row| row.split_once('|'));
        let Some((label, value)) =
            cells.filter(|_| current != "metadata" && category(row).is_none())
        else {
            continue;
        };
        let label = label.trim();
        let value = value
            .strip_prefix(' ')
            .unwrap_or(value)
            .trim_end_matches(['|', ' ']);
        let value = format!("{value:CELL_WIDTH$}");
        match entries.last_mut() {
            Some(last) if label.is_empty() && outcome(&value).is_none() => last.value += &value,
            _ => entries.push(Entry {
                label: label.into(),
                value,
                category: current.clone(),
            }),
        }
    }
    entries
}

/// The status in `Pass`, `Pass - All`, `Fail - GPUs: 1, 2` or `GPU1: Fail`, and the GPUs that it names.
fn outcome(value: &str) -> Option<(Status, Vec<u32>)> {
    let (word, gpus) = match (value.split_once(" - "), value.split_once(": ")) {
        (Some((word, gpus)), _) => (word, gpus),
        (None, Some((entity, word))) if !entity.contains(' ') => (word, entity),
        _ => (value, ""),
    };
    let status = Some(Status::parse(word)).filter(|status| *status != Status::Unreadable)?;
    let numbers = gpus
        .split(|letter: char| !letter.is_ascii_digit())
        .filter_map(|digits| digits.parse().ok());
    Some((
        status,
        numbers.filter(|_| gpus.starts_with("GPU")).collect(),
    ))
}

/// The number after the first `GPU` in a label or a message.
fn gpu_in(text: &str) -> Option<u32> {
    let number = |after: &str| {
        after
            .trim_start()
            .split(|letter: char| !letter.is_ascii_digit())
            .next()?
            .parse()
            .ok()
    };
    let mut named = text.split("GPU").skip(1).filter_map(number);
    // Of a message that names two, nothing says which is at fault.
    named
        .next()
        .filter(|first| named.all(|other| other == *first))
}

/// `entries` are those of one test.
fn results(entries: &[Entry]) -> Vec<TestResult> {
    let test = &entries[0];
    let result = |gpu, status, errors| TestResult {
        test: test.label.clone(),
        is_hardware: test.category != "deployment",
        gpu,
        status,
        errors,
    };
    let (messages, outcomes): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| is_message(&entry.label));
    let mut results = Vec::new();
    for entry in outcomes {
        let (status, gpus) = outcome(&entry.value).unwrap_or((Status::Unreadable, Vec::new()));
        if gpus.is_empty() {
            results.push(result(None, status, Vec::new()));
        }
        results.extend(
            gpus.into_iter()
                .map(|gpu| result(Some(gpu), status, Vec::new())),
        );
    }
    let statuses = BTreeMap::from_iter(results.iter().map(|result| (result.gpu, result.status)));
    // Version 4 has a row for each GPU, so its row for the whole test must not pass one that was skipped.
    if statuses.len() > 1 && statuses.get(&None) == Some(&Status::Pass) {
        results.retain(|result| result.gpu.is_some());
    }
    let mut explained = BTreeSet::new();
    let mut with_errors = Vec::new();
    for entry in messages
        .into_iter()
        .filter(|entry| !entry.label.starts_with("Info"))
    {
        let gpu = gpu_in(&entry.label).or_else(|| gpu_in(&entry.value));
        let status = statuses
            .get(&gpu)
            .or(statuses.get(&None))
            .copied()
            .unwrap_or(Status::Fail);
        let error = TestError {
            id: messages::id(&entry.value),
            message: entry.value.clone(),
        };
        with_errors.push(result(gpu, status, vec![error]));
        explained.insert(gpu);
    }
    // The result for all the GPUs only sums up those of each, or of the messages.
    let has_parts = |status| {
        with_errors
            .iter()
            .chain(&results)
            .any(|part| part.gpu.is_some() && part.status == status)
    };
    if statuses
        .get(&None)
        .is_some_and(|status| *status != Status::Pass && has_parts(*status))
    {
        explained.insert(None);
    }
    results.retain(|result| result.status == Status::Pass || !explained.contains(&result.gpu));
    results.extend(with_errors);
    results
}
