//! From GPU tools' output to identities, findings and a verdict.
//!
//! [`read`] notes in an [`Evidence`] what the tools show. A [`Judge`] weighs that by the [`rules`], a
//! [`Profile`] and what the [`ledger`] remembers.

mod bandwidth;
pub mod burn;
mod bus;
pub mod checks;
mod evidence;
pub mod fabric;
pub mod history;
mod identity;
mod instance_types;
mod judge;
pub mod ladder;
pub mod ledger;
mod ports;
mod profile;
pub mod read;
mod readings;
pub mod reliability;
pub mod rules;
mod siblings;
pub mod signs;
mod slowdown;
pub mod speed;
pub mod suspects;
mod verdict;

pub use evidence::{Card, Evidence};
pub use identity::{GpuUuid, Id, PciAddress, Serial};
pub use judge::{Finding, Judge, Judgement};
pub use profile::Profile;
pub use readings::Readings;
pub use rules::{Property, RuleId};
pub use slowdown::Slowdown;
pub use verdict::{Phase, Verdict};
