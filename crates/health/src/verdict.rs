use serde::{Deserialize, Serialize};
use strum::EnumString;

/// From best to worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Ok,
    Inconclusive,
    Config,
    Reset,
    Reboot,
    Lost,
    Condemn,
}

/// Cheapest first.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Phase {
    Identity,
    Host,
    Hardware,
    Diagnostics,
    Network,
}

impl Verdict {
    /// Whether enough of these, on one card alone, condemn it.
    pub fn is_strike(self) -> bool {
        matches!(self, Self::Reset | Self::Reboot | Self::Lost)
    }
}

impl Phase {
    pub const ALL: [Self; 5] = [
        Self::Identity,
        Self::Host,
        Self::Hardware,
        Self::Diagnostics,
        Self::Network,
    ];

    /// It only reads, so it may run beside someone's work.
    pub fn is_cheap(self) -> bool {
        self <= Self::Hardware
    }
}
