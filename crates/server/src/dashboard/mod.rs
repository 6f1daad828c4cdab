//! The pages, the API and the metrics.

mod guard;
mod metrics;
mod openapi;
mod orders;
mod views;

use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router, middleware};
use serde::Serialize;
use serde::de::DeserializeOwned;
use wattchdog_adapters::host;
use wattchdog_control::orders::DEFAULT_LONGEST_STAND_DOWN;
use wattchdog_energy::money::Price;
use wattchdog_report::dashboard::{self, SCRIPT};
use wattchdog_runtime::alerts::{Alert, Severity, WATCHER_DIED};
use wattchdog_runtime::vitals::Vitals;
use wattchdog_store::SqlStore;

use crate::Listener;
use crate::error::ApiError;
pub use guard::Token;
pub(crate) use guard::bearer;

const BODY_LIMIT: usize = 16 << 10;

/// What a reload can change.
#[derive(Clone)]
pub struct DashboardOptions {
    pub token: Option<Token>,
    /// For the demo, whose token is made up: only orders need it.
    pub is_open_to_read: bool,
    pub max_disarm: Duration,
    /// For the ledger's savings: how long a node's tests take, and what it costs.
    pub test_time: Duration,
    pub price_per_hour: Option<Price>,
}

impl Default for DashboardOptions {
    fn default() -> Self {
        let test_time = Duration::from_secs(15 * 60);
        Self {
            token: None,
            is_open_to_read: false,
            max_disarm: DEFAULT_LONGEST_STAND_DOWN,
            test_time,
            price_per_hour: None,
        }
    }
}

struct Site {
    store: SqlStore,
    settings: Arc<RwLock<DashboardOptions>>,
    is_loopback: bool,
    vitals: Vitals,
}

type Shared = Arc<Site>;

impl Site {
    fn settings(&self) -> DashboardOptions {
        self.settings
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// The store's, or this process's own while the store cannot keep them. The critical ones first.
    async fn alerts(&self) -> Result<Vec<Alert>, ApiError> {
        let mut alerts = match self.vitals.alerts_from_memory() {
            Some(alerts) => alerts,
            None => self.store.alerts().await?,
        };
        // The loop that would raise this may be the one that is stuck.
        if let Some((_, time)) = self.vitals.stuck_loop()
            && alerts.iter().all(|alert| alert.name != WATCHER_DIED)
        {
            let summary = format!(
                "{} has a loop that is stuck. Restart it.",
                host::this_process()
            );
            let since = host::now().wall - time;
            alerts.insert(
                0,
                Alert::new(WATCHER_DIED, "", Severity::Critical, summary, since),
            );
        }
        Ok(alerts)
    }
}

fn as_page(error: ApiError) -> Response {
    (error.status(), Html(dashboard::failure(&error.message()))).into_response()
}

/// A route that reads. `view` gives the reply, and `refuse` shows why it could not.
fn read<Ask: DeserializeOwned + Send + 'static, Reply, Later>(
    view: fn(Shared, Ask) -> Later,
    show: fn(Reply) -> Response,
    refuse: fn(ApiError) -> Response,
) -> MethodRouter<Shared>
where
    Reply: 'static,
    Later: Future<Output = Result<Reply, ApiError>> + Send + 'static,
{
    get(
        move |State(site): State<Shared>, ask: Result<Query<Ask>, QueryRejection>| async move {
            match ask {
                Ok(Query(ask)) => view(site, ask).await.map_or_else(refuse, show),
                Err(error) => refuse(ApiError::BadRequest(error.body_text())),
            }
        },
    )
}

fn page<Ask: DeserializeOwned + Send + 'static, Later>(
    view: fn(Shared, Ask) -> Later,
) -> MethodRouter<Shared>
where
    Later: Future<Output = Result<String, ApiError>> + Send + 'static,
{
    read(view, |page| Html(page).into_response(), as_page)
}

fn api<Ask: DeserializeOwned + Send + 'static, Reply: Serialize + 'static, Later>(
    view: fn(Shared, Ask) -> Later,
) -> MethodRouter<Shared>
where
    Later: Future<Output = Result<Reply, ApiError>> + Send + 'static,
{
    read(
        view,
        |reply| Json(reply).into_response(),
        IntoResponse::into_response,
    )
}

pub async fn serve(
    listener: Listener,
    store: SqlStore,
    settings: Arc<RwLock<DashboardOptions>>,
    vitals: Vitals,
) -> std::io::Result<Infallible> {
    let site = Arc::new(Site {
        store,
        settings,
        is_loopback: listener.is_loopback(),
        vitals,
    });
    let file =
        |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let routes = Router::new()
        .route(
            "/",
            page(|site, ask| async { Ok(views::overview(site, ask).await?.html()) }),
        )
        .route(
            "/servers",
            page(|site, ask| async {
                Ok(dashboard::servers(
                    host::now().wall,
                    &views::servers(site, ask).await?,
                ))
            }),
        )
        .route("/fleet", page(views::fleet))
        .route(
            "/gpus",
            page(|site, ask| async {
                Ok(dashboard::gpus(
                    host::now().wall,
                    &views::gpus(site, ask).await?,
                ))
            }),
        )
        .route(
            "/energy",
            page(|site, ask| async { Ok(views::energy(site, ask).await?.html()) }),
        )
        .route("/explain", page(views::story))
        .route("/live.js", file("text/javascript", SCRIPT))
        .route("/metrics", get(metrics::metrics))
        .route(
            "/api/v1/openapi.json",
            get(async || Json(openapi::document())),
        )
        .route("/api/v1/overview", api(views::overview))
        .route("/api/v1/servers", api(views::servers))
        .route("/api/v1/nodes", api(views::nodes))
        .route("/api/v1/gpus", api(views::gpus))
        .route("/api/v1/energy", api(views::energy))
        .route("/api/v1/events", api(views::events))
        .route("/api/v1/explain", api(views::explain))
        .merge(orders::routes())
        .fallback(async || ApiError::NotFound("there is no such route".into()))
        .method_not_allowed_fallback(async || ApiError::MethodNotAllowed)
        .layer(middleware::from_fn_with_state(site.clone(), guard::guard))
        .merge(crate::health::routes(&site.vitals))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(site);
    listener.serve(routes).await
}
