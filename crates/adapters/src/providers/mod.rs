//! What ends a node's instance: the config's `terminate_with`. A cloud is a module here, and a variant of
//! [`ProviderName`] and of [`Provider`].

pub mod aws;

use futures_util::future::join_all;
use serde::Deserialize;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::Terminate;
use wattchdog_control::gate::{ActionOutcome, Target};

use crate::commands::Commands;
use crate::kubernetes::Nodes;
use aws::Aws;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProviderName {
    Aws,
    DeleteNode,
    Command,
    #[default]
    None,
}

impl ProviderName {
    /// Whether it has a way of its own to tell of a faulty instance.
    pub fn can_report(self) -> bool {
        self == Self::Aws
    }
}

/// Each answer has one outcome for each node, in order.
pub enum Provider {
    Aws(Box<Aws>),
    DeleteNode,
    Command,
}

impl Provider {
    /// It makes no call.
    pub fn new(name: ProviderName, aws_region: Option<String>) -> Self {
        match name {
            ProviderName::Aws => Self::Aws(Box::new(Aws::new(aws_region))),
            ProviderName::DeleteNode => Self::DeleteNode,
            // With none, the authority grants no termination.
            ProviderName::Command | ProviderName::None => Self::Command,
        }
    }

    pub async fn has_credentials(&self) -> Result<(), String> {
        match self {
            Self::Aws(aws) => aws.has_credentials().await,
            Self::DeleteNode | Self::Command => Ok(()),
        }
    }

    pub(crate) async fn report(
        &self,
        permits: &[Permit<Terminate>],
        send_replacements: bool,
    ) -> Vec<ActionOutcome> {
        match self {
            Self::Aws(aws) => aws.report(permits, send_replacements).await,
            Self::DeleteNode | Self::Command => vec![ActionOutcome::Done; permits.len()],
        }
    }

    pub(crate) async fn terminate(
        &self,
        permits: Vec<Permit<Terminate>>,
        nodes: &Nodes,
        commands: &Commands,
    ) -> Vec<ActionOutcome> {
        match self {
            Self::Aws(aws) => aws.terminate(&permits).await,
            Self::DeleteNode => nodes.delete(&permits).await,
            Self::Command => commands.terminate(&permits).await,
        }
    }

    /// `Done` for an instance that is gone.
    pub(crate) async fn confirm(&self, targets: &[Target], nodes: &Nodes) -> Vec<ActionOutcome> {
        match self {
            Self::Aws(aws) => aws.confirm(targets).await,
            Self::DeleteNode | Self::Command => {
                join_all(targets.iter().map(|node| nodes.is_gone(node))).await
            }
        }
    }
}
