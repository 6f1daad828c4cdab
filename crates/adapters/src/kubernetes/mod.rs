//! Kubernetes. This file has the cluster's nodes: watching them, our taints and condition, and deleting one.

mod client;
mod devices;
mod events;
mod gpu_nodes;
mod jobs;
mod names;
mod objects;
mod operator;
mod pair_jobs;
mod pods;
mod remedy_job;
mod tokens;
mod watch;
mod workloads;

use futures_util::future::join_all;
use hyper::Method;
use jiff::Timestamp;
use kube::Api;
use serde_json::{Value, json};
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::Terminate;
use wattchdog_control::gate::{
    ActionOutcome, Input, Inspection, Node, OperatorChange, OurCondition, Pod, TaintChange, Target,
};
use wattchdog_health::GpuUuid;
use wattchdog_runtime::gate::{Cluster, Inbox};

use crate::host;
use crate::http::SendGuard;
pub use client::Client;
use client::{Deleted, Failure, GuardedClient};
pub use jobs::{JobSpec, Jobs};
pub use names::{is_key, is_name, is_namespace};
use objects::{NodeObject, PodObject};
pub use pods::{Deletion, PodRef, Workload};
pub use remedy_job::RemedyJob;
pub use tokens::{Bearer, SigningKeys};
use watch::Change;

pub const CONDITION: &str = "GPUsHealthy";
const NODES: &str = "/api/v1/nodes";
/// Times that a patch is made again on a fresh reading, after losing a race.
const RACES: usize = 5;

/// Our two taints, and the conditions and the label that we heed.
#[derive(Clone)]
pub struct Keys {
    pub gate: String,
    pub held: String,
    /// Other monitors' conditions, each with the status that is a fault.
    pub monitor_conditions: Vec<(String, String)>,
    /// The label that names a node's rack, in place of the usual ones.
    pub rack: Option<String>,
}

impl Default for Keys {
    fn default() -> Self {
        Self {
            gate: "health-check-NotStarted".into(),
            held: "wattchdog/held".into(),
            monitor_conditions: Vec::new(),
            rack: None,
        }
    }
}

#[derive(Clone)]
pub struct Nodes {
    pub client: Client,
    /// A label selector, or empty for every node.
    pub selector: String,
    pub keys: Keys,
}

impl Nodes {
    /// `spec.taints` is one list, so any other kind of patch would erase what others have just added.
    /// This one names our entries by their place, and fails if they have moved.
    ///
    /// An admission fails after any write at all. A pause or a cut network can deliver it at any later
    /// time, and only the API server can still refuse it then.
    fn patch(&self, node: &Node, change: &TaintChange) -> Vec<Value> {
        let Keys { gate, held, .. } = &self.keys;
        let (mut remove, add) = match change {
            TaintChange::Admit(_) => (vec![(node.gate_taint, gate), (node.held_taint, held)], None),
            TaintChange::Unhold => (vec![(node.held_taint, held)], None),
            TaintChange::Retaint => (vec![], node.gate_taint.is_none().then_some(gate)),
            TaintChange::Hold => (vec![], node.held_taint.is_none().then_some(held)),
        };
        remove.sort_by_key(|(place, _)| std::cmp::Reverse(*place));
        let unchanged = json!({"op": "test", "path": "/metadata/resourceVersion", "value": node.version.to_string()});
        let mut steps = Vec::new();
        if matches!(change, TaintChange::Admit(_)) && node.is_gated() {
            steps.push(unchanged.clone());
        }
        for (place, key) in remove
            .into_iter()
            .filter_map(|(place, key)| Some((place?, key)))
        {
            let path = format!("/spec/taints/{place}");
            steps.push(json!({"op": "test", "path": format!("{path}/key"), "value": key}));
            steps.push(
                json!({"op": "test", "path": format!("{path}/effect"), "value": "NoSchedule"}),
            );
            steps.push(json!({"op": "remove", "path": path}));
        }
        match add.map(|key| json!({"key": key, "effect": "NoSchedule"})) {
            Some(taint) if node.taints > 0 => {
                steps.push(json!({"op": "add", "path": "/spec/taints/-", "value": taint}))
            }
            Some(taint) => steps.extend([
                unchanged,
                json!({"op": "add", "path": "/spec/taints", "value": [taint]}),
            ]),
            None => {}
        }
        if !steps.is_empty() {
            steps.insert(
                0,
                json!({"op": "test", "path": "/metadata/uid", "value": &*node.target.uid.0}),
            );
        }
        steps
    }

    async fn write(&self, path: &str, kind: &str, body: &Value) -> Result<Node, Failure> {
        let path = format!("{NODES}/{path}?fieldManager=wattchdog");
        Ok(self
            .client
            .call::<NodeObject>(Method::PATCH, &path, Some((kind, body)))
            .await?
            .read(&self.keys))
    }

    /// The node of ours that has this name now.
    async fn named(&self, name: &str) -> Result<Option<Node>, Failure> {
        self.named_in(&self.selector, name).await
    }

    async fn named_in(&self, selector: &str, name: &str) -> Result<Option<Node>, Failure> {
        let mut found = self
            .client
            .list::<NodeObject>(NODES, &format!("metadata.name={name}"), selector)
            .await?;
        Ok(found.pop().map(|node| node.read(&self.keys)))
    }

    /// In the selector or outside it.
    async fn anywhere(&self, target: &Target) -> Result<Option<Node>, Failure> {
        Ok(self
            .named_in("", &target.name)
            .await?
            .filter(|node| node.target.uid == target.uid))
    }

    async fn same(&self, target: &Target) -> Result<Option<Node>, Failure> {
        Ok(self
            .named(&target.name)
            .await?
            .filter(|node| node.target.uid == target.uid))
    }

    /// Karpenter then drains each and ends its instance, before it lets the Node go.
    pub async fn delete(&self, permits: &[Permit<Terminate>]) -> Vec<ActionOutcome> {
        let failed = |failure| match failure {
            Failure { status: 429, why } => ActionOutcome::Throttled(why),
            Failure { why, .. } => ActionOutcome::Failed(why),
        };
        let delete_all = async |guard: &SendGuard| match self.client.guarded(guard).await {
            Ok(client) => {
                let results = join_all(
                    permits
                        .iter()
                        .map(|permit| self.delete_one(&client, &permit.on().target)),
                );
                results
                    .await
                    .into_iter()
                    .map(|result| result.unwrap_or_else(failed))
                    .collect()
            }
            Err(failure) => vec![failed(failure); permits.len()],
        };
        SendGuard::run(permits, delete_all).await
    }

    /// Our own condition and the kubelet's status may be written meanwhile, so a conflict is settled by
    /// reading the node again.
    async fn delete_one(
        &self,
        client: &GuardedClient,
        target: &Target,
    ) -> Result<ActionOutcome, Failure> {
        let path = format!("{NODES}/{}", target.name);
        for _ in 0..RACES {
            let Some(node) = self.anywhere(target).await?.filter(|node| !node.is_deleted) else {
                return Ok(ActionOutcome::Begun);
            };
            if !node.is_gated() {
                return Ok(ActionOutcome::Failed(
                    "someone has taken its taint off".into(),
                ));
            }
            match client
                .delete(&path, &target.uid.0, &node.version.to_string())
                .await?
            {
                Deleted::Yes => return Ok(ActionOutcome::Begun),
                Deleted::Conflict => {}
            }
        }
        Ok(ActionOutcome::Failed("the Node keeps changing".into()))
    }

    pub async fn is_gone(&self, target: &Target) -> ActionOutcome {
        match self.anywhere(target).await {
            Ok(None) => ActionOutcome::Done,
            Ok(Some(_)) => ActionOutcome::Begun,
            Err(failure) => ActionOutcome::Failed(failure.why),
        }
    }
}

impl Cluster for Nodes {
    async fn follow(&self, inbox: &Inbox) {
        let tell = async |change: Change<Node>| {
            let input = match change {
                Change::Listed(nodes) => Input::Listed(nodes),
                Change::Seen(node) => Input::Seen(Box::new(node)),
                Change::Gone(node) => Input::Gone(node.target.uid),
                Change::Blind(why) => Input::Blind(why),
            };
            inbox.send(input).await;
        };
        let api = Api::<NodeObject>::all(self.client.inner.clone());
        watch::follow(api, &self.selector, |node| node.read(&self.keys), tell).await;
    }

    async fn taint(&self, node: &Node, change: &TaintChange) -> Result<Option<Node>, String> {
        let (mut node, mut why) = (node.clone(), String::new());
        for _ in 0..RACES {
            let steps = self.patch(&node, change);
            if steps.is_empty() {
                return Ok(Some(node));
            } else if matches!(change, TaintChange::Admit(permit) if permit.expired(host::now())) {
                return Err("its permit had expired".into());
            }
            match self
                .write(
                    &node.target.name,
                    "application/json-patch+json",
                    &steps.into(),
                )
                .await
            {
                Ok(node) => return Ok(Some(node)),
                // A failed test is a 422, with no more said.
                Err(Failure {
                    status: 404 | 409 | 422,
                    why: lost,
                }) => why = lost,
                Err(failure) => return Err(failure.why),
            }
            let Some(fresh) = self.same(&node.target).await? else {
                return Ok(None);
            };
            node = fresh;
        }
        Err(why)
    }

    async fn show(
        &self,
        node: &Node,
        our_condition: &OurCondition,
    ) -> Result<Option<Node>, String> {
        let (Target { uid, name, .. }, now) = (&node.target, format!("{:.0}", host::now().wall));
        let OurCondition {
            is_healthy,
            reason,
            message,
        } = our_condition;
        let status = is_healthy.map_or(
            "Unknown",
            |is_healthy| if is_healthy { "True" } else { "False" },
        );
        let mut condition = json!({"type": CONDITION, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now});
        if node
            .our_condition
            .as_ref()
            .is_none_or(|old| old.is_healthy != *is_healthy)
        {
            condition["lastTransitionTime"] = now.as_str().into();
        }
        // Only a strategic patch merges conditions by type.
        let patch = json!({"metadata": {"uid": &*uid.0}, "status": {"conditions": [condition]}});
        match self
            .write(
                &format!("{name}/status"),
                "application/strategic-merge-patch+json",
                &patch,
            )
            .await
        {
            Ok(after) => Ok(Some(after)),
            Err(Failure {
                status: 404 | 409 | 422,
                ..
            }) if self.same(&node.target).await?.is_none() => Ok(None),
            Err(failure) => Err(failure.why),
        }
    }

    async fn add_event(&self, node: &Target, our_condition: &OurCondition) -> Result<(), String> {
        self.client.add_node_event(node, our_condition).await
    }

    async fn change_operator(
        &self,
        node: &Node,
        change: OperatorChange,
    ) -> Result<Option<Node>, String> {
        Ok(self.relabel(&node.target, change).await?)
    }

    async fn evict(&self, pod: &Pod) -> Result<(), String> {
        Ok(self.client.evict(pod).await?)
    }

    async fn add_pod_event(&self, pod: &Pod, message: &str) -> Result<(), String> {
        self.client.add_pod_event(pod, message).await
    }

    async fn newest_waiting_work(&self) -> Result<Option<Timestamp>, String> {
        Ok(self.client.newest_waiting_work().await?)
    }

    async fn taint_gpu(&self, node: &Target, gpu: Option<&GpuUuid>) -> Result<(), String> {
        match gpu {
            Some(gpu) => self.client.taint_gpu(node, gpu).await,
            None => self.client.lift_gpu_taint(node).await,
        }
    }

    async fn is_tainted(&self, target: &Target) -> Result<bool, String> {
        let node = self.anywhere(target).await?.filter(|node| !node.is_deleted);
        Ok(node.is_some_and(|node| node.is_gated() || node.held_taint.is_some()))
    }

    async fn inspect(&self, name: &str) -> Result<Inspection, String> {
        let pods = self
            .client
            .list::<PodObject>("/api/v1/pods", &format!("spec.nodeName={name}"), "")
            .await?;
        Ok(Inspection {
            node: self.named(name).await?,
            pods: pods.into_iter().map(PodObject::read).collect(),
        })
    }
}
