//! A simulated fleet and store that drive the real runtime on a virtual clock.
//!
//! Nothing here reads the real time, so a scenario plays the same way each time it is run.

pub mod campaign;
mod clock;
mod crash_point;
pub mod demo;
mod faults;
mod fleet;
pub mod gate;
pub mod power;
mod server;
pub mod stage;
mod store;

pub use faults::{FaultInjection, LATEST};
pub use fleet::{Fleet, Showing, WatcherHandle, simulate};
pub use server::{Condition, Fact, Machine, Requests, ServerConfig};
pub use store::{MemoryStore, Outage};

use std::time::Duration;

pub const fn minutes(count: u64) -> Duration {
    Duration::from_secs(60 * count)
}

pub const fn hours(count: u64) -> Duration {
    minutes(60 * count)
}
