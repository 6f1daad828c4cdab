//! Writes the cheapest request that still runs the model.

use serde_json::{Value, json};
use strum::{IntoStaticStr, VariantArray};

use super::Engine;
use super::models::Loaded;

/// One token would exercise only the prefill.
pub const DEFAULT_MAX_TOKENS: u32 = 4;
/// What a custom body that names no limit is taken to generate.
const ASSUMED_CUSTOM_TOKENS: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Kind {
    Chat,
    /// No chat template, so a model simply continues the prompt.
    Completion,
    Embedding,
}

/// The settings that shape a probe.
#[derive(Clone, Debug, PartialEq)]
pub struct Recipe {
    pub kind: Kind,
    pub prompt: Option<String>,
    pub max_tokens: u32,
    pub expect: Option<String>,
    pub path: Option<String>,
    /// The user's own JSON. `{{model}}` and `{{nonce}}` are filled in within its strings.
    pub body: Option<Value>,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            kind: Kind::Chat,
            prompt: None,
            max_tokens: DEFAULT_MAX_TOKENS,
            expect: None,
            path: None,
            body: None,
        }
    }
}

pub struct Target<'a> {
    pub engine: Option<Engine>,
    pub model: Option<&'a str>,
    /// On Ollama: the model as it is loaded, and the `keep_alive` to send.
    pub loaded: Option<(&'a Loaded, Option<i64>)>,
}

/// Letters only: a digit could disturb the counting prompt, or pass for its answer.
pub fn nonce() -> String {
    (0..6).map(|_| fastrand::lowercase()).collect()
}

impl Recipe {
    /// The path and the body.
    pub fn write(&self, target: &Target, nonce: &str) -> (&str, Value) {
        let ollama =
            target.engine == Some(Engine::Ollama) && self.body.is_none() && self.path.is_none();
        let path = self.path.as_deref().unwrap_or(match (self.kind, ollama) {
            (Kind::Embedding, true) => "/api/embed",
            (_, true) => "/api/generate",
            (Kind::Chat, _) => "/v1/chat/completions",
            (Kind::Completion, _) => "/v1/completions",
            (Kind::Embedding, _) => "/v1/embeddings",
        });
        let mut body = match &self.body {
            Some(body) => fill(body.clone(), target.model.unwrap_or_default(), nonce),
            None => self.usual_body(target.model, ollama, nonce),
        };
        protect(&mut body, target, path);
        (path, body)
    }

    fn usual_body(&self, model: Option<&str>, ollama: bool, nonce: &str) -> Value {
        let usual = if self.kind == Kind::Completion {
            "1, 2, 3, 4,"
        } else {
            "Say hello."
        };
        // The nonce goes first, where it also defeats a prefix cache.
        let prompt = format!("[{nonce}]\n{}", self.prompt.as_deref().unwrap_or(usual));
        let mut body = if ollama {
            self.for_ollama(prompt)
        } else {
            self.for_openai(prompt)
        };
        if let Some(model) = model {
            body["model"] = model.into();
        }
        body
    }

    fn for_openai(&self, prompt: String) -> Value {
        let mut body = json!({ "max_tokens": self.max_tokens, "temperature": 0, "stream": false });
        match self.kind {
            Kind::Chat => body["messages"] = json!([{ "role": "user", "content": prompt }]),
            Kind::Completion => body["prompt"] = prompt.into(),
            Kind::Embedding => body = json!({ "input": prompt }),
        }
        body
    }

    /// Its OpenAI routes cannot name a context length, and always apply the chat template.
    fn for_ollama(&self, prompt: String) -> Value {
        let options = json!({ "num_predict": self.max_tokens, "temperature": 0 });
        match self.kind {
            Kind::Embedding => json!({ "input": prompt }),
            kind => {
                json!({ "prompt": prompt, "raw": kind == Kind::Completion, "stream": false, "options": options })
            }
        }
    }

    /// The most that this request can generate.
    pub fn most_output_tokens(&self) -> u64 {
        match &self.body {
            _ if self.kind == Kind::Embedding => 0,
            Some(body) => token_limit(body).unwrap_or(ASSUMED_CUSTOM_TOKENS),
            None => self.max_tokens.into(),
        }
    }
}

/// Adds what keeps a probe honest and harmless, unless the user's own body has settled it.
fn protect(body: &mut Value, target: &Target, path: &str) {
    let Some(body) = body.as_object_mut() else {
        return;
    };
    if target.engine == Some(Engine::LiteLlm) {
        // Its cache, retries and fallbacks can each hide a dead engine.
        body.entry("cache")
            .or_insert(json!({ "no-cache": true, "no-store": true }));
        body.entry("num_retries").or_insert(0.into());
        body.entry("disable_fallbacks").or_insert(true.into());
    }
    let Some((loaded, keep_alive)) = target.loaded.filter(|_| path.starts_with("/api/")) else {
        return;
    };
    if let Some(seconds) = keep_alive {
        body.entry("keep_alive").or_insert(seconds.into());
    }
    if let Some(length) = loaded.context_length
        && let Some(options) = body.entry("options").or_insert(json!({})).as_object_mut()
    {
        options.entry("num_ctx").or_insert(length.into());
    }
}

fn token_limit(body: &Value) -> Option<u64> {
    let names = [
        "max_tokens",
        "max_completion_tokens",
        "max_output_tokens",
        "max_new_tokens",
        "n_predict",
        "num_predict",
    ];
    names
        .iter()
        .find_map(|name| body[name].as_u64())
        .or_else(|| body.as_object()?.values().find_map(token_limit))
}

/// Fills values and not source text, so a model's name cannot break out of its string.
fn fill(body: Value, model: &str, nonce: &str) -> Value {
    match body {
        Value::String(text) => text
            .replace("{{nonce}}", nonce)
            .replace("{{model}}", model)
            .into(),
        Value::Array(items) => items
            .into_iter()
            .map(|item| fill(item, model, nonce))
            .collect(),
        Value::Object(fields) => Value::Object(
            fields
                .into_iter()
                .map(|(key, value)| (key, fill(value, model, nonce)))
                .collect(),
        ),
        other => other,
    }
}
