//! What is kept of a command's output. Each keeps a bounded part, however much comes.

use std::fs::File;
use std::io::{self, Write};

use super::output::Sink;
use crate::secrets::scrub;

/// How much of the end of a command's output is shown.
const TAIL_SHOWN: usize = 16 * 1024;
/// More than is shown, so that a secret which the cut would split is still recognised.
const TAIL_KEPT: usize = 2 * TAIL_SHOWN;
const HEAD_KEPT: usize = 64 << 20;

/// The end, in memory.
#[derive(Default)]
pub(super) struct Tail(Vec<u8>);

impl Sink for Tail {
    fn take(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(TAIL_KEPT));
    }
}

impl Tail {
    pub fn text(&self) -> String {
        let text = scrub(&String::from_utf8_lossy(&self.0));
        match text.len().checked_sub(TAIL_SHOWN) {
            Some(excess) if excess > 0 => format!("…{}", &text[text.ceil_char_boundary(excess)..]),
            _ => text,
        }
    }
}

/// The start, in memory.
#[derive(Default)]
pub(super) struct Head {
    bytes: Vec<u8>,
    is_cut: bool,
}

impl Sink for Head {
    fn take(&mut self, bytes: &[u8]) {
        let room = HEAD_KEPT - self.bytes.len();
        self.is_cut |= bytes.len() > room;
        self.bytes
            .extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}

impl Head {
    pub fn text(&self) -> String {
        let mark = if self.is_cut {
            wattchdog_health::read::CUT
        } else {
            ""
        };
        String::from_utf8_lossy(&self.bytes).into_owned() + mark
    }
}

/// The start, in a file without a name, for more than memory should hold.
pub(super) struct Spill {
    file: File,
    limit: u64,
    /// With what was beyond the limit.
    pub received: u64,
    failure: Option<io::Error>,
}

impl Spill {
    pub fn new(limit: u64) -> io::Result<Self> {
        let file = tempfile::tempfile().or_else(|_| memory_file())?;
        Ok(Self {
            file,
            limit,
            received: 0,
            failure: None,
        })
    }

    /// Fails if a part is missing, since that could be the part that shows a fault.
    pub fn file(&self) -> io::Result<File> {
        match &self.failure {
            Some(error) => Err(io::Error::new(error.kind(), format!("$TMPDIR: {error}"))),
            None => self.file.try_clone(),
        }
    }
}

impl Sink for Spill {
    fn take(&mut self, bytes: &[u8]) {
        let room = self
            .limit
            .saturating_sub(self.received)
            .min(bytes.len() as u64);
        self.received += bytes.len() as u64;
        if self.failure.is_none() {
            self.failure = self.file.write_all(&bytes[..room as usize]).err();
        }
    }
}

/// A file that needs no `$TMPDIR`.
#[cfg(target_os = "linux")]
pub(super) fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("wattchdog", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn memory_file() -> io::Result<File> {
    tempfile::tempfile()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_takes_no_more_room_than_its_limit() {
        let mut spill = Spill::new(100).unwrap();
        let mut tail = Tail::default();
        for _ in 0..1000 {
            spill.take(&[b'x'; 70]);
            tail.take(&[b'x'; 70]);
        }
        assert_eq!(spill.file().unwrap().metadata().unwrap().len(), 100);
        assert_eq!((spill.received, tail.0.len()), (70_000, TAIL_KEPT));
    }

    #[test]
    fn output_that_the_disk_did_not_take_is_an_error_and_no_shorter_report() {
        let full = File::options().write(true).open("/dev/full").unwrap();
        let mut spill = Spill {
            file: full,
            limit: 100,
            received: 0,
            failure: None,
        };
        spill.take(b"node: all is well\n");
        assert!(
            spill
                .file()
                .unwrap_err()
                .to_string()
                .contains("No space left")
        );
    }
}
