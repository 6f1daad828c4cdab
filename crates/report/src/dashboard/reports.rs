//! The pages of what the commands report (usage, reliability and claims), and of repairs.

use std::cmp::Reverse;

use jiff::Timestamp;
use maud::{PreEscaped, html};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use wattchdog_health::history::{Ending, MachineLife};
use wattchdog_text::display::{count, excerpt, inert};

use super::frame::{Page, Tone, Viewer, link, moment, sentence};
use super::lists::{ListChoice, PAGE_LENGTH, Sort};
use crate::document::{blocks, standalone};
use crate::{Report, between};

/// A command's report in each of its forms. The store keeps that of `usage`, so a field may be added and none changed.
#[derive(Clone, Serialize, Deserialize)]
pub struct Rendered {
    pub time: Timestamp,
    title: String,
    body: String,
    pub csv: String,
    pub json: serde_json::Value,
}

/// One stretch of time for which a node was out of service.
#[derive(Clone, Serialize, ToSchema)]
pub struct Repair {
    node: String,
    /// `out`, `returned`, `replaced`, `left` or `dismissed`.
    state: &'static str,
    began: Timestamp,
    ended: Option<Timestamp>,
    cause: String,
    reason: String,
    /// It was never in service.
    on_arrival: bool,
    gpus: Vec<String>,
    /// Resets and reboots, in order.
    remedies: Vec<String>,
    #[serde(skip)]
    tone: Tone,
}

impl Rendered {
    pub fn new(time: Timestamp, report: &Report<impl Serialize>, csv: String) -> Self {
        Self {
            time,
            title: report.document.title.clone(),
            body: blocks(&report.document.blocks).into_string(),
            csv,
            json: serde_json::to_value(report).unwrap_or_default(),
        }
    }

    /// One file that loads nothing, as the command's `--html` writes it.
    pub fn file(&self) -> String {
        standalone(&self.title, &PreEscaped(self.body.clone()))
    }

    /// `spans` has the choices and the chosen one, if there is a choice. It is `old` once nobody keeps it current.
    pub fn page(
        &self,
        viewer: &Viewer,
        title: &str,
        now: Timestamp,
        spans: Option<(&[&str], &str)>,
        is_old: bool,
    ) -> Page {
        let main = html! {
            div.toolbar {
                h2 { (title) }
                @if let Some((spans, chosen)) = spans { (viewer.spans(spans, chosen)) }
                p.downloads {
                    "Download as "
                    @for (format, name) in [("html", "a page"), ("csv", "CSV"), ("json", "JSON")] {
                        a.button href=(viewer.with("download", format)) download { (name) }
                    }
                }
            }
            p.caveat[is_old].soft[!is_old] {
                "Counted at " (moment(self.time)) ", " (between(self.time, now)) " ago."
                @if is_old { " This is old: later counts have failed or stopped. The service's log says why." }
            }
            div.report { (PreEscaped(&self.body)) }
        };
        Page::still(title, main)
    }
}

impl Repair {
    /// Those that still last come first, and then the latest.
    pub fn all(lives: &[MachineLife], since: Timestamp) -> Vec<Self> {
        let mut all = Vec::new();
        for life in lives {
            for outage in life
                .outages
                .iter()
                .filter(|outage| outage.ended().is_none_or(|end| end >= since))
            {
                let (state, tone) = match outage.end.map(|end| end.how) {
                    None => ("out", Tone::Bad),
                    Some(Ending::Returned) => ("returned", Tone::Good),
                    Some(Ending::Replaced) => ("replaced", Tone::Off),
                    Some(Ending::Left) => ("left", Tone::Off),
                    Some(Ending::Dismissed) => ("dismissed", Tone::Off),
                };
                all.push(Self {
                    node: life.machine.place.node.clone(),
                    state,
                    began: outage.began,
                    ended: outage.ended(),
                    cause: outage.cause.clone(),
                    reason: outage.reason.clone(),
                    on_arrival: outage.is_on_arrival,
                    gpus: outage.cards.clone(),
                    remedies: outage.remedies.iter().map(ToString::to_string).collect(),
                    tone,
                });
            }
        }
        all.sort_by_key(|repair| (repair.ended.is_some(), Reverse(repair.began)));
        all
    }
}

pub fn repairs(
    viewer: &Viewer,
    time: Timestamp,
    choice: &ListChoice,
    spans: (&[&str], &str),
    all: &[Repair],
) -> Page {
    let is_chosen =
        |repair: &&Repair| choice.has(&repair.node) && ["", repair.state].contains(&&*choice.state);
    let mut chosen = Vec::from_iter(all.iter().filter(is_chosen));
    match choice.sort {
        Sort::Trouble => {}
        Sort::Name => chosen.sort_by_key(|repair| &repair.node),
        Sort::Latest => chosen.sort_by_key(|repair| Reverse(repair.began)),
    }
    let rest = chosen.get(choice.offset() as usize..).unwrap_or_default();
    let out = all.iter().filter(|repair| repair.ended.is_none()).count();
    let states = Vec::from_iter(all.iter().map(|repair| repair.state));
    let main = html! {
        div.toolbar { h2 { "Repairs" } (viewer.spans(spans.0, spans.1)) }
        p { b { (count(out as u64, "node")) } " out of service now, and " (count((all.len() - out) as u64, "outage")) " ended in this span." }
        @if all.is_empty() {
            p.soft { "Faults are recorded by a gate that enforces, and by check --slurm." }
        } @else {
            (choice.form("/repairs", &states, &html! { input type="hidden" name="span" value=(spans.1); }))
        }
        ul.rows {
            @for repair in rest.iter().take(PAGE_LENGTH as usize) {
                li {
                    span { (link(&repair.node)) }
                    span { (repair.tone.badge(repair.state)) }
                    span {
                        (sentence(&excerpt(&repair.reason, 200))) " "
                        span.soft {
                            @if repair.on_arrival { "It was bad on arrival. " }
                            @if !repair.remedies.is_empty() { "Tried: " (repair.remedies.join(", then ")) ". " }
                            "Out for " (between(repair.began, repair.ended.unwrap_or(time))) " (" (inert(&repair.cause)) ")."
                        }
                    }
                    (moment(repair.began))
                }
            }
        }
        (choice.pager(viewer, rest.len()))
    };
    Page::live("Repairs", time, main)
}
