//! The free checks that differ by engine: counters, and whether the model is asleep.

use std::cell::Cell;

use jiff::Timestamp;
use tokio::time::Instant;
use wattchdog_control::evidence::Reading;
use wattchdog_control::sentinel::Check;

use super::{EngineClient, Metrics};
use crate::engines::counters::{self, Unit};
use crate::engines::metrics::PAGE_LIMIT;
use crate::engines::models::{self, Loaded};
use crate::engines::{Engine, MODELS};
use crate::http::{End, Failure, Reply};

/// What the engine says of its model, beside the free route.
#[derive(Default)]
pub(super) struct Inside {
    pub counters: Option<Reading>,
    pub unit: Option<Unit>,
    pub asleep: Option<bool>,
    pub loading: bool,
    /// The model that a server of many has loaded.
    pub model: Option<String>,
    pub ollama: Option<(Option<Loaded>, Timestamp)>,
}

impl EngineClient {
    pub(super) async fn look_inside(&self, engine: Engine, check: Check, deadline: Instant) -> Inside {
        match engine {
            Engine::Ollama => self.inside_ollama(deadline).await,
            Engine::LlamaCpp => self.inside_llama(check, deadline).await,
            Engine::Vllm => self.inside_vllm(deadline).await,
            _ => self.read_counters(engine, deadline).await,
        }
    }

    /// Only routes of its development mode can say that it is paused or, without its gauge, that it sleeps.
    async fn inside_vllm(&self, deadline: Instant) -> Inside {
        let mut inside = self.read_counters(Engine::Vllm, deadline).await;
        let ask = async |what: &str, is_missing: &Cell<bool>| {
            if is_missing.get() {
                return None;
            }
            let reply = self.get(&format!("/{what}"), deadline).await.ok()?;
            is_missing.set(reply.status == 404);
            reply.json()[what].as_bool()
        };
        if inside.asleep.is_none() {
            inside.asleep = ask("is_sleeping", &self.missing.sleep_route).await;
        }
        if inside.asleep != Some(true) {
            inside.asleep = ask("is_paused", &self.missing.pause_route).await.or(inside.asleep);
        }
        inside
    }

    async fn inside_ollama(&self, deadline: Instant) -> Inside {
        let mut inside = Inside { counters: Some(Reading::Absent), ..Inside::default() };
        let Ok(reply) = self.get("/api/ps", deadline).await else { return inside };
        if let Some(running) = reply.json()["models"].as_array() {
            let loaded = models::ollama_loaded(
                running,
                self.settings.model.as_deref(),
                self.model.as_deref(),
                self.embedding(),
            );
            // A model that does not exist is not asleep: the probe will say that the name is wrong.
            inside.asleep = Some(loaded.is_none() && self.listed != Some(false));
            inside.model = loaded.as_ref().map(|loaded| loaded.model.clone());
            let date = reply
                .header("date")
                .and_then(|date| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok());
            inside.ollama = Some((loaded, date.unwrap_or_else(Timestamp::now)));
        }
        inside
    }

    /// Its `/metrics` wakes a sleeping model and keeps it awake, so `/props` is asked first.
    async fn inside_llama(&self, check: Check, deadline: Instant) -> Inside {
        let props = match self.get("/props", deadline).await {
            Ok(reply) if reply.is_ok() || reply.status == 404 => reply.json(),
            Err(Failure::Timeout | Failure::ConnectTimeout) if self.expects_counters(Engine::LlamaCpp) => {
                return Inside { counters: Some(Reading::Silent), ..Inside::default() };
            }
            _ => return Inside::default(),
        };
        if props["role"] == "router" {
            return self.inside_router(deadline).await;
        }
        let asleep = props["is_sleeping"] == true;
        let let_sleep = check.routine && (check.seen_asleep || self.settings.sleeps);
        let inside = match asleep || let_sleep {
            true => Inside::default(),
            false => self.read_counters(Engine::LlamaCpp, deadline).await,
        };
        Inside { asleep: Some(asleep), ..inside }
    }

    /// A router's `/metrics?model=` would load the model, so it has no counters for us.
    async fn inside_router(&self, deadline: Instant) -> Inside {
        let listing = self.get(MODELS, deadline).await.map(|reply| reply.json()).unwrap_or_default();
        let routed =
            models::routed(&listing, self.settings.model.as_deref(), self.model.as_deref(), self.embedding());
        Inside {
            counters: Some(Reading::Absent),
            asleep: routed.map(|(_, status)| matches!(status, "unloaded" | "sleeping")),
            loading: routed.is_some_and(|(_, status)| status == "loading"),
            model: routed.map(|(model, _)| model.to_owned()),
            ..Inside::default()
        }
    }

    async fn read_counters(&self, engine: Engine, deadline: Instant) -> Inside {
        let only = |reading| Inside { counters: Some(reading), ..Inside::default() };
        let (server, missing) = (&self.settings.server, &self.missing.metrics_routes);
        loop {
            let (client, path) = match (&self.settings.metrics, engine.metrics_routes().get(missing.get())) {
                (Metrics::At(client), _) => (&**client, ""),
                (Metrics::Usual, Some(path)) => (server, *path),
                (Metrics::Usual | Metrics::Off, _) => return only(Reading::Absent),
            };
            let usual = !path.is_empty();
            let mut call = self.call(path, deadline);
            // The key is the server's, and goes to no other host.
            call.authorization = call.authorization.filter(|_| client.address.same_host(&server.address));
            let mut scanner = counters::scanner();
            let result = Box::pin(client.stream(call, PAGE_LIMIT, &mut |chunk| scanner.feed(chunk))).await;
            let broken = |why: &str| only(Reading::Broken(format!("the metrics page: {why}")));
            return match result {
                Ok(reply)
                    if usual && reply.status == 404 && missing.get() + 1 < engine.metrics_routes().len() =>
                {
                    missing.set(missing.get() + 1);
                    continue;
                }
                Ok(reply) if usual && matches!(reply.status, 300..=499 | 501) => only(Reading::Absent),
                Ok(reply) if !reply.is_ok() => broken(&format!("HTTP {}", reply.status)),
                Ok(Reply { end: End::Complete, .. }) => match scanner.finish() {
                    Some(samples) => {
                        let read = counters::read(&samples, self.model.as_deref(), self.embedding());
                        let (reading, unit) = read.map_or((Reading::Absent, None), |(read, unit)| {
                            (Reading::Read(read), Some(unit))
                        });
                        Inside { unit, asleep: counters::asleep(&samples), ..only(reading) }
                    }
                    None => broken("it has more series, or longer lines, than the limit"),
                },
                Ok(Reply { end: End::TooLarge, .. }) => {
                    broken(&format!("it is over the limit of {} MiB", PAGE_LIMIT >> 20))
                }
                Ok(Reply { end: End::Cut, .. }) => broken("it was cut short"),
                // A page elsewhere that hangs says nothing about the engine.
                Ok(Reply { end: End::Stalled, .. }) | Err(Failure::Timeout | Failure::ConnectTimeout)
                    if client.address.host_and_port() == server.address.host_and_port() =>
                {
                    only(Reading::Silent)
                }
                Ok(Reply { end: End::Stalled, .. }) => broken("it never ended"),
                Err(failure) => broken(&failure.to_string()),
            };
        }
    }
}
