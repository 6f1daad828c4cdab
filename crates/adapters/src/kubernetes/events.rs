//! Events about a node or a pod, as `kubectl describe` shows them.

use hyper::Method;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::json;
use wattchdog_control::gate::{OurCondition, Pod, Target};

use super::Client;
use super::workloads::short_name;
use crate::host;

fn reference(kind: &str, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some(kind.into()),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}

impl Client {
    pub(super) async fn add_node_event(
        &self,
        node: &Target,
        condition: &OurCondition,
    ) -> Result<(), String> {
        let level = if condition.is_healthy == Some(true) {
            "Normal"
        } else {
            "Warning"
        };
        let node = reference("Node", &node.name, &node.uid.0);
        self.add_event(node, level, &condition.reason, &condition.message)
            .await
    }

    pub(super) async fn add_pod_event(&self, pod: &Pod, message: &str) -> Result<(), String> {
        let pod = ObjectReference {
            namespace: Some(pod.namespace().into()),
            ..reference("Pod", short_name(pod), &pod.uid)
        };
        self.add_event(pod, "Warning", "GPUNodeDraining", message)
            .await
    }

    async fn add_event(
        &self,
        about: ObjectReference,
        level: &str,
        reason: &str,
        message: &str,
    ) -> Result<(), String> {
        // k8s-openapi has another version of jiff.
        let now = k8s_openapi::jiff::Timestamp::from_second(host::now().wall.as_second());
        let now = Time(now.map_err(|error| error.to_string())?);
        let path = Event::url_path(&(), Some(about.namespace.as_deref().unwrap_or("default")));
        let name = format!(
            "{}.{:x}",
            about.uid.as_deref().unwrap_or_default(),
            fastrand::u64(..)
        );
        let event = Event {
            metadata: ObjectMeta {
                name: Some(name),
                ..ObjectMeta::default()
            },
            involved_object: about,
            type_: Some(level.into()),
            reason: Some(reason.into()),
            message: Some(message.into()),
            source: Some(EventSource {
                component: Some("wattchdog".into()),
                host: None,
            }),
            first_timestamp: Some(now.clone()),
            last_timestamp: Some(now),
            count: Some(1),
            ..Event::default()
        };
        self.call::<IgnoredAny>(
            Method::POST,
            &path,
            Some(("application/json", &json!(event))),
        )
        .await?;
        Ok(())
    }
}
