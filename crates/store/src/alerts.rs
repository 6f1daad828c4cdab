//! The alerts that are firing. A change and its notifications are one transaction, so any replica may
//! look, and none is lost or made twice.

use std::collections::{HashMap, HashSet};

use sqlx::AnyConnection;
use wattchdog_control::Moment;
use wattchdog_control::evidence::Fault;
use wattchdog_runtime::alerts::{
    Alert, AlertStore, Change, Firing, Handover, JUST_RESTORED, Restore, Review, Survey,
};
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::Result;

use crate::gate::node_records;
use crate::rows::{self, Fields, micros, storable};
use crate::{SqlStore, outbox, run};

/// So that no transaction keeps a watcher waiting. The rest are found again at the next look.
const CHANGES_AT_ONCE: usize = 500;

pub(crate) fn read(row: &Fields) -> sqlx::Result<Alert> {
    Fields::valid("alert", serde_json::from_str(&row.text("alert")?).ok())
}

pub(crate) fn to_json(alert: &Alert) -> crate::Result<String> {
    Ok(serde_json::to_string(alert).map_err(std::io::Error::from)?)
}

fn read_with_stage(row: &Fields) -> sqlx::Result<Alert> {
    Ok(Alert {
        stage: row.text("stage")?,
        ..read(row)?
    })
}

/// The one with this name and subject.
async fn stored(tx: &mut AnyConnection, alert: &Alert) -> sqlx::Result<Option<Alert>> {
    let find = sqlx::query("SELECT alert, stage FROM alerts WHERE name = $1 AND subject = $2");
    let row = find
        .bind(alert.name.clone())
        .bind(storable(&alert.subject))
        .fetch_optional(tx)
        .await?;
    row.map(|row| read_with_stage(&Fields(&row))).transpose()
}

async fn firing(connection: &mut AnyConnection) -> sqlx::Result<Firing> {
    let rows = sqlx::query("SELECT alert, stage FROM alerts")
        .fetch_all(connection)
        .await?;
    rows.iter()
        .map(|row| read_with_stage(&Fields(row)))
        .collect()
}

async fn save(tx: &mut AnyConnection, alert: &Alert, change: Change) -> crate::Result<()> {
    let write = match change {
        Change::Ended => sqlx::query("DELETE FROM alerts WHERE name = $1 AND subject = $2"),
        Change::Began | Change::Updated | Change::Reworded => sqlx::query(
            "INSERT INTO alerts (alert, stage, name, subject) VALUES ($1, $2, $3, $4)
             ON CONFLICT (name, subject) DO UPDATE SET alert = excluded.alert, stage = excluded.stage",
        )
        .bind(to_json(alert)?)
        .bind(storable(&alert.stage)),
    };
    write
        .bind(alert.name.clone())
        .bind(storable(&alert.subject))
        .execute(tx)
        .await?;
    Ok(())
}

/// By subject, those that began after `lately` and those that no completion has confirmed.
async fn restores(
    connection: &mut AnyConnection,
    lately: i64,
) -> sqlx::Result<HashMap<String, Restore>> {
    let unconfirmed = sqlx::query_as(
        "SELECT name, actions.cause FROM subjects JOIN actions ON actions.id = last_restore
         WHERE state IN ('restoring', 'recovering') AND by_hand = 0",
    );
    let recent = sqlx::query_as(
        "SELECT subject, cause FROM actions
         WHERE kind = 'restore' AND started_at > $1 AND by_hand = 0 AND coalesce(result, '') <> 'not_started' ORDER BY started_at",
    );
    let mut all = HashMap::new();
    for (query, is_recent) in [(unconfirmed, false), (recent.bind(lately), true)] {
        let found: Vec<(String, Option<String>)> = query.fetch_all(&mut *connection).await?;
        for (subject, cause) in found {
            all.insert(
                subject,
                Restore {
                    cause: cause.as_deref().and_then(|name| name.parse::<Fault>().ok()),
                    is_recent,
                },
            );
        }
    }
    Ok(all)
}

impl SqlStore {
    /// The critical ones first.
    pub async fn alerts(&self) -> Result<Vec<Alert>> {
        run(async {
            Ok(firing(&mut *self.readers.acquire().await?)
                .await?
                .by_severity())
        })
        .await
    }

    /// As [`AlertStore::review`]. Returns the records of what changed.
    pub async fn review_alerts(&self, now: Moment, more: &Survey) -> Result<Vec<Record>> {
        Ok(self.review(now, more).await?.records)
    }

    /// What is firing, and how that should change.
    async fn changes(
        &self,
        connection: &mut AnyConnection,
        now: Moment,
        more: &Survey,
    ) -> crate::Result<(Firing, Vec<(Alert, Change)>)> {
        let lately = now.wall.as_microsecond() - micros(JUST_RESTORED);
        // First, so that the rest is at least as new as what any of these was made from.
        let before = firing(connection).await?;
        let gates = self.summaries(connection).await?;
        let survey = Survey {
            nodes: node_records::alerting(connection, &gates, now.wall).await?,
            restores: restores(connection, lately).await?,
            subjects: self.troubled(connection, now, lately).await?,
            stand_downs: rows::stand_downs(connection, None).await?,
            gates,
            waste: more.waste.clone(),
            abandoned: more.abandoned.clone(),
            meter_failure: more.meter_failure.clone(),
            is_settling: more.is_settling,
        };
        let changes = before.changes_to(&survey.alerts(now, &before));
        Ok((before, changes))
    }
}

impl AlertStore for SqlStore {
    /// The look itself holds no lock, and a quiet one writes nothing.
    async fn review(&self, now: Moment, more: &Survey) -> Result<Review> {
        run(async {
            self.still_there()?;
            let (mut firing, changes) = self
                .changes(&mut *self.readers.acquire().await?, now, more)
                .await?;
            if changes.is_empty() {
                return Ok(Review {
                    records: Vec::new(),
                    firing,
                });
            }
            let mut tx = self.write().await?;
            let mut records = Vec::new();
            for (alert, change) in changes.into_iter().take(CHANGES_AT_ONCE) {
                // Another replica has changed it since we looked.
                if stored(&mut tx, &alert).await?.as_ref()
                    != firing.get(&alert.name, &alert.subject)
                {
                    continue;
                }
                save(&mut tx, &alert, change).await?;
                firing.apply(&alert, change);
                if change.is_told() {
                    outbox::post(&mut tx, None, &alert, change.resolved_at(now)).await?;
                    records.push(change.record(&alert, now));
                }
            }
            rows::append_all(&mut tx, &records).await?;
            tx.commit().await?;
            Ok(Review { records, firing })
        })
        .await
    }

    async fn adopt(&self, now: Moment, handover: &Handover) -> Result<()> {
        run(async {
            let mut tx = self.write().await?;
            let receivers: Vec<String> = sqlx::query_scalar("SELECT name FROM receivers")
                .fetch_all(&mut *tx)
                .await?;
            let pending = sqlx::query_as("SELECT DISTINCT receiver, subject FROM outbox")
                .fetch_all(&mut *tx)
                .await?;
            let pending = HashSet::<(String, Option<String>)>::from_iter(pending);

            for (receiver, notifications) in &handover.unsent {
                for notification in notifications {
                    outbox::post(
                        &mut tx,
                        Some(receiver),
                        &notification.alert,
                        notification.resolved,
                    )
                    .await?;
                }
            }
            for (alert, change) in &handover.changes {
                let is_stored = stored(&mut tx, alert).await?.is_some();
                let is_known = match change {
                    Change::Began => is_stored,
                    Change::Ended | Change::Updated | Change::Reworded => !is_stored,
                };
                if is_known {
                    continue;
                }
                save(&mut tx, alert, *change).await?;
                for receiver in receivers.iter().filter(|_| change.is_told()) {
                    // An older notification that is still in the outbox would otherwise have the last word.
                    let is_behind = [Some(alert.subject.clone()), None]
                        .into_iter()
                        .any(|subject| pending.contains(&(receiver.clone(), subject)));
                    if is_behind || !handover.unsent.contains_key(receiver) {
                        outbox::post(&mut tx, Some(receiver), alert, change.resolved_at(now))
                            .await?;
                    }
                }
            }
            // The reply to an earlier try may have been lost.
            for record in &handover.records {
                rows::append_unless_there(&mut tx, record).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }
}
