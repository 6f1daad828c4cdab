//! The driver's tools, as an agent runs them: in a container they are the host's, or the driver container's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use wattchdog_control::evidence::CommandEnd;
use wattchdog_health::Phase;

use super::Machine;
use crate::commands::{capture, failure};

pub const NVIDIA_REPORT: &str = "nvidia-smi -q -x";
pub const NVIDIA_LINKS: &str = "nvidia-smi nvlink --status";
pub const AMD_IDENTITY: [&str; 2] = ["amd-smi list --json", "amd-smi static --asic --board --bus --json"];
pub const AMD_ERRORS: &str = "amd-smi metric --ecc --json";
const NVIDIA_IDENTITY: &str = "nvidia-smi --query-gpu=index,uuid,serial,pci.bus_id,name --format=csv";

/// Where the GPU Operator mounts its driver container.
const OPERATOR_ROOT: &str = "run/nvidia/driver";
/// With the folders of GKE's driver, of Bottlerocket's and of ROCm.
const HOST_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/home/kubernetes/bin/nvidia/bin:/usr/libexec/nvidia/tesla/bin:/opt/rocm/bin";
const HOST_LIBRARIES: &str = "/home/kubernetes/bin/nvidia/lib64";
const TIME_LIMIT: Duration = Duration::from_secs(45);

#[derive(Debug, Default)]
pub struct Printed {
    pub text: String,
    /// How a tool failed.
    pub remark: Option<String>,
    pub is_hung: bool,
}

pub struct Tools {
    pub machine: Machine,
    /// Run the tools that are under the machine's root, and not those on our own `PATH`.
    pub chroot: bool,
    pub disk: PathBuf,
}

/// The tool fails on cards that have no NVLink.
pub fn shows_links(end: &CommandEnd, output: &str) -> bool {
    *end == CommandEnd::Exited(0) && (output.contains("Link ") || output.contains("inActive"))
}

impl Tools {
    async fn capture(&self, command: &str) -> (CommandEnd, String) {
        if !self.chroot {
            return capture(command, &[], TIME_LIMIT).await;
        }
        // Looked for each time, since it appears when the driver has been installed.
        let operator = self.machine.0.join(OPERATOR_ROOT);
        let root: &Path =
            if operator.join("usr/bin/nvidia-smi").exists() { &operator } else { &self.machine.0 };
        let environment =
            [("ROOT", &*root.to_string_lossy()), ("PATH", HOST_PATH), ("LD_LIBRARY_PATH", HOST_LIBRARIES)];
        capture(&format!("chroot \"$ROOT\" {command}"), &environment, TIME_LIMIT).await
    }

    /// `None` if there is no such tool.
    async fn all_of(&self, commands: &[&str]) -> Option<Printed> {
        let mut printed = Printed::default();
        for command in commands {
            let (end, output) = self.capture(command).await;
            if end == CommandEnd::Exited(127) {
                return None;
            }
            printed.text += &output;
            if end != CommandEnd::Exited(0) {
                let remark = Some(failure(command.split(' ').next()?, &end, &output));
                return Some(Printed { remark, is_hung: end == CommandEnd::TimedOut, ..printed });
            }
        }
        Some(printed)
    }

    async fn either(&self, nvidia: &str, amd: &[&str]) -> Printed {
        let printed = match self.all_of(&[nvidia]).await {
            None => self.all_of(amd).await,
            printed => printed,
        };
        printed.unwrap_or(Printed {
            remark: Some("there is no nvidia-smi or amd-smi".into()),
            ..Printed::default()
        })
    }

    pub async fn run(&self, phase: Phase) -> Printed {
        let failed = |why: String| Printed { remark: Some(why), ..Printed::default() };
        match phase {
            Phase::Identity => self.either(NVIDIA_IDENTITY, &AMD_IDENTITY).await,
            Phase::Host => match self.machine.host(&self.disk) {
                Ok(text) => Printed { text, ..Printed::default() },
                Err(error) => failed(format!("/proc or {} cannot be read: {error}", self.disk.display())),
            },
            Phase::Hardware => {
                let mut printed = self.either(NVIDIA_REPORT, &[AMD_IDENTITY[0], AMD_ERRORS]).await;
                if printed.remark.is_none() && printed.text.matches("<gpu id=").count() > 1 {
                    let (end, links) = self.capture(NVIDIA_LINKS).await;
                    printed.text.extend(shows_links(&end, &links).then_some(links));
                }
                printed
            }
            Phase::Diagnostics | Phase::Network => failed(format!("an agent does not run the {phase} phase")),
        }
    }
}
