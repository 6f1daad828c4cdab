//! Keeps other people's text from steering a terminal or flooding a line.

/// Spells out control characters and direction overrides, line breaks included.
pub fn inert(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if steers(character) {
            shown.extend(character.escape_default());
        } else {
            shown.push(character);
        }
    }
    shown
}

pub fn steers(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}')
}

/// One line of at most `limit` characters, and an ellipsis if there was more.
pub fn excerpt(text: &str, limit: usize) -> String {
    let mut words = text
        .split_whitespace()
        .flat_map(|word| [' '].into_iter().chain(word.chars()))
        .skip(1);
    let mut line: String = words.by_ref().take(limit).collect();
    if words.next().is_some() {
        line.push('…');
    }
    line
}

/// `1 failure`, `3 failures`.
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    match number.into() {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// Without the escape codes that colour a terminal.
pub fn without_colours(line: &str) -> String {
    anstream::adapter::strip_str(line).collect()
}

/// At least so many significant digits, all of the whole part, and commas between thousands.
pub fn figure(value: f64, digits: i32) -> String {
    let size = if value == 0.0 || !value.is_finite() {
        digits - 1
    } else {
        value.abs().log10().floor() as i32
    };
    let text = format!(
        "{:.*}",
        (digits - 1 - size).clamp(0, 12) as usize,
        value.abs()
    );
    let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
    let groups: Vec<&str> = whole
        .as_bytes()
        .rchunks(3)
        .rev()
        .filter_map(|group| str::from_utf8(group).ok())
        .collect();
    format!(
        "{}{}{fraction}",
        if value < 0.0 { "-" } else { "" },
        groups.join(",")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(inert("é\x1b[2J\n\u{202E}"), r"é\u{1b}[2J\n\u{202e}");
    }

    #[test]
    fn greps_colours_take_no_text_with_them() {
        assert_eq!(
            without_colours("\x1b[01;31m\x1b[KXid\x1b[m\x1b[K 48,\tname=é"),
            "Xid 48,\tname=é"
        );
    }

    #[test]
    fn an_excerpt_is_one_short_line() {
        assert_eq!(excerpt(" a\n\n b ", 3), "a b");
        assert_eq!(excerpt("ééé é", 2), "éé…");
    }
}
