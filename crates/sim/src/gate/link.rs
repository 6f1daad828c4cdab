//! One gate's way to the simulated cloud. Every call passes the fuse.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::unbounded_channel;
use tokio::time::sleep;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::gate::{Remedy, Terminate};
use wattchdog_control::gate::{
    CallEnd, Ending, Input, Inspection, Node, Notice, Report, Taints, Target, Ticket, Uid,
};
use wattchdog_health::Phase;
use wattchdog_runtime::gate::{Cluster, Inbox, Provider, Site, Transport};

use super::{Admission, Cloud, Flaw, Host, Instance};
use crate::fuse::Fuse;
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
    pub fuse: Rc<Fuse>,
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
        let is_down = || self.cloud.estate().is_api_down;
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
        self.fuse.around(self.cloud.weather.carry(call)).await
    }

    /// One ending for each of `count` nodes.
    async fn ask(&self, count: usize, call: impl Future<Output = Vec<Ending>>) -> Vec<Ending> {
        self.carry(call)
            .await
            .unwrap_or_else(|| vec![Ending::Failed(LOST.into()); count])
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
        let counted = |own: &mut Instance| {
            own.writes += 1;
            change(own);
        };
        self.api(|| self.cloud.estate().write(&node.target.uid, counted))
            .await
    }

    /// Commands go by name, to whichever instance has it now.
    fn reach(&self, node: &Target, visit: impl FnOnce(&mut Instance)) {
        let mut estate = self.cloud.estate();
        let named = estate
            .instances
            .values_mut()
            .rfind(|own| own.node.target.name == node.name);
        if let Some(instance) = named.filter(|own| own.terminated.is_none()) {
            visit(instance);
        }
    }
}

impl Cluster for Link {
    async fn follow(&self, inbox: &Inbox) {
        loop {
            let (watch, mut events) = unbounded_channel();
            let list = self.api(|| {
                let mut estate = self.cloud.estate();
                let _ = watch.send(Input::Heard(estate.news.values().cloned().collect()));
                estate.watches.push(watch);
                estate
                    .instances
                    .values()
                    .filter(|own| own.is_in_cluster)
                    .map(|own| own.node.clone())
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
                if let Some(delay) = self.cloud.weather.befalls("event late") {
                    sleep(delay).await;
                }
                if let Input::Seen(node) = &event
                    && self.cloud.weather.befalls("event repeated").is_some()
                {
                    inbox.send(Input::Seen(node.clone())).await;
                }
                inbox.send(event).await;
            }
            sleep(Duration::from_secs(5)).await;
        }
    }

    async fn taint(&self, node: &Node, change: &Taints) -> Result<Option<Node>, String> {
        let apply = |own: &mut Instance| match change {
            Taints::Admit(_) => {
                let now = self.cloud.clock.elapsed();
                if own.node.is_gated() {
                    let (flaw, answered) = (own.host.flaw, own.answered.clone());
                    let was_at_work = own.seemed_busy && !own.recalls.is_empty();
                    own.admissions.push(Admission {
                        at: now,
                        flaw,
                        answered,
                        was_at_work,
                    });
                }
                (own.node.gate_taint, own.node.held_taint, own.admitted) = (None, None, Some(now))
            }
            Taints::Recall if own.node.gate_taint.replace(0).is_none() => {
                own.answered.clear();
                own.recalls.push(self.cloud.clock.elapsed());
                own.seemed_busy = false;
            }
            Taints::Recall => {}
            Taints::Hold => own.node.held_taint = Some(1),
            Taints::Unhold => own.node.held_taint = None,
        };
        self.write(node, apply).await
    }

    async fn show(&self, node: &Node, notice: &Notice) -> Result<Option<Node>, String> {
        self.write(node, |own| own.node.notice = Some(notice.clone()))
            .await
    }

    async fn inspect(&self, name: &str) -> Result<Inspection, String> {
        let look = || {
            let found = self
                .cloud
                .estate()
                .named(name)
                .filter(|own| own.is_in_cluster)
                .map(|own| (own.node.clone(), own.pods.clone()));
            let (node, pods) = found.unzip();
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
            .estate()
            .instances
            .values_mut()
            .rfind(|own| own.node.target.name == name)
        {
            instance.seemed_busy |= !is_idle;
        }
        inspection
    }

    async fn is_tainted(&self, node: &Target) -> Result<bool, String> {
        let is_tainted = |own: &Instance| {
            own.is_outside_selector && (own.node.is_gated() || own.node.held_taint.is_some())
        };
        self.api(|| {
            self.cloud
                .estate()
                .instances
                .get(&node.uid)
                .is_some_and(is_tainted)
        })
        .await
    }
}

impl Transport for Link {
    async fn run(&self, ticket: Ticket, phase: Phase, nodes: &[Target], inbox: &Inbox) -> CallEnd {
        self.fuse.step().await;
        let (began, (is_broken, pauses)) = (self.cloud.clock.elapsed(), {
            let mut estate = self.cloud.estate();
            estate.calls.push((Some(phase), nodes.len()));
            (
                estate.is_test_broken,
                estate.pauses.filter(|_| phase == Phase::Hardware),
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
        let is_misread = phase == Phase::Hardware && self.cloud.estate().is_reading_broken;
        for node in nodes {
            self.reach(node, |own| {
                if self.may_change {
                    own.begun.push((began, phase));
                }
                hangs |= own.host.flaw == Flaw::Hangs(phase);
                let host = if is_misread {
                    Host {
                        flaw: Flaw::FailedRemap,
                        ..own.host
                    }
                } else {
                    own.host
                };
                texts.extend(host.prints(phase, is_broken).map(|text| (node, text)));
            });
        }
        if self.cloud.estate().loses_answers {
            texts.retain(|_| self.cloud.weather.befalls("answer lost").is_none());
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
                if self.cloud.weather.befalls("answer repeated").is_some() {
                    inbox
                        .send(Input::Reported(ticket, node.uid.clone(), report.clone()))
                        .await;
                }
                inbox
                    .send(Input::Reported(ticket, node.uid.clone(), report))
                    .await;
            }
        };
        let is_hurried = self.cloud.estate().is_hurried;
        sleep(if is_hurried { takes / 600 } else { takes }).await;
        texts
            .iter()
            .filter(|_| self.may_change)
            .for_each(|(node, _)| self.reach(node, |own| own.answered.push(phase)));
        if let Some(wait) = hangs.then_some(TIME_LIMIT - takes).or(pauses) {
            sleep(LINGER).await;
            deliver(&texts).await;
            inbox.send(Input::Lull(ticket)).await;
            sleep(wait.saturating_sub(LINGER)).await;
        }
        texts
            .iter_mut()
            .filter(|_| pauses.is_some())
            .for_each(|(_, text)| *text += "[ 12.500000] eth0: link is up\n");
        self.fuse.step().await;
        deliver(&texts).await;
        if hangs {
            CallEnd::TimedOut("the command timed out".into())
        } else {
            CallEnd::Ended("the command has ended".into())
        }
    }

    async fn remedy(&self, permits: &[Permit<Remedy>]) -> Ending {
        let mend = |own: &mut Instance| {
            own.remedies += 1;
            if own.host.flaw == Flaw::NeedsReset(true) {
                own.host.flaw = Flaw::None;
            }
        };
        let reply = self
            .carry(async {
                permits
                    .iter()
                    .for_each(|permit| self.reach(&permit.on().target, mend))
            })
            .await;
        sleep(minutes(1)).await;
        reply.map_or(Ending::Failed(LOST.into()), |()| Ending::Done)
    }
}

fn uids(permits: &[Permit<Terminate>]) -> impl Iterator<Item = &Uid> {
    permits.iter().map(|permit| &permit.on().target.uid)
}

impl Provider for Link {
    async fn report(&self, permits: &[Permit<Terminate>], send_replacements: bool) -> Vec<Ending> {
        let report = |uid: &Uid| {
            let now = self.cloud.clock.elapsed();
            self.cloud
                .estate()
                .instances
                .entry(uid.clone())
                .and_modify(|own| own.reported = Some(now));
            if send_replacements {
                self.cloud.replace(uid);
            }
            Ending::Done
        };
        self.ask(permits.len(), async { uids(permits).map(report).collect() })
            .await
    }

    async fn terminate(&self, permits: &[Permit<Terminate>]) -> Vec<Ending> {
        let call = async {
            let takes = self.cloud.estate().provider_takes;
            if !takes.is_zero() {
                sleep(takes).await;
            }
            self.cloud.estate().calls.push((None, permits.len()));
            if permits.iter().any(|permit| {
                self.cloud
                    .estate()
                    .protected
                    .contains(&permit.on().target.name)
            }) {
                return Ending::Failed("an instance is protected".into());
            }
            uids(permits).for_each(|uid| self.cloud.terminate(uid));
            Ending::Begun
        };
        self.ask(permits.len(), async { vec![call.await; permits.len()] })
            .await
    }

    async fn confirm(&self, nodes: &[Target]) -> Vec<Ending> {
        let is_gone = |node: &Target| {
            self.cloud.estate().instances[&node.uid]
                .terminated
                .is_some()
        };
        self.ask(nodes.len(), async {
            nodes
                .iter()
                .map(|node| {
                    if is_gone(node) {
                        Ending::Done
                    } else {
                        Ending::Begun
                    }
                })
                .collect()
        })
        .await
    }
}
