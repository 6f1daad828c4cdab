//! What a machine of one type should have.

use serde::Deserialize;

use crate::evidence::Evidence;
use crate::{RuleId, bandwidth, instance_types, ports};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub gpus: Option<u32>,
    /// `gpus` is an instance type's count. It then includes the cards that this container was not given.
    #[serde(skip)]
    pub counts_whole_machine: bool,
    pub cpus: Option<u32>,
    pub memory_gib: Option<f64>,
    pub disk_free_gib: Option<f64>,
    pub pcie_width: Option<u32>,
    pub nvlinks: Option<u32>,
    pub ports: Option<usize>,
    pub port_gbps: Option<f64>,
    /// In GB/s, at nccl-tests' largest message.
    pub bus_bandwidth: Option<f64>,
    pub price_per_hour: Option<f64>,
}

/// Firmware and the kernel keep some memory back.
const MEMORY_SEEN: f64 = 0.9;

/// A rule, the card that it is about, and the evidence.
pub(crate) type Shortfall = (RuleId, Option<usize>, String);

impl Profile {
    /// For a cloud's instance type, as the label `node.kubernetes.io/instance-type` names it.
    pub fn built_in(instance_type: &str) -> Option<Self> {
        let gpus = instance_types::gpu_count(instance_type)?;
        Some(Self {
            gpus: Some(gpus),
            counts_whole_machine: true,
            ..Self::default()
        })
    }

    /// Takes from `fallback` each field that this profile leaves out.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self {
            gpus: self.gpus.or(fallback.gpus),
            counts_whole_machine: match self.gpus {
                Some(_) => self.counts_whole_machine,
                None => fallback.counts_whole_machine,
            },
            cpus: self.cpus.or(fallback.cpus),
            memory_gib: self.memory_gib.or(fallback.memory_gib),
            disk_free_gib: self.disk_free_gib.or(fallback.disk_free_gib),
            pcie_width: self.pcie_width.or(fallback.pcie_width),
            nvlinks: self.nvlinks.or(fallback.nvlinks),
            ports: self.ports.or(fallback.ports),
            port_gbps: self.port_gbps.or(fallback.port_gbps),
            bus_bandwidth: self.bus_bandwidth.or(fallback.bus_bandwidth),
            price_per_hour: self.price_per_hour.or(fallback.price_per_hour),
        }
    }

    pub(crate) fn shortfalls(&self, evidence: &Evidence) -> Vec<Shortfall> {
        let below = |rule, card, found: Option<f64>, least: Option<f64>, share: f64, unit: &str| {
            let (found, least) = found
                .zip(least)
                .filter(|(found, least)| *found < least * share)?;
            Some((
                rule,
                card,
                format!("{found:.0} {unit}, where it should have {least}"),
            ))
        };
        let number = |count: Option<u32>| count.map(f64::from);
        let listed = evidence.cards.iter().filter(|card| card.is_listed).count();
        let out_of_reach = if self.counts_whole_machine {
            evidence.gpus_out_of_reach
        } else {
            0
        };
        let present = evidence
            .has_whole_card_list()
            .then_some((listed + out_of_reach) as f64);
        let machine = [
            below(
                RuleId::GpuCount,
                None,
                present,
                number(self.gpus),
                1.0,
                "GPUs",
            ),
            below(
                RuleId::HostCpus,
                None,
                number(evidence.host.cpus),
                number(self.cpus),
                1.0,
                "CPUs",
            ),
            below(
                RuleId::HostMemory,
                None,
                evidence.host.memory_gib,
                self.memory_gib,
                MEMORY_SEEN,
                "GiB",
            ),
            below(
                RuleId::HostDisk,
                None,
                evidence.host.disk_free_gib,
                self.disk_free_gib,
                1.0,
                "GiB free",
            ),
        ];
        let cards = evidence.cards.iter().enumerate().flat_map(|(at, card)| {
            [
                below(
                    RuleId::PcieWidth,
                    Some(at),
                    number(card.pcie_width),
                    number(self.pcie_width),
                    1.0,
                    "lanes",
                ),
                below(
                    RuleId::NvlinkDown,
                    Some(at),
                    number(card.active_nvlinks),
                    number(self.nvlinks),
                    1.0,
                    "links are active",
                ),
            ]
        });
        let runs = evidence
            .bandwidths
            .iter()
            .map(|run| bandwidth::shortfall(run, self.bus_bandwidth));
        let ports = ports::shortfall(evidence, self);
        machine
            .into_iter()
            .chain(cards)
            .chain(runs)
            .chain([ports])
            .flatten()
            .collect()
    }
}
