//! What `--by` can name, and each holder's value of it.

use super::card::Card;
use crate::read::{Owner, plain_label};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dimension {
    Namespace,
    Pod,
    Container,
    Workload,
    Model,
    SlurmJob,
    Node,
    Card,
    Label,
}

/// One part of a group's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Named(String),
    /// The card is held, and nothing gives this label.
    Unlabelled,
    /// The card was not read, and may have changed hands.
    Unknown,
    Nobody,
}

impl Dimension {
    /// Prometheus has a label `job` of its own, which is meant only where no card has Slurm's.
    pub fn of(label: &str, has_slurm: bool) -> Self {
        match plain_label(label).trim_start_matches("exported ") {
            "namespace" | "ns" => Self::Namespace,
            "pod" | "pod name" => Self::Pod,
            "container" | "container name" => Self::Container,
            "workload" => Self::Workload,
            "model name" if label == "modelName" => Self::Label,
            "model" | "model name" => Self::Model,
            "hpc job" | "slurm job" | "slurm" => Self::SlurmJob,
            "job" if has_slurm => Self::SlurmJob,
            "node" | "host" | "hostname" => Self::Node,
            "gpu" | "card" | "device" => Self::Card,
            _ => Self::Label,
        }
    }

    /// Whether it stays the same whoever holds the card.
    pub fn is_of_hardware(self) -> bool {
        matches!(self, Self::Node | Self::Card)
    }

    /// `kept` is the owner's value of the very label that was asked for. Empty is no value.
    pub fn of_owner(self, owner: &Owner, workload: &str, kept: &str) -> String {
        let is_named = !owner.pod.is_empty() || !owner.job.is_empty();
        match self {
            Self::Namespace => owner.namespace.clone(),
            Self::Pod => owner.pod.clone(),
            // A card that no pod holds has its exporter's container.
            Self::Container if !is_named => String::new(),
            Self::Workload if kept.is_empty() && owner.pod.is_empty() => owner.job.clone(),
            Self::Workload if kept.is_empty() => workload.into(),
            Self::Model => owner.model.clone(),
            Self::SlurmJob => owner.job.clone(),
            Self::Node | Self::Card => String::new(),
            Self::Container | Self::Workload | Self::Label => kept.into(),
        }
    }

    pub fn of_card(self, card: &Card) -> Option<&str> {
        match self {
            Self::Node => Some(&card.identity.host),
            Self::Card => Some(&card.id),
            _ => None,
        }
    }
}
