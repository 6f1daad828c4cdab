//! What `watch` or a `[[watch]]` asks for: one server, or the pods that a selector finds.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::UnboundedSender;
use wattchdog_adapters::http::{Address, Trust};
use wattchdog_adapters::kubernetes::{self, Client, Deletion, PodRef, is_key, is_namespace};
use wattchdog_adapters::{Restorer, Watched};
use wattchdog_control::sight::Sight;
use wattchdog_runtime::{Roster, Subject, World};

use crate::settings::{ProbeSettings, WatchSettings};
use crate::subject::{self, SubjectPlan};
use wattchdog_app::values::{Invalid, Name, blame, require};

const WARN_EVERY: Duration = Duration::from_secs(600);
const PLACEHOLDER: &str = "{ip}";

#[derive(Default)]
pub struct Watches {
    pub subjects: Vec<Subject<Watched>>,
    pub workloads: Vec<Workload>,
}

/// It has been checked, and has not looked for a cluster yet.
pub struct Workload {
    pub name: String,
    probe: ProbeSettings,
    watch: WatchSettings,
    base: PathBuf,
}

/// Validated, with no file read.
pub enum WatchPlan {
    Server(Box<SubjectPlan>),
    Pods(Box<Workload>),
}

impl WatchPlan {
    /// Relative paths start from `base`.
    pub fn validate(
        probe: ProbeSettings,
        watch: WatchSettings,
        base: &Path,
    ) -> Result<Self, Invalid> {
        let (has_selector, has_ip) = (watch.selector.is_some(), probe.url.contains(PLACEHOLDER));
        let for_pods = [
            ("url", has_ip),
            ("namespace", watch.namespace.is_some()),
            ("context", watch.context.is_some()),
            ("delete_pods", watch.delete_pods),
            ("group_label", watch.group_label.is_some()),
        ];
        for (key, is_given) in for_pods {
            require(
                key,
                has_selector || !is_given,
                "this applies only to pods, and needs a selector",
            )?;
        }
        if has_selector {
            Ok(Self::Pods(Box::new(Workload::new(probe, watch, base)?)))
        } else {
            Ok(Self::Server(Box::new(subject::validate(
                probe, watch, base,
            )?)))
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Server(plan) => &plan.name,
            Self::Pods(workload) => &workload.name,
        }
    }
}

impl Watches {
    /// Reads the files that the plan names.
    pub fn add(&mut self, plan: WatchPlan, trust: &mut Trust) -> Result<(), Invalid> {
        match plan {
            WatchPlan::Server(plan) => self.subjects.push(plan.build(trust)?),
            WatchPlan::Pods(workload) => {
                workload.subject(&example_pod(), trust)?;
                self.workloads.push(*workload);
            }
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty() && self.workloads.is_empty()
    }
}

impl Workload {
    fn new(probe: ProbeSettings, watch: WatchSettings, base: &Path) -> Result<Self, Invalid> {
        let selector = watch.selector.as_deref().unwrap_or_default().trim();
        require(
            "selector",
            !selector.is_empty(),
            "this is empty, which would match every pod; give labels like app=vllm",
        )?;
        require(
            "namespace",
            watch.namespace.as_deref().is_none_or(is_namespace),
            "this is not a valid namespace name",
        )?;
        require(
            "group_label",
            watch.group_label.as_deref().is_none_or(is_key),
            "this must be a label's key, without a value",
        )?;
        require(
            "group_label",
            watch.group_label.is_none() || watch.delete_pods,
            "this chooses which pods to delete, so it needs delete_pods",
        )?;
        require(
            "delete_pods",
            !watch.delete_pods || watch.restore.is_none(),
            "choose this or a restore command, not both",
        )?;
        require(
            "node",
            watch.node.is_none(),
            "leave this out with a selector: each pod's node is read from the cluster",
        )?;
        let name = watch
            .name
            .clone()
            .map_or_else(|| selector.parse::<Name>().map_err(blame("name")), Ok)?
            .0;
        let workload = Self {
            name,
            probe,
            watch,
            base: base.to_owned(),
        };

        let ip = example_pod().ip;
        let is_at_pod = |url: &str| {
            Address::of_page(&at(url, ip))
                .is_ok_and(|address| address.host_and_port().starts_with("192.0.2.1:"))
        };
        let why = "with a selector, this must have {ip} as its host, like http://{ip}:8000; a Service would answer from any of its pods";
        require("url", is_at_pod(&workload.probe.url), why)?;
        let metrics = workload
            .probe
            .metrics_url
            .as_deref()
            .filter(|url| url.contains("://"));
        require("metrics_url", metrics.is_none_or(is_at_pod), why)?;
        workload.plan(&example_pod())?;
        Ok(workload)
    }

    pub fn may_restore(&self) -> bool {
        self.watch.delete_pods || self.watch.restore.is_some()
    }

    /// Of any of its pods.
    pub fn sight(&self) -> Vec<Sight> {
        let pod = self.subject(&example_pod(), &mut Trust::default());
        pod.map(|pod| pod.server.sight()).unwrap_or_default()
    }

    fn plan(&self, pod: &PodRef) -> Result<SubjectPlan, Invalid> {
        let mut probe = self.probe.clone();
        probe.url = at(&probe.url, pod.ip);
        probe.metrics_url = probe.metrics_url.map(|url| at(&url, pod.ip));
        let name = Some(Name(format!("{}/{}", self.name, pod.name)));
        subject::validate(
            probe,
            WatchSettings {
                name,
                ..self.watch.clone()
            },
            &self.base,
        )
    }

    fn subject(&self, pod: &PodRef, trust: &mut Trust) -> Result<Subject<Watched>, Invalid> {
        let mut subject = self.plan(pod)?.build(trust)?;
        subject.claim.workload = Some(self.name.clone());
        subject.claim.node = Some(pod.node.clone()).filter(|node| !node.is_empty());
        subject.claim.recipe += &format!(" {} {}", pod.uid, pod.restarts);
        Ok(subject)
    }

    pub async fn connect(&self) -> Result<kubernetes::Workload, String> {
        let WatchSettings {
            selector,
            namespace,
            context,
            group_label,
            ..
        } = self.watch.clone();
        let client = Client::new(context).await?;
        let namespace = namespace.unwrap_or_else(|| client.namespace().to_owned());
        Ok(kubernetes::Workload {
            client,
            namespace,
            selector: selector.unwrap_or_default(),
            group_label,
        })
    }

    /// Sends its pods at every change. While they cannot be seen, those last seen are watched.
    pub async fn follow(
        self,
        cluster: kubernetes::Workload,
        rosters: UnboundedSender<Roster<Watched>>,
        world: Rc<impl World>,
    ) {
        let (cluster, mut trust, mut said) = (Rc::new(cluster), Trust::default(), HashMap::new());
        let mut subject = |pod: PodRef| {
            let mut subject = self
                .subject(&pod, &mut trust)
                .map_err(|Invalid { key, why, .. }| format!("{key}: {why}"))?;
            subject.server.pod = [cluster.namespace.clone(), pod.name.clone()];
            if self.watch.delete_pods {
                subject.server.restorer = Some(Restorer::DeletePod(
                    Deletion {
                        workload: cluster.clone(),
                        pod,
                    }
                    .into(),
                ));
            }
            Ok(subject)
        };
        let tell = |pods: Result<Vec<PodRef>, String>| {
            let pods = pods.and_then(|pods| {
                pods.into_iter()
                    .map(&mut subject)
                    .collect::<Result<Vec<_>, String>>()
            });
            let trouble = match &pods {
                Ok(pods) if pods.is_empty() => Some(format!(
                    "no running pod in {} has {}",
                    cluster.namespace, cluster.selector
                )),
                Ok(_) => None,
                Err(why) => Some(format!("its pods cannot be followed: {why}")),
            };
            said.retain(|_, at: &mut Instant| at.elapsed() < WARN_EVERY);
            if let Some(trouble) = trouble.filter(|trouble| !said.contains_key(trouble)) {
                world.warn(&format!("{}: {trouble}", self.name));
                said.insert(trouble, Instant::now());
            }
            if let Ok(pods) = pods {
                let _ = rosters.send(Roster {
                    workload: Some(self.name.clone()),
                    pods,
                });
            }
        };
        cluster.follow(tell).await;
    }
}

fn example_pod() -> PodRef {
    let ip = Ipv4Addr::new(192, 0, 2, 1).into();
    PodRef {
        name: String::new(),
        uid: String::new(),
        ip,
        restarts: 0,
        node: String::new(),
    }
}

fn at(url: &str, ip: IpAddr) -> String {
    url.replace(
        PLACEHOLDER,
        &if ip.is_ipv6() {
            format!("[{ip}]")
        } else {
            ip.to_string()
        },
    )
}
