//! Names and finds a recording's files.

use std::path::{Path, PathBuf};
use std::{fs, io};

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;

/// The time is UTC, so the names sort in the order in which the files were begun.
const NAME_FORMAT: &str = "wattchdog-%Y%m%dT%H%M%S%.3fZ.prom.gz";

pub struct RecordedFile {
    pub path: PathBuf,
    pub begun: Timestamp,
    pub size: u64,
}

impl RecordedFile {
    /// `None` unless a file is there, with a name that a recorder gives.
    pub fn at(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let begun = Offset::UTC
            .to_timestamp(DateTime::strptime(NAME_FORMAT, name).ok()?)
            .ok()?;
        // The parser also takes spellings that a recorder never writes.
        if name_of(begun) != name {
            return None;
        }
        let about = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some(Self {
            path: path.to_owned(),
            begun,
            size: about.len(),
        })
    }

    pub fn folder(&self) -> &Path {
        self.path
            .parent()
            .filter(|folder| *folder != "")
            .unwrap_or(Path::new("."))
    }
}

pub fn name_of(begun: Timestamp) -> String {
    begun.strftime(NAME_FORMAT).to_string()
}

/// In no order. Other files in the folder are left out.
pub fn list(folder: &Path) -> io::Result<Vec<RecordedFile>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        files.extend(RecordedFile::at(&entry?.path()));
    }
    Ok(files)
}
