//! Ollama's free check: which model is loaded, and why ours is not.

use jiff::Timestamp;
use tokio::time::Instant;
use wattchdog_control::evidence::{Reading, Sleep};

use super::EngineClient;
use super::inside::Inside;
use crate::engines::models::{self, Loaded};

#[derive(Default)]
pub(super) struct Ollama {
    pub loaded: Option<Loaded>,
    /// The server's own clock at that reading.
    pub at: Timestamp,
    pub just_probed: bool,
    /// When the model was to expire after our last probe.
    pub left_by_us: Option<Timestamp>,
    /// Our last probe met an error of the server's.
    pub has_erred: bool,
    departure: Departure,
}

/// How the model last left the server's memory.
#[derive(Clone, Copy, Default, PartialEq)]
enum Departure {
    #[default]
    Expired,
    /// Before its timer had run out: somebody stopped it, or it made room for another.
    Early,
    /// The same, after an error. Its runner has died.
    Crashed,
}

/// One reading of `/api/ps`.
pub(super) struct Running {
    ours: Option<Loaded>,
    is_empty: bool,
    at: Timestamp,
}

impl EngineClient {
    pub(super) async fn inside_ollama(&self, deadline: Instant) -> Inside {
        let mut inside = Inside {
            counters: Some(Reading::Absent),
            ..Inside::default()
        };
        let Ok(reply) = self.get("/api/ps", deadline).await else {
            return inside;
        };
        let page = reply.json();
        let Some(running) = page["models"].as_array() else {
            return inside;
        };
        let wanted = self.settings.model.as_deref();
        let ours = models::ollama_loaded(running, wanted, self.model.as_deref(), self.embedding());
        let parser = jiff::fmt::rfc2822::DateTimeParser::new();
        let date = reply
            .header("date")
            .and_then(|date| parser.parse_timestamp(date).ok());
        inside.model = ours.as_ref().map(|loaded| loaded.model.clone());
        inside.ollama = Some(Running {
            ours,
            is_empty: running.is_empty(),
            at: date.unwrap_or_else(Timestamp::now),
        });
        inside
    }

    pub(super) fn follow_ollama(&mut self, Running { ours, is_empty, at }: Running) -> Sleep {
        let ollama = &mut self.ollama;
        if std::mem::take(&mut ollama.just_probed) {
            ollama.left_by_us = ours.as_ref().and_then(|loaded| loaded.expires);
        }
        let before = std::mem::replace(&mut ollama.loaded, ours);
        ollama.at = at;
        if let Some(expires) = before.and_then(|loaded| loaded.expires) {
            // The `Date` header has whole seconds.
            let is_early = expires.as_second() > at.as_second() + 1;
            ollama.departure = match is_early {
                true if ollama.has_erred => Departure::Crashed,
                true => Departure::Early,
                false => Departure::Expired,
            };
        }
        match &self.model {
            // A model that does not exist is not asleep: the probe will say that the name is wrong.
            _ if ollama.loaded.is_some() || self.listed == Some(false) => Sleep::Awake,
            _ if ollama.departure == Departure::Early => Sleep::OnPurpose,
            _ if ollama.departure == Departure::Crashed && ollama.has_erred && is_empty => {
                Sleep::Awake
            }
            Some(_) if is_empty => Sleep::Idle,
            _ => Sleep::Unloaded,
        }
    }
}
