//! The config file, in three stages.
//!
//! 1. Raw: [`RawConfig`] is the text as types. Operators' commands and `check` need no more.
//! 2. Validated: [`Config::validate`] checks the keys against each other, and reads no file.
//! 3. Built: [`Config::jobs`] reads the keys, certificates and Jobs that the config names.

mod raw;
mod salvage;
mod source;

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use source::Source;
use wattchdog_adapters::files;
use wattchdog_adapters::http::Trust;
use wattchdog_control::orders::DEFAULT_LONGEST_STAND_DOWN;
use wattchdog_store::Location;

use crate::gate;
use crate::global::Global;
use crate::service::jobs::{Jobs, Stamps};
use crate::service::settings::ServicePlan;
use crate::state::State;
use crate::workload::WatchPlan;
use crate::workload::Watches;
pub use raw::RawConfig;
use wattchdog_app::error::{Error, Result};
use wattchdog_app::values::Name;

const DEFAULT_PATH: &str = "/etc/wattchdog/config.toml";
const LIMIT: u64 = 8 << 20;

pub struct Config {
    source: Source,
    pub raw: RawConfig,
    state: Option<Location>,
    stamps: Stamps,
}

struct Validated {
    gate: Option<gate::Plan>,
    service: ServicePlan,
    /// In the order of their tables.
    watches: Vec<WatchPlan>,
}

/// The default config is read only if nothing before it names a store.
pub fn find_state(global: &Global) -> Result<State> {
    let needed = global.config.is_some() || State::named(global)?.is_none();
    let config = if needed {
        Config::find(global.config.as_deref())?
    } else {
        None
    };
    State::find(global, config.and_then(|config| config.state))
}

/// All that an operator's command needs of the config.
pub struct Essentials {
    pub state: State,
    pub max_disarm: Duration,
}

impl Essentials {
    /// A mistake elsewhere in the config gets a warning, so that it never stands between an operator and
    /// a running service. It is an error only if it leaves the store in doubt.
    pub fn find(global: &Global) -> Result<Self> {
        let mistake = match Config::find(global.config.as_deref()) {
            Ok(None) => {
                return Ok(Self {
                    state: State::find(global, None)?,
                    max_disarm: DEFAULT_LONGEST_STAND_DOWN,
                });
            }
            Ok(Some(mut config)) => {
                if let Err(mistake) = config.validate() {
                    Self::warn_of(&mistake);
                }
                return Ok(Self {
                    max_disarm: config.raw.max_disarm(),
                    state: State::find(global, config.state)?,
                });
            }
            Err(mistake) => mistake,
        };
        let path = global.config.as_deref().unwrap_or(Path::new(DEFAULT_PATH));
        let salvaged = salvage::read(path);
        let configured = match salvaged.store {
            _ if State::named(global)?.is_some() => None,
            salvage::Store::Default => None,
            salvage::Store::Named(text) => {
                Some(location(path, &text).map_err(|_| Self::in_doubt(&mistake))?)
            }
            salvage::Store::InDoubt => return Err(Self::in_doubt(&mistake)),
        };
        Self::warn_of(&mistake);
        let max_disarm = salvaged.max_disarm.unwrap_or(DEFAULT_LONGEST_STAND_DOWN);
        Ok(Self {
            state: State::find(global, configured)?,
            max_disarm,
        })
    }

    fn warn_of(mistake: &Error) {
        tracing::warn!(
            "{}; continuing, since this command does not depend on that",
            mistake.message()
        );
    }

    fn in_doubt(mistake: &Error) -> Error {
        Error::new(mistake.message())
            .help("the config does not say for sure which store is meant; name it with --state")
    }
}

/// As [`find_state`], for a command that only reads or steers what is in the store.
pub fn find_state_despite_mistakes(global: &Global) -> Result<State> {
    if global.config.is_none() && State::named(global)?.is_some() {
        return State::find(global, None);
    }
    Ok(Essentials::find(global)?.state)
}

/// The `state` of the config at `path`. A folder is relative to the config's own.
fn location(path: &Path, text: &str) -> std::result::Result<Location, &'static str> {
    if text.contains("://") || text.trim().is_empty() {
        return Location::parse(text);
    }
    Location::parse(
        &path
            .parent()
            .unwrap_or(Path::new(""))
            .join(text)
            .display()
            .to_string(),
    )
}

impl Config {
    /// The file named, or else the default one if it exists.
    pub fn find(named: Option<&Path>) -> Result<Option<Self>> {
        // One that exists and cannot be read is an error: it may name the store that we need.
        let default =
            || Some(Path::new(DEFAULT_PATH)).filter(|path| !matches!(path.try_exists(), Ok(false)));
        named.or_else(default).map(Self::load).transpose()
    }

    pub fn require(named: Option<&Path>) -> Result<Self> {
        Self::find(named)?.ok_or_else(|| {
            Error::new(format!("there is no {DEFAULT_PATH}"))
                .help("name a config file with --config")
        })
    }

    fn load(path: &Path) -> Result<Self> {
        let source = Source {
            path: path.to_owned(),
            text: files::read_text(path, LIMIT).map_err(Error::new)?,
        };
        let (raw, stamps) = source.parse()?;
        let state = raw.state.as_deref().map(|text| location(path, text));
        let state = state
            .transpose()
            .map_err(|why| source.refuse("state", 0, why))?;
        if raw.max_disarm().is_zero() {
            return Err(source.refuse("max_disarm", 0, "this must be more than zero"));
        }
        Ok(Self {
            source,
            raw,
            state,
            stamps,
        })
    }

    pub fn state(&self) -> Option<Location> {
        self.state.clone()
    }

    fn validate(&mut self) -> Result<Validated> {
        let Self { source, raw, .. } = self;
        let folder = source.folder();
        let gate = raw
            .gate
            .take()
            .map(|gate| gate.validate(&raw.check, folder));
        let gate = gate
            .transpose()
            .map_err(|invalid| source.refuse_in("gate", 0, invalid))?;
        let mut service = ServicePlan::validate(raw, folder)
            .map_err(|(index, invalid)| source.refuse(invalid.key, index, &invalid.why))?;

        let mut watches = Vec::new();
        let mut seen = HashMap::new();
        for (
            index,
            raw::RawWatch {
                probe,
                mut watch,
                metering,
            },
        ) in raw.watch.drain(..).enumerate()
        {
            let refuse = |invalid| source.refuse_in("watch", index, invalid);
            watch.meter_window = metering.window(service.power.as_ref()).map_err(refuse)?;
            let own_gate = gate
                .as_ref()
                .filter(|gate| watch.selector.is_none() || gate.context == watch.context);
            watch.gate = watch
                .gate
                .or(own_gate.map(|gate| Name(gate.policy.name.clone())));
            watch.stamp += &format!(
                "{:?} {:?}",
                watch.meter_window,
                watch.gate.as_ref().map(|gate| &gate.0)
            );
            let plan = WatchPlan::validate(probe, watch, folder).map_err(refuse)?;
            let name = plan.name();
            if let Some(power) = &mut service.power {
                power.add(name, metering, folder);
            }
            if let Some(first) = seen.insert(name.to_owned(), index) {
                let first = source.line_of("watch", first, None);
                let why = format!("the subject {name:?} is on line {first} already");
                let error =
                    source.error_on_line(source.line_of("watch", index, Some("name")), &why);
                return Err(error.help("give each [[watch]] a name of its own"));
            }
            watches.push(plan);
        }
        Ok(Validated {
            gate,
            service,
            watches,
        })
    }

    /// Reads every key and file that is named, as only `run` and `validate` need to.
    pub fn jobs(mut self) -> Result<Jobs> {
        let Validated {
            gate,
            service,
            watches,
        } = self.validate()?;
        let source = &self.source;
        let gate = gate.map(gate::Plan::build).transpose();
        Ok(Jobs {
            gate: gate.map_err(|invalid| source.refuse_in("gate", 0, invalid))?,
            service: service
                .build()
                .map_err(|(index, invalid)| source.refuse(invalid.key, index, &invalid.why))?,
            watches: self.build_watches(watches, None)?,
            file: Some(self.source.path),
            stamps: self.stamps,
        })
    }

    /// Reads the keys and files that one subject names, and no other's.
    pub fn watch(mut self, name: &str) -> Result<Watches> {
        let watches = self.validate()?.watches;
        self.build_watches(watches, Some(name))
    }

    fn build_watches(&self, plans: Vec<WatchPlan>, only: Option<&str>) -> Result<Watches> {
        let mut trust = Trust::default();
        let mut watches = Watches::default();
        for (index, plan) in plans.into_iter().enumerate() {
            if only.is_none_or(|name| name == plan.name()) {
                watches
                    .add(plan, &mut trust)
                    .map_err(|invalid| self.source.refuse_in("watch", index, invalid))?;
            }
        }
        Ok(watches)
    }
}
