//! What one card's telemetry showed, cell by cell.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::grid::{Cells, Grid, TICKS, overlap, seconds};
use super::steps::Steps;
use crate::read::{Identity, Quantity};
use crate::trace::{Device, Gauge, PeerGroup};

/// Monitoring and a desktop keep a card below this utilisation, in percent.
const BUSY_FROM: f32 = 3.0;
/// The smallest CUDA context takes more MiB than this, and the driver alone less.
const CONTEXT_MEMORY: f32 = 200.0;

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
    pub raised: u16,
    /// As `known`, weighted by the utilisation.
    pub weighted: u16,
}

#[derive(Clone, Default)]
pub struct Track {
    steps: Steps,
    pub cells: Cells<GaugeCell>,
}

/// The gauges of a whole card, or of one MIG slice.
#[derive(Clone, Default)]
pub struct Gauges {
    pub utilisation: Track,
    pub memory: Track,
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
    pub power: Cells<PowerCell>,
    /// By MIG slice. The whole card's have an empty name.
    pub gauges: BTreeMap<String, Gauges>,
    pub tenancies: Vec<Tenancy>,
    /// The time in which it counts as part of the fleet, whether it was read or not.
    pub presence: Range<i64>,
    steps: Steps,
    owners: Arc<[usize]>,
}

/// The cells, and the time outside which readings are left out.
#[derive(Clone)]
pub struct Frame {
    pub grid: Grid,
    pub span: Range<i64>,
}

impl Frame {
    #[inline]
    fn cut(&self, span: &Range<i64>) -> impl Iterator<Item = (usize, Range<i64>)> + use<> {
        self.grid.cut(overlap(span, &self.span))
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

impl Track {
    fn add(cells: &mut Cells<GaugeCell>, frame: &Frame, quantity: Quantity, span: &Range<i64>, value: f32) {
        let (threshold, weight) = match quantity {
            Quantity::Memory => (CONTEXT_MEMORY, 0.0),
            _ => (BUSY_FROM, (value / 100.0).min(1.0)),
        };
        for (at, part) in frame.cut(span) {
            let ticks = frame.grid.ticks(at, &part);
            let cell = cells.get_mut(at);
            cell.known = cell.known.saturating_add(ticks);
            cell.weighted = cell.weighted.saturating_add((f32::from(ticks) * weight + 0.5) as u16);
            if value >= threshold {
                cell.raised = cell.raised.saturating_add(ticks);
            }
        }
    }

    fn finish(&mut self, frame: &Frame, quantity: Quantity) {
        self.steps.finish(|span, value| Self::add(&mut self.cells, frame, quantity, &span, value));
    }
}

impl Card {
    /// `nobody` is the owner of readings that have no labels.
    pub fn new(device: &Device, nobody: usize) -> Self {
        Self {
            id: String::new(),
            identity: device.identity.clone(),
            peer_group: device.peer_group.clone(),
            power: Cells::default(),
            gauges: BTreeMap::new(),
            tenancies: Vec::new(),
            presence: 0..0,
            steps: Steps::default(),
            owners: [nobody].into(),
        }
    }

    /// Takes readings that are later than all before. `handovers` are the owners from each time on, in order.
    pub fn add(&mut self, frame: &Frame, device: &Device, handovers: Vec<(i64, Arc<[usize]>)>) {
        let mut handovers = handovers.into_iter().peekable();
        let mut steps = std::mem::take(&mut self.steps);
        steps.feed(&device.power, |span, watts| {
            while let Some((_, owners)) = handovers.next_if(|handover| handover.0 <= span.start) {
                self.owners = owners;
            }
            self.add_power(frame, &span, watts);
        });
        if let Some((_, owners)) = handovers.take_while(|handover| handover.0 <= steps.newest()).last() {
            self.owners = owners;
        }
        self.steps = steps;

        for Gauge { slice, quantity, readings } in &device.gauges {
            let gauges = self.gauges.entry(slice.clone()).or_default();
            let track =
                if *quantity == Quantity::Memory { &mut gauges.memory } else { &mut gauges.utilisation };
            track
                .steps
                .feed(readings, |span, value| Track::add(&mut track.cells, frame, *quantity, &span, value));
        }
    }

    pub fn finish(&mut self, frame: &Frame) {
        std::mem::take(&mut self.steps).finish(|span, watts| self.add_power(frame, &span, watts));
        for gauges in self.gauges.values_mut() {
            gauges.utilisation.finish(frame, Quantity::Utilisation);
            gauges.memory.finish(frame, Quantity::Memory);
        }
    }

    #[inline]
    fn add_power(&mut self, frame: &Frame, span: &Range<i64>, watts: f32) {
        let span = overlap(span, &frame.span);
        if span.is_empty() {
            return;
        }
        let deciwatts = (watts * 10.0) as u16;
        for (at, part) in frame.cut(&span) {
            let cell = self.power.get_mut(at);
            if cell.ticks == 0 || deciwatts < cell.lowest_deciwatts {
                cell.lowest_deciwatts = deciwatts;
            }
            cell.joules += watts * seconds(&part) as f32;
            cell.ticks = cell.ticks.saturating_add(frame.grid.ticks(at, &part));
        }
        match self.tenancies.last_mut() {
            Some(last) if last.span.end == span.start && last.owners == self.owners => {
                last.span.end = span.end
            }
            _ => self.tenancies.push(Tenancy { span, owners: self.owners.clone() }),
        }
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
        slice.and_then(|slice| self.gauges.get(slice)).or(self.gauges.get(""))
    }
}
