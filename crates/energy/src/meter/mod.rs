//! What the service makes of its power source. These shapes are stored and served, so a field may be
//! added to them and none changed.

mod price;

use std::ops::Range;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::audit::{Audit, Source, timeline};
use crate::cost::{Machine, Measured, Point, Tariff};
use crate::trace::{Device, TokenLog, Trace};
pub use price::{Price, price};

/// So many probes give the pace, which a budget may have changed.
const LATEST: usize = 8;
const COLUMNS: usize = 480;
/// A server's plot shows this much, in which a probe can still be seen.
const CLOSE_UP: i64 = 3 * 3_600_000_000;

/// Total power in equal columns. Times are Unix seconds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Timeline {
    pub start_s: f64,
    pub end_s: f64,
    pub watts: Vec<Option<f64>>,
}

/// Of one watched server.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Metered {
    pub name: String,
    pub cards: usize,
    pub price: Option<Price>,
    /// What its latest probes drew on average, all at that price.
    pub probes_w: Option<f64>,
    pub cost: Option<Cost>,
    /// Why a figure is missing.
    pub notes: Vec<String>,
    pub power: Timeline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cost {
    #[serde(flatten)]
    pub measured: Costed,
    pub idle_w: Option<f64>,
    pub currency: Option<char>,
    /// No rent is in the cost.
    #[serde(default)]
    pub is_electricity_alone: bool,
    /// The same cards at other loads.
    pub curve: Vec<Costed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Costed {
    pub tokens_per_second: f64,
    pub utilisation: Option<f64>,
    pub power_w: Option<f64>,
    pub joules_per_token: Option<f64>,
    pub cost_per_million_tokens: Option<f64>,
}

/// Of every device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Audited {
    pub devices: usize,
    pub floor_w: f64,
    pub mean_w: f64,
    /// Costliest first, without our own probes.
    pub sources: Vec<Waste>,
    pub price_per_kwh: Option<f64>,
    pub currency: Option<char>,
    pub power: Timeline,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Waste {
    pub period_s: f64,
    pub hot_s: f64,
    pub excess_w: f64,
    pub wh_per_event: f64,
    pub kwh_per_day: f64,
    pub device_ids: Vec<String>,
}

/// A server's cards, and when we probed it, in microseconds and in order.
pub struct Probed {
    pub name: String,
    /// Devices' ids, in which `*` stands for anything. Empty if they are not known.
    pub cards: Vec<String>,
    pub probes: Vec<i64>,
}

fn fits(pattern: &str, id: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == id;
    };
    let Some(id) = id.strip_prefix(start) else {
        return false;
    };
    match rest.split_once('*') {
        None => id.ends_with(rest),
        Some((part, _)) => id
            .find(part)
            .is_some_and(|at| fits(&rest[part.len()..], &id[at + part.len()..])),
    }
}

impl Timeline {
    /// The columns of its last so many seconds.
    pub fn last(&self, seconds: f64) -> Self {
        let width = (self.end_s - self.start_s) / self.watts.len().max(1) as f64;
        let earlier = self
            .watts
            .len()
            .saturating_sub((seconds / width).ceil() as usize);
        Self {
            start_s: self.start_s + earlier as f64 * width,
            end_s: self.end_s,
            watts: self.watts[earlier..].to_vec(),
        }
    }

    fn of(devices: &[Device], span: Range<i64>) -> Self {
        // A column without a reading would break the line.
        let interval = devices
            .first()
            .map_or(1, |device| device.power.times.interval().max(1));
        let columns = ((span.end - span.start) / interval).clamp(1, COLUMNS as i64) as usize;
        let watts = timeline(devices, span.clone(), columns)
            .into_iter()
            .map(|watts| Some((watts? * 10.0).round() / 10.0));
        Self {
            start_s: span.start as f64 / 1e6,
            end_s: span.end as f64 / 1e6,
            watts: watts.collect(),
        }
    }
}

impl Probed {
    fn has(&self, id: &str) -> bool {
        self.cards.iter().any(|pattern| fits(pattern, id))
    }

    /// Its cards' part of the trace.
    pub fn share_of(&self, trace: &Trace) -> Trace {
        let devices = trace
            .devices
            .iter()
            .filter(|device| self.has(&device.id))
            .cloned()
            .collect();
        let Trace {
            scope,
            clock,
            readings,
            ..
        } = *trace;
        Trace {
            devices,
            scope,
            clock,
            readings,
            read_from: Vec::new(),
            counter_energy: None,
            notes: Vec::new(),
        }
    }

    /// `own` is its share of the trace, and `window` the microseconds in which a probe's heat is over.
    pub fn meter(&self, trace: &Trace, window: i64) -> Metered {
        let (name, span) = (self.name.clone(), trace.span());
        if span.is_empty() {
            let notes = vec![format!(
                "no device with readings has an id like {}",
                self.cards.join(" or ")
            )];
            return Metered {
                name,
                notes,
                ..Metered::default()
            };
        }
        let probes = Vec::from_iter(self.probes.iter().copied().filter(|at| span.contains(at)));
        let price = price(&trace.devices, &probes, window);
        let probes = &probes[probes.len().saturating_sub(LATEST)..];
        let gaps = probes
            .first()
            .zip(probes.last())
            .map(|(first, last)| (last - first) as f64 / 1e6);
        Metered {
            name,
            cards: trace.devices.len(),
            probes_w: price
                .as_ref()
                .ok()
                .zip(gaps)
                .map(|(price, time)| price.joules * (probes.len() - 1) as f64 / time),
            notes: Vec::from_iter(price.as_ref().err().cloned()),
            price: price.ok(),
            cost: None,
            power: Timeline::of(
                &trace.devices,
                span.start.max(span.end - CLOSE_UP)..span.end,
            ),
        }
    }

    fn keeps_time_with(&self, source: &Source) -> bool {
        // Without its cards, the period is all that tells another timer from ours.
        let leeway = if self.cards.is_empty() { 0.02 } else { 0.1 };
        let gaps = self
            .probes
            .windows(2)
            .map(|pair| (pair[1] - pair[0]) as f64 / 1e6);
        gaps.filter(|gap| (gap / source.period.0 - 1.0).abs() < leeway)
            .count()
            >= 5
    }
}

/// Servers that are probed at one pace make one source between them.
fn is_ours(source: &Source, ours: &[Probed], devices: &[Device]) -> bool {
    let alike = Vec::from_iter(
        ours.iter()
            .filter(|candidate| candidate.keeps_time_with(source)),
    );
    let is_probed = |id: &str| {
        alike
            .iter()
            .any(|candidate| candidate.cards.is_empty() || candidate.has(id))
    };
    2 * source
        .members
        .iter()
        .filter(|member| is_probed(&devices[member.device].id))
        .count()
        > source.members.len()
}

impl Audited {
    pub fn of(trace: &Trace, ours: &[Probed]) -> Self {
        let (audit, devices) = (Audit::of(&trace.devices), &trace.devices);
        let others = audit
            .sources
            .iter()
            .filter(|source| !is_ours(source, ours, devices));
        let waste = |source: &Source| Waste {
            period_s: source.period.0,
            hot_s: source.hot.0,
            excess_w: source.excess.0,
            wh_per_event: source.event.wh(),
            kwh_per_day: source.excess.a_day().kwh(),
            device_ids: source
                .members
                .iter()
                .map(|member| devices[member.device].id.clone())
                .collect(),
        };
        Self {
            devices: devices.len(),
            floor_w: audit.floor().0,
            mean_w: audit.mean().0,
            sources: others.map(waste).collect(),
            power: Timeline::of(devices, trace.span()),
            ..Self::default()
        }
    }
}

impl Cost {
    /// `full_rate` is the server's tokens a second at full load, where that is known.
    pub fn of(
        power: &Trace,
        tokens: &TokenLog,
        full_rate: Option<f64>,
        tariff: &Tariff,
    ) -> Result<Self, String> {
        let measured = Measured::of(
            Some(power),
            tokens,
            i64::MIN..i64::MAX,
            Machine {
                full_rate,
                ..Machine::default()
            },
        );
        let measured = measured.map_err(|fault| fault.to_string())?;
        let costed = |point: Point| {
            let figures = tariff
                .bill(point)
                .per_token
                .map(|figures| *figures.with_load().0)
                .unwrap_or_default();
            Costed {
                tokens_per_second: point.load.rate.unwrap_or(0.0),
                utilisation: point.load.utilisation.map(|share| share.get()),
                power_w: point.power.map(|power| power.0),
                joules_per_token: figures.joules,
                cost_per_million_tokens: figures.money,
            }
        };
        Ok(Self {
            measured: costed(measured.point),
            idle_w: measured.point.idle.map(|idle| idle.0),
            currency: tariff.currency(),
            is_electricity_alone: tariff.per_hour.is_none(),
            curve: measured.curve().into_iter().map(costed).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::fits;

    #[test]
    fn a_star_stands_for_anything_and_nothing_else_does() {
        assert!(
            fits("gpu1", "gpu1") && fits("a/*", "a/0") && fits("*b*0", "ab/b/10") && fits("*", "")
        );
        assert!(
            !fits("gpu1", "gpu10")
                && !fits("a/*", "ba/0")
                && !fits("a*a", "a")
                && !fits("g.u", "gpu")
        );
    }
}
