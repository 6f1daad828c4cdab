//! Hands the gate's calls to the agents that are waiting here, with one query for all of them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};
use wattchdog_adapters::agent::{Call, LONGEST_WAIT};
use wattchdog_control::gate::Uid;
use wattchdog_store::{OpenCall, Post};

use super::Speaker;

const POLL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(10);

struct Waiter {
    uid: Option<Uid>,
    calls: oneshot::Sender<Vec<Call>>,
}

/// By the node's name. A node has two while its DaemonSet is being updated.
#[derive(Default)]
pub(super) struct Dispatcher(Mutex<HashMap<String, Vec<Waiter>>>);

impl Dispatcher {
    fn waiters(&self) -> MutexGuard<'_, HashMap<String, Vec<Waiter>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn wait(&self, Speaker { node, uid }: &Speaker) -> Vec<Call> {
        let (calls, called) = oneshot::channel();
        self.waiters()
            .entry(node.clone())
            .or_default()
            .push(Waiter {
                uid: uid.clone(),
                calls,
            });
        called.await.unwrap_or_default()
    }

    pub async fn ring(&self, post: &Post) -> Infallible {
        let mut swept = Instant::now();
        loop {
            sleep(POLL).await;
            if swept.elapsed() > LONGEST_WAIT / 5 {
                swept = Instant::now();
                self.waiters().retain(|_, waiters| {
                    waiters.retain(|waiter| !waiter.calls.is_closed());
                    !waiters.is_empty()
                });
            }
            // One that has come since may have answered a call that the query still shows, which is harmless.
            if !self.waiters().is_empty()
                && let Ok(Ok(open)) = timeout(PATIENCE, post.open_calls()).await
            {
                self.connect(&open);
            }
        }
    }

    fn connect(&self, open: &[OpenCall]) {
        let (mut waiters, mut by_node) = (self.waiters(), HashMap::<_, Vec<_>>::new());
        open.iter().for_each(|call| {
            by_node
                .entry((&call.node, &call.uid))
                .or_default()
                .push(Call {
                    id: call.id,
                    phase: call.phase,
                })
        });
        for ((node, uid), calls) in by_node {
            let Some(here) = waiters.get_mut(node) else {
                continue;
            };
            let meant = here.extract_if(.., |waiter| {
                waiter
                    .uid
                    .as_ref()
                    .is_none_or(|waiter_uid| waiter_uid == uid)
            });
            meant.for_each(|waiter| _ = waiter.calls.send(calls.clone()));
        }
    }
}
