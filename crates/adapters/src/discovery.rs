//! Finds LLM servers, GPU exporters and Prometheus on this machine's loopback. It sends only GET requests.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use crate::engines::Engine;
use crate::engines::identify::{SIGNS, engine_of};
use crate::engines::reply::{complaint, says_loading};
use crate::http::{Address, Call, Client, Reply, Trust};

/// Of TGI, LiteLLM, AMD's exporter, vLLM and its neighbours, llama.cpp, VictoriaMetrics, Prometheus, dcgm-exporter,
/// nvidia_gpu_exporter, Ollama and SGLang.
const USUAL_PORTS: [u16; 16] = [
    3000, 4000, 5000, 8000, 8001, 8002, 8003, 8080, 8081, 8428, 9090, 9400, 9835, 11434, 30000,
    30001,
];
const TIME_LIMIT: Duration = Duration::from_secs(3);
/// A series of dcgm-exporter, nvidia_gpu_exporter and AMD's exporter.
const GPU_SERIES: [&str; 4] = ["DCGM_FI_DEV_", "nvidia_smi_", "gpu_power_usage", "amd_gpu_"];

#[derive(Debug, PartialEq)]
pub enum Service {
    Server(Engine),
    /// It wants a key, so it may be an LLM server or anything else.
    Locked,
    Exporter,
    Prometheus,
}

/// The usual ports, and those of the engines that run here. Other ports are left alone: a stray request can break a
/// listener that speaks no HTTP, such as NCCL's.
pub async fn likely_ports() -> BTreeSet<u16> {
    USUAL_PORTS
        .into_iter()
        .chain(crate::processes::engine_ports().await)
        .collect()
}

pub fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

async fn get(client: &Client, path: &str) -> Option<Reply> {
    let call = Call {
        path,
        json: None,
        authorization: None,
        deadline: Instant::now() + TIME_LIMIT,
    };
    client.fetch(call).await.ok()
}

/// An engine is known before `/metrics` is asked for, since that wakes a llama.cpp that sleeps.
pub async fn identify(port: u16) -> Option<Service> {
    let client = Client::new(
        Address::of_server(&url(port)).ok()?,
        &mut Trust::default(),
        None,
    )
    .ok()?;
    let listing = get(&client, "/v1/models").await?;
    if let Some(engine) = engine_of(&listing) {
        return Some(Service::Server(engine));
    }
    for sign in SIGNS {
        if get(&client, sign.route)
            .await
            .is_some_and(|reply| reply.is_ok() && (sign.shows)(&reply.json()))
        {
            return Some(Service::Server(sign.engine));
        }
    }
    let is_loading = listing.status == 503 && says_loading(&complaint(&listing));
    if is_loading || listing.is_ok() && listing.json()["data"].is_array() {
        return Some(Service::Server(Engine::OpenAi));
    }
    if get(&client, "/api/v1/query?query=1")
        .await
        .is_some_and(|reply| reply.json()["data"]["resultType"].is_string())
    {
        return Some(Service::Prometheus);
    }
    let page = get(&client, "/metrics")
        .await
        .map(|reply| String::from_utf8_lossy(&reply.body).into_owned())
        .unwrap_or_default();
    let has = |series: &str| page.lines().any(|line| line.starts_with(series));
    match listing.status {
        401 | 403 if has("vllm:") => Some(Service::Server(Engine::Vllm)),
        401 | 403 if has("sglang:") => Some(Service::Server(Engine::Sglang)),
        401 | 403 => Some(Service::Locked),
        _ => GPU_SERIES.into_iter().any(has).then_some(Service::Exporter),
    }
}
