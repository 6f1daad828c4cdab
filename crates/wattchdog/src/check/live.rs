//! Gathers each phase's evidence from this machine.

use std::path::Path;
use std::time::Instant;

use wattchdog_adapters::commands::{self, failure};
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::machine::tools::{
    AMD_ERRORS, AMD_IDENTITY, NVIDIA_LINKS, NVIDIA_REPORT, shows_links,
};
use wattchdog_control::evidence::CommandEnd;
use wattchdog_health::{GpuUuid, Phase};

use super::Inquiry;
use super::settings::{Custom, Settings};

/// The shell's status for a command that it cannot find. `nvml` ends with it too.
pub const NOT_FOUND: u8 = 127;
const ROCM_IDENTITY: &str = "rocm-smi --showuniqueid --showserial --showproductname --showbus --json";

#[derive(Clone, Copy, PartialEq)]
enum Tool {
    NvidiaSmi,
    Nvml,
    AmdSmi,
    RocmSmi,
}

pub struct Live<'a> {
    pub machine: &'a Machine,
    pub settings: &'a Settings,
    /// DCGM's, if one was chosen.
    pub level: Option<u8>,
    tool: Option<Tool>,
    deadline: Instant,
}

/// Why a phase, or a command, did not run.
type Ran = Result<(), String>;

impl<'a> Live<'a> {
    pub fn new(machine: &'a Machine, settings: &'a Settings, level: Option<u8>) -> Self {
        Self { machine, settings, level, tool: None, deadline: Instant::now() }
    }

    pub async fn run(&mut self, phase: Phase, inquiry: &mut Inquiry) -> Ran {
        self.deadline = Instant::now() + self.settings.timeout(phase, self.level.unwrap_or(1));
        let own = Vec::from_iter(self.settings.commands.iter().filter(|custom| custom.phase == phase));
        if phase == Phase::Diagnostics {
            self.are_idle(inquiry)?;
        }
        let usual = match phase {
            Phase::Identity => self.identity(inquiry).await,
            Phase::Host => self.host(inquiry),
            Phase::Hardware => self.hardware(inquiry).await,
            Phase::Diagnostics => self.diagnostics(inquiry).await,
            Phase::Network => self.network(inquiry).await,
        };
        for custom in &own {
            self.custom(custom, inquiry).await;
        }
        let is_asked_for = match phase {
            Phase::Diagnostics => self.level > Some(0) || self.settings.diagnostics_command.is_some(),
            Phase::Network => self.settings.nccl_command.is_some(),
            _ => true,
        };
        if is_asked_for || own.is_empty() { usual } else { Ok(()) }
    }

    async fn shell(&self, command: &str) -> (CommandEnd, String) {
        let own = std::env::current_exe().unwrap_or_default().display().to_string();
        commands::capture(
            command,
            &[("WATTCHDOG", &own)],
            self.deadline.saturating_duration_since(Instant::now()),
        )
        .await
    }

    /// Reads a tool's output into the case. `rules` are for one that hangs, and one that fails without
    /// a word that we know. Returns whether there is such a tool.
    async fn tool(&self, command: &str, rules: [&str; 2], inquiry: &mut Inquiry) -> bool {
        let (end, output) = self.shell(command).await;
        if end == CommandEnd::Exited(NOT_FOUND.into()) {
            return false;
        }
        let before = inquiry.case.observations.len();
        let is_known = inquiry.take(command, &output);
        let has_spoken = is_known && inquiry.case.observations.len() > before;
        let name = command.split(' ').next().unwrap_or_default().replace("\"$WATTCHDOG\"", "NVML");
        match end {
            CommandEnd::TimedOut => inquiry.case.note(rules[0], None, &failure(&name, &end, &output)),
            CommandEnd::Exited(0) if is_known => {}
            _ if has_spoken => {}
            _ => inquiry.case.note(rules[1], None, &failure(&name, &end, &output)),
        }
        true
    }

    async fn driver(&self, command: &str, inquiry: &mut Inquiry) -> bool {
        self.tool(command, ["driver.hung", "driver.error"], inquiry).await
    }

    async fn identity(&mut self, inquiry: &mut Inquiry) -> Ran {
        // nvidia-smi is first since it shows more. This one reading also serves the hardware phase.
        let tools = [
            (Tool::NvidiaSmi, NVIDIA_REPORT),
            (Tool::Nvml, "\"$WATTCHDOG\" nvml"),
            (Tool::AmdSmi, AMD_IDENTITY[0]),
            (Tool::RocmSmi, ROCM_IDENTITY),
        ];
        for (tool, command) in tools {
            if self.driver(command, inquiry).await {
                self.tool = Some(tool);
                break;
            }
        }
        match (self.tool, self.machine.any_gpu()) {
            (Some(Tool::AmdSmi), _) if !inquiry.case.cards.is_empty() => {
                self.driver(AMD_IDENTITY[1], inquiry).await;
            }
            (Some(_), _) => {}
            (None, Some(pci)) => inquiry.case.note(
                "driver.missing",
                None,
                &format!("there is a GPU at {pci}, and no nvidia-smi, NVML, amd-smi or rocm-smi"),
            ),
            (None, None) => {
                inquiry.case.note("gpu.none", None, "there is none on the PCI bus, and no driver")
            }
        }
        Ok(())
    }

    fn host(&self, inquiry: &mut Inquiry) -> Ran {
        let disk = self.settings.disk.as_deref().unwrap_or(Path::new("/"));
        let report = self
            .machine
            .host(disk)
            .map_err(|error| format!("/proc or {} cannot be read: {error}", disk.display()))?;
        inquiry.take("the host", &report);
        Ok(())
    }

    async fn hardware(&self, inquiry: &mut Inquiry) -> Ran {
        match self.tool {
            Some(Tool::AmdSmi) => {
                return if self.driver(AMD_ERRORS, inquiry).await {
                    Ok(())
                } else {
                    Err("amd-smi is gone".into())
                };
            }
            Some(Tool::RocmSmi) => return Err("AMD's error counts need amd-smi".into()),
            Some(Tool::Nvml) => inquiry.case.note("nvml.partial", None, "nvidia-smi is not installed"),
            Some(Tool::NvidiaSmi) if inquiry.case.cards.len() > 1 => match self.shell(NVIDIA_LINKS).await {
                (end, links) if shows_links(&end, &links) => _ = inquiry.take(NVIDIA_LINKS, &links),
                (CommandEnd::TimedOut, _) => {
                    inquiry.case.note("driver.hung", None, "nvidia-smi nvlink timed out")
                }
                _ => {}
            },
            _ => {}
        }
        self.kernel_log(inquiry);
        Ok(())
    }

    pub fn kernel_log(&self, inquiry: &mut Inquiry) {
        match self.machine.kernel_log() {
            Ok(log) => _ = inquiry.take("/dev/kmsg", &log),
            Err(error) => inquiry.case.note("kernel.unread", None, &format!("/dev/kmsg: {error}")),
        }
    }

    /// A test takes all of a card's memory and time, so someone's job would die of it.
    fn are_idle(&self, inquiry: &Inquiry) -> Ran {
        match (self.tool, inquiry.case.cards.iter().find(|card| card.is_in_use)) {
            (_, Some(card)) => Err(format!("{} is in use", card.name())),
            (Some(Tool::AmdSmi | Tool::RocmSmi), _) if self.machine.is_amd_in_use() != Some(false) => {
                Err("the GPUs may be in use".into())
            }
            _ if inquiry.case.observations.iter().any(|own| {
                ["report.", "driver.", "gpu.unlisted"].iter().any(|start| own.rule.starts_with(start))
            }) =>
            {
                Err("it is not known whether the GPUs are in use".into())
            }
            _ => Ok(()),
        }
    }

    async fn diagnostics(&self, inquiry: &mut Inquiry) -> Ran {
        let Some(command) = &self.settings.diagnostics_command else {
            if self.level == Some(0) || matches!(self.tool, Some(Tool::AmdSmi | Tool::RocmSmi)) {
                return Err("no diagnostics are chosen".into());
            }
            let command = format!("dcgmi diag -r {} -j", self.level.unwrap_or(1));
            if !self.tool(&command, ["driver.hung", "dcgm.not_run"], inquiry).await {
                return Err("dcgmi is not installed".into());
            }
            let has_results = inquiry.case.phases.contains(&Phase::Diagnostics);
            let mut refusals =
                inquiry.case.observations.extract_if(.., |own| own.rule == "dcgm.not_run" && !has_results);
            return refusals.next().map_or(Ok(()), |refusal| Err(refusal.evidence));
        };
        let (end, output) = self.shell(command).await;
        let before = inquiry.case.observations.len();
        match (
            inquiry.take("diagnostics_command", &output) && inquiry.case.phases.contains(&Phase::Diagnostics),
            &end,
        ) {
            (_, CommandEnd::Exited(126 | 127)) => return Err(failure("the command", &end, &output)),
            (false, CommandEnd::Exited(0)) => {
                inquiry.case.cards.iter_mut().for_each(|card| card.is_tested = true)
            }
            (true, CommandEnd::Exited(code)) if *code == 0 || inquiry.case.observations.len() > before => {}
            _ => inquiry.case.note("command.failed", None, &failure("diagnostics_command", &end, &output)),
        }
        inquiry.case.phases.insert(Phase::Diagnostics);
        Ok(())
    }

    async fn network(&self, inquiry: &mut Inquiry) -> Ran {
        let has_ports = inquiry.take("/sys/class/infiniband", &self.machine.ports());
        inquiry.case.ports.get_or_insert_default();
        let Some(command) = &self.settings.nccl_command else {
            return if has_ports { Ok(()) } else { Err("there is no RDMA port, and no nccl_command".into()) };
        };
        self.are_idle(inquiry)?;
        let (end, output) = self.shell(command).await;
        let is_known = inquiry.take("nccl_command", &output) && output.contains("# nThread");
        match end {
            CommandEnd::Exited(126 | 127) => return Err(failure("nccl_command", &end, &output)),
            CommandEnd::Exited(0) if is_known => {}
            _ => inquiry.case.note("nccl.failed", None, &failure("nccl_command", &end, &output)),
        }
        Ok(())
    }

    /// A failure falls on the cards whose UUIDs the command prints.
    async fn custom(&self, custom: &Custom, inquiry: &mut Inquiry) {
        let (end, output) = self.shell(&custom.command).await;
        inquiry.keep(&custom.rule(), &output);
        inquiry.case.phases.insert(custom.phase);
        let how = failure(&custom.name, &end, &output);
        match end {
            CommandEnd::Exited(0) => {}
            CommandEnd::Exited(1..=125) => {
                let card = |line: &str| {
                    GpuUuid::find(line).and_then(|uuid| {
                        inquiry.case.cards.iter().position(|card| card.uuid.as_ref() == Some(&uuid))
                    })
                };
                let named = Vec::from_iter(output.lines().filter_map(|line| Some((Some(card(line)?), line))));
                // A tool that lists its devices and then fails has blamed none of them.
                let with_uuid = inquiry.case.cards.iter().filter(|card| card.uuid.is_some()).count();
                let names_all =
                    inquiry.case.cards.len() > 1 && inquiry.case.named_in(&output).len() >= with_uuid;
                let notes = if named.is_empty() || names_all { vec![(None, &*how)] } else { named };
                notes
                    .into_iter()
                    .for_each(|(card, evidence)| inquiry.case.note(&custom.rule(), card, evidence));
            }
            _ => inquiry.case.note("phase.not_run", None, &how),
        }
    }
}
