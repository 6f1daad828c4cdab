//! The fleet around a subject: how much of it is failing, and whose turn it is.

use std::time::Duration;

use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_control::Moment;
use wattchdog_control::authority::outage::{Queue, Tried};
use wattchdog_control::authority::{self, Decision, Fleet, Request, Situation};

use crate::heartbeats::Watchers;
use crate::rows::{Fields, id_list};
use crate::{Result, Session};

/// Counting reads every subject, so in a fleet of this size each refusal doing so would add up.
const LARGE_FLEET: u32 = 100;
const RECOUNT_AFTER: Duration = Duration::from_secs(10);

/// The figures of a [`Fleet`], and when they were counted.
#[derive(Clone, Copy)]
pub(crate) struct Census {
    at: Moment,
    watched: u32,
    failing: u32,
    unheard: u32,
}

impl Census {
    fn fill_in(self, fleet: &mut Fleet) {
        fleet.watched = self.watched;
        fleet.failing = self.failing;
        fleet.unheard = self.unheard;
    }
}

impl Session {
    /// Fills in the fleet, and asks the authority. A refusal may rest on a recent count, and a grant never does.
    pub(crate) async fn rule_in_fleet(
        &self,
        tx: &mut AnyConnection,
        now: Moment,
        request: &Request,
        mut situation: Situation,
    ) -> Result<Decision> {
        let watchers = Watchers::read(tx, &self.store.backend).await?;
        let absent = Vec::from_iter(watchers.absent(now).filter(|watcher| *watcher != self.id));
        situation.fleet.queue = queue(tx, &absent).await?;

        let mut last_census = self.census.lock().await;
        if let Some(census) = *last_census
            && census.watched >= LARGE_FLEET
            && now.since(census.at) < RECOUNT_AFTER
        {
            census.fill_in(&mut situation.fleet);
            let decision = authority::decide(now, request, &situation);
            if decision.answer.is_err() {
                return Ok(Decision {
                    declare_outage: false,
                    ..decision
                });
            }
        }
        let census = count(tx, now, request.onset(), &absent).await?;
        *last_census = Some(census);
        census.fill_in(&mut situation.fleet);
        Ok(authority::decide(now, request, &situation))
    }
}

async fn count(
    tx: &mut AnyConnection,
    now: Moment,
    onset: Timestamp,
    absent: &[i64],
) -> Result<Census> {
    let query = sqlx::query(AssertSqlSafe(format!(
        "SELECT count(*) AS watched,
             count(*) FILTER (WHERE failing + unconfirmed_restores > 0) AS failing,
             count(*) FILTER (WHERE failing + unconfirmed_restores = 0 AND coalesce(proof_at, 0) < $1) AS unheard
         FROM subjects WHERE watcher NOT IN ({}) AND state NOT IN ('asleep', 'disarmed')",
        id_list(absent.iter().copied())
    )));
    let row = query.bind(onset.as_microsecond()).fetch_one(tx).await?;
    let row = Fields(&row);
    Ok(Census {
        at: now,
        watched: row.count("watched")?,
        failing: row.count("failing")?,
        unheard: row.count("unheard")?,
    })
}

/// A restore stays unconfirmed when its watcher crashes, so an absent watcher's subjects count as tried.
/// They do not count as untried, since they will not take their turn.
pub(crate) async fn queue(connection: &mut AnyConnection, absent: &[i64]) -> Result<Queue> {
    let mut queue = Queue::default();
    let tried = sqlx::query(
        "SELECT name, last_restore, convicted_after, in_streak, queued, started_at, started_boot, started_uptime
         FROM subjects JOIN actions ON actions.id = last_restore
         WHERE unconfirmed_restores > 0 AND watcher IS NOT NULL AND (in_outage = 1 OR gave_up = 0)",
    );
    for row in tried.fetch_all(&mut *connection).await?.iter().map(Fields) {
        queue.tried.push(Tried {
            name: row.text("name")?,
            restore: row.int("last_restore")?,
            started: row.moment("started")?,
            is_convicted_again: row.int("convicted_after")? >= row.int("last_restore")?,
            is_in_streak: row.flag("in_streak")?,
            is_queued: row.flag("queued")?,
        });
    }
    let untried = format!(
        "SELECT name FROM subjects WHERE queued = 1 AND unconfirmed_restores = 0 AND state = 'failing'
             AND watcher NOT IN ({}) ORDER BY name LIMIT 1",
        id_list(absent.iter().copied())
    );
    queue.untried = sqlx::query_scalar(AssertSqlSafe(untried))
        .fetch_optional(connection)
        .await?;
    Ok(queue)
}

/// The subject has been convicted, and the authority has decided on it.
pub(crate) async fn note_conviction(
    tx: &mut AnyConnection,
    subject: &str,
    is_queued: bool,
) -> Result<()> {
    let note = sqlx::query(
        "UPDATE subjects SET convicted_after = last_restore, queued = $1 WHERE name = $2",
    );
    note.bind(i64::from(is_queued))
        .bind(subject)
        .execute(tx)
        .await?;
    Ok(())
}

/// A completion has passed. If it was restored, that ends the streak of restores that did not help.
pub(crate) async fn confirm(
    tx: &mut AnyConnection,
    subject: &str,
    was_restored: bool,
) -> Result<()> {
    if was_restored {
        let end_streak =
            "UPDATE subjects SET in_streak = 0 WHERE unconfirmed_restores > 0 AND in_streak = 1";
        sqlx::query(end_streak).execute(&mut *tx).await?;
    }
    let confirm =
        "UPDATE subjects SET unconfirmed_restores = 0, in_outage = 0, queued = 0 WHERE name = $1";
    sqlx::query(confirm).bind(subject).execute(tx).await?;
    Ok(())
}

pub(crate) async fn declare(tx: &mut AnyConnection) -> Result<()> {
    let mark = "UPDATE subjects SET in_outage = 1
        WHERE in_outage = 0 AND gave_up = 0 AND failing + unconfirmed_restores > 0";
    Ok(sqlx::query(mark).execute(tx).await.map(drop)?)
}
