//! Why a token cost more or less in one period than in the one before.
//!
//! A token costs its share of the floor, plus what it draws above the floor. More traffic changes only
//! the first, and a better engine only the second.

use super::{Bill, Floor, Measured, Tariff};
use crate::units::Watts;

/// Floors this close are taken to be one floor, measured twice.
const SAME_FLOOR: f64 = 0.03;

pub struct Comparison {
    pub before: Bill,
    pub after: Bill,
    /// In joules a token, and in money a million. `None` if a period has no tokens, or neither a floor.
    pub joules: Option<Reasons>,
    pub money: Option<Reasons>,
    /// One period never shows its floor, and was given the other's.
    pub is_floor_shared: bool,
}

/// They add up to the change.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reasons {
    pub busier: f64,
    pub engine: f64,
    /// Each device idles at another level than it did.
    pub floor: f64,
}

impl Reasons {
    pub fn total(&self) -> f64 {
        self.busier + self.engine + self.floor
    }
}

impl Comparison {
    pub fn of(sides: [&Measured; 2], tariff: &Tariff) -> Self {
        let [before, after] = sides.map(|side| tariff.bill(side.point));
        let each = sides.map(|side| side.machine.idle.map(|idle| idle.0 / side.devices));
        // A floor that was seen is worth more than one at the end of a line.
        let is_guessed = sides.map(|side| side.floor == Floor::Extrapolated);
        let floors = match (each, is_guessed) {
            ([Some(seen), None], _) | ([None, Some(seen)], _) => Some([seen; 2]),
            ([Some(seen), _], [false, true]) | ([_, Some(seen)], [true, false]) => Some([seen; 2]),
            ([Some(a), Some(b)], _) if (a - b).abs() <= SAME_FLOOR * a => Some([a.midpoint(b); 2]),
            ([a, b], _) => a.zip(b).map(Into::into),
        };
        let rates = sides.map(|side| side.point.load.rate.filter(|rate| *rate > 0.0));
        let rates: Option<[f64; 2]> = rates[0].zip(rates[1]).map(Into::into);
        let joules = rates.zip(floors).and_then(|(rates, floors)| {
            let per_device = [0, 1].map(|at| rates[at] / sides[at].devices);
            let above = |at: usize| {
                Some(sides[at].point.power?.0 / rates[at] - floors[at] / per_device[at])
            };
            Some(Reasons {
                busier: floors[0] / per_device[1] - floors[0] / per_device[0],
                engine: above(1)? - above(0)?,
                floor: (floors[1] - floors[0]) / per_device[1],
            })
        });
        let money = rates.filter(|_| tariff.is_priced()).and_then(|rates| {
            let energy = if tariff.per_kwh.is_some() {
                joules?
            } else {
                Reasons::default()
            };
            let price = tariff.electricity(Watts(1e6 / 3600.0)).unwrap_or(0.0);
            let rent =
                before.rent.unwrap_or(0.0) * 1e6 / 3600.0 * (1.0 / rates[1] - 1.0 / rates[0]);
            Some(Reasons {
                busier: energy.busier * price + rent,
                engine: energy.engine * price,
                floor: energy.floor * price,
            })
        });
        let is_floor_shared =
            each[0].is_some() != each[1].is_some() || is_guessed[0] != is_guessed[1];
        Self {
            before,
            after,
            joules,
            money,
            is_floor_shared,
        }
    }
}
