//! Delivers notifications: from the store's outbox, or from memory while the store is away.
//!
//! Each is sent at least once, and a subject's are sent in order. One is repeated if its answer does not come
//! in time, or if the process ends before it has noted the answer.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBuilder, Retryable};
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep, timeout};
use wattchdog_adapters::notify::Receiver;
use wattchdog_runtime::World;
use wattchdog_runtime::alerts::{Notification, Reviewer};
use wattchdog_runtime::store::{self, in_time};
use wattchdog_store::SqlStore;

const POLL: Duration = Duration::from_secs(1);
/// After this, a notification that has no answer yet holds up only those about its own subject.
const SLOW: Duration = Duration::from_secs(1);
/// To one receiver.
const MOST_UNDER_WAY: usize = 32;
/// No other replica takes a notification for this long. It is renewed while we wait for the answer.
const HOLD: Duration = Duration::from_secs(45);
const RENEW_HOLD_EVERY: Duration = Duration::from_secs(15);
/// Between two tries of one notification.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(300);
/// Between any two, to a receiver that takes none.
const LONGEST_FAILURE_PAUSE: Duration = Duration::from_secs(15);
const REMIND_EVERY: Duration = Duration::from_secs(60);
/// How long a shutdown waits for answers. Kubernetes kills a pod after 30 s.
const FINISH_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Outbox,
    Memory,
}

pub(super) struct Notifier<W> {
    store: SqlStore,
    world: Rc<W>,
    reviewer: Rc<Reviewer>,
    /// Receivers' names and notifications' ids. Each is a task of its own, and outlasts a reload.
    under_way: RefCell<HashSet<(String, i64)>>,
    is_stopping: Cell<bool>,
}

/// 1 s after the first failure, and then twice as long each time.
fn back_off(failures: u32, longest: Duration) -> Duration {
    let mut pauses = ExponentialBuilder::new()
        .with_max_delay(longest)
        .with_max_times(16)
        .build();
    pauses
        .nth(failures.saturating_sub(1) as usize)
        .unwrap_or(longest)
}

impl<W: World + 'static> Notifier<W> {
    pub fn new(store: SqlStore, world: Rc<W>, reviewer: Rc<Reviewer>) -> Self {
        Self {
            store,
            world,
            reviewer,
            under_way: RefCell::default(),
            is_stopping: Cell::new(false),
        }
    }

    /// Begins no more, and waits for those that are under way. One that is cut off would be sent again.
    pub async fn finish(&self) {
        self.is_stopping.set(true);
        let deadline = Instant::now() + FINISH_TIME;
        while !self.under_way.borrow().is_empty() && Instant::now() < deadline {
            sleep(Duration::from_millis(20)).await;
        }
    }

    pub async fn serve(self: &Rc<Self>, receiver: &Receiver) -> Infallible {
        tokio::select! {
            never = self.keep_sending(receiver) => never,
            never = self.keep_reminding(receiver) => never,
        }
    }

    async fn keep_sending(self: &Rc<Self>, receiver: &Receiver) -> Infallible {
        let mut failures = 0;
        loop {
            // A store that fails is reported by the loops that write to it.
            let Ok(Some((notification, source))) = self.next(&receiver.name).await else {
                sleep(POLL).await;
                continue;
            };
            // Its hold ran out while the store was away.
            if !self
                .under_way
                .borrow_mut()
                .insert((receiver.name.clone(), notification.id))
            {
                continue;
            }
            let send = spawn_local(self.clone().send(receiver.clone(), notification, source));
            match timeout(SLOW, send).await {
                Ok(Ok(true)) => failures = 0,
                Ok(_) => {
                    failures += 1;
                    sleep(back_off(failures, LONGEST_FAILURE_PAUSE)).await;
                }
                Err(_still_waiting) => {}
            }
        }
    }

    async fn next(&self, receiver: &str) -> store::Result<Option<(Notification, Source)>> {
        let under_way = self
            .under_way
            .borrow()
            .iter()
            .filter(|(name, _)| name == receiver)
            .count();
        if self.is_stopping.get() || under_way >= MOST_UNDER_WAY {
            return Ok(None);
        }
        let now = self.world.now();
        if let Some(notification) = self.reviewer.take(receiver, now) {
            return Ok(Some((notification, Source::Memory)));
        }
        if !self.reviewer.vitals().is_writing() {
            return Ok(None);
        }
        let taken = in_time(self.store.take_notification(receiver, now.wall, HOLD)).await?;
        Ok(taken.map(|notification| (notification, Source::Outbox)))
    }

    /// Returns whether the receiver took it.
    async fn send(
        self: Rc<Self>,
        receiver: Receiver,
        notification: Notification,
        source: Source,
    ) -> bool {
        let Notification { id, attempts, .. } = notification;
        let result = tokio::select! {
            result = receiver.tell(&notification) => result,
            never = self.keep_holding(id), if source == Source::Outbox => match never {},
        };
        if let Err(why) = &result
            && attempts.is_power_of_two()
        {
            self.world.warn(&format!(
                "{} did not take a notification, which is kept: {why}",
                receiver.name
            ));
        }
        let now = self.world.now();
        let pause = result
            .is_err()
            .then(|| back_off(attempts, LONGEST_RETRY_PAUSE));
        match source {
            Source::Memory => {
                self.reviewer
                    .settle(&receiver.name, id, pause.map(|pause| now.uptime + pause))
            }
            Source::Outbox => {
                let retry = pause.map(|pause| now.wall_after(pause));
                // Until the store knows of a delivery, it would give the notification out again.
                let settle = || in_time(self.store.settle_notification(id, retry));
                let every_poll = ConstantBuilder::new().with_delay(POLL).without_max_times();
                let _ = settle.retry(every_poll).when(|_| result.is_ok()).await;
            }
        }
        self.under_way.borrow_mut().remove(&(receiver.name, id));
        result.is_ok()
    }

    async fn keep_holding(&self, id: i64) -> Infallible {
        loop {
            sleep(RENEW_HOLD_EVERY).await;
            let until = self.world.now().wall_after(HOLD);
            // If this fails, no other replica can take it either.
            let _ = in_time(self.store.settle_notification(id, Some(until))).await;
        }
    }

    async fn keep_reminding(&self, receiver: &Receiver) -> Infallible {
        let mut is_failing = false;
        loop {
            sleep(REMIND_EVERY).await;
            // The next reminder takes the place of one that hangs.
            let Ok(result) = timeout(REMIND_EVERY, receiver.remind(&self.reviewer.firing())).await
            else {
                continue;
            };
            if let Err(why) = &result
                && !is_failing
            {
                self.world.warn(&format!(
                    "{} cannot be reminded of what is firing: {why}",
                    receiver.name
                ));
            }
            is_failing = result.is_err();
        }
    }
}
