//! `nvidia-smi --query-gpu --format=csv`, and `--query-remapped-rows`.

use wattchdog_text::table::for_each_row;

use super::fields::{self, Fields};
use super::{leading_number, squash};
use crate::{Card, Evidence, GpuUuid, PciAddress, RuleId, Serial};

const NAMES: [&str; 9] = [
    "uuid",
    "gpuuuid",
    "serial",
    "gpuserial",
    "pcibusid",
    "gpubusid",
    "gpuname",
    "gpurecoveryaction",
    "driverversion",
];
const FAMILIES: [&str; 5] = [
    "remapped_rows.",
    "ecc.errors.",
    "retired_pages.",
    "clocks_event_reasons.",
    "clocks_throttle_reasons.",
];

/// What nvidia-smi prints in place of a value when the card has failed, and the rule for each.
const FAULT_CELLS: [(&str, RuleId); 2] = [
    ("[GPU requires reset]", RuleId::RecoveryReset),
    ("[GPU is lost]", RuleId::GpuLost),
];

fn cells(line: &str, separator: char) -> Vec<String> {
    let mut row = Vec::new();
    let _ = for_each_row(line.as_bytes(), separator as u8, |_, cells| {
        row.extend(
            cells
                .iter()
                .map(|cell| String::from_utf8_lossy(cell).trim().to_owned()),
        );
        Ok::<_, ()>(())
    });
    row
}

fn separator(line: &str) -> char {
    ['\t', ';', ',']
        .into_iter()
        .max_by_key(|separator| line.matches(*separator).count())
        .unwrap_or(',')
}

fn header(line: &str) -> Option<Vec<String>> {
    let lower = line.to_ascii_lowercase();
    let is_likely = FAMILIES
        .iter()
        .chain(&["uuid", "serial", "bus_id", "recovery_action"])
        .any(|word| lower.contains(word));
    let names = Some(line)
        .filter(|_| is_likely)
        .map(|line| cells(line, separator(line)))?;
    let is_known = |name: &String| {
        NAMES.contains(&&*squash(name))
            || FAMILIES
                .iter()
                .any(|family| name.to_lowercase().starts_with(family))
    };
    let is_name = |name: &String| {
        !name
            .split(" [")
            .next()
            .unwrap_or_default()
            .contains([' ', ':', '=', '<', '{', '"'])
    };
    (names.iter().any(is_known) && names.iter().all(is_name) && !line.contains("GPU-"))
        .then_some(names)
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let (mut lines, mut found) = (text.lines().map(str::trim).peekable(), false);
    while let Some(line) = lines.next() {
        let Some(names) = header(line) else {
            found |= without_header(line, evidence);
            continue;
        };
        let (mut rows, mut attached, mut indexes) = (0, None, Vec::new());
        let is_end = |line: &str| line.starts_with(['`', '$', '#']) || header(line).is_some();
        while let Some(row) = lines.next_if(|row| !is_end(row)) {
            let values = cells(row, separator(line));
            let (is_empty, is_prose) = (
                values.iter().all(String::is_empty),
                values.len() == 1 && GpuUuid::find(row).is_none(),
            );
            if is_empty || super::listing::failure(row).is_some() {
                continue;
            } else if is_prose && row.contains(' ') {
                break;
            }
            rows += 1;
            if values.len() != names.len() {
                evidence.note(
                    RuleId::ReportCut,
                    None,
                    &format!(
                        "this row has {} cells for {} columns: {row}",
                        values.len(),
                        names.len()
                    ),
                );
            } else {
                let fields: Fields = names.iter().cloned().zip(values).collect();
                attached = fields
                    .iter()
                    .find(|field| field.0 == "count")
                    .and_then(|field| leading_number(&field.1));
                indexes.extend(
                    fields::judge(&fields, Card::default(), evidence)
                        .and_then(|card| evidence.cards[card].index),
                );
            }
        }
        if rows > 0 || names.len() > 1 {
            found = true;
            if let Some(pair) = indexes
                .windows(2)
                .find(|pair| pair[1].saturating_sub(pair[0]) > 1)
            {
                evidence.note(
                    RuleId::GpuUnlisted,
                    None,
                    &format!("GPU {} follows GPU {}", pair[1], pair[0]),
                );
            }
            fields::check_count(attached, rows, evidence);
        }
    }
    found
}

/// Without a header, only the identities and the driver's errors can be told from their look.
fn without_header(line: &str, evidence: &mut Evidence) -> bool {
    let fault = FAULT_CELLS.iter().find(|(cell, _)| line.contains(cell));
    if fault.is_none() && GpuUuid::find(line).is_none() {
        return false;
    }
    let values = cells(line, separator(line));
    let listed = identity(&values, evidence);
    let Some((_, rule)) = fault.filter(|(cell, _)| values.iter().any(|value| value == cell)) else {
        return listed.is_some();
    };
    // A number in the row need not be the card's index, so only a UUID or an address names the card.
    let pci = values.iter().find_map(|value| PciAddress::find(value));
    let card = listed.or_else(|| {
        evidence.card(Card {
            pci: Some(pci?),
            ..Card::default()
        })
    });
    evidence.note(rule.clone(), card, line);
    true
}

/// Lists the card whose UUID is one of the values, and returns its place.
fn identity(values: &[String], evidence: &mut Evidence) -> Option<usize> {
    let uuid = values
        .iter()
        .find_map(|value| GpuUuid::parse(value).and(GpuUuid::find(value)))?;
    let serial = values
        .iter()
        .filter(|value| value.len() == 13)
        .find_map(|value| Serial::parse(value));
    let model = values.iter().find(|value| {
        ["NVIDIA", "Tesla", "Quadro", "GeForce", "GRID"]
            .iter()
            .any(|make| value.starts_with(make))
    });
    let named = [
        ("uuid", Some(uuid.as_str())),
        ("serial", serial.as_ref().map(Serial::as_str)),
        ("name", model.map(String::as_str)),
    ];
    let fields = Vec::from_iter(
        named
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?.into()))),
    );
    evidence.has_card_list = true;
    fields::judge(&fields, Card::default(), evidence)
}
