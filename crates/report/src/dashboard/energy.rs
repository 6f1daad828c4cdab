//! The scheduled audit, our probes' prices, and what tokens cost.

use std::ops::Range;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use maud::{Markup, html};
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_energy::meter::{Audited, Cost, Costed, Metered, Timeline, Waste};
use wattchdog_energy::money::Price;
use wattchdog_energy::units::{Joules, Seconds, Watts, percent};
use wattchdog_text::display::{count, excerpt, figure, inert};

use super::Paged;
use super::frame::{link, next, page};
use crate::between;
use crate::document::{Axis, Block, Chart, Mark, Series, Style, blocks};

#[derive(Serialize, ToSchema)]
pub struct Energy {
    pub time: Timestamp,
    /// When the power was last read.
    pub read: Option<Timestamp>,
    /// Why the latest reading failed.
    pub failure: Option<String>,
    pub audit: Option<Audited>,
    pub servers: Paged<Metered>,
}

fn wh(joules: f64) -> String {
    figure(Joules(joules).wh(), 3)
}

/// In microseconds.
pub(super) fn span(power: &Timeline) -> Range<i64> {
    (power.start_s * 1e6) as i64..(power.end_s * 1e6) as i64
}

pub(super) fn power_chart(title: &str, power: &Timeline) -> Chart {
    let series = vec![Series::even(
        "power",
        Style::Main,
        power.end_s - power.start_s,
        power.watts.clone(),
    )];
    let (x, y) = (
        Axis::clock(&span(power), &TimeZone::UTC),
        Axis::watts(Series::highest(&series)),
    );
    Chart {
        title: format!("{title} (times in UTC)"),
        x,
        y,
        series,
        marks: Vec::new(),
    }
}

pub(super) fn price(server: &Metered) -> Markup {
    html! {
        @if let Some(price) = &server.price {
            p {
                @if price.is_about_zero() { "A probe costs about nothing on these cards: at most " (wh(price.high_joules)) " Wh" }
                @else {
                    "A probe costs " b { (wh(price.joules)) " Wh" } " (" (wh(price.low_joules)) " to " (wh(price.high_joules)) " at 95%)"
                    @if let Some(watts) = server.probes_w { ", and the probes draw " b { (Watts(watts)) } }
                }
                ", by " (count(price.probes as u64, "probe")) " on " (count(server.cards as u64, "idle card")) "."
            }
        }
        @for note in &server.notes { p.caveat { (inert(note)) } }
    }
}

fn cost(
    Cost {
        measured,
        curve,
        currency,
        ..
    }: &Cost,
) -> Markup {
    let is_priced = measured.cost_per_million_tokens.is_some();
    let value = |costed: &Costed| {
        if is_priced {
            costed.cost_per_million_tokens
        } else {
            costed.joules_per_token
        }
    };
    let load = measured.utilisation.map_or(
        format!("{} tokens a second", figure(measured.tokens_per_second, 3)),
        |share| format!("{} utilisation", percent(share)),
    );
    let Some(now) = value(measured) else {
        return html! { p { "It made no tokens." } };
    };
    let points = Vec::from_iter(
        curve
            .iter()
            .map(|costed| (costed.tokens_per_second, value(costed))),
    );
    let busiest = points
        .last()
        .map_or(0.0, |point| point.0)
        .max(measured.tokens_per_second);
    let label = |number| {
        if is_priced {
            format!("{}{number}", String::from_iter(*currency))
        } else {
            format!("{number} J")
        }
    };
    let chart = Chart {
        title: format!(
            "{}, by tokens a second",
            if is_priced {
                "A million tokens"
            } else {
                "A token's energy"
            }
        ),
        x: Axis::up_to(busiest, |number| number),
        y: Axis::up_to(2.5 * now, label),
        series: vec![Series {
            name: "the same cards at other loads".into(),
            style: Style::Main,
            points,
        }],
        marks: vec![Mark {
            x: measured.tokens_per_second,
            y: Some(now),
            label: "measured".into(),
        }],
    };
    html! {
        p {
            "At " (load) ", "
            @if is_priced { "a million tokens cost " b { (Price { amount: now, currency: *currency }) } " and " }
            "a token takes " b { (figure(measured.joules_per_token.unwrap_or(0.0), 3)) " J" } ", with the idle floor."
        }
        @if !curve.is_empty() { (blocks(&[Block::Chart(chart)])) }
    }
}

impl Energy {
    pub fn waste_in_words(waste: &Waste) -> String {
        let Waste {
            period_s,
            hot_s,
            excess_w,
            kwh_per_day,
            device_ids,
            ..
        } = waste;
        format!(
            "Every {}, {} run hot for {}, and it is not our probe. That costs {}, or {} kWh a day.",
            Seconds(*period_s),
            count(device_ids.len() as u64, "card"),
            Seconds(*hot_s),
            Watts(*excess_w),
            figure(*kwh_per_day, 2)
        )
    }

    pub fn html(&self) -> String {
        let main = html! {
            h2 { "Energy" }
            @if let Some(why) = &self.failure { p.caveat { "The power source cannot be read: " (inert(why)) } }
            @if let Some((audit, read)) = self.audit.as_ref().zip(self.read) {
                @if audit.sources.is_empty() { p { "No periodic waste was found, apart from any of our own." } }
                @for source in &audit.sources {
                    p { b { (Self::waste_in_words(source)) } }
                    p.soft { "On " (inert(&excerpt(&source.device_ids.join(", "), 300))) ". " code { "wattchdog audit --requests" } " names its cause." }
                }
                p.soft {
                    (count(audit.devices as u64, "device")) " drew " (Watts(audit.mean_w)) " on average, over a floor of "
                    (Watts(audit.floor_w)) ". Read " (between(read, self.time)) " ago."
                }
                (blocks(&[Block::Chart(power_chart("All devices", &audit.power))]))
            } @else if self.failure.is_none() {
                p.soft { "No power has been read yet. The config's [power] names a Prometheus or a log file." }
            }
            @for server in &self.servers.items {
                h3 { (link(&server.name)) }
                (price(server))
                @if let Some(costed) = &server.cost { (cost(costed)) }
            }
            (next("/energy?", self.servers.next.as_ref()))
        };
        page("Energy", "/energy", Some(self.time), &main)
    }
}
