//! The kernel's counts of link failures and PCIe errors. None of these files asks a GPU.

use std::path::{Path, PathBuf};

use wattchdog_health::PciAddress;
use wattchdog_health::signs::{PcieReading, PortReading};

use super::{Machine, children, name, text};

const IFF_UP: u32 = 1;

fn is_ethernet(port: &Path) -> bool {
    text(port.join("link_layer")).as_deref() == Some("Ethernet")
}

fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// RoCE's `link_downed` stays at zero, and its network interface has the count.
fn downs(device: &Path, port: &Path) -> Option<u64> {
    if !is_ethernet(port) {
        return number(port.join("counters/link_downed"));
    }
    match &children(device.join("device/net"))[..] {
        [interface] => number(interface.join("carrier_down_count")),
        _ => None,
    }
}

/// A RoCE port is down while a pod has its interface, and after that until someone sets it up again.
fn is_switched_off(device: &Path, port: &Path) -> bool {
    let is_set_up = |interface: &PathBuf| {
        let flags = text(interface.join("flags")).unwrap_or_default();
        u32::from_str_radix(flags.trim_start_matches("0x"), 16)
            .is_ok_and(|flags| flags & IFF_UP != 0)
    };
    is_ethernet(port) && !children(device.join("device/net")).iter().any(is_set_up)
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
                if is_switched_off(&device, &port) {
                    continue;
                }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_roce_port_is_followed_only_while_its_interface_is_set_up() {
        let root = tempfile::tempdir().unwrap();
        let write = |file: &str, text: &str| {
            let path = root.path().join("sys").join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        };
        let machine = Machine(root.path().into());
        let read = || {
            Vec::from_iter(
                machine
                    .port_readings()
                    .into_iter()
                    .map(|port| (port.is_up, port.downs)),
            )
        };
        write("class/infiniband/a/ports/1/state", "1: DOWN\n");
        write("class/infiniband/a/ports/1/link_layer", "Ethernet\n");
        assert_eq!(read(), []);
        write(
            "class/infiniband/a/device/net/eth0/carrier_down_count",
            "7\n",
        );
        write("class/infiniband/a/device/net/eth0/flags", "0x1002\n");
        assert_eq!(read(), []);
        write("class/infiniband/a/device/net/eth0/flags", "0x1003\n");
        assert_eq!(read(), [(false, Some(7))]);

        write(
            "bus/pci/devices/0000:11:00.0/aer_dev_fatal",
            "Undefined 0\nTOTAL_ERR_FATAL 1\n",
        );
        write(
            "bus/pci/devices/0000:11:00.0/aer_dev_nonfatal",
            "TOTAL_ERR_NONFATAL 2\n",
        );
        write(
            "bus/pci/devices/0000:11:00.0/aer_dev_correctable",
            "RxErr 40\nTOTAL_ERR_COR 40\n",
        );
        let errors = machine.pcie_readings(&[PciAddress::find("0000:11:00.0").unwrap()]);
        assert_eq!((errors[0].fatal, errors[0].others), (1, 42));
    }
}
