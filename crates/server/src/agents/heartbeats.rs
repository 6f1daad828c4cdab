//! Tells the store which agents have called this replica, in one transaction for all of them.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::{sleep, timeout};
use wattchdog_store::Post;

const STORE_EVERY: Duration = Duration::from_secs(15);

/// The nodes whose agents have called since the last write.
#[derive(Default)]
pub(super) struct Heartbeats(Mutex<BTreeSet<String>>);

impl Heartbeats {
    fn nodes(&self) -> MutexGuard<'_, BTreeSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note(&self, node: &str) {
        self.nodes().insert(node.to_owned());
    }

    pub async fn keep_storing(&self, post: &Post) -> Infallible {
        loop {
            sleep(STORE_EVERY).await;
            let nodes = Vec::from_iter(std::mem::take(&mut *self.nodes()));
            if !nodes.is_empty()
                && !matches!(
                    timeout(STORE_EVERY, post.heartbeat(&nodes)).await,
                    Ok(Ok(()))
                )
            {
                self.nodes().extend(nodes);
            }
        }
    }
}
