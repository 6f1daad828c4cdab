//! Gathers each phase's evidence from this machine.

use std::path::Path;
use std::time::Instant;

use wattchdog_adapters::commands::{self, failure};
use wattchdog_adapters::machine::collector::{
    Collector, Detail, NOT_FOUND, Output, Source, TimeLimit,
};
use wattchdog_adapters::machine::{Machine, kernel_log_refusal};
use wattchdog_control::evidence::CommandEnd;
use wattchdog_health::{GpuUuid, Phase, Property, RuleId, Verdict};

use super::Inquiry;
use super::settings::{CheckSettings, Custom};

pub struct Live<'a> {
    pub machine: &'a Machine,
    pub settings: &'a CheckSettings,
    /// DCGM's, if one was chosen.
    pub level: Option<u8>,
    source: Option<Source>,
    deadline: Instant,
}

/// Why a phase, or a command, did not run.
type Ran = Result<(), String>;

impl<'a> Live<'a> {
    pub fn new(machine: &'a Machine, settings: &'a CheckSettings, level: Option<u8>) -> Self {
        Self {
            machine,
            settings,
            level,
            source: None,
            deadline: Instant::now(),
        }
    }

    pub async fn run(&mut self, phase: Phase, inquiry: &mut Inquiry) -> Ran {
        self.deadline = Instant::now() + self.settings.timeout(phase, self.level.unwrap_or(1));
        let custom_checks = Vec::from_iter(
            self.settings
                .commands
                .iter()
                .filter(|custom| custom.phase == phase),
        );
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
        for custom in &custom_checks {
            self.custom(custom, inquiry).await;
        }
        let is_asked_for = match phase {
            Phase::Diagnostics => {
                self.level > Some(0) || self.settings.diagnostics_command.is_some()
            }
            Phase::Network => self.settings.nccl_command.is_some(),
            _ => true,
        };
        if is_asked_for || custom_checks.is_empty() {
            usual
        } else {
            Ok(())
        }
    }

    async fn shell(&self, command: &str) -> (CommandEnd, String) {
        let program = std::env::current_exe()
            .unwrap_or_default()
            .display()
            .to_string();
        commands::capture(
            command,
            &[("WATTCHDOG", &program)],
            self.deadline.saturating_duration_since(Instant::now()),
        )
        .await
    }

    fn collector(&self) -> Collector<'a> {
        Collector {
            machine: self.machine,
            chroot: false,
            time_limit: TimeLimit::AllBy(self.deadline),
        }
    }

    async fn identity(&mut self, inquiry: &mut Inquiry) -> Ran {
        // This one reading also serves the hardware phase.
        let Some((source, list)) = self.collector().list(Detail::Full).await else {
            match self.machine.any_gpu() {
                Some(pci) => {
                    let evidence = format!(
                        "there is a GPU at {pci}, and no nvidia-smi, NVML, amd-smi or rocm-smi"
                    );
                    inquiry
                        .evidence
                        .note(RuleId::DriverMissing, None, &evidence);
                }
                None => inquiry.evidence.note(
                    RuleId::GpuNone,
                    None,
                    "there is none on the PCI bus, and no driver",
                ),
            }
            return Ok(());
        };
        self.source = Some(source);
        for output in list.iter().chain(&self.collector().pci_bus()) {
            take_output(output, inquiry);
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
        if let Some(source) = self.source {
            for output in self
                .collector()
                .health(source, &inquiry.evidence.cards)
                .await
            {
                take_output(&output, inquiry);
            }
        }
        if self.source == Some(Source::Nvml) {
            inquiry
                .evidence
                .note(RuleId::NvmlPartial, None, "nvidia-smi is not installed");
        }
        let has_health = inquiry.evidence.phases.contains(&Phase::Hardware);
        self.kernel_log(inquiry);
        if self.is_amd() && !has_health {
            return Err("neither amd-smi nor amdgpu gives error counts".into());
        }
        Ok(())
    }

    pub fn kernel_log(&self, inquiry: &mut Inquiry) {
        let log = self
            .machine
            .kernel_log()
            .unwrap_or_else(|error| kernel_log_refusal(&error));
        inquiry.take("/dev/kmsg", &log);
    }

    fn is_amd(&self) -> bool {
        self.source.is_some_and(Source::is_amd)
    }

    /// A test takes all of a card's memory and time, so someone's job would die of it.
    fn are_idle(&self, inquiry: &Inquiry) -> Ran {
        match inquiry.evidence.cards.iter().find(|card| card.is_in_use) {
            Some(card) => Err(format!("{} is in use", card.name())),
            None if self.is_amd() && self.machine.is_amd_in_use() != Some(false) => {
                Err("the GPUs may be in use".into())
            }
            _ if inquiry.evidence.observations.iter().any(|observation| {
                observation.rule.is(Property::Gap) || observation.rule.is(Property::Driver)
            }) =>
            {
                Err("it is not known whether the GPUs are in use".into())
            }
            _ => Ok(()),
        }
    }

    async fn diagnostics(&self, inquiry: &mut Inquiry) -> Ran {
        let Some(command) = &self.settings.diagnostics_command else {
            if self.level == Some(0) || self.is_amd() {
                return Err("no diagnostics are chosen".into());
            }
            return self.dcgm(inquiry).await;
        };
        let (end, output) = self.shell(command).await;
        let before = inquiry.evidence.observations.len();
        match (
            inquiry.take("diagnostics_command", &output)
                && inquiry.evidence.phases.contains(&Phase::Diagnostics),
            &end,
        ) {
            (_, CommandEnd::Exited(126 | 127)) => {
                return Err(failure("the command", &end, &output));
            }
            (false, CommandEnd::Exited(0)) => inquiry
                .evidence
                .cards
                .iter_mut()
                .for_each(|card| card.is_tested = true),
            (true, CommandEnd::Exited(code))
                if *code == 0 || inquiry.evidence.observations.len() > before => {}
            _ => inquiry.evidence.note(
                RuleId::CommandFailed,
                None,
                &failure("diagnostics_command", &end, &output),
            ),
        }
        inquiry.evidence.phases.insert(Phase::Diagnostics);
        Ok(())
    }

    async fn dcgm(&self, inquiry: &mut Inquiry) -> Ran {
        let command = format!("dcgmi diag -r {} -j", self.level.unwrap_or(1));
        let (end, output) = self.shell(&command).await;
        if end == CommandEnd::Exited(NOT_FOUND.into()) {
            return Err("dcgmi is not installed".into());
        }
        let before = inquiry.evidence.observations.len();
        let is_known = inquiry.take(&command, &output);
        // dcgmi fails for any finding, even for persistence mode being off.
        let is_explained =
            end == CommandEnd::Exited(0) || inquiry.evidence.observations.len() > before;
        if end == CommandEnd::TimedOut {
            inquiry
                .evidence
                .note(RuleId::DriverHung, None, &failure("dcgmi", &end, &output));
        } else if !(is_known && is_explained) {
            inquiry
                .evidence
                .note(RuleId::DcgmNotRun, None, &failure("dcgmi", &end, &output));
        }
        let has_results = inquiry.evidence.phases.contains(&Phase::Diagnostics);
        let mut refusals = inquiry
            .evidence
            .observations
            .extract_if(.., |noted| noted.rule == RuleId::DcgmNotRun && !has_results);
        refusals
            .next()
            .map_or(Ok(()), |refusal| Err(refusal.detail))
    }

    async fn network(&self, inquiry: &mut Inquiry) -> Ran {
        inquiry.take("/sys/class/infiniband", &self.machine.ports());
        let has_ports = inquiry
            .evidence
            .ports
            .as_ref()
            .is_some_and(|ports| !ports.is_empty());
        let Some(command) = &self.settings.nccl_command else {
            return if has_ports {
                Ok(())
            } else {
                Err("there is no RDMA port, and no nccl_command".into())
            };
        };
        self.are_idle(inquiry)?;
        let (end, output) = self.shell(command).await;
        let is_known = inquiry.take("nccl_command", &output) && output.contains("# nThread");
        match end {
            CommandEnd::Exited(126 | 127) => return Err(failure("nccl_command", &end, &output)),
            CommandEnd::Exited(0) if is_known => {}
            _ => inquiry.evidence.note(
                RuleId::NcclFailed,
                None,
                &failure("nccl_command", &end, &output),
            ),
        }
        Ok(())
    }

    /// A failure falls on the cards whose UUIDs the command prints.
    async fn custom(&self, custom: &Custom, inquiry: &mut Inquiry) {
        let (end, output) = self.shell(&custom.command).await;
        inquiry.keep(&custom.rule().to_string(), &output);
        inquiry.evidence.phases.insert(custom.phase);
        let how = failure(&custom.name, &end, &output);
        match end {
            CommandEnd::Exited(0) => {}
            CommandEnd::Exited(1..=125) => {
                let card = |line: &str| {
                    GpuUuid::find(line).and_then(|uuid| {
                        inquiry
                            .evidence
                            .cards
                            .iter()
                            .position(|card| card.uuid.as_ref() == Some(&uuid))
                    })
                };
                let named = Vec::from_iter(
                    output
                        .lines()
                        .filter_map(|line| Some((Some(card(line)?), line))),
                );
                // A tool that lists its devices and then fails has blamed none of them.
                let with_uuid = inquiry
                    .evidence
                    .cards
                    .iter()
                    .filter(|card| card.uuid.is_some())
                    .count();
                let names_all = inquiry.evidence.cards.len() > 1
                    && inquiry.evidence.named_in(&output).len() >= with_uuid;
                let notes = if named.is_empty() || names_all {
                    vec![(None, &*how)]
                } else {
                    named
                };
                for (card, detail) in notes {
                    inquiry.evidence.note(custom.rule(), card, detail);
                }
            }
            _ => inquiry.evidence.note(RuleId::PhaseNotRun, None, &how),
        }
    }
}

/// Reads the driver's output into the evidence, and notes a failure that the output itself does not explain.
fn take_output(output: &Output, inquiry: &mut Inquiry) {
    let before = inquiry.evidence.observations.len();
    let is_known = inquiry.take(output.name, &output.text);
    let is_bad = |rule: &RuleId| rule.rule().is_some_and(|rule| rule.verdict > Verdict::Ok);
    let is_explained = inquiry
        .evidence
        .observations
        .iter()
        .skip(before)
        .any(|noted| is_bad(&noted.rule));
    if output.end == CommandEnd::TimedOut {
        inquiry
            .evidence
            .note(RuleId::DriverHung, None, &output.failure());
    } else if !(is_known && (output.has_succeeded() || is_explained)) {
        inquiry
            .evidence
            .note(RuleId::DriverError, None, &output.failure());
    }
}
