//! Servers, nodes and GPUs, a page at a time.

use jiff::Timestamp;
use maud::html;
use wattchdog_health::ledger::Status;
use wattchdog_text::display::{excerpt, inert};

use super::frame::{encoded, link, next, page, tone};
use super::{GateFigures, Paged};
use crate::gate::Node;
use crate::ledger::Gpu;
use crate::status::Subject;

pub fn servers(time: Timestamp, servers: &Paged<Subject>) -> String {
    let main = html! {
        h2 { "Servers" }
        @if servers.items.is_empty() { p.soft { "Nothing is being watched. Add a [[watch]] to the config." } }
        ul.rows {
            @for server in &servers.items {
                li {
                    span { (link(&server.name)) }
                    span class=(tone(server.exit)) { (server.state) }
                    span { (Some(server.remarks().join("; ")).filter(|remarks| !remarks.is_empty()).unwrap_or(format!("proof of life {}", server.proof()))) }
                }
            }
        }
        (next("/servers?", servers.next.as_ref()))
    };
    page("Servers", "/servers", Some(time), &main)
}

/// `listed` is the place of the gate whose nodes these are, and `chosen` their state and phase. With no
/// state they are those that need a person.
pub fn fleet(
    time: Timestamp,
    gates: &[GateFigures],
    listed: usize,
    chosen: [&str; 2],
    nodes: &Paged<Node>,
) -> String {
    let [state, phase] = chosen;
    let main = html! {
        h2 { "Fleet" }
        @if gates.is_empty() { p.soft { "No gate has run on this store. Add a [gate] to the config." } }
        @for (place, gate) in gates.iter().enumerate() { (gate.tiles(if place == listed { chosen } else { ["", ""] })) }
        @if let Some(gate) = gates.get(listed) {
            h3 { @if state.is_empty() { "Nodes that are held up" } @else { "Nodes: " (inert(&state.replace('_', " "))) " " (inert(phase)) } }
            @if nodes.items.is_empty() { p.soft { "There are none." } }
            ul.rows {
                @for node in &nodes.items {
                    li {
                        span { (link(&node.name)) }
                        span class=(tone(node.exit)) { (node.doing()) }
                        span { @for why in node.whys() { (inert(&excerpt(why, 200))) ". " } @if let Some(next) = &node.next { "Next: " (inert(next)) " " } time { "for " (node.age) } }
                    }
                }
            }
            (next(&format!("{}state={}&phase={}&", gate.path(), encoded(state), encoded(phase)), nodes.next.as_ref()))
        }
    };
    page("Fleet", "/fleet", Some(time), &main)
}

pub(super) fn status_tone(status: Status) -> &'static str {
    match status {
        Status::Condemned => "bad",
        Status::Parole | Status::Suspended => "unsure",
        Status::Pardoned | Status::Seen => "good",
    }
}

pub fn gpus(time: Timestamp, gpus: &Paged<Gpu>) -> String {
    let main = html! {
        h2 { "GPUs with a ruling" }
        @if gpus.items.is_empty() { p.soft { "The ledger has condemned none. Any other is found by its UUID or serial, above." } }
        ul.rows.wide {
            @for gpu in &gpus.items {
                li {
                    span { (link(gpu.id())) }
                    span class=(status_tone(gpu.status)) { (gpu.status) }
                    span { (inert(&excerpt(gpu.reason.as_deref().unwrap_or_default(), 200))) }
                }
            }
        }
        (next("/gpus?", gpus.next.as_ref()))
    };
    page("GPUs", "/gpus", Some(time), &main)
}
