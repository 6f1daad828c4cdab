//! Reads a recording's files as one stream of text, in time order.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek};
use std::path::PathBuf;

use flate2::bufread::GzDecoder;

use super::files::RecordedFile;

/// A member is held in memory until its checksum has been seen. A recorder's are far smaller.
const MEMBER_LIMIT: u64 = 256 << 20;

pub struct Reader<P> {
    files: std::vec::IntoIter<RecordedFile>,
    current: Option<OpenFile>,
    /// The text of the member that is being handed out.
    member: Cursor<Vec<u8>>,
    /// Is told how many more bytes of the files have been read.
    progress: P,
}

struct OpenFile {
    path: PathBuf,
    source: BufReader<File>,
    /// Where the next member begins.
    position: u64,
}

impl<P: FnMut(u64)> Reader<P> {
    pub fn new(mut files: Vec<RecordedFile>, progress: P) -> Self {
        files.sort_by_key(|file| file.begun);
        files.dedup_by(|a, b| a.path == b.path);
        Self {
            files: files.into_iter(),
            current: None,
            member: Cursor::default(),
            progress,
        }
    }

    /// `None` at the end of the last file.
    fn next_member(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            if let Some(file) = &mut self.current {
                let before = file.position;
                if let Some(text) = file
                    .next_member()
                    .map_err(|error| naming(&file.path, &error))?
                {
                    (self.progress)(file.position - before);
                    return Ok(Some(text));
                }
            }
            let Some(RecordedFile { path, .. }) = self.files.next() else {
                return Ok(None);
            };
            self.current = match File::open(&path) {
                Ok(file) => Some(OpenFile {
                    path,
                    source: BufReader::new(file),
                    position: 0,
                }),
                // A recorder with --keep has deleted it since the folder was listed.
                Err(error) if error.kind() == ErrorKind::NotFound => None,
                Err(error) => return Err(naming(&path, &error)),
            };
        }
    }
}

impl<P: FnMut(u64)> Read for Reader<P> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.member.fill_buf()?.is_empty() {
            let Some(text) = self.next_member()? else {
                self.current = None;
                return Ok(0);
            };
            self.member = Cursor::new(text);
        }
        self.member.read(buffer)
    }
}

impl OpenFile {
    /// `None` where the file's whole members end.
    fn next_member(&mut self) -> io::Result<Option<Vec<u8>>> {
        if self.source.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut text = Vec::new();
        match GzDecoder::new(&mut self.source)
            .take(MEMBER_LIMIT)
            .read_to_end(&mut text)
        {
            Ok(size) if size as u64 == MEMBER_LIMIT => Err(io::Error::other(format!(
                "this was recompressed into a gzip block of over {} MiB; rename it, and pass the file instead of its folder",
                MEMBER_LIMIT >> 20
            ))),
            Ok(_) => {
                self.position = self.source.stream_position()?;
                Ok(Some(text))
            }
            // The member is being written just now, or its recorder was killed.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(None),
            // A power cut can leave zeros at a file's end, which must not cost the whole recording.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::InvalidInput | ErrorKind::InvalidData
                ) =>
            {
                let (name, position) = (self.path.display(), self.position);
                tracing::warn!("{name} is damaged; what follows byte {position} is left out");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

fn naming(path: &std::path::Path, error: &io::Error) -> io::Error {
    io::Error::other(format!(
        "{}: {error}",
        path.file_name().unwrap_or_default().display()
    ))
}
