//! Standard output and standard error. A reader that has gone away is no failure, and a full disk is one.

use std::cell::Cell;
use std::io::{self, ErrorKind, Write, stderr, stdout};
use std::sync::OnceLock;
use std::sync::mpsc;
use std::time::Duration;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};
use wattchdog_adapters::host;
use wattchdog_app::error::Error;
use wattchdog_control::Moment;
use wattchdog_report::explain::Line;
use wattchdog_report::{Exit, View};
use wattchdog_runtime::World;
use wattchdog_runtime::journal::{Level, Record};
use wattchdog_text::display::inert;

use crate::logging;

/// Lines that may wait for a slow reader. The journal has those that are dropped beyond it.
const QUEUE: usize = 4096;

static LOST_OUTPUT: OnceLock<String> = OnceLock::new();

pub fn show(view: &impl View, json: bool) -> Exit {
    print(&if json {
        json_line(view)
    } else {
        view.to_string()
    });
    view.exit()
}

pub fn print(text: &str) {
    let mut out = stdout().lock();
    if let Err(error) = out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        note_lost_output(&error);
    }
}

/// The command goes on, and [`lost_output`] fails it at its end.
pub fn note_lost_output(error: &io::Error) {
    if error.kind() != ErrorKind::BrokenPipe {
        LOST_OUTPUT.get_or_init(|| error.to_string());
    }
}

/// Why standard output is incomplete, if it is.
pub fn lost_output() -> Option<&'static str> {
    LOST_OUTPUT.get().map(String::as_str)
}

pub fn error(message: &str) {
    let _ = writeln!(stderr(), "error: {}", inert(message));
}

pub fn report(failure: &Error, json: bool) {
    error(failure.message());
    if let Some(help) = failure.advice() {
        let _ = writeln!(stderr(), "  help: {}", inert(help));
    }
    if json {
        let object = serde_json::json!({ "error": failure.message(), "help": failure.advice() });
        let _ = writeln!(stdout(), "{object}");
    }
}

pub fn progress(record: &Record) {
    let _ = write!(
        stderr(),
        "{}",
        Line {
            record,
            with_subject: false
        }
    );
}

pub fn json_line(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("views and records have only string keys") + "\n"
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Text,
    Json,
    Quiet,
}

/// This host as the runtime's world.
pub struct Host {
    style: Style,
    out: Stream,
    err: Stream,
}

impl Host {
    pub fn new(style: Style) -> Self {
        let err = Stream::to(stderr());
        logging::set_queue(Some(err.queue.clone()));
        Self {
            style,
            out: Stream::to(Stdout),
            err,
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        logging::set_queue(None);
    }
}

impl World for Host {
    fn now(&self) -> Moment {
        host::now()
    }

    fn announce(&self, record: &Record) {
        let line = || {
            Line {
                record,
                with_subject: true,
            }
            .to_string()
        };
        let dropped = match self.style {
            Style::Text => self.out.send(line()),
            Style::Json => self.out.send(json_line(record)),
            Style::Quiet => 0,
        };
        if self.style == Style::Json && record.level == Level::Warning {
            self.err.send(line());
        }
        if dropped > 0 {
            self.warn(&format!(
                "{dropped} events were not printed, as nothing was reading; `wattchdog explain` has them"
            ));
        }
    }

    fn warn(&self, message: &str) {
        tracing::warn!("{message}");
    }

    fn is_running(&self, process: &str) -> Option<bool> {
        host::is_running(process)
    }
}

/// Standard output, with its failures noted.
struct Stdout;

impl Write for Stdout {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        print(&String::from_utf8_lossy(line));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes from a thread of its own, so that a full pipe delays no tick.
struct Stream {
    queue: NonBlocking,
    worker: Option<WorkerGuard>,
    /// How many dropped lines have been told of.
    reported: Cell<usize>,
}

impl Stream {
    fn to(output: impl Write + Send + 'static) -> Self {
        let (queue, worker) = NonBlockingBuilder::default()
            .buffered_lines_limit(QUEUE)
            .finish(output);
        Self {
            queue,
            worker: Some(worker),
            reported: Cell::new(0),
        }
    }

    /// Returns how many lines were dropped just before this one.
    fn send(&self, line: String) -> usize {
        let dropped = self.queue.error_counter();
        let before = dropped.dropped_lines();
        let _ = self.queue.clone().write_all(line.as_bytes());
        if dropped.dropped_lines() > before {
            return 0;
        }
        before - self.reported.replace(before)
    }
}

impl Drop for Stream {
    /// With a full queue the worker's guard prints to standard output, which may be the very pipe that is full.
    fn drop(&mut self) {
        let worker = self.worker.take();
        let (done, drained) = mpsc::channel::<()>();
        std::thread::spawn(move || drop((worker, done)));
        let _ = drained.recv_timeout(Duration::from_secs(1));
    }
}
