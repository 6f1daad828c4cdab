//! Keeps a gate that was paused or cut off from going on with what it had begun.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::Notify;

use crate::World;
use crate::store::LEASE_HOLDS;

#[derive(Default)]
pub(super) struct Fence {
    /// The uptime before which no other process can have taken us for dead.
    holds_until: Cell<Duration>,
    renewed: Notify,
}

impl Fence {
    /// The store has said that the lease is ours, in a call that began at `asked`.
    pub fn renew(&self, asked: Duration) {
        self.holds_until.set(asked + LEASE_HOLDS);
        self.renewed.notify_waiters();
    }

    /// `work` makes no progress while the lease is in doubt, so it must not hold the store's connection.
    pub async fn guard<T>(&self, world: &impl World, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let step = poll_fn(|context| match world.now().uptime < self.holds_until.get() {
                true => work.as_mut().poll(context).map(Some),
                false => Poll::Ready(None),
            });
            match step.await {
                Some(result) => return result,
                None => self.renewed.notified().await,
            }
        }
    }
}
