//! What the reply to a probe means. `docs/engines.md` has this as a table.

use serde_json::Value;
use wattchdog_control::evidence::{Blindness, Fault, Outcome};

use super::Engine;
use super::request::{Kind, Recipe};
use crate::http::{End, Failure, REPLY_LIMIT, Reply};
use crate::secrets::quote;

/// What we know of the server that replied.
#[derive(Clone, Copy, Default)]
pub struct Judged {
    pub engine: Option<Engine>,
    /// Its free route has just said that its engine is dead.
    pub says_dead: bool,
}

impl From<Engine> for Judged {
    fn from(engine: Engine) -> Self {
        Self {
            engine: Some(engine),
            says_dead: false,
        }
    }
}

pub fn of_failure(failure: &Failure, waited: &str) -> Outcome {
    let detail = failure.to_string();
    match failure {
        Failure::Dns(_) => Outcome::Blind(Blindness::Dns, detail),
        Failure::Tls(_) => Outcome::Blind(Blindness::Certificate, detail),
        Failure::Local(_) => Outcome::Blind(Blindness::OurSide, detail),
        Failure::NotHttp => Outcome::Blind(Blindness::RequestRejected, detail),
        Failure::Refused | Failure::Lost(_) => Outcome::Failed(Fault::Connection, detail),
        Failure::ConnectTimeout => Outcome::Failed(Fault::ConnectTimeout, detail),
        Failure::Timeout => Outcome::Failed(
            Fault::Timeout,
            format!("the completion timed out after {waited}"),
        ),
    }
}

/// The outcome, and the prompt's length in tokens if the reply gave it.
pub fn judge(server: Judged, recipe: &Recipe, reply: &Reply) -> (Outcome, Option<u64>) {
    if !reply.is_ok() {
        return (of_status(server, reply.status, complaint(reply)), None);
    }
    let body = Body::read(&reply.body);
    let prompt_tokens = body.number(&["/usage/prompt_tokens", "/prompt_eval_count"]);
    (of_success(server, recipe, reply, &body), prompt_tokens)
}

fn of_status(server: Judged, status: u16, detail: String) -> Outcome {
    match status {
        401 | 403 => Outcome::Blind(Blindness::KeyRejected, detail),
        429 | 500.. if is_own_queue_full(server, &detail) => Outcome::QueueFull(detail),
        429 | 529 => Outcome::Blind(Blindness::Overloaded, detail),
        408 if server.engine == Some(Engine::LiteLlm) => {
            Outcome::Failed(Fault::GatewayTimeout, detail)
        }
        424 if server.engine == Some(Engine::Tgi) => Outcome::Failed(Fault::ServerError, detail),
        ..=499 | 501 | 505 | 511 => Outcome::Blind(Blindness::RequestRejected, detail),
        _ if says_overloaded(&detail) => Outcome::Blind(Blindness::Overloaded, detail),
        // The model did generate, and llama.cpp could not parse what `max_tokens` had cut short.
        _ if says(
            &detail,
            &[
                "failed to parse input",
                "output that does not match the expected",
            ],
        ) =>
        {
            Outcome::Blind(Blindness::RequestRejected, detail)
        }
        503 if says_loading(&detail) => Outcome::Loading(detail),
        // A bare 503 is how most servers shed load, so it takes plain words to make it a failure.
        503 if !server.says_dead && !says(&detail, DEAD_ENGINE) => {
            Outcome::Blind(Blindness::Overloaded, detail)
        }
        504 | 524 => Outcome::Failed(Fault::GatewayTimeout, detail),
        _ => Outcome::Failed(Fault::ServerError, detail),
    }
}

fn of_success(server: Judged, recipe: &Recipe, reply: &Reply, body: &Body) -> Outcome {
    let failed = |fault, detail: &str| Outcome::Failed(fault, detail.to_owned());
    if reply.body.trim_ascii_start().starts_with(b"<") {
        return Outcome::Blind(Blindness::RequestRejected, "the reply is a web page".into());
    }
    if reply.headers.contains_key("x-litellm-cache-key") {
        return Outcome::Blind(Blindness::Cached, "LiteLLM answered from its cache".into());
    }
    if let Some(error) = body.events.iter().find_map(error_in) {
        return of_error_inside(server, error);
    }
    match reply.end {
        End::Complete if body.unfinished => {
            return failed(
                Fault::Unfinished,
                "the stream ended before the completion did",
            );
        }
        End::Complete => {}
        End::Stalled => return failed(Fault::Unfinished, "the reply began and never ended"),
        End::Cut => return failed(Fault::Unfinished, "the reply was cut short"),
        End::TooLarge => {
            return failed(
                Fault::Unreadable,
                &format!("the reply is over the limit of {} MiB", REPLY_LIMIT >> 20),
            );
        }
    }
    if reply.body.trim_ascii().is_empty() {
        return failed(Fault::NoTokens, "the reply is empty");
    }
    let raw = String::from_utf8_lossy(&reply.body);
    let unreadable = || {
        failed(
            Fault::Unreadable,
            &format!(
                "the reply is not a {}: {}",
                recipe.kind.into_str(),
                quote(&raw)
            ),
        )
    };
    if recipe.kind == Kind::Embedding {
        return match body.find(&["/data/0/embedding", "/embeddings/0"]) {
            Some(Value::Array(vector))
                if !vector.is_empty() && vector.iter().all(Value::is_number) =>
            {
                Outcome::Passed { tokens: None }
            }
            Some(Value::String(encoded)) if !encoded.is_empty() => Outcome::Passed { tokens: None },
            Some(_) => failed(Fault::NoTokens, "the embedding is empty or not numbers"),
            None if recipe.body.is_some() => Outcome::Passed { tokens: None },
            None => unreadable(),
        };
    }

    let tokens = body.number(TOKEN_COUNTS);
    let text = body.text();
    match (tokens, text.as_deref()) {
        (Some(0), None | Some("")) | (None, Some("")) => {
            return failed(Fault::NoTokens, "the reply has no tokens");
        }
        // A gateway that never counts looks like this from its first reply, and must not be restored.
        (Some(0), _) => {
            return failed(Fault::Unreadable, "the reply has text and counts no tokens");
        }
        (None, None) if recipe.body.is_none() => return unreadable(),
        _ => {}
    }
    let answer = text
        .as_deref()
        .unwrap_or(if recipe.body.is_some() { &raw } else { "" });
    match &recipe.expect {
        Some(expected) if !answer.contains(expected) => failed(
            Fault::WrongAnswer,
            &format!("the answer {:?} lacks {expected:?}", quote(answer)),
        ),
        _ => Outcome::Passed { tokens },
    }
}

fn of_error_inside(server: Judged, error: &Value) -> Outcome {
    let detail = format!("an error inside a 200: {}", quote(&message_of(error)));
    let code = [&error["code"], &error["http_status_code"]]
        .into_iter()
        .find_map(|code| code.as_u64().or_else(|| code.as_str()?.parse().ok()))
        .filter(|code| (400..600).contains(code));
    let label = format!("{} {} {}", error["code"], error["type"], message_of(error));
    let by_name = [
        (
            401,
            &["api key", "authentication", "unauthorized", "permission"][..],
        ),
        (429, &["rate limit", "quota"]),
        (400, &["invalid request", "not found", "validation"]),
    ];
    let named = by_name
        .iter()
        .find(|(_, words)| says(&label, words))
        .map(|(code, _)| *code);
    match of_status(server, code.or(named).unwrap_or(500) as u16, detail) {
        Outcome::Failed(Fault::ServerError, detail) => Outcome::Failed(Fault::ErrorInReply, detail),
        other => other,
    }
}

/// `error` may be an object, a string, or absent with `"object": "error"` in its place.
fn error_in(event: &Value) -> Option<&Value> {
    match &event["error"] {
        error @ Value::Object(fields) if !fields.is_empty() => Some(error),
        error @ Value::String(text) if !text.is_empty() => Some(error),
        _ if event["object"] == "error" => Some(event),
        _ => event["choices"]
            .get(0)
            .filter(|choice| choice["finish_reason"] == "error"),
    }
}

fn message_of(error: &Value) -> String {
    error
        .as_str()
        .or(error["message"].as_str())
        .map_or_else(|| error.to_string(), str::to_owned)
}

/// The status and the server's own words.
pub(crate) fn complaint(reply: &Reply) -> String {
    let json: Value = serde_json::from_slice(&reply.body).unwrap_or_default();
    let words = match error_in(&json) {
        Some(error) => message_of(error),
        None if (300..400).contains(&reply.status) => {
            "a redirect, which is not followed".to_owned()
        }
        None => String::from_utf8_lossy(&reply.body).into_owned(),
    };
    format!("HTTP {} {}", reply.status, quote(&words))
        .trim_end()
        .to_owned()
}

fn says(detail: &str, phrases: &[&str]) -> bool {
    let detail = detail.to_lowercase();
    let words = format!(
        " {} ",
        detail
            .split(|c: char| !c.is_alphanumeric())
            .collect::<Vec<_>>()
            .join(" ")
    );
    phrases
        .iter()
        .any(|phrase| words.contains(&format!(" {phrase} ")))
}

pub(crate) fn says_loading(detail: &str) -> bool {
    says(
        detail,
        &[
            "loading",
            "starting",
            "initializing",
            "warming up",
            "currently scaling",
        ],
    ) && !says(detail, &["error loading", "failed"])
}

/// vLLM's own words for an engine that takes no more requests.
pub(super) fn admits_death(server: Judged, outcome: &Outcome) -> bool {
    let Outcome::Failed(Fault::ServerError, detail) = outcome else {
        return false;
    };
    server.says_dead || says(detail, &["engine has faulted"])
}

/// In an engine's own words for it, which a rate limit before the engine does not use.
fn is_own_queue_full(server: Judged, detail: &str) -> bool {
    let phrases: &[&str] = match server.engine {
        Some(Engine::Vllm | Engine::Nim) => &["currently busy", "prefill token backlog limit"],
        Some(Engine::Sglang) => &["request queue is full"],
        Some(Engine::Tgi) => &["model is overloaded"],
        _ => &[],
    };
    says(detail, phrases)
}

fn says_overloaded(detail: &str) -> bool {
    let full = [
        "queue is full",
        "queue full",
        "context size has been exceeded",
    ];
    says(
        detail,
        &[
            "overloaded",
            "server busy",
            "too many requests",
            "rate limit",
        ],
    ) || says(detail, &full)
}

const DEAD_ENGINE: &[&str] = &[
    "dead",
    "engine has faulted",
    "no healthy upstream",
    "upstream connect error",
    "cuda error",
];

const TOKEN_COUNTS: &[&str] = &[
    "/usage/completion_tokens",
    "/usage/output_tokens",
    "/eval_count",
    "/tokens_predicted",
];

/// Where engines put generated text. A reasoning model may leave `content` empty.
const TEXTS: &[&str] = &[
    "/choices/0/message/reasoning_content",
    "/choices/0/message/reasoning",
    "/choices/0/message/content",
    "/choices/0/delta/reasoning_content",
    "/choices/0/delta/content",
    "/choices/0/text",
    "/thinking",
    "/response",
    "/message/content",
    "/content",
    "/generated_text",
    "/text_output",
];

/// One JSON value, or the events of a stream: some servers stream whatever they are asked.
struct Body {
    events: Vec<Value>,
    unfinished: bool,
}

impl Body {
    fn read(bytes: &[u8]) -> Self {
        if let Ok(whole) = serde_json::from_slice(bytes) {
            return Self {
                events: vec![whole],
                unfinished: false,
            };
        }
        let text = String::from_utf8_lossy(bytes);
        let (mut events, mut streamed, mut ended) = (Vec::new(), false, false);
        for line in text.lines() {
            let data = line
                .strip_prefix("data:")
                .inspect(|_| streamed = true)
                .unwrap_or(line)
                .trim();
            ended |= data == "[DONE]";
            events.extend(
                serde_json::from_str::<Value>(data)
                    .ok()
                    .filter(Value::is_object),
            );
        }
        let chunked = events.iter().any(|event| event["choices"].is_array());
        ended |= events
            .iter()
            .any(|event| event["choices"][0]["finish_reason"].is_string());
        Self {
            events,
            unfinished: streamed && chunked && !ended,
        }
    }

    /// The last that any event has.
    fn find(&self, pointers: &[&str]) -> Option<&Value> {
        self.events
            .iter()
            .rev()
            .find_map(|event| pointers.iter().find_map(|pointer| event.pointer(pointer)))
    }

    fn number(&self, pointers: &[&str]) -> Option<u64> {
        self.find(pointers)?.as_u64()
    }

    /// `None` if nothing here looks like a completion.
    fn text(&self) -> Option<String> {
        let parts: Vec<&str> = self
            .events
            .iter()
            .flat_map(|event| {
                TEXTS
                    .iter()
                    .filter_map(|pointer| event.pointer(pointer)?.as_str())
            })
            .collect();
        (!parts.is_empty() || self.find(&["/choices"]).is_some()).then(|| parts.concat())
    }
}

#[cfg(test)]
mod tests;
