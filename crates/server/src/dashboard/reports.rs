//! Usage, reliability, repairs and claims: as pages, as JSON and as files.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::Mutex;
use utoipa::IntoParams;
use wattchdog_adapters::host;
use wattchdog_app::findings;
use wattchdog_app::losses::{self, ClaimQuery, Prices, TypePrice, USUAL_MINIMUM};
use wattchdog_health::Id;
use wattchdog_health::reliability::Dimension;
use wattchdog_report::dashboard::{self, ListChoice, Page, Rendered, Repair, Viewer};
use wattchdog_report::ledger::claim::Claims;

use super::{Shared, Site};
use crate::error::{ApiError, ErrorBody};

const SPANS: [&str; 4] = ["24h", "7d", "30d", "90d"];
const USUAL_SPAN: &str = "30d";
/// A report is kept for so many times as long as it took to make, so a small fleet's is always fresh.
const KEEP_FACTOR: u32 = 100;
const LONGEST_KEEP: Duration = Duration::from_mins(1);

type Result<T> = std::result::Result<T, ApiError>;

pub(super) enum Reply {
    Page(Page),
    /// A file, or a redirection.
    Other(Response),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    Html,
    Csv,
    Json,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Download {
    download: Option<Format>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct SpanQuery {
    /// How far to look back: `24h`, `7d`, `30d` (the default) or `90d`.
    span: Option<String>,
}

#[derive(Default, Deserialize, IntoParams)]
#[serde(default)]
#[into_params(parameter_in = Query)]
pub(super) struct ClaimFilter {
    /// Only this UUID or serial.
    id: Option<String>,
    /// Only this provider's machines.
    provider: Option<String>,
}

/// Reports that read a whole span of history, by that span.
pub(super) struct Kept<T>(Mutex<BTreeMap<String, (Instant, Arc<T>)>>);

impl<T> Default for Kept<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T> Kept<T> {
    async fn get(&self, span: &str, make: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let mut kept = self.0.lock().await;
        if let Some((_, report)) = kept.get(span).filter(|(until, _)| Instant::now() < *until) {
            return Ok(report.clone());
        }
        let started = Instant::now();
        let report = Arc::new(make.await?);
        let until = Instant::now() + LONGEST_KEEP.min(started.elapsed() * KEEP_FACTOR);
        kept.insert(span.into(), (until, report.clone()));
        Ok(report)
    }
}

impl SpanQuery {
    /// Its name and its length.
    pub fn among(&self, spans: &[&str], usual: &str) -> Result<(String, Duration)> {
        let name = self.span.as_deref().unwrap_or(usual);
        let length = wattchdog_text::duration::parse(name)
            .ok()
            .filter(|_| spans.contains(&name));
        let length = length
            .ok_or_else(|| ApiError::BadRequest(format!("span is one of {}", spans.join(", "))))?;
        Ok((name.into(), length))
    }
}

impl Download {
    fn or_page(&self, name: &str, report: &Rendered, page: impl FnOnce() -> Page) -> Reply {
        let (ending, kind, text) = match self.download {
            None => return Reply::Page(page()),
            Some(Format::Html) => ("html", "text/html; charset=utf-8", report.file()),
            Some(Format::Csv) => ("csv", "text/csv; charset=utf-8", report.csv.clone()),
            Some(Format::Json) => ("json", "application/json", report.json.to_string()),
        };
        let disposition = format!(
            "attachment; filename=\"wattchdog-{name}-{}.{ending}\"",
            report.time.strftime("%F")
        );
        Reply::Other(
            (
                [(CONTENT_TYPE, kind), (CONTENT_DISPOSITION, &disposition)],
                text,
            )
                .into_response(),
        )
    }
}

impl Site {
    /// The profiles' prices, as the commands use them. The price of `[savings]` stands in for a default profile's.
    fn prices(&self) -> Prices {
        let settings = self.settings();
        let has_default = settings
            .profiles
            .get("default")
            .is_some_and(|profile| profile.price_per_hour.is_some());
        let given = settings.price_per_hour.filter(|_| !has_default);
        Prices {
            given: Vec::from_iter(given.map(|price| TypePrice {
                instance_type: None,
                price,
            })),
            profiles: settings.profiles,
        }
    }

    pub(super) async fn claims(&self, id: Option<&Id>, provider: Option<&str>) -> Result<Claims> {
        let entries = match id.map(Id::parts) {
            Some((uuid, serial)) => {
                self.store
                    .look_up(uuid.as_slice(), serial.as_slice())
                    .await?
            }
            None => self.store.entries(true).await?,
        };
        let query = ClaimQuery {
            ids: id.map_or(&[], std::slice::from_ref),
            provider,
            span: Timestamp::UNIX_EPOCH..host::now().wall,
            minimum: USUAL_MINIMUM,
            prices: self.prices(),
        };
        Ok(query.run(&self.store, &entries).await?)
    }

    async fn claim(&self, ask: &ClaimFilter) -> Result<Rendered> {
        let id = ask.id.as_deref().map(str::parse::<Id>).transpose();
        let id = id.map_err(|why| ApiError::BadRequest(format!("id: {why}")))?;
        let claims = self.claims(id.as_ref(), ask.provider.as_deref()).await?;
        let csv = claims.csv();
        Ok(Rendered::new(host::now().wall, &claims.report(), csv))
    }

    async fn usage(&self) -> Result<Rendered> {
        let why = "no usage has been counted yet. That takes each GPU's telemetry in the config's [power]";
        findings::usage_report(&self.store)
            .await?
            .ok_or_else(|| ApiError::NotFound(why.into()))
    }

    async fn reliability(&self, (name, length): &(String, Duration)) -> Result<Arc<Rendered>> {
        let make = async {
            let now = host::now().wall;
            let view = losses::reliability(
                &self.store,
                &(now - *length..now),
                &Dimension::ALL,
                &self.prices(),
            )
            .await?;
            if view.is_empty() {
                let why = "no machine is known in this span. Machines are counted by a gate that enforces, and by check --slurm";
                return Err(ApiError::NotFound(why.into()));
            }
            let csv = view.csv();
            Ok(Rendered::new(now, &view.report(), csv))
        };
        self.kept_reliability.get(name, make).await
    }

    async fn repairs(
        &self,
        (name, length): &(String, Duration),
    ) -> Result<Arc<(Timestamp, Vec<Repair>)>> {
        let make = async {
            let now = host::now().wall;
            let lives = self.store.faulty_machines(&(now - *length..now)).await?;
            Ok((now, Repair::all(&lives, now - *length)))
        };
        self.kept_repairs.get(name, make).await
    }
}

/// A page of the menu is there even while it has nothing to show.
fn or_empty(title: &str, reply: Result<Reply>) -> Result<Reply> {
    match reply {
        Err(ApiError::NotFound(why)) => Ok(Reply::Page(dashboard::failure(
            title,
            &format!("There is nothing to show: {why}"),
        ))),
        reply => reply,
    }
}

pub(super) async fn usage_page(site: Shared, viewer: Viewer, download: Download) -> Result<Reply> {
    let is_old = findings::usage(&site.store).await?.at.is_none();
    let reply = site.usage().await.map(|report| {
        download.or_page("usage", &report, || {
            report.page(&viewer, "Usage", host::now().wall, None, is_old)
        })
    });
    or_empty("Usage", reply)
}

pub(super) async fn reliability_page(
    site: Shared,
    viewer: Viewer,
    (span, download): (SpanQuery, Download),
) -> Result<Reply> {
    let span = span.among(&SPANS, USUAL_SPAN)?;
    let reply = site.reliability(&span).await.map(|report| {
        download.or_page("reliability", &report, || {
            report.page(
                &viewer,
                "Reliability",
                host::now().wall,
                Some((&SPANS, &span.0)),
                false,
            )
        })
    });
    or_empty("Reliability", reply)
}

pub(super) async fn claim_page(
    site: Shared,
    viewer: Viewer,
    (filter, download): (ClaimFilter, Download),
) -> Result<Reply> {
    let report = site.claim(&filter).await?;
    Ok(download.or_page("claim", &report, || {
        report.page(&viewer, "Claim", report.time, None, false)
    }))
}

pub(super) async fn repairs_page(
    site: Shared,
    viewer: Viewer,
    (span, choice): (SpanQuery, ListChoice),
) -> Result<Reply> {
    let span = span.among(&SPANS, USUAL_SPAN)?;
    let (time, all) = &*site.repairs(&span).await?;
    Ok(Reply::Page(dashboard::repairs(
        &viewer,
        *time,
        &choice,
        (&SPANS, &span.0),
        all,
    )))
}

/// The latest count of GPU-hours, as `wattchdog usage --json` prints it
#[utoipa::path(get, path = "/usage", responses((status = 200, description = "Done.", body = Object), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn usage(site: Shared, _: ()) -> Result<serde_json::Value> {
    Ok(site.usage().await?.json)
}

/// What `wattchdog reliability --json` prints
#[utoipa::path(get, path = "/reliability", params(SpanQuery), responses((status = 200, description = "Done.", body = Object), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn reliability(site: Shared, span: SpanQuery) -> Result<serde_json::Value> {
    Ok(site
        .reliability(&span.among(&SPANS, USUAL_SPAN)?)
        .await?
        .json
        .clone())
}

/// What `wattchdog ledger claim --json` prints
#[utoipa::path(get, path = "/claim", params(ClaimFilter), responses((status = 200, description = "Done.", body = Object), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn claim(site: Shared, filter: ClaimFilter) -> Result<serde_json::Value> {
    Ok(site.claim(&filter).await?.json)
}

/// Each time that a node was out of service for a fault, with those that still are first
#[utoipa::path(get, path = "/repairs", params(SpanQuery), responses((status = 200, description = "Done.", body = Vec<Repair>), (status = "default", description = "Why not.", body = ErrorBody)))]
pub(super) async fn repairs(site: Shared, span: SpanQuery) -> Result<Vec<Repair>> {
    Ok(site
        .repairs(&span.among(&SPANS, USUAL_SPAN)?)
        .await?
        .1
        .clone())
}
