//! The probe that is under way, the last one, and the one that is owed. Times are uptimes.

use std::time::Duration;

use super::Trigger;
use crate::evidence::ProbeReport;

#[derive(Debug)]
pub(super) struct Probes {
    /// A probe to send whatever the traffic says, and not before this time.
    pub owed: Option<(Trigger, Duration)>,
    last: Option<(Trigger, Duration)>,
    /// The ranks that the last probe went to.
    ranks: Vec<u32>,
    stage: Stage,
}

/// Of the last probe.
#[derive(Debug)]
enum Stage {
    Judged,
    Sent,
    /// Its report waits for the check after it.
    Answered(ProbeReport),
}

impl Probes {
    pub fn new(first_at: Duration) -> Self {
        Self {
            owed: Some((Trigger::Start, first_at)),
            last: None,
            ranks: Vec::new(),
            stage: Stage::Judged,
        }
    }

    /// Why the last probe was sent, and when.
    pub fn last(&self) -> Option<(Trigger, Duration)> {
        self.last
    }

    pub fn ranks(&self) -> &[u32] {
        &self.ranks
    }

    pub fn awaits_verdict(&self) -> bool {
        !matches!(self.stage, Stage::Judged)
    }

    pub fn is_unjudged(&self) -> bool {
        matches!(self.stage, Stage::Answered(_))
    }

    pub fn sent(&mut self, trigger: Trigger, now: Duration, ranks: &[u32]) {
        self.owed = None;
        self.last = Some((trigger, now));
        self.ranks = ranks.to_vec();
        self.stage = Stage::Sent;
    }

    pub fn answered(&mut self, report: ProbeReport) {
        self.stage = Stage::Answered(report);
    }

    /// The caller judges the report.
    pub fn take_report(&mut self) -> Option<ProbeReport> {
        match std::mem::replace(&mut self.stage, Stage::Judged) {
            Stage::Answered(report) => Some(report),
            Stage::Judged | Stage::Sent => None,
        }
    }

    /// A probe that gets no verdict is owed again.
    pub fn abandon(&mut self) {
        if self.awaits_verdict() {
            self.owed = self.last;
        }
        self.stage = Stage::Judged;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_that_is_abandoned_is_owed_again() {
        let mut probes = Probes::new(Duration::ZERO);
        probes.sent(Trigger::Interval, Duration::ZERO, &[]);
        probes.abandon();
        assert_eq!(probes.owed, Some((Trigger::Interval, Duration::ZERO)));
    }
}
