//! The data-parallel ranks behind one port. Each needs proof of its own: the server sends work to
//! its least loaded rank, so neither traffic nor a plain probe says anything of a stuck one.

use std::time::Duration;

use crate::evidence::Lane;

/// Empty for a server with one engine. Times are uptimes.
#[derive(Debug, Default)]
pub(super) struct Ranks(Vec<Rank>);

#[derive(Debug)]
struct Rank {
    number: u32,
    progress: f64,
    /// It was last seen to work at or after this time.
    proved: Option<Duration>,
    first_seen: Duration,
    /// Since when it has had requests and made no progress.
    held_since: Option<Duration>,
    /// It failed a probe, and has not moved since.
    is_failing: bool,
}

impl Ranks {
    pub fn read(&mut self, at: Duration, lanes: &[Lane]) {
        let mut before = std::mem::take(&mut self.0);
        for lane in lanes {
            let Some(number) = lane.rank else { continue };
            let mut rank = match before.iter().position(|rank| rank.number == number) {
                Some(place) => before.swap_remove(place),
                None => Rank::new(number, lane.progress, at),
            };
            if lane.progress < rank.progress {
                rank = Rank::new(number, lane.progress, at);
            }
            if lane.progress > rank.progress {
                rank = Rank {
                    proved: Some(at),
                    ..Rank::new(number, lane.progress, at)
                };
            }
            rank.held_since = rank.held_since.or(Some(at)).filter(|_| lane.demand > 0.0);
            self.0.push(rank);
        }
    }

    /// Those to probe: in doubt, or without proof since `fresh_after`.
    pub fn unproved(&self, now: Duration, fresh_after: Duration) -> Vec<u32> {
        let needs_probe = |rank: &&Rank| {
            rank.is_failing
                || rank.held_since.is_some() && rank.proved.is_none_or(|at| at < now)
                || rank.proved.is_none_or(|at| at <= fresh_after)
        };
        self.0
            .iter()
            .filter(needs_probe)
            .map(|rank| rank.number)
            .collect()
    }

    pub fn probed(&mut self, now: Duration, asked: &[u32], failed: &[u32]) {
        for rank in self
            .0
            .iter_mut()
            .filter(|rank| asked.contains(&rank.number))
        {
            rank.is_failing = failed.contains(&rank.number);
            if !rank.is_failing {
                rank.proved = Some(now);
            }
        }
    }

    /// The oldest of the ranks' last proofs.
    pub fn oldest_proof(&self) -> Option<Duration> {
        self.0
            .iter()
            .map(|rank| rank.proved.unwrap_or(rank.first_seen))
            .min()
    }

    /// Whether each has been seen to work, and none has failed since.
    pub fn are_all_proved(&self) -> bool {
        self.0
            .iter()
            .all(|rank| rank.proved.is_some() && !rank.is_failing)
    }

    /// Whether this lane's activity could explain a failed probe.
    pub fn speaks_for_probe(&self, lane: &Lane) -> bool {
        lane.rank.is_none()
            || self
                .0
                .iter()
                .any(|rank| Some(rank.number) == lane.rank && rank.is_failing)
    }

    /// A rank that has held requests without progress since this time or earlier.
    pub fn stuck_since(&self, time: Duration) -> Option<u32> {
        self.0
            .iter()
            .find(|rank| rank.held_since.is_some_and(|since| since <= time))
            .map(|rank| rank.number)
    }
}

impl Rank {
    fn new(number: u32, progress: f64, at: Duration) -> Self {
        Self {
            number,
            progress,
            proved: None,
            first_seen: at,
            held_since: None,
            is_failing: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn lane(rank: u32, demand: f64) -> Lane {
        Lane {
            rank: Some(rank),
            demand,
            ..Lane::default()
        }
    }

    #[test]
    fn a_rank_that_holds_requests_is_probed_although_its_proof_is_fresh() {
        let mut ranks = Ranks::default();
        ranks.read(SECOND, &[lane(0, 0.0), lane(1, 1.0)]);
        ranks.probed(2 * SECOND, &[0, 1], &[]);
        assert_eq!(ranks.unproved(2 * SECOND, SECOND), [0; 0]);
        assert_eq!(ranks.unproved(3 * SECOND, SECOND), [1]);
    }

    #[test]
    fn only_the_rank_that_failed_speaks_for_the_probe() {
        let lanes = [lane(0, 0.0), lane(1, 0.0)];
        let mut ranks = Ranks::default();
        ranks.read(SECOND, &lanes);
        ranks.probed(SECOND, &[0, 1], &[1]);
        assert_eq!(
            lanes.map(|lane| ranks.speaks_for_probe(&lane)),
            [false, true]
        );
    }
}
