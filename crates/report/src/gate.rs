//! A gate and its nodes, and the answers to an operator's orders.

use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_control::Moment;
use wattchdog_control::gate::{AGENT_GONE, NodeRecord, STRANDED, State};
use wattchdog_health::{GpuUuid, Phase, Serial};
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::heartbeat::Absence;
use wattchdog_runtime::journal::clock;
use wattchdog_runtime::store::Watcher;
use wattchdog_text::display::{count, excerpt, inert};

use crate::{Exit, View, between, columns};

const MOST_ROWS: usize = 40;

#[derive(Serialize, ToSchema)]
pub struct Gate {
    name: String,
    enforce: bool,
    watcher: Option<String>,
    watcher_state: &'static str,
    #[serde(skip)]
    absence: Option<Absence>,
    hindrances: Vec<String>,
    /// `None` unless it has tripped.
    breaker: Option<Breaker>,
    counts: BTreeMap<&'static str, usize>,
    /// What needs a person comes first.
    nodes: Vec<Node>,
}

#[derive(Serialize, ToSchema)]
struct Breaker {
    since: Timestamp,
    reason: String,
}

#[derive(Serialize, ToSchema)]
pub struct Node {
    /// It stands for the cluster.
    pub(crate) gate: String,
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) provider_id: Option<String>,
    pub(crate) state: &'static str,
    pub(crate) since: Timestamp,
    #[schema(value_type = Option<String>)]
    pub(crate) phase: Option<Phase>,
    pub(crate) cause: Option<String>,
    pub(crate) reason: Option<String>,
    pub(crate) refusal: Option<String>,
    /// What happens to it next, or what a person must do.
    pub(crate) next: Option<String>,
    #[serde(rename = "grounds")]
    pub(crate) termination_reason: Option<&'static str>,
    pub(crate) attempts: u32,
    pub(crate) overdue: bool,
    pub(crate) gone: bool,
    pub(crate) agent_gone: bool,
    pub(crate) gpus: Vec<Gpu>,
    pub(crate) evidence: Option<String>,
    #[serde(skip)]
    pub(crate) kind: State,
    #[serde(skip)]
    is_stranded: bool,
    #[serde(skip)]
    is_in_service: bool,
    #[serde(skip)]
    pub(crate) exit: Exit,
    #[serde(skip)]
    pub(crate) is_settled: bool,
    #[serde(skip)]
    pub(crate) age: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = NodeGpu)]
pub(crate) struct Gpu {
    #[schema(value_type = Option<String>)]
    pub(crate) uuid: Option<GpuUuid>,
    #[schema(value_type = Option<String>)]
    pub(crate) serial: Option<Serial>,
    pub(crate) fault: Option<String>,
}

impl Node {
    pub fn new(now: Moment, gate: &str, record: NodeRecord) -> Self {
        let is_bad = record.needs_a_person();
        let since = record.troubled_since();
        let is_in_service = record.is_in_service();
        let gone = record.has_left_the_cluster();
        let agent_gone = record.has_lost_its_agent();
        let state = record.state.name();
        let termination_reason = record.state.termination_reason();
        let is_stranded = record.is_stranded();
        let next = record.next_step();
        let NodeRecord {
            target,
            phase,
            cause,
            reason,
            refusal,
            evidence,
            gpus,
            attempts,
            flags,
            ..
        } = record;
        let known = |text: String| Some(text).filter(|text| !text.is_empty());
        Self {
            name: target.name,
            uid: target.uid.to_string(),
            provider_id: known(target.provider_id),
            state: state.into_str(),
            kind: state,
            since: since.wall,
            phase,
            cause: cause.map(|cause| cause.to_string()),
            reason: known(reason),
            is_settled: !is_bad
                && matches!(state, State::Admitted | State::Released | State::WouldAdmit),
            refusal: refusal.map(|refusal| refusal.text),
            next,
            termination_reason: termination_reason.map(|reason| reason.into_str()),
            attempts,
            overdue: flags.is_overdue,
            gone,
            agent_gone,
            is_stranded,
            is_in_service,
            gate: gate.into(),
            gpus: gpus
                .into_iter()
                .map(|gpu| Gpu {
                    uuid: gpu.uuid,
                    serial: gpu.serial,
                    fault: gpu.fault,
                })
                .collect(),
            evidence,
            exit: if is_bad { Exit::Bad } else { Exit::Good },
            age: between(since.wall, now.wall),
        }
    }

    /// Why it is in its state, and what stands in its way.
    pub(crate) fn whys(&self) -> impl Iterator<Item = &str> {
        // How it came to be in service is no answer to what is wrong with it now.
        let is_superseded = self.is_in_service && (self.refusal.is_some() || self.agent_gone);
        let reason = self.reason.as_deref().filter(|_| !is_superseded);
        let refusal = self.refusal.as_deref().filter(|_| !self.is_stranded);
        [
            self.is_stranded.then_some(STRANDED),
            self.agent_gone.then_some(AGENT_GONE),
            reason,
            refusal,
        ]
        .into_iter()
        .flatten()
    }

    pub(crate) fn doing(&self) -> String {
        match self
            .phase
            .filter(|_| self.state == State::Testing.into_str())
        {
            Some(phase) => format!("testing ({phase})"),
            None if self.overdue && self.state == State::KeptBack.into_str() => {
                "kept back, overdue".into()
            }
            None => self.state.replace('_', " "),
        }
    }
}

impl Gate {
    pub fn new(
        now: Moment,
        GateStanding {
            name,
            enforce,
            watcher,
            heartbeat,
            hindrances,
            trip,
            nodes,
            ..
        }: GateStanding,
    ) -> Self {
        let mut nodes = Vec::from_iter(
            nodes
                .into_iter()
                .map(|record| Node::new(now, &name, record)),
        );
        nodes.sort_by(|a, b| {
            (b.exit, a.is_settled, a.state, &a.name).cmp(&(a.exit, b.is_settled, b.state, &b.name))
        });
        let mut counts = BTreeMap::new();
        nodes
            .iter()
            .for_each(|node| *counts.entry(node.state).or_default() += 1);
        let absence = heartbeat.absence(&watcher, now);
        let watcher_state = Absence::watcher_state(absence);
        let watcher = match watcher {
            Watcher::Running(watcher) | Watcher::Died(watcher) => Some(watcher),
            Watcher::Stopped => None,
        };
        let breaker = trip.map(|trip| Breaker {
            since: trip.at,
            reason: trip.reason,
        });
        Self {
            name,
            enforce,
            watcher,
            watcher_state,
            absence,
            hindrances,
            breaker,
            counts,
            nodes,
        }
    }

    /// One line for each step, with the nodes that it is for. What needs a person comes first.
    pub(crate) fn next_steps(&self) -> Vec<String> {
        let mut steps = Vec::<(&str, Vec<&str>)>::new();
        for node in self
            .nodes
            .iter()
            .filter(|node| !node.is_settled)
            .take(MOST_ROWS)
        {
            let Some(next) = node.next.as_deref() else {
                continue;
            };
            match steps.iter_mut().find(|(step, _)| *step == next) {
                Some((_, nodes)) => nodes.push(&node.name),
                None => steps.push((next, vec![&node.name])),
            }
        }
        let line = |(step, nodes): (&str, Vec<&str>)| {
            inert(&format!(
                "Next for {}: {step}",
                excerpt(&nodes.join(", "), 80)
            ))
        };
        steps.into_iter().map(line).collect()
    }

    pub(crate) fn is_stopped(&self) -> bool {
        self.absence == Some(Absence::Stopped)
    }

    pub fn exit(&self) -> Exit {
        match self.absence {
            _ if self.breaker.is_some() => Exit::Bad,
            None => self
                .nodes
                .iter()
                .map(|node| node.exit)
                .chain(self.hindrances.iter().map(|_| Exit::CouldNotTell))
                .max()
                .unwrap_or(Exit::Good),
            Some(Absence::Stopped) => Exit::Good,
            Some(_) => Exit::CouldNotTell,
        }
    }
}

impl Display for Gate {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let name = inert(&self.name);
        let title = if name == "gate" {
            "The gate".to_owned()
        } else {
            format!("The gate {name}")
        };
        let tally = Vec::from_iter(
            self.counts
                .iter()
                .map(|(state, nodes)| format!("{nodes} {}", state.replace('_', " "))),
        );
        let tally = if tally.is_empty() {
            String::new()
        } else {
            format!(": {}", tally.join(", "))
        };
        let mode = if self.enforce {
            ""
        } else {
            ", which only reports,"
        };
        writeln!(
            out,
            "{title}{mode} has {}{tally}.",
            count(self.nodes.len() as u64, "node")
        )?;
        match self.absence {
            None => self
                .hindrances
                .iter()
                .try_for_each(|why| writeln!(out, "It {}", inert(why)))?,
            Some(Absence::Died) => writeln!(
                out,
                "It died, so this is old. Start it again, or run `wattchdog forget {name}`."
            )?,
            Some(absence) => writeln!(out, "It {}, so this is old.", absence.words())?,
        }
        if let Some(Breaker { since, reason }) = &self.breaker {
            writeln!(
                out,
                "ITS BREAKER TRIPPED at {}: {}.",
                clock(*since),
                inert(reason)
            )?;
            writeln!(
                out,
                "Nothing is condemned or terminated until `wattchdog gate reset`."
            )?;
        }
        let open = Vec::from_iter(self.nodes.iter().filter(|node| !node.is_settled));
        let row = |node: &&Node| {
            let why = Vec::from_iter(node.whys().map(|why| excerpt(why, 200))).join("; ");
            [
                inert(&node.name),
                node.doing(),
                node.age.clone(),
                inert(&why),
            ]
        };
        if !open.is_empty() {
            writeln!(
                out,
                "\n{}",
                columns(
                    ["NODE", "STATE", "FOR", "WHY"],
                    open.iter().take(MOST_ROWS).map(row)
                )
            )?;
        }
        match open.len().saturating_sub(MOST_ROWS) {
            0 => Ok(()),
            more => writeln!(out, "--json has {more} more."),
        }
    }
}

/// One node in full, as `explain` begins.
impl Display for Node {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let (name, doing, age) = (inert(&self.name), self.doing(), &self.age);
        match self.gone {
            true => writeln!(
                out,
                "{name} has left the cluster. Its last state: {doing}, {age} ago."
            )?,
            false => writeln!(out, "{name}: {doing}, for {age}.")?,
        }
        self.whys()
            .try_for_each(|line| writeln!(out, "  {}", inert(line)))?;
        let id = self
            .provider_id
            .as_deref()
            .map_or(String::new(), |id| format!(", {}", inert(id)));
        let gate = if self.gate == "gate" {
            String::new()
        } else {
            format!(", of the gate {}", inert(&self.gate))
        };
        writeln!(out, "  Node:     UID {}{id}{gate}", inert(&self.uid))?;
        for (
            place,
            Gpu {
                uuid,
                serial,
                fault,
            },
        ) in self.gpus.iter().enumerate()
        {
            let ids = uuid
                .as_ref()
                .map(GpuUuid::as_str)
                .into_iter()
                .chain(serial.as_ref().map(Serial::as_str));
            let (label, mark) = (
                if place == 0 { "GPUs:" } else { "" },
                if fault.is_some() { "  at fault" } else { "" },
            );
            writeln!(out, "  {label:10}{}{mark}", Vec::from_iter(ids).join("  "))?;
        }
        let faulty = self
            .gpus
            .iter()
            .filter(|gpu| gpu.fault.is_some() && self.evidence.is_some());
        let mut ids = faulty.filter_map(|gpu| {
            gpu.uuid
                .as_ref()
                .map(GpuUuid::as_str)
                .or(gpu.serial.as_ref().map(Serial::as_str))
        });
        ids.try_for_each(|id| writeln!(out, "  Evidence: wattchdog ledger show {id} --evidence"))
    }
}

#[derive(Serialize)]
pub struct Orders {
    pub store: String,
    pub orders: Vec<Answer>,
}

#[derive(Serialize)]
pub struct Answer {
    pub gate: String,
    pub node: Option<String>,
    pub order: &'static str,
    pub result: Reception,
    pub message: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Reception {
    Obeyed,
    Declined,
    /// It waits in the store for the gate.
    Queued,
}

impl View for Orders {
    fn exit(&self) -> Exit {
        let exit = |answer: &Answer| match answer.result {
            Reception::Obeyed => Exit::Good,
            Reception::Declined => Exit::Bad,
            Reception::Queued => Exit::CouldNotTell,
        };
        self.orders.iter().map(exit).max().unwrap_or(Exit::Good)
    }
}

impl Display for Orders {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let mut orders = self.orders.iter();
        orders.try_for_each(|order| {
            writeln!(
                out,
                "{}: {}",
                inert(order.node.as_ref().unwrap_or(&order.gate)),
                inert(&order.message)
            )
        })
    }
}
