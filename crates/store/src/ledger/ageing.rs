//! Removes the raw output of old checks that passed. Their events stay.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_health::ledger::Event;
use wattchdog_runtime::store::Result;

use crate::rows::{ROWS_A_STATEMENT, places, storable};
use crate::{SqlStore, run};

/// Of one transaction. Each may be megabytes.
const OUTPUTS_AT_ONCE: usize = 50;
/// A service that has not aged the ledger for this long is taken to have gone.
const SERVICE_SILENCE: Duration = Duration::from_secs(7 * 86_400);

/// Notes what these events need of their evidence. It gives the same result in any order.
pub(super) async fn note_uses(tx: &mut AnyConnection, events: &[Event]) -> sqlx::Result<()> {
    let mut uses = BTreeMap::new();
    for event in events {
        let Some(digest) = &event.evidence else {
            continue;
        };
        let (last_at, is_needed) = uses.entry(storable(digest)).or_insert((i64::MIN, false));
        *last_at = event.time.as_microsecond().max(*last_at);
        *is_needed |= !event.is_pass();
    }
    for uses in Vec::from_iter(uses).chunks(ROWS_A_STATEMENT) {
        let statement = format!(
            "INSERT INTO gpu_evidence_uses AS known (digest, last_at, needed) VALUES {}
             ON CONFLICT (digest) DO UPDATE SET needed = known.needed | excluded.needed,
                 last_at = CASE WHEN known.last_at > excluded.last_at THEN known.last_at ELSE excluded.last_at END",
            places(uses.len(), 3)
        );
        let mut upsert = sqlx::query(AssertSqlSafe(statement));
        for (digest, (last_at, is_needed)) in uses {
            upsert = upsert
                .bind(digest.clone())
                .bind(*last_at)
                .bind(i64::from(*is_needed));
        }
        upsert.execute(&mut *tx).await?;
    }
    Ok(())
}

/// Whether a card that was checked at this time is condemned or suspended now. A claim counts such a card's
/// sightings, also those in which it passed.
async fn saw_a_condemned_card(tx: &mut AnyConnection, at: i64) -> sqlx::Result<bool> {
    let query = sqlx::query(
        "SELECT 1 FROM gpu_events AS seen
             JOIN gpus AS card ON card.gpu = seen.gpu
             JOIN gpus AS ruled ON ruled.gpu IN (card.gpu, 'serial:' || card.serial_key)
         WHERE seen.at = $1 AND seen.kind = 'check' AND (ruled.ruling = 'condemned' OR ruled.suspended = 1) LIMIT 1",
    );
    Ok(query.bind(at).fetch_optional(tx).await?.is_some())
}

async fn old_passes(
    connection: &mut AnyConnection,
    before: Timestamp,
) -> sqlx::Result<Vec<(String, i64)>> {
    let query = sqlx::query_as(
        "SELECT digest, last_at FROM gpu_evidence_uses WHERE needed = 0 AND last_at < $1 LIMIT $2",
    );
    query
        .bind(before.as_microsecond())
        .bind(OUTPUTS_AT_ONCE as i64)
        .fetch_all(connection)
        .await
}

/// Returns whether there may be more.
async fn remove_some(tx: &mut AnyConnection, before: Timestamp) -> sqlx::Result<bool> {
    let old = old_passes(tx, before).await?;
    for (digest, last_at) in &old {
        let statements: &[&'static str] = match saw_a_condemned_card(tx, *last_at).await? {
            true => &["UPDATE gpu_evidence_uses SET needed = 1 WHERE digest = $1"],
            false => &[
                "DELETE FROM gpu_evidence WHERE digest = $1",
                "DELETE FROM gpu_evidence_uses WHERE digest = $1",
            ],
        };
        for statement in statements {
            sqlx::query(*statement)
                .bind(digest.clone())
                .execute(&mut *tx)
                .await?;
        }
    }
    Ok(old.len() == OUTPUTS_AT_ONCE)
}

/// The service's turn, in its transaction. Returns whether there may be more.
pub(crate) async fn age_for_service(
    tx: &mut AnyConnection,
    before: Timestamp,
) -> sqlx::Result<bool> {
    let note = sqlx::query(
        "INSERT INTO findings (kind, name, at, body) VALUES ('ageing', 'service', $1, '{}')
         ON CONFLICT (kind, name) DO UPDATE SET at = excluded.at",
    );
    note.bind(Timestamp::now().as_microsecond())
        .execute(&mut *tx)
        .await?;
    remove_some(tx, before).await
}

impl SqlStore {
    /// For sites that only run `check`. Where a service ages this store it does nothing, since the
    /// service's config may keep more than the node's.
    pub async fn age_after_check(&self, now: Timestamp, keep: Duration) -> Result<()> {
        run(async {
            let (Ok(before), Ok(silent_since)) =
                (now.checked_sub(keep), now.checked_sub(SERVICE_SILENCE))
            else {
                return Ok(());
            };
            let service = sqlx::query(
                "SELECT 1 FROM findings WHERE kind = 'ageing' AND name = 'service' AND at > $1",
            );
            let has_service = service
                .bind(silent_since.as_microsecond())
                .fetch_optional(&self.readers)
                .await?
                .is_some();
            if has_service
                || old_passes(&mut *self.readers.acquire().await?, before)
                    .await?
                    .is_empty()
            {
                return Ok(());
            }
            let mut tx = self.write().await?;
            remove_some(&mut tx, before).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
