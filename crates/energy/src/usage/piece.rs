//! Decides what a holder did with a card in one cell. Every GPU-hour gets its state here.

use std::ops::{Range, RangeInclusive};

use wattchdog_text::stamp::SECOND;

use super::card::{Card, GaugeCell, Gauges};
use super::grid::{Grid, seconds};
use super::holders::{Holder, Join};
use super::tally::{Amount, State, Tally};
use crate::stats;

/// Two metrics of one scrape never cover quite the same time.
const NEARLY_ALL: f64 = 0.9;
const FULL_UTILISATION: f64 = 0.95;
/// How far to each side a card must be mostly at rest for its work to be a probe's.
const SURROUNDINGS: i64 = 300 * SECOND;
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
    /// Its engine's counters were not read, so requests may have come unseen.
    pub lacks_tokens: bool,
    /// The whole card showed full utilisation.
    pub is_full: bool,
    /// Any work in it is too scattered to be more than requests now and then. Known only if a timer was found.
    pub is_quiet: bool,
    pub is_hung: bool,
    /// The watts of its idle time that a lesser fix than giving up the card would save.
    pub periodic_watts: f64,
    pub context_watts: f64,
}

/// All that is needed to judge one holder's time on one card.
pub struct Classifier<'a> {
    pub grid: Grid,
    pub card: &'a Card,
    /// Periodic waste was found on the card.
    pub has_timer: bool,
    pub holder: &'a Holder,
    pub join: Option<&'a Join>,
    pub fleet_has_workloads: bool,
}

impl Classifier<'_> {
    pub fn pieces(&self, span: Range<i64>, share: f64) -> impl Iterator<Item = Piece> {
        let gauges = self.card.gauges_of(self.holder.slice());
        self.grid
            .cut(span)
            .map(move |(cell, part)| self.piece(cell, part, share, gauges))
    }

    fn piece(&self, cell: usize, span: Range<i64>, share: f64, gauges: Option<&Gauges>) -> Piece {
        let slot = self.card.slot_at(&self.grid, cell, span.start);
        let power = self.card.power.get(slot);
        let utilisation =
            gauges.map_or(GaugeCell::default(), |gauges| gauges.utilisation.get(slot));
        let memory = gauges.and_then(|gauges| gauges.memory.get(slot).raised_share());
        let is_empty = memory == Some(0.0);
        let has_demand = self
            .join
            .is_some_and(|join| join.traffic.get(cell).has_demand);

        let covered = f64::from(utilisation.known) / f64::from(power.ticks.max(1));
        let (known, busy) = match utilisation.raised_share() {
            Some(busy) => {
                let known = if covered >= NEARLY_ALL { 1.0 } else { covered };
                (
                    known,
                    if busy > 0.0 && self.is_a_probe(cell, gauges) {
                        0.0
                    } else {
                        busy
                    },
                )
            }
            None if has_demand && self.join.is_some_and(|join| join.is_exact) => (1.0, 1.0),
            None if is_empty => (1.0, 0.0),
            None => (0.0, 0.0),
        };

        let watts = power.watts(&self.grid);
        // Exporters lose the labels of shared cards, so memory in use overrules their absence.
        let seems_free = if memory.is_some() {
            is_empty
        } else {
            self.fleet_has_workloads
        };
        let is_full = utilisation
            .mean_utilisation()
            .is_some_and(|mean| mean >= FULL_UTILISATION);
        Piece {
            cell,
            span,
            share,
            watts,
            lowest_watts: power.lowest_watts().min(watts),
            known,
            busy,
            is_free: seems_free && !self.holder.is_named(),
            is_empty,
            has_demand,
            lacks_tokens: !is_empty
                && self
                    .join
                    .is_some_and(|join| join.is_exact && !self.is_read(join, cell)),
            is_full: is_full && self.holder.slice().is_none(),
            is_quiet: self.has_timer
                && self.utilisation_around(cell, gauges).unwrap_or(0.0) < PROBE_UTILISATION,
            is_hung: false,
            periodic_watts: 0.0,
            context_watts: 0.0,
        }
    }

    fn around(&self, cell: usize) -> RangeInclusive<usize> {
        let reach = self.grid.cells_for(SURROUNDINGS);
        cell.saturating_sub(reach)..=cell + reach
    }

    fn utilisation_around(&self, cell: usize, gauges: Option<&Gauges>) -> Option<f64> {
        let cells = &gauges?.utilisation.cells;
        stats::mean(
            self.around(cell)
                .filter_map(|at| cells.get(at).mean_utilisation()),
        )
    }

    /// A pod's card is read for a little longer than its counter, so a reading nearby will do.
    fn is_read(&self, join: &Join, cell: usize) -> bool {
        self.around(cell).any(|at| join.traffic.get(at).is_read)
    }

    /// Whether the work that a reading caught was only a health probe.
    fn is_a_probe(&self, cell: usize, gauges: Option<&Gauges>) -> bool {
        let Some(join) = self.join.filter(|join| join.is_probed) else {
            return false;
        };
        if !self.is_read(join, cell) || self.around(cell).any(|at| join.traffic.get(at).has_demand)
        {
            return false;
        }
        let most = if join.is_exact {
            PROBE_UTILISATION
        } else {
            PROBE_UTILISATION_IF_UNSURE
        };
        self.utilisation_around(cell, gauges)
            .is_some_and(|mean| mean < most)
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

    /// Beside work, the idle time drew the lowest reading, and the work all the rest.
    pub fn idle_watts(&self) -> f64 {
        if self.busy > 0.0 {
            self.lowest_watts
        } else {
            self.watts
        }
    }

    pub fn tally(&self) -> Tally {
        let at = |share: f64, watts: f64| {
            let gpu_seconds = self.gpu_seconds() * share;
            Amount {
                gpu_seconds,
                joules: gpu_seconds * watts,
            }
        };

        let idle = at(self.known * (1.0 - self.busy), self.idle_watts());
        let mut tally = Tally::of(
            if self.is_free {
                State::Unallocated
            } else {
                State::HeldIdle
            },
            idle,
        );
        tally[State::Unknown] = at(1.0 - self.known, self.watts);
        if self.busy > 0.0 {
            let joules = at(self.known, self.watts).joules - idle.joules;
            tally[State::Working] = Amount {
                joules,
                ..at(self.known * self.busy, 0.0)
            };
        }
        tally
    }

    /// What giving the card up would save of its idle time, beyond what the lesser fixes save.
    pub fn releasable(&self) -> Amount {
        let idle = self.tally().idle();
        let lesser = idle.gpu_seconds * (self.periodic_watts + self.context_watts);
        Amount {
            joules: idle.joules - lesser,
            ..idle
        }
    }
}
