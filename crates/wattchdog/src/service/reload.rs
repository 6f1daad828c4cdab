//! SIGHUP. All of a new config is checked before any of it is put in force, and what it leaves as it was runs on.

use std::convert::Infallible;
use std::path::Path;
use std::rc::Rc;
use std::sync::{Arc, PoisonError, RwLock};

use tokio::signal::unix::Signal;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, spawn_local};
use wattchdog_adapters::{Watched, kubernetes, secrets};
use wattchdog_runtime::store::in_time;
use wattchdog_runtime::{Roster, World, journal};
use wattchdog_server::dashboard;
use wattchdog_store::SqlStore;

use super::jobs::{Jobs, Stamps};
use super::{Gate, warnings};
use crate::config::Config;
use crate::console::Host;
use crate::workload::{Watches, Workload};
use wattchdog_app::background::BackgroundWork;
use wattchdog_app::error::{Error, Result};

type Connected = Vec<(Workload, kubernetes::Workload)>;

pub(super) struct Running {
    pub stamps: Stamps,
    pub world: Rc<Host>,
    pub roster: mpsc::UnboundedSender<Roster<Watched>>,
    pub gate: mpsc::UnboundedSender<Gate>,
    pub service: watch::Sender<Rc<BackgroundWork>>,
    pub shown: Arc<RwLock<dashboard::DashboardOptions>>,
    pub followers: Vec<(String, JoinHandle<()>)>,
}

pub(super) async fn connect(workloads: Vec<Workload>) -> Result<Connected> {
    let mut all = Vec::new();
    for workload in workloads {
        let cluster = Box::pin(workload.connect())
            .await
            .map_err(|why| Error::no_cluster(&workload.name, &why))?;
        all.push((workload, cluster));
    }
    Ok(all)
}

impl Running {
    pub fn follow(&mut self, workloads: Connected) {
        for (name, follower) in self.followers.drain(..) {
            follower.abort();
            if workloads.iter().all(|(known, _)| known.name != name) {
                let _ = self.roster.send(Roster {
                    workload: Some(name),
                    pods: Vec::new(),
                });
            }
        }
        for (workload, cluster) in workloads {
            let name = workload.name.clone();
            self.followers.push((
                name,
                spawn_local(workload.follow(cluster, self.roster.clone(), self.world.clone())),
            ));
        }
    }

    pub async fn reload_at(
        &mut self,
        mut hangups: Signal,
        file: &Path,
        store: &SqlStore,
    ) -> Infallible {
        while hangups.recv().await.is_some() {
            let entry = match self.reload(file).await {
                Ok(()) => journal::reloaded(&file.display().to_string()),
                Err(error) => journal::rejected(&secrets::scrub(error.message())),
            };
            let record = entry.about(journal::SERVICE, self.world.now());
            self.world.announce(&record);
            if let Err(error) = in_time(store.note(&[record])).await {
                self.world
                    .warn(&format!("the reload is not in the journal: {error}"));
            }
        }
        std::future::pending().await
    }

    async fn reload(&mut self, file: &Path) -> Result<()> {
        let jobs = Config::require(Some(file))?.jobs()?;
        // Most likely an editor has yet to write it.
        jobs.require_work()?;
        if let Some((key, _)) = jobs
            .stamps
            .fixed
            .iter()
            .find(|stamp| !self.stamps.fixed.contains(stamp))
        {
            return Err(Error::new(format!(
                "{}: a change of {key} needs a restart",
                jobs.name()
            )));
        }
        jobs.allow_files();
        let Jobs {
            watches: Watches {
                subjects,
                workloads,
            },
            gate,
            service,
            stamps,
            ..
        } = jobs;
        let workloads = connect(workloads).await?;
        if stamps.gate != self.stamps.gate {
            let _ = self.gate.send(super::connect(gate).await?);
        }
        warnings::of_twins(&subjects, &[]);
        warnings::of_children(&subjects);
        let _ = self.roster.send(Roster {
            workload: None,
            pods: subjects,
        });
        self.follow(workloads);
        *self.shown.write().unwrap_or_else(PoisonError::into_inner) = service.shown.clone();
        self.service.send_replace(Rc::new(service.work));
        self.stamps = stamps;
        Ok(())
    }
}
