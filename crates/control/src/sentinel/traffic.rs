//! Reads other people's work off the progress counters, with our own taken out.

use std::time::Duration;

use crate::evidence::{Counters, Reading};

/// A process's start time is derived from the host's boot time, which wobbles by a second.
const START_TIME_WOBBLE: f64 = 2.0;

#[derive(Debug, Default)]
pub(super) struct Traffic {
    last: Option<(Duration, Counters)>,
    /// How much of the next movement may still be our last probe's.
    owed: f64,
    /// `None` until the metrics page has answered or hung once.
    pub has_counters: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Testimony {
    /// Other requests made progress, at some time after this uptime.
    pub alive_after: Option<Duration>,
    /// Requests wait on counters that stand still.
    pub stalled: bool,
    /// There may be progress: the counters moved no more than we could have moved them, or this
    /// is the first reading.
    pub unsure: bool,
    pub restarted: bool,
}

impl Traffic {
    /// Whether a busy server would show as busy.
    pub fn has_counters(&self) -> bool {
        self.has_counters == Some(true)
    }

    pub fn owe(&mut self, own_progress: f64) {
        self.owed = own_progress;
    }

    pub fn forget(&mut self) {
        self.last = None;
    }

    pub fn read(&mut self, at: Duration, reading: Reading) -> Testimony {
        match reading {
            Reading::Read(counters) => {
                self.has_counters = Some(true);
                let testimony = match self.last.take() {
                    Some((then, before)) => self.compare(then, &before, &counters),
                    None => Testimony { unsure: true, ..Testimony::default() },
                };
                self.last = Some((at, counters));
                return testimony;
            }
            Reading::Absent | Reading::Broken(_) => self.has_counters = Some(false),
            Reading::Silent => self.has_counters = self.has_counters.or(Some(true)),
            Reading::Skipped => {}
        }
        Testimony::default()
    }

    fn compare(&mut self, then: Duration, before: &Counters, now: &Counters) -> Testimony {
        let mut restarted =
            before.started.zip(now.started).is_some_and(|(a, b)| (a - b).abs() > START_TIME_WOBBLE);
        let (mut moved, mut waiting, mut stuck) = (0.0, false, false);
        for lane in &now.lanes {
            let Some(earlier) = before.lanes.iter().find(|earlier| earlier.key == lane.key) else {
                continue;
            };
            let step = lane.progress - earlier.progress;
            restarted |= step < 0.0;
            moved += step;
            if step == 0.0 && lane.demand > 0.0 {
                waiting = true;
                stuck |= earlier.demand > 0.0;
            }
        }
        if restarted {
            return Testimony { restarted, ..Testimony::default() };
        }
        let others = moved > self.owed;
        self.owed = (self.owed - moved).max(0.0);
        Testimony {
            // A live lane does not speak for one that has held requests through a whole interval.
            alive_after: (others && !stuck).then_some(then),
            stalled: stuck || (waiting && moved == 0.0),
            unsure: moved > 0.0 && !others,
            restarted,
        }
    }
}
