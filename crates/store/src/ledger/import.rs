//! Adds any amount to the ledger, in little memory and without holding the write lock for long.
//!
//! An import is first gathered in a [`Spool`], so that a bad file writes nothing. It is then written in many
//! short transactions, and one that is interrupted can be run again.

use std::fs::File;
use std::io::{self, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::AnyConnection;
use wattchdog_health::ledger::import::Item;
use wattchdog_health::ledger::{Event, Kind};
use wattchdog_runtime::store::Result;

use super::ageing::note_uses;
use super::{append_all, pack};
use crate::write_lock::BulkPace;
use crate::{SqlStore, run};

/// A block is one transaction. It ends at either of these.
const BLOCK_ITEMS: usize = 500;
const BLOCK_BYTES: usize = 1 << 20;

/// A digest, and its text as the store keeps it.
type PackedEvidence = (String, String);

/// Items of one kind: the blocks that are in the file, and the one that is being filled.
#[derive(Default)]
struct Blocks {
    written: Vec<Range<u64>>,
    /// JSON values, one after the other.
    open: Vec<u8>,
    open_items: usize,
}

impl Blocks {
    fn push(&mut self, file: &File, item: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer(&mut self.open, item)?;
        self.open_items += 1;
        if self.open_items >= BLOCK_ITEMS || self.open.len() >= BLOCK_BYTES {
            self.close(file)?;
        }
        Ok(())
    }

    fn close(&mut self, mut file: &File) -> io::Result<()> {
        if self.open_items > 0 {
            let start = file.metadata()?.len();
            file.write_all(&self.open)?;
            self.written.push(start..start + self.open.len() as u64);
            self.open.clear();
            self.open_items = 0;
        }
        Ok(())
    }
}

/// An import that has been read, on disk.
pub struct Spool {
    file: File,
    decisions: Blocks,
    checks: Blocks,
    evidence: Blocks,
}

impl Spool {
    /// `file` is empty, and needs no name.
    pub fn new(file: File) -> Self {
        Self {
            file,
            decisions: Blocks::default(),
            checks: Blocks::default(),
            evidence: Blocks::default(),
        }
    }

    /// Events should come in order of time.
    pub fn push(&mut self, item: &Item) -> io::Result<()> {
        match item {
            Item::Event(event) if event.kind == Kind::Check => self.checks.push(&self.file, event),
            Item::Event(event) => self.decisions.push(&self.file, event),
            Item::Evidence { digest, text } => {
                self.evidence.push(&self.file, &(digest, pack(text)?))
            }
        }
    }

    fn read<T: DeserializeOwned>(&self, block: &Range<u64>) -> io::Result<Vec<T>> {
        let mut bytes = vec![0; (block.end - block.start) as usize];
        self.file.read_exact_at(&mut bytes, block.start)?;
        Ok(serde_json::Deserializer::from_slice(&bytes)
            .into_iter()
            .collect::<serde_json::Result<_>>()?)
    }
}

/// Evidence that no event refers to is left out, since nothing would ever show or remove it.
async fn add_evidence(tx: &mut AnyConnection, evidence: Vec<PackedEvidence>) -> sqlx::Result<()> {
    for (digest, packed) in evidence {
        let insert = sqlx::query(
            "INSERT INTO gpu_evidence (digest, packed) SELECT digest, $2 FROM gpu_evidence_uses WHERE digest = $1
             ON CONFLICT DO NOTHING",
        );
        insert.bind(digest).bind(packed).execute(&mut *tx).await?;
    }
    Ok(())
}

impl SqlStore {
    /// Gives the number of events that were new. A gate may act on the ledger at any moment, so:
    ///
    /// 1. What the events need of their evidence is noted first, so that ageing cannot take it meanwhile.
    /// 2. Evidence comes before the events that refer to it.
    /// 3. Decisions are written newest first, so that no decision holds that the file itself overturns.
    pub async fn import(&self, mut spool: Spool) -> Result<u64> {
        run(async {
            for blocks in [&mut spool.decisions, &mut spool.checks, &mut spool.evidence] {
                blocks.close(&spool.file)?;
            }
            let event_blocks = || {
                spool
                    .decisions
                    .written
                    .iter()
                    .rev()
                    .chain(&spool.checks.written)
            };
            let mut pace = BulkPace::default();
            if !spool.evidence.written.is_empty() {
                for block in event_blocks() {
                    let events: Vec<Event> = spool.read(block)?;
                    pace.run(self.in_transaction(async |tx| note_uses(tx, &events).await))
                        .await?;
                }
            }
            for block in &spool.evidence.written {
                let evidence = spool.read(block)?;
                pace.run(self.in_transaction(async |tx| add_evidence(tx, evidence).await))
                    .await?;
            }
            let mut added = 0;
            for block in event_blocks() {
                let events: Vec<Event> = spool.read(block)?;
                added += pace
                    .run(self.in_transaction(async |tx| append_all(tx, &events).await))
                    .await?;
            }
            Ok(added)
        })
        .await
    }

    async fn in_transaction<T>(
        &self,
        work: impl AsyncFnOnce(&mut AnyConnection) -> sqlx::Result<T>,
    ) -> crate::Result<T> {
        let mut tx = self.write().await?;
        let result = work(&mut tx).await?;
        tx.commit().await?;
        Ok(result)
    }
}
