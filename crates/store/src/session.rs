//! A watcher's side of the store.

use crate::restore_history;
use std::time::Duration;

use sqlx::any::AnyRow;
use sqlx::{AnyConnection, Connection};
use tokio::sync::{Mutex, MutexGuard};
use wattchdog_control::Moment;
use wattchdog_control::authority::Request;
use wattchdog_control::orders::Orders;
use wattchdog_runtime::Store;
use wattchdog_runtime::heartbeat::Lag;
use wattchdog_runtime::store::{self, Answer, Asked, Changes, Claim, Claimed, Lease};

use crate::liveness::Sign;
use crate::rows::{self, Fields};
use crate::write_lock::Purpose;
use crate::{Backend, Error, Result, SqlStore, authority, outage, run};

/// Less than the caller waits. A write that began later would be cut off halfway, and in a long queue all would.
const LONGEST_QUEUE: Duration = Duration::from_secs(8);

pub struct Session {
    pub(crate) store: SqlStore,
    pub(crate) id: i64,
    description: String,
    sign: Mutex<Sign>,
    /// For the orders at every tick. A pool would ping it before and after each.
    reader: Mutex<Option<AnyConnection>>,
    /// Subjects' writes queue here and not at the pool, so that a heartbeat waits for one of them at most.
    commit_turn: Mutex<()>,
    pub(crate) census: Mutex<Option<outage::Census>>,
}

impl SqlStore {
    /// `description` is how other watchers and `status` will name this process.
    pub async fn register(&self, description: &str) -> store::Result<Session> {
        run(async {
            let mut tx = self.write().await?;
            // Alive from its commit on, or another watcher could sweep it away before its first claim.
            let id = sqlx::query_scalar(match self.backend {
                Backend::Sqlite { .. } => {
                    "INSERT INTO watchers (description, renewed_at) VALUES ($1, 0) RETURNING id"
                }
                Backend::Postgres { .. } => {
                    "INSERT INTO watchers (description, renewed_at)
                     VALUES ($1, extract(epoch FROM clock_timestamp()) * 1e6) RETURNING id"
                }
            })
            .bind(description)
            .fetch_one(&mut *tx)
            .await?;
            let sign = Sign::raise(&self.backend, id).await?;
            tx.commit().await?;
            Ok(Session {
                store: self.clone(),
                id,
                description: description.to_owned(),
                sign: Mutex::new(sign),
                reader: Mutex::default(),
                commit_turn: Mutex::default(),
                census: Mutex::default(),
            })
        })
        .await
    }
}

impl Session {
    pub(crate) async fn show_life(&self) -> Result<()> {
        self.store.still_there()?;
        self.sign
            .lock()
            .await
            .renew(&self.store.backend, self.id, &self.description)
            .await
    }

    pub(crate) async fn wait_for_turn(&self) -> Result<MutexGuard<'_, ()>> {
        tokio::time::timeout(LONGEST_QUEUE, self.commit_turn.lock())
            .await
            .map_err(|_| Error::Busy)
    }

    /// The subject's standing, if the lease is still ours.
    pub(crate) async fn fence(
        &self,
        connection: &mut AnyConnection,
        lease: &Lease,
    ) -> Result<AnyRow> {
        sqlx::query(
            "SELECT serial, failing, unconfirmed_restores, last_restore, convicted_after, gave_up, in_outage, in_streak, queued,
                 workload, node, gate, probe_price,
                 records_saved,
                 (SELECT count(*) FROM stand_downs WHERE closed_at IS NULL AND subject IS NULL)
                 + (SELECT count(*) FROM stand_downs WHERE closed_at IS NULL AND subject IN ($1, workload, node)) AS stand_downs
             FROM subjects WHERE name = $1 AND watcher = $2 AND epoch = $3",
        )
        .bind(lease.subject.as_str())
        .bind(self.id)
        .bind(lease.epoch)
        .fetch_optional(connection)
        .await?
        .ok_or(Error::LeaseLost)
    }

    async fn collect_requests(&self) -> Result<Vec<Asked>> {
        let ours = "SELECT 1 FROM requests WHERE subject IN (SELECT name FROM subjects WHERE name = subject AND watcher = $1)";
        if sqlx::query(ours)
            .bind(self.id)
            .fetch_optional(&self.store.readers)
            .await?
            .is_none()
        {
            return Ok(Vec::new());
        }
        let mut tx = self.store.write().await?;
        let take = "DELETE FROM requests WHERE subject IN (SELECT name FROM subjects WHERE watcher = $1) RETURNING *";
        let mut requests = Vec::new();
        for row in sqlx::query(take).bind(self.id).fetch_all(&mut *tx).await? {
            let row = Fields(&row);
            requests.push(Asked {
                subject: row.text("subject")?,
                by: row.text("asked_by")?,
                at: row.moment("asked")?,
            });
        }
        tx.commit().await?;
        Ok(requests)
    }
}

impl Store for Session {
    fn poll_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn claim(&self, now: Moment, wanted: &[&Claim]) -> store::Result<Vec<Claimed>> {
        run(self.take_leases(now, wanted)).await
    }

    async fn retire(&self, workload: &str, present: &[&str]) -> store::Result<()> {
        run(self.retire_pods(workload, present)).await
    }

    async fn release(&self, now: Moment, kept: &[&str]) -> store::Result<()> {
        run(self.release_others(now, kept)).await
    }

    async fn pulse(&self) -> store::Result<Vec<Asked>> {
        run(async {
            self.show_life().await?;
            self.collect_requests().await
        })
        .await
    }

    async fn heartbeat(&self, now: Moment, lagging: &[(String, Lag)]) -> store::Result<()> {
        run(self.write_heartbeat(now, lagging, None)).await
    }

    async fn orders(&self, lease: &Lease) -> store::Result<Orders> {
        run(async {
            self.store.still_there()?;
            // Taken out while in use, so that an error or a timeout gets a new one.
            let mut slot = self.reader.lock().await;
            let mut connection = match slot.take() {
                Some(connection) => connection,
                None => self.store.readers.acquire().await?.detach(),
            };
            let row = self.fence(&mut connection, lease).await?;
            let row = Fields(&row);
            let stand_downs = match row.flag("stand_downs")? {
                true => rows::stand_downs(&mut connection, Some(&lease.subject)).await?,
                false => Vec::new(),
            };
            let orders = Orders {
                serial: row.int("serial")?,
                stand_downs,
                probe_joules: row.probe_joules()?,
                unconfirmed_restores: row.count("unconfirmed_restores")?,
                next_in_outage: row.flag("in_outage")?
                    && outage::queue(&mut connection, &[]).await?.next() == Some(&lease.subject),
            };
            *slot = Some(connection);
            Ok(orders)
        })
        .await
    }

    async fn commit(&self, lease: &Lease, now: Moment, changes: &Changes) -> store::Result<()> {
        run(async {
            let _turn = self.wait_for_turn().await?;
            let purpose = if changes.process.is_some() {
                Purpose::Action
            } else {
                Purpose::Record
            };
            let mut tx = self.store.write_for(purpose).await?;
            let row = self.fence(&mut tx, lease).await?;
            let row = Fields(&row);
            let (records, saved) = (changes.numbered(), row.int("records_saved")? as u64);
            rows::append_all(&mut tx, records.after(saved)).await?;
            sqlx::query("UPDATE subjects SET records_saved = $1, lag = NULL WHERE name = $2")
                .bind(saved.max(records.end()) as i64)
                .bind(lease.subject.as_str())
                .execute(&mut *tx)
                .await?;
            let before = restore_history::read(&row)?;
            let mut history = before;
            if changes.never_started {
                authority::take_back(&mut tx, lease, now, &mut history).await?;
            }
            if changes.passed && history.confirm() {
                history.end_streak();
                outage::end_streak(&mut tx).await?;
            }
            if history != before {
                restore_history::save(&mut tx, &lease.subject, history).await?;
            }
            if let Some(snapshot) = &changes.snapshot {
                rows::save_snapshot(&mut tx, &lease.subject, now, snapshot).await?;
            }
            for &id in &changes.expired_stand_downs {
                rows::close_stand_down(&mut tx, id, now).await?;
            }
            if let Some((action, process)) = &changes.process {
                let start = "UPDATE actions SET process = $1 WHERE id = $2";
                sqlx::query(start)
                    .bind(process.as_str())
                    .bind(*action)
                    .execute(&mut *tx)
                    .await?;
            }
            for &(action, result) in &changes.finished {
                let finish = "UPDATE actions SET finished_at = $1, result = $2 WHERE id = $3";
                sqlx::query(finish)
                    .bind(now.wall.as_microsecond())
                    .bind(result)
                    .bind(action)
                    .execute(&mut *tx)
                    .await?;
            }
            Ok(tx.commit().await?)
        })
        .await
    }

    async fn authorise(
        &self,
        lease: &Lease,
        now: Moment,
        request: &Request,
    ) -> store::Result<Answer> {
        run(self.ask_authority(lease, now, request)).await
    }

    async fn resign(&self, now: Moment) -> store::Result<()> {
        if let Some(reader) = self.reader.lock().await.take() {
            let _ = reader.close().await;
        }
        run(self.release_leases(now)).await
    }
}
