//! A subject's [`RestoreHistory`] as columns of its row.

use sqlx::{AnyConnection, AssertSqlSafe, Result};
use wattchdog_control::authority::history::RestoreHistory;

use crate::rows::{Fields, Sql};

pub(crate) const COLUMNS: &str =
    "unconfirmed_restores, last_restore, convicted_after, gave_up, in_outage, in_streak, queued";

/// In these columns, 0 is no action.
pub(crate) fn action_id(stored: i64) -> Option<i64> {
    (stored != 0).then_some(stored)
}

pub(crate) fn read(row: &Fields) -> Result<RestoreHistory> {
    Ok(RestoreHistory {
        unconfirmed: row.count("unconfirmed_restores")?,
        last: action_id(row.int("last_restore")?),
        convicted_after: action_id(row.int("convicted_after")?),
        gave_up: row.flag("gave_up")?,
        in_outage: row.flag("in_outage")?,
        in_streak: row.flag("in_streak")?,
        is_queued: row.flag("queued")?,
    })
}

pub(crate) async fn save(
    tx: &mut AnyConnection,
    subject: &str,
    history: RestoreHistory,
) -> Result<()> {
    sqlx::query(
        "UPDATE subjects SET unconfirmed_restores = $1, last_restore = $2, convicted_after = $3,
             gave_up = $4, in_outage = $5, in_streak = $6, queued = $7
         WHERE name = $8",
    )
    .bind(i64::from(history.unconfirmed))
    .bind(history.last.unwrap_or(0))
    .bind(history.convicted_after.unwrap_or(0))
    .bind(i64::from(history.gave_up))
    .bind(i64::from(history.in_outage))
    .bind(i64::from(history.in_streak))
    .bind(i64::from(history.is_queued))
    .bind(subject)
    .execute(tx)
    .await
    .map(drop)
}

/// A query for [`update`]. `condition` only spares it the rows that the change would leave as they are.
pub(crate) fn select<'a>(condition: &str) -> Sql<'a> {
    sqlx::query(AssertSqlSafe(format!(
        "SELECT name, failing, {COLUMNS} FROM subjects WHERE {condition}"
    )))
}

/// Applies `change` to each subject that `selected` finds.
pub(crate) async fn update(
    tx: &mut AnyConnection,
    selected: Sql<'_>,
    mut change: impl FnMut(&mut RestoreHistory, &Fields) -> Result<()>,
) -> Result<()> {
    for row in selected.fetch_all(&mut *tx).await? {
        let row = Fields(&row);
        let before = read(&row)?;
        let mut after = before;
        change(&mut after, &row)?;
        if after != before {
            save(tx, &row.text("name")?, after).await?;
        }
    }
    Ok(())
}
