//! `ledger export`. It holds one page of the ledger at a time.

use std::io::{self, BufWriter, Write, stdout};

use jiff::Timestamp;
use wattchdog_health::ledger::export::EventWriter;
use wattchdog_report::Exit;
use wattchdog_report::ledger::Gpu;
use wattchdog_runtime::store::StoreError;
use wattchdog_store::{EventCursor, SqlStore};

use crate::console;
use wattchdog_app::error::Result;

const BUFFER: usize = 64 << 10;

/// Why an export ended early.
enum Stop {
    Store(StoreError),
    Output(io::Error),
}

impl From<StoreError> for Stop {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

pub async fn json(store: &SqlStore) -> Result<Exit> {
    conclude(write_json(store, BufWriter::with_capacity(BUFFER, stdout())).await)
}

pub async fn csv(store: &SqlStore, now: Timestamp) -> Result<Exit> {
    conclude(write_csv(store, now, stdout()).await)
}

fn conclude(result: std::result::Result<(), Stop>) -> Result<Exit> {
    match result {
        Ok(()) => {}
        Err(Stop::Output(error)) => console::note_lost_output(&error),
        Err(Stop::Store(error)) => return Err(error.into()),
    }
    Ok(Exit::Good)
}

/// The evidence is read after the events, so an event that is added meanwhile has its evidence too.
async fn write_json(store: &SqlStore, out: impl Write) -> std::result::Result<(), Stop> {
    let mut events = EventWriter::new(out)?;
    let mut cursor = EventCursor::default();
    loop {
        let page = store.next_events(&mut cursor).await?;
        if page.is_empty() {
            break;
        }
        page.iter().try_for_each(|event| events.write(event))?;
    }
    let mut evidence = events.finish()?;
    let mut last = String::new();
    loop {
        let page = store.digests_after(&last).await?;
        if page.is_empty() {
            return Ok(evidence.finish()?);
        }
        for digest in page {
            if let Some(text) = store.evidence(&digest).await? {
                evidence.write(&digest, &text)?;
            }
            last = digest;
        }
    }
}

async fn write_csv(
    store: &SqlStore,
    now: Timestamp,
    mut out: impl Write,
) -> std::result::Result<(), Stop> {
    out.write_all(Gpu::CSV_HEADER.as_bytes())?;
    let mut last = String::new();
    loop {
        let (page, related) = store.next_entries(&mut last).await?;
        if page.is_empty() {
            return Ok(out.flush()?);
        }
        out.write_all(Gpu::csv_rows(&Gpu::of(page.iter(), &related, now)).as_bytes())?;
    }
}
