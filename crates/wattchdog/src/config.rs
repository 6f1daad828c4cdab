//! The config file. An error names the file, the line and the cause, and never quotes the line,
//! which may hold a password.

use std::collections::HashMap;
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

use crate::check::settings::Settings;
use crate::error::{Error, Result};
use crate::gate;
use crate::settings::{Invalid, ProbeSettings, Time, WatchSettings};
use crate::workload::Watches;

const DEFAULT_PATH: &str = "/etc/wattchdog/config.toml";
const LIMIT: u64 = 8 << 20;
const TOP_KEYS: &[&str] = &["state", "max_disarm", "check", "gate", "watch"];

pub struct Config {
    source: Source,
    pub state: Option<Location>,
    pub max_disarm: Duration,
    pub check: Settings,
    pub gate: Option<gate::Plan>,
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
    at: usize,
    keys: Vec<(String, usize)>,
}

impl Config {
    /// The file named, or else the default one if it exists.
    pub fn find(named: Option<&Path>) -> Result<Option<Self>> {
        // One that exists and cannot be read is an error: it may name the store that we need.
        let default = || Some(Path::new(DEFAULT_PATH)).filter(|path| !matches!(path.try_exists(), Ok(false)));
        named.or_else(default).map(Self::load).transpose()
    }

    pub fn require(named: Option<&Path>) -> Result<Self> {
        Self::find(named)?.ok_or_else(|| {
            Error::new(format!("there is no {DEFAULT_PATH}")).help("name a config file with --config")
        })
    }

    fn load(path: &Path) -> Result<Self> {
        let source =
            Source { path: path.to_owned(), text: files::read_text(path, LIMIT).map_err(Error::new)? };
        let top = DeTable::parse(&source.text).map_err(|error| source.toml_error(&error, 0..0))?.into_inner();
        source.refuse_unknown(&top, TOP_KEYS)?;

        let (mut state, mut max_disarm, mut entries) = (None, DEFAULT_LONGEST_STAND_DOWN, Vec::new());
        let (mut check, mut gate) = (Settings::default(), None);
        for (key, value) in top {
            let wrong = |why: &str| source.error(key.span().start, &format!("{}: {why}", key.get_ref()));
            match (key.get_ref().as_ref(), value.get_ref()) {
                ("state", _) => {
                    let text: String = source.read(value)?;
                    let is_folder = !text.contains("://") && !text.trim().is_empty();
                    let text =
                        if is_folder { source.folder().join(text).display().to_string() } else { text };
                    state = Some(Location::parse(&text).map_err(wrong)?);
                }
                ("check", _) => check = source.read(value)?,
                ("gate", DeValue::Table(_)) => gate = Some(value),
                ("gate", _) => return Err(wrong("this is one table, which begins with [gate]")),
                ("max_disarm", _) => {
                    max_disarm = Some(source.read::<Time>(value)?.0)
                        .filter(|time| !time.is_zero())
                        .ok_or_else(|| wrong("this must be more than zero"))?;
                }
                (_, DeValue::Array(tables)) => entries = source.entries(tables)?,
                _ => {
                    return Err(wrong(
                        "each server is a table that begins with [[watch]], in double brackets",
                    ));
                }
            }
        }
        let gate = gate.map(|table| source.gate(table, &check)).transpose()?;
        Ok(Self { source, state, max_disarm, check, gate, entries })
    }

    pub fn path(&self) -> String {
        self.source.path.display().to_string()
    }

    /// Reads the keys and files that the subjects name. Only commands that probe need to.
    pub fn watches(self, only: Option<&str>) -> Result<Watches> {
        let Self { source, entries, .. } = self;
        let mut trust = Trust::default();
        let mut seen = HashMap::new();
        let mut watches = Watches::default();
        for Entry { probe, watch, at, keys } in entries {
            if watch.name.as_ref().zip(only).is_some_and(|(name, only)| name.0 != only) {
                continue;
            }
            let place = |key: &str| keys.iter().find(|(name, _)| name == key).map_or(at, |(_, at)| *at);
            let name = watches.add(probe, watch, source.folder(), &mut trust).map_err(|invalid| {
                source.error(place(invalid.key), &format!("{}: {}", invalid.key, invalid.why))
            })?;
            if let Some(first) = seen.insert(name.clone(), at) {
                let why = format!("the subject {name:?} is on line {} already", source.line(first));
                return Err(source.error(place("name"), &why).help("give each [[watch]] a name of its own"));
            }
        }
        watches.subjects.retain(|subject| only.is_none_or(|only| only == subject.claim.name));
        Ok(watches)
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
        Error::new(format!("{}, line {}: {why}", self.path.display(), self.line(at)))
    }

    fn toml_error(&self, error: &toml::de::Error, around: Range<usize>) -> Error {
        self.error(error.span().unwrap_or(around).start, error.message())
    }

    fn read<'a, T: Deserialize<'a>>(&self, value: Spanned<DeValue<'a>>) -> Result<T> {
        let span = value.span();
        T::deserialize(value.into_deserializer()).map_err(|error| self.toml_error(&error, span))
    }

    fn gate(&self, table: Spanned<DeValue>, check: &Settings) -> Result<gate::Plan> {
        let settings: gate::Settings = self.read(table.clone())?;
        settings.plan(check, self.folder()).map_err(|Invalid { key, why }| {
            let own = table.get_ref().get(key).unwrap_or(&table);
            self.error(own.span().start, &format!("{key}: {why}"))
        })
    }

    fn entries(&self, tables: &[Spanned<DeValue>]) -> Result<Vec<Entry>> {
        let flags = WatchSettings::augment_args(ProbeSettings::augment_args(clap::Command::new("")));
        let known: Vec<&str> = flags.get_arguments().map(|flag| flag.get_id().as_str()).collect();
        let entry = |value: &Spanned<DeValue>| {
            let at = value.span().start;
            let table = value
                .get_ref()
                .as_table()
                .ok_or_else(|| self.error(at, "each server is a table that begins with [[watch]]"))?;
            self.refuse_unknown(table, &known)?;
            let keys = table.keys().map(|key| (key.get_ref().to_string(), key.span().start)).collect();
            Ok(Entry { probe: self.read(value.clone())?, watch: self.read(value.clone())?, at, keys })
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
        let nearest =
            known.iter().map(|name| (strsim::jaro(name, &plain), name)).max_by(|a, b| a.0.total_cmp(&b.0));
        let help = match nearest {
            _ if TOP_KEYS.contains(&key.get_ref().as_ref()) => "move it above the first [[watch]]".to_owned(),
            _ if plain == "api_key" => {
                "keep the key out of the config: use api_key_env or api_key_file".to_owned()
            }
            Some((likeness, name)) if likeness > 0.8 => format!("did you mean {name}?"),
            _ => format!("the keys here are {}", known.join(", ")),
        };
        Err(self.error(key.span().start, &format!("unknown key {:?}", key.get_ref())).help(help))
    }
}
