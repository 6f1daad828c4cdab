//! What a bad card has cost: the machines that it came back as, and the hours paid for them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use jiff::Timestamp;

use super::{Decision, Entry, Event, Kind, Place};
use crate::Verdict;
use crate::history::{Ending, MachineLife, Outage};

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
    /// Known after [`Stay::bill`].
    pub hours: f64,
}

impl Stay {
    pub fn machine(&self) -> (&str, &str) {
        machine(&self.place)
    }

    /// Cuts it to `span`, and counts its hours. Returns whether any of it is left.
    ///
    /// A provider's `minimum` falls in the span in which the stay began.
    pub fn bill(&mut self, span: &Range<Timestamp>, minimum: Duration) -> bool {
        let has_begun_here = span.contains(&self.from);
        let shortfall = minimum.as_secs_f64() - self.to.duration_since(self.from).as_secs_f64();
        self.from = self.from.max(span.start);
        self.to = self.to.min(span.end);
        let seconds = self.to.duration_since(self.from).as_secs_f64();
        self.hours = (seconds
            + if has_begun_here {
                shortfall.max(0.0)
            } else {
                0.0
            })
            / 3600.0;
        has_begun_here || seconds > 0.0
    }

    fn is_in(&self, life: &MachineLife, outage: &Outage) -> bool {
        let place = &life.machine.place;
        let is_same_machine = place.instance == self.place.instance
            && (!place.instance.is_empty() || place.node == self.place.node);
        // The check that finds a fault is recorded a moment before its outage begins.
        let overlaps = outage.began <= self.to + Duration::from_mins(1)
            && outage.ended().is_none_or(|end| end >= self.from);
        is_same_machine && overlaps && !outage.ended_as(Ending::Dismissed)
    }
}

fn outages(lives: &[MachineLife]) -> impl Iterator<Item = (&MachineLife, &Outage)> {
    lives
        .iter()
        .flat_map(|life| life.outages.iter().map(move |outage| (life, outage)))
}

/// The machines that we replaced and that none of `claimed` covers, each with its fault.
pub fn replaced<'a>(
    lives: &[MachineLife],
    claimed: impl Iterator<Item = &'a Stay> + Clone,
) -> Vec<(Stay, String)> {
    let stay = |(life, outage): (&MachineLife, &Outage)| {
        let to = outage
            .ended()
            .filter(|_| outage.ended_as(Ending::Replaced))?;
        let stay = Stay {
            place: life.machine.place.clone(),
            from: outage.began,
            to,
            is_return: false,
            hours: 0.0,
        };
        (!claimed.clone().any(|other| other.is_in(life, outage)))
            .then(|| (stay, outage.reason.clone()))
    };
    let mut stays = Vec::from_iter(outages(lives).filter_map(stay));
    stays.sort_by_key(|(stay, _)| stay.from);
    stays
}

fn machine(place: &Place) -> (&str, &str) {
    if place.instance.is_empty() {
        (&place.node, &place.boot)
    } else {
        (&place.instance, "")
    }
}

impl Claim {
    /// A machine is paid for until it is terminated, long after its last check. So a stay lasts as long as the
    /// outage that it lies in, or until `now`. The boots of one outage are one stay.
    pub fn lengthen(&mut self, lives: &[MachineLife], now: Timestamp) {
        let mut counted = BTreeSet::new();
        self.stays.retain_mut(|stay| {
            let Some((life, outage)) = outages(lives)
                .filter(|(life, outage)| stay.is_in(life, outage))
                .last()
            else {
                return true;
            };
            stay.from = stay.from.min(outage.began);
            stay.to = stay.to.max(outage.ended().unwrap_or(now));
            counted.insert((&life.machine.uid, outage.began))
        });
    }

    /// `history` is in order of time.
    pub fn of(entry: Entry, decision: Decision, history: &[Event]) -> Self {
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

        Self {
            entry,
            decision,
            evidence,
            stays,
        }
    }
}
