//! The routes that agents call.

mod auth;
mod dispatcher;
mod heartbeats;
mod write_batcher;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, Path, State};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use wattchdog_adapters::agent::{
    Answered, Calls, IDENTITY_LIMIT, LONGEST_WAIT, MOST_SIGNS, OUTPUT_LIMIT, ReportMessage,
    ReportReply, VERSION, route,
};
use wattchdog_adapters::kubernetes::is_name;
use wattchdog_adapters::secrets::{quote, scrub};
use wattchdog_control::agent_report::{AgentReport, KernelLog};
use wattchdog_health::Judge;
use wattchdog_runtime::vitals::Vitals;
use wattchdog_store::{Answer, SqlStore};

use crate::Listener;
use crate::error::ApiError;
use auth::Speaker;
pub use auth::{Auth, ServiceAccount};
use dispatcher::Dispatcher;
use heartbeats::Heartbeats;
use write_batcher::WriteBatcher;

const REPORT_LIMIT: usize = 256 << 10;
const BODY_TIME: Duration = Duration::from_secs(20);
/// Each may be megabytes.
const ANSWERS_AT_ONCE: usize = 32;

struct AgentApi {
    auth: Auth,
    judge: Judge,
    write_batcher: WriteBatcher,
    dispatcher: Dispatcher,
    heartbeats: Heartbeats,
    answering: Semaphore,
}

impl FromRequestParts<Arc<AgentApi>> for Speaker {
    type Rejection = ApiError;

    async fn from_request_parts(
        request: &mut Parts,
        api: &Arc<AgentApi>,
    ) -> Result<Self, ApiError> {
        let node = Path::<String>::from_request_parts(request, api)
            .await
            .ok()
            .filter(|node| is_name(node));
        let Path(node) =
            node.ok_or_else(|| ApiError::BadRequest("this is no node's name".into()))?;
        api.auth.speaker(&request.headers, node).await
    }
}

async fn read<T: DeserializeOwned>(body: Body, limit: usize) -> Result<T, ApiError> {
    let bytes = tokio::time::timeout(BODY_TIME, to_bytes(body, limit))
        .await
        .map_err(|_| {
            ApiError::BadBody(
                StatusCode::REQUEST_TIMEOUT,
                "the body did not come in time".into(),
            )
        })?
        .map_err(|_| {
            ApiError::BadBody(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the body is cut off, or over {limit} bytes"),
            )
        })?;
    serde_json::from_slice(&bytes).map_err(|error| ApiError::BadRequest(quote(&error.to_string())))
}

async fn agent_report(
    State(api): State<Arc<AgentApi>>,
    speaker: Speaker,
    body: Body,
) -> Result<Json<ReportReply>, ApiError> {
    let ReportMessage {
        boot,
        identity,
        followed_from,
        log,
        mut signs,
    } = read(body, REPORT_LIMIT).await?;
    if !(1..=64).contains(&boot.len()) || identity.len() > IDENTITY_LIMIT {
        let why =
            format!("a boot's id has 1 to 64 bytes, and an identity at most {IDENTITY_LIMIT}");
        return Err(ApiError::BadRequest(why));
    }
    let mut log = KernelLog::new(followed_from, log);
    log.drop_harmless(&api.judge);
    signs.truncate(MOST_SIGNS);
    for sign in &mut signs {
        sign.detail = quote(&sign.detail);
    }
    let Speaker { node, uid } = speaker;
    api.write_batcher
        .hear(AgentReport {
            node,
            uid,
            boot,
            identity: scrub(&identity),
            log,
            signs,
            ..AgentReport::default()
        })
        .await
        .map(Json)
}

async fn wait(
    State(api): State<Arc<AgentApi>>,
    speaker: Speaker,
    body: Body,
) -> Result<Json<Calls>, ApiError> {
    // Only once the body is read is it noticed that the agent has hung up.
    read::<Value>(body, 1024).await?;
    api.heartbeats.note(&speaker.node);
    let calls = tokio::time::timeout(LONGEST_WAIT, api.dispatcher.wait(&speaker)).await;
    Ok(Json(Calls {
        calls: calls.unwrap_or_default(),
    }))
}

async fn answer(
    State(api): State<Arc<AgentApi>>,
    speaker: Speaker,
    body: Body,
) -> Result<Json<Value>, ApiError> {
    let _turn = api.answering.acquire().await;
    // JSON's escapes make it longer than the output.
    let answered: Answered = read(body, 2 * OUTPUT_LIMIT).await?;
    let id = answered.id;
    let report = answered.into_report();
    let Speaker { node, uid } = speaker;
    api.write_batcher
        .file(Answer {
            call: id,
            node,
            uid,
            report,
        })
        .await?;
    Ok(Json(json!({})))
}

async fn unknown() -> ApiError {
    ApiError::NotFound(format!(
        "there is no such route; this service speaks version {VERSION} of the agents' protocol"
    ))
}

/// Serves the agents of the gates named `gate`, for ever.
pub async fn serve(
    listener: Listener,
    store: SqlStore,
    gate: &str,
    auth: Auth,
    judge: Judge,
    vitals: Vitals,
) -> std::io::Result<Infallible> {
    let (mailbox, (write_batcher, queue)) = (store.post(gate, false), WriteBatcher::new());
    let api = Arc::new(AgentApi {
        auth,
        judge,
        write_batcher,
        dispatcher: Dispatcher::default(),
        heartbeats: Heartbeats::default(),
        answering: Semaphore::new(ANSWERS_AT_ONCE),
    });
    let routes = Router::new()
        .merge(crate::health::routes(&vitals))
        .route(&route("{node}", "news"), post(agent_report))
        .route(&route("{node}", "wait"), post(wait))
        .route(&route("{node}", "answer"), post(answer))
        .fallback(unknown)
        .with_state(api.clone());
    tokio::select! {
        failed = listener.serve(routes) => failed,
        never = queue.work(&store, &mailbox) => Ok(never),
        never = api.heartbeats.keep_storing(&mailbox) => Ok(never),
        never = api.dispatcher.ring(&mailbox) => Ok(never),
    }
}
