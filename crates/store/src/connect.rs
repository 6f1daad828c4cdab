//! Connections to either database.

use std::io;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, Connection};

use crate::Error;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn connect_postgres(url: &str) -> Result<AnyConnection, Error> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, "the database did not answer");
    Ok(
        tokio::time::timeout(CONNECT_TIMEOUT, AnyConnection::connect(url))
            .await
            .map_err(late)??,
    )
}

pub(crate) fn pool(url: &str, size: u32, setup: &'static str) -> Result<AnyPool, sqlx::Error> {
    let is_postgres = url.starts_with("postgres");
    AnyPoolOptions::new()
        .max_connections(size)
        .acquire_timeout(CONNECT_TIMEOUT)
        .idle_timeout(None)
        .max_lifetime(None)
        .test_before_acquire(false)
        .before_acquire(move |connection, _| {
            Box::pin(async move { Ok(!is_postgres || is_writable(connection).await?) })
        })
        .after_connect(move |connection, _| {
            Box::pin(async move { sqlx::raw_sql(setup).execute(connection).await.map(drop) })
        })
        .connect_lazy(url)
}

/// It is the pool's ping too. A session that began while the database was read-only stays so.
async fn is_writable(connection: &mut AnyConnection) -> Result<bool, sqlx::Error> {
    let query = sqlx::query_scalar::<_, String>("SELECT current_setting('transaction_read_only')");
    Ok(query.fetch_one(connection).await? == "off")
}
