//! Taints one GPU through DRA, with a DeviceTaintRule.

use hyper::Method;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use wattchdog_control::gate::Target;
use wattchdog_health::GpuUuid;

use super::Client;
use super::client::Failure;
use super::objects::MANAGED_BY;

const GROUP: &str = "/apis/resource.k8s.io";
const RULES: &str = "devicetaintrules";
const TAINT: &str = "wattchdog/faulty-gpu";
/// NVIDIA's driver gives a whole GPU's UUID as the first, and that of a MIG slice's GPU as the second.
const ATTRIBUTES: [&str; 2] = ["uuid", "parentUUID"];

/// The selector of the one device that is this GPU. A partitioned card is several devices, and has none.
fn selector(slices: &[Value], gpu: &GpuUuid) -> Option<Value> {
    let is_on_gpu = |device: &&Value| {
        let mut uuids = ATTRIBUTES
            .iter()
            .filter_map(|name| device["attributes"][name]["string"].as_str());
        uuids.any(|uuid| GpuUuid::parse(uuid).as_ref() == Some(gpu))
    };
    let mut selectors = Vec::new();
    for spec in slices.iter().map(|slice| &slice["spec"]) {
        for device in spec["devices"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(is_on_gpu)
        {
            selectors.push(json!({"driver": spec["driver"], "pool": spec["pool"]["name"], "device": device["name"]}));
        }
    }
    selectors.pop().filter(|_| selectors.is_empty())
}

impl Client {
    /// The rules are not yet in the group's stable version, and theirs changes with the release. `None` if they are off.
    async fn path_of_rules(&self) -> Result<Option<String>, Failure> {
        let group: Value = self.call(Method::GET, GROUP, None).await?;
        for version in group["versions"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|version| version["version"].as_str())
        {
            let served: Value = self
                .call(Method::GET, &format!("{GROUP}/{version}"), None)
                .await?;
            if served["resources"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|resource| resource["name"] == RULES)
            {
                return Ok(Some(format!("{GROUP}/{version}/{RULES}")));
            }
        }
        Ok(None)
    }

    /// `NoSchedule` leaves running pods alone. `NoExecute` would delete them, whatever their disruption budgets say.
    pub(super) async fn taint_gpu(&self, node: &Target, gpu: &GpuUuid) -> Result<(), String> {
        let path = self
            .path_of_rules()
            .await?
            .ok_or("the cluster has no device taints")?;
        let on_node = format!("spec.nodeName={}", node.name);
        let slices = self
            .list::<Value>(&format!("{GROUP}/v1/resourceslices"), &on_node, "")
            .await?;
        let selector = selector(&slices, gpu)
            .ok_or("no ResourceSlice of its node lists this GPU as a single device")?;
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": &*node.uid.0});
        let rule = json!({
            "metadata": {"name": rule_name(node), "labels": {MANAGED_BY.0: MANAGED_BY.1}, "ownerReferences": [owner]},
            "spec": {"deviceSelector": selector, "taint": {"key": TAINT, "effect": "NoSchedule"}},
        });
        match self
            .call::<IgnoredAny>(Method::POST, &path, Some(("application/json", &rule)))
            .await
        {
            Ok(_) | Err(Failure { status: 409, .. }) => Ok(()),
            Err(failure) => Err(failure.why),
        }
    }

    pub(super) async fn lift_gpu_taint(&self, node: &Target) -> Result<(), String> {
        let delete = async {
            if let Some(path) = self.path_of_rules().await? {
                self.call::<IgnoredAny>(
                    Method::DELETE,
                    &format!("{path}/{}", rule_name(node)),
                    None,
                )
                .await?;
            }
            Ok(())
        };
        match delete.await {
            Ok(()) | Err(Failure { status: 404, .. }) => Ok(()),
            Err(failure) => Err(failure.why),
        }
    }
}

fn rule_name(node: &Target) -> String {
    format!("wattchdog-{}", node.uid)
}
