//! The config's `[gate.jobs]` table.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use wattchdog_adapters::files;
use wattchdog_adapters::kubernetes::{Client, JobSpec, Jobs, is_key, is_namespace};
use wattchdog_health::Phase;
use wattchdog_health::checks::CheckSpec;

const FILE_LIMIT: u64 = 256 << 10;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobSettings {
    namespace: Option<String>,
    resource: Option<String>,
    diagnostics: Option<PathBuf>,
    network: Option<PathBuf>,
}

impl JobSettings {
    pub fn validate(&self) -> Result<(), String> {
        if self
            .resource
            .as_deref()
            .is_some_and(|name| !name.is_empty() && !is_key(name))
        {
            return Err(
                "the resource must be a name like nvidia.com/gpu, or \"auto\", or \"\" for none"
                    .into(),
            );
        }
        if self
            .namespace
            .as_deref()
            .is_some_and(|name| !is_namespace(name))
        {
            return Err("the namespace's name is not valid".into());
        }
        Ok(())
    }

    /// The file of a phase's usual test, if that is a Job.
    pub fn file(&self, phase: Phase) -> Option<&PathBuf> {
        match phase {
            Phase::Diagnostics => self.diagnostics.as_ref(),
            Phase::Network => self.network.as_ref(),
            Phase::Identity | Phase::Host | Phase::Hardware => None,
        }
    }

    pub fn on(self, client: &Client, specs: BTreeMap<String, JobSpec>) -> Jobs {
        Jobs {
            client: client.clone(),
            namespace: self
                .namespace
                .unwrap_or_else(|| client.namespace().to_owned()),
            resource: self.resource.unwrap_or("auto".into()),
            specs,
        }
    }
}

pub fn read(file: &std::path::Path, check: &CheckSpec) -> Result<JobSpec, String> {
    let text = files::read_text(file, FILE_LIMIT)?;
    JobSpec::parse(&text, check.time_limit).map_err(|(line, why)| match line {
        Some(line) => format!("{}, line {line}: {why}", file.display()),
        None => format!("{}: {why}", file.display()),
    })
}
