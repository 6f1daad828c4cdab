//! `nvidia-smi -q`, whose indentation gives its fields their paths.

use super::fields::{self, Fields};
use super::leading_number;
use crate::{Card, Evidence, PciAddress, RuleId};

const DEEPEST: usize = 8;
/// Every whole report has these, the first near its start and the last near its end.
const LANDMARKS: [&str; 5] = [
    "Product Name",
    "GPU UUID",
    "FB Memory Usage",
    "ECC Errors",
    "Processes",
];

struct Section {
    pci: PciAddress,
    fields: Fields,
    /// Its last line is a heading with nothing under it.
    ends_open: bool,
    is_spliced: bool,
    headings: Vec<String>,
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn section(pci: PciAddress, lines: &[&str]) -> Section {
    let mut section = Section {
        pci,
        fields: Vec::new(),
        ends_open: false,
        is_spliced: lines.iter().any(|line| super::is_elision(line)),
        headings: Vec::new(),
    };
    let mut path: Vec<(usize, &str)> = Vec::new();
    for line in lines {
        let (name, value) = line
            .split_once(':')
            .map_or((line.trim(), None), |(name, value)| {
                (name.trim(), Some(value.trim()))
            });
        path.retain(|outer| outer.0 < indent(line));
        path.truncate(DEEPEST);
        path.push((indent(line), name));
        section
            .headings
            .extend((path.len() == 1).then(|| name.to_lowercase()));
        section.fields.extend(value.map(|value| {
            (
                Vec::from_iter(path.iter().map(|step| step.1)).join(" / "),
                value.to_owned(),
            )
        }));
        section.ends_open = value.is_none_or(str::is_empty);
    }
    section
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let lines = Vec::from_iter(text.lines().filter(|line| !line.trim().is_empty()));
    let (mut sections, mut attached, mut at) = (Vec::new(), None, 0);
    while let Some(line) = lines.get(at) {
        at += 1;
        if let Some(count) = line
            .trim()
            .strip_prefix("Attached GPUs")
            .and_then(|rest| leading_number(rest.split_once(':')?.1))
        {
            attached = Some(attached.unwrap_or(0.0) + count);
        }
        if let Some((name, version)) = line.split_once(':')
            && ["Driver Version", "KMD Version"].contains(&name.trim())
            && fields::is_version(version.trim())
        {
            evidence.driver = Some(version.trim().into());
        }
        if let Some(pci) = line
            .trim()
            .strip_prefix("GPU ")
            .filter(|rest| !rest.contains(' '))
            .and_then(PciAddress::find)
        {
            let length = lines[at..]
                .iter()
                .take_while(|next| indent(next) > indent(line))
                .count();
            sections.push(section(pci, &lines[at..at + length]));
            at += length;
        }
    }
    if sections.is_empty() && !text.contains("NVSMI LOG") {
        return false;
    }
    let (mut cards, mut ends_whole) = (Vec::new(), false);
    let longest = sections
        .iter()
        .map(|section| section.headings.len())
        .max()
        .unwrap_or(0);
    for (
        index,
        Section {
            pci,
            fields,
            ends_open,
            is_spliced,
            headings,
        },
    ) in sections.iter().enumerate()
    {
        let index = Some(index as u32).filter(|_| attached == Some(sections.len() as f64));
        let card = fields::judge(
            fields,
            Card {
                pci: Some(*pci),
                index,
                ..Card::default()
            },
            evidence,
        );
        let lacks = |name: &&&str| !headings.contains(&name.to_lowercase());
        // With -d it has only the sections that were asked for, but the same for each GPU.
        let why = match LANDMARKS.iter().find(lacks) {
            Some(name) if *name != LANDMARKS[0] => {
                Some(format!("the report of {pci} has no {name}"))
            }
            Some(_) if headings.len() < longest || fields.is_empty() => {
                Some(format!("the report of {pci} is too short"))
            }
            _ => ends_open.then(|| format!("the report of {pci} ends in mid-line")),
        };
        card.inspect(|card| fields::check_whole(fields, *card, *is_spliced, evidence));
        cards.extend(card);
        ends_whole = why.is_none();
        why.inspect(|why| evidence.note(RuleId::ReportCut, card, why));
    }
    if attached.is_none() {
        evidence.note(
            RuleId::ReportCut,
            None,
            "there is no line with Attached GPUs",
        );
    }
    if ends_whole {
        fields::check_gaps(attached, &cards, evidence);
    }
    fields::check_count(attached, sections.len(), evidence);
    true
}
