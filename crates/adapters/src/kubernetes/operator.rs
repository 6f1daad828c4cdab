//! Moves the pods of NVIDIA's GPU Operator off a node and back, through the labels that its DaemonSets select by.

use std::collections::BTreeMap;

use serde_json::json;
use wattchdog_control::gate::{Node, OperatorChange, Target};

use super::client::Failure;
use super::objects::NodeObject;
use super::{NODES, Nodes};

const PREFIX: &str = "nvidia.com/gpu.deploy.";
/// Those that keep a card open, which stops its reset. The MIG manager must restart to partition it again.
const OPERANDS: [&str; 9] = [
    "client",
    "dcgm",
    "dcgm-dra",
    "dcgm-exporter",
    "dcgm-exporter-dra",
    "device-plugin",
    "dra-driver",
    "gpu-feature-discovery",
    "mig-manager",
];
pub(super) const RUNNING: &str = "true";
/// The operator leaves any value but an empty one alone. This one says who is to undo it.
pub(super) const PAUSED: &str = "paused-by-wattchdog";

/// The keys of the operands' labels that have this value.
pub(super) fn labels_with<'a>(
    labels: &'a BTreeMap<String, String>,
    value: &'a str,
) -> impl Iterator<Item = &'a str> {
    let is_operand = |key: &str| {
        key.strip_prefix(PREFIX)
            .is_some_and(|name| OPERANDS.contains(&name))
    };
    labels
        .iter()
        .filter(move |label| label.1 == value && is_operand(label.0))
        .map(|label| label.0.as_str())
}

impl Nodes {
    /// The patch fails if someone has changed one of these labels since it was read.
    pub(super) async fn relabel(
        &self,
        target: &Target,
        change: OperatorChange,
    ) -> Result<Option<Node>, Failure> {
        let named = self
            .client
            .list::<NodeObject>(NODES, &format!("metadata.name={}", target.name), "")
            .await?;
        let Some(node) = named.into_iter().find(|node| node.uid() == &*target.uid.0) else {
            return Ok(None);
        };
        let (from, to) = match change {
            OperatorChange::Pause => (RUNNING, PAUSED),
            OperatorChange::Resume => (PAUSED, RUNNING),
        };
        let mut steps = vec![json!({"op": "test", "path": "/metadata/uid", "value": node.uid()})];
        for key in labels_with(node.labels(), from) {
            let path = format!("/metadata/labels/{}", key.replace('/', "~1"));
            steps.push(json!({"op": "test", "path": path, "value": from}));
            steps.push(json!({"op": "replace", "path": path, "value": to}));
        }
        self.write(&target.name, "application/json-patch+json", &steps.into())
            .await
            .map(Some)
    }
}
