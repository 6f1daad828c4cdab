//! One operating point, as JSON and CSV and in words. Every figure per token leaves through here, with
//! its load.

use serde::Serialize;
use wattchdog_energy::cost::{AtLoad, Bill, Group, Load, PerToken, Tariff};
use wattchdog_energy::units::percent;
use wattchdog_text::display::figure;

#[derive(Clone, Default, Serialize)]
pub struct Figures {
    utilisation: Option<f64>,
    tokens_per_second: Option<f64>,
    tokens_per_gpu_second: Option<f64>,
    power_w: Option<f64>,
    naive_power_w: Option<f64>,
    idle_energy_share: Option<f64>,
    joules_per_token: Option<f64>,
    naive_joules_per_token: Option<f64>,
    cost_per_million_tokens: Option<f64>,
    naive_cost_per_million_tokens: Option<f64>,
    rent_per_million_tokens: Option<f64>,
    electricity_per_million_tokens: Option<f64>,
    co2_grams_per_million_tokens: Option<f64>,
    cost_per_hour: Option<f64>,
    floor_cost_per_hour: Option<f64>,
}

impl Figures {
    pub fn of(bill: &Bill) -> Self {
        Self {
            power_w: bill.point.power.map(|power| power.0),
            naive_power_w: bill.point.naive_power.map(|power| power.0),
            idle_energy_share: bill.point.idle_share(),
            cost_per_hour: bill.total,
            floor_cost_per_hour: bill.floor,
            ..Self::per_token(bill.per_token.as_ref(), bill.point.load)
        }
    }

    /// The load is that of the whole fleet, and the watts and the money are the group's share.
    pub fn of_group(group: &Group, fleet: &Bill) -> Self {
        Self {
            power_w: fleet.point.power.map(|power| power.0 * group.energy_share),
            cost_per_hour: fleet.total.map(|total| total * group.share),
            ..Self::per_token(group.per_token.as_ref(), fleet.point.load)
        }
    }

    /// `otherwise` is the load where there are no tokens.
    fn per_token(figures: Option<&AtLoad<PerToken>>, otherwise: Load) -> Self {
        let none = PerToken::default();
        let (per_token, load) = figures.map_or((&none, otherwise), AtLoad::with_load);
        Self {
            utilisation: load.utilisation.map(|share| share.get()),
            tokens_per_second: load.rate,
            tokens_per_gpu_second: load.per_gpu_second(),
            joules_per_token: per_token.joules,
            naive_joules_per_token: per_token.naive_joules,
            cost_per_million_tokens: per_token.money,
            naive_cost_per_million_tokens: per_token.naive_money,
            rent_per_million_tokens: per_token.rent,
            electricity_per_million_tokens: per_token.electricity,
            co2_grams_per_million_tokens: per_token.grams,
            ..Self::default()
        }
    }
}

pub fn joules(joules: f64) -> String {
    format!("{} J", figure(joules, 4))
}

/// `3,789`, `41.2 million`.
pub fn tokens(count: f64) -> String {
    let sizes = [(1e12, " trillion"), (1e9, " billion"), (1e6, " million")];
    let (size, name) = sizes
        .into_iter()
        .find(|size| count >= size.0)
        .unwrap_or((1.0, ""));
    format!(
        "{}{name}",
        if count == 0.0 {
            "0".into()
        } else {
            figure(count / size, 3)
        }
    )
}

/// The head of a column of loads, and one cell of it.
pub fn load(load: Load) -> (&'static str, String) {
    match (load.utilisation, load.per_gpu_second()) {
        (Some(share), _) => ("Utilisation", percent(share.get())),
        (_, Some(rate)) => ("Tokens per GPU-second", tokens(rate)),
        _ => ("Tokens a second", tokens(load.rate.unwrap_or(0.0))),
    }
}

/// What a figure in money covers, to follow it in a sentence.
pub fn covers(tariff: &Tariff) -> &'static str {
    if tariff.per_hour.is_none() {
        " in electricity alone"
    } else {
        ""
    }
}

/// What the prices do and do not cover.
pub fn caveats(tariff: &Tariff) -> Vec<String> {
    let prices = match (&tariff.per_kwh, &tariff.per_hour) {
        (Some(_), None) => Some(
            "This is electricity only. Rent or amortisation is often a hundred times as much: give --price-per-hour.",
        ),
        (Some(_), Some(_)) => Some(
            "Electricity is added to the hourly price, as for hardware that you own. Cloud rent already includes power: leave out --price-per-kwh.",
        ),
        (None, Some(_)) => Some(
            "The hourly price is taken to include power, as cloud rent does. For hardware that you own, add --price-per-kwh.",
        ),
        (None, None) => None,
    };
    let pue = (tariff.pue > 1.0 && (tariff.per_kwh.is_some() || tariff.grams_per_kwh.is_some())).then(|| {
        format!(
            "A PUE of {} multiplies the electricity's price and carbon, and not the watts or joules.",
            tariff.pue
        )
    });
    prices.map(String::from).into_iter().chain(pue).collect()
}
