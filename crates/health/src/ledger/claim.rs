//! What a bad card has cost: the machines that it came back as, and the hours paid for them.

use std::time::Duration;

use jiff::Timestamp;

use super::{Decision, Entry, Event, Kind, Place};
use crate::Verdict;

pub struct Claim {
    pub entry: Entry,
    pub decision: Decision,
    /// The digest of the output that condemned it.
    pub evidence: Option<String>,
    /// In order of time. The first may be the one where the fault was found.
    pub stays: Vec<Stay>,
}

/// A card's time in one instance, or on one node in one boot if no instance is named.
pub struct Stay {
    pub place: Place,
    pub from: Timestamp,
    pub to: Timestamp,
    pub is_return: bool,
    pub hours: f64,
}

impl Stay {
    pub fn machine(&self) -> (&str, &str) {
        machine(&self.place)
    }
}

fn machine(place: &Place) -> (&str, &str) {
    if place.instance.is_empty() {
        (&place.node, &place.boot)
    } else {
        (&place.instance, "")
    }
}

impl Claim {
    /// `history` is in order of time. A machine is counted for at least `minimum`, as providers bill it.
    pub fn of(entry: Entry, decision: Decision, history: &[Event], minimum: Duration) -> Self {
        let pardoned = history
            .iter()
            .filter(|event| {
                event.kind == Kind::Pardon && !event.suspends && event.time < decision.time
            })
            .map(|event| event.time)
            .max();
        let mut since = history.iter().filter(|event| Some(event.time) > pardoned);
        let first = since.clone().find(|event| event.kind == Kind::Condemn);
        let (found, evidence) = (
            first.map_or(decision.time, |event| event.time),
            first.and_then(|event| event.evidence.clone()),
        );
        let mut stays: Vec<Stay> = Vec::new();
        for event in since.by_ref().filter(|event| {
            event.kind == Kind::Check
                && (event.time >= found || event.verdict == Some(Verdict::Condemn))
        }) {
            let Some(place) = &event.place else { continue };
            if let Some(stay) = stays
                .iter_mut()
                .find(|stay| stay.machine() == machine(place))
            {
                stay.to = event.time;
                continue;
            }
            // A machine that worked until the fault was no loss until then. One that came with it was, from its boot.
            let was_known = history.iter().any(|earlier| {
                earlier.time <= found
                    && earlier
                        .place
                        .as_ref()
                        .is_some_and(|earlier_place| machine(earlier_place) == machine(place))
            });
            let from = place
                .booted
                .filter(|_| !was_known)
                .map_or(event.time, |booted| booted.max(found).min(event.time));
            stays.push(Stay {
                place: place.clone(),
                from,
                to: event.time,
                is_return: !was_known,
                hours: 0.0,
            });
        }
        for stay in &mut stays {
            stay.hours = stay
                .to
                .duration_since(stay.from)
                .as_secs_f64()
                .max(minimum.as_secs_f64())
                / 3600.0;
        }
        Self {
            entry,
            decision,
            evidence,
            stays,
        }
    }
}
