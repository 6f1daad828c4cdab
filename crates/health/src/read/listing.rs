//! nvidia-smi's single lines: `-L`, `nvlink --status`, and its errors, which may stand among any output.

use super::fields;
use crate::{Card, Evidence, PciAddress, RuleId};

/// The first that a line holds decides.
const FAILURES: [(&str, RuleId); 16] = [
    ("unable to determine the device handle", RuleId::GpuLost),
    ("no devices were found", RuleId::GpuLost),
    ("no devices found.", RuleId::GpuLost),
    (
        "couldn't communicate with the nvidia driver",
        RuleId::DriverMissing,
    ),
    (
        "couldn't communicate with nvidia driver",
        RuleId::DriverMissing,
    ),
    ("couldn't find libnvidia-ml", RuleId::DriverMissing),
    ("nvml: driver not loaded", RuleId::DriverMissing),
    ("nvidia-smi: command not found", RuleId::DriverMissing),
    ("nvidia-smi: not found", RuleId::DriverMissing),
    ("driver/library version mismatch", RuleId::DriverMismatch),
    ("nvml: insufficient permissions", RuleId::DriverPermission),
    (
        "gpu access blocked by the operating system",
        RuleId::DriverPermission,
    ),
    ("inforom is corrupted", RuleId::GpuNeedsAPerson),
    ("external power cables", RuleId::GpuNeedsAPerson),
    ("failed to initialize nvml", RuleId::DriverError),
    ("is not a valid field to query", RuleId::DriverError),
];

pub fn failure(line: &str) -> Option<RuleId> {
    let line = line.to_lowercase().replace('’', "'");
    FAILURES
        .iter()
        .find(|failure| line.contains(failure.0))
        .map(|failure| failure.1.clone())
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let (mut found, mut last) = (false, None);
    // For each card: the links that are up, and those that are down.
    let mut links = std::collections::BTreeMap::<usize, [u32; 2]>::new();
    for line in text.lines().map(str::trim) {
        let listed = line
            .strip_prefix("GPU ")
            .and_then(|rest| rest.split_once(": "))
            .filter(|(index, _)| index.parse::<u16>().is_ok());
        if let Some(rule) = failure(line) {
            let card = PciAddress::find(line).and_then(|pci| {
                evidence.card(Card {
                    pci: Some(pci),
                    ..Card::default()
                })
            });
            evidence.note(rule, card, line);
        } else if let Some((index, rest)) = listed {
            match rest
                .strip_suffix(')')
                .and_then(|rest| rest.split_once(" (UUID: "))
            {
                Some((name, uuid)) => {
                    let named = [("index", index), ("name", name), ("uuid", uuid)]
                        .map(|(name, value)| (name.into(), value.into()));
                    (last, evidence.has_card_list) = (
                        fields::judge(&named.into(), Card::default(), evidence),
                        true,
                    );
                }
                None if last.is_some() || rest.contains("(UUID") => {
                    evidence.note(RuleId::ReportCut, None, line)
                }
                None => continue,
            }
        } else if let Some(card) = last.filter(|_| {
            line.starts_with("Link ") && (line.ends_with("GB/s") || line.ends_with("<inactive>"))
        }) {
            links.entry(card).or_default()[usize::from(line.ends_with('>'))] += 1;
        } else if let Some(card) = last.filter(|_| line.contains("all links are inActive")) {
            links.entry(card).or_default();
        } else {
            continue;
        }
        found = true;
    }
    // A card without a bridge has all its links down, and a pair with one bridge has most of them down.
    let most = links.values().map(|[up, _]| *up).max().unwrap_or(0);
    for (card, [up, _]) in links {
        evidence.cards[card].active_nvlinks = Some(up);
        // An SXM card of 18 links has no bridge to lack, and keeps its links under MIG.
        let is_sxm = |model: &str| most >= 18 && !model.contains("PCIe") && !model.contains("NVL");
        if up < most && (up > 0 || evidence.cards[card].model.as_deref().is_some_and(is_sxm)) {
            evidence.note(
                RuleId::NvlinkDown,
                Some(card),
                &format!("{up} links are active, and {most} on another card"),
            );
        }
    }
    found
}
