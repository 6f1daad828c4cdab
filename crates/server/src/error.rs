//! What a route answers when it fails: a status, and `{"error": why}`.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_adapters::secrets::quote;
use wattchdog_app::error::Error;
use wattchdog_app::orders::OrderError;
use wattchdog_report::orders::NOT_DISARMED;
use wattchdog_runtime::store::StoreError;

#[derive(Clone, Debug)]
pub enum ApiError {
    BadRequest(String),
    Unauthorized(String),
    Forbidden(String),
    NotFound(String),
    MethodNotAllowed,
    /// The order does not fit the present state, as when it pardons a card that is not condemned.
    Conflict(String),
    /// The fault is ours, and the caller should try again.
    Unavailable(String),
    /// The body is late, too large or of the wrong type, with the status for that.
    BadBody(StatusCode, String),
    /// A `disarm` failed, so its caller must be told that nothing was stopped.
    NotDisarmed(Box<ApiError>),
}

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub(crate) struct ErrorBody {
    error: String,
}

fn with_help(error: &Error) -> String {
    quote(&match error.advice() {
        Some(help) => format!("{}; {help}", error.message()),
        None => error.message().into(),
    })
}

impl ApiError {
    pub fn unavailable(what: &str, why: impl ToString) -> Self {
        Self::Unavailable(format!("{what}: {}", quote(&why.to_string())))
    }

    pub fn of_mistake(error: Error) -> Self {
        Self::BadRequest(with_help(&error))
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorized(_) => StatusCode::UNAUTHORIZED,
            Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::BadBody(status, _) => *status,
            Self::NotDisarmed(error) => error.status(),
        }
    }

    pub fn message(&self) -> String {
        match self {
            Self::BadRequest(why)
            | Self::Unauthorized(why)
            | Self::Forbidden(why)
            | Self::NotFound(why)
            | Self::Conflict(why)
            | Self::Unavailable(why)
            | Self::BadBody(_, why) => why.clone(),
            Self::MethodNotAllowed => "this route takes another method".into(),
            Self::NotDisarmed(error) => format!("{NOT_DISARMED}: {}", error.message()),
        }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = Json(ErrorBody {
            error: self.message(),
        });
        (self.status(), body).into_response()
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::unavailable("the store cannot be used", error)
    }
}

impl From<OrderError> for ApiError {
    fn from(error: OrderError) -> Self {
        match error {
            OrderError::NotFound(error) => Self::NotFound(with_help(&error)),
            OrderError::Conflict(error) => Self::Conflict(with_help(&error)),
            OrderError::Store(error) => error.into(),
        }
    }
}
