//! An agent's answer for each phase: what the collector reads, as one text.

use std::path::PathBuf;
use std::time::Duration;

use wattchdog_control::evidence::CommandEnd;
use wattchdog_health::{Evidence, Phase, read};

use super::collector::{Collector, Detail, Output, TimeLimit};
use super::{Machine, kernel_log_refusal};

const TIME_LIMIT: Duration = Duration::from_secs(45);
const NO_SOURCE: &str = "there is no nvidia-smi or amd-smi, and amdgpu drives no card";

#[derive(Debug, Default)]
pub struct Printed {
    pub text: String,
    /// How a tool failed.
    pub remark: Option<String>,
    pub is_hung: bool,
}

impl Printed {
    fn failed(why: String) -> Self {
        Self {
            remark: Some(why),
            ..Self::default()
        }
    }

    fn add_text(&mut self, text: &str) {
        if !self.text.is_empty() && !self.text.ends_with('\n') {
            self.text.push('\n');
        }
        self.text += text;
    }

    fn add(&mut self, outputs: impl IntoIterator<Item = Output>) {
        for output in outputs {
            self.add_text(&output.text);
            self.is_hung |= output.end == CommandEnd::TimedOut;
            if !output.has_succeeded() {
                self.remark.get_or_insert_with(|| output.failure());
            }
        }
    }
}

pub struct Tools {
    pub machine: Machine,
    /// Run the tools that are under the machine's root, and not those on our own `PATH`.
    pub chroot: bool,
    pub disk: PathBuf,
}

impl Tools {
    pub async fn run(&self, phase: Phase) -> Printed {
        match phase {
            Phase::Identity => self.identity().await,
            Phase::Host => match self.machine.host(&self.disk) {
                Ok(text) => Printed {
                    text,
                    ..Printed::default()
                },
                Err(error) => Printed::failed(format!(
                    "/proc or {} cannot be read: {error}",
                    self.disk.display()
                )),
            },
            Phase::Hardware => self.hardware().await,
            Phase::Diagnostics | Phase::Network => {
                Printed::failed(format!("an agent does not run the {phase} phase"))
            }
        }
    }

    fn collector(&self) -> Collector<'_> {
        Collector {
            machine: &self.machine,
            chroot: self.chroot,
            time_limit: TimeLimit::EachTool(TIME_LIMIT),
        }
    }

    async fn identity(&self) -> Printed {
        let Some((_, list)) = self.collector().list(Detail::Identity).await else {
            return Printed::failed(NO_SOURCE.into());
        };
        let mut printed = Printed::default();
        printed.add(list);
        printed
    }

    /// It has the ports too, since they are cheap to read and the network phase is a Job's. The kernel's
    /// errors travel in the agent's report, so only a failure to read them is told here.
    async fn hardware(&self) -> Printed {
        let collector = self.collector();
        let Some((source, list)) = collector.list(Detail::Full).await else {
            return Printed::failed(NO_SOURCE.into());
        };
        let mut printed = Printed::default();
        printed.add(list);
        if printed.remark.is_some() {
            return printed;
        }
        let mut evidence = Evidence::default();
        read::known(&[&printed.text], &mut evidence);
        let health = collector.health(source, &evidence.cards).await;
        read::known(
            &Vec::from_iter(health.iter().map(|output| &*output.text)),
            &mut evidence,
        );
        printed.add(health);
        // The ports must not make an answer that says nothing of the cards look like a whole one.
        if !evidence.phases.contains(&Phase::Hardware) {
            return printed;
        }
        printed.add(collector.pci_bus());
        printed.add_text(&self.machine.ports());
        if let Err(error) = self.machine.open_kernel_log() {
            printed.add_text(&kernel_log_refusal(&error));
        }
        printed
    }
}
