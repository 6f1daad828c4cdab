//! Every decision that wattchdog takes, as pure functions of values and the time.
//!
//! The [`sentinel`] judges one server and may ask for a restore. The [`gate`] judges new nodes, and may
//! ask to admit, condemn or terminate. Only the [`authority`] can grant any of that. Nothing
//! here is serialised: the journal and the store have shapes of their own.

pub mod agent_report;
pub mod authority;
pub mod evidence;
pub mod floor;
pub mod gate;
pub mod idle_backoff;
mod node;
pub mod orders;
mod refusal;
pub mod sentinel;
pub mod sight;
pub mod slurm;
mod time;

pub use refusal::{RefusalCode, ShownRefusal};
pub use time::Moment;
