//! Turns rows into readings, by a plan. This is the loop that a large file spends its time in.

mod templates;

use std::sync::Arc;

use foldhash::HashMap;
use wattchdog_text::number::{self, Mark, NumberError};
use wattchdog_text::stamp::Clock;
use wattchdog_text::stream::text;

use super::columns::{Columns, Plan, Time};
use super::identity::Key;
use super::series::{Collector, Reading};
use super::{Identity, Options, Quantity, Unit, exposition, memory};
use crate::Fault;

pub use templates::Table;

const SHAPE_LIMIT: usize = 10_000;

pub struct Rows<'a> {
    plan: Arc<Plan>,
    collector: &'a Collector,
    options: &'a Options,
    devices: Vec<Device>,
    by_key: HashMap<Vec<u8>, usize>,
    last_device: usize,
    /// All the cards of one poll often share a time, which is then parsed once.
    last_time: (Vec<u8>, i64),
    scratch: Vec<u8>,
}

struct Device {
    cells: Vec<Box<[u8]>>,
    /// Whose row came after this one's last time, and is likely to again.
    next: usize,
    targets: Vec<Target>,
    nameless: bool,
}

#[derive(Clone, Copy)]
struct Target {
    at: usize,
    slot: u32,
    scale: f64,
    mark: Mark,
    quantity: Quantity,
}

#[inline]
fn cell<'a>(cells: &[&'a [u8]], at: usize) -> &'a [u8] {
    cells.get(at).copied().unwrap_or_default()
}

/// Quicker than a call to `memcmp` for the few bytes of a name or a time.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len()
        && match a.len() {
            ..4 => a.iter().zip(b).all(|(a, b)| a == b),
            4..8 => {
                a.first_chunk::<4>() == b.first_chunk() && a.last_chunk::<4>() == b.last_chunk()
            }
            8..16 => {
                a.first_chunk::<8>() == b.first_chunk() && a.last_chunk::<8>() == b.last_chunk()
            }
            16..=32 => {
                a.last_chunk::<16>() == b.last_chunk() && a.first_chunk::<16>() == b.first_chunk()
            }
            _ => a == b,
        }
}

impl<'a> Rows<'a> {
    pub fn new(plan: Arc<Plan>, collector: &'a Collector, options: &'a Options) -> Self {
        let (devices, by_key, last_time, scratch) = Default::default();
        Self {
            plan,
            collector,
            options,
            devices,
            by_key,
            last_device: 0,
            last_time,
            scratch,
        }
    }

    #[inline]
    pub fn row(&mut self, cells: &[&[u8]], readings: &mut Vec<Reading>) -> Result<(), Fault> {
        let before = readings.len();
        if self.plan.time.is_none() && self.is_no_data(cells) {
            return Ok(());
        }
        self.read(cells, readings).or_else(|fault| {
            readings.truncate(before);
            if self.is_no_data(cells) {
                Ok(())
            } else {
                Err(fault)
            }
        })
    }

    #[inline]
    fn read(&mut self, cells: &[&[u8]], readings: &mut Vec<Reading>) -> Result<(), Fault> {
        let width = self.plan.names.len();
        if cells.len() > width
            && cells[width..]
                .iter()
                .any(|cell| !cell.trim_ascii().is_empty())
        {
            return Err(too_wide(cells.len(), width));
        }
        let time = self.time(cells)?;
        let device = self.device(cells)?;
        let device = &self.devices[device];
        for target in &device.targets {
            let value = target.value(cell(cells, target.at))?;
            if device.nameless && !value.is_nan() {
                return Err(Fault::new("this reading names no device"));
            }
            readings.push(Reading {
                slot: target.slot,
                time,
                value,
            });
        }
        Ok(())
    }

    fn is_no_data(&self, cells: &[&[u8]]) -> bool {
        is_no_data(&self.plan.names, self.plan.time.is_some(), cells)
    }

    #[inline]
    fn time(&mut self, cells: &[&[u8]]) -> Result<i64, Fault> {
        let Some(column @ Time { at, date_at, .. }) = &self.plan.time else {
            return Ok(0);
        };
        let mut bytes = cell(cells, *at);
        if let Some(date_at) = date_at {
            self.scratch.clear();
            self.scratch.extend(
                [cell(cells, *date_at).trim_ascii(), b" ", bytes.trim_ascii()]
                    .into_iter()
                    .flatten(),
            );
            bytes = &self.scratch;
        }
        if same(bytes, &self.last_time.0) && !bytes.is_empty() {
            return Ok(self.last_time.1);
        }
        let micros = parse_time(bytes, column, self.options)?;
        self.last_time.0.clear();
        self.last_time.0.extend_from_slice(bytes);
        self.last_time.1 = micros;
        Ok(micros)
    }

    #[inline]
    fn device(&mut self, cells: &[&[u8]]) -> Result<usize, Fault> {
        let plan = &*self.plan;
        let likely = self
            .devices
            .get(self.last_device)
            .map(|last| last.next)
            .filter(|&next| {
                let next_cells = &self.devices[next].cells;
                plan.keys
                    .iter()
                    .zip(next_cells)
                    .all(|(key, expected)| same(cell(cells, key.0), expected))
                    && plan
                        .metric
                        .is_none_or(|at| same(cell(cells, at), &next_cells[plan.keys.len()]))
            });
        self.last_device = match likely {
            Some(device) => device,
            None => self.look_up(cells)?,
        };
        Ok(self.last_device)
    }

    fn look_up(&mut self, cells: &[&[u8]]) -> Result<usize, Fault> {
        let key_cells = || {
            self.plan
                .keys
                .iter()
                .map(|key| key.0)
                .chain(self.plan.metric)
                .map(|at| cell(cells, at))
        };
        self.scratch.clear();
        for cell in key_cells() {
            self.scratch.extend_from_slice(cell);
            self.scratch.push(0);
        }
        let found = match self.by_key.get(&self.scratch) {
            Some(&found) => found,
            None => {
                let device = Device {
                    cells: key_cells().map(Box::from).collect(),
                    ..self.introduce(cells)?
                };
                self.by_key.insert(self.scratch.clone(), self.devices.len());
                self.devices.push(device);
                self.devices.len() - 1
            }
        };
        self.devices[self.last_device].next = found;
        Ok(found)
    }

    #[cold]
    fn introduce(&self, cells: &[&[u8]]) -> Result<Device, Fault> {
        let plan = &*self.plan;
        let texts: Vec<_> = plan
            .keys
            .iter()
            .map(|(at, key)| (*key, text(cell(cells, *at))))
            .collect();
        let of_row = Identity::of(texts.iter().map(|(key, text)| (*key, &**text)));
        let mut names = texts.iter().filter(|(key, _)| *key != Key::Owner);
        let is_keyed = names.clone().next().is_some();
        let nameless = plan.always_named && names.all(|(_, text)| text.trim().is_empty());
        if plan.time.as_ref().is_some_and(|time| time.is_bare) {
            self.collector.note_bare_times();
        }
        let mut targets = Vec::new();
        for value in &plan.values {
            let mut identity = of_row.clone();
            let of_metric = plan.metric.map(|at| {
                self.options
                    .meaning_of_reading(text(cell(cells, at)).trim())
            });
            let meaning = match of_metric {
                Some(Some(meaning)) => meaning.in_unit(self.options.unit),
                Some(None) => continue,
                None => value.meaning.clone(),
            };
            match &value.device {
                Some(device) if !is_keyed => identity = device.clone(),
                Some(device) => identity.extend(&device.label),
                None if plan.metric.is_some() && meaning.rest.contains(char::is_numeric) => {
                    identity.extend(&meaning.rest)
                }
                None => {}
            }
            identity.anonymous &= value.device.is_none();
            let in_name = exposition::labels_in(&plan.names[value.at]).unwrap_or_default();
            let in_row = plan
                .keys
                .iter()
                .zip(&texts)
                .map(|(key, text)| (&*plan.names[key.0], &*text.1));
            let labels = in_row.chain(in_name.iter().map(|(name, value)| (*name, &**value)));
            if let Some(tokens) = &self.options.tokens {
                identity = tokens.identity(labels, &self.options.kept_labels);
            } else {
                identity = identity.with_owner(labels, meaning.quantity, self.options);
            }
            let slot = self.collector.slot(
                &meaning,
                identity,
                "",
                plan.time.as_ref().map(|time| time.clock),
            )?;
            let (scale, quantity) = (meaning.scale.unwrap_or(1.0), meaning.quantity);
            targets.push(Target {
                at: value.at,
                slot,
                scale,
                mark: value.mark,
                quantity,
            });
        }
        Ok(Device {
            cells: Vec::new(),
            next: 0,
            targets,
            nameless,
        })
    }
}

fn parse_time(bytes: &[u8], column: &Time, options: &Options) -> Result<i64, Fault> {
    let stamp = column
        .format
        .parse(bytes)
        .map_err(|error| Fault::time(&text(bytes), &error))?;
    let alike = options.zone.is_none() && stamp.clock.max(column.clock) <= Clock::Local;
    if stamp.clock != column.clock && !alike {
        return Err(Fault::cell(
            &text(bytes),
            "is in a different time format from the others in its column",
        ));
    }
    Ok(stamp.micros)
}

/// An empty row, a comment, the header again, or a spreadsheet's totals.
#[cold]
pub fn is_no_data(header: &[String], may_have_sums: bool, cells: &[&[u8]]) -> bool {
    let texts = || cells.iter().map(|cell| text(cell).trim().to_lowercase());
    let Some(first) = texts().find(|cell| !cell.chars().all(|c| "-=:_*`".contains(c))) else {
        return true;
    };
    let mut names = header
        .iter()
        .zip(texts())
        .filter(|(_, cell)| cell.starts_with(char::is_alphabetic));
    let sums = [
        "total",
        "totals",
        "grand total",
        "sum",
        "average",
        "mean",
        "min",
        "max",
    ];
    first.starts_with('#') && !number::is_missing(&first)
        || may_have_sums
            && sums.contains(&first.trim_end_matches(':'))
            && texts().next() == Some(first)
        || names.any(|(name, cell)| name.to_lowercase() == cell)
}

#[cold]
fn too_wide(cells: usize, width: usize) -> Fault {
    Fault::new(format!(
        "this has {cells} cells, where the table has {width} columns"
    ))
    .help(
        "a decimal comma needs quotes, or another separator; --skip-bad-rows leaves such lines out",
    )
}

impl Target {
    #[inline]
    fn value(&self, cell: &[u8]) -> Result<f64, Fault> {
        let bytes = cell.trim_ascii();
        match number::plain(bytes, self.mark) {
            Some(value) => Ok(value * self.scale),
            None => self.read(bytes),
        }
    }

    fn read(&self, bytes: &[u8]) -> Result<f64, Fault> {
        let (bare, scale) = match bytes {
            [bare @ .., b' ', b'W'] if self.quantity == Quantity::Power => (bare, 1.0),
            [bare @ .., b' ', b'%'] if self.quantity == Quantity::Utilisation => (bare, 1.0),
            _ => (bytes, self.scale),
        };
        if let Some(value) = number::plain(bare, self.mark) {
            return Ok(value * scale);
        }
        let cell = text(bytes);
        let (value, unit) = match number::parse(&cell, self.mark) {
            Ok(Some(number)) => number,
            Ok(None) => return Ok(f64::NAN),
            Err(error @ NumberError::Unreadable) => return Err(Fault::cell(&cell, error)),
            Err(error) => {
                return Err(
                    Fault::cell(&cell, error).help("pass --decimal point or --decimal comma")
                );
            }
        };
        if let Some(size) = memory::unit(unit).filter(|_| self.quantity == Quantity::Memory) {
            return Ok(value * size);
        }
        let wanted = if self.quantity == Quantity::CpuPower {
            Quantity::Power
        } else {
            self.quantity
        };
        match Unit::of_cell(unit) {
            _ if unit.is_empty() => Ok(value * self.scale),
            _ if unit == "%" && wanted == Quantity::Utilisation => Ok(value),
            Some(unit) if unit.quantity == wanted => Ok(value * unit.size),
            _ => Err(Fault::cell(
                &cell,
                "has a unit that does not fit its column",
            )),
        }
    }
}

/// Rows that each bring their own header: JSON objects, and lines of named fields.
pub struct Records<'a> {
    collector: &'a Collector,
    options: &'a Options,
    shapes: HashMap<String, Rows<'a>>,
    shape: String,
}

impl<'a> Records<'a> {
    pub fn new(collector: &'a Collector, options: &'a Options) -> Self {
        Self {
            collector,
            options,
            shapes: HashMap::default(),
            shape: String::new(),
        }
    }

    pub fn record<N: AsRef<str>, V: AsRef<str>>(
        &mut self,
        fields: &[(N, V)],
        readings: &mut Vec<Reading>,
    ) -> Result<(), Fault> {
        self.shape.clear();
        for (name, value) in fields {
            // A plan is made from one record, so it only serves those with the same fields filled.
            let is_metric = matches!(name.as_ref(), "key" | "metric" | "name");
            let filled = if value.as_ref().is_empty() {
                "\0"
            } else {
                "\n"
            };
            self.shape.extend([
                name.as_ref(),
                if is_metric { value.as_ref() } else { "" },
                filled,
            ]);
        }
        if !self.shapes.contains_key(&self.shape) {
            if self.shapes.len() == SHAPE_LIMIT {
                self.shapes.clear();
            }
            let names = fields
                .iter()
                .map(|field| field.0.as_ref().to_owned())
                .collect();
            let sample = [fields
                .iter()
                .map(|field| field.1.as_ref().to_owned())
                .collect()];
            let plan = Columns {
                names,
                sample: &sample,
                mark: Mark::LikelyPoint,
                strict: true,
            }
            .plan(self.options)?;
            self.shapes.insert(
                self.shape.clone(),
                Rows::new(plan.into(), self.collector, self.options),
            );
        }
        match self
            .shapes
            .get_mut(&self.shape)
            .filter(|rows| !rows.plan.values.is_empty())
        {
            Some(rows) => rows.read(
                &Vec::from_iter(fields.iter().map(|field| field.1.as_ref().as_bytes())),
                readings,
            ),
            None => Ok(()),
        }
    }
}
