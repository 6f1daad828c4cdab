//! Signing in. A session is a cookie that is signed with the token, so every replica accepts it, and a new token ends it.

use std::time::Duration;

use axum::Form;
use axum::extract::rejection::{FormRejection, QueryRejection};
use axum::extract::{Query, State};
use axum::http::header::SET_COOKIE;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use cookie::{Cookie, CookieJar, SameSite};
use jiff::Timestamp;
use serde::Deserialize;
use wattchdog_adapters::host;
use wattchdog_adapters::secrets::quote;
use wattchdog_report::dashboard::{self, Access, Viewer};
use wattchdog_text::display::excerpt;

use super::{Shared, Site};

const SESSION: &str = "wattchdog_session";
/// What an order did, on its way to the page that follows the form.
const CONFIRMATION: &str = "wattchdog_done";
/// One shift.
const SESSION_LENGTH: Duration = Duration::from_hours(12);
const CONFIRMATION_LENGTH: Duration = Duration::from_secs(30);
const LONGEST_NAME: usize = 100;
/// A cookie holds 4 kB, and a letter may take 12 bytes of it.
const LONGEST_CONFIRMATION: usize = 300;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct SignIn {
    back: String,
    name: String,
    token: String,
}

/// A path of ours to go on to. Anything else would let a link send someone to another site.
pub(super) fn own_path(path: &str) -> &str {
    let is_ours = path.starts_with('/')
        && !path.starts_with("//")
        && !path.contains('\\')
        && path.bytes().all(|byte| byte.is_ascii_graphic());
    if is_ours { path } else { "/" }
}

impl Site {
    /// A cookie's text, if we signed it and its time is not up.
    fn read_cookie(&self, headers: &HeaderMap, name: &str) -> Option<String> {
        let key = self.settings().token?.cookie_key();
        let lines = headers
            .get_all("cookie")
            .iter()
            .filter_map(|line| line.to_str().ok());
        let cookie = lines
            .flat_map(Cookie::split_parse_encoded)
            .flatten()
            .find(|cookie| cookie.name() == name)?;
        let cookie = CookieJar::new().signed(&key).verify(cookie.into_owned())?;
        // The signature does not cover the cookie's name.
        let (until, text) = cookie
            .value()
            .strip_prefix(name)?
            .trim_start()
            .split_once(' ')?;
        (until.parse::<Timestamp>().ok()? > host::now().wall).then(|| text.to_owned())
    }

    /// For `Set-Cookie`. A length of zero removes it.
    fn write_cookie(
        &self,
        headers: &HeaderMap,
        name: &'static str,
        text: &str,
        length: Duration,
    ) -> String {
        let is_https = headers
            .get("origin")
            .is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let cookie = Cookie::build((name, format!("{name} {} {text}", host::now().wall + length)))
            .path("/")
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(is_https)
            .max_age(length.try_into().unwrap_or_default());
        let mut jar = CookieJar::new();
        match self.settings().token {
            Some(token) => jar.signed_mut(&token.cookie_key()).add(cookie),
            None => jar.add(cookie),
        }
        jar.delta()
            .map(|cookie| cookie.encoded().to_string())
            .collect()
    }

    /// The name of whoever is signed in.
    pub(super) fn signed_in(&self, headers: &HeaderMap) -> Option<String> {
        self.read_cookie(headers, SESSION)
    }

    pub(super) fn viewer(&self, headers: &HeaderMap, uri: &Uri) -> Viewer {
        let access = match self.signed_in(headers) {
            Some(name) => Access::SignedIn(name),
            None if self.settings().token.is_some() => Access::SignedOut,
            None => Access::ReadOnly,
        };
        // A page's own refresh, perhaps in another tab, must not use the confirmation up.
        let is_refresh = headers.contains_key("x-refresh");
        Viewer {
            access,
            path: uri
                .path_and_query()
                .map_or("/", |path| own_path(path.as_str()))
                .into(),
            confirmation: self
                .read_cookie(headers, CONFIRMATION)
                .filter(|_| !is_refresh),
            nonce: format!("{:x}", fastrand::u128(..)),
        }
    }

    /// A confirmation is shown once.
    pub(super) fn show(
        &self,
        headers: &HeaderMap,
        viewer: &Viewer,
        page: &dashboard::Page,
    ) -> Response {
        let html = Html(page.html(viewer));
        match viewer.confirmation {
            Some(_) => (
                [(
                    SET_COOKIE,
                    self.write_cookie(headers, CONFIRMATION, "", Duration::ZERO),
                )],
                html,
            )
                .into_response(),
            None => html.into_response(),
        }
    }

    pub(super) fn confirm(&self, headers: &HeaderMap, back: &str, message: &str) -> Response {
        let message = excerpt(message, LONGEST_CONFIRMATION);
        let cookie = self.write_cookie(headers, CONFIRMATION, &message, CONFIRMATION_LENGTH);
        ([(SET_COOKIE, cookie)], Redirect::to(own_path(back))).into_response()
    }
}

pub(super) async fn sign_in_page(
    State(site): State<Shared>,
    headers: HeaderMap,
    uri: Uri,
    ask: Result<Query<SignIn>, QueryRejection>,
) -> Html<String> {
    let viewer = site.viewer(&headers, &uri);
    let back = ask.map(|ask| ask.0.back).unwrap_or_default();
    Html(dashboard::sign_in(&viewer, own_path(&back), "", None).html(&viewer))
}

pub(super) async fn sign_in(
    State(site): State<Shared>,
    headers: HeaderMap,
    uri: Uri,
    form: Result<Form<SignIn>, FormRejection>,
) -> Response {
    let SignIn { back, name, token } = form.map(|form| form.0).unwrap_or_default();
    let back = own_path(&back);
    // A token that was typed into the wrong field is hidden.
    let name = excerpt(&quote(name.trim()), LONGEST_NAME);
    let why = match site.settings().token {
        Some(known) if !known.is(token.trim()) => "This is not the token.",
        Some(_) if name.is_empty() => "Give your name.",
        Some(_) => {
            let cookie = site.write_cookie(&headers, SESSION, &name, SESSION_LENGTH);
            return ([(SET_COOKIE, cookie)], Redirect::to(back)).into_response();
        }
        None => "This service has no token.",
    };
    let viewer = site.viewer(&headers, &uri);
    let page = dashboard::sign_in(&viewer, back, &name, Some(why));
    (StatusCode::FORBIDDEN, Html(page.html(&viewer))).into_response()
}

pub(super) async fn sign_out(State(site): State<Shared>, headers: HeaderMap) -> Response {
    let cookie = site.write_cookie(&headers, SESSION, "", Duration::ZERO);
    ([(SET_COOKIE, cookie)], Redirect::to("/")).into_response()
}
