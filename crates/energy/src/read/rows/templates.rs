//! Reads a block of a table, most of it without cutting rows into cells.
//!
//! A log gives its devices in the same order poll after poll, and a poll's rows often share a time. So
//! most of the next row is known, and only needs comparing with a template of that device's rows.
//! A row that differs from its template in any way goes to [`Rows::row`], which alone reports faults.

use memchr::memchr;
use wattchdog_text::digits::Pattern;
use wattchdog_text::table::for_each_row;
use wattchdog_text::table::scan::{CellEnds, Prefix, WINDOW};

use super::{Device, Rows, Target, parse_time};
use crate::Fault;
use crate::read::Options;
use crate::read::blocks::{Batch, line_ends};
use crate::read::columns::{Plan, Time};
use crate::read::series::Reading;

/// Templates stop at about 10 MB a thread. Further devices get none.
const MOST_STEPS: usize = 125_000;
/// A miss costs more than a row that was never tried. Templates are given up for the rest of a block
/// once it has had this many misses, and one more for every `ROWS_A_MISS` rows.
const FREE_MISSES: usize = 32;
const ROWS_A_MISS: usize = 8;

pub struct Table<'a> {
    rows: Rows<'a>,
    separator: u8,
    suits_templates: bool,
    /// For each device of the blocks so far. It is empty for one that can have none.
    templates: Vec<Vec<Step>>,
    /// In all the templates.
    steps: usize,
}

/// What comes next in a row. `end` is the byte after the cell: the separator, or the line end.
#[repr(u8)]
enum Step {
    /// A cell that names the device, with its end, or a piece of a long one.
    Text(Prefix),
    /// The row's time.
    Time { end: u8 },
    /// A reading. The pattern is that of its last cell, which a device's next one usually shares.
    Value {
        end: u8,
        target: Target,
        pattern: Pattern,
    },
    /// A cell that is not read.
    Ignored { end: u8 },
}

impl<'a> Table<'a> {
    pub fn new(rows: Rows<'a>, separator: u8) -> Self {
        // To a pattern, a digit stands for any digit.
        let suits_templates = !separator.is_ascii_digit() && reads_left_to_right(&rows.plan);
        Self {
            rows,
            separator,
            suits_templates,
            templates: Vec::new(),
            steps: 0,
        }
    }

    pub fn read(&mut self, block: &[u8], batch: &mut Batch) -> Result<(), Fault> {
        let mut rest = block;
        let mut line = 0;
        if self.suits_templates && batch.is_below_header() && memchr(b'"', block).is_none() {
            self.add_templates();
            let mut misses = 0;
            while misses < FREE_MISSES + line / ROWS_A_MISS {
                line += self.read_by_templates(&mut rest, &mut batch.readings);
                let Some(end) = memchr(b'\n', rest) else {
                    break;
                };
                self.read_by_cells(&rest[..=end], line, batch)?;
                rest = &rest[end + 1..];
                line += 1;
                misses += 1;
            }
        }
        batch.line_ends = Some(line + line_ends(rest));
        self.read_by_cells(rest, line, batch)
    }

    fn read_by_cells(
        &mut self,
        lines: &[u8],
        first_line: usize,
        batch: &mut Batch,
    ) -> Result<(), Fault> {
        for_each_row(lines, self.separator, |line, cells| {
            batch.line(first_line + line, |readings| self.rows.row(cells, readings))
        })
    }

    fn add_templates(&mut self) {
        for device in &self.rows.devices[self.templates.len()..] {
            // A name that was in quotes may hold bytes that end a cell without them.
            let needs_quotes = device
                .cells
                .iter()
                .flatten()
                .any(|byte| [self.separator, b'\n'].contains(byte));
            let mut template = Vec::new();
            if !device.nameless && !needs_quotes && self.steps < MOST_STEPS {
                template = template_of(device, &self.rows.plan, self.separator);
            }
            self.steps += template.len();
            self.templates.push(template);
        }
    }

    /// Takes rows off `rest` for as long as each fits its template, and says how many did.
    #[inline(never)]
    fn read_by_templates(&mut self, rest: &mut &[u8], readings: &mut Vec<Reading>) -> usize {
        let Some(column) = &self.rows.plan.time else {
            return 0;
        };
        let ends = CellEnds::new(self.separator);
        let mut reader = Reader {
            ends,
            column,
            options: self.rows.options,
            time: 0,
            time_text: Prefix::NONE,
        };
        let devices = &self.rows.devices[..];
        let templates = &mut self.templates[..];
        let mut last_device = self.rows.last_device;
        let mut unread = *rest;
        let mut count = 0;
        while let Some(&Device { next, .. }) = devices.get(last_device) {
            let Some(template @ [_, ..]) = templates.get_mut(next).map(Vec::as_mut_slice) else {
                break;
            };
            let before = readings.len();
            let Some(after) = reader.row(template, unread, readings) else {
                readings.truncate(before);
                break;
            };
            unread = after;
            last_device = next;
            count += 1;
        }
        self.rows.last_device = last_device;
        *rest = unread;
        count
    }
}

/// Follows templates through a run of rows.
struct Reader<'a> {
    ends: CellEnds,
    column: &'a Time,
    options: &'a Options,
    /// The last time that was parsed, and its cell with the byte after it.
    time: i64,
    time_text: Prefix,
}

impl Reader<'_> {
    /// Gives what follows the row, or `None` if it does not fit or is too near the end of the block.
    #[inline(always)]
    fn row<'b>(
        &mut self,
        template: &mut [Step],
        mut rest: &'b [u8],
        readings: &mut Vec<Reading>,
    ) -> Option<&'b [u8]> {
        for step in template {
            let window: &[u8; WINDOW] = rest.first_chunk()?;
            let length = match step {
                Step::Text(text) => text.length_in(window)?,
                Step::Time { end } => match self.time_text.length_in(window) {
                    Some(length) => length,
                    None => self.new_time(rest, *end)?,
                },
                Step::Value {
                    end,
                    target,
                    pattern,
                } => {
                    let (value, length) = match pattern.read(window.first_chunk()?) {
                        Some(number) => (number * target.scale, pattern.length()),
                        None => self.new_pattern(rest, *end, target, pattern)?,
                    };
                    readings.push(Reading {
                        slot: target.slot,
                        time: self.time,
                        value,
                    });
                    length
                }
                Step::Ignored { end } => self.first_cell(rest, *end)?.len() + 1,
            };
            rest = rest.get(length..)?;
        }
        Some(rest)
    }

    #[inline]
    fn first_cell<'b>(&self, rest: &'b [u8], end: u8) -> Option<&'b [u8]> {
        let length = self.ends.first(rest)?;
        (*rest.get(length)? == end).then(|| &rest[..length])
    }

    /// Parses a time, and gives its length with its end. Being cold, it leaves the processor's registers
    /// to the loop over rows.
    #[cold]
    #[inline(never)]
    fn new_time(&mut self, rest: &[u8], end: u8) -> Option<usize> {
        let cell = self.first_cell(rest, end)?;
        self.time = parse_time(cell, self.column, self.options).ok()?;
        self.time_text = Prefix::of(rest.first_chunk()?, cell.len() + 1)?;
        Some(cell.len() + 1)
    }

    /// Parses a value that is spelled unlike the last, and gives its length with its end.
    #[cold]
    #[inline(never)]
    fn new_pattern(
        &self,
        rest: &[u8],
        end: u8,
        target: &Target,
        pattern: &mut Pattern,
    ) -> Option<(f64, usize)> {
        let cell = self.first_cell(rest, end)?;
        let value = target.value(cell).ok()?;
        if let Some(new) = Pattern::of(&rest[..=cell.len()], target.mark) {
            *pattern = new;
        }
        Some((value, cell.len() + 1))
    }
}

/// Whether a row can be read from left to right: its time is one cell, its values follow that in their
/// order, and no cell has two uses.
fn reads_left_to_right(plan: &Plan) -> bool {
    let Some(time) = &plan.time else { return false };
    let mut columns = vec![time.at];
    columns.extend(plan.values.iter().map(|value| value.at));
    let is_in_order = columns.is_sorted();
    columns.extend(naming_columns(plan));
    columns.sort_unstable();
    let are_distinct = columns.is_sorted_by(|a, b| a < b);
    let are_in_the_header = columns.iter().all(|column| *column < plan.names.len());
    time.date_at.is_none() && is_in_order && are_distinct && are_in_the_header
}

/// The columns of a device's `cells`.
fn naming_columns(plan: &Plan) -> impl Iterator<Item = usize> {
    plan.keys.iter().map(|key| key.0).chain(plan.metric)
}

fn template_of(device: &Device, plan: &Plan, separator: u8) -> Vec<Step> {
    let width = plan.names.len();
    let mut steps = Vec::with_capacity(width);
    let mut targets = device.targets.iter().peekable();
    for column in 0..width {
        let end = if column + 1 == width {
            b'\n'
        } else {
            separator
        };
        if plan.time.as_ref().is_some_and(|time| time.at == column) {
            steps.push(Step::Time { end });
        } else if let Some(&target) = targets.next_if(|target| target.at == column) {
            steps.push(Step::Value {
                end,
                target,
                pattern: Pattern::NONE,
            });
        } else if let Some(key) = naming_columns(plan).position(|at| at == column) {
            let text = [&device.cells[key][..], &[end]].concat();
            steps.extend(Prefix::covering(&text).map(Step::Text));
        } else {
            steps.push(Step::Ignored { end });
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use std::ops::Range;
    use std::sync::Arc;

    use wattchdog_text::number::Mark;

    use super::*;
    use crate::read::columns::Columns;
    use crate::read::series::Collector;
    use crate::stats::Dice;

    /// A header, and a row in which `@` is the time, `%` the device, `?` a metric's name and `$` a number.
    const LOGS: [(&str, &str); 7] = [
        ("timestamp,device,watts", "@,gpu%,$\n"),
        ("timestamp,watts,device", "@.250,$,gpu%\r\n"),
        ("timestamp,gpu0 [W],gpu1 [W]", "@,$,$\r\n"),
        ("timestamp,device,metric,value", "@,gpu%,?,$\n"),
        (
            "device,note,timestamp,power_mw,utilisation",
            "gpu%,a note of more than 16 bytes,@,$,$\n",
        ),
        (
            "timestamp,uuid,power.draw [W],pstate",
            "@, GPU-0a1b2c3d-0000-1111-2222-33334444555%, $ W, P8\n",
        ),
        ("timestamp,device,watts,utilisation", "@,gpu%,$,\n"),
    ];
    const METRICS: [&str; 3] = [
        "DCGM_FI_DEV_POWER_USAGE",
        "DCGM_FI_DEV_GPU_UTIL",
        "DCGM_FI_DEV_SM_CLOCK",
    ];
    /// What a slip puts into a block.
    const SLIPS: [&str; 12] = [
        "", ",", "\n", " ", "7", ".", "x", "N/A", "\n\n", "#", "\"", "é",
    ];

    fn rows(pattern: &str, numbers: Range<usize>, dice: &mut Dice) -> String {
        let mut text = String::new();
        for row in numbers {
            for letter in pattern.chars() {
                let places = if dice.below(10) == 0 {
                    dice.below(8)
                } else {
                    2
                };
                text += &match letter {
                    '@' => (1_772_409_600 + row / 6).to_string(),
                    '%' => (row % 2).to_string(),
                    '?' => METRICS[row % 3].into(),
                    '$' => format!("{:.places$}", 100.0 * dice.share()),
                    _ => letter.into(),
                };
            }
        }
        text
    }

    /// Readings as bits, since a missing one is NaN.
    fn outcome(result: Result<(), Fault>, batch: Batch) -> (Option<String>, Vec<(u32, i64, u64)>) {
        let readings = batch
            .readings
            .iter()
            .map(|reading| (reading.slot, reading.time, reading.value.to_bits()));
        (
            result.err().map(|fault| fault.to_string()),
            readings.collect(),
        )
    }

    #[test]
    fn templates_give_the_readings_and_faults_that_cells_do() {
        let options = Options::default();
        let mut dice = Dice(1);
        for (header, pattern) in LOGS {
            let cells =
                |line: &str| Vec::from_iter(line.split(',').map(|cell| cell.trim().to_owned()));
            let sample = Vec::from_iter(rows(pattern, 0..60, &mut dice).lines().map(cells));
            let columns = Columns {
                names: cells(header),
                sample: &sample,
                mark: Mark::Point,
                strict: false,
            };
            let plan = Arc::new(columns.plan(&options).unwrap());
            let collector = Collector::default();
            let table = || Table::new(Rows::new(plan.clone(), &collector, &options), b',');
            let mut quick = table();
            let mut plain = table();
            let mut faults = 0;
            for _ in 0..600 {
                let mut block = rows(pattern, 0..60, &mut dice).into_bytes();
                for _ in 0..dice.below(3) {
                    let at = dice.below(block.len());
                    let end = block.len().min(at + [0, 1, 1, 6, 30][dice.below(5)]);
                    block.splice(at..end, SLIPS[dice.below(SLIPS.len())].bytes());
                }
                let mut batch = Batch::default();
                let result = quick.read(&block, &mut batch);
                assert!(result.is_err() || batch.line_ends == Some(line_ends(&block)));
                let by_templates = outcome(result, batch);
                let mut batch = Batch::default();
                let by_cells = outcome(plain.read_by_cells(&block, 0, &mut batch), batch);
                assert_eq!(
                    by_templates,
                    by_cells,
                    "{}",
                    String::from_utf8_lossy(&block)
                );
                faults += usize::from(by_cells.0.is_some());
            }
            assert!((20..500).contains(&faults), "{header}: {faults}");

            let block = rows(pattern, 0..60, &mut dice);
            for _ in 0..2 {
                quick.read(block.as_bytes(), &mut Batch::default()).unwrap();
            }
            assert!(
                quick.read_by_templates(&mut block.as_bytes(), &mut Vec::new()) > 55,
                "{header}"
            );
        }
    }
}
