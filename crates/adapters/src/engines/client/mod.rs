//! Talks to one engine: finds out what it is, runs its free checks, and sends the probe.

mod inside;
mod llama;
mod ollama;
mod probe;
mod sglang;
mod sight;

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use wattchdog_control::evidence::{Identity, IdleTimer, Observation, Reading, Route, Sleep};
use wattchdog_control::sentinel::Check;

use super::counters::Unit;
use super::identify::{self, SIGNS, read_route};
use super::request::{Kind, Recipe};
use super::slots::Slots;
use super::{ApiKey, Engine, MODELS, models};
use crate::http::{Call, Client, Failure, Reply};
use crate::secrets::scrub;
use ollama::Ollama;
use sight::Progress;

/// What a prompt and its chat template are taken to cost until a reply has counted them.
const ASSUMED_PROMPT_TOKENS: u64 = 128;

pub struct EngineOptions {
    pub server: Rc<Client>,
    pub engine: Option<Engine>,
    pub model: Option<String>,
    pub key: Option<ApiKey>,
    pub recipe: Recipe,
    pub metrics: Metrics,
    /// The user says that the model sleeps, before we have seen it do so.
    pub sleeps: bool,
    pub check_timeout: Duration,
    pub probe_timeout: Duration,
}

pub enum Metrics {
    /// Where the engine keeps them.
    Usual,
    At(Box<Client>),
    Off,
}

impl EngineOptions {
    /// Changes whenever a server could judge our probe differently. No secret goes into it.
    pub fn digest(&self) -> String {
        let Recipe {
            kind,
            prompt,
            max_tokens,
            expect,
            path,
            body,
        } = &self.recipe;
        let signed = (self.key.is_some(), self.server.address.has_credentials());
        let parts = json!([
            self.engine.map(|engine| engine.into_str()),
            self.model,
            signed,
            kind.into_str(),
            prompt,
            max_tokens,
            expect,
            path,
            body
        ]);
        Sha256::digest(parts.to_string())
            .iter()
            .take(12)
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }
}

pub struct EngineClient {
    settings: EngineOptions,
    engine: Option<Engine>,
    model: Option<String>,
    /// Whether the server lists the user's model, if it has said.
    listed: Option<bool>,
    /// Ask again who is there before trusting the engine's routes to be free.
    stale: bool,
    /// `engine` comes from this very server's answers, and not from the store.
    confirmed: bool,
    missing: Missing,
    /// vLLM's health route has said 503, which it does only once its engine is dead.
    says_dead: Cell<bool>,
    unit: Option<Unit>,
    prompt_tokens: u64,
    ollama: Ollama,
    slots: Slots,
    is_router: bool,
    /// llama.cpp's, from its process's arguments.
    pub known_idle_timer: Option<IdleTimer>,
    /// Whether Triton's model counts a request only once it has answered it, if it has said.
    counts_answers: Cell<Option<bool>>,
    progress: Progress,
    lacks_pause_route: bool,
    route_answers: bool,
    waiting: Option<probe::Waiting>,
    /// How long the waiting request took, if that is what passed this probe.
    waited: Option<Duration>,
    /// A probe has passed since the server last started.
    has_passed: bool,
    /// SGLang was paused, and has not been ready since.
    is_paused: bool,
}

/// Routes that turned out not to exist: how many of each list, from its start.
#[derive(Default)]
struct Missing {
    free_routes: Cell<usize>,
    metrics_routes: Cell<usize>,
    sleep_route: Cell<bool>,
    pause_route: Cell<bool>,
    /// SGLang has said that it cannot release its memory.
    memory_saver: Cell<bool>,
}

impl EngineClient {
    pub fn new(settings: EngineOptions) -> Self {
        Self {
            engine: settings.engine,
            model: settings.model.clone(),
            listed: None,
            stale: true,
            confirmed: false,
            missing: Default::default(),
            says_dead: Cell::new(false),
            unit: None,
            prompt_tokens: ASSUMED_PROMPT_TOKENS,
            ollama: Ollama::default(),
            slots: Slots::default(),
            is_router: false,
            known_idle_timer: None,
            counts_answers: Cell::new(None),
            progress: Progress::NotAsked,
            lacks_pause_route: false,
            route_answers: false,
            waiting: None,
            waited: None,
            has_passed: false,
            is_paused: false,
            settings,
        }
    }

    pub fn recall(&mut self, identity: &Identity) {
        self.engine = self.engine.or(identity.engine.parse::<Engine>().ok());
        self.model = self.model.take().or(identity.model.clone());
    }

    pub fn expect_restart(&mut self) {
        self.stale = true;
        self.confirmed = false;
        self.waiting = None;
        self.has_passed = false;
        self.lacks_pause_route = false;
        self.ollama = Ollama::default();
        self.counts_answers.set(None);
    }

    pub async fn check(&mut self, check: Check) -> Observation {
        if let Some(key) = &mut self.settings.key {
            key.refresh();
        }
        let patience = if check.patient {
            self.settings.probe_timeout
        } else {
            self.settings.check_timeout
        };
        let deadline = Instant::now() + patience;
        let mut unanswered = None;
        if self.stale || self.engine.is_none() {
            unanswered = Box::pin(self.identify(deadline)).await.err();
            // One route that hangs must not keep us from the counters of an engine that we know.
            self.stale &=
                unanswered.is_none() || !(self.confirmed || self.settings.engine.is_some());
        }
        let mut observation = match (self.engine, unanswered) {
            (Some(engine), None) => self.check_engine(engine, check, deadline).await,
            (_, unanswered) => {
                let result = unanswered.unwrap_or(Err(Failure::Timeout));
                let hangs = matches!(result, Err(Failure::Timeout | Failure::ConnectTimeout));
                let counts = self
                    .engine
                    .is_some_and(|engine| self.expects_counters(engine));
                Observation::of(
                    read_route(MODELS, &result),
                    if hangs && counts {
                        Reading::Silent
                    } else {
                        Reading::Skipped
                    },
                )
            }
        };
        if matches!(observation.route, Route::Refused(_)) {
            self.expect_restart();
        }
        self.route_answers = observation.route == Route::Answers;
        observation.identity = self.engine.map(|engine| Identity {
            engine: engine.into_str().to_owned(),
            model: self.model.as_deref().map(scrub),
        });
        observation
    }

    fn embedding(&self) -> bool {
        self.settings.recipe.kind == Kind::Embedding
    }

    fn expects_counters(&self, engine: Engine) -> bool {
        match self.settings.metrics {
            Metrics::Usual => !engine.metrics_routes().is_empty(),
            // A page elsewhere that we have not read proves nothing by our silence.
            Metrics::At(_) | Metrics::Off => false,
        }
    }

    fn call<'a>(&'a self, path: &'a str, deadline: Instant) -> Call<'a> {
        Call {
            path,
            json: None,
            authorization: self.settings.key.as_ref().map(ApiKey::header),
            deadline,
        }
    }

    async fn get(&self, path: &str, deadline: Instant) -> Result<Reply, Failure> {
        Box::pin(self.settings.server.fetch(self.call(path, deadline))).await
    }

    /// The error is the answer that left us unable to go on.
    async fn identify(&mut self, deadline: Instant) -> Result<(), Result<Reply, Failure>> {
        let listing = self.get(MODELS, deadline).await.map_err(Err)?;
        // With a rejected key or a server in trouble, the other signs would be missing too.
        let candid = !matches!(listing.status, 401 | 403 | 429 | 500 | 502..);
        let mut engine = self.settings.engine.or(identify::engine_of(&listing));
        if engine.is_none() && candid {
            engine = match self.engine {
                Some(known) if self.confirmed && SIGNS.iter().any(|sign| sign.engine == known) => {
                    Some(known)
                }
                _ => Some(self.read_signs(deadline).await.map_err(Err)?),
            };
        }
        let Some(engine) = engine.or(self.engine) else {
            return Err(Ok(listing));
        };

        let json = listing.json();
        let listed = models::listed(&json);
        match &self.settings.model {
            Some(wanted) if listing.is_ok() => {
                self.listed = Some(listed.iter().any(|name| models::same_model(name, wanted)))
            }
            // Ollama lists what is on disk, and only what is loaded may be probed.
            None if engine != Engine::Ollama => {
                let picked = models::pick(&listed, self.model.as_deref(), self.embedding())
                    .map(str::to_owned);
                self.model = picked.or(self.model.take());
            }
            _ => {}
        }
        (self.engine, self.stale, self.confirmed, self.missing) =
            (Some(engine), !candid, candid, Default::default());
        Ok(())
    }

    async fn read_signs(&self, deadline: Instant) -> Result<Engine, Failure> {
        for sign in SIGNS {
            match self.get(sign.route, deadline).await {
                Ok(reply) if (sign.shows)(&reply.json()) => return Ok(sign.engine),
                // Some servers hang up on a route that they do not know.
                Ok(_) | Err(Failure::Lost(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
        Ok(Engine::OpenAi)
    }

    async fn check_engine(
        &mut self,
        engine: Engine,
        check: Check,
        deadline: Instant,
    ) -> Observation {
        let (route, inside) = tokio::join!(
            self.free_route(engine, deadline),
            self.look_inside(engine, check, deadline)
        );
        let counters = match &inside.slots {
            Some(page) => self.slots.read(page).map_or(Reading::Absent, Reading::Read),
            None => inside.counters.unwrap_or(Reading::Skipped),
        };
        self.progress = Progress::of(&counters, inside.slots.is_some()).unwrap_or(self.progress);
        self.is_router |= inside.is_router;
        self.lacks_pause_route |= self.missing.pause_route.get();
        // Counters that vanish may mean another engine, on which our route is not free.
        self.stale |= counters == Reading::Absent && self.unit.take().is_some();
        self.unit = inside.unit.or(self.unit);
        self.model = self
            .settings
            .model
            .clone()
            .or(inside.model)
            .or(self.model.take());
        let mut sleep = inside.sleep;
        if let Some(running) = inside.ollama {
            sleep = Some(self.follow_ollama(running));
        }
        let route = if inside.loading {
            Route::NotReady("the model is loading".into())
        } else {
            route
        };
        let wakes = matches!(engine, Engine::Ollama | Engine::LlamaCpp);
        if self
            .is_sglang_paused(&route, inside.has_failed, deadline)
            .await
        {
            sleep = Some(Sleep::OnPurpose);
        }
        Observation {
            sleep,
            wakes,
            idle_timer: inside.idle_timer,
            ..Observation::of(route, counters)
        }
    }

    async fn free_route(&self, engine: Engine, deadline: Instant) -> Route {
        let (routes, missing) = (engine.free_routes(), &self.missing.free_routes);
        loop {
            let route = routes[missing.get()];
            match self.get(route, deadline).await {
                Ok(reply) if reply.status == 404 && missing.get() + 1 < routes.len() => {
                    missing.set(missing.get() + 1)
                }
                result => {
                    let unavailable = result.as_ref().is_ok_and(|reply| reply.status == 503);
                    self.says_dead
                        .set(engine == Engine::Vllm && route == "/health" && unavailable);
                    return read_route(route, &result);
                }
            }
        }
    }
}
