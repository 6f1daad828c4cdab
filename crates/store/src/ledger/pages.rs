//! Reads the whole ledger a page at a time, for an export.
//!
//! Each page is a query of its own, so a slow reader holds no snapshot and meets no time limit.

use sqlx::AssertSqlSafe;
use wattchdog_health::ledger::{self, Entries, Entry, Event};
use wattchdog_runtime::store::Result;

use super::{ENTRY, damaged, entries, entry, list};
use crate::{SqlStore, run};

const PAGE: i64 = 500;

/// The last event that was read: its time, kind, GPU and node.
pub struct EventCursor(i64, String, String, String);

impl Default for EventCursor {
    fn default() -> Self {
        Self(i64::MIN, String::new(), String::new(), String::new())
    }
}

impl SqlStore {
    /// In order of time. An empty page is the end.
    pub async fn next_events(&self, cursor: &mut EventCursor) -> Result<Vec<Event>> {
        run(async {
            let query = sqlx::query_as(
                "SELECT at, kind, gpu, node, event FROM gpu_events WHERE (at, kind, gpu, node) > ($1, $2, $3, $4)
                 ORDER BY at, kind, gpu, node LIMIT $5",
            );
            let EventCursor(at, kind, gpu, node) = &*cursor;
            let query = query.bind(*at).bind(kind.clone()).bind(gpu.clone()).bind(node.clone()).bind(PAGE);
            let rows: Vec<(i64, String, String, String, String)> = query.fetch_all(&self.readers).await?;
            let mut events = Vec::new();
            for (at, kind, gpu, node, event) in rows {
                events.push(serde_json::from_str(&event).map_err(damaged)?);
                *cursor = EventCursor(at, kind, gpu, node);
            }
            Ok(events)
        })
        .await
    }

    /// The digests of the evidence that is kept, in order.
    pub async fn digests_after(&self, after: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT digest FROM gpu_evidence WHERE digest > $1 ORDER BY digest LIMIT $2",
        );
        run(async {
            Ok(query
                .bind(after)
                .bind(PAGE)
                .fetch_all(&self.readers)
                .await?)
        })
        .await
    }

    /// The entries after this key, and all that their decisions depend on. `after` becomes the last key.
    pub async fn next_entries(&self, after: &mut String) -> Result<(Vec<Entry>, Entries)> {
        run(async {
            let query = format!("SELECT {ENTRY} FROM gpus WHERE gpu > $1 ORDER BY gpu LIMIT $2");
            let query = sqlx::query_as(AssertSqlSafe(query))
                .bind(after.clone())
                .bind(PAGE);
            let rows = query.fetch_all(&self.readers).await?;
            let page = rows
                .into_iter()
                .map(entry)
                .collect::<sqlx::Result<Vec<_>>>()?;
            if let Some((last, _)) = page.last() {
                after.clone_from(last);
            }
            let boards = Vec::from_iter(
                page.iter()
                    .filter_map(|(_, gpu)| ledger::key(None, gpu.serial.as_ref())),
            );
            let condition = format!("gpu IN {}", list(boards.iter().map(String::as_str)));
            let mut related = entries(&self.readers, &condition).await?;
            related.0.extend(page.iter().cloned());
            Ok((page.into_iter().map(|(_, gpu)| gpu).collect(), related))
        })
        .await
    }
}
