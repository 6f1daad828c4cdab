//! The four states, and the GPU-hours and energy in each.

use std::iter::Sum;
use std::ops::{AddAssign, Index, IndexMut, Mul};

use crate::cost::Tariff;
use crate::units::Joules;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Working,
    HeldIdle,
    Unallocated,
    Unknown,
}

impl State {
    pub const ALL: [Self; 4] = [
        Self::Working,
        Self::HeldIdle,
        Self::Unallocated,
        Self::Unknown,
    ];

    /// Its name in JSON and in metrics.
    pub fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::HeldIdle => "held_idle",
            Self::Unallocated => "unallocated",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub gpu_seconds: f64,
    pub joules: f64,
}

impl Amount {
    pub fn gpu_hours(self) -> f64 {
        self.gpu_seconds / 3600.0
    }

    pub fn energy(self) -> Joules {
        Joules(self.joules)
    }

    /// The tariff's hourly price is one GPU's. `None` without a price.
    pub fn cost(self, tariff: &Tariff) -> Option<f64> {
        let rent = tariff
            .per_hour
            .as_ref()
            .map_or(0.0, |price| price.amount * self.gpu_hours());
        let power = tariff
            .per_kwh
            .as_ref()
            .map_or(0.0, |price| price.amount * self.energy().kwh() * tariff.pue);
        tariff.is_priced().then_some(rent + power)
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        self.gpu_seconds += other.gpu_seconds;
        self.joules += other.joules;
    }
}

impl Mul<f64> for Amount {
    type Output = Self;

    fn mul(self, share: f64) -> Self {
        Self {
            gpu_seconds: self.gpu_seconds * share,
            joules: self.joules * share,
        }
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        for part in parts {
            sum += part;
        }
        sum
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally([Amount; 4]);

impl Tally {
    pub fn of(state: State, amount: Amount) -> Self {
        let mut tally = Self::default();
        tally[state] = amount;
        tally
    }

    pub fn total(&self) -> Amount {
        self.0.into_iter().sum()
    }

    /// Held and idle, or held by nobody.
    pub fn idle(&self) -> Amount {
        [self[State::HeldIdle], self[State::Unallocated]]
            .into_iter()
            .sum()
    }
}

impl Index<State> for Tally {
    type Output = Amount;

    fn index(&self, state: State) -> &Amount {
        &self.0[state as usize]
    }
}

impl IndexMut<State> for Tally {
    fn index_mut(&mut self, state: State) -> &mut Amount {
        &mut self.0[state as usize]
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        for state in State::ALL {
            self[state] += other[state];
        }
    }
}

impl Mul<f64> for Tally {
    type Output = Self;

    fn mul(self, share: f64) -> Self {
        Self(self.0.map(|amount| amount * share))
    }
}
