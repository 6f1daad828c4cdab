//! A node and its cards, as the gate and the authority both speak of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;
use strum::{EnumString, IntoStaticStr};
use wattchdog_health::ledger::{self, Place};
use wattchdog_health::{GpuUuid, RuleId, Serial};

/// One Node object. Another under the same name is another machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uid(pub Arc<str>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub uid: Uid,
    pub name: String,
    /// Empty if no cloud has set one.
    pub provider_id: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub target: Target,
    /// Rises with every write.
    pub version: u64,
    /// How many taints it has, and the places of ours among them.
    pub taints: usize,
    pub gate_taint: Option<usize>,
    pub held_taint: Option<usize>,
    pub is_deleted: bool,
    pub is_ready: bool,
    /// Cordoned, or marked by an autoscaler that is removing it.
    pub is_draining: bool,
    pub has_gpus: bool,
    /// How many cards it should have, where the cluster knows.
    pub gpus: Option<u32>,
    pub instance_type: String,
    pub zone: String,
    /// Its leaf switch, or whatever else a label says that it shares with its near neighbours.
    pub rack: String,
    pub boot: String,
    pub created: Option<Timestamp>,
    pub our_condition: Option<OurCondition>,
    pub monitor_conditions: Vec<MonitorCondition>,
    /// A label has NVIDIA's GPU Operator run a pod here that holds the cards.
    pub has_running_operands: bool,
    /// We have turned such a label off.
    pub has_paused_operands: bool,
}

/// A condition of another monitor's that the user has chosen, while it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct MonitorCondition {
    pub kind: String,
    pub message: String,
    /// As written. It tells one occurrence from the next.
    pub since: String,
}

/// Our condition on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct OurCondition {
    pub is_healthy: Option<bool>,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default)]
pub struct Pod {
    /// With its namespace and a slash before it.
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub created: Option<Timestamp>,
    /// If it is being deleted, the end of its grace period.
    pub deleted: Option<Timestamp>,
    /// It has the annotation that keeps an autoscaler from evicting it.
    pub asks_to_stay: bool,
    /// It is the GPU Operator's, and holds the cards.
    pub is_operand: bool,
    /// The kind of its controller.
    pub owner: Option<String>,
    pub is_static: bool,
    pub has_our_label: bool,
    pub is_finished: bool,
}

/// A fresh reading, past every cache.
#[derive(Clone, Debug)]
pub struct Inspection {
    /// `None` if no node of that name is ours.
    pub node: Option<Node>,
    pub pods: Vec<Pod>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    pub uuid: Option<GpuUuid>,
    pub serial: Option<Serial>,
    /// What condemns it.
    pub fault: Option<String>,
}

/// Why a node is to be terminated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum TerminationReason {
    Failed,
    /// It came with a card that the ledger condemns.
    Returner,
    Overdue,
}

impl MonitorCondition {
    pub fn rule(kind: &str) -> RuleId {
        RuleId::Condition(kind.into())
    }

    pub fn id(&self) -> String {
        format!("{} {}", self.kind, self.since)
    }
}

impl OurCondition {
    pub fn is_worth_an_event(&self) -> bool {
        self.reason != "Testing"
    }
}

impl Gpu {
    /// Two tools may give different parts of one card's identity.
    pub fn is(&self, other: &Self) -> bool {
        match (&self.uuid, &other.uuid) {
            (Some(uuid), Some(other)) => uuid == other,
            _ => self.serial == other.serial,
        }
    }

    pub fn are_same(these: &[Self], those: &[Self]) -> bool {
        these.len() == those.len() && these.iter().all(|a| those.iter().any(|b| a.is(b)))
    }

    pub fn key(&self) -> Option<String> {
        ledger::key(self.uuid.as_ref(), self.serial.as_ref())
    }

    pub fn name(&self) -> String {
        let serial = self
            .serial
            .as_ref()
            .map(|serial| format!("serial {}", serial.as_str()));
        self.uuid
            .as_ref()
            .map(|uuid| uuid.as_str().to_owned())
            .or(serial)
            .unwrap_or_default()
    }
}

impl Node {
    pub fn is_gated(&self) -> bool {
        self.gate_taint.is_some()
    }

    pub fn takes_work(&self) -> bool {
        self.is_ready && !self.is_draining
    }

    pub fn place(&self, price_per_hour: Option<f64>) -> Place {
        let id = &self.target.provider_id;
        let (provider, path) = id.split_once("://").unwrap_or(("", id));
        // Elsewhere the last part is a name, which the next machine may be given too.
        let instance = if provider == "aws" {
            path.rsplit('/').next().unwrap_or(path)
        } else {
            path
        };
        Place {
            node: self.target.name.clone(),
            instance: instance.to_owned(),
            provider: provider.to_owned(),
            zone: self.zone.clone(),
            instance_type: self.instance_type.clone(),
            boot: if self.boot.is_empty() {
                &self.target.uid.0[..]
            } else {
                &self.boot[..]
            }
            .replace('-', ""),
            booted: self.created,
            price_per_hour,
        }
    }
}

impl Pod {
    pub fn namespace(&self) -> &str {
        self.name
            .split_once('/')
            .map_or("", |(namespace, _)| namespace)
    }

    fn is_workload(&self) -> bool {
        let owner = self.owner.as_deref();
        let is_ours = self.has_our_label && owner == Some("Job");
        !(self.is_finished || self.is_static || is_ours || owner == Some("DaemonSet"))
    }
}

impl Inspection {
    /// Whether `target` is there, and runs nobody's work.
    pub fn is_idle(&self, target: &Target) -> bool {
        let is_there = self
            .node
            .as_ref()
            .is_some_and(|node| node.target.uid == target.uid && !node.is_deleted);
        is_there && !self.pods.iter().any(Pod::is_workload)
    }

    /// The pods that are someone's work.
    pub fn work(&self) -> impl Iterator<Item = &Pod> {
        self.pods.iter().filter(|pod| pod.is_workload())
    }

    /// Why this is not `target` as the gate knows it, with our taint.
    pub fn mismatch(&self, target: &Target) -> Option<&'static str> {
        let node = self
            .node
            .as_ref()
            .filter(|node| node.target.uid == target.uid && !node.is_deleted);
        match node {
            None => Some("it has gone, or another node has its name"),
            Some(node) if node.target.provider_id != target.provider_id => {
                Some("its provider id has changed")
            }
            Some(node) if !node.is_gated() => Some("someone has taken its taint off"),
            Some(_) => None,
        }
    }

    /// Why nothing drastic may be done to `target`.
    pub fn objection(&self, target: &Target) -> Option<String> {
        if let Some(why) = self.mismatch(target) {
            return Some(why.into());
        }
        let mut work = self.work();
        Some(match (work.next()?, work.count()) {
            (pod, 0) => format!("it is running the pod {}", pod.name),
            (pod, more) => format!("it is running the pod {} and {more} more", pod.name),
        })
    }
}

impl fmt::Display for Uid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}
