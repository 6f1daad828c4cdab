//! Recognises tools' output by its content. Every reader sees all of the text and takes what is its
//! own, so a support ticket may hold several, with prose between.

mod amd;
mod bug_report;
mod burn;
mod dcgm;
mod fields;
mod figures;
mod host;
mod json;
pub mod kernel;
mod listing;
mod nccl;
mod pci;
mod ports;
mod query;
mod report;
mod table;
mod xml;

use wattchdog_text::display::without_colours;

use crate::{Evidence, Phase, RuleId};

pub use host::KERNEL_LOG_UNREAD;
pub use pci::WITHHELD;
pub use ports::NO_PORTS;

/// Whoever cuts a tool's output short puts this there, so that it cannot pass for whole.
pub const CUT: &str = "\n[truncated]\n";

const KERNEL_LOG: &str = "kernel log";

/// Notes what it finds, and says whether it found its tool's output.
type Reader = fn(&str, &mut Evidence) -> bool;

/// Those that name cards fully come first.
const READERS: &[(&str, Reader)] = &[
    ("nvidia-smi -q -x", xml::read),
    ("nvidia-smi -q", report::read),
    ("nvidia-smi --query-gpu", query::read),
    ("nvidia-smi", |text, evidence| {
        listing::read(&burn::without_results(text), evidence)
    }),
    ("nvidia-smi's table", table::read),
    ("amd-smi or rocm-smi", amd::read),
    ("lspci", pci::read),
    ("dcgmi diag", dcgm::read),
    ("gpu-burn", burn::read),
    (KERNEL_LOG, kernel::read),
    ("host", host::read),
    ("ibstat", ports::read),
    ("nccl-tests", nccl::read),
];

fn clean(text: &str) -> String {
    let mut clean = String::with_capacity(text.len());
    for mut line in text.split("\r\n").flat_map(|part| part.split(['\r', '\n'])) {
        // As an email quotes it.
        while let Some(rest) = line.strip_prefix("> ").or(line.strip_prefix('>')) {
            line = rest;
        }
        clean += &without_colours(line).replace('\u{a0}', " ");
        clean.push('\n');
    }
    bug_report::relevant_parts(&clean).unwrap_or(clean)
}

/// For each text, the kinds of output that it holds, which may be none. Each reader goes through all
/// the texts in turn, so their order decides nothing.
pub fn known(texts: &[&str], evidence: &mut Evidence) -> Vec<Vec<&'static str>> {
    let (texts, mut kinds) = (
        Vec::from_iter(texts.iter().map(|text| clean(text))),
        vec![Vec::new(); texts.len()],
    );
    for &(kind, read) in READERS {
        texts
            .iter()
            .zip(&mut kinds)
            .for_each(|(text, kinds)| kinds.extend(read(text, evidence).then_some(kind)));
    }
    for (text, _) in texts
        .iter()
        .zip(&kinds)
        .filter(|(_, kinds)| !kinds.is_empty())
    {
        text.lines()
            .find(|line| is_elision(line))
            .inspect(|line| evidence.note(RuleId::ReportCut, None, line));
        let is_flag = |line: &&str| {
            line.ends_with("Yes")
                && ["remappingfailureoccurredyes", "sramthresholdexceededyes"]
                    .contains(&&*squash(line))
        };
        let is_placed = [
            RuleId::RemapFailure,
            RuleId::SramThreshold,
            RuleId::ReportDoubtful,
        ]
        .iter()
        .any(|rule| evidence.has(rule));
        text.lines()
            .map(str::trim)
            .find(is_flag)
            .filter(|_| !is_placed)
            .inspect(|line| evidence.note(RuleId::ReportDoubtful, None, line));
    }
    kinds
}

/// As [`known`], for files with their names. One of no known kind is itself a finding.
pub fn all(files: &[(&str, &str)], evidence: &mut Evidence) -> Vec<Vec<&'static str>> {
    let kinds = known(&Vec::from_iter(files.iter().map(|file| file.1)), evidence);
    for ((name, text), _) in files
        .iter()
        .zip(&kinds)
        .filter(|(_, kinds)| kinds.is_empty())
    {
        match text.lines().find(|line| !line.trim().is_empty()) {
            Some(first) => evidence.note(
                RuleId::ReportUnknown,
                None,
                &format!("{name} begins: {first}"),
            ),
            None => evidence.note(RuleId::ReportEmpty, None, name),
        }
    }
    if !files.is_empty() {
        evidence.not_given = not_given(&kinds.concat(), evidence);
    }
    kinds
}

/// A verdict on saved output must not seem to cover what nobody saved.
fn not_given(kinds: &[&str], evidence: &Evidence) -> Vec<&'static str> {
    let mut lacking = Vec::new();
    if !evidence.phases.contains(&Phase::Identity) && !evidence.has_card_list {
        lacking.push("the GPUs' state");
    }
    if !kinds.contains(&KERNEL_LOG) {
        lacking.push("the kernel log");
    }
    lacking
}

/// A mark that someone, or something, has left a part out.
fn is_elision(line: &str) -> bool {
    let line = line.trim();
    let words = line.trim_matches(['-', '[', ']', '<', '>', '(', ')', '.', '…', ' ']);
    words.is_empty() && (line.contains("...") || line.contains('…'))
        || ["output truncated", "truncated", "snip"]
            .iter()
            .any(|mark| words.eq_ignore_ascii_case(mark))
}

/// Letters and digits alone, in lower case, so that `Row Remap` and `row_remap` are one name.
fn squash(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_alphanumeric)
        .map(|letter| letter.to_ascii_lowercase())
        .collect()
}

/// The number that a value like `16x` or `81559 MiB` begins with.
fn leading_number(value: &str) -> Option<f64> {
    let value = value.trim();
    value[..value
        .find(|character: char| !character.is_ascii_digit() && character != '.')
        .unwrap_or(value.len())]
        .parse()
        .ok()
}
