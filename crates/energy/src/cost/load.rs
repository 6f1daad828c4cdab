//! How busy a machine is, and the rule that no figure per token goes without it.

use std::fmt;
use std::str::FromStr;

use wattchdog_text::number::{self, Mark};

use crate::units::percent;
use wattchdog_text::display::figure;

/// From 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Share(f64);

impl Share {
    pub const ALL: Self = Self(1.0);

    pub fn new(share: f64) -> Option<Self> {
        (0.0..=1.0 + 1e-9)
            .contains(&share)
            .then_some(Self(share.abs().min(1.0)))
    }

    pub fn get(self) -> f64 {
        self.0
    }
}

impl FromStr for Share {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let share = match number::parse(text, Mark::LikelyPoint) {
            Ok(Some((number, "%"))) => number / 100.0,
            Ok(Some((number, ""))) if number > 1.0 || text.trim() == "1" => {
                return Err(format!(
                    "{number} alone could be a share or a percentage; write {number}% if that is meant"
                ));
            }
            Ok(Some((number, ""))) => number,
            _ => return Err("write this as a percentage, like 15%".into()),
        };
        Self::new(share).ok_or_else(|| {
            format!(
                "this must be from 0% to 100%, and cannot be {}",
                text.trim()
            )
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// Tokens a second.
    pub rate: Option<f64>,
    /// The rate over that at full load, and never the driver's GPU-busy figure.
    pub utilisation: Option<Share>,
    pub gpus: Option<f64>,
}

impl Load {
    pub fn per_gpu_second(&self) -> Option<f64> {
        Some(self.rate? / self.gpus?)
    }
}

impl fmt::Display for Load {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.utilisation, self.per_gpu_second(), self.rate) {
            (Some(share), ..) => write!(out, "{} utilisation", percent(share.0)),
            (_, Some(rate), _) => write!(out, "{} tokens per GPU-second", figure(rate, 3)),
            (.., rate) => write!(out, "{} tokens a second", figure(rate.unwrap_or(0.0), 3)),
        }
    }
}

/// Figures per token. They can be made only from a load that has tokens, and come out only with it.
///
/// ```compile_fail
/// fn bare(figures: wattchdog_energy::cost::AtLoad<f64>) -> f64 {
///     figures.figures
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AtLoad<T> {
    load: Load,
    figures: T,
}

impl<T> AtLoad<T> {
    /// `figures` is given the rate.
    pub(crate) fn new(load: Load, figures: impl FnOnce(f64) -> T) -> Option<Self> {
        Some(Self {
            load,
            figures: figures(load.rate.filter(|rate| *rate > 0.0)?),
        })
    }

    pub fn with_load(&self) -> (&T, Load) {
        (&self.figures, self.load)
    }
}
