//! The gate's side of the store.

mod admin;
pub mod agents;
pub(crate) mod node_records;

use std::time::Duration;

use sqlx::AnyConnection;
use sqlx::any::AnyRow;
use wattchdog_control::Moment;
use wattchdog_control::authority::gate::{self as authority, Answers, Decisions, Situation};
use wattchdog_control::gate::{Changes, Gpu, Order, Trip};
use wattchdog_health::ledger::{Entries, Event};
use wattchdog_health::speed::cards::{PastRun, Wanted};
use wattchdog_runtime::gate::{GateClaim, GateLease, GateStore, LeasedGate};
use wattchdog_runtime::heartbeat::Lag;
use wattchdog_runtime::store::{self, Numbered, Watcher};

use crate::ledger::{self, Packed};
use crate::rows::{self, Fields, storable};
use crate::write_lock::Purpose;
use crate::{Error, Result, Session, actions, history, liveness, run};

pub(crate) fn trip(row: &Fields) -> sqlx::Result<Option<Trip>> {
    Ok(row
        .maybe_time("tripped_at")?
        .zip(row.maybe_text("tripped_by")?)
        .map(|(at, reason)| Trip { at, reason }))
}

async fn orders(connection: &mut AnyConnection, gate: i64) -> sqlx::Result<Vec<Order>> {
    let read = |row: &AnyRow| {
        let row = Fields(row);
        Ok(Order {
            id: row.int("id")?,
            verb: row.named("verb")?,
            node: row.text("node")?,
            uid: row.maybe_text("uid")?.as_deref().map(Into::into),
            by: row.text("made_by")?,
            reason: row.text("reason")?,
        })
    };
    let query = sqlx::query("SELECT * FROM gate_orders WHERE gate = $1 ORDER BY id").bind(gate);
    query
        .fetch_all(connection)
        .await?
        .iter()
        .map(read)
        .collect()
}

impl Session {
    /// The breaker, if the lease is still ours.
    async fn fence_gate(
        &self,
        connection: &mut AnyConnection,
        lease: &GateLease,
    ) -> Result<Option<Trip>> {
        let query = sqlx::query(
            "SELECT tripped_at, tripped_by FROM gates WHERE id = $1 AND watcher = $2 AND epoch = $3",
        );
        let row = query
            .bind(lease.gate)
            .bind(self.id)
            .bind(lease.epoch)
            .fetch_optional(connection)
            .await?;
        Ok(trip(&Fields(&row.ok_or(Error::LeaseLost)?))?)
    }

    async fn gate_claim(&self, name: &str, enforce: bool) -> Result<GateClaim> {
        self.show_life().await?;
        let mut tx = self.store.write().await?;
        let members = liveness::members(&mut tx, &self.store.backend).await?;
        let same = sqlx::query("SELECT id, enforce, watcher FROM gates WHERE name = $1").bind(name);
        for row in same.fetch_all(&mut *tx).await? {
            let row = Fields(&row);
            let holder = members.watcher(row.maybe_int("watcher")?.filter(|id| *id != self.id));
            match (holder, row.flag("enforce")?) {
                (Watcher::Running(watcher), theirs) if theirs == enforce => {
                    return Ok(GateClaim::Theirs { watcher });
                }
                (Watcher::Died(_) | Watcher::Stopped, false) if enforce => {
                    forget(&mut tx, row.int("id")?).await?
                }
                _ => {}
            }
        }
        let row = sqlx::query(
            "INSERT INTO gates (name, enforce, watcher, epoch) VALUES ($1, $2, $3, 1)
             ON CONFLICT (name, enforce) DO UPDATE SET watcher = $3, epoch = gates.epoch + 1, hindrances = '',
                 lag = NULL, records_saved = 0
             RETURNING *",
        );
        let row = row
            .bind(name)
            .bind(i64::from(enforce))
            .bind(self.id)
            .fetch_one(&mut *tx)
            .await?;
        let row = Fields(&row);
        let lease = GateLease {
            gate: row.int("id")?,
            epoch: row.int("epoch")?,
        };
        let open = sqlx::query(
            "SELECT * FROM nodes WHERE gate = $1 AND closed = 0 ORDER BY since_at, name",
        );
        let node_records = open
            .bind(lease.gate)
            .try_map(|row| node_records::read(&row))
            .fetch_all(&mut *tx)
            .await?;
        for dead in members.dead().filter(|&id| id != self.id) {
            self.sweep(&mut tx, dead).await?;
        }
        tx.commit().await?;
        Ok(GateClaim::Ours(Box::new(LeasedGate {
            lease,
            node_records,
            trip: trip(&row)?,
        })))
    }

    async fn transact(
        &self,
        lease: &GateLease,
        now: Moment,
        changes: &Changes,
        records: Numbered<'_>,
    ) -> Result<Answers> {
        let (gate, packed) = (lease.gate, Packed::new(&changes.ledger)?);
        let purpose = if changes.requests.is_empty() {
            Purpose::Record
        } else {
            Purpose::Action
        };
        let mut tx = self.store.write_for(purpose).await?;
        let mut is_tripped = self.fence_gate(&mut tx, lease).await?.is_some();
        append_new(&mut tx, gate, records).await?;
        node_records::save(&mut tx, gate, &changes.node_records).await?;
        for uid in &changes.closed {
            let close = sqlx::query("UPDATE nodes SET closed = 1 WHERE gate = $1 AND uid = $2");
            close
                .bind(gate)
                .bind(storable(&uid.0))
                .execute(&mut *tx)
                .await?;
        }
        agents::forget(&mut tx, gate, &changes.void_reports).await?;
        packed.write(&mut tx).await?;
        if let Some(trip) = &changes.breaker {
            let (at, reason) = trip
                .clone()
                .map(|trip| (trip.at.as_microsecond(), trip.reason))
                .unzip();
            let set =
                sqlx::query("UPDATE gates SET tripped_at = $1, tripped_by = $2 WHERE id = $3");
            set.bind(at)
                .bind(reason)
                .bind(gate)
                .execute(&mut *tx)
                .await?;
            is_tripped = trip.is_some();
        }
        if let Some(hindrances) = &changes.hindrances {
            let set = sqlx::query("UPDATE gates SET hindrances = $1 WHERE id = $2");
            set.bind(storable(&hindrances.join("\n")))
                .bind(gate)
                .execute(&mut *tx)
                .await?;
        }
        if let Some(last) = changes.obeyed {
            let done = sqlx::query("DELETE FROM gate_orders WHERE gate = $1 AND id <= $2");
            done.bind(gate).bind(last).execute(&mut *tx).await?;
        }
        let name = sqlx::query_scalar("SELECT name FROM gates WHERE id = $1").bind(gate);
        let name: String = name.fetch_one(&mut *tx).await?;
        actions::finish(&mut tx, &name, now, &changes.finished, &changes.closed).await?;
        history::write(&mut tx, &name, now.wall, &changes.history).await?;
        let mut decisions = Decisions::default();
        if !changes.requests.is_empty() || !changes.revisions.is_empty() {
            let situation = Situation {
                is_tripped,
                ..situation(&mut tx, gate, &name, changes).await?
            };
            decisions = authority::decide(now, &changes.revisions, &changes.requests, situation);
            ledger::append_all(&mut tx, &decisions.events).await?;
            actions::lapse(&mut tx, &name, &decisions.lapsed).await?;
            actions::begin(&mut tx, &name, lease, now, &decisions.actions).await?;
        }
        tx.commit().await?;
        Ok(decisions.committed())
    }
}

/// Leaves out those that an earlier try has saved.
async fn append_new(tx: &mut AnyConnection, gate: i64, records: Numbered<'_>) -> sqlx::Result<()> {
    if records.records.is_empty() {
        return Ok(());
    }
    let saved = sqlx::query_scalar("SELECT records_saved FROM gates WHERE id = $1");
    let saved: i64 = saved.bind(gate).fetch_one(&mut *tx).await?;
    rows::append_all(tx, records.after(saved as u64)).await?;
    let note = sqlx::query("UPDATE gates SET records_saved = $1, lag = NULL WHERE id = $2");
    note.bind(saved.max(records.end() as i64))
        .bind(gate)
        .execute(tx)
        .await
        .map(drop)
}

async fn situation(
    tx: &mut AnyConnection,
    gate: i64,
    name: &str,
    changes: &Changes,
) -> sqlx::Result<Situation> {
    let gpus = changes
        .requests
        .iter()
        .flat_map(|request| &request.gpus)
        .map(|gpu| (&gpu.uuid, &gpu.serial));
    let gpus = gpus.chain(
        changes
            .revisions
            .iter()
            .map(|revision| (&revision.event.uuid, &revision.event.serial)),
    );
    let uuids = Vec::from_iter(gpus.clone().filter_map(|gpu| gpu.0.as_ref()));
    let serials = Vec::from_iter(gpus.filter_map(|gpu| gpu.1.as_ref()));
    Ok(Situation {
        gate: name.into(),
        stand_downs: rows::stand_downs(tx, None).await?,
        is_tripped: false,
        spent: actions::spent(tx, name).await?,
        ordered: orders(tx, gate)
            .await?
            .into_iter()
            .map(|order| order.node)
            .collect(),
        ledger: ledger::decisions(tx, &uuids, &serials).await?,
    })
}

/// Takes a gate and its nodes off the list. Their journal, their actions and the ledger stay.
async fn forget(tx: &mut AnyConnection, gate: i64) -> sqlx::Result<()> {
    for delete in [
        "DELETE FROM nodes WHERE gate = $1",
        "DELETE FROM gate_orders WHERE gate = $1",
        "DELETE FROM gates WHERE id = $1",
    ] {
        sqlx::query(delete).bind(gate).execute(&mut *tx).await?;
    }
    Ok(())
}

impl GateStore for Session {
    fn poll_interval(&self) -> Duration {
        Duration::from_secs(1)
    }

    async fn take_gate(&self, name: &str, enforce: bool) -> store::Result<GateClaim> {
        run(self.gate_claim(name, enforce)).await
    }

    async fn gate_orders(&self, lease: &GateLease) -> store::Result<Vec<Order>> {
        run(async {
            self.show_life().await?;
            let mut connection = self.store.readers.acquire().await?;
            self.fence_gate(&mut connection, lease).await?;
            Ok(orders(&mut connection, lease.gate).await?)
        })
        .await
    }

    async fn gate_heartbeat(&self, now: Moment, lag: Option<Lag>) -> store::Result<()> {
        run(self.write_heartbeat(now, &[], lag)).await
    }

    async fn consult(&self, gpus: &[Gpu]) -> store::Result<Entries> {
        let uuids = Vec::from_iter(gpus.iter().filter_map(|gpu| gpu.uuid.as_ref()));
        self.store
            .look_up(
                &uuids,
                &Vec::from_iter(gpus.iter().filter_map(|gpu| gpu.serial.as_ref())),
            )
            .await
    }

    async fn history(&self, gpus: &[Gpu]) -> store::Result<Vec<Event>> {
        self.store
            .history(Some(&Vec::from_iter(gpus.iter().filter_map(Gpu::key))))
            .await
    }

    async fn past_runs(&self, wanted: &Wanted) -> store::Result<Vec<PastRun>> {
        self.store.past_runs(wanted).await
    }

    async fn commit_gate(
        &self,
        lease: &GateLease,
        now: Moment,
        changes: &Changes,
        records: Numbered<'_>,
    ) -> store::Result<Answers> {
        run(self.transact(lease, now, changes, records)).await
    }

    async fn leave_gate(&self, now: Moment) -> store::Result<()> {
        run(self.release_leases(now)).await
    }
}
