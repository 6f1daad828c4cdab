//! Whether what the store says of a subject or a gate is still current. Pure.
//!
//! A quiet tick writes nothing, so a row's age proves nothing. Instead each watcher writes one heartbeat
//! for all its subjects, which names those whose rows it cannot vouch for. This decides only what is
//! shown. Who may act is decided by the lease.

use std::time::Duration;

use strum::{EnumString, IntoStaticStr, VariantArray};
use wattchdog_control::Moment;
use wattchdog_control::orders::StandDown;
use wattchdog_control::sentinel::State;
use wattchdog_text::duration::show;

use crate::store::{Standing, Watcher};

pub const HEARTBEAT_EVERY: Duration = Duration::from_secs(5);
/// Leaves room for two store calls that time out.
pub const SILENT_AFTER: Duration = Duration::from_secs(30);

/// Why one row is out of date although its watcher writes heartbeats.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Lag {
    /// Its loop is overdue for its next step.
    Stuck,
    /// The store failed, and has yet to be told what happened meanwhile.
    Unsaved,
    /// The store takes heartbeats, and keeps failing this loop's writes.
    Rejected,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LastHeard {
    /// On the watcher's clocks, which are the reader's too: a SQLite store is on one host.
    At(Moment),
    /// On the database's clock, so that no two hosts need agree on the time.
    Ago(Duration),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heartbeat {
    /// `None` before the first, which a watcher writes before it takes any lease.
    pub last: Option<LastHeard>,
    pub lag: Option<Lag>,
}

/// Why nobody vouches for a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    Stopped,
    Died,
    /// Its process exists, and has written no heartbeat for [`SILENT_AFTER`].
    Silent,
    Lagging(Lag),
}

impl Heartbeat {
    pub fn is_silent(&self, now: Moment) -> bool {
        match self.last {
            Some(LastHeard::At(moment)) => now.since(moment) > SILENT_AFTER,
            Some(LastHeard::Ago(age)) => age > SILENT_AFTER,
            None => false,
        }
    }

    /// `None` if the row is current.
    pub fn absence(&self, watcher: &Watcher, now: Moment) -> Option<Absence> {
        match watcher {
            Watcher::Stopped => Some(Absence::Stopped),
            Watcher::Died(_) => Some(Absence::Died),
            Watcher::Running(_) if self.is_silent(now) => Some(Absence::Silent),
            Watcher::Running(_) => self.lag.map(Absence::Lagging),
        }
    }

    /// The absence, if it calls for a person. A watcher that is restarted, or that reconnects to
    /// PostgreSQL, is without its lock for a moment, so its heartbeat must have run out too.
    pub fn alarming_absence(&self, watcher: &Watcher, now: Moment) -> Option<Absence> {
        self.absence(watcher, now).filter(|absence| match absence {
            Absence::Stopped | Absence::Lagging(Lag::Unsaved) => false,
            Absence::Died => match self.last {
                // After a reboot the wall clock may be behind.
                Some(LastHeard::At(moment)) if moment.boot != now.boot => true,
                last => last.is_none() || self.is_silent(now),
            },
            Absence::Silent | Absence::Lagging(Lag::Stuck | Lag::Rejected) => true,
        })
    }
}

impl Absence {
    /// The `watcher_state` in JSON.
    pub fn watcher_state(absence: Option<Self>) -> &'static str {
        match absence {
            None => "running",
            Some(Self::Stopped) => "stopped",
            Some(Self::Died) => "died",
            Some(Self::Silent | Self::Lagging(_)) => "stalled",
        }
    }

    /// What follows the watcher's name in a sentence.
    pub fn words(self) -> String {
        match self {
            Self::Stopped => "was stopped".into(),
            Self::Died => "has died".into(),
            Self::Silent => format!(
                "has written nothing for over {}: it is paused or stuck, or cannot write to the store",
                show(SILENT_AFTER)
            ),
            Self::Lagging(Lag::Stuck) => "has a loop that is stuck".into(),
            Self::Lagging(Lag::Unsaved) => {
                "has yet to save what it saw while the store failed".into()
            }
            Self::Lagging(Lag::Rejected) => "cannot save what it sees".into(),
        }
    }
}

/// A subject's state as `status`, the pages and the metrics give it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shown {
    /// Nobody vouches for its row, whatever that says.
    Unwatched,
    /// Its state would count as well, but it has shown no life for longer than its excuse allows.
    Overdue,
    As(State),
}

impl Shown {
    pub fn new(absence: Option<Absence>, state: State, is_overdue: bool) -> Self {
        match absence {
            Some(_) => Self::Unwatched,
            None if is_overdue && Self::As(state).is_well() => Self::Overdue,
            None => Self::As(state),
        }
    }

    pub fn all() -> impl Iterator<Item = Self> {
        State::VARIANTS
            .iter()
            .copied()
            .map(Self::As)
            .chain([Self::Overdue, Self::Unwatched])
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Unwatched => "unwatched",
            Self::Overdue => "overdue",
            Self::As(state) => state.into_str(),
        }
    }

    pub fn is_well(self) -> bool {
        matches!(
            self,
            Self::As(State::Healthy | State::Busy | State::Asleep | State::Disarmed)
        )
    }
}

impl Standing {
    pub fn absence(&self, now: Moment) -> Option<Absence> {
        self.heartbeat.absence(&self.watcher, now)
    }

    pub fn is_overdue(&self) -> bool {
        self.snapshot
            .memory
            .unproved
            .is_some_and(|unproved| unproved.is_overdue)
    }

    /// Of those that cover it and are in force, the one that ends last.
    pub fn stand_down<'a>(&self, now: Moment, all: &'a [StandDown]) -> Option<&'a StandDown> {
        let wholes = [&self.workload, &self.node];
        StandDown::longest(
            all.iter()
                .filter(|stand_down| stand_down.covers_server(&self.name, wholes)),
            now,
        )
    }

    pub fn shown(&self, now: Moment, stand_downs: &[StandDown]) -> Shown {
        // A stand-down begins and ends by the clock, and the watcher hears of it at its next tick.
        let state = match self.snapshot.state {
            State::Restoring => State::Restoring,
            _ if self.stand_down(now, stand_downs).is_some() => State::Disarmed,
            State::Disarmed => State::Starting,
            state => state,
        };
        Shown::new(self.absence(now), state, self.is_overdue())
    }
}
