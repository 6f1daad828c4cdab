//! What the sentinel keeps in the store: for its next life, and for `status`.

use std::time::Duration;

use jiff::Timestamp;
use strum::{EnumString, IntoStaticStr, VariantArray};

use super::Policy;
use crate::evidence::{Fault, Identity};
use crate::{Moment, ShownRefusal};

/// Starts in quick succession that still get their probe at once.
const FREE_STARTS: u32 = 4;

/// The store voids the parts of this that a change of settings makes untrue.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Memory {
    pub identity: Option<Identity>,
    /// An engine has worked at this address, so a refused connection is not our typing mistake.
    pub worked: bool,
    /// This very probe has passed, for the model named inside.
    pub passed: Option<Option<String>>,
    /// The model has been seen asleep.
    pub sleeps: bool,
    /// Somebody put the model to sleep, and it has not been awake since.
    pub sleeps_on_purpose: bool,
    pub proof: Option<Proof>,
    pub unproved: Option<Unproved>,
    /// When a watcher last sent its first probe, and how many did so in quick succession.
    pub first_probe: Option<(Moment, u32)>,
}

impl Memory {
    /// Whether `fault` is the server's doing. Some faults are also what a wrong setting looks like.
    pub(super) fn vouches_for(&self, fault: Fault, model: &Option<String>) -> bool {
        use Fault::*;
        match fault {
            Timeout | Unfinished | LoadingTooLong | QueueStuck => true,
            Connection | ConnectTimeout => self.worked,
            GatewayTimeout | ServerError | ErrorInReply | NoTokens | Unreadable | WrongAnswer => {
                self.passed.as_ref() == Some(model)
            }
        }
    }

    /// A watcher in a crash loop must not become a probe a minute either.
    pub(super) fn first_probe_wait(&self, now: Moment, policy: &Policy) -> Duration {
        match self.first_probe {
            Some((at, starts)) if starts >= FREE_STARTS => {
                let gap = policy
                    .tick
                    .saturating_mul(2u32.saturating_pow(starts - FREE_STARTS));
                gap.min(policy.probe_every).saturating_sub(now.since(at))
            }
            _ => Duration::ZERO,
        }
    }

    pub(super) fn note_first_probe(&mut self, now: Moment, policy: &Policy) {
        let recent = self
            .first_probe
            .filter(|&(at, _)| now.since(at) < 2 * policy.probe_every);
        self.first_probe = Some((
            now,
            recent.map_or(1, |(_, starts)| starts.saturating_add(1)),
        ));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Proof {
    pub at: Timestamp,
    pub by: Witness,
}

/// A time in which a server has shown no life: it fails, loads, sleeps, or cannot be probed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Unproved {
    pub since: Moment,
    /// It has gone on for longer than its excuse allows. Only proof of life ends this.
    pub is_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Witness {
    Completion,
    Traffic,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum State {
    /// No verdict yet, or failing within a grace period.
    Starting,
    Healthy,
    /// Our probe failed while other requests made progress.
    Busy,
    Failing,
    /// The restore command is running.
    Restoring,
    /// Restored, and no completion has confirmed it yet.
    Recovering,
    Loading,
    Asleep,
    Blind,
    Disarmed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub state: State,
    pub detail: String,
    /// The name of the last probe's fault or blindness.
    pub cause: Option<String>,
    /// Why a restore that is called for is not happening.
    pub refusal: Option<ShownRefusal>,
    /// Counts toward an outage: the last probe failed, within a grace period or not.
    pub failing: bool,
    pub failures: u32,
    pub next_probe: Option<Timestamp>,
    pub memory: Memory,
}
