//! One gate's way to the simulated cloud. Every call passes the crash point.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::unbounded_channel;
use tokio::time::sleep;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{
    ActionOutcome, BatchRunEnd, Input, Inspection, Node, OperatorChange, OurCondition, Pod,
    RemedyOutcome, Report, RequestId, TaintChange, Target, Uid,
};
use wattchdog_health::checks::CheckSpec;
use wattchdog_health::{GpuUuid, Phase};
use wattchdog_runtime::gate::{Cluster, Inbox, Provider, Site, Transport};

use super::{Admission, Bug, Cloud, Flaw, Host, Instance};
use crate::crash_point::CrashPoint;
use crate::minutes;

const LATENCY: Duration = Duration::from_millis(20);
const LOST: &str = "the connection was reset";
const LINGER: Duration = Duration::from_secs(10);
pub const DIAGNOSTICS_PASS: Duration = minutes(15);
pub const DIAGNOSTICS_FAIL: Duration = minutes(8);
/// After which a command that hangs is killed.
pub const TIME_LIMIT: Duration = minutes(30);

pub(crate) struct Link {
    pub cloud: Cloud,
    pub crash_point: Rc<CrashPoint>,
    /// A gate that only reports may not. Nor do its checks count as a test of the node.
    pub may_change: bool,
}

impl Site for Link {
    fn cluster(&self) -> &impl Cluster {
        self
    }

    fn transport(&self) -> &impl Transport {
        self
    }

    fn provider(&self) -> &impl Provider {
        self
    }
}

impl Link {
    async fn api<T>(&self, call: impl FnOnce() -> T) -> Result<T, String> {
        sleep(LATENCY).await;
        let is_down = || self.cloud.cloud_state().is_api_down;
        let call = async {
            if is_down() {
                Err("the connection was refused".into())
            } else {
                Ok(call())
            }
        };
        self.carry(call).await.unwrap_or_else(|| Err(LOST.into()))
    }

    async fn carry<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        self.crash_point.around(self.cloud.faults.carry(call)).await
    }

    /// One ending for each of `count` nodes.
    async fn ask(
        &self,
        count: usize,
        call: impl Future<Output = Vec<ActionOutcome>>,
    ) -> Vec<ActionOutcome> {
        self.carry(call)
            .await
            .unwrap_or_else(|| vec![ActionOutcome::Failed(LOST.into()); count])
    }

    async fn write(
        &self,
        node: &Node,
        change: impl FnOnce(&mut Instance),
    ) -> Result<Option<Node>, String> {
        assert!(
            self.may_change,
            "a gate that only reports has written to {}",
            node.target.name
        );
        let counted = |instance: &mut Instance| {
            instance.writes += 1;
            change(instance);
        };
        self.api(|| self.cloud.cloud_state().write(&node.target.uid, counted))
            .await
    }

    /// Commands go by name, to whichever instance has it now.
    fn reach(&self, node: &Target, visit: impl FnOnce(&mut Instance)) {
        let mut cloud_state = self.cloud.cloud_state();
        let named = cloud_state
            .instances
            .values_mut()
            .rfind(|instance| instance.node.target.name == node.name);
        if let Some(instance) = named.filter(|instance| instance.terminated.is_none()) {
            visit(instance);
        }
    }

    /// It fails for all of them if one has a bad collective, and is as slow as the slowest.
    async fn run_group(
        &self,
        request_id: RequestId,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd {
        let names = nodes.iter().map(|node| node.name.clone()).collect();
        self.cloud.cloud_state().groups.push(names);
        let mut failure = None;
        let mut bus_gbps = 400.0;
        for node in nodes {
            self.reach(node, |instance| {
                instance
                    .begun
                    .push((self.cloud.clock.elapsed(), Phase::Network));
                assert!(
                    instance.pods.is_empty(),
                    "a group has run on {}, which has work",
                    node.name
                );
                match instance.host.flaw {
                    Flaw::BadCollective => failure = instance.host.prints(Phase::Network, false),
                    Flaw::SlowNetwork => bus_gbps = 200.0,
                    _ => {}
                }
            });
        }
        let hosts = Vec::from_iter(nodes.iter().map(|node| &*node.name));
        let report = Report {
            text: failure.unwrap_or_else(|| super::nccl_log(&hosts, bus_gbps)),
            is_final: true,
            ..Report::default()
        };
        sleep(minutes(1)).await;
        for node in nodes {
            inbox
                .send(Input::Reported(
                    request_id,
                    node.uid.clone(),
                    report.clone(),
                ))
                .await;
        }
        BatchRunEnd::Ended("the command has ended".into())
    }
}

impl Cluster for Link {
    async fn follow(&self, inbox: &Inbox) {
        loop {
            let (watch, mut events) = unbounded_channel();
            let list = self.api(|| {
                let mut cloud_state = self.cloud.cloud_state();
                let _ = watch.send(Input::AgentReports(
                    cloud_state.agent_report.values().cloned().collect(),
                ));
                cloud_state.watches.push(watch);
                cloud_state
                    .instances
                    .values()
                    .filter(|instance| instance.is_in_cluster)
                    .map(|instance| instance.node.clone())
                    .collect()
            });
            match list.await {
                Ok(nodes) => inbox.send(Input::Listed(nodes)).await,
                Err(why) => {
                    events.close();
                    while events.try_recv().is_ok() {}
                    inbox.send(Input::Blind(why)).await;
                }
            }
            while let Some(event) = events.recv().await {
                // Later than the reply to a write, as on a real server.
                if events.is_empty() {
                    sleep(3 * LATENCY).await;
                }
                if let Some(delay) = self.cloud.faults.hits("event late") {
                    sleep(delay).await;
                }
                if let Input::Seen(node) = &event
                    && self.cloud.faults.hits("event repeated").is_some()
                {
                    inbox.send(Input::Seen(node.clone())).await;
                }
                inbox.send(event).await;
            }
            sleep(Duration::from_secs(5)).await;
        }
    }

    async fn taint(&self, node: &Node, change: &TaintChange) -> Result<Option<Node>, String> {
        let lifts_cordon = self.cloud.has_bug(Bug::LiftsCordon);
        let apply = |instance: &mut Instance| match change {
            TaintChange::Admit(_) => {
                let now = self.cloud.clock.elapsed();
                if instance.node.is_gated() {
                    let (flaw, answered) = (instance.host.flaw, instance.answered.clone());
                    let was_at_work = instance.seemed_busy && !instance.retaints.is_empty();
                    let was_remedied = instance
                        .remedies
                        .last()
                        .is_some_and(|remedy| Some(&remedy.at) > instance.retaints.last());
                    instance.admissions.push(Admission {
                        at: now,
                        flaw,
                        answered,
                        was_at_work,
                        was_remedied,
                    });
                }
                instance.node.is_draining &= !lifts_cordon;
                (
                    instance.node.gate_taint,
                    instance.node.held_taint,
                    instance.admitted,
                ) = (None, None, Some(now))
            }
            TaintChange::Retaint if instance.node.gate_taint.replace(0).is_none() => {
                instance.answered.clear();
                instance.retaints.push(self.cloud.clock.elapsed());
                instance.seemed_busy = false;
            }
            TaintChange::Retaint => {}
            TaintChange::Hold => instance.node.held_taint = Some(1),
            TaintChange::Unhold => instance.node.held_taint = None,
        };
        self.write(node, apply).await
    }

    async fn show(
        &self,
        node: &Node,
        our_condition: &OurCondition,
    ) -> Result<Option<Node>, String> {
        self.write(node, |instance| {
            instance.node.our_condition = Some(our_condition.clone())
        })
        .await
    }

    async fn inspect(&self, name: &str) -> Result<Inspection, String> {
        let look = || {
            let found = self
                .cloud
                .cloud_state()
                .named(name)
                .filter(|instance| instance.is_in_cluster)
                .cloned();
            let (node, pods) = found
                .map(|instance| (instance.node.clone(), self.cloud.visible_pods(&instance)))
                .unzip();
            Inspection {
                node,
                pods: pods.unwrap_or_default(),
            }
        };
        let inspection = self.api(look).await;
        let is_idle = inspection
            .as_ref()
            .is_ok_and(|found| found.node.is_some() && found.pods.is_empty());
        if let Some(instance) = self
            .cloud
            .cloud_state()
            .instances
            .values_mut()
            .rfind(|instance| instance.node.target.name == name)
        {
            instance.seemed_busy |= !is_idle;
        }
        inspection
    }

    async fn change_operator(
        &self,
        node: &Node,
        change: OperatorChange,
    ) -> Result<Option<Node>, String> {
        let stays_off = self.cloud.has_bug(Bug::LabelsLeftOff);
        self.write(node, |instance| {
            Cloud::change_operator(instance, change, stays_off)
        })
        .await
    }

    async fn evict(&self, pod: &Pod) -> Result<(), String> {
        assert!(
            self.may_change,
            "a gate that only reports has evicted {}",
            pod.name
        );
        self.api(|| self.cloud.evict(pod)).await?
    }

    async fn add_pod_event(&self, pod: &Pod, _: &str) -> Result<(), String> {
        self.api(|| {
            self.cloud
                .with_pod(pod, |instance| instance.told.push(pod.name.clone()))
        })
        .await
    }

    async fn newest_waiting_work(&self) -> Result<Option<jiff::Timestamp>, String> {
        self.api(|| self.cloud.cloud_state().waiting_work).await
    }

    async fn taint_gpu(&self, node: &Target, gpu: Option<&GpuUuid>) -> Result<(), String> {
        if gpu.is_some() && !self.cloud.cloud_state().has_device_taints {
            return Err("the cluster has no device taints".into());
        }
        let gpu = gpu.map(|gpu| gpu.as_str().to_owned());
        self.api(|| self.reach(node, |instance| instance.tainted_gpu = gpu))
            .await
    }

    async fn is_tainted(&self, node: &Target) -> Result<bool, String> {
        let is_tainted = |instance: &Instance| {
            instance.is_outside_selector
                && (instance.node.is_gated() || instance.node.held_taint.is_some())
        };
        self.api(|| {
            self.cloud
                .cloud_state()
                .instances
                .get(&node.uid)
                .is_some_and(is_tainted)
        })
        .await
    }
}

impl Transport for Link {
    async fn run(
        &self,
        request_id: RequestId,
        check: &CheckSpec,
        nodes: &[Target],
        inbox: &Inbox,
    ) -> BatchRunEnd {
        self.crash_point.step().await;
        if check.group.is_some() {
            return self.run_group(request_id, nodes, inbox).await;
        }
        let phase = check.phase;
        let (began, (is_broken, pauses)) = (self.cloud.clock.elapsed(), {
            let mut cloud_state = self.cloud.cloud_state();
            cloud_state.calls.push((Some(phase), nodes.len()));
            (
                cloud_state.is_test_broken,
                cloud_state.pauses.filter(|_| phase == Phase::Hardware),
            )
        });
        let (mut texts, mut takes, mut hangs) = (
            Vec::<(&Target, String)>::new(),
            Duration::from_secs(2),
            false,
        );
        assert!(
            self.may_change || phase.is_cheap(),
            "a gate that only reports has run {phase}"
        );
        let is_misread = phase == Phase::Hardware && self.cloud.cloud_state().is_reading_broken;
        for node in nodes {
            self.reach(node, |instance| {
                if self.may_change {
                    instance.begun.push((began, phase));
                }
                hangs |= instance.host.flaw == Flaw::Hangs(phase);
                let host = if is_misread {
                    Host {
                        flaw: Flaw::FailedRemap,
                        ..instance.host
                    }
                } else {
                    instance.host
                };
                texts.extend(host.prints(phase, is_broken).map(|text| (node, text)));
            });
        }
        if self.cloud.cloud_state().loses_answers {
            texts.retain(|_| self.cloud.faults.hits("answer lost").is_none());
        }
        for (_, text) in texts.iter().filter(|_| phase == Phase::Diagnostics) {
            takes = takes.max(if text.contains("Fail") {
                DIAGNOSTICS_FAIL
            } else {
                DIAGNOSTICS_PASS
            });
        }
        let deliver = async |texts: &[(&Target, String)]| {
            for (node, text) in texts {
                let report = Report {
                    text: text.clone(),
                    ..Report::default()
                };
                if self.cloud.faults.hits("answer repeated").is_some() {
                    inbox
                        .send(Input::Reported(
                            request_id,
                            node.uid.clone(),
                            report.clone(),
                        ))
                        .await;
                }
                inbox
                    .send(Input::Reported(request_id, node.uid.clone(), report))
                    .await;
            }
        };
        let is_hurried = self.cloud.cloud_state().is_hurried;
        let takes = if is_hurried { takes / 600 } else { takes };
        sleep(takes / 2).await;
        let is_stale = phase == Phase::Diagnostics && self.cloud.has_bug(Bug::StalePass);
        for (node, _) in texts
            .iter()
            .filter(|_| phase == Phase::Diagnostics && !is_stale)
        {
            self.cloud.show_ailment(&node.name);
        }
        sleep(takes / 2).await;
        texts
            .iter()
            .filter(|_| self.may_change)
            .for_each(|(node, _)| {
                self.reach(node, |instance| {
                    instance
                        .answered
                        .extend((!is_stale || instance.remedies.is_empty()).then_some(phase))
                })
            });
        if let Some(wait) = hangs.then_some(TIME_LIMIT - takes).or(pauses) {
            sleep(LINGER).await;
            deliver(&texts).await;
            inbox.send(Input::OutputIdle(request_id)).await;
            sleep(wait.saturating_sub(LINGER)).await;
        }
        texts
            .iter_mut()
            .filter(|_| pauses.is_some())
            .for_each(|(_, text)| *text += "[ 12.500000] eth0: link is up\n");
        self.crash_point.step().await;
        deliver(&texts).await;
        if hangs {
            BatchRunEnd::TimedOut("the command timed out".into())
        } else {
            BatchRunEnd::Ended("the command has ended".into())
        }
    }

    /// As with a command, the test runs to its end.
    async fn stop_test(&self, _: &Target) {}

    async fn remedy(&self, permits: Vec<Permit<Remedy>>) -> Vec<RemedyOutcome> {
        let remedy =
            |permit: &Permit<Remedy>| self.cloud.remedy(&permit.on().target.uid, permit.on().kind);
        let reply = self
            .carry(async { permits.iter().map(remedy).collect() })
            .await;
        sleep(minutes(1)).await;
        reply.unwrap_or_else(|| vec![RemedyOutcome::Failed(LOST.into()); permits.len()])
    }
}

fn uids(permits: &[Permit<Terminate>]) -> impl Iterator<Item = &Uid> {
    permits.iter().map(|permit| &permit.on().target.uid)
}

impl Provider for Link {
    async fn report(
        &self,
        permits: Vec<Permit<Terminate>>,
        send_replacements: bool,
    ) -> Vec<ActionOutcome> {
        let report = |uid: &Uid| {
            let now = self.cloud.clock.elapsed();
            self.cloud
                .cloud_state()
                .instances
                .entry(uid.clone())
                .and_modify(|instance| instance.reported = Some(now));
            if send_replacements {
                self.cloud.replace(uid);
            }
            ActionOutcome::Done
        };
        self.ask(permits.len(), async {
            uids(&permits).map(report).collect()
        })
        .await
    }

    async fn terminate(&self, permits: Vec<Permit<Terminate>>) -> Vec<ActionOutcome> {
        let call = async {
            let takes = self.cloud.cloud_state().provider_takes;
            if !takes.is_zero() {
                sleep(takes).await;
            }
            self.cloud.cloud_state().calls.push((None, permits.len()));
            if permits.iter().any(|permit| {
                self.cloud
                    .cloud_state()
                    .protected
                    .contains(&permit.on().target.name)
            }) {
                return ActionOutcome::Failed("an instance is protected".into());
            }
            uids(&permits).for_each(|uid| self.cloud.terminate(uid));
            ActionOutcome::Begun
        };
        self.ask(permits.len(), async { vec![call.await; permits.len()] })
            .await
    }

    async fn confirm(&self, nodes: &[Target]) -> Vec<ActionOutcome> {
        let is_gone = |node: &Target| {
            self.cloud.cloud_state().instances[&node.uid]
                .terminated
                .is_some()
        };
        self.ask(nodes.len(), async {
            nodes
                .iter()
                .map(|node| {
                    if is_gone(node) {
                        ActionOutcome::Done
                    } else {
                        ActionOutcome::Begun
                    }
                })
                .collect()
        })
        .await
    }
}
