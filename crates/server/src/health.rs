//! `/healthz` and `/livez`. They need no token, so they name nothing.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use wattchdog_adapters::host;
use wattchdog_runtime::vitals::Vitals;

type Reply = (StatusCode, &'static str);

/// For a liveness probe: it fails only for what a restart mends. A restart does not mend a store, and
/// would lose the records and the alerts that wait in memory for its return.
fn liveness(vitals: &Vitals) -> Reply {
    match vitals.stuck_loop() {
        Some(_) => (StatusCode::SERVICE_UNAVAILABLE, "a loop is stuck\n"),
        None => (StatusCode::OK, "ok\n"),
    }
}

/// For a readiness probe, or a monitor.
fn health(vitals: &Vitals) -> Reply {
    match liveness(vitals) {
        (StatusCode::OK, _) if !vitals.is_store_up(host::now()) => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the store cannot be used\n",
        ),
        reply => reply,
    }
}

pub(crate) fn routes<State: Clone + Send + Sync + 'static>(vitals: &Vitals) -> Router<State> {
    let route = |check: fn(&Vitals) -> Reply| {
        let vitals = vitals.clone();
        get(move || std::future::ready(check(&vitals)))
    };
    Router::new()
        .route("/healthz", route(health))
        .route("/livez", route(liveness))
}
