//! The evidence for a provider.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use wattchdog_energy::money::Price;
use wattchdog_energy::units::figure;
use wattchdog_health::ledger::claim::{Claim, Stay};
use wattchdog_text::display::count;

use super::minute;
use crate::document::{Block, Document, Table};
use crate::{Report, spreadsheet};

#[derive(Serialize)]
pub struct Claims {
    hours: f64,
    cost: Option<f64>,
    machines: usize,
    unpriced_machines: usize,
    gpus: Vec<Gpu>,
    #[serde(skip)]
    price: Price,
}

#[derive(Serialize)]
struct Gpu {
    uuid: Option<String>,
    serial: Option<String>,
    model: Option<String>,
    fault: String,
    condemned: Timestamp,
    instances: Vec<Instance>,
    #[serde(skip)]
    raw: Option<String>,
}

#[derive(Clone, Default, Serialize)]
struct Instance {
    instance: String,
    node: String,
    provider: String,
    zone: String,
    from: Option<Timestamp>,
    to: Option<Timestamp>,
    came_back: bool,
    hours: f64,
    cost: Option<f64>,
}

impl Claims {
    /// Each claim comes with the raw output that condemned the card. A machine with two bad cards is
    /// counted under the first.
    pub fn new(claims: Vec<(Claim, Option<String>)>, price: Option<Price>) -> Self {
        let mut counted = BTreeMap::<(String, String), f64>::new();
        let gpus = Vec::from_iter(claims.into_iter().map(
            |(
                Claim {
                    entry,
                    decision,
                    stays,
                    ..
                },
                raw,
            )| {
                let instance = |stay: &Stay| {
                    let so_far = counted
                        .entry((stay.machine().0.into(), stay.machine().1.into()))
                        .or_default();
                    let hours = (stay.hours - *so_far).max(0.0);
                    *so_far += hours;
                    let hourly = stay
                        .place
                        .price_per_hour
                        .or(price.as_ref().map(|price| price.amount));
                    let [instance, node, provider, zone] = [
                        &stay.place.instance,
                        &stay.place.node,
                        &stay.place.provider,
                        &stay.place.zone,
                    ]
                    .map(String::clone);
                    let (from, to) = (Some(stay.from), Some(stay.to));
                    Instance {
                        instance,
                        node,
                        provider,
                        zone,
                        from,
                        to,
                        came_back: stay.is_return,
                        hours,
                        cost: hourly.map(|hourly| hourly * hours),
                    }
                };
                Gpu {
                    uuid: entry.uuid.map(|uuid| uuid.as_str().into()),
                    serial: entry.serial.map(|serial| serial.as_str().into()),
                    model: entry.model,
                    fault: decision.reason,
                    condemned: decision.time,
                    instances: stays.iter().map(instance).collect(),
                    raw,
                }
            },
        ));
        let all = || gpus.iter().flat_map(|gpu| &gpu.instances);
        Self {
            hours: counted.values().fold(0.0, |sum, hours| sum + hours),
            cost: all()
                .filter_map(|instance| instance.cost)
                .reduce(|sum, cost| sum + cost),
            machines: counted.len(),
            unpriced_machines: all()
                .filter(|instance| instance.cost.is_none() && instance.hours > 0.0)
                .count(),
            gpus,
            price: price.unwrap_or_default(),
        }
    }

    pub fn csv(&self) -> String {
        let rows = self.gpus.iter().flat_map(|gpu| {
            let none = gpu.instances.is_empty().then(Instance::default);
            gpu.instances
                .iter()
                .cloned()
                .chain(none)
                .map(move |machine| {
                    let named = [&gpu.uuid, &gpu.serial, &gpu.model]
                        .map(|text| text.clone().unwrap_or_default());
                    let [uuid, serial, model] = named.map(|text| spreadsheet::text(&text));
                    let [fault, instance, node, provider, zone] = [
                        &gpu.fault,
                        &machine.instance,
                        &machine.node,
                        &machine.provider,
                        &machine.zone,
                    ]
                    .map(|text| spreadsheet::text(text));
                    let [condemned, from, to] = [Some(gpu.condemned), machine.from, machine.to]
                        .map(|time| time.map(|time| format!("{time:.0}")).unwrap_or_default());
                    let (hours, cost) = (
                        format!("{:.3}", machine.hours),
                        machine
                            .cost
                            .map(|cost| format!("{cost:.2}"))
                            .unwrap_or_default(),
                    );
                    [
                        uuid, serial, model, fault, condemned, instance, node, provider, zone,
                        from, to, hours, cost,
                    ]
                })
        });
        spreadsheet::table(
            [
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
            ],
            rows,
        )
    }

    pub fn report(self) -> Report<Self> {
        let mut document = Document {
            title: "Claim for faulty GPUs".into(),
            blocks: Vec::new(),
        };
        let cost = self.cost.map_or(String::new(), |cost| {
            format!(", which cost {}", self.price.show(cost))
        });
        let (gpus, machines) = (
            count(self.gpus.len() as u64, "faulty GPU"),
            count(self.machines as u64, "machine"),
        );
        document.push(Block::Answer(vec![
            format!("{gpus} took {} hours on {machines}{cost}.", figure(self.hours, 2)),
            "A machine counts until it was last seen: from the fault or, if it came with the faulty card, from its boot.".into(),
        ]));
        if self.unpriced_machines > 0 {
            document.caveat(format!(
                "There is no price for {}.",
                count(self.unpriced_machines as u64, "machine")
            ));
        }
        for gpu in &self.gpus {
            document.heading(gpu.uuid.clone().unwrap_or(format!(
                "Serial {}",
                gpu.serial.as_deref().unwrap_or_default()
            )));
            let returns = count(
                gpu.instances
                    .iter()
                    .filter(|instance| instance.came_back)
                    .count() as u64,
                "time",
            );
            let facts = [
                ("Serial", gpu.serial.clone()),
                ("Model", gpu.model.clone()),
                ("Fault", Some(gpu.fault.clone())),
                ("Condemned", Some(format!("{} UTC", minute(gpu.condemned)))),
                ("Came back", Some(returns)),
            ];
            document.push(Block::Facts(
                facts
                    .into_iter()
                    .filter_map(|(name, text)| Some((name, text?)))
                    .collect(),
            ));
            let known = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
            let rows = Vec::from_iter(gpu.instances.iter().map(|instance| {
                vec![
                    ("Instance", known(&instance.instance)),
                    ("Node", known(&instance.node)),
                    ("Provider", known(&instance.provider)),
                    ("Zone", known(&instance.zone)),
                    ("From (UTC)", instance.from.map(minute)),
                    ("To", instance.to.map(minute)),
                    ("Hours", Some(format!("{:.2}", instance.hours))),
                    ("Cost", instance.cost.map(|cost| self.price.show(cost))),
                ]
            }));
            document
                .blocks
                .extend((!rows.is_empty()).then(|| Block::Table(Table::of_known(rows, 1))));
            document.blocks.extend(
                gpu.raw
                    .clone()
                    .map(|raw| Block::Raw("The output that condemned it", raw)),
            );
        }
        Report {
            json: self,
            document,
        }
    }
}
