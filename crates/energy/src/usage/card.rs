//! What one card's telemetry showed, cell by cell.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use wattchdog_text::stamp::SECOND;

use super::grid::{Cells, Grid, TICKS, overlap, seconds};
use super::steps::Steps;
use crate::read::{Identity, Quantity};
use crate::trace::{Device, Gauge, PeerGroup};

/// Monitoring and a desktop keep a card below this utilisation, in percent.
const BUSY_FROM: f32 = 3.0;
/// The smallest CUDA context takes more MiB than this, and the driver alone less.
const CONTEXT_MEMORY: f32 = 200.0;
/// No reading stands for longer. A gauge's stands for no longer than its card's power does, or the second.
const LONGEST_STEP: i64 = 7200 * SECOND;
const LONGEST_GAUGE_STEP: i64 = 900 * SECOND;

#[derive(Clone, Copy, Default)]
pub struct PowerCell {
    joules: f32,
    pub ticks: u16,
    lowest_deciwatts: u16,
}

/// Each figure is in ticks.
#[derive(Clone, Copy, Default)]
pub struct GaugeCell {
    pub known: u16,
    /// The card was busy, or its memory held a context.
    raised: u16,
    /// As `known`, weighted by the utilisation.
    weighted: u16,
}

/// Where the readings of some time are added up. A cell in which the card changed hands has a slot for each
/// holder, so that one's work is never taken for the other's.
#[derive(Clone, Copy)]
pub enum Slot {
    Cell(usize),
    /// From this one of the card's handovers to the next, or to the end of its cell.
    AfterHandover(usize),
}

#[derive(Clone, Default)]
pub struct Track<T> {
    steps: Steps,
    pub cells: Cells<T>,
    after_handovers: Vec<T>,
}

/// The gauges of a whole card, or of one MIG slice.
#[derive(Clone, Default)]
pub struct Gauges {
    pub utilisation: Track<GaugeCell>,
    pub memory: Track<GaugeCell>,
}

/// A stretch in which a card was read without a gap, and under the same labels.
pub struct Tenancy {
    pub span: Range<i64>,
    /// Places in the fleet's list of owners.
    pub owners: Arc<[usize]>,
}

pub struct Card {
    pub id: String,
    pub identity: Arc<Identity>,
    pub peer_group: PeerGroup,
    pub power: Track<PowerCell>,
    /// By MIG slice. The whole card's have an empty name.
    pub gauges: BTreeMap<String, Gauges>,
    pub tenancies: Vec<Tenancy>,
    /// The times at which its owners changed, in order.
    handovers: Vec<i64>,
    owners: Arc<[usize]>,
}

/// The cells, and the time outside which readings are left out.
#[derive(Clone)]
pub struct Frame {
    pub grid: Grid,
    pub span: Range<i64>,
}

#[inline]
fn slot_at(grid: &Grid, handovers: &[i64], cell: usize, time: i64) -> Slot {
    match handovers
        .partition_point(|handover| *handover <= time)
        .checked_sub(1)
    {
        Some(last) if handovers[last] > grid.start_of(cell) => Slot::AfterHandover(last),
        _ => Slot::Cell(cell),
    }
}

impl PowerCell {
    pub fn watts(self, grid: &Grid) -> f64 {
        let measured = f64::from(self.ticks.max(1)) / TICKS as f64 * grid.width as f64 / 1e6;
        f64::from(self.joules) / measured
    }

    pub fn lowest_watts(self) -> f64 {
        f64::from(self.lowest_deciwatts) / 10.0
    }
}

impl GaugeCell {
    /// The share of the known time in which it was raised.
    pub fn raised_share(self) -> Option<f64> {
        (self.known > 0).then(|| f64::from(self.raised) / f64::from(self.known))
    }

    /// From 0 to 1.
    pub fn mean_utilisation(self) -> Option<f64> {
        (self.known > 0).then(|| f64::from(self.weighted) / f64::from(self.known))
    }
}

impl<T: Copy + Default> Track<T> {
    #[inline]
    pub fn get(&self, slot: Slot) -> T {
        match slot {
            Slot::Cell(cell) => self.cells.get(cell),
            Slot::AfterHandover(handover) => self
                .after_handovers
                .get(handover)
                .copied()
                .unwrap_or_default(),
        }
    }

    #[inline]
    fn get_mut(&mut self, slot: Slot) -> &mut T {
        match slot {
            Slot::Cell(cell) => self.cells.get_mut(cell),
            Slot::AfterHandover(handover) => {
                if self.after_handovers.len() <= handover {
                    self.after_handovers.resize(handover + 1, T::default());
                }
                &mut self.after_handovers[handover]
            }
        }
    }
}

impl Track<GaugeCell> {
    #[inline]
    fn add(
        &mut self,
        frame: &Frame,
        handovers: &[i64],
        quantity: Quantity,
        span: &Range<i64>,
        value: f32,
    ) {
        let (threshold, weight) = match quantity {
            Quantity::Memory => (CONTEXT_MEMORY, 0.0),
            _ => (BUSY_FROM, (value / 100.0).min(1.0)),
        };
        for (at, part) in frame.grid.cut(overlap(span, &frame.span)) {
            let ticks = frame.grid.ticks(at, &part);
            // By its middle, since a gauge may be read a moment before or after the power.
            let cell = self.get_mut(slot_at(
                &frame.grid,
                handovers,
                at,
                part.start.midpoint(part.end),
            ));
            cell.known = cell.known.saturating_add(ticks);
            cell.weighted = cell
                .weighted
                .saturating_add((f32::from(ticks) * weight + 0.5) as u16);
            if value >= threshold {
                cell.raised = cell.raised.saturating_add(ticks);
            }
        }
    }

    fn finish(&mut self, frame: &Frame, handovers: &[i64], quantity: Quantity) {
        std::mem::take(&mut self.steps)
            .finish(|span, value| self.add(frame, handovers, quantity, &span, value));
    }
}

impl Card {
    /// `unlabelled` is the owner of readings that have no labels.
    pub fn new(device: &Device, unlabelled: usize) -> Self {
        Self {
            id: String::new(),
            identity: device.identity.clone(),
            peer_group: device.peer_group.clone(),
            power: Track::default(),
            gauges: BTreeMap::new(),
            tenancies: Vec::new(),
            handovers: Vec::new(),
            owners: [unlabelled].into(),
        }
    }

    /// Takes readings that are later than all before. `changes` are the owners from each time on, in order.
    pub fn add(&mut self, frame: &Frame, device: &Device, changes: Vec<(i64, Arc<[usize]>)>) {
        let mut changes = changes.into_iter().peekable();
        let mut steps = std::mem::take(&mut self.power.steps);
        steps.feed(&device.power, LONGEST_STEP, |span, watts| {
            while let Some((_, owners)) = changes.next_if(|change| change.0 <= span.start) {
                self.owners = owners;
            }
            self.add_power(frame, &span, watts);
        });
        if let Some((_, owners)) = changes
            .take_while(|change| change.0 <= steps.newest())
            .last()
        {
            self.owners = owners;
        }
        let longest = steps.longest.max(LONGEST_GAUGE_STEP);
        self.power.steps = steps;

        for Gauge {
            slice,
            quantity,
            readings,
        } in &device.gauges
        {
            let gauges = self.gauges.entry(slice.clone()).or_default();
            let track = if *quantity == Quantity::Memory {
                &mut gauges.memory
            } else {
                &mut gauges.utilisation
            };
            let mut steps = std::mem::take(&mut track.steps);
            steps.feed(readings, longest, |span, value| {
                track.add(frame, &self.handovers, *quantity, &span, value)
            });
            track.steps = steps;
        }
    }

    pub fn finish(&mut self, frame: &Frame) {
        std::mem::take(&mut self.power.steps)
            .finish(|span, watts| self.add_power(frame, &span, watts));
        for gauges in self.gauges.values_mut() {
            gauges
                .utilisation
                .finish(frame, &self.handovers, Quantity::Utilisation);
            gauges
                .memory
                .finish(frame, &self.handovers, Quantity::Memory);
        }
    }

    #[inline]
    fn add_power(&mut self, frame: &Frame, span: &Range<i64>, watts: f32) {
        let span = overlap(span, &frame.span);
        if span.is_empty() {
            return;
        }
        match self.tenancies.last_mut() {
            Some(last) if last.span.end == span.start && last.owners == self.owners => {
                last.span.end = span.end
            }
            last => {
                if last.is_some_and(|last| last.owners != self.owners) {
                    self.handovers.push(span.start);
                }
                self.tenancies.push(Tenancy {
                    span: span.clone(),
                    owners: self.owners.clone(),
                });
            }
        }
        let deciwatts = (watts * 10.0) as u16;
        for (at, part) in frame.grid.cut(span) {
            let cell = self
                .power
                .get_mut(self.slot_at(&frame.grid, at, part.start));
            if cell.ticks == 0 || deciwatts < cell.lowest_deciwatts {
                cell.lowest_deciwatts = deciwatts;
            }
            cell.joules += watts * seconds(&part) as f32;
            cell.ticks = cell.ticks.saturating_add(frame.grid.ticks(at, &part));
        }
    }

    #[inline]
    pub fn slot_at(&self, grid: &Grid, cell: usize, time: i64) -> Slot {
        slot_at(grid, &self.handovers, cell, time)
    }

    /// From its first reading to the end of its last.
    pub fn read_span(&self) -> Range<i64> {
        match (self.tenancies.first(), self.tenancies.last()) {
            (Some(first), Some(last)) => first.span.start..last.span.end,
            _ => 0..0,
        }
    }

    /// The gauges that speak for a MIG slice, or for the whole card.
    pub fn gauges_of(&self, slice: Option<&str>) -> Option<&Gauges> {
        slice
            .and_then(|slice| self.gauges.get(slice))
            .or(self.gauges.get(""))
    }
}
