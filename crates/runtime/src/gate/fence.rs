//! Keeps a gate that was paused or cut off from going on with what it had begun.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;

use crate::World;

#[derive(Default)]
pub(super) struct Fence {
    /// The uptime before which no other process can have taken us for dead.
    holds_until: Cell<Duration>,
    /// How often it has been renewed only after it had run out.
    lapses: Cell<u64>,
    renewed: Notify,
}

impl Fence {
    /// The store has said that the lease is ours.
    pub fn renew(&self, now: Duration, until: Duration) {
        self.lapses
            .set(self.lapses.get() + u64::from(self.holds_until.replace(until) <= now));
        self.renewed.notify_waiters();
    }

    /// A call that was held halfway would go on whenever the lease came back, on a permit of any age.
    /// So it is dropped if that `has_expired` by then.
    pub async fn unless_stale<T>(
        &self,
        has_expired: impl Fn() -> bool,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        if has_expired() {
            return None;
        }
        let (mut call, mut lapses) = (pin!(call), self.lapses.get());
        poll_fn(|context| {
            match std::mem::replace(&mut lapses, self.lapses.get()) != lapses && has_expired() {
                true => Poll::Ready(None),
                false => call.as_mut().poll(context).map(Some),
            }
        })
        .await
    }

    /// `work` makes no progress while the lease is in doubt, so it must not hold the store's connection.
    pub async fn guard<T>(&self, world: &impl World, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let step = poll_fn(
                |context| match world.now().uptime < self.holds_until.get() {
                    true => work.as_mut().poll(context).map(Some),
                    false => Poll::Ready(None),
                },
            );
            match step.await {
                Some(result) => return result,
                None => self.renewed.notified().await,
            }
        }
    }
}
