//! The statement's JSON and its rows of CSV. The field names are a public format.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use wattchdog_energy::usage::{self, Amount, Kind, State, Tally, Usage, Value};

use super::{Statement, caveats, words};

#[derive(Serialize)]
pub struct Json {
    origin: String,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
    duration_s: f64,
    gpus: usize,
    #[serde(flatten)]
    total: Figures,
    currency: Option<char>,
    output_tokens: Option<f64>,
    states: Vec<StateFigures>,
    by: Vec<String>,
    groups: Vec<Group>,
    savings: Vec<Saving>,
    savings_per_day: Figures,
    change: Option<Change>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Figures {
    gpu_hours: f64,
    energy_wh: f64,
    cost: Option<f64>,
}

#[derive(Serialize)]
struct StateFigures {
    state: &'static str,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct Group {
    name: Option<String>,
    labels: BTreeMap<String, Option<String>>,
    #[serde(flatten)]
    figures: Figures,
    idle_gpu_hours: f64,
    unknown_gpu_hours: f64,
    output_tokens: Option<f64>,
}

#[derive(Serialize)]
struct Saving {
    kind: &'static str,
    owner: Option<String>,
    device_ids: Vec<String>,
    gpu_hours: f64,
    energy_wh: f64,
    excess_w: f64,
    cost_per_day: Option<f64>,
    ongoing_gpus: Option<f64>,
    ongoing_cost_per_day: Option<f64>,
    wake_ups: Option<usize>,
    waiting_s: Option<f64>,
    evidence: String,
    action: String,
}

#[derive(Serialize)]
struct Change {
    at: Option<Timestamp>,
    proved: bool,
    idle_gpu_hours_saved_per_day: f64,
    margin_gpu_hours_per_day: Option<f64>,
    idle_w_saved_per_gpu: Option<f64>,
    margin_w: Option<f64>,
    before: Side,
    after: Side,
}

#[derive(Serialize)]
struct Side {
    duration_s: f64,
    per_day: Figures,
    states_per_day: Vec<StateFigures>,
    savings_per_day: Figures,
    savings: Vec<Saving>,
}

#[derive(Serialize)]
pub struct Row {
    pub kind: Option<&'static str>,
    pub gpu_hours: f64,
    pub idle_gpu_hours: Option<f64>,
    pub energy_wh: f64,
    pub cost: Option<f64>,
    pub cost_per_day: Option<f64>,
    pub output_tokens: Option<f64>,
    pub action: Option<String>,
}

impl Row {
    pub fn of(amount: Amount, statement: &Statement) -> Self {
        let Figures {
            gpu_hours,
            energy_wh,
            cost,
        } = statement.figures(amount);
        let cost_per_day = statement.usage.a_day(amount).cost(&statement.tariff);
        Self {
            kind: None,
            gpu_hours,
            idle_gpu_hours: None,
            energy_wh,
            cost,
            cost_per_day,
            output_tokens: None,
            action: None,
        }
    }

    pub fn with_idle(self, tally: &Tally, output_tokens: Option<f64>) -> Self {
        Self {
            idle_gpu_hours: Some(tally.idle().gpu_hours()),
            output_tokens: output_tokens.map(f64::round),
            ..self
        }
    }
}

impl Statement {
    fn figures(&self, amount: Amount) -> Figures {
        Figures {
            gpu_hours: amount.gpu_hours(),
            energy_wh: amount.energy().wh(),
            cost: amount.cost(&self.tariff),
        }
    }

    fn time(&self, micros: i64) -> Option<Timestamp> {
        self.zone
            .as_ref()
            .and(Timestamp::from_microsecond(micros).ok())
    }

    fn states(&self, amount: impl Fn(State) -> Amount) -> Vec<StateFigures> {
        State::ALL
            .map(|state| StateFigures {
                state: state.name(),
                figures: self.figures(amount(state)),
            })
            .into()
    }

    fn group(&self, group: &usage::Group) -> Group {
        let is_nobody = group.values.iter().all(|value| *value == Value::Nobody);
        let label = |(place, value)| {
            (
                String::clone(&self.usage.by[place]),
                self.value(place, value),
            )
        };
        Group {
            name: (!is_nobody).then(|| self.group_name(group)),
            labels: group.values.iter().enumerate().map(label).collect(),
            figures: self.figures(group.tally.total()),
            idle_gpu_hours: group.tally.idle().gpu_hours(),
            unknown_gpu_hours: group.tally[State::Unknown].gpu_hours(),
            output_tokens: group.output_tokens.map(f64::round),
        }
    }

    fn savings(&self, usage: &Usage) -> Vec<Saving> {
        let saving = |saving: &usage::Saving| {
            let wake_ups = (saving.kind == Kind::Standby).then_some(saving.wake_ups);
            let frees_gpus = saving.amount.gpu_seconds > 0.0;
            Saving {
                kind: saving.kind.name(),
                owner: words::owner(saving),
                device_ids: saving.device_ids.clone(),
                gpu_hours: saving.amount.gpu_hours(),
                energy_wh: saving.amount.energy().wh(),
                excess_w: saving.excess.0,
                cost_per_day: usage.a_day(saving.amount).cost(&self.tariff),
                ongoing_gpus: frees_gpus.then_some(saving.ongoing_gpus),
                ongoing_cost_per_day: saving
                    .ongoing_a_day()
                    .cost(&self.tariff)
                    .filter(|_| frees_gpus),
                wake_ups,
                waiting_s: wake_ups.map(|times| times as f64 * self.scaler.start_up.0),
                evidence: self.evidence(usage, saving),
                action: self.action(saving),
            }
        };
        usage.savings.iter().map(saving).collect()
    }

    fn side(&self, side: &Usage) -> Side {
        Side {
            duration_s: side.duration().0,
            per_day: self.figures(side.a_day(side.tally.total())),
            states_per_day: self.states(|state| side.a_day(side.tally[state])),
            savings_per_day: self.figures(side.a_day(side.savable())),
            savings: self.savings(side),
        }
    }
}

impl Json {
    pub(super) fn of(statement: &Statement) -> Self {
        let usage = &statement.usage;
        let change = |change: &usage::Change| Change {
            at: statement.time(change.at),
            proved: change.proves_fewer_hours() || change.proves_fewer_watts(),
            idle_gpu_hours_saved_per_day: change.idle_hours().size,
            margin_gpu_hours_per_day: change.idle_hours().margin,
            idle_w_saved_per_gpu: change.idle_watts().map(|fall| fall.size),
            margin_w: change.idle_watts().and_then(|fall| fall.margin),
            before: statement.side(&change.before),
            after: statement.side(&change.after),
        };
        Self {
            origin: statement.origin.clone(),
            start: statement.time(usage.span.start),
            end: statement.time(usage.span.end),
            duration_s: usage.duration().0,
            gpus: usage.rows.len(),
            total: statement.figures(usage.tally.total()),
            currency: statement.tariff.currency(),
            output_tokens: usage.output_tokens.map(f64::round),
            states: statement.states(|state| usage.tally[state]),
            by: usage.by.clone(),
            groups: usage
                .groups
                .iter()
                .map(|group| statement.group(group))
                .collect(),
            savings: statement.savings(usage),
            savings_per_day: statement.figures(usage.a_day(usage.savable())),
            change: statement.change.as_ref().map(change),
            notes: caveats::of(statement),
        }
    }
}
