use std::time::Duration;

use super::{Policy, Trouble};

/// Spaces out extra probes for as long as trouble keeps coming back.
///
/// It resets only after a whole slow interval without trouble, so a check that flaps is no
/// cheaper to keep alive than one that stays dirty.
#[derive(Debug, Default)]
pub(super) struct Backoff {
    doublings: u32,
    /// Each kind of trouble in this spell. Not a bit mask: at opt-level 3, Rust 1.95 then sets `is_new` always.
    seen: Vec<Trouble>,
    /// A new kind has appeared since the last probe. There are few kinds, so this is bounded.
    is_new: bool,
    last_trouble: Duration,
}

impl Backoff {
    /// The least time from one probe's start to an extra one.
    pub fn gap(&self, policy: &Policy) -> Duration {
        if self.is_new {
            policy.tick
        } else {
            self.doubled(policy)
        }
    }

    fn doubled(&self, policy: &Policy) -> Duration {
        policy
            .tick
            .saturating_mul(2u32.saturating_pow(self.doublings))
            .min(policy.probe_every)
    }

    /// Returns whether this kind is new in this spell.
    pub fn note(&mut self, trouble: Trouble) -> bool {
        let new = !self.seen.contains(&trouble);
        if new {
            self.seen.push(trouble);
            self.is_new = true;
        }
        new
    }

    pub fn tick(&mut self, now: Duration, troubled: bool, policy: &Policy) {
        if troubled {
            self.last_trouble = now;
        } else if now >= self.last_trouble + policy.probe_every {
            *self = Self::default();
        }
    }

    pub fn probed(&mut self) {
        self.is_new = false;
    }

    /// Returns the new gap, unless it was at the slow interval already.
    pub fn widen(&mut self, policy: &Policy) -> Option<Duration> {
        (self.doubled(policy) < policy.probe_every).then(|| {
            self.doublings += 1;
            self.doubled(policy)
        })
    }
}
