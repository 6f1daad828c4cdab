//! The ledger's SQL. A row that cannot be read is an error, and never a card that is not there.

pub(crate) mod ageing;
pub(crate) mod import;
pub(crate) mod pages;
mod runs;

use std::collections::BTreeSet;
use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, Executor, FromRow, Row};
use wattchdog_health::ledger::claim::Claim;
use wattchdog_health::ledger::{self, Batch, Decision, Entries, Entry, Event, Kind};
use wattchdog_health::{GpuUuid, Id, Serial};
use wattchdog_runtime::store::Result;

use crate::rows::{ROWS_A_STATEMENT, places, storable};
use crate::write_lock::Purpose;
use crate::{Backend, SqlStore, run};

pub(crate) const ENTRY: &str =
    "gpu, serial_key, serial, model, ruling, ruled_at, reason, parole_at, seen_at, suspended";

fn damaged(why: impl ToString) -> sqlx::Error {
    sqlx::Error::Decode(format!("the ledger is damaged: {}", why.to_string()).into())
}

/// Keys are written into the statement, which is then one message with nothing to prepare. They are
/// made only from parsed ids, so they hold no quote.
fn list<'a>(keys: impl IntoIterator<Item = &'a str>) -> String {
    let is_plain = |key: &&str| {
        key.bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-:".contains(&byte))
    };
    let keys = BTreeSet::from_iter(
        keys.into_iter()
            .inspect(|key| assert!(is_plain(key)))
            .chain(["-"]),
    );
    format!("('{}')", Vec::from_iter(keys).join("','"))
}

/// The columns of [`ENTRY`].
type Cells = (
    String,
    String,
    String,
    String,
    String,
    i64,
    String,
    i64,
    i64,
    i64,
);

pub(crate) fn entry(
    (key, _, serial, model, decision, ruled_at, reason, parole_at, seen_at, suspended): Cells,
) -> sqlx::Result<(String, Entry)> {
    let time = |micros: i64| Timestamp::from_microsecond(micros).map_err(damaged);
    let known = |micros: i64| {
        time(micros).map(|time| Some(time).filter(|time| *time != Timestamp::UNIX_EPOCH))
    };
    let entry = Entry {
        uuid: GpuUuid::parse(&key),
        serial: Serial::parse(&serial),
        model: Some(model).filter(|model| !model.is_empty()),
        decision: match &*decision {
            "" => None,
            "condemned" | "pardoned" => Some(Decision {
                is_condemned: decision == "condemned",
                is_suspended: suspended != 0,
                time: time(ruled_at)?,
                reason,
                parole: known(parole_at)?,
            }),
            other => return Err(damaged(other)),
        },
        last_seen: known(seen_at)?,
    };
    Ok((key, entry))
}

async fn entries<'a>(
    database: impl Executor<'a, Database = Any>,
    condition: &str,
) -> sqlx::Result<Entries> {
    let rows = sqlx::raw_sql(AssertSqlSafe(format!(
        "SELECT {ENTRY} FROM gpus WHERE {condition}"
    )))
    .fetch_all(database)
    .await?;
    rows.iter()
        .map(|row| entry(Cells::from_row(row)?))
        .collect::<sqlx::Result<_>>()
        .map(Entries)
}

/// As [`entries`], for SQLite. Its driver hands each row across threads, which costs more than finding
/// the row, so they come as one.
async fn entries_in_one_row(database: &AnyPool, condition: &str) -> sqlx::Result<Entries> {
    let query = format!(
        "SELECT json_group_array(json_array({ENTRY})) FROM (SELECT {ENTRY} FROM gpus WHERE {condition})"
    );
    let row = sqlx::raw_sql(AssertSqlSafe(query))
        .fetch_one(database)
        .await?;
    let rows: Vec<Cells> = serde_json::from_str(row.try_get(0)?).map_err(damaged)?;
    rows.into_iter()
        .map(entry)
        .collect::<sqlx::Result<_>>()
        .map(Entries)
}

/// The rest of a query for what [`SqlStore::look_up`] gives.
fn related(uuids: &[&GpuUuid], serials: &[&Serial]) -> String {
    let uuids = list(uuids.iter().map(|uuid| uuid.as_str()));
    let serials = list(serials.iter().map(|serial| serial.key()));
    format!(
        "serial_key IN {serials} UNION ALL SELECT {ENTRY} FROM gpus WHERE gpu IN {uuids} AND serial_key = ''
         UNION ALL SELECT {ENTRY} FROM gpus WHERE serial_key IN
             (SELECT serial_key FROM gpus WHERE gpu IN {uuids} AND serial_key <> '' AND serial_key NOT IN {serials})"
    )
}

fn events(texts: Vec<String>) -> sqlx::Result<Vec<Event>> {
    texts
        .iter()
        .map(|text| serde_json::from_str(text).map_err(damaged))
        .collect()
}

impl SqlStore {
    /// The entries of these UUIDs, of these serials, and of every GPU that shares a serial with either.
    /// On PostgreSQL that is one round trip.
    pub async fn look_up(&self, uuids: &[&GpuUuid], serials: &[&Serial]) -> Result<Entries> {
        run(async {
            self.still_there()?;
            if matches!(self.backend, Backend::Sqlite { .. }) {
                // In a file the pages cost and the statements do not, and a card that its serial has
                // found need not be sought again by UUID.
                let mut found = entries_in_one_row(&self.readers, &related(&[], serials)).await?;
                let rest = Vec::from_iter(
                    uuids
                        .iter()
                        .copied()
                        .filter(|uuid| !found.0.contains_key(uuid.as_str())),
                );
                if !rest.is_empty() {
                    found.0.extend(
                        entries_in_one_row(&self.readers, &related(&rest, &[]))
                            .await?
                            .0,
                    );
                }
                return Ok(found);
            }
            let condition = related(uuids, serials);
            // The pool would first test an idle connection, which is a round trip too.
            if let Some(mut idle) = self.readers.try_acquire()
                && let Ok(found) = entries(&mut *idle, &condition).await
            {
                return Ok(found);
            }
            Ok(entries(&self.readers, &condition).await?)
        })
        .await
    }

    /// All of them, or those that were ever condemned or pardoned.
    pub async fn entries(&self, only_ruled: bool) -> Result<Entries> {
        let ruled = "ruling <> '' OR serial_key IN (SELECT serial_key FROM gpus WHERE ruling <> '' AND serial_key <> '')";
        run(async { Ok(entries(&self.readers, if only_ruled { ruled } else { "1 = 1" }).await?) })
            .await
    }

    /// Those with a decision, by their keys.
    pub async fn decided_after(&self, after: &str, limit: u32) -> Result<Entries> {
        let query = format!(
            "SELECT {ENTRY} FROM gpus WHERE ruling <> '' AND gpu > $1 ORDER BY gpu LIMIT $2"
        );
        let query = sqlx::query_as(AssertSqlSafe(query))
            .bind(storable(after))
            .bind(i64::from(limit));
        run(async {
            Ok(Entries(
                query
                    .fetch_all(&self.readers)
                    .await?
                    .into_iter()
                    .map(entry)
                    .collect::<sqlx::Result<_>>()?,
            ))
        })
        .await
    }

    pub async fn condemned_count(&self) -> Result<u64> {
        let query = sqlx::query_scalar::<_, i64>(
            "SELECT count(*) FROM gpus WHERE ruling <> '' AND ruling = 'condemned'",
        );
        run(async { Ok(query.fetch_one(&self.readers).await? as u64) }).await
    }

    /// A GPU's own events, and those of its serial alone. `entries` are what its id looks up.
    pub async fn history_of(&self, entries: &Entries, id: &Id) -> Result<Vec<Event>> {
        let (uuid, _) = id.parts();
        let related = entries.0.iter().filter(|(_, entry)| {
            uuid.is_none() || entry.uuid.is_none() || entry.uuid.as_ref() == uuid
        });
        self.history(Some(&Vec::from_iter(related.map(|(key, _)| key.clone()))))
            .await
    }

    /// With the output that condemned it.
    pub async fn claim_of(
        &self,
        entry: &Entry,
        decision: &Decision,
    ) -> Result<(Claim, Option<String>)> {
        let keys = [
            wattchdog_health::ledger::key(entry.uuid.as_ref(), None),
            wattchdog_health::ledger::key(None, entry.serial.as_ref()),
        ];
        let history = self
            .history(Some(&Vec::from_iter(keys.into_iter().flatten())))
            .await?;
        let claim = Claim::of(entry.clone(), decision.clone(), &history);
        let raw = match &claim.evidence {
            Some(digest) => self.evidence(digest).await?,
            None => None,
        };
        Ok((claim, raw))
    }

    pub async fn has_ledger_entries(&self) -> Result<bool> {
        run(async {
            Ok(sqlx::query("SELECT 1 FROM gpus LIMIT 1")
                .fetch_optional(&self.readers)
                .await?
                .is_some())
        })
        .await
    }

    /// The events under these keys, or all, in order of time.
    pub async fn history(&self, keys: Option<&[String]>) -> Result<Vec<Event>> {
        run(async {
            let only = keys.map_or(String::new(), |keys| {
                format!("WHERE gpu IN {}", list(keys.iter().map(String::as_str)))
            });
            let query = AssertSqlSafe(format!(
                "SELECT event FROM gpu_events {only} ORDER BY at, kind, gpu, node"
            ));
            Ok(events(
                sqlx::query_scalar(query).fetch_all(&self.readers).await?,
            )?)
        })
        .await
    }

    /// The latest checks that saw this GPU, each with the GPUs that it saw beside it.
    pub async fn neighbours(&self, uuid: &GpuUuid) -> Result<Vec<Event>> {
        run(async {
            let query = "SELECT other.event FROM
                    (SELECT at, node FROM gpu_events WHERE gpu = $1 AND kind = 'check' ORDER BY at DESC LIMIT 20) AS own
                JOIN gpu_events AS other ON other.at = own.at AND other.node = own.node AND other.kind = 'check'
                ORDER BY other.at DESC";
            Ok(events(sqlx::query_scalar(query).bind(uuid.as_str()).fetch_all(&self.readers).await?)?)
        })
        .await
    }

    pub async fn evidence(&self, digest: &str) -> Result<Option<String>> {
        run(async {
            let query = sqlx::query_scalar("SELECT packed FROM gpu_evidence WHERE digest = $1")
                .bind(storable(digest));
            let Some(packed): Option<String> = query.fetch_optional(&self.readers).await? else {
                return Ok(None);
            };
            let mut text = String::new();
            GzDecoder::new(&STANDARD.decode(packed).map_err(damaged)?[..])
                .read_to_string(&mut text)?;
            Ok(Some(text))
        })
        .await
    }

    /// All of it or none, and on disk when this returns. Gives the number of events that were new.
    /// It holds the write lock throughout, so a large batch is for [`Self::import`].
    pub async fn record(&self, batch: &Batch) -> Result<u64> {
        run(async {
            let packed = Packed::new(batch)?;
            // A pardon stops a termination, as a `disarm` does.
            let has_pardon = batch.events.iter().any(|event| event.kind == Kind::Pardon);
            let mut tx = self
                .write_for(if has_pardon {
                    Purpose::Order
                } else {
                    Purpose::Record
                })
                .await?;
            let added = packed.write(&mut tx).await?;
            tx.commit().await?;
            Ok(added)
        })
        .await
    }
}

fn pack(text: &str) -> std::io::Result<String> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    packer.write_all(text.as_bytes())?;
    Ok(STANDARD.encode(packer.finish()?))
}

/// A batch with its evidence compressed, which is done before the write lock is taken.
pub(crate) struct Packed<'a>(&'a Batch, Vec<String>);

impl<'a> Packed<'a> {
    pub fn new(batch: &'a Batch) -> std::io::Result<Self> {
        Ok(Self(
            batch,
            batch
                .evidence
                .values()
                .map(|text| pack(text))
                .collect::<std::io::Result<_>>()?,
        ))
    }

    pub async fn write(self, tx: &mut AnyConnection) -> sqlx::Result<u64> {
        for (digest, packed) in self.0.evidence.keys().zip(self.1) {
            let insert = sqlx::query(
                "INSERT INTO gpu_evidence (digest, packed) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            );
            insert
                .bind(storable(digest))
                .bind(packed)
                .execute(&mut *tx)
                .await?;
        }
        append_all(tx, &self.0.events).await
    }
}

pub(crate) async fn append_all(tx: &mut AnyConnection, events: &[Event]) -> sqlx::Result<u64> {
    ageing::note_uses(tx, events).await?;
    runs::append(tx, events).await?;
    let mut added = 0;
    for events in events.chunks(ROWS_A_STATEMENT) {
        added += append(tx, events).await?;
    }
    Ok(added)
}

/// Of the entries that [`SqlStore::look_up`] gives, those with a decision of their own or on their serial.
pub(crate) async fn decisions(
    tx: &mut AnyConnection,
    uuids: &[&GpuUuid],
    serials: &[&Serial],
) -> sqlx::Result<Entries> {
    let related = format!("SELECT {ENTRY} FROM gpus WHERE {}", related(uuids, serials));
    let ruled = "ruling <> '' OR EXISTS (SELECT 1 FROM gpus AS board WHERE board.gpu = 'serial:' || related.serial_key)";
    entries(
        tx,
        &format!("gpu IN (SELECT gpu FROM ({related}) AS related WHERE {ruled})"),
    )
    .await
}

async fn append(connection: &mut AnyConnection, events: &[Event]) -> sqlx::Result<u64> {
    let keys = events
        .iter()
        .map(|event| event.key().ok_or_else(|| damaged("an event names no GPU")))
        .collect::<sqlx::Result<Vec<_>>>()?;
    let statement = format!(
        "INSERT INTO gpu_events (gpu, at, kind, node, event) VALUES {} ON CONFLICT DO NOTHING",
        places(events.len(), 5)
    );
    let mut insert = sqlx::query(AssertSqlSafe(statement));
    let Entries(mut changed) = entries(
        &mut *connection,
        &format!("gpu IN {}", list(keys.iter().map(String::as_str))),
    )
    .await?;
    for (key, event) in keys.into_iter().zip(events) {
        let kind = match event.kind {
            Kind::Check => "check",
            Kind::Condemn => "condemn",
            Kind::Pardon => "pardon",
        };
        let (node, json) = (
            event.place.as_ref().map_or("", |place| &place.node),
            serde_json::to_string(event).map_err(damaged)?,
        );
        insert = insert
            .bind(key.clone())
            .bind(event.time.as_microsecond())
            .bind(kind)
            .bind(storable(node))
            .bind(json);
        changed.entry(key).or_default().apply(event);
    }
    let added = insert.execute(&mut *connection).await?.rows_affected();

    let updates = Vec::from_iter(
        ENTRY
            .split(", ")
            .skip(1)
            .map(|column| format!("{column} = excluded.{column}")),
    )
    .join(", ");
    let statement = format!(
        "INSERT INTO gpus ({ENTRY}) VALUES {} ON CONFLICT (gpu) DO UPDATE SET {updates}",
        places(changed.len(), 10)
    );
    let (mut upsert, micros) = (
        sqlx::query(AssertSqlSafe(statement)),
        |time: Option<Timestamp>| time.map_or(0, |time| time.as_microsecond()),
    );
    for Entry {
        uuid,
        serial,
        model,
        decision,
        last_seen,
    } in changed.into_values()
    {
        let decision = decision.as_ref();
        upsert = (upsert.bind(ledger::key(uuid.as_ref(), serial.as_ref()).unwrap_or_default()))
            .bind(serial.as_ref().map_or("", Serial::key).to_owned())
            .bind(serial.as_ref().map_or("", Serial::as_str).to_owned())
            .bind(storable(&model.unwrap_or_default()))
            .bind(decision.map_or("", |decision| {
                if decision.is_condemned {
                    "condemned"
                } else {
                    "pardoned"
                }
            }))
            .bind(micros(decision.map(|decision| decision.time)))
            .bind(storable(decision.map_or("", |decision| &decision.reason)))
            .bind(micros(decision.and_then(|decision| decision.parole)))
            .bind(micros(last_seen))
            .bind(i64::from(
                decision.is_some_and(|decision| decision.is_suspended),
            ));
    }
    upsert.execute(connection).await.map(|_| added)
}
