//! Which column holds the times.

use wattchdog_text::stamp::{self, Clock, SmallNumbers, StampError, TimeUnit};

use super::{Columns, Time};
use crate::Fault;
use crate::read::vocabulary::Words;
use crate::read::{Meaning, Options};

const SECONDS: &[&str] = &["s", "sec", "secs", "second", "seconds"];
const UNITS: [(&[&str], TimeUnit); 3] = [
    (
        &["ms", "msec", "millis", "milliseconds"],
        TimeUnit::Milliseconds,
    ),
    (
        &["us", "µs", "usec", "micros", "microseconds"],
        TimeUnit::Microseconds,
    ),
    (
        &["ns", "nsec", "nanos", "nanoseconds"],
        TimeUnit::Nanoseconds,
    ),
];
/// From 2015 to 2040, in Unix seconds.
const RECENT_YEARS: std::ops::Range<i64> = 1_420_070_400..2_208_988_800;
/// In microseconds.
const LONG_TICKS: [(&[&str], f64); 2] = [
    (&["min", "minutes"], 6e7),
    (&["h", "hr", "hour", "hours"], 3.6e9),
];

impl Columns<'_> {
    fn clock(&self, at: usize, format: stamp::Format) -> Option<Clock> {
        let clock = |cell: &str| match format.parse(cell.as_bytes()) {
            Ok(stamp) => Some(stamp.clock),
            Err(StampError::Unreadable) => None,
            Err(_) => Some(Clock::Local),
        };
        let mut clocks = [
            Clock::Absolute,
            Clock::Local,
            Clock::TimeOfDay,
            Clock::Elapsed,
        ]
        .into_iter();
        clocks.find(|wanted| self.mostly(at, |cell| clock(cell) == Some(*wanted)))
    }

    /// The size of such a number gives its unit, whatever a header or a flag for another file says.
    fn has_unix_times(&self, at: usize) -> bool {
        let is_recent = |cell: &str| {
            let stamp = stamp::Format::default().parse(cell.as_bytes());
            stamp.is_ok_and(|stamp| RECENT_YEARS.contains(&(stamp.micros / stamp::SECOND)))
        };
        self.cells(at).next().is_some_and(is_recent) && self.mostly(at, is_recent)
    }

    pub(super) fn time(&self, options: &Options) -> Result<Option<Time>, Fault> {
        let column = |at: usize| {
            let words = Words::of(&self.names[at]);
            let named_unit = UNITS
                .iter()
                .find(|(names, _)| words.has(names))
                .map(|unit| unit.1);
            let tick = LONG_TICKS.iter().find(|(names, _)| words.has(names));
            let small_numbers =
                tick.map_or(SmallNumbers::Seconds, |tick| SmallNumbers::Ticks(tick.1));
            let states_seconds = words.has(SECONDS) || tick.is_some();
            let unit = named_unit.or(options.time_unit.filter(|_| !states_seconds));
            let unit = unit.filter(|_| !self.has_unix_times(at));
            let format = stamp::Format {
                order: options.date_order,
                year: None,
                small_numbers,
                unit,
            };
            let format = format.learn(
                self.sample
                    .iter()
                    .filter_map(|row| row.get(at))
                    .map(String::as_str),
            );
            let is_stated = unit.is_some()
                || format.small_numbers != SmallNumbers::Seconds
                || words.has(SECONDS);
            let is_bare = !is_stated && self.is_numeric(at);
            Some(Time {
                at,
                date_at: None,
                format,
                clock: self.clock(at, format)?,
                is_bare,
            })
        };
        let all = || 0..self.names.len();
        let is_named = |at: &usize| {
            let words = Words::of(&self.names[*at]);
            words.has(&[
                "timestamp",
                "time",
                "datetime",
                "date",
                "ts",
                "epoch",
                "unix",
                "elapsed",
                "zeit",
            ]) || matches!(
                &*words.joined(),
                "t" | "t s" | "t ms" | "seconds" | "sec" | "secs"
            )
        };
        let is_dated = |time: &Time| time.clock <= Clock::Local;
        let is_spelled = |time: &Time| !self.is_numeric(time.at) || time.at == 0 && !self.strict;
        let found = match &options.time_column {
            Some(wanted) => self.find(wanted)?.map(|at| (at, column(at))),
            None => (all().filter(is_named).filter_map(column).find(is_dated))
                .or_else(|| {
                    all()
                        .filter(|at| Meaning::of(&self.names[*at]).is_none())
                        .filter_map(column)
                        .find(|time| time.clock != Clock::Elapsed && is_spelled(time))
                })
                .or_else(|| all().filter(is_named).find_map(column))
                .map(|time| (time.at, Some(time)))
                .or_else(|| {
                    Some((
                        all().find(|at| {
                            matches!(&*Words::of(&self.names[*at]).joined(), "timestamp" | "time")
                        })?,
                        None,
                    ))
                }),
        };
        // A time column that cannot be read is kept, so that the first row says why.
        let unread = |at| Time {
            at,
            date_at: None,
            format: stamp::Format::default(),
            clock: Clock::Absolute,
            is_bare: false,
        };
        Ok(found.map(|(at, time)| {
            let time = time.unwrap_or_else(|| unread(at));
            let date_alone = is_dated(&time)
                && self
                    .cells(at)
                    .all(|cell| !cell.contains(':') && cell.len() <= 11)
                && (time.clock == Clock::Local && !self.is_numeric(at));
            let compact_date =
                time.clock == Clock::Elapsed && self.mostly(at, |cell| cell.len() == 8);
            let hours = |at| column(at).filter(|time| time.clock == Clock::TimeOfDay);
            let dated = |date_at, at| Time {
                at,
                date_at: Some(date_at),
                clock: Clock::Local,
                ..time
            };
            match all().find_map(hours) {
                Some(hours) if date_alone || compact_date => dated(at, hours.at),
                Some(_) if time.clock == Clock::TimeOfDay => {
                    let date = all().find(|&at| Words::of(&self.names[at]).joined() == "date");
                    date.filter(|date| *date != at)
                        .map_or(Time { ..time }, |date| dated(date, at))
                }
                _ => time,
            }
        }))
    }
}
