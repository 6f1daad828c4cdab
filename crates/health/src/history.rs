//! What is kept of each machine that a gate or Slurm has had, and of each time that a fault took it out of service.
//!
//! The store keeps these as JSON, so a field may be added and none changed.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::ladder::RemedyKind;
use crate::ledger::Place;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// Its Node's, or its name in Slurm.
    pub uid: String,
    pub place: Place,
    pub gpus: u32,
}

/// A machine with the time for which it was ours.
#[derive(Clone, Debug, PartialEq)]
pub struct MachineLife {
    pub machine: Machine,
    pub first_seen: Timestamp,
    pub ended: Option<Timestamp>,
    /// Oldest first.
    pub outages: Vec<Outage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outage {
    pub began: Timestamp,
    pub end: Option<OutageEnd>,
    /// The id of the first fault's rule.
    pub cause: String,
    pub reason: String,
    /// The machine had the fault when it came, and has never been in service.
    pub is_on_arrival: bool,
    /// The ledger's keys of all its cards, by which it is known under another instance id.
    pub cards: Vec<String>,
    /// Those that were confirmed.
    pub remedies: Vec<RemedyKind>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutageEnd {
    pub at: Timestamp,
    pub how: Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// It is back in service.
    Returned,
    /// We had it terminated.
    Replaced,
    /// Someone else removed it.
    Left,
    /// An operator said that the test was at fault.
    Dismissed,
}

/// The hours from `from` until `until` that lie in `span`.
pub fn hours_within(from: Timestamp, until: Option<Timestamp>, span: &Range<Timestamp>) -> f64 {
    let until = until.map_or(span.end, |until| until.min(span.end));
    until
        .duration_since(from.max(span.start))
        .as_secs_f64()
        .max(0.0)
        / 3600.0
}

impl Outage {
    pub fn ended(&self) -> Option<Timestamp> {
        self.end.map(|end| end.at)
    }

    pub fn ended_as(&self, how: Ending) -> bool {
        self.end.is_some_and(|end| end.how == how)
    }
}
