//! The binary, as users run it, against mock servers on loopback.

mod agent;
mod audit;
mod check;
mod config;
mod cost;
mod docs;
mod engines;
mod gate;
mod health;
mod interface;
mod ledger;
mod machine;
mod manual;
mod mock;
mod operating;
mod pages;
mod prometheus;
mod restoring;
mod sandbox;
mod secrets;
mod service;
mod slurm;
mod sysfs;
mod systemd;
mod tls;
