//! Dates and times in any order, with or without the names of months.

use super::{
    Clock, DateOrder, Format, SECOND, Stamp, StampError, fraction, midnight, since_midnight,
};

const MONTHS: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
const WEEKDAYS: [&str; 7] = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
];
const LONGEST: usize = 64;

pub fn parse(text: &str, format: &Format) -> Result<Stamp, StampError> {
    let (date, time) = split(text).ok_or(StampError::Unreadable)?;
    if date.is_empty() && text.contains(':') {
        return Ok(Stamp {
            micros: time.micros,
            clock: Clock::TimeOfDay,
        });
    }
    let date = Date::read(date).ok_or(StampError::Unreadable)?;
    let (year, month, day) = date.resolve(format, time.year)?;
    let start =
        midnight(year, month, day).ok_or(StampError::Unreadable)? - time.offset.unwrap_or(0);
    let clock = if time.offset.is_some() {
        Clock::Absolute
    } else {
        Clock::Local
    };
    Ok(Stamp {
        micros: start * SECOND + time.micros,
        clock,
    })
}

/// The order that this date alone proves.
pub fn order_shown(text: &str) -> Option<DateOrder> {
    let date = Date::read(split(text)?.0)?;
    match date.numbers[..] {
        [(13..=31, 2), (1..=12, _), _] => Some(DateOrder::DayFirst),
        [(1..=12, 1..=2), (13..=31, _), _] => Some(DateOrder::MonthFirst),
        _ => None,
    }
}

#[derive(Default)]
struct Time {
    micros: i64,
    /// Seconds east of UTC.
    offset: Option<i64>,
    /// `date` puts it last.
    year: Option<i64>,
}

fn split(text: &str) -> Option<(&str, Time)> {
    let text = Some(text.trim()).filter(|text| text.len() <= LONGEST)?;
    // The hour is the first one or two digits before a colon; nginx has a colon after its year too.
    let hour = text.match_indices(':').find_map(|(at, _)| {
        let digits = text[..at]
            .bytes()
            .rev()
            .take_while(u8::is_ascii_digit)
            .count();
        (1..=2).contains(&digits).then_some(at - digits)
    });
    match hour {
        Some(at) => Some((text[..at].trim(), time(&text[at..])?)),
        None => Some((text, Time::default())),
    }
}

fn digits(text: &str) -> Option<(i64, usize, &str)> {
    let length = text.bytes().take_while(u8::is_ascii_digit).count();
    Some((
        text[..length].parse().ok().filter(|_| length <= 8)?,
        length,
        &text[length..],
    ))
}

fn time(text: &str) -> Option<Time> {
    let (mut hour, _, rest) = digits(text)?;
    let (minute, 2, rest) = digits(rest.strip_prefix(':')?)? else {
        return None;
    };
    let (second, _, rest) = rest.strip_prefix(':').map_or(Some((0, 0, rest)), digits)?;
    let (micros, after) = fraction(rest.as_bytes());
    let mut time = Time::default();
    for word in rest[rest.len() - after.len()..].split_whitespace() {
        let word = word.to_ascii_lowercase();
        let zone = ["utc", "gmt", "z"]
            .iter()
            .find_map(|name| word.strip_prefix(name));
        match zone.unwrap_or(&word) {
            "" => time.offset = time.offset.or(Some(0)),
            "am" | "pm" if (1..=12).contains(&hour) => {
                hour = hour % 12 + if word == "pm" { 12 } else { 0 }
            }
            signed if signed.starts_with(['+', '-']) => time.offset = Some(offset(signed)?),
            year if year.len() == 4 && year.starts_with(['1', '2']) => {
                time.year = Some(year.parse().ok()?)
            }
            // CST and its like name several zones each, so they name none.
            name if name.len() <= 4
                && name.ends_with('t')
                && name.bytes().all(|b| b.is_ascii_alphabetic()) => {}
            _ => return None,
        }
    }
    Some(Time {
        micros: since_midnight(hour, minute, second)? * SECOND + micros,
        ..time
    })
}

fn offset(text: &str) -> Option<i64> {
    let (hours, minutes) = match digits(&text[1..])? {
        (both, 4, "") => (both / 100, both % 100),
        (hours, 1..=2, "") => (hours, 0),
        (hours, 1..=2, rest) => (hours, rest.strip_prefix(':')?.parse::<u8>().ok()?.into()),
        _ => return None,
    };
    Some(since_midnight(hours, minutes, 0)? * if text.starts_with('-') { -1 } else { 1 })
}

struct Date {
    /// Each with its count of digits.
    numbers: Vec<(i64, usize)>,
    month: Option<i64>,
    dotted: bool,
}

impl Date {
    fn read(text: &str) -> Option<Self> {
        let mut date = Self {
            numbers: Vec::new(),
            month: None,
            dotted: text.contains('.'),
        };
        let text = text.trim_end_matches(['T', 't', '_']);
        let is_gap = |c: char| c.is_whitespace() || matches!(c, '-' | '/' | '.' | ',' | ':');
        for part in text.split(is_gap).filter(|part| !part.is_empty()) {
            let begins = |name: &&str| {
                part.len() >= 2
                    && name
                        .get(..part.len())
                        .is_some_and(|start| start.eq_ignore_ascii_case(part))
            };
            if let Some((number, length, "")) = digits(part) {
                date.numbers.push((number, length));
            } else if let Some(month) = MONTHS.iter().position(begins) {
                date.month = Some(month as i64 + 1);
            } else if !WEEKDAYS.iter().any(begins) {
                return None;
            }
        }
        Some(date)
    }

    fn resolve(
        &self,
        format: &Format,
        late_year: Option<i64>,
    ) -> Result<(i64, i64, i64), StampError> {
        let full = |year| if year < 100 { year + 2000 } else { year };
        Ok(match (self.month, &self.numbers[..]) {
            (None, &[(all, 8)]) => (all / 10_000, all / 100 % 100, all % 100),
            (None, &[(year, 4), (month, _), (day, _)]) => (year, month, day),
            (None, &[(first, 1..=2), (second, 1..=2), (year, 2 | 4)]) => match format.order {
                Some(DateOrder::DayFirst) => (full(year), second, first),
                Some(DateOrder::MonthFirst) => (full(year), first, second),
                None if second > 12 => (full(year), first, second),
                None if first > 12 || first == second || self.dotted => (full(year), second, first),
                None if first == 0 || second == 0 => return Err(StampError::Unreadable),
                None => {
                    let name = |day, month: i64| format!("{day} {}", MONTHS[month as usize - 1]);
                    return Err(StampError::Ambiguous(
                        name(first, second),
                        name(second, first),
                    ));
                }
            },
            (Some(month), &[(year, 4), (day, _)] | &[(day, 1..=2), (year, 2 | 4)]) => {
                (full(year), month, day)
            }
            (Some(month), &[(day, 1..=2)]) => (
                late_year
                    .or(format.year.map(i64::from))
                    .ok_or(StampError::NoYear)?,
                month,
                day,
            ),
            _ => return Err(StampError::Unreadable),
        })
    }
}
