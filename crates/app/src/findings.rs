//! The kinds of what scheduled work leaves in the store.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wattchdog_adapters::host;
use wattchdog_energy::meter::{Audited, Metered};
use wattchdog_report::dashboard::Rendered;
use wattchdog_runtime::alerts::Abandoned;
use wattchdog_runtime::store::Result;
use wattchdog_store::{Finding, SqlStore};

/// An [`Audited`].
pub const AUDIT: &str = "audit";
/// A [`Metered`] for each server.
pub const SERVER: &str = "server";
/// A [`Digest`].
pub const DIGEST: &str = "digest";
/// [`UsageFigures`].
pub const USAGE: &str = "usage";
/// The whole report behind those, as a [`Rendered`].
pub const USAGE_REPORT: &str = "usage report";

/// What the overview, the metrics and the alerts need of the latest reading, without its plots.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Digest {
    /// After this, nobody is reading the power any more.
    pub until: Timestamp,
    pub failure: Option<String>,
    /// The costliest source in words, and the watts of all.
    pub waste: Option<String>,
    pub waste_w: Option<f64>,
    /// In Unix seconds.
    pub readings_end_s: Option<f64>,
    /// Each priced server's name (a pod's workload's), its probe's joules and its probes' watts.
    pub prices: Vec<(String, f64, f64)>,
}

/// What the metrics and the alerts need of the latest run of `usage`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageFigures {
    /// `None` if there are no figures.
    pub at: Option<Timestamp>,
    /// After this, nobody is counting any more.
    pub until: Timestamp,
    /// By state.
    pub gpu_hours: Vec<(String, f64)>,
    pub headline: Vec<String>,
    pub savings_per_day: Vec<UsageSaving>,
    pub abandoned_gpus: f64,
    pub abandoned: Vec<Abandoned>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct UsageSaving {
    pub kind: String,
    pub gpu_hours: f64,
    pub joules: f64,
    pub cost: Option<f64>,
}

pub async fn usage(store: &SqlStore) -> Result<UsageFigures> {
    let latest = store
        .findings::<UsageFigures>(USAGE, "", 1)
        .await?
        .pop()
        .map(|finding| finding.body);
    Ok(latest
        .filter(|figures| figures.until > host::now().wall)
        .unwrap_or_default())
}

pub async fn digest(store: &SqlStore) -> Result<Digest> {
    let latest = store
        .findings::<Digest>(DIGEST, "", 1)
        .await?
        .pop()
        .map(|finding| finding.body);
    Ok(latest
        .filter(|digest| digest.until > host::now().wall)
        .unwrap_or_default())
}

pub async fn audit(store: &SqlStore) -> Result<Option<Finding<Audited>>> {
    Ok(store.findings(AUDIT, "", 1).await?.pop())
}

pub async fn server(store: &SqlStore, name: &str) -> Result<Option<Metered>> {
    Ok(store
        .findings::<Metered>(SERVER, name, 1)
        .await?
        .pop()
        .map(|finding| finding.body)
        .filter(|metered| metered.name == name))
}

/// It stays after its figures have lapsed.
pub async fn usage_report(store: &SqlStore) -> Result<Option<Rendered>> {
    Ok(store
        .findings(USAGE_REPORT, "", 1)
        .await?
        .pop()
        .map(|finding| finding.body))
}
