//! The machines that there have been, and their outages.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_control::gate::HistoryChanges;
use wattchdog_health::history::MachineLife;
use wattchdog_health::ledger::Place;
use wattchdog_runtime::store::Result;

use crate::rows::{Fields, ROWS_A_STATEMENT, places, storable};
use crate::{SqlStore, run};

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it has only string keys")
}

fn from_json<T: DeserializeOwned>(row: &Fields, column: &'static str) -> sqlx::Result<T> {
    Fields::valid(column, serde_json::from_str(&row.text(column)?).ok())
}

fn host(place: &Place) -> &str {
    if place.instance.is_empty() {
        &place.node
    } else {
        &place.instance
    }
}

/// It may be repeated. A machine keeps the time at which it was first written.
pub(crate) async fn write(
    tx: &mut AnyConnection,
    gate: &str,
    now: Timestamp,
    changes: &HistoryChanges,
) -> sqlx::Result<()> {
    // PostgreSQL refuses a statement that has one row twice.
    let machines = BTreeMap::from_iter(
        changes
            .machines
            .iter()
            .map(|machine| (&machine.uid, machine)),
    );
    for machines in Vec::from_iter(machines.into_values()).chunks(ROWS_A_STATEMENT) {
        let mut upsert = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO machines (gate, uid, seen_at, host, machine) VALUES {}
             ON CONFLICT (gate, uid) DO UPDATE SET host = excluded.host, machine = excluded.machine, ended_at = NULL",
            places(machines.len(), 5)
        )));
        for machine in machines {
            upsert = upsert
                .bind(gate)
                .bind(storable(&machine.uid))
                .bind(now.as_microsecond())
                .bind(storable(host(&machine.place)))
                .bind(to_json(machine));
        }
        upsert.execute(&mut *tx).await?;
    }
    for (uid, at) in &changes.ended {
        sqlx::query(
            "UPDATE machines SET ended_at = $1 WHERE gate = $2 AND uid = $3 AND coalesce(ended_at, $1) >= $1",
        )
        .bind(at.as_microsecond())
        .bind(gate)
        .bind(storable(&uid.0))
        .execute(&mut *tx)
        .await?;
    }
    for (uid, outage) in &changes.outages {
        let upsert = sqlx::query(
            "INSERT INTO outages (gate, uid, began_at, outage) VALUES ($1, $2, $3, $4)
             ON CONFLICT (gate, uid, began_at) DO UPDATE SET outage = excluded.outage",
        );
        let upsert = upsert
            .bind(gate)
            .bind(storable(&uid.0))
            .bind(outage.began.as_microsecond());
        upsert.bind(to_json(outage)).execute(&mut *tx).await?;
    }
    Ok(())
}

impl SqlStore {
    /// The machines that were ours at some time in `span`, each with all its outages.
    pub async fn machines(&self, span: &Range<Timestamp>) -> Result<Vec<MachineLife>> {
        self.machines_where("", None, span).await
    }

    /// As [`Self::machines`], without those that have never had an outage.
    pub async fn faulty_machines(&self, span: &Range<Timestamp>) -> Result<Vec<MachineLife>> {
        self.machines_where("AND outage IS NOT NULL", None, span)
            .await
    }

    /// As [`Self::machines`], of one instance.
    pub async fn machines_at(
        &self,
        place: &Place,
        span: &Range<Timestamp>,
    ) -> Result<Vec<MachineLife>> {
        self.machines_where("AND host = $3", Some(host(place)), span)
            .await
    }

    async fn machines_where(
        &self,
        condition: &str,
        host: Option<&str>,
        span: &Range<Timestamp>,
    ) -> Result<Vec<MachineLife>> {
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT machines.*, outage FROM machines
             LEFT JOIN outages ON outages.gate = machines.gate AND outages.uid = machines.uid
             WHERE (seen_at < $2 OR began_at < $2) AND coalesce(ended_at, $1) >= $1 {condition} ORDER BY began_at"
        )));
        let mut query = query
            .bind(span.start.as_microsecond())
            .bind(span.end.as_microsecond());
        if let Some(host) = host {
            query = query.bind(storable(host));
        }
        run(async {
            let mut lives = BTreeMap::new();
            for row in query.fetch_all(&self.readers).await?.iter().map(Fields) {
                let life = MachineLife {
                    machine: from_json(&row, "machine")?,
                    first_seen: row.time("seen_at")?,
                    ended: row.maybe_time("ended_at")?,
                    outages: Vec::new(),
                };
                let life = lives
                    .entry((row.text("gate")?, row.text("uid")?))
                    .or_insert(life);
                if row.maybe_text("outage")?.is_some() {
                    life.outages.push(from_json(&row, "outage")?);
                }
            }
            Ok(lives.into_values().collect())
        })
        .await
    }
}
