//! The config's `[[gate.checks]]`: tests beside each phase's usual one.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::kubernetes::is_namespace;
use wattchdog_health::Phase;
use wattchdog_health::checks::{CheckSpec, Group, Grouping, Runner, Tool};

use super::LONGEST_TIME;
use wattchdog_app::values::Time;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExtraCheck {
    name: String,
    phase: Phase,
    command: Option<String>,
    job: Option<PathBuf>,
    nodes: Option<usize>,
    bus_bandwidth: Option<f64>,
    timeout: Option<Time>,
}

impl ExtraCheck {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Gives its spec, and its Job's file if it has one.
    pub fn validate(self, usual_limit: Duration) -> Result<(CheckSpec, Option<PathBuf>), String> {
        let refuse = |why: &str| Err(format!("{:?}: {why}", self.name));
        if !is_namespace(&self.name) || self.name.parse::<Phase>().is_ok() {
            return refuse(
                "name must have only lower-case letters, digits and hyphens, and must not be the name of a phase",
            );
        }
        if self.phase == Phase::Identity {
            return refuse("checks cannot be added to the identity phase; choose another phase");
        }
        let runner = match (&self.command, &self.job) {
            (Some(command), None) if !command.trim().is_empty() => Runner::Command {
                command: command.clone(),
                tool: Tool::Unknown,
            },
            (None, Some(_)) if self.phase.is_cheap() => {
                return refuse(
                    "job works only in the diagnostics and network phases; use command here",
                );
            }
            (None, Some(_)) => Runner::Job,
            _ => return refuse("give a command or a job, and not both"),
        };
        let group = match self.nodes {
            None | Some(1) if self.bus_bandwidth.is_some() => {
                return refuse(
                    "bus_bandwidth is for checks on 2 nodes or more; for a single node, set it in the profile",
                );
            }
            None | Some(1) => None,
            Some(_) if runner == Runner::Job || self.phase != Phase::Network => {
                return refuse(
                    "a check on several nodes must be a command in the network phase; to run a job on pairs of nodes, use [gate.fabric]",
                );
            }
            Some(nodes) if !(2..=1000).contains(&nodes) => {
                return refuse("nodes must be from 1 to 1000");
            }
            Some(nodes) => Some(Group {
                grouping: Grouping::Together(nodes),
                bus_bandwidth: self.bus_bandwidth,
            }),
        };
        if self
            .bus_bandwidth
            .is_some_and(|floor| !(floor.is_finite() && floor > 0.0))
        {
            return refuse("bus_bandwidth must be more than zero");
        }
        let time_limit = self.timeout.map_or(usual_limit, |time| time.0);
        if time_limit.is_zero() || time_limit > LONGEST_TIME {
            return refuse("timeout must be more than zero, and at most 30 days");
        }
        let spec = CheckSpec {
            name: self.name,
            group,
            ..CheckSpec::of_phase(self.phase, runner, time_limit)
        };
        Ok((spec, self.job))
    }
}
