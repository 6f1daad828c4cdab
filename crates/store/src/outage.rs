//! The fleet around a subject: how much of it is failing, and whose turn it is.

use crate::restore_history::{self, COLUMNS};
use std::time::Duration;
use wattchdog_control::authority::history::Member;

use jiff::Timestamp;
use sqlx::{AnyConnection, AssertSqlSafe};
use wattchdog_control::Moment;
use wattchdog_control::authority::outage::Queue;
use wattchdog_control::authority::{self, Decision, Fleet, Request, Situation};

use crate::heartbeats::Watchers;
use crate::rows::Fields;
use crate::{Result, Session};

/// Counting reads every subject, so in a fleet of this size each refusal doing so would add up.
const LARGE_FLEET: u32 = 100;
const RECOUNT_AFTER: Duration = Duration::from_secs(10);

const QUEUED_A_PAGE: usize = 8;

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

/// Subjects that are alike come as one row, since a large fleet is counted for every grant.
async fn count(
    tx: &mut AnyConnection,
    now: Moment,
    onset: Timestamp,
    absent: &[i64],
) -> Result<Census> {
    let groups = sqlx::query(
        "SELECT watcher, state, failing, unconfirmed_restores,
             CAST(CASE WHEN proof_at >= $1 THEN 1 ELSE 0 END AS bigint) AS heard, count(*) AS subjects
         FROM subjects GROUP BY 1, 2, 3, 4, 5",
    );
    let groups = groups.bind(onset.as_microsecond()).fetch_all(tx).await?;
    let mut fleet = Fleet::default();
    for group in groups.iter().map(Fields) {
        let member = Member {
            is_watched: is_watched(&group, absent)?,
            state: group.named("state")?,
            is_failing: group.flag("failing")?,
            has_unconfirmed_restore: group.count("unconfirmed_restores")? > 0,
            is_heard: group.flag("heard")?,
        };
        fleet.add(member, group.count("subjects")?);
    }
    Ok(Census {
        at: now,
        watched: fleet.watched,
        failing: fleet.failing,
        unheard: fleet.unheard,
    })
}

fn is_watched(row: &Fields, absent: &[i64]) -> sqlx::Result<bool> {
    Ok(row
        .maybe_int("watcher")?
        .is_some_and(|watcher| !absent.contains(&watcher)))
}

pub(crate) async fn queue(connection: &mut AnyConnection, absent: &[i64]) -> Result<Queue> {
    let mut queue = Queue::default();
    let restored = sqlx::query(AssertSqlSafe(format!(
        "SELECT name, {COLUMNS}, started_at, started_boot, started_uptime
         FROM subjects JOIN actions ON actions.id = last_restore
         WHERE unconfirmed_restores > 0 AND watcher IS NOT NULL"
    )));
    for row in restored
        .fetch_all(&mut *connection)
        .await?
        .iter()
        .map(Fields)
    {
        queue.add_restored(
            &row.text("name")?,
            restore_history::read(&row)?,
            row.moment("started")?,
        );
    }
    // Thousands may be queued, and the first is nearly always the one.
    let mut after = String::new();
    while queue.untried.is_none() {
        let page = sqlx::query(AssertSqlSafe(format!(
            "SELECT name, watcher, state, {COLUMNS} FROM subjects
             WHERE queued = 1 AND name > $1 ORDER BY name LIMIT {QUEUED_A_PAGE}"
        )));
        let page = page.bind(after.clone()).fetch_all(&mut *connection).await?;
        for row in page.iter().map(Fields) {
            after = row.text("name")?;
            if is_watched(&row, absent)? {
                queue.add_watched(&after, restore_history::read(&row)?, row.named("state")?);
            }
        }
        if page.len() < QUEUED_A_PAGE {
            break;
        }
    }
    Ok(queue)
}

pub(crate) async fn end_streak(tx: &mut AnyConnection) -> sqlx::Result<()> {
    let selected = restore_history::select("unconfirmed_restores > 0 AND in_streak = 1");
    restore_history::update(tx, selected, |history, _| {
        history.end_streak();
        Ok(())
    })
    .await
}

pub(crate) async fn declare(tx: &mut AnyConnection) -> sqlx::Result<()> {
    let selected = restore_history::select("in_outage = 0 AND failing + unconfirmed_restores > 0");
    restore_history::update(tx, selected, |history, row| {
        history.join_outage(row.flag("failing")?);
        Ok(())
    })
    .await
}
