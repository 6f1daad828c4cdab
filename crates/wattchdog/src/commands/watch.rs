//! `probe`, `watch`, `run` and `validate`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use tokio::signal::unix::{SignalKind, signal};
use wattchdog_adapters::http::Trust;
use wattchdog_adapters::{Watched, host};
use wattchdog_report::Exit;
use wattchdog_report::orders::Validated;
use wattchdog_report::probe::Probe;
use wattchdog_runtime::store::{Claim, Standing, Watcher};
use wattchdog_runtime::{Desk, Subject, once, serve};

use crate::args::Global;
use crate::config::Config;
use crate::console::{self, Host, Style};
use crate::error::{Error, Result};
use crate::settings::{ProbeSettings, WatchSettings};
use crate::state::State;
use crate::subject;

/// A subject whose checks all hang holds two sockets, and files for its commands.
const FILES_PER_SUBJECT: u64 = 3;

pub async fn probe(global: &Global, probe: ProbeSettings) -> Result<Exit> {
    let Subject { claim, policy, mut server } = from_flags(probe, WatchSettings::default())?;
    let finding = once::probe(&mut server, policy, host::now).await;
    Ok(console::show(&Probe::new(claim.url, finding), global.json))
}

pub async fn watch(global: &Global, probe: ProbeSettings, watch: WatchSettings) -> Result<Exit> {
    let subject = from_flags(probe, watch)?;
    serve_until_stopped(global, &State::find(global)?, vec![subject]).await
}

pub async fn run(global: &Global) -> Result<Exit> {
    let config = Config::require(global.config.as_deref())?;
    let (state, path) = (State::find_with(global, Some(&config))?, config.path());
    let subjects = config.subjects(None)?;
    if subjects.is_empty() {
        return Err(Error::new(format!("{path} has no job to run")).help("add a [[watch]] table with a url"));
    }
    serve_until_stopped(global, &state, subjects).await
}

pub fn validate(global: &Global, file: Option<PathBuf>) -> Result<Exit> {
    let config = Config::require(file.as_deref().or(global.config.as_deref()))?;
    let file = config.path();
    let subjects = config.subjects(None)?;
    if subjects.is_empty() {
        console::warn(&format!("{file} has no [[watch]] table, so `wattchdog run` would have nothing to do"));
    }
    warn_of_twins(&subjects, &[]);
    let restoring = subjects.iter().filter(|subject| subject.claim.may_restore).count();
    let subjects = subjects.into_iter().map(|subject| subject.claim.name).collect();
    Ok(console::show(&Validated { file, valid: true, subjects, restoring }, global.json))
}

/// Leases and budgets follow the name, so one server under two names could be restored twice at once.
fn warn_of_twins(ours: &[Subject<Watched>], stored: &[Standing]) {
    let running =
        stored.iter().filter(|other| other.may_restore && matches!(other.watcher, Watcher::Running(_)));
    let mut names: HashMap<&str, &str> = running.map(|other| (&*other.url, &*other.name)).collect();
    for Claim { name, url, .. } in ours.iter().map(|subject| &subject.claim).filter(|claim| claim.may_restore)
    {
        if let Some(twin) = names.insert(url, name).filter(|twin| twin != name) {
            console::warn(&format!(
                "{name} and {twin} are both {url}, and each may restore it; give only one a restore command"
            ));
        }
    }
}

fn from_flags(probe: ProbeSettings, watch: WatchSettings) -> Result<Subject<Watched>> {
    subject::build(probe, watch, Path::new(""), &mut Trust::default()).map_err(|invalid| {
        let flag = if invalid.key == "url" {
            "URL".to_owned()
        } else {
            format!("--{}", invalid.key.replace('_', "-"))
        };
        Error::new(format!("{flag}: {}", invalid.why))
    })
}

async fn serve_until_stopped(
    global: &Global,
    state: &State,
    subjects: Vec<Subject<Watched>>,
) -> Result<Exit> {
    if let Err(limit) = host::allow_open_files(256 + FILES_PER_SUBJECT * subjects.len() as u64) {
        console::warn(&format!(
            "only {limit} files may be open, so probes will be blind if many servers hang; raise `ulimit -n`"
        ));
    }
    let listen =
        |kind| signal(kind).map_err(|error| Error::new(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let store = state.open().await?;
    warn_of_twins(&subjects, &store.subjects(None).await?);
    let session = store.enlist(&host::this_process()).await?;
    console::note(&format!("Store: {}", state.name()));
    let world = Rc::new(Host::new(if global.json { Style::Json } else { Style::Text }));
    let result = serve(session, world, subjects, stop).await;
    store.close().await;
    Ok(result.map(|()| Exit::Good)?)
}
