//! When the free checks run, what they last found, and how much of that has been reported. Times are uptimes.

use std::time::Duration;

use super::{Backoff, Check, Event, Trouble};
use crate::sight::Sight;

#[derive(Debug)]
pub(super) struct FreeChecks {
    /// The last round that we asked for.
    pub latest: Check,
    pub sent_at: Duration,
    pub next_tick: Duration,
    pub route: RouteMemory,
    /// What the last round found.
    troubles: Vec<(Trouble, String)>,
    /// A trouble has been reported, and its end has not.
    has_reported_trouble: bool,
    are_queue_pairs_known: bool,
    /// As last reported.
    sight: Vec<Sight>,
}

/// What the server's route has said.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum RouteMemory {
    #[default]
    Unknown,
    Answers,
    Refused,
    NotReady,
    /// Says "not ready" although a completion has passed since, so that is no excuse any more.
    Discredited,
}

impl FreeChecks {
    pub fn new(now: Duration) -> Self {
        Self {
            latest: Check::default(),
            sent_at: now,
            next_tick: now,
            route: RouteMemory::default(),
            troubles: Vec::new(),
            has_reported_trouble: false,
            are_queue_pairs_known: true,
            sight: Vec::new(),
        }
    }

    pub fn troubles(&self) -> &[(Trouble, String)] {
        &self.troubles
    }

    /// Counters that were read a moment ago would seem to stand still, so checks keep their
    /// distance. Staying on the grid keeps a fleet's ticks staggered.
    pub fn skip_ticks_before(&mut self, earliest: Duration, tick: Duration) {
        if let Some(behind) = earliest.checked_sub(self.next_tick) {
            let tick = tick.as_nanos();
            self.next_tick += Duration::from_nanos_u128(behind.as_nanos().div_ceil(tick) * tick);
        }
    }

    pub fn count_queue_pairs(
        &mut self,
        count: Option<Result<u64, String>>,
        expected: Option<u64>,
        events: &mut Vec<Event>,
    ) -> Option<(Trouble, String)> {
        let (count, expected) = count.zip(expected)?;
        let were_known = std::mem::replace(&mut self.are_queue_pairs_known, count.is_ok());
        match count {
            Ok(count) if count < expected => Some((
                Trouble::QueuePairs,
                format!("{count} RDMA queue pairs where {expected} are expected"),
            )),
            Err(why) if were_known => {
                events.push(Event::QueuePairsUnknown(why));
                None
            }
            _ => None,
        }
    }

    /// A check that flaps is reported once a spell, not at every flap.
    pub fn note_troubles(
        &mut self,
        troubles: Vec<(Trouble, String)>,
        backoff: &mut Backoff,
        events: &mut Vec<Event>,
    ) {
        for (trouble, detail) in &troubles {
            if backoff.note(*trouble) && *trouble != Trouble::Loaded {
                self.has_reported_trouble = true;
                events.push(Event::Dirty(*trouble, detail.clone()));
            }
        }
        self.troubles = troubles;
    }

    pub fn report_if_clean(&mut self, events: &mut Vec<Event>) {
        if self.troubles.is_empty() && self.has_reported_trouble {
            self.has_reported_trouble = false;
            events.push(Event::Clean);
        }
    }

    pub fn note_sight(&mut self, sight: Vec<Sight>, events: &mut Vec<Event>) {
        if sight != self.sight {
            self.sight.clone_from(&sight);
            events.push(Event::Sighted(sight));
        }
    }
}
