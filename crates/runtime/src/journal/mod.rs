//! The journal's records. They explain, and are never replayed.
//!
//! A kind's name and fields are a public format, listed in `docs/events.md`. Adding a field is
//! free; any other change needs a new `version`.

mod actions;
mod agent;
mod gate;
mod service;
mod sight;
mod slurm;
mod watch;

use std::time::Duration;

use jiff::Timestamp;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use strum::{EnumString, IntoStaticStr};
use utoipa::ToSchema;
use wattchdog_control::Moment;

pub use actions::*;
pub use agent::*;
pub use gate::*;
pub use service::*;
pub use sight::*;
pub use slurm::*;
pub use watch::*;

#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = Event)]
pub struct Record {
    pub time: Timestamp,
    pub kind: String,
    /// `None` for the whole fleet.
    pub subject: Option<String>,
    pub version: u32,
    #[schema(value_type = String)]
    pub level: Level,
    pub message: String,
    #[serde(flatten)]
    #[schema(value_type = std::collections::BTreeMap<String, Value>)]
    pub fields: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Level {
    /// All is as expected. `explain` leaves these out.
    Routine,
    Notice,
    Warning,
}

impl Serialize for Level {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.into_str())
    }
}

impl Record {
    pub fn text(&self, field: &str) -> Option<&str> {
        self.fields.get(field)?.as_str()
    }
}

/// A record without its time and subject.
pub struct Entry {
    kind: &'static str,
    level: Level,
    message: String,
    fields: Map<String, Value>,
}

impl Entry {
    fn new(kind: &'static str, level: Level, message: impl Into<String>) -> Self {
        Self {
            kind,
            level,
            message: message.into(),
            fields: Map::new(),
        }
    }

    fn with(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.fields.insert(field.to_owned(), value.into());
        self
    }

    fn with_seconds(self, field: &str, duration: Duration) -> Self {
        self.with(field, duration.as_millis() as f64 / 1000.0)
    }

    fn with_time(self, field: &str, time: Timestamp) -> Self {
        self.with(field, time.to_string())
    }

    pub fn about<'a>(self, subject: impl Into<Option<&'a str>>, now: Moment) -> Record {
        let Self {
            kind,
            level,
            message,
            fields,
        } = self;
        let subject = subject.into().map(str::to_owned);
        Record {
            time: now.wall,
            kind: kind.to_owned(),
            subject,
            version: 1,
            level,
            message,
            fields,
        }
    }
}

/// A time as people read it: to the second, in UTC.
pub fn clock(time: Timestamp) -> String {
    format!("{time:.0}")
}
