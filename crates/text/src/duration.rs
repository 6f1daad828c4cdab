//! Durations as users write them: `200ms`, `90s`, `10m`, `1h30m`.

use std::time::Duration;

use jiff::{Span, SpanRelativeTo};

/// Longer than any setting needs, and short enough that adding or doubling never overflows.
pub const LONGEST: Duration = Duration::from_secs(366 * 24 * 3600);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} has no unit; write it like {0}s or {0}m")]
    NoUnit(String),
    #[error(
        "{0:?} has a comma, which could be a decimal or a thousands mark; write it like 1.5s or 1500ms"
    )]
    Comma(String),
    #[error("{0:?} could be minutes or months; write minutes with a small m")]
    CapitalM(String),
    #[error("{0:?} is negative")]
    Negative(String),
    #[error("{0:?} is longer than a year")]
    TooLong(String),
    #[error("{0:?} is not a duration; write it like 200ms, 90s, 10m or 2h")]
    Unreadable(String),
}

pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let text = text.trim();
    let owned = || text.to_owned();
    if text == "0" {
        return Ok(Duration::ZERO);
    }
    if text.parse::<u64>().is_ok() {
        return Err(DurationError::NoUnit(owned()));
    }
    if text.contains(',') {
        return Err(DurationError::Comma(owned()));
    }
    if text
        .split(|c: char| !c.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err(DurationError::CapitalM(owned()));
    }
    let signed = text
        .to_lowercase()
        .parse::<Span>()
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .map_err(|_| DurationError::Unreadable(owned()))?;
    let duration = Duration::try_from(signed).map_err(|_| DurationError::Negative(owned()))?;
    if duration > LONGEST {
        return Err(DurationError::TooLong(owned()));
    }
    Ok(duration)
}

/// Rounds to what a reader cares about: the two largest units.
pub fn show(duration: Duration) -> String {
    let millis = duration.as_millis();
    if (1..1000).contains(&millis) {
        return format!("{millis}ms");
    }
    if millis < 10_000 {
        return format!("{}s", ((millis + 50) / 100) as f64 / 10.0);
    }
    let pair = |count: u128, per: u128, large: &str, small: &str| match count % per {
        0 => format!("{}{large}", count / per),
        rest => format!("{}{large}{rest}{small}", count / per),
    };
    let seconds = (millis + 500) / 1000;
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => pair(seconds, 60, "m", "s"),
        3600..172_800 => pair((seconds + 30) / 60, 60, "h", "m"),
        _ => pair((seconds + 1800) / 3600, 24, "d", "h"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_write() {
        for (text, millis) in [
            ("200ms", 200),
            ("90s", 90_000),
            ("10m", 600_000),
            ("2H", 7_200_000),
            ("1.5s", 1500),
            ("1h30m", 5_400_000),
            (" 10 min ", 600_000),
            ("1d", 86_400_000),
            ("0", 0),
            ("0s", 0),
        ] {
            assert_eq!(parse(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn refuses_what_it_would_have_to_guess() {
        use DurationError::*;
        assert!(matches!(parse("60"), Err(NoUnit(_))));
        assert!(matches!(parse("1,500s"), Err(Comma(_))));
        assert!(matches!(parse("10M"), Err(CapitalM(_))));
        assert!(matches!(parse("-5m"), Err(Negative(_))));
        assert!(matches!(parse("400d"), Err(TooLong(_))));
        for text in ["", "forever", "inf", "1y", "1e9s", "99999999999999999999h"] {
            assert!(matches!(parse(text), Err(Unreadable(_))), "{text}");
        }
    }

    #[test]
    fn what_is_shown_reads_back() {
        for text in [
            "0s", "650ms", "1.5s", "59s", "1m", "13m20s", "1h", "24h", "1h5m", "21d",
        ] {
            assert_eq!(show(parse(text).unwrap()), text);
        }
        assert_eq!(show(Duration::from_millis(3_599_900)), "1h");
    }
}
