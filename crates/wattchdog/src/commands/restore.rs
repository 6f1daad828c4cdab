//! `restore`: an operator's rehearsal.
//!
//! The subject's own watcher runs the command, as the user and in the environment that a real
//! restore will have. Commands are not kept in the store: they may hold secrets, and whoever can
//! write to a store should not get to run code. With no watcher running, we become one for the
//! length of the rehearsal, from the config file.

use std::rc::Rc;
use std::time::Duration;

use wattchdog_adapters::{Watched, host};
use wattchdog_app::rehearsal::{ask, follow};
use wattchdog_control::sentinel::{self, Mode};
use wattchdog_report::Exit;
use wattchdog_report::explain::{Rehearsal, RehearsalResult};
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::store::{Standing, Watcher};
use wattchdog_runtime::{AdminStore, Subject, serve};
use wattchdog_store::SqlStore;

use super::{unknown_subject, with_admin_store};
use crate::args::Restore;
use crate::config::Config;
use crate::console::{self, Host, Style};
use crate::global::Global;
use crate::state::State;
use wattchdog_app::error::{Error, Result};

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
                    _ => follow(store, &name, ask(store, &name).await?, wait, console::progress).await?,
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
                        "nothing is watching {name}, and its restore command is not kept in the store"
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
        follow(store, &name, position, wait, console::progress).await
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
