//! The binary, as users run it, against mock engines on loopback.

mod config;
mod engines;
mod mock;
mod operating;
mod restoring;
mod sandbox;
mod secrets;
mod tls;
