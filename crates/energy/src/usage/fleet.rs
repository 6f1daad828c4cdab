//! Gathers a fleet's telemetry, which may come a stretch of time at once, into cells.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use wattchdog_text::stamp::DAY;

use super::beats::{Beats, Recent};
use super::card::{Card, Frame};
use super::engine::Engine;
use super::grid::Grid;
use super::steps::pace;
use crate::Fault;
use crate::audit::dense_span;
use crate::read::{Owner, Scope};
use crate::trace::{Device, Level, TokenLog, Trace, names};

const MOST_NOTES: usize = 12;
/// The owner of readings that have no labels.
const UNLABELLED: usize = 0;

/// Times are microseconds.
pub struct Fleet {
    /// From the first reading of any card to the end of the last.
    pub span: Range<i64>,
    pub change_at: Option<i64>,
    pub has_wall_clock: bool,
    pub notes: Vec<String>,
    pub(super) frame: Frame,
    pub(super) cards: Vec<Card>,
    pub(super) owners: Vec<Owner>,
    pub(super) engines: Vec<Engine>,
    /// At the end of the span, and just before the change.
    pub(super) beats: Beats,
    pub(super) beats_before_change: Option<Beats>,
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
    let times = trace.devices.iter().flat_map(|device| device.power.times.iter());
    let strays = times.filter(|time| !(dense.start..=dense.end).contains(time)).count() as u64;
    let span = if strays * 100 < trace.readings.used { dense } else { trace.span() };
    let last_step = trace.devices.iter().map(|device| pace(&device.power)).max().unwrap_or(0);
    span.start..span.end + last_step
}

impl Fleet {
    pub fn has_tokens(&self) -> bool {
        !self.engines.is_empty()
    }
}

impl FleetBuilder {
    /// Readings outside the span are left out.
    pub fn new(span: Range<i64>, change_at: Option<i64>) -> Self {
        let fleet = Fleet {
            frame: Frame { grid: Grid::over(&span), span: span.clone() },
            span,
            change_at,
            has_wall_clock: true,
            notes: Vec::new(),
            cards: Vec::new(),
            owners: vec![Owner::default()],
            engines: Vec::new(),
            beats: Beats::default(),
            beats_before_change: None,
        };
        Self {
            fleet,
            card_places: HashMap::default(),
            owner_places: HashMap::from_iter([(Owner::default(), UNLABELLED)]),
            engine_places: HashMap::default(),
            recent: Recent::default(),
        }
    }

    pub fn note(&mut self, note: String) {
        let notes = &mut self.fleet.notes;
        if notes.len() < MOST_NOTES && !notes.contains(&note) {
            notes.push(note);
        }
    }

    pub fn has_cards(&self) -> bool {
        !self.fleet.cards.is_empty()
    }

    /// Each trace must be later than the one before.
    pub fn add_power(&mut self, trace: Trace) -> Result<(), Fault> {
        if trace.scope > Scope::Module {
            let cause = format!("this power is of {}, so it counts no GPU-hours", trace.scope.meaning());
            return Err(Fault::new(cause).help("give each card's readings; `wattchdog audit` reads this"));
        }
        self.fleet.has_wall_clock = trace.has_wall_clock();
        let newest = trace.span().end.min(self.fleet.span.end);
        for note in trace.notes {
            self.note(note);
        }
        for device in trace.devices {
            let handovers = self.handovers(&device);
            let Fleet { cards, frame, .. } = &mut self.fleet;
            let place = *self.card_places.entry(device.identity.key()).or_insert_with(|| {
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
        Ok(())
    }

    fn search_before_change(&mut self) {
        let fleet = &mut self.fleet;
        if let Some(change) = fleet.change_at.filter(|_| fleet.beats_before_change.is_none()) {
            fleet.beats_before_change = Some(self.recent.search(&(fleet.span.start..change)));
        }
    }

    /// Rises that end by `counted_until` have been added before.
    pub fn add_tokens(&mut self, log: TokenLog, counted_until: i64) {
        for note in log.notes {
            self.note(note);
        }
        let Fleet { engines, frame, .. } = &mut self.fleet;
        for count in log.counters.into_iter().filter(|count| !count.is_input) {
            // A card that has a label `model` is joined to its tokens by that.
            let owner = Owner { group: count.owner.model.clone(), ..count.owner };
            let place = *self.engine_places.entry(owner).or_insert_with_key(|owner| {
                engines.push(Engine::new(owner.clone()));
                engines.len() - 1
            });
            engines[place].add(frame, &count.counter, counted_until);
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
                allocation.spans.iter().flat_map(|span| [(span.start, place, 1), (span.end, place, -1)]),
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
        let Self { mut fleet, recent, .. } = self;
        for card in &mut fleet.cards {
            card.finish(&fleet.frame);
        }
        let read = fleet.cards.iter().map(Card::read_span).filter(|span| !span.is_empty());
        fleet.span = read.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
        fleet.beats = recent.search(&(fleet.change_at.unwrap_or(fleet.span.start)..fleet.span.end));

        let ids = names::ids(&Vec::from_iter(fleet.cards.iter().map(|card| &*card.identity)), Scope::Card);
        let presences = presences(&fleet.cards, &fleet.span);
        for ((card, id), presence) in fleet.cards.iter_mut().zip(ids).zip(presences) {
            card.id = id;
            card.presence = presence;
        }
        Some(fleet)
    }
}

/// A card that is missing at either end of the span may have been unread, or not there at all.
/// It is taken to have been there if it was read for longer than it is missing, and no other card had its slot.
/// A card that comes over a day late is new.
fn presences(cards: &[Card], span: &Range<i64>) -> Vec<Range<i64>> {
    let slot = |card: &Card| (card.identity.host.clone(), card.identity.label.clone());
    let mut slots = HashMap::<_, Range<i64>>::default();
    for card in cards.iter().filter(|card| !card.tenancies.is_empty() && !card.identity.label.is_empty()) {
        let read = card.read_span();
        let used = slots.entry(slot(card)).or_insert(read.clone());
        *used = used.start.min(read.start)..used.end.max(read.end);
    }
    let presence = |card: &Card| {
        let read = card.read_span();
        if read.is_empty() {
            return read;
        }
        let length = read.end - read.start;
        let used = slots.get(&slot(card)).unwrap_or(&read);
        let was_there = read.start - span.start <= length.min(DAY) && used.start == read.start;
        let is_still_there = span.end - read.end <= length && used.end == read.end;
        let start = if was_there { span.start } else { read.start };
        let end = if is_still_there { span.end } else { read.end };
        start..end
    };
    cards.iter().map(presence).collect()
}
