//! Who may read, and the headers that keep other sites' pages out.

use std::net::IpAddr;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use headers::authorization::{Basic, Bearer};
use headers::{Authorization, HeaderMapExt};
use sha2::{Digest, Sha256};
use wattchdog_adapters::secrets;
use wattchdog_report::dashboard::encoded;

use super::{DashboardOptions, Shared};
use crate::error::ApiError;

const TIME_LIMIT: Duration = Duration::from_secs(30);
/// These have nothing of the fleet.
const PUBLIC: [&str; 3] = ["/sign-in", "/runbooks", "/live.js"];
const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'unsafe-inline'; img-src data:; script-src 'self'; connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// Only its digest is kept and compared, so the time that takes says nothing of it.
#[derive(Clone, PartialEq)]
pub struct Token([u8; 32]);

impl Token {
    pub fn new(token: &str) -> Self {
        secrets::register(token);
        Self(Sha256::digest(token).into())
    }

    pub fn read(file: &std::path::Path) -> Result<Self, String> {
        wattchdog_adapters::agent::read_token(file).map(|token| Self::new(&token))
    }

    pub(super) fn cookie_key(&self) -> cookie::Key {
        cookie::Key::derive_from(&self.0)
    }

    pub(crate) fn is(&self, given: &str) -> bool {
        Sha256::digest(given)[..] == self.0
    }
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) fn bearer(headers: &HeaderMap) -> Option<String> {
    Some(
        headers
            .typed_get::<Authorization<Bearer>>()?
            .token()
            .to_owned(),
    )
}

/// A browser sends this by itself, whichever page asks, so it is good for reading alone.
fn password(headers: &HeaderMap) -> Option<String> {
    Some(
        headers
            .typed_get::<Authorization<Basic>>()?
            .password()
            .to_owned(),
    )
}

/// Another site can point a name of its own at 127.0.0.1, and would then be our origin.
fn is_called_loopback(headers: &HeaderMap) -> bool {
    let Some(host) = text(headers, "host").and_then(|host| host.parse::<Authority>().ok()) else {
        return false;
    };
    let host = host.host().trim_matches(['[', ']']);
    host.eq_ignore_ascii_case("localhost")
        || host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

fn is_from_elsewhere(headers: &HeaderMap) -> bool {
    match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site != "same-origin",
        (None, Some(origin)) => {
            origin.split_once("://").map(|parts| parts.1) != text(headers, "host")
        }
        (None, None) => false,
    }
}

/// Every browser says where a form was sent from.
pub(super) fn is_from_our_page(headers: &HeaderMap) -> bool {
    let has_said = headers.contains_key("sec-fetch-site") || headers.contains_key("origin");
    has_said && !is_from_elsewhere(headers)
}

fn objection(site: &Shared, request: &Request) -> Option<Response> {
    let headers = request.headers();
    let DashboardOptions {
        token,
        is_open_to_read,
        ..
    } = site.settings();
    // A change checks its own token.
    if request.method() == Method::POST {
        return is_from_elsewhere(headers).then(|| {
            ApiError::Forbidden("another site's page cannot give orders".into()).into_response()
        });
    }
    if PUBLIC.contains(&request.uri().path()) {
        return None;
    }
    let given = bearer(headers).or_else(|| password(headers));
    // `Host` is the caller's word, and a proxy in front of us may say localhost for anyone.
    let is_open = token.is_none() || is_open_to_read;
    match token {
        _ if is_open && site.is_loopback && is_called_loopback(headers) => None,
        Some(token) if given.is_some_and(|given| token.is(&given)) => None,
        Some(_) if site.signed_in(headers).is_some() => None,
        Some(_) if text(headers, "accept").is_some_and(|kinds| kinds.contains("text/html")) => {
            let back = request
                .uri()
                .path_and_query()
                .map_or("/", |path| path.as_str());
            Some(Redirect::to(&format!("/sign-in?back={}", encoded(back))).into_response())
        }
        // A browser would answer the challenge below with a dialogue, in the middle of a page's refresh.
        Some(_) if headers.contains_key("x-refresh") => {
            Some(ApiError::Unauthorized("you are signed out".into()).into_response())
        }
        Some(_) => {
            let ask = [(
                header::WWW_AUTHENTICATE,
                "Basic realm=\"wattchdog: any name, and the token\"",
            )];
            Some(
                (
                    ask,
                    ApiError::Unauthorized(
                        "give the token, as a bearer token or a password".into(),
                    ),
                )
                    .into_response(),
            )
        }
        None => Some(
            ApiError::Forbidden("without a token_file, this answers only as localhost".into())
                .into_response(),
        ),
    }
}

pub(super) async fn guard(State(site): State<Shared>, request: Request, next: Next) -> Response {
    let late = |_| ApiError::Unavailable("this took too long".into()).into_response();
    let mut response = match objection(&site, &request) {
        Some(error) => error,
        None => tokio::time::timeout(TIME_LIMIT, next.run(request))
            .await
            .unwrap_or_else(late),
    };
    response.headers_mut().extend(HEADERS.map(|(name, value)| {
        (
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        )
    }));
    response
}
