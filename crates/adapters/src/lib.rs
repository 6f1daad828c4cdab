//! One module for each outside system.

pub mod agent;

pub mod commands;
pub mod discovery;
pub mod engines;
pub mod files;
pub mod host;
pub mod http;
pub mod kubernetes;
pub mod machine;
pub mod notify;
mod processes;
pub mod prometheus;
pub mod providers;
pub mod rdma;
pub mod scrape;
pub mod secrets;
pub mod site;
pub mod slurm;
pub mod systemd;
mod watched;

pub use processes::LocalServer;
pub use watched::{PROCESSES_TIMEOUT, Place, Restorer, Watched};
