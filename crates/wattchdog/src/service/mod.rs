//! Runs the jobs until a signal stops them.

pub mod jobs;
mod meter;
pub mod power;
mod reload;
pub mod settings;
mod steward;
pub mod warnings;

use std::rc::Rc;
use std::sync::{Arc, RwLock};

use tokio::signal::unix::SignalKind;
use tokio::sync::{mpsc, watch};
use wattchdog_adapters::kubernetes::Client;
use wattchdog_adapters::{host, systemd};
use wattchdog_report::Exit;
use wattchdog_runtime::gate::keep_gate;
use wattchdog_runtime::{Desk, serve_rosters};
use wattchdog_store::SqlStore;

use crate::console::{self, Host, Style};
use crate::error::{Error, Result};
use crate::global::Global;
use crate::state::State;
use crate::workload::Watches;
use crate::{gate, signals};
use jobs::Jobs;
use reload::Running;
pub use steward::{Sending, Steward};

type Gate = Option<(Client, gate::Plan)>;

async fn connect(plan: Option<gate::Plan>) -> Result<Gate> {
    let Some(plan) = plan else { return Ok(None) };
    Ok(Some((Box::pin(plan.cluster()).await?, plan)))
}

/// A gate that is replaced stops as at a shutdown, and the next takes up its records.
async fn keep_gates(
    store: &SqlStore,
    world: &Rc<Host>,
    mut gate: Gate,
    mut changes: mpsc::UnboundedReceiver<Gate>,
) -> Result<()> {
    let mut stop = std::pin::pin!(signals::stop()?);
    loop {
        let mut next = None;
        let end = async {
            tokio::select! {
                () = &mut stop => {}
                Some(gate) = changes.recv() => next = Some(gate),
            }
        };
        match gate.map(|(client, plan)| plan.start(client, store)) {
            Some((site, policy)) => {
                Box::pin(keep_gate(
                    store.enlist(&host::this_process()).await?,
                    world.clone(),
                    site,
                    policy,
                    end,
                ))
                .await?;
            }
            None => end.await,
        }
        let Some(next) = next else { return Ok(()) };
        gate = next;
    }
}

/// Never ends, unless the listener does.
pub async fn failure<T>(
    what: &str,
    listener: Option<impl Future<Output = std::result::Result<T, String>>>,
) -> Error {
    let Some(listener) = listener else { return std::future::pending().await };
    Error::new(format!("{what} cannot be served: {}", listener.await.err().unwrap_or_default()))
}

pub async fn serve(global: &Global, state: &State, jobs: Jobs) -> Result<Exit> {
    let (files, stop) = (jobs.allow_files(), signals::stop()?);
    let Jobs { file, watches: Watches { subjects, workloads }, gate, service, stamps } = jobs;
    let hangups = file.as_ref().map(|_| signals::listen(SignalKind::hangup())).transpose()?;
    let world = Rc::new(Host::new(if global.json { Style::Json } else { Style::Text }));
    let (gate, workloads) = (connect(gate).await?, reload::connect(workloads).await?);
    let store = state.open().await?;
    warnings::of_twins(&subjects, &store.subjects(None).await?);
    warnings::of_children(&subjects);
    console::note(&format!("Store: {}", state.name()));
    let agents = gate.as_ref().map(|(_, plan)| plan.listen(state, files)).transpose()?.flatten();
    let shown = Arc::new(RwLock::new(service.shown.clone()));
    let pages =
        service.pages.as_ref().map(|pages| pages.listen(&state.location, shown.clone())).transpose()?;

    let ((roster, rosters), (gate_change, gate_changes)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let (service, services) = watch::channel(Rc::new(service));
    let mut running = Running {
        stamps,
        world: world.clone(),
        roster,
        gate: gate_change,
        service,
        shown,
        followers: Vec::new(),
    };
    running.follow(workloads);
    // Each job has a session of its own, and a lease that follows it.
    let watching = async {
        Ok(serve_rosters(store.enlist(&host::this_process()).await?, world.clone(), subjects, rosters, stop)
            .await?)
    };
    let sending = Sending::default();
    let jobs = async {
        let result = tokio::try_join!(watching, keep_gates(&store, &world, gate, gate_changes));
        sending.pause().await;
        result
    };
    let around = async {
        let Some((file, hangups)) = file.zip(hangups) else { return std::future::pending().await };
        let steward = Steward { store: &store, location: &state.location, world: &*world, sending: &sending };
        tokio::select! {
            never = Box::pin(running.reload_at(hangups, &file, &store)) => match never {},
            never = Box::pin(steward.serve(services)) => match never {},
            error = failure("agents", agents) => error,
            error = failure("the pages", pages) => error,
        }
    };
    let result = systemd::supervised(async {
        tokio::select! {
            biased;
            result = jobs => result.map(|_| Exit::Good),
            error = around => Err(error),
        }
    })
    .await;
    store.close().await;
    result
}
