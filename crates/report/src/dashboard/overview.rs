//! What needs a person now, and what all this costs and saves.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_control::Moment;
use wattchdog_energy::money::Price;
use wattchdog_energy::units::Watts;
use wattchdog_runtime::alerts::{Alert, GateSummary};
use wattchdog_text::display::{count, figure, inert};
use wattchdog_text::duration::show;

use super::frame::{arming, encoded, link, order, page};
use crate::between;
use crate::orders::StandDownView;

const MOST_ALERTS: usize = 50;

#[derive(Serialize, ToSchema)]
pub struct Overview {
    pub time: Timestamp,
    pub alerts: Vec<Alert>,
    pub stand_downs: Vec<StandDownView>,
    /// By state.
    pub servers: BTreeMap<String, u64>,
    pub gates: Vec<GateFigures>,
    pub monitoring: Monitoring,
    pub savings: Savings,
    /// Notifications, by receiver.
    pub undelivered: BTreeMap<String, i64>,
}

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

#[derive(Serialize, ToSchema)]
pub struct Monitoring {
    /// What the probes of the priced servers draw. `None` while none has a price.
    pub watts: Option<f64>,
    pub priced_servers: usize,
}

#[derive(Serialize, ToSchema)]
pub struct Savings {
    pub condemned_gpus: u64,
    pub returners: u64,
    /// Assumed: how long each would have been tested, and what a node costs.
    pub test_s: f64,
    pub price_per_hour: Option<f64>,
    pub currency: Option<char>,
    pub hours: f64,
    pub money: Option<f64>,
}

impl Savings {
    pub fn new(condemned_gpus: u64, returners: u64, test: Duration, price: Option<Price>) -> Self {
        let (price_per_hour, currency) = (
            price.as_ref().map(|price| price.amount),
            price.and_then(|price| price.currency),
        );
        let (test_s, hours) = (
            test.as_secs_f64(),
            returners as f64 * test.as_secs_f64() / 3600.0,
        );
        Self {
            condemned_gpus,
            returners,
            test_s,
            price_per_hour,
            currency,
            hours,
            money: price_per_hour.map(|price| price * hours),
        }
    }
}

impl GateFigures {
    pub fn new(now: Moment, gate: &GateSummary) -> Self {
        let count = |((state, phase), nodes): (&(String, String), &u64)| Count {
            state: state.clone(),
            phase: Some(phase.clone()).filter(|phase| !phase.is_empty()),
            nodes: *nodes,
        };
        let (running, tripped) = (gate.is_running(now), gate.trip.is_some());
        Self {
            name: gate.name.clone(),
            enforce: gate.enforce,
            running,
            tripped,
            troubled: gate.troubled,
            counts: gate.counts.iter().map(count).collect(),
        }
    }

    pub(super) fn path(&self) -> String {
        format!(
            "/fleet?gate={}&enforce={}&",
            encoded(&self.name),
            self.enforce
        )
    }

    /// `chosen` is the state and the phase that are being listed.
    pub(super) fn tiles(&self, chosen: [&str; 2]) -> Markup {
        let outcome = html! {
            input type="hidden" name="gate" value=(self.name);
            label { "The failures were" select name="uphold" {
                option value="false" { "the test's: pardon the cards" }
                option value="true" { "real: condemn and terminate" }
            } }
        };
        html! {
            h3 {
                "The gate" @if self.name != "gate" { " " (inert(&self.name)) }
                @if !self.enforce { span.soft { ", which only reports" } }
                @if !self.running { span.bad { ", not running" } }
            }
            div.tiles {
                @for Count { state, phase, nodes } in &self.counts {
                    @let phase = phase.as_deref().unwrap_or_default();
                    a href={ (self.path()) "state=" (state) "&phase=" (phase) } aria-current=[(chosen == [state, phase]).then_some("true")] {
                        b { (figure(*nodes as f64, 1)) } (state.replace('_', " ")) @if !phase.is_empty() { ": " (phase) }
                    }
                }
            }
            @if self.counts.is_empty() { p.soft { "It has no nodes yet." } }
            @if self.tripped {
                div.orders { (order("gate/reset", "Reset the breaker", "Nothing is condemned or terminated until it is reset.", &outcome)) }
            }
        }
    }
}

impl Overview {
    fn costs(&self) -> Markup {
        let (
            Monitoring {
                watts,
                priced_servers,
            },
            savings,
        ) = (&self.monitoring, &self.savings);
        html! {
            h3 { "What it costs and saves" }
            div.tiles {
                a href="/energy" { b { (watts.map_or("unknown".into(), |watts| Watts(watts).to_string())) } "drawn by our probes" }
                a href="/gpus" { b { (figure(savings.condemned_gpus as f64, 1)) } "GPUs condemned" }
                div { b { (figure(savings.hours, 2)) " h" } "of tests saved" }
                @if let Some(money) = savings.money { div { b { (Price { amount: money, currency: savings.currency }) } "saved" } }
            }
            p.soft {
                @if watts.is_some() { "The watts are measured, on " (count(*priced_servers as u64, "server")) " with a price. " }
                @else { "No probe has a measured price yet; that takes a [power] source and a server's cards. " }
                "The ledger has refused " (count(savings.returners, "node")) " before any test. We assume that each would have been tested for "
                (show(Duration::from_secs_f64(savings.test_s))) " and failed"
                @if let Some(price) = savings.price_per_hour { ", at " (Price { amount: price, currency: savings.currency }) " an hour" }
                ". Boots are paid either way, and work that a bad card would have spoiled is not counted."
            }
        }
    }

    pub fn html(&self) -> String {
        let troubled = || {
            self.gates
                .iter()
                .filter(|gate| gate.running && gate.troubled > 0)
        };
        // A node that gives no verdict raises its alert only after some minutes.
        let title = match self.alerts.len().max(troubled().count()) {
            0 => "Nothing needs a person.".to_owned(),
            1 => "1 thing needs a person.".to_owned(),
            many => format!("{many} things need a person."),
        };
        let is_gate = |name: &String| self.gates.iter().any(|gate| gate.name == *name);
        let name_in = |subject: &'_ str| {
            let node = self
                .gates
                .iter()
                .find_map(|gate| subject.strip_prefix(&gate.name)?.strip_prefix('/'));
            node.unwrap_or(subject).to_owned()
        };
        let main = html! {
            h2 { (title) }
            ul.rows {
                @for Alert { name, subject, severity, summary, since, .. } in self.alerts.iter().take(MOST_ALERTS) {
                    li {
                        span { @if subject.is_empty() { "The fleet" } @else if is_gate(subject) { a href="/fleet" { (inert(subject)) } } @else { (link(&name_in(subject))) } }
                        span { b class=(if severity == "critical" { "bad" } else { "unsure" }) { (name) } }
                        span { (inert(summary)) " " time { "for " (between(*since, self.time)) } }
                    }
                }
            }
            @for gate in troubled() {
                p { a href=(gate.path()) { (count(gate.troubled, "node")) " of the gate" @if gate.name != "gate" { " " (inert(&gate.name)) } } @if gate.troubled == 1 { " needs" } @else { " need" } " a look." }
            }
            @if self.alerts.len() > MOST_ALERTS { p.soft { "The API has " (self.alerts.len() - MOST_ALERTS) " more." } }
            @for (receiver, waiting) in &self.undelivered { p.caveat { (inert(receiver)) " has yet to take " (count(*waiting as u64, "notification")) "." } }
            h3 { "Stand-downs" }
            @if self.stand_downs.is_empty() { p.soft { "Nothing is disarmed." } }
            ul.rows {
                @for hold in &self.stand_downs {
                    li {
                        span { (hold.subject.as_deref().map_or(html! { "The whole fleet" }, link)) }
                        span.unsure { (between(self.time, hold.until)) " left" }
                        span { "by " (inert(&hold.by)) @if let Some(reason) = &hold.reason { ": " (inert(reason)) } }
                    }
                }
            }
            div.orders { (arming(None, self.stand_downs.iter().any(|hold| hold.subject.is_none()))) }
            @if !self.servers.is_empty() {
                h3 { "Servers" }
                div.tiles { @for (state, servers) in &self.servers { a href="/servers" { b { (figure(*servers as f64, 1)) } (state) } } }
            }
            @for gate in &self.gates { (gate.tiles(["", ""])) }
            (self.costs())
        };
        page(title.trim_end_matches('.'), "/", Some(self.time), &main)
    }
}
