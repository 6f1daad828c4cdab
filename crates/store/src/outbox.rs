//! Receivers, and the notifications that each has yet to take.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_runtime::alerts::{Alert, Notification};
use wattchdog_runtime::store::Result;

use crate::alerts::{read, to_json};
use crate::rows::{Fields, micros, storable};
use crate::{SqlStore, run};

const ABANDONED: Duration = Duration::from_secs(7 * 86_400);

/// The oldest of the receiver `$1` that is due at `$2`, and has none about its subject before it. One that
/// is held further ahead than anything can be was dated by a wrong clock.
const NEXT_DUE: &str = "SELECT id FROM outbox AS due
    WHERE receiver = $1 AND not_before NOT BETWEEN $2 + 1 AND $2 + 3600000000
        AND NOT EXISTS (SELECT 1 FROM outbox WHERE receiver = $1 AND subject = due.subject AND id < due.id)
        AND NOT EXISTS (SELECT 1 FROM outbox WHERE receiver = $1 AND subject IS NULL AND id < due.id)
    ORDER BY id LIMIT 1";

/// For one receiver, or for all.
pub(crate) async fn post(
    tx: &mut AnyConnection,
    receiver: Option<&str>,
    alert: &Alert,
    resolved: Option<Timestamp>,
) -> crate::Result<()> {
    sqlx::query(
        "INSERT INTO outbox (receiver, alert, subject, resolved_at)
         SELECT name, $1, $2, nullif($3, 0) FROM receivers WHERE $4 IN ('', name)",
    )
    .bind(to_json(alert)?)
    .bind(storable(&alert.subject))
    .bind(resolved.map_or(0, Timestamp::as_microsecond))
    .bind(receiver.unwrap_or_default())
    .execute(tx)
    .await?;
    Ok(())
}

impl SqlStore {
    /// From now on every change is kept for these, whichever process sees it. A new one is told what is
    /// firing. One that is `dropped`, or that nobody has enrolled for a week, goes with what it has not taken.
    pub async fn enrol(&self, now: Timestamp, receivers: &[&str], dropped: &[&str]) -> Result<()> {
        run(async {
            let (now, mut tx) = (now.as_microsecond(), self.write().await?);
            for name in receivers {
                let renew =
                    sqlx::query("UPDATE receivers SET seen_at = $1 WHERE name = $2").bind(now).bind(*name);
                if renew.execute(&mut *tx).await?.rows_affected() == 0 {
                    sqlx::query("INSERT INTO receivers (name, seen_at) VALUES ($1, $2)")
                        .bind(*name)
                        .bind(now)
                        .execute(&mut *tx)
                        .await?;
                    sqlx::query(
                        "INSERT INTO outbox (receiver, alert, subject) SELECT $1, alert, subject FROM alerts",
                    )
                    .bind(*name)
                    .execute(&mut *tx)
                    .await?;
                }
            }
            for name in dropped {
                sqlx::query("DELETE FROM receivers WHERE name = $1").bind(*name).execute(&mut *tx).await?;
            }
            sqlx::query("DELETE FROM receivers WHERE seen_at < $1")
                .bind(now - micros(ABANDONED))
                .execute(&mut *tx)
                .await?;
            sqlx::query("DELETE FROM outbox WHERE receiver NOT IN (SELECT name FROM receivers)")
                .execute(&mut *tx)
                .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// The receiver's oldest that is due. Nobody else is given it, or a later one about its subject, for `hold`.
    pub async fn take_notification(
        &self,
        receiver: &str,
        now: Timestamp,
        hold: Duration,
    ) -> Result<Option<Notification>> {
        run(async {
            let look = sqlx::query(NEXT_DUE);
            if look.bind(receiver).bind(now.as_microsecond()).fetch_optional(&self.readers).await?.is_none() {
                return Ok(None);
            }
            let take = format!(
                "UPDATE outbox SET attempts = attempts + 1, not_before = $2 + $3 WHERE id = ({NEXT_DUE}) RETURNING *"
            );
            let (take, mut tx) = (sqlx::query(AssertSqlSafe(take)), self.write().await?);
            let row = take
                .bind(receiver)
                .bind(now.as_microsecond())
                .bind(micros(hold))
                .fetch_optional(&mut *tx)
                .await?;
            tx.commit().await?;
            let Some(row) = row.as_ref().map(Fields) else { return Ok(None) };
            Ok(Some(Notification {
                id: row.int("id")?,
                alert: read(&row)?,
                resolved: row.maybe_time("resolved_at")?,
                attempts: row.count("attempts")?,
            }))
        })
        .await
    }

    /// It was delivered, or is held until `retry`.
    pub async fn settle_notification(&self, id: i64, retry: Option<Timestamp>) -> Result<()> {
        run(async {
            let (mut tx, settle) = (
                self.write().await?,
                match retry {
                    Some(at) => sqlx::query("UPDATE outbox SET not_before = $1 WHERE id = $2")
                        .bind(at.as_microsecond()),
                    None => sqlx::query("DELETE FROM outbox WHERE id = $1"),
                },
            );
            settle.bind(id).execute(&mut *tx).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// How many each receiver has yet to take.
    pub async fn undelivered(&self) -> Result<Vec<(String, i64)>> {
        let query = sqlx::query_as(
            "SELECT receiver, count(*) FROM outbox GROUP BY receiver ORDER BY receiver",
        );
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }
}
