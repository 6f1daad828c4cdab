//! Reads and checks all of a file for `ledger import`, before anything is written.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use wattchdog_health::ledger::import::{self, Item, Refusal};
use wattchdog_health::ledger::{Event, Kind, export};
use wattchdog_store::{Location, Spool, SqlStore};
use wattchdog_text::stamp::DateOrder;
use wattchdog_text::stream::{self, Stream};

use wattchdog_app::error::{Error, Result};
use wattchdog_app::telemetry;

/// A list is read whole, since its layout shows only then. An export has no limit.
const LIST_LIMIT: usize = 1 << 30;

/// A file in which no mistake was found.
pub struct Checked {
    pub spool: Spool,
    pub summary: Summary,
    pub warnings: Vec<String>,
}

pub struct Summary {
    /// What the file's events are called.
    pub noun: &'static str,
    pub events: u64,
    pub condemnations: u64,
}

impl Checked {
    fn push(&mut self, item: Item) -> std::result::Result<(), String> {
        if let Item::Event(event) = &item {
            self.summary.events += 1;
            self.summary.condemnations += u64::from(event.kind == Kind::Condemn);
        }
        self.spool.push(&item).map_err(no_room)
    }
}

fn no_room(error: io::Error) -> String {
    format!("the import's temporary copy cannot be written ({error})")
}

/// A SQLite store's disk has to take the import in any case, and `$TMPDIR` is often small.
fn temporary_file(location: &Location) -> io::Result<File> {
    match location {
        Location::Folder(folder) => tempfile::tempfile_in(folder),
        Location::Postgres(_) => tempfile::tempfile(),
    }
}

fn open(file: &Path) -> io::Result<Stream<'static>> {
    let source: Box<dyn Read + Send> = if file == "-" {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file)?)
    };
    Stream::open(source)
}

/// `template` gives a listed card its time, its reason and who imported it.
pub async fn read(
    store: &SqlStore,
    location: &Location,
    file: &Path,
    template: &Event,
    order: Option<DateOrder>,
) -> Result<Checked> {
    let name = telemetry::name_of(file);
    let unreadable = |error: io::Error| Error::new(format!("{name}: {error}"));
    let refuse = |(line, why): Refusal| Error::new(format!("{name}, line {line}: {why}"));
    let source = open(file).map_err(unreadable)?;
    let spool = Spool::new(temporary_file(location).map_err(|error| Error::new(no_room(error)))?);
    let summary = Summary {
        noun: "event",
        events: 0,
        condemnations: 0,
    };
    let mut checked = Checked {
        spool,
        summary,
        warnings: Vec::new(),
    };
    if export::is_export(&source.head()) {
        export::read(&mut source.into_reader(), template.time, &mut |item| {
            checked.push(item)
        })
        .map_err(refuse)?;
        return Ok(checked);
    }

    let bytes = source.rest(LIST_LIMIT).map_err(unreadable)?;
    let text = stream::text(&bytes);
    let mut imported = import::read(&text, template, order).map_err(refuse)?;
    let rows = imported.batch.events.len() as u64;
    if imported.is_list {
        checked.summary.noun = "row";
        imported.keep_changes(&store.entries(true).await?, template.time);
    }
    // Rows of one time go by their keys, so that each transaction touches few pages of the indexes.
    imported
        .batch
        .events
        .sort_by_cached_key(|event| (event.time, event.key()));
    let events = imported
        .batch
        .events
        .into_iter()
        .map(|event| Item::Event(Box::new(event)));
    let evidence = imported
        .batch
        .evidence
        .into_iter()
        .map(|(digest, text)| Item::Evidence { digest, text });
    events
        .chain(evidence)
        .try_for_each(|item| checked.push(item))
        .map_err(Error::new)?;
    checked.summary.events = rows;
    checked.warnings = imported.warnings;
    Ok(checked)
}
