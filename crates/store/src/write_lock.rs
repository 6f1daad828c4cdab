//! The store's write lock, and who gets it first.
//!
//! SQLite has no queue for its lock, and PostgreSQL's is first come, first served. Neither would let a
//! `disarm` pass a restore that has waited longer. So an order raises a flag while it waits, and a writer
//! that gets the lock and finds the flag gives the lock back. The flag is a shared lock, on a file or in
//! PostgreSQL, so it ends with its process.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Backend, Error, Location, Result, SqlStore, Tx};

const FLAG_FILE: &str = "orders.lock";
/// How long an order waits. It is less than the pages allow a request.
const ORDER_PATIENCE: Duration = Duration::from_secs(20);
/// An action that has given way for this long fails, and is asked for again later.
const ACTION_PATIENCE: Duration = Duration::from_secs(5);
/// SQLite's busy handler tries again every 100 ms, so every waiting writer finds a lock that is free for this long.
const GAP: Duration = Duration::from_millis(110);
/// A bulk write leaves a [`GAP`] once it has held the lock for this long.
const BULK_SLICE: Duration = Duration::from_millis(400);
const RETRY: Duration = Duration::from_millis(10);
const SQLITE_BUSY: &str = "5";

// The isolation level is spelled out because a snapshot must not predate the lock.
const POSTGRES_BEGIN: &str =
    "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(2003071079, 0)";
const POSTGRES_BEGIN_ORDER: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '20s';
    SELECT pg_advisory_xact_lock_shared(2003071081, 0); SELECT pg_advisory_xact_lock(2003071079, 0)";
const POSTGRES_WAITING_ORDERS: &str = "SELECT count(*) FROM pg_locks
    WHERE locktype = 'advisory' AND classid = 2003071081 AND objsubid = 2
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())";

/// What a transaction is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    /// An operator's order. It goes first.
    Order,
    /// It allows a restore, a termination or a drain, so it never passes a waiting order.
    Action,
    /// Anything else. It gives way only for long enough to let an order in.
    Record,
}

/// While this is kept, no action begins on a SQLite store.
pub struct OrderFlag(#[expect(dead_code, reason = "held for its lock")] Option<File>);

impl OrderFlag {
    /// For a command that has yet to open the store, which may take a while too. It creates nothing.
    pub async fn raise(location: &Location) -> Self {
        match location {
            Location::Folder(folder) => Self::raise_in(folder).await,
            Location::Postgres(_) => Self(None),
        }
    }

    /// An order that cannot raise the flag still takes its turn with the other writers.
    async fn raise_in(folder: &Path) -> Self {
        let Ok(file) = File::open(folder.join(FLAG_FILE)) else {
            return Self(None);
        };
        let started = Instant::now();
        // A writer that looks at the flag holds it for an instant.
        while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock))
            && started.elapsed() < GAP
        {
            sleep(Duration::from_millis(1)).await;
        }
        Self(Some(file))
    }

    /// Only the holder of the write lock may ask, or two who asked at once would see each other.
    fn is_raised_in(folder: &Path) -> bool {
        let path = folder.join(FLAG_FILE);
        let Ok(file) = File::open(&path).or_else(|_| File::create(&path)) else {
            return false;
        };
        let is_raised = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        // Closing the file would not be enough, if another thread has just forked.
        let _ = file.unlock();
        is_raised
    }
}

/// Keeps a long series of transactions from starving the other writers.
#[derive(Default)]
pub(crate) struct BulkPace {
    held: Duration,
}

impl BulkPace {
    pub async fn run<T>(&mut self, transaction: impl Future<Output = T>) -> T {
        if self.held >= BULK_SLICE {
            sleep(GAP).await;
            self.held = Duration::ZERO;
        }
        let started = Instant::now();
        let result = transaction.await;
        self.held += started.elapsed();
        result
    }
}

fn is_busy(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|reply| reply.code());
    matches!(error, sqlx::Error::PoolTimedOut) || code.is_some_and(|code| code == SQLITE_BUSY)
}

impl SqlStore {
    pub(crate) async fn write(&self) -> Result<Tx> {
        self.write_for(Purpose::Record).await
    }

    pub(crate) async fn write_for(&self, purpose: Purpose) -> Result<Tx> {
        self.still_there()?;
        match (purpose, &self.backend) {
            (Purpose::Order, Backend::Sqlite { folder, .. }) => self.begin_order_in(folder).await,
            (Purpose::Order, Backend::Postgres { .. }) => {
                Ok(self.writers.begin_with(POSTGRES_BEGIN_ORDER).await?)
            }
            // The queue starves nobody.
            (Purpose::Record, Backend::Postgres { .. }) => Ok(self.begin().await?),
            (Purpose::Record, Backend::Sqlite { .. }) => {
                match self.begin_after_orders(2 * GAP).await? {
                    Some(tx) => Ok(tx),
                    None => Ok(self.begin().await?),
                }
            }
            (Purpose::Action, _) => self
                .begin_after_orders(ACTION_PATIENCE)
                .await?
                .ok_or(Error::OrderWaiting),
        }
    }

    async fn begin(&self) -> sqlx::Result<Tx> {
        let statement = match self.backend {
            Backend::Sqlite { .. } => "BEGIN IMMEDIATE",
            Backend::Postgres { .. } => POSTGRES_BEGIN,
        };
        self.writers.begin_with(statement).await
    }

    async fn begin_order_in(&self, folder: &Path) -> Result<Tx> {
        let started = Instant::now();
        let _flag = OrderFlag::raise_in(folder).await;
        loop {
            match self.begin().await {
                Err(error) if is_busy(&error) && started.elapsed() < ORDER_PATIENCE => {
                    sleep(RETRY).await
                }
                result => return Ok(result?),
            }
        }
    }

    /// `None` if an order is still waiting after we have given way for `patience`.
    async fn begin_after_orders(&self, patience: Duration) -> Result<Option<Tx>> {
        let mut first_seen = None;
        loop {
            let mut tx = self.begin().await?;
            if !self.is_order_waiting(&mut tx).await? {
                return Ok(Some(tx));
            }
            tx.rollback().await?;
            if first_seen.get_or_insert_with(Instant::now).elapsed() >= patience {
                return Ok(None);
            }
            sleep(RETRY).await;
        }
    }

    async fn is_order_waiting(&self, tx: &mut Tx) -> sqlx::Result<bool> {
        match &self.backend {
            Backend::Sqlite { folder, .. } => Ok(OrderFlag::is_raised_in(folder)),
            Backend::Postgres { .. } => {
                let orders: i64 = sqlx::query_scalar(POSTGRES_WAITING_ORDERS)
                    .fetch_one(&mut **tx)
                    .await?;
                Ok(orders > 0)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bulk_write_leaves_a_gap_after_each_slice() {
        let mut pace = BulkPace::default();
        pace.run(sleep(BULK_SLICE)).await;
        let released = Instant::now();
        assert!(pace.run(async { released.elapsed() }).await >= GAP);
    }

    #[tokio::test]
    async fn an_order_that_never_writes_delays_a_record_and_does_not_stop_it() {
        let folder = tempfile::tempdir().unwrap();
        let location = Location::Folder(folder.path().to_owned());
        let store = SqlStore::open(&location).await.unwrap();
        store.write().await.unwrap().commit().await.unwrap();
        let _flag = OrderFlag::raise(&location).await;
        let started = Instant::now();
        store.write().await.unwrap().commit().await.unwrap();
        assert!(started.elapsed() >= 2 * GAP);
    }
}
