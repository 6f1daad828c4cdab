//! What operators have told us: stand-downs, and the `arm` that lifts them.

use std::time::Duration;

use crate::Moment;

pub const DEFAULT_STAND_DOWN: Duration = Duration::from_secs(3600);
pub const DEFAULT_LONGEST_STAND_DOWN: Duration = Duration::from_secs(24 * 3600);

/// In characters.
pub const LONGEST_REASON: usize = 1000;

/// A pause in probing and restoring. It has no "active" flag: that follows from the time.
#[derive(Clone, Debug, PartialEq)]
pub struct StandDown {
    pub id: i64,
    /// `None` covers every subject.
    pub subject: Option<String>,
    pub since: Moment,
    pub length: Duration,
    pub by: String,
    pub reason: Option<String>,
}

impl StandDown {
    pub fn remaining(&self, now: Moment) -> Duration {
        self.length.saturating_sub(now.since(self.since))
    }

    pub fn covers(&self, subject: &str) -> bool {
        self.subject.as_deref().is_none_or(|named| named == subject)
    }

    /// A server is covered by its workload's name and its node's too.
    pub fn covers_server(&self, subject: &str, wholes: [&Option<String>; 2]) -> bool {
        self.covers(subject) || wholes.into_iter().flatten().any(|whole| self.covers(whole))
    }

    /// Of those in force, the one that ends last.
    pub fn longest<'a>(all: impl IntoIterator<Item = &'a Self>, now: Moment) -> Option<&'a Self> {
        all.into_iter()
            .filter(|one| !one.remaining(now).is_zero())
            .max_by_key(|one| one.remaining(now))
    }
}

/// What a stand-down of some name would stop.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// A running watcher, gate or Slurm node will heed it.
    Watched,
    /// The name is in use, and its watcher or gate is not running just now.
    Unwatched,
    /// It is a GPU's name. Nothing is ever done to a GPU but through its node.
    Gpu,
    /// Nothing has this name, or has it any more.
    Nothing,
}

/// One subject's standing with the operators and the authority, read at every tick.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Orders {
    /// Rises with every `disarm` and `arm`, so even one that came and went between two ticks
    /// voids the failures before it.
    pub serial: i64,
    /// Those that nobody has closed yet; some may have run out.
    pub stand_downs: Vec<StandDown>,
    /// Restores since the last completion that passed.
    pub unconfirmed_restores: u32,
    /// An outage is waiting for no other subject's restore, and this one comes next.
    pub next_in_outage: bool,
    /// The upper end of a probe's measured price.
    pub probe_joules: Option<f64>,
}

#[test]
fn a_stand_down_lasts_an_hour_and_at_most_a_day() {
    assert_eq!(
        [DEFAULT_STAND_DOWN, DEFAULT_LONGEST_STAND_DOWN],
        [1, 24].map(Duration::from_hours)
    );
}
