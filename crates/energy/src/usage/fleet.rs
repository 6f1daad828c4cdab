//! Gathers a fleet's telemetry, which may come a stretch of time at once, into cells.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::card::{Card, Frame};
use super::engine::{self, Engine};
use super::grid::Grid;
use super::steps::pace;
use super::timers::{Recent, Timers};
use crate::audit::dense_span;
use crate::read::{Log, Options, Owner, Scope};
use crate::stats;
use crate::trace::{Device, Level, TokenLog, Trace, names};

/// The letters by which two notes are told apart.
const NOTE_START: usize = 24;
/// The owner of readings that have no labels.
const UNLABELLED: usize = 0;

/// Times are microseconds.
pub struct Fleet {
    /// From the first reading of any card to the end of the last.
    pub span: Range<i64>,
    pub change_at: Option<i64>,
    pub has_wall_clock: bool,
    /// What the power is of.
    pub scope: Scope,
    pub notes: Vec<String>,
    pub(super) frame: Frame,
    pub(super) cards: Vec<Card>,
    pub(super) owners: Vec<Owner>,
    pub(super) engines: Vec<Engine>,
    /// At the end of the span, and just before the change.
    pub(super) timers: Timers,
    pub(super) timers_before_change: Option<Timers>,
}

pub struct FleetBuilder {
    fleet: Fleet,
    card_places: HashMap<String, usize>,
    owner_places: HashMap<Owner, usize>,
    engine_places: HashMap<Owner, usize>,
    recent: Recent,
}

/// The time that a trace's readings stand for. A few with a stray date are left out of it.
pub fn span_of(trace: &Trace) -> Range<i64> {
    let levels = Vec::from_iter(trace.devices.iter().map(|device| Level::of(device, 1)));
    let dense = dense_span(&trace.devices, &levels);
    let times = trace
        .devices
        .iter()
        .flat_map(|device| device.power.times.iter());
    let strays = times
        .filter(|time| !(dense.start..=dense.end).contains(time))
        .count() as u64;
    let span = if strays * 100 < trace.readings.used {
        dense
    } else {
        trace.span()
    };
    span.start..span.end + pace_of(trace)
}

/// The usual time between a device's readings.
pub fn pace_of(trace: &Trace) -> i64 {
    stats::median(
        trace
            .devices
            .iter()
            .map(|device| pace(&device.power) as f64),
    )
    .unwrap_or(0.0) as i64
}

impl Fleet {
    /// Otherwise its power is of whole nodes or racks, and counts no GPU-hours.
    pub fn is_of_gpus(&self) -> bool {
        self.scope <= Scope::Module
    }

    pub fn has_tokens(&self) -> bool {
        !self.engines.is_empty()
    }
}

impl FleetBuilder {
    /// Readings outside the span are left out. `pace` is the time between them, or 0 if it is not known.
    pub fn new(span: Range<i64>, pace: i64, change_at: Option<i64>) -> Self {
        let fleet = Fleet {
            frame: Frame {
                grid: Grid::over(&span, pace),
                span: span.clone(),
            },
            span,
            change_at,
            has_wall_clock: true,
            scope: Scope::Card,
            notes: Vec::new(),
            cards: Vec::new(),
            owners: vec![Owner::default()],
            engines: Vec::new(),
            timers: Timers::default(),
            timers_before_change: None,
        };
        Self {
            fleet,
            card_places: HashMap::default(),
            owner_places: HashMap::from_iter([(Owner::default(), UNLABELLED)]),
            engine_places: HashMap::default(),
            recent: Recent::default(),
        }
    }

    /// A note of the same start is given once, since each batch has its own figures for the same trouble.
    pub fn note(&mut self, note: String) {
        let start = |note: &str| {
            String::from_iter(
                note.chars()
                    .filter(|letter| letter.is_alphabetic())
                    .take(NOTE_START),
            )
        };
        if self
            .fleet
            .notes
            .iter()
            .all(|known| start(known) != start(&note))
        {
            self.fleet.notes.push(note);
        }
    }

    pub fn has_cards(&self) -> bool {
        !self.fleet.cards.is_empty()
    }

    /// Each trace must be later than the one before.
    pub fn add_power(&mut self, trace: Trace) {
        self.fleet.scope = trace.scope;
        self.fleet.has_wall_clock = trace.has_wall_clock();
        let newest = trace.span().end.min(self.fleet.span.end);
        for note in trace.notes {
            self.note(note);
        }
        for device in trace.devices {
            let handovers = self.handovers(&device);
            let Fleet { cards, frame, .. } = &mut self.fleet;
            let place = *self
                .card_places
                .entry(device.identity.key())
                .or_insert_with(|| {
                    cards.push(Card::new(&device, UNLABELLED));
                    cards.len() - 1
                });
            cards[place].add(frame, &device, handovers);
            self.recent.keep(place, device);
        }
        if self.fleet.change_at.is_some_and(|change| change <= newest) {
            self.search_before_change();
        }
        self.recent.forget_before_day_of(newest);
    }

    fn search_before_change(&mut self) {
        let fleet = &mut self.fleet;
        if let Some(change) = fleet
            .change_at
            .filter(|_| fleet.timers_before_change.is_none())
        {
            fleet.timers_before_change = Some(self.recent.search(&(fleet.span.start..change)));
        }
    }

    pub fn add_tokens(&mut self, mut log: TokenLog) {
        for note in std::mem::take(&mut log.notes) {
            self.note(note);
        }
        self.add_counters(log, i64::MIN);
    }

    /// Takes the token counters among a server's or a file's metrics. `is_named` if the user has named them.
    /// Rises that end by `counted_until` have been added before.
    pub fn add_token_metrics(
        &mut self,
        log: Log,
        options: &Options,
        is_named: bool,
        counted_until: i64,
    ) {
        for engine in log.into_engines(is_named) {
            if engine.series.iter().all(|series| series.values.len() < 2) {
                continue;
            }
            match TokenLog::assemble(engine, options) {
                Ok(log) => self.add_counters(log, counted_until),
                Err(fault) => self.note(format!(
                    "Some engines' token counts were left out: {fault}."
                )),
            }
        }
    }

    fn add_counters(&mut self, log: TokenLog, counted_until: i64) {
        let outputs = log
            .counters
            .iter()
            .filter(|count| !count.is_input && count.counter.total() > 0.0);
        let generating = HashSet::from_iter(outputs.map(|count| count.owner.engine()));
        let Fleet { engines, frame, .. } = &mut self.fleet;
        // An engine for embeddings or reranking has only input to show for its work.
        for count in log
            .counters
            .iter()
            .filter(|count| !count.is_input || !generating.contains(&count.owner.engine()))
        {
            // A card that has a label `model` is joined to its tokens by that.
            let owner = Owner {
                group: count.owner.model.clone(),
                ..count.owner.clone()
            };
            let place = *self.engine_places.entry(owner).or_insert_with_key(|owner| {
                engines.push(Engine::new(owner.clone()));
                engines.len() - 1
            });
            engines[place].add(frame, count, counted_until);
        }
    }

    /// The owners of a device from each time at which they changed.
    fn handovers(&mut self, device: &Device) -> Vec<(i64, Arc<[usize]>)> {
        let mut edges = Vec::new();
        for allocation in &device.allocations {
            let mut owner = allocation.owner.clone();
            // dcgm-exporter's `modelName` is the card's, and no model that it serves.
            if owner.group == device.identity.model || owner.group.starts_with("NVIDIA ") {
                owner.group.clear();
            }
            owner.model.clone_from(&owner.group);
            let owners = &mut self.fleet.owners;
            let place = *self.owner_places.entry(owner).or_insert_with_key(|owner| {
                owners.push(owner.clone());
                owners.len() - 1
            });
            edges.extend(
                allocation
                    .spans
                    .iter()
                    .flat_map(|span| [(span.start, place, 1), (span.end, place, -1)]),
            );
        }
        edges.sort_unstable();

        let mut open = BTreeMap::<usize, i32>::new();
        let mut handovers = Vec::new();
        for together in edges.chunk_by(|a, b| a.0 == b.0) {
            for (_, place, step) in together {
                *open.entry(*place).or_default() += step;
            }
            open.retain(|_, count| *count != 0);
            if !open.is_empty() {
                handovers.push((together[0].0, open.keys().copied().collect()));
            }
        }
        handovers
    }

    /// `None` if no card was read within the span.
    pub fn finish(mut self) -> Option<Fleet> {
        self.search_before_change();
        let Self {
            mut fleet, recent, ..
        } = self;
        for card in &mut fleet.cards {
            card.finish(&fleet.frame);
        }
        let read = fleet
            .cards
            .iter()
            .map(Card::read_span)
            .filter(|span| !span.is_empty());
        fleet.span = read.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        fleet.timers =
            recent.search(&(fleet.change_at.unwrap_or(fleet.span.start)..fleet.span.end));

        let ids = names::ids(
            &Vec::from_iter(fleet.cards.iter().map(|card| &*card.identity)),
            Scope::Card,
        );
        for (card, id) in fleet.cards.iter_mut().zip(ids) {
            card.id = id;
        }
        engine::drop_repeats(&mut fleet.engines);
        Some(fleet)
    }
}
