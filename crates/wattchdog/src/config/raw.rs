//! The config as it is written: the first of its three stages.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use wattchdog_app::background::power::{Metering, PowerSettings};
use wattchdog_app::check::settings::CheckSettings;
use wattchdog_app::values::Time;
use wattchdog_control::orders::DEFAULT_LONGEST_STAND_DOWN;

use crate::gate::GateSettings;
use crate::service::settings::{Notify, Savings};
use crate::settings::{ProbeSettings, WatchSettings};

const KEEP_ROUTINE: Duration = Duration::from_secs(30 * 86_400);

/// Those of [`RawConfig`], for the advice on a key that is unknown.
pub(super) const TOP_KEYS: &[&str] = &[
    "state",
    "max_disarm",
    "listen",
    "public_url",
    "token_file",
    "tls_cert",
    "tls_key",
    "keep_routine",
    "check",
    "gate",
    "power",
    "savings",
    "notify",
    "watch",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RawConfig {
    pub state: Option<String>,
    max_disarm: Option<Time>,
    pub listen: Option<SocketAddr>,
    pub public_url: Option<String>,
    pub token_file: Option<PathBuf>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    keep_routine: Option<Time>,
    pub check: CheckSettings,
    pub gate: Option<GateSettings>,
    pub power: Option<PowerSettings>,
    pub savings: Savings,
    pub notify: Vec<Notify>,
    /// Each table is read three times, since `#[serde(flatten)]` would lose the line of a mistake.
    #[serde(skip)]
    pub watch: Vec<RawWatch>,
}

pub struct RawWatch {
    pub probe: ProbeSettings,
    pub watch: WatchSettings,
    pub metering: Metering,
}

impl RawConfig {
    pub fn max_disarm(&self) -> Duration {
        self.max_disarm
            .map_or(DEFAULT_LONGEST_STAND_DOWN, |time| time.0)
    }

    /// How long routine records, and the output of a check that passed, are kept.
    pub fn keep_routine(&self) -> Duration {
        self.keep_routine.map_or(KEEP_ROUTINE, |time| time.0)
    }
}
