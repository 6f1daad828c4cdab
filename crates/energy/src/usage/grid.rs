//! Time cut into equal cells, so that memory grows with the cards and not with their readings.

use std::ops::Range;

use wattchdog_text::stamp::SECOND;

/// A week fits in cells of a minute, and a month in cells of five.
const MOST_CELLS: i64 = 10_500;
/// In seconds. Beyond these, a cell is whole hours.
const WIDTHS: [i64; 12] = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800];
/// Cells are allocated so many at once.
const BLOCK: usize = 128;
/// A cell counts its time in so many ticks, which fit in a `u16`.
pub const TICKS: i64 = 60_000;

/// Times are microseconds.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    origin: i64,
    pub width: i64,
}

impl Grid {
    /// `pace` is the usual time between readings, or 0. Far narrower cells would only take memory.
    pub fn over(span: &Range<i64>, pace: i64) -> Self {
        let least = ((span.end - span.start) / MOST_CELLS).max(pace.min(3600 * SECOND) / 5);
        let hours = least / (3600 * SECOND) + 1;
        let usual = WIDTHS
            .into_iter()
            .map(|seconds| seconds * SECOND)
            .find(|width| *width >= least);
        let width = usual.unwrap_or(hours * 3600 * SECOND);
        Self {
            origin: span.start.div_euclid(width) * width,
            width,
        }
    }

    #[inline]
    pub fn cell_at(&self, time: i64) -> usize {
        ((time - self.origin) / self.width) as usize
    }

    #[inline]
    pub fn start_of(&self, cell: usize) -> i64 {
        self.origin + cell as i64 * self.width
    }

    /// The cells that a span touches.
    pub fn cells_in(&self, span: &Range<i64>) -> Range<usize> {
        self.cell_at(span.start)..self.cell_at(span.end - 1) + 1
    }

    /// How many cells make up this time, and at least one.
    pub fn cells_for(&self, time: i64) -> usize {
        (time / self.width).max(1) as usize
    }

    /// Each cell that a span touches, with the span's part of it.
    #[inline]
    pub fn cut(self, span: Range<i64>) -> impl Iterator<Item = (usize, Range<i64>)> {
        let mut cell = self.cell_at(span.start);
        let mut from = span.start;
        std::iter::from_fn(move || {
            let part = from..span.end.min(self.start_of(cell + 1));
            from = part.end;
            cell += 1;
            (!part.is_empty()).then_some((cell - 1, part))
        })
    }

    /// The ticks in a part of a cell. Those of parts that meet add up exactly.
    #[inline]
    pub fn ticks(&self, cell: usize, part: &Range<i64>) -> u16 {
        let per_micro = TICKS as f64 / self.width as f64;
        let tick = |time: i64| ((time - self.start_of(cell)) as f64 * per_micro + 0.5) as u16;
        tick(part.end) - tick(part.start)
    }
}

/// A value for each cell. It grows by blocks that never move, since thousands of lists that grow side by side
/// would leave the heap full of holes.
#[derive(Clone, Default)]
pub struct Cells<T> {
    blocks: Vec<Option<Box<[T; BLOCK]>>>,
    written: Range<usize>,
}

impl<T: Copy + Default> Cells<T> {
    #[inline]
    pub fn get(&self, cell: usize) -> T {
        match self.blocks.get(cell / BLOCK) {
            Some(Some(block)) => block[cell % BLOCK],
            _ => T::default(),
        }
    }

    #[inline]
    pub fn get_mut(&mut self, cell: usize) -> &mut T {
        let first = if self.written.is_empty() {
            cell
        } else {
            self.written.start.min(cell)
        };
        self.written = first..self.written.end.max(cell + 1);
        if self.blocks.len() <= cell / BLOCK {
            self.blocks.resize(cell / BLOCK + 1, None);
        }
        let block =
            self.blocks[cell / BLOCK].get_or_insert_with(|| Box::new([T::default(); BLOCK]));
        &mut block[cell % BLOCK]
    }

    /// From the first cell that was written to the last.
    pub fn range(&self) -> Range<usize> {
        self.written.clone()
    }
}

pub fn overlap(a: &Range<i64>, b: &Range<i64>) -> Range<i64> {
    a.start.max(b.start)..a.end.min(b.end)
}

/// 0 for a span that is empty.
pub fn seconds(span: &Range<i64>) -> f64 {
    (span.end - span.start).max(0) as f64 / 1e6
}
