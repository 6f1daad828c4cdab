//! When a recorder may read the counters of a server that can fall asleep.
//!
//! Each reading restarts llama.cpp's idle timer. So once the counters stand still, the server is left
//! alone for long enough that its timer can run out.

use std::time::Duration;

use crate::evidence::IdleTimer;

/// llama.cpp looks at its timer once a second, and then takes a moment to say that it sleeps.
const TIMER_MARGIN: Duration = Duration::from_secs(2);
/// A timer is whole seconds, and runs from our last reading. A reading that came whole seconds later
/// could find the server awake, and reach it just after it has fallen asleep.
const HALF_SECOND: Duration = Duration::from_millis(500);

/// What one reading shows of a server's work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Work {
    /// The sum of its progress counters.
    pub done: f64,
    pub has_requests: bool,
}

#[derive(Debug, Default)]
pub struct IdleBackoff {
    last_done: Option<f64>,
    /// Readings in a row that showed no work.
    idle_readings: u32,
}

impl IdleBackoff {
    /// How long to leave the server alone after a reading. `work` is `None` if the reading failed.
    pub fn pause_after(
        &mut self,
        work: Option<Work>,
        timer: IdleTimer,
        every: Duration,
    ) -> Duration {
        let is_working =
            work.is_some_and(|work| work.has_requests || self.last_done != Some(work.done));
        self.idle_readings = if is_working {
            0
        } else {
            self.idle_readings.saturating_add(1)
        };
        if let Some(work) = work {
            self.last_done = Some(work.done);
        }
        let pause = match timer {
            IdleTimer::None => return Duration::ZERO,
            _ if is_working => every,
            IdleTimer::Known(timer) => every.max(timer.saturating_add(TIMER_MARGIN)),
            // The pause has no upper limit, since any limit would keep a longer timer from running out.
            IdleTimer::Possible | IdleTimer::Declared => {
                every.saturating_mul(2u32.saturating_pow(self.idle_readings))
            }
        };
        match pause.as_secs() {
            0 => pause,
            seconds => Duration::from_secs(seconds).saturating_add(HALF_SECOND),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pauses(timer: IdleTimer, readings: &[Option<(f64, bool)>]) -> Vec<f64> {
        let mut backoff = IdleBackoff::default();
        let pause = |reading: &Option<(f64, bool)>| {
            let work = reading.map(|(done, has_requests)| Work { done, has_requests });
            backoff
                .pause_after(work, timer, Duration::from_secs(15))
                .as_secs_f64()
        };
        readings.iter().map(pause).collect()
    }

    #[test]
    fn a_server_that_shows_no_work_is_left_alone_until_its_timer_can_run_out() {
        let (idle, prefill, moved) = (Some((7.0, false)), Some((7.0, true)), Some((9.0, false)));
        let readings = [idle, idle, None, idle, prefill, idle, moved];
        assert_eq!(
            pauses(IdleTimer::Possible, &readings),
            [15.5, 30.5, 60.5, 120.5, 15.5, 30.5, 15.5]
        );
        let known = IdleTimer::Known(Duration::from_secs(300));
        assert_eq!(
            pauses(known, &readings),
            [15.5, 302.5, 302.5, 302.5, 15.5, 302.5, 15.5]
        );
        assert_eq!(pauses(IdleTimer::None, &readings), [0.0; 7]);
    }
}
