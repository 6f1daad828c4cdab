//! The config file. An error names the file, the line and the cause, and never quotes the line,
//! which may hold a password.

mod salvage;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use wattchdog_adapters::files;
use wattchdog_adapters::http::Trust;
use wattchdog_control::orders::DEFAULT_LONGEST_STAND_DOWN;
use wattchdog_store::Location;
use wattchdog_text::encoding::line_at;

use crate::check::settings::CheckSettings;
use crate::error::{Error, Result};
use crate::global::Global;
use crate::service::jobs::{Jobs, Stamps};
use crate::service::power::{Metering, Power};
use crate::service::settings::ServiceSettings;
use crate::settings::{Invalid, Name, ProbeSettings, Time, WatchSettings};
use crate::state::State;
use crate::workload::Watches;
use crate::{console, gate};

const DEFAULT_PATH: &str = "/etc/wattchdog/config.toml";
const LIMIT: u64 = 8 << 20;
const TOP_KEYS: &[&str] = &[
    "state",
    "max_disarm",
    "listen",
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

pub struct Config {
    source: Source,
    state: Option<Location>,
    max_disarm: Duration,
    pub check: CheckSettings,
    pub gate: Option<gate::Plan>,
    service: ServiceSettings,
    stamps: Stamps,
    /// Where each key of the top, and each `[[notify]]`, is in the text.
    places: Vec<(String, usize)>,
    entries: Vec<Entry>,
}

struct Source {
    path: PathBuf,
    text: String,
}

/// One `[[watch]]`, and where it and its keys are in the text.
struct Entry {
    probe: ProbeSettings,
    watch: WatchSettings,
    metering: Metering,
    at: usize,
    keys: Vec<(String, usize)>,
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
            Ok(config) => {
                let max_disarm = config
                    .as_ref()
                    .map_or(DEFAULT_LONGEST_STAND_DOWN, |config| config.max_disarm);
                return Ok(Self {
                    state: State::find(global, config.and_then(|config| config.state))?,
                    max_disarm,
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
        console::warn(&format!(
            "{}; this command does not depend on that",
            mistake.message()
        ));
        let max_disarm = salvaged.max_disarm.unwrap_or(DEFAULT_LONGEST_STAND_DOWN);
        Ok(Self {
            state: State::find(global, configured)?,
            max_disarm,
        })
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
        let top = DeTable::parse(&source.text)
            .map_err(|error| source.toml_error(&error, 0..0))?
            .into_inner();
        source.refuse_unknown(&top, TOP_KEYS)?;

        let service = source.read(Spanned::new(0..0, DeValue::Table(top.clone())))?;
        let (stamps, mut places) = (stamps(&top), Vec::new());
        let (mut state, mut max_disarm, mut entries) =
            (None, DEFAULT_LONGEST_STAND_DOWN, Vec::new());
        let (mut check, mut gate) = (CheckSettings::default(), None);
        for (key, value) in top {
            let wrong =
                |why: &str| source.error(key.span().start, &format!("{}: {why}", key.get_ref()));
            let items = value
                .get_ref()
                .as_array()
                .map(|all| Vec::from_iter(all.iter().map(|item| item.span().start)));
            places.extend(
                items
                    .unwrap_or(vec![key.span().start])
                    .into_iter()
                    .map(|at| (key.get_ref().to_string(), at)),
            );
            match (key.get_ref().as_ref(), value.get_ref()) {
                ("state", _) => {
                    let text: String = source.read(value)?;
                    state = Some(location(path, &text).map_err(wrong)?);
                }
                ("check", _) => check = source.read(value)?,
                ("gate", DeValue::Table(_)) => gate = Some(value),
                ("gate", _) => return Err(wrong("this is one table, which begins with [gate]")),
                ("max_disarm", _) => {
                    max_disarm = Some(source.read::<Time>(value)?.0)
                        .filter(|time| !time.is_zero())
                        .ok_or_else(|| wrong("this must be more than zero"))?;
                }
                ("watch", DeValue::Array(tables)) => entries = source.entries(tables)?,
                ("watch", _) => {
                    return Err(wrong(
                        "each server is a table that begins with [[watch]], in double brackets",
                    ));
                }
                _ => {}
            }
        }
        let gate = gate.map(|table| source.gate(table, &check)).transpose()?;
        Ok(Self {
            source,
            state,
            max_disarm,
            check,
            gate,
            service,
            stamps,
            places,
            entries,
        })
    }

    pub fn state(&self) -> Option<Location> {
        self.state.clone()
    }

    /// How long the output of a check that passed is kept.
    pub fn keep_routine(config: Option<&Self>) -> Duration {
        config.map_or_else(
            || ServiceSettings::default().keep_routine(),
            |config| config.service.keep_routine(),
        )
    }

    /// Reads every key and file that is named, as only `run` and `validate` need to.
    pub fn jobs(mut self) -> Result<Jobs> {
        let settings = std::mem::take(&mut self.service);
        let mut service = settings
            .plan(self.source.folder(), self.max_disarm)
            .map_err(|(index, Invalid { key, why })| {
                let place = self
                    .places
                    .iter()
                    .filter(|(known, _)| known == key)
                    .nth(index);
                self.source
                    .error(place.map_or(0, |found| found.1), &format!("{key}: {why}"))
            })?;
        let watches = self.subjects(None, service.power.as_mut())?;
        let Self {
            source,
            gate,
            stamps,
            ..
        } = self;
        Ok(Jobs {
            file: Some(source.path),
            watches,
            gate,
            service,
            stamps,
        })
    }

    /// Reads the keys and files that one subject names.
    pub fn watch(mut self, name: &str) -> Result<Watches> {
        let folder = self.source.folder();
        let mut power = self
            .service
            .power
            .take()
            .and_then(|power| power.plan(folder).ok());
        self.subjects(Some(name), power.as_mut())
    }

    fn subjects(&mut self, only: Option<&str>, mut power: Option<&mut Power>) -> Result<Watches> {
        let (source, entries) = (&self.source, std::mem::take(&mut self.entries));
        let mut trust = Trust::default();
        let mut seen = HashMap::new();
        let mut watches = Watches::default();
        for Entry {
            probe,
            mut watch,
            metering,
            at,
            keys,
        } in entries
        {
            if watch
                .name
                .as_ref()
                .zip(only)
                .is_some_and(|(name, only)| name.0 != only)
            {
                continue;
            }
            let place = |key: &str| {
                keys.iter()
                    .find(|(name, _)| name == key)
                    .map_or(at, |(_, at)| *at)
            };
            let refuse = |Invalid { key, why }| source.error(place(key), &format!("{key}: {why}"));
            watch.meter_window = metering.window(power.as_deref()).map_err(refuse)?;
            let own_gate = self
                .gate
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
            let name = watches
                .add(probe, watch, source.folder(), &mut trust)
                .map_err(refuse)?;
            if let Some(power) = power.as_deref_mut() {
                power.add(&name, metering, source.folder());
            }
            if let Some(first) = seen.insert(name.clone(), at) {
                let why = format!(
                    "the subject {name:?} is on line {} already",
                    source.line(first)
                );
                return Err(source
                    .error(place("name"), &why)
                    .help("give each [[watch]] a name of its own"));
            }
        }
        watches
            .subjects
            .retain(|subject| only.is_none_or(|only| only == subject.claim.name));
        Ok(watches)
    }
}

/// The same for the same settings, wherever they stand and however they are laid out.
fn stamp(value: &DeValue) -> String {
    match value {
        DeValue::Table(table) => {
            format!(
                "{:?}",
                BTreeMap::from_iter(
                    table
                        .iter()
                        .map(|(key, item)| (key.get_ref(), stamp(item.get_ref())))
                )
            )
        }
        DeValue::Array(all) => format!(
            "{:?}",
            Vec::from_iter(all.iter().map(|item| stamp(item.get_ref())))
        ),
        plain => format!("{plain:?}"),
    }
}

fn stamps(top: &DeTable) -> Stamps {
    let of = |path: &str| {
        let (first, second) = path
            .split_once('.')
            .map_or((path, None), |parts| (parts.0, Some(parts.1)));
        let value = top
            .get(first)
            .and_then(|section| second.map_or(Some(section), |key| section.get_ref().get(key)));
        value.map(|item| stamp(item.get_ref())).unwrap_or_default()
    };
    // The agents' listener judges what they say, in the gate's name.
    let for_agents = ["gate.name", "gate.context", "check"]
        .into_iter()
        .filter(|_| !of("gate.agents").is_empty());
    let fixed = ["state", "listen", "tls_cert", "tls_key", "gate.agents"]
        .into_iter()
        .chain(for_agents);
    Stamps {
        fixed: fixed.map(|key| (key, of(key))).collect(),
        gate: of("gate") + &of("check"),
    }
}

impl Source {
    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    fn line(&self, at: usize) -> usize {
        line_at(self.text.as_bytes(), at)
    }

    fn error(&self, at: usize, why: &str) -> Error {
        Error::new(format!(
            "{}, line {}: {why}",
            self.path.display(),
            self.line(at)
        ))
    }

    fn toml_error(&self, error: &toml::de::Error, around: Range<usize>) -> Error {
        self.error(error.span().unwrap_or(around).start, error.message())
    }

    fn read<'a, T: Deserialize<'a>>(&self, value: Spanned<DeValue<'a>>) -> Result<T> {
        let span = value.span();
        T::deserialize(value.into_deserializer()).map_err(|error| self.toml_error(&error, span))
    }

    fn gate(&self, table: Spanned<DeValue>, check: &CheckSettings) -> Result<gate::Plan> {
        let settings: gate::GateSettings = self.read(table.clone())?;
        settings
            .plan(check, self.folder())
            .map_err(|Invalid { key, why }| {
                let value = table.get_ref().get(key).unwrap_or(&table);
                self.error(value.span().start, &format!("{key}: {why}"))
            })
    }

    fn entries(&self, tables: &[Spanned<DeValue>]) -> Result<Vec<Entry>> {
        let flags =
            WatchSettings::augment_args(ProbeSettings::augment_args(clap::Command::new("")));
        let known: Vec<&str> = flags
            .get_arguments()
            .map(|flag| flag.get_id().as_str())
            .chain(Metering::KEYS)
            .collect();
        let entry = |value: &Spanned<DeValue>| {
            let at = value.span().start;
            let table = value.get_ref().as_table().ok_or_else(|| {
                self.error(at, "each server is a table that begins with [[watch]]")
            })?;
            self.refuse_unknown(table, &known)?;
            let keys = table
                .keys()
                .map(|key| (key.get_ref().to_string(), key.span().start))
                .collect();
            let probe = self.read(value.clone())?;
            let watch = WatchSettings {
                stamp: stamp(value.get_ref()),
                ..self.read(value.clone())?
            };
            Ok(Entry {
                probe,
                watch,
                metering: self.read(value.clone())?,
                at,
                keys,
            })
        };
        tables.iter().map(entry).collect()
    }

    fn refuse_unknown(&self, table: &DeTable, known: &[&str]) -> Result<()> {
        let unknown = table
            .keys()
            .filter(|key| !known.contains(&key.get_ref().as_ref()))
            .min_by_key(|key| key.span().start);
        let Some(key) = unknown else { return Ok(()) };
        let plain = key.get_ref().to_lowercase().replace('-', "_");
        let nearest = known
            .iter()
            .map(|name| (strsim::jaro(name, &plain), name))
            .max_by(|a, b| a.0.total_cmp(&b.0));
        let help = match nearest {
            _ if TOP_KEYS.contains(&key.get_ref().as_ref()) => {
                "move it above the first [[watch]]".to_owned()
            }
            _ if plain == "api_key" => {
                "keep the key out of the config: use api_key_env or api_key_file".to_owned()
            }
            Some((likeness, name)) if likeness > 0.8 => format!("did you mean {name}?"),
            _ => format!("the keys here are {}", known.join(", ")),
        };
        Err(self
            .error(
                key.span().start,
                &format!("unknown key {:?}", key.get_ref()),
            )
            .help(help))
    }
}
