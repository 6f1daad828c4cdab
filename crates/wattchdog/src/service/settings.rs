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
use wattchdog_app::background::BackgroundWork;
use wattchdog_energy::money::Price;
use wattchdog_runtime::vitals::Vitals;
use wattchdog_server::dashboard::{self, Token};
use wattchdog_server::{Listener, Tls};
use wattchdog_store::Location;

use crate::config::RawConfig;
use wattchdog_app::background::power::Power;
use wattchdog_app::error::Error;
use wattchdog_app::threads;
use wattchdog_app::values::{Invalid, Name, Parsed, Time, blame, key_pair};

const HOUR: Duration = Duration::from_secs(3600);
const FILE_LIMIT: u64 = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Savings {
    test_time: Option<Time>,
    price_per_hour: Option<Parsed<Price>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Notify {
    kind: Kind,
    name: Option<Name>,
    url: Option<String>,
    url_file: Option<PathBuf>,
    bearer_token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

/// Validated, with no file read. Its paths start from the config's folder.
pub struct ServicePlan {
    pages: Option<Pages>,
    token_file: Option<PathBuf>,
    shown: dashboard::DashboardOptions,
    keep_routine: Duration,
    pub power: Option<Power>,
    receivers: Vec<ReceiverPlan>,
    public_url: Option<String>,
}

struct ReceiverPlan {
    name: String,
    kind: Kind,
    url: UrlSource,
    bearer_token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

enum UrlSource {
    Given(String),
    File(PathBuf),
}

#[derive(Default)]
pub struct Service {
    pub pages: Option<Pages>,
    pub shown: dashboard::DashboardOptions,
    pub work: BackgroundWork,
}

/// A mistake, and which of the tables under its key is meant.
type InTable = (usize, Invalid);

fn at_top(key: &'static str) -> impl Fn(String) -> InTable {
    move |why| (0, blame(key)(why))
}

/// Where people reach the pages. A listener on every address is known by this host's name.
fn public_url(raw: &RawConfig, has_tls: bool) -> Result<Option<String>, String> {
    if let Some(text) = &raw.public_url {
        let is_plain = |url: &url::Url| {
            ["http", "https"].contains(&url.scheme())
                && url.username().is_empty()
                && url.password().is_none()
                && url.query().is_none()
                && url.fragment().is_none()
        };
        let url = text.parse().ok().filter(is_plain).ok_or(
            "give the pages' address with no password or query, like https://wattchdog.example.com",
        )?;
        return Ok(Some(url.into()));
    }
    let scheme = if has_tls { "https" } else { "http" };
    Ok(raw
        .listen
        .map(|address| match address.ip().is_unspecified() {
            true => format!(
                "{scheme}://{}:{}",
                wattchdog_adapters::host::name(),
                address.port()
            ),
            false => format!("{scheme}://{address}"),
        }))
}

impl Notify {
    fn validate(self, folder: &Path) -> Result<ReceiverPlan, String> {
        let url = match (self.url, self.url_file) {
            (Some(url), None) => UrlSource::Given(url),
            (None, Some(file)) => UrlSource::File(folder.join(file)),
            _ => return Err("give a url or a url_file".into()),
        };
        Ok(ReceiverPlan {
            name: self
                .name
                .map_or_else(|| format!("{:?}", self.kind).to_lowercase(), |name| name.0),
            kind: self.kind,
            url,
            bearer_token_file: self.bearer_token_file.map(|file| folder.join(file)),
            ca_file: self.ca_file.map(|file| folder.join(file)),
        })
    }
}

impl ReceiverPlan {
    fn build(self) -> Result<Receiver, String> {
        let url = match self.url {
            UrlSource::Given(url) => url,
            UrlSource::File(file) => files::read_text(&file, FILE_LIMIT)?,
        };
        let mut headers = Headers::default();
        if let Some(file) = self.bearer_token_file {
            headers.add_key(&ApiKey::from_file(file)?);
        }
        Receiver::new(self.name, self.kind, &url, headers, self.ca_file.as_deref())
    }
}

impl ServicePlan {
    pub fn validate(raw: &mut RawConfig, folder: &Path) -> Result<Self, InTable> {
        let mut receivers: Vec<ReceiverPlan> = Vec::new();
        for (place, notify) in raw.notify.drain(..).enumerate() {
            let refuse = |why| (place, blame("notify")(why));
            let receiver = notify.validate(folder).map_err(refuse)?;
            if receivers.iter().any(|other| other.name == receiver.name) {
                return Err(refuse("give each [[notify]] a name of its own".into()));
            }
            receivers.push(receiver);
        }

        let is_exposed = raw
            .listen
            .is_some_and(|address| !address.ip().is_loopback());
        if is_exposed && raw.token_file.is_none() {
            return Err(at_top("listen")(
                "listening on an address other than loopback needs a token_file".into(),
            ));
        }
        let tls_key = if raw.tls_cert.is_some() {
            "tls_cert"
        } else {
            "tls_key"
        };
        let tls =
            key_pair(raw.tls_cert.take(), raw.tls_key.take(), folder).map_err(at_top(tls_key))?;

        let power = raw.power.take().map(|power| power.validate(folder));
        let power = power.transpose().map_err(at_top("power"))?;
        let keep_routine = raw.keep_routine();
        if keep_routine
            < power
                .as_ref()
                .map_or(HOUR, |power| power.history().max(HOUR))
        {
            let why = "this must be at least 1h, and no shorter than the power's history in [power], which needs the records of routine probes";
            return Err(at_top("keep_routine")(why.into()));
        }

        let public_url = public_url(raw, tls.is_some()).map_err(at_top("public_url"))?;
        let usual = dashboard::DashboardOptions::default();
        let shown = dashboard::DashboardOptions {
            max_disarm: raw.max_disarm(),
            profiles: raw.check.profiles.clone(),
            test_time: raw.savings.test_time.map_or(usual.test_time, |time| time.0),
            price_per_hour: raw.savings.price_per_hour.take().map(|price| price.0),
            ..usual
        };
        Ok(Self {
            pages: raw.listen.map(|address| Pages { address, tls }),
            token_file: raw.token_file.as_ref().map(|file| folder.join(file)),
            shown,
            keep_routine,
            power,
            receivers,
            public_url,
        })
    }

    pub fn build(self) -> Result<Service, InTable> {
        let mut receivers = Vec::new();
        for (place, receiver) in self.receivers.into_iter().enumerate() {
            receivers.push(
                receiver
                    .build()
                    .map_err(|why| (place, blame("notify")(why)))?,
            );
        }
        for receiver in &mut receivers {
            receiver.public_url.clone_from(&self.public_url);
        }
        let token = self.token_file.as_deref().map(Token::read);
        let token = token.transpose().map_err(at_top("token_file"))?;
        if let Some(pages) = &self.pages {
            pages.tls().map_err(at_top("tls_cert"))?;
        }
        if let Some(power) = &self.power {
            power.check_files().map_err(at_top("power"))?;
        }
        let work = BackgroundWork {
            has_pages: self.pages.is_some(),
            keep_routine: Some(self.keep_routine),
            power: self.power,
            receivers,
        };
        Ok(Service {
            pages: self.pages,
            shown: dashboard::DashboardOptions {
                token,
                ..self.shown
            },
            work,
        })
    }
}

pub struct Pages {
    pub address: SocketAddr,
    pub tls: Option<[PathBuf; 2]>,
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
        self.warning()
            .inspect(|warning| tracing::warn!("{warning}"));
        let failed = |error| Error::new(format!("cannot listen on {}: {error}", self.address));
        let listener = Listener::bind(
            self.address,
            self.tls().map_err(Error::new)?,
            Self::CONNECTIONS,
        )
        .map_err(failed)?;
        tracing::info!("Pages: {}", listener.url().map_err(failed)?);
        Ok(threads::apart(store.clone(), async |store| {
            dashboard::serve(listener, store, shown, vitals)
                .await
                .map_err(|error| error.to_string())
        }))
    }
}
