//! Tables as people save them: any separator, with title rows, a row of units, or no header at all.

pub mod scan;
mod separator;
mod split;

use crate::number::{self, Mark};
use crate::stamp::{Clock, Format, Stamp, StampError};
use crate::stream::text;

pub use split::for_each_row;

/// How many lines may come before the data, and how many are looked at to find its shape.
const LOOKED_AT: usize = 200;
const SAMPLE: usize = 2000;

pub struct Layout {
    pub separator: u8,
    /// Empty if there is no header. A row of units is joined to it.
    pub header: Vec<String>,
    /// The line, from 0, that the header or the data begins on.
    pub header_line: usize,
    pub first_line: usize,
    /// The first rows of data, trimmed.
    pub sample: Vec<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Empty,
    Text,
    Number,
    Time,
}

impl Layout {
    pub fn find(head: &str) -> Self {
        let separator = separator::find(head);
        let mut rows = rows(head, separator, SAMPLE);
        rows.retain(|(_, cells)| {
            let ruled = |cell: &String| {
                cell.chars()
                    .all(|c| matches!(c, '-' | '=' | ':' | '_' | '*'))
            };
            !cells.iter().all(ruled)
                && !cells[0].starts_with("sep=")
                && !cells[0].starts_with("```")
        });
        let kinds: Vec<Vec<Kind>> = rows
            .iter()
            .take(LOOKED_AT)
            .map(|(_, cells)| cells.iter().map(|cell| kind(cell)).collect())
            .collect();
        let usual = usual(&kinds[kinds.len() / 2..]);
        let is_data = |row: &Vec<Kind>| {
            let pairs = || {
                usual
                    .iter()
                    .enumerate()
                    .map(|(at, usual)| (*usual, row.get(at).copied()))
            };
            let clashes = pairs().any(|(usual, actual)| match usual {
                Kind::Time => actual != Some(Kind::Time),
                _ => usual == Kind::Number && actual == Some(Kind::Text),
            });
            let agreed = pairs()
                .filter(|(usual, actual)| *usual >= Kind::Number && Some(*usual) == *actual)
                .count();
            !clashes
                && agreed > 0
                && agreed * 3 > usual.iter().filter(|kind| **kind >= Kind::Number).count()
        };
        let first = kinds.iter().position(is_data).unwrap_or(kinds.len());

        let filled = |row: &[Kind]| row.iter().filter(|kind| **kind != Kind::Empty).count();
        let wide_enough = |at: &usize| filled(&kinds[*at]) * 2 > filled(&usual);
        let all_text = |at: &usize| kinds[*at].iter().all(|kind| *kind <= Kind::Text);
        let above = || {
            (0..first)
                .rev()
                .filter(|at| !is_units(&rows[*at].1))
                .filter(wide_enough)
        };
        // Cards may be named by number: `time,0,1`.
        let numbered =
            |at: &usize| !kinds[*at].contains(&Kind::Time) && kinds[*at][0] <= Kind::Text;
        let Some(top) = above()
            .next()
            .filter(numbered)
            .filter(|at| kinds[*at].iter().skip(1).all(|kind| *kind != Kind::Text))
            .or_else(|| above().find(all_text))
            .or_else(|| above().find(numbered))
        else {
            let start = (0..first).find(wide_enough).unwrap_or(first);
            let line = rows.get(start).map_or(0, |row| row.0);
            let sample = rows.drain(start..).map(|row| row.1).collect();
            return Self {
                separator,
                header: Vec::new(),
                header_line: line,
                first_line: line,
                sample,
            };
        };

        let (header_line, mut header) = rows[top].clone();
        header[0] = header[0].trim_start_matches(['#', ' ']).to_owned();
        let mut start = top + 1;
        if start < first && is_units(&rows[start].1) {
            for (name, unit) in header
                .iter_mut()
                .zip(&rows[start].1)
                .filter(|(_, unit)| !unit.is_empty())
            {
                *name = format!("{name} [{}]", unit.trim_matches(['[', ']', '(', ')']));
            }
            start += 1;
        }
        let first_line = rows.get(start).map_or(usize::MAX, |row| row.0);
        Self {
            separator,
            header,
            header_line,
            first_line,
            sample: rows.drain(start..).map(|row| row.1).collect(),
        }
    }

    pub fn width(&self) -> usize {
        let filled = |row: &Vec<String>| {
            row.iter()
                .rposition(|cell| !cell.is_empty())
                .map_or(0, |at| at + 1)
        };
        match self.header.len() {
            0 => self.sample.iter().map(filled).max().unwrap_or(0),
            width => width,
        }
    }
}

fn rows(head: &str, separator: u8, most: usize) -> Vec<(usize, Vec<String>)> {
    let end = memchr::memchr_iter(b'\n', head.as_bytes())
        .nth(most)
        .unwrap_or(head.len());
    let mut rows = Vec::new();
    let _ = for_each_row(
        &head.as_bytes()[..end],
        separator,
        |line, cells| -> Result<(), ()> {
            rows.push((
                line,
                cells
                    .iter()
                    .map(|cell| text(cell).trim().to_owned())
                    .collect(),
            ));
            Ok(())
        },
    );
    rows
}

fn kind(cell: &str) -> Kind {
    if number::is_missing(cell) {
        return Kind::Empty;
    }
    match Format::default().parse(cell.as_bytes()) {
        Ok(Stamp {
            clock: Clock::Elapsed,
            ..
        }) => Kind::Number,
        Ok(_) | Err(StampError::Ambiguous(..) | StampError::NoYear | StampError::Rounded) => {
            Kind::Time
        }
        Err(_) if number::parse(cell, Mark::Point).is_ok() => Kind::Number,
        Err(_) => Kind::Text,
    }
}

/// The commonest kind in each column.
fn usual(rows: &[Vec<Kind>]) -> Vec<Kind> {
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let count = |at: usize, kind| {
        rows.iter()
            .filter(|row| *row.get(at).unwrap_or(&Kind::Empty) == kind)
            .count()
    };
    let kinds = [Kind::Empty, Kind::Text, Kind::Number, Kind::Time];
    (0..width)
        .filter_map(|at| kinds.into_iter().max_by_key(|kind| count(at, *kind)))
        .collect()
}

fn is_units(cells: &[String]) -> bool {
    const UNITS: &[&str] = &[
        "w", "kw", "mw", "j", "mj", "kj", "wh", "kwh", "%", "s", "ms", "c", "°c", "mib", "mb",
        "gb", "mhz", "utc", "unit", "units", "",
    ];
    let bracketed = |cell: &String| cell.starts_with(['[', '(']) && cell.ends_with([']', ')']);
    cells.iter().all(|cell| {
        bracketed(cell) || number::is_missing(cell) || UNITS.contains(&cell.to_lowercase().as_str())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(head: &str) -> (char, String, usize) {
        let layout = Layout::find(head);
        (
            layout.separator.into(),
            layout.header.join("|"),
            layout.first_line,
        )
    }

    #[test]
    fn the_header_is_found_below_titles_and_above_units() {
        let data = "2026-01-01 00:00:00;a;1,5\n2026-01-01 00:00:01;a;2,5\n".repeat(3);
        let titled =
            format!("Power, by card;;\nExported;2026-01-02\n;;\ntime;card;power\n;;kW\n{data}");
        assert_eq!(layout(&titled), (';', "time|card|power [kW]".into(), 5));
        assert_eq!(
            layout(&format!("sep=;\n# time;card;power\n{data}")),
            (';', "time|card|power".into(), 2)
        );
        assert_eq!(layout(&format!("A title\n{data}")), (';', String::new(), 1));
    }

    #[test]
    fn cards_may_be_named_by_number() {
        assert_eq!(
            layout("Report,a,b\ntime,0,1\n1774357506,20,21\n1774357507,20,21\n"),
            (',', "time|0|1".into(), 2)
        );
    }

    #[test]
    fn a_bad_first_row_is_not_taken_for_the_header() {
        let rows = "1774357507,a,20\n".repeat(3);
        assert_eq!(
            layout(&format!("time,card,watts\nnoon,a,20\n{rows}")),
            (',', "time|card|watts".into(), 1)
        );
    }
}
