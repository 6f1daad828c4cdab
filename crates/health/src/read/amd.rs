//! The JSON of amd-smi (`list`, `static`, `metric`) and of rocm-smi.

use serde_json::Value;
use wattchdog_text::number;

use super::json::{self, items};
use crate::{Card, Evidence, GpuUuid, PciAddress, Phase, Readings, RuleId, Serial};

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    if !["\"gpu\"", "\"gpu_data\"", "\"card0\""]
        .iter()
        .any(|key| text.contains(key))
    {
        return false;
    }
    let ((documents, has_failed), before) = (json::documents(text), evidence.cards.len());
    let mut found = false;
    for document in &documents {
        let gpus = items(document.get("gpu_data").unwrap_or(document))
            .chain([document])
            .filter(|gpu| gpu["gpu"].is_u64());
        for gpu in gpus {
            found |= amd_smi(gpu, evidence).is_some();
        }
        let cards = document.as_object().into_iter().flatten();
        let mut cards = Vec::from_iter(cards.filter_map(|(name, card)| {
            Some((name.strip_prefix("card")?.parse::<u32>().ok()?, card))
        }));
        cards.sort_by_key(|card| card.0);
        for (index, card) in cards {
            found |= rocm_smi(index, card, evidence).is_some();
        }
    }
    if has_failed {
        evidence.note(RuleId::ReportCut, None, "the JSON is not whole");
    }
    evidence.has_card_list |= evidence.cards.len() > before;
    found || has_failed
}

fn known(value: &Value) -> Option<String> {
    json::text(value).filter(|text| !number::is_missing(text))
}

fn add(card: Card, evidence: &mut Evidence) -> Option<usize> {
    evidence
        .phases
        .extend((card.uuid.is_some() || card.serial.is_some()).then_some(Phase::Identity));
    evidence.card(Card {
        is_listed: true,
        ..card
    })
}

/// A number, which amd-smi gives bare or with its unit.
fn figure(value: &Value) -> Option<f64> {
    value.get("value").unwrap_or(value).as_f64()
}

fn amd_smi_card(gpu: &Value) -> Card {
    let temperature = &gpu["temperature"];
    Card {
        uuid: known(&gpu["uuid"]).as_deref().and_then(GpuUuid::parse),
        serial: known(&gpu["board"]["product_serial"])
            .as_deref()
            .and_then(Serial::parse),
        model: known(&gpu["asic"]["market_name"]),
        pci: known(&gpu["bdf"])
            .or(known(&gpu["bus"]["bdf"]))
            .as_deref()
            .and_then(PciAddress::find),
        index: gpu["gpu"].as_u64().map(|index| index as u32),
        pcie_width: figure(&gpu["pcie"]["width"]).map(|lanes| lanes as u32),
        readings: Readings {
            memory_mib: figure(&gpu["vram"]["size"]).map(|mib| mib as u64),
            temperature_c: figure(&temperature["edge"]).or(figure(&temperature["hotspot"])),
            power_limit_w: figure(&gpu["limit"]["socket_power"]),
            ecc_corrected: gpu["ecc"]["total_correctable_count"].as_u64(),
            ecc_uncorrected: gpu["ecc"]["total_uncorrectable_count"].as_u64(),
            ..Readings::default()
        },
        ..Card::default()
    }
}

fn amd_smi(gpu: &Value, evidence: &mut Evidence) -> Option<usize> {
    let card = amd_smi_card(gpu);
    let index = card.index?;
    // A card's further partitions follow it in `list`, and are slices of it. Only `list` says which they are.
    if gpu["partition_id"]
        .as_u64()
        .is_some_and(|partition| partition > 0)
    {
        let before = index.checked_sub(1)?;
        let first = evidence
            .cards
            .iter()
            .position(|card| card.index == Some(before));
        evidence
            .partitions
            .insert(index, evidence.partitions.get(&before).copied().or(first)?);
    }
    let at = match evidence.partitions.get(&index) {
        Some(at) => *at,
        None => add(card, evidence)?,
    };
    if let Some(version) = known(&gpu["driver"]["version"]) {
        evidence.driver = Some(version);
    }
    for (name, value) in gpu["ecc"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| name.contains("uncorrectable") || name.contains("deferred"))
    {
        let Some(count) = known(value) else { continue };
        match count.parse::<u64>() {
            Ok(0) => {}
            Ok(_) => evidence.note(
                RuleId::AmdUncorrectable,
                Some(at),
                &format!("{name}: {count}"),
            ),
            Err(_) => evidence.note(RuleId::ReportMangled, Some(at), &format!("{name}: {count}")),
        }
        evidence.cards[at].is_examined = true;
        evidence.phases.insert(Phase::Hardware);
    }
    Some(at)
}

fn rocm_smi(index: u32, fields: &Value, evidence: &mut Evidence) -> Option<usize> {
    let get = |wanted: &str| {
        known(
            fields
                .as_object()?
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(wanted))?
                .1,
        )
    };
    let card = Card {
        uuid: get("Unique ID").as_deref().and_then(GpuUuid::parse),
        serial: get("Serial Number").as_deref().and_then(Serial::parse),
        model: get("Card series"),
        pci: get("PCI Bus").as_deref().and_then(PciAddress::find),
        index: Some(index),
        ..Card::default()
    };
    add(card, evidence)
}
