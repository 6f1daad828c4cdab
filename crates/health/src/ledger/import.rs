//! Reads a list of bad cards as people keep it, or another ledger's export.

use jiff::Timestamp;
use wattchdog_text::display::excerpt;
use wattchdog_text::number::is_missing;
use wattchdog_text::stamp::{Clock, DateOrder, Format, SECOND, SmallNumbers};
use wattchdog_text::table::for_each_row;

use super::{Batch, Entries, Event, Kind, Status, export};
use crate::{GpuUuid, Id, Serial};

/// How far down the header may be.
const TITLE_ROWS: usize = 30;
/// The start of the year 2000. A smaller count of a spreadsheet's days is some other number, such as a year.
const EARLIEST_MICROS: i64 = 946_684_800 * SECOND;

/// One part of what is imported.
pub enum Item {
    Event(Box<Event>),
    Evidence { digest: String, text: String },
}

pub struct Imported {
    pub batch: Batch,
    pub warnings: Vec<String>,
    /// It is a list, whose rows may have no dates, and no history.
    pub is_list: bool,
}

impl Imported {
    /// A list that is imported again must not undo a pardon, nor repeat itself in the history.
    /// Its rows without a date have the time `now`.
    pub fn keep_changes(&mut self, known: &Entries, now: Timestamp) {
        self.batch.events.retain(|event| {
            match known
                .decision(event.uuid.as_ref(), event.serial.as_ref())
                .filter(|_| event.kind == Kind::Condemn)
            {
                Some(decision)
                    if !decision.is_condemned
                        && (event.time == now || event.time <= decision.time) =>
                {
                    self.warnings.push(format!(
                        "{} has been pardoned, and stays so; `ledger condemn` overrules that",
                        event.key().unwrap_or_default()
                    ));
                    false
                }
                Some(decision) => {
                    !decision.is_condemned
                        || Status::of(Some(decision), now) == Status::Parole && event.time != now
                }
                None => true,
            }
        });
    }
}

/// The line, from 1, and the cause.
pub type Refusal = (usize, String);

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Uuid,
    Serial,
    /// One or the other.
    Id,
    Reason,
    Date,
    Status,
    /// Yes or no.
    IsBad,
    Model,
    Parole,
    Other,
}

impl Column {
    fn of(name: &str) -> Self {
        let name = name.to_lowercase().replace("s/n", "sn");
        let words = Vec::from_iter(
            name.split(|character: char| !character.is_alphanumeric())
                .filter(|word| !word.is_empty()),
        );
        let has =
            |wanted: &[&str]| words.len() <= 4 && words.iter().any(|word| wanted.contains(word));
        match () {
            _ if has(&[
                "instance",
                "node",
                "host",
                "server",
                "chassis",
                "replacement",
                "ticket",
                "seen",
            ]) =>
            {
                Self::Other
            }
            _ if has(&["uuid"]) && has(&["serial"]) => Self::Id,
            _ if has(&["uuid", "guid", "unique"]) => Self::Uuid,
            _ if has(&["serial", "sn", "serialnumber", "seriennummer"]) => Self::Serial,
            _ if has(&["parole"]) => Self::Parole,
            _ if has(&["date", "time", "since", "when", "timestamp", "datum"]) => Self::Date,
            _ if has(&[
                "reason",
                "note",
                "notes",
                "comment",
                "comments",
                "fault",
                "issue",
                "problem",
                "description",
                "error",
            ]) =>
            {
                Self::Reason
            }
            _ if has(&["status", "state", "result", "verdict", "health"]) => Self::Status,
            _ if words.len() == 1 && has(&["condemned", "bad", "faulty", "broken", "failed"]) => {
                Self::IsBad
            }
            _ if has(&["model", "product", "type"]) || words == ["name"] => Self::Model,
            _ if matches!(words[..], ["id" | "gpu" | "card"] | ["gpu" | "card", "id"]) => Self::Id,
            _ => Self::Other,
        }
    }

    fn names_a_card(self) -> bool {
        matches!(self, Self::Uuid | Self::Serial | Self::Id)
    }
}

/// `template` gives a listed card its time, its reason and who imported it.
pub fn read(text: &str, template: &Event, order: Option<DateOrder>) -> Result<Imported, Refusal> {
    if export::is_export(text) {
        return read_export(text, template.time);
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let count = |separator: &u8| {
        text.lines()
            .take(2 * TITLE_ROWS)
            .filter(|line| line.as_bytes().contains(separator))
            .count()
    };
    let separator = [b',', b'|', b';', b'\t']
        .into_iter()
        .max_by_key(|separator| (count(separator) > 0, count(separator)))
        .unwrap_or(b',');
    let mut rows = Vec::new();
    let _ = for_each_row(text.as_bytes(), separator, |line, cells| {
        let cells = Vec::from_iter(
            cells
                .iter()
                .map(|cell| unescape(&String::from_utf8_lossy(cell))),
        );
        let is_ruled = cells
            .iter()
            .all(|cell| cell.chars().all(|character| "-=:`".contains(character)));
        rows.extend(
            (!is_ruled && !cells[0].starts_with("# ") && !cells[0].starts_with("sep="))
                .then_some((line + 1, cells)),
        );
        Ok::<_, ()>(())
    });
    // An open quote would take the rows after it for one cell.
    if let Some((line, _)) = rows.iter().find(|(_, cells)| {
        cells.iter().any(|cell| {
            cell.lines()
                .skip(1)
                .any(|line| line.split(separator as char).any(looks_like_id))
        })
    }) {
        return Err((
            *line,
            "a quote opens here, and takes in the rows below".into(),
        ));
    }
    let first = rows
        .iter()
        .position(|(_, cells)| cells.iter().any(|cell| looks_like_id(cell)))
        .unwrap_or(rows.len());
    let columns = |cells: &[String]| Vec::from_iter(cells.iter().map(|name| Column::of(name)));
    let named = |at: &usize| {
        columns(&rows[*at].1)
            .into_iter()
            .filter(|column| *column != Column::Other)
            .count()
    };
    let headers = (0..first.min(TITLE_ROWS)).filter(|at| {
        columns(&rows[*at].1)
            .iter()
            .any(|column| column.names_a_card())
    });
    let header = headers.max_by_key(named);
    let (names, rows) = header.map_or(
        (
            &[][..],
            &rows[first.min(rows.len()).min(usize::from(first == 1))..],
        ),
        |at| (&rows[at].1, &rows[at + 1..]),
    );
    let mut columns = columns(names);
    // `gpu` may hold an index or a model, beside the real ids.
    if columns
        .iter()
        .any(|column| matches!(column, Column::Uuid | Column::Serial))
    {
        columns
            .iter_mut()
            .filter(|column| **column == Column::Id)
            .for_each(|column| *column = Column::Other);
    }
    let dates = rows.iter().filter_map(|(_, cells)| {
        cells.get(columns.iter().position(|column| *column == Column::Date)?)
    });
    // A spreadsheet saves a date that has lost its format as a count of days.
    let format = Format {
        order,
        small_numbers: SmallNumbers::Days,
        ..Format::default()
    };
    let format = format.learn(dates.map(String::as_str));

    let mut imported = Imported {
        batch: Batch::default(),
        warnings: Vec::new(),
        is_list: true,
    };
    for (line, cells) in rows.iter().filter(|(_, cells)| cells != names) {
        let mut warn = |warning: String| imported.warnings.push(format!("line {line}: {warning}"));
        imported
            .batch
            .events
            .push(row(cells, &columns, template, format, &mut warn).map_err(|why| (*line, why))?);
    }
    if imported.batch.events.is_empty() {
        return Err((1, "this has no row with a GPU's UUID or serial".into()));
    }
    Ok(imported)
}

/// Spreadsheets keep a cell as text with `'` or `="…"`.
fn unescape(cell: &str) -> String {
    let cell = cell.trim_matches(|character: char| {
        character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}')
    });
    let quoted = cell
        .strip_prefix("=\"")
        .and_then(|rest| rest.strip_suffix('"'));
    quoted
        .or(cell.strip_prefix('\''))
        .unwrap_or(cell)
        .to_owned()
}

fn is_rounded(cell: &str) -> bool {
    let is_number = cell
        .replace(',', ".")
        .parse::<f64>()
        .is_ok_and(|number| number > 1e9);
    is_number
        && (cell.contains(['E', 'e']) && cell.contains(['.', ',', '+'])
            || cell.ends_with("0000000"))
}

/// Without the marks that a spreadsheet gives a number.
fn digits(cell: &str) -> String {
    let whole = [".0", ".00", ",0", ",00"]
        .iter()
        .find_map(|end| cell.strip_suffix(end))
        .unwrap_or(cell);
    let groups = Vec::from_iter(whole.split([',', '.', ' ', '\u{a0}', '\u{202f}']));
    let is_number = groups
        .iter()
        .all(|group| group.bytes().all(|byte| byte.is_ascii_digit()))
        && groups[1..].iter().all(|group| group.len() == 3);
    if is_number {
        groups.concat()
    } else {
        cell.into()
    }
}

/// Without a header, only a long number is taken for a serial: a node's name could pass for one too.
fn looks_like_id(cell: &str) -> bool {
    let number = digits(cell.trim());
    let is_long =
        (11..=16).contains(&number.len()) && number.bytes().all(|byte| byte.is_ascii_digit());
    is_long || GpuUuid::parse(cell).is_some() || GpuUuid::is_damaged(cell) || is_rounded(cell)
}

fn row(
    cells: &[String],
    columns: &[Column],
    template: &Event,
    format: Format,
    warn: &mut dyn FnMut(String),
) -> Result<Event, String> {
    let (mut event, mut reasons, mut rounded) = (template.clone(), Vec::new(), None);
    if columns.contains(&Column::IsBad) {
        event.kind = Kind::Check;
    }
    for (at, cell) in cells
        .iter()
        .enumerate()
        .filter(|(_, cell)| !cell.is_empty())
    {
        let guess = match columns.is_empty() {
            true if looks_like_id(cell) => Column::Id,
            true if kind(cell).is_some_and(|kind| kind != Kind::Condemn) => Column::Status,
            _ => Column::Reason,
        };
        let refuse = |why: &dyn std::fmt::Display| format!("{:?} {why}", excerpt(cell, 60));
        let time = || match format.parse(cell.as_bytes()) {
            Ok(stamp) if stamp.clock <= Clock::Local && stamp.micros >= EARLIEST_MICROS => {
                Timestamp::from_microsecond(stamp.micros).map_err(|error| refuse(&error))
            }
            Ok(_) => Err(refuse(&"is no date")),
            Err(error) => Err(refuse(&format_args!(
                "{error}; --date-order dmy or mdy says which comes first"
            ))),
        };
        match columns.get(at).copied().unwrap_or(guess) {
            Column::Other if kind(cell).is_some_and(|kind| kind != Kind::Condemn) => {
                warn(refuse(
                    &"is in a column that is not read; name it status if it says that the card is well",
                ));
            }
            Column::Other => {}
            _ if is_missing(cell) => {}
            Column::Reason => reasons.push(&**cell),
            Column::Model => event.model = Some(cell.clone()),
            Column::Date => {
                event.time = Some(time()?)
                    .filter(|time| *time <= latest(template.time))
                    .ok_or_else(|| refuse(&"is in the future"))?
                    .min(template.time)
            }
            Column::Parole => event.parole = Some(time()?),
            Column::Status => {
                event.kind = kind(cell)
                    .ok_or_else(|| refuse(&"is no known status; use condemned, pardoned or seen"))?
            }
            Column::IsBad => match &*cell.to_lowercase() {
                "yes" | "y" | "true" | "1" | "x" => event.kind = Kind::Condemn,
                "no" | "n" | "false" | "0" => {}
                _ => return Err(refuse(&"is neither yes nor no")),
            },
            _ if is_rounded(cell) => {
                rounded = Some(refuse(
                    &"is a serial that a spreadsheet has rounded, and its digits are lost",
                ))
            }
            column => match digits(cell).parse::<Id>() {
                Ok(Id::Uuid(uuid)) if event.uuid.is_none() => event.uuid = Some(uuid),
                Ok(Id::Serial(serial)) if event.serial.is_none() && column != Column::Uuid => {
                    event.serial = Some(serial)
                }
                Ok(_) => {
                    return Err(refuse(
                        &"is a second id in one row, or is in the wrong column",
                    ));
                }
                Err(why) if column == Column::Serial => {
                    warn(refuse(&format_args!("{why}, and was left out")))
                }
                Err(why) => return Err(refuse(&why)),
            },
        }
    }
    if event.key().is_none() {
        return Err(rounded.unwrap_or("this row has no usable UUID or serial".into()));
    }
    rounded
        .into_iter()
        .for_each(|why| warn(format!("{why}; the UUID is used alone")));
    let is_short = |serial: &&str| {
        (11..13).contains(&serial.len()) && serial.bytes().all(|byte| byte.is_ascii_digit())
    };
    if let Some(serial) = event.serial.as_ref().map(Serial::as_str).filter(is_short) {
        warn(format!(
            "{serial} is shorter than NVIDIA's 13 digits, and may have lost a leading zero; it matches with or without one"
        ));
    }
    if !reasons.is_empty() {
        event.reason = reasons.join("; ");
    }
    Ok(event)
}

/// Another zone or another cluster's clock may be a little ahead.
pub(super) fn latest(now: Timestamp) -> Timestamp {
    now + jiff::SignedDuration::from_hours(24)
}

fn kind(status: &str) -> Option<Kind> {
    match &*status.to_lowercase() {
        "condemned" | "parole" | "bad" | "faulty" | "fail" | "failed" | "broken" | "dead"
        | "defective" | "rma" | "blocked" | "banned" => Some(Kind::Condemn),
        "pardoned" | "suspended" | "repaired" | "fixed" | "cleared" => Some(Kind::Pardon),
        "seen" | "ok" | "good" | "healthy" | "pass" | "passed" => Some(Kind::Check),
        _ => None,
    }
}

/// For one that is in memory already. [`export::read`] takes any size.
fn read_export(text: &str, now: Timestamp) -> Result<Imported, Refusal> {
    let mut batch = Batch::default();
    export::read(&mut text.as_bytes(), now, &mut |item| {
        match item {
            Item::Event(event) => batch.events.push(*event),
            Item::Evidence { digest, text } => _ = batch.evidence.insert(digest, text),
        }
        Ok(())
    })?;
    Ok(Imported {
        batch,
        warnings: Vec::new(),
        is_list: false,
    })
}
