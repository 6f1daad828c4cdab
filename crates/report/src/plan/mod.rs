//! What `plan` answers. Its JSON fields are listed in `docs/plan.md`.

mod story;

use serde::Serialize;
use wattchdog_energy::cost::{Bill, Machine, Tariff};
use wattchdog_energy::plan::settings::Ranked;
use wattchdog_energy::plan::{Demand, Fleet, Policy, Strategy};
use wattchdog_energy::read::Scope;
use wattchdog_energy::units::Seconds;
use wattchdog_text::display::{count, excerpt};

use crate::cost::figures::{self, Figures};
use crate::{Report, spreadsheet};

pub struct Plan {
    pub node: Machine,
    pub scope: Scope,
    pub tariff: Tariff,
    pub policy: Policy,
    /// `None` where only settings are ranked.
    pub demand: Option<Demand>,
    pub fleets: Vec<Fleet>,
    /// Best first.
    pub settings: Vec<Ranked>,
    pub max_latency: Option<Seconds>,
    pub notes: Vec<String>,
}

#[derive(Serialize)]
struct Json {
    idle_w: Option<f64>,
    loaded_w: Option<f64>,
    full_load_tokens_per_second: Option<f64>,
    measures: &'static str,
    duration_s: Option<f64>,
    mean_tokens_per_second: Option<f64>,
    peak_tokens_per_second: Option<f64>,
    models: Vec<Model>,
    probe_tokens: Option<f64>,
    headroom: f64,
    start_up_s: f64,
    cheapest: Option<&'static str>,
    fleets: Vec<Entry>,
    settings: Vec<Entry>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Model {
    name: String,
    mean_tokens_per_second: f64,
    peak_tokens_per_second: f64,
}

#[derive(Serialize)]
struct Entry {
    name: String,
    #[serde(flatten)]
    size: Size,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Default, Serialize)]
struct Size {
    nodes: Option<f64>,
    fewest_nodes: Option<u32>,
    most_nodes: Option<u32>,
    kwh_per_day: Option<f64>,
    cost_per_day: Option<f64>,
    unserved_share: Option<f64>,
    latency_s: Option<f64>,
    within_limit: Option<bool>,
}

fn name_of(strategy: Strategy) -> &'static str {
    match strategy {
        Strategy::Present(_) => "present",
        Strategy::Peak => "peak",
        Strategy::Headroom => "headroom",
        Strategy::Scaling => "scaling",
    }
}

impl Plan {
    pub fn report(&self) -> Report<impl Serialize + use<>> {
        let (demand, [fleets, settings]) = (self.demand.as_ref(), self.entries());
        let json =
            Json {
                idle_w: self.node.idle.map(|idle| idle.0),
                loaded_w: self.node.loaded.map(|loaded| loaded.0),
                full_load_tokens_per_second: self.node.full_rate,
                measures: self.scope.name(),
                duration_s: demand.map(|demand| demand.duration().0),
                mean_tokens_per_second: demand.map(Demand::mean),
                peak_tokens_per_second: demand.map(Demand::peak),
                models: Vec::from_iter(demand.iter().flat_map(|demand| &demand.models).map(
                    |model| Model {
                        name: model.name.clone(),
                        mean_tokens_per_second: model.mean(),
                        peak_tokens_per_second: model.peak(),
                    },
                )),
                probe_tokens: demand.map(|demand| demand.probe_tokens),
                headroom: self.policy.headroom.get(),
                start_up_s: self.policy.start_up.0,
                cheapest: Fleet::cheapest(&self.fleets, &self.tariff)
                    .map(|fleet| name_of(fleet.strategy)),
                fleets,
                settings,
                notes: self.caveats(),
            };
        Report {
            json,
            document: story::tell(self),
        }
    }

    pub fn csv(&self) -> String {
        let rows = ["fleet", "setting"]
            .into_iter()
            .zip(self.entries())
            .flat_map(|(kind, entries)| {
                entries.into_iter().map(
                    move |Entry {
                              name,
                              size,
                              figures,
                          }| (kind, name, (size, figures)),
                )
            });
        spreadsheet::write(rows)
    }

    fn bill_of(&self, setting: &Ranked) -> Bill {
        self.tariff.bill(
            setting
                .fleet
                .as_ref()
                .map_or(setting.flat_out, |fleet| fleet.point),
        )
    }

    fn entries(&self) -> [Vec<Entry>; 2] {
        let size = |fleet: &Fleet| Size {
            nodes: Some(fleet.point.rented),
            fewest_nodes: Some(fleet.nodes[0]),
            most_nodes: Some(fleet.nodes[1]),
            kwh_per_day: fleet.point.power.map(|power| power.a_day().kwh()),
            cost_per_day: self
                .tariff
                .bill(fleet.point)
                .total
                .map(|hourly| hourly * 24.0),
            unserved_share: Some(fleet.unserved),
            ..Size::default()
        };
        let fleets = self.fleets.iter().map(|fleet| Entry {
            name: name_of(fleet.strategy).into(),
            size: size(fleet),
            figures: Figures::of(&self.tariff.bill(fleet.point)),
        });
        let settings = self.settings.iter().map(|ranked| Entry {
            name: ranked.setting.name.clone(),
            size: Size {
                latency_s: ranked.setting.latency.map(|latency| latency.0),
                within_limit: self.max_latency.map(|_| ranked.is_fast_enough),
                ..ranked.fleet.as_ref().map(size).unwrap_or_default()
            },
            figures: Figures::of(&self.bill_of(ranked)),
        });
        [fleets.collect(), settings.collect()]
    }

    fn caveats(&self) -> Vec<String> {
        let cards = (self.scope == Scope::Card)
            .then(|| "These watts are the cards' alone, without their hosts.".to_owned());
        let of_demand = self.demand.as_ref().map(demand_caveats).unwrap_or_default();
        [
            Vec::from_iter(cards),
            of_demand,
            figures::caveats(&self.tariff),
            self.notes.clone(),
        ]
        .concat()
    }
}

fn demand_caveats(demand: &Demand) -> Vec<String> {
    let mut all = Vec::new();
    if demand.models.len() > 1 {
        let names = demand.models.iter().map(|model| {
            if model.name.is_empty() {
                "(none)"
            } else {
                &model.name
            }
        });
        all.push(format!(
            "Each model has nodes of its own, at the same rate: {}. If their rates differ, plan each with --model.",
            excerpt(&Vec::from_iter(names).join(", "), 120)
        ));
    }
    if demand.probe_tokens > 0.0 {
        all.push(format!(
            "Left out {}, a few at a time on a steady beat, as health probes. A scaler must not count them either.",
            count(demand.probe_tokens as u64, "token")
        ));
    }
    all
}
