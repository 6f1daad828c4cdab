//! The scheduled audit, our probes' prices, and what tokens cost.

use std::ops::Range;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_energy::meter::{Audited, Cost, Costed, Metered, Timeline, Waste};
use wattchdog_energy::money::Price;
use wattchdog_energy::units::{Joules, Seconds, Watts, percent};
use wattchdog_text::display::{count, figure, inert};

use super::Paged;
use super::frame::{Page, Viewer, encoded, link, moment};
use crate::between;
use crate::document::{Axis, Block, Chart, Mark, Series, Style, blocks};

/// Readings that ended this long before they were read have stopped.
const STOPPED_AFTER_S: f64 = 900.0;

#[derive(Serialize, ToSchema)]
pub struct Energy {
    pub time: Timestamp,
    /// When the power was last read.
    pub read: Option<Timestamp>,
    /// Why the latest reading failed.
    pub failure: Option<String>,
    /// Nobody has read the power for three intervals.
    pub lapsed: bool,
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

/// Power is read hourly by default, so readings of up to this age may be the latest.
const OLD_AFTER: SignedDuration = SignedDuration::from_hours(3);

pub(super) fn end_of_readings(end_s: f64, now: Timestamp, is_known_old: bool) -> Markup {
    let end = Timestamp::from_second(end_s as i64).unwrap_or_default();
    let is_old = is_known_old || now.duration_since(end) > OLD_AFTER;
    html! {
        p.caveat[is_old].soft[!is_old] {
            @if is_old { "These figures are old. " }
            "The readings end at " (moment(end)) ", " (between(end, now)) " ago."
        }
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
        is_electricity_alone,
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
            @if is_priced { "a million tokens cost " b { (Price { amount: now, currency: *currency }) } @if *is_electricity_alone { " in electricity alone," } " and " }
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

    fn waste(audit: &Audited, waste: &Waste) -> Markup {
        html! {
            section.panel {
                p { b { (Self::waste_in_words(waste)) } }
                @if let Some(amount) = audit.price_per_kwh {
                    @let price = Price { amount, currency: audit.currency };
                    @let daily = amount * waste.kwh_per_day;
                    p { "At " (price) " a kWh, that is " (price.show(daily)) " a day and " (price.show(daily * 365.0)) " a year, in electricity alone." }
                }
                p {
                    b { "Next: " } "find the request that causes it with " code { "wattchdog audit --requests" } ". Then point it at a route that uses no GPU, or send it less often. "
                    a href="/runbooks#periodicwaste" { "Runbook" }
                }
                p.soft { "On " (inert(&waste.device_ids.join(", "))) "." }
            }
        }
    }

    pub const SPANS: [&str; 4] = ["3h", "12h", "24h", "7d"];

    /// `span` is that of the chart, by its name and its length.
    pub fn page(&self, viewer: &Viewer, span: &(String, Duration)) -> Page {
        let main = html! {
            div.toolbar { h2 { "Energy" } (viewer.spans(&Self::SPANS, &span.0)) }
            @if let Some(why) = &self.failure { p.caveat { "The power source cannot be read: " (inert(why)) } }
            @if let Some((audit, read)) = self.audit.as_ref().zip(self.read) {

                @let is_old = self.lapsed || self.failure.is_some() || read.as_second() as f64 - audit.power.end_s > STOPPED_AFTER_S;
                (end_of_readings(audit.power.end_s, self.time, is_old))
                @if audit.sources.is_empty() { p { "No periodic waste was found, apart from any of our own." } }
                @for source in &audit.sources { (Self::waste(audit, source)) }
                (blocks(&[Block::Chart(power_chart("All devices", &audit.power.last(span.1.as_secs_f64())))]))
                p.soft {
                    "Over all " (Seconds(audit.power.end_s - audit.power.start_s)) " that were read, " (count(audit.devices as u64, "device"))
                    " drew " (Watts(audit.mean_w)) " on average, with an idle floor of " (Watts(audit.floor_w)) "."
                }
            } @else if self.failure.is_none() {
                p.soft { "No power has been read yet. Name a Prometheus or a log file in the config's [power]." }
            }
            @for server in &self.servers.items {
                section.panel {
                    h3 { (link(&server.name)) }
                    (price(server))
                    @if let Some(costed) = &server.cost { (cost(costed)) }
                }
            }
            @if let Some(after) = &self.servers.next { p { a href={ "/energy?after=" (encoded(after)) } rel="next" { "More servers" } } }
        };
        Page::live("Energy", self.time, main)
    }
}
