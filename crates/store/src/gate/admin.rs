//! The operator's side of the gates. None of it needs a lease.

use wattchdog_control::gate::{NodeRecord, Order};
use wattchdog_runtime::gate::GateStanding;
use wattchdog_runtime::store::{Result, Watcher};

use super::{forget, node_records, trip};
use crate::heartbeats::Watchers;
use crate::rows::{Fields, storable};
use crate::write_lock::Purpose;
use crate::{SqlStore, liveness, run};

impl SqlStore {
    /// Those that enforce come first. Each has its nodes that are still in the cluster, or with `only`,
    /// every node that has had that name, oldest first.
    pub async fn gates(&self, only: Option<&str>) -> Result<Vec<GateStanding>> {
        run(async {
            let mut connection = self.readers.acquire().await?;
            let watchers = Watchers::read(&mut connection, &self.backend).await?;
            let mut gates = Vec::new();
            for row in sqlx::query("SELECT * FROM gates ORDER BY enforce DESC, id")
                .fetch_all(&mut *connection)
                .await?
            {
                let row = Fields(&row);
                let id = row.int("id")?;
                let query = match only {
                    Some(name) => sqlx::query(
                        "SELECT * FROM nodes WHERE gate = $1 AND name = $2 ORDER BY gone DESC, since_at",
                    )
                    .bind(id)
                    .bind(storable(name)),
                    None => sqlx::query("SELECT * FROM nodes WHERE gate = $1 AND closed = 0 AND gone = 0")
                        .bind(id),
                };
                let nodes: Vec<NodeRecord> =
                    query.try_map(|row| node_records::read(&row)).fetch_all(&mut *connection).await?;
                let (name, enforce) = (row.text("name")?, row.flag("enforce")?);
                let (watcher, heartbeat) = watchers.of(&row)?;
                let hindrances = row.text("hindrances")?.lines().map(String::from).collect();
                gates.push(GateStanding {
                    id,
                    name,
                    enforce,
                    watcher,
                    heartbeat,
                    hindrances,
                    trip: trip(&row)?,
                    nodes,
                });
            }
            Ok(gates)
        })
        .await
    }

    /// `order.id` is ignored. Returns the one that it was given, and the journal's position before it.
    pub async fn order(&self, gate: i64, order: &Order) -> Result<(i64, i64)> {
        run(async {
            let mut tx = self.write_for(Purpose::Order).await?;
            let id = sqlx::query_scalar(
                "INSERT INTO gate_orders (gate, verb, node, uid, made_by, reason) VALUES ($1, $2, $3, $4, $5, $6) RETURNING id",
            )
            .bind(gate)
            .bind(order.verb.into_str())
            .bind(storable(&order.node))
            .bind(order.uid.as_ref().map(|uid| storable(&uid.0)))
            .bind(storable(&order.by))
            .bind(storable(&order.reason))
            .fetch_one(&mut *tx)
            .await?;
            let position = sqlx::query_scalar("SELECT coalesce(max(id), 0) FROM journal").fetch_one(&mut *tx).await?;
            tx.commit().await?;
            Ok((id, position))
        })
        .await
    }

    /// Takes the gates of this name that nobody runs off the list. Returns how many there were.
    pub async fn forget_gate(&self, name: &str) -> Result<usize> {
        run(async {
            let mut tx = self.write().await?;
            let members = liveness::members(&mut tx, &self.backend).await?;
            let named = sqlx::query_as("SELECT id, watcher FROM gates WHERE name = $1")
                .bind(storable(name));
            let mut idle: Vec<(i64, Option<i64>)> = named.fetch_all(&mut *tx).await?;
            idle.retain(|(_, watcher)| !matches!(members.watcher(*watcher), Watcher::Running(_)));
            for (gate, _) in &idle {
                forget(&mut tx, *gate).await?;
            }
            tx.commit().await?;
            Ok(idle.len())
        })
        .await
    }
}
