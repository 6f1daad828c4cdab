//! The store: schema, migrations and all SQL, for SQLite and PostgreSQL alike.
//!
//! Writers take turns (`BEGIN IMMEDIATE`, or one advisory lock), so a transaction that reads a
//! budget and then spends it needs no further care.

mod alerts;
mod authority;
mod connect;
mod desk;
mod findings;
mod gate;
mod heartbeats;
mod hosts;
mod leases;
mod ledger;
mod liveness;
mod location;
mod migrate;
mod open;
mod outage;
mod outbox;
mod pods;
mod relocate;
mod rows;
mod session;
mod slurm;
mod survey;

use sqlx::{Any, AnyPool, Transaction};
use wattchdog_runtime::store::StoreError;

pub use findings::Finding;
pub use gate::agents::{Answer, OpenCall, Post};
pub use location::Location;
pub use migrate::{MIGRATIONS, Migration};
pub use open::OpenError;
pub use relocate::{MoveError, Moved};
pub use session::Session;
pub use slurm::{DrainLock, SlurmNodeState};
pub use survey::NodeQuery;

/// A handle on an open store, cheap to clone. It is the operator's [`Desk`](wattchdog_runtime::Desk).
#[derive(Clone)]
pub struct SqlStore {
    backend: Backend,
    /// Apart from the writers, so that reading orders never queues behind a commit.
    readers: AnyPool,
    writers: AnyPool,
}

#[derive(Clone)]
enum Backend {
    /// The folder, and the inode that its database had when we opened it.
    Sqlite {
        folder: std::path::PathBuf,
        inode: u64,
    },
    Postgres {
        url: String,
    },
}

type Tx = Transaction<'static, Any>;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Sql(#[from] sqlx::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("its file has been deleted or replaced; restart the watcher")]
    Replaced,
    #[error("other writes have kept it busy for too long")]
    Busy,
    #[error("another watcher has taken this subject")]
    LeaseLost,
}

type Result<T> = std::result::Result<T, Error>;

/// Lets a body use `?` on SQL, and hands back the runtime's error.
async fn run<T>(body: impl Future<Output = Result<T>>) -> std::result::Result<T, StoreError> {
    body.await.map_err(|error| match error {
        Error::LeaseLost => StoreError::LeaseLost,
        error => StoreError::Failed(error.to_string()),
    })
}

impl SqlStore {
    async fn write(&self) -> Result<Tx> {
        self.still_there()?;
        Ok(self.writers.begin_with(self.backend.begin_write()).await?)
    }

    /// A watcher on a deleted file would never see another stand-down.
    fn still_there(&self) -> Result<()> {
        match &self.backend {
            Backend::Sqlite { folder, inode } if open::inode(folder).ok() != Some(*inode) => {
                Err(Error::Replaced)
            }
            _ => Ok(()),
        }
    }

    /// Leaves a SQLite store as one complete file, if no other process has it open.
    pub async fn close(self) {
        self.readers.close().await;
        self.writers.close().await;
    }
}

impl Backend {
    fn begin_write(&self) -> &'static str {
        match self {
            Self::Sqlite { .. } => "BEGIN IMMEDIATE",
            // The isolation level is spelled out because a snapshot must not predate the lock.
            Self::Postgres { .. } => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(2003071079, 0)"
            }
        }
    }
}
