//! A real cluster, with the commands that reach its nodes and the provider that ends them.

use std::rc::Rc;

use futures_util::future::join_all;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::Terminate;
use wattchdog_control::gate::{Ending, Target};
use wattchdog_runtime::gate::{Cluster, Provider, Site, Transport};

use crate::aws::Aws;
use crate::commands::Commands;
use crate::kubernetes::Nodes;

pub enum Means {
    Aws(Rc<Aws>),
    DeleteNode,
    Command,
}

pub struct Kubernetes {
    pub nodes: Nodes,
    pub commands: Commands,
    pub means: Means,
}

impl Site for Kubernetes {
    fn cluster(&self) -> &impl Cluster {
        &self.nodes
    }

    fn transport(&self) -> &impl Transport {
        &self.commands
    }

    fn provider(&self) -> &impl Provider {
        self
    }
}

impl Provider for Kubernetes {
    async fn report(&self, permits: &[Permit<Terminate>], send_replacements: bool) -> Vec<Ending> {
        let own = async {
            match self.commands.report {
                Some(_) => self.commands.report(permits).await,
                None => vec![Ending::Done; permits.len()],
            }
        };
        let Means::Aws(aws) = &self.means else { return own.await };
        let (own, aws) = tokio::join!(own, aws.report(permits, send_replacements));
        own.into_iter().zip(aws).map(|(own, aws)| if own == Ending::Done { aws } else { own }).collect()
    }

    async fn terminate(&self, permits: &[Permit<Terminate>]) -> Vec<Ending> {
        match &self.means {
            Means::Aws(aws) => aws.terminate(permits).await,
            Means::DeleteNode => {
                join_all(permits.iter().map(|permit| self.nodes.delete(&permit.on().target))).await
            }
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
