//! The store: schema, migrations and all SQL, for SQLite and PostgreSQL alike.
//!
//! Writers take turns (`BEGIN IMMEDIATE`, or one advisory lock), so a transaction that reads a
//! budget and then spends it needs no further care. `write_lock` says whose turn is next.

mod actions;
mod admin;
mod alerts;
mod authority;
mod connect;
mod findings;
mod gate;
mod heartbeats;
mod history;
mod hosts;
mod leases;
mod ledger;
mod lists;
mod liveness;
mod location;
mod migrate;
mod names;
mod open;
mod outage;
mod outbox;
mod pods;
mod relocate;
mod restore_history;
mod rows;
mod session;
mod slurm;
mod survey;
mod write_lock;

use sqlx::{Any, AnyPool, Transaction};
use wattchdog_runtime::store::StoreError;

pub use findings::Finding;
pub use gate::agents::{Answer, OpenCall, Post};
pub use ledger::import::Spool;
pub use ledger::pages::EventCursor;
pub use lists::{ListOrder, Listing};
pub use location::Location;
pub use migrate::{MIGRATIONS, Migration};
pub use open::OpenError;
pub use relocate::{MoveError, Moved};
pub use session::Session;
pub use slurm::{DrainLock, SlurmChanges, SlurmNodeState};
pub use survey::NodeQuery;
pub use write_lock::OrderFlag;

/// A handle on an open store, cheap to clone. It is the operator's [`AdminStore`](wattchdog_runtime::AdminStore).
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
    #[error("an operator's order is waiting for it, and goes first")]
    OrderWaiting,
}

type Result<T> = std::result::Result<T, Error>;

/// Lets a body use `?` on SQL, and hands back the runtime's error.
async fn run<T>(body: impl Future<Output = Result<T>>) -> std::result::Result<T, StoreError> {
    body.await.map_err(|error| match error {
        Error::LeaseLost => StoreError::LeaseLost,
        Error::Busy => StoreError::Busy,
        error => StoreError::Failed(error.to_string()),
    })
}

impl SqlStore {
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
