//! The few fields of Nodes and Pods that we read. The rest is skipped while parsing, since a Node is
//! mostly images and managed fields.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::Resource;
use kube::core::{ClusterResourceScope, ObjectMeta};
use serde::{Deserialize, Deserializer};
use wattchdog_control::gate::{Node, Notice, Pod, Target};

use super::{CONDITION, TaintKeys};

/// On the Pods of our own Jobs.
const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "wattchdog");

type Strings = BTreeMap<String, String>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<String>,
    labels: Strings,
    annotations: Annotations,
    owner_references: Vec<Owner>,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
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
    Ok(Box::new((meta, ObjectMeta { resource_version, ..ObjectMeta::default() })))
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    taints: Vec<Taint>,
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
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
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

impl Resource for NodeObject {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Node".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "nodes".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata.1
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata.1
    }
}

impl NodeObject {
    pub fn read(self, keys: &TaintKeys) -> Node {
        let Self { metadata, spec, status } = self;
        let meta = metadata.0;
        let label = |key: &str| meta.labels.get(key).map_or("", String::as_str);
        let count = |text: &str| text.parse::<u32>().ok().filter(|count| *count > 0);
        let capacity =
            ["nvidia.com/gpu", "amd.com/gpu"].iter().find_map(|key| count(status.capacity.get(*key)?));
        // MIG and time-slicing offer more GPUs than there are cards.
        let is_sliced = count(label("nvidia.com/gpu.replicas")) > Some(1)
            || ["-MIG-", "-SHARED"].iter().any(|mark| label("nvidia.com/gpu.product").contains(mark))
            || !["", "all-disabled"].contains(&label("nvidia.com/mig.config"))
            || ["cloud.google.com/gke-gpu-partition-size", "cloud.google.com/gke-gpu-sharing-strategy"]
                .iter()
                .any(|key| !label(key).is_empty());
        let sold = count(label("karpenter.k8s.aws/instance-gpu-count"));
        let place =
            |key: &str| spec.taints.iter().position(|own| own.key == key && own.effect == "NoSchedule");
        let condition = |kind: &str| status.conditions.iter().find(|own| own.r#type == kind);
        Node {
            version: meta.resource_version.parse().unwrap_or(0),
            taints: spec.taints.len(),
            gate_taint: place(&keys.gate),
            held_taint: place(&keys.held),
            is_deleted: meta.deletion_timestamp.is_some(),
            is_ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            has_gpus: sold.or(capacity).is_some() || label("nvidia.com/gpu.present") == "true",
            gpus: sold.or(capacity.filter(|_| !is_sliced)),
            instance_type: label("node.kubernetes.io/instance-type").into(),
            zone: label("topology.kubernetes.io/zone").into(),
            created: meta.creation_timestamp,
            notice: condition(CONDITION).map(|own| Notice {
                is_healthy: own.status.to_lowercase().parse().ok(),
                reason: own.reason.clone(),
                message: own.message.clone(),
            }),
            boot: status.node_info.boot_id,
            target: Target { uid: meta.uid.as_str().into(), name: meta.name, provider_id: spec.provider_id },
        }
    }
}

#[derive(Deserialize)]
pub(super) struct List<T> {
    pub items: Vec<T>,
}

#[derive(Deserialize)]
pub(super) struct PodObject {
    metadata: Meta,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

impl PodObject {
    pub fn read(self) -> Pod {
        let Meta { name, namespace, labels, annotations, owner_references, .. } = self.metadata;
        Pod {
            name: format!("{namespace}/{name}"),
            owner: owner_references.into_iter().find(|owner| owner.controller).map(|owner| owner.kind),
            is_static: annotations.mirror.is_some(),
            has_our_label: labels.get(MANAGED_BY.0).is_some_and(|value| value == MANAGED_BY.1),
            is_finished: matches!(&*self.status.phase, "Succeeded" | "Failed"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn slices_of_cards_are_not_counted_as_cards() {
        let expected = |labels: serde_json::Value| {
            let node =
                json!({"metadata": {"labels": labels}, "status": {"capacity": {"nvidia.com/gpu": "56"}}});
            serde_json::from_value::<NodeObject>(node).unwrap().read(&TaintKeys::default()).gpus
        };
        assert_eq!(
            expected(json!({"nvidia.com/mig.config": "all-disabled", "nvidia.com/gpu.replicas": "1"})),
            Some(56)
        );
        assert_eq!(expected(json!({"nvidia.com/mig.config": "all-1g.10gb"})), None);
        assert_eq!(expected(json!({"nvidia.com/gpu.replicas": "7"})), None);
        assert_eq!(
            expected(json!({"nvidia.com/gpu.replicas": "7", "karpenter.k8s.aws/instance-gpu-count": "8"})),
            Some(8)
        );
    }
}
