//! What the sentinel has to say. The runtime words these for the journal.

use std::time::Duration;

use jiff::Timestamp;
use strum::IntoStaticStr;

use crate::evidence::{Blindness, Fault, Identity};
use crate::orders::StandDown;
use crate::sight::Sight;

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Identified(Identity),
    /// What we can and cannot see of the server: at first, and whenever that changes.
    Sighted(Vec<Sight>),
    /// The first of its kind since the last quiet spell.
    Dirty(Trouble, String),
    Clean,
    QueuePairsUnknown(String),
    Probed {
        trigger: Trigger,
        started: Timestamp,
        took: Duration,
        verdict: Verdict,
    },
    /// A probe fell due, and traffic had made it needless.
    Deferred,
    /// Traffic cancelled failures that were adding up to a restore.
    Vetoed {
        failures: u32,
    },
    /// Extra probes are changing nothing, and are now this far apart.
    BackedOff {
        gap: Duration,
    },
    Restarted {
        sign: &'static str,
        /// What is left of it.
        grace: Duration,
        /// It has shown no life since an earlier restart, so the grace was not renewed.
        is_repeat: bool,
    },
    /// The server has shown no life for longer than its excuse allows.
    Overdue {
        length: Duration,
    },
    Recovered {
        after: Duration,
    },
    Asleep,
    Awake,
    Disarmed {
        stand_down: StandDown,
        until: Timestamp,
    },
    Rearmed,
    /// A budget in watts has set the slow interval.
    Paced(super::Pace),
}

/// Why a probe was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Trigger {
    Start,
    Interval,
    /// To confirm a failure, or to follow a server through its grace period.
    Confirm,
    /// A free check was dirty, or the last verdict was not healthy. These back off.
    Extra,
    Restore,
    Rearm,
    /// To see that a sleeping model can still wake.
    Wake,
}

/// What a free check can find. Each is a reason to probe, and never more than that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Trouble {
    Refused,
    Route,
    NotReady,
    Counters,
    Stalled,
    /// The engine counts requests that failed, and none that succeeded.
    Errors,
    QueuePairs,
    Command,
    Restarted,
    Loaded,
    Ended,
    /// Not a check's finding: an outage has come round to this subject.
    Turn,
}

/// A probe's outcome, weighed against everything else that we know.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Healthy {
        tokens: Option<u64>,
    },
    Busy {
        detail: String,
    },
    Loading {
        detail: String,
    },
    Blind {
        why: Blindness,
        detail: String,
    },
    /// A failure that does not count.
    Excused {
        fault: Fault,
        detail: String,
        excuse: Excuse,
    },
    /// The `count`th in a row, where `of` convict.
    Failed {
        fault: Fault,
        detail: String,
        count: u32,
        of: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Excuse {
    Grace,
    /// A `disarm` or `arm` came while the probe was out.
    Orders,
    Asleep,
}

impl Verdict {
    pub fn cause(&self) -> Option<&'static str> {
        match self {
            Self::Blind { why, .. } => Some(why.into_str()),
            Self::Excused { fault, .. } | Self::Failed { fault, .. } => Some(fault.into_str()),
            Self::Healthy { .. } | Self::Busy { .. } | Self::Loading { .. } => None,
        }
    }

    pub fn detail(&self) -> &str {
        match self {
            Self::Healthy { .. } => "",
            Self::Busy { detail }
            | Self::Loading { detail }
            | Self::Blind { detail, .. }
            | Self::Excused { detail, .. }
            | Self::Failed { detail, .. } => detail,
        }
    }
}
