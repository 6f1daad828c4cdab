//! Spreads a fleet's ticks out, in small groups.

use std::time::Duration;

/// A small fleet need not wait most of a tick for its first probes.
const WIDEST_STAGGER: Duration = Duration::from_millis(20);
/// Waking up costs more than a check does, so a large fleet wakes only this often in a tick.
const WAKES_PER_TICK: u32 = 240;

pub(crate) struct Pace {
    /// How long this subject waits before its first check.
    pub delay: Duration,
    /// Waits end on multiples of this, unless it is zero.
    grid: Duration,
}

impl Pace {
    pub fn new(tick: Duration, place: u32, of: u32) -> Self {
        let grid = if of > 2 * WAKES_PER_TICK {
            tick / WAKES_PER_TICK
        } else {
            Duration::ZERO
        };
        Self {
            delay: (tick / of).min(WIDEST_STAGGER) * place,
            grid,
        }
    }

    /// How long to sleep. It never ends before `until`.
    pub fn wait(&self, now: Duration, until: Duration) -> Duration {
        let until = until
            .as_nanos()
            .checked_next_multiple_of(self.grid.as_nanos())
            .map_or(until, Duration::from_nanos_u128);
        until.saturating_sub(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_large_fleet_wakes_in_groups_and_it_fills_one_tick() {
        let (tick, ms) = (Duration::from_secs(60), Duration::from_millis);
        let (small, large) = (Pace::new(tick, 2, 3), Pace::new(tick, 4999, 5000));
        assert_eq!(
            (small.delay, small.wait(ms(100), ms(1010))),
            (ms(40), ms(910))
        );
        assert_eq!(
            (large.delay, large.wait(ms(100), ms(1010))),
            (ms(59_988), ms(1150))
        );
    }
}
