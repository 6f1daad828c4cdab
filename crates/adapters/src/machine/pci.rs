//! The GPUs on the PCI bus, from sysfs. These files are the kernel's copies, so no card is woken.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use wattchdog_health::read::WITHHELD;

use super::{Machine, children, name, text};

/// Each class of GPU: its number and lspci's name for it.
const CLASSES: [(&str, &str); 4] = [
    ("0300", "VGA compatible controller"),
    ("0302", "3D controller"),
    ("0380", "Display controller"),
    ("1200", "Processing accelerators"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

pub struct PciGpu {
    /// Its folder in sysfs, which is named after its address.
    pub folder: PathBuf,
    pub vendor: Vendor,
    pub device_id: u16,
    pub driver: Option<String>,
    class: (&'static str, &'static str),
}

impl PciGpu {
    fn read(folder: PathBuf) -> Option<Self> {
        let vendor = match &*text(folder.join("vendor"))? {
            "0x10de" => Vendor::Nvidia,
            "0x1002" => Vendor::Amd,
            _ => return None,
        };
        let class = text(folder.join("class"))?;
        let class = *CLASSES
            .iter()
            .find(|(number, _)| class.get(2..6) == Some(number))?;
        let device_id = text(folder.join("device")).unwrap_or_default();
        let device_id = u16::from_str_radix(device_id.trim_start_matches("0x"), 16).unwrap_or(0);
        let driver = std::fs::read_link(folder.join("driver"))
            .ok()
            .map(|link| name(&link));
        let is_virtual_function = folder.join("physfn").symlink_metadata().is_ok();
        (!is_virtual_function).then_some(Self {
            folder,
            vendor,
            device_id,
            driver,
            class,
        })
    }

    pub fn address(&self) -> String {
        name(&self.folder)
    }

    pub fn has_driver(&self, driver: &str) -> bool {
        self.driver.as_deref() == Some(driver)
    }
}

/// `access` heeds the device cgroup, and unlike `open` it does not call the driver.
fn may_open(device: &Path) -> bool {
    access(device, Access::READ_OK).is_ok()
}

/// How many of the cards that have their vendor's driver this process may not open. With no usable
/// device file at all, `dev` is not where the driver's tools find theirs, and says nothing.
fn withheld(gpus: &[PciGpu], dev: &Path) -> usize {
    let is_card_file = |path: &&PathBuf| {
        name(path)
            .strip_prefix("nvidia")
            .is_some_and(|minor| minor.parse::<u8>().is_ok())
    };
    let nvidia = gpus.iter().filter(|gpu| gpu.has_driver("nvidia")).count();
    let usable_nvidia = children(dev)
        .iter()
        .filter(is_card_file)
        .filter(|path| may_open(path))
        .count();

    let is_usable = |gpu: &&&PciGpu| {
        let nodes = children(gpu.folder.join("drm"))
            .into_iter()
            .map(|node| name(&node));
        nodes
            .filter(|node| node.starts_with("renderD"))
            .any(|node| may_open(&dev.join("dri").join(node)))
    };
    let amd = Vec::from_iter(gpus.iter().filter(|gpu| gpu.has_driver("amdgpu")));
    // Beside NVIDIA's cards, AMD's is the CPU's own graphics.
    let (bound, usable) = if nvidia > 0 {
        (nvidia, usable_nvidia)
    } else {
        (amd.len(), amd.iter().filter(is_usable).count())
    };
    if usable == 0 {
        0
    } else {
        bound.saturating_sub(usable)
    }
}

impl Machine {
    /// NVIDIA's and AMD's, with or without a driver, in the order of their addresses.
    pub fn pci_gpus(&self) -> Vec<PciGpu> {
        children(self.0.join("sys/bus/pci/devices"))
            .into_iter()
            .filter_map(PciGpu::read)
            .collect()
    }

    /// The GPUs as `lspci -Dnnk` gives them, and how many of their device files in `dev` are withheld.
    pub fn pci_bus(&self, dev: &Path) -> String {
        let gpus = self.pci_gpus();
        let mut report = String::new();
        for gpu in &gpus {
            let (class_number, class) = gpu.class;
            let vendor = match gpu.vendor {
                Vendor::Nvidia => "NVIDIA Corporation Device [10de",
                Vendor::Amd => "Advanced Micro Devices, Inc. [AMD/ATI] Device [1002",
            };
            let _ = writeln!(
                report,
                "{} {class} [{class_number}]: {vendor}:{:04x}]",
                gpu.address(),
                gpu.device_id
            );
            if let Some(driver) = &gpu.driver {
                let _ = writeln!(report, "\tKernel driver in use: {driver}");
            }
        }
        if !gpus.is_empty() {
            let _ = writeln!(report, "{WITHHELD} {}", withheld(&gpus, dev));
        }
        report
    }
}
