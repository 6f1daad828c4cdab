use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use wattchdog_adapters::secrets::quote;

/// A reply that is no success: `{"error": why}`.
#[derive(Clone, Debug)]
pub struct Refusal(pub StatusCode, pub String);

impl Refusal {
    /// Ours to mend, and worth trying again.
    pub fn unavailable(what: &str, why: impl ToString) -> Self {
        Self(
            StatusCode::SERVICE_UNAVAILABLE,
            format!("{what}: {}", quote(&why.to_string())),
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}

impl From<wattchdog_runtime::store::StoreError> for Refusal {
    fn from(error: wattchdog_runtime::store::StoreError) -> Self {
        Self::unavailable("the store cannot be used", error)
    }
}
