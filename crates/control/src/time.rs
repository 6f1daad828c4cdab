use std::time::Duration;

use jiff::Timestamp;

/// A point in time on two clocks.
///
/// The wall clock is for people, and for comparing across hosts and reboots. Within one boot the
/// uptime decides, so setting the clock neither stretches a stand-down nor refills a budget, even
/// if the watcher restarts in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub wall: Timestamp,
    /// Equal for two moments exactly when their uptimes can be compared.
    pub boot: i64,
    pub uptime: Duration,
}

impl Moment {
    /// Zero if `earlier` seems to lie ahead.
    pub fn since(self, earlier: Moment) -> Duration {
        if self.boot == earlier.boot {
            self.uptime.saturating_sub(earlier.uptime)
        } else {
            self.wall
                .duration_since(earlier.wall)
                .try_into()
                .unwrap_or_default()
        }
    }

    /// What the wall clock will show after `wait`.
    pub fn wall_after(self, wait: Duration) -> Timestamp {
        self.wall.checked_add(wait).unwrap_or(Timestamp::MAX)
    }

    /// What the wall clock showed, or will show, at another uptime of this boot.
    pub fn wall_at(self, uptime: Duration) -> Timestamp {
        match uptime.checked_sub(self.uptime) {
            Some(ahead) => self.wall_after(ahead),
            None => self
                .wall
                .checked_sub(self.uptime - uptime)
                .unwrap_or(Timestamp::MIN),
        }
    }

    #[cfg(test)]
    pub(crate) fn at(seconds: u64) -> Self {
        let uptime = Duration::from_secs(seconds);
        Self {
            wall: Timestamp::UNIX_EPOCH + uptime,
            boot: 1,
            uptime,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn setting_the_clock_changes_no_interval_within_a_boot() {
        for wall in [Moment::at(0).wall, Moment::at(1_000_000).wall] {
            let now = Moment {
                wall,
                ..Moment::at(160)
            };
            assert_eq!(now.since(Moment::at(100)), Duration::from_secs(60));
        }
    }

    #[test]
    fn across_boots_the_wall_clock_decides() {
        let now = Moment {
            boot: 2,
            uptime: Duration::from_secs(5),
            ..Moment::at(160)
        };
        assert_eq!(now.since(Moment::at(100)), Duration::from_secs(60));
        assert_eq!(now.since(Moment::at(900)), Duration::ZERO);
    }
}
