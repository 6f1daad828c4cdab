//! The free checks that differ by engine: counters, and whether the model is asleep.

use std::cell::Cell;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use tokio::time::Instant;
use wattchdog_control::evidence::{Grain, IdleTimer, Reading, Sleep};
use wattchdog_control::sentinel::Check;

use super::ollama::Running;
use super::{EngineClient, Metrics};
use crate::engines::Engine;
use crate::engines::counters::{self, Unit};
use crate::engines::metrics::PAGE_LIMIT;
use crate::http::{End, Failure, Reply};

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// What the engine says of its model, beside the free route.
#[derive(Default)]
pub(super) struct Inside {
    pub counters: Option<Reading>,
    /// llama.cpp's page, in place of counters.
    pub slots: Option<Value>,
    pub unit: Option<Unit>,
    pub sleep: Option<Sleep>,
    pub idle_timer: Option<IdleTimer>,
    pub loading: bool,
    pub is_router: bool,
    /// SGLang is paused for a checkpoint that it cannot come back from.
    pub has_failed: bool,
    /// The model that a server of many has loaded.
    pub model: Option<String>,
    pub ollama: Option<Running>,
}

/// For the engines that sleep only when they are told to.
pub(super) fn on_purpose(is_asleep: bool) -> Sleep {
    if is_asleep {
        Sleep::OnPurpose
    } else {
        Sleep::Awake
    }
}

impl EngineClient {
    pub(super) async fn look_inside(
        &self,
        engine: Engine,
        check: Check,
        deadline: Instant,
    ) -> Inside {
        match engine {
            Engine::Ollama => self.inside_ollama(deadline).await,
            Engine::LlamaCpp => self.inside_llama(check, deadline).await,
            Engine::Vllm => self.inside_vllm(deadline).await,
            Engine::Sglang => self.inside_sglang(deadline).await,
            Engine::Triton => self.inside_triton(deadline).await,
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
            reply.json()[what].as_bool().map(on_purpose)
        };
        if inside.sleep.is_none() {
            inside.sleep = ask("is_sleeping", &self.missing.sleep_route).await;
        }
        if inside.sleep != Some(Sleep::OnPurpose) {
            inside.sleep = ask("is_paused", &self.missing.pause_route)
                .await
                .or(inside.sleep);
        }
        inside
    }

    /// Only the model's config tells whether its counter is of answers or of arrivals.
    async fn inside_triton(&self, deadline: Instant) -> Inside {
        let mut inside = self.read_counters(Engine::Triton, deadline).await;
        let Some(Reading::Read(counters)) = &mut inside.counters else {
            return inside;
        };
        let Some(model) = self
            .model
            .as_deref()
            .filter(|_| counters.grain == Grain::Arrivals)
        else {
            return inside;
        };
        if self.counts_answers.get().is_none() {
            let path = format!(
                "/v2/models/{}/config",
                utf8_percent_encode(model, PATH_SEGMENT)
            );
            if let Ok(reply) = self.get(&path, deadline).await {
                let config = reply.json();
                let is_decoupled = config["model_transaction_policy"]["decoupled"] == true;
                self.counts_answers
                    .set(Some(config["name"].is_string() && !is_decoupled));
            }
        }
        if self.counts_answers.get() == Some(true) {
            counters.grain = Grain::Requests;
        }
        inside
    }

    pub(super) async fn read_counters(&self, engine: Engine, deadline: Instant) -> Inside {
        let only = |reading| Inside {
            counters: Some(reading),
            ..Inside::default()
        };
        let (server, missing) = (&*self.settings.server, &self.missing.metrics_routes);
        loop {
            let (client, path) = match (
                &self.settings.metrics,
                engine.metrics_routes().get(missing.get()),
            ) {
                (Metrics::At(client), _) => (&**client, ""),
                (Metrics::Usual, Some(path)) => (server, *path),
                (Metrics::Usual | Metrics::Off, _) => return only(Reading::Absent),
            };
            let usual = !path.is_empty();
            let mut call = self.call(path, deadline);
            // The key is the server's, and goes to no other host.
            call.authorization = call
                .authorization
                .filter(|_| client.address.same_host(&server.address));
            let mut scanner = counters::scanner();
            let result =
                Box::pin(client.stream(call, PAGE_LIMIT, &mut |chunk| scanner.feed(chunk))).await;
            let broken = |why: &str| only(Reading::Broken(format!("the metrics page: {why}")));
            return match result {
                Ok(reply)
                    if usual
                        && reply.status == 404
                        && missing.get() + 1 < engine.metrics_routes().len() =>
                {
                    missing.set(missing.get() + 1);
                    continue;
                }
                Ok(reply) if usual && matches!(reply.status, 300..=499 | 501) => {
                    only(Reading::Absent)
                }
                Ok(reply) if !reply.is_ok() => broken(&format!("HTTP {}", reply.status)),
                Ok(Reply {
                    end: End::Complete, ..
                }) => match scanner.finish() {
                    Some(samples) => {
                        let read =
                            counters::read(&samples, self.model.as_deref(), self.embedding());
                        let (reading, unit) = read
                            .map_or((Reading::Absent, None), |(read, unit)| {
                                (Reading::Read(read), Some(unit))
                            });
                        Inside {
                            unit,
                            sleep: counters::asleep(&samples).map(on_purpose),
                            ..only(reading)
                        }
                    }
                    None => broken("it has more series, or longer lines, than the limit"),
                },
                Ok(Reply {
                    end: End::TooLarge, ..
                }) => broken(&format!("it is over the limit of {} MiB", PAGE_LIMIT >> 20)),
                Ok(Reply { end: End::Cut, .. }) => broken("it was cut short"),
                // A page elsewhere that hangs says nothing about the engine.
                Ok(Reply {
                    end: End::Stalled, ..
                })
                | Err(Failure::Timeout | Failure::ConnectTimeout)
                    if client.address.host_and_port() == server.address.host_and_port() =>
                {
                    only(Reading::Silent)
                }
                Ok(Reply {
                    end: End::Stalled, ..
                }) => broken("it never ended"),
                Err(failure) => broken(&failure.to_string()),
            };
        }
    }
}
