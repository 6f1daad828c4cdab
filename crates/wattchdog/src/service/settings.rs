//! The config's keys for the pages and the notifications.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, RwLock};
use std::time::Duration;

use serde::Deserialize;
use wattchdog_adapters::engines::ApiKey;
use wattchdog_adapters::files;
use wattchdog_adapters::http::Headers;
use wattchdog_adapters::notify::{Kind, Receiver};
use wattchdog_energy::money::Price;
use wattchdog_runtime::vitals::Vitals;
use wattchdog_server::dashboard::{self, Token};
use wattchdog_server::{Listener, Tls};
use wattchdog_store::Location;

use super::power::{self, Power};
use crate::error::Error;
use crate::settings::{Invalid, Name, Parsed, Time, blame, key_pair, require};
use crate::{console, threads};

const DAY: Duration = Duration::from_secs(86_400);
const KEEP_ROUTINE: Duration = DAY.saturating_mul(30);
const FILE_LIMIT: u64 = 64 << 10;

/// Read from the top of the config, whose other keys it passes over.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ServiceSettings {
    listen: Option<SocketAddr>,
    token_file: Option<PathBuf>,
    tls_cert: Option<PathBuf>,
    tls_key: Option<PathBuf>,
    keep_routine: Option<Time>,
    savings: Savings,
    pub power: Option<power::PowerSettings>,
    notify: Vec<Notify>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Savings {
    test_time: Option<Time>,
    price_per_hour: Option<Parsed<Price>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Notify {
    kind: Kind,
    name: Option<Name>,
    url: Option<String>,
    url_file: Option<PathBuf>,
    bearer_token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

#[derive(Default)]
pub struct Service {
    pub pages: Option<Pages>,
    pub shown: dashboard::DashboardOptions,
    pub keep_routine: Option<Duration>,
    pub power: Option<Power>,
    pub receivers: Vec<Receiver>,
}

pub struct Pages {
    pub address: SocketAddr,
    pub tls: Option<[PathBuf; 2]>,
}

impl Notify {
    fn plan(self, folder: &Path) -> Result<Receiver, String> {
        let url = match (self.url, self.url_file) {
            (Some(url), None) => url,
            (None, Some(file)) => files::read_text(&folder.join(file), FILE_LIMIT)?,
            _ => return Err("give a url or a url_file".into()),
        };
        let (mut headers, key) = (
            Headers::default(),
            self.bearer_token_file
                .map(|file| ApiKey::from_file(folder.join(file))),
        );
        key.transpose()?.inspect(|key| headers.add_key(key));
        let name = self
            .name
            .map_or_else(|| format!("{:?}", self.kind).to_lowercase(), |name| name.0);
        Receiver::new(
            name,
            self.kind,
            &url,
            headers,
            self.ca_file.map(|file| folder.join(file)).as_deref(),
        )
    }
}

impl ServiceSettings {
    pub fn keep_routine(&self) -> Duration {
        self.keep_routine.map_or(KEEP_ROUTINE, |time| time.0)
    }

    /// An error says which of the tables under its key is meant.
    pub fn plan(
        mut self,
        folder: &Path,
        max_disarm: Duration,
    ) -> Result<Service, (usize, Invalid)> {
        let mut receivers: Vec<Receiver> = Vec::new();
        for (place, notify) in std::mem::take(&mut self.notify).into_iter().enumerate() {
            let receiver = notify
                .plan(folder)
                .map_err(|why| (place, blame("notify")(why)))?;
            let is_new = receivers.iter().all(|other| other.name != receiver.name);
            require("notify", is_new, "give each [[notify]] a name of its own")
                .map_err(|why| (place, why))?;
            receivers.push(receiver);
        }
        Ok(Service {
            receivers,
            ..self.rest(folder, max_disarm).map_err(|why| (0, why))?
        })
    }

    fn rest(self, folder: &Path, max_disarm: Duration) -> Result<Service, Invalid> {
        let token = self
            .token_file
            .map(|file| Token::read(&folder.join(file)))
            .transpose()
            .map_err(blame("token_file"))?;
        let why = "a listener beyond loopback needs a token_file";
        require(
            "listen",
            token.is_some() || self.listen.is_none_or(|address| address.ip().is_loopback()),
            why,
        )?;
        let key = if self.tls_cert.is_some() {
            "tls_cert"
        } else {
            "tls_key"
        };
        let tls = key_pair(self.tls_cert, self.tls_key, folder).map_err(blame(key))?;
        let pages = self.listen.map(|address| Pages { address, tls });
        pages
            .as_ref()
            .map(Pages::tls)
            .transpose()
            .map_err(blame(key))?;

        let power = self
            .power
            .map(|power| power.plan(folder).map_err(blame("power")))
            .transpose()?;
        let keep = self.keep_routine.map_or(KEEP_ROUTINE, |time| time.0);
        let why = "this is at least 1h, and no less than the power's history, whose probes are routine records";
        require(
            "keep_routine",
            keep >= power
                .as_ref()
                .map_or(DAY / 24, |power| power.history.max(DAY / 24)),
            why,
        )?;
        let (
            usual,
            Savings {
                test_time,
                price_per_hour,
            },
        ) = (dashboard::DashboardOptions::default(), self.savings);
        let test_time = test_time.map_or(usual.test_time, |time| time.0);
        let shown = dashboard::DashboardOptions {
            token,
            is_open_to_read: false,
            max_disarm,
            test_time,
            price_per_hour: price_per_hour.map(|price| price.0),
        };
        Ok(Service {
            pages,
            shown,
            keep_routine: Some(keep),
            power,
            receivers: Vec::new(),
        })
    }
}

impl Service {
    pub fn is_idle(&self) -> bool {
        self.pages.is_none() && self.power.is_none() && self.receivers.is_empty()
    }
}

impl Pages {
    pub const CONNECTIONS: usize = 512;

    fn tls(&self) -> Result<Option<Tls>, String> {
        self.tls
            .clone()
            .map(|[certificate, key]| Tls::new(certificate, key))
            .transpose()
    }

    pub fn warning(&self) -> Option<&'static str> {
        let is_exposed = self.tls.is_none() && !self.address.ip().is_loopback();
        is_exposed.then_some(
            "the pages' token crosses the network in the clear; set tls_cert and tls_key",
        )
    }

    /// What it gives ends only if it fails.
    pub fn listen(
        &self,
        store: &Location,
        shown: Arc<RwLock<dashboard::DashboardOptions>>,
        vitals: Vitals,
    ) -> Result<impl Future<Output = Result<Infallible, String>> + use<>, Error> {
        self.warning().inspect(|warning| console::warn(warning));
        let failed = |error| Error::new(format!("cannot listen on {}: {error}", self.address));
        let listener = Listener::bind(
            self.address,
            self.tls().map_err(Error::new)?,
            Self::CONNECTIONS,
        )
        .map_err(failed)?;
        console::note(&format!("Pages: {}", listener.url().map_err(failed)?));
        Ok(threads::apart(store.clone(), async |store| {
            dashboard::serve(listener, store, shown, vitals)
                .await
                .map_err(|error| error.to_string())
        }))
    }
}
