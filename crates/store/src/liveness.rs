//! Which watchers are alive.
//!
//! Each holds a lock that dies with it: a file's on SQLite, a session's on PostgreSQL. There it
//! must also renew its row, since a host that is cut off keeps its session for a long time.
//! Getting this wrong costs only a change of hands: the epoch is what keeps two from acting.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use sqlx::{AnyConnection, Row};
use wattchdog_runtime::store::Watcher;

use crate::connect::connect_postgres;
use crate::{Backend, Result};

const POSTGRES_MEMBERS: &str = "
    SELECT id, description, CAST(CAST(
        renewed_at > extract(epoch FROM clock_timestamp() - interval '12 seconds') * 1e6
        AND id IN (SELECT objid::bigint FROM pg_locks
                   WHERE locktype = 'advisory' AND classid = 2003071080 AND objsubid = 2 AND granted
                     AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
    AS integer) AS bigint) FROM watchers";

pub(crate) struct Members(HashMap<i64, (String, bool)>);

impl Members {
    pub fn is_alive(&self, id: i64) -> bool {
        self.0.get(&id).is_some_and(|(_, alive)| *alive)
    }

    pub fn any_alive(&self) -> Option<&str> {
        self.0
            .values()
            .find(|(_, alive)| *alive)
            .map(|(description, _)| description.as_str())
    }

    pub fn dead(&self) -> impl Iterator<Item = i64> {
        self.0.keys().copied().filter(|&id| !self.is_alive(id))
    }

    pub fn watcher(&self, id: Option<i64>) -> Watcher {
        match id.and_then(|id| self.0.get(&id)) {
            Some((description, true)) => Watcher::Running(description.clone()),
            Some((description, false)) => Watcher::Died(description.clone()),
            None => Watcher::Stopped,
        }
    }
}

pub(crate) async fn members(connection: &mut AnyConnection, backend: &Backend) -> Result<Members> {
    let query = match backend {
        Backend::Sqlite { .. } => "SELECT id, description FROM watchers",
        Backend::Postgres { .. } => POSTGRES_MEMBERS,
    };
    let mut members = HashMap::new();
    for row in sqlx::query(query).fetch_all(connection).await? {
        let id = row.try_get(0)?;
        let alive = match backend {
            Backend::Sqlite { folder, .. } => is_locked(&lock_path(folder, id)),
            Backend::Postgres { .. } => row.try_get::<i64, _>(2)? == 1,
        };
        members.insert(id, (row.try_get(1)?, alive));
    }
    Ok(Members(members))
}

fn lock_path(folder: &Path, id: i64) -> PathBuf {
    folder.join(format!("watcher-{id}.lock"))
}

/// A lock that we may not look at is taken to be held.
fn is_locked(path: &Path) -> bool {
    match File::open(path) {
        Ok(file) => file.try_lock_shared().is_err(),
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

pub(crate) fn remove_lock(backend: &Backend, id: i64) {
    if let Backend::Sqlite { folder, .. } = backend {
        let _ = fs::remove_file(lock_path(folder, id));
    }
}

/// Our own sign of life.
pub(crate) enum Sign {
    File(#[expect(dead_code, reason = "held for its lock")] File),
    /// `None` after the connection was lost.
    Session(Option<AnyConnection>),
}

impl Sign {
    pub async fn raise(backend: &Backend, id: i64) -> Result<Self> {
        Ok(match backend {
            Backend::Sqlite { folder, .. } => {
                let file = File::create(lock_path(folder, id))?;
                file.try_lock().map_err(io::Error::from)?;
                Self::File(file)
            }
            Backend::Postgres { url } => Self::Session(Some(locked_session(url, id).await?)),
        })
    }

    /// `description` brings our row back if we were taken for dead and swept away.
    pub async fn renew(&mut self, backend: &Backend, id: i64, description: &str) -> Result<()> {
        let (Self::Session(slot), Backend::Postgres { url }) = (self, backend) else {
            return Ok(());
        };
        let mut session = match slot.take() {
            Some(session) => session,
            None => locked_session(url, id).await?,
        };
        sqlx::query(
            "INSERT INTO watchers (id, description, renewed_at) VALUES ($1, $2, extract(epoch FROM clock_timestamp()) * 1e6)
             ON CONFLICT (id) DO UPDATE SET renewed_at = excluded.renewed_at",
        )
        .bind(id)
        .bind(description)
        .execute(&mut session)
        .await?;
        *slot = Some(session);
        Ok(())
    }
}

async fn locked_session(url: &str, id: i64) -> Result<AnyConnection> {
    let mut session = connect_postgres(url).await?;
    // Shared, because the database may not have noticed yet that our last session is gone.
    let lock = "SELECT 1 FROM pg_advisory_lock_shared(2003071080, CAST($1 AS integer))";
    sqlx::query(lock).bind(id).execute(&mut session).await?;
    Ok(session)
}
