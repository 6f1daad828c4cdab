//! Quantities, and how they are written for people.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Mul, Sub};
use std::str::FromStr;

use wattchdog_text::display::figure;
use wattchdog_text::number::{self, Mark, NumberError};

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Watts(pub f64);

#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Joules(pub f64);

/// A length of time that was measured, where a `Duration` is one that was set.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub struct Seconds(pub f64);

macro_rules! arithmetic {
    ($($unit:ident),*) => {$(
        impl Add for $unit {
            type Output = Self;
            fn add(self, other: Self) -> Self { Self(self.0 + other.0) }
        }
        impl Sub for $unit {
            type Output = Self;
            fn sub(self, other: Self) -> Self { Self(self.0 - other.0) }
        }
        impl Mul<f64> for $unit {
            type Output = Self;
            fn mul(self, factor: f64) -> Self { Self(self.0 * factor) }
        }
        impl Sum for $unit {
            fn sum<I: Iterator<Item = Self>>(parts: I) -> Self { parts.fold(Self(0.0), Add::add) }
        }
    )*};
}
arithmetic!(Watts, Joules, Seconds);

impl Watts {
    pub fn over(self, time: Seconds) -> Joules {
        Joules(self.0 * time.0)
    }

    pub fn a_day(self) -> Joules {
        self.over(Seconds(86_400.0))
    }
}

impl FromStr for Joules {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (value, unit) = number::parse(text, Mark::LikelyPoint)
            .ok()
            .flatten()
            .unwrap_or((f64::NAN, ""));
        let size = [("j", 1.0), ("kj", 1e3), ("wh", 3600.0)]
            .iter()
            .find(|known| unit.eq_ignore_ascii_case(known.0));
        let joules = size
            .map(|known| value * known.1)
            .filter(|joules| (0.0..1e12).contains(joules));
        joules
            .map(Self)
            .ok_or("energy is written like 3.7Wh or 500J".into())
    }
}

impl FromStr for Watts {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (value, unit) = match number::parse(text, Mark::LikelyPoint) {
            Ok(Some(parsed)) => parsed,
            Err(error @ NumberError::Ambiguous) => return Err(format!("this {error}")),
            _ => (f64::NAN, ""),
        };
        if unit.is_empty() && value > 0.0 && value < 20.0 {
            return Err(format!(
                "{value} alone could be watts or kilowatts; add W or kW"
            ));
        }
        let size = match &*unit.to_lowercase() {
            "" | "w" => Some(1.0),
            "kw" => Some(1e3),
            _ => (unit == "MW").then_some(1e6),
        };
        match size.map(|size| value * size) {
            Some(watts) if watts < 0.0 => Err("power cannot be negative".into()),
            Some(watts) if watts < 1e12 => Ok(Self(watts.abs())),
            _ => Err("power is written like 700W or 2.4kW".into()),
        }
    }
}

impl Joules {
    pub fn per(self, time: Seconds) -> Watts {
        Watts(self.0 / time.0)
    }

    pub fn wh(self) -> f64 {
        self.0 / 3600.0
    }

    pub fn kwh(self) -> f64 {
        self.0 / 3.6e6
    }
}

impl Seconds {
    pub fn of_micros(micros: i64) -> Self {
        Self(micros as f64 / 1e6)
    }
}

/// `33%`, `0.8%`, `99.7%`: never 0 or 100 unless it is.
pub fn percent(share: f64) -> String {
    match share * 100.0 {
        tiny if tiny > 0.0 && tiny < 0.05 => "<0.1%".into(),
        nearly if (99.95..100.0 - 1e-9).contains(&nearly) => ">99.9%".into(),
        edge if (0.05..0.95).contains(&edge) || (99.0..99.95).contains(&edge) => {
            format!("{edge:.1}%")
        }
        plain => format!("{}%", figure(plain.round(), 1)),
    }
}

impl fmt::Display for Watts {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&match self.0.abs() {
            ..0.05 => "0 W".into(),
            ..99.95 => format!("{:.1} W", self.0),
            ..1e5 => format!("{} W", figure(self.0, 1)),
            _ => format!("{} kW", figure(self.0 / 1e3, 1)),
        })
    }
}

impl fmt::Display for Joules {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&match self.wh().abs() {
            ..999.5 => format!("{} Wh", figure(self.wh(), 2)),
            _ => format!("{} kWh", figure(self.kwh(), 2)),
        })
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (count, unit) = match self.0.abs() {
            ..0.0995 => (self.0 * 1e3, "ms"),
            ..120.5 => (self.0, "s"),
            ..7170.0 => (self.0 / 60.0, "min"),
            ..259_200.0 => (self.0 / 3600.0, "h"),
            _ => (self.0 / 86_400.0, "days"),
        };
        out.pad(&format!(
            "{} {unit}",
            figure(count, 2)
                .trim_end_matches(".00")
                .trim_end_matches(".0")
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_what_a_reader_needs() {
        assert_eq!(
            [217.2, 20.54, 6152.98, 2.5e5].map(|w| Watts(w).to_string()),
            ["217 W", "20.5 W", "6,153 W", "250 kW"]
        );
        assert_eq!(Watts(217.0).over(Seconds(60.78)).to_string(), "3.7 Wh");
        assert_eq!(Watts(217.0).a_day().to_string(), "5.2 kWh");
        assert_eq!(
            [0.05, 5.0, 20.2, 600.0, 111_600.0].map(|s| Seconds(s).to_string()),
            ["50 ms", "5 s", "20 s", "10 min", "31 h"]
        );
        assert_eq!(
            [0.0, 0.008, 0.329, 0.9999, 1.0].map(percent),
            ["0%", "0.8%", "33%", ">99.9%", "100%"]
        );
    }
}
