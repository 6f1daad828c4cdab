//! Routes and authentication. Every replica serves them, from the store alone.

pub mod agents;
mod listen;
mod refusal;
mod tls;

pub use listen::Listener;
pub use tls::Tls;
