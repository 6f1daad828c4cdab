//! A workload's pods: finding them, and deleting the one that has become a zombie.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Instant;

use futures_util::future::join_all;
use kube::Api;
use wattchdog_control::authority::{Permit, Restore};
use wattchdog_control::evidence::CommandReport;
use wattchdog_health::checks::CommandEnd;

use super::client::{Deleted, GuardedClient};
use super::objects::PodObject;
use super::watch::{self, Change};
use super::{Client, RACES};
use crate::http::SendGuard;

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
    let (name, uid) = (pod.metadata().name.clone(), pod.metadata().uid.clone());
    let is_running = pod.status.phase == "Running" && pod.metadata().deletion_timestamp.is_none();
    let restarts = pod
        .status
        .container_statuses
        .iter()
        .map(|container| container.restart_count)
        .sum();
    let ip = pod.status.ip.parse().ok().filter(|_| is_running);
    (
        name.clone(),
        ip.map(|ip| PodRef {
            name,
            uid,
            node: pod.spec.node_name,
            ip,
            restarts,
        }),
    )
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
        let watched = self
            .client
            .list::<PodObject>(&self.path(), "", &self.selector)
            .await?;
        let current = watched
            .iter()
            .find(|candidate| read((*candidate).clone()).1.as_ref() == Some(pod));
        let current = current.ok_or("the pod has gone or restarted since it was probed")?;
        let mut group = vec![current.clone()];
        if let Some(key) = &self.group_label {
            let value = current.label(key).filter(|value| !value.is_empty());
            let value = value
                .ok_or_else(|| format!("the pod has no label {key}, so its group is not known"))?;
            if let Some(other) = watched
                .iter()
                .find(|other| other.metadata().uid != pod.uid && other.label(key) == Some(value))
            {
                return Err(format!(
                    "{} is watched too and has the same {key}; group_label must select only one server's pods",
                    other.metadata().name
                ));
            }
            let members = self
                .client
                .list::<PodObject>(&self.path(), "", &format!("{key}={value}"))
                .await?;
            // The next group may have the same label.
            if members
                .iter()
                .all(|member| member.metadata().uid != pod.uid)
            {
                return Err("the pod has gone since it was probed".into());
            }
            group.extend(
                members
                    .into_iter()
                    .filter(|member| member.metadata().uid != pod.uid),
            );
        }
        match group
            .iter()
            .find(|member| matches!(member.owner(), None | Some("Node" | "Job")))
        {
            Some(orphan) => Err(format!(
                "no controller would replace {}",
                orphan.metadata().name
            )),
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
        let started = Instant::now();
        let (end, output) =
            match SendGuard::run(&[permit], async |guard| self.delete_group(guard).await).await {
                Err(why) => (CommandEnd::NotStarted(why), String::new()),
                Ok(results) => {
                    let end = CommandEnd::Exited(results.iter().any(Result::is_err).into());
                    (
                        end,
                        results
                            .into_iter()
                            .map(|line| line.unwrap_or_else(|line| line) + "\n")
                            .collect(),
                    )
                }
            };
        CommandReport {
            end,
            output,
            output_file: None,
            took: started.elapsed(),
        }
    }

    /// Gives a line for each pod, or why none was deleted.
    async fn delete_group(&self, guard: &SendGuard) -> Result<Vec<Result<String, String>>, String> {
        let client = self.workload.client.guarded(guard).await?;
        let group = self.workload.doomed(&self.pod).await?;
        let delete = async |member: &PodObject| {
            let name = &member.metadata().name;
            match self.delete(&client, member.clone()).await {
                Ok(()) => Ok(format!("deleted {name}")),
                Err(why) => Err(format!("{name}: {why}")),
            }
        };
        let results = join_all(group.iter().map(delete)).await;
        match guard.check() {
            Err(withheld) if results.iter().all(Result::is_err) => Err(withheld.to_string()),
            _ => Ok(results),
        }
    }

    /// A kubelet writes a pod's status at any time, so a conflict is settled by reading the pod again.
    async fn delete(&self, client: &GuardedClient, mut member: PodObject) -> Result<(), String> {
        let pods = self.workload.path();
        for _ in 0..RACES {
            let meta = member.metadata();
            let result = client
                .delete(
                    &format!("{pods}/{}", meta.name),
                    &meta.uid,
                    &meta.resource_version,
                )
                .await;
            let failure = match result {
                Ok(Deleted::Yes) => return Ok(()),
                Ok(Deleted::Conflict) => None,
                // The request may have arrived, and only its reply be lost.
                Err(failure) if failure.status == 0 => Some(failure.why),
                Err(failure) => return Err(failure.why),
            };
            let name = format!("metadata.name={}", meta.name);
            let named = self
                .workload
                .client
                .list::<PodObject>(&pods, &name, "")
                .await?;
            let is_left = |pod: &PodObject| {
                pod.metadata().uid == meta.uid && pod.metadata().deletion_timestamp.is_none()
            };
            let Some(fresh) = named.into_iter().find(is_left) else {
                return Ok(());
            };
            if let Some(why) = failure {
                return Err(why);
            }
            if meta.uid == self.pod.uid && read(fresh.clone()).1.as_ref() != Some(&self.pod) {
                return Err("the pod has restarted since it was probed".into());
            }
            member = fresh;
        }
        Err("the pod keeps changing".into())
    }
}
