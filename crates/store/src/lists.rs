//! The console's lists, each filtered and ordered, and its search.

use sqlx::AssertSqlSafe;
use wattchdog_control::gate::NodeRecord;
use wattchdog_health::ledger::Entries;
use wattchdog_runtime::store::Result;

use crate::gate::node_records;
use crate::ledger::{ENTRY, entry};
use crate::names::literal;
use crate::rows::storable;
use crate::{SqlStore, run};

#[derive(Clone, Copy, Default)]
pub enum ListOrder {
    #[default]
    TroubleFirst,
    Name,
    LatestFirst,
}

/// An empty text or state asks for all.
#[derive(Default)]
pub struct Listing<'a> {
    /// A part of a name, in any case.
    pub text: &'a str,
    pub state: &'a str,
    pub order: ListOrder,
    pub offset: u32,
    pub limit: u32,
}

/// For `LIKE`, against a name that `lower` has been applied to. SQLite's knows only ASCII.
fn anywhere(text: &str) -> String {
    format!("%{}%", literal(&text.to_ascii_lowercase()))
}

impl SqlStore {
    /// Those in the cluster.
    pub async fn list_nodes(&self, gate: i64, listing: &Listing<'_>) -> Result<Vec<NodeRecord>> {
        let order = match listing.order {
            ListOrder::TroubleFirst => {
                "trouble = '', state IN ('admitted', 'released', 'would_admit'), length(name), name"
            }
            ListOrder::Name => "name",
            ListOrder::LatestFirst => "since_at DESC, name",
        };
        // The names come from an index alone, so only one page's records are read.
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT * FROM nodes WHERE gate = $1 AND gone = 0 AND name IN (
                 SELECT name FROM nodes WHERE gate = $1 AND gone = 0 AND $2 IN ('', state)
                     AND ($3 = '%%' OR lower(name) LIKE $3 ESCAPE '!') ORDER BY {order} LIMIT $4 OFFSET $5
             ) ORDER BY {order}"
        )));
        let query = query
            .bind(gate)
            .bind(storable(listing.state))
            .bind(anywhere(listing.text))
            .bind(i64::from(listing.limit))
            .bind(i64::from(listing.offset))
            .try_map(|row| node_records::read(&row));
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }

    /// The GPUs that have a decision: their keys in order, and their entries.
    pub async fn list_decided(&self, listing: &Listing<'_>) -> Result<(Vec<String>, Entries)> {
        let order = match listing.order {
            ListOrder::TroubleFirst => "ruling, suspended DESC, ruled_at DESC, gpu",
            ListOrder::Name => "gpu",
            ListOrder::LatestFirst => "ruled_at DESC, gpu",
        };
        let query = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT {ENTRY} FROM gpus WHERE gpu IN (SELECT gpu FROM gpus WHERE ruling <> '')
                 AND $1 IN ('', CASE WHEN suspended = 1 THEN 'suspended' ELSE ruling END)
                 AND (lower(gpu) LIKE $2 ESCAPE '!' OR lower(serial) LIKE $2 ESCAPE '!') ORDER BY {order} LIMIT $3 OFFSET $4"
        )));
        let query = query
            .bind(storable(listing.state))
            .bind(anywhere(listing.text))
            .bind(i64::from(listing.limit))
            .bind(i64::from(listing.offset));
        run(async {
            let rows = query.fetch_all(&self.readers).await?;
            let entries = rows
                .into_iter()
                .map(entry)
                .collect::<sqlx::Result<Vec<_>>>()?;
            let keys = entries.iter().map(|(key, _)| key.clone()).collect();
            Ok((keys, Entries(entries.into_iter().collect())))
        })
        .await
    }

    async fn names(&self, query: &'static str, text: &str, limit: u32) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(query)
            .bind(anywhere(text))
            .bind(i64::from(limit));
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }

    /// Those in a cluster or under Slurm. The shortest come first, and so a whole name does.
    pub async fn nodes_named(&self, text: &str, limit: u32) -> Result<Vec<String>> {
        let query = "SELECT name FROM (SELECT name FROM nodes WHERE gone = 0 AND lower(name) LIKE $1 ESCAPE '!'
                UNION SELECT name FROM findings WHERE kind = 'slurm_node' AND lower(name) LIKE $1 ESCAPE '!') AS found
            ORDER BY length(name), name LIMIT $2";
        self.names(query, text, limit).await
    }

    /// By a part of a UUID or of a serial. It reads the whole table.
    pub async fn gpus_named(&self, text: &str, limit: u32) -> Result<Vec<String>> {
        let query = "SELECT CASE WHEN gpu LIKE 'serial:%' THEN serial ELSE gpu END FROM gpus
            WHERE lower(gpu) LIKE $1 ESCAPE '!' OR lower(serial) LIKE $1 ESCAPE '!' LIMIT $2";
        self.names(query, text, limit).await
    }
}
