//! What a config file asks to have run.

use std::path::PathBuf;

use wattchdog_adapters::host;

use super::settings::{Pages, Service};
use crate::gate;
use crate::workload::Watches;
use wattchdog_app::error::{Error, Result};

/// A subject whose checks all hang holds three sockets and a waiting probe, and pipes for its commands.
const FILES_PER_SUBJECT: u64 = 8;
/// Sockets to the API server, and files for the commands of many batches.
const FILES_FOR_A_GATE: u64 = 4096;
const PODS_A_WORKLOAD: usize = 1000;

#[derive(Default)]
pub struct Jobs {
    /// Without one, this is `watch`, which does nothing else.
    pub file: Option<PathBuf>,
    pub watches: Watches,
    pub gate: Option<gate::Gate>,
    pub service: Service,
    pub stamps: Stamps,
}

/// What tells a reload that a part of the config has changed.
#[derive(Default)]
pub struct Stamps {
    /// The keys that only a restart can change.
    pub fixed: Vec<(&'static str, String)>,
    pub gate: String,
}

impl Jobs {
    pub fn name(&self) -> String {
        self.file.clone().unwrap_or_default().display().to_string()
    }

    pub fn require_work(&self) -> Result<()> {
        match self.watches.is_empty() && self.gate.is_none() && self.service.work.is_idle() {
            true => Err(Error::new(format!("{} has no job to run", self.name()))
                .help("add a [[watch]] table with a url, or a [gate]")),
            false => Ok(()),
        }
    }

    /// Returns how many it needs.
    pub(super) fn allow_files(&self) -> u64 {
        let servers = self.watches.subjects.len() + PODS_A_WORKLOAD * self.watches.workloads.len();
        let files = 256
            + FILES_PER_SUBJECT * servers as u64
            + self.gate.as_ref().map_or(0, |_| FILES_FOR_A_GATE)
            + self
                .service
                .pages
                .as_ref()
                .map_or(0, |_| Pages::CONNECTIONS as u64);
        if let Err(limit) = host::allow_open_files(files) {
            tracing::warn!(
                "only {limit} files may be open, so probes cannot be sent if many servers hang; raise `ulimit -n`"
            );
        }
        files
    }
}
