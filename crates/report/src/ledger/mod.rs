//! What the `ledger` commands answer. Their JSON fields are listed in `docs/ledger.md`.

pub mod claim;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;
use wattchdog_health::burn::Figure;
use wattchdog_health::ledger::{Entries, Entry, Event, Kind, Status};
use wattchdog_health::speed::cards::Measurements;
use wattchdog_health::{GpuUuid, Id, Serial};
use wattchdog_text::display::{count, excerpt, figure};

use crate::document::{Block, Document, Table};
use crate::{Report, spreadsheet};

const MOST_ROWS: usize = 100;

#[derive(Serialize, ToSchema)]
pub struct Gpu {
    #[schema(value_type = Option<String>)]
    pub(crate) uuid: Option<GpuUuid>,
    #[schema(value_type = Option<String>)]
    pub(crate) serial: Option<Serial>,
    #[schema(value_type = String)]
    pub status: Status,
    pub(crate) model: Option<String>,
    pub(crate) since: Option<Timestamp>,
    pub(crate) reason: Option<String>,
    pub(crate) parole: Option<Timestamp>,
    pub(crate) last_seen: Option<Timestamp>,
}

pub(crate) fn minute(time: Timestamp) -> String {
    time.strftime("%F %R").to_string()
}

impl Gpu {
    /// Those to refuse come first.
    pub fn all(entries: &Entries, now: Timestamp) -> Vec<Self> {
        Self::of(entries.shown(), entries, now)
    }

    pub fn of<'a>(
        chosen: impl Iterator<Item = &'a Entry>,
        entries: &Entries,
        now: Timestamp,
    ) -> Vec<Self> {
        let mut all = Vec::from_iter(chosen.map(|entry| {
            let decision = entries.decision(entry.uuid.as_ref(), entry.serial.as_ref());
            Self {
                uuid: entry.uuid.clone(),
                serial: entry.serial.clone(),
                status: Status::of(decision, now),
                model: entry.model.clone(),
                since: decision.map(|decision| decision.time),
                reason: decision.map(|decision| decision.reason.clone()),
                parole: decision.and_then(|decision| decision.parole),
                last_seen: entry.last_seen,
            }
        }));
        all.sort_by_key(|gpu| gpu.status);
        all
    }

    pub fn id(&self) -> &str {
        self.uuid
            .as_ref()
            .map(GpuUuid::as_str)
            .or(self.serial.as_ref().map(Serial::as_str))
            .unwrap_or_default()
    }

    pub fn is(&self, id: &Id) -> bool {
        id.names(self.uuid.as_ref(), self.serial.as_ref())
    }
}

fn table(gpus: &[Gpu]) -> Option<Block> {
    let rows = Vec::from_iter(gpus.iter().take(MOST_ROWS).map(|gpu| {
        vec![
            ("UUID", gpu.uuid.as_ref().map(|uuid| uuid.as_str().into())),
            (
                "Serial",
                gpu.serial.as_ref().map(|serial| serial.as_str().into()),
            ),
            ("Status", Some(gpu.status.to_string())),
            ("Since (UTC)", gpu.since.map(minute)),
            ("Parole", gpu.parole.map(minute)),
            (
                "Reason",
                gpu.reason.as_ref().map(|reason| excerpt(reason, 60)),
            ),
        ]
    }));
    (!rows.is_empty()).then(|| Block::Table(Table::of_known(rows, 6)))
}

#[derive(Default, Serialize)]
pub struct Listing {
    pub store: String,
    pub gpus: Vec<Gpu>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<Event>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<BTreeMap<String, String>>,
    /// How many events were written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub added: Option<u64>,
    pub warnings: Vec<String>,
}

impl Listing {
    /// `answer` leads, or else a count of the GPUs.
    pub fn report(self, answer: Option<String>) -> Report<Self> {
        let mut document = Document::default();
        let [condemned, paroled] = [Status::Condemned, Status::Parole]
            .map(|status| self.gpus.iter().filter(|gpu| gpu.status == status).count());
        let usual = || {
            format!(
                "{} in {}: {condemned} condemned, {paroled} on parole.",
                count(self.gpus.len() as u64, "GPU"),
                self.store
            )
        };
        document.push(Block::Answer(vec![answer.unwrap_or_else(usual)]));
        document.blocks.extend(table(&self.gpus));
        if self.gpus.len() > MOST_ROWS {
            document.line(format!("--json has {} more.", self.gpus.len() - MOST_ROWS));
        }
        document.blocks.extend(self.events.as_deref().map(history));
        Report {
            json: self,
            document,
        }
    }
}

impl Gpu {
    pub const CSV_HEADER: &str = "uuid,serial,status,model,since,parole,reason\n";

    /// As `ledger import` reads them, below the header.
    pub fn csv_rows(gpus: &[Self]) -> String {
        let rows = gpus.iter().map(|gpu| {
            let text =
                |text: &Option<String>| spreadsheet::text(text.as_deref().unwrap_or_default());
            let time =
                |time: Option<Timestamp>| time.map(|time| time.to_string()).unwrap_or_default();
            let (uuid, serial) = (
                gpu.uuid.as_ref().map_or("", GpuUuid::as_str),
                gpu.serial.as_ref().map_or("", Serial::as_str),
            );
            [
                uuid.into(),
                serial.into(),
                gpu.status.to_string(),
                text(&gpu.model),
                time(gpu.since),
                time(gpu.parole),
                text(&gpu.reason),
            ]
        });
        spreadsheet::lines(rows)
    }
}

/// The figures of `burn` by which cards are compared.
fn speeds(measurements: &Measurements) -> Option<String> {
    let speed = |what: Figure| {
        Some(format!(
            "{} {}",
            figure(*measurements.figures.get(what.into_str())?, 3),
            what.unit()
        ))
    };
    Some(format!(
        "{}, {}",
        speed(Figure::SustainedTflops)?,
        speed(Figure::MemoryGbPerS)?
    ))
}

fn history(events: &[Event]) -> Block {
    let rows = events[events.len().saturating_sub(MOST_ROWS)..]
        .iter()
        .map(|event| {
            let place = event
                .place
                .as_ref()
                .map(|place| [&place.node, &place.instance, &place.provider, &place.zone]);
            let place = Vec::from_iter(
                place
                    .into_iter()
                    .flatten()
                    .filter(|part| !part.is_empty())
                    .cloned(),
            )
            .join(", ");
            let what = match event.kind {
                Kind::Check if let Some(remedy) = event.remedy => format!("had a {remedy}"),
                Kind::Check => event
                    .verdict
                    .map_or("seen".into(), |verdict| format!("checked: {verdict}")),
                Kind::Condemn => format!("condemned by {}", event.by),
                Kind::Pardon if event.suspends => format!("suspended by {}", event.by),
                Kind::Pardon => format!("pardoned by {}", event.by),
            };
            let known = |text: String| Some(text).filter(|text| !text.is_empty());
            vec![
                ("Time (UTC)", Some(minute(event.time))),
                ("Event", Some(what)),
                ("Where", known(place)),
                ("Measured", event.measurements.as_ref().and_then(speeds)),
                ("Why", known(excerpt(&event.reason, 160))),
            ]
        });
    Block::Table(Table::of_known(rows.collect(), 5))
}
