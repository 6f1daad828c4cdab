//! Between a zone's wall clock and absolute time.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone};

use super::SECOND;

/// Turns a log's local times, in the order that they were written, into absolute ones.
pub struct Localiser<'a> {
    zone: &'a TimeZone,
    last: i64,
}

impl<'a> Localiser<'a> {
    pub fn new(zone: &'a TimeZone) -> Self {
        Self {
            zone,
            last: i64::MIN,
        }
    }

    pub fn absolute(&mut self, local: i64) -> i64 {
        let Ok(wall) = Timestamp::from_microsecond(local) else {
            return local;
        };
        let at = |offset: Offset| local - i64::from(offset.seconds()) * SECOND;
        self.last = match self
            .zone
            .to_ambiguous_timestamp(Offset::UTC.to_datetime(wall))
            .offset()
        {
            // When the clocks go back, an hour comes twice. A log that jumps back is in the second.
            AmbiguousOffset::Fold { before, after } if at(before) + 600 * SECOND < self.last => {
                at(after)
            }
            AmbiguousOffset::Fold { before, .. } | AmbiguousOffset::Gap { before, .. } => {
                at(before)
            }
            AmbiguousOffset::Unambiguous { offset } => at(offset),
        };
        self.last
    }
}

/// In `strftime`'s notation.
pub fn show(micros: i64, zone: &TimeZone, format: &str) -> String {
    Timestamp::from_microsecond(micros).map_or_else(
        |_| "?".into(),
        |time| {
            time.to_zoned_datetime(zone.clone())
                .strftime(format)
                .to_string()
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stamp::Format;

    #[test]
    fn the_hour_that_comes_twice_is_read_in_order() {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let mut localiser = Localiser::new(&zone);
        let times = ["01:45", "02:15", "02:45", "02:15", "02:45", "03:15"].map(|time| {
            localiser.absolute(
                Format::default()
                    .parse(format!("2026-10-25 {time}").as_bytes())
                    .unwrap()
                    .micros,
            )
        });
        assert!(
            times
                .windows(2)
                .all(|pair| pair[1] - pair[0] == 1800 * SECOND),
            "{times:?}"
        );
        assert_eq!(show(times[0], &TimeZone::UTC, "%F %R"), "2026-10-24 23:45");
    }
}
