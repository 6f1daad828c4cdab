//! Asks a subject's watcher for a restore, and follows it in the journal to its end.

use std::time::{Duration, Instant};

use tokio::time::sleep;
use wattchdog_adapters::host;
use wattchdog_control::authority::FRESH_FOR;
use wattchdog_report::explain::RehearsalResult;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::journal::{
    RESTORE_FINISHED, RESTORE_REFUSED, RESTORE_STARTED, Record, SUCCEEDED,
};
use wattchdog_runtime::store::{Page, Watcher};
use wattchdog_store::SqlStore;

use crate::error::Result;

const POLL: Duration = Duration::from_millis(100);

pub async fn ask(store: &SqlStore, name: &str) -> Result<i64> {
    Ok(store
        .ask_restore(host::now(), name, &host::operator())
        .await?)
}

#[derive(Clone, Copy)]
enum Stage {
    Asked(Instant),
    Running,
    /// The command has succeeded, and whether the last probe since has failed.
    Confirming(Instant, bool),
}

/// Reads the journal after `position` until the rehearsal has an end.
pub async fn follow(
    store: &SqlStore,
    name: &str,
    mut position: i64,
    wait: Option<Duration>,
    progress: impl Fn(&Record),
) -> Result<(RehearsalResult, Vec<Record>)> {
    let (mut stage, mut records) = (Stage::Asked(Instant::now()), Vec::new());
    loop {
        sleep(POLL).await;
        let watcher = store
            .subjects(Some(name))
            .await?
            .pop()
            .map(|standing| standing.watcher);
        for (id, record) in store
            .journal(
                name,
                Page {
                    after: position,
                    limit: 1000,
                    routine: true,
                },
            )
            .await?
        {
            position = id;
            let next = advance(stage, &record);
            if !matches!(next, Ok(Stage::Asked(_))) {
                progress(&record);
                records.push(record);
            }
            match next {
                Ok(next) => stage = next,
                Err(result) => return Ok((result, records)),
            }
        }
        let gone = !matches!(watcher, Some(Watcher::Running(_)));
        let result = match stage {
            // By then the request is too old for the authority, so it cannot fire later.
            Stage::Asked(since) if since.elapsed() > FRESH_FOR + POLL => {
                RehearsalResult::Unanswered
            }
            Stage::Running if gone => RehearsalResult::Unanswered,
            Stage::Confirming(since, failing)
                if gone || wait.is_some_and(|wait| since.elapsed() >= wait) =>
            {
                if failing {
                    RehearsalResult::StillFailing
                } else {
                    RehearsalResult::Unconfirmed
                }
            }
            _ => continue,
        };
        return Ok((result, records));
    }
}

/// The next stage, or the end.
fn advance(stage: Stage, record: &Record) -> std::result::Result<Stage, RehearsalResult> {
    match (stage, record.kind.as_str()) {
        (Stage::Asked(_), RESTORE_STARTED) => Ok(Stage::Running),
        (Stage::Asked(_), RESTORE_REFUSED) if record.text("by").is_some() => {
            Err(RehearsalResult::Refused)
        }
        (Stage::Running, RESTORE_FINISHED) if record.text("result") == Some(SUCCEEDED) => {
            Ok(Stage::Confirming(Instant::now(), false))
        }
        (Stage::Running, RESTORE_FINISHED) => Err(RehearsalResult::CommandFailed),
        (Stage::Confirming(..), "probe.healthy") => Err(RehearsalResult::Recovered),
        (Stage::Confirming(..), "probe.failed") => Err(RehearsalResult::StillFailing),
        (Stage::Confirming(since, _), "probe.excused") => Ok(Stage::Confirming(since, true)),
        (
            Stage::Confirming(..),
            "probe.blind" | "probe.busy" | "model.asleep" | "watch.disarmed",
        ) => Err(RehearsalResult::Unconfirmed),
        _ => Ok(stage),
    }
}
