//! Where an axis begins and ends, and its round ticks.

use std::ops::Range;

use jiff::tz::TimeZone;
use wattchdog_energy::units::Seconds;
use wattchdog_text::display::figure;
use wattchdog_text::stamp;

pub struct Axis {
    pub range: Range<f64>,
    pub ticks: Vec<(f64, String)>,
    scale: Scale,
}

/// How a value between the ticks is written.
enum Scale {
    /// With the text before it and after it.
    Number(String, String),
    Elapsed,
    /// From this time in microseconds.
    Clock(i64, TimeZone),
}

const DAY: f64 = 86_400.0;
const CLOCK_STEPS: [f64; 15] = [
    15.,
    30.,
    60.,
    120.,
    300.,
    600.,
    900.,
    1800.,
    3600.,
    7200.,
    10800.,
    21600.,
    43200.,
    DAY,
    2. * DAY,
];

fn round_step(least: f64) -> f64 {
    let size = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|first| first * size)
        .into_iter()
        .find(|step| *step >= least)
        .unwrap_or(10.0 * size)
}

fn clock_step(least: f64) -> f64 {
    let usual = CLOCK_STEPS.into_iter().find(|step| *step >= least);
    if least <= 10.0 {
        round_step(least)
    } else {
        usual.unwrap_or_else(|| round_step(least / DAY) * DAY)
    }
}

fn ticks(first: f64, step: f64, last: f64, label: impl Fn(f64) -> String) -> Vec<(f64, String)> {
    let places = (0..12).map(|count| first + f64::from(count) * step);
    places
        .take_while(|place| *place <= last + step * 1e-6)
        .map(|place| (place, label(place)))
        .collect()
}

/// `0.25`, `1,500`: as many digits as a round number has.
fn plain(value: f64) -> String {
    let text = figure(value, 3);
    if text.contains('.') {
        text.trim_end_matches('0').trim_end_matches('.').into()
    } else {
        text
    }
}

impl Axis {
    /// From 0 to a round number at or above `highest`. `label` is given each number as text.
    pub fn up_to(highest: f64, label: impl Fn(String) -> String) -> Self {
        let highest = if highest > 0.0 && highest.is_finite() {
            highest
        } else {
            1.0
        };
        let step = round_step(highest / 6.0);
        let end = (highest / step - 1e-9).ceil() * step;
        let pattern = label("\0".into());
        let (before, after) = pattern.split_once('\0').unwrap_or_default();
        Self {
            range: 0.0..end,
            ticks: ticks(0.0, step, end, |value| label(plain(value))),
            scale: Scale::Number(before.into(), after.into()),
        }
    }

    pub fn watts(highest: f64) -> Self {
        Self::up_to(highest, |number| format!("{number} W"))
    }

    pub fn elapsed(length: Seconds) -> Self {
        let step = clock_step(length.0.max(1e-3) / 6.0);
        let units = [(DAY, "d"), (3600.0, "h"), (60.0, "min")];
        let (size, unit) = units
            .into_iter()
            .find(|unit| step >= unit.0)
            .unwrap_or((1.0, "s"));
        let label = |place: f64| format!("{} {unit}", plain(place / size));
        Self {
            range: 0.0..length.0,
            ticks: ticks(0.0, step, length.0, label),
            scale: Scale::Elapsed,
        }
    }

    /// In seconds from the start of a span of microseconds, labelled by the clock.
    pub fn clock(span: &Range<i64>, zone: &TimeZone) -> Self {
        let length = Seconds::of_micros(span.end - span.start).0;
        let step = clock_step((length / 6.0).max(1.0));
        let start = jiff::Timestamp::from_microsecond(span.start).unwrap_or_default();
        let local = Seconds::of_micros(span.start).0 + f64::from(zone.to_offset(start).seconds());
        let label = |place: f64| {
            let time = span.start + (place * 1e6) as i64 + 1000;
            let is_midnight = stamp::show(time, zone, "%T") == "00:00:00";
            let format = match step {
                _ if is_midnight || step >= DAY => "%-d %b",
                ..60.0 => "%T",
                _ => "%R",
            };
            stamp::show(time, zone, format)
        };
        let mut ticks = ticks((-local).rem_euclid(step), step, length, label);
        // An axis that crosses no midnight has its date on its first tick.
        if ticks.iter().all(|(_, label)| label.contains(':'))
            && let Some((place, label)) = ticks.first_mut()
        {
            let date = stamp::show(span.start + (*place * 1e6) as i64, zone, "%-d %b");
            *label = format!("{date} {label}");
        }
        Self {
            range: 0.0..length,
            ticks,
            scale: Scale::Clock(span.start, zone.clone()),
        }
    }

    pub fn in_words(&self, value: f64) -> String {
        match &self.scale {
            Scale::Number(before, after) => format!("{before}{}{after}", plain(value)),
            Scale::Elapsed => Seconds(value).to_string(),
            Scale::Clock(start, zone) => {
                stamp::show(start + (value * 1e6) as i64, zone, "%-d %b %T")
            }
        }
    }

    /// How far along a value lies, from 0 to 1.
    pub fn share(&self, value: f64) -> f64 {
        (value - self.range.start) / (self.range.end - self.range.start).max(f64::MIN_POSITIVE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        Vec::from_iter(axis.ticks.into_iter().map(|tick| tick.1)).join("|")
    }

    #[test]
    fn ticks_fall_on_round_numbers_and_round_times() {
        assert_eq!(
            labels(Axis::watts(1012.0)),
            "0 W|200 W|400 W|600 W|800 W|1,000 W|1,200 W"
        );
        assert_eq!(
            labels(Axis::elapsed(Seconds(60.78))),
            "0 s|15 s|30 s|45 s|60 s"
        );
        let evening = 1_772_409_600_000_000 - 7_000_000_000;
        let span = evening..evening + 4 * 3_600_000_000;
        assert_eq!(
            labels(Axis::clock(&span, &TimeZone::UTC)),
            "23:00|2 Mar|01:00|02:00"
        );
        let before_midnight = Axis::clock(&(evening..evening + 3_000_000_000), &TimeZone::UTC);
        assert_eq!(before_midnight.in_words(60.0), "1 Mar 22:04:20");
        assert!(labels(before_midnight).starts_with("1 Mar 22:10|22:20"));
        assert_eq!(Axis::watts(1012.0).in_words(12.5), "12.5 W");
    }
}
