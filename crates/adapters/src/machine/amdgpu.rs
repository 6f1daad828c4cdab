//! AMD's cards, from the files that amdgpu keeps in sysfs, written as the JSON of amd-smi. AMD's GPU
//! operator installs the driver on the host, and amd-smi only in pods.

use std::path::Path;

use serde_json::{Value, json};
use wattchdog_health::{Card, GpuUuid, PciAddress};

use super::pci::{PciGpu, Vendor};
use super::{Machine, children, name, text};

const BYTES_IN_A_MIB: u64 = 1 << 20;
/// hwmon gives millidegrees and microwatts.
const MILLI: u64 = 1000;
const MICRO: u64 = 1_000_000;

/// How a `ras` file labels each count, and amd-smi's name for the sum of that count over all blocks.
const ERROR_COUNTS: [(&str, &str); 3] = [
    ("ce:", "total_correctable_count"),
    ("ue:", "total_uncorrectable_count"),
    ("de:", "total_deferred_count"),
];

fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

impl Machine {
    /// A CPU's own graphics has neither an id nor error counts. Beside an NVIDIA card there are none, so
    /// that a machine whose NVIDIA driver is not up yet is not judged by its display adapter.
    fn amd_cards(&self) -> Vec<PciGpu> {
        let mut gpus = self.pci_gpus();
        if gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia) {
            return Vec::new();
        }
        let has = |gpu: &PciGpu, file: &str| gpu.folder.join(file).exists();
        gpus.retain(|gpu| gpu.has_driver("amdgpu") && (has(gpu, "unique_id") || has(gpu, "ras")));
        gpus
    }

    /// `None` if amdgpu drives no card yet. The driver has these values at hand, and asks no card for them.
    pub fn amd_identity(&self) -> Option<String> {
        // The driver takes the cards one by one as it loads, and a part of them must not pass for all.
        if text(self.0.join("sys/module/amdgpu/initstate")).as_deref() == Some("coming") {
            return None;
        }
        let cards = self.amd_cards();
        let identity = |(index, gpu): (usize, &PciGpu)| {
            let unique_id =
                text(gpu.folder.join("unique_id")).and_then(|id| u64::from_str_radix(&id, 16).ok());
            json!({
                "gpu": index,
                "bdf": gpu.address(),
                "uuid": unique_id.and_then(|id| GpuUuid::of_amd(id, gpu.device_id)),
                "asic": { "market_name": text(gpu.folder.join("product_name")) },
                "board": { "product_serial": text(gpu.folder.join("serial_number")) },
            })
        };
        let list = Value::from_iter(cards.iter().enumerate().map(identity));
        (!cards.is_empty()).then(|| format!("{list}\n"))
    }

    /// The memory, temperature, power limit and link of each of the `listed` cards.
    pub fn amd_readings(&self, listed: &[Card]) -> String {
        let driver = text(self.0.join("sys/module/amdgpu/version"));
        self.for_each_amd_card(listed, |folder| {
            let sensors = children(folder.join("hwmon")).into_iter().next().unwrap_or_else(|| folder.into());
            let degrees = |file: &str| number(sensors.join(file)).map(|value| value / MILLI);
            json!({
                "driver": { "version": driver },
                "vram": { "size": number(folder.join("mem_info_vram_total")).map(|bytes| bytes / BYTES_IN_A_MIB) },
                "temperature": { "edge": degrees("temp1_input"), "hotspot": degrees("temp2_input") },
                "limit": { "socket_power": number(sensors.join("power1_cap")).map(|value| value / MICRO) },
                "pcie": { "width": number(folder.join("current_link_width")) },
            })
        })
    }

    /// The error counts of each of the `listed` cards.
    pub fn amd_errors(&self, listed: &[Card]) -> String {
        self.for_each_amd_card(
            listed,
            |folder| json!({ "ecc": error_counts(&folder.join("ras")) }),
        )
    }

    /// Empty if none of the listed cards is in sysfs.
    fn for_each_amd_card(&self, listed: &[Card], read: impl Fn(&Path) -> Value) -> String {
        let mut list = Vec::new();
        for gpu in self.amd_cards() {
            let pci = PciAddress::find(&gpu.address());
            let Some(card) = listed.iter().find(|card| card.is_listed && card.pci == pci) else {
                continue;
            };
            let mut fields = read(&gpu.folder);
            fields["gpu"] = card.index.into();
            fields["bdf"] = gpu.address().into();
            list.push(fields);
        }
        if list.is_empty() {
            String::new()
        } else {
            format!("{}\n", Value::from(list))
        }
    }
}

/// Each block of the card has a file, like `umc_err_count` or on newer cards `aca_umc`.
fn error_counts(ras: &Path) -> Value {
    let is_block = |file: &str| file.ends_with("_err_count") || file.starts_with("aca_");
    let mut counts = json!({});
    for block in children(ras).iter().filter(|path| is_block(&name(path))) {
        let content = std::fs::read_to_string(block).unwrap_or_else(|error| error.to_string());
        let count = |label: &str| {
            content
                .lines()
                .find_map(|line| line.strip_prefix(label)?.trim().parse::<u64>().ok())
        };
        if count("ue:").is_none() {
            // During a reset the file holds a sentence. It is passed on, so that it cannot count as zero.
            counts[format!("{}_uncorrectable", name(block))] =
                format!("unreadable: {}", content.trim()).into();
        }
        for (label, total) in ERROR_COUNTS {
            if let Some(count) = count(label) {
                counts[total] = counts[total]
                    .as_u64()
                    .unwrap_or(0)
                    .saturating_add(count)
                    .into();
            }
        }
    }
    counts
}
