//! The few fields of Nodes and Pods that we read. The rest is skipped while parsing, since a Node is
//! mostly images and managed fields.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::Resource;
use kube::core::{ClusterResourceScope, NamespaceResourceScope, ObjectMeta};
use serde::{Deserialize, Deserializer};
use wattchdog_control::gate::{MonitorCondition, Node, OurCondition, Pod, Target};
use wattchdog_text::display::excerpt;

use super::{CONDITION, Keys, gpu_nodes, operator};

/// On the Pods of our own Jobs.
pub(super) const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "wattchdog");

/// What autoscalers put on a node that they are removing.
const DRAINS: [&str; 2] = ["karpenter.sh/disrupted", "ToBeDeletedByClusterAutoscaler"];
/// What AMD's GPU operator puts on a node that it empties: to partition its cards, to change its driver or to repair it.
const AMD_MAINTENANCE: [&str; 3] = ["amd-dcm", "amd-gpu-driver-upgrade", "amd-gpu-unhealthy"];

type Strings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Meta {
    pub name: String,
    namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: Strings,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    controller: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct NodeObject {
    /// Ours, and the part that the watcher needs in its own type.
    #[serde(deserialize_with = "both_metas")]
    metadata: Box<(Meta, ObjectMeta)>,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

fn both_metas<'de, D: Deserializer<'de>>(input: D) -> Result<Box<(Meta, ObjectMeta)>, D::Error> {
    let meta = Meta::deserialize(input)?;
    let resource_version = Some(meta.resource_version.clone());
    Ok(Box::new((
        meta,
        ObjectMeta {
            resource_version,
            ..ObjectMeta::default()
        },
    )))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
    unschedulable: bool,
}

impl NodeSpec {
    fn taint_among(&self, keys: &[&str]) -> Option<&str> {
        self.taints
            .iter()
            .map(|taint| taint.key.as_str())
            .find(|key| keys.contains(key))
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    effect: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    capacity: Strings,
    allocatable: Strings,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    last_transition_time: Option<String>,
    r#type: String,
    status: String,
    reason: String,
    message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

macro_rules! resource {
    ($object:ty, $scope:ty, $kind:literal, $plural:literal) => {
        impl Resource for $object {
            type DynamicType = ();
            type Scope = $scope;

            fn kind((): &()) -> Cow<'_, str> {
                $kind.into()
            }

            fn group((): &()) -> Cow<'_, str> {
                "".into()
            }

            fn version((): &()) -> Cow<'_, str> {
                "v1".into()
            }

            fn plural((): &()) -> Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &ObjectMeta {
                &self.metadata.1
            }

            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata.1
            }
        }
    };
}

resource!(NodeObject, ClusterResourceScope, "Node", "nodes");
resource!(PodObject, NamespaceResourceScope, "Pod", "pods");

impl NodeObject {
    pub fn uid(&self) -> &str {
        &self.metadata.0.uid
    }

    pub fn labels(&self) -> &Strings {
        &self.metadata.0.labels
    }

    pub fn allocatable(&self, resource: &str) -> u32 {
        self.status
            .allocatable
            .get(resource)
            .and_then(|count| count.parse().ok())
            .unwrap_or(0)
    }

    /// The GPUs and parts of GPUs that pods can ask for, by resource.
    pub fn allocatable_gpus(&self) -> Vec<(&str, u32)> {
        gpu_nodes::gpu_resources(&self.status.allocatable)
    }

    /// The taint by which AMD's GPU operator asks that nothing use the cards.
    pub fn maintenance_taint(&self) -> Option<&str> {
        self.spec.taint_among(&AMD_MAINTENANCE)
    }

    pub fn read(self, keys: &Keys) -> Node {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let meta = metadata.0;
        let label = |key: &str| meta.labels.get(key).map_or("", String::as_str);
        let place = |key: &str| {
            spec.taints
                .iter()
                .position(|taint| taint.key == key && taint.effect == "NoSchedule")
        };
        let condition = |kind: &str| {
            status
                .conditions
                .iter()
                .find(|candidate| candidate.r#type == kind)
        };
        let monitor_condition = |(kind, status): &(String, String)| {
            let found = condition(kind).filter(|candidate| candidate.status == *status)?;
            let message = excerpt(&format!("{} {}", found.reason, found.message), 1000);
            Some(MonitorCondition {
                kind: kind.clone(),
                message,
                since: found.last_transition_time.clone().unwrap_or_default(),
            })
        };
        Node {
            monitor_conditions: keys
                .monitor_conditions
                .iter()
                .filter_map(monitor_condition)
                .collect(),
            version: meta.resource_version.parse().unwrap_or(0),
            taints: spec.taints.len(),
            gate_taint: place(&keys.gate),
            held_taint: place(&keys.held),
            is_deleted: meta.deletion_timestamp.is_some(),
            is_ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            is_draining: spec.unschedulable
                || spec.taint_among(&DRAINS).is_some()
                || spec.taint_among(&AMD_MAINTENANCE).is_some(),
            has_gpus: gpu_nodes::has_gpus(&meta.labels, &spec.provider_id, &status.capacity),
            has_running_operands: operator::labels_with(&meta.labels, operator::RUNNING)
                .next()
                .is_some(),
            has_paused_operands: operator::labels_with(&meta.labels, operator::PAUSED)
                .next()
                .is_some(),
            gpus: gpu_nodes::cards_sold(&meta.labels),
            instance_type: label(gpu_nodes::INSTANCE_TYPE).into(),
            zone: label("topology.kubernetes.io/zone").into(),
            rack: gpu_nodes::rack(&meta.labels, keys.rack.as_deref()),
            created: meta.creation_timestamp,
            our_condition: condition(CONDITION).map(|found| OurCondition {
                is_healthy: found.status.to_lowercase().parse().ok(),
                reason: found.reason.clone(),
                message: found.message.clone(),
            }),
            boot: status.node_info.boot_id,
            target: Target {
                uid: meta.uid.as_str().into(),
                name: meta.name,
                provider_id: spec.provider_id,
            },
        }
    }
}

#[derive(Deserialize)]
pub(super) struct List<T> {
    pub items: Vec<T>,
}

#[derive(Clone, Debug, Deserialize)]
pub(super) struct PodObject {
    #[serde(deserialize_with = "both_metas")]
    metadata: Box<(Meta, ObjectMeta)>,
    #[serde(default)]
    pub status: PodStatus,
    #[serde(default)]
    pub spec: PodSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodSpec {
    pub node_name: String,
    node_selector: Strings,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodStatus {
    pub phase: String,
    pub reason: String,
    pub message: String,
    #[serde(rename = "podIP")]
    pub ip: String,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    pub name: String,
    pub restart_count: u32,
    /// One of `waiting`, `running` and `terminated`.
    pub state: BTreeMap<String, ContainerState>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerState {
    pub reason: String,
    pub message: String,
    pub exit_code: i32,
}

impl PodObject {
    pub fn metadata(&self) -> &Meta {
        &self.metadata.0
    }

    /// The kind of its controller.
    pub fn owner(&self) -> Option<&str> {
        self.metadata()
            .owner_references
            .iter()
            .find(|owner| owner.controller)
            .map(|owner| &*owner.kind)
    }

    pub fn is_finished(&self) -> bool {
        matches!(&*self.status.phase, "Succeeded" | "Failed")
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.metadata().labels.get(key).map(String::as_str)
    }

    pub fn read(self) -> Pod {
        let meta = self.metadata();
        let Annotations {
            do_not_disrupt,
            safe_to_evict,
            ..
        } = &meta.annotations;
        Pod {
            name: format!("{}/{}", meta.namespace, meta.name),
            uid: meta.uid.clone(),
            labels: meta.labels.clone(),
            created: meta.creation_timestamp,
            deleted: meta.deletion_timestamp,
            asks_to_stay: do_not_disrupt.as_deref() == Some("true")
                || safe_to_evict.as_deref() == Some("false"),
            is_operand: operator::labels_with(&self.spec.node_selector, operator::RUNNING)
                .next()
                .is_some(),
            owner: self.owner().map(String::from),
            is_static: self.metadata().annotations.mirror.is_some(),
            has_our_label: self.label(MANAGED_BY.0) == Some(MANAGED_BY.1),
            is_finished: self.is_finished(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(node: serde_json::Value) -> Node {
        serde_json::from_value::<NodeObject>(node)
            .unwrap()
            .read(&Keys::default())
    }

    #[test]
    fn capacity_is_not_a_count_of_cards() {
        // One card of eight is lost; eight cards are in CPX mode.
        for capacity in [json!({"nvidia.com/gpu": "7"}), json!({"amd.com/gpu": "64"})] {
            let node = read(json!({"metadata": {}, "status": {"capacity": capacity}}));
            assert_eq!((node.has_gpus, node.gpus), (true, None));

            let labels = json!({"eks.amazonaws.com/instance-gpu-count": "8"});
            let node =
                read(json!({"metadata": {"labels": labels}, "status": {"capacity": capacity}}));
            assert_eq!(node.gpus, Some(8));
        }
    }

    #[test]
    fn a_node_that_amds_operator_is_working_on_is_draining() {
        let is_draining = |key: &str| {
            read(
                json!({"metadata": {}, "spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}}),
            )
            .is_draining
        };
        assert!(is_draining("amd-gpu-driver-upgrade"));
        assert!(!is_draining("amd.com/gpu"));
    }
}
