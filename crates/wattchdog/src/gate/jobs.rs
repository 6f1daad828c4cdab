//! The config's `[gate.jobs]` table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::files;
use wattchdog_adapters::kubernetes::{Client, JobSpec, Jobs, is_key, is_namespace};
use wattchdog_health::Phase;

const FILE_LIMIT: u64 = 256 << 10;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobSettings {
    namespace: Option<String>,
    resource: Option<String>,
    diagnostics: Option<PathBuf>,
    network: Option<PathBuf>,
}

pub struct Plan {
    namespace: Option<String>,
    resource: String,
    pub phases: BTreeMap<Phase, JobSpec>,
}

impl JobSettings {
    pub fn plan(self, folder: &Path, limits: &BTreeMap<Phase, Duration>) -> Result<Plan, String> {
        let resource = self.resource.unwrap_or("auto".into());
        if !resource.is_empty() && !is_key(&resource) {
            return Err("a resource is like nvidia.com/gpu, or auto, or \"\" for none".into());
        } else if self
            .namespace
            .as_deref()
            .is_some_and(|name| !is_namespace(name))
        {
            return Err("the namespace's name is not valid".into());
        }
        let mut phases = BTreeMap::new();
        for (phase, file) in [
            (Phase::Diagnostics, self.diagnostics),
            (Phase::Network, self.network),
        ] {
            let Some(file) = file.map(|file| folder.join(file)) else {
                continue;
            };
            let spec = JobSpec::parse(&files::read_text(&file, FILE_LIMIT)?, limits[&phase])
                .map_err(|(line, why)| {
                    format!(
                        "{}{}: {why}",
                        file.display(),
                        line.map_or(String::new(), |line| format!(", line {line}"))
                    )
                })?;
            phases.insert(phase, spec);
        }
        Ok(Plan {
            namespace: self.namespace,
            resource,
            phases,
        })
    }
}

impl Plan {
    pub fn on(self, client: &Client) -> Jobs {
        let namespace = self
            .namespace
            .unwrap_or_else(|| client.namespace().to_owned());
        Jobs {
            client: client.clone(),
            namespace,
            resource: self.resource,
            phases: self.phases,
        }
    }
}
