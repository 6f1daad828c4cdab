//! From a `[gate]` that has been checked to the cluster, the transports and the listener.

use std::convert::Infallible;
use std::rc::Rc;

use wattchdog_adapters::commands::Commands;
use wattchdog_adapters::kubernetes::{Client, Keys, Nodes};
use wattchdog_adapters::providers::Provider;
use wattchdog_adapters::site::Kubernetes;
use wattchdog_control::gate::Policy;
use wattchdog_runtime::gate::Agents;
use wattchdog_store::{Post, SqlStore};

use super::{agents, jobs};
use crate::console;
use crate::error::{Error, Result};
use crate::state::State;

pub struct Plan {
    pub policy: Policy,
    pub warnings: Vec<String>,
    pub context: Option<String>,
    pub(super) selector: String,
    pub(super) keys: Keys,
    pub(super) commands: Commands,
    pub(super) jobs: Option<jobs::Plan>,
    pub(super) agents: Option<agents::Plan>,
    pub(super) provider: Rc<Provider>,
}

impl Plan {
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
            .for_each(|warning| console::warn(warning));
        let client = Client::new(self.context.clone())
            .await
            .map_err(|why| Error::no_cluster("the gate", &why))?;
        console::note(&format!("Cluster: {}", client.server));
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

    pub fn start(self, client: Client, store: &SqlStore) -> (Kubernetes<Post>, Policy) {
        let Self {
            policy,
            selector,
            keys,
            commands,
            jobs,
            agents,
            provider,
            ..
        } = self;
        if policy.enforce {
            // Said now, and not only when the first bad node comes.
            let provider = provider.clone();
            tokio::task::spawn_local(async move {
                provider
                    .has_credentials()
                    .await
                    .inspect_err(|why| console::warn(why))
            });
        }
        let transport = agents.as_ref().map(|listener| {
            (
                Agents::new(store.post(&policy.name, policy.enforce)),
                listener.phases.clone(),
            )
        });
        let jobs = jobs.map(|jobs| jobs.on(&client));
        let site = Kubernetes {
            nodes: Nodes {
                client,
                selector,
                keys,
            },
            commands,
            jobs,
            agents: transport,
            provider,
        };
        (site, policy)
    }
}
