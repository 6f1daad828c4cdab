//! Appends scrapes to a recording's files, begins new files, and deletes old ones if it is asked to.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::{SignedDuration, Timestamp};

use super::files;
use super::selection::Scrape;
use crate::error::{Error, Result};

/// Hidden, so that `FOLDER/*` does not name it.
const LOCK_FILE: &str = ".wattchdog-record.lock";
/// Scrapes that have queued up share a member, until their text is this long.
const MEMBER_SIZE: usize = 4 << 20;

#[derive(Clone, Copy)]
pub struct Rotation {
    /// How long one file is written to.
    pub every: Duration,
    /// How long a file is kept after its last write. `None` deletes nothing.
    pub keep: Option<Duration>,
}

#[derive(Default)]
pub struct Written {
    pub samples: u64,
    pub lost_scrapes: u64,
}

pub struct Writer {
    folder: PathBuf,
    rotation: Rotation,
    current: Option<OpenFile>,
    /// The kernel drops the lock when this process ends, however it ends.
    _lock: File,
}

struct OpenFile {
    file: File,
    path: PathBuf,
    opened: Instant,
    /// Where its last whole member ends.
    size: u64,
}

impl Writer {
    /// Creates the folder if it is missing.
    pub fn open(folder: &Path, rotation: Rotation) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Error::new(format!("cannot record into {}: {why}", folder.display()))
        };
        if folder.exists() && !folder.is_dir() {
            return Err(refuse(&"this is a file").help("--out names a folder"));
        }
        fs::create_dir_all(folder).map_err(|error| refuse(&error))?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(folder.join(LOCK_FILE));
        let lock = lock.map_err(|error| refuse(&error))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                folder: folder.to_owned(),
                rotation,
                current: None,
                _lock: lock,
            }),
            Err(TryLockError::WouldBlock) => Err(refuse(&"another recorder is writing there")
                .help("give that one all the URLs, or give each a folder of its own")),
            Err(TryLockError::Error(error)) => Err(refuse(&error)),
        }
    }

    /// Saves scrapes until every sender has gone. While the disk fails, they are dropped and counted.
    pub fn save_all(mut self, queue: &Receiver<Scrape>) -> Written {
        let mut written = Written::default();
        let mut is_failing = false;
        while let Ok(Scrape {
            mut text,
            mut samples,
            ..
        }) = queue.recv()
        {
            let mut scrapes = 1;
            while text.len() < MEMBER_SIZE
                && let Ok(next) = queue.try_recv()
            {
                text += &next.text;
                samples += next.samples;
                scrapes += 1;
            }
            let result = self.append(&text);
            let folder = self.folder.display();
            match &result {
                Ok(()) if is_failing => tracing::info!("{folder} can be written again"),
                Err(error) if !is_failing => {
                    tracing::warn!("{folder}: {error}; scrapes are lost until it can be written");
                }
                _ => {}
            }
            is_failing = result.is_err();
            if is_failing {
                written.lost_scrapes += scrapes;
            } else {
                written.samples += samples;
            }
        }
        self.close_file();
        written
    }

    fn append(&mut self, text: &str) -> io::Result<()> {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(text.as_bytes())?;
        let member = encoder.finish()?;

        if self
            .current
            .as_ref()
            .is_some_and(|file| file.is_finished(self.rotation.every))
        {
            self.close_file();
        }
        let mut current = match self.current.take() {
            Some(current) => current,
            None => self.begin_file()?,
        };
        if let Err(error) = current.file.write_all(&member) {
            // Nothing may follow a torn member, so a file that cannot be cut back is given up.
            if current.size == 0 {
                let _ = fs::remove_file(&current.path);
            } else if current.file.set_len(current.size).is_ok() {
                self.current = Some(current);
            }
            return Err(error);
        }
        current.size += member.len() as u64;
        self.current = Some(current);
        Ok(())
    }

    /// An earlier recorder's file is never added to, since its last member may be torn.
    fn begin_file(&self) -> io::Result<OpenFile> {
        fs::create_dir_all(&self.folder)?;
        if let Some(keep) = self.rotation.keep {
            self.delete_older_than(keep);
        }
        let mut begun = Timestamp::now();
        loop {
            let path = self.folder.join(files::name_of(begun));
            match File::options().append(true).create_new(true).open(&path) {
                Ok(file) => {
                    return Ok(OpenFile {
                        file,
                        path,
                        opened: Instant::now(),
                        size: 0,
                    });
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    begun += SignedDuration::from_millis(1);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn close_file(&mut self) {
        if let Some(current) = self.current.take()
            && let Err(error) = current.file.sync_data()
        {
            tracing::warn!("{} may be incomplete: {error}", current.path.display());
        }
    }

    /// Deletes a file only if it has a recorder's name, is no link, and was begun and last written
    /// longer than `keep` ago.
    fn delete_older_than(&self, keep: Duration) {
        let cutoff = Timestamp::now() - keep;
        for file in files::list(&self.folder).unwrap_or_default() {
            let Ok(about) = fs::symlink_metadata(&file.path) else {
                continue;
            };
            let is_old = file.begun < cutoff && about.mtime() < cutoff.as_second();
            if about.is_file()
                && is_old
                && let Err(error) = fs::remove_file(&file.path)
            {
                tracing::warn!("cannot delete {}: {error}", file.path.display());
            }
        }
    }
}

impl OpenFile {
    /// Whether its time is up, or somebody has deleted it.
    fn is_finished(&self, rotate_every: Duration) -> bool {
        self.opened.elapsed() >= rotate_every
            || self.file.metadata().is_ok_and(|about| about.nlink() == 0)
    }
}
