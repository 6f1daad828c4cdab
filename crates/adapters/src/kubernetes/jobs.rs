//! The expensive phases and the remedies as Jobs, one on each node. What the first container logs is the node's report.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::iter;
use hyper::Method;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use wattchdog_control::gate::{BatchRunEnd, Input, Report, RequestId, Target};
use wattchdog_health::checks::CheckSpec;
use wattchdog_runtime::gate::Inbox;
use wattchdog_text::duration::show;

use super::client::Failure;
use super::objects::{MANAGED_BY, NodeObject, PodObject};
use super::{Client, NODES};
use crate::agent::OUTPUT_LIMIT;
use crate::secrets::{quote, scrub};

const NODE_LABEL: &str = "wattchdog/node-uid";
pub(super) const JOB_LABEL: &str = "wattchdog/job";
/// As `Jobs::resource`. No real resource of a device has a name without a slash.
const ANY_GPU: &str = "auto";
pub(super) const POLL: Duration = Duration::from_secs(1);
/// For each batch.
const CALLS_AT_ONCE: usize = 4;
/// For a Job to make its pod. Admission and quotas refuse one in silence.
const POD_WAIT: Duration = Duration::from_secs(60);
/// For the Jobs of a gate that died and never came back.
const LEFT_FOR_S: u32 = 600;
/// A kubelet gives these once it has tried and failed.
const STUCK: [&str; 6] = [
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];

#[derive(Clone)]
pub struct JobSpec {
    /// The user's PodSpec.
    pod: Value,
    pub time_limit: Duration,
    /// A remedy asks for none, since the device plugin is away or has lost a card.
    takes_gpus: bool,
}

/// How one node's Job has ended.
pub(super) enum JobEnd {
    NotStarted(String),
    /// With the first container's log, and how it failed if it did.
    Ran {
        log: String,
        failure: Option<String>,
    },
}

pub struct Jobs {
    pub client: Client,
    pub namespace: String,
    /// All of the node's go to the first container. Empty asks for none, and `auto` for the GPUs of any vendor.
    pub resource: String,
    /// By the names of their checks.
    pub specs: BTreeMap<String, JobSpec>,
}

impl JobSpec {
    /// From YAML or JSON. An error has its line, where there is one.
    pub fn parse(text: &str, time_limit: Duration) -> Result<Self, (Option<u64>, String)> {
        let pod: Value = serde_saphyr::from_str(text).map_err(|error| {
            (
                error.location().map(|at| at.line()),
                quote(
                    error
                        .without_snippet()
                        .to_string()
                        .lines()
                        .next()
                        .unwrap_or_default(),
                ),
            )
        })?;
        let first = &pod["containers"][0];
        let is_map = |value: &Value| value.is_null() || value.is_object();
        if !first["image"].is_string()
            || !is_map(&first["resources"])
            || !is_map(&first["resources"]["limits"])
        {
            return Err((
                None,
                "this must be a Pod's spec with `containers`, and an `image` in the first container".into(),
            ));
        }
        Ok(Self {
            pod,
            time_limit,
            takes_gpus: true,
        })
    }

    pub(super) fn without_gpus(pod: Value, time_limit: Duration) -> Self {
        Self {
            pod,
            time_limit,
            takes_gpus: false,
        }
    }

    /// The same, with this host name, and these variables in its first container.
    pub(super) fn with(&self, host_name: &str, variables: &[(&str, &str)]) -> Self {
        let mut spec = self.clone();
        spec.pod["hostname"] = host_name.into();
        let environment = &mut spec.pod["containers"][0]["env"];
        // Ours come first, so that the user's own may refer to them.
        let ours = variables
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}));
        *environment = ours
            .chain(environment.as_array().into_iter().flatten().cloned())
            .collect();
        spec
    }

    fn container(&self) -> &str {
        self.pod["containers"][0]["name"].as_str().unwrap_or("test")
    }

    /// `nodeName` passes the scheduler by, and with it every `NoSchedule` taint.
    fn job(&self, name: &str, node: &Target, gpus: &[(&str, u32)]) -> Value {
        let mut pod = self.pod.clone();
        (pod["nodeName"], pod["restartPolicy"]) = (node.name.as_str().into(), "Never".into());
        pod["containers"][0]["name"] = self.container().into();
        for (key, usual) in [
            ("tolerations", json!([{"operator": "Exists"}])),
            ("automountServiceAccountToken", false.into()),
            ("terminationGracePeriodSeconds", 5.into()),
        ] {
            if pod[key].is_null() {
                pod[key] = usual;
            }
        }
        for &(resource, count) in gpus {
            pod["containers"][0]["resources"]["limits"][resource] = count.into();
        }
        let labels = json!({MANAGED_BY.0: MANAGED_BY.1, NODE_LABEL: &*node.uid.0, JOB_LABEL: name});
        let owner =
            json!({"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": &*node.uid.0});
        json!({
            "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
            "spec": {
                "backoffLimit": 0, "ttlSecondsAfterFinished": LEFT_FOR_S,
                // After our own limit, by which we have read how far it got.
                "activeDeadlineSeconds": self.time_limit.as_secs() + 30,
                // A sidecar that is injected would keep the pod from ending.
                "template": {"metadata": {"labels": labels, "annotations": {"sidecar.istio.io/inject": "false", "linkerd.io/inject": "disabled"}}, "spec": pod},
            },
        })
    }
}

/// One node's Job.
pub(super) struct Run<'a> {
    node: &'a Target,
    pub name: String,
    created: Option<Instant>,
    has_pod: bool,
    /// Why its test is not running, if it is not.
    pub hindrance: Option<String>,
}

impl<'a> Run<'a> {
    pub fn new(purpose: &str, node: &'a Target) -> Self {
        Self {
            node,
            name: format!("wattchdog-{purpose}-{:016x}", fastrand::u64(..)),
            created: None,
            has_pod: false,
            hindrance: Some("its Job has not been made".into()),
        }
    }
}

/// Selects our Jobs and pods on these nodes.
pub(super) fn on_nodes(nodes: &[Target]) -> String {
    format!(
        "{NODE_LABEL} in ({})",
        Vec::from_iter(nodes.iter().map(|node| &*node.uid.0)).join(",")
    )
}

enum Progress {
    Running,
    /// Not running yet.
    Waiting(String),
    /// It never will.
    Failed(String),
    /// The pod, and how its test failed.
    Ended(String, Option<String>),
}

fn progress(pod: &PodObject, container: &str) -> Progress {
    let status = &pod.status;
    let all = status
        .init_container_statuses
        .iter()
        .chain(&status.container_statuses);
    let found = status
        .container_statuses
        .iter()
        .find(|container_status| container_status.name == container);
    let stuck = all
        .filter_map(|container_status| container_status.state.get("waiting"))
        .find(|state| STUCK.contains(&&*state.reason));
    match (found.and_then(|found| found.state.first_key_value()), stuck) {
        (Some((state, end)), _) if state == "terminated" => match (&*end.reason, end.exit_code) {
            ("StartError" | "ContainerCannotRun" | "ContainerStatusUnknown" | "OOMKilled", _)
            | (_, 126 | 127) => Progress::Failed(format!(
                "{}, status {}. {}",
                end.reason, end.exit_code, end.message
            )),
            (_, 0) => Progress::Ended(pod.metadata().name.clone(), None),
            (_, code) => Progress::Ended(
                pod.metadata().name.clone(),
                Some(format!("its Job exited with status {code}")),
            ),
        },
        (_, Some(state)) => Progress::Failed(format!("{}: {}", state.reason, state.message)),
        _ if pod.is_finished() => Progress::Failed(format!(
            "its pod has failed. {} {}",
            status.reason, status.message
        )),
        (Some((state, _)), _) if state == "running" => Progress::Running,
        (waiting, _) => Progress::Waiting(format!(
            "its pod is pending. {}",
            waiting.map_or("", |waiting_state| &waiting_state.1.reason)
        )),
    }
}

/// What a Job on this node asks for, or why it cannot run there yet.
fn gpus_to_request<'a>(
    resource: &'a str,
    node: &'a NodeObject,
) -> Result<Vec<(&'a str, u32)>, String> {
    // A Job tolerates every taint, so it would hold the cards that the operator needs free.
    if let Some(taint) = node.maintenance_taint() {
        return Err(format!(
            "AMD's GPU operator is working on the node, which has the taint {taint}"
        ));
    }
    let (name, mut gpus) = match resource {
        "" => return Ok(Vec::new()),
        ANY_GPU => ("GPU", node.allocatable_gpus()),
        _ => (resource, vec![(resource, node.allocatable(resource))]),
    };
    gpus.retain(|(_, count)| *count > 0);
    if gpus.is_empty() {
        return Err(format!(
            "the node offers no {name} yet; does the device plugin tolerate the taint?"
        ));
    }
    Ok(gpus)
}

impl Jobs {
    fn jobs(&self) -> String {
        Job::url_path(&(), Some(&self.namespace))
    }

    fn pods(&self) -> String {
        Pod::url_path(&(), Some(&self.namespace))
    }

    pub(super) async fn delete(&self, selector: &str) -> Result<(), Failure> {
        let selector: String = url::form_urlencoded::byte_serialize(selector.as_bytes()).collect();
        let path = format!(
            "{}?propagationPolicy=Background&labelSelector={selector}",
            self.jobs()
        );
        self.client
            .call::<IgnoredAny>(Method::DELETE, &path, None)
            .await
            .map(drop)
    }

    async fn create(&self, spec: &JobSpec, run: &mut Run<'_>) -> Result<Progress, Failure> {
        let named = self
            .client
            .list::<NodeObject>(NODES, &format!("metadata.name={}", run.node.name), "")
            .await?;
        let Some(node) = named.iter().find(|node| node.uid() == &*run.node.uid.0) else {
            return Ok(Progress::Failed("the node has gone".into()));
        };
        let resource = if spec.takes_gpus { &self.resource } else { "" };
        let job = match gpus_to_request(resource, node) {
            Ok(gpus) => spec.job(&run.name, run.node, &gpus),
            Err(why) => return Ok(Progress::Failed(why)),
        };
        let path = format!("{}?fieldValidation=Strict", self.jobs());
        match self
            .client
            .call::<IgnoredAny>(Method::POST, &path, Some(("application/json", &job)))
            .await
        {
            // An earlier try got through.
            Ok(_) | Err(Failure { status: 409, .. }) => run.created = Some(Instant::now()),
            Err(failure) => return Err(failure),
        }
        Ok(Progress::Waiting("its Job has made no pod".into()))
    }

    /// Gives its end, once it has one.
    pub(super) async fn advance(
        &self,
        spec: &JobSpec,
        run: &mut Run<'_>,
        pods: &[PodObject],
    ) -> Option<JobEnd> {
        let mut on_node = pods
            .iter()
            .filter(|pod| pod.label(NODE_LABEL) == Some(&run.node.uid.0));
        let progress = match (
            run.created,
            pods.iter()
                .find(|pod| pod.label(JOB_LABEL) == Some(&run.name)),
        ) {
            (_, Some(pod)) if pod.metadata().deletion_timestamp.is_some() => {
                Progress::Failed("its pod was deleted".into())
            }
            (_, Some(pod)) => {
                run.has_pod = true;
                progress(pod, spec.container())
            }
            (None, None) if on_node.any(|pod| !pod.is_finished()) => {
                Progress::Waiting("an earlier test's pod is still there".into())
            }
            (None, None) => {
                self.create(spec, run)
                    .await
                    .unwrap_or_else(|failure| match failure.status {
                        0 | 429 | 500.. => Progress::Waiting(failure.why),
                        _ => Progress::Failed(failure.why),
                    })
            }
            (Some(_), None) if run.has_pod => Progress::Failed("its pod was deleted".into()),
            (Some(at), None) if at.elapsed() > POD_WAIT => Progress::Failed(
                "its Job made no pod; see the namespace's events, Pod Security level and quota"
                    .into(),
            ),
            (Some(_), None) => return None,
        };
        run.hindrance = match progress {
            Progress::Running => None,
            Progress::Waiting(why) => Some(why),
            Progress::Failed(why) => return Some(JobEnd::NotStarted(why)),
            Progress::Ended(pod, failure) => {
                let path = format!(
                    "{}/{pod}/log?container={}&limitBytes={OUTPUT_LIMIT}",
                    self.pods(),
                    spec.container()
                );
                match self.client.text(&path).await {
                    Ok(log) => {
                        let cut = if log.len() >= OUTPUT_LIMIT {
                            wattchdog_health::read::CUT
                        } else {
                            ""
                        };
                        return Some(JobEnd::Ran {
                            log: scrub(&log) + cut,
                            failure,
                        });
                    }
                    Err(unread) => Some(format!("its log cannot be read: {}", unread.why)),
                }
            }
        };
        None
    }

    pub async fn run(
        &self,
        request_id: RequestId,
        check: &CheckSpec,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd {
        let spec = &self.specs[&check.name];
        let tell = async |node: &Target, end| {
            let uid = node.uid.clone();
            let input = match end {
                JobEnd::NotStarted(why) => Input::NotStarted(
                    request_id,
                    uid,
                    format!("its test could not be run ({})", quote(&why)),
                ),
                JobEnd::Ran { log, failure } => Input::Reported(
                    request_id,
                    uid,
                    Report {
                        text: log,
                        remark: failure,
                        is_final: true,
                        ..Report::default()
                    },
                ),
            };
            inbox.send(input).await;
        };
        let ran = match nodes {
            [launcher, worker] if check.is_in_pairs() => {
                self.run_pair(spec, launcher, worker, tell).await
            }
            _ => {
                self.run_on(&check.phase.to_string(), spec, nodes, tell)
                    .await
            }
        };
        match ran {
            Ok(()) => BatchRunEnd::TimedOut(format!(
                "its Job did not end within {}",
                show(spec.time_limit)
            )),
            Err(why) => BatchRunEnd::NotStarted(why),
        }
    }

    /// A failure leaves the Job to run on, and the gate asks again.
    pub async fn stop(&self, node: &Target) {
        let _ = self.delete(&format!("{NODE_LABEL}={}", node.uid)).await;
    }

    /// An earlier attempt's Jobs, or an earlier leader's, would hold the GPUs.
    pub(super) async fn clear(&self, selector: &str) -> Result<(), String> {
        self.delete(selector)
            .await
            .map_err(|failure| format!("Jobs cannot be run in {}: {}", self.namespace, failure.why))
    }

    pub(super) async fn list_pods(&self, selector: &str) -> Result<Vec<PodObject>, String> {
        self.client
            .list(&self.pods(), "", selector)
            .await
            .map_err(|failure| failure.why)
    }

    /// Runs a Job on each node, and tells of each that ends within the time limit.
    pub(super) async fn run_on(
        &self,
        purpose: &str,
        spec: &JobSpec,
        nodes: &[Target],
        tell: impl AsyncFn(&Target, JobEnd),
    ) -> Result<(), String> {
        let deadline = Instant::now() + spec.time_limit;
        let on_nodes = on_nodes(nodes);
        self.clear(&on_nodes).await?;
        let mut runs = Vec::from_iter(nodes.iter().map(|node| Run::new(purpose, node)));
        while !runs.is_empty() {
            let is_last = Instant::now() >= deadline;
            let pods = &self.list_pods(&on_nodes).await;
            let step = async |mut run| {
                let end = match pods {
                    Ok(pods) => self.advance(spec, &mut run, pods).await,
                    Err(why) => {
                        run.hindrance = Some(format!("its pod cannot be seen: {why}"));
                        None
                    }
                };
                let late = run
                    .hindrance
                    .as_ref()
                    .filter(|_| is_last)
                    .map(|why| JobEnd::NotStarted(why.clone()));
                let is_over = is_last || end.is_some();
                if is_over {
                    // First, so that its pod is on its way out when the node is admitted.
                    let _ = self.delete(&format!("{JOB_LABEL}={}", run.name)).await;
                }
                if let Some(end) = end.or(late) {
                    tell(run.node, end).await;
                }
                (!is_over).then_some(run)
            };
            let left: Vec<_> = iter(runs)
                .map(step)
                .buffer_unordered(CALLS_AT_ONCE)
                .collect()
                .await;
            runs = left.into_iter().flatten().collect();
            sleep(if runs.is_empty() {
                Duration::ZERO
            } else {
                POLL
            })
            .await;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(allocatable: Value, taint: &str) -> NodeObject {
        let spec = json!({"taints": [{"key": taint, "effect": "NoExecute"}]});
        serde_json::from_value(
            json!({"metadata": {}, "spec": spec, "status": {"allocatable": allocatable}}),
        )
        .unwrap()
    }

    #[test]
    fn a_job_asks_for_the_gpus_that_its_node_offers() {
        let mixed = node(
            json!({"amd.com/spx_nps1": "5", "amd.com/cpx_nps1": "24", "amd.com/nic": "8"}),
            "team",
        );
        assert_eq!(
            gpus_to_request("auto", &mixed),
            Ok(vec![("amd.com/cpx_nps1", 24), ("amd.com/spx_nps1", 5)])
        );
        assert_eq!(
            gpus_to_request("amd.com/spx_nps1", &mixed),
            Ok(vec![("amd.com/spx_nps1", 5)])
        );
        assert_eq!(gpus_to_request("", &mixed), Ok(vec![]));
        assert!(
            gpus_to_request("nvidia.com/gpu", &mixed)
                .unwrap_err()
                .contains("no nvidia.com/gpu yet")
        );

        let without_plugin = node(json!({"nvidia.com/gpu": "0"}), "team");
        assert!(
            gpus_to_request("auto", &without_plugin)
                .unwrap_err()
                .contains("no GPU yet")
        );
    }

    #[test]
    fn no_job_starts_while_the_cards_are_being_partitioned() {
        let partitioning = node(json!({"amd.com/gpu": "8"}), "amd-dcm");
        assert!(
            gpus_to_request("auto", &partitioning)
                .unwrap_err()
                .contains("amd-dcm")
        );
    }
}
