//! Runs the jobs until a signal stops them.

pub mod jobs;

mod reload;
pub mod settings;

pub mod warnings;

use std::rc::Rc;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use tokio::signal::unix::SignalKind;
use tokio::sync::{mpsc, watch};
use wattchdog_adapters::kubernetes::Client;
use wattchdog_adapters::{host, systemd};
use wattchdog_report::Exit;
use wattchdog_runtime::gate::keep_gate;
use wattchdog_runtime::store::{StoreError, in_time};
use wattchdog_runtime::vitals::Vitals;
use wattchdog_runtime::{AdminStore, World, serve_rosters};
use wattchdog_store::{Session, SqlStore};

use crate::console::{Host, Style};
use crate::global::Global;
use crate::state::State;
use crate::workload::Watches;
use crate::{gate, signals};
use backon::{ConstantBuilder, Retryable};
use jobs::Jobs;
use reload::Running;
use wattchdog_app::background::BackgroundTasks;
use wattchdog_app::error::{Error, Result};

const REGISTER_AGAIN_AFTER: Duration = Duration::from_secs(1);

type Gate = Option<(Client, gate::Gate)>;

async fn connect(gate: Option<gate::Gate>) -> Result<Gate> {
    let Some(gate) = gate else { return Ok(None) };
    Ok(Some((Box::pin(gate.plan.cluster()).await?, gate)))
}

/// Waits for a store that is away, as it may be at a reload.
async fn register_gate(store: &SqlStore, world: &Host) -> Session {
    let description = host::this_process();
    let mut has_warned = false;
    let warn_once = |error: &StoreError, _| {
        if !std::mem::replace(&mut has_warned, true) {
            world.warn(&format!("the gate waits for the store: {error}"));
        }
    };
    let for_ever = ConstantBuilder::new()
        .with_delay(REGISTER_AGAIN_AFTER)
        .without_max_times();
    let register = || in_time(store.register(&description));
    register
        .retry(for_ever)
        .notify(warn_once)
        .await
        .expect("it is tried until it works")
}

/// A gate that is replaced stops as at a shutdown, and the next takes up its records.
async fn keep_gates(
    store: &SqlStore,
    world: &Rc<Host>,
    vitals: &Vitals,
    mut gate: Gate,
    mut changes: mpsc::UnboundedReceiver<Gate>,
) -> Result<()> {
    let mut stop = std::pin::pin!(signals::stop()?);
    loop {
        let mut next = None;
        {
            let mut end = std::pin::pin!(async {
                tokio::select! {
                    () = &mut stop => {}
                    Some(gate) = changes.recv() => next = Some(gate),
                }
            });
            let start = async {
                let Some((client, gate)) = gate else {
                    return std::future::pending().await;
                };
                (register_gate(store, world).await, gate.start(client, store))
            };
            tokio::select! {
                () = &mut end => {}
                (session, (site, policy)) = start => {
                    Box::pin(keep_gate(session, world.clone(), vitals, site, policy, end)).await;
                }
            }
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
    let Some(listener) = listener else {
        return std::future::pending().await;
    };
    Error::new(format!(
        "{what} cannot be served: {}",
        listener.await.err().unwrap_or_default()
    ))
}

pub async fn serve(global: &Global, state: &State, jobs: Jobs) -> Result<Exit> {
    let (files, stop) = (jobs.allow_files(), signals::stop()?);
    let Jobs {
        file,
        watches: Watches {
            subjects,
            workloads,
        },
        gate,
        service,
        stamps,
    } = jobs;
    let hangups = file
        .as_ref()
        .map(|_| signals::listen(SignalKind::hangup()))
        .transpose()?;
    let world = Rc::new(Host::new(if global.json {
        Style::Json
    } else {
        Style::Text
    }));
    let (gate, workloads) = (connect(gate).await?, reload::connect(workloads).await?);
    let store = state.open().await?;
    warnings::of_twins(&subjects, &store.subjects(None).await?);
    warnings::of_children(&subjects);
    tracing::info!("Store: {}", state.name());
    let vitals = Vitals::default();
    let agents = gate
        .as_ref()
        .map(|(_, gate)| gate.plan.listen(state, files, &vitals))
        .transpose()?
        .flatten();
    let shown = Arc::new(RwLock::new(service.shown.clone()));
    let pages = service
        .pages
        .as_ref()
        .map(|pages| pages.listen(&state.location, shown.clone(), vitals.clone()))
        .transpose()?;

    let ((roster, rosters), (gate_change, gate_changes)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let (service, services) = watch::channel(Rc::new(service.work));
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
        Ok(serve_rosters(
            store.register(&host::this_process()).await?,
            world.clone(),
            &vitals,
            subjects,
            rosters,
            stop,
        )
        .await?)
    };
    let background_tasks = BackgroundTasks::new(&store, &state.location, world.clone(), &vitals);
    let jobs = async {
        let result = tokio::try_join!(
            watching,
            keep_gates(&store, &world, &vitals, gate, gate_changes)
        );
        background_tasks.finish().await;
        result
    };
    let around = async {
        let Some((file, hangups)) = file.zip(hangups) else {
            return std::future::pending().await;
        };
        tokio::select! {
            never = Box::pin(running.reload_at(hangups, &file, &store)) => match never {},
            never = Box::pin(background_tasks.serve(services)) => match never {},
            error = failure("agents", agents) => error,
            error = failure("the pages", pages) => error,
        }
    };
    let result = systemd::supervised_while(|| vitals.stuck_loop().is_none(), async {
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
