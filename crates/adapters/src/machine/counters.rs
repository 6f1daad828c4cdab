//! The kernel's counts of link failures and PCIe errors. None of these files asks a GPU.

use std::path::Path;

use wattchdog_health::PciAddress;
use wattchdog_health::signs::{PcieReading, PortReading};

use super::{Machine, children, name, text};

fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// RoCE's `link_downed` stays at zero, and its network interface has the count.
fn downs(device: &Path, port: &Path) -> Option<u64> {
    if text(port.join("link_layer")).as_deref() != Some("Ethernet") {
        return number(port.join("counters/link_downed"));
    }
    match &children(device.join("device/net"))[..] {
        [interface] => number(interface.join("carrier_down_count")),
        _ => None,
    }
}

/// Each of the files `aer_dev_*` ends with a line like `TOTAL_ERR_COR 2`.
fn total_errors(device: &Path, kind: &str) -> Option<u64> {
    let counts = text(device.join(format!("aer_dev_{kind}")))?;
    let total = counts.lines().find(|line| line.starts_with("TOTAL_ERR_"))?;
    total.split_whitespace().nth(1)?.parse().ok()
}

impl Machine {
    /// Of InfiniBand, RoCE and EFA. A virtual function comes and goes with its pod, and is left out.
    pub fn port_readings(&self) -> Vec<PortReading> {
        let mut readings = Vec::new();
        for device in children(self.0.join("sys/class/infiniband")) {
            if device.join("device/physfn").symlink_metadata().is_ok() {
                continue;
            }
            for port in children(device.join("ports")) {
                readings.extend(text(port.join("state")).map(|state| PortReading {
                    name: format!("{} port {}", name(&device), name(&port)),
                    is_up: state.ends_with("ACTIVE"),
                    downs: downs(&device, &port),
                }));
            }
        }
        readings
    }

    /// Of those of `gpus` whose errors the kernel counts, which in a virtual machine it may not.
    pub fn pcie_readings(&self, gpus: &[PciAddress]) -> Vec<PcieReading> {
        let read = |gpu: &PciAddress| {
            let device = self.0.join(format!("sys/bus/pci/devices/{gpu}.0"));
            Some(PcieReading {
                gpu: *gpu,
                fatal: total_errors(&device, "fatal")?,
                others: total_errors(&device, "correctable")?
                    .saturating_add(total_errors(&device, "nonfatal")?),
            })
        };
        gpus.iter().filter_map(read).collect()
    }
}
