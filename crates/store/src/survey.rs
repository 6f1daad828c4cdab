//! Reads for pages, metrics and stories. Each goes along an index or is paged, whatever the fleet's size.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_control::Moment;
use wattchdog_control::gate::NodeRecord;
use wattchdog_control::sentinel::State;
use wattchdog_runtime::alerts::GateSummary;
use wattchdog_runtime::heartbeat::Shown;
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::{Result, Standing};

use crate::gate::{node_records, trip};
use crate::heartbeats::Watchers;
use crate::rows::{Fields, Sql, id_list, storable};
use crate::{SqlStore, run};

/// An empty part asks for all.
#[derive(Default)]
pub struct NodeQuery<'a> {
    pub state: &'a str,
    pub phase: &'a str,
    pub is_troubled: bool,
    /// The last name of the page before.
    pub after: &'a str,
    pub limit: u32,
}

impl SqlStore {
    pub(crate) async fn standings(
        &self,
        connection: &mut AnyConnection,
        query: Sql<'_>,
    ) -> crate::Result<Vec<Standing>> {
        let found = query.fetch_all(&mut *connection).await?;
        let watchers = Watchers::read(connection, &self.backend).await?;
        let read = |row: Fields| {
            let (watcher, heartbeat) = watchers.of(&row)?;
            Ok(Standing {
                name: row.text("name")?,
                workload: row.maybe_text("workload")?,
                node: row.maybe_text("node")?,
                url: row.text("url")?,
                may_restore: row.flag("may_restore")?,
                watcher,
                heartbeat,
                snapshot: row.snapshot()?,
                updated: row.time("updated_at")?,
                gave_up: row.flag("gave_up")?,
            })
        };
        found.iter().map(Fields).map(read).collect()
    }

    async fn some_subjects(&self, query: Sql<'_>) -> Result<Vec<Standing>> {
        run(async {
            self.standings(&mut *self.readers.acquire().await?, query)
                .await
        })
        .await
    }

    pub async fn subjects_after(&self, after: &str, limit: u32) -> Result<Vec<Standing>> {
        let query = sqlx::query("SELECT * FROM subjects WHERE name > $1 ORDER BY name LIMIT $2");
        self.some_subjects(query.bind(storable(after)).bind(i64::from(limit)))
            .await
    }

    /// The pods of the workload with this name, and the servers on the node with it.
    pub async fn subjects_of(&self, name: &str, limit: u32) -> Result<Vec<Standing>> {
        let query = sqlx::query(
            "SELECT * FROM subjects WHERE $1 IN (workload, node) ORDER BY name LIMIT $2",
        );
        self.some_subjects(query.bind(storable(name)).bind(i64::from(limit)))
            .await
    }

    /// Those that have been restored under this workload or on this node, latest first. They may have gone.
    pub async fn restored_of(&self, name: &str, limit: u32) -> Result<Vec<String>> {
        let query = sqlx::query_scalar(
            "SELECT subject FROM actions WHERE workload = $1 OR node = $1 GROUP BY subject ORDER BY max(id) DESC LIMIT $2",
        );
        run(async {
            Ok(query
                .bind(storable(name))
                .bind(i64::from(limit))
                .fetch_all(&self.readers)
                .await?)
        })
        .await
    }

    /// Those that are not well, that have an alert or that were restored after this time, and one of each
    /// watcher that is absent.
    pub(crate) async fn troubled(
        &self,
        connection: &mut AnyConnection,
        now: Moment,
        restored_after: i64,
    ) -> crate::Result<Vec<Standing>> {
        let watchers = Watchers::read(connection, &self.backend).await?;
        let absent = id_list(watchers.absent(now));
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT * FROM subjects WHERE state IN ('restoring', 'recovering', 'blind')
                 OR refusal IS NOT NULL OR gave_up = 1 OR overdue = 1 OR lag IS NOT NULL
                 OR coalesce(workload, name) IN (SELECT subject FROM alerts)
                 OR name IN (SELECT subject FROM actions WHERE kind = 'restore' AND started_at > $1)
                 OR name IN (SELECT min(name) FROM subjects WHERE watcher IN ({absent}) GROUP BY watcher)"
        )));
        self.standings(connection, query.bind(restored_after)).await
    }

    /// By the name of the state in which they are [`Shown`].
    pub async fn subject_counts(&self, now: Moment) -> Result<BTreeMap<String, u64>> {
        run(async {
            let mut connection = self.readers.acquire().await?;
            let groups = sqlx::query(
                "SELECT watcher, lag, state, overdue, count(*) AS subjects FROM subjects
                 GROUP BY watcher, lag, state, overdue",
            );
            let groups = groups.fetch_all(&mut *connection).await?;
            let watchers = Watchers::read(&mut connection, &self.backend).await?;
            let mut counts = BTreeMap::new();
            for group in groups.iter().map(Fields) {
                let (watcher, heartbeat) = watchers.of(&group)?;
                let state = group.named::<State>("state")?;
                let shown = Shown::new(
                    heartbeat.absence(&watcher, now),
                    state,
                    group.flag("overdue")?,
                );
                *counts.entry(shown.name().to_owned()).or_default() +=
                    u64::from(group.count("subjects")?);
            }
            Ok(counts)
        })
        .await
    }

    pub(crate) async fn summaries(
        &self,
        connection: &mut AnyConnection,
    ) -> crate::Result<Vec<GateSummary>> {
        let watchers = Watchers::read(connection, &self.backend).await?;
        let mut gates = Vec::new();
        for row in sqlx::query("SELECT * FROM gates ORDER BY enforce DESC, id")
            .fetch_all(&mut *connection)
            .await?
        {
            let row = Fields(&row);
            let (watcher, heartbeat) = watchers.of(&row)?;
            let mut gate = GateSummary {
                id: row.int("id")?,
                name: row.text("name")?,
                enforce: row.flag("enforce")?,
                watcher,
                heartbeat,
                hindrances: row.text("hindrances")?.lines().map(String::from).collect(),
                trip: trip(&row)?,
                counts: BTreeMap::new(),
                troubled: 0,
                overdue: 0,
                over_budget: 0,
            };
            let counts = sqlx::query_as(
                "SELECT state, phase, trouble, count(*) FROM nodes WHERE gate = $1 AND gone = 0 GROUP BY state, phase, trouble",
            );
            let counts: Vec<(String, String, String, i64)> =
                counts.bind(gate.id).fetch_all(&mut *connection).await?;
            for (state, phase, trouble, count) in counts {
                *gate.counts.entry((state, phase)).or_default() += count as u64;
                gate.troubled += if trouble.is_empty() { 0 } else { count as u64 };
                gate.overdue += if trouble == "overdue" {
                    count as u64
                } else {
                    0
                };
                gate.over_budget += if trouble == "budget" { count as u64 } else { 0 };
            }
            gates.push(gate);
        }
        Ok(gates)
    }

    /// Those that enforce come first.
    pub async fn gate_summaries(&self) -> Result<Vec<GateSummary>> {
        run(async { self.summaries(&mut *self.readers.acquire().await?).await }).await
    }

    /// Those in the cluster, by name.
    pub async fn nodes(
        &self,
        gate: i64,
        NodeQuery {
            state,
            phase,
            is_troubled,
            after,
            limit,
        }: NodeQuery<'_>,
    ) -> Result<Vec<NodeRecord>> {
        let query = sqlx::query(
            "SELECT * FROM nodes WHERE gate = $1 AND gone = 0 AND $2 IN ('', state) AND $3 IN ('', phase)
                 AND ($4 = 0 OR trouble <> '') AND name > $5 ORDER BY name LIMIT $6",
        );
        let query = query
            .bind(gate)
            .bind(storable(state))
            .bind(storable(phase))
            .bind(i64::from(is_troubled));
        let query = query
            .bind(storable(after))
            .bind(i64::from(limit))
            .try_map(|row| node_records::read(&row));
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }

    /// By server or workload, since the store was made.
    pub async fn restore_counts(&self) -> Result<Vec<(String, i64)>> {
        let query = sqlx::query_as(
            "SELECT coalesce(workload, subject), count(*) FROM actions
             WHERE kind = 'restore' AND coalesce(result, '') <> 'not_started' GROUP BY 1",
        );
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }

    /// Nodes that were refused before any test.
    pub async fn returners(&self) -> Result<u64> {
        let query = sqlx::query_scalar::<_, i64>(
            "SELECT count(*) FROM journal WHERE kind = 'gate.returner'",
        );
        run(async { Ok(query.fetch_one(&self.readers).await? as u64) }).await
    }

    /// Of the whole journal, oldest first.
    pub async fn records_after(&self, after: i64, limit: u32) -> Result<Vec<(i64, Record)>> {
        let query = sqlx::query("SELECT * FROM journal WHERE id > $1 ORDER BY id LIMIT $2")
            .bind(after)
            .bind(i64::from(limit));
        let query = query.try_map(|row| Ok((Fields(&row).int("id")?, Fields(&row).record()?)));
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }
}
