//! The tokens that one engine made, cell by cell.

use super::card::Frame;
use super::grid::{Cells, overlap, seconds};
use crate::plan::probes;
use crate::read::Owner;
use crate::trace::Counter;

#[derive(Clone, Copy, Default)]
pub struct TokenCell {
    pub tokens: f32,
    pub is_read: bool,
    /// Some of the tokens were not a health probe's.
    pub has_demand: bool,
}

pub struct Engine {
    pub owner: Owner,
    pub cells: Cells<TokenCell>,
    pub is_probed: bool,
}

impl Engine {
    pub fn new(owner: Owner) -> Self {
        Self { owner, cells: Cells::default(), is_probed: false }
    }

    /// Rises that end by `counted_until` have been added before, and serve only to recognise probes.
    pub fn add(&mut self, frame: &Frame, counter: &Counter, counted_until: i64) {
        let demand = probes::without(&counter.rises);
        for rise in counter.rises.iter().filter(|rise| rise.to > counted_until) {
            let is_demand = demand.binary_search_by_key(&rise.from, |demand| demand.from).is_ok();
            self.is_probed |= rise.amount > 0.0 && !is_demand;
            let span = rise.from..rise.to;
            for (at, part) in frame.grid.cut(overlap(&span, &frame.span)) {
                let cell = self.cells.get_mut(at);
                cell.tokens += (rise.amount * seconds(&part) / seconds(&span)) as f32;
                cell.is_read = true;
                cell.has_demand |= is_demand;
            }
        }
    }

    /// A cell that the span cuts counts by its part.
    pub fn tokens_in(&self, frame: &Frame, span: &std::ops::Range<i64>) -> f64 {
        let grid = frame.grid;
        let in_part = |(at, part)| {
            let whole = overlap(&(grid.start_of(at)..grid.start_of(at + 1)), &frame.span);
            f64::from(self.cells.get(at).tokens) * seconds(&part) / seconds(&whole)
        };
        let read = grid.start_of(self.cells.range().start)..grid.start_of(self.cells.range().end);
        grid.cut(overlap(span, &read)).map(in_part).sum()
    }
}
