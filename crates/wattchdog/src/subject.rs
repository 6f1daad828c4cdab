//! Turns settings as written into a subject: [`validate`] reads no file, and [`SubjectPlan::build`] does.

use std::path::{Path, PathBuf};
use std::time::Duration;

use strum::VariantArray;
use wattchdog_adapters::engines::request::{DEFAULT_MAX_TOKENS, Kind, Recipe};
use wattchdog_adapters::engines::{ApiKey, Engine, EngineClient, EngineOptions, Metrics};
use wattchdog_adapters::http::{Address, Client, Trust};
use wattchdog_adapters::{LocalServer, PROCESSES_TIMEOUT, Place, Restorer, Watched, files};
use wattchdog_control::sentinel::{Mode, Policy, WattBudget};
use wattchdog_energy::units::Watts;
use wattchdog_runtime::Subject;
use wattchdog_runtime::store::Claim;

use crate::settings::{ProbeSettings, WatchSettings};
use wattchdog_app::values::{Invalid, Parsed, Time, TimeOrOff, blame, require};

const DEFAULT_KEY_VARIABLE: &str = "WATTCHDOG_API_KEY";
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);
const CHECK_TIMEOUT: Duration = Duration::from_secs(5);
const DETECT_WITHIN: Duration = Duration::from_secs(3600);
const SHORTEST: Duration = Duration::from_millis(10);
const BODY_LIMIT: u64 = 1 << 20;

type Result<T> = std::result::Result<T, Invalid>;

fn invalid<T>(key: &'static str, why: impl Into<String>) -> Result<T> {
    Err(Invalid::new(key, why))
}

pub struct SubjectPlan {
    pub name: String,
    watch: WatchSettings,
    policy: Policy,
    engine: EnginePlan,
}

struct EnginePlan {
    address: Address,
    key: KeySource,
    ca_file: Option<PathBuf>,
    metrics: MetricsPlan,
    engine: Option<Engine>,
    sleeps: bool,
    check_timeout: Duration,
    probe_timeout: Duration,
    model: Option<String>,
    recipe: Recipe,
    /// It has the recipe's body.
    body_file: Option<PathBuf>,
}

enum KeySource {
    /// The URL has a password.
    None,
    /// The usual variable, if that is set.
    Default,
    Variable(String),
    File(PathBuf),
}

enum MetricsPlan {
    Usual,
    Off,
    At(Box<Address>),
}

/// Relative paths start from `base`.
pub fn validate(probe: ProbeSettings, watch: WatchSettings, base: &Path) -> Result<SubjectPlan> {
    let engine = engine_plan(probe, base)?;
    let policy = policy(&watch, &engine)?;
    if watch.rdma_device.is_some() && watch.rdma_queue_pairs.is_none() {
        return invalid(
            "rdma_device",
            "this needs rdma_queue_pairs too: the number of queue pairs to expect",
        );
    }
    text("check_command", watch.check_command.clone())?;
    text("starting_command", watch.starting_command.clone())?;
    text("restore", watch.restore.clone())?;
    let name = watch
        .name
        .clone()
        .map_or_else(|| engine.address.host_and_port(), |name| name.0);
    Ok(SubjectPlan {
        name,
        watch,
        policy,
        engine,
    })
}

impl SubjectPlan {
    pub fn build(self, trust: &mut Trust) -> Result<Subject<Watched>> {
        let Self {
            name,
            watch,
            policy,
            engine,
        } = self;
        let engine = engine.build(trust)?;
        let address = &engine.server.address;
        let shown_url = address.to_string();
        let url = address.in_full().to_owned();
        let place = match watch.selector {
            Some(_) => Place::Pod,
            None => LocalServer::at(address).map_or(Place::Elsewhere, Place::ThisHost),
        };
        Ok(Subject {
            claim: Claim {
                name: name.clone(),
                workload: None,
                node: watch.node.map(|name| name.0),
                gate: watch.gate.map(|name| name.0),
                url: shown_url,
                recipe: engine.digest(),
                may_restore: policy.mode == Mode::Restore,
            },
            policy,
            stamp: watch.stamp,
            call_limit: 2 * engine.probe_timeout + 4 * engine.check_timeout + PROCESSES_TIMEOUT,
            server: Watched {
                name,
                url,
                check_timeout: engine.check_timeout,
                check_command: watch.check_command,
                starting_command: watch.starting_command,
                place,
                rdma: watch.rdma_queue_pairs.map(|_| watch.rdma_device),
                restorer: watch.restore.map(Restorer::Command),
                pod: Default::default(),
                engine: EngineClient::new(engine),
            },
        })
    }
}

impl EnginePlan {
    fn build(mut self, trust: &mut Trust) -> Result<EngineOptions> {
        let from_env = |variable: &str| ApiKey::from_env(variable).map_err(blame("api_key_env"));
        let has_default_key =
            std::env::var_os(DEFAULT_KEY_VARIABLE).is_some_and(|key| !key.is_empty());
        let key = match self.key {
            KeySource::Default if has_default_key => Some(from_env(DEFAULT_KEY_VARIABLE)?),
            KeySource::Default | KeySource::None => None,
            KeySource::Variable(variable) => Some(from_env(&variable)?),
            KeySource::File(file) => Some(ApiKey::from_file(file).map_err(blame("api_key_file"))?),
        };
        if let Some(file) = &self.body_file {
            let json = files::read_text(file, BODY_LIMIT).map_err(blame("request_body"))?;
            self.recipe.body = Some(json_body(&json, file.display())?);
        }
        let mut client = |address| {
            Client::new(address, trust, self.ca_file.as_deref()).map_err(blame("ca_file"))
        };
        let metrics = match self.metrics {
            MetricsPlan::Usual => Metrics::Usual,
            MetricsPlan::Off => Metrics::Off,
            MetricsPlan::At(address) => Metrics::At(Box::new(client(*address)?)),
        };
        Ok(EngineOptions {
            server: client(self.address)?.into(),
            engine: self.engine,
            key,
            metrics,
            sleeps: self.sleeps,
            check_timeout: self.check_timeout,
            probe_timeout: self.probe_timeout,
            model: self.model,
            recipe: self.recipe,
        })
    }
}

fn watt_budget(watch: &WatchSettings, probe_timeout: Duration) -> Result<Option<WattBudget>> {
    let (joules, within) = (
        watch.probe_energy.map(|energy| energy.0.0),
        positive("detect_within", watch.detect_within)?,
    );
    let Some(Parsed(Watts(watts))) = watch.budget else {
        require("probe_energy", joules.is_none(), "this needs a budget")?;
        return require("detect_within", within.is_none(), "this needs a budget").map(|()| None);
    };
    require("budget", watts > 0.0, "this must be more than zero")?;
    let why = "this needs the energy of one probe: set probe_energy, or set cards and add a [power] table to measure it";
    require(
        "budget",
        joules.is_some() || watch.meter_window.is_some(),
        why,
    )?;
    Ok(Some(WattBudget {
        watts,
        detect_within: within.unwrap_or(DETECT_WITHIN),
        probe_timeout,
        joules,
    }))
}

fn policy(watch: &WatchSettings, engine: &EnginePlan) -> Result<Policy> {
    let usual = Policy::default();
    let tick = positive("tick", watch.tick)?;
    let probe_every = positive("probe_every", watch.probe_every)?
        .unwrap_or(usual.probe_every.max(tick.unwrap_or_default()));
    if tick.is_some_and(|tick| tick > probe_every) {
        return invalid(
            "probe_every",
            "this is shorter than the tick, and probes are sent only at ticks; raise it or lower the tick",
        );
    }
    Ok(Policy {
        tick: tick.unwrap_or(usual.tick.min(probe_every)),
        probe_every,
        failures: some("failures", watch.failures)?.unwrap_or(usual.failures),
        timeouts: some("timeouts", watch.timeouts)?.unwrap_or(usual.timeouts),
        grace: watch.grace.map_or(usual.grace, |time| time.0),
        load_limit: watch.load_timeout.map_or(usual.load_limit, |time| time.0),
        wake_every: match watch.wake_every {
            Some(Parsed(TimeOrOff(time))) => positive("wake_every", time)?,
            None => usual.wake_every,
        },
        expects_text: engine.recipe.expect.is_some(),
        watt_budget: watt_budget(watch, engine.probe_timeout)?,
        meter_window: watch.meter_window,
        queue_pairs: watch.rdma_queue_pairs,
        mode: if watch.restore.is_some() || watch.delete_pods {
            Mode::Restore
        } else {
            Mode::Observe
        },
        budget: some("restores_per_hour", watch.restores_per_hour)?.unwrap_or(usual.budget),
        restore_timeout: positive("restore_timeout", watch.restore_timeout)?
            .unwrap_or(usual.restore_timeout),
    })
}

fn engine_plan(probe: ProbeSettings, base: &Path) -> Result<EnginePlan> {
    let address = Address::of_server(&probe.url).map_err(blame("url"))?;
    let key = key_source(&probe, &address, base)?;
    let metrics = match probe.metrics_url.as_deref() {
        None => MetricsPlan::Usual,
        Some(off) if off.eq_ignore_ascii_case("off") => MetricsPlan::Off,
        Some(url) if !url.contains("://") => {
            return invalid(
                "metrics_url",
                "this must be a whole URL, like http://host:8000/metrics, or \"off\"",
            );
        }
        Some(url) => MetricsPlan::At(Box::new(
            Address::of_page(url).map_err(blame("metrics_url"))?,
        )),
    };
    let probe_timeout = positive("probe_timeout", probe.probe_timeout)?.unwrap_or(PROBE_TIMEOUT);
    let check_timeout = positive("check_timeout", probe.check_timeout)?;
    let body_file = probe
        .request_body
        .as_deref()
        .and_then(|body| body.strip_prefix('@'));
    Ok(EnginePlan {
        address,
        key,
        metrics,
        probe_timeout,
        ca_file: probe.ca_file.as_ref().map(|file| base.join(file)),
        engine: choice(
            "engine",
            probe.engine.as_deref(),
            Engine::VARIANTS,
            Engine::into_str,
        )?,
        sleeps: probe.sleeps,
        check_timeout: check_timeout.unwrap_or(CHECK_TIMEOUT.min(probe_timeout)),
        model: text("model", probe.model.clone())?,
        body_file: body_file.map(|file| base.join(file)),
        recipe: recipe(probe)?,
    })
}

fn key_source(probe: &ProbeSettings, address: &Address, base: &Path) -> Result<KeySource> {
    match (&probe.api_key_env, &probe.api_key_file) {
        (Some(_), Some(_)) => invalid(
            "api_key_file",
            "give the key in a variable or in a file, not both",
        ),
        (None, None) if address.has_credentials() => Ok(KeySource::None),
        _ if address.has_credentials() => {
            invalid("url", "give a password in the URL or an API key, not both")
        }
        (Some(variable), None) => Ok(KeySource::Variable(variable.clone())),
        (None, Some(file)) => Ok(KeySource::File(base.join(file))),
        (None, None) => Ok(KeySource::Default),
    }
}

fn recipe(probe: ProbeSettings) -> Result<Recipe> {
    let counting = probe.expect.is_some() && probe.prompt.is_none() && probe.request_body.is_none();
    let usual = if counting {
        Kind::Completion
    } else {
        Kind::Chat
    };
    let kind = choice(
        "request",
        probe.request.as_deref(),
        Kind::VARIANTS,
        Kind::into_str,
    )?
    .unwrap_or(usual);
    if kind == Kind::Embedding && probe.expect.is_some() {
        return invalid(
            "expect",
            "this cannot be used with an embedding request, whose reply has no text",
        );
    }
    if probe.request_body.is_some() && (probe.prompt.is_some() || probe.max_tokens.is_some()) {
        return invalid(
            "request_body",
            "a custom body has its own prompt and token limit; leave out prompt and max_tokens",
        );
    }
    let is_path = |path: &str| {
        path.starts_with('/')
            && path
                .bytes()
                .all(|byte| byte.is_ascii_graphic() && !b"<>#`".contains(&byte))
    };
    if probe
        .request_path
        .as_deref()
        .is_some_and(|path| !is_path(path))
    {
        return invalid(
            "request_path",
            "this must be a path like /v2/models/ensemble/generate, percent-encoded where needed",
        );
    }
    Ok(Recipe {
        kind,
        prompt: text("prompt", probe.prompt)?,
        max_tokens: some("max_tokens", probe.max_tokens)?.unwrap_or(DEFAULT_MAX_TOKENS),
        expect: text("expect", probe.expect)?,
        path: probe.request_path,
        body: probe
            .request_body
            .filter(|body| !body.starts_with('@'))
            .map(|body| json_body(&body, "this"))
            .transpose()?,
    })
}

fn json_body(json: &str, source: impl std::fmt::Display) -> Result<serde_json::Value> {
    serde_json::from_str(json)
        .or_else(|error| invalid("request_body", format!("{source} is not JSON: {error}")))
}

/// Letter case and punctuation do not matter: `vLLM`, `llamacpp`.
fn choice<T: Copy>(
    key: &'static str,
    given: Option<&str>,
    all: &[T],
    name: fn(&T) -> &'static str,
) -> Result<Option<T>> {
    let plain = |text: &str| text.to_lowercase().replace(['.', '-', '_', ' '], "");
    let Some(given) = given else { return Ok(None) };
    match all
        .iter()
        .find(|option| plain(name(option)) == plain(given))
    {
        Some(&option) => Ok(Some(option)),
        None => invalid(
            key,
            format!(
                "{given:?} is not one of {}",
                all.iter().map(name).collect::<Vec<_>>().join(", ")
            ),
        ),
    }
}

fn positive(key: &'static str, time: Option<Time>) -> Result<Option<Duration>> {
    match time {
        Some(Time(time)) if time < SHORTEST => invalid(key, "this must be at least 10ms"),
        _ => Ok(time.map(|time| time.0)),
    }
}

fn some(key: &'static str, count: Option<u32>) -> Result<Option<u32>> {
    if count == Some(0) {
        invalid(key, "this must be at least 1")
    } else {
        Ok(count)
    }
}

/// An empty value is most often a shell variable that was not set.
fn text(key: &'static str, text: Option<String>) -> Result<Option<String>> {
    match text {
        Some(text) if text.trim().is_empty() => invalid(key, "this is empty"),
        Some(text) if text.contains('\0') => invalid(key, "this has a NUL character"),
        text => Ok(text),
    }
}
