//! Slurm's nodes: which ones check against this store, whose drain is held back, and whose turn it is to drain.
//!
//! Each node has one row in `findings`, which is written only when it changes.

use serde::{Deserialize, Serialize};
use wattchdog_control::Moment;
use wattchdog_control::orders::StandDown;
use wattchdog_runtime::journal::{HeldDrain, Record};
use wattchdog_runtime::store::Result;

use crate::{SqlStore, Tx, rows, run};

const KIND: &str = "slurm_node";

/// What a node's last check left behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlurmNodeState {
    pub held: Option<HeldDrain>,
}

/// The store's write lock. While one node has it, no other drains on a doubt, and no `disarm` returns.
pub struct DrainLock(Tx);

impl DrainLock {
    /// Fails if the lock has been lost: PostgreSQL takes it from a client that is silent for too long.
    pub async fn stand_downs(&mut self) -> Result<Vec<StandDown>> {
        run(async { Ok(rows::stand_downs(&mut self.0, None).await?) }).await
    }

    pub async fn release(self) {
        // Nothing was written, and an error means that the lock has gone already.
        let _ = self.0.rollback().await;
    }
}

impl SqlStore {
    pub async fn lock_drains(&self) -> Result<DrainLock> {
        run(async { Ok(DrainLock(self.write().await?)) }).await
    }

    /// `None` if the node has never checked against this store.
    pub async fn slurm_node(&self, name: &str) -> Result<Option<SlurmNodeState>> {
        run(async {
            let query = sqlx::query_scalar("SELECT body FROM findings WHERE kind = $1 AND name = $2");
            let body: Option<String> = query.bind(KIND).bind(name).fetch_optional(&self.readers).await?;
            let state = body.map(|body| serde_json::from_str(&body)).transpose();
            Ok(state.map_err(std::io::Error::from)?)
        })
        .await
    }

    pub async fn has_slurm_nodes(&self) -> Result<bool> {
        Ok(!self.findings::<SlurmNodeState>(KIND, "", 1).await?.is_empty())
    }

    pub async fn save_slurm_node(
        &self,
        name: &str,
        state: &SlurmNodeState,
        record: Option<&Record>,
        now: Moment,
    ) -> Result<()> {
        run(async {
            let body = serde_json::to_string(state).map_err(std::io::Error::from)?;
            let mut tx = self.write().await?;
            let save = sqlx::query(
                "INSERT INTO findings (kind, name, at, body) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (kind, name) DO UPDATE SET at = excluded.at, body = excluded.body",
            );
            save.bind(KIND).bind(name).bind(now.wall.as_microsecond()).bind(body).execute(&mut *tx).await?;
            if let Some(record) = record {
                rows::append(&mut tx, record).await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }
}
