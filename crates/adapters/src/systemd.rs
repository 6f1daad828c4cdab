//! Readiness and the watchdog. Outside a unit that asks for them, these do nothing.

use sd_notify::{NotifyState, notify, watchdog_enabled};

/// A server that a command starts must not take itself for our unit's.
pub(crate) const VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

pub fn is_supervised() -> bool {
    std::env::var_os(VARIABLES[0]).is_some()
}

/// Says that we are ready, and feeds the watchdog from this thread until `work` ends. So it bites when
/// the thread that decides is stuck, and not when a store or a server is away.
pub async fn supervised<T>(work: impl Future<Output = T>) -> T {
    let _ = notify(&[NotifyState::Ready]);
    let feed = async {
        while let Some(limit) = watchdog_enabled() {
            let _ = notify(&[NotifyState::Watchdog]);
            tokio::time::sleep(limit / 3).await;
        }
        std::future::pending().await
    };
    let result = tokio::select! {
        result = work => result,
        result = feed => result,
    };
    let _ = notify(&[NotifyState::Stopping]);
    result
}
