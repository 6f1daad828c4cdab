//! `restore`: an operator's rehearsal.
//!
//! The subject's own watcher runs the command, as the user and in the environment that a real
//! restore will have. Commands are not kept in the store: they may hold secrets, and whoever can
//! write to a store should not get to run code. With no watcher running, we become one for the
//! length of the rehearsal, from the config file.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::sleep;
use wattchdog_adapters::{Watched, host};
use wattchdog_control::authority::FRESH_FOR;
use wattchdog_control::sentinel::{self, Mode};
use wattchdog_report::Exit;
use wattchdog_report::explain::{Rehearsal, RehearsalResult};
use wattchdog_runtime::journal::{
    RESTORE_FINISHED, RESTORE_REFUSED, RESTORE_STARTED, Record, SUCCEEDED,
};
use wattchdog_runtime::store::{Page, Standing, Watcher};
use wattchdog_runtime::{AdminStore, Subject, serve};
use wattchdog_store::SqlStore;

use super::{unknown_subject, with_admin_store};
use crate::args::Restore;
use crate::config::Config;
use crate::console::{self, Host, Style};
use crate::error::{Error, Result};
use crate::global::Global;
use crate::state::State;

const POLL: Duration = Duration::from_millis(100);

pub async fn restore(global: &Global, Restore { name, wait }: Restore) -> Result<Exit> {
    let (name, wait) = (name.0, wait.map(|time| time.0));
    let config = Config::find(global.config.as_deref())?;
    let state = State::find(global, config.as_ref().and_then(Config::state))?;
    with_admin_store(&state, async |store| {
        let standing = store.subjects(Some(&name)).await?.pop();
        let (result, records) = match standing {
            Some(standing @ Standing { watcher: Watcher::Running(_), .. }) => {
                if !standing.may_restore {
                    return Err(no_command(&name));
                }
                match standing.snapshot.state {
                    sentinel::State::Restoring => (RehearsalResult::Refused, Vec::new()),
                    _ => follow(store, &name, ask(store, &name).await?, wait).await?,
                }
            }
            _ => match config
                .map(|config| config.watch(&name))
                .transpose()?
                .and_then(|mut found| found.subjects.pop())
            {
                Some(subject) => stand_in(store, subject, wait).await?,
                None if standing.is_none() => return Err(unknown_subject(&state, store, &name).await),
                None => {
                    let help =
                        "start its watcher, or name a config file that has its restore command with --config";
                    return Err(Error::new(format!(
                        "nothing is watching {name}, and the store keeps no commands"
                    ))
                    .help(help));
                }
            },
        };
        Ok(console::show(
            &Rehearsal { store: state.name(), subject: name.clone(), result, records },
            global.json,
        ))
    })
    .await
}

fn no_command(name: &str) -> Error {
    Error::new(format!("{name} has no restore command"))
        .help("give its watcher one with --restore, or `restore` in the config")
        .exit(Exit::Bad)
}

async fn ask(store: &SqlStore, name: &str) -> Result<i64> {
    Ok(store
        .ask_restore(host::now(), name, &host::operator())
        .await?)
}

async fn stand_in(
    store: &SqlStore,
    mut subject: Subject<Watched>,
    wait: Option<Duration>,
) -> Result<(RehearsalResult, Vec<Record>)> {
    let name = subject.claim.name.clone();
    if !subject.claim.may_restore {
        return Err(no_command(&name));
    }
    subject.policy.mode = Mode::Rehearse;
    let session = store
        .register(&format!("`wattchdog restore`, {}", host::this_process()))
        .await?;
    let position = ask(store, &name).await?;
    let (done, stop) = tokio::sync::oneshot::channel::<()>();
    let following = async {
        let _done = done;
        follow(store, &name, position, wait).await
    };
    let serving = async {
        Ok(serve(
            session,
            Rc::new(Host::new(Style::Quiet)),
            vec![subject],
            stop,
        )
        .await?)
    };
    Ok(tokio::try_join!(serving, following)?.1)
}

#[derive(Clone, Copy)]
enum Stage {
    Asked(Instant),
    Running,
    /// The command has succeeded, and whether the last probe since has failed.
    Confirming(Instant, bool),
}

/// Reads the journal after `position` until the rehearsal has an end.
async fn follow(
    store: &SqlStore,
    name: &str,
    mut position: i64,
    wait: Option<Duration>,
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
                console::progress(&record);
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
