//! Reads other people's work off the progress counters, with our own taken out.

use std::time::Duration;

use super::ranks::Ranks;
use super::replicas::Replicas;
use crate::evidence::{Counters, Grain, Reading};

/// A process's start time is derived from the host's boot time, which wobbles by a second.
pub(super) const START_TIME_WOBBLE: f64 = 2.0;

#[derive(Debug, Default)]
pub(super) struct Traffic {
    last: Option<(Duration, Counters)>,
    /// Readings were left out since the last one, so what has moved may have done so long ago.
    has_gap: bool,
    /// The next rise may be the step from one dead replica to another, which an earlier watcher knew of.
    doubts_next_rise: bool,
    /// How much of the next movement may still be our last probe's.
    owed: f64,
    /// `None` until the metrics page has answered or hung once.
    pub shows_tokens: Option<bool>,
    /// The last reading showed progress that was not our probe's.
    pub has_others_work: bool,
    /// It showed that, or requests that are running or queued.
    pub is_in_use: bool,
    /// The uptime of the first reading that had the counters where they are now.
    flat_since: Option<Duration>,
    /// The best sign short of proof since the last probe was judged.
    activity: EngineActivity,
    pub ranks: Ranks,
    pub replicas: Replicas,
}

/// When other people's requests last showed that the server works. Times are uptimes.
#[derive(Debug, Default)]
pub(super) struct TrafficProof {
    /// Traffic last made progress at some time after this.
    pub alive_after: Option<Duration>,
    /// When a check last showed that.
    pub seen_at: Option<Duration>,
    /// It did so at the last check, which makes any probe needless.
    pub defers_probe: bool,
}

/// What the counters say of a probe that timed out, where they prove no life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum EngineActivity {
    /// A busy server would have shown it.
    #[default]
    Still,
    /// A busy server could look the same.
    Unclear,
    /// The engine is at work on something long, and nothing has come of it yet.
    Working,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct CounterSigns {
    /// Other requests made progress, at some time after this uptime.
    pub alive_after: Option<Duration>,
    /// Requests wait on counters that stand still.
    pub stalled: bool,
    /// There may be progress: the counters moved no more than we could have moved them, or there
    /// is no recent reading to compare them with.
    pub unsure: bool,
    pub restarted: bool,
}

impl Traffic {
    pub fn new(doubts_next_rise: bool) -> Self {
        Self {
            doubts_next_rise,
            ..Self::default()
        }
    }

    pub fn owe(&mut self, own_progress: f64) {
        self.owed = own_progress;
    }

    pub fn forget(&mut self) {
        self.last = None;
        self.flat_since = None;
    }

    pub fn has_reading(&self) -> bool {
        self.flat_since.is_some()
    }

    /// A rank that the reading at `at` shows to have held requests without progress since `since`.
    pub fn stuck_rank(&self, at: Duration, since: Duration) -> Option<u32> {
        self.last.as_ref().filter(|(read_at, _)| *read_at == at)?;
        self.ranks.stuck_since(since)
    }

    pub fn leave_out_reading(&mut self) {
        self.has_gap = true;
    }

    /// How long the counters have been seen to stand still.
    pub fn flat_for(&self) -> Duration {
        match (&self.last, self.flat_since) {
            (Some((at, _)), Some(since)) => at.saturating_sub(since),
            _ => Duration::ZERO,
        }
    }

    /// Each probe is judged on the signs since the one before.
    pub fn take_activity(&mut self) -> EngineActivity {
        let least = if self.shows_tokens == Some(true) {
            EngineActivity::Still
        } else {
            EngineActivity::Unclear
        };
        std::mem::take(&mut self.activity).max(least)
    }

    pub fn read(&mut self, at: Duration, reading: Reading) -> CounterSigns {
        match reading {
            Reading::Read(counters) => {
                self.replicas.note(&counters, self.owed);
                if !self.replicas.are_several() {
                    return self.take_in(at, counters);
                }
                self.go_without();
                self.ranks = Ranks::default();
            }
            Reading::Absent => {
                self.go_without();
                self.ranks = Ranks::default();
            }
            Reading::Broken(_) => self.go_without(),
            Reading::Silent => self.shows_tokens = self.shows_tokens.or(Some(true)),
            Reading::Skipped => {}
        }
        CounterSigns::default()
    }

    fn go_without(&mut self) {
        self.shows_tokens = Some(false);
        self.has_others_work = false;
        self.is_in_use = false;
        self.has_gap = true;
        self.flat_since = None;
    }

    fn take_in(&mut self, at: Duration, counters: Counters) -> CounterSigns {
        self.shows_tokens = Some(counters.grain == Grain::Tokens);
        self.has_others_work = false;
        self.is_in_use = counters.lanes.iter().any(|lane| lane.demand > 0.0);
        self.ranks.read(at, &counters.lanes);
        let signs = match self.last.take() {
            Some((then, before)) => self.compare(then, &before, &counters),
            None => CounterSigns {
                unsure: true,
                ..CounterSigns::default()
            },
        };
        self.flat_since.get_or_insert(at);
        self.has_gap = false;
        self.last = Some((at, counters));
        signs
    }

    fn compare(&mut self, then: Duration, before: &Counters, now: &Counters) -> CounterSigns {
        let mut restarted = before
            .started
            .zip(now.started)
            .is_some_and(|(a, b)| (a - b).abs() > START_TIME_WOBBLE);
        let mut moved = 0.0;
        let mut waiting = false;
        let mut stuck = false;
        let mut is_active = false;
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
            is_active |= lane.activity != earlier.activity && self.ranks.speaks_for_probe(lane);
        }
        if restarted || moved > 0.0 {
            self.flat_since = None;
        }
        if restarted {
            return CounterSigns {
                restarted,
                ..CounterSigns::default()
            };
        }
        let is_others = moved > self.owed;
        self.owed = (self.owed - moved).max(0.0);
        self.has_others_work = is_others;
        self.is_in_use |= is_others;

        let is_delivering = before
            .delivered
            .zip(now.delivered)
            .is_none_or(|(before, now)| now > before);
        if is_active || (is_others && !is_delivering) {
            // With nothing queued, our probe went through the scheduler, and its answer was lost.
            let is_held_up =
                now.delivered.is_none() || now.lanes.iter().any(|lane| lane.queued > 0.0);
            let sign = if is_held_up {
                EngineActivity::Working
            } else {
                EngineActivity::Unclear
            };
            self.activity = self.activity.max(sign);
        }
        if now.grain == Grain::Arrivals {
            return CounterSigns {
                stalled: stuck,
                ..CounterSigns::default()
            };
        }
        // A live lane does not speak for one that has held requests through a whole interval, or
        // that has failed a probe or has yet to pass one.
        let is_whole = !stuck && self.ranks.are_all_proved();
        let is_doubtful = is_others && (std::mem::take(&mut self.doubts_next_rise) || self.has_gap);
        let is_proof = is_others && is_delivering && is_whole && !is_doubtful;
        if is_proof {
            self.activity = EngineActivity::Still;
        }
        CounterSigns {
            alive_after: is_proof.then_some(then),
            stalled: stuck || (waiting && moved == 0.0),
            unsure: moved > 0.0 && (!is_others || is_doubtful) && is_whole,
            restarted,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::Lane;

    fn lane(progress: f64, demand: f64) -> Lane {
        Lane {
            progress,
            demand,
            ..Lane::default()
        }
    }

    fn read(traffic: &mut Traffic, second: u64, lane: Lane, rest: Counters) -> CounterSigns {
        let counters = Counters {
            lanes: vec![lane],
            ..rest
        };
        traffic.read(Duration::from_secs(second), Reading::Read(counters))
    }

    /// Its counter stood at 10 at the start.
    fn idle() -> Traffic {
        let mut traffic = Traffic::default();
        read(&mut traffic, 0, lane(10.0, 0.0), Counters::default());
        traffic
    }

    #[test]
    fn a_server_is_in_use_if_it_has_requests_or_has_moved_and_flat_only_if_it_has_not() {
        for (lane, is_in_use, flat_for) in [
            (lane(10.0, 0.0), false, 60),
            (lane(10.0, 1.0), true, 60),
            (lane(20.0, 0.0), true, 0),
            (lane(0.0, 0.0), false, 0),
        ] {
            let mut traffic = idle();
            read(&mut traffic, 60, lane, Counters::default());
            assert!(traffic.has_reading());
            assert_eq!(
                (traffic.is_in_use, traffic.flat_for().as_secs()),
                (is_in_use, flat_for)
            );
        }
    }

    #[test]
    fn a_rise_across_a_reading_that_was_left_out_proves_nothing() {
        let mut traffic = idle();
        traffic.leave_out_reading();
        assert_eq!(
            read(&mut traffic, 60, lane(20.0, 0.0), Counters::default()).alive_after,
            None
        );
        assert!(
            read(&mut traffic, 120, lane(30.0, 0.0), Counters::default())
                .alive_after
                .is_some()
        );
    }

    #[test]
    fn an_engine_that_delivers_nothing_is_at_work_only_if_requests_are_queued() {
        for (queued, expected) in [
            (0.0, EngineActivity::Unclear),
            (1.0, EngineActivity::Working),
        ] {
            let mut traffic = Traffic::default();
            for (second, progress) in [(0, 10.0), (60, 20.0)] {
                let rest = Counters {
                    delivered: Some(5.0),
                    ..Counters::default()
                };
                read(
                    &mut traffic,
                    second,
                    Lane {
                        queued,
                        ..lane(progress, 1.0)
                    },
                    rest,
                );
            }
            assert_eq!(traffic.take_activity(), expected);
        }
    }

    #[test]
    fn a_count_of_arrivals_that_stands_while_requests_wait_is_a_stall() {
        let mut traffic = Traffic::default();
        let rest = || Counters {
            grain: Grain::Arrivals,
            ..Counters::default()
        };
        read(&mut traffic, 0, lane(10.0, 1.0), rest());
        assert!(read(&mut traffic, 60, lane(10.0, 1.0), rest()).stalled);
    }
}
