//! One card's account for a span: its holders' stays, its gaps, and its row of the map.

use std::collections::BTreeMap;
use std::ops::Range;

use super::fleet::Fleet;
use super::grid::{Grid, overlap, seconds};
use super::holders::Holders;
use super::levels::Levels;
use super::piece::{Classifier, Piece};
use super::presence::Presence;
use super::stay::Stay;
use super::tally::State;
use super::timers::Timers;

/// A week has a column for each hour.
const MOST_COLUMNS: usize = 170;

/// Time in which a card was not read.
pub struct Gap {
    pub span: Range<i64>,
    /// The holders on one side of it with their shares, and those on the other side, if it has one.
    pub beside: Vec<(usize, f64)>,
    pub across: Vec<usize>,
}

/// The GPU-seconds of each state, in the order of [`State::ALL`].
pub type Column = [f32; 4];

/// Cuts a span into columns of whole cells.
pub struct Columns {
    grid: Grid,
    span: Range<i64>,
    cells: Range<usize>,
    cells_each: usize,
}

pub struct Account {
    pub stays: Vec<Stay>,
    pub gaps: Vec<Gap>,
    pub row: Vec<Column>,
    /// For each column, the joules of its held and idle time.
    pub idle_joules: Vec<f64>,
}

/// What every card's account is made from.
pub struct Context<'a> {
    pub fleet: &'a Fleet,
    pub holders: &'a Holders,
    pub levels: &'a [Levels],
    pub presences: &'a [Presence],
    pub timers: &'a Timers,
    /// The labels that were asked for.
    pub by: &'a [String],
    pub span: Range<i64>,
}

impl Columns {
    pub fn of(grid: Grid, span: &Range<i64>) -> Self {
        let cells = grid.cells_in(span);
        Self {
            grid,
            span: span.clone(),
            cells_each: cells.len().div_ceil(MOST_COLUMNS),
            cells,
        }
    }

    pub fn spans(&self) -> Vec<Range<i64>> {
        let span = |first| self.grid.start_of(first)..self.grid.start_of(first + self.cells_each);
        self.cells
            .clone()
            .step_by(self.cells_each)
            .map(|first| overlap(&span(first), &self.span))
            .collect()
    }

    fn of_cell(&self, cell: usize) -> usize {
        (cell - self.cells.start) / self.cells_each
    }
}

impl Context<'_> {
    pub fn account(&self, place: usize, columns: &Columns) -> Account {
        let card = &self.fleet.cards[place];
        let mut by_holder = BTreeMap::<usize, Vec<Piece>>::new();
        for tenancy in &card.tenancies {
            let span = overlap(&tenancy.span, &self.span);
            if span.is_empty() {
                continue;
            }
            for (holder, share) in self.holders.shares(&tenancy.owners) {
                let classifier = Classifier {
                    grid: self.fleet.frame.grid,
                    card,
                    has_timer: self.timers.cards.contains_key(&place),
                    holder: &self.holders.all[holder],
                    join: self.holders.join_of(holder),
                    fleet_has_workloads: self.holders.has_workloads,
                };
                by_holder
                    .entry(holder)
                    .or_default()
                    .extend(classifier.pieces(span.clone(), share));
            }
        }

        let spans = columns.spans();
        let mut row = vec![Column::default(); spans.len()];
        let mut idle_joules = vec![0.0; spans.len()];
        let mut stays = Vec::new();
        for (holder, mut pieces) in by_holder {
            let was_searched = pieces
                .last()
                .is_some_and(|last| last.span.end > self.timers.searched.start);
            let timer = self.timers.cards.get(&place).filter(|_| was_searched);
            stays.push(Stay::of(self, place, holder, &mut pieces, timer));
            for piece in &pieces {
                let tally = piece.tally();
                let column = columns.of_cell(piece.cell);
                idle_joules[column] += tally[State::HeldIdle].joules;
                for (sum, state) in row[column].iter_mut().zip(State::ALL) {
                    *sum += tally[state].gpu_seconds as f32;
                }
            }
        }
        let gaps = self.gaps(place);
        for gap in &gaps {
            let cells = self.fleet.frame.grid.cells_in(&gap.span);
            for column in columns.of_cell(cells.start)..=columns.of_cell(cells.end - 1) {
                row[column][State::Unknown as usize] +=
                    seconds(&overlap(&spans[column], &gap.span)) as f32;
            }
        }
        Account {
            stays,
            gaps,
            row,
            idle_joules,
        }
    }

    fn gaps(&self, place: usize) -> Vec<Gap> {
        let card = &self.fleet.cards[place];
        let (Some(first), Some(last)) = (card.tenancies.first(), card.tenancies.last()) else {
            return Vec::new();
        };
        let presence = &self.presences[place];
        let ends = [
            (
                presence.span.start..first.span.start,
                &*first.owners,
                &[][..],
            ),
            (last.span.end..presence.span.end, &*last.owners, &[][..]),
        ];
        let between = card.tenancies.windows(2).map(|pair| {
            (
                pair[0].span.end..pair[1].span.start,
                &*pair[0].owners,
                &*pair[1].owners,
            )
        });
        let mut gaps = Vec::new();
        for (span, beside, across) in between.chain(ends) {
            let within = overlap(&span, &self.span);
            if presence.counts(&span) && !within.is_empty() {
                gaps.push(Gap {
                    span: within,
                    beside: self.holders.shares(beside),
                    across: across.to_vec(),
                });
            }
        }
        gaps
    }
}
