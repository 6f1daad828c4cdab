//! The audit's JSON, whose fields are listed in `docs/audit.md`.

use jiff::Timestamp;
use serde::Serialize;
use wattchdog_energy::audit::{self, Nature};
use wattchdog_energy::read::Quantity;
use wattchdog_energy::requests::{self, Verdict};
use wattchdog_energy::trace::{self, Counts};
use wattchdog_energy::units::Seconds;

use super::Findings;

#[derive(Default, Serialize)]
pub struct Audit {
    pub kind: &'static str,
    pub duration_s: f64,
    pub floor_w: Option<f64>,
    pub mean_w: Option<f64>,
    pub energy_wh: Option<f64>,
    pub sources: Vec<Source>,
    pub periodic_work: Vec<Source>,
    pub idle: Option<Idle>,
    pub unexplained_w: Option<f64>,
    pub control_group: Vec<String>,
    pub devices: Vec<Device>,
    pub instant_w: Option<f64>,
    pub measured_energy_wh: Option<f64>,
    pub counter_energy_wh: Option<f64>,
    pub coverage: Option<f64>,
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
    pub interval_s: Option<f64>,
    pub periods_searched_s: Option<[f64; 2]>,
    pub measures: &'static str,
    pub formats: Vec<String>,
    pub read_from: Vec<String>,
    pub readings: Option<Readings>,
    pub requests: Option<Requests>,
    pub suspects: Vec<Suspect>,
    pub change: Option<Change>,
    pub notes: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Device {
    pub id: String,
    pub floor_w: Option<f64>,
    pub mean_w: Option<f64>,
    pub excess_w: Option<f64>,
    pub energy_wh: Option<f64>,
    pub coverage: Option<f64>,
    pub instant_w: Option<f64>,
}

#[derive(Serialize)]
pub struct Source {
    period_s: f64,
    hot_s: f64,
    excess_w: f64,
    wh_per_event: f64,
    kwh_per_day: f64,
    cost_per_day: Option<f64>,
    device_ids: Vec<String>,
    nature: &'static str,
    floor_w: f64,
    power_duty: f64,
    compute_duty: Option<f64>,
    compute_from: Option<&'static str>,
    drift_s: Option<f64>,
    active_share: f64,
    alias_period_s: Option<f64>,
    cause: Option<Timer>,
    what_if: Vec<WhatIf>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct Idle {
    device_ids: Vec<String>,
    power_w: f64,
    hot_device_ids: Vec<String>,
    excess_w: f64,
    cost_per_day: Option<f64>,
}

#[derive(Serialize)]
struct WhatIf {
    interval_s: f64,
    excess_w: f64,
    kwh_per_day: f64,
    cost_per_day: Option<f64>,
}

#[derive(Serialize)]
pub struct Readings {
    used: u64,
    missing: u64,
    impossible: u64,
    repeated: u64,
    conflicting: u64,
    out_of_order: u64,
    counter_resets: u64,
}

#[derive(Serialize)]
pub struct Requests {
    count: usize,
    timers: Vec<Timer>,
}

#[derive(Serialize)]
struct Timer {
    client: String,
    method: String,
    path: String,
    user_agent: String,
    alike: Vec<String>,
    count: usize,
    period_s: f64,
    verdict: &'static str,
    source: Option<usize>,
    lag_s: Option<f64>,
    at_most_w: Option<f64>,
}

#[derive(Serialize)]
pub struct Suspect {
    period_s: f64,
    at_most_w: Option<f64>,
    source: Option<usize>,
    near_source: Option<usize>,
    unseen_s: Option<f64>,
}

#[derive(Serialize)]
pub struct Change {
    at: Option<Timestamp>,
    saving_w: f64,
    margin_w: Option<f64>,
    kwh_per_day: f64,
    cost_per_day: Option<f64>,
    before: Side,
    after: Side,
}

#[derive(Serialize)]
struct Side {
    duration_s: f64,
    floor_w: f64,
    mean_w: f64,
    source_periods_s: Vec<f64>,
}

impl From<Counts> for Readings {
    fn from(counts: Counts) -> Self {
        let Counts {
            used,
            missing,
            impossible,
            repeated,
            conflicting,
            out_of_order,
            counter_resets,
        } = counts;
        Self {
            used,
            missing,
            impossible,
            repeated,
            conflicting,
            out_of_order,
            counter_resets,
        }
    }
}

impl Audit {
    pub fn of(findings: &Findings<'_>) -> Self {
        let Findings {
            setting,
            trace,
            audit,
            naming,
            suspects,
            change,
        } = findings;
        let time = |micros| {
            Timestamp::from_microsecond(micros)
                .ok()
                .filter(|_| trace.has_wall_clock())
        };
        let device = |(device, level): (&trace::Device, &trace::Level)| Device {
            id: device.id.clone(),
            floor_w: Some(level.floor.0),
            mean_w: Some(level.mean.0),
            excess_w: Some((level.mean - level.floor).0),
            energy_wh: Some(level.energy().wh()),
            coverage: Some(level.measured.0 / audit.duration().0),
            instant_w: None,
        };
        let side = |side: &audit::Audit| Side {
            duration_s: side.duration().0,
            floor_w: side.floor().0,
            mean_w: side.mean().0,
            source_periods_s: side.sources.iter().map(|source| source.period.0).collect(),
        };
        Self {
            kind: "trace",
            duration_s: audit.duration().0,
            floor_w: Some(audit.floor().0),
            mean_w: Some(audit.mean().0),
            energy_wh: Some(audit.energy().wh()),
            sources: (audit.sources.iter().enumerate())
                .map(|(index, source)| Source::of(source, findings.cause_of(index), findings))
                .collect(),
            periodic_work: audit
                .work
                .iter()
                .map(|work| Source::of(work, None, findings))
                .collect(),
            idle: Some(&audit.idle)
                .filter(|idle| !idle.devices.is_empty())
                .map(|idle| Idle {
                    device_ids: findings.ids(idle.devices.iter().copied()),
                    power_w: idle.power.0,
                    hot_device_ids: findings.ids(idle.hot.iter().copied()),
                    excess_w: idle.excess.0,
                    cost_per_day: findings.cost_per_day(idle.excess),
                }),
            unexplained_w: Some(audit.unexplained().0),
            control_group: findings.ids(audit.flat.iter().copied()),
            devices: trace
                .devices
                .iter()
                .zip(&audit.levels)
                .map(device)
                .collect(),
            instant_w: None,
            measured_energy_wh: Some(
                audit
                    .levels
                    .iter()
                    .map(|level| level.measured_energy().wh())
                    .sum(),
            ),
            counter_energy_wh: trace.counter_energy.map(|energy| energy.wh()),
            coverage: Some(audit.coverage()),
            start: time(audit.span.start),
            end: time(audit.span.end),
            interval_s: Some(audit.interval.0),
            periods_searched_s: audit
                .periods_searched
                .as_ref()
                .map(|range| [range.start.0, range.end.0]),
            measures: trace.scope.name(),
            formats: setting.formats.clone(),
            read_from: trace.read_from.clone(),
            readings: Some(trace.readings.into()),
            requests: naming.as_ref().map(|naming| Requests {
                count: naming.requests,
                timers: naming.timers.iter().map(Timer::of).collect(),
            }),
            suspects: Vec::from_iter(suspects.iter().map(|suspect| Suspect {
                period_s: suspect.period.0,
                at_most_w: suspect.at_most.map(|watts| watts.0),
                source: suspect.source,
                near_source: suspect.near,
                unseen_s: suspect.unseen.map(|unseen| unseen.0),
            })),
            change: change.as_ref().map(|change| Change {
                at: time(change.at),
                saving_w: change.saving().0,
                margin_w: change.margin.map(|margin| margin.0),
                kwh_per_day: change.saving().a_day().kwh(),
                cost_per_day: findings.cost_per_day(change.saving()),
                before: side(&change.before),
                after: side(&change.after),
            }),
            notes: findings.notes(),
        }
    }
}

impl Source {
    fn of(
        source: &audit::Source,
        cause: Option<&requests::Timer>,
        findings: &Findings<'_>,
    ) -> Self {
        let what_if = |interval: &Seconds| {
            let excess = source.at_interval(*interval);
            WhatIf {
                interval_s: interval.0,
                excess_w: excess.0,
                kwh_per_day: excess.a_day().kwh(),
                cost_per_day: findings.cost_per_day(excess),
            }
        };
        let intervals = if source.nature == Nature::Waste {
            &findings.setting.what_if[..]
        } else {
            &[]
        };
        Self {
            period_s: source.period.0,
            hot_s: source.hot.0,
            excess_w: source.excess.0,
            wh_per_event: source.event.wh(),
            kwh_per_day: source.excess.a_day().kwh(),
            cost_per_day: findings.cost_per_day(source.excess),
            device_ids: findings.ids(source.members.iter().map(|member| member.device)),
            nature: match source.nature {
                Nature::Waste => "waste",
                Nature::Computing => "computing",
                Nature::Dips => "dips",
                Nature::OnALoad => "on_a_load",
            },
            floor_w: source.floor.0,
            power_duty: source.duty(),
            compute_duty: source.compute.map(|compute| compute.duty),
            compute_from: source.compute.map(|compute| match compute.basis {
                Quantity::Processes => "processes",
                Quantity::CpuPower => "cpu_power",
                _ => "utilisation",
            }),
            drift_s: source.drift.map(|drift| drift.0),
            active_share: source.active_share,
            alias_period_s: source.alias.map(|alias| alias.0),
            cause: cause.map(Timer::of),
            what_if: intervals.iter().map(what_if).collect(),
            warnings: findings.caveats(source, cause),
        }
    }
}

impl Timer {
    fn of(
        requests::Timer {
            metronome,
            verdict,
            tested,
        }: &requests::Timer,
    ) -> Self {
        let requests::Signature {
            client,
            method,
            path,
            agent,
        } = metronome.signature.clone();
        let (name, lag) = match verdict {
            Verdict::Causes { lag, .. } => ("causes", Some(lag.0)),
            Verdict::OutOfPhase { lag, .. } => ("out_of_phase", Some(lag.0)),
            Verdict::Aliased { .. } => ("aliased", None),
            Verdict::Locked { .. } => ("locked", None),
            Verdict::Unrelated => ("unrelated", None),
        };
        Self {
            client,
            method,
            path,
            user_agent: agent,
            alike: metronome.alike.clone(),
            count: metronome.count(),
            period_s: metronome.period.0,
            verdict: name,
            source: verdict.source(),
            lag_s: lag,
            at_most_w: tested.as_ref().and_then(|tested| Some(tested.at_most?.0)),
        }
    }
}
