//! The config's text. An error names the file, the line and the cause, and never quotes the line, which may
//! hold a password.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Deserialize;
use serde::de::IntoDeserializer;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use wattchdog_app::background::power::Metering;
use wattchdog_app::error::{Error, Result};
use wattchdog_app::values::Invalid;
use wattchdog_text::encoding::line_at;

use super::raw::{RawConfig, RawWatch, TOP_KEYS};
use crate::service::jobs::Stamps;
use crate::settings::{ProbeSettings, WatchSettings};

pub(super) struct Source {
    pub path: PathBuf,
    pub text: String,
}

impl Source {
    pub fn parse(&self) -> Result<(RawConfig, Stamps)> {
        let top = DeTable::parse(&self.text)
            .map_err(|error| self.toml_error(&error, 0..0))?
            .into_inner();
        self.refuse_unknown(&top, TOP_KEYS)?;
        if top
            .get("gate")
            .is_some_and(|gate| !gate.get_ref().is_table())
        {
            return Err(self.refuse(
                "gate",
                0,
                "write [gate] in single brackets: there is only one such table",
            ));
        }
        let mut raw: RawConfig = self.read(Spanned::new(0..0, DeValue::Table(top.clone())))?;
        if let Some(watch) = top.get("watch") {
            let why = "each server is a table that begins with [[watch]], in double brackets";
            let tables = watch
                .get_ref()
                .as_array()
                .ok_or_else(|| self.refuse("watch", 0, why))?;
            raw.watch = self.watches(tables)?;
        }
        Ok((raw, stamps(&top)))
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    /// The line of a key at the top, or of the table with this `index` under it, or of that table's `key`.
    pub fn line_of(&self, top_key: &str, index: usize, key: Option<&str>) -> usize {
        self.line_of_item(top_key, index, key, None)
    }

    /// With `item`, the key holds a list, and the line is that item's.
    fn line_of_item(
        &self,
        top_key: &str,
        index: usize,
        key: Option<&str>,
        item: Option<usize>,
    ) -> usize {
        let find = || {
            let top = DeTable::parse(&self.text).ok()?.into_inner();
            let (name, value) = top.get_key_value(top_key)?;
            let (at, table) = match value.get_ref().as_array() {
                Some(tables) => (tables.get(index)?.span().start, &tables[index]),
                None => (name.span().start, value),
            };
            let inner = key.and_then(|key| table.get_ref().as_table()?.get_key_value(key));
            let Some((name, value)) = inner else {
                return Some(at);
            };
            let item = item.and_then(|item| value.get_ref().as_array()?.get(item));
            Some(item.map_or(name.span(), |item| item.span()).start)
        };
        line_at(self.text.as_bytes(), find().unwrap_or(0))
    }

    pub fn error_on_line(&self, line: usize, why: &str) -> Error {
        Error::new(format!("{}, line {line}: {why}", self.path.display()))
    }

    /// For a key at the top, or the whole of the table with this `index` under it.
    pub fn refuse(&self, top_key: &str, index: usize, why: &str) -> Error {
        self.error_on_line(
            self.line_of(top_key, index, None),
            &format!("{top_key}: {why}"),
        )
    }

    /// For a key in a table.
    pub fn refuse_in(
        &self,
        top_key: &str,
        index: usize,
        Invalid { key, item, why }: Invalid,
    ) -> Error {
        self.error_on_line(
            self.line_of_item(top_key, index, Some(key), item),
            &format!("{key}: {why}"),
        )
    }

    fn error(&self, at: usize, why: &str) -> Error {
        self.error_on_line(line_at(self.text.as_bytes(), at), why)
    }

    fn toml_error(&self, error: &toml::de::Error, around: Range<usize>) -> Error {
        self.error(error.span().unwrap_or(around).start, error.message())
    }

    fn read<'a, T: Deserialize<'a>>(&self, value: Spanned<DeValue<'a>>) -> Result<T> {
        let span = value.span();
        T::deserialize(value.into_deserializer()).map_err(|error| self.toml_error(&error, span))
    }

    fn watches(&self, tables: &[Spanned<DeValue>]) -> Result<Vec<RawWatch>> {
        let flags =
            WatchSettings::augment_args(ProbeSettings::augment_args(clap::Command::new("")));
        let flags = flags.get_arguments().map(|flag| flag.get_id().as_str());
        let known = Vec::from_iter(flags.chain(Metering::KEYS));
        let mut watches = Vec::new();
        for value in tables {
            let Some(table) = value.get_ref().as_table() else {
                return Err(self.error(
                    value.span().start,
                    "each server is a table that begins with [[watch]]",
                ));
            };
            self.refuse_unknown(table, &known)?;
            watches.push(RawWatch {
                probe: self.read(value.clone())?,
                watch: WatchSettings {
                    stamp: stamp(value.get_ref()),
                    ..self.read(value.clone())?
                },
                metering: self.read(value.clone())?,
            });
        }
        Ok(watches)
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
