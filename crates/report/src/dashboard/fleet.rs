//! A gate's nodes: their counts, their map and their list.

use std::collections::BTreeMap;

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_control::Moment;
use wattchdog_control::gate::{NodeRecord, State, Trip};
use wattchdog_runtime::alerts::GateSummary;
use wattchdog_runtime::heartbeat::Absence;
use wattchdog_text::display::{excerpt, figure, inert};

use super::forms::{OF_GATE, OrderForm, OrderKind, buttons, for_trip};
use super::frame::{Page, Tone, Viewer, encoded, link, sentence, story_path};
use super::lists::{ListChoice, PAGE_LENGTH};
use crate::Exit;
use crate::gate::Node;

/// Those that need a person come first. The rest are only counted.
pub const MOST_MAP_NODES: u32 = 240;
/// With more nodes than this, the map has no room for their names.
const MOST_NAMED_NODES: usize = 64;

#[derive(Serialize, ToSchema)]
pub struct GateFigures {
    pub name: String,
    pub enforce: bool,
    pub running: bool,
    pub tripped: bool,
    /// The nodes that need a person, as `status` counts them.
    pub troubled: u64,
    pub counts: Vec<Count>,
}

#[derive(Serialize, ToSchema)]
pub struct Count {
    pub state: String,
    pub phase: Option<String>,
    pub nodes: u64,
}

/// A gate with the nodes of its map.
#[derive(Serialize)]
#[serde(transparent)]
pub struct GateView {
    pub(super) figures: GateFigures,
    #[serde(skip)]
    pub(super) absence: Option<Absence>,
    #[serde(skip)]
    pub(super) trip: Option<Trip>,
    #[serde(skip)]
    pub(super) hindrances: Vec<String>,
    #[serde(skip)]
    pub(super) nodes: Vec<Node>,
}

pub struct FleetPage {
    pub time: Timestamp,
    pub gates: Vec<GateView>,
    /// The place of the gate whose nodes are listed.
    pub listed: usize,
    /// Up to one more than a page holds.
    pub nodes: Vec<Node>,
}

fn state_tone(state: State) -> Tone {
    match state {
        State::Admitted | State::WouldAdmit => Tone::Good,
        State::Released | State::Terminated | State::Outside => Tone::Off,
        State::Waiting | State::Testing | State::Passed | State::Draining | State::Remedy => {
            Tone::Busy
        }
        State::Held | State::Rejected | State::Quarantined | State::Terminating => Tone::Unsure,
        State::KeptBack | State::Failed | State::WouldKeepBack | State::WouldTerminate => Tone::Bad,
    }
}

pub(super) fn node_tone(node: &Node) -> Tone {
    if node.exit == Exit::Good {
        state_tone(node.kind)
    } else {
        Tone::Bad
    }
}

impl GateFigures {
    pub(super) fn path(&self) -> String {
        format!(
            "/fleet?gate={}&enforce={}",
            encoded(&self.name),
            self.enforce
        )
    }

    fn by_state(&self) -> BTreeMap<(Tone, &str), u64> {
        let mut counts = BTreeMap::new();
        for Count { state, nodes, .. } in &self.counts {
            let tone = state.parse().map_or(Tone::Off, state_tone);
            *counts.entry((tone, state.as_str())).or_default() += nodes;
        }
        counts
    }
}

impl GateView {
    pub fn new(now: Moment, gate: &GateSummary, nodes: Vec<NodeRecord>) -> Self {
        let count = |((state, phase), nodes): (&(String, String), &u64)| Count {
            state: state.clone(),
            phase: Some(phase.clone()).filter(|phase| !phase.is_empty()),
            nodes: *nodes,
        };
        Self {
            figures: GateFigures {
                name: gate.name.clone(),
                enforce: gate.enforce,
                running: gate.is_running(now),
                tripped: gate.trip.is_some(),
                troubled: gate.troubled,
                counts: gate.counts.iter().map(count).collect(),
            },
            absence: gate.heartbeat.absence(&gate.watcher, now),
            trip: gate.trip.clone(),
            hindrances: gate.hindrances.clone(),
            nodes: nodes
                .into_iter()
                .map(|record| Node::new(now, &gate.name, record))
                .collect(),
        }
    }

    /// A node's colour is never its only sign: one that needs a person also has a mark.
    fn cell(node: &Node, is_named: bool) -> Markup {
        let title = format!("{}: {}", inert(&node.name), node.doing());
        html! {
            a class=(node_tone(node).class()) href=(story_path(&node.name)) title=(title) aria-label=(title) tabindex=[node.is_settled.then_some(-1)] {
                @if is_named { span { bdi { (inert(&node.name)) } } }
                span.cards { @for gpu in &node.gpus { i.fault[gpu.fault.is_some()] {} } }
            }
        }
    }

    pub(super) fn html(&self) -> Markup {
        let GateFigures {
            name,
            enforce,
            running,
            ..
        } = &self.figures;
        let counts = self.figures.by_state();
        let total: u64 = counts.values().sum();
        let is_named = self.nodes.len() <= MOST_NAMED_NODES;
        html! {
            section.panel.old[!running] id=(encoded(&format!("gate {name} {enforce}"))) {
                h3 {
                    a href=(self.figures.path()) { "Nodes" @if name != "gate" { " of " (inert(name)) } }
                    @if !enforce { (Tone::Off.badge("only reports")) }
                    @if !running { (Tone::Bad.badge("not running, so this is old")) }
                    @if self.trip.is_some() { (Tone::Bad.badge("breaker tripped")) }
                }
                @if total == 0 { p.soft { "The gate has no nodes yet." } }
                p.legend {
                    @for ((tone, state), nodes) in &counts {
                        a class=(tone.class()) href={ (self.figures.path()) "&state=" (state) } { b { (figure(*nodes as f64, 1)) } " " span { (state.replace('_', " ")) } }
                    }
                }
                div.nodes.named[is_named] { @for node in &self.nodes { (Self::cell(node, is_named)) } }
                @if total > self.nodes.len() as u64 {
                    p.soft { "The map has " (self.nodes.len()) " of " (figure(total as f64, 1)) " nodes, with those that need a person first. This bar has them all." }
                    div.shares { @for ((tone, state), nodes) in &counts { i class=(tone.class()) title=(state) style={ "flex-grow:" (nodes) } {} } }
                } @else if total > 0 {
                    p.soft { "Each box is a node, and each dot in it a GPU. A red dot is a GPU at fault." }
                }
            }
        }
    }
}

impl FleetPage {
    pub fn page(&self, viewer: &Viewer, choice: &ListChoice) -> Page {
        let main = html! {
            h2 { "Fleet" }
            @if self.gates.is_empty() { p.soft { "No gate has run on this store. Add a [gate] to the config." } }
            @for gate in &self.gates { (gate.html()) }
            @if let Some(gate) = self.gates.get(self.listed) { (self.list(viewer, choice, gate)) }
        };
        Page::live("Fleet", self.time, main)
    }

    fn list(&self, viewer: &Viewer, choice: &ListChoice, view: &GateView) -> Markup {
        let gate = &view.figures;
        let states = Vec::from_iter(gate.by_state().into_keys().map(|(_, state)| state));
        let kept = html! {
            input type="hidden" name="gate" value=(gate.name);
            input type="hidden" name="enforce" value=(gate.enforce);
        };
        let mut forms = vec![OrderForm::new(
            OrderKind::Disarm,
            &[("name", &gate.name), (OF_GATE, "")],
        )];
        if let Some(trip) = &view.trip {
            forms.insert(0, for_trip(&gate.name, trip));
        }
        if gate.enforce {
            forms.push(OrderForm::new(OrderKind::Fabric, &[("gate", &gate.name)]));
        }
        html! {
            (buttons(viewer, &forms))
            (choice.form("/fleet", &states, &kept))
            @if self.nodes.is_empty() { p.soft { "No node fits." } }
            ul.rows {
                @for node in self.nodes.iter().take(PAGE_LENGTH as usize) {
                    li id=(encoded(&node.uid)) {
                        span { (link(&node.name)) }
                        span { (node_tone(node).badge(&node.doing())) }
                        span {
                            @for why in node.whys() { (sentence(&excerpt(why, 200))) " " }
                            @if let Some(next) = &node.next { b { "Next: " } (sentence(next)) }
                        }
                        time { (node.age) }
                    }
                }
            }
            (choice.pager(viewer, self.nodes.len()))
        }
    }
}
