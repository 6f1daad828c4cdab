//! A real cluster, with the transports that reach its nodes and the provider that ends them.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{CallEnd, Ending, Target, Ticket};
use wattchdog_health::Phase;
use wattchdog_runtime::gate::{Agents, Cluster, Inbox, Mailbox, Provider, Site, Transport};

use crate::aws::Aws;
use crate::commands::Commands;
use crate::kubernetes::{Jobs, Nodes};

pub enum Means {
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
    pub means: Means,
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

    async fn run(&self, ticket: Ticket, phase: Phase, nodes: &[Target], inbox: &Inbox) -> CallEnd {
        match (&self.jobs, &self.agents) {
            (Some(jobs), _) if jobs.phases.contains_key(&phase) => {
                jobs.run(ticket, phase, nodes, inbox).await
            }
            (_, Some((agents, limits))) if let Some(limit) = limits.get(&phase) => {
                agents.run(ticket, phase, nodes, *limit, inbox).await
            }
            _ => self.commands.run(ticket, phase, nodes, inbox).await,
        }
    }

    async fn remedy(&self, permits: &[Permit<Remedy>]) -> Ending {
        self.commands.remedy(permits).await
    }
}

impl<M> Provider for Kubernetes<M> {
    async fn report(&self, permits: &[Permit<Terminate>], send_replacements: bool) -> Vec<Ending> {
        let own = async {
            match self.commands.report {
                Some(_) => self.commands.report(permits).await,
                None => vec![Ending::Done; permits.len()],
            }
        };
        let Means::Aws(aws) = &self.means else {
            return own.await;
        };
        let (own, aws) = tokio::join!(own, aws.report(permits, send_replacements));
        own.into_iter()
            .zip(aws)
            .map(|(own, aws)| if own == Ending::Done { aws } else { own })
            .collect()
    }

    async fn terminate(&self, permits: &[Permit<Terminate>]) -> Vec<Ending> {
        match &self.means {
            Means::Aws(aws) => aws.terminate(permits).await,
            Means::DeleteNode => self.nodes.delete(permits).await,
            Means::Command => self.commands.terminate(permits).await,
        }
    }

    async fn confirm(&self, nodes: &[Target]) -> Vec<Ending> {
        match &self.means {
            Means::Aws(aws) => aws.confirm(nodes).await,
            Means::DeleteNode | Means::Command => {
                join_all(nodes.iter().map(|node| self.nodes.is_gone(node))).await
            }
        }
    }
}
