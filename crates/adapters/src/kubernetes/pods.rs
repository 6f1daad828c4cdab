//! A workload's pods: finding them, and deleting the one that has become a zombie.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use futures_util::future::join_all;
use kube::Api;
use wattchdog_control::authority::{Permit, Restore};
use wattchdog_control::evidence::{CommandEnd, CommandReport};

use super::Client;
use super::objects::PodObject;
use super::watch::{self, Change};
use crate::host;

pub struct Workload {
    pub client: Client,
    pub namespace: String,
    pub selector: String,
    /// Pods that share this label's value serve one model together.
    pub group_label: Option<String>,
}

/// One pod, and one life of its containers.
#[derive(Clone, Debug, PartialEq)]
pub struct PodRef {
    pub name: String,
    pub uid: String,
    pub node: String,
    pub ip: IpAddr,
    pub restarts: u32,
}

/// Its name, and the pod if there is something to probe. One that is not ready may be the zombie.
fn read(pod: PodObject) -> (String, Option<PodRef>) {
    let (name, uid) = (pod.own().name.clone(), pod.own().uid.clone());
    let is_running = pod.status.phase == "Running" && pod.own().deletion_timestamp.is_none();
    let restarts = pod.status.container_statuses.iter().map(|container| container.restart_count).sum();
    let ip = pod.status.ip.parse().ok().filter(|_| is_running);
    (name.clone(), ip.map(|ip| PodRef { name, uid, node: pod.spec.node_name, ip, restarts }))
}

impl Workload {
    /// Gives all the pods at every change, or why they cannot be seen just now.
    pub async fn follow(&self, mut tell: impl FnMut(Result<Vec<PodRef>, String>)) {
        let (mut pods, mut told) = (BTreeMap::new(), None);
        let note = async |change: Change<(String, Option<PodRef>)>| {
            match change {
                Change::Listed(all) => pods = BTreeMap::from_iter(all),
                Change::Seen((name, pod)) => _ = pods.insert(name, pod),
                Change::Gone((name, _)) => _ = pods.remove(&name),
                Change::Blind(why) => {
                    told = None;
                    return tell(Err(why));
                }
            }
            let running = Vec::from_iter(pods.values().flatten().cloned());
            if told.replace(running.clone()).as_ref() != Some(&running) {
                tell(Ok(running));
            }
        };
        let api = Api::<PodObject>::namespaced(self.client.inner.clone(), &self.namespace);
        watch::follow(api, &self.selector, read, note).await;
    }

    fn path(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    /// The pod and its group, read afresh.
    async fn doomed(&self, pod: &PodRef) -> Result<Vec<PodObject>, String> {
        let watched = self.client.list::<PodObject>(&self.path(), "", &self.selector).await?;
        let own = watched.iter().find(|own| read((*own).clone()).1.as_ref() == Some(pod));
        let own = own.ok_or("the pod has gone or restarted since it was probed")?;
        let mut group = vec![own.clone()];
        if let Some(key) = &self.group_label {
            let value = own.label(key).filter(|value| !value.is_empty());
            let value =
                value.ok_or_else(|| format!("the pod has no label {key}, so its group is not known"))?;
            if let Some(other) =
                watched.iter().find(|other| other.own().uid != pod.uid && other.label(key) == Some(value))
            {
                return Err(format!(
                    "{} is watched too and has the same {key}, which must name one server's pods",
                    other.own().name
                ));
            }
            let members = self.client.list::<PodObject>(&self.path(), "", &format!("{key}={value}")).await?;
            // The next group may have the same label.
            if members.iter().all(|member| member.own().uid != pod.uid) {
                return Err("the pod has gone since it was probed".into());
            }
            group.extend(members.into_iter().filter(|member| member.own().uid != pod.uid));
        }
        match group.iter().find(|member| matches!(member.owner(), None | Some("Node" | "Job"))) {
            Some(orphan) => Err(format!("no controller would replace {}", orphan.own().name)),
            None => Ok(group),
        }
    }
}

#[derive(Clone)]
pub struct Deletion {
    pub workload: Rc<Workload>,
    pub pod: PodRef,
}

impl Deletion {
    pub async fn run(self, permit: Permit<Restore>) -> CommandReport {
        let (started, began, Self { workload, pod }) = (Instant::now(), host::now(), self);
        let is_late = || {
            host::now().since(began) > wattchdog_runtime::store::LEASE_HOLDS || permit.expired(host::now())
        };
        let delete = async |member: &PodObject| {
            let own = member.own();
            let result = workload.client.delete(&format!("{}/{}", workload.path(), own.name), &own.uid).await;
            result
                .map(|()| format!("deleted {}", own.name))
                .map_err(|failure| format!("{}: {}", own.name, failure.why))
        };
        let (end, output) = match workload.doomed(&pod).await {
            Err(why) => (CommandEnd::NotStarted(why), String::new()),
            Ok(_) if is_late() => (CommandEnd::NotStarted("its permit had expired".into()), String::new()),
            Ok(group) => {
                let results = join_all(group.iter().map(delete)).await;
                let end = CommandEnd::Exited(results.iter().any(Result::is_err).into());
                (end, results.into_iter().map(|line| line.unwrap_or_else(|line| line) + "\n").collect())
            }
        };
        CommandReport { end, output, output_file: None, took: started.elapsed() }
    }
}
