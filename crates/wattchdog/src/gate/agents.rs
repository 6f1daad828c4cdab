//! The config's `[gate.agents]` table, and the listener that it asks for.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::host;
use wattchdog_adapters::kubernetes::{Client, is_name, is_namespace};
use wattchdog_control::gate::Policy;
use wattchdog_health::checks::Runner;
use wattchdog_runtime::vitals::Vitals;
use wattchdog_server::agents::{self, Auth, ServiceAccount};
use wattchdog_server::{Listener, Tls};

use crate::state::State;
use wattchdog_app::error::Error;
use wattchdog_app::threads;
use wattchdog_app::values::{Time, key_pair};

/// An agent holds one, and a second while it speaks.
const CONNECTIONS: u64 = 40_000;
const FEW_CONNECTIONS: u64 = 2000;
const WAIT: Duration = Duration::from_secs(600);
const LONGEST_WAIT: Duration = Duration::from_secs(86_400);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentSettings {
    listen: SocketAddr,
    service_account: Option<String>,
    token_file: Option<PathBuf>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    wait: Option<Time>,
}

#[derive(Clone)]
pub struct Plan {
    pub wait: Duration,
    listen: SocketAddr,
    account: Option<(String, String)>,
    token_file: Option<PathBuf>,
    tls: Option<[PathBuf; 2]>,
}

impl AgentSettings {
    /// `identity` is what runs the identity phase.
    pub fn validate(self, folder: &Path, identity: &Runner) -> Result<Plan, String> {
        let account = |text: String| {
            let parts = text
                .split_once('/')
                .filter(|(namespace, name)| is_namespace(namespace) && is_name(name));
            parts
                .map(|(namespace, name)| (namespace.into(), name.into()))
                .ok_or("service_account is NAMESPACE/NAME")
        };
        let account = self.service_account.map(account).transpose()?;
        if account.is_none() && self.token_file.is_none() {
            return Err(
                "give a service_account or a token_file: agents must authenticate, since their reports can get a node terminated"
                    .into(),
            );
        }
        let tls = key_pair(self.tls_cert, self.tls_key, folder)?;
        let usual = if *identity == Runner::Collector {
            WAIT
        } else {
            Duration::ZERO
        };
        let wait =
            Some(self.wait.map_or(usual, |time| time.0)).filter(|wait| *wait <= LONGEST_WAIT);
        let (wait, token_file) = (
            wait.ok_or("wait must be at most 24h")?,
            self.token_file.map(|file| folder.join(file)),
        );
        Ok(Plan {
            wait,
            listen: self.listen,
            account,
            token_file,
            tls,
        })
    }
}

impl Plan {
    pub fn warning(&self) -> Option<String> {
        let is_exposed = self.tls.is_none() && !self.listen.ip().is_loopback();
        is_exposed.then(|| {
            "agents' tokens cross the network in the clear; set tls_cert and tls_key".into()
        })
    }

    /// Only the service reads these: an operator's command shares its config, and may not.
    pub fn secrets(&self) -> Result<(Auth, Option<Tls>), String> {
        let tls = self
            .tls
            .clone()
            .map(|[certificate, key]| Tls::new(certificate, key))
            .transpose()?;
        Ok((Auth::new(self.token_file.as_deref())?, tls))
    }

    /// It ends only if it fails.
    pub fn listen(
        self,
        context: Option<String>,
        state: &State,
        policy: &Policy,
        files: u64,
        vitals: Vitals,
    ) -> Result<impl Future<Output = Result<Infallible, String>> + use<>, Error> {
        let (auth, tls) = self.secrets().map_err(Error::new)?;
        let failed = |error| {
            Error::new(format!(
                "cannot listen for agents on {}: {error}",
                self.listen
            ))
        };
        // Agents must not take the files that the store and the commands need.
        let limit = host::allow_open_files(files + CONNECTIONS).err();
        let connections = limit.map_or(CONNECTIONS, |limit| {
            limit.saturating_sub(files).max(limit / 2)
        });
        if connections < FEW_CONNECTIONS {
            tracing::warn!(
                "the open-file limit leaves room for only {connections} agents; raise `ulimit -n`"
            );
        }
        let listener = Listener::bind(self.listen, tls, connections as usize).map_err(failed)?;
        tracing::info!("Agents: {}", listener.url().map_err(failed)?);
        let (location, name, judge) = (
            state.location.clone(),
            policy.name.clone(),
            policy.judge.clone(),
        );
        let serve = async move |store| {
            let account = match self.account {
                Some((namespace, name)) => Some(ServiceAccount::new(
                    Client::new(context).await?,
                    &namespace,
                    &name,
                )),
                None => None,
            };
            agents::serve(listener, store, &name, auth.with(account), judge, vitals)
                .await
                .map_err(|error| error.to_string())
        };
        Ok(threads::apart(location, serve))
    }
}
