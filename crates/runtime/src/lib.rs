//! The loops that carry decisions out, over the traits [`Store`] and [`World`].
//!
//! Everything runs on one thread, inside a [`tokio::task::LocalSet`]: watching is all waiting.

#![allow(
    async_fn_in_trait,
    reason = "the futures are local, so no caller needs a Send bound"
)]

pub mod alerts;
pub mod gate;
pub mod heartbeat;
pub mod journal;
pub mod latencies;
pub mod once;
mod pace;
mod service;
pub mod store;
mod subject;
pub mod vitals;
mod world;

pub use service::{Roster, Subject, serve, serve_rosters};
pub use store::{AdminStore, Store};
pub use world::{HeldCommand, Server, World};
