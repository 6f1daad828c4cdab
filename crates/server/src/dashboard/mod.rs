//! The pages, the API and the metrics.

mod guard;
mod metrics;
mod openapi;
mod order_routes;
mod orders;
mod pages;
mod query;
mod reports;
mod session;
mod views;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Json, Router, middleware};
use jiff::Timestamp;
use serde::Serialize;
use wattchdog_adapters::host;
use wattchdog_control::orders::DEFAULT_LONGEST_STAND_DOWN;
use wattchdog_energy::money::Price;
use wattchdog_health::Profile;
use wattchdog_report::dashboard::{self, Rendered, Repair, SCRIPT, Viewer};
use wattchdog_runtime::alerts::{Alert, Severity, WATCHER_DIED};
use wattchdog_runtime::vitals::Vitals;
use wattchdog_store::SqlStore;

use crate::Listener;
use crate::error::ApiError;
pub use guard::Token;
pub(crate) use guard::bearer;
use order_routes::{OrderRoutes, SentForms};
use query::FromQuery;
use reports::{Kept, Reply};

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
    /// For their prices.
    pub profiles: BTreeMap<String, Profile>,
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
            profiles: BTreeMap::new(),
        }
    }
}

struct Site {
    store: SqlStore,
    settings: Arc<RwLock<DashboardOptions>>,
    is_loopback: bool,
    vitals: Vitals,
    sent_forms: SentForms,
    kept_reliability: Kept<Rendered>,
    kept_repairs: Kept<(Timestamp, Vec<Repair>)>,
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

impl Site {
    fn failure_page(&self, headers: &HeaderMap, uri: &Uri, error: &ApiError) -> Response {
        let title = if error.status() == StatusCode::NOT_FOUND {
            "Not found"
        } else {
            "That did not work"
        };
        let page = dashboard::failure(title, &error.message());
        (
            error.status(),
            self.show(headers, &self.viewer(headers, uri), &page),
        )
            .into_response()
    }
}

fn page<Ask: FromQuery, Later>(view: fn(Shared, Viewer, Ask) -> Later) -> MethodRouter<Shared>
where
    Later: Future<Output = Result<Reply, ApiError>> + Send + 'static,
{
    get(
        async move |State(site): State<Shared>, headers: HeaderMap, uri: Uri| {
            let viewer = site.viewer(&headers, &uri);
            let reply = async { view(site.clone(), viewer.clone(), Ask::from_uri(&uri)?).await };
            match reply.await {
                Ok(Reply::Page(page)) => site.show(&headers, &viewer, &page),
                Ok(Reply::Other(response)) => response,
                Err(error) => site.failure_page(&headers, &uri, &error),
            }
        },
    )
}

fn api<Ask: FromQuery, Body: Serialize + 'static, Later>(
    view: fn(Shared, Ask) -> Later,
) -> MethodRouter<Shared>
where
    Later: Future<Output = Result<Body, ApiError>> + Send + 'static,
{
    get(async move |State(site): State<Shared>, uri: Uri| {
        view(site, Ask::from_uri(&uri)?).await.map(Json)
    })
}

fn refuse(site: &Site, headers: &HeaderMap, uri: &Uri, error: ApiError) -> Response {
    if uri.path().starts_with("/api/") {
        error.into_response()
    } else {
        site.failure_page(headers, uri, &error)
    }
}

fn routes() -> Router<Shared> {
    Router::new()
        .route("/", page(pages::overview))
        .route("/servers", page(pages::servers))
        .route("/fleet", page(pages::fleet))
        .route("/gpus", page(pages::gpus))
        .route("/energy", page(pages::energy))
        .route("/explain", page(pages::story))
        .route("/search", page(pages::search))
        .route("/usage", page(reports::usage_page))
        .route("/reliability", page(reports::reliability_page))
        .route("/repairs", page(reports::repairs_page))
        .route("/claim", page(reports::claim_page))
        .route(
            "/runbooks",
            page(|_, _, ()| async { Ok(Reply::Page(dashboard::runbooks())) }),
        )
        .route(
            "/sign-in",
            get(session::sign_in_page).post(session::sign_in),
        )
        .route("/sign-out", post(session::sign_out))
        .route(
            "/live.js",
            get(async || ([(CONTENT_TYPE, "text/javascript")], SCRIPT)),
        )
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
        .route("/api/v1/search", api(views::search))
        .route("/api/v1/usage", api(reports::usage))
        .route("/api/v1/reliability", api(reports::reliability))
        .route("/api/v1/repairs", api(reports::repairs))
        .route("/api/v1/claim", api(reports::claim))
        .merge(OrderRoutes::all().router)
        .fallback(
            async |State(site): State<Shared>, headers: HeaderMap, uri: Uri| {
                refuse(
                    &site,
                    &headers,
                    &uri,
                    ApiError::NotFound("there is nothing at this address".into()),
                )
            },
        )
        .method_not_allowed_fallback(
            async |State(site): State<Shared>, headers: HeaderMap, uri: Uri| {
                refuse(&site, &headers, &uri, ApiError::MethodNotAllowed)
            },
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
        sent_forms: SentForms::default(),
        kept_reliability: Kept::default(),
        kept_repairs: Kept::default(),
    });
    let routes = routes()
        .layer(middleware::from_fn_with_state(site.clone(), guard::guard))
        .merge(crate::health::routes(&site.vitals))
        .layer(DefaultBodyLimit::max(BODY_LIMIT))
        .with_state(site);
    listener.serve(routes).await
}
