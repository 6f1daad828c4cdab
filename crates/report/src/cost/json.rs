//! The JSON of `cost`, whose fields are listed in `docs/cost.md`.

use serde::Serialize;
use wattchdog_energy::cost::{self, Floor, Interval, Payer, Weight};

use super::figures::Figures;
use super::{Basis, Estimate, Fleet};

#[derive(Serialize)]
pub struct Cost {
    idle_w: Option<f64>,
    loaded_w: Option<f64>,
    floor_share: Option<f64>,
    full_load_tokens_per_second: Option<f64>,
    #[serde(flatten)]
    figures: Figures,
    cost_covers: Vec<&'static str>,
    pue: f64,
    basis: &'static str,
    floor_basis: &'static str,
    measures: &'static str,
    measured: Option<Measured>,
    fit: Option<Fit>,
    split: Option<Split>,
    change: Option<Change>,
    notes: Vec<String>,
    curve: Vec<Figures>,
}

#[derive(Serialize)]
struct Measured {
    duration_s: f64,
    coverage: f64,
    devices: Option<f64>,
    energy_wh: Option<f64>,
    cost: Option<f64>,
    output_tokens: f64,
    input_tokens: Option<f64>,
    peak_tokens_per_second: f64,
}

#[derive(Serialize)]
struct Fit {
    straight: bool,
    idle_w: f64,
    idle_w_interval: [f64; 2],
    slope_joules_per_token: f64,
    slope_interval: [f64; 2],
    r_squared: f64,
    tokens_per_second_range: [f64; 2],
    bands: Vec<Band>,
}

#[derive(Serialize)]
struct Band {
    tokens_per_second: f64,
    time_share: f64,
    measured_w: f64,
    line_w: f64,
}

#[derive(Serialize)]
struct Split {
    by: String,
    input_weight: f64,
    weight_basis: &'static str,
    split_by_tokens_share: f64,
    groups: Vec<Group>,
}

#[derive(Serialize)]
struct Group {
    name: String,
    kind: &'static str,
    gpu_hours: Option<f64>,
    energy_wh: Option<f64>,
    output_tokens: f64,
    input_tokens: f64,
    share: f64,
    cost: Option<f64>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Change {
    before: Figures,
    after: Figures,
    joules_per_token: Option<Reasons>,
    cost_per_million_tokens: Option<Reasons>,
}

#[derive(Serialize)]
struct Reasons {
    total: f64,
    busier: f64,
    engine: f64,
    floor: f64,
}

impl Cost {
    pub fn of(estimate: &Estimate) -> Self {
        let (
            Estimate {
                machine,
                tariff,
                bill,
                ..
            },
            fleet,
        ) = (estimate, estimate.fleet());
        let spent = fleet
            .zip(bill.total)
            .map(|(fleet, hourly)| hourly * fleet.measured.duration.0 / 3600.0);
        let energy_wh = fleet
            .zip(bill.point.power)
            .map(|(fleet, power)| power.over(fleet.measured.duration).wh());
        let (basis, floor_basis) = match &estimate.basis {
            Basis::Figures => ("figures", "given"),
            Basis::Mlperf(run) => (
                "mlperf",
                if run.is_floor_from_ranging {
                    "upper_bound"
                } else {
                    "given"
                },
            ),
            Basis::Measured(fleet) => match fleet.measured.floor {
                Floor::Fitted => ("measured", "fitted"),
                Floor::Extrapolated => ("measured", "extrapolated"),
                Floor::Measured => ("measured", "at_rest"),
                Floor::Given | Floor::Unknown => ("measured", "given"),
            },
        };
        let reasons = |counted: cost::Reasons| Reasons {
            total: counted.total(),
            busier: counted.busier,
            engine: counted.engine,
            floor: counted.floor,
        };
        let covers = [
            bill.rent.map(|_| "rent"),
            bill.electricity.map(|_| "electricity"),
        ];
        Self {
            idle_w: machine.idle.map(|idle| idle.0),
            loaded_w: machine.loaded.map(|loaded| loaded.0),
            floor_share: machine.floor_share(),
            full_load_tokens_per_second: machine.full_rate,
            figures: Figures::of(bill),
            cost_covers: covers.into_iter().flatten().collect(),
            pue: tariff.pue,
            basis,
            floor_basis: if machine.idle.is_some() {
                floor_basis
            } else {
                "unknown"
            },
            measures: estimate.scope.name(),
            measured: fleet.map(|Fleet { measured, .. }| Measured {
                duration_s: measured.duration.0,
                coverage: measured.coverage(),
                devices: bill.point.power.map(|_| measured.devices),
                energy_wh,
                cost: spent,
                output_tokens: measured.output_tokens,
                input_tokens: measured.input_tokens,
                peak_tokens_per_second: measured.peak_rate,
            }),
            fit: fleet.and_then(|fleet| {
                Some(Fit::of(
                    fleet.measured.fit.as_ref()?,
                    fleet.measured.is_straight,
                ))
            }),
            split: fleet
                .and_then(|fleet| fleet.split.as_ref())
                .map(|(by, split)| Split {
                    by: by.clone(),
                    input_weight: split.weight.get(),
                    weight_basis: match split.weight {
                        Weight::Given(_) => "given",
                        Weight::Fitted(_) => "fitted",
                        Weight::Usual => "default",
                    },
                    split_by_tokens_share: split.by_tokens,
                    groups: Vec::from_iter(split.groups.iter().map(|group| Group {
                        name: group.payer.name().into(),
                        kind: match group.payer {
                            Payer::Named(_) => "group",
                            Payer::NoTokens => "no_tokens",
                            Payer::Nobody => "nobody",
                        },
                        gpu_hours: group.gpu_hours,
                        energy_wh: energy_wh.map(|energy| energy * group.energy_share),
                        output_tokens: group.output_tokens,
                        input_tokens: group.input_tokens,
                        share: group.share,
                        cost: spent.map(|spent| spent * group.share),
                        figures: Figures::of_group(group, bill),
                    })),
                }),
            change: fleet
                .and_then(|fleet| fleet.comparison.as_ref())
                .map(|comparison| Change {
                    before: Figures::of(&comparison.before),
                    after: Figures::of(&comparison.after),
                    joules_per_token: comparison.joules.map(reasons),
                    cost_per_million_tokens: comparison.money.map(reasons),
                }),
            notes: estimate.caveats(),
            curve: estimate.curve.iter().map(Figures::of).collect(),
        }
    }
}

impl Fit {
    fn of(fit: &cost::Fit, straight: bool) -> Self {
        let ends = |Interval { value, margin }| [value - margin, value + margin];
        Self {
            straight,
            idle_w: fit.idle.value,
            idle_w_interval: ends(fit.idle),
            slope_joules_per_token: fit.slope.value,
            slope_interval: ends(fit.slope),
            r_squared: fit.r_squared,
            tokens_per_second_range: fit.range().into(),
            bands: Vec::from_iter(fit.bands.iter().map(|band| Band {
                tokens_per_second: band.rate,
                time_share: band.time_share,
                measured_w: band.measured.0,
                line_w: band.line.0,
            })),
        }
    }
}
