//! A route's parameters. A page may take two sets of them, and each leaves the other's alone.

use axum::extract::Query;
use axum::http::Uri;
use serde::de::DeserializeOwned;
use wattchdog_adapters::secrets::quote;
use wattchdog_report::dashboard::ListChoice;

use super::{pages, reports, views};
use crate::error::ApiError;

pub(super) trait FromQuery: Sized + Send + 'static {
    fn from_uri(uri: &Uri) -> Result<Self, ApiError>;
}

pub(super) trait Parameters: DeserializeOwned + Send + 'static {}

impl Parameters for ListChoice {}
impl Parameters for pages::StoryChoice {}
impl Parameters for reports::ClaimFilter {}
impl Parameters for reports::Download {}
impl Parameters for reports::SpanQuery {}
impl Parameters for views::GateChoice {}
impl Parameters for views::NodeFilter {}
impl Parameters for views::Paging {}
impl Parameters for views::SearchQuery {}
impl Parameters for views::StoryQuery {}

impl<T: Parameters> FromQuery for T {
    fn from_uri(uri: &Uri) -> Result<Self, ApiError> {
        let query = Query::try_from_uri(uri)
            .map_err(|error| ApiError::BadRequest(quote(&error.body_text())))?;
        Ok(query.0)
    }
}

impl FromQuery for () {
    fn from_uri(_: &Uri) -> Result<Self, ApiError> {
        Ok(())
    }
}

impl<A: FromQuery, B: FromQuery> FromQuery for (A, B) {
    fn from_uri(uri: &Uri) -> Result<Self, ApiError> {
        Ok((A::from_uri(uri)?, B::from_uri(uri)?))
    }
}
