//! The page of one server, node or GPU.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use wattchdog_energy::meter::Metered;
use wattchdog_health::Id;
use wattchdog_health::ledger::Status;
use wattchdog_runtime::journal::{RESTORE_STARTED, Record};
use wattchdog_text::display::{count, inert};

use super::energy::{end_of_readings, power_chart, price, span};
use super::fleet::node_tone;
use super::forms::{self, OrderForm, OrderKind, buttons};
use super::frame::{Page, Tone, Viewer, encoded, link, moment, sentence};
use super::history::history;
use super::lists::{gpu_rows, server_rows, server_tone, status_badge};
use super::overview::stand_down;
use crate::document::{Axis, Block, Chart, Document, Mark, Series, Style, blocks};
use crate::explain::Explanation;
use crate::gate::Node;
use crate::ledger::Gpu;
use crate::orders::StandDownView;
use crate::status::Subject;

const MOST_MARKS: usize = 8;

pub struct Story {
    pub time: Timestamp,
    /// It has the records of this page of the history, and of the newer pages.
    pub explanation: Explanation,
    /// The first is number 1.
    pub page: u32,
    /// Of the charts, by its name and its length.
    pub span: (String, Duration),
    /// Those that cover it.
    pub stand_downs: Vec<StandDownView>,
    /// Of a server: its latest records, routine ones included, and its power.
    pub latest: Vec<Record>,
    pub metered: Option<Metered>,
    /// Of a GPU that is condemned.
    pub claim: Option<Document>,
}

impl Story {
    pub const RECORDS_A_PAGE: u32 = 200;
    pub const SPANS: [&str; 4] = ["1h", "6h", "24h", "7d"];

    /// Puts the probes and restores of this span on the chart. Each probe is at `height`, or else at the seconds that it took.
    fn mark(&self, chart: &mut Chart, span: &std::ops::Range<i64>, height: Option<f64>) {
        let place = |time: Timestamp| {
            span.contains(&time.as_microsecond())
                .then(|| (time.as_microsecond() - span.start) as f64 / 1e6)
        };
        for (name, has_passed) in [("probe passed", true), ("probe did not pass", false)] {
            let style = match (height, has_passed) {
                (Some(_), _) => Style::Events {
                    are_faults: !has_passed,
                },
                (None, true) => Style::Dots,
                (None, false) => Style::Faults,
            };
            let point = |record: &Record| {
                let took = record.fields.get("took_s")?.as_f64()?;
                Some((
                    place(record.text("started")?.parse().ok()?)?,
                    Some(height.unwrap_or(took)),
                ))
            };
            let matching = self
                .latest
                .iter()
                .filter(|record| (record.kind == "probe.healthy") == has_passed);
            let points = Vec::from_iter(matching.filter_map(point));
            chart.series.extend((!points.is_empty()).then(|| Series {
                name: name.into(),
                style,
                points,
            }));
        }
        let restores = self
            .latest
            .iter()
            .rev()
            .filter(|record| record.kind == RESTORE_STARTED);
        let restores = restores
            .filter_map(|record| place(record.time))
            .take(MOST_MARKS);
        chart.marks.extend(restores.map(|x| Mark {
            x,
            y: None,
            label: "restore".into(),
        }));
    }

    fn charts(&self) -> Vec<Block> {
        let mut charts = Vec::new();
        if let Some(power) = self
            .metered
            .as_ref()
            .map(|metered| &metered.power)
            .filter(|power| !power.watts.is_empty())
        {
            let power = &power.last(self.span.1.as_secs_f64());
            let mut chart = power_chart("Its GPUs", power);
            let low = 0.04 * chart.y.range.end;
            self.mark(&mut chart, &span(power), Some(low));
            charts.push(Block::Chart(chart));
        }
        let probes = || {
            self.latest.iter().filter(|record| {
                record.kind.starts_with("probe.") && record.time >= self.time - self.span.1
            })
        };
        let took = probes().filter_map(|record| record.fields.get("took_s")?.as_f64());
        if let Some((first, longest)) = probes().next().zip(took.reduce(f64::max)) {
            let span = first.time.as_microsecond() - 60_000_000..self.time.as_microsecond();
            let (x, y) = (
                Axis::clock(&span, &TimeZone::UTC),
                Axis::up_to(longest, |number| format!("{number} s")),
            );
            let mut chart = Chart {
                title: "How long probes took (times in UTC)".into(),
                x,
                y,
                series: Vec::new(),
                marks: Vec::new(),
            };
            self.mark(&mut chart, &span, None);
            charts.push(Block::Chart(chart));
        }
        charts
    }

    fn server(&self, viewer: &Viewer, server: &Subject) -> Markup {
        let pace = self
            .latest
            .iter()
            .rfind(|record| record.kind == "probe.paced");
        html! {
            @for remark in server.remarks() { p.caveat { (sentence(&remark)) } }
            (buttons(viewer, &forms::for_server(server)))
            section #facts .panel {
                dl {
                    dt { "Server" } dd { (inert(&server.url)) @for part in server.engine.iter().chain(&server.model) { ", " (inert(part)) } }
                    @if let Some(node) = &server.node { dt { "Node" } dd { (link(node)) } }
                    @if let Some(workload) = &server.workload { dt { "Workload" } dd { (link(workload)) } }
                    dt { "Last proof of life" } dd { (server.proof()) }
                    dt { "Next probe" } dd { (server.next()) }
                    @if let Some(pace) = pace { dt { "Power budget" } dd { (inert(&pace.message)) } }
                    dt { "Restores" } dd { (server.restoring()) }
                }
                @if let Some(metered) = &self.metered {
                    (price(metered))
                    @if !metered.power.watts.is_empty() { (end_of_readings(metered.power.end_s, self.time, false)) }
                }
            }
            (viewer.spans(&Self::SPANS, &self.span.0))
            (blocks(&self.charts()))
        }
    }

    /// A serial may name several. An order is then for the serial, and so for all of them.
    fn gpus(&self, viewer: &Viewer, gpus: &[&Gpu]) -> Markup {
        let form = |kind| OrderForm::new(kind, &[("id", &self.explanation.name)]);
        let mut forms = Vec::new();
        if gpus.iter().any(|gpu| gpu.status <= Status::Suspended) {
            forms.push(form(OrderKind::Pardon));
        }
        if gpus.iter().any(|gpu| gpu.status != Status::Condemned) {
            forms.push(form(OrderKind::Condemn));
        }
        html! {
            (buttons(viewer, &forms))
            @for gpu in gpus {
                section.panel {
                    dl {
                        @if let Some(uuid) = &gpu.uuid { dt { "UUID" } dd { (link(uuid.as_str())) } }
                        @if let Some(serial) = &gpu.serial { dt { "Serial" } dd { (link(serial.as_str())) } }
                        @if let Some(model) = &gpu.model { dt { "Model" } dd { (inert(model)) } }
                        dt { "Status" } dd { (status_badge(gpu.status)) @if let Some(since) = gpu.since { " since " (moment(since)) } }
                        @if let Some(reason) = &gpu.reason { dt { "Why" } dd { (inert(reason)) } }
                    }
                }
            }
        }
    }

    /// Only the node's own page has its orders.
    fn node(&self, viewer: &Viewer, node: &Node) -> Markup {
        let is_own = node.name == self.explanation.name;
        let mut forms = if is_own {
            forms::for_node(node)
        } else {
            Vec::new()
        };
        if !forms.is_empty() {
            forms.push(OrderForm::new(OrderKind::Disarm, &[("name", &node.name)]));
        }
        html! {
            section.panel id=(encoded(&node.uid)) {
                h3 {
                    "Node " (link(&node.name)) (node_tone(node).badge(&node.doing()))
                    span.soft { @if node.gone { "It has left the cluster." } @else { "for " (node.age) } }
                }
                @for why in node.whys() { p { (sentence(why)) } }
                @if let Some(next) = &node.next { p { b { "Next: " } (sentence(next)) } }
                (buttons(viewer, &forms))
                @if let Some(id) = &node.provider_id { p.soft { (inert(id)) } }
                details open[is_own && !node.gone] {
                    summary { (count(node.gpus.len() as u64, "GPU")) }
                    ul.gpus {
                        @for gpu in &node.gpus {
                            @let id = gpu.uuid.as_ref().map(|text| text.as_str()).or(gpu.serial.as_ref().map(|text| text.as_str()));
                            li { (link(id.unwrap_or_default())) @if gpu.fault.is_some() { " " (Tone::Bad.badge("at fault")) } }
                        }
                    }
                }
            }
        }
    }

    pub fn page(&self, viewer: &Viewer) -> Page {
        let Explanation {
            name,
            subject,
            pods,
            nodes,
            gates,
            gpus,
            records,
            more,
            next,
            ..
        } = &self.explanation;
        let id = name.parse::<Id>().ok().filter(|_| subject.is_none());
        let asked_for = Vec::from_iter(
            gpus.iter()
                .filter(|gpu| id.as_ref().is_some_and(|id| gpu.is(id))),
        );
        let newer = (self.page - 1) * Self::RECORDS_A_PAGE;
        let records = &records[..records.len().saturating_sub(newer as usize)];
        let main = html! {
            h2 { (inert(name)) @if let Some(server) = subject { " " (server_tone(server).badge(server.state)) } }
            @for hold in &self.stand_downs { (stand_down(viewer, hold)) }
            @if let Some(server) = subject { (self.server(viewer, server)) }
            @else if !asked_for.is_empty() { (self.gpus(viewer, &asked_for)) }
            @else if nodes.is_empty() {
                @if let Some(next) = next { p { b { "Next: " } (sentence(next)) } }
                @if !gates.is_empty() { p { a href={ "/fleet?gate=" (encoded(name)) } { "The nodes of this gate" } } }
                (buttons(viewer, &[OrderForm::new(OrderKind::Disarm, &[("name", name)])]))
            }
            @if let Some(claim) = &self.claim {
                h3 { "Its claim (" a href={ "/claim?id=" (encoded(name)) } { "print or download" } ")" }
                div.report { (blocks(&claim.blocks)) }
            }
            @for node in nodes.iter().rev() { (self.node(viewer, node)) }
            @if asked_for.is_empty() && !gpus.is_empty() { h3 { "Its GPUs in the ledger" } (gpu_rows(gpus.iter())) }
            @if !pods.is_empty() { h3 { "Its servers" } (server_rows(pods.iter())) }
            h3 { "What happened (times in UTC)" }
            @if records.is_empty() { p.soft { "Nothing is recorded here." } }
            (history(name, records))
            (viewer.pager(self.page, *more, ["Newer", "Older"]))
        };
        Page::live(name, self.time, main)
    }
}
