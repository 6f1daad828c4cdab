//! Runs checks on this machine, and hands their output to the test run.

use std::path::Path;
use std::time::Instant;

use wattchdog_adapters::commands::{self, tool_output};
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::machine::collector::{Collector, Detail, Source, TimeLimit};
use wattchdog_health::checks::{CheckSpec, NotRun, Runner, Tool};
use wattchdog_health::{Phase, RuleId};

use super::Inquiry;
use super::settings::CheckSettings;

pub struct Live<'a> {
    machine: &'a Machine,
    settings: &'a CheckSettings,
    /// DCGM's, if one was chosen.
    pub level: Option<u8>,
    source: Option<Source>,
    /// The checks of a phase share it.
    deadline: Instant,
}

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

    /// Runs each check of the phase. Gives the first reason that one of them did not run.
    pub async fn run(&mut self, phase: Phase, inquiry: &mut Inquiry) -> Result<(), NotRun> {
        let checks = self.settings.checks(phase, self.level, self.is_amd());
        // It is read once, since a check that has run may leave a finding that hides it.
        let objection = self.idle_objection(inquiry);
        let Some(first) = checks.first() else {
            return Err(objection.unwrap_or("no diagnostics are chosen".into()));
        };
        self.deadline = Instant::now() + first.time_limit;

        let mut outcome = Ok(());
        for check in &checks {
            let ran = match (&objection, &check.runner) {
                (Some(why), _) if check.needs_idle => Err(why.clone()),
                (_, Runner::Command { command, tool }) => {
                    self.command(check, command, tool, inquiry).await
                }
                _ => self.collect(phase, inquiry).await,
            };
            outcome = outcome.and(ran);
        }
        let has_ports = inquiry
            .run
            .evidence
            .ports
            .as_ref()
            .is_some_and(|ports| !ports.is_empty());
        if phase == Phase::Network && checks.len() == 1 && !has_ports {
            return Err("there is no RDMA port, and no nccl_command".into());
        }
        outcome
    }

    fn idle_objection(&self, inquiry: &Inquiry) -> Option<String> {
        let may_be_in_use = self.is_amd() && self.machine.is_amd_in_use() != Some(false);
        inquiry
            .run
            .idle_objection()
            .or(may_be_in_use.then(|| "the GPUs may be in use".into()))
    }

    async fn command(
        &self,
        check: &CheckSpec,
        command: &str,
        tool: &Tool,
        inquiry: &mut Inquiry,
    ) -> Result<(), NotRun> {
        let program = std::env::current_exe().unwrap_or_default();
        let environment = [("WATTCHDOG", &*program.to_string_lossy())];
        let time_left = self.deadline.saturating_duration_since(Instant::now());
        let captured = commands::capture(command, &environment, time_left).await;
        let name = match tool {
            Tool::Dcgm => command.to_owned(),
            Tool::Custom(name) => {
                inquiry.run.evidence.phases.insert(check.phase);
                RuleId::Custom(name.clone()).to_string()
            }
            _ => check.name.clone(),
        };
        let ran = inquiry.take(&tool_output(tool.clone(), &name, &check.name, captured));
        // DCGM that nobody asked for need not be there, if a command of the user's tests the cards.
        let is_optional = *tool == Tool::Dcgm
            && self.level.is_none()
            && self
                .settings
                .commands
                .iter()
                .any(|custom| custom.phase == check.phase);
        if is_optional { Ok(()) } else { ran }
    }

    fn collector(&self) -> Collector<'a> {
        Collector {
            machine: self.machine,
            chroot: false,
            time_limit: TimeLimit::AllBy(self.deadline),
        }
    }

    async fn collect(&mut self, phase: Phase, inquiry: &mut Inquiry) -> Result<(), NotRun> {
        let disk = self.settings.disk.as_deref().unwrap_or(Path::new("/"));
        match phase {
            Phase::Identity => self.identity(inquiry).await,
            Phase::Host => inquiry.take(&self.collector().host(disk)?),
            Phase::Hardware => self.hardware(inquiry).await,
            Phase::Diagnostics => Err("the collector has no diagnostics".into()),
            Phase::Network => inquiry.take(&self.collector().ports()),
        }
    }

    async fn identity(&mut self, inquiry: &mut Inquiry) -> Result<(), NotRun> {
        // This one reading also serves the hardware phase.
        let Some((source, list)) = self.collector().list(Detail::Full).await else {
            let (rule, detail) = match self.machine.any_gpu() {
                Some(pci) => (
                    RuleId::DriverMissing,
                    format!(
                        "there is a GPU at {pci}, and no nvidia-smi, NVML, amd-smi or rocm-smi"
                    ),
                ),
                None => (
                    RuleId::GpuNone,
                    "there is none on the PCI bus, and no driver".into(),
                ),
            };
            inquiry.run.evidence.note(rule, None, &detail);
            return Ok(());
        };
        self.source = Some(source);
        for output in list.iter().chain(&self.collector().pci_bus()) {
            inquiry.take(output)?;
        }
        Ok(())
    }

    async fn hardware(&self, inquiry: &mut Inquiry) -> Result<(), NotRun> {
        if let Some(source) = self.source {
            for output in self
                .collector()
                .health(source, &inquiry.run.evidence.cards)
                .await
            {
                inquiry.take(&output)?;
            }
        }
        let evidence = &mut inquiry.run.evidence;
        if self.source == Some(Source::Nvml) {
            evidence.note(RuleId::NvmlPartial, None, "nvidia-smi is not installed");
        }
        let has_health = evidence.phases.contains(&Phase::Hardware);
        self.kernel_log(inquiry);
        if self.is_amd() && !has_health {
            return Err("neither amd-smi nor amdgpu gives error counts".into());
        }
        Ok(())
    }

    pub fn kernel_log(&self, inquiry: &mut Inquiry) {
        // A log that cannot be read says so, and is read like any other.
        let _ = inquiry.take(&self.collector().kernel_log());
    }

    fn is_amd(&self) -> bool {
        self.source.is_some_and(Source::is_amd)
    }
}
