//! A command's output, which comes through a pipe, so that no amount of it can fill a disk.
//!
//! We read the pipe while the command runs. A server that the command leaves running may inherit the pipe
//! and outlive us, and would block or die of SIGPIPE if nobody read it. So a [`Drain`] then takes over.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use process_wrap::tokio::{CommandWrap, ProcessSession};
use rustix::io::{ioctl_fionbio, ioctl_fionread};
use tokio::io::Interest;
use tokio::net::unix::pipe::Receiver;
use tokio::task::{JoinHandle, yield_now};

const CHUNK: usize = 64 << 10;
/// The most that a pipe holds. Whatever comes beyond it after a command's end is from what it left running.
const PIPE_CAPACITY: usize = 1 << 20;
const DRAIN_SCRIPT: &str = include_str!("drain.sh");

/// Takes every byte at once, and decides what to keep.
pub(super) trait Sink: Send + 'static {
    fn take(&mut self, bytes: &[u8]);
}

/// A small process that reads a pipe until its last writer has gone. It begins when this is dropped, or
/// when we die.
struct Drain {
    start: PipeWriter,
}

impl Drain {
    fn new(pipe: &PipeReader) -> io::Result<Self> {
        let (waiting, start) = io::pipe()?;
        let mut path = std::ffi::OsString::from("/usr/bin:/bin:");
        path.push(std::env::var_os("PATH").unwrap_or_default());
        let mut command = tokio::process::Command::new("/bin/sh");
        command
            .args(["-c", DRAIN_SCRIPT])
            .current_dir("/")
            .env_clear()
            .env("PATH", path);
        // Only the three standard streams can be handed to a child, so the pipe goes in as its output.
        command
            .stdin(waiting)
            .stdout(pipe.try_clone()?)
            .stderr(Stdio::null());
        CommandWrap::from(command).wrap(ProcessSession).spawn()?;
        Ok(Self { start })
    }
}

pub(super) struct Output<S> {
    pipe: PipeReader,
    sink: Arc<Mutex<S>>,
    reading: JoinHandle<io::Result<()>>,
    drain: Option<Drain>,
    /// Its last writer has gone.
    is_closed: bool,
}

fn lock<S>(sink: &Mutex<S>) -> MutexGuard<'_, S> {
    sink.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The pipe stays in blocking mode, which a drain needs. So this reads only what is known to be there.
async fn keep_reading(pipe: Receiver, sink: Arc<Mutex<impl Sink>>) -> io::Result<()> {
    loop {
        let ready = pipe.ready(Interest::READABLE).await?;
        let read = pipe.try_io(|| match ioctl_fionread(&pipe)? as usize {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            waiting => {
                let mut buffer = vec![0; waiting.min(CHUNK)];
                let count = rustix::io::read(&pipe, &mut buffer[..])?;
                lock(&sink).take(&buffer[..count]);
                Ok(())
            }
        });
        if read.is_err() && ready.is_read_closed() {
            return Ok(());
        }
        yield_now().await;
    }
}

impl<S: Sink> Output<S> {
    /// With the end that the command writes to.
    pub fn new(sink: S) -> io::Result<(Self, PipeWriter)> {
        let (pipe, writer) = io::pipe()?;
        let receiver = Receiver::from_owned_fd_unchecked(pipe.try_clone()?.into())?;
        let sink = Arc::new(Mutex::new(sink));
        let reading = tokio::spawn(keep_reading(receiver, sink.clone()));
        Ok((
            Self {
                pipe,
                sink,
                reading,
                drain: None,
                is_closed: false,
            },
            writer,
        ))
    }

    /// For a command that must run on if we are killed.
    pub fn outliving_us(sink: S) -> io::Result<(Self, PipeWriter)> {
        let (mut output, writer) = Self::new(sink)?;
        output.drain = Some(Drain::new(&output.pipe)?);
        Ok((output, writer))
    }

    pub fn sink(&self) -> MutexGuard<'_, S> {
        lock(&self.sink)
    }

    /// Once the command has ended, this puts the last of its output in the sink.
    pub fn finish(&mut self) {
        self.reading.abort();
        let mut pipe = &self.pipe;
        if ioctl_fionbio(pipe, true).is_err() {
            return;
        }
        let mut rest = Vec::new();
        let result = (&mut pipe)
            .take(PIPE_CAPACITY as u64)
            .read_to_end(&mut rest);
        let _ = ioctl_fionbio(pipe, false);
        self.is_closed = result.is_ok_and(|count| count < PIPE_CAPACITY);
        self.sink().take(&rest);
    }

    /// If something still holds the pipe, gives the file that its output goes to from now on.
    /// Without a usable `$TMPDIR` there is none, and that output is dropped.
    pub fn log_the_rest(mut self, first_lines: &str) -> Option<PathBuf> {
        let drain = self.drain.as_mut().filter(|_| !self.is_closed)?;
        let mut file = tempfile::Builder::new()
            .prefix("wattchdog-restore-")
            .suffix(".log")
            .tempfile()
            .ok()?;
        file.write_all(first_lines.as_bytes()).ok()?;
        let path = std::path::absolute(file.path()).ok()?;
        drain.start.write_all(&line_of(&path)).ok()?;
        file.keep().ok().map(|_| path)
    }
}

fn line_of(path: &Path) -> Vec<u8> {
    [path.as_os_str().as_bytes(), b"\n"].concat()
}

impl<S> Drop for Output<S> {
    fn drop(&mut self) {
        self.reading.abort();
        let can_spawn = tokio::runtime::Handle::try_current().is_ok();
        if !self.is_closed && self.drain.is_none() && can_spawn {
            let _ = Drain::new(&self.pipe);
        }
    }
}
