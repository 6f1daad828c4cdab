//! What tokens cost, with the idle floor included.
//!
//! A [`Machine`] from figures or from [`mlperf`], or a [`Measured`] fleet, gives a [`Point`]: so many
//! watts at such a load. A [`Tariff`] makes that into a [`Bill`].

pub(crate) mod claims;
mod compare;
mod fit;
mod holdings;
mod load;
mod measured;
pub mod mlperf;
mod split;
mod tariff;
mod windows;

use crate::Fault;
use crate::units::Watts;

pub use compare::{Comparison, Reasons};
pub use fit::{Band, Fit, Interval};
pub use load::{AtLoad, Load, Share};
pub use measured::{Floor, Measured};
pub use split::{Group, Payer, Split, Weight};
pub use tariff::{Bill, PerToken, Tariff};

/// One machine or fleet: `power = idle + utilisation x (loaded - idle)`. Any part may be unknown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Machine {
    pub idle: Option<Watts>,
    pub loaded: Option<Watts>,
    /// Tokens a second at full load.
    pub full_rate: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub load: Load,
    pub power: Option<Watts>,
    pub idle: Option<Watts>,
    /// Full-load power times utilisation, as the usual model has it.
    pub naive_power: Option<Watts>,
    /// How many times the hourly price is paid.
    pub rented: f64,
}

impl Machine {
    pub fn checked(self) -> Result<Self, Fault> {
        match self.idle.zip(self.loaded) {
            Some((idle, loaded)) if idle > loaded => Err(Fault::new(format!(
                "the idle power, {idle}, is above the loaded power, {loaded}"
            ))
            .help("are --idle and --loaded swapped, or is one for the GPUs and the other for the whole node?")),
            _ => Ok(self),
        }
    }

    /// The idle power's share of the loaded.
    pub fn floor_share(&self) -> Option<f64> {
        Some(self.idle?.0 / self.loaded.filter(|loaded| loaded.0 > 0.0)?.0)
    }

    pub fn at(&self, utilisation: Share) -> Point {
        let share = utilisation.get();
        let between = self
            .idle
            .zip(self.loaded)
            .map(|(idle, loaded)| idle + (loaded - idle) * share);
        Point {
            load: Load {
                rate: self.full_rate.map(|rate| rate * share),
                utilisation: Some(utilisation),
                gpus: None,
            },
            power: between.or(self.loaded.filter(|_| utilisation == Share::ALL)),
            idle: self.idle,
            naive_power: self.loaded.map(|loaded| loaded * share),
            rented: 1.0,
        }
    }

    /// At each percent of utilisation where the power is known, if it is known anywhere.
    pub fn curve(&self) -> Vec<Point> {
        let points = (1..=100)
            .filter_map(|percent| Share::new(f64::from(percent) / 100.0))
            .map(|share| self.at(share));
        points
            .filter(|point| point.power.is_some() || self.loaded.is_none())
            .collect()
    }
}

impl Point {
    /// The share of the energy that bought no token.
    pub fn idle_share(&self) -> Option<f64> {
        let power = self.power.filter(|power| power.0 > 0.0)?;
        if self.load.rate == Some(0.0) {
            Some(1.0)
        } else {
            Some((self.idle?.0 / power.0).min(1.0))
        }
    }
}
