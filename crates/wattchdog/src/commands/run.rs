//! `run` and `validate`.

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;

use tokio::sync::mpsc;
use tokio::task::spawn_local;
use wattchdog_adapters::{Restorer, Watched, host, systemd};
use wattchdog_report::Exit;
use wattchdog_report::orders::{Validated, ValidatedGate};
use wattchdog_runtime::gate::keep_gate;
use wattchdog_runtime::store::{Claim, Standing, Watcher};
use wattchdog_runtime::{Desk, Subject, serve_rosters};

use crate::config::Config;
use crate::console::{self, Host, Style};
use crate::error::{Error, Result};
use crate::gate::Plan;
use crate::global::Global;
use crate::signals;
use crate::state::State;
use crate::workload::Watches;

/// A subject whose checks all hang holds two sockets, and files for its commands.
const FILES_PER_SUBJECT: u64 = 3;
/// Sockets to the API server, and files for the commands of many batches.
const FILES_FOR_A_GATE: u64 = 4096;
const PODS_A_WORKLOAD: usize = 1000;

pub async fn run(global: &Global) -> Result<Exit> {
    let mut config = Config::require(global.config.as_deref())?;
    let (state, path, gate) = (State::find_with(global, Some(&config))?, config.path(), config.gate.take());
    let watches = config.watches(None)?;
    if watches.is_empty() && gate.is_none() {
        return Err(Error::new(format!("{path} has no job to run"))
            .help("add a [[watch]] table with a url, or a [gate]"));
    }
    serve_until_stopped(global, &state, watches, gate).await
}

pub fn validate(global: &Global, file: Option<PathBuf>) -> Result<Exit> {
    let mut config = Config::require(file.as_deref().or(global.config.as_deref()))?;
    let (file, gate) = (config.path(), config.gate.take());
    let watches = config.watches(None)?;
    if watches.is_empty() && gate.is_none() {
        console::warn(&format!(
            "{file} has no [[watch]] or [gate] table, so `wattchdog run` would have nothing to do"
        ));
    }
    let Watches { subjects, workloads } = watches;
    warn_of_twins(&subjects, &[]);
    gate.iter().try_for_each(Plan::check_secrets)?;
    gate.iter().flat_map(|gate| &gate.warnings).for_each(|warning| console::warn(warning));
    let gate = gate.map(|Plan { policy, .. }| ValidatedGate {
        name: policy.name,
        enforce: policy.enforce,
        phases: policy.phases,
    });
    let restoring = subjects.iter().filter(|subject| subject.claim.may_restore).count()
        + workloads.iter().filter(|workload| workload.may_restore()).count();
    let subjects = subjects.into_iter().map(|subject| subject.claim.name);
    let subjects = subjects.chain(workloads.into_iter().map(|workload| workload.name)).collect();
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

/// What a restore command leaves running stays in our unit, with its sandbox, and is killed with it.
fn warn_of_children(subjects: &[Subject<Watched>]) {
    let detaches = |command: &str| {
        command.replace("&&", "").replace(">&", "").contains('&')
            || ["nohup ", "setsid "].iter().any(|word| command.contains(word))
    };
    for Subject { claim, server, .. } in subjects.iter().filter(|_| systemd::is_supervised()) {
        if matches!(&server.restorer, Some(Restorer::Command(command)) if detaches(command)) {
            console::warn(&format!(
                "{}: a server that its restore command starts would end with this unit; have `systemctl` start it",
                claim.name
            ));
        }
    }
}

pub async fn serve_until_stopped(
    global: &Global,
    state: &State,
    watches: Watches,
    gate: Option<Plan>,
) -> Result<Exit> {
    let (has_watches, Watches { subjects, workloads }) = (!watches.is_empty(), watches);
    let servers = subjects.len() + PODS_A_WORKLOAD * workloads.len();
    let files = 256 + FILES_PER_SUBJECT * servers as u64 + gate.as_ref().map_or(0, |_| FILES_FOR_A_GATE);
    if let Err(limit) = host::allow_open_files(files) {
        console::warn(&format!(
            "only {limit} files may be open, so probes will be blind if many servers hang; raise `ulimit -n`"
        ));
    }
    let (stop_watching, stop_gating) = (signals::stop()?, signals::stop()?);
    let world = Rc::new(Host::new(if global.json { Style::Json } else { Style::Text }));
    let gate = match gate {
        Some(plan) => Some((Box::pin(plan.cluster()).await?, plan)),
        None => None,
    };
    let (roster, rosters) = mpsc::unbounded_channel();
    for workload in workloads {
        let cluster =
            Box::pin(workload.connect()).await.map_err(|why| Error::no_cluster(&workload.name, &why))?;
        spawn_local(workload.follow(cluster, roster.clone(), world.clone()));
    }
    let store = state.open().await?;
    warn_of_twins(&subjects, &store.subjects(None).await?);
    warn_of_children(&subjects);
    console::note(&format!("Store: {}", state.name()));
    let gate = gate.map(|(client, plan)| plan.start(client, state, &store, files)).transpose()?;
    // Each job has a session of its own, and a lease that follows it.
    let enlist = async || store.enlist(&host::this_process()).await;
    let watching = async {
        if has_watches {
            serve_rosters(enlist().await?, world.clone(), subjects, rosters, stop_watching).await?;
        }
        Ok(())
    };
    let gating = async {
        let Some((site, policy, listening)) = gate else { return Ok(()) };
        tokio::select! {
            kept = Box::pin(keep_gate(enlist().await?, world.clone(), site, policy, stop_gating)) => Ok(kept?),
            Err(error) = listening => Err(error),
        }
    };
    let result = systemd::supervised(async { tokio::try_join!(watching, gating) }).await;
    store.close().await;
    result.map(|_| Exit::Good)
}
