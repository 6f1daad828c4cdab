//! Collects what the GPUs' driver and the kernel say of the cards, for `check` and for the agent alike.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};
use wattchdog_health::Card;
use wattchdog_health::checks::CommandEnd;
use wattchdog_health::checks::{Tool, ToolOutput};

use super::{Machine, kernel_log_refusal};
use crate::commands::{capture, tool_output};

const NVIDIA_REPORT: &str = "nvidia-smi -q -x";
const NVIDIA_IDENTITY: &str =
    "nvidia-smi --query-gpu=index,uuid,serial,pci.bus_id,name --format=csv";
const NVIDIA_LINKS: &str = "nvidia-smi nvlink --status";
/// By the names that old and new drivers both take.
const NVIDIA_SLOWDOWNS: &str = "nvidia-smi --query-gpu=pci.bus_id,clocks_throttle_reasons.hw_slowdown,\
    clocks_throttle_reasons.hw_thermal_slowdown,clocks_throttle_reasons.hw_power_brake_slowdown --format=csv";
const NVML: &str = "\"$WATTCHDOG\" nvml";
const AMD_LIST: &str = "amd-smi list --json";
const AMD_STATIC: &str = "amd-smi static --asic --board --bus --json";
const AMD_ERRORS: &str = "amd-smi metric --ecc --json";
const ROCM_IDENTITY: &str =
    "rocm-smi --showuniqueid --showserial --showproductname --showbus --json";
const AMDGPU_FILES: &str = "amdgpu's files in /sys";

/// The shell's status for a command that it cannot find. `wattchdog nvml` ends with it too.
pub const NOT_FOUND: u8 = 127;
/// A change of clocks, which also shows as a slowdown, is over long before this.
const BEFORE_A_SECOND_READING: Duration = Duration::from_secs(2);

/// Where the GPU Operator mounts its driver container.
const OPERATOR_ROOT: &str = "run/nvidia/driver";
/// With the folders of GKE's driver, of Bottlerocket's and of ROCm.
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/kubernetes/bin/nvidia/bin:/usr/libexec/nvidia/tesla/bin:/opt/rocm/bin";
const HOST_LIBRARIES: &str = "/home/kubernetes/bin/nvidia/lib64";

/// What answers for the cards. The first of these that the machine has is used.
#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    NvidiaSmi,
    Nvml,
    AmdSmi,
    RocmSmi,
    AmdgpuFiles,
}

impl Source {
    pub fn is_amd(self) -> bool {
        matches!(self, Self::AmdSmi | Self::RocmSmi | Self::AmdgpuFiles)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Only what names the cards. It is short, and the same from one reading to the next.
    Identity,
    /// With NVIDIA's health fields, which come in the same reading.
    Full,
}

pub enum TimeLimit {
    EachTool(Duration),
    AllBy(Instant),
}

/// `None` if the files had nothing.
fn of_files(tool: Tool, name: &str, text: String) -> Option<ToolOutput> {
    (!text.is_empty()).then(|| ToolOutput::of_files(tool, name, text))
}

pub struct Collector<'a> {
    pub machine: &'a Machine,
    /// Run the tools that are under the machine's root, and not those on our own `PATH`.
    pub chroot: bool,
    pub time_limit: TimeLimit,
}

impl Collector<'_> {
    /// Lists the cards. `None` if the machine has no source at all.
    pub async fn list(&self, detail: Detail) -> Option<(Source, Vec<ToolOutput>)> {
        let nvidia = if detail == Detail::Full {
            NVIDIA_REPORT
        } else {
            NVIDIA_IDENTITY
        };
        if let Some(output) = self.run(Tool::Nvidia, nvidia).await {
            return Some((Source::NvidiaSmi, vec![output]));
        }
        // This program is not under the machine's root.
        if !self.chroot
            && let Some(output) = self.run(Tool::Nvidia, NVML).await
        {
            return Some((Source::Nvml, vec![output]));
        }
        if let Some(list) = self.run(Tool::Amd, AMD_LIST).await {
            let details = if list.has_succeeded() {
                self.run(Tool::Amd, AMD_STATIC).await
            } else {
                None
            };
            return Some((Source::AmdSmi, [list].into_iter().chain(details).collect()));
        }
        if let Some(output) = self.run(Tool::Amd, ROCM_IDENTITY).await {
            return Some((Source::RocmSmi, vec![output]));
        }
        let output = of_files(Tool::Amd, AMDGPU_FILES, self.machine.amd_identity()?)?;
        Some((Source::AmdgpuFiles, vec![output]))
    }

    pub fn host(&self, disk: &Path) -> Result<ToolOutput, String> {
        match self.machine.host(disk) {
            Ok(text) => Ok(ToolOutput::of_files(Tool::Host, "the host", text)),
            Err(error) => Err(format!(
                "/proc or {} cannot be read: {error}",
                disk.display()
            )),
        }
    }

    pub fn ports(&self) -> ToolOutput {
        ToolOutput::of_files(Tool::Ports, "/sys/class/infiniband", self.machine.ports())
    }

    /// Or the line that says why it cannot be read.
    pub fn kernel_log(&self) -> ToolOutput {
        let log = self
            .machine
            .kernel_log()
            .unwrap_or_else(|error| kernel_log_refusal(&error));
        ToolOutput::of_files(Tool::KernelLog, "/dev/kmsg", log)
    }

    /// To be read after the list, which it is held against.
    pub fn pci_bus(&self) -> Option<ToolOutput> {
        of_files(
            Tool::PciBus,
            "/sys/bus/pci",
            self.machine.pci_bus(&self.tools_root().join("dev")),
        )
    }

    /// What a full list leaves out of the health of its `cards`.
    pub async fn health(&self, source: Source, cards: &[Card]) -> Vec<ToolOutput> {
        let mut outputs = Vec::new();
        match source {
            Source::NvidiaSmi => {
                if cards.len() > 1 {
                    outputs.extend(
                        self.run(Tool::Nvidia, NVIDIA_LINKS)
                            .await
                            .filter(says_anything_of_links),
                    );
                }
                if !outputs
                    .iter()
                    .any(|output| output.end == CommandEnd::TimedOut)
                {
                    outputs.extend(self.second_reading(NVIDIA_SLOWDOWNS, cards).await);
                }
            }
            Source::Nvml => outputs.extend(self.second_reading(NVML, cards).await),
            Source::AmdSmi => {
                outputs.extend(self.run(Tool::Amd, AMD_ERRORS).await);
                outputs.extend(self.amdgpu_files(Machine::amd_readings, cards).await);
            }
            Source::RocmSmi | Source::AmdgpuFiles => {
                outputs.extend(self.amdgpu_files(Machine::amd_errors, cards).await);
                outputs.extend(self.amdgpu_files(Machine::amd_readings, cards).await);
            }
        }
        outputs
    }

    /// If the hardware was slowing a card down, shows whether it still is. Should the command fail, the
    /// first reading stands alone.
    async fn second_reading(&self, command: &'static str, cards: &[Card]) -> Option<ToolOutput> {
        if cards.iter().all(|card| card.slowdown.slowed_readings == 0) {
            return None;
        }
        sleep(BEFORE_A_SECOND_READING).await;
        self.run(Tool::Nvidia, command)
            .await
            .filter(ToolOutput::has_succeeded)
    }

    /// These files ask the card, and a read of a hung one cannot be interrupted, so it has a thread that
    /// can be abandoned.
    async fn amdgpu_files(
        &self,
        read: fn(&Machine, &[Card]) -> String,
        cards: &[Card],
    ) -> Option<ToolOutput> {
        let (sender, receiver) = oneshot::channel();
        let machine = Machine(self.machine.0.clone());
        let cards = cards.to_vec();
        std::thread::spawn(move || sender.send(read(&machine, &cards)));
        match timeout(self.time_left(), receiver).await {
            Ok(text) => of_files(Tool::Amd, AMDGPU_FILES, text.ok()?),
            Err(_) => Some(tool_output(
                Tool::Amd,
                AMDGPU_FILES,
                "amdgpu",
                (CommandEnd::TimedOut, String::new()),
            )),
        }
    }

    fn time_left(&self) -> Duration {
        match self.time_limit {
            TimeLimit::EachTool(limit) => limit,
            TimeLimit::AllBy(deadline) => deadline.saturating_duration_since(Instant::now()),
        }
    }

    /// The driver container is looked for each time, since it appears when the driver has been installed.
    fn tools_root(&self) -> PathBuf {
        let operator = self.machine.0.join(OPERATOR_ROOT);
        if self.chroot && operator.join("usr/bin/nvidia-smi").exists() {
            operator
        } else {
            self.machine.0.clone()
        }
    }

    pub(super) async fn in_root(&self, root: &Path, command: &str) -> (CommandEnd, String) {
        let environment = [
            ("ROOT", &*root.to_string_lossy()),
            ("PATH", HOST_PATH),
            ("LD_LIBRARY_PATH", HOST_LIBRARIES),
        ];
        capture(
            &format!("chroot \"$ROOT\" {command}"),
            &environment,
            self.time_left(),
        )
        .await
    }

    /// `None` if there is no such tool. `command` is shell, so it holds no text from outside.
    pub(super) async fn run(&self, tool: Tool, command: &str) -> Option<ToolOutput> {
        let (end, text) = if self.chroot {
            self.in_root(&self.tools_root(), command).await
        } else {
            let program = std::env::current_exe().unwrap_or_default();
            capture(
                command,
                &[("WATTCHDOG", &*program.to_string_lossy())],
                self.time_left(),
            )
            .await
        };
        if end == CommandEnd::Exited(NOT_FOUND.into()) {
            return None;
        }
        let program = match command {
            NVML => "NVML",
            command => command.split(' ').next().unwrap_or_default(),
        };
        Some(tool_output(tool, command, program, (end, text)))
    }
}

/// The tool fails on cards that have no NVLink, which is no fault. A hang is one.
fn says_anything_of_links(output: &ToolOutput) -> bool {
    let has_links = output.text.contains("Link ") || output.text.contains("inActive");
    output.has_succeeded() && has_links || output.end == CommandEnd::TimedOut
}
