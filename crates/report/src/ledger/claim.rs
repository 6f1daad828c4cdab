//! The evidence for a provider.

use std::collections::BTreeMap;
use std::ops::Range;

use jiff::Timestamp;
use serde::Serialize;
use wattchdog_energy::money::Price;
use wattchdog_health::ledger::claim::{Claim, Stay};
use wattchdog_health::{GpuUuid, Id, Serial};
use wattchdog_text::display::{count, figure};

use super::minute;
use crate::document::{Block, Document, Table};
use crate::{Report, spreadsheet};

#[derive(Serialize)]
pub struct Claims {
    /// `None` if the claim reaches back as far as the ledger.
    start: Option<Timestamp>,
    end: Timestamp,
    hours: f64,
    cost: Option<f64>,
    machines: usize,
    unpriced_machines: usize,
    gpus: Vec<Gpu>,
    /// Machines that the gate replaced, and that are not listed under a card.
    replaced: Vec<Replaced>,
    #[serde(skip)]
    currency: Price,
}

#[derive(Serialize)]
struct Gpu {
    uuid: Option<GpuUuid>,
    serial: Option<Serial>,
    model: Option<String>,
    fault: String,
    condemned: Timestamp,
    instances: Vec<Instance>,
    #[serde(skip)]
    raw: Option<String>,
}

#[derive(Serialize)]
struct Replaced {
    fault: String,
    #[serde(flatten)]
    instance: Instance,
}

#[derive(Default, Serialize)]
struct Instance {
    instance: String,
    node: String,
    provider: String,
    instance_type: String,
    zone: String,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    came_back: bool,
    hours: f64,
    cost: Option<f64>,
}

impl Instance {
    fn new(stay: &Stay, hours: f64) -> Self {
        let place = stay.place.clone();
        Self {
            instance: place.instance,
            node: place.node,
            provider: place.provider,
            instance_type: place.instance_type,
            zone: place.zone,
            from: Some(stay.from),
            to: Some(stay.to),
            came_back: stay.is_return,
            hours,
            cost: place.price_per_hour.map(|hourly| hourly * hours),
        }
    }

    fn csv_row(&self, gpu: Option<&Gpu>, fault: &str) -> [String; 14] {
        let text = |text: Option<&str>| spreadsheet::text(text.unwrap_or_default());
        let time =
            |time: Option<Timestamp>| time.map_or(String::new(), |time| format!("{time:.0}"));
        [
            text(gpu.and_then(|gpu| gpu.uuid.as_ref()).map(GpuUuid::as_str)),
            text(gpu.and_then(|gpu| gpu.serial.as_ref()).map(Serial::as_str)),
            text(gpu.and_then(|gpu| gpu.model.as_deref())),
            spreadsheet::text(fault),
            time(gpu.map(|gpu| gpu.condemned)),
            spreadsheet::text(&self.instance),
            spreadsheet::text(&self.node),
            spreadsheet::text(&self.provider),
            spreadsheet::text(&self.zone),
            time(self.from),
            time(self.to),
            format!("{:.3}", self.hours),
            self.cost.map_or(String::new(), |cost| format!("{cost:.2}")),
            spreadsheet::text(&self.instance_type),
        ]
    }

    fn cells(&self, currency: &Price) -> Vec<(&'static str, Option<String>)> {
        let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        vec![
            ("Instance", known(&self.instance)),
            ("Node", known(&self.node)),
            ("Provider", known(&self.provider)),
            ("Type", known(&self.instance_type)),
            ("Zone", known(&self.zone)),
            ("From (UTC)", self.from.map(minute)),
            ("To", self.to.map(minute)),
            ("Hours", Some(format!("{:.2}", self.hours))),
            ("Cost", self.cost.map(|cost| currency.show(cost))),
        ]
    }
}

impl Gpu {
    fn describe(&self, document: &mut Document, currency: &Price) {
        let serial = self
            .serial
            .as_ref()
            .map(|serial| serial.as_str().to_owned());
        document.heading(match &self.uuid {
            Some(uuid) => uuid.as_str().to_owned(),
            None => format!("Serial {}", serial.as_deref().unwrap_or_default()),
        });
        let returns = self
            .instances
            .iter()
            .filter(|instance| instance.came_back)
            .count();
        let facts = [
            ("Serial", serial),
            ("Model", self.model.clone()),
            ("Fault", Some(self.fault.clone())),
            ("Condemned", Some(format!("{} UTC", minute(self.condemned)))),
            ("Came back", Some(count(returns as u64, "time"))),
        ];
        let known = facts
            .into_iter()
            .filter_map(|(name, text)| Some((name, text?)));
        document.push(Block::Facts(known.collect()));
        if !self.instances.is_empty() {
            let rows = self
                .instances
                .iter()
                .map(|instance| instance.cells(currency));
            document.push(Block::Table(Table::of_known(rows.collect(), 1)));
        }
        if let Some(raw) = &self.raw {
            document.push(Block::Raw("The output that condemned it", raw.clone()));
        }
    }
}

impl Claims {
    /// Each claim comes with the raw output that condemned the card, and each replaced machine with its fault.
    /// A machine with two bad cards is counted under the first.
    pub fn new(
        claims: Vec<(Claim, Option<String>)>,
        replaced: &[(Stay, String)],
        span: &Range<Timestamp>,
        currency: Price,
    ) -> Self {
        let mut counted = BTreeMap::<(String, String), f64>::new();
        let mut instance = |stay: &Stay| {
            let (name, boot) = stay.machine();
            let so_far = counted.entry((name.into(), boot.into())).or_default();
            let hours = (stay.hours - *so_far).max(0.0);
            *so_far += hours;
            Instance::new(stay, hours)
        };
        let gpus = Vec::from_iter(claims.into_iter().map(|(claim, raw)| Gpu {
            uuid: claim.entry.uuid,
            serial: claim.entry.serial,
            model: claim.entry.model,
            fault: claim.decision.reason,
            condemned: claim.decision.time,
            instances: claim.stays.iter().map(&mut instance).collect(),
            raw,
        }));
        let replaced = Vec::from_iter(replaced.iter().map(|(stay, fault)| Replaced {
            fault: fault.clone(),
            instance: instance(stay),
        }));
        let of_cards = gpus.iter().flat_map(|gpu| &gpu.instances);
        let all = of_cards.chain(replaced.iter().map(|machine| &machine.instance));
        Self {
            start: Some(span.start).filter(|start| *start > Timestamp::UNIX_EPOCH),
            end: span.end,
            hours: counted.values().fold(0.0, |sum, hours| sum + hours),
            cost: all
                .clone()
                .filter_map(|instance| instance.cost)
                .reduce(|sum, cost| sum + cost),
            machines: counted.len(),
            unpriced_machines: all
                .filter(|instance| instance.cost.is_none() && instance.hours > 0.0)
                .count(),
            gpus,
            replaced,
            currency,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.gpus.is_empty() && self.replaced.is_empty()
    }

    pub fn covers(&self, id: &Id) -> bool {
        self.gpus
            .iter()
            .any(|gpu| id.names(gpu.uuid.as_ref(), gpu.serial.as_ref()))
    }

    pub fn csv(&self) -> String {
        let mut rows = Vec::new();
        for gpu in &self.gpus {
            let none = gpu.instances.is_empty().then(Instance::default);
            rows.extend(
                gpu.instances
                    .iter()
                    .chain(&none)
                    .map(|instance| instance.csv_row(Some(gpu), &gpu.fault)),
            );
        }
        rows.extend(
            self.replaced
                .iter()
                .map(|machine| machine.instance.csv_row(None, &machine.fault)),
        );
        let header = [
            "uuid",
            "serial",
            "model",
            "fault",
            "condemned",
            "instance",
            "node",
            "provider",
            "zone",
            "from",
            "to",
            "hours",
            "cost",
            "instance_type",
        ];
        spreadsheet::table(header, rows.into_iter())
    }

    fn answer(&self) -> Vec<String> {
        let cost = self.cost.map_or(String::new(), |cost| {
            format!(", which cost {}", self.currency.show(cost))
        });
        let mut faults = count(self.gpus.len() as u64, "faulty GPU");
        if !self.replaced.is_empty() {
            faults += &format!(" and {}", count(self.replaced.len() as u64, "other fault"));
        }
        let machines = count(self.machines as u64, "machine");
        let mut lines = vec![format!(
            "{faults} took {} hours on {machines}{cost}.",
            figure(self.hours, 2)
        )];
        lines.extend(self.start.map(|start| {
            format!(
                "This is from {} to {} UTC.",
                minute(start),
                minute(self.end)
            )
        }));
        lines.push(
            "A machine counts from the fault or, if it came with the fault, from its boot.".into(),
        );
        lines.push("It counts until it was terminated or back in service. Where that is not known, it counts until its last check.".into());
        lines
    }

    pub fn report(self) -> Report<Self> {
        let mut document = Document {
            title: "Claim for faulty GPUs".into(),
            blocks: vec![Block::Answer(self.answer())],
        };
        if self.unpriced_machines > 0 {
            document.caveat(format!(
                "There is no price for {}.",
                count(self.unpriced_machines as u64, "machine")
            ));
        }
        for gpu in &self.gpus {
            gpu.describe(&mut document, &self.currency);
        }
        if !self.replaced.is_empty() {
            document.heading("Other machines that were replaced");
            let rows = self
                .replaced
                .iter()
                .map(|machine| machine.instance.cells(&self.currency));
            document.push(Block::Table(Table::of_known(rows.collect(), 1)));
            for Replaced { fault, instance } in &self.replaced {
                document.line(format!("{}: {fault}", instance.node));
            }
        }
        Report {
            json: self,
            document,
        }
    }
}
