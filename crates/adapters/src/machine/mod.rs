//! This machine, as `check` sees it. Everything comes back as the text that the usual tool prints, so
//! one reader serves a live check and a saved one, and the ledger can keep it as evidence.

mod amdgpu;
pub mod burn;
pub mod collector;
mod counters;
pub mod kmsg;
pub mod nvml;
mod pci;
mod remedy;

use std::fmt::Write;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use wattchdog_health::read::kernel::FIRST_RECORD;

use wattchdog_health::read::{KERNEL_LOG_UNREAD, NO_PORTS};

/// The root under which `/proc`, `/sys` and `/dev` are. In a container it is where the host's is mounted.
pub struct Machine(pub PathBuf);

const KERNEL_LOG_LIMIT: usize = 64 << 20;

fn text(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path)
        .ok()
        .map(|text| text.trim().to_owned())
}

fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path()),
    );
    paths.sort();
    paths
}

fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// As `dmesg` says that it cannot read the log.
pub fn kernel_log_refusal(error: &io::Error) -> String {
    format!("{KERNEL_LOG_UNREAD} /dev/kmsg: {error}\n")
}

impl Machine {
    pub fn boot_id(&self) -> Option<String> {
        text(self.0.join("proc/sys/kernel/random/boot_id"))
    }

    pub fn uptime(&self) -> Option<Duration> {
        let seconds = text(self.0.join("proc/uptime"))?
            .split(' ')
            .next()?
            .parse()
            .ok()?;
        Duration::try_from_secs_f64(seconds).ok()
    }

    /// A field of the firmware's description of the machine, like `product_name`.
    pub fn dmi(&self, field: &str) -> Option<String> {
        text(self.0.join("sys/class/dmi/id").join(field))
    }

    /// The PCI address of a display or compute device of NVIDIA's or AMD's, with or without a driver.
    pub fn any_gpu(&self) -> Option<String> {
        self.pci_gpus().first().map(pci::PciGpu::address)
    }

    /// Whether any process has AMD's compute driver open. `None` if that cannot be seen.
    pub fn is_amd_in_use(&self) -> Option<bool> {
        Some(
            fs::read_dir(self.0.join("sys/class/kfd/kfd/proc"))
                .ok()?
                .next()
                .is_some(),
        )
    }

    /// As `lscpu`, `/proc/meminfo`, `df -Pk` and `grep` of EDAC's counters give it.
    pub fn host(&self, disk: &Path) -> io::Result<String> {
        let memory = fs::read_to_string(self.0.join("proc/meminfo"))?;
        let cpus = fs::read_to_string(self.0.join("proc/cpuinfo"))?
            .lines()
            .filter(|line| line.starts_with("processor"))
            .count();
        let mut report = format!("CPU(s): {cpus}\n");
        let is_wanted =
            |line: &&str| line.starts_with("MemTotal") || line.starts_with("HardwareCorrupted");
        report.extend(
            memory
                .lines()
                .filter(is_wanted)
                .flat_map(|line| [line, "\n"]),
        );
        for controller in children(self.0.join("sys/devices/system/edac/mc")) {
            report.extend(
                text(controller.join("ue_count"))
                    .map(|count| format!("{}/ue_count:{count}\n", name(&controller))),
            );
        }
        let space = rustix::fs::statvfs(self.0.join(disk.strip_prefix("/").unwrap_or(disk)))?;
        let [all, free] =
            [space.f_blocks, space.f_bavail].map(|blocks| blocks * space.f_frsize / 1024);
        Ok(report
            + &format!(
                "Filesystem 1024-blocks Used Available\n- {all} {} {free}\n",
                all - free
            ))
    }

    /// The driver's lines in the kernel's ring buffer, and the buffer's first line.
    pub fn kernel_log(&self) -> io::Result<String> {
        let mut device = self.open_kernel_log()?;
        let (mut all, mut record) = (Vec::new(), vec![0; 16 << 10]);
        while all.len() < KERNEL_LOG_LIMIT {
            match device.read(&mut record) {
                Ok(0) => break,
                Ok(length) => all.extend_from_slice(&record[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                // The record was overwritten as we read, and the next one is ready.
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::BrokenPipe | io::ErrorKind::Interrupted
                    ) => {}
                Err(error) => return Err(error),
            }
        }
        let all = String::from_utf8_lossy(&all);
        let of_driver = all.lines().filter(|line| kmsg::is_the_drivers(line));
        let first = all
            .split_once(';')
            .map(|(head, _)| format!("{head};{FIRST_RECORD}\n"));
        Ok(first
            .into_iter()
            .chain(of_driver.map(|line| format!("{line}\n")))
            .collect())
    }

    /// InfiniBand, RoCE and EFA ports, as `ibstat` gives them.
    pub fn ports(&self) -> String {
        let mut report = String::new();
        for device in children(self.0.join("sys/class/infiniband")) {
            let ports = children(device.join("ports"));
            // A virtual function is down until a pod or a virtual machine takes it.
            let is_virtual = device.join("device/physfn").symlink_metadata().is_ok();
            let is_active = |port: &PathBuf| {
                text(port.join("state")).is_some_and(|state| state.ends_with("ACTIVE"))
            };
            if is_virtual && !ports.iter().any(is_active) {
                continue;
            }
            let _ = writeln!(
                report,
                "CA '{}'\n\tNumber of ports: {}",
                name(&device),
                ports.len()
            );
            if let Some(model) =
                text(device.join("hca_type")).or_else(|| text(device.join("device/device")))
            {
                let _ = writeln!(report, "\tCA type: {model}");
            }
            if let Some(guid) = text(device.join("sys_image_guid")) {
                let _ = writeln!(report, "\tSystem image GUID: 0x{}", guid.replace(':', ""));
            }
            for port in ports {
                let _ = writeln!(report, "\tPort {}:", name(&port));
                for (label, file) in [
                    ("State", "state"),
                    ("Physical state", "phys_state"),
                    ("Rate", "rate"),
                    ("Link layer", "link_layer"),
                ] {
                    let value = text(port.join(file)).unwrap_or_default();
                    let _ = writeln!(
                        report,
                        "\t\t{label}: {}",
                        value.rsplit(": ").next().unwrap_or_default()
                    );
                }
            }
        }
        if report.is_empty() {
            format!("{NO_PORTS}\n")
        } else {
            report
        }
    }
}
