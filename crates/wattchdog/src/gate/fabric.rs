//! The config's `[gate.fabric]` table: nccl-tests in rounds of pairs.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::kubernetes::is_key;
use wattchdog_app::values::Parsed;
use wattchdog_energy::cost::Share;
use wattchdog_health::Phase;
use wattchdog_health::checks::{CheckSpec, Group, Grouping, Runner, Tool};
use wattchdog_health::fabric::DEFAULT_THRESHOLD;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FabricSettings {
    command: Option<String>,
    pub job: Option<PathBuf>,
    threshold: Option<Parsed<Share>>,
    bus_bandwidth: Option<f64>,
    pub rack_label: Option<String>,
}

impl FabricSettings {
    /// `time_limit` is one pair's.
    pub fn validate(&self, time_limit: Duration) -> Result<CheckSpec, String> {
        let runner = match (&self.command, &self.job) {
            (Some(command), None) if !command.trim().is_empty() => Runner::Command {
                command: command.clone(),
                tool: Tool::Unknown,
            },
            (None, Some(_)) => Runner::Job,
            _ => return Err("give a command or a job".into()),
        };
        if self
            .bus_bandwidth
            .is_some_and(|floor| !(floor.is_finite() && floor > 0.0))
        {
            return Err("bus_bandwidth must be more than zero".into());
        }
        if self
            .rack_label
            .as_deref()
            .is_some_and(|label| !is_key(label))
        {
            return Err("rack_label must be a label's key, like example.com/rack".into());
        }
        let threshold = self
            .threshold
            .map_or(DEFAULT_THRESHOLD, |share| share.0.get());
        if threshold <= 0.0 || threshold >= 1.0 {
            return Err("threshold must be more than 0% and less than 100%".into());
        }
        Ok(CheckSpec {
            name: "fabric".into(),
            group: Some(Group {
                grouping: Grouping::Pairs { threshold },
                bus_bandwidth: self.bus_bandwidth,
            }),
            ..CheckSpec::of_phase(Phase::Network, runner, time_limit)
        })
    }
}
