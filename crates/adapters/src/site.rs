//! A real cluster, with the transports that reach its nodes and the provider that ends them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{ActionOutcome, BatchRunEnd, RequestId, Target};
use wattchdog_health::Phase;
use wattchdog_runtime::gate::{Agents, Cluster, Inbox, Mailbox, Provider, Site, Transport};

use crate::aws::Aws;
use crate::commands::Commands;
use crate::kubernetes::{Jobs, Nodes};

pub enum Terminator {
    Aws(Rc<Aws>),
    DeleteNode,
    Command,
}

pub struct Kubernetes<M> {
    pub nodes: Nodes,
    pub commands: Commands,
    pub jobs: Option<Jobs>,
    /// With the time limit of each phase that they run.
    pub agents: Option<(Agents<M>, BTreeMap<Phase, Duration>)>,
    pub terminator: Terminator,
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
        if let Some((agents, _)) = &self.agents {
            agents.follow(inbox).await;
        }
    }

    async fn run(
        &self,
        request_id: RequestId,
        phase: Phase,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd {
        match (&self.jobs, &self.agents) {
            (Some(jobs), _) if jobs.phases.contains_key(&phase) => {
                jobs.run(request_id, phase, nodes, inbox).await
            }
            (_, Some((agents, limits))) if let Some(limit) = limits.get(&phase) => {
                agents.run(request_id, phase, nodes, *limit, inbox).await
            }
            _ => self.commands.run(request_id, phase, nodes, inbox).await,
        }
    }

    async fn remedy(&self, permits: &[Permit<Remedy>]) -> ActionOutcome {
        self.commands.remedy(permits).await
    }
}

impl<M> Provider for Kubernetes<M> {
    async fn report(
        &self,
        permits: &[Permit<Terminate>],
        send_replacements: bool,
    ) -> Vec<ActionOutcome> {
        let by_command = async {
            match self.commands.report {
                Some(_) => self.commands.report(permits).await,
                None => vec![ActionOutcome::Done; permits.len()],
            }
        };
        let Terminator::Aws(aws) = &self.terminator else {
            return by_command.await;
        };
        let (by_command, aws) = tokio::join!(by_command, aws.report(permits, send_replacements));
        by_command
            .into_iter()
            .zip(aws)
            .map(|(by_command, aws)| {
                if by_command == ActionOutcome::Done {
                    aws
                } else {
                    by_command
                }
            })
            .collect()
    }

    async fn terminate(&self, permits: &[Permit<Terminate>]) -> Vec<ActionOutcome> {
        match &self.terminator {
            Terminator::Aws(aws) => aws.terminate(permits).await,
            Terminator::DeleteNode => self.nodes.delete(permits).await,
            Terminator::Command => self.commands.terminate(permits).await,
        }
    }

    async fn confirm(&self, nodes: &[Target]) -> Vec<ActionOutcome> {
        match &self.terminator {
            Terminator::Aws(aws) => aws.confirm(nodes).await,
            Terminator::DeleteNode | Terminator::Command => {
                join_all(nodes.iter().map(|node| self.nodes.is_gone(node))).await
            }
        }
    }
}
