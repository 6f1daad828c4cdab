use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::Instant;
use wattchdog_control::Moment;

/// Midnight on 1 January 2026, so that a wall time reads as the time since the start.
const START: Timestamp = Timestamp::constant(1_767_225_600, 0);

#[derive(Clone)]
pub(crate) struct Clock {
    started: Instant,
    error: Rc<Cell<SignedDuration>>,
    suspended: Rc<Cell<Duration>>,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            started: Instant::now(),
            error: Rc::default(),
            suspended: Rc::default(),
        }
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn now(&self) -> Moment {
        let uptime = self.elapsed() + self.suspended.get();
        Moment {
            wall: START + uptime + self.error.get(),
            boot: 1,
            uptime,
        }
    }

    pub fn suspend(&self, time: Duration) {
        self.suspended.set(self.suspended.get() + time);
    }

    pub fn jump(&self, by: SignedDuration) {
        self.error.set(self.error.get() + by);
    }
}
