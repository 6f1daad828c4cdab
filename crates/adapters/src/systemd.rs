//! Readiness and the watchdog. Outside a unit that asks for them, these do nothing.

use std::convert::Infallible;
use std::time::Duration;

use sd_notify::{NotifyState, notify, watchdog_enabled};

/// A server that a command starts must not take itself for our unit's.
pub(crate) const VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

pub fn is_supervised() -> bool {
    std::env::var_os(VARIABLES[0]).is_some()
}

/// Says that we are ready, and feeds the watchdog from this thread until `work` ends. So it bites when
/// the thread that decides is stuck, and not when a store or a server is away.
pub async fn supervised<T>(work: impl Future<Output = T>) -> T {
    supervised_while(|| true, work).await
}

/// As [`supervised`], and it also bites once `is_alive` has been false for the watchdog's time.
pub async fn supervised_while<T>(is_alive: impl Fn() -> bool, work: impl Future<Output = T>) -> T {
    let _ = notify(&[NotifyState::Ready]);
    let feed = keep_feeding(watchdog_enabled(), is_alive, || {
        _ = notify(&[NotifyState::Watchdog])
    });
    let result = tokio::select! {
        result = work => result,
        never = feed => match never {},
    };
    let _ = notify(&[NotifyState::Stopping]);
    result
}

async fn keep_feeding(
    limit: Option<Duration>,
    is_alive: impl Fn() -> bool,
    feed: impl Fn(),
) -> Infallible {
    let Some(limit) = limit else {
        return std::future::pending().await;
    };
    loop {
        if is_alive() {
            feed();
        }
        tokio::time::sleep(limit / 3).await;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[tokio::test]
    async fn the_watchdog_goes_hungry_while_a_loop_is_stuck() {
        let (looks, meals) = (Cell::new(0), Cell::new(0));
        let is_alive = || looks.replace(looks.get() + 1) < 2;
        let five_looks = async {
            while looks.get() < 5 {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        tokio::select! {
            never = keep_feeding(Some(Duration::from_millis(3)), is_alive, || meals.set(meals.get() + 1)) => match never {},
            () = five_looks => assert_eq!(meals.get(), 2),
        }
    }
}
