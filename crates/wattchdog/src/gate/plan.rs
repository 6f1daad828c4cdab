//! From a `[gate]` that has been checked to the cluster, the transports and the listener.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::path::PathBuf;
use std::rc::Rc;

use wattchdog_adapters::commands::Commands;
use wattchdog_adapters::kubernetes::JobSpec;
use wattchdog_adapters::kubernetes::{Client, Keys, Nodes, RemedyJob};
use wattchdog_adapters::providers::Provider;
use wattchdog_adapters::site::Kubernetes;
use wattchdog_control::gate::Policy;
use wattchdog_runtime::gate::Agents;
use wattchdog_store::{Post, SqlStore};

use super::{agents, jobs};
use crate::state::State;
use wattchdog_app::error::{Error, Result};
use wattchdog_app::values::Invalid;

/// Validated, with no file read.
pub struct Plan {
    pub policy: Policy,
    pub warnings: Vec<String>,
    pub context: Option<String>,
    pub(super) selector: String,
    pub(super) keys: Keys,
    pub(super) commands: Commands,
    pub(super) jobs: jobs::JobSettings,
    /// By the names of their checks.
    pub(super) job_files: BTreeMap<String, JobFile>,
    pub(super) remedy_job: Option<RemedyJob>,
    pub(super) agents: Option<agents::Plan>,
    pub(super) provider: Rc<Provider>,
}

/// A plan with the files that it names.
pub struct Gate {
    pub plan: Plan,
    job_specs: BTreeMap<String, JobSpec>,
}

pub(super) struct JobFile {
    pub path: PathBuf,
    /// The table of `[gate]` that names it.
    pub key: &'static str,
    /// Its place among `[[gate.checks]]`. A phase's usual Job has none.
    pub item: Option<usize>,
}

impl Plan {
    pub fn build(self) -> std::result::Result<Gate, Invalid> {
        let mut job_specs = BTreeMap::new();
        for check in &self.policy.checks {
            let Some(file) = self.job_files.get(&check.name) else {
                continue;
            };

            let invalid = |why| Invalid::new(file.key, why).in_item(file.item);
            job_specs.insert(
                check.name.clone(),
                jobs::read(&file.path, check).map_err(invalid)?,
            );
        }
        Ok(Gate {
            plan: self,
            job_specs,
        })
    }

    pub fn check_secrets(&self) -> Result<()> {
        self.agents
            .iter()
            .try_for_each(|agents| agents.secrets().map(drop))
            .map_err(Error::new)
    }

    /// It makes no call.
    pub async fn cluster(&self) -> Result<Client> {
        self.warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        let client = Client::new(self.context.clone())
            .await
            .map_err(|why| Error::no_cluster("the gate", &why))?;
        tracing::info!("Cluster: {}", client.server);
        Ok(client)
    }

    /// `files` are those that the process needs apart from agents' sockets. What it gives ends only if it fails.
    pub fn listen(
        &self,
        state: &State,
        files: u64,
        vitals: &wattchdog_runtime::vitals::Vitals,
    ) -> Result<Option<impl Future<Output = std::result::Result<Infallible, String>> + use<>>> {
        self.agents
            .clone()
            .map(|options| {
                options.listen(
                    self.context.clone(),
                    state,
                    &self.policy,
                    files,
                    vitals.clone(),
                )
            })
            .transpose()
    }
}

impl Gate {
    pub fn start(self, client: Client, store: &SqlStore) -> (Kubernetes<Post>, Policy) {
        let Plan {
            policy,
            selector,
            keys,
            commands,
            jobs,
            remedy_job,
            agents,
            provider,
            ..
        } = self.plan;
        if policy.enforce {
            // Said now, and not only when the first bad node comes.
            let provider = provider.clone();
            tokio::task::spawn_local(async move {
                provider
                    .has_credentials()
                    .await
                    .inspect_err(|why| tracing::warn!("{why}"))
            });
        }
        let transport = agents.map(|_| Agents::new(store.post(&policy.name, policy.enforce)));
        let jobs = Some(jobs.on(&client, self.job_specs));
        let site = Kubernetes {
            nodes: Nodes {
                client,
                selector,
                keys,
            },
            commands,
            jobs,
            remedy_job,
            agents: transport,
            provider,
        };
        (site, policy)
    }
}
