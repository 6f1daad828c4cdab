//! A real cluster, with the transports that reach its nodes and the provider that ends them.

use std::rc::Rc;

use futures_util::future::join_all;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{ActionOutcome, BatchRunEnd, RemedyOutcome, RequestId, Target};
use wattchdog_health::checks::{CheckSpec, Runner};
use wattchdog_runtime::gate::{Agents, Cluster, Inbox, Mailbox, Provider, Site, Transport};

use crate::commands::Commands;
use crate::kubernetes::{Jobs, Nodes, RemedyJob};
use crate::providers;

pub struct Kubernetes<M> {
    pub nodes: Nodes,
    pub commands: Commands,
    pub jobs: Option<Jobs>,
    /// `None` if the user has a command for that.
    pub remedy_job: Option<RemedyJob>,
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

    /// A command is left to end, since killing ssh leaves the far end running.
    async fn stop_test(&self, node: &Target) {
        if let Some(jobs) = self
            .jobs
            .as_ref()
            .filter(|jobs| !jobs.specs.is_empty() || self.remedy_job.is_some())
        {
            jobs.stop(node).await;
        }
    }

    async fn remedy(&self, permits: Vec<Permit<Remedy>>) -> Vec<RemedyOutcome> {
        match (&self.remedy_job, &self.jobs) {
            (Some(job), Some(jobs)) => {
                join_all(permits.into_iter().map(|permit| job.run(jobs, permit))).await
            }
            _ => self.commands.remedy(permits).await,
        }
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
