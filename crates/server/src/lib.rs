//! Routes and authentication. Every replica serves them, from the store alone.

pub mod agents;
pub mod dashboard;
mod error;
pub mod findings;
mod health;
mod listen;
pub mod story;
mod tls;

pub use listen::Listener;
pub use tls::Tls;
