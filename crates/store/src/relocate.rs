//! Copies a SQLite store into an empty PostgreSQL one, whole or not at all.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, AssertSqlSafe, Row};
use wattchdog_control::Moment;
use wattchdog_runtime::journal;

use crate::rows::{self, places};
use crate::{Backend, Error, SqlStore, liveness};

/// Each is one statement, of far fewer parameters than PostgreSQL takes.
const ROWS_A_PAGE: i64 = 500;
/// A row of these may be megabytes.
const BULKY: [&str; 2] = ["gpu_evidence", "agent_calls"];
/// Its format is the target's own, and no process of the source is alive there.
const LEFT_BEHIND: [&str; 2] = ["wattchdog_migrations", "watchers"];

#[derive(Debug, thiserror::Error)]
pub enum MoveError {
    #[error("only a SQLite store can be moved, and only to PostgreSQL")]
    WrongWay,
    #[error("{0} is still using it")]
    InUse(String),
    #[error("the database has a store with data already ({0})")]
    Occupied(String),
    #[error("{0}")]
    Failed(String),
}

impl From<Error> for MoveError {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<sqlx::Error> for MoveError {
    fn from(error: sqlx::Error) -> Self {
        Error::from(error).into()
    }
}

#[derive(Debug)]
pub struct Moved {
    /// By table.
    pub rows: BTreeMap<String, i64>,
    /// This very store had been moved there before, so nothing was done.
    pub is_repeat: bool,
}

async fn count(connection: &mut AnyConnection, table: &str) -> sqlx::Result<i64> {
    sqlx::query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {table}")))
        .fetch_one(connection)
        .await
}

async fn copy(
    source: &mut AnyConnection,
    target: &mut AnyConnection,
    table: &str,
) -> sqlx::Result<()> {
    let columns =
        sqlx::query_as("SELECT name, type FROM pragma_table_info($1) WHERE name <> 'watcher'");
    let columns: Vec<(String, String)> = columns.bind(table).fetch_all(&mut *source).await?;
    let names = Vec::from_iter(columns.iter().map(|(name, _)| name.as_str())).join(", ");
    let (mut after, page) = (
        i64::MIN,
        if BULKY.contains(&table) {
            10
        } else {
            ROWS_A_PAGE
        },
    );
    loop {
        let select = format!(
            "SELECT {names}, rowid FROM {table} WHERE rowid > $1 ORDER BY rowid LIMIT {page}"
        );
        let rows = sqlx::query(AssertSqlSafe(select))
            .bind(after)
            .fetch_all(&mut *source)
            .await?;
        let Some(last) = rows.last() else {
            return Ok(());
        };
        after = last.try_get(columns.len())?;
        let values = places(rows.len(), columns.len());
        let mut insert = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO {table} ({names}) VALUES {values}"
        )));
        for row in &rows {
            for (at, (_, kind)) in columns.iter().enumerate() {
                insert = match &**kind {
                    "TEXT" => insert.bind(row.try_get::<Option<String>, _>(at)?),
                    _ => insert.bind(row.try_get::<Option<i64>, _>(at)?),
                };
            }
        }
        insert.execute(&mut *target).await?;
    }
}

/// A key is never used twice, also where its row has been deleted.
async fn carry_sequences(
    source: &mut AnyConnection,
    target: &mut AnyConnection,
) -> sqlx::Result<()> {
    let sequences = sqlx::query_as(
        "SELECT own.name, info.name, seq + 0 FROM sqlite_sequence AS own, pragma_table_info(own.name) AS info
         WHERE pk = 1 AND seq > 0",
    );
    let sequences: Vec<(String, String, i64)> = sequences.fetch_all(source).await?;
    for (table, key, last) in sequences {
        let set = sqlx::query("SELECT setval(pg_get_serial_sequence($1, $2), $3)");
        set.bind(table)
            .bind(key)
            .bind(last)
            .execute(&mut *target)
            .await?;
    }
    Ok(())
}

impl SqlStore {
    /// This store is left as it is.
    pub async fn move_to(&self, other: &Self, now: Moment, by: &str) -> Result<Moved, MoveError> {
        let (Backend::Sqlite { .. }, Backend::Postgres { .. }) = (&self.backend, &other.backend)
        else {
            return Err(MoveError::WrongWay);
        };
        // Held to the end, so that nothing is written behind the copy.
        let mut source = self.write().await?;
        if let Some(watcher) = liveness::members(&mut source, &self.backend)
            .await?
            .any_alive()
        {
            return Err(MoveError::InUse(watcher.to_owned()));
        }
        let tables =
            "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'sqlite%'";
        let tables: Vec<String> = sqlx::query_scalar(tables).fetch_all(&mut *source).await?;
        let mut counts = BTreeMap::new();
        for table in tables
            .into_iter()
            .filter(|table| !LEFT_BEHIND.contains(&&**table))
        {
            counts.insert(table.clone(), count(&mut source, &table).await?);
        }
        let latest = sqlx::query_scalar("SELECT coalesce(max(at), 0) FROM journal")
            .fetch_one(&mut *source)
            .await?;
        let record = journal::moved(by, &counts, latest).about(None, now);

        let mut target = other.write().await?;
        sqlx::raw_sql(
            "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0",
        )
        .execute(&mut *target)
        .await?;
        let earlier = sqlx::query("SELECT * FROM journal WHERE subject IS NULL AND kind = $1");
        for row in earlier
            .bind(record.kind.clone())
            .fetch_all(&mut *target)
            .await?
        {
            let earlier = rows::Fields(&row).record()?;
            if ["rows", "latest"]
                .iter()
                .all(|field| earlier.fields.get(*field) == record.fields.get(*field))
            {
                return Ok(Moved {
                    rows: counts,
                    is_repeat: true,
                });
            }
        }
        for table in counts.keys() {
            if count(&mut target, table).await? > 0 {
                return Err(MoveError::Occupied(format!("the table {table}")));
            }
        }
        for (table, expected) in &counts {
            copy(&mut source, &mut target, table).await?;
            if count(&mut target, table).await? != *expected {
                return Err(MoveError::Failed(format!(
                    "not every row of {table} arrived"
                )));
            }
        }
        carry_sequences(&mut source, &mut target).await?;
        rows::append(&mut target, &record).await?;
        target.commit().await?;
        Ok(Moved {
            rows: counts,
            is_repeat: false,
        })
    }
}
