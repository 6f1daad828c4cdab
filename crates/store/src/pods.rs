//! Pods as subjects. A restore deletes one, so it is the next one that shows whether that has helped.

use crate::restore_history;
use crate::rows::Fields;
use sqlx::AnyConnection;
use wattchdog_runtime::store::{Claim, DEPARTED};

use crate::{Result, Session, liveness};

impl Session {
    pub(crate) async fn retire_pods(&self, workload: &str, present: &[&str]) -> Result<()> {
        let mut tx = self.store.write().await?;
        let members = liveness::members(&mut tx, &self.store.backend).await?;
        let all =
            sqlx::query_as("SELECT name, watcher FROM subjects WHERE workload = $1").bind(workload);
        let all: Vec<(String, Option<i64>)> = all.fetch_all(&mut *tx).await?;
        for (name, watcher) in all
            .into_iter()
            .filter(|(name, _)| !present.contains(&&**name))
        {
            // Its watcher keeps it, since that may still have a restore's result to write.
            sqlx::query(
                "UPDATE subjects SET departed = 1, watcher = $1, state = 'recovering', detail = $2, cause = NULL,
                     refusal = NULL, next_probe_at = NULL WHERE name = $3",
            )
            .bind(watcher.filter(|id| members.is_alive(*id)).unwrap_or(self.id))
            .bind(DEPARTED)
            .bind(name.clone())
            .execute(&mut *tx)
            .await?;
            if !watcher.is_some_and(|id| id == self.id || members.is_alive(id)) {
                let close = "UPDATE actions SET result = 'interrupted' WHERE subject = $1 AND kind = 'restore' AND result IS NULL";
                sqlx::query(close).bind(name).execute(&mut *tx).await?;
            }
        }
        sweep(&mut tx).await?;
        Ok(tx.commit().await?)
    }
}

/// Removes the pods that have gone and left nothing open.
pub(crate) async fn sweep(tx: &mut AnyConnection) -> sqlx::Result<()> {
    let delete = "DELETE FROM subjects WHERE departed = 1 AND unconfirmed_restores = 0
        AND name NOT IN (SELECT subject FROM actions WHERE kind = 'restore' AND result IS NULL)";
    sqlx::query(delete).execute(tx).await.map(drop)
}

/// Makes a new pod's row from that of the pod which has waited longest for a successor, if there is one.
pub(crate) async fn succeed(
    tx: &mut AnyConnection,
    claim: &Claim,
    workload: &str,
) -> sqlx::Result<()> {
    let eldest = restore_history::select(
        "workload = $1 AND departed = 1 AND unconfirmed_restores > 0
             AND NOT EXISTS (SELECT 1 FROM subjects WHERE name = $2)
         ORDER BY last_restore LIMIT 1",
    );
    let eldest = eldest
        .bind(workload)
        .bind(claim.name.as_str())
        .fetch_optional(&mut *tx)
        .await?;
    let Some(eldest) = eldest.as_ref().map(Fields) else {
        return Ok(());
    };
    let mut history = restore_history::read(&eldest)?;
    let eldest = eldest.text("name")?;
    let insert = "INSERT INTO subjects (name, url, recipe, may_restore, updated_at) VALUES ($1, '', '', 0, 0)";
    sqlx::query(insert)
        .bind(claim.name.as_str())
        .execute(&mut *tx)
        .await?;
    restore_history::save(tx, &claim.name, history.hand_over()).await?;
    restore_history::save(tx, &eldest, history).await?;
    sqlx::query("UPDATE subjects SET failing = 0 WHERE name = $1")
        .bind(eldest)
        .execute(&mut *tx)
        .await?;
    sweep(tx).await
}
