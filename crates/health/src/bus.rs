//! Holds the GPUs on the PCI bus against those that the driver lists. A card that fails to start is in no
//! tool's list, and only the bus shows it.

use std::collections::{BTreeMap, BTreeSet};

use wattchdog_text::display::count;

use crate::{Card, Evidence, PciAddress, RuleId};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Binding {
    Nvidia,
    Amdgpu,
    /// Such as vfio-pci, which keeps the card for a virtual machine.
    OtherDriver,
    /// It has no driver, or the output does not say.
    Unknown,
}

/// A GPU of NVIDIA's or AMD's.
pub(crate) struct Device {
    /// The same for all cards of one model.
    pub model: String,
    pub binding: Binding,
    /// Its configuration space reads as all ones, which lspci shows as `rev ff`.
    pub is_off_the_bus: bool,
    /// As lspci printed it.
    pub line: String,
}

#[derive(Default)]
pub(crate) struct Bus {
    pub devices: BTreeMap<PciAddress, Device>,
    /// How many of the driver's cards the reader of the bus could not open, as in a container that is
    /// given only some. Saved `lspci` output does not say.
    pub withheld: Option<usize>,
}

impl Bus {
    /// Notes the cards that are on the bus, and that the driver's tools have not listed.
    pub fn compare(&self, evidence: &mut Evidence) {
        for (pci, device) in &self.devices {
            if device.is_off_the_bus && device.binding != Binding::OtherDriver {
                let card = evidence.card(Card {
                    pci: Some(*pci),
                    ..Card::default()
                });
                evidence.note(RuleId::GpuLost, card, &device.line);
            }
        }
        if !evidence.has_whole_card_list() {
            return;
        }
        let listed = evidence.cards.iter().filter(|card| card.is_listed).count();
        let (set_aside, mut missing): (Vec<_>, Vec<_>) = self
            .unlisted(evidence)
            .into_iter()
            .partition(|(_, device)| device.binding == Binding::OtherDriver);
        evidence.gpus_out_of_reach = set_aside.len();

        let is_bound = |device: &Device| device.binding != Binding::Unknown;
        let bound = missing
            .iter()
            .filter(|(_, device)| is_bound(device))
            .count();
        let withheld = self.withheld.unwrap_or(0).min(bound);
        if withheld > 0 {
            // Nothing says which cards are the withheld ones, so none of them can be named.
            missing.retain(|(_, device)| !is_bound(device));
            evidence.gpus_out_of_reach += withheld;
            if bound > withheld {
                let given = listed + bound - withheld;
                let detail =
                    format!("{given} GPUs may be used from here, and the driver lists {listed}");
                evidence.note(RuleId::GpuMissing, None, &detail);
            }
        }
        if evidence.gpus_out_of_reach > 0 {
            let gpus = count(evidence.gpus_out_of_reach as u64, "more GPU");
            evidence.note(
                RuleId::GpuWithheld,
                None,
                &format!("the PCI bus has {gpus}"),
            );
        }

        let counts = format!("the driver lists {listed} of {}", listed + missing.len());
        for (pci, device) in &missing {
            let detail = match pci {
                Some(_) => format!("{counts}, and not {}", device.line),
                None => format!("{counts} on the PCI bus"),
            };
            // Saved output that lacks half of the cards is more likely a container's than a failure's.
            if self.withheld.is_none() && missing.len() >= listed {
                evidence.note(RuleId::GpuUnseen, None, &detail);
            } else {
                let card = pci.and_then(|pci| {
                    evidence.card(Card {
                        pci: Some(pci),
                        ..Card::default()
                    })
                });
                evidence.note(RuleId::GpuMissing, card, &detail);
            }
        }
    }

    /// The devices that belong with the listed cards and are not among them, with the address of each
    /// where it is sure. A display adapter of another model or make does not belong.
    fn unlisted(&self, evidence: &Evidence) -> Vec<(Option<PciAddress>, &Device)> {
        let listed = Vec::from_iter(
            evidence
                .cards
                .iter()
                .filter(|card| card.is_listed)
                .map(|card| card.pci),
        );
        let Some(addresses) = listed.iter().copied().collect::<Option<BTreeSet<_>>>() else {
            return Vec::from_iter(
                self.beyond(listed.len())
                    .into_iter()
                    .map(|device| (None, device)),
            );
        };
        let known = Vec::from_iter(addresses.iter().filter_map(|pci| self.devices.get(pci)));
        let models = BTreeSet::from_iter(known.iter().map(|device| &device.model));
        // amdgpu also drives a CPU's graphics, so only NVIDIA's driver vouches for a card of another model.
        let is_nvidia = known.iter().any(|device| device.binding == Binding::Nvidia);
        let belongs = |device: &Device| {
            models.contains(&device.model) || is_nvidia && device.binding == Binding::Nvidia
        };
        let unlisted = self
            .devices
            .iter()
            .filter(|(pci, device)| !addresses.contains(pci) && belongs(device));
        unlisted.map(|(pci, device)| (Some(*pci), device)).collect()
    }

    /// For a list without addresses: the devices of the most common model, less `listed` of them.
    fn beyond(&self, listed: usize) -> Vec<&Device> {
        let mut models = BTreeMap::<&str, Vec<&Device>>::new();
        for device in self.devices.values() {
            models.entry(&device.model).or_default().push(device);
        }
        let mut devices = models
            .into_values()
            .max_by_key(Vec::len)
            .unwrap_or_default();
        devices.sort_by_key(|device| match device.binding {
            Binding::Nvidia | Binding::Amdgpu => 0,
            Binding::Unknown => 1,
            Binding::OtherDriver => 2,
        });
        devices.into_iter().skip(listed).collect()
    }
}
