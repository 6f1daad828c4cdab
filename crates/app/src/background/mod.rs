//! The work beside the jobs: alerts, their notifications, the power's readings, and the ageing of records.
//! All of it goes through the store while that works, so any replica may do any of it.

mod meter;
mod notifier;
pub mod power;
mod suspects;
mod usage;

pub use usage::save_usage;

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use crate::findings;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::sleep;
use wattchdog_adapters::host;
use wattchdog_runtime::World;
use wattchdog_runtime::alerts::{Reviewer, Survey, Waste};
use wattchdog_runtime::store::in_time;
use wattchdog_runtime::vitals::Vitals;
use wattchdog_store::{Location, SqlStore};

use notifier::Notifier;
use power::Power;
use wattchdog_adapters::notify::Receiver;

use crate::error::{Error, Result};
use crate::threads;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const RETRY_TURN_AFTER: Duration = Duration::from_secs(1800);

/// What the config asks of the background.
#[derive(Default)]
pub struct BackgroundWork {
    /// The pages show the alerts, so those are kept even with no receiver.
    pub has_pages: bool,
    pub keep_routine: Option<Duration>,
    pub power: Option<Power>,
    pub receivers: Vec<Receiver>,
}

impl BackgroundWork {
    pub fn is_idle(&self) -> bool {
        !self.has_pages && self.power.is_none() && self.receivers.is_empty()
    }
}

pub struct BackgroundTasks<'a, W> {
    store: &'a SqlStore,
    location: &'a Location,
    world: Rc<W>,
    reviewer: Rc<Reviewer>,
    notifier: Rc<Notifier<W>>,
}

fn names(wanted: &BackgroundWork) -> Vec<&str> {
    wanted
        .receivers
        .iter()
        .map(|receiver| &*receiver.name)
        .collect()
}

impl<'a, W: World + 'static> BackgroundTasks<'a, W> {
    pub fn new(store: &'a SqlStore, location: &'a Location, world: Rc<W>, vitals: &Vitals) -> Self {
        let reviewer = Rc::new(Reviewer::new(host::name(), vitals.clone()));
        let notifier = Rc::new(Notifier::new(
            store.clone(),
            world.clone(),
            reviewer.clone(),
        ));
        Self {
            store,
            location,
            world,
            reviewer,
            notifier,
        }
    }

    /// Before a shutdown.
    pub async fn finish(&self) {
        self.notifier.finish().await;
    }

    /// It begins anew with each change of the settings.
    pub async fn serve(&self, mut changes: watch::Receiver<Rc<BackgroundWork>>) -> Infallible {
        let mut last = changes.borrow().clone();
        loop {
            let wanted = changes.borrow_and_update().clone();
            let (kept, mut dropped) = (names(&wanted), names(&last));
            dropped.retain(|name| !kept.contains(name));
            if last.power.is_some() && wanted.power.is_none() {
                let nothing = [("", findings::Digest::default())];
                // If this fails, what was found lapses by itself.
                let _ = in_time(self.store.save_findings(
                    findings::DIGEST,
                    self.world.now().wall,
                    &nothing,
                ))
                .await;
                let nothing = [("", findings::UsageFigures::default())];
                let _ = in_time(self.store.save_findings(
                    findings::USAGE,
                    self.world.now().wall,
                    &nothing,
                ))
                .await;
            }
            self.reviewer
                .set_receivers(kept.iter().map(|name| (*name).to_owned()).collect());
            let enrol = self.repeat("the receivers cannot be noted", HOUR, async || {
                self.store
                    .enrol(self.world.now().wall, &kept, &dropped)
                    .await?;
                dropped.clear();
                Ok(())
            });
            let work = async {
                tokio::join!(
                    enrol,
                    self.repeat("records cannot be aged", HOUR, async || self
                        .age(wanted.keep_routine)
                        .await),
                    self.review(&wanted),
                    self.meter(wanted.power.as_ref()),
                    self.account(wanted.power.as_ref()),
                    self.find_suspects(wanted.power.as_ref()),
                    join_all(
                        wanted
                            .receivers
                            .iter()
                            .map(|receiver| self.notifier.serve(receiver))
                    ),
                )
            };
            tokio::select! {
                (never, ..) = work => match never {},
                Ok(()) = changes.changed() => {}
            }
            last = wanted;
        }
    }

    /// A failure is said once, and tried again within a minute.
    async fn repeat(
        &self,
        trouble: &str,
        every: Duration,
        mut work: impl AsyncFnMut() -> Result<()>,
    ) -> Infallible {
        let mut is_failing = false;
        loop {
            let failure = Box::pin(work()).await.err();
            if let Some(error) = failure.as_ref().filter(|_| !is_failing) {
                self.world.warn(&format!("{trouble}: {}", error.message()));
            }
            is_failing = failure.is_some();
            sleep(if is_failing { every.min(MINUTE) } else { every }).await;
        }
    }

    async fn age(&self, keep: Option<Duration>) -> Result<()> {
        let Some(keep) = keep else { return Ok(()) };
        while self.store.age_out(self.world.now().wall - keep).await? {
            sleep(SECOND / 5).await;
        }
        Ok(())
    }

    async fn review(&self, wanted: &BackgroundWork) {
        let findings = async || {
            let digest = findings::digest(self.store).await?;
            let watts = digest.waste_w.unwrap_or_default();
            let waste = digest.waste.map(|summary| Waste { summary, watts });
            let abandoned = findings::usage(self.store).await?.abandoned;
            Ok(Survey {
                waste,
                abandoned,
                meter_failure: digest.failure,
                ..Survey::default()
            })
        };
        // Alerts that are in memory must reach the store, even if a reload has left nobody to show them to.
        if !wanted.is_idle() || self.reviewer.vitals().alerts_from_memory().is_some() {
            Box::pin(
                self.reviewer
                    .keep_looking(self.store, &*self.world, findings),
            )
            .await;
        }
    }

    async fn meter(&self, power: Option<&Power>) {
        let Some(power) = power.cloned() else { return };
        let every = power.every;
        let work = async move |store: &SqlStore| power.meter(store).await;
        self.in_turns("meter", "the power's reading cannot be kept", every, work)
            .await;
    }

    async fn account(&self, power: Option<&Power>) {
        let Some(power) = power.filter(|power| power.counts_usage).cloned() else {
            return;
        };
        let every = power.usage.every;
        let work = async move |store: &SqlStore| power.account(store).await;
        self.in_turns("usage", "the GPUs' usage cannot be counted", every, work)
            .await;
    }

    async fn find_suspects(&self, power: Option<&Power>) {
        let Some(power) = power.filter(|power| power.finds_suspects).cloned() else {
            return;
        };
        let every = power.every;
        let work = async move |store: &SqlStore| power.find_suspects(store).await;
        self.in_turns("suspects", "the GPUs' clocks cannot be read", every, work)
            .await;
    }

    /// One replica does the work each time, on a thread of its own.
    async fn in_turns(
        &self,
        name: &str,
        trouble: &str,
        every: Duration,
        work: impl AsyncFnOnce(&SqlStore) -> Result<()> + Clone + Send + 'static,
    ) {
        // New settings are tried at once, as soon as the subjects are in the store.
        let mut gap = Duration::ZERO;
        sleep(SECOND).await;
        let take_turn = async || {
            let now = self.world.now().wall;
            if self
                .store
                .take_turn(name, now, now - std::mem::replace(&mut gap, every))
                .await?
            {
                let work = work.clone();
                let work = async move |store: SqlStore| {
                    let result = work(&store).await;
                    store.close().await;
                    result.map_err(|error| error.message().to_owned())
                };
                if let Err(why) = threads::apart(self.location.clone(), work).await {
                    gap = every.min(RETRY_TURN_AFTER);
                    return Err(Error::new(why));
                }
            }
            Ok(())
        };
        self.repeat(trouble, (every / 10).clamp(SECOND, MINUTE), take_turn)
            .await;
    }
}
