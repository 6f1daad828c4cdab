//! Times as logs and spreadsheets write them.

mod spelled;
mod zone;

use crate::number::{self, Mark};

pub use zone::{Localiser, show};

pub const SECOND: i64 = 1_000_000;
pub const DAY: i64 = 86_400 * SECOND;
/// The year 2200. Nothing later is a time.
const LAST: i64 = 7_258_118_400 * SECOND;
/// A smaller number is time since some start, and not since 1970.
const FIRST_EPOCH: u64 = 300_000_000;

/// What a time is counted from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Clock {
    /// The Unix epoch.
    Absolute,
    /// The epoch, in a zone that is not named.
    Local,
    /// Midnight of some day.
    TimeOfDay,
    /// Some start.
    Elapsed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub micros: i64,
    pub clock: Clock,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StampError {
    #[error("could be {0} or {1}")]
    Ambiguous(String, String),
    #[error("has no year")]
    NoYear,
    #[error("has lost its last digits, as when a spreadsheet rounds a number")]
    Rounded,
    #[error("is not a time")]
    Unreadable,
}

/// What one time cannot say of itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Format {
    pub order: Option<DateOrder>,
    /// For syslog's dates, which have none.
    pub year: Option<i16>,
    pub small_numbers: SmallNumbers,
    /// The unit of every number, large or small. Without it, a large number's size gives its unit.
    pub unit: Option<TimeUnit>,
}

/// Each stands for how many of it make a second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeUnit {
    Seconds = 1,
    Milliseconds = 1_000,
    Microseconds = 1_000_000,
    Nanoseconds = 1_000_000_000,
}

/// What a number means that is too small to count from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SmallNumbers {
    #[default]
    Seconds,
    /// So many microseconds each.
    Ticks(f64),
    /// A spreadsheet's days since 1899-12-30.
    Days,
}

impl Format {
    /// Fills in what some cells of one column show together.
    pub fn learn<'a>(mut self, cells: impl Iterator<Item = &'a str> + Clone) -> Self {
        self.order = self
            .order
            .or_else(|| cells.clone().find_map(spelled::order_shown));
        let numbers = cells.filter_map(|cell| Some(number::parse(cell, Mark::Point).ok()??.0));
        let numbers: Vec<f64> = numbers.collect();
        let step = numbers
            .windows(2)
            .map(|pair| (pair[1] - pair[0]).abs())
            .find(|step| *step > 0.0);
        let finer_than_ticks = numbers
            .iter()
            .any(|days| (days * 1e3 - (days * 1e3).round()).abs() > 1e-4);
        if self.small_numbers == SmallNumbers::Seconds
            && numbers
                .iter()
                .all(|days| (36_526.0..73_051.0).contains(days))
            && finer_than_ticks
            && step.is_none_or(|step| step < 0.05)
        {
            self.small_numbers = SmallNumbers::Days;
        }
        self
    }

    #[inline]
    pub fn parse(&self, bytes: &[u8]) -> Result<Stamp, StampError> {
        let bytes = bytes.trim_ascii();
        let stamp = match year_first(bytes).or_else(|| epoch(bytes, self.unit)) {
            Some(stamp) => stamp,
            None => {
                self.parse_slowly(str::from_utf8(bytes).map_err(|_| StampError::Unreadable)?)?
            }
        };
        if (-LAST..LAST).contains(&stamp.micros) {
            Ok(stamp)
        } else {
            Err(StampError::Unreadable)
        }
    }

    fn parse_slowly(&self, text: &str) -> Result<Stamp, StampError> {
        let parsed = match number::parse(text, Mark::LikelyPoint) {
            Err(number::NumberError::Ambiguous) => number::parse(text, Mark::Comma),
            parsed => parsed,
        };
        let value = match parsed {
            Ok(Some((value, "" | "s"))) if value.is_finite() => value,
            _ => return spelled::parse(text, self),
        };
        let is_epoch = value >= FIRST_EPOCH as f64;
        if is_epoch
            && text
                .split_once(['e', 'E'])
                .is_some_and(|(figures, _)| figures.len() < 9)
        {
            return Err(StampError::Rounded);
        }
        if let Some(unit) = self.unit {
            let seconds = value / unit as u64 as f64;
            let clock = if seconds >= FIRST_EPOCH as f64 {
                Clock::Absolute
            } else {
                Clock::Elapsed
            };
            return Ok(Stamp {
                micros: (seconds * 1e6).round() as i64,
                clock,
            });
        }
        let (micros, clock) = match self.small_numbers {
            _ if is_epoch => (
                value * 1e6 / per_second(value as u64) as f64,
                Clock::Absolute,
            ),
            SmallNumbers::Seconds => (value * 1e6, Clock::Elapsed),
            SmallNumbers::Ticks(micros) => (value * micros, Clock::Elapsed),
            SmallNumbers::Days => (((value - 25_569.0) * 86_400e3).round() * 1e3, Clock::Local),
        };
        Ok(Stamp {
            micros: micros.round() as i64,
            clock,
        })
    }
}

/// Seconds, milliseconds, microseconds or nanoseconds, by size.
fn per_second(count: u64) -> u64 {
    match count {
        ..100_000_000_000 => 1,
        100_000_000_000..100_000_000_000_000 => 1_000,
        100_000_000_000_000..100_000_000_000_000_000 => 1_000_000,
        _ => 1_000_000_000,
    }
}

#[inline]
fn epoch(bytes: &[u8], unit: Option<TimeUnit>) -> Option<Stamp> {
    let (mut whole, mut length) = (0_u64, 0);
    if let Some(first) = bytes
        .first_chunk()
        .and_then(|eight| crate::digits::of_eight(*eight))
    {
        whole = first.into();
        length = 8;
    }
    for byte in bytes[length..]
        .iter()
        .take(19 - length)
        .take_while(|byte| byte.is_ascii_digit())
    {
        (whole, length) = (whole * 10 + u64::from(byte - b'0'), length + 1);
    }
    let (fraction, []) = fraction(&bytes[length..]) else {
        return None;
    };
    let micros = match per_second(whole) {
        _ if whole < FIRST_EPOCH => return None,
        size if unit.is_some_and(|unit| unit as u64 != size || whole / size < FIRST_EPOCH) => {
            return None;
        }
        1 => whole as i64 * SECOND + fraction,
        1_000 => whole as i64 * 1_000 + fraction / 1_000,
        1_000_000 => whole as i64,
        _ => (whole / 1_000) as i64,
    };
    Some(Stamp {
        micros,
        clock: Clock::Absolute,
    })
}

/// Microseconds of a leading `.123`, and what follows.
#[inline]
fn fraction(bytes: &[u8]) -> (i64, &[u8]) {
    const WORTH: [i64; 6] = [100_000, 10_000, 1_000, 100, 10, 1];
    let [b'.' | b',', digits @ ..] = bytes else {
        return (0, bytes);
    };
    let mut micros = 0;
    let mut length = 0;
    while let Some(digit @ b'0'..=b'9') = digits.get(length) {
        micros += i64::from(digit - b'0') * WORTH.get(length).unwrap_or(&0);
        length += 1;
    }
    (micros, &digits[length..])
}

/// RFC 3339 and nvidia-smi's spelling, which nearly every large log uses.
#[inline]
fn year_first(bytes: &[u8]) -> Option<Stamp> {
    let (head, rest) = bytes.split_first_chunk::<19>()?;
    let [
        _,
        _,
        _,
        _,
        b'-' | b'/',
        _,
        _,
        b'-' | b'/',
        _,
        _,
        b'T' | b' ',
        _,
        _,
        b':',
        _,
        _,
        b':',
        _,
        _,
    ] = head
    else {
        return None;
    };
    let two = |tens: u8, ones: u8| {
        (tens.is_ascii_digit() & ones.is_ascii_digit())
            .then(|| i64::from((tens - b'0') * 10 + (ones - b'0')))
    };
    let at = |index: usize| two(head[index], head[index + 1]);
    let (fraction, rest) = fraction(rest);
    let (offset, clock) = match *rest {
        [] => (0, Clock::Local),
        [b'Z'] => (0, Clock::Absolute),
        [sign @ (b'+' | b'-'), a, b, b':', c, d] => (
            (two(a, b)? * 3600 + two(c, d)? * 60) * if sign == b'-' { -1 } else { 1 },
            Clock::Absolute,
        ),
        _ => return None,
    };
    let seconds = midnight(at(0)? * 100 + at(2)?, at(5)?, at(8)?)?
        + since_midnight(at(11)?, at(14)?, at(17)?)?;
    Some(Stamp {
        micros: (seconds - offset) * SECOND + fraction,
        clock,
    })
}

/// Seconds since the epoch.
#[inline]
fn midnight(year: i64, month: i64, day: i64) -> Option<i64> {
    let date = jiff::civil::Date::new(
        year.try_into().ok()?,
        month.try_into().ok()?,
        day.try_into().ok()?,
    );
    Some(
        date.ok()?
            .duration_since(jiff::civil::date(1970, 1, 1))
            .as_secs(),
    )
}

#[inline]
fn since_midnight(hour: i64, minute: i64, second: i64) -> Option<i64> {
    (hour < 24 && minute < 60 && second <= 60).then(|| hour * 3600 + minute * 60 + second)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 2026-03-24T13:05:06Z.
    const MOMENT: i64 = 1_774_357_506 * SECOND;

    fn read(text: &str) -> Result<(i64, Clock), StampError> {
        Format::default()
            .parse(text.as_bytes())
            .map(|stamp| (stamp.micros, stamp.clock))
    }

    #[test]
    fn one_moment_reads_the_same_in_every_spelling() {
        for text in [
            "2026-03-24T13:05:06.25Z",
            "2026-03-24t13:05:06,250z",
            "2026-03-24 14:05:06.250+01:00",
            "2026-03-24 07:35:06.25 -0530",
            "24/Mar/2026:13:05:06.25 +0000",
            "Tue Mar 24 13:05:06.25 UTC 2026",
            "1774357506.25",
            "1774357506,25",
            "1,774,357,506.25",
            "1774357506250",
            "1774357506250000",
            "1774357506250000000",
            "1.77435750625e9",
        ] {
            assert_eq!(
                read(text),
                Ok((MOMENT + 250_000, Clock::Absolute)),
                "{text}"
            );
        }
        for text in [
            "2026/03/24 13:05:06",
            "20260324 13:05:06",
            "2026/03/24 - 13:05:06",
            "24.03.2026 13:05:06",
            "3/24/26 1:05:06 PM",
            "24-Mar-26 13:05:06",
            "March 24, 2026, 1:05:06\u{202f}pm",
        ] {
            assert_eq!(read(text), Ok((MOMENT, Clock::Local)), "{text}");
        }
        assert_eq!(read("00:01:02"), Ok((62 * SECOND, Clock::TimeOfDay)));
        assert_eq!(read("62.5"), Ok((62_500_000, Clock::Elapsed)));
    }

    #[test]
    fn the_order_of_a_date_comes_from_its_column_or_is_asked_for() {
        let unclear = "03/04/2026 00:00";
        assert_eq!(
            read(unclear),
            Err(StampError::Ambiguous("3 April".into(), "4 March".into()))
        );
        let format = Format::default().learn([unclear, "13/04/2026 00:00"].into_iter());
        assert_eq!(
            format.parse(unclear.as_bytes()).unwrap().micros,
            read("2026-04-03").unwrap().0
        );
        assert_eq!(
            format.parse(b"04/13/2026 00:00"),
            Err(StampError::Unreadable)
        );
    }

    #[test]
    fn a_spreadsheets_days_are_told_from_seconds() {
        let first = |cells: [&str; 2]| {
            Format::default()
                .learn(cells.into_iter())
                .parse(cells[0].as_bytes())
        };
        assert_eq!(
            first(["46105.545208333", "46105.545219907"]),
            Ok(Stamp {
                micros: MOMENT,
                clock: Clock::Local
            })
        );
        assert_eq!(
            first(["46105.5452", "46106.5453"]).unwrap().clock,
            Clock::Elapsed
        );
    }

    #[test]
    fn what_is_no_time_is_refused() {
        for text in [
            "",
            "GPU 0",
            "2026-02-30 00:00:00",
            "2026-01-01T25:00:00Z",
            "9999-01-01",
            "1.0000000001e300",
            "535.161.07",
        ] {
            assert_eq!(read(text), Err(StampError::Unreadable), "{text}");
        }
        assert_eq!(read("1.77436E+09"), Err(StampError::Rounded));
        assert_eq!(read("Mar 24 13:05:06"), Err(StampError::NoYear));
    }
}
