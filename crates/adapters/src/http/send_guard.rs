//! Keeps a destructive request from being written late.
//!
//! A request waits inside an HTTP client for credentials, a connection and a handshake. If the process is
//! paused there, an operator may disarm or a successor may take over before it wakes. So the task that
//! writes the bytes asks a [`SendGuard`] first.

use std::pin::{Pin, pin};
use std::sync::{Arc, Mutex, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};
use wattchdog_control::Moment;
use wattchdog_control::authority::{FRESH_FOR, Permit};

use crate::host;

/// A process that has not run for this long was paused.
const LONGEST_GAP: Duration = Duration::from_secs(2);
const HEARTBEAT: Duration = Duration::from_millis(100);

/// Why a request may not be written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Withheld {
    Expired,
    Paused,
}

impl std::fmt::Display for Withheld {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(match self {
            Self::Expired => "its permit had expired",
            Self::Paused => "this process was paused, so its permit is no longer valid",
        })
    }
}

impl std::error::Error for Withheld {}

/// Once it has said no, it always does.
#[derive(Clone)]
pub struct SendGuard(Arc<Mutex<State>>);

struct State {
    /// Of the oldest permit.
    dated: Moment,
    last_awake: Moment,
    withheld: Option<Withheld>,
}

impl State {
    fn check(&mut self, now: Moment) -> Result<(), Withheld> {
        let gap = now.since(std::mem::replace(&mut self.last_awake, now));
        if gap > LONGEST_GAP {
            self.withheld.get_or_insert(Withheld::Paused);
        }
        if now.since(self.dated) > FRESH_FOR {
            self.withheld.get_or_insert(Withheld::Expired);
        }
        self.withheld.map_or(Ok(()), Err)
    }
}

impl SendGuard {
    /// Runs `work`, which must make its destructive requests through the guard that it is given.
    pub async fn run<Action, T>(
        permits: &[Permit<Action>],
        work: impl AsyncFnOnce(&Self) -> T,
    ) -> T {
        let now = host::now();
        let dated = permits
            .iter()
            .map(Permit::dated)
            .max_by_key(|dated| now.since(*dated))
            .unwrap_or(now);
        let guard = Self(Arc::new(Mutex::new(State {
            dated,
            last_awake: now,
            withheld: None,
        })));
        let mut work = pin!(work(&guard));
        loop {
            match tokio::time::timeout(HEARTBEAT, &mut work).await {
                Ok(result) => return result,
                // A check also shows that we are awake.
                Err(_) => _ = guard.check(),
            }
        }
    }

    pub fn check(&self) -> Result<(), Withheld> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .check(host::now())
    }

    /// For an API whose requests mean nothing without their body.
    pub fn body(&self, bytes: Bytes) -> GuardedBody {
        GuardedBody {
            guard: self.clone(),
            bytes: Some(bytes),
        }
    }
}

/// As a client's executor, it closes each connection that would otherwise go on after a refusal.
impl hyper::rt::Executor<Pin<Box<dyn Future<Output = ()> + Send>>> for SendGuard {
    fn execute(&self, mut connection: Pin<Box<dyn Future<Output = ()> + Send>>) {
        let guard = self.clone();
        tokio::spawn(std::future::poll_fn(move |context| match guard.check() {
            Ok(()) => connection.as_mut().poll(context),
            Err(_) => Poll::Ready(()),
        }));
    }
}

/// The connection asks for it just before it writes.
pub struct GuardedBody {
    guard: SendGuard,
    bytes: Option<Bytes>,
}

impl Body for GuardedBody {
    type Data = Bytes;
    type Error = Withheld;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Withheld>>> {
        Poll::Ready(
            self.bytes
                .take()
                .map(|bytes| self.guard.check().map(|()| Frame::data(bytes))),
        )
    }

    fn is_end_stream(&self) -> bool {
        self.bytes.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes.as_ref().map_or(0, Bytes::len) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment {
            wall: jiff::Timestamp::UNIX_EPOCH,
            boot: 1,
            uptime: Duration::from_secs(seconds),
        }
    }

    #[test]
    fn a_pause_or_an_old_permit_withholds_a_request_for_good() {
        let fresh = || State {
            dated: at(0),
            last_awake: at(0),
            withheld: None,
        };
        let mut awake = fresh();
        assert!((1..=30).all(|second| awake.check(at(second)).is_ok()));
        assert_eq!(awake.check(at(31)), Err(Withheld::Expired));
        let mut paused = fresh();
        assert_eq!(
            [3, 4].map(|second| paused.check(at(second))),
            [Err(Withheld::Paused); 2]
        );
    }
}
