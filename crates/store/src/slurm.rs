//! Slurm's nodes: which ones check against this store, how far each one's repair has come, and whose turn it is to drain.
//!
//! Each node has one row in `findings`, which is written only when it changes.

use std::fs::{File, TryLockError};
use std::io;
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, Connection};
use tokio::time::{Instant, sleep};
use wattchdog_control::Moment;
use wattchdog_control::authority::BUDGET_WINDOW;
use wattchdog_control::gate::HistoryChanges;
use wattchdog_control::orders::StandDown;
use wattchdog_health::history::{Machine, Outage};
use wattchdog_health::ladder::{Fault, Step};
use wattchdog_health::ledger::Event;
use wattchdog_health::signs::Links;
use wattchdog_runtime::journal::{HeldDrain, Record};
use wattchdog_runtime::store::Result;

use crate::write_lock::Purpose;
use crate::{Backend, SqlStore, history, ledger, rows, run};

const KIND: &str = "slurm_node";
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
const LOCK_RETRY: Duration = Duration::from_millis(10);

/// What a node's last check left behind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SlurmNodeState {
    pub held: Option<HeldDrain>,
    /// The boot that the next four are of.
    pub boot: String,
    /// The most that it has listed.
    pub gpus: u32,
    /// Its last fault, if that could vanish from the kernel's log unmended.
    pub logged_fault: Option<Fault>,
    pub links: Links,
    /// The fingerprints of the logged errors that a confirmed reset has dealt with.
    pub cleared: Vec<String>,
    /// The latest remedy since it was last in service.
    pub step: Option<Step>,
    pub owes_load_test: bool,
    /// No repair run is started before this.
    pub rests_until: Option<Timestamp>,
    /// What happens to it next, or what a person must do.
    pub next: Option<String>,
    /// `next` says why its last repair run did nothing.
    pub is_refused: bool,
    pub outage: Option<Outage>,
    /// As `machines` has it, and when that was written.
    pub machine: Option<(Machine, Timestamp)>,
}

/// What a check adds to the store, beside its node's state.
#[derive(Default)]
pub struct SlurmChanges {
    pub records: Vec<Record>,
    pub ledger: Vec<Event>,
    pub history: HistoryChanges,
}

/// While one node has it, no other drains on a doubt. It is held across calls to Slurm, which may be slow,
/// so it is not the store's write lock.
pub struct DrainLock {
    store: SqlStore,
    lock: Lock,
}

enum Lock {
    File(#[expect(dead_code, reason = "held for its lock")] File),
    Transaction(AnyConnection),
}

impl DrainLock {
    /// They include a `disarm` that was waiting for the store. Fails if the lock has been lost: PostgreSQL
    /// takes it from a client that is silent for too long.
    pub async fn stand_downs(&mut self) -> Result<Vec<StandDown>> {
        run(async {
            let mut tx = self.store.write_for(Purpose::Action).await?;
            let stand_downs = rows::stand_downs(&mut tx, None).await?;
            tx.rollback().await?;
            if let Lock::Transaction(connection) = &mut self.lock {
                sqlx::query("SELECT 1").execute(connection).await?;
            }
            Ok(stand_downs)
        })
        .await
    }

    pub async fn release(self) {
        if let Lock::Transaction(connection) = self.lock {
            // An error means that the lock has gone already.
            let _ = connection.close().await;
        }
    }
}

async fn lock_file(folder: &Path) -> io::Result<File> {
    let path = folder.join("drains.lock");
    let file = File::open(&path).or_else(|_| File::create(&path))?;
    let started = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if started.elapsed() < LOCK_PATIENCE => {
                sleep(LOCK_RETRY).await
            }
            result => return Ok(result.map(|()| file)?),
        }
    }
}

impl SqlStore {
    pub async fn lock_drains(&self) -> Result<DrainLock> {
        run(async {
            let lock = match &self.backend {
                Backend::Sqlite { folder, .. } => Lock::File(lock_file(folder).await?),
                Backend::Postgres { .. } => {
                    let mut connection = self.readers.acquire().await?.detach();
                    let lock = sqlx::raw_sql("BEGIN; SELECT pg_advisory_xact_lock(2003071082, 0)");
                    lock.execute(&mut connection).await?;
                    Lock::Transaction(connection)
                }
            };
            Ok(DrainLock {
                store: self.clone(),
                lock,
            })
        })
        .await
    }

    /// `None` if the node has never checked against this store.
    pub async fn slurm_node(&self, name: &str) -> Result<Option<SlurmNodeState>> {
        run(async {
            let query =
                sqlx::query_scalar("SELECT body FROM findings WHERE kind = $1 AND name = $2");
            let body: Option<String> = query
                .bind(KIND)
                .bind(name)
                .fetch_optional(&self.readers)
                .await?;
            let state = body.map(|body| serde_json::from_str(&body)).transpose();
            Ok(state.map_err(std::io::Error::from)?)
        })
        .await
    }

    /// When each of the other nodes last had a remedy, if that was within the budget's hour.
    pub async fn slurm_remedies(&self, except: &str, now: Moment) -> Result<Vec<Moment>> {
        let query = sqlx::query(
            "SELECT * FROM actions WHERE id IN (
                 SELECT max(id) FROM actions
                 WHERE kind = 'remedy' AND gate IS NULL AND subject <> $1 AND started_at > $2
                 GROUP BY subject)",
        );
        let query = query
            .bind(except)
            .bind((now.wall - BUDGET_WINDOW).as_microsecond());
        let query = query.try_map(|row| rows::Fields(&row).moment("started"));
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }

    pub async fn held_drains(&self) -> Result<Vec<HeldDrain>> {
        let nodes = self.findings::<SlurmNodeState>(KIND, "", u32::MAX).await?;
        Ok(nodes
            .into_iter()
            .filter_map(|node| node.body.held)
            .collect())
    }

    pub async fn has_slurm_nodes(&self) -> Result<bool> {
        Ok(!self
            .findings::<SlurmNodeState>(KIND, "", 1)
            .await?
            .is_empty())
    }

    pub async fn save_slurm_node(
        &self,
        name: &str,
        state: &SlurmNodeState,
        changes: &SlurmChanges,
        now: Moment,
    ) -> Result<()> {
        run(async {
            let body = serde_json::to_string(state).map_err(std::io::Error::from)?;
            let mut tx = self.write().await?;
            let save = sqlx::query(
                "INSERT INTO findings (kind, name, at, body) VALUES ($1, $2, $3, $4)
                 ON CONFLICT (kind, name) DO UPDATE SET at = excluded.at, body = excluded.body",
            );
            save.bind(KIND)
                .bind(name)
                .bind(now.wall.as_microsecond())
                .bind(body)
                .execute(&mut *tx)
                .await?;
            for record in &changes.records {
                rows::append(&mut tx, record).await?;
            }
            ledger::append_all(&mut tx, &changes.ledger).await?;
            history::write(&mut tx, "", now.wall, &changes.history).await?;
            Ok(tx.commit().await?)
        })
        .await
    }
}
