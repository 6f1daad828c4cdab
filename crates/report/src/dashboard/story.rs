//! The page of one server, node or GPU.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use wattchdog_energy::meter::Metered;
use wattchdog_health::ledger::Status;
use wattchdog_runtime::journal::{Level, RESTORE_STARTED, Record};
use wattchdog_text::display::inert;

use super::energy::{power_chart, price, span};
use super::frame::{arming, link, order, page, tone};
use super::lists::status_tone;
use crate::document::{Axis, Block, Chart, Document, Mark, Series, Style, blocks};
use crate::explain::Explanation;
use crate::gate::Node;
use crate::ledger::Gpu;
use crate::status::Subject;

const MOST_MARKS: usize = 8;

pub struct Story {
    pub time: Timestamp,
    pub explanation: Explanation,
    /// Of a server: its latest records, routine ones included, and its power.
    pub latest: Vec<Record>,
    pub metered: Option<Metered>,
    /// Of a GPU that is condemned.
    pub claim: Option<Document>,
}

impl Story {
    /// Puts the probes and restores of this span on the chart. `height` gives a probe's from how long it took.
    fn mark(&self, chart: &mut Chart, span: &std::ops::Range<i64>, height: impl Fn(f64) -> f64) {
        let place = |time: Timestamp| {
            span.contains(&time.as_microsecond())
                .then(|| (time.as_microsecond() - span.start) as f64 / 1e6)
        };
        for (name, style, has_passed) in [
            ("probe passed", Style::Dots, true),
            ("did not", Style::Faults, false),
        ] {
            let point = |record: &Record| {
                let took = record.fields.get("took_s")?.as_f64()?;
                Some((
                    place(record.text("started")?.parse().ok()?)?,
                    Some(height(took)),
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
            let mut chart = power_chart("Its cards", power);
            let low = 0.04 * chart.y.range.end;
            self.mark(&mut chart, &span(power), |_| low);
            charts.push(Block::Chart(chart));
        }
        let probes = || {
            self.latest
                .iter()
                .filter(|record| record.kind.starts_with("probe."))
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
            self.mark(&mut chart, &span, |took| took);
            charts.push(Block::Chart(chart));
        }
        charts
    }

    fn server(&self, server: &Subject) -> Markup {
        let pace = self
            .latest
            .iter()
            .rfind(|record| record.kind == "probe.paced");
        html! {
            @for remark in server.remarks() { p.caveat { (remark) } }
            dl {
                dt { "Server" } dd { (inert(&server.url)) @for part in server.engine.iter().chain(&server.model) { ", " (inert(part)) } }
                @if let Some(node) = &server.node { dt { "Node" } dd { (link(node)) } }
                @if let Some(workload) = &server.workload { dt { "Workload" } dd { (link(workload)) } }
                dt { "Proof of life" } dd { (server.proof()) }
                dt { "Next probe" } dd { (server.next()) }
                @if let Some(pace) = pace { dt { "Budget" } dd { (inert(&pace.message)) } }
                dt { "Restores" } dd { (server.restoring()) }
            }
            @if let Some(metered) = &self.metered { (price(metered)) }
            div.orders { (arming(Some(&server.name), server.stand_down.is_some() || server.gave_up)) }
            (blocks(&self.charts()))
        }
    }

    fn gpu(&self, gpu: &Gpu) -> Markup {
        let id = html! { input type="hidden" name="id" value=(gpu.id()); };
        let serial = gpu.serial.as_ref().map(|serial| serial.as_str().to_owned());
        let facts = [
            ("Serial", serial),
            ("Model", gpu.model.clone()),
            ("Why", gpu.reason.clone()),
        ];
        html! {
            (blocks(&[Block::Facts(facts.into_iter().filter_map(|(name, text)| Some((name, text?))).collect())]))
            @if gpu.status <= Status::Suspended {
                div.orders { (order("pardon", "Pardon", "Nodes with this card will be tested and admitted again.", &id)) }
            }
        }
    }

    fn node(node: &Node) -> Markup {
        html! {
            h3 { "Node " (link(&node.name)) ": " span class=(tone(node.exit)) { (node.doing()) } @if node.gone { span.soft { ", and it has left" } } }
            @for why in node.reason.iter().chain(&node.refusal) { p { (inert(why)) } }
            @if let Some(id) = &node.provider_id { p.soft { (inert(id)) } }
            details {
                summary { (node.gpus.len()) " GPUs" }
                @for gpu in &node.gpus {
                    @let id = gpu.uuid.as_ref().map(|text| text.as_str()).or(gpu.serial.as_ref().map(|text| text.as_str()));
                    p { (link(id.unwrap_or_default())) @if gpu.fault.is_some() { span.bad { " at fault" } } }
                }
            }
        }
    }

    pub fn html(&self) -> String {
        let Explanation {
            name,
            subject,
            pods,
            nodes,
            gpus,
            records,
            more,
            ..
        } = &self.explanation;
        let asked_for = name
            .parse()
            .ok()
            .filter(|_| subject.is_none())
            .and_then(|id| gpus.iter().find(|gpu| gpu.is(&id)));
        let main = html! {
            h2 {
                (inert(name))
                @if let Some(server) = subject { ": " span class=(tone(server.exit)) { (server.state) } }
                @if let Some(gpu) = asked_for { ": " span class=(status_tone(gpu.status)) { (gpu.status) } }
            }
            @if let Some(server) = subject { (self.server(server)) }
            @else if let Some(gpu) = asked_for { (self.gpu(gpu)) }
            @else { div.orders { (arming(Some(name), true)) } }
            @if let Some(claim) = &self.claim { h3 { "Its claim" } (blocks(&claim.blocks)) }
            @if !pods.is_empty() {
                h3 { "Its servers" }
                ul.rows { @for pod in pods { li { span { (link(&pod.name)) } span class=(tone(pod.exit)) { (pod.state) } span { (pod.remarks().join("; ")) } } } }
            }
            @for node in nodes.iter().rev() { (Self::node(node)) }
            h3 { "What happened" }
            ol.rows.story {
                @for record in records.iter().rev() {
                    li {
                        time { (record.time.strftime("%-d %b %T")) }
                        span { @if let Some(subject) = record.subject.as_ref().filter(|subject| *subject != name) { (link(subject)) } }
                        span.bad[record.level == Level::Warning] {
                            (inert(&record.message))
                            @if let Some(output) = record.text("output").filter(|text| !text.is_empty()) { (blocks(&[Block::Raw("Output", output.into())])) }
                        }
                    }
                }
            }
            p.soft { "Times are in UTC." @if *more { " `wattchdog explain --limit` goes further back." } }
        };
        page(name, "", Some(self.time), &main)
    }
}
