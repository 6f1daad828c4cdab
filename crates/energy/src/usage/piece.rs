//! Decides what a holder did with a card in one cell. Every GPU-hour gets its state here.

use std::ops::Range;

use wattchdog_text::stamp::SECOND;

use super::card::{Card, GaugeCell, Gauges};
use super::grid::{Grid, seconds};
use super::holders::{Holder, Join};
use super::levels::Levels;
use super::tally::{Amount, State, Tally};
use crate::stats;

/// Two metrics of one scrape never cover quite the same time.
const NEARLY_ALL: f64 = 0.9;
const FULL_UTILISATION: f64 = 0.95;
/// A spinning card's lowest reading is at least this share of its mean. Real work varies more.
const FLAT: f64 = 0.85;
/// How far to each side a card must be mostly at rest for its work to be a probe's.
const PROBE_SURROUNDINGS: i64 = 300 * SECOND;
/// The mean utilisation that probes can cause, where the engine is known to run on this card, and where it
/// only may.
const PROBE_UTILISATION: f64 = 0.25;
const PROBE_UTILISATION_IF_UNSURE: f64 = 0.05;

/// One holder's share of a card, in one cell or a part of it.
pub struct Piece {
    pub cell: usize,
    pub span: Range<i64>,
    pub share: f64,
    /// The whole card's.
    pub watts: f64,
    pub lowest_watts: f64,
    /// The share of its time in which its state is known, and the share of that in which it worked.
    pub known: f64,
    pub busy: f64,
    /// Nobody holds the card.
    pub is_free: bool,
    /// Its memory is known to hold no context.
    pub is_empty: bool,
    /// Real requests came, whether or not a reading caught them.
    pub has_demand: bool,
    /// Full utilisation at idle power.
    pub spins: bool,
    /// The watts that a lesser fix than giving up the card would save.
    pub periodic_watts: f64,
    pub context_watts: f64,
}

/// All that is needed to judge one holder's time on one card.
pub struct Judge<'a> {
    pub grid: Grid,
    pub card: &'a Card,
    pub levels: &'a Levels,
    pub holder: &'a Holder,
    pub join: Option<&'a Join>,
    pub fleet_has_workloads: bool,
}

impl Judge<'_> {
    pub fn pieces(&self, span: Range<i64>, share: f64) -> impl Iterator<Item = Piece> {
        // A cell in which the card changed hands also shows the other holder's work, so its neighbour speaks for it.
        let whole = self.grid.cell_at(span.start + self.grid.width - 1)..self.grid.cell_at(span.end);
        let gauges = self.card.gauges_of(self.holder.slice());
        self.grid.cut(span).map(move |(cell, part)| {
            let witness = if whole.is_empty() { cell } else { cell.clamp(whole.start, whole.end - 1) };
            self.piece(cell, witness, part, share, gauges)
        })
    }

    fn piece(
        &self,
        cell: usize,
        witness: usize,
        span: Range<i64>,
        share: f64,
        gauges: Option<&Gauges>,
    ) -> Piece {
        let power = self.card.power.get(cell);
        let utilisation = gauges.map_or(GaugeCell::default(), |gauges| gauges.utilisation.cells.get(witness));
        let memory = gauges.and_then(|gauges| gauges.memory.cells.get(witness).raised_share());
        let is_empty = memory == Some(0.0);
        let has_demand = self.join.is_some_and(|join| join.traffic.get(cell).has_demand);

        let covered = f64::from(utilisation.known) / f64::from(self.card.power.get(witness).ticks.max(1));
        let (known, busy) = match utilisation.raised_share() {
            Some(busy) => {
                let is_a_probe = busy > 0.0 && gauges.is_some_and(|gauges| self.is_a_probe(witness, gauges));
                (if covered >= NEARLY_ALL { 1.0 } else { covered }, if is_a_probe { 0.0 } else { busy })
            }
            None if has_demand && self.join.is_some_and(|join| join.is_exact) => (1.0, 1.0),
            None if is_empty => (1.0, 0.0),
            None => (0.0, 0.0),
        };

        let watts = power.watts(&self.grid);
        let is_full = utilisation.mean_utilisation().is_some_and(|mean| mean >= FULL_UTILISATION);
        let is_cold =
            watts > 0.0 && watts <= self.levels.spin_ceiling && power.lowest_watts() >= FLAT * watts;
        Piece {
            cell,
            span,
            share,
            watts,
            lowest_watts: power.lowest_watts().min(watts),
            known,
            busy,
            // Exporters lose the labels of shared cards, so memory in use overrules their absence.
            is_free: !self.holder.is_named()
                && if memory.is_some() { is_empty } else { self.fleet_has_workloads },
            is_empty,
            has_demand,
            spins: is_full && is_cold && !has_demand && self.holder.slice().is_none(),
            periodic_watts: 0.0,
            context_watts: 0.0,
        }
    }

    /// Whether the work that a reading caught was only a health probe.
    fn is_a_probe(&self, cell: usize, gauges: &Gauges) -> bool {
        let Some(join) = self.join.filter(|join| join.is_probed) else { return false };
        let reach = self.grid.cells_for(PROBE_SURROUNDINGS);
        let around = || cell.saturating_sub(reach)..=cell + reach;
        // A pod's card is read for a little longer than its counter.
        let is_read = around().any(|at| join.traffic.get(at).is_read);
        if !is_read || around().any(|at| join.traffic.get(at).has_demand) {
            return false;
        }
        let mean = stats::mean(around().filter_map(|at| gauges.utilisation.cells.get(at).mean_utilisation()));
        let most = if join.is_exact { PROBE_UTILISATION } else { PROBE_UTILISATION_IF_UNSURE };
        mean.is_some_and(|mean| mean < most)
    }
}

impl Piece {
    pub fn gpu_seconds(&self) -> f64 {
        seconds(&self.span) * self.share
    }

    /// No reading of it showed work.
    pub fn is_at_rest(&self) -> bool {
        self.known > 0.0 && self.busy == 0.0
    }

    pub fn tally(&self) -> Tally {
        let at = |share: f64, watts: f64| {
            let gpu_seconds = self.gpu_seconds() * share;
            Amount { gpu_seconds, joules: gpu_seconds * watts }
        };
        // Beside work, the idle time drew the lowest reading, and the work all the rest.
        let idle_watts = if self.busy > 0.0 { self.lowest_watts } else { self.watts };
        let idle = at(self.known * (1.0 - self.busy), idle_watts);
        let mut tally = Tally::of(if self.is_free { State::Unallocated } else { State::HeldIdle }, idle);
        tally[State::Unknown] = at(1.0 - self.known, self.watts);
        if self.busy > 0.0 {
            let joules = at(self.known, self.watts).joules - idle.joules;
            tally[State::Working] = Amount { joules, ..at(self.known * self.busy, 0.0) };
        }
        tally
    }

    /// What giving the card up would save of its idle time, beyond what the lesser fixes save.
    pub fn releasable(&self) -> Amount {
        let idle = self.tally().idle();
        let lesser = idle.gpu_seconds * (self.periodic_watts + self.context_watts);
        Amount { joules: idle.joules - lesser, ..idle }
    }
}
