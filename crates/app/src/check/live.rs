//! Runs checks on this machine, and hands their output to the test run.

use std::path::Path;
use std::time::{Duration, Instant};

use wattchdog_adapters::commands::{self, tool_output};
use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::machine::collector::{Collector, Detail, Source, TimeLimit};
use wattchdog_health::burn::{End, GpuResults, Results};
use wattchdog_health::checks::{CheckSpec, NotRun, Runner, TestRun, Tool, ToolOutput};
use wattchdog_health::{Judge, Phase, RuleId};

use super::settings::CheckSettings;
use super::{Inquiry, burn};

/// How long `burn` runs in place of each of DCGM's levels, from 1 on.
const BURN_LENGTHS: [Duration; 4] = [
    Duration::from_secs(30),
    burn::USUAL_LENGTH,
    Duration::from_mins(10),
    Duration::from_mins(30),
];

pub struct Live<'a> {
    machine: &'a Machine,
    settings: &'a CheckSettings,
    /// DCGM's, if one was chosen.
    pub level: Option<u8>,
    /// The diagnostics phase must run, whatever the level.
    pub needs_diagnostics: bool,
    source: Option<Source>,
    /// The checks of a phase share it.
    deadline: Instant,
}

fn take_results(results: &Results, inquiry: &mut Inquiry) -> Result<(), NotRun> {
    let text = serde_json::to_string(results).expect("the results have only string keys");
    inquiry.take(&ToolOutput::of_files(Tool::Burn, "wattchdog burn", text))
}

/// The error is why the first card was skipped.
fn unless_all_skipped(results: Results) -> Result<Results, NotRun> {
    let is_skipped = |gpu: &GpuResults| matches!(gpu.end, End::Skipped(_));
    match results.gpus.first().map(|gpu| &gpu.end) {
        Some(End::Skipped(why)) if results.gpus.iter().all(is_skipped) => Err(why.clone()),
        _ => Ok(results),
    }
}

impl<'a> Live<'a> {
    pub fn new(machine: &'a Machine, settings: &'a CheckSettings, level: Option<u8>) -> Self {
        Self {
            machine,
            settings,
            level,
            needs_diagnostics: false,
            source: None,
            deadline: Instant::now(),
        }
    }

    /// Runs each check of the phase. Gives the first reason that one of them did not run.
    pub async fn run(
        &mut self,
        phase: Phase,
        judge: &Judge,
        inquiry: &mut Inquiry,
    ) -> Result<(), NotRun> {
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
                (
                    _,
                    Runner::Command {
                        command,
                        tool: Tool::Dcgm,
                    },
                ) => self.dcgm(check, command, judge, inquiry).await,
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
        inquiry.take(&tool_output(tool.clone(), &name, &check.name, captured))
    }

    /// Where diagnostics were asked for, `burn` tests the cards that DCGM does not.
    async fn dcgm(
        &mut self,
        check: &CheckSpec,
        command: &str,
        judge: &Judge,
        inquiry: &mut Inquiry,
    ) -> Result<(), NotRun> {
        let ran = self.command(check, command, &Tool::Dcgm, inquiry).await;
        // DCGM that nobody asked for need not be there, if a command of the user's tests the cards.
        if self.level.is_none()
            && self
                .settings
                .commands
                .iter()
                .any(|custom| custom.phase == check.phase)
        {
            return Ok(());
        }
        let is_asked_for = self.level.is_some() || self.needs_diagnostics;
        let has_gap = ran.is_err() || inquiry.run.has_card_that_dcgm_skipped();
        if !is_asked_for || !has_gap || inquiry.run.idle_objection().is_some() {
            return ran;
        }
        let length =
            BURN_LENGTHS[usize::from(self.level.unwrap_or(1)) - 1].min(check.time_limit / 2);
        let mut plan = burn::Plan::new(length);
        plan.silence = plan.silence.min(check.time_limit);
        let cards = &inquiry.run.evidence.cards;
        if cards.iter().any(|card| card.is_tested) {
            let untested = cards
                .iter()
                .filter(|card| !card.is_tested)
                .filter_map(|card| card.uuid.as_ref());
            plan.only = untested.map(|uuid| uuid.as_str().to_owned()).collect();
        }
        let loaded = self.load(&plan, judge, inquiry).await;
        match (loaded.and_then(unless_all_skipped), ran) {
            (Ok(results), Ok(())) => take_results(&results, inquiry),
            (Ok(results), Err(why)) => {
                inquiry
                    .conduct
                    .warnings
                    .push(format!("`burn` was run in place of DCGM: {why}."));
                take_results(&results, inquiry)
            }
            (Err(why_not), Ok(())) => {
                inquiry
                    .conduct
                    .warnings
                    .push(format!("`burn` could not take DCGM's place: {why_not}."));
                Ok(())
            }
            (Err(why_not), Err(why)) => Err(format!(
                "{why}, and `burn` could not take its place: {why_not}"
            )),
        }
    }

    pub async fn burn(
        &mut self,
        plan: &burn::Plan,
        judge: &Judge,
        inquiry: &mut Inquiry,
    ) -> Result<(), NotRun> {
        take_results(&self.load(plan, judge, inquiry).await?, inquiry)
    }

    /// The cards and the kernel's log have been read. They are read again after the load.
    async fn load(
        &mut self,
        plan: &burn::Plan,
        judge: &Judge,
        inquiry: &mut Inquiry,
    ) -> Result<Results, NotRun> {
        let before = &inquiry.run.evidence;
        if self.is_amd() {
            return Err("burn tests only NVIDIA's cards".into());
        }
        if let Some(why) = inquiry.run.unknown_use() {
            return Err(why);
        }
        if let Some(card) = burn::unnamed_card(plan, before) {
            return Err(format!(
                "{} has no UUID, which burn needs to select it",
                card.name()
            ));
        }
        let (mut results, traces) = burn::run(plan, before, &judge.weigh(before)).await;

        self.deadline = Instant::now() + self.settings.timeout(Phase::Hardware, 0);
        let mut after = TestRun::default();
        let list = self.collector().list(Detail::Full).await;
        for output in list
            .into_iter()
            .flat_map(|(_, list)| list)
            .chain([self.collector().kernel_log()])
        {
            after.take(&output)?;
        }
        burn::compare_readings(&mut results, before, &after.evidence);
        inquiry.conduct.traces = traces;
        Ok(results)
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
