//! The work beside the jobs: alerts, their notifications, the power's readings, and the ageing of records.
//! All of it goes through the store, so any replica may do any of it.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{RwLock, watch};
use tokio::time::{Instant, sleep};
use wattchdog_adapters::notify::{Change, DEADLINE, Receiver};
use wattchdog_runtime::World;
use wattchdog_runtime::alerts::Survey;
use wattchdog_server::findings;
use wattchdog_store::{Location, SqlStore};

use super::power::Power;
use super::settings::Service;
use crate::error::{Error, Result};
use crate::threads;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Steward<'a, W> {
    pub store: &'a SqlStore,
    pub location: &'a Location,
    pub world: &'a W,
    pub sending: &'a Sending,
}

/// A notification that is cut off halfway would be sent again.
#[derive(Default)]
pub struct Sending(RwLock<()>);

impl Sending {
    /// Waits for those that are under way, and lets none begin while the result is kept.
    pub async fn pause(&self) -> impl Sized {
        tokio::time::timeout(2 * DEADLINE, self.0.write()).await
    }
}

fn names(service: &Service) -> Vec<&str> {
    service.receivers.iter().map(|own| &*own.name).collect()
}

impl<W: World> Steward<'_, W> {
    /// It begins anew with each change of the settings.
    pub async fn serve(&self, mut services: watch::Receiver<Rc<Service>>) -> Infallible {
        let mut last = services.borrow().clone();
        loop {
            let service = services.borrow_and_update().clone();
            let (kept, mut dropped) = (names(&service), names(&last));
            dropped.retain(|name| !kept.contains(name));
            if last.power.is_some() && service.power.is_none() {
                let nothing = [("", findings::Digest::default())];
                // If this fails, what was found lapses by itself.
                let _ = self.store.save_findings(findings::DIGEST, self.world.now().wall, &nothing).await;
            }
            let enrol = self.repeat("the receivers cannot be noted", HOUR, async || {
                Ok(self.store.enrol(self.world.now().wall, &kept, &std::mem::take(&mut dropped)).await?)
            });
            let work = async {
                tokio::join!(
                    enrol,
                    self.repeat("records cannot be aged", HOUR, async || self
                        .age(service.keep_routine)
                        .await),
                    self.review(&service),
                    self.meter(service.power.as_ref()),
                    join_all(service.receivers.iter().map(|receiver| self.deliver(receiver))),
                )
            };
            tokio::select! {
                (never, ..) = work => match never {},
                Some(_) = async { services.changed().await.ok()?; Some(self.sending.pause().await) } => {}
            }
            last = service;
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

    async fn review(&self, service: &Service) {
        let look = async || {
            let digest = findings::digest(self.store).await?;
            let survey = Survey { waste: digest.waste, meter_failure: digest.failure, ..Survey::default() };
            let records = self.store.review_alerts(self.world.now(), &survey).await?;
            records.iter().for_each(|record| self.world.announce(record));
            Ok(())
        };
        if !service.is_idle() {
            // Until then, the subjects of the process before us still look abandoned.
            sleep(SECOND).await;
            self.repeat("alerts cannot be worked out", SECOND, look).await;
        }
    }

    async fn meter(&self, power: Option<&Power>) {
        let Some(power) = power else { return };
        // New settings are tried at once, as soon as the subjects are in the store.
        let mut gap = Duration::ZERO;
        sleep(SECOND).await;
        let read = async || {
            let now = self.world.now().wall;
            if self.store.take_turn("meter", now, now - std::mem::replace(&mut gap, power.every)).await? {
                let power = power.clone();
                let work = async move |store: SqlStore| {
                    let result = power.meter(&store).await;
                    store.close().await;
                    result.map_err(|error| error.message().to_owned())
                };
                threads::apart(self.location.clone(), work).await.map_err(Error::new)?;
            }
            Ok(())
        };
        self.repeat("the power's reading cannot be kept", (power.every / 10).clamp(SECOND, MINUTE), read)
            .await;
    }

    /// In order, and at least once: only a crash between the receiver's answer and our note of it repeats one.
    async fn deliver(&self, receiver: &Receiver) {
        let (now, mut reminded) = (|| self.world.now().wall, Instant::now());
        let send = async || {
            while let (_turn, Some(next)) = (
                self.sending.0.read().await,
                self.store.take_notification(&receiver.name, now(), 3 * DEADLINE).await?,
            ) {
                let failure = receiver
                    .tell(&Change { id: next.id, alert: &next.alert, resolved: next.resolved })
                    .await
                    .err();
                let pause = LONGEST_PAUSE.min(SECOND * (1 << next.attempts.min(10)) / 2);
                self.store.settle_notification(next.id, failure.as_ref().map(|_| now() + pause)).await?;
                if let Some(why) = failure.filter(|_| next.attempts.is_power_of_two()) {
                    self.world.warn(&format!(
                        "{} did not take a notification, which is kept: {why}",
                        receiver.name
                    ));
                }
            }
            if reminded.elapsed() >= MINUTE {
                reminded = Instant::now();
                receiver.remind(&self.store.alerts().await?).await.map_err(Error::new)?;
            }
            Ok(())
        };
        self.repeat(&format!("{} cannot be notified", receiver.name), SECOND, send).await;
    }
}
