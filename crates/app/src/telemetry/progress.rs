//! Shows how far a long read has come: a bar on a terminal, and a line now and then in a log.

use std::io::{self, IsTerminal, Read, stderr};
use std::time::Duration;

use indicatif::{HumanBytes, ProgressBar, ProgressDrawTarget, ProgressStyle};
use wattchdog_text::display::inert;

/// A read that is over sooner shows nothing.
const BAR_AFTER: Duration = Duration::from_millis(500);
const LINE_EVERY: Duration = Duration::from_secs(3);

pub struct Progress {
    bar: ProgressBar,
    is_terminal: bool,
    next: Duration,
}

impl Progress {
    pub fn of_bytes(name: &str, length: Option<u64>) -> Self {
        let template = match length {
            Some(_) => "{wide_msg} {bar:30} {percent:>3}%, {eta} left",
            None => "{wide_msg} {bytes}",
        };
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
            .with_message(format!("reading {}", inert(name)));
        let is_terminal = stderr().is_terminal();
        Self {
            bar,
            is_terminal,
            next: if is_terminal { BAR_AFTER } else { LINE_EVERY },
        }
    }

    pub fn of_steps(name: &str, length: u64) -> Self {
        Self::of_bytes(name, Some(length))
    }

    pub fn advance(&mut self, by: u64) {
        self.bar.inc(by);
        if self.bar.elapsed() < self.next {
            return;
        }
        if self.is_terminal {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
            self.next = Duration::MAX;
        } else {
            let so_far = match self.bar.length() {
                Some(length) => format!(
                    "{:.0}%",
                    self.bar.position() as f64 * 100.0 / length.max(1) as f64
                ),
                None => HumanBytes(self.bar.position()).to_string(),
            };
            tracing::info!("{}: {so_far}", self.bar.message());
            self.next = self.bar.elapsed() + LINE_EVERY;
        }
    }

    pub fn counting<R: Read>(self, source: R) -> Counting<R> {
        Counting {
            source,
            progress: self,
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}

pub struct Counting<R> {
    source: R,
    progress: Progress,
}

impl<R: Read> Read for Counting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.source
            .read(buffer)
            .inspect(|count| self.progress.advance(*count as u64))
    }
}
