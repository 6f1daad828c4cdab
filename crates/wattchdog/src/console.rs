//! Standard output and standard error. A reader that has gone away is no failure, and a full disk is one.

use std::cell::Cell;
use std::io::{self, ErrorKind, Write, stderr, stdout};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use wattchdog_adapters::{host, secrets};
use wattchdog_control::Moment;
use wattchdog_report::explain::Line;
use wattchdog_report::{Exit, View};
use wattchdog_runtime::World;
use wattchdog_runtime::journal::{Level, Record};
use wattchdog_text::display::inert;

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

pub fn note(message: &str) {
    let _ = writeln!(stderr(), "{}", inert(message));
}

pub fn warn(message: &str) {
    note(&format!("warning: {message}"));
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
        Self {
            style,
            out: Stream::to(print),
            err: Stream::to(|line| _ = stderr().write_all(line.as_bytes())),
        }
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
        self.err
            .send(format!("warning: {}\n", inert(&secrets::scrub(message))));
    }

    fn is_running(&self, process: &str) -> Option<bool> {
        host::is_running(process)
    }
}

/// Writes from a thread of its own, so that a full pipe delays no tick.
struct Stream {
    lines: Option<SyncSender<String>>,
    drained: Receiver<()>,
    dropped: Cell<u64>,
}

impl Stream {
    fn to(write: fn(&str)) -> Self {
        let (lines, queue) = mpsc::sync_channel::<String>(QUEUE);
        let (done, drained) = mpsc::channel();
        std::thread::spawn(move || {
            queue.iter().for_each(|line| write(&line));
            drop(done);
        });
        Self {
            lines: Some(lines),
            drained,
            dropped: Cell::new(0),
        }
    }

    /// Returns how many lines were dropped just before this one.
    fn send(&self, line: String) -> u64 {
        if self
            .lines
            .as_ref()
            .is_some_and(|lines| lines.try_send(line).is_ok())
        {
            return self.dropped.take();
        }
        self.dropped.set(self.dropped.get() + 1);
        0
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.lines = None;
        let _ = self.drained.recv_timeout(Duration::from_secs(1));
    }
}
