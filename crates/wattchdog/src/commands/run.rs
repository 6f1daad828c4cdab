//! `run` and `validate`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use tokio::signal::unix::{SignalKind, signal};
use wattchdog_adapters::{Watched, host};
use wattchdog_report::Exit;
use wattchdog_report::orders::{Validated, ValidatedGate};
use wattchdog_runtime::gate::keep_gate;
use wattchdog_runtime::store::{Claim, Standing, Watcher};
use wattchdog_runtime::{Desk, Subject, serve};

use crate::config::Config;
use crate::console::{self, Host, Style};
use crate::error::{Error, Result};
use crate::gate::Plan;
use crate::global::Global;
use crate::state::State;

/// A subject whose checks all hang holds two sockets, and files for its commands.
const FILES_PER_SUBJECT: u64 = 3;
/// Sockets to the API server, and files for the commands of many batches.
const FILES_FOR_A_GATE: u64 = 4096;

pub async fn run(global: &Global) -> Result<Exit> {
    let mut config = Config::require(global.config.as_deref())?;
    let (state, path, gate) = (State::find_with(global, Some(&config))?, config.path(), config.gate.take());
    let subjects = config.subjects(None)?;
    if subjects.is_empty() && gate.is_none() {
        return Err(Error::new(format!("{path} has no job to run"))
            .help("add a [[watch]] table with a url, or a [gate]"));
    }
    serve_until_stopped(global, &state, subjects, gate).await
}

pub fn validate(global: &Global, file: Option<PathBuf>) -> Result<Exit> {
    let mut config = Config::require(file.as_deref().or(global.config.as_deref()))?;
    let (file, gate) = (config.path(), config.gate.take());
    let subjects = config.subjects(None)?;
    if subjects.is_empty() && gate.is_none() {
        console::warn(&format!(
            "{file} has no [[watch]] or [gate] table, so `wattchdog run` would have nothing to do"
        ));
    }
    warn_of_twins(&subjects, &[]);
    gate.iter().flat_map(|gate| &gate.warnings).for_each(|warning| console::warn(warning));
    let gate = gate.map(|Plan { policy, .. }| ValidatedGate {
        name: policy.name,
        enforce: policy.enforce,
        phases: policy.phases,
    });
    let restoring = subjects.iter().filter(|subject| subject.claim.may_restore).count();
    let subjects = subjects.into_iter().map(|subject| subject.claim.name).collect();
    Ok(console::show(&Validated { file, valid: true, subjects, restoring, gate }, global.json))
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

fn stop_signal() -> Result<impl Future<Output = ()>> {
    let listen =
        |kind| signal(kind).map_err(|error| Error::new(format!("cannot listen for signals: {error}")));
    let (mut interrupt, mut terminate) = (listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub async fn serve_until_stopped(
    global: &Global,
    state: &State,
    subjects: Vec<Subject<Watched>>,
    gate: Option<Plan>,
) -> Result<Exit> {
    let files =
        256 + FILES_PER_SUBJECT * subjects.len() as u64 + gate.as_ref().map_or(0, |_| FILES_FOR_A_GATE);
    if let Err(limit) = host::allow_open_files(files) {
        console::warn(&format!(
            "only {limit} files may be open, so probes will be blind if many servers hang; raise `ulimit -n`"
        ));
    }
    let (stop_watching, stop_gating) = (stop_signal()?, stop_signal()?);
    let gate = match gate {
        Some(plan) => Some(Box::pin(plan.connect()).await?),
        None => None,
    };
    let store = state.open().await?;
    warn_of_twins(&subjects, &store.subjects(None).await?);
    let world = Rc::new(Host::new(if global.json { Style::Json } else { Style::Text }));
    console::note(&format!("Store: {}", state.name()));
    // Each job has a session of its own, and a lease that follows it.
    let enlist = async || store.enlist(&host::this_process()).await;
    let watching = async {
        match subjects.is_empty() {
            true => Ok(()),
            false => serve(enlist().await?, world.clone(), subjects, stop_watching).await,
        }
    };
    let gating = async {
        match gate {
            Some((site, policy)) => {
                Box::pin(keep_gate(enlist().await?, world.clone(), site, policy, stop_gating)).await
            }
            None => Ok(()),
        }
    };
    let result = tokio::try_join!(watching, gating);
    store.close().await;
    Ok(result.map(|_| Exit::Good)?)
}
