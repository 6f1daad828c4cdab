//! Recognises tools' output by its content. Every reader sees all of the text and takes what is its
//! own, so a support ticket may hold several, with prose between.

mod amd;
mod dcgm;
mod fields;
mod host;
mod json;
mod kernel;
mod listing;
mod nccl;
mod ports;
mod query;
mod report;
mod xml;

use wattchdog_text::display::without_colours;

use crate::Case;

/// Notes what it finds, and says whether it found its tool's output.
type Reader = fn(&str, &mut Case) -> bool;

/// Those that name cards fully come first.
const READERS: [(&str, Reader); 10] = [
    ("nvidia-smi -q -x", xml::read),
    ("nvidia-smi -q", report::read),
    ("nvidia-smi --query-gpu", query::read),
    ("nvidia-smi", listing::read),
    ("amd-smi or rocm-smi", amd::read),
    ("dcgmi diag", dcgm::read),
    ("kernel log", kernel::read),
    ("host", host::read),
    ("ibstat", ports::read),
    ("nccl-tests", nccl::read),
];

/// Returns the kinds of output that the text holds, which may be none.
pub fn known(text: &str, case: &mut Case) -> Vec<&'static str> {
    let mut clean = String::with_capacity(text.len());
    for line in text.split("\r\n").flat_map(|part| part.split(['\r', '\n'])) {
        let mut line = line;
        // As an email quotes it.
        while let Some(rest) = line.strip_prefix("> ").or(line.strip_prefix('>')) {
            line = rest;
        }
        clean += &without_colours(line).replace('\u{a0}', " ");
        clean.push('\n');
    }
    let kinds = Vec::from_iter(READERS.iter().filter(|(_, read)| read(&clean, case)).map(|reader| reader.0));
    let is_elision = |line: &&str| {
        let line =
            line.trim().trim_matches(['-', '[', ']', '<', '>', '(', ')', '.', '…', ' ']).to_lowercase();
        ["output truncated", "truncated", "snip"].contains(&&*line)
    };
    if let Some(line) = clean.lines().find(is_elision).filter(|_| !kinds.is_empty()) {
        case.note("report.cut", None, line);
    }
    kinds
}

/// As [`known`], where text of no known kind is itself a finding about `name`.
pub fn all(name: &str, text: &str, case: &mut Case) -> Vec<&'static str> {
    let kinds = known(text, case);
    match text.lines().find(|line| !line.trim().is_empty()) {
        _ if !kinds.is_empty() => {}
        Some(first) => case.note("report.unknown", None, &format!("{name} begins: {first}")),
        None => case.note("report.empty", None, name),
    }
    kinds
}

/// Letters and digits alone, in lower case, so that `Row Remap` and `row_remap` are one name.
fn squash(name: &str) -> String {
    name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
}

/// The number that a value like `16x` or `81559 MiB` begins with.
fn leading_number(value: &str) -> Option<f64> {
    let value = value.trim();
    value[..value.find(|own: char| !own.is_ascii_digit() && own != '.').unwrap_or(value.len())].parse().ok()
}
