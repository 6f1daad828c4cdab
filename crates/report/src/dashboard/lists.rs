//! Servers, GPUs and the results of a search, and what all lists share.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::num::NonZeroU16;

use jiff::Timestamp;
use maud::{Markup, html};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wattchdog_health::ledger::Status;
use wattchdog_text::display::{excerpt, inert};

use super::forms::{OrderForm, OrderKind, buttons};
use super::frame::{Page, Tone, Viewer, encoded, link, moment, sentence};
use crate::Exit;
use crate::ledger::Gpu;
use crate::status::Subject;

pub const PAGE_LENGTH: u32 = 50;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    #[default]
    Trouble,
    Name,
    Latest,
}

/// Which part of a list is asked for.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ListChoice {
    /// A part of a name, in any case.
    pub q: String,
    pub state: String,
    pub sort: Sort,
    page: Option<NonZeroU16>,
}

/// The names that have a search's text in them.
#[derive(Default, Serialize, ToSchema)]
pub struct Found {
    pub servers: Vec<String>,
    pub nodes: Vec<String>,
    pub gpus: Vec<String>,
}

impl ListChoice {
    pub(super) fn number(&self) -> u32 {
        self.page.map_or(1, |page| page.get().into())
    }

    pub fn offset(&self) -> u32 {
        (self.number() - 1) * PAGE_LENGTH
    }

    pub(super) fn has(&self, name: &str) -> bool {
        name.to_lowercase().contains(&self.q.trim().to_lowercase())
    }

    /// `fetched` is how many items there are from this page's first on.
    pub(super) fn pager(&self, viewer: &Viewer, fetched: usize) -> Markup {
        viewer.pager(
            self.number(),
            fetched > PAGE_LENGTH as usize,
            ["Previous", "Next"],
        )
    }

    pub(super) fn form(&self, path: &str, states: &[&str], hidden: &Markup) -> Markup {
        let states = BTreeSet::from_iter(states.iter().copied().chain(["", &self.state]));
        let sorts = [
            (Sort::Trouble, "trouble", "Trouble first"),
            (Sort::Name, "name", "Name"),
            (Sort::Latest, "latest", "Latest first"),
        ];
        html! {
            form #filter action=(path) {
                (hidden)
                label { "Name has" input type="search" name="q" value=(self.q); }
                label { "State" select name="state" {
                    @for state in states {
                        option value=(state) selected[state == self.state] { @if state.is_empty() { "Any" } @else { (inert(&state.replace('_', " "))) } }
                    }
                } }
                label { "Order" select name="sort" { @for (sort, value, name) in sorts { option value=(value) selected[sort == self.sort] { (name) } } } }
                button.quiet { "Show" }
            }
        }
    }
}

pub(super) fn server_tone(server: &Subject) -> Tone {
    match server.exit {
        Exit::Good if server.absence.is_some() || server.stand_down.is_some() => Tone::Off,
        exit => Tone::of(exit),
    }
}

pub(super) fn server_rows<'a>(servers: impl Iterator<Item = &'a Subject>) -> Markup {
    html! {
        ul.rows {
            @for server in servers {
                li id=(encoded(&server.name)) {
                    span { (link(&server.name)) }
                    span { (server_tone(server).badge(server.state)) }
                    span {
                        @for remark in server.remarks() { (sentence(&remark)) " " }
                        @if let Some(hold) = &server.stand_down { "Disarmed by " (inert(&hold.by)) " until " (moment(hold.until)) ". " }
                        span.soft { "Last proof of life: " (server.proof()) "." }
                    }
                }
            }
        }
    }
}

pub fn servers(viewer: &Viewer, time: Timestamp, choice: &ListChoice, all: &[Subject]) -> Page {
    let states = Vec::from_iter(all.iter().map(|server| server.state));
    let is_chosen = |server: &&Subject| {
        choice.has(&server.name) && ["", server.state].contains(&&*choice.state)
    };
    let mut chosen = Vec::from_iter(all.iter().filter(is_chosen));
    chosen.sort_by_key(|server| &server.name);
    match choice.sort {
        Sort::Trouble => chosen.sort_by_key(|server| server_tone(server)),
        Sort::Latest => chosen.sort_by_key(|server| Reverse(server.updated)),
        Sort::Name => {}
    }
    let rest = chosen.get(choice.offset() as usize..).unwrap_or_default();
    let main = html! {
        h2 { "Servers" }
        @if all.is_empty() {
            p.soft { "Nothing is being watched. Add a [[watch]] to the config." }
        } @else {
            (choice.form("/servers", &states, &html! {}))
            @if rest.is_empty() { p.soft { "No server fits." } }
        }
        (server_rows(rest.iter().copied().take(PAGE_LENGTH as usize)))
        (choice.pager(viewer, rest.len()))
    };
    Page::live("Servers", time, main)
}

pub(super) fn status_badge(status: Status) -> Markup {
    let tone = match status {
        Status::Condemned => Tone::Bad,
        Status::Parole | Status::Suspended => Tone::Unsure,
        Status::Pardoned | Status::Seen => Tone::Good,
    };
    tone.badge(&status.to_string())
}

pub(super) fn gpu_rows<'a>(gpus: impl Iterator<Item = &'a Gpu>) -> Markup {
    html! {
        ul.rows.wide {
            @for gpu in gpus {
                li id=(encoded(gpu.id())) {
                    span { (link(gpu.id())) }
                    span { (status_badge(gpu.status)) }
                    span { (inert(&excerpt(gpu.reason.as_deref().unwrap_or_default(), 200))) }
                    @if let Some(since) = gpu.since { (moment(since)) }
                }
            }
        }
    }
}

/// `gpus` has up to one more than a page holds.
pub fn gpus(viewer: &Viewer, time: Timestamp, choice: &ListChoice, gpus: &[Gpu]) -> Page {
    let main = html! {
        h2 { "GPUs" }
        p.soft {
            "These are the GPUs that the ledger has condemned or pardoned. The search finds any other by its UUID or serial. "
            a href="/claim" { "The claim on your providers" } " has what they cost."
        }
        (buttons(viewer, &[OrderForm::new(OrderKind::Condemn, &[("id", "")])]))
        (choice.form("/gpus", &["condemned", "pardoned", "suspended"], &html! {}))
        @if gpus.is_empty() { p.soft { "No GPU fits." } }
        (gpu_rows(gpus.iter().take(PAGE_LENGTH as usize)))
        (choice.pager(viewer, gpus.len()))
    };
    Page::live("GPUs", time, main)
}

impl Found {
    fn groups(&self) -> [(&str, &[String]); 3] {
        [
            ("Servers", &self.servers),
            ("Nodes", &self.nodes),
            ("GPUs", &self.gpus),
        ]
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.groups().into_iter().flat_map(|(_, names)| names)
    }

    pub fn page(&self, text: &str) -> Page {
        let main = html! {
            h2 { @if self.names().count() == 0 { "No server, node or GPU has “" (inert(text)) "” in its name" } @else { "Names with “" (inert(text)) "”" } }
            @for (title, names) in self.groups().into_iter().filter(|(_, names)| !names.is_empty()) {
                h3 { (title) }
                ul.found { @for name in names { li { (link(name)) } } }
                @if names.len() >= PAGE_LENGTH as usize { p.soft { "There may be more. Type more of the name." } }
            }
        };
        Page::still("Search", main)
    }
}
