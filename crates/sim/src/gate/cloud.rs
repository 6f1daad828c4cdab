//! A cloud and a cluster on it. It keeps the facts that scenarios are checked against.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_local;
use tokio::time::sleep;
use wattchdog_control::agent_report::AgentReport;
use wattchdog_control::gate::{Input, Node, Pod, Target, Uid};
use wattchdog_health::Phase;

use super::{Ailment, Bug, Flaw, Host, RemedyRun};
use crate::clock::Clock;
use crate::{FaultInjection, minutes};

/// How long a Node outlasts its instance.
const NODE_LINGERS: Duration = Duration::from_secs(40);

#[derive(Clone)]
pub struct Cloud {
    pub(super) clock: Clock,
    /// Of the gate's calls to the cluster, the provider and the store.
    pub faults: FaultInjection,
    state: Rc<RefCell<CloudState>>,
}

#[derive(Clone)]
pub struct Instance {
    pub host: Host,
    pub node: Node,
    pub pods: Vec<Pod>,
    /// As far as the gate can see.
    pub is_in_cluster: bool,
    /// It seems to have gone, and has only lost a label.
    pub is_outside_selector: bool,
    pub launched: Duration,
    /// Each phase that was begun on it, and those that it answered in full since it was last tainted.
    pub begun: Vec<(Duration, Phase)>,
    pub answered: Vec<Phase>,
    pub remedies: Vec<RemedyRun>,
    /// What is so, whatever its Node seems to say.
    pub are_operands_off: bool,
    /// The names of the pods that have had an event, and of those that were evicted.
    pub told: Vec<String>,
    pub evicted: Vec<String>,
    /// The card that has a device taint.
    pub tainted_gpu: Option<String>,
    pub reported: Option<Duration>,
    pub admitted: Option<Duration>,
    pub admissions: Vec<Admission>,
    /// Each time that the gate put its taint back.
    pub retaints: Vec<Duration>,
    /// Since it was last tainted, the gate has looked for its pods and found some, or got no answer.
    pub seemed_busy: bool,
    pub terminated: Option<Duration>,
    pub writes: u32,
    is_replaced: bool,
}

/// How a node stood when the gate took its taint off.
#[derive(Clone)]
pub struct Admission {
    pub at: Duration,
    pub flaw: Flaw,
    pub answered: Vec<Phase>,
    /// It had been in service, and seemed to have work again.
    pub was_at_work: bool,
    /// It has had a remedy since it was last tainted.
    pub was_remedied: bool,
}

#[derive(Default)]
pub struct CloudState {
    pub instances: BTreeMap<Uid, Instance>,
    /// The diagnostics fail the second card of every host.
    pub is_test_broken: bool,
    /// So does the hardware phase.
    pub is_reading_broken: bool,
    /// Each node's agent calls as it joins.
    pub has_agents: bool,
    pub is_api_down: bool,
    /// A test's minutes take tenths of a second.
    pub is_hurried: bool,
    /// The watch shows nothing, as if it lagged.
    pub is_watch_stuck: bool,
    /// A group launches another instance for each that is terminated.
    pub replaces: bool,
    /// How many more times a host that has just been freed is the one handed out next.
    pub recycles: u32,
    pub boot_time: Duration,
    /// Before a termination takes effect, as for the calls that lead up to it.
    pub provider_takes: Duration,
    /// A call that names one of these nodes fails as a whole.
    pub protected: Vec<String>,
    /// While faults are injected, a node's answer to a phase may be lost too.
    pub loses_answers: bool,
    /// A phase's command prints its second half this long after its first.
    pub pauses: Option<Duration>,
    /// The size of each call, by phase; `None` is a termination.
    pub calls: Vec<(Option<Phase>, usize)>,
    /// The names in each group that took a check together.
    pub groups: Vec<Vec<String>>,
    /// By host.
    pub ailments: BTreeMap<u32, Ailment>,
    /// When each pod under the disruption budget was stopped.
    pub disruptions: Vec<Duration>,
    /// When the newest pod was made that waits for a GPU.
    pub waiting_work: Option<jiff::Timestamp>,
    pub has_device_taints: bool,
    pub planted_bug: Option<Bug>,
    /// Of the kernels' logs, counted together.
    pub(super) lines: u64,
    /// What each node's agent last said.
    pub(super) agent_report: BTreeMap<String, AgentReport>,
    hosts: u32,
    version: u64,
    pub(super) watches: Vec<UnboundedSender<Input>>,
}

impl CloudState {
    pub fn named(&self, name: &str) -> Option<&Instance> {
        self.instances
            .values()
            .rfind(|instance| instance.node.target.name == name)
    }

    /// Changes a node, and tells the watches.
    pub(super) fn write(&mut self, uid: &Uid, change: impl FnOnce(&mut Instance)) -> Option<Node> {
        let instance = self
            .instances
            .get_mut(uid)
            .filter(|instance| instance.is_in_cluster)?;
        change(instance);
        self.version += 1;
        instance.node.version = self.version;
        let (node, is_there) = (instance.node.clone(), instance.is_in_cluster);
        let event = || {
            if is_there {
                Input::Seen(Box::new(node.clone()))
            } else {
                Input::Gone(uid.clone())
            }
        };
        self.watches
            .retain(|watch| self.is_watch_stuck || watch.send(event()).is_ok());
        Some(node)
    }
}

impl Cloud {
    pub(crate) fn new(clock: Clock) -> Self {
        Self {
            clock,
            faults: FaultInjection::default(),
            state: Rc::new(RefCell::new(CloudState {
                boot_time: minutes(4),
                ..CloudState::default()
            })),
        }
    }

    pub fn cloud_state(&self) -> RefMut<'_, CloudState> {
        self.state.borrow_mut()
    }

    /// The latest to have had this name.
    pub fn instance(&self, name: &str) -> Instance {
        self.cloud_state()
            .named(name)
            .unwrap_or_else(|| panic!("there has been no {name}"))
            .clone()
    }

    pub fn instances(&self) -> Vec<Instance> {
        self.cloud_state().instances.values().cloned().collect()
    }

    pub fn new_host(&self, flaw: Flaw) -> Host {
        let mut cloud_state = self.cloud_state();
        cloud_state.hosts += 1;
        Host::new(cloud_state.hosts, flaw)
    }

    /// A tainted node on a host that has never been seen. Returns its name.
    pub fn join(&self, flaw: Flaw) -> String {
        self.join_on(self.new_host(flaw), None)
    }

    /// It has booted already, and that time is billed.
    pub fn join_on(&self, host: Host, name: Option<&str>) -> String {
        let mut cloud_state = self.cloud_state();
        let number = cloud_state.instances.len() + 1;
        let (uid, name) = (
            Uid::from(&*format!("{number:08}")),
            name.map_or(format!("gpu-{number}"), String::from),
        );
        let node = Node {
            target: Target {
                uid: uid.clone(),
                name: name.clone(),
                provider_id: format!("aws:///us-east-1a/i-{number:017x}"),
            },
            taints: 1,
            gate_taint: Some(0),
            is_ready: true,
            has_gpus: true,
            gpus: Some(host.cards),
            created: Some(self.clock.now().wall),
            ..Node::default()
        };
        let (pods, begun, answered, remedies, reported, admitted, terminated, writes, is_replaced) =
            Default::default();
        let launched = self.clock.elapsed().saturating_sub(cloud_state.boot_time);
        let instance = Instance {
            host,
            node,
            pods,
            is_in_cluster: true,
            is_outside_selector: false,
            launched,
            begun,
            answered,
            remedies,
            are_operands_off: false,
            told: Vec::new(),
            evicted: Vec::new(),
            tainted_gpu: None,
            reported,
            admitted,
            admissions: Vec::new(),
            retaints: Vec::new(),
            seemed_busy: false,
            terminated,
            writes,
            is_replaced,
        };
        cloud_state.instances.insert(uid.clone(), instance);
        cloud_state.write(&uid, |_| {});
        if cloud_state.has_agents {
            cloud_state.agent_report.remove(&name);
            drop(cloud_state);
            self.tell(&name, |_| {});
        }
        name
    }

    /// As someone else would.
    pub fn change(&self, name: &str, change: impl FnOnce(&mut Instance)) {
        let uid = self.instance(name).node.target.uid;
        self.cloud_state().write(&uid, change);
    }

    /// The node's agent says what it said before, with this change. It first knows its boot and its cards.
    pub fn tell(&self, name: &str, change: impl FnOnce(&mut AgentReport)) {
        let (Instance { host, node, .. }, cloud_state) =
            (self.instance(name), &mut *self.cloud_state());
        let first = || AgentReport {
            node: name.into(),
            uid: Some(node.target.uid),
            boot: "first".into(),
            identity: host.identity(),
            ..AgentReport::default()
        };
        let agent_report = cloud_state
            .agent_report
            .entry(name.into())
            .or_insert_with(first);
        change(agent_report);
        cloud_state.version += 1;
        agent_report.serial = cloud_state.version as i64;
        cloud_state.watches.retain(|watch| {
            watch
                .send(Input::AgentReports(vec![agent_report.clone()]))
                .is_ok()
        });
    }

    /// The node's agent has stopped calling, or is back.
    pub fn set_agent_calling(&self, name: &str, is_calling: bool) {
        let agent_report = || Input::AgentsCalling([(name.to_owned(), is_calling)].into());
        self.cloud_state()
            .watches
            .retain(|watch| watch.send(agent_report()).is_ok());
    }

    pub(super) fn terminate(&self, uid: &Uid) {
        let now = self.clock.elapsed();
        if self
            .cloud_state()
            .instances
            .get_mut(uid)
            .is_some_and(|instance| *instance.terminated.get_or_insert(now) == now)
        {
            self.replace(uid);
            let (cloud, uid) = (self.clone(), uid.clone());
            spawn_local(async move {
                sleep(NODE_LINGERS).await;
                cloud
                    .cloud_state()
                    .write(&uid, |instance| instance.is_in_cluster = false);
            });
        }
    }

    pub(super) fn replace(&self, uid: &Uid) {
        let mut guard = self.cloud_state();
        let cloud_state = &mut *guard;
        let Some(old) = cloud_state
            .instances
            .get_mut(uid)
            .filter(|old| cloud_state.replaces && !old.is_replaced)
        else {
            return;
        };
        old.is_replaced = true;
        let same = Some(old.host).filter(|_| old.terminated.is_some() && cloud_state.recycles > 0);
        cloud_state.recycles -= u32::from(same.is_some());
        let (cloud, boot_time) = (self.clone(), cloud_state.boot_time);
        spawn_local(async move {
            sleep(boot_time).await;
            cloud.join_on(same.unwrap_or_else(|| cloud.new_host(Flaw::None)), None);
        });
    }
}
