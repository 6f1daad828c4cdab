//! Taking and giving up subjects.

use std::collections::HashMap;

use sqlx::AnyConnection;
use wattchdog_control::Moment;
use wattchdog_control::authority::Unfinished;
use wattchdog_control::orders::{Orders, StandDown};
use wattchdog_control::sentinel::{Snapshot, State};
use wattchdog_runtime::journal;
use wattchdog_runtime::store::{Claim, Claimed, Lease, LeasedSubject, REMOVED, Watcher};

use crate::rows::{self, Fields};
use crate::{Result, Session, liveness, pods};

/// So that an order or a heartbeat waits for no more than these.
const LEASES_AT_ONCE: usize = 250;

impl Session {
    pub(crate) async fn take_leases(&self, now: Moment, wanted: &[&Claim]) -> Result<Vec<Claimed>> {
        let mut tx = self.store.write().await?;
        let members = liveness::members(&mut tx, &self.store.backend).await?;
        let mut holders = HashMap::new();
        let held = "SELECT name, watcher, may_restore FROM subjects WHERE watcher <> $1";
        for row in sqlx::query(held).bind(self.id).fetch_all(&mut *tx).await? {
            let row = Fields(&row);
            if let Watcher::Running(watcher) = members.watcher(row.maybe_int("watcher")?) {
                holders.insert(row.text("name")?, (watcher, row.flag("may_restore")?));
            }
        }
        let stand_downs = rows::stand_downs(&mut tx, None).await?;
        let mut orphans = unfinished(&mut tx).await?;

        let mut answers = Vec::with_capacity(wanted.len());
        let mut taken = 0;
        for claim in wanted {
            if taken == LEASES_AT_ONCE {
                break;
            }
            answers.push(match holders.remove(&claim.name) {
                Some((watcher, restores)) if !claim.outranks(restores) => {
                    Claimed::Theirs { watcher }
                }
                _ => {
                    taken += 1;
                    let unfinished = orphans.remove(&claim.name).unwrap_or_default();
                    Claimed::Ours(Box::new(
                        self.take(&mut tx, now, claim, &stand_downs, unfinished)
                            .await?,
                    ))
                }
            });
        }
        for dead in members.dead().filter(|&id| id != self.id) {
            self.sweep(&mut tx, dead).await?;
        }
        tx.commit().await?;
        Ok(answers)
    }

    async fn take(
        &self,
        tx: &mut AnyConnection,
        now: Moment,
        claim: &Claim,
        stand_downs: &[StandDown],
        unfinished: Vec<Unfinished>,
    ) -> Result<LeasedSubject> {
        if let Some(workload) = &claim.workload {
            pods::succeed(tx, claim, workload).await?;
        }
        // This returns the url and recipe that the memory was made under.
        let row = sqlx::query(
            "INSERT INTO subjects (name, url, recipe, may_restore, watcher, epoch, updated_at, workload, node, gate)
             VALUES ($1, $2, $3, $4, $5, 1, $6, $7, $8, $9)
             ON CONFLICT (name) DO UPDATE SET may_restore = $4, watcher = $5, epoch = subjects.epoch + 1, updated_at = $6,
                 workload = $7, node = $8, gate = $9, departed = 0, lag = NULL, records_saved = 0, queued = 0,
                 state = 'starting', detail = '', cause = NULL, refusal = NULL, failing = 0, failures = 0, next_probe_at = NULL
             RETURNING *",
        )
        .bind(claim.name.as_str())
        .bind(claim.url.as_str())
        .bind(claim.recipe.as_str())
        .bind(i64::from(claim.may_restore))
        .bind(self.id)
        .bind(now.wall.as_microsecond())
        .bind(claim.workload.clone())
        .bind(claim.node.clone())
        .bind(claim.gate.clone())
        .fetch_one(&mut *tx)
        .await?;
        let row = Fields(&row);
        let stored = row.snapshot()?;
        let (url, recipe) = (row.text("url")?, row.text("recipe")?);
        let memory = claim.inherits(stored.memory.clone(), &url, &recipe);
        if (&url, &recipe) != (&claim.url, &claim.recipe) {
            let snapshot = Snapshot {
                state: State::Starting,
                memory: memory.clone(),
                ..stored
            };
            rows::save_snapshot(tx, &claim.name, now, &snapshot).await?;
            sqlx::query(
                "UPDATE subjects SET url = $1, recipe = $2, probe_price = NULL WHERE name = $3",
            )
            .bind(claim.url.as_str())
            .bind(claim.recipe.as_str())
            .bind(claim.name.as_str())
            .execute(tx)
            .await?;
        }
        Ok(LeasedSubject {
            lease: Lease {
                subject: claim.name.clone(),
                epoch: row.int("epoch")?,
            },
            memory,
            orders: Orders {
                serial: row.int("serial")?,
                stand_downs: stand_downs
                    .iter()
                    .filter(|stand_down| {
                        stand_down.covers_server(&claim.name, [&claim.workload, &claim.node])
                    })
                    .cloned()
                    .collect(),
                unconfirmed_restores: row.count("unconfirmed_restores")?,
                next_in_outage: false,
                probe_joules: row.probe_joules()?,
            },
            unfinished,
        })
    }

    pub(crate) async fn release_others(&self, now: Moment, kept: &[&str]) -> Result<()> {
        let (mut tx, kept) = (
            self.store.write().await?,
            std::collections::HashSet::<_>::from_iter(kept),
        );
        let ours =
            sqlx::query_scalar("SELECT name FROM subjects WHERE watcher = $1 AND workload IS NULL");
        let ours: Vec<String> = ours.bind(self.id).fetch_all(&mut *tx).await?;
        for name in ours
            .into_iter()
            .filter(|name| !kept.contains(&name.as_str()))
        {
            rows::append(&mut tx, &journal::stopped().about(name.as_str(), now)).await?;
            sqlx::query("UPDATE subjects SET watcher = NULL, detail = $1 WHERE name = $2")
                .bind(REMOVED)
                .bind(name)
                .execute(&mut *tx)
                .await?;
        }
        Ok(tx.commit().await?)
    }

    pub(crate) async fn release_leases(&self, now: Moment) -> Result<()> {
        let mut tx = self.store.write().await?;
        let release = "UPDATE subjects SET watcher = NULL WHERE watcher = $1 RETURNING name";
        let names: Vec<String> = sqlx::query_scalar(release)
            .bind(self.id)
            .fetch_all(&mut *tx)
            .await?;
        for name in &names {
            rows::append(&mut tx, &journal::stopped().about(name.as_str(), now)).await?;
        }
        sqlx::query("UPDATE gates SET watcher = NULL WHERE watcher = $1")
            .bind(self.id)
            .execute(&mut *tx)
            .await?;
        self.sweep(&mut tx, self.id).await?;
        Ok(tx.commit().await?)
    }

    /// Removes a watcher that is gone, unless a subject or a gate still has to show that it died.
    pub(crate) async fn sweep(&self, tx: &mut AnyConnection, id: i64) -> Result<()> {
        let delete =
            "DELETE FROM watchers WHERE id = $1 AND NOT EXISTS (SELECT 1 FROM subjects WHERE watcher = $1)
             AND NOT EXISTS (SELECT 1 FROM gates WHERE watcher = $1)";
        if sqlx::query(delete)
            .bind(id)
            .execute(tx)
            .await?
            .rows_affected()
            > 0
        {
            liveness::remove_lock(&self.store.backend, id);
        }
        Ok(())
    }
}

async fn unfinished(tx: &mut AnyConnection) -> Result<HashMap<String, Vec<Unfinished>>> {
    let mut orphans: HashMap<_, Vec<_>> = HashMap::new();
    let query = "SELECT * FROM actions WHERE result IS NULL AND kind = 'restore' ORDER BY id";
    for row in sqlx::query(query).fetch_all(tx).await? {
        let row = Fields(&row);
        orphans
            .entry(row.text("subject")?)
            .or_default()
            .push(Unfinished {
                action: row.int("id")?,
                started: row.moment("started")?,
                time_limit: row.duration("time_limit")?,
                process: row.maybe_text("process")?,
            });
    }
    Ok(orphans)
}
