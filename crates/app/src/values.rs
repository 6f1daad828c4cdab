//! Values as users write them, in flags and in the config alike.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{self, Deserializer};
use wattchdog_text::{display, duration};

const LONGEST_NAME: usize = 253;

/// Text in a flag, and text or a number in the config.
#[derive(Clone, Copy)]
pub struct Parsed<T>(pub T);

impl<T: FromStr> FromStr for Parsed<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.parse().map(Self)
    }
}

impl<'de, T: FromStr<Err: std::fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text.parse(),
            other => other.to_string().parse(),
        }
        .map_err(de::Error::custom)
    }
}

/// A setting that cannot be used. `key` is spelled as in the config.
pub struct Invalid {
    pub key: &'static str,
    /// The place of the table at fault, if the key holds a list of them.
    pub item: Option<usize>,
    pub why: String,
}

impl Invalid {
    pub fn new(key: &'static str, why: impl Into<String>) -> Self {
        Self {
            key,
            item: None,
            why: why.into(),
        }
    }

    pub fn in_item(self, item: Option<usize>) -> Self {
        Self { item, ..self }
    }
}

pub fn require(key: &'static str, holds: bool, why: &str) -> Result<(), Invalid> {
    if holds {
        Ok(())
    } else {
        Err(Invalid::new(key, why))
    }
}

pub fn blame(key: &'static str) -> impl Fn(String) -> Invalid {
    move |why| Invalid::new(key, why)
}

pub fn key_pair(
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    folder: &Path,
) -> Result<Option<[PathBuf; 2]>, String> {
    match (certificate, key) {
        (Some(certificate), Some(key)) => {
            Ok(Some([certificate, key].map(|file| folder.join(file))))
        }
        (None, None) => Ok(None),
        _ => Err("give both tls_cert and tls_key, or leave both out".into()),
    }
}

#[derive(Clone, Copy)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = duration::DurationError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        duration::parse(text).map(Self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Time;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("a duration in quotes, like \"90s\" or \"10m\"")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Time, E> {
                text.parse().map_err(E::custom)
            }
        }
        deserializer.deserialize_str(Visitor)
    }
}

#[derive(Clone, Copy)]
pub struct TimeOrOff(pub Option<Time>);

impl FromStr for TimeOrOff {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.eq_ignore_ascii_case("off") {
            Ok(Self(None))
        } else {
            text.parse::<Time>()
                .map(|time| Self(Some(time)))
                .map_err(|why| format!("{why}; \"off\" is also allowed"))
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        name.parse()
    }
}

impl FromStr for Name {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.is_empty() || name.len() > LONGEST_NAME {
            Err(format!("a name must have 1 to {LONGEST_NAME} bytes"))
        } else if name.trim() != name || name.chars().any(display::steers) {
            Err("a name must have no control characters, and no space at either end".into())
        } else {
            Ok(Self(name.to_owned()))
        }
    }
}
