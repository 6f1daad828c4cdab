//! Reads a table of benchmark results, with one run in each row.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use wattchdog_text::display::{count, excerpt};
use wattchdog_text::number::{self, Mark, NumberError};
use wattchdog_text::stamp::{DateOrder, Format};
use wattchdog_text::table::{Layout, for_each_row};

use super::{Better, Results};

/// How far down the header may be.
const TITLE_LINES: usize = 200;
/// What a spreadsheet's last rows have in place of a card.
const SUMMARIES: [&str; 12] = [
    "total", "subtotal", "sum", "average", "avg", "mean", "median", "min", "max", "std", "stdev",
    "stddev",
];
/// Columns that name a machine.
const HOSTS: [&str; 6] = ["host", "hostname", "node", "machine", "server", "instance"];

/// By their names in the header.
#[derive(Default)]
pub struct Columns {
    /// Together they name a card.
    pub devices: Vec<String>,
    pub value: String,
    pub groups: Vec<String>,
    pub time: Option<String>,
    pub date_order: Option<DateOrder>,
}

pub struct Table {
    pub cards: Vec<Results>,
    /// Those that have rows, and no value in any.
    pub without_value: Vec<String>,
    /// Those that have a value, and also a row that says that it has none, such as `ERR!`.
    pub with_failed_runs: Vec<String>,
}

/// The line, from 1, and the cause.
pub type Refusal = (usize, String);

struct Row {
    line: usize,
    device: String,
    value: String,
    group: String,
    time: String,
    host: String,
}

/// Where each of the columns is.
struct Header {
    names: Vec<String>,
    devices: Vec<usize>,
    value: usize,
    groups: Vec<usize>,
    time: Option<usize>,
    host: Option<usize>,
}

fn is_named(cell: &str, name: &str) -> bool {
    cell.trim_start_matches(['#', ' ']).to_lowercase() == name.trim().to_lowercase()
}

fn names_a_summary(cell: &str) -> bool {
    let cell = cell.to_lowercase();
    cell.split([' ', ':'])
        .any(|word| SUMMARIES.contains(&word.trim_end_matches('.')))
}

impl Header {
    fn new(names: Vec<String>, columns: &Columns) -> Result<Self, String> {
        let place = |name: &String| match Vec::from_iter(
            (0..names.len()).filter(|at| is_named(&names[*at], name)),
        )[..]
        {
            [at] => Ok(at),
            [] => Err(format!(
                "there is no column {name:?}, among {}",
                excerpt(&names.join(", "), 300)
            )),
            _ => Err(format!("two columns are named {name:?}")),
        };
        Ok(Self {
            devices: columns
                .devices
                .iter()
                .map(place)
                .collect::<Result<_, _>>()?,
            value: place(&columns.value)?,
            groups: columns.groups.iter().map(place).collect::<Result<_, _>>()?,
            time: columns.time.as_ref().map(place).transpose()?,
            host: names
                .iter()
                .position(|name| HOSTS.iter().any(|host| is_named(name, host))),
            names,
        })
    }

    /// `None` for a row that is no run.
    fn row(&self, line: usize, cells: &[String]) -> Result<Option<Row>, Refusal> {
        let cell = |at: usize| cells.get(at).cloned().unwrap_or_default();
        let is_ruled = cells
            .iter()
            .all(|cell| cell.chars().all(|character| "-=:".contains(character)));
        let device = Vec::from_iter(self.devices.iter().map(|at| cell(*at)))
            .join(" ")
            .trim()
            .to_owned();
        let is_summary = names_a_summary(&device)
            || device.is_empty() && cells.iter().any(|cell| names_a_summary(cell));
        if is_ruled || is_summary || cells == self.names || cells[0].starts_with("# ") {
            return Ok(None);
        }
        // A stray separator would put another column's figure in the value's place.
        let filled = cells
            .iter()
            .rposition(|cell| !cell.is_empty())
            .map_or(0, |last| last + 1);
        if filled > self.names.len()
            || self
                .devices
                .iter()
                .chain([&self.value])
                .any(|at| *at >= cells.len())
        {
            return Err((
                line,
                format!(
                    "this row has {}, and the header has {}",
                    count(cells.len() as u64, "cell"),
                    self.names.len()
                ),
            ));
        }
        if let Some(blank) = self
            .groups
            .iter()
            .find(|at| cell(**at).is_empty() && !cell(self.value).is_empty())
        {
            return Err((
                line,
                format!(
                    "this row has a value, and nothing in the column {:?}",
                    self.names[*blank]
                ),
            ));
        }
        Ok(Some(Row {
            line,
            device,
            host: self.host.map(cell).unwrap_or_default(),
            value: cell(self.value),
            group: Vec::from_iter(self.groups.iter().map(|at| cell(*at))).join(", "),
            time: self.time.map(cell).unwrap_or_default(),
        }))
    }
}

fn rows(text: &str, layout: &Layout, columns: &Columns) -> Result<Vec<Row>, Refusal> {
    let mut header = None::<Header>;
    let mut rows = Vec::new();
    for_each_row(text.as_bytes(), layout.separator, |line, cells| {
        let cells = Vec::from_iter(
            cells
                .iter()
                .map(|cell| String::from_utf8_lossy(cell).trim().to_owned()),
        );
        let separator = char::from(layout.separator);
        if cells
            .iter()
            .any(|cell| cell.lines().skip(1).any(|line| line.contains(separator)))
            && header.is_some()
        {
            return Err((
                line + 1,
                "a quote opens here, and takes in the rows below".into(),
            ));
        }
        let has = |name: &str| cells.iter().any(|cell| is_named(cell, name));
        match &header {
            Some(header) => rows.extend(header.row(line + 1, &cells)?),
            None if line < TITLE_LINES
                && columns.devices.iter().all(|name| has(name))
                && has(&columns.value) =>
            {
                header = Some(Header::new(cells, columns).map_err(|why| (line + 1, why))?);
            }
            None => {}
        }
        Ok(())
    })?;
    if header.is_none() {
        let why = Header::new(layout.header.clone(), columns)
            .err()
            .filter(|_| !layout.header.is_empty());
        let missing = || {
            format!(
                "there is no header with the columns {:?} and {:?}",
                columns.devices.join(", "),
                columns.value
            )
        };
        return Err((layout.header_line + 1, why.unwrap_or_else(missing)));
    }
    Ok(rows)
}

/// Beside `980`, the point in `1.234` is likely to be a thousands mark.
fn refuse_thousands_marks(rows: &[Row]) -> Result<(), Refusal> {
    let has_hundreds = rows
        .iter()
        .any(|row| row.value.parse::<u32>().is_ok_and(|value| value >= 100));
    let is_in_doubt = |row: &&Row| {
        row.value.contains('.') && row.value.parse::<f64>().is_ok_and(|value| value < 10.0)
    };
    match rows.iter().find(is_in_doubt) {
        Some(row) if has_hundreds => Err((
            row.line,
            format!("{:?} {}", row.value, NumberError::Ambiguous),
        )),
        _ => Ok(()),
    }
}

/// Every machine has a GPU 0.
fn refuse_indexes_of_several_hosts(rows: &[Row]) -> Result<(), Refusal> {
    let is_index = |row: &&Row| {
        row.device
            .trim_start_matches(|character: char| !character.is_ascii_digit())
            .parse::<u8>()
            .is_ok()
    };
    let mut hosts = HashMap::new();
    for row in rows
        .iter()
        .filter(is_index)
        .filter(|row| !row.host.is_empty())
    {
        let first = hosts.entry((&row.group, &row.device)).or_insert(&row.host);
        if !first.eq_ignore_ascii_case(&row.host) {
            return Err((
                row.line,
                format!(
                    "{:?} is a card of {:?} too; give --device-column for the machine's column as well",
                    excerpt(&row.device, 60),
                    excerpt(first, 60)
                ),
            ));
        }
    }
    Ok(())
}

pub fn read(text: &str, columns: &Columns, better: Better) -> Result<Table, Refusal> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let layout = Layout::find(&text);
    let rows = rows(&text, &layout, columns)?;
    let usual_mark = if layout.separator == b';' {
        Mark::Unknown
    } else {
        Mark::LikelyPoint
    };
    let shown_mark = number::mark_of(rows.iter().map(|row| &*row.value));
    if shown_mark.is_none() {
        refuse_thousands_marks(&rows)?;
    }
    refuse_indexes_of_several_hosts(&rows)?;
    let mark = shown_mark.unwrap_or(usual_mark);
    let format = Format {
        order: columns.date_order,
        ..Format::default()
    };
    let format = format.learn(rows.iter().map(|row| &*row.time));

    // Spreadsheets and tools differ in letter case. The first row of a card and of a group gives its spelling.
    let mut cards = BTreeMap::<(String, String), (&Row, Vec<(i64, f64)>)>::new();
    let mut groups = HashMap::<String, (&str, Option<&str>)>::new();
    let mut failed = BTreeSet::new();
    for row in &rows {
        let refuse = |cell: &str, why: &dyn std::fmt::Display| {
            (row.line, format!("{:?} {why}", excerpt(cell, 60)))
        };
        let (_, group_unit) = groups
            .entry(row.group.to_lowercase())
            .or_insert((&row.group, None));
        let (_, runs) = cards
            .entry((row.group.to_lowercase(), row.device.to_lowercase()))
            .or_insert((row, Vec::new()));
        let Some((value, unit)) =
            number::parse(&row.value, mark).map_err(|error| refuse(&row.value, &error))?
        else {
            failed.extend((!row.value.is_empty()).then(|| row.device.to_lowercase()));
            continue;
        };
        if number::is_missing(&row.device) {
            return Err((row.line, "this row has a value, and names no card".into()));
        }
        if !(1e-30..1e30).contains(&value) && (value != 0.0 || better == Better::Lower) {
            return Err(refuse(
                &row.value,
                &"is no possible result; leave the cell of a failed run empty",
            ));
        }
        if *group_unit.get_or_insert(unit) != unit {
            return Err(refuse(&row.value, &"is not in the unit of the rows above"));
        }
        let time = match columns.time {
            Some(_) => {
                format
                    .parse(row.time.as_bytes())
                    .map_err(|error| refuse(&row.time, &error))?
                    .micros
            }
            None => 0,
        };
        runs.push((time, value));
    }

    let mut table = Table {
        cards: Vec::new(),
        without_value: Vec::new(),
        with_failed_runs: Vec::new(),
    };
    let mut without_value = BTreeSet::new();
    for ((group, device), (first, mut runs)) in cards {
        runs.sort_by_key(|(time, _)| *time);
        if !runs.is_empty() {
            table
                .with_failed_runs
                .extend(failed.remove(&device).then(|| first.device.clone()));
            let runs = runs.into_iter().map(|(_, value)| value).collect();
            table.cards.push(Results {
                id: first.device.clone(),
                group: groups[&group].0.into(),
                runs,
            });
        } else if !number::is_missing(&first.device) {
            without_value.insert(first.device.clone());
        }
    }
    if table.cards.is_empty() {
        return Err((
            layout.header_line + 1,
            format!("no row has a value in the column {:?}", columns.value),
        ));
    }
    table.without_value.extend(without_value);
    Ok(table)
}
