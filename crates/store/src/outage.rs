//! The fleet around a subject: how much of it is failing, and whose turn it is.

use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_control::Moment;
use wattchdog_control::authority::Fleet;
use wattchdog_control::authority::outage::{Queue, Tried};

use crate::heartbeats::Watchers;
use crate::rows::{Fields, id_list};
use crate::{Result, Session};

impl Session {
    pub(crate) async fn fleet(&self, tx: &mut AnyConnection, now: Moment, onset: Timestamp) -> Result<Fleet> {
        let watchers = Watchers::read(tx, &self.store.backend).await?;
        let absent = Vec::from_iter(watchers.absent(now).filter(|watcher| *watcher != self.id));
        let mut fleet = Fleet { queue: queue(tx, &absent).await?, ..Fleet::default() };
        let by_watcher = sqlx::query(
            "SELECT watcher, count(*) AS watched,
                 count(*) FILTER (WHERE failing + unconfirmed_restores > 0) AS failing,
                 count(*) FILTER (WHERE failing + unconfirmed_restores = 0 AND coalesce(proof_at, 0) < $1) AS unheard
             FROM subjects WHERE watcher IS NOT NULL AND state NOT IN ('asleep', 'disarmed') GROUP BY watcher",
        );
        for row in by_watcher.bind(onset.as_microsecond()).fetch_all(tx).await? {
            let row = Fields(&row);
            if !absent.contains(&row.int("watcher")?) {
                fleet.watched += row.count("watched")?;
                fleet.failing += row.count("failing")?;
                fleet.unheard += row.count("unheard")?;
            }
        }
        Ok(fleet)
    }
}

/// A restore stays unconfirmed when its watcher crashes, so an absent watcher's subjects count as tried.
/// They do not count as untried, since they will not take their turn.
pub(crate) async fn queue(connection: &mut AnyConnection, absent: &[i64]) -> Result<Queue> {
    let mut queue = Queue::default();
    let tried = sqlx::query(
        "SELECT name, last_restore, convicted_after, in_streak, queued, started_at, started_boot, started_uptime
         FROM subjects JOIN actions ON actions.id = last_restore
         WHERE unconfirmed_restores > 0 AND watcher IS NOT NULL AND (in_outage = 1 OR gave_up = 0)",
    );
    for row in tried.fetch_all(&mut *connection).await?.iter().map(Fields) {
        queue.tried.push(Tried {
            name: row.text("name")?,
            restore: row.int("last_restore")?,
            started: row.moment("started")?,
            is_convicted_again: row.int("convicted_after")? >= row.int("last_restore")?,
            is_in_streak: row.flag("in_streak")?,
            is_queued: row.flag("queued")?,
        });
    }
    let untried = format!(
        "SELECT name FROM subjects WHERE queued = 1 AND unconfirmed_restores = 0 AND state = 'failing'
             AND watcher NOT IN ({}) ORDER BY name LIMIT 1",
        id_list(absent.iter().copied())
    );
    queue.untried = sqlx::query_scalar(AssertSqlSafe(untried)).fetch_optional(connection).await?;
    Ok(queue)
}

/// The subject has been convicted, and the authority has ruled on it.
pub(crate) async fn note_conviction(tx: &mut AnyConnection, subject: &str, is_queued: bool) -> Result<()> {
    let note = sqlx::query("UPDATE subjects SET convicted_after = last_restore, queued = $1 WHERE name = $2");
    note.bind(i64::from(is_queued)).bind(subject).execute(tx).await?;
    Ok(())
}

/// A completion has passed. If it was restored, that ends the streak of restores that did not help.
pub(crate) async fn confirm(tx: &mut AnyConnection, subject: &str, was_restored: bool) -> Result<()> {
    if was_restored {
        let end_streak = "UPDATE subjects SET in_streak = 0 WHERE unconfirmed_restores > 0 AND in_streak = 1";
        sqlx::query(end_streak).execute(&mut *tx).await?;
    }
    let confirm = "UPDATE subjects SET unconfirmed_restores = 0, in_outage = 0, queued = 0 WHERE name = $1";
    sqlx::query(confirm).bind(subject).execute(tx).await?;
    Ok(())
}

pub(crate) async fn declare(tx: &mut AnyConnection) -> Result<()> {
    let mark = "UPDATE subjects SET in_outage = 1
        WHERE in_outage = 0 AND gave_up = 0 AND failing + unconfirmed_restores > 0";
    Ok(sqlx::query(mark).execute(tx).await.map(drop)?)
}
