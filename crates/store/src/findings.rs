//! Scheduled work: whose turn it is, what it found, and the ageing of records.

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::AnyConnection;
use wattchdog_runtime::alerts::Alert;
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::Result;

use crate::rows::{self, Fields, storable};
use crate::{SqlStore, outbox, run};

/// So that no transaction keeps a watcher waiting.
const ROWS_AT_ONCE: i64 = 2000;

#[derive(Clone, Debug, Serialize)]
pub struct Finding<T> {
    #[serde(rename = "time")]
    pub at: Timestamp,
    #[serde(flatten)]
    pub body: T,
}

const SAVE: &str = "INSERT INTO findings (kind, name, at, body) VALUES ($1, $2, $3, $4)
    ON CONFLICT (kind, name) DO UPDATE SET at = excluded.at, body = excluded.body";

/// One that is dated ahead was taken by a wrong clock.
async fn take_turn(
    tx: &mut AnyConnection,
    work: &str,
    now: Timestamp,
    unless_since: Timestamp,
) -> sqlx::Result<bool> {
    let now = now.as_microsecond();
    let since = unless_since.as_microsecond();
    let turn = format!("{SAVE} WHERE findings.at NOT BETWEEN $5 AND $6");
    let turn = sqlx::query(sqlx::AssertSqlSafe(turn))
        .bind("turn")
        .bind(work)
        .bind(now)
        .bind("{}");
    Ok(turn
        .bind(since)
        .bind(now + (now - since))
        .execute(tx)
        .await?
        .rows_affected()
        > 0)
}

impl SqlStore {
    /// Of several replicas, one is given each turn.
    pub async fn take_turn(
        &self,
        work: &str,
        now: Timestamp,
        unless_since: Timestamp,
    ) -> Result<bool> {
        run(async {
            let mut tx = self.write().await?;
            let is_ours = take_turn(&mut tx, work, now, unless_since).await?;
            tx.commit().await?;
            Ok(is_ours)
        })
        .await
    }

    /// Keeps a notice for every receiver, once for each turn. While there is no receiver, it takes no turn.
    pub async fn post_in_turn(
        &self,
        work: &str,
        now: Timestamp,
        unless_since: Timestamp,
        notice: &Alert,
    ) -> Result<()> {
        run(async {
            let mut tx = self.write().await?;
            let has_receivers = sqlx::query("SELECT name FROM receivers LIMIT 1")
                .fetch_optional(&mut *tx)
                .await?
                .is_some();
            if has_receivers && take_turn(&mut tx, work, now, unless_since).await? {
                outbox::post(&mut tx, None, notice, None).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    /// They take the place of all that were of this kind.
    pub async fn save_findings(
        &self,
        kind: &str,
        now: Timestamp,
        all: &[(&str, impl Serialize)],
    ) -> Result<()> {
        run(async {
            let mut tx = self.write().await?;
            sqlx::query("DELETE FROM findings WHERE kind = $1")
                .bind(kind)
                .execute(&mut *tx)
                .await?;
            for (name, body) in all {
                let body = serde_json::to_string(body).map_err(std::io::Error::from)?;
                sqlx::query(SAVE)
                    .bind(kind)
                    .bind(storable(name))
                    .bind(now.as_microsecond())
                    .bind(body)
                    .execute(&mut *tx)
                    .await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    /// By name, from `first` on.
    pub async fn findings<T: DeserializeOwned + Send + Unpin>(
        &self,
        kind: &str,
        first: &str,
        limit: u32,
    ) -> Result<Vec<Finding<T>>> {
        let query = sqlx::query(
            "SELECT at, body FROM findings WHERE kind = $1 AND name >= $2 ORDER BY name LIMIT $3",
        );
        let query = query
            .bind(kind.to_owned())
            .bind(storable(first))
            .bind(i64::from(limit))
            .try_map(|row| {
                let row = Fields(&row);
                Ok(Finding {
                    at: row.time("at")?,
                    body: Fields::valid("body", serde_json::from_str(&row.text("body")?).ok())?,
                })
            });
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }

    /// A price stands until the next is measured, since a busy server's probes may not meet idle cards for days.
    pub async fn set_probe_price(&self, subject: &str, joules: f64) -> Result<()> {
        run(async {
            let (set, mut tx) = (
                sqlx::query("UPDATE subjects SET probe_price = $1 WHERE name = $2"),
                self.write().await?,
            );
            set.bind((joules * 1000.0).ceil() as i64)
                .bind(subject)
                .execute(&mut *tx)
                .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// When each of a subject's probes began, in microseconds and in order.
    pub async fn probe_times(&self, subject: &str, since: Timestamp) -> Result<Vec<i64>> {
        run(async {
            let (mut times, mut before) = (Vec::new(), i64::MAX);
            loop {
                let page = sqlx::query(
                    "SELECT * FROM journal WHERE subject = $1 AND id < $2 ORDER BY id DESC LIMIT 200",
                );
                let page = page.bind(storable(subject)).bind(before).fetch_all(&self.readers).await?;
                let records =
                    page.iter().map(|row| Fields(row).record()).collect::<sqlx::Result<Vec<_>>>()?;
                let probes = records.iter().filter(|record| record.kind.starts_with("probe."));
                let started = probes.filter_map(|record| record.text("started")?.parse::<Timestamp>().ok());
                times.extend(started.filter(|time| *time >= since).map(Timestamp::as_microsecond));
                match page.last().zip(records.last()) {
                    Some((row, record)) if record.time >= since => before = Fields(row).int("id")?,
                    _ => break,
                }
            }
            times.sort_unstable();
            Ok(times)
        })
        .await
    }

    /// Records that belong to no lease.
    pub async fn note(&self, records: &[Record]) -> Result<()> {
        run(async {
            let mut tx = self.write().await?;
            rows::append_all(&mut tx, records).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// Removes some routine records from before this time. Returns whether there may be more.
    pub async fn age_out(&self, before: Timestamp) -> Result<bool> {
        run(async {
            let mut tx = self.write().await?;
            let old = sqlx::query("DELETE FROM journal WHERE id IN (SELECT id FROM journal WHERE level = 'routine' AND at < $1 LIMIT $2)");
            let removed = old.bind(before.as_microsecond()).bind(ROWS_AT_ONCE).execute(&mut *tx).await?.rows_affected();
            let has_more_output = crate::ledger::ageing::age_for_service(&mut tx, before).await?;
            tx.commit().await?;
            Ok(removed == ROWS_AT_ONCE as u64 || has_more_output)
        })
        .await
    }
}
