//! Finds and opens the store.

use etcetera::BaseStrategy;
use etcetera::base_strategy::Xdg;
use wattchdog_adapters::secrets;
use wattchdog_store::{Location, OpenError, SqlStore};

use crate::global::Global;
use wattchdog_app::error::{Error, Result};

const VARIABLE: &str = "WATTCHDOG_STATE";

pub struct State {
    pub location: Location,
    /// Nobody chose it: it is the user's XDG state folder.
    is_default: bool,
}

impl State {
    /// `configured` is the config's, which the command line and the environment overrule.
    pub fn find(global: &Global, configured: Option<Location>) -> Result<Self> {
        let Some(location) = Self::named(global)?.or(configured) else {
            let folder = Xdg::new().ok().and_then(|folders| folders.state_dir());
            let folder = folder.ok_or_else(|| {
                Error::new("there is no home folder to keep a store in")
                    .help("name one with --state")
            })?;
            return Ok(Self {
                location: Location::Folder(folder.join("wattchdog")),
                is_default: true,
            });
        };
        Ok(Self::at(location))
    }

    pub fn at(location: Location) -> Self {
        location
            .secrets()
            .iter()
            .for_each(|secret| secrets::register(secret));
        Self {
            location,
            is_default: false,
        }
    }

    pub fn named(global: &Global) -> Result<Option<Location>> {
        let from_env = || {
            Some((
                VARIABLE,
                std::env::var(VARIABLE)
                    .ok()
                    .filter(|text| !text.is_empty())?,
            ))
        };
        let named = global
            .state
            .clone()
            .map(|text| ("--state", text))
            .or_else(from_env);
        named
            .map(|(source, text)| {
                Location::parse(&text).map_err(|why| Error::new(format!("{source}: {why}")))
            })
            .transpose()
    }

    pub fn name(&self) -> String {
        self.location.to_string()
    }

    /// Whether it was named, or is the default one and exists.
    pub fn is_there(&self) -> bool {
        !matches!(&self.location, Location::Folder(folder) if self.is_default && !SqlStore::exists_in(folder))
    }

    /// For commands that speak to a watcher. A default store made here would be one that no
    /// watcher reads, and an order left in it would miss without a sound.
    pub async fn open_existing(&self) -> Result<SqlStore> {
        if self.is_there() {
            return self.open_or_warn().await;
        }
        Err(Error::new(format!(
            "there is no store at {}, so nothing is being watched from there",
            self.location
        ))
        .help(format!(
            "name the watcher's store with --state, {VARIABLE} or --config"
        )))
    }

    /// For an operator's commands, which a mistyped folder would otherwise send to a new store unnoticed.
    pub async fn open_or_warn(&self) -> Result<SqlStore> {
        let is_new =
            matches!(&self.location, Location::Folder(folder) if !SqlStore::exists_in(folder));
        let store = self.open().await?;
        if is_new {
            tracing::warn!(
                "there was no store at {}, so a new one was made",
                self.location
            );
        }
        Ok(store)
    }

    pub async fn open(&self) -> Result<SqlStore> {
        SqlStore::open(&self.location).await.map_err(|error| {
            let help = match error {
                OpenError::Newer { .. } => "upgrade wattchdog; the store was left untouched",
                OpenError::Damaged(_) => {
                    "put a backup in its place, or move it away to start afresh; it was left untouched"
                }
                OpenError::InUse(_) => "stop every older watcher first",
                OpenError::Unavailable(_) => "check --state, and that this user may use the store",
            };
            Error::new(format!(
                "cannot open the store {}: {}",
                self.location,
                secrets::scrub(&error.to_string())
            ))
            .help(help)
        })
    }
}
