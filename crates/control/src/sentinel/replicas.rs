//! Notices that several servers answer at one URL. Their counters come by turns, and the step from
//! one server's to another's would read as progress or as a restart.

use std::collections::VecDeque;

use super::traffic::START_TIME_WOBBLE;
use crate::evidence::Counters;

/// The distinct readings that are remembered, and so the most servers that can be told apart.
const REMEMBERED: usize = 32;
/// Readings in a row that one server could have given, after which it is taken to be alone again.
const TRUSTED_AFTER: u32 = 60;

#[derive(Debug, Default)]
pub(super) struct Replicas {
    /// Oldest first.
    readings: VecDeque<Reading>,
    /// The readings that must still pass before the counters are believed.
    distrust: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Reading {
    progress: f64,
    started: Option<f64>,
}

impl Reading {
    /// `None` if either has no start time.
    fn is_same_process(self, other: Self) -> Option<bool> {
        self.started
            .zip(other.started)
            .map(|(a, b)| (a - b).abs() <= START_TIME_WOBBLE)
    }
}

impl Replicas {
    pub fn are_several(&self) -> bool {
        self.distrust > 0
    }

    /// For a restart that the counters are not the only sign of. Under a steady load, the new
    /// process may count through the same values.
    pub fn forget_readings(&mut self) {
        self.readings.clear();
    }

    /// `own_progress` is how far our probe may have moved the counters.
    pub fn note(&mut self, counters: &Counters, own_progress: f64) {
        let progress = counters.lanes.iter().map(|lane| lane.progress).sum();
        let new = Reading {
            progress,
            started: counters.started,
        };
        let Some(&last) = self.readings.back() else {
            return self.readings.push_back(new);
        };
        let has_fallen = new.progress < last.progress;
        let has_come_back = match new.is_same_process(last) {
            Some(false) => self
                .readings
                .iter()
                .any(|old| new.is_same_process(*old) == Some(true)),
            // After each restart, our probe takes one server's counters through the same values.
            _ if new.progress - last.progress <= own_progress => false,
            _ => self.readings.contains(&new),
        };
        if has_come_back || (has_fallen && self.are_several()) {
            self.distrust = TRUSTED_AFTER;
        } else {
            self.distrust = self.distrust.saturating_sub(1);
        }
        if new == last {
            return;
        }
        if self.readings.len() == REMEMBERED {
            self.readings.pop_front();
        }
        self.readings.push_back(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::evidence::Lane;

    /// Notes each progress, from a process with that start.
    fn note(replicas: &mut Replicas, readings: &[(f64, Option<f64>)]) {
        for (progress, started) in readings.iter().copied() {
            let lanes = vec![Lane {
                progress,
                ..Lane::default()
            }];
            replicas.note(
                &Counters {
                    lanes,
                    started,
                    ..Counters::default()
                },
                1.0,
            );
        }
    }

    #[test]
    fn a_process_that_comes_back_is_one_of_several_and_a_new_one_is_a_restart() {
        let mut replicas = Replicas::default();
        note(
            &mut replicas,
            &[
                (10.0, Some(1000.0)),
                (20.0, Some(2000.0)),
                (30.0, Some(3000.0)),
            ],
        );
        assert!(!replicas.are_several());
        note(&mut replicas, &[(40.0, Some(1000.0))]);
        assert!(replicas.are_several());
    }

    #[test]
    fn the_same_count_after_a_known_restart_is_no_other_server() {
        let mut replicas = Replicas::default();
        note(&mut replicas, &[(50.0, None)]);
        replicas.forget_readings();
        note(&mut replicas, &[(0.0, None), (50.0, None)]);
        assert!(!replicas.are_several());
    }

    #[test]
    fn counts_that_fall_keep_up_the_distrust_and_those_that_rise_or_stand_end_it() {
        for (step, expected) in [(-2.0, true), (2.0, false), (0.0, false)] {
            let mut replicas = Replicas::default();
            note(&mut replicas, &[(500.0, None), (0.0, None), (500.0, None)]);
            for count in 1..=TRUSTED_AFTER {
                note(&mut replicas, &[(500.0 + step * f64::from(count), None)]);
            }
            assert_eq!(replicas.are_several(), expected, "{step}");
        }
    }
}
