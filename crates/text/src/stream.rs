//! A file of any size as blocks of whole lines, whatever its encoding, and whether it is gzipped or has old line ends.

use std::borrow::Cow;
use std::io::{self, Cursor, Read};

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use memchr::{memchr, memchr_iter, memrchr};

const BLOCK: usize = 512 << 10;
pub const LINE_LIMIT: usize = 8 << 20;

type Source<'a> = Box<dyn Read + Send + 'a>;

pub struct Stream<'a> {
    source: Source<'a>,
    /// Read, and not yet handed out.
    held: Vec<u8>,
    ended: bool,
}

impl<'a> Stream<'a> {
    pub fn open(source: impl Read + Send + 'a) -> io::Result<Self> {
        let (mut magic, mut source) = peek(Box::new(source))?;
        if magic.starts_with(&[0x1F, 0x8B]) {
            (magic, source) = peek(Box::new(MultiGzDecoder::new(source)))?;
        }
        match magic[..] {
            [b'P', b'K', 3, 4] | [0xD0, 0xCF, 0x11, 0xE0] => {
                return Err(io::Error::other(
                    "this is a workbook or a zip file; save it as CSV",
                ));
            }
            [0x28, 0xB5, 0x2F, 0xFD] | [0xFD, b'7', b'z', b'X'] | [b'B', b'Z', b'h', _] => {
                return Err(io::Error::other(
                    "only gzip is supported; unpack this file, and pipe it in",
                ));
            }
            _ => {}
        }
        let mut stream = Self::decoding(source, None)?;
        let encoding = guess_encoding(&stream.held);
        if encoding != UTF_8 {
            let whole = Cursor::new(stream.held).chain(stream.source);
            stream = Self::decoding(Box::new(whole), Some(encoding))?;
        }
        if memchr(0, &stream.held[..stream.held.len().min(16)]).is_some() {
            return Err(io::Error::other(
                "this is not UTF-8 text, nor UTF-16 with a byte-order mark; save the file as UTF-8",
            ));
        }
        Ok(stream)
    }

    /// Reads the first block. Without an `encoding`, a byte-order mark says which it is, or else it is UTF-8.
    fn decoding(source: Source<'a>, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let mut decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(source);
        let mut held = Vec::new();
        let ended = (&mut decoded).take(BLOCK as u64).read_to_end(&mut held)? < BLOCK;
        Ok(Self {
            source: Box::new(decoded),
            held,
            ended,
        })
    }

    /// The start of the file, in whole lines where it has any, for telling what it is.
    pub fn head(&self) -> String {
        let whole = memchr::memrchr2(b'\n', b'\r', &self.held).filter(|_| !self.ended);
        let mut head = self.held[..whole.map_or(self.held.len(), |at| at + 1)].to_vec();
        mend_line_ends(&mut head);
        head.split_inclusive(|byte| *byte == b'\n')
            .map(text)
            .collect()
    }

    /// Fills `block` with the next lines, and says whether there were any. With `quoted`, a line end
    /// inside quotes does not end a block.
    pub fn next_block(&mut self, block: &mut Vec<u8>, quoted: bool) -> io::Result<bool> {
        // The last block's bytes are written over, since room for a read must otherwise be zeroed first.
        let mut filled = self.held.len();
        block.resize(if self.ended { filled } else { filled + BLOCK }, 0);
        block[..filled].copy_from_slice(&self.held);
        self.held.clear();
        while !self.ended {
            self.read_more(block, filled)?;
            filled = block.len();
            if self.ended {
                break;
            }
            if let Some(end) = last_line_end(block, quoted) {
                self.held.extend_from_slice(&block[end + 1..]);
                block.truncate(end + 1);
                break;
            }
            if block.len() > LINE_LIMIT {
                return Err(io::Error::other(format!(
                    "a line is longer than {} MiB",
                    LINE_LIMIT >> 20
                )));
            }
        }
        Ok(!block.is_empty())
    }

    /// Puts up to `BLOCK` more bytes after the first `filled`. The block ends where they do, even if
    /// the source fails.
    fn read_more(&mut self, block: &mut Vec<u8>, mut filled: usize) -> io::Result<()> {
        block.resize(filled + BLOCK, 0);
        while filled < block.len() && !self.ended {
            match self.source.read(&mut block[filled..]) {
                Ok(0) => self.ended = true,
                Ok(count) => filled += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => {
                    block.truncate(filled);
                    return Err(error);
                }
            }
        }
        block.truncate(filled);
        Ok(())
    }

    /// All that is left, for a parser that reads as it goes.
    pub fn into_reader(self) -> impl Read + 'a {
        Cursor::new(self.held).chain(self.source)
    }

    /// All that is left, for a format that has no lines.
    pub fn rest(mut self, limit: usize) -> io::Result<Vec<u8>> {
        self.source
            .take(limit.saturating_sub(self.held.len()) as u64 + 1)
            .read_to_end(&mut self.held)?;
        if self.held.len() > limit {
            return Err(io::Error::other(format!(
                "this is larger than the limit of {} MiB",
                limit >> 20
            )));
        }
        Ok(self.held)
    }
}

/// Gives the first four bytes, and a source that still has them.
fn peek(mut source: Source<'_>) -> io::Result<(Vec<u8>, Source<'_>)> {
    let mut magic = Vec::new();
    (&mut source).take(4).read_to_end(&mut magic)?;
    Ok((magic.clone(), Box::new(Cursor::new(magic).chain(source))))
}

fn guess_encoding(start: &[u8]) -> &'static Encoding {
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    // Not as the end, so that a file that is cut off inside a letter is still UTF-8.
    detector.feed(start, false);
    // A log has few letters to go by. The hint settles a doubt for Windows-1252, or a lone £ would be read as Ł.
    detector.guess(Some(b"uk"), Utf8Detection::Allow)
}

fn last_line_end(block: &[u8], quoted: bool) -> Option<usize> {
    let last = memrchr(b'\n', block).or_else(|| memrchr(b'\r', &block[..block.len() - 1]))?;
    let quotes = |bytes| memchr_iter(b'"', bytes).count();
    // Looking for a quote is quicker than counting them, and most logs have none.
    if !quoted || memchr(b'"', block).is_none() || quotes(&block[..last]) % 2 == 0 {
        return Some(last);
    }
    let opening = memrchr(b'"', &block[..last])?;
    let before = memchr::memrchr_iter(b'\n', &block[..opening])
        .take(64)
        .find(|&at| quotes(&block[..at]) % 2 == 0);
    before.or(Some(last))
}

/// Makes a lone CR an LF. The CR of a CRLF stays, for trimming.
pub fn mend_line_ends(block: &mut [u8]) {
    let mut from = 0;
    while let Some(found) = memchr(b'\r', &block[from..]) {
        from += found + 1;
        if block.get(from) != Some(&b'\n') {
            block[from - 1] = b'\n';
        }
    }
}

/// A [`Stream`] gives UTF-8. A byte that is none becomes U+FFFD.
pub fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// Each line of a block with its number from 0, trimmed. Empty ones are left out.
pub fn lines(block: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut start = 0;
    let ends = memchr_iter(b'\n', block).chain([block.len()]);
    let all = ends.map(move |end| block[std::mem::replace(&mut start, end + 1)..end].trim_ascii());
    all.enumerate().filter(|(_, line)| !line.is_empty())
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn blocks(bytes: &[u8]) -> io::Result<Vec<Vec<u8>>> {
        let (mut stream, mut block, mut all) = (Stream::open(bytes)?, Vec::new(), Vec::new());
        while stream.next_block(&mut block, true)? {
            mend_line_ends(&mut block);
            all.push(block.clone());
        }
        Ok(all)
    }

    #[test]
    fn every_wrapping_gives_the_same_text() {
        let utf16: Vec<u8> = "\u{feff}é\rb"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect();
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        gzip.write_all(&utf16).unwrap();
        for bytes in [&utf16, &gzip.finish().unwrap(), "\u{feff}é\nb".as_bytes()] {
            assert_eq!(blocks(bytes).unwrap().concat(), "é\nb".as_bytes());
        }
    }

    #[test]
    fn a_spreadsheets_plain_csv_keeps_its_dashes_and_currency() {
        for (saved, meant) in [
            (&b"caf\xE9 \x96 \x80 50"[..], "café – € 50"),
            (
                b"time;temp [\xB0C];power\n1;45;70\n",
                "time;temp [°C];power\n1;45;70\n",
            ),
            (b"owner,watts\nM\xFCller,70\n", "owner,watts\nMüller,70\n"),
            (b"price\n\xA350\n", "price\n£50\n"),
            (b"W\n1\xA0234,5\n", "W\n1\u{a0}234,5\n"),
            (b"\x80/kWh\n0,3\n", "€/kWh\n0,3\n"),
        ] {
            assert_eq!(text(&blocks(saved).unwrap().concat()), meant);
        }
    }

    #[test]
    fn no_block_ends_inside_a_row() {
        let file = "1,\"two\nlines\nor three\",3\n".repeat(BLOCK / 4);
        let blocks = blocks(file.as_bytes()).unwrap();
        assert!(blocks.len() > 3 && blocks.iter().all(|block| block.ends_with(b",3\n")));
        assert_eq!(blocks.concat(), file.as_bytes());
    }

    #[test]
    fn a_line_without_end_is_refused() {
        let mut endless = Stream::open(io::repeat(b'x')).unwrap();
        assert!(
            endless
                .next_block(&mut Vec::new(), false)
                .unwrap_err()
                .to_string()
                .contains("8 MiB")
        );
        assert!(
            Stream::open(io::repeat(b'x'))
                .unwrap()
                .rest(1 << 20)
                .is_err()
        );
    }
}
