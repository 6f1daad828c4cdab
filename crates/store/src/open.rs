//! Opens a store. One that is damaged or too new is recognised before anything is written.

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use sqlx::{AnyConnection, Connection};

use crate::connect::{connect_postgres, pool};
use crate::migrate::{self, MIGRATIONS, Migration};
use crate::{Backend, Error, Location, SqlStore};

const DATABASE: &str = "wattchdog.db";
/// A `disarm` must not wait for a year of records or a million GPUs to be read. No decision rests on
/// the journal, and damage to the ledger fails the lookup that meets it.
const CHECK_WHOLE_UP_TO: u64 = 32 << 20;
const CHECK_SMALL_TABLES: &str =
    "SELECT quick_check FROM sqlite_schema, pragma_quick_check(sqlite_schema.name)
    WHERE type = 'table' AND name NOT IN ('journal', 'gpus', 'gpu_events', 'gpu_evidence', 'gpu_evidence_uses',
        'nodes', 'agents', 'agent_calls')";
const SQLITE_SETUP: &str =
    "PRAGMA busy_timeout = 5000; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON";
/// A client that is paused or cut off in mid-transaction must not keep the write lock.
const POSTGRES_SETUP: &str =
    "SET idle_in_transaction_session_timeout = '10s'; SET statement_timeout = '30s'";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it has format {found}, from a newer release, and this one reads up to format {known}")]
    Newer { found: i64, known: i64 },
    #[error("it is damaged, or is not a wattchdog store ({0})")]
    Damaged(String),
    #[error("it needs an upgrade, and {0} of an older release is still using it")]
    InUse(String),
    #[error("{0}")]
    Unavailable(String),
}

impl From<sqlx::Error> for OpenError {
    fn from(error: sqlx::Error) -> Self {
        let Some(reply) = error.as_database_error() else {
            return Self::Unavailable(error.to_string());
        };
        // SQLite: error (a missing table or column), corrupt, not a database. PostgreSQL: a missing
        // table or column, a table of ours that someone else made, corrupt data or index.
        let damage = ["1", "11", "26", "42P01", "42703", "42P07", "XX001", "XX002"];
        if reply.code().is_some_and(|code| damage.contains(&&*code)) {
            Self::Damaged(reply.message().to_owned())
        } else {
            Self::Unavailable(reply.message().to_owned())
        }
    }
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<Error> for OpenError {
    fn from(error: Error) -> Self {
        match error {
            Error::Sql(error) => error.into(),
            error => Self::Unavailable(error.to_string()),
        }
    }
}

impl SqlStore {
    pub fn exists_in(folder: &Path) -> bool {
        !matches!(folder.join(DATABASE).try_exists(), Ok(false))
    }

    /// Creates the store if it is missing, and brings an older one up to date.
    pub async fn open(location: &Location) -> Result<Self, OpenError> {
        Self::open_with(location, MIGRATIONS).await
    }

    /// Opens as a release with these migrations would, which lets tests play a later one.
    pub async fn open_with(
        location: &Location,
        migrations: &[Migration],
    ) -> Result<Self, OpenError> {
        sqlx::any::install_default_drivers();
        match location {
            Location::Folder(folder) => open_sqlite(folder, migrations).await,
            Location::Postgres(url) => open_postgres(url.as_str(), migrations).await,
        }
    }
}

async fn open_sqlite(folder: &Path, migrations: &[Migration]) -> Result<SqlStore, OpenError> {
    fs::create_dir_all(folder)?;
    // One opener at a time creates, inspects or migrates. Locking the folder itself adds no file.
    let opening = File::open(folder)?;
    lock_folder(&opening).await?;

    if !SqlStore::exists_in(folder) {
        create_sqlite(folder, migrations).await?;
    }
    let version = inspect_sqlite(folder, migrations).await?;
    let url = sqlite_url(&folder.join(DATABASE), "mode=rw");
    let store = SqlStore {
        backend: Backend::Sqlite {
            folder: folder.to_owned(),
            inode: inode(folder)?,
        },
        readers: pool(&url, 1, SQLITE_SETUP)?,
        writers: pool(&url, 1, SQLITE_SETUP)?,
    };
    let store = store.upgrade_from(version, migrations).await?;
    // From here on the log file exists, which tells later openers that the store is in use. It
    // comes after the upgrade, since a connection that has seen the old schema misreads `SELECT *`.
    sqlx::query("SELECT 1 FROM watchers")
        .fetch_optional(&store.readers)
        .await?;
    Ok(store)
}

async fn lock_folder(folder: &File) -> Result<(), OpenError> {
    let pause = Duration::from_millis(10);
    for _ in 0..6000 {
        match folder.try_lock() {
            Ok(()) => return Ok(()),
            Err(fs::TryLockError::WouldBlock) => tokio::time::sleep(pause).await,
            Err(fs::TryLockError::Error(error)) => return Err(error.into()),
        }
    }
    Err(OpenError::Unavailable(
        "another process has been opening it for a minute".into(),
    ))
}

/// Builds the file aside and moves it in whole, so an empty or partial one is always damage.
async fn create_sqlite(folder: &Path, migrations: &[Migration]) -> Result<(), OpenError> {
    if folder.join(format!("{DATABASE}-wal")).exists() {
        return Err(OpenError::Damaged(format!(
            "{DATABASE} is missing, but its write-ahead log is still there"
        )));
    }
    let draft = folder.join("new.db");
    for leftover in ["new.db", "new.db-journal", "new.db-wal", "new.db-shm"] {
        let _ = fs::remove_file(folder.join(leftover));
    }
    let mut connection = AnyConnection::connect(&sqlite_url(&draft, "mode=rwc")).await?;
    let mut tx = connection.begin().await?;
    migrate::apply(
        &mut tx,
        &Backend::Sqlite {
            folder: folder.to_owned(),
            inode: 0,
        },
        0,
        migrations,
    )
    .await?;
    tx.commit().await?;
    sqlx::raw_sql("PRAGMA journal_mode = WAL")
        .execute(&mut connection)
        .await?;
    connection.close().await?;
    fs::rename(draft, folder.join(DATABASE))?;
    Ok(File::open(folder)?.sync_all()?)
}

async fn inspect_sqlite(folder: &Path, migrations: &[Migration]) -> Result<i64, OpenError> {
    let path = folder.join(DATABASE);
    let size = fs::metadata(&path)?.len();
    if size == 0 {
        return Err(OpenError::Damaged(format!("{DATABASE} is empty")));
    }
    // Even a reader creates log files, unless told that nobody writes. With no log, nobody does.
    let in_use = folder.join(format!("{DATABASE}-wal")).exists();
    let options = if in_use {
        "mode=ro"
    } else {
        "mode=ro&immutable=true"
    };
    let mut connection = AnyConnection::connect(&sqlite_url(&path, options)).await?;
    let result = async {
        let stamped: i64 = sqlx::query_scalar("PRAGMA user_version")
            .fetch_one(&mut connection)
            .await?;
        migrate::refuse_newer(stamped, migrations)?;
        let version = migrate::version(&mut connection, migrations).await?;
        let check = if size <= CHECK_WHOLE_UP_TO {
            "PRAGMA quick_check(1)"
        } else {
            CHECK_SMALL_TABLES
        };
        let verdicts: Vec<String> = sqlx::query_scalar(check).fetch_all(&mut connection).await?;
        match verdicts.iter().find(|verdict| *verdict != "ok") {
            None => Ok(version),
            Some(flaw) => Err(OpenError::Damaged(
                flaw.lines().last().unwrap_or_default().to_owned(),
            )),
        }
    }
    .await;
    let _ = connection.close().await;
    result
}

async fn open_postgres(url: &str, migrations: &[Migration]) -> Result<SqlStore, OpenError> {
    // A pool would retry until it timed out, and hide the cause.
    let mut connection = connect_postgres(url).await?;
    let version = migrate::postgres_version(&mut connection, migrations).await;
    let _ = connection.close().await;
    let store = SqlStore {
        backend: Backend::Postgres {
            url: url.to_owned(),
        },
        readers: pool(url, 1, POSTGRES_SETUP)?,
        writers: pool(url, 1, POSTGRES_SETUP)?,
    };
    store.upgrade_from(version?, migrations).await
}

fn sqlite_url(path: &Path, options: &str) -> String {
    format!(
        "sqlite:{}?{options}",
        percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC)
    )
}

pub(crate) fn inode(folder: &Path) -> io::Result<u64> {
    Ok(fs::metadata(folder.join(DATABASE))?.ino())
}
