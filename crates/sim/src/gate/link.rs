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

use super::{Cloud, Flaw, Instance};
use crate::fuse::Fuse;
use crate::minutes;

const LATENCY: Duration = Duration::from_millis(20);
const LINGER: Duration = Duration::from_secs(10);
pub const DIAGNOSTICS_PASS: Duration = minutes(15);
pub const DIAGNOSTICS_FAIL: Duration = minutes(8);
/// After which a command that hangs is killed.
pub const TIME_LIMIT: Duration = minutes(30);

pub(crate) struct Link {
    pub cloud: Cloud,
    pub fuse: Rc<Fuse>,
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
        self.fuse
            .around(async { if is_down() { Err("the connection was refused".into()) } else { Ok(call()) } })
            .await
    }

    async fn write(&self, node: &Node, change: impl FnOnce(&mut Instance)) -> Result<Option<Node>, String> {
        let counted = |own: &mut Instance| {
            own.writes += 1;
            change(own);
        };
        self.api(|| self.cloud.estate().write(&node.target.uid, counted)).await
    }

    /// Commands go by name, to whichever instance has it now.
    fn reach(&self, node: &Target, visit: impl FnOnce(&mut Instance)) {
        let mut estate = self.cloud.estate();
        let named = estate.instances.values_mut().rfind(|own| own.node.target.name == node.name);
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
                Err(why) => inbox.send(Input::Blind(why)).await,
            }
            while let Some(event) = events.recv().await {
                // Later than the reply to a write, as on a real server.
                if events.is_empty() {
                    sleep(3 * LATENCY).await;
                }
                inbox.send(event).await;
            }
            sleep(Duration::from_secs(5)).await;
        }
    }

    async fn taint(&self, node: &Node, change: &Taints) -> Result<Option<Node>, String> {
        let now = self.cloud.clock.elapsed() + LATENCY;
        let apply = |own: &mut Instance| match change {
            Taints::Admit(_) => {
                (own.node.gate_taint, own.node.held_taint, own.admitted) = (None, None, Some(now))
            }
            Taints::Recall => own.node.gate_taint = Some(0),
            Taints::Hold => own.node.held_taint = Some(1),
            Taints::Unhold => own.node.held_taint = None,
        };
        self.write(node, apply).await
    }

    async fn show(&self, node: &Node, notice: &Notice) -> Result<Option<Node>, String> {
        self.write(node, |own| own.node.notice = Some(notice.clone())).await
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
            Inspection { node, pods: pods.unwrap_or_default() }
        };
        self.api(look).await
    }
}

impl Transport for Link {
    async fn run(&self, ticket: Ticket, phase: Phase, nodes: &[Target], inbox: &Inbox) -> CallEnd {
        self.fuse.step().await;
        let (began, (is_broken, pauses)) = (self.cloud.clock.elapsed(), {
            let mut estate = self.cloud.estate();
            estate.calls.push((Some(phase), nodes.len()));
            (estate.is_test_broken, estate.pauses.filter(|_| phase == Phase::Hardware))
        });
        let (mut texts, mut takes, mut hangs) =
            (Vec::<(&Target, String)>::new(), Duration::from_secs(2), false);
        for node in nodes {
            self.reach(node, |own| {
                own.begun.push((began, phase));
                hangs |= own.host.flaw == Flaw::Hangs(phase);
                texts.extend(own.host.prints(phase, is_broken).map(|text| (node, text)));
            });
        }
        for (_, text) in texts.iter().filter(|_| phase == Phase::Diagnostics) {
            takes = takes.max(if text.contains("Fail") { DIAGNOSTICS_FAIL } else { DIAGNOSTICS_PASS });
        }
        let deliver = async |texts: &[(&Target, String)]| {
            for (node, text) in texts {
                let report = Report { text: text.clone(), ..Report::default() };
                inbox.send(Input::Reported(ticket, node.uid.clone(), report)).await;
            }
        };
        let is_hurried = self.cloud.estate().is_hurried;
        sleep(if is_hurried { takes / 600 } else { takes }).await;
        texts.iter().for_each(|(node, _)| self.reach(node, |own| own.answered.push(phase)));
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
        self.fuse
            .around(async { permits.iter().for_each(|permit| self.reach(&permit.on().target, mend)) })
            .await;
        sleep(minutes(1)).await;
        Ending::Done
    }
}

fn uids(permits: &[Permit<Terminate>]) -> impl Iterator<Item = &Uid> {
    permits.iter().map(|permit| &permit.on().target.uid)
}

impl Provider for Link {
    async fn report(&self, permits: &[Permit<Terminate>], send_replacements: bool) -> Vec<Ending> {
        let report = |uid: &Uid| {
            let now = self.cloud.clock.elapsed();
            self.cloud.estate().instances.entry(uid.clone()).and_modify(|own| own.reported = Some(now));
            if send_replacements {
                self.cloud.replace(uid);
            }
            Ending::Done
        };
        self.fuse.around(async { uids(permits).map(report).collect() }).await
    }

    async fn terminate(&self, permits: &[Permit<Terminate>]) -> Vec<Ending> {
        let call = async {
            self.cloud.estate().calls.push((None, permits.len()));
            if permits.iter().any(|permit| self.cloud.estate().protected.contains(&permit.on().target.name)) {
                return Ending::Failed("an instance is protected".into());
            }
            uids(permits).for_each(|uid| self.cloud.terminate(uid));
            Ending::Begun
        };
        vec![self.fuse.around(call).await; permits.len()]
    }

    async fn confirm(&self, nodes: &[Target]) -> Vec<Ending> {
        let is_gone = |node: &Target| self.cloud.estate().instances[&node.uid].terminated.is_some();
        self.fuse
            .around(async {
                nodes.iter().map(|node| if is_gone(node) { Ending::Done } else { Ending::Begun }).collect()
            })
            .await
    }
}
