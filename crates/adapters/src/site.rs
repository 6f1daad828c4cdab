//! A real cluster, with the transports that reach its nodes and the provider that ends them.

use std::rc::Rc;

use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{ActionOutcome, BatchRunEnd, RequestId, Target};
use wattchdog_health::checks::{CheckSpec, Runner};
use wattchdog_runtime::gate::{Agents, Cluster, Inbox, Mailbox, Provider, Site, Transport};

use crate::commands::Commands;
use crate::kubernetes::{Jobs, Nodes};
use crate::providers;

pub struct Kubernetes<M> {
    pub nodes: Nodes,
    pub commands: Commands,
    pub jobs: Option<Jobs>,
    pub agents: Option<Agents<M>>,
    pub provider: Rc<providers::Provider>,
}

impl<M: Mailbox> Site for Kubernetes<M> {
    fn cluster(&self) -> &impl Cluster {
        &self.nodes
    }

    fn transport(&self) -> &impl Transport {
        self
    }

    fn provider(&self) -> &impl Provider {
        self
    }
}

impl<M: Mailbox> Transport for Kubernetes<M> {
    async fn follow(&self, inbox: &Inbox) {
        if let Some(agents) = &self.agents {
            agents.follow(inbox).await;
        }
    }

    async fn run(
        &self,
        request_id: RequestId,
        check: &CheckSpec,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd {
        match (&check.runner, &self.jobs, &self.agents) {
            (Runner::Command { command, .. }, ..) => {
                self.commands
                    .run(request_id, check, command, nodes, inbox)
                    .await
            }
            (Runner::Job, Some(jobs), _) => jobs.run(request_id, check, nodes, inbox).await,
            (Runner::Collector, _, Some(agents)) => {
                agents
                    .run(request_id, check.phase, nodes, check.time_limit, inbox)
                    .await
            }
            _ => BatchRunEnd::NotStarted(format!("nothing is configured to run the {check}")),
        }
    }

    async fn remedy(&self, permits: Vec<Permit<Remedy>>) -> ActionOutcome {
        self.commands.remedy(permits).await
    }
}

impl<M> Provider for Kubernetes<M> {
    async fn report(
        &self,
        permits: Vec<Permit<Terminate>>,
        send_replacements: bool,
    ) -> Vec<ActionOutcome> {
        let by_command = async {
            match self.commands.report {
                Some(_) => self.commands.report(&permits).await,
                None => vec![ActionOutcome::Done; permits.len()],
            }
        };
        let (by_command, by_provider) = tokio::join!(
            by_command,
            self.provider.report(&permits, send_replacements)
        );
        let worse = |(by_command, by_provider)| match by_command {
            ActionOutcome::Done => by_provider,
            failure => failure,
        };
        by_command.into_iter().zip(by_provider).map(worse).collect()
    }

    async fn terminate(&self, permits: Vec<Permit<Terminate>>) -> Vec<ActionOutcome> {
        self.provider
            .terminate(permits, &self.nodes, &self.commands)
            .await
    }

    async fn confirm(&self, nodes: &[Target]) -> Vec<ActionOutcome> {
        self.provider.confirm(nodes, &self.nodes).await
    }
}
