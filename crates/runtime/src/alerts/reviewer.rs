//! Keeps the alerts up to date: in the store while that works, and in memory while it does not.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use wattchdog_control::Moment;

use super::memory::Memory;
use super::{Alert, Firing, Handover, Notification, Survey};
use crate::World;
use crate::heartbeat::SILENT_AFTER;
use crate::journal::Record;
use crate::store::{Result, time_for, within};
use crate::vitals::{Failures, Loop, Progress, Vitals};

const REVIEW_TIME: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A receiver that hangs must not keep the alerts from the store. It may then be told twice.
const LONGEST_WAIT_FOR_RECEIVER: Duration = Duration::from_secs(15);
/// A look costs in proportion to the alerts that are firing, so with thousands it comes less often.
const PAUSE_PER_ALERT: Duration = Duration::from_millis(1);

/// What alerts need from a store. Each method is one transaction.
pub trait AlertStore {
    /// Works out what should be firing, and stores each change with its notifications. `more` has what the
    /// store cannot know.
    async fn review(&self, now: Moment, more: &Survey) -> Result<Review>;

    /// Takes over what happened while it was away, without telling a receiver anything twice.
    async fn adopt(&self, now: Moment, handover: &Handover) -> Result<()>;
}

pub struct Review {
    /// Of what has changed.
    pub records: Vec<Record>,
    pub firing: Firing,
}

pub struct Reviewer {
    /// The subject of this process's `StoreDown`.
    host: String,
    vitals: Vitals,
    receivers: RefCell<Vec<String>>,
    /// As the store last had them.
    stored: RefCell<Firing>,
    failures: RefCell<Option<Failures>>,
    /// While the store is away.
    memory: RefCell<Option<Memory>>,
    is_handing_over: Cell<bool>,
    /// For a notification that is on its way. No retry starts meanwhile, or it might wait for ever.
    is_handover_waiting: Cell<bool>,
    /// The uptime since which it has waited.
    handover_due: Cell<Option<Duration>>,
}

impl Reviewer {
    pub fn new(host: String, vitals: Vitals) -> Self {
        let (receivers, stored, failures, memory, is_handing_over, is_handover_waiting) =
            Default::default();
        Self {
            host,
            vitals,
            receivers,
            stored,
            failures,
            memory,
            is_handing_over,
            is_handover_waiting,
            handover_due: Cell::new(None),
        }
    }

    pub fn vitals(&self) -> &Vitals {
        &self.vitals
    }

    pub fn set_receivers(&self, names: Vec<String>) {
        self.receivers.replace(names);
    }

    /// The critical ones first.
    pub fn firing(&self) -> Vec<Alert> {
        match &*self.memory.borrow() {
            Some(memory) => memory.firing.by_severity(),
            None => self.stored.borrow().by_severity(),
        }
    }

    /// Looks again and again. `more` gives what the store cannot know.
    pub async fn keep_looking(
        &self,
        store: &impl AlertStore,
        world: &impl World,
        more: impl AsyncFn() -> Result<Survey>,
    ) -> std::convert::Infallible {
        let progress = self.vitals.follow(Loop::Alerts);
        // A reload may have cut a handover short.
        self.is_handing_over.set(false);
        loop {
            let alerts = u32::try_from(self.stored.borrow().count()).unwrap_or(u32::MAX);
            let pause = PAUSE_PER_ALERT
                .saturating_mul(alerts)
                .clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            progress.next_step_within(pause + REVIEW_TIME);
            tokio::time::sleep(pause).await;

            self.is_handover_waiting.set(false);
            let is_worth_trying = self.vitals.is_writing() || self.memory.borrow().is_none();
            if is_worth_trying
                && let Err(error) = self.look_in_store(store, world, &more, &progress).await
            {
                if self.failures.borrow().is_none() {
                    world.warn(&format!(
                        "alerts cannot be evaluated, as the store failed: {error}"
                    ));
                }
                Failures::add(
                    &mut self.failures.borrow_mut(),
                    world.now(),
                    &error.to_string(),
                );
            }
            self.look_in_memory(world);
        }
    }

    async fn look_in_store(
        &self,
        store: &impl AlertStore,
        world: &impl World,
        more: &impl AsyncFn() -> Result<Survey>,
        progress: &Progress,
    ) -> Result<()> {
        let is_sending = self
            .memory
            .borrow()
            .as_ref()
            .is_some_and(Memory::is_sending);
        if is_sending {
            let since = self.handover_due.get().unwrap_or(world.now().uptime);
            self.handover_due.set(Some(since));
            if world.now().uptime < since + LONGEST_WAIT_FOR_RECEIVER {
                self.is_handover_waiting.set(true);
                return Ok(());
            }
        }
        self.handover_due.set(None);
        let handover = self.memory.borrow().as_ref().map(Memory::handover);
        match handover {
            Some(handover) if handover.size() > 0 => {
                let limit = time_for(handover.size());
                progress.next_step_within(limit + REVIEW_TIME);
                self.is_handing_over.set(true);
                let result = within(limit, store.adopt(world.now(), &handover)).await;
                self.is_handing_over.set(false);
                result?;
                self.memory
                    .borrow_mut()
                    .iter_mut()
                    .for_each(Memory::handed_over);
            }
            _ => {}
        }
        let review = within(REVIEW_TIME, async {
            let survey = Survey {
                is_settling: !self.vitals.has_settled(world.now()),
                ..more().await?
            };
            store.review(world.now(), &survey).await
        });
        let Review { records, firing } = review.await?;
        for record in &records {
            world.announce(record);
        }
        self.stored.replace(firing);
        self.failures.take();
        self.memory.take();
        self.vitals.set_alerts_from_memory(None);
        Ok(())
    }

    fn look_in_memory(&self, world: &impl World) {
        let now = world.now();
        let failures = self.failures.borrow().clone();
        let lasting_failure = failures.filter(|failures| failures.span() > SILENT_AFTER);
        let Some(error) = self
            .vitals
            .store_outage(now)
            .or(lasting_failure.map(|failures| failures.error))
        else {
            return;
        };
        let mut memory = self.memory.borrow_mut();
        let memory = memory.get_or_insert_with(|| Memory::new(self.stored.borrow().clone()));
        memory.set_receivers(now, &self.receivers.borrow());
        for record in memory.look(now, &self.host, &error, self.vitals.servers()) {
            world.announce(&record);
        }
        self.vitals
            .set_alerts_from_memory(Some(memory.firing.by_severity()));
    }

    /// The receiver's next notification from memory. The caller must [`settle`](Self::settle) it.
    pub fn take(&self, receiver: &str, now: Moment) -> Option<Notification> {
        if self.is_handing_over.get() {
            return None;
        }
        let may_retry = !self.is_handover_waiting.get();
        self.memory
            .borrow_mut()
            .as_mut()?
            .take(receiver, now, may_retry)
    }

    /// It was delivered, or is to be tried again at the uptime `retry`.
    pub fn settle(&self, receiver: &str, id: i64, retry: Option<Duration>) {
        if let Some(memory) = &mut *self.memory.borrow_mut() {
            memory.settle(receiver, id, retry);
        }
    }
}
