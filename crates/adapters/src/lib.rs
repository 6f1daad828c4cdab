//! One module for each outside system.

pub mod commands;
pub mod engines;
pub mod files;
pub mod host;
pub mod http;
pub mod machine;
pub mod prometheus;
pub mod rdma;
pub mod secrets;
mod watched;

pub use watched::Watched;
