//! The fleet at a glance: what needs a person, the map, and where the money goes.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_energy::money::Price;
use wattchdog_energy::units::{Watts, percent};
use wattchdog_runtime::alerts::Alert;
use wattchdog_text::display::{count, figure, inert};
use wattchdog_text::duration::show;

use super::energy::end_of_readings;
use super::fleet::{GateFigures, GateView};
use super::forms::{OrderForm, OrderKind, buttons};
use super::frame::{Page, Viewer, encoded, link, moment};
use super::lists::server_tone;
use super::needs::Needs;
use crate::between;
use crate::orders::StandDownView;
use crate::status::Subject;

/// As the report of `usage` names them, in its order.
const STATES: [&str; 4] = ["working", "held and idle", "held by nobody", "unknown"];

#[derive(Serialize, ToSchema)]
pub struct Overview {
    pub time: Timestamp,
    pub needs: Needs,
    pub alerts: Vec<Alert>,
    pub stand_downs: Vec<StandDownView>,
    /// By state.
    pub servers: BTreeMap<String, u64>,
    #[serde(skip)]
    pub subjects: Vec<Subject>,
    #[schema(value_type = Vec<GateFigures>)]
    pub gates: Vec<GateView>,
    pub monitoring: Monitoring,
    pub savings: Savings,
    /// `None` without a recent run of `usage`.
    pub usage: Option<Spending>,
    /// Notifications, by receiver.
    pub undelivered: BTreeMap<String, i64>,
}

#[derive(Serialize, ToSchema)]
pub struct Spending {
    pub counted: Timestamp,
    /// The first lines of what `usage` prints.
    pub headline: Vec<String>,
    /// By state.
    pub gpu_hours: Vec<(String, f64)>,
}

#[derive(Serialize, ToSchema)]
pub struct Monitoring {
    /// What the probes of the priced servers draw. `None` while none has a price.
    pub watts: Option<f64>,
    pub priced_servers: usize,
    /// The end of the power readings behind that, in Unix seconds.
    pub readings_end_s: Option<f64>,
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

impl Spending {
    fn html(&self, now: Timestamp) -> Markup {
        let total: f64 = self.gpu_hours.iter().map(|(_, hours)| hours).sum();
        let states = || {
            STATES
                .iter()
                .zip(self.gpu_hours.iter().map(|(_, hours)| hours))
                .enumerate()
        };
        html! {
            @for line in self.headline.iter().take(1) { p { b { (inert(line)) } } }
            div.shares { @for (place, (state, hours)) in states() { i class={ "state" (place) } title=(state) style={ "flex-grow:" (hours) } {} } }
            p.legend {
                @for (place, (state, hours)) in states() {
                    a class={ "state" (place) } href="/usage" { b { (percent(hours / total)) } " " span { (state) } }
                }
            }
            @for line in self.headline.iter().skip(2).take(1) { p { (inert(line)) " " a href="/usage" { "See what to do" } "." } }
            p.soft { "Counted " (between(self.counted, now)) " ago." }
        }
    }
}

/// Who made it, why and until when, with the order that ends it.
pub(super) fn stand_down(viewer: &Viewer, hold: &StandDownView) -> Markup {
    let named = Vec::from_iter(hold.subject.as_deref().map(|name| ("name", name)));
    html! {
        div.stand-down id=(encoded(&format!("stand-down {}", hold.since))) {
            p {
                b { (hold.subject.as_deref().map_or(html! { "The whole fleet" }, link)) }
                " is disarmed until " (moment(hold.until)) " (" (hold.left()) " left), by " (inert(&hold.by)) ". "
                @match &hold.reason { Some(reason) => { "Reason: " (inert(reason)) }, None => "No reason was given." }
            }
            (buttons(viewer, &[OrderForm::new(OrderKind::Arm, &named)]))
        }
    }
}

impl Overview {
    fn money(&self) -> Markup {
        let Monitoring {
            watts,
            priced_servers,
            readings_end_s,
        } = &self.monitoring;
        let savings = &self.savings;
        let price = |amount| Price {
            amount,
            currency: savings.currency,
        };
        html! {
            section #money .panel {
                h3 { a href="/usage" { "Where the money goes" } }
                @match &self.usage {
                    Some(usage) => (usage.html(self.time)),
                    None => p.soft { "No recent count of GPU-hours. That takes each GPU's telemetry in the config's [power]." },
                }
                div.tiles {
                    a href="/energy" { b { (watts.map_or("unknown".into(), |watts| Watts(watts).to_string())) } "drawn by our probes" }
                    a href="/gpus" { b { (figure(savings.condemned_gpus as f64, 1)) } @if savings.condemned_gpus == 1 { "GPU" } @else { "GPUs" } " condemned" }
                    div {
                        b { @match savings.money { Some(money) => (price(money)), None => { (figure(savings.hours, 2)) " h" } } }
                        "of tests saved (estimate)"
                    }
                }
                @if let Some(end) = readings_end_s.filter(|_| watts.is_some()) { (end_of_readings(end, self.time, false)) }
                p.soft {
                    @if watts.is_some() { "The watts are measured on " (count(*priced_servers as u64, "server")) ". " }
                    @else { "To measure the probes, give [power] and each server's cards. " }
                    "The ledger refused " (count(savings.returners, "node")) " before any test. We assume that each would have failed a test of "
                    (show(Duration::from_secs_f64(savings.test_s)))
                    @if let Some(amount) = savings.price_per_hour { ", at " (price(amount)) " an hour" } "."
                }
            }
        }
    }

    fn servers(&self) -> Markup {
        let mut counts = BTreeMap::<_, u64>::new();
        for server in &self.subjects {
            *counts
                .entry((server_tone(server), server.state))
                .or_default() += 1;
        }
        html! {
            section #servers .panel {
                h3 { a href="/servers" { "Servers" } }
                p.legend {
                    @for ((tone, state), servers) in &counts { a class=(tone.class()) href={ "/servers?state=" (state) } { b { (figure(*servers as f64, 1)) } " " span { (state) } } }
                }
                div.shares { @for ((tone, state), servers) in &counts { i class=(tone.class()) title=(state) style={ "flex-grow:" (servers) } {} } }
            }
        }
    }

    pub fn page(&self, viewer: &Viewer) -> Page {
        let (tone, title) = self.needs.headline();
        let mut forms = vec![OrderForm::new(OrderKind::Disarm, &[])];
        if self.stand_downs.len() > 1 {
            forms.push(OrderForm::new(OrderKind::Arm, &[("all", "true")]));
        }
        let main = html! {
            h2 class={ "headline " (tone.class()) } { (title) "." }
            div #columns {
                div {
                    @for (receiver, waiting) in &self.undelivered { p.caveat { (inert(receiver)) " has yet to take " (count(*waiting as u64, "notification")) "." } }
                    (self.needs.html(viewer, self.time))
                    section #stand-downs .panel {
                        h3 { "Stand-downs" }
                        @if self.stand_downs.is_empty() { p.soft { "Nothing is disarmed." } }
                        @for hold in &self.stand_downs { (stand_down(viewer, hold)) }
                        (buttons(viewer, &forms))
                    }
                }
                div {
                    @for gate in &self.gates { (gate.html()) }
                    @if !self.subjects.is_empty() { (self.servers()) }
                    (self.money())
                }
            }
        };
        Page::live(&title, self.time, main)
    }
}
