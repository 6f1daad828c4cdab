//! Turns a saved file into text, whichever way its editor marked it.

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("this is not UTF-8 text, nor UTF-16 with a byte-order mark; save the file as UTF-8")]
pub struct NotText {
    pub line: usize,
}

/// Reads UTF-8 with or without a byte-order mark, and UTF-16 with one. Line ends become `\n`.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    let is_no_text =
        |character| character == '\0' || is_broken && character == char::REPLACEMENT_CHARACTER;
    if let Some(at) = text.find(is_no_text) {
        return Err(NotText {
            line: line_at(text.as_bytes(), at),
        });
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// As [`decode`], with U+FFFD for each byte that is no text.
pub fn decode_lossy(bytes: &[u8]) -> String {
    encoding_rs::UTF_8
        .decode(bytes)
        .0
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}

/// The line, counted from 1, that holds the byte at `offset`.
pub fn line_at(text: &[u8], offset: usize) -> usize {
    1 + text
        .iter()
        .take(offset)
        .filter(|&&byte| byte == b'\n')
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_marked_encoding_reads_the_same() {
        let units = || "\u{feff}é\r\nb".encode_utf16();
        let little: Vec<u8> = units().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = units().flat_map(u16::to_be_bytes).collect();
        for bytes in [
            &little,
            &big,
            "\u{feff}é\r\nb".as_bytes(),
            "é\rb".as_bytes(),
        ] {
            assert_eq!(decode(bytes).unwrap(), "é\nb");
        }
    }

    #[test]
    fn other_bytes_are_refused_with_their_line() {
        assert_eq!(decode(b"a\nb\n\xE9"), Err(NotText { line: 3 }));
        assert_eq!(decode(b"a\nb\0"), Err(NotText { line: 2 }));
        assert_eq!(decode(b"\xFF\xFEa\0\n\0b"), Err(NotText { line: 2 }));
    }
}
