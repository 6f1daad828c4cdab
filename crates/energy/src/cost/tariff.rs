//! From watts and hours to money.

use super::{AtLoad, Point};
use crate::Fault;
use crate::money::Price;
use crate::units::Watts;

#[derive(Clone, Debug)]
pub struct Tariff {
    pub per_kwh: Option<Price>,
    /// Rent or amortisation.
    pub per_hour: Option<Price>,
    /// Multiplies the energy that is paid for and that emits, and not the machine's own watts.
    pub pue: f64,
    pub grams_per_kwh: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Bill {
    pub point: Point,
    /// For an hour. The parts that are known add up to `total`.
    pub rent: Option<f64>,
    pub electricity: Option<f64>,
    pub total: Option<f64>,
    /// What an hour costs before the first token.
    pub floor: Option<f64>,
    pub grams: Option<f64>,
    /// `None` if there are no tokens.
    pub per_token: Option<AtLoad<PerToken>>,
}

/// Money and grams are for a million tokens.
#[derive(Clone, Copy, Debug, Default)]
pub struct PerToken {
    pub joules: Option<f64>,
    pub money: Option<f64>,
    pub rent: Option<f64>,
    pub electricity: Option<f64>,
    pub grams: Option<f64>,
    /// As if the machine drew and cost nothing while idle: the figures of full load.
    pub naive_joules: Option<f64>,
    pub naive_money: Option<f64>,
}

impl Tariff {
    pub fn checked(self) -> Result<Self, Fault> {
        match [&self.per_kwh, &self.per_hour].map(|price| price.as_ref()?.currency) {
            [Some(a), Some(b)] if a != b => Err(Fault::new(format!(
                "one price is in {a} and the other in {b}"
            ))),
            _ => Ok(self),
        }
    }

    pub fn is_priced(&self) -> bool {
        self.per_kwh.is_some() || self.per_hour.is_some()
    }

    pub fn currency(&self) -> Option<char> {
        [&self.per_kwh, &self.per_hour]
            .into_iter()
            .flatten()
            .find_map(|price| price.currency)
    }

    pub fn show(&self, amount: f64) -> String {
        Price {
            amount,
            currency: self.currency(),
        }
        .to_string()
    }

    /// For an hour.
    pub(super) fn electricity(&self, power: Watts) -> Option<f64> {
        Some(power.0 / 1e3 * self.pue * self.per_kwh.as_ref()?.amount)
    }

    /// `None` without a price, or if a part that has one is not known.
    fn hour(&self, power: Option<Watts>, rented: Option<f64>) -> Option<f64> {
        let electricity = if self.per_kwh.is_some() {
            self.electricity(power?)?
        } else {
            0.0
        };
        let rent = self
            .per_hour
            .as_ref()
            .map_or(Some(0.0), |price| Some(price.amount * rented?))?;
        self.is_priced().then_some(electricity + rent)
    }

    pub fn bill(&self, point: Point) -> Bill {
        let Point {
            load,
            power,
            idle,
            naive_power,
            rented,
        } = point;
        let rent = self.per_hour.as_ref().map(|price| price.amount * rented);
        let (electricity, total) = (
            power.and_then(|power| self.electricity(power)),
            self.hour(power, Some(rented)),
        );
        let grams = power
            .zip(self.grams_per_kwh)
            .map(|(power, grams)| power.0 / 1e3 * self.pue * grams);
        let naive = self.hour(
            naive_power,
            load.utilisation.map(|share| share.get() * rented),
        );
        let per_token = AtLoad::new(load, |rate| {
            let a_million = |hourly: Option<f64>| Some(hourly? / (rate * 3600.0) * 1e6);
            PerToken {
                joules: power.map(|power| power.0 / rate),
                money: a_million(total),
                rent: a_million(rent),
                electricity: a_million(electricity),
                grams: a_million(grams),
                naive_joules: naive_power.map(|power| power.0 / rate),
                naive_money: a_million(naive),
            }
        });
        Bill {
            point,
            rent,
            electricity,
            total,
            floor: self.hour(idle, Some(rented)),
            grams,
            per_token,
        }
    }
}
