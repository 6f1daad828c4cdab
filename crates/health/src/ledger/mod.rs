//! What is remembered of hardware. The events are only added to, and the entries follow from them.
//!
//! An [`Event`]'s JSON is both what the store keeps and what `ledger export` writes, so a field may be
//! added to it and none changed.

pub mod claim;
pub mod export;
pub mod import;
mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::ladder::RemedyKind;
use crate::speed::cards::Measurements;
use crate::{GpuUuid, Id, Serial, Verdict};

pub use record::{Check, Policy, consult, is_strike, strikes, struck_out};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A sighting, with its verdict.
    #[default]
    Check,
    Condemn,
    Pardon,
}

/// Where a card was. What is not known is empty.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub node: String,
    pub instance: String,
    pub provider: String,
    pub zone: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub instance_type: String,
    pub boot: String,
    pub booted: Option<Timestamp>,
    pub price_per_hour: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub time: Timestamp,
    pub kind: Kind,
    pub uuid: Option<GpuUuid>,
    pub serial: Option<Serial>,
    pub model: Option<String>,
    pub pci: Option<String>,
    pub place: Option<Place>,
    pub verdict: Option<Verdict>,
    /// It failed, and not together with all its neighbours.
    #[serde(default)]
    pub strike: bool,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub by: String,
    /// From when a condemned card may take the tests again.
    pub parole: Option<Timestamp>,
    /// The digest of the tools' raw output.
    pub evidence: Option<String>,
    /// A pardon that lasts only until someone has judged the test that condemned the card.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspends: bool,
    /// Of the whole check, where this card passed. Release 0.1.0 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_verdict: Option<Verdict>,
    /// The card has had this remedy, for `verdict`. If that is `ok`, it was for a fault of the whole machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<RemedyKind>,
    /// What `burn` measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measurements: Option<Measurements>,
}

/// Events with the raw output that they refer to, by its digest.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub events: Vec<Event>,
    pub evidence: BTreeMap<String, String>,
}

/// The state of one GPU, or of a serial that was judged without a UUID.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub uuid: Option<GpuUuid>,
    pub serial: Option<Serial>,
    pub model: Option<String>,
    pub decision: Option<Decision>,
    pub last_seen: Option<Timestamp>,
}

/// The latest condemnation or pardon.
#[derive(Clone, Debug, PartialEq)]
pub struct Decision {
    pub is_condemned: bool,
    pub is_suspended: bool,
    pub time: Timestamp,
    pub reason: String,
    pub parole: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Condemned,
    Parole,
    Suspended,
    Pardoned,
    Seen,
}

/// What evidence is filed under.
pub fn digest(evidence: &str) -> String {
    Sha256::digest(evidence)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// What the store files an entry and its events under.
pub fn key(uuid: Option<&GpuUuid>, serial: Option<&Serial>) -> Option<String> {
    uuid.map(|uuid| uuid.as_str().to_owned())
        .or_else(|| Some(format!("serial:{}", serial?.key())))
}

impl Id {
    pub fn parts(&self) -> (Option<&GpuUuid>, Option<&Serial>) {
        match self {
            Self::Uuid(uuid) => (Some(uuid), None),
            Self::Serial(serial) => (None, Some(serial)),
        }
    }

    pub fn names(&self, uuid: Option<&GpuUuid>, serial: Option<&Serial>) -> bool {
        match self {
            Self::Uuid(known_uuid) => uuid == Some(known_uuid),
            Self::Serial(known_serial) => serial == Some(known_serial),
        }
    }
}

impl Event {
    pub fn key(&self) -> Option<String> {
        key(self.uuid.as_ref(), self.serial.as_ref())
    }

    /// Evidence that only such events refer to may be removed once it is old.
    pub fn is_pass(&self) -> bool {
        self.kind == Kind::Check
            && self.verdict == Some(Verdict::Ok)
            && self.node_verdict == Some(Verdict::Ok)
    }
}

impl Entry {
    /// The result is the same in any order, and if an event comes twice, so ledgers can be merged.
    pub fn apply(&mut self, event: &Event) {
        self.uuid = self.uuid.take().or(event.uuid.clone());
        // What a tool read goes before what a person typed.
        let is_reading = event.kind == Kind::Check;
        self.serial = event
            .serial
            .clone()
            .filter(|_| is_reading || self.serial.is_none())
            .or(self.serial.take());
        self.model = self.model.take().or(event.model.clone());
        let is_condemned = event.kind == Kind::Condemn;
        if is_reading {
            self.last_seen = self.last_seen.max(Some(event.time));
        } else if self
            .decision
            .as_ref()
            .is_none_or(|old| (old.time, old.is_condemned) <= (event.time, is_condemned))
        {
            self.decision = Some(Decision {
                is_condemned,
                is_suspended: event.suspends && !is_condemned,
                time: event.time,
                reason: event.reason.clone(),
                parole: event.parole,
            });
        }
    }
}

impl Status {
    pub fn of(decision: Option<&Decision>, now: Timestamp) -> Self {
        match decision {
            None => Self::Seen,
            Some(decision) if decision.is_suspended => Self::Suspended,
            Some(decision) if !decision.is_condemned => Self::Pardoned,
            Some(decision) if decision.parole.is_some_and(|parole| parole <= now) => Self::Parole,
            Some(_) => Self::Condemned,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

/// Some of the ledger's entries, by their keys.
#[derive(Debug, Default)]
pub struct Entries(pub BTreeMap<String, Entry>);

impl Entries {
    /// The decision that holds for a card: its own, or a later one on its serial alone. One on another
    /// UUID with the same serial is its neighbour's.
    pub fn decision(&self, uuid: Option<&GpuUuid>, serial: Option<&Serial>) -> Option<&Decision> {
        let by_uuid = key(uuid, None).and_then(|key| self.0.get(&key));
        let board = key(
            None,
            serial.or(by_uuid.and_then(|entry| entry.serial.as_ref())),
        )
        .and_then(|key| self.0.get(&key));
        let [by_uuid, board] = [by_uuid, board].map(|entry| entry?.decision.as_ref());
        // Pardoning a board does not clear a GPU that was condemned by name.
        let board = board.filter(|board| board.is_condemned || by_uuid.is_none());
        by_uuid
            .into_iter()
            .chain(board)
            .max_by_key(|decision| (decision.time, decision.is_condemned))
    }

    /// As [`Self::decision`]. A card without a UUID also answers for any GPU that is known on its board.
    pub fn decision_against(
        &self,
        uuid: Option<&GpuUuid>,
        serial: Option<&Serial>,
    ) -> Option<&Decision> {
        let current = self.decision(uuid, serial);
        match (uuid, serial) {
            (None, Some(serial)) if !current.is_some_and(|decision| decision.is_condemned) => {
                let board = self
                    .0
                    .values()
                    .filter(|entry| entry.uuid.is_some() && entry.serial.as_ref() == Some(serial));
                board
                    .filter_map(|entry| entry.decision.as_ref())
                    .find(|decision| decision.is_condemned)
                    .or(current)
            }
            _ => current,
        }
    }

    /// A serial's own entry is left out once its GPUs are known.
    pub fn shown(&self) -> impl Iterator<Item = &Entry> {
        let named = self.0.values().filter(|entry| entry.uuid.is_some());
        let boards =
            BTreeSet::from_iter(named.filter_map(|entry| entry.serial.as_ref().map(Serial::key)));
        self.0.values().filter(move |entry| {
            entry.uuid.is_some()
                || entry
                    .serial
                    .as_ref()
                    .is_some_and(|serial| !boards.contains(serial.key()))
        })
    }

    /// The GPUs that are known to have this serial.
    pub fn on_board<'a>(&'a self, serial: &'a Serial) -> impl Iterator<Item = &'a Entry> {
        self.0
            .values()
            .filter(move |entry| entry.uuid.is_some() && entry.serial.as_ref() == Some(serial))
    }

    /// A time for a new decision. It must come after those it overturns, whatever their clocks said.
    pub fn time_after(&self, now: Timestamp) -> Timestamp {
        let decisions = self.0.values().filter_map(|entry| entry.decision.as_ref());
        decisions
            .filter_map(|decision| {
                decision
                    .time
                    .checked_add(SignedDuration::from_micros(1))
                    .ok()
            })
            .fold(now, Timestamp::max)
    }

    /// The events that clear an id, made from `pardon`. None if it is neither condemned nor suspended.
    pub fn pardons(&self, id: &Id, pardon: &Event) -> Vec<Event> {
        let is_condemned = |entry: &&Entry| {
            self.decision(entry.uuid.as_ref(), entry.serial.as_ref())
                .is_some_and(|decision| decision.is_condemned || decision.is_suspended)
        };
        let is_meant = |entry: &&Entry| match (id, &entry.uuid) {
            (Id::Serial(serial), _) => entry.serial.as_ref() == Some(serial),
            (Id::Uuid(uuid), Some(known_uuid)) => uuid == known_uuid,
            // The serial's own entry goes with its only GPU.
            (Id::Uuid(uuid), None) => entry.serial.as_ref().is_some_and(|serial| {
                self.on_board(serial)
                    .map(|entry| entry.uuid.as_ref())
                    .eq([Some(uuid)])
            }),
        };
        let event = |entry: &Entry| Event {
            uuid: entry.uuid.clone(),
            serial: entry.serial.clone(),
            ..pardon.clone()
        };
        self.0
            .values()
            .filter(is_meant)
            .filter(is_condemned)
            .map(event)
            .collect()
    }
}
