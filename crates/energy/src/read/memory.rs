//! The names under which logs give the memory that is in use on a card. It is kept in MiB.

use super::vocabulary::Words;
use super::{Meaning, Quantity, Scope, metrics};

const BYTE: f64 = 1.0 / (1 << 20) as f64;
/// Known metrics that share a rank are joined into one series, so this is no other's.
const RANK: u8 = metrics::GUESSED - 1;

/// Each exporter's metric, and how many MiB one of its units is.
pub(super) const METRICS: &[(&str, f64)] = &[
    ("DCGM_FI_DEV_FB_USED", 1.0),
    ("DCGM_FI_DEV_FB_USED_BYTES", BYTE),
    ("nvidia_smi_memory_used_bytes", BYTE),
    ("nvidia_smi_memory_used", 1.0),
    ("nvidia_gpu_memory_used_bytes", BYTE),
    ("amd_gpu_used_vram", 1.0),
    ("gpu_used_vram", 1.0),
    ("all_smi_gpu_memory_used_bytes", BYTE),
];
const MEMORY: &[&str] = &["memory", "mem", "vram", "fb"];
/// The only other words that such a name may have. Any more, and it may be the host's memory or a share.
const PLAIN: &[&str] = &["used", "gpu", "card", "total", "nvidia", "smi"];

/// How many MiB a unit is. A few percent make no difference here, so MB is taken for MiB.
pub(super) fn unit(word: &str) -> Option<f64> {
    match &*word.to_lowercase() {
        "b" | "bytes" => Some(BYTE),
        "kb" | "kib" => Some(1.0 / 1024.0),
        "mb" | "mib" => Some(1.0),
        "gb" | "gib" => Some(1024.0),
        _ => None,
    }
}

pub(super) fn meaning(name: &str) -> Option<Meaning> {
    let meaning = |scale, rank, rest| Meaning {
        name: name.into(),
        quantity: Quantity::Memory,
        scale,
        rank,
        scope: Scope::Card,
        rest,
    };
    if let Some((_, scale)) = METRICS
        .iter()
        .find(|metric| metric.0.eq_ignore_ascii_case(name.trim()))
    {
        return Some(meaning(Some(*scale), RANK, String::new()));
    }
    let joined = Words::of(name).joined();
    let words = Vec::from_iter(joined.split(' '));
    let is_number = |word: &str| word.parse::<u16>().is_ok();
    let fits = |word: &&str| {
        MEMORY.contains(word) || PLAIN.contains(word) || unit(word).is_some() || is_number(word)
    };
    let says_so = words.contains(&"used") && words.iter().any(|word| MEMORY.contains(word));
    if !says_so || !words.iter().all(fits) || name.contains('%') {
        return None;
    }
    // In a wide table, `gpu0_mem_used` is of the device `gpu0`.
    let device = name
        .rfind(char::is_numeric)
        .map_or("", |last| &name[..name.ceil_char_boundary(last + 1)]);
    let scale = words.iter().find_map(|word| unit(word));
    Some(meaning(scale, metrics::GUESSED, device.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cards_memory_in_use_is_told_from_other_memory() {
        for (name, scale, device) in [
            ("memory.used [MiB]", 1.0, ""),
            ("mem_used_mb", 1.0, ""),
            ("VRAM Total Used Memory (B)", BYTE, ""),
            ("gpu3_memory_used_gb", 1024.0, "gpu3"),
            ("DCGM_FI_DEV_FB_USED_BYTES", BYTE, ""),
        ] {
            let meaning = meaning(name).unwrap();
            assert_eq!(
                (meaning.scale, &*meaning.rest),
                (Some(scale), device),
                "{name}"
            );
        }
        for name in [
            "memory.total [MiB]",
            "host_memory_used",
            "mem_used [%]",
            "DCGM_FI_DEV_FB_USED_PERCENT",
        ] {
            assert_eq!(meaning(name), None, "{name}");
        }
    }
}
