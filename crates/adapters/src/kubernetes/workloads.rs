//! Other people's pods: evicting one, and finding those that wait for a GPU.

use std::collections::BTreeMap;

use hyper::Method;
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use wattchdog_control::gate::Pod;

use super::Client;
use super::client::Failure;
use super::gpu_nodes::is_gpu_resource;
use super::objects::Meta;

#[derive(Deserialize)]
struct PendingPod {
    metadata: Meta,
    spec: PendingSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PendingSpec {
    containers: Vec<Container>,
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resources {
    limits: BTreeMap<String, IgnoredAny>,
}

impl PendingPod {
    /// A claim of DRA may be for any device, and is taken to be for a GPU.
    fn wants_gpus(&self) -> bool {
        let mut resources = self
            .spec
            .containers
            .iter()
            .flat_map(|container| container.resources.limits.keys());
        !self.spec.resource_claims.is_empty() || resources.any(|name| is_gpu_resource(name))
    }
}

/// Without its namespace.
pub(super) fn short_name(pod: &Pod) -> &str {
    pod.name.split_once('/').map_or(&pod.name, |(_, name)| name)
}

impl Client {
    /// The API server checks the disruption budgets. It is never asked to delete a pod.
    pub(super) async fn evict(&self, pod: &Pod) -> Result<(), Failure> {
        let (namespace, name) = (pod.namespace(), short_name(pod));
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            // A StatefulSet's next pod has the same name, and may be on another node.
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        let path = format!("/api/v1/namespaces/{namespace}/pods/{name}/eviction");
        match self
            .call::<IgnoredAny>(Method::POST, &path, Some(("application/json", &eviction)))
            .await
        {
            Ok(_) | Err(Failure { status: 404, .. }) => Ok(()),
            Err(failure) => Err(failure),
        }
    }

    pub(super) async fn newest_waiting_work(&self) -> Result<Option<Timestamp>, Failure> {
        let pending = self
            .list::<PendingPod>("/api/v1/pods", "status.phase=Pending,spec.nodeName=", "")
            .await?;
        Ok(pending
            .iter()
            .filter(|pod| pod.wants_gpus())
            .filter_map(|pod| pod.metadata.creation_timestamp)
            .max())
    }
}
