//! Tells engines apart, and reads the free route.

use serde_json::Value;
use wattchdog_control::evidence::Route;

use super::reply::{complaint, says_loading};
use super::{Engine, MODELS};
use crate::http::{Failure, Reply};

/// What the reply to `/v1/models` gives away, even if it is an error.
pub fn engine_of(listing: &Reply) -> Option<Engine> {
    if listing
        .headers
        .keys()
        .any(|name| name.as_str().starts_with("x-litellm-"))
    {
        return Some(Engine::LiteLlm);
    }
    if listing.header("server") == Some("llama.cpp") {
        return Some(Engine::LlamaCpp);
    }
    match listing.json()["data"][0]["owned_by"].as_str()? {
        "vllm" => Some(Engine::Vllm),
        "sglang" => Some(Engine::Sglang),
        "llamacpp" => Some(Engine::LlamaCpp),
        "Triton Inference Server" => Some(Engine::Triton),
        _ => None,
    }
}

/// A free route that only one engine has, and how to know its reply from a catch-all's.
pub struct Sign {
    pub engine: Engine,
    pub route: &'static str,
    pub shows: fn(&Value) -> bool,
}

/// For the engines that `/v1/models` does not give away.
pub const SIGNS: &[Sign] = &[
    Sign {
        engine: Engine::Ollama,
        route: "/api/version",
        shows: |reply| reply["version"].is_string(),
    },
    Sign {
        engine: Engine::Tgi,
        route: "/info",
        shows: |reply| reply["model_id"].is_string(),
    },
    Sign {
        engine: Engine::LiteLlm,
        route: "/health/liveliness",
        shows: |reply| reply == "I'm alive!",
    },
    Sign {
        engine: Engine::Nim,
        route: "/v1/version",
        shows: |reply| reply["release"].is_string(),
    },
    Sign {
        engine: Engine::Triton,
        route: "/v2",
        shows: |reply| reply["name"] == "triton",
    },
];

pub fn read_route(route: &str, result: &Result<Reply, Failure>) -> Route {
    let reply = match result {
        Ok(reply) => reply,
        Err(failure @ Failure::Refused) => return Route::Refused(failure.to_string()),
        Err(failure @ (Failure::Lost(_) | Failure::ConnectTimeout)) => {
            return Route::NoServer(format!("{route}: {failure}"));
        }
        Err(failure) => return Route::Failed(format!("{route}: {failure}")),
    };
    let readiness = route != MODELS && route.ends_with("/ready");
    let triton = matches!(route, "/v2/health/ready" | "/health/ready");
    let detail = || format!("{route}: {}", complaint(reply));
    match reply.status {
        400 if triton => Route::NotReady(detail()),
        503 if route == "/ready" => Route::NotReadyOrUnhealthy(detail()),
        503 if readiness || says_loading(&complaint(reply)) => Route::NotReady(detail()),
        502 => Route::NoServer(detail()),
        500.. if reply.status != 501 => Route::Failed(detail()),
        // Something is there. If it dislikes our key or path, the probe will say so.
        _ => Route::Answers,
    }
}
