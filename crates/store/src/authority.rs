//! The transaction that asks the authority. Only its commit yields a permit.

use sqlx::AnyConnection;
use wattchdog_control::Moment;
use wattchdog_control::authority::{self, Fleet, Request, Situation};
use wattchdog_runtime::journal;
use wattchdog_runtime::store::{Answer, Lease};

use crate::rows::{self, BindMoment, Fields, micros};
use crate::{Result, Session, liveness};

impl Session {
    pub(crate) async fn ask_authority(
        &self,
        lease: &Lease,
        now: Moment,
        request: &Request,
    ) -> Result<Answer> {
        let subject = lease.subject.as_str();
        let mut tx = self.store.write().await?;
        let situation = self.situation(&mut tx, lease, request).await?;
        let ruling = authority::rule(now, request, &situation);

        if ruling.declare_outage {
            let mark = "UPDATE subjects SET in_outage = 1 WHERE in_outage = 0 AND gave_up = 0 AND failing + unconfirmed_restores > 0";
            sqlx::query(mark).execute(&mut *tx).await?;
        }
        if ruling.give_up {
            sqlx::query("UPDATE subjects SET gave_up = 1 WHERE name = $1")
                .bind(subject)
                .execute(&mut *tx)
                .await?;
        }
        let record = journal::ruled(request, ruling.answer.as_ref()).about(subject, now);
        rows::append(&mut tx, &record).await?;
        let granted = match ruling.answer {
            Ok(grant) => Ok((grant, spend(&mut tx, lease, now, request).await?)),
            Err(refusal) => Err(refusal),
        };
        tx.commit().await?;
        Ok(Answer { permit: granted.map(|(grant, action)| grant.committed(action)), record })
    }

    async fn situation(&self, tx: &mut AnyConnection, lease: &Lease, request: &Request) -> Result<Situation> {
        let row = self.fence(tx, lease).await?;
        let row = Fields(&row);
        let restores = sqlx::query(
            "SELECT * FROM actions WHERE subject = $1 AND kind = 'restore' ORDER BY id DESC LIMIT $2",
        )
        .bind(lease.subject.as_str())
        .bind(i64::from(request.budget))
        .fetch_all(&mut *tx)
        .await?;
        Ok(Situation {
            stand_downs: rows::stand_downs(tx, Some(&lease.subject)).await?,
            serial: row.int("serial")?,
            restores: restores
                .iter()
                .map(|row| Fields(row).moment("started"))
                .collect::<sqlx::Result<_>>()?,
            unconfirmed_restores: row.count("unconfirmed_restores")?,
            gave_up: row.flag("gave_up")?,
            in_outage: row.flag("in_outage")?,
            fleet: self.fleet(tx, &lease.subject).await?,
        })
    }

    async fn fleet(&self, tx: &mut AnyConnection, subject: &str) -> Result<Fleet> {
        let roll = liveness::roll(tx, &self.store.backend).await?;
        let by_watcher = sqlx::query(
            "SELECT watcher,
                 count(*) FILTER (WHERE state NOT IN ('asleep', 'disarmed')) AS watched,
                 count(*) FILTER (WHERE state NOT IN ('asleep', 'disarmed') AND failing + unconfirmed_restores > 0) AS failing,
                 min(name) FILTER (WHERE name <> $1 AND unconfirmed_restores > 0 AND (in_outage = 1 OR gave_up = 0)) AS awaited
             FROM subjects WHERE watcher IS NOT NULL GROUP BY watcher ORDER BY watcher",
        );
        let mut fleet = Fleet::default();
        for row in by_watcher.bind(subject).fetch_all(tx).await? {
            let row = Fields(&row);
            let watcher = row.int("watcher")?;
            if watcher == self.id || roll.is_alive(watcher) {
                fleet.watched += row.count("watched")?;
                fleet.failing += row.count("failing")?;
            }
            // A restore stays unconfirmed when its watcher crashes.
            fleet.awaited = fleet.awaited.or(row.maybe_text("awaited")?);
        }
        Ok(fleet)
    }
}

/// Returns the new action's id.
async fn spend(tx: &mut AnyConnection, lease: &Lease, now: Moment, request: &Request) -> Result<i64> {
    sqlx::query(
        "UPDATE subjects SET unconfirmed_restores = unconfirmed_restores + 1, state = 'restoring', next_probe_at = NULL, updated_at = $1
         WHERE name = $2",
    )
    .bind(now.wall.as_microsecond())
    .bind(lease.subject.as_str())
    .execute(&mut *tx)
    .await?;
    let row = sqlx::query(
        "INSERT INTO actions (kind, subject, epoch, started_at, started_boot, started_uptime, time_limit)
         VALUES ('restore', $1, $2, $3, $4, $5, $6) RETURNING id",
    )
    .bind(lease.subject.as_str())
    .bind(lease.epoch)
    .bind_moment(now)
    .bind(micros(request.time_limit))
    .fetch_one(tx)
    .await?;
    Ok(Fields(&row).int("id")?)
}
