//! The rows of `actions` that are about nodes. Those of restores are in [`crate::authority`].
//!
//! A node has at most one open action of each kind. One that is granted again before it has a result keeps
//! its row, so a commit that is repeated adds none.

use std::collections::BTreeMap;

use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_control::Moment;
use wattchdog_control::authority::actions::{ActionKind, ActionResult, Budget};
use wattchdog_control::gate::{Target, Uid};
use wattchdog_runtime::gate::GateLease;
use wattchdog_runtime::store::Result;

use crate::rows::{BindMoment, Fields, ROWS_A_STATEMENT, places, storable};
use crate::{SqlStore, run};

/// Each node's latest draw on each budget of the gate with this name.
pub(crate) async fn spent(
    tx: &mut AnyConnection,
    gate: &str,
) -> sqlx::Result<BTreeMap<(Budget, Uid), Moment>> {
    let draws = sqlx::query("SELECT * FROM actions WHERE gate = $1 AND budget <> '' ORDER BY id");
    let mut spent = BTreeMap::new();
    for row in draws.bind(gate).fetch_all(tx).await?.iter().map(Fields) {
        let uid = Uid::from(row.text("uid")?.as_str());
        spent.insert((row.named("budget")?, uid), row.moment("started")?);
    }
    Ok(spent)
}

pub(crate) async fn lapse(
    tx: &mut AnyConnection,
    gate: &str,
    lapsed: &[(Budget, Uid)],
) -> sqlx::Result<()> {
    for (budget, uid) in lapsed {
        sqlx::query("UPDATE actions SET budget = '' WHERE gate = $1 AND budget <> '' AND budget = $2 AND uid = $3")
            .bind(gate)
            .bind(budget.into_str())
            .bind(storable(&uid.0))
            .execute(&mut *tx)
            .await?;
    }
    Ok(())
}

pub(crate) async fn begin(
    tx: &mut AnyConnection,
    gate: &str,
    lease: &GateLease,
    now: Moment,
    granted: &[(ActionKind, Target)],
) -> sqlx::Result<()> {
    for granted in granted.chunks(ROWS_A_STATEMENT) {
        let mut insert = sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO actions (kind, subject, uid, gate, budget, epoch, time_limit,
                                  started_at, started_boot, started_uptime)
             VALUES {}
             ON CONFLICT (gate, uid, kind) WHERE result IS NULL
             DO UPDATE SET budget = excluded.budget, epoch = excluded.epoch, started_at = excluded.started_at,
                           started_boot = excluded.started_boot, started_uptime = excluded.started_uptime",
            places(granted.len(), 10)
        )));
        for (kind, node) in granted {
            insert = insert
                .bind(kind.into_str())
                .bind(storable(&node.name))
                .bind(storable(&node.uid.0))
                .bind(gate)
                .bind(kind.budget().map_or("", |budget| budget.into_str()))
                .bind(lease.epoch)
                .bind(0_i64)
                .bind_moment(now);
        }
        insert.execute(&mut *tx).await?;
    }
    Ok(())
}

/// Gives open actions their results. A node that is closed has those that are left interrupted.
pub(crate) async fn finish(
    tx: &mut AnyConnection,
    gate: &str,
    now: Moment,
    finished: &[(Uid, ActionKind, ActionResult)],
    closed: &[Uid],
) -> sqlx::Result<()> {
    // Nodes that are admitted together share a statement.
    let mut alike = BTreeMap::<(&str, &str), Vec<&Uid>>::new();
    for (uid, kind, result) in finished {
        alike
            .entry((kind.into_str(), result.into_str()))
            .or_default()
            .push(uid);
    }
    let of_any_kind = (
        ("", ActionResult::Interrupted.into_str()),
        Vec::from_iter(closed),
    );
    for ((kind, result), uids) in alike.into_iter().chain([of_any_kind]) {
        for uids in uids.chunks(ROWS_A_STATEMENT) {
            let places = Vec::from_iter((0..uids.len()).map(|place| format!("${}", place + 5)));
            let update = sqlx::query(AssertSqlSafe(format!(
                "UPDATE actions SET result = $1, finished_at = $2
                 WHERE result IS NULL AND gate = $3 AND $4 IN ('', kind) AND uid IN ({})",
                places.join(",")
            )));
            let mut update = update
                .bind(result)
                .bind(now.wall.as_microsecond())
                .bind(gate)
                .bind(kind);
            for uid in uids {
                update = update.bind(storable(&uid.0));
            }
            update.execute(&mut *tx).await?;
        }
    }
    Ok(())
}

impl SqlStore {
    /// For an action that no gate took. Returns its id.
    pub async fn record_action(
        &self,
        kind: ActionKind,
        node: &str,
        began: Moment,
        result: ActionResult,
    ) -> Result<i64> {
        run(async { let mut tx = self.write().await?; let row = sqlx::query(
                "INSERT INTO actions (kind, subject, result, started_at, started_boot, started_uptime,
                                      finished_at, epoch, time_limit)
                 VALUES ($1, $2, $3, $4, $5, $6, $4, 0, 0) RETURNING id",
            )
            .bind(kind.into_str())
            .bind(storable(node))
            .bind(result.into_str())
            .bind_moment(began) .fetch_one(&mut *tx) .await?; tx.commit().await?; Ok(Fields(&row).int("id")?) }) .await
    }

    pub async fn revise_action(&self, id: i64, now: Moment, result: ActionResult) -> Result<()> {
        run(async {
            let mut tx = self.write().await?;
            let update =
                sqlx::query("UPDATE actions SET result = $1, finished_at = $2 WHERE id = $3");
            update
                .bind(result.into_str())
                .bind(now.wall.as_microsecond())
                .bind(id)
                .execute(&mut *tx)
                .await?;
            Ok(tx.commit().await?)
        })
        .await
    }

    /// The actions that have ended since the store was made, by kind and result.
    pub async fn action_counts(&self) -> Result<Vec<(String, String, i64)>> {
        let query = sqlx::query_as(
            "SELECT kind, result, count(*) FROM actions WHERE result IS NOT NULL GROUP BY 1, 2 ORDER BY 1, 2",
        );
        run(async { Ok(query.fetch_all(&self.readers).await?) }).await
    }
}
