//! Numbers as tools and spreadsheets write them: `33.09 W`, `1.234,5`, `[N/A]`.

/// Which character is the decimal mark. It only matters for a number like `1,234` or `1.234`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Point,
    Comma,
    /// Nothing says, but points are usual here: `1.234` is read, and `1,234` is refused.
    LikelyPoint,
    /// Nothing says, and both are refused.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    #[error("could have a decimal mark or a thousands mark")]
    Ambiguous,
    #[error("is not a number")]
    Unreadable,
}

pub(crate) const POWERS: [f64; 16] = [
    1., 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
];

/// The usual case, quickly: up to 15 digits and one mark. `None` only means that [`parse`] must look.
#[inline]
pub fn plain(bytes: &[u8], mark: Mark) -> Option<f64> {
    if bytes.len() > 15 {
        return None;
    }
    let (mut digits, mut point) = (0_i64, None);
    for (at, &byte) in bytes.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => digits = digits * 10 + i64::from(digit),
            _ if point.is_none() && byte == if mark == Mark::Comma { b',' } else { b'.' } => {
                point = Some(at)
            }
            _ => return None,
        }
    }
    match point.map(|at| bytes.len() - 1 - at) {
        None => (!bytes.is_empty()).then_some(digits as f64),
        Some(0) => None,
        Some(3) if mark == Mark::Unknown => None,
        Some(places) => Some(digits as f64 / POWERS[places]),
    }
}

/// Whether a cell says that it has no value.
pub fn is_missing(text: &str) -> bool {
    const WORDS: &[&str] = &[
        "",
        "-",
        "--",
        "–",
        "—",
        "?",
        "n/a",
        "na",
        "n.a.",
        "nan",
        "null",
        "nil",
        "none",
        "undefined",
        "unknown",
        "no data",
        "not supported",
        "unknown error",
        "err!",
        "\\n",
    ];
    let text = text.trim();
    let bracketed = text.starts_with('[')
        && text.ends_with(']')
        && !text.contains(|c: char| c.is_ascii_digit());
    let spreadsheet_error = text.starts_with('#') && (text.ends_with(['!', '?']) || text == "#N/A");
    // rocm-smi's `N/A (Secondary die)`.
    let explained = text.ends_with(')')
        && text
            .get(..5)
            .is_some_and(|start| start.eq_ignore_ascii_case("n/a ("));
    bracketed
        || spreadsheet_error
        || explained
        || WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// A number and whatever unit follows it, or `None` for a cell that says it has no value.
pub fn parse(text: &str, mark: Mark) -> Result<Option<(f64, &str)>, NumberError> {
    if is_missing(text) {
        return Ok(None);
    }
    let text = text.trim();
    let (sign, text) = match text.strip_prefix(['-', '−']) {
        Some(rest) => (-1.0, rest),
        None => (1.0, text.strip_prefix('+').unwrap_or(text)),
    };
    if ["inf", "infinity", "∞"]
        .iter()
        .any(|word| text.eq_ignore_ascii_case(word))
    {
        return Ok(Some((sign * f64::INFINITY, "")));
    }
    let (figures, exponent, unit) = split(text);
    let decimal = match (own_mark(figures), mark) {
        (Some(Mark::Comma), _) | (None, Mark::Comma) => ',',
        (Some(_), _) | (None, Mark::Point) => '.',
        (None, Mark::LikelyPoint) if !figures.contains(',') => '.',
        (None, _) if figures.contains(['.', ',']) => return Err(NumberError::Ambiguous),
        (None, _) => '.',
    };
    let (whole, fraction) = figures.split_once(decimal).unwrap_or((figures, ""));
    let groups: Vec<&str> = whole.split(|c: char| !c.is_ascii_digit()).collect();
    let grouped =
        (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    if groups.len() > 1 && !grouped || unit.contains(|c: char| c.is_ascii_digit()) {
        return Err(NumberError::Unreadable);
    }
    let value: f64 = format!("{}.{fraction}{exponent}", groups.concat())
        .parse()
        .map_err(|_| NumberError::Unreadable)?;
    Ok(Some((sign * value, unit)))
}

/// The mark that these cells agree on, if any of them shows one.
pub fn mark_of<'a>(cells: impl IntoIterator<Item = &'a str>) -> Option<Mark> {
    let mut marks = cells.into_iter().filter_map(|cell| {
        parse(cell, Mark::Point).ok()??;
        let figures = split(cell.trim().trim_start_matches(['-', '+', '−'])).0;
        // An IPv4 address can look like thousands.
        own_mark(figures).filter(|_| figures.matches('.').count() != 3)
    });
    let first = marks.next()?;
    marks.all(|mark| mark == first).then_some(first)
}

/// Figures, exponent and unit.
fn split(text: &str) -> (&str, &str, &str) {
    let is_figure = |c: char| {
        c.is_ascii_digit() || matches!(c, '.' | ',' | '\'' | '’' | ' ' | '\u{a0}' | '\u{202f}')
    };
    let (figures, rest) = text.split_at(text.find(|c| !is_figure(c)).unwrap_or(text.len()));
    let exponent = rest.strip_prefix(['e', 'E']).map_or(0, |power| {
        let digits = power.strip_prefix(['+', '-']).unwrap_or(power);
        match digits.bytes().take_while(u8::is_ascii_digit).count() {
            0 => 0,
            count => rest.len() - digits.len() + count,
        }
    });
    (
        figures.trim_end(),
        &rest[..exponent],
        rest[exponent..].trim(),
    )
}

/// The decimal mark, where the figures alone show it.
fn own_mark(figures: &str) -> Option<Mark> {
    let at = figures.rfind(['.', ','])?;
    let (before, after) = (&figures[..at], &figures[at + 1..]);
    let (this, other) = if figures[at..].starts_with('.') {
        (Mark::Point, Mark::Comma)
    } else {
        (Mark::Comma, Mark::Point)
    };
    if before.contains(&figures[at..=at]) {
        return Some(other);
    }
    let could_be_thousands =
        after.len() == 3 && (1..=3).contains(&before.len()) && !before.starts_with('0');
    (!could_be_thousands).then_some(this)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_that_shows_its_own_mark_needs_no_help() {
        for (text, value, unit) in [
            ("33.09 W", 33.09, "W"),
            ("33,09W", 33.09, "W"),
            ("1.234,5", 1234.5, ""),
            ("1,234.5 kW", 1234.5, "kW"),
            ("1\u{a0}234,5", 1234.5, ""),
            ("1'234'567", 1_234_567.0, ""),
            ("1.234.567", 1_234_567.0, ""),
            ("0,125", 0.125, ""),
            ("−2", -2.0, ""),
            ("3.7E+12", 3.7e12, ""),
            (" 7 % ", 7.0, "%"),
        ] {
            assert_eq!(
                parse(text, Mark::Unknown),
                Ok(Some((value, unit))),
                "{text}"
            );
        }
    }

    #[test]
    fn three_digits_after_one_mark_are_not_guessed_at() {
        let value = |text, mark| parse(text, mark).map(|number| number.unwrap().0);
        assert_eq!(value("1,234", Mark::Point), Ok(1234.0));
        assert_eq!(value("1,234", Mark::Comma), Ok(1.234));
        assert_eq!(value("1.234", Mark::Comma), Ok(1234.0));
        assert_eq!(value("1.234", Mark::LikelyPoint), Ok(1.234));
        assert_eq!(
            value("1,234", Mark::LikelyPoint),
            Err(NumberError::Ambiguous)
        );
        assert_eq!(value("1.234", Mark::Unknown), Err(NumberError::Ambiguous));
        assert_eq!(mark_of(["1,234", "GPU 0", "7,5"]), Some(Mark::Comma));
        assert_eq!(mark_of(["1,234", "192.168.100.101"]), None);
    }

    #[test]
    fn missing_is_not_zero_and_text_is_not_missing() {
        for text in ["", " [N/A]", "[Not Supported]", "NaN", "-", "#DIV/0!"] {
            assert_eq!(parse(text, Mark::Point), Ok(None), "{text}");
        }
        for text in [
            "hot",
            "1.2.3",
            "12 34",
            "2026-01-01",
            "12:30",
            ".",
            "1x2",
            "[0, 1]",
        ] {
            assert_eq!(
                parse(text, Mark::Point),
                Err(NumberError::Unreadable),
                "{text}"
            );
        }
    }

    #[test]
    fn the_quick_path_agrees_with_the_full_one() {
        for mark in [Mark::Point, Mark::Comma, Mark::LikelyPoint, Mark::Unknown] {
            for text in [
                "0",
                "20.51",
                "20,51",
                "1.234",
                "1,234",
                ".5",
                "5.",
                "",
                "123456789.12345",
                "1.2.3",
            ] {
                if let Some(quick) = plain(text.as_bytes(), mark) {
                    assert_eq!(parse(text, mark), Ok(Some((quick, ""))), "{text} {mark:?}");
                }
            }
        }
        assert_eq!(plain(b"20.51", Mark::Point), Some(20.51));
    }
}
