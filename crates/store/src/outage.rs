//! The fleet around a subject: how much of it is failing, and whose turn it is.

use jiff::Timestamp;
use sqlx::AnyConnection;
use wattchdog_control::authority::Fleet;

use crate::rows::Fields;
use crate::{Result, Session, liveness};

impl Session {
    pub(crate) async fn fleet(
        &self,
        tx: &mut AnyConnection,
        subject: &str,
        onset: Timestamp,
    ) -> Result<Fleet> {
        let roll = liveness::roll(tx, &self.store.backend).await?;
        let mut fleet =
            Fleet { awaited: awaited(tx).await?.filter(|name| name != subject), ..Fleet::default() };
        let by_watcher = sqlx::query(
            "SELECT watcher, count(*) AS watched,
                 count(*) FILTER (WHERE failing + unconfirmed_restores > 0) AS failing,
                 count(*) FILTER (WHERE failing + unconfirmed_restores = 0 AND coalesce(proof_at, 0) < $1) AS unheard
             FROM subjects WHERE watcher IS NOT NULL AND state NOT IN ('asleep', 'disarmed') GROUP BY watcher",
        );
        for row in by_watcher.bind(onset.as_microsecond()).fetch_all(tx).await? {
            let row = Fields(&row);
            let watcher = row.int("watcher")?;
            if watcher == self.id || roll.is_alive(watcher) {
                fleet.watched += row.count("watched")?;
                fleet.failing += row.count("failing")?;
                fleet.unheard += row.count("unheard")?;
            }
        }
        Ok(fleet)
    }
}

/// A restore stays unconfirmed when its watcher crashes, so a dead watcher's subjects count here.
async fn awaited(connection: &mut AnyConnection) -> Result<Option<String>> {
    let latest = "SELECT name FROM subjects
        WHERE unconfirmed_restores > 0 AND watcher IS NOT NULL AND (in_outage = 1 OR gave_up = 0)
        ORDER BY last_restore DESC LIMIT 1";
    Ok(sqlx::query_scalar(latest).fetch_optional(connection).await?)
}

pub(crate) async fn declare(tx: &mut AnyConnection) -> Result<()> {
    let mark = "UPDATE subjects SET in_outage = 1
        WHERE in_outage = 0 AND gave_up = 0 AND failing + unconfirmed_restores > 0";
    Ok(sqlx::query(mark).execute(tx).await.map(drop)?)
}

/// Only a hint to probe now and not after a back-off. Whoever asks first may still go first.
pub(crate) async fn is_next(connection: &mut AnyConnection, subject: &str) -> Result<bool> {
    if let Some(awaited) = awaited(connection).await? {
        return Ok(awaited == subject);
    }
    let first = "SELECT name FROM subjects
        WHERE in_outage = 1 AND state = 'failing' AND may_restore = 1 AND watcher IS NOT NULL ORDER BY name LIMIT 1";
    let first: Option<String> = sqlx::query_scalar(first).fetch_optional(connection).await?;
    Ok(first.as_deref() == Some(subject))
}
