//! Routes and authentication. Every replica serves them, from the store alone.

pub mod agents;
pub mod dashboard;
mod error;

mod health;
mod listen;

mod tls;

pub use listen::Listener;
pub use tls::Tls;
