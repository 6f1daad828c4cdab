//! The alerts that are firing, and the notifications of their changes. A change and its notifications are
//! one transaction, so any replica may look, and none is lost or made twice.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::AnyConnection;
use wattchdog_control::Moment;
use wattchdog_runtime::alerts::{Alert, Survey};
use wattchdog_runtime::journal::{self, Record};
use wattchdog_runtime::store::Result;

use crate::gate::dossiers;
use crate::rows::{self, Fields, micros, storable};
use crate::{SqlStore, run};

/// Far longer than the time between two looks.
const JUST_RESTORED: Duration = Duration::from_secs(15);

const ABANDONED: Duration = Duration::from_secs(7 * 86_400);

pub struct Notification {
    pub id: i64,
    pub alert: Alert,
    pub resolved: Option<Timestamp>,
    /// With this one.
    pub attempts: u32,
}

/// What has become of an alert since the last look.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Began,
    Ended,
    /// Its receivers are told again.
    Updated,
    /// Only the pages show it.
    Reworded,
}

fn read(row: &Fields) -> sqlx::Result<Alert> {
    Fields::valid("alert", serde_json::from_str(&row.text("alert")?).ok())
}

async fn firing(connection: &mut AnyConnection) -> sqlx::Result<Vec<Alert>> {
    let mut all = sqlx::query("SELECT alert FROM alerts")
        .try_map(|row| read(&Fields(&row)))
        .fetch_all(connection)
        .await?;
    all.sort_by(|a, b| (&a.severity, &a.name, &a.subject).cmp(&(&b.severity, &b.name, &b.subject)));
    Ok(all)
}

impl SqlStore {
    /// The critical ones first.
    pub async fn alerts(&self) -> Result<Vec<Alert>> {
        run(async { Ok(firing(&mut *self.readers.acquire().await?).await?) }).await
    }

    async fn changes(
        &self,
        connection: &mut AnyConnection,
        now: Moment,
        more: &Survey,
    ) -> crate::Result<Vec<(Alert, Change)>> {
        let lately = now.wall.as_microsecond() - micros(JUST_RESTORED);
        let restored =
            sqlx::query_scalar("SELECT subject FROM actions WHERE started_at > $1 AND by_hand = 0")
                .bind(lately);
        let unconfirmed = sqlx::query_scalar(
            "SELECT name FROM subjects JOIN actions ON actions.id = last_restore
             WHERE state IN ('restoring', 'recovering') AND by_hand = 0",
        );
        let gates = self.summaries(connection).await?;
        let survey = Survey {
            nodes: dossiers::alerting(connection, &gates, now.wall).await?,
            restored: restored.fetch_all(&mut *connection).await?,
            unconfirmed: unconfirmed.fetch_all(&mut *connection).await?,
            subjects: self.troubled(connection, lately).await?,
            stand_downs: rows::stand_downs(connection, None).await?,
            gates,
            waste: more.waste.clone(),
            meter_failure: more.meter_failure.clone(),
        };
        let before = firing(connection).await?;
        let after = survey.alerts(now, &before);
        let is_same = |a: &Alert, b: &Alert| (&a.name, &a.subject) == (&b.name, &b.subject);
        let ended = before.iter().filter(|old| !after.iter().any(|new| is_same(old, new)));
        let mut changes = Vec::from_iter(ended.map(|old| (old.clone(), Change::Ended)));
        for new in after {
            match before.iter().find(|old| is_same(old, &new)) {
                None => changes.push((new, Change::Began)),
                Some(old) if old.updated != new.updated => changes.push((new, Change::Updated)),
                Some(old) if *old != new => changes.push((new, Change::Reworded)),
                Some(_) => {}
            }
        }
        Ok(changes)
    }

    /// `more` has what the store cannot work out. Returns the records of what changed; a quiet look writes nothing.
    pub async fn review_alerts(&self, now: Moment, more: &Survey) -> Result<Vec<Record>> {
        run(async {
            if self.changes(&mut *self.readers.acquire().await?, now, more).await?.is_empty() {
                return Ok(Vec::new());
            }
            let (mut tx, mut records) = (self.write().await?, Vec::new());
            for (alert, change) in self.changes(&mut tx, now, more).await? {
                let json = serde_json::to_string(&alert).map_err(std::io::Error::from)?;
                let begins = change != Change::Ended;
                let write = match change {
                    Change::Began => sqlx::query("INSERT INTO alerts (alert, name, subject) VALUES ($1, $2, $3)").bind(json.clone()),
                    Change::Updated | Change::Reworded => {
                        sqlx::query("UPDATE alerts SET alert = $1 WHERE name = $2 AND subject = $3").bind(json.clone())
                    }
                    Change::Ended => sqlx::query("DELETE FROM alerts WHERE name = $1 AND subject = $2"),
                };
                write.bind(alert.name.clone()).bind(storable(&alert.subject)).execute(&mut *tx).await?;
                if change == Change::Reworded {
                    continue;
                }
                let post = sqlx::query("INSERT INTO outbox (receiver, alert, resolved_at) SELECT name, $1, nullif($2, 0) FROM receivers");
                post.bind(json).bind(if begins { 0 } else { now.wall.as_microsecond() }).execute(&mut *tx).await?;
                let subject = if alert.subject.is_empty() { journal::SERVICE } else { &alert.subject };
                records.push(journal::alert(&alert.name, begins, &alert.summary).about(subject, now));
            }
            rows::append_all(&mut tx, &records).await?;
            tx.commit().await?;
            Ok(records)
        })
        .await
    }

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
                    sqlx::query("INSERT INTO outbox (receiver, alert) SELECT $1, alert FROM alerts")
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

    /// The receiver's oldest, if that is due. Nobody else is given it, or any after it, for `hold`.
    pub async fn take_notification(
        &self,
        receiver: &str,
        now: Timestamp,
        hold: Duration,
    ) -> Result<Option<Notification>> {
        run(async {
            // One that is held further ahead than anything can be was dated by a wrong clock.
            let due = "receiver = $1 AND id = (SELECT min(id) FROM outbox WHERE receiver = $1)
                AND not_before NOT BETWEEN $2 + 1 AND $2 + 3600000000";
            let look = sqlx::query(sqlx::AssertSqlSafe(format!("SELECT 1 FROM outbox WHERE {due}")));
            if look.bind(receiver).bind(now.as_microsecond()).fetch_optional(&self.readers).await?.is_none() {
                return Ok(None);
            }
            let take = format!(
                "UPDATE outbox SET attempts = attempts + 1, not_before = $2 + $3 WHERE {due} RETURNING *"
            );
            let (take, mut tx) = (sqlx::query(sqlx::AssertSqlSafe(take)), self.write().await?);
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

    /// It was delivered, or is to be tried again at `retry`.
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
        let query =
            sqlx::query_as("SELECT receiver, count(*) FROM outbox GROUP BY receiver ORDER BY receiver");
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }
}
