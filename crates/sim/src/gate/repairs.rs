//! Faults in service, what a reset or a reboot does to them, and the disruption budget that a drain meets.

use std::time::Duration;

use tokio::task::spawn_local;
use tokio::time::sleep;
use wattchdog_control::agent_report::KernelLog;
use wattchdog_control::gate::{OperatorChange, Pod, RemedyOutcome, Uid};
use wattchdog_health::ladder::RemedyKind;
use wattchdog_health::signs::{Links, PortReading};

use super::{Cloud, Flaw, Host, Instance};
use crate::minutes;

/// The namespace whose budget lets one pod be away at a time.
pub const GUARDED: &str = "serving";
const REBOOT_TAKES: Duration = minutes(5);
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// A fault that shows again under load, until its cure.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ailment {
    pub symptom: Symptom,
    pub cure: Cure,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Symptom {
    /// On the second card.
    Xid(u32),
    FlappingLink,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Cure {
    Reset,
    Reboot,
    Replacement,
}

#[derive(Clone, Debug)]
pub struct RemedyRun {
    pub at: Duration,
    pub kind: RemedyKind,
    /// The pods that were on the node.
    pub pods: usize,
}

/// Bugs that other tools have shipped. One is planted between the gate and the cluster, to show that a checker finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bug {
    /// A drain whose eviction was refused counts as finished.
    CancelledDrain,
    /// Only the pods of the faulty GPU are looked at.
    PartialDrain,
    /// Pods are deleted, and not evicted.
    NoBudget,
    /// Links that are still training after a boot count as faults.
    TrainingLinks,
    /// The GPU Operator's labels are taken to be back on, and are not.
    LabelsLeftOff,
    /// An admission lifts any cordon.
    LiftsCordon,
    /// After a remedy, the load test's earlier pass is used again.
    StalePass,
}

impl Cloud {
    /// Until a pod under the budget has a successor that is ready.
    pub const DISRUPTION_LASTS: Duration = minutes(4);

    pub(super) fn has_bug(&self, bug: Bug) -> bool {
        self.cloud_state().planted_bug == Some(bug)
    }

    /// The node's host has this fault from now on, and shows it.
    pub fn afflict(&self, name: &str, ailment: Ailment) {
        let host = self.instance(name).host.number;
        self.cloud_state().ailments.insert(host, ailment);
        self.show_ailment(name);
    }

    pub(super) fn show_ailment(&self, name: &str) {
        let ailment = {
            let cloud_state = self.cloud_state();
            cloud_state
                .named(name)
                .and_then(|instance| cloud_state.ailments.get(&instance.host.number).copied())
        };
        if let Some(ailment) = ailment {
            self.show(name, ailment.symptom);
        }
    }

    /// The node's agent tells of this, once.
    pub fn show(&self, name: &str, symptom: Symptom) {
        self.cloud_state().lines += 1;
        let line = 100 + self.cloud_state().lines;
        match symptom {
            Symptom::Xid(code) => self.tell(name, |report| {
                _ = report.log.add(line, &Host::xid(line, code))
            }),
            Symptom::FlappingLink => self.flap(name, minutes(60) + Duration::from_millis(line)),
        }
    }

    /// The agent's own follower reads a port that goes down three times, at this uptime.
    fn flap(&self, name: &str, uptime: Duration) {
        let mut links = Links::default();
        for downs in 0..=3 {
            links.read(
                &[PortReading {
                    name: "mlx5_0 port 1".into(),
                    is_up: true,
                    downs: Some(downs),
                }],
                uptime,
            );
        }
        self.tell(name, |report| report.signs = links.signs(uptime));
    }

    fn cure(&self, uid: &Uid, cure: Cure) {
        let cloud_state = &mut *self.cloud_state();
        let Some(instance) = cloud_state.instances.get_mut(uid) else {
            return;
        };
        instance.answered.clear();
        if instance.host.flaw == Flaw::NeedsReset(true) {
            instance.host.flaw = Flaw::None;
        }
        cloud_state
            .ailments
            .retain(|host, ailment| *host != instance.host.number || ailment.cure > cure);
    }

    /// A reset fails while the GPU Operator's pods hold the cards. A reboot returns before the machine goes down.
    pub(super) fn remedy(&self, uid: &Uid, kind: RemedyKind) -> RemedyOutcome {
        let at = self.clock.elapsed();
        let is_held = {
            let mut cloud_state = self.cloud_state();
            let Some(instance) = cloud_state
                .instances
                .get_mut(uid)
                .filter(|instance| instance.terminated.is_none())
            else {
                return RemedyOutcome::Failed("there is no route to the host".into());
            };
            instance.remedies.push(RemedyRun {
                at,
                kind,
                pods: instance.pods.len(),
            });
            instance.node.has_running_operands
        };
        match kind {
            RemedyKind::Reset if is_held => {
                RemedyOutcome::Failed("the GPU is in use by another client".into())
            }
            RemedyKind::Reset => {
                self.cure(uid, Cure::Reset);
                RemedyOutcome::Reset
            }
            RemedyKind::Reboot => {
                spawn_local(self.clone().reboot(uid.clone()));
                RemedyOutcome::Ran
            }
        }
    }

    async fn reboot(self, uid: Uid) {
        sleep(REBOOT_TAKES).await;
        self.cure(&uid, Cure::Reboot);
        let boot = format!("boot{}", self.clock.elapsed().as_millis());
        let new_boot = |instance: &mut Instance| {
            if !instance.node.boot.is_empty() {
                instance.node.boot.clone_from(&boot);
            }
        };
        let node = self.cloud_state().write(&uid, new_boot);
        let Some(name) = node
            .map(|node| node.target.name)
            .filter(|name| self.cloud_state().agent_report.contains_key(name))
        else {
            return;
        };
        self.tell(&name, |report| {
            (report.boot, report.log, report.signs) = (boot, KernelLog::default(), Vec::new())
        });
        // Links go up and down while they train.
        self.flap(
            &name,
            if self.has_bug(Bug::TrainingLinks) {
                minutes(60)
            } else {
                minutes(2)
            },
        );
    }

    pub(super) fn change_operator(
        instance: &mut Instance,
        change: OperatorChange,
        stays_off: bool,
    ) {
        let node = &mut instance.node;
        if node.has_running_operands || node.has_paused_operands {
            node.has_paused_operands = change == OperatorChange::Pause;
            node.has_running_operands = change == OperatorChange::Resume;
            instance.are_operands_off = node.has_paused_operands || stays_off;
        }
    }

    /// The pods that an inspection of this instance finds.
    pub(super) fn visible_pods(&self, instance: &Instance) -> Vec<Pod> {
        let bug = self.cloud_state().planted_bug;
        let is_hidden = |pod: &&Pod| match bug {
            Some(Bug::CancelledDrain) => instance.told.contains(&pod.name) && pod.deleted.is_none(),
            Some(Bug::PartialDrain) => pod.namespace() != GUARDED,
            _ => false,
        };
        instance
            .pods
            .iter()
            .filter(|pod| !is_hidden(pod))
            .cloned()
            .collect()
    }

    pub(super) fn with_pod(&self, pod: &Pod, change: impl FnOnce(&mut Instance)) {
        let mut cloud_state = self.cloud_state();
        let has_it =
            |instance: &&mut Instance| instance.pods.iter().any(|other| other.uid == pod.uid);
        if let Some(instance) = cloud_state.instances.values_mut().find(has_it) {
            change(instance);
        }
    }

    pub(super) fn evict(&self, pod: &Pod) -> Result<(), String> {
        let now = self.clock.elapsed();
        let mut is_running = false;
        self.with_pod(pod, |instance| {
            is_running = instance
                .pods
                .iter()
                .any(|other| other.uid == pod.uid && other.deleted.is_none())
        });
        if !is_running {
            return Ok(());
        }
        if pod.namespace() == GUARDED {
            let is_spent = self
                .cloud_state()
                .disruptions
                .last()
                .is_some_and(|at| now < *at + Self::DISRUPTION_LASTS);
            if is_spent && !self.has_bug(Bug::NoBudget) {
                return Err(
                    "The disruption budget llm needs 7 healthy pods and has 7 currently".into(),
                );
            }
            self.cloud_state().disruptions.push(now);
        }
        let due = self.clock.now().wall_after(GRACE_PERIOD);
        self.with_pod(pod, |instance| {
            instance.evicted.push(pod.name.clone());
            instance
                .pods
                .iter_mut()
                .filter(|other| other.uid == pod.uid)
                .for_each(|pod| pod.deleted = Some(due));
        });
        let (cloud, pod) = (self.clone(), pod.clone());
        spawn_local(async move {
            sleep(GRACE_PERIOD).await;
            cloud.with_pod(&pod, |instance| {
                instance.pods.retain(|other| other.uid != pod.uid)
            });
        });
        Ok(())
    }
}
