//! Watchers' heartbeats, which decide what is shown as current. [`liveness`] decides who has a lease.

use std::collections::HashMap;
use std::time::Duration;

use sqlx::{AnyConnection, AssertSqlSafe};
use strum::VariantArray;
use wattchdog_control::Moment;
use wattchdog_runtime::heartbeat::{Heartbeat, Lag, LastHeard};
use wattchdog_runtime::store::Watcher;

use crate::liveness::{self, Members};
use crate::rows::{BindMoment, Fields, ROWS_A_STATEMENT};
use crate::{Backend, Result, Session};

const POSTGRES_NOW: &str = "CAST(extract(epoch FROM clock_timestamp()) * 1e6 AS bigint)";

/// Every watcher, with when it was last heard from.
pub(crate) struct Watchers {
    members: Members,
    heard: HashMap<i64, Option<LastHeard>>,
}

impl Watchers {
    pub async fn read(connection: &mut AnyConnection, backend: &Backend) -> Result<Self> {
        let query = match backend {
            Backend::Sqlite { .. } => "SELECT * FROM watchers".to_owned(),
            Backend::Postgres { .. } => {
                format!(
                    "SELECT id, {POSTGRES_NOW} - coalesce(heartbeat_at, renewed_at) AS age FROM watchers"
                )
            }
        };
        let mut heard = HashMap::new();
        for row in sqlx::query(AssertSqlSafe(query))
            .fetch_all(&mut *connection)
            .await?
        {
            let row = Fields(&row);
            let last = match backend {
                Backend::Sqlite { .. } if row.maybe_int("heartbeat_at")?.is_none() => None,
                Backend::Sqlite { .. } => Some(LastHeard::At(row.moment("heartbeat")?)),
                Backend::Postgres { .. } => Some(LastHeard::Ago(Duration::from_micros(
                    row.int("age")?.max(0) as u64,
                ))),
            };
            heard.insert(row.int("id")?, last);
        }
        Ok(Self {
            members: liveness::members(connection, backend).await?,
            heard,
        })
    }

    /// Of a subject's or a gate's row.
    pub fn of(&self, row: &Fields) -> sqlx::Result<(Watcher, Heartbeat)> {
        let Some(id) = row.maybe_int("watcher")? else {
            return Ok((Watcher::Stopped, Heartbeat::default()));
        };
        let lag = row
            .maybe_text("lag")?
            .map(|name| Fields::valid("lag", name.parse::<Lag>().ok()))
            .transpose()?;
        Ok((
            self.members.watcher(Some(id)),
            Heartbeat {
                lag,
                ..self.heartbeat(id)
            },
        ))
    }

    fn heartbeat(&self, id: i64) -> Heartbeat {
        Heartbeat {
            last: self.heard.get(&id).copied().flatten(),
            lag: None,
        }
    }

    /// Whether it is alive, and writes its heartbeats.
    fn is_present(&self, id: i64, now: Moment) -> bool {
        self.members.is_alive(id) && !self.heartbeat(id).is_silent(now)
    }

    pub fn absent(&self, now: Moment) -> impl Iterator<Item = i64> {
        self.heard
            .keys()
            .copied()
            .filter(move |id| !self.is_present(*id, now))
    }
}

impl Session {
    /// A real write, through the lock and the pool of every other, so that it fails when they do.
    pub(crate) async fn write_heartbeat(
        &self,
        now: Moment,
        subjects: &[(String, Lag)],
        gate: Option<Lag>,
    ) -> Result<()> {
        let mut tx = self.store.write().await?;
        let write = match self.store.backend {
            Backend::Sqlite { .. } => sqlx::query(
                "UPDATE watchers SET heartbeat_at = $1, heartbeat_boot = $2, heartbeat_uptime = $3 WHERE id = $4",
            )
            .bind_moment(now),
            Backend::Postgres { .. } => {
                sqlx::query(AssertSqlSafe(format!("UPDATE watchers SET heartbeat_at = {POSTGRES_NOW} WHERE id = $1")))
            }
        };
        write.bind(self.id).execute(&mut *tx).await?;

        let mark_gate =
            "UPDATE gates SET lag = nullif($1, '') WHERE watcher = $2 AND coalesce(lag, '') <> $1";
        sqlx::query(mark_gate)
            .bind(gate.map_or("", |lag| lag.into_str()))
            .bind(self.id)
            .execute(&mut *tx)
            .await?;

        let clear = "UPDATE subjects SET lag = NULL WHERE watcher = $1 AND lag IS NOT NULL";
        sqlx::query(clear).bind(self.id).execute(&mut *tx).await?;
        for lag in Lag::VARIANTS {
            let names = Vec::from_iter(
                subjects
                    .iter()
                    .filter(|(_, its)| its == lag)
                    .map(|(name, _)| name),
            );
            for names in names.chunks(ROWS_A_STATEMENT) {
                let places =
                    Vec::from_iter((0..names.len()).map(|place| format!("${}", place + 3)))
                        .join(",");
                let mark = format!(
                    "UPDATE subjects SET lag = $1 WHERE watcher = $2 AND name IN ({places})"
                );
                let mut mark = sqlx::query(AssertSqlSafe(mark))
                    .bind(lag.into_str())
                    .bind(self.id);
                for name in names {
                    mark = mark.bind(name.as_str());
                }
                mark.execute(&mut *tx).await?;
            }
        }
        Ok(tx.commit().await?)
    }
}
