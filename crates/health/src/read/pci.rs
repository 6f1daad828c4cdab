//! `lspci`, with any of `-D`, `-n`, `-nn`, `-k` and `-v`.

use std::collections::BTreeSet;

use crate::bus::{Binding, Bus, Device};
use crate::{Evidence, PciAddress};

/// A live reading of the bus ends with this and a number, which `lspci` has no way to say.
pub const WITHHELD: &str = "GPU device files that this process may not open:";

/// The classes of a GPU, by name and by number. An NVSwitch is a bridge, and a card's audio has its own.
const CLASSES: [(&str, &str); 4] = [
    ("VGA compatible controller", "0300"),
    ("3D controller", "0302"),
    ("Display controller", "0380"),
    ("Processing accelerators", "1200"),
];
/// As the description of a device begins. A BMC's display adapter is ASPEED's or Matrox's.
const VENDORS: [&str; 4] = ["NVIDIA", "10de:", "Advanced Micro Devices", "1002:"];

/// The first line of a device's entry.
struct Entry<'a> {
    pci: PciAddress,
    is_first_function: bool,
    /// The class, the description and the revision.
    rest: &'a str,
}

impl<'a> Entry<'a> {
    /// The address may follow a prefix, such as a host's name.
    fn parse(line: &'a str) -> Option<Self> {
        let mut rest = line;
        loop {
            let (word, after) = rest.trim_start().split_once(char::is_whitespace)?;
            rest = after.trim_start();
            let Some((slot, function)) = word.split_once('.') else {
                continue;
            };
            let pci = match slot.len() {
                5 => PciAddress::find(&format!("0000:{slot}")),
                10 => PciAddress::find(slot),
                _ => None,
            };
            if let (Some(pci), [b'0'..=b'7']) = (pci, function.as_bytes()) {
                return Some(Self {
                    pci,
                    is_first_function: function == "0",
                    rest,
                });
            }
        }
    }

    fn gpu(&self) -> Option<Device> {
        let (class, description) = self.rest.split_once(": ")?;
        let is_gpu = CLASSES
            .iter()
            .any(|(name, number)| class.starts_with(name) || class == *number)
            && VENDORS.iter().any(|vendor| description.starts_with(vendor));
        let model = description
            .split(" (rev ")
            .next()?
            .split(" (prog-if ")
            .next()?;
        is_gpu.then(|| Device {
            model: model.trim().to_owned(),
            binding: Binding::Unknown,
            is_off_the_bus: description.contains("(rev ff)"),
            line: format!("{}.0 {}", self.pci, self.rest.trim_end()),
        })
    }
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let mut bus = Bus::default();
    let mut current = None;
    let mut with_virtual_functions = BTreeSet::new();
    for line in text.lines().map(str::trim) {
        if let Some(entry) = Entry::parse(line) {
            current = None;
            let Some(device) = entry.gpu() else { continue };
            if entry.is_first_function {
                bus.devices.entry(entry.pci).or_insert(device);
                current = Some(entry.pci);
            } else {
                with_virtual_functions.insert(entry.pci.first_on_its_bus());
            }
        } else if let Some(driver) = line.strip_prefix("Kernel driver in use:") {
            if let Some(device) = current.and_then(|pci| bus.devices.get_mut(&pci)) {
                device.binding = match driver.trim() {
                    "nvidia" => Binding::Nvidia,
                    "amdgpu" => Binding::Amdgpu,
                    _ => Binding::OtherDriver,
                };
            }
        } else if let Some(count) = line.strip_prefix(WITHHELD) {
            bus.withheld = count.trim().parse().ok();
        }
    }
    // SR-IOV's virtual functions follow their card, and run on into the next device numbers of its bus.
    bus.devices.retain(|pci, _| {
        let first = pci.first_on_its_bus();
        *pci == first || !with_virtual_functions.contains(&first)
    });
    if bus.devices.is_empty() {
        return false;
    }
    bus.compare(evidence);
    true
}
