//! The transaction that asks the authority. Only its commit yields a permit.

use crate::restore_history;
use sqlx::AnyConnection;
use sqlx::any::AnyRow;
use wattchdog_control::Moment;
use wattchdog_control::authority::history::RestoreHistory;
use wattchdog_control::authority::{Fleet, Request, RestoreReason, Situation};
use wattchdog_runtime::journal;
use wattchdog_runtime::store::{Answer, Lease};

use crate::rows::{self, BindMoment, Fields, micros};
use crate::write_lock::Purpose;
use crate::{Result, Session, outage};

impl Session {
    pub(crate) async fn ask_authority(
        &self,
        lease: &Lease,
        now: Moment,
        request: &Request,
    ) -> Result<Answer> {
        let subject = lease.subject.as_str();
        let _turn = self.wait_for_turn().await?;
        let mut tx = self.store.write_for(Purpose::Action).await?;
        let row = self.fence(&mut tx, lease).await?;
        let mut history = restore_history::read(&Fields(&row))?;
        let situation = self.situation(&mut tx, lease, &row, request).await?;
        let decision = self.rule_in_fleet(&mut tx, now, request, situation).await?;

        if decision.declare_outage {
            outage::declare(&mut tx).await?;
            history.join_outage(Fields(&row).flag("failing")?);
        }
        history.decided(&request.reason, &decision);
        let is_conviction = matches!(request.reason, RestoreReason::Convicted { .. });
        let record = journal::decided(request, decision.answer.as_ref()).about(subject, now);
        rows::append(&mut tx, &record).await?;
        let granted = match decision.answer {
            Ok(grant) => Ok((grant, spend(&mut tx, lease, now, request).await?)),
            Err(refusal) => Err(refusal),
        };
        if let Ok((_, action)) = granted {
            history.granted(action);
        }
        restore_history::save(&mut tx, subject, history).await?;
        if granted.is_ok() && is_conviction {
            self.suspect_node(&mut tx, subject, now).await?;
        }
        tx.commit().await?;
        Ok(Answer {
            permit: granted.map(|(grant, action)| grant.committed(action)),
            record,
        })
    }

    /// Without the fleet.
    async fn situation(
        &self,
        tx: &mut AnyConnection,
        lease: &Lease,
        row: &AnyRow,
        request: &Request,
    ) -> Result<Situation> {
        let row = Fields(row);
        let restores = sqlx::query(
            "SELECT * FROM actions WHERE (subject = $1 OR workload = $3) AND kind = 'restore'
                 AND coalesce(result, '') <> 'not_started' ORDER BY id DESC LIMIT $2",
        )
        .bind(lease.subject.as_str())
        .bind(i64::from(request.budget))
        .bind(row.maybe_text("workload")?)
        .fetch_all(&mut *tx)
        .await?;
        Ok(Situation {
            subject: lease.subject.clone(),
            stand_downs: rows::stand_downs(tx, Some(&lease.subject)).await?,
            serial: row.int("serial")?,
            restores: restores
                .iter()
                .map(|row| Fields(row).moment("started"))
                .collect::<sqlx::Result<_>>()?,
            unconfirmed_restores: row.count("unconfirmed_restores")?,
            gave_up: row.flag("gave_up")?,
            in_outage: row.flag("in_outage")?,
            leaving_node: self
                .leaving(tx, row.maybe_text("node")?, row.maybe_text("gate")?)
                .await?,
            fleet: Fleet::default(),
        })
    }
}

/// Returns the new action's id.
async fn spend(
    tx: &mut AnyConnection,
    lease: &Lease,
    now: Moment,
    request: &Request,
) -> Result<i64> {
    let row = sqlx::query(
        "INSERT INTO actions (kind, subject, epoch, started_at, started_boot, started_uptime, time_limit, by_hand,
             workload, node, gate, cause, previous)
         SELECT 'restore', $1, $2, $3, $4, $5, $6, $7, workload, node, gate, cause, last_restore
         FROM subjects WHERE name = $1 RETURNING id",
    )
    .bind(lease.subject.as_str())
    .bind(lease.epoch)
    .bind_moment(now)
    .bind(micros(request.time_limit))
    .bind(i64::from(matches!(request.reason, RestoreReason::Operator { .. })))
    .fetch_one(&mut *tx)
    .await?;
    let action = Fields(&row).int("id")?;
    sqlx::query(
        "UPDATE subjects SET state = 'restoring', refusal = NULL, next_probe_at = NULL, updated_at = $1
         WHERE name = $2").bind(now.wall.as_microsecond())
    .bind(lease.subject.as_str())
    .execute(tx)
    .await?;
    Ok(action)
}

/// Closes the lease's open restore, if it has one, as if that had never been allowed.
pub(crate) async fn take_back(
    tx: &mut AnyConnection,
    lease: &Lease,
    now: Moment,
    history: &mut RestoreHistory,
) -> Result<()> {
    let close = sqlx::query_scalar(
        "UPDATE actions SET result = 'not_started', finished_at = $1
         WHERE kind = 'restore' AND result IS NULL AND subject = $2 AND epoch = $3 RETURNING previous",
    );
    let close = close
        .bind(now.wall.as_microsecond())
        .bind(lease.subject.as_str())
        .bind(lease.epoch);
    let closed: Vec<i64> = close.fetch_all(&mut *tx).await?;
    for previous in closed {
        history.take_back(restore_history::action_id(previous));
    }
    Ok(())
}
