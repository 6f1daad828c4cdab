use std::time::Duration;

use super::Policy;
use super::traffic::EngineActivity;
use crate::ShownRefusal;
use crate::evidence::Fault;

/// An engine that is seen at work gets this many times the timeouts: an hour by default, which is
/// the longest prefill that has been reported.
const PATIENCE_WHILE_WORKING: u32 = 6;

/// Failures in a row.
#[derive(Debug, Default)]
pub(super) struct Streak {
    all: u32,
    /// Those that a busy server would not have caused, or would have been seen to.
    clear: u32,
    /// Those during which the engine was at work on something else.
    while_working: u32,
    wrong_answers: u32,
    pub last: String,
    /// The uptime at which the first one started.
    pub began: Duration,
    longest: Duration,
    /// The counters have moved, perhaps only for us, and must stand still until this uptime.
    pub doubt_until: Duration,
    /// Why the authority last refused to act on these.
    pub refusal: Option<ShownRefusal>,
}

impl Streak {
    /// Returns the count and its threshold, for the report.
    pub fn add(
        &mut self,
        fault: Fault,
        detail: &str,
        activity: EngineActivity,
        policy: &Policy,
    ) -> (u32, u32) {
        self.all += 1;
        self.wrong_answers += u32::from(fault == Fault::WrongAnswer);
        self.last = detail.to_owned();
        let could_be_load = matches!(
            fault,
            Fault::Timeout | Fault::ConnectTimeout | Fault::GatewayTimeout | Fault::QueueStuck
        );
        match activity {
            EngineActivity::Working if could_be_load => {
                self.while_working += 1;
                (self.all, timeouts_while_working(policy))
            }
            EngineActivity::Unclear if could_be_load => {
                (self.all - self.while_working, timeouts(policy))
            }
            _ => {
                self.clear += 1;
                (self.clear, policy.failures)
            }
        }
    }

    /// The engine turns out to have been at work through the timeouts that nothing explained.
    pub fn credit_to_work(&mut self) {
        self.while_working = self.all - self.clear;
    }

    pub fn time(&mut self, started: Duration, took: Duration) {
        if self.all == 0 {
            self.began = started;
        }
        self.longest = self.longest.max(took);
    }

    /// Two rounds of probing, so that work slower than one step a probe still shows.
    pub fn doubt(&mut self, now: Duration, policy: &Policy) {
        if self.all > 0 {
            self.doubt_until = now + 2 * self.longest.max(policy.tick) - policy.tick / 2;
        }
    }

    pub fn len(&self) -> u32 {
        self.all
    }

    /// Whether load could have caused some of them.
    pub fn is_unclear(&self) -> bool {
        self.clear < self.all
    }

    pub fn convicts(&self, policy: &Policy) -> bool {
        self.clear >= policy.failures
            || self.all - self.while_working >= timeouts(policy)
            || self.all >= timeouts_while_working(policy)
    }

    /// No look at the counters could change this.
    pub fn convicts_on_answers(&self, policy: &Policy) -> bool {
        self.wrong_answers >= policy.failures
    }

    /// Drops what traffic excuses, and returns how many that was. Garbage moves counters too, so
    /// wrong answers stay.
    pub fn veto(&mut self) -> u32 {
        let dropped = self.all - self.wrong_answers;
        (self.all, self.clear) = (self.wrong_answers, self.wrong_answers);
        self.while_working = 0;
        self.refusal = None;
        dropped
    }
}

fn timeouts(policy: &Policy) -> u32 {
    policy.timeouts.max(policy.failures)
}

fn timeouts_while_working(policy: &Policy) -> u32 {
    timeouts(policy).saturating_mul(PATIENCE_WHILE_WORKING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_fault_that_load_could_cause_is_counted_against_the_longer_limits() {
        let policy = Policy {
            failures: 3,
            timeouts: 10,
            ..Policy::default()
        };
        let mut streak = Streak::default();
        let mut add = |fault, activity| {
            let count = streak.add(fault, "", activity, &policy);
            (count, streak.is_unclear())
        };
        assert_eq!(
            add(Fault::ServerError, EngineActivity::Working),
            ((1, 3), false)
        );
        assert_eq!(
            add(Fault::Timeout, EngineActivity::Working),
            ((2, 60), true)
        );
        assert_eq!(
            add(Fault::Timeout, EngineActivity::Unclear),
            ((2, 10), true)
        );
        streak.credit_to_work();
        assert_eq!(
            streak.add(Fault::Timeout, "", EngineActivity::Unclear, &policy),
            (2, 10)
        );
    }
}
