//! The config's `[power]` table, and the keys of a `[[watch]]` that need it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use wattchdog_energy::cost::Tariff;
use wattchdog_energy::money::Price;
use wattchdog_energy::read::Options;

use super::usage::Schedule;
use crate::telemetry::args::{Server, zone};
use crate::telemetry::fleet::USUAL_SPAN;
use crate::telemetry::server;
use crate::values::{Invalid, Parsed, Time, require};

const HOUR: Duration = Duration::from_secs(3600);
const WINDOW: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PowerSettings {
    pub file: Option<PathBuf>,
    pub time_zone: Option<String>,
    pub prometheus: Option<String>,
    pub selector: Vec<String>,
    pub bearer_token_file: Option<PathBuf>,
    pub header_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    pub sigv4_region: Option<String>,
    pub every: Option<Time>,
    pub history: Option<Time>,
    pub window: Option<Time>,
    pub price_per_kwh: Option<Parsed<Price>>,
    pub price_per_gpu_hour: Option<Parsed<Price>>,
    pub usage_every: Option<Time>,
    pub usage_history: Option<Time>,
    pub absent_after: Option<Time>,
    pub usage_digest: Option<bool>,
    pub suspects: Option<bool>,
}

/// `{node}` and `{pod}` in its texts stand for each server's own.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Metering {
    pub cards: Vec<String>,
    pub tokens_file: Option<PathBuf>,
    pub tokens_selector: Option<String>,
    pub tokens_per_second: Option<f64>,
    pub price_per_hour: Option<Parsed<Price>>,
}

#[derive(Clone)]
pub struct Power {
    pub(super) file: Option<PathBuf>,
    pub(super) server: Server,
    pub(super) selector: Vec<String>,
    pub(super) options: Options,
    pub(super) every: Duration,
    pub(super) history: Duration,
    pub(super) window: Duration,
    pub(super) usage: Schedule,
    pub(super) finds_suspects: bool,
    /// The demo has a generated week for that.
    pub counts_usage: bool,
    /// Its hourly price is one GPU's.
    pub(super) gpu_tariff: Tariff,
    /// By a server's or a workload's name.
    pub(super) servers: BTreeMap<String, Metering>,
}

impl PowerSettings {
    /// It reads no file. Relative paths start from `folder`.
    pub fn validate(self, folder: &Path) -> Result<Power, String> {
        if self.file.is_some() == self.prometheus.is_some() {
            return Err("give a file or a prometheus".into());
        }
        let files = [
            self.file,
            self.bearer_token_file,
            self.header_file,
            self.ca_file,
        ];
        let [file, bearer_token_file, header_file, ca_file] =
            files.map(|file| Some(Path::new(".").join(folder).join(file?)));
        let has_files = [&bearer_token_file, &header_file, &ca_file]
            .iter()
            .any(|path| path.is_some());
        if file.is_some() && (has_files || self.sigv4_region.is_some() || !self.selector.is_empty())
        {
            return Err("a selector and credentials are for a prometheus".into());
        }
        let [every, history, window] = [
            (self.every, HOUR),
            (self.history, 24 * HOUR),
            (self.window, WINDOW),
        ]
        .map(|(given, usual)| given.map_or(usual, |given| given.0));
        if every < Duration::from_secs(1)
            || window < Duration::from_millis(100)
            || history < 10 * window
        {
            return Err(
                "every is at least 1s, window at least 100ms, and history at least ten windows"
                    .into(),
            );
        }
        let server = Server {
            prometheus: self.prometheus,
            since: Some(Time(history)),
            bearer_token_file,
            header: Vec::from_iter(header_file.map(|file| format!("@{}", file.display()))),
            ca_file,
            sigv4_region: self.sigv4_region,
            ..Server::default()
        };
        let zone = self
            .time_zone
            .as_deref()
            .map(zone)
            .transpose()
            .map_err(|why| format!("time_zone: {why}"))?;
        // A log that grows may end in half a line.
        let options = Options {
            zone,
            skip_bad_rows: true,
            ..Options::default()
        };
        let gpu_tariff = Tariff {
            per_kwh: self.price_per_kwh.map(|price| price.0),
            per_hour: self.price_per_gpu_hour.map(|price| price.0),
            pue: 1.0,
            grams_per_kwh: None,
        };
        let gpu_tariff = gpu_tariff.checked().map_err(|fault| fault.to_string())?;
        let usage = Schedule {
            every: self.usage_every.map_or(6 * HOUR, |time| time.0),
            history: self.usage_history.map_or(USUAL_SPAN, |time| time.0),
            absent_after: self.absent_after.map(|time| time.0),
            sends_digest: self.usage_digest.unwrap_or(true),
        };
        if usage.every < Duration::from_secs(1) || usage.history < 24 * HOUR {
            return Err("usage_every is at least 1s, and usage_history at least 1d".into());
        }
        Ok(Power {
            counts_usage: true,
            finds_suspects: file.is_none() && self.suspects.unwrap_or(true),
            file,
            server,
            selector: self.selector,
            options,
            every,
            history,
            window,
            usage,
            gpu_tariff,
            servers: BTreeMap::new(),
        })
    }
}

impl Metering {
    pub const KEYS: [&str; 5] = [
        "cards",
        "tokens_file",
        "tokens_selector",
        "tokens_per_second",
        "price_per_hour",
    ];

    /// Checks it, and gives the time in which a probe's heat is looked for, if it is.
    pub fn window(&self, power: Option<&Power>) -> Result<Option<Duration>, Invalid> {
        let (has_cards, has_tokens) = (
            !self.cards.is_empty(),
            self.tokens_file.is_some() || self.tokens_selector.is_some(),
        );
        require(
            "cards",
            !has_cards || power.is_some(),
            "this needs a [power] table",
        )?;
        require(
            "tokens_file",
            has_cards || self.tokens_file.is_none(),
            "this needs cards",
        )?;
        let fits = has_cards
            && self.tokens_file.is_none()
            && power.is_some_and(|power| power.file.is_none());
        require(
            "tokens_selector",
            fits || self.tokens_selector.is_none(),
            "this needs cards, a prometheus in [power], and no tokens_file",
        )?;
        let why = "this needs a tokens_file or a tokens_selector";
        require(
            "tokens_per_second",
            has_tokens || self.tokens_per_second.is_none(),
            why,
        )?;
        require(
            "tokens_per_second",
            self.tokens_per_second
                .is_none_or(|rate| rate > 0.0 && rate < 1e15),
            "this must be more than zero",
        )?;
        require(
            "price_per_hour",
            has_tokens || self.price_per_hour.is_none(),
            why,
        )?;
        let Some(power) = power.filter(|_| has_cards) else {
            return Ok(None);
        };
        power
            .tariff(self)
            .checked()
            .map_err(|fault| Invalid::new("price_per_hour", fault.to_string()))?;
        Ok(Some(power.window))
    }
}

impl Power {
    /// Reads the credentials that it names, to see that it can.
    pub fn check_files(&self) -> Result<(), String> {
        match server::client(&self.server) {
            Ok(_) => Ok(()),
            Err(error) => Err(error.message().trim_start_matches('-').to_owned()),
        }
    }

    pub fn history(&self) -> Duration {
        self.history
    }

    pub fn add(&mut self, name: &str, metering: Metering, folder: &Path) {
        if !metering.cards.is_empty() {
            let tokens_file = metering
                .tokens_file
                .map(|file| Path::new(".").join(folder).join(file));
            self.servers.insert(
                name.into(),
                Metering {
                    tokens_file,
                    ..metering
                },
            );
        }
    }

    pub(super) fn tariff(&self, metering: &Metering) -> Tariff {
        let per_hour = metering.price_per_hour.clone().map(|price| price.0);
        Tariff {
            per_hour,
            ..self.gpu_tariff.clone()
        }
    }
}
