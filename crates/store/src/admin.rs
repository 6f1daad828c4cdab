//! The operator's side of the store.

use crate::restore_history;
use sqlx::AssertSqlSafe;
use wattchdog_control::Moment;
use wattchdog_control::orders::{Reach, StandDown};
use wattchdog_health::Id;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::journal::{self, Record};
use wattchdog_runtime::store::{Armed, Page, REMOVED, Result, Scope, Standing, Watcher};

use crate::rows::{self, BindMoment, Fields, micros, storable};
use crate::write_lock::Purpose;
use crate::{SqlStore, liveness, pods, run};

/// The watcher of each server, gate and node that a stand-down of `$1` covers. `NULL` is the fleet.
const COVERED: &str = "
    SELECT DISTINCT watcher FROM subjects
        WHERE coalesce($1, name) IN (name, workload, node) AND detail <> $2 AND (departed = 0 OR workload = $1)
    UNION SELECT watcher FROM gates
        WHERE coalesce($1, name) = name OR id IN (SELECT gate FROM nodes WHERE name = $1 AND gone = 0)";

/// Tells the watchers of the subjects that `$1` covers that there is a new order.
const RAISE_SERIAL: &str =
    "UPDATE subjects SET serial = serial + 1 WHERE coalesce($1, name) IN (name, workload, node)";

impl SqlStore {
    /// Whether no service is running on it, and it holds no server, gate or Slurm node.
    pub async fn is_unused(&self) -> Result<bool> {
        let has_service = run(async {
            let mut connection = self.readers.acquire().await?;
            Ok(liveness::members(&mut connection, &self.backend)
                .await?
                .any_alive()
                .is_some())
        })
        .await?;
        Ok(!has_service && self.reach(None).await? == Reach::Nothing)
    }

    /// What a stand-down of this name would stop. `None` is the whole fleet.
    pub async fn reach(&self, name: Option<&str>) -> Result<Reach> {
        let watchers = run(async {
            let mut connection = self.readers.acquire().await?;
            let members = liveness::members(&mut connection, &self.backend).await?;
            let covered = sqlx::query_scalar(COVERED)
                .bind(name.map(storable))
                .bind(REMOVED);
            let ids: Vec<Option<i64>> = covered.fetch_all(&mut *connection).await?;
            Ok(Vec::from_iter(
                ids.into_iter().map(|id| members.watcher(id)),
            ))
        })
        .await?;
        let is_on_slurm = match name {
            Some(name) => self.slurm_node(&storable(name)).await?.is_some(),
            None => self.has_slurm_nodes().await?,
        };
        if is_on_slurm
            || watchers
                .iter()
                .any(|watcher| matches!(watcher, Watcher::Running(_)))
        {
            return Ok(Reach::Watched);
        }
        if !watchers.is_empty() {
            return Ok(Reach::Unwatched);
        }
        // Many a server's name would pass for a serial, so only the ledger can tell.
        let is_gpu = match name.and_then(|name| name.parse().ok()) {
            Some(Id::Uuid(_)) => true,
            Some(Id::Serial(serial)) => !self.look_up(&[], &[&serial]).await?.0.is_empty(),
            None => false,
        };
        Ok(if is_gpu { Reach::Gpu } else { Reach::Nothing })
    }
}

impl AdminStore for SqlStore {
    async fn disarm(&self, stand_down: &StandDown) -> Result<()> {
        run(async {
            let StandDown { subject, since, length, by, reason, .. } = stand_down;
            let mut tx = self.write_for(Purpose::Order).await?;
            sqlx::query(
                "INSERT INTO stand_downs (subject, since_at, since_boot, since_uptime, length, made_by, reason)
                 VALUES ($1, $2, $3, $4, $5, $6, $7)",
            )
            .bind(subject.clone())
            .bind_moment(*since)
            .bind(micros(*length))
            .bind(storable(by))
            .bind(reason.as_deref().map(storable))
            .execute(&mut *tx)
            .await?;
            sqlx::query(RAISE_SERIAL).bind(subject.clone()).execute(&mut *tx).await?;
rows::append(&mut tx, &journal::disarmed(stand_down).about(subject.as_deref(), *since)).await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn arm(
        &self,
        now: Moment,
        scope: Scope<'_>,
        by: &str,
        reason: Option<&str>,
    ) -> Result<Armed> {
        run(async {
            let subject = scope.subject().map(str::to_owned);
            let mut tx = self.write_for(Purpose::Order).await?;
            let mut lifted = rows::stand_downs(&mut tx, None).await?;
            lifted.retain(|stand_down| scope.lifts(stand_down));
            for stand_down in &lifted {
                rows::close_stand_down(&mut tx, stand_down.id, now).await?;
            }
            lifted.retain(|stand_down| !stand_down.remaining(now).is_zero());

            let mut resumed = Vec::new();
            let covered = restore_history::select("coalesce($1, name) IN (name, workload, node)")
                .bind(subject.clone());
            restore_history::update(&mut tx, covered, |history, row| {
                if history.gave_up {
                    resumed.push(row.text("name")?);
                }
                history.arm();
                Ok(())
            })
            .await?;
            resumed.sort();
            sqlx::query(RAISE_SERIAL)
                .bind(subject)
                .execute(&mut *tx)
                .await?;
            pods::sweep(&mut tx).await?;

            let armed = Armed { lifted, resumed };
            rows::append(
                &mut tx,
                &journal::armed(by, reason, &armed).about(scope.subject(), now),
            )
            .await?;
            tx.commit().await?;
            Ok(armed)
        })
        .await
    }

    async fn ask_restore(&self, now: Moment, subject: &str, by: &str) -> Result<i64> {
        run(async {
            let mut tx = self.write().await?;
            sqlx::query(
                "INSERT INTO requests (subject, asked_by, asked_at, asked_boot, asked_uptime) VALUES ($1, $2, $3, $4, $5)
                 ON CONFLICT (subject) DO UPDATE SET asked_by = $2, asked_at = $3, asked_boot = $4, asked_uptime = $5",
            )
            .bind(subject)
            .bind(by)
            .bind_moment(now)
            .execute(&mut *tx)
            .await?;
            let position = rows::append(&mut tx, &journal::asked(by).about(subject, now)).await?;
            tx.commit().await?;
            Ok(position - 1)
        })
        .await
    }

    async fn forget(&self, now: Moment, subject: &str, by: &str) -> Result<bool> {
        run(async {
            let mut tx = self.write().await?;
            let members = liveness::members(&mut tx, &self.backend).await?;
            let find = sqlx::query_scalar("SELECT watcher FROM subjects WHERE name = $1");
            let watcher = find
                .bind(subject)
                .fetch_optional(&mut *tx)
                .await?
                .map(|id| members.watcher(id));
            if matches!(watcher, None | Some(Watcher::Running(_))) {
                return Ok(false);
            }
            sqlx::query("DELETE FROM subjects WHERE name = $1")
                .bind(subject)
                .execute(&mut *tx)
                .await?;
            rows::append(&mut tx, &journal::forgotten(by).about(subject, now)).await?;
            tx.commit().await?;
            Ok(true)
        })
        .await
    }

    async fn subjects(&self, only: Option<&str>) -> Result<Vec<Standing>> {
        let query = match only {
            Some(name) => {
                sqlx::query("SELECT * FROM subjects WHERE name = $1").bind(storable(name))
            }
            None => sqlx::query("SELECT * FROM subjects"),
        };
        let mut subjects = run(async {
            self.standings(&mut *self.readers.acquire().await?, query)
                .await
        })
        .await?;
        // Here and not in SQL, where the order would follow the database's locale.
        subjects.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(subjects)
    }

    async fn stand_downs(&self) -> Result<Vec<StandDown>> {
        run(async { Ok(rows::stand_downs(&mut *self.readers.acquire().await?, None).await?) }).await
    }

    async fn journal(&self, subject: &str, page: Page) -> Result<Vec<(i64, Record)>> {
        run(async {
            // Apart, so that each is read backwards along an index and stops at the limit.
            let part = |whose: &str| {
                let level = if page.routine { "" } else { "AND level <> 'routine'" };
                format!("SELECT * FROM (SELECT * FROM journal WHERE subject {whose} AND id > $2 {level} ORDER BY id DESC LIMIT $3) AS part")
            };
            let both = format!("{} UNION ALL {} ORDER BY id DESC LIMIT $3", part("= $1"), part("IS NULL"));
            let query = sqlx::query(AssertSqlSafe(both)).bind(storable(subject)).bind(page.after).bind(i64::from(page.limit));
            let newest_first = query.fetch_all(&self.readers).await?;
            newest_first.iter().rev().map(Fields).map(|row| Ok((row.int("id")?, row.record()?))).collect()
        })
        .await
    }
}
