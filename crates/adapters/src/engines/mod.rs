//! LLM servers. Only `client` does I/O; the other modules read replies and write requests.

mod client;
pub mod counters;
pub mod identify;
mod key;
pub mod metrics;
pub mod models;
pub mod reply;
pub mod request;
mod slots;

pub use client::{EngineClient, EngineOptions, Metrics};
pub use key::ApiKey;

use strum::{EnumString, IntoStaticStr, VariantArray};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Engine {
    Vllm,
    Sglang,
    #[strum(serialize = "llama.cpp")]
    LlamaCpp,
    Tgi,
    Ollama,
    Triton,
    Nim,
    #[strum(serialize = "litellm")]
    LiteLlm,
    /// Any other server with OpenAI's routes.
    #[strum(serialize = "openai")]
    OpenAi,
}

/// Free on every engine, which `/health` is not.
const MODELS: &str = "/v1/models";

impl Engine {
    /// Routes that touch no GPU and wake no model. The first that exists is used.
    fn free_routes(self) -> &'static [&'static str] {
        match self {
            Self::Vllm => &["/health", "/v1/health/ready", MODELS],
            // Its /health generates a token.
            Self::Sglang => &["/ready", MODELS],
            Self::LlamaCpp => &["/health", MODELS],
            // Its /health, /ping and / allocate on the GPU, and generate after a failure.
            Self::Tgi => &["/info", MODELS],
            Self::Ollama => &["/api/version", MODELS],
            Self::Triton => &["/v2/health/ready", "/health/ready", MODELS],
            Self::Nim => &["/v1/health/ready", MODELS],
            // Its /health sends a completion upstream.
            Self::LiteLlm => &["/health/liveliness", MODELS],
            Self::OpenAi => &[MODELS],
        }
    }

    fn metrics_routes(self) -> &'static [&'static str] {
        match self {
            // A NIM can pass for the vLLM that it wraps.
            Self::Vllm => &["/metrics", "/v1/metrics"],
            Self::Nim => &["/v1/metrics", "/metrics"],
            Self::Sglang | Self::LlamaCpp | Self::Tgi | Self::Triton => &["/metrics"],
            Self::Ollama | Self::LiteLlm | Self::OpenAi => &[],
        }
    }
}
