//! The table that plain `nvidia-smi` prints. Every driver's layout has three cells to a line:
//!
//! ```text
//! |   0  NVIDIA A100-SXM...  On   | 00000000:21:00.0 Off |                    0 |
//! | N/A   31C    P0    58W / 400W |      0MiB / 40960MiB |      0%      Default |
//! ```

use std::collections::BTreeMap;

use super::fields::{self, Fields};
use crate::{Card, Evidence, PciAddress, Phase, RuleId};

/// What the table shows in place of a value that the driver could not read.
const ERROR: &str = "ERR!";
/// What follows a card's name: its persistence mode, or on Windows its driver model.
const MODES: [&str; 7] = ["On", "Off", "N/A", ERROR, "TCC", "WDDM", "MCDM"];

/// The cells between a line's bars. A log's prefix before the first bar is left out.
fn cells(line: &str) -> Vec<&str> {
    let inside = line
        .split_once('|')
        .and_then(|(_, rest)| rest.rsplit_once('|'));
    inside.map_or(Vec::new(), |(inside, _)| {
        inside.split('|').map(str::trim).collect()
    })
}

/// A card's first line.
struct Head<'a> {
    index: u32,
    name: String,
    pci: PciAddress,
    /// The count of volatile uncorrectable errors, or else `Off`, `N/A`, or under MIG `On`.
    ecc: &'a str,
}

impl<'a> Head<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [card, bus, ecc] = cells(line)[..] else {
            return None;
        };
        let words = Vec::from_iter(card.split_whitespace());
        let [index, name @ .., mode] = &words[..] else {
            return None;
        };
        let head = Self {
            index: index.parse().ok()?,
            name: name.join(" "),
            pci: PciAddress::find(bus)?,
            ecc,
        };
        MODES.contains(mode).then_some(head)
    }
}

/// A card's second line.
struct Figures<'a> {
    temperature: &'a str,
    performance_state: &'a str,
    power_limit: &'a str,
    memory_used: &'a str,
    memory_total: &'a str,
    utilization: &'a str,
}

impl<'a> Figures<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let [sensors, memory, work] = cells(line)[..] else {
            return None;
        };
        let [_fan, temperature, performance_state, _, .., power_limit] =
            Vec::from_iter(sensors.split_whitespace())[..]
        else {
            return None;
        };
        let (memory_used, memory_total) = memory.split_once('/').unwrap_or_default();
        let utilization = work.split_whitespace().next()?;
        Some(Self {
            temperature,
            performance_state,
            power_limit,
            memory_used,
            memory_total,
            utilization,
        })
    }
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let mut lines = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .peekable();
    let mut has_banner = false;
    // The place in the evidence of each index.
    let mut cards = BTreeMap::new();
    let mut unclosed = None;
    while let Some(line) = lines.next() {
        if line.contains("| NVIDIA-SMI") {
            has_banner = true;
            if let Some(version) = driver_version(line) {
                evidence.driver = Some(version.into());
            }
        } else if let Some(head) = Head::parse(line) {
            let second =
                lines.next_if(|line| Figures::parse(line).is_some() && Head::parse(line).is_none());
            if let Some(at) = card(&head, line, second, evidence) {
                cards.insert(head.index, at);
            }
            unclosed = Some(line);
        } else if line.contains("+---") {
            unclosed = None;
        } else if let Some((index, errors)) = mig_device(line) {
            if let Some(at) = cards.get(&index).filter(|_| errors > 0) {
                evidence.note(RuleId::EccVolatile, Some(*at), line);
            }
        } else if has_banner && is_damaged_head(line) {
            evidence.note(RuleId::ReportCut, None, line);
        }
    }
    if !has_banner && cards.is_empty() {
        return false;
    }
    if let Some(line) = unclosed {
        evidence.note(
            RuleId::ReportCut,
            None,
            &format!("the table ends in this card: {line}"),
        );
    }
    let highest = cards
        .last_key_value()
        .map(|(index, _)| f64::from(*index) + 1.0);
    fields::check_count(highest, cards.len(), evidence);
    true
}

/// A card's first line that a mail program has wrapped, or that has lost a part. Its address is followed
/// by whether a display is active.
fn is_damaged_head(line: &str) -> bool {
    let has_bus_cell = [".0 On", ".0 Off", ".0 N/A"]
        .iter()
        .any(|end| line.contains(end));
    line.contains('|') && has_bus_cell && PciAddress::find(line).is_some()
}

fn driver_version(banner: &str) -> Option<&str> {
    let (_, rest) = banner
        .split_once("Driver Version:")
        .or(banner.split_once("KMD Version:"))?;
    rest.split_whitespace()
        .next()
        .filter(|version| fields::is_version(version))
}

/// From a line of the table of MIG devices: the card's index, and the slice's uncorrectable errors.
fn mig_device(line: &str) -> Option<(u32, u64)> {
    let [ids, memory, counts, _engines] = cells(line)[..] else {
        return None;
    };
    let [_multiprocessors, errors] = Vec::from_iter(counts.split_whitespace())[..] else {
        return None;
    };
    let index = ids.split_whitespace().next()?.parse().ok()?;
    memory
        .contains("MiB")
        .then_some((index, errors.parse().ok()?))
}

fn card(head: &Head, first: &str, second: Option<&str>, evidence: &mut Evidence) -> Option<usize> {
    let figures = second.and_then(Figures::parse);
    let mut named = vec![("name", &*head.name)];
    match head.ecc {
        "Off" => named.push(("ecc.mode.current", "Disabled")),
        "On" | ERROR => {}
        count => named.push(("ECC errors, volatile, uncorrectable", count)),
    }
    if let Some(figures) = &figures {
        named.extend([
            ("temperature.gpu", figures.temperature),
            ("power.limit", figures.power_limit),
            ("memory.used", figures.memory_used),
            ("memory.total", figures.memory_total),
            ("utilization.gpu", figures.utilization),
        ]);
    }
    let fields = Fields::from_iter(
        named
            .into_iter()
            .map(|(name, value)| (name.into(), value.into())),
    );
    let known = Card {
        pci: Some(head.pci),
        index: Some(head.index),
        ..Card::default()
    };
    let has_fuller_report = evidence
        .cards
        .iter()
        .any(|card| card.pci == known.pci && card.is_examined);
    let at = fields::judge(&fields, known, evidence)?;
    let (Some(figures), Some(second)) = (figures, second) else {
        evidence.note(
            RuleId::ReportCut,
            Some(at),
            &format!("this card has no line of figures: {first}"),
        );
        return Some(at);
    };

    // The table has no recovery action, but a card that needs a reset shows errors in all of these.
    // An error for the fan or the power alone is a sensor's, and may pass.
    let both = Vec::from_iter(first.split_whitespace().chain(second.split_whitespace())).join(" ");
    if [
        &*head.name,
        head.ecc,
        figures.temperature,
        figures.performance_state,
    ]
    .contains(&ERROR)
    {
        evidence.note(RuleId::GpuUnresponsive, Some(at), &both);
    } else if both.contains(ERROR) {
        evidence.note(RuleId::GpuFieldError, Some(at), &both);
    }
    if !has_fuller_report {
        evidence.note(
            RuleId::TablePartial,
            Some(at),
            "only the summary table was given",
        );
    }
    evidence.cards[at].is_examined = true;
    evidence.phases.insert(Phase::Hardware);
    Some(at)
}
