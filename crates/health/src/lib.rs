//! From GPU tools' output to identities, findings and a verdict.
//!
//! [`read`] notes in a [`Case`] what the tools show. A [`Judge`] weighs that by the [`rules`], a
//! [`Profile`] and what the [`ledger`] remembers.

mod bandwidth;
mod case;
mod identity;
mod instance_types;
mod judge;
pub mod ledger;
mod profile;
pub mod read;
pub mod rules;
mod verdict;

pub use case::{Card, Case};
pub use identity::{GpuUuid, Id, PciAddress, Serial};
pub use judge::{Finding, Judge, Judgement};
pub use profile::Profile;
pub use verdict::{Phase, Verdict};
