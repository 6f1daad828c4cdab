//! Cuts a JSON list into its items as it is read, so that only one of them is held at a time.

use std::io::{BufRead, BufReader};

use wattchdog_text::stream::{Stream, text};

use crate::Fault;

const ITEM_LIMIT: usize = 256 << 20;

/// Is given an item's text. The line of its fault counts from the item's first.
pub type Visit<'a> = dyn FnMut(&str) -> Result<(), Fault> + 'a;

/// Visits each item of the file's lists, and each value that stands outside a list.
pub fn for_each(stream: Stream<'_>, head: &str, visit: &mut Visit<'_>) -> Result<(), Fault> {
    let first_line = super::opening(head).map_or(0, |line| line.0);
    let mut splitter = Splitter {
        first_line,
        ..Splitter::default()
    };
    let mut reader = BufReader::with_capacity(64 << 10, stream.into_reader());
    loop {
        let chunk = reader.fill_buf()?;
        let length = chunk.len();
        if length == 0 {
            return splitter.finish(visit);
        }
        splitter.feed(chunk, visit)?;
        reader.consume(length);
    }
}

/// The same, for a list that is in memory.
pub fn for_each_in(list: &str, visit: &mut Visit<'_>) -> Result<(), Fault> {
    let mut splitter = Splitter::default();
    splitter.feed(list.as_bytes(), visit)?;
    splitter.finish(visit)
}

/// It only finds where items end. Whoever is given one parses it.
#[derive(Default)]
struct Splitter {
    /// Lines above this one are remarks.
    first_line: usize,
    line: usize,
    after_return: bool,
    in_list: bool,
    /// The item so far, and the line that it began on.
    item: Vec<u8>,
    item_line: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Splitter {
    fn feed(&mut self, chunk: &[u8], visit: &mut Visit<'_>) -> Result<(), Fault> {
        for &byte in chunk {
            let after_return = std::mem::replace(&mut self.after_return, byte == b'\r');
            if after_return && byte == b'\n' {
                continue;
            }
            let byte = if byte == b'\r' { b'\n' } else { byte };
            if self.line >= self.first_line {
                self.take(byte, visit)?;
            }
            self.line += usize::from(byte == b'\n');
        }
        if self.item.len() > ITEM_LIMIT {
            let fault = Fault::new(format!(
                "this JSON object is larger than the limit of {} MiB",
                ITEM_LIMIT >> 20
            ));
            return Err(fault
                .after(self.item_line)
                .help("a plain list of records, or JSON lines, has no limit"));
        }
        Ok(())
    }

    #[inline]
    fn take(&mut self, byte: u8, visit: &mut Visit<'_>) -> Result<(), Fault> {
        if self.in_string {
            self.in_string = self.escaped || byte != b'"';
            self.escaped = !self.escaped && byte == b'\\';
            self.item.push(byte);
            return Ok(());
        }
        if self.depth == 0 && self.is_between_items(byte) {
            self.in_list = byte == b'[' || self.in_list && byte != b']';
            return self.end_item(visit);
        }
        if self.item.is_empty() {
            self.item_line = self.line;
        }
        self.item.push(byte);
        match byte {
            b'"' => self.in_string = true,
            b'{' | b'[' => self.depth += 1,
            b'}' | b']' if self.depth > 1 => self.depth -= 1,
            b'}' | b']' => {
                self.depth = 0;
                return self.end_item(visit);
            }
            _ => {}
        }
        Ok(())
    }

    fn is_between_items(&self, byte: u8) -> bool {
        match byte {
            b',' | b']' => self.in_list,
            // A backtick closes a Markdown fence.
            b'[' | b'`' => !self.in_list,
            _ => byte.is_ascii_whitespace(),
        }
    }

    fn end_item(&mut self, visit: &mut Visit<'_>) -> Result<(), Fault> {
        if !self.item.is_empty() {
            visit(&text(&self.item)).map_err(|fault| fault.after(self.item_line))?;
            self.item.clear();
        }
        Ok(())
    }

    fn finish(mut self, visit: &mut Visit<'_>) -> Result<(), Fault> {
        self.end_item(visit)?;
        if self.in_list {
            return Err(
                Fault::new("this JSON cannot be read: it ends inside a list").after(self.line),
            );
        }
        Ok(())
    }
}
