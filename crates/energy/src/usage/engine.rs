//! The tokens that one engine made, cell by cell.

use std::collections::BTreeMap;

use super::card::Frame;
use super::grid::{Cells, overlap, seconds};
use crate::plan::probes;
use crate::read::Owner;
use crate::trace::Count;

/// Two scrapes of one counter differ by this share at most.
const SAME_COUNT: f64 = 0.02;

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
        Self {
            owner,
            cells: Cells::default(),
            is_probed: false,
        }
    }

    /// Rises that end by `counted_until` have been added before, and serve only to recognise probes.
    /// Input tokens show demand, and are not counted.
    pub fn add(&mut self, frame: &Frame, count: &Count, counted_until: i64) {
        let counter = &count.counter;
        let demand = probes::without(&counter.rises);
        for rise in counter.rises.iter().filter(|rise| rise.to > counted_until) {
            let is_demand = demand
                .binary_search_by_key(&rise.from, |demand| demand.from)
                .is_ok();
            self.is_probed |= rise.amount > 0.0 && !is_demand;
            let span = rise.from..rise.to;
            for (at, part) in frame.grid.cut(overlap(&span, &frame.span)) {
                let cell = self.cells.get_mut(at);
                if !count.is_input {
                    cell.tokens += (rise.amount * seconds(&part) / seconds(&span)) as f32;
                }
                cell.is_read = true;
                cell.has_demand |= is_demand;
            }
        }
    }

    /// Whether it counted the same tokens while both were read, as when a pod is scraped at two addresses.
    fn repeats(&self, other: &Self) -> bool {
        let both = self
            .cells
            .range()
            .map(|at| (self.cells.get(at), other.cells.get(at)));
        let (mut ours, mut theirs) = (0.0, 0.0);
        for (our, their) in both.filter(|(our, their)| our.is_read && their.is_read) {
            ours += f64::from(our.tokens);
            theirs += f64::from(their.tokens);
        }
        ours > 0.0 && (ours - theirs).abs() <= SAME_COUNT * ours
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

/// Leaves each token to one of the engines that are the same pod's, and the same model's.
pub fn drop_repeats(engines: &mut [Engine]) {
    let mut by_pod = BTreeMap::<_, Vec<&mut Engine>>::new();
    for engine in engines
        .iter_mut()
        .filter(|engine| !engine.owner.pod.is_empty())
    {
        let Owner {
            cluster,
            namespace,
            pod,
            model,
            ..
        } = engine.owner.clone();
        let earlier = by_pod.entry((cluster, namespace, pod, model)).or_default();
        if let Some(first) = earlier.iter().find(|first| engine.repeats(first)) {
            for at in engine
                .cells
                .range()
                .filter(|at| first.cells.get(*at).is_read)
            {
                engine.cells.get_mut(at).tokens = 0.0;
            }
        }
        earlier.push(engine);
    }
}
