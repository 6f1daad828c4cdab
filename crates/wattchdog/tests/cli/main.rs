//! The binary, as users run it, against mock servers on loopback.

mod agent;
mod audit;
mod check;
mod config;
mod cost;
mod engines;
mod gate;
mod ledger;
mod machine;
mod mock;
mod operating;
mod pages;
mod prometheus;
mod restoring;
mod sandbox;
mod secrets;
mod service;
mod slurm;
mod systemd;
mod tls;
