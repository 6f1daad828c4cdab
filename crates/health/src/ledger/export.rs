//! The format of `ledger export`, written and read one item at a time.
//!
//! It is one JSON object: `{"wattchdog_ledger": 1, "events": [...], "evidence": {DIGEST: TEXT}}`.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read, Write};

use jiff::Timestamp;
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::error::Category;
use wattchdog_text::display::excerpt;

use super::Event;
use super::import::{Item, Refusal, latest};

const FORMAT: u32 = 1;
/// Of one event or one check's output, so that a string without end cannot take all memory.
const ITEM_LIMIT: u64 = 2 << 30;
const BUFFER: usize = 64 << 10;

/// Writes the events. [`Self::finish`] goes on to the evidence.
pub struct EventWriter<W> {
    out: W,
    separator: &'static str,
}

pub struct EvidenceWriter<W> {
    out: W,
    separator: &'static str,
}

impl<W: Write> EventWriter<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        write!(out, r#"{{"wattchdog_ledger":{FORMAT},"events":["#)?;
        Ok(Self { out, separator: "" })
    }

    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        self.out
            .write_all(std::mem::replace(&mut self.separator, ",").as_bytes())?;
        Ok(serde_json::to_writer(&mut self.out, event)?)
    }

    pub fn finish(mut self) -> io::Result<EvidenceWriter<W>> {
        self.out.write_all(br#"],"evidence":{"#)?;
        Ok(EvidenceWriter {
            out: self.out,
            separator: "",
        })
    }
}

impl<W: Write> EvidenceWriter<W> {
    pub fn write(&mut self, digest: &str, text: &str) -> io::Result<()> {
        self.out
            .write_all(std::mem::replace(&mut self.separator, ",").as_bytes())?;
        serde_json::to_writer(&mut self.out, digest)?;
        self.out.write_all(b":")?;
        Ok(serde_json::to_writer(&mut self.out, text)?)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write_all(b"}}\n")?;
        self.out.flush()
    }
}

/// Whether a file that begins like this is an export, and no list.
pub fn is_export(start: &str) -> bool {
    start.trim_start().starts_with('{')
}

/// Takes each item that is in order. Its error ends the reading.
pub type Sink<'a> = &'a mut dyn FnMut(Item) -> Result<(), String>;

/// Checks the whole file. Nothing that `sink` was given may be used unless this succeeds.
pub fn read(source: &mut dyn Read, now: Timestamp, sink: Sink) -> Result<(), Refusal> {
    let item_bytes = Cell::new(0);
    let source = BufReader::with_capacity(
        BUFFER,
        Counted {
            source,
            item_bytes: &item_bytes,
        },
    );
    let mut json = serde_json::Deserializer::from_reader(source);
    let mut reader = Reader {
        now,
        sink,
        item_bytes: &item_bytes,
        events: 0,
    };
    json.deserialize_map(WholeExport(&mut reader))
        .and_then(|()| json.end())
        .map_err(|error| {
            let why = match error.classify() {
                Category::Syntax | Category::Eof => format!("this is no whole export: {error}"),
                Category::Data | Category::Io => error.to_string(),
            };
            (error.line().max(1), why)
        })
}

struct Counted<'a> {
    source: &'a mut dyn Read,
    /// Read since the last item ended.
    item_bytes: &'a Cell<u64>,
}

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.item_bytes.get() > ITEM_LIMIT {
            return Err(io::Error::other(format!(
                "one item is larger than {} GiB",
                ITEM_LIMIT >> 30
            )));
        }
        let count = self.source.read(buffer)?;
        self.item_bytes.set(self.item_bytes.get() + count as u64);
        Ok(count)
    }
}

struct Reader<'a> {
    now: Timestamp,
    sink: &'a mut dyn FnMut(Item) -> Result<(), String>,
    item_bytes: &'a Cell<u64>,
    events: u64,
}

impl Reader<'_> {
    fn take(&mut self, item: Item) -> Result<(), String> {
        self.item_bytes.set(0);
        self.events += u64::from(matches!(item, Item::Event(_)));
        match &item {
            Item::Event(event) if event.key().is_none() => {
                Err(format!("event {} names no GPU", self.events))
            }
            Item::Event(event) if event.time > latest(self.now) => Err(format!(
                "event {} is dated in the future; check the clocks",
                self.events
            )),
            Item::Evidence { digest, text } if *digest != super::digest(text) => Err(format!(
                "the evidence {} has been changed since it was exported",
                excerpt(digest, 64)
            )),
            _ => (self.sink)(item),
        }
    }
}

struct WholeExport<'r, 'a>(&'r mut Reader<'a>);

impl<'de> Visitor<'de> for WholeExport<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a ledger's export")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut has_format = false;
        let mut has_events = false;
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "wattchdog_ledger" => {
                    has_format = true;
                    if fields.next_value::<u32>()? > FORMAT {
                        return Err(de::Error::custom("this is from a newer release"));
                    }
                }
                "events" => {
                    has_events = true;
                    fields.next_value_seed(EventList(self.0))?;
                }
                "evidence" => fields.next_value_seed(EvidenceMap(self.0))?,
                _ => _ = fields.next_value::<IgnoredAny>()?,
            }
        }
        match has_format && has_events {
            true => Ok(()),
            false => Err(de::Error::custom(
                "this is no whole export: it needs `wattchdog_ledger` and `events`",
            )),
        }
    }
}

struct EventList<'r, 'a>(&'r mut Reader<'a>);

impl<'de> DeserializeSeed<'de> for EventList<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for EventList<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of events")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            self.0.take(Item::Event(event)).map_err(de::Error::custom)?;
        }
        Ok(())
    }
}

struct EvidenceMap<'r, 'a>(&'r mut Reader<'a>);

impl<'de> DeserializeSeed<'de> for EvidenceMap<'_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        json.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for EvidenceMap<'_, '_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("evidence by its digest")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut evidence: A) -> Result<(), A::Error> {
        while let Some((digest, text)) = evidence.next_entry()? {
            self.0
                .take(Item::Evidence { digest, text })
                .map_err(de::Error::custom)?;
        }
        Ok(())
    }
}
