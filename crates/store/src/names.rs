//! Finds a node by its instance's id, and a GPU by the start of its UUID. Both read a whole table.

use wattchdog_runtime::store::Result;

use crate::rows::storable;
use crate::{SqlStore, run};

/// Enough to show that a name is ambiguous, and to choose from.
const MOST: i64 = 6;

/// For `LIKE`, with `!` as the escape.
pub(crate) fn literal(text: &str) -> String {
    storable(text)
        .replace('!', "!!")
        .replace('%', "!%")
        .replace('_', "!_")
}

impl SqlStore {
    /// The names of the nodes that a gate or a check has seen on this instance. `id` is a whole provider id, or its end.
    pub async fn nodes_on_instance(&self, id: &str) -> Result<Vec<String>> {
        let id = literal(id);
        let of_gates = sqlx::query_scalar(
            r#"SELECT DISTINCT name FROM nodes
               WHERE details LIKE '{"provider!_id":"%/' || $1 || '","phase"%' ESCAPE '!'
                  OR details LIKE '{"provider!_id":"' || $1 || '","phase"%' ESCAPE '!' LIMIT $2"#,
        );
        let of_checks = sqlx::query_scalar(
            r#"SELECT DISTINCT node FROM gpu_events WHERE event LIKE '%"instance":"' || $1 || '"%' ESCAPE '!' AND node <> '' LIMIT $2"#,
        );
        run(async {
            let nodes: Vec<String> = of_gates
                .bind(&id)
                .bind(MOST)
                .fetch_all(&self.readers)
                .await?;
            if !nodes.is_empty() {
                return Ok(nodes);
            }
            Ok(of_checks
                .bind(&id)
                .bind(MOST)
                .fetch_all(&self.readers)
                .await?)
        })
        .await
    }

    /// `start` is in lower case, and without `GPU-`.
    pub async fn uuids_starting(&self, start: &str) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT gpu FROM gpus WHERE gpu LIKE 'GPU-' || $1 || '%' ESCAPE '!' OR gpu LIKE $1 || '%' ESCAPE '!' ORDER BY gpu LIMIT $2",
        );
        run(async {
            Ok(query
                .bind(literal(start))
                .bind(MOST)
                .fetch_all(&self.readers)
                .await?)
        })
        .await
    }
}
