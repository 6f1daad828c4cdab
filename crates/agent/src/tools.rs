//! An agent's answer for each phase: what the collector reads.

use std::path::PathBuf;
use std::time::Duration;

use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::machine::collector::{Collector, Detail, TimeLimit};
use wattchdog_control::gate::{Report, ReportPart};
use wattchdog_health::Phase;
use wattchdog_health::checks::{NotRun, TestRun, ToolOutput};

const TIME_LIMIT: Duration = Duration::from_secs(45);
const NO_SOURCE: &str = "there is no nvidia-smi or amd-smi, and amdgpu drives no card";

pub struct Tools {
    pub machine: Machine,
    /// Run the tools that are under the machine's root, and not those on our own `PATH`.
    pub chroot: bool,
    pub disk: PathBuf,
}

impl Tools {
    pub(crate) async fn run(&self, phase: Phase) -> Report {
        let outputs = match phase {
            Phase::Identity => self.identity().await,
            Phase::Host => self.collector().host(&self.disk).map(|output| vec![output]),
            Phase::Hardware => self.hardware().await,
            Phase::Diagnostics | Phase::Network => {
                Err(format!("an agent does not run the {phase} phase"))
            }
        };
        match outputs {
            Ok(outputs) => report_of(outputs),
            Err(why) => Report {
                remark: Some(why),
                ..Report::default()
            },
        }
    }

    fn collector(&self) -> Collector<'_> {
        Collector {
            machine: &self.machine,
            chroot: self.chroot,
            time_limit: TimeLimit::EachTool(TIME_LIMIT),
        }
    }

    async fn identity(&self) -> Result<Vec<ToolOutput>, NotRun> {
        let (_, list) = self
            .collector()
            .list(Detail::Identity)
            .await
            .ok_or(NO_SOURCE)?;
        Ok(list)
    }

    /// It has the ports too, since they are cheap to read and the network phase is a Job's. The kernel's
    /// errors travel in the agent's report, so only a failure to read them is told here.
    async fn hardware(&self) -> Result<Vec<ToolOutput>, NotRun> {
        let collector = self.collector();
        let (source, mut outputs) = collector.list(Detail::Full).await.ok_or(NO_SOURCE)?;
        if !outputs.iter().all(ToolOutput::has_succeeded) {
            return Ok(outputs);
        }
        let mut run = TestRun::default();
        for output in &outputs {
            run.take(output)?;
        }
        for output in collector.health(source, &run.evidence.cards).await {
            run.take(&output)?;
            outputs.push(output);
        }
        // The ports must not make an answer that says nothing of the cards look like a whole one.
        if !run.evidence.phases.contains(&Phase::Hardware) {
            return Ok(outputs);
        }
        outputs.extend(collector.pci_bus());
        outputs.push(collector.ports());
        if self.machine.open_kernel_log().is_err() {
            outputs.push(collector.kernel_log());
        }
        Ok(outputs)
    }
}

fn report_of(outputs: Vec<ToolOutput>) -> Report {
    let mut report = Report::default();
    for mut output in outputs {
        if !output.has_succeeded() && report.remark.is_none() {
            report.remark = Some(output.summary);
        }
        if !output.text.is_empty() && !output.text.ends_with('\n') {
            output.text.push('\n');
        }
        report.text += &output.text;
        report.parts.push(ReportPart {
            tool: output.tool,
            end: output.end,
            bytes: output.text.len(),
        });
    }
    report
}
