//! The breaker. When most nodes fail, the test or the image is more likely at fault than their cards.
//!
//! It trips when more than half of `WINDOW` nodes that were started in a row have failed, and they are at
//! least `FEWEST_FAILURES`. Nothing is then condemned or terminated until an operator resets it.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::Uid;

const WINDOW: usize = 20;
const FEWEST_FAILURES: usize = 3;
/// A node that has gone keeps its place until this many have started after it.
const HISTORY: i64 = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Trip {
    pub at: Timestamp,
    pub reason: String,
}

pub(super) struct Breaker {
    trip: Option<Trip>,
    /// The nodes that count, by their places in the order in which their tests began.
    starts: BTreeMap<i64, Uid>,
}

/// What the breaker needs to know of one node's test.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Prospect {
    Failed,
    /// Its result is not in yet, or it will be tested again.
    MayFail,
    WillNotFail,
}

/// Whether the failures around one node look like a broken test, and not like broken cards.
pub(super) enum BreakerStatus {
    /// They do not, however the open tests end.
    CannotTrip,
    /// They will, if enough of the open tests fail.
    Undecided,
    /// They do, in these windows. The worst comes first.
    Tripped(Vec<Window>),
}

/// Nodes that were started in a row.
pub(super) struct Window {
    pub size: usize,
    pub failed: Vec<Uid>,
}

/// Whether so many of `all` nodes have failed that it points at the test.
pub(crate) fn is_most(failed: usize, all: usize) -> bool {
    failed >= FEWEST_FAILURES && 2 * failed > all
}

impl Breaker {
    pub fn new(trip: Option<Trip>) -> Self {
        Self {
            trip,
            starts: BTreeMap::new(),
        }
    }

    pub fn trip(&self) -> Option<&Trip> {
        self.trip.as_ref()
    }

    pub fn is_tripped(&self) -> bool {
        self.trip.is_some()
    }

    /// `None` resets it.
    pub fn set_trip(&mut self, trip: Option<Trip>) {
        self.trip = trip;
    }

    /// The place of the node whose test began last.
    pub fn latest(&self) -> i64 {
        self.starts.last_key_value().map_or(0, |(place, _)| *place)
    }

    pub fn insert(&mut self, place: i64, uid: Uid) {
        self.starts.insert(place, uid);
    }

    pub fn remove(&mut self, place: i64) {
        self.starts.remove(&place);
    }

    /// Whether the node in this place must be remembered even if it has gone.
    pub fn needs(&self, place: i64) -> bool {
        place + HISTORY > self.latest()
    }

    /// The node that the latest start has pushed out of what the breaker needs.
    pub fn just_aged_out(&self) -> Option<&Uid> {
        self.starts.get(&(self.latest() - HISTORY))
    }

    /// Weighs every window that holds `place`, since a wave of nodes has all started before its first
    /// batch's failures are in. Starts after `horizon` are left out: they have had no time to fail.
    pub fn status(
        &self,
        place: i64,
        horizon: i64,
        prospect: impl Fn(&Uid) -> Prospect,
    ) -> BreakerStatus {
        let mut nearby = Vec::from_iter(self.starts.range(..place).rev().take(WINDOW - 1));
        nearby.reverse();
        nearby.extend(self.starts.range(place..=horizon.max(place)).take(WINDOW));
        let nearby = Vec::from_iter(nearby.into_iter().map(|(_, uid)| (uid, prospect(uid))));
        let size = nearby.len().clamp(1, WINDOW);

        let mut tripped = Vec::new();
        let mut may_trip = false;
        for window in nearby.windows(size) {
            let with = |wanted| {
                window
                    .iter()
                    .filter(move |(_, prospect)| *prospect == wanted)
            };
            let failures = with(Prospect::Failed).count();
            may_trip |= is_most(failures + with(Prospect::MayFail).count(), size);
            if is_most(failures, size) {
                let failed = with(Prospect::Failed)
                    .map(|(uid, _)| Uid::clone(uid))
                    .collect();
                tripped.push(Window { size, failed });
            }
        }
        tripped.sort_by_key(|window| window.failed.len());
        tripped.reverse();

        if !tripped.is_empty() {
            BreakerStatus::Tripped(tripped)
        } else if may_trip {
            BreakerStatus::Undecided
        } else {
            BreakerStatus::CannotTrip
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Of the first node. Each letter is a node: `F` has failed, `?` may fail, and `.` will not.
    fn status(nodes: &str, horizon: i64) -> &'static str {
        let mut breaker = Breaker::new(None);
        for (place, letter) in (1..).zip(nodes.chars()) {
            breaker.insert(place, letter.to_string().as_str().into());
        }
        let prospect = |uid: &Uid| match &*uid.0 {
            "F" => Prospect::Failed,
            "?" => Prospect::MayFail,
            _ => Prospect::WillNotFail,
        };
        match breaker.status(1, horizon, prospect) {
            BreakerStatus::CannotTrip => "cannot trip",
            BreakerStatus::Undecided => "undecided",
            BreakerStatus::Tripped(_) => "tripped",
        }
    }

    #[test]
    fn it_trips_on_most_of_a_window_and_waits_while_open_tests_could_make_it_so() {
        for (nodes, expected) in [
            ("FF", "cannot trip"),
            ("FF?", "undecided"),
            ("FFF..", "tripped"),
            ("FFF...", "cannot trip"),
            ("FFF?..", "undecided"),
            ("FFFFFFFFFFF...................", "tripped"),
            ("F..........FFFFFFFFFFFFFFFFFFF", "cannot trip"),
        ] {
            assert_eq!(status(nodes, 100), expected, "{nodes}");
        }
    }

    #[test]
    fn starts_after_the_horizon_do_not_dilute_the_failures() {
        assert_eq!(status("FFF.......", 3), "tripped");
    }
}
