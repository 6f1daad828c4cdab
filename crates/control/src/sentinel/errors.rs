//! Tells a busy server from one that makes tokens and then fails its requests.

use std::time::Duration;

use crate::evidence::{Fault, Finished, Outcome, ProbeReport};

/// How often a gateway may send one of our probes to the engine.
const MOST_TRIES: f64 = 5.0;

/// The errors that our probes and other people's requests have met. Times are uptimes.
#[derive(Debug, Default)]
pub(super) struct Errors {
    /// Our probes in a row that met an error.
    probes: u32,
    /// How many of the engine's failed requests may be those probes'.
    own_requests: f64,
    /// The engine's counts before the first of those probes.
    before_probes: Option<Finished>,
    /// `None` if the engine does not count how its requests end.
    last: Option<Finished>,
    /// The first reading that had the count of successes where it is now.
    no_success_since: Duration,
    last_read: Duration,
    /// When a probe first failed, of those since the last that passed.
    probes_failing_since: Option<Duration>,
}

/// Whether a long queue cannot explain this fault. A wrong answer is weighed apart.
pub(super) fn is_error(fault: Fault) -> bool {
    use Fault::*;
    match fault {
        Connection | ServerError | ErrorInReply | NoTokens | Unfinished | Unreadable => true,
        Timeout | ConnectTimeout | GatewayTimeout | QueueStuck | LoadingTooLong | WrongAnswer => {
            false
        }
    }
}

impl Errors {
    /// `requests` is how many the probe sent: one, or one for each rank.
    pub fn probed(&mut self, report: &ProbeReport, requests: usize) {
        match report.outcome {
            Outcome::Passed { .. } => self.probes_failing_since = None,
            _ => _ = self.probes_failing_since.get_or_insert(self.last_read),
        }
        if !matches!(report.outcome, Outcome::Failed(fault, _) if is_error(fault)) {
            self.probes = 0;
            return;
        }
        if self.probes == 0 {
            self.restart_row();
        }
        self.probes = self.probes.saturating_add(1);
        self.own_requests += requests as f64;
    }

    /// Returns whether requests have failed since the last reading, and none has succeeded.
    pub fn read(&mut self, at: Duration, finished: Option<Finished>) -> bool {
        self.last_read = at;
        let before = std::mem::replace(&mut self.last, finished);
        match before.zip(finished) {
            Some((before, now)) if now.succeeded == before.succeeded => now.failed > before.failed,
            _ => {
                self.no_success_since = at;
                self.restart_row();
                false
            }
        }
    }

    fn restart_row(&mut self) {
        self.probes = 0;
        self.own_requests = 0.0;
        self.before_probes = self.last;
    }

    /// Whether the server is shown to serve nobody, so that its tokens prove nothing:
    ///
    /// 1. `failures` of our probes in a row have met an error, which a long queue does not cause.
    /// 2. The engine has counted no success for `patience`, which is far longer than any request takes.
    /// 3. It has counted more failures than our probes can have caused, even if a gateway retries them.
    pub fn fails_everyone(&self, failures: u32, patience: Duration) -> bool {
        let Some((before, now)) = self.before_probes.zip(self.last) else {
            return false;
        };
        self.probes >= failures
            && self.time_without_success(self.last_read) >= patience
            && now.failed - before.failed > MOST_TRIES * self.own_requests
    }

    /// How long no request is known to have succeeded. If the engine does not count them, only our probes can tell.
    pub fn time_without_success(&self, now: Duration) -> Duration {
        let since = match self.last {
            Some(_) => Some(self.no_success_since),
            None => self.probes_failing_since,
        };
        since.map_or(Duration::ZERO, |since| now.saturating_sub(since))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(failed: f64) -> Option<Finished> {
        Some(Finished {
            succeeded: 7.0,
            failed,
        })
    }

    #[test]
    fn only_more_failures_than_our_probes_can_have_caused_are_other_peoples() {
        let mut errors = Errors::default();
        errors.read(Duration::ZERO, failed(100.0));
        assert!(!errors.read(Duration::ZERO, failed(100.0)));
        let report = ProbeReport {
            outcome: Outcome::Failed(Fault::ServerError, String::new()),
            model: None,
            own_progress: 0.0,
            failed_ranks: Vec::new(),
            is_admitted: false,
            took: Duration::ZERO,
        };
        errors.probed(&report, 1);
        for (count, expected) in [(105.0, false), (106.0, true)] {
            assert!(errors.read(Duration::ZERO, failed(count)));
            assert_eq!(errors.fails_everyone(1, Duration::ZERO), expected);
        }
    }
}
