//! Recognises tools' output by its content. Every reader sees all of the text and takes what is its
//! own, so a support ticket may hold several, with prose between.

mod amd;
mod bug_report;
mod burn;
mod dcgm;
mod fields;
mod figures;
mod gpu_burn;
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

use std::collections::BTreeSet;

use strum::{IntoStaticStr, VariantArray};
use wattchdog_text::display::without_colours;

use crate::{Evidence, Phase, RuleId};

pub use host::KERNEL_LOG_UNREAD;
pub use pci::WITHHELD;
pub use ports::NO_PORTS;

/// Whoever cuts a tool's output short puts this there, so that it cannot pass for whole.
pub const CUT: &str = "\n[truncated]\n";

/// A kind of output that has a reader. Those that name cards fully come first.
#[derive(Clone, Copy, Debug, PartialEq, IntoStaticStr, VariantArray)]
#[strum(const_into_str)]
pub enum Format {
    #[strum(serialize = "nvidia-smi -q -x")]
    NvidiaXml,
    #[strum(serialize = "nvidia-smi -q")]
    NvidiaReport,
    #[strum(serialize = "nvidia-smi --query-gpu")]
    NvidiaQuery,
    #[strum(serialize = "nvidia-smi")]
    NvidiaListing,
    #[strum(serialize = "nvidia-smi's table")]
    NvidiaTable,
    #[strum(serialize = "amd-smi or rocm-smi")]
    AmdSmi,
    #[strum(serialize = "lspci")]
    Lspci,
    #[strum(serialize = "dcgmi diag")]
    Dcgm,
    #[strum(serialize = "gpu-burn")]
    GpuBurn,
    #[strum(serialize = "wattchdog burn")]
    Burn,
    #[strum(serialize = "kernel log")]
    KernelLog,
    #[strum(serialize = "host")]
    Host,
    #[strum(serialize = "ibstat")]
    Ibstat,
    #[strum(serialize = "nccl-tests")]
    NcclTests,
}

impl Format {
    /// Notes what it finds, and says whether `text` holds this format.
    fn read(self, text: &str, evidence: &mut Evidence) -> bool {
        match self {
            Self::NvidiaXml => xml::read(text, evidence),
            Self::NvidiaReport => report::read(text, evidence),
            Self::NvidiaQuery => query::read(text, evidence),
            Self::NvidiaListing => listing::read(&gpu_burn::without_results(text), evidence),
            Self::NvidiaTable => table::read(text, evidence),
            Self::AmdSmi => amd::read(text, evidence),
            Self::Lspci => pci::read(text, evidence),
            Self::Dcgm => dcgm::read(text, evidence),
            Self::GpuBurn => gpu_burn::read(text, evidence),
            Self::Burn => burn::read(text, evidence),
            Self::KernelLog => kernel::read(text, evidence),
            Self::Host => host::read(text, evidence),
            Self::Ibstat => ports::read(text, evidence),
            Self::NcclTests => nccl::read(text, evidence),
        }
    }

    /// Whether it speaks of every card. A kernel log names only those that it has errors for.
    pub fn covers_every_card(self) -> bool {
        use Format::*;
        matches!(
            self,
            NvidiaXml
                | NvidiaReport
                | NvidiaQuery
                | NvidiaListing
                | NvidiaTable
                | AmdSmi
                | Dcgm
                | Burn
        )
    }
}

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

/// For each text, the formats that it holds, which may be none.
pub fn known(texts: &[&str], evidence: &mut Evidence) -> Vec<Vec<Format>> {
    as_formats(Format::VARIANTS, texts, evidence)
}

/// As [`known`], with only these readers. Each goes through all the texts in turn, so their order decides nothing.
pub(crate) fn as_formats(
    formats: &[Format],
    texts: &[&str],
    evidence: &mut Evidence,
) -> Vec<Vec<Format>> {
    let texts = Vec::from_iter(texts.iter().map(|text| clean(text)));
    let mut kinds = vec![Vec::new(); texts.len()];
    let others = Vec::from_iter(texts.iter().map(|text| burn::without_results(text)));
    for format in formats {
        let texts = if *format == Format::Burn {
            &texts
        } else {
            &others
        };
        for (text, kinds) in texts.iter().zip(&mut kinds) {
            if format.read(text, evidence) {
                kinds.push(*format);
            }
        }
    }
    for (text, _) in texts
        .iter()
        .zip(&kinds)
        .filter(|(_, kinds)| !kinds.is_empty())
    {
        if is_garbled(text) {
            let detail =
                "part of it was saved in another encoding; save each part as a file of its own";
            evidence.note(RuleId::ReportMangled, None, detail);
        }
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
pub fn all(files: &[(&str, &str)], evidence: &mut Evidence) -> Vec<Vec<Format>> {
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
fn not_given(kinds: &[Format], evidence: &Evidence) -> Vec<&'static str> {
    let mut lacking = Vec::new();
    if !evidence.phases.contains(&Phase::Identity) && !evidence.has_card_list {
        lacking.push("the GPUs' state");
    }
    if !kinds.contains(&Format::KernelLog) {
        lacking.push("the kernel log");
    }
    lacking
}

/// Whether a stretch of `text` is in no language: each of its characters stands for two of ASCII's. A log that was
/// added to a UTF-16 file reads so, and may hide an error.
fn is_garbled(text: &str) -> bool {
    /// Shorter than any error's line. About one Chinese character in three is such a pair.
    const SHORTEST: usize = 16;
    let is_plain = |byte: u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    let is_pair = |character: char| {
        u16::try_from(character).is_ok_and(|unit| unit.to_le_bytes().into_iter().all(is_plain))
    };
    // The lines of a table that is drawn with box characters are pairs too, but of few kinds.
    let is_varied = |stretch: &str| BTreeSet::from_iter(stretch.chars()).len() >= SHORTEST;
    !text.is_ascii() && text.split(|character| !is_pair(character)).any(is_varied)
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
