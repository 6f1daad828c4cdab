//! Parses a file's blocks on every core, and stores their readings in the file's order.

use std::io;
use std::sync::{Condvar, Mutex, PoisonError};

use wattchdog_text::display::count;
use wattchdog_text::stream::{self, Stream};

use super::Options;
use super::series::{Collector, Reading, lock};
use crate::Fault;

/// Reading the file is then what takes the time.
const MOST_THREADS: usize = 8;

/// What one block held.
#[derive(Default)]
pub struct Batch {
    pub readings: Vec<Reading>,
    /// How many line ends the block has, if its parser knows. That saves counting them.
    pub line_ends: Option<usize>,
    skip_bad_rows: bool,
    /// Lines before this one are above the data.
    first_line: usize,
    /// The file's last line, if it stops without a line end.
    unfinished: Option<usize>,
    skipped: u64,
    first_skipped: Option<Fault>,
}

impl Batch {
    /// Whether the whole block lies below the file's titles and header.
    pub fn is_below_header(&self) -> bool {
        self.first_line == 0
    }

    /// Reads one line with `read`, and says whether its fault stops the file.
    #[inline]
    pub fn line(
        &mut self,
        line: usize,
        read: impl FnOnce(&mut Vec<Reading>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if line < self.first_line {
            return Ok(());
        }
        let before = self.readings.len();
        let Err(fault) = read(&mut self.readings) else {
            return Ok(());
        };
        self.readings.truncate(before);
        // A logger that is still running, or was killed, leaves half a line.
        if !self.skip_bad_rows && self.unfinished != Some(line) {
            return Err(fault.after(line));
        }
        self.skipped += 1;
        self.first_skipped.get_or_insert(fault.after(line));
        Ok(())
    }
}

#[derive(Default)]
struct Progress {
    next_block: usize,
    /// In the blocks before the next.
    lines: usize,
    fault: Option<Fault>,
    skipped: u64,
    first_skipped: Option<Fault>,
}

pub struct Shape {
    pub first_line: usize,
    /// Whether a line end may stand inside quotes.
    pub quoted: bool,
    /// Whether a line means something only after those above it. One parser then reads them all.
    pub sequential: bool,
}

/// The file, from which one thread at a time takes a block. The others wait, so it does little else.
struct Source<'a> {
    stream: Stream<'a>,
    blocks: usize,
    /// How many lines it has given. The count stops once it is past the first line of data.
    top_lines: usize,
}

/// Where a block stands in its file.
struct Taken {
    number: usize,
    /// The source's count before this block.
    top_lines: usize,
    /// Whether the block holds anything.
    more: io::Result<bool>,
}

impl Source<'_> {
    fn take(&mut self, block: &mut Vec<u8>, shape: &Shape) -> Taken {
        let more = self.stream.next_block(block, shape.quoted);
        let taken = Taken {
            number: self.blocks,
            top_lines: self.top_lines,
            more,
        };
        self.blocks += 1;
        if self.top_lines <= shape.first_line {
            stream::mend_line_ends(block);
            self.top_lines += line_ends(block);
        }
        taken
    }
}

pub fn line_ends(block: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', block).count()
}

/// Returns a note if lines were skipped. `parser` makes one parser for each thread.
pub fn read<P: FnMut(&[u8], &mut Batch) -> Result<(), Fault>>(
    stream: Stream<'_>,
    shape: Shape,
    options: &Options,
    collector: &Collector,
    parser: impl Fn() -> P + Sync,
) -> Result<Vec<String>, Fault> {
    let source = Mutex::new(Source {
        stream,
        blocks: 0,
        top_lines: 0,
    });
    let (progress, turn) = (Mutex::new(Progress::default()), Condvar::new());
    let work = || {
        let (mut parse, mut block, mut readings) = (parser(), Vec::new(), Vec::new());
        loop {
            let Taken {
                number,
                top_lines,
                more,
            } = lock(&source).take(&mut block, &shape);
            stream::mend_line_ends(&mut block);
            let last_line = (!block.ends_with(b"\n")).then(|| line_ends(&block));
            readings.clear();
            let mut batch = Batch {
                readings,
                skip_bad_rows: options.skip_bad_rows,
                first_line: shape.first_line.saturating_sub(top_lines),
                unfinished: last_line.filter(|line| top_lines + line > shape.first_line),
                ..Batch::default()
            };
            let parsed = match more {
                Ok(more) => parse(&block, &mut batch).map(|()| more),
                Err(error) => Err(Fault::from(error).after(line_ends(&block))),
            };
            let lines = batch.line_ends.unwrap_or_else(|| line_ends(&block));
            let waited = turn.wait_while(lock(&progress), |progress| progress.next_block != number);
            let progress = &mut *waited.unwrap_or_else(PoisonError::into_inner);
            let before = progress.lines;
            progress.lines += lines;
            progress.next_block += 1;
            turn.notify_all();
            match parsed
                .map_err(|fault| fault.after(before))
                .and_then(|more| collector.store(&batch.readings).map(|()| more))
            {
                Ok(true) if progress.fault.is_none() => {}
                Ok(_) => return,
                Err(fault) => {
                    progress.fault.get_or_insert(fault);
                    return;
                }
            }
            progress.skipped += batch.skipped;
            progress.first_skipped = progress
                .first_skipped
                .take()
                .or(batch.first_skipped.map(|fault| fault.after(before)));
            readings = batch.readings;
        }
    };
    let threads = if shape.sequential {
        1
    } else {
        rayon::current_num_threads().min(MOST_THREADS)
    };
    std::thread::scope(|scope| {
        for _ in 1..threads {
            scope.spawn(work);
        }
        work();
    });

    let Progress {
        fault,
        skipped,
        first_skipped,
        ..
    } = std::mem::take(&mut *lock(&progress));
    match fault {
        Some(fault) if fault.advice().is_none() && !options.skip_bad_rows => {
            Err(fault
                .help("fix that line, or pass --skip-bad-rows to leave out and count such lines"))
        }
        Some(fault) => Err(fault),
        None => Ok(Vec::from_iter(first_skipped.map(|first| {
            format!(
                "Left out {} that could not be read; first, {first}.",
                count(skipped, "line")
            )
        }))),
    }
}

/// The same, for a format with one record on each line.
pub fn read_lines<P: FnMut(&[u8], &mut Vec<Reading>) -> Result<(), Fault>>(
    stream: Stream<'_>,
    first_line: usize,
    options: &Options,
    collector: &Collector,
    parser: impl Fn() -> P + Sync,
) -> Result<Vec<String>, Fault> {
    read(
        stream,
        Shape {
            first_line,
            quoted: false,
            sequential: false,
        },
        options,
        collector,
        || {
            let mut parse = parser();
            move |block: &[u8], batch: &mut Batch| {
                stream::lines(block).try_for_each(|(number, line)| {
                    batch.line(number, |readings| parse(line, readings))
                })
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use crate::read::{Options, read};

    #[test]
    fn a_fault_many_blocks_down_names_its_line() {
        for line_end in ["\n", "\r\n", "\r"] {
            let mut lines = vec!["A title".to_owned(), "timestamp,device,watts".to_owned()];
            lines.extend(
                (0..150_000).map(|row| format!("{},gpu{},20.5", 1_772_409_600 + row / 4, row % 4)),
            );
            lines[90_000].clear();
            lines[140_000].push_str("x1");
            let file = lines.join(line_end);
            let fault = read(file.as_bytes(), &Options::default())
                .err()
                .unwrap()
                .to_string();
            assert!(fault.replace(',', "").contains("140001"), "{fault}");
        }
    }
}
