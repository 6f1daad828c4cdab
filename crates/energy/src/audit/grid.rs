//! Puts readings on an even grid, on which each cell takes the nearest one.

use super::chunks::{self, CHUNK, Points};

/// How many cells one instruction fills. A reading seldom has more.
const AT_ONCE: usize = 4;

pub struct Nearest<'a> {
    /// NaN from `next` on.
    grid: &'a mut [f32],
    cells_a_second: f64,
    /// In seconds: between readings, and of the longest silence that is filled.
    interval: f64,
    bridge: f64,
    /// The latest reading. Its cells begin at `next`, and the reading after it decides where they end.
    last: Option<(f64, f32)>,
    next: usize,
}

impl<'a> Nearest<'a> {
    /// Fills a grid of NaN, whose cells are `step` seconds long, from points that are `interval` apart.
    /// A silence that is longer than `bridge` stays NaN.
    pub fn fill(grid: &'a mut [f32], step: f64, points: &impl Points, interval: f64, bridge: f64) {
        let mut nearest = Self {
            grid,
            cells_a_second: 1.0 / step,
            interval,
            bridge,
            last: None,
            next: 0,
        };
        points.for_each_chunk(|times, values| nearest.add_chunk(times, values));
        nearest.end_run();
    }

    /// The first cell after a time.
    #[inline]
    fn after(&self, time: f64) -> usize {
        chunks::floor(chunks::lesser(
            time * self.cells_a_second + 1.0,
            self.grid.len() as f64,
        ))
    }

    fn add(&mut self, time: f64, value: f32) {
        match self.last {
            Some((before, held)) if time - before <= self.bridge => {
                self.fill_to(self.after((before + time) / 2.0), held);
            }
            _ => {
                self.end_run();
                let start = time - self.interval / 2.0;
                self.next = if start * self.cells_a_second < -1.0 {
                    0
                } else {
                    self.after(start)
                };
            }
        }
        self.last = Some((time, value));
    }

    /// Gives the last reading before a silence its half of an interval.
    fn end_run(&mut self) {
        if let Some((time, value)) = self.last {
            self.fill_to(self.after(time + self.interval / 2.0), value);
        }
    }

    fn fill_to(&mut self, end: usize, value: f32) {
        let end = end.max(self.next);
        self.grid[self.next..end].fill(value);
        self.next = end;
    }

    /// As `add` for each reading, and quicker where no silence lies between them.
    fn add_chunk(&mut self, times: &[f64], values: &[f32]) {
        let pairs = times.iter().zip(&times[1..]);
        let has_silence = pairs.clone().fold(false, |any, (before, time)| {
            any | (time - before > self.bridge)
        });
        if has_silence {
            for (time, value) in times.iter().zip(values) {
                self.add(*time, *value);
            }
            return;
        }
        self.add(times[0], values[0]);
        let last = times.len() - 1;
        let mut ends = [0; CHUNK];
        for (end, (before, time)) in ends.iter_mut().zip(pairs) {
            *end = self.after((before + time) / 2.0);
        }
        // Jitter gives one reading a cell more than another, so a loop's length would be guessed wrongly.
        // Each fills `AT_ONCE` cells instead, and the next one writes over those that were too many.
        let grid = &mut *self.grid;
        let mut next = self.next;
        for (&end, &value) in ends[..last].iter().zip(values) {
            let end = end.max(next);
            match grid.get_mut(next..next + AT_ONCE) {
                Some(cells) if end <= next + AT_ONCE => cells.fill(value),
                _ => grid[next..end].fill(value),
            }
            next = end;
        }
        for cell in grid[next..].iter_mut().take(AT_ONCE) {
            *cell = f32::NAN;
        }
        self.next = next;
        self.last = Some((times[last], values[last]));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::audit::cohort::Pool;
    use crate::stats::Dice;

    /// Gives a pool's points one at a time, so that none is filled in with its neighbours.
    struct OneByOne<'a>(&'a Pool);

    impl Points for OneByOne<'_> {
        fn for_each_chunk(&self, mut visit: impl FnMut(&[f64], &[f32])) {
            for (time, value) in self.0.points() {
                visit(&[time], &[value]);
            }
        }
    }

    #[test]
    fn a_chunk_fills_the_cells_that_its_readings_would_one_by_one() {
        let mut dice = Dice(1);
        for _ in 0..200 {
            let pool = Pool::random(&mut dice);
            let step = [0.1, 0.5, 1.0, 1.4][dice.below(4)];
            let cells = (pool.times.last().unwrap_or(&0.0) / step) as usize + dice.below(9);
            let mut quick = vec![f32::NAN; cells];
            let mut plain = quick.clone();
            Nearest::fill(&mut quick, step, &pool, 1.0, 4.5);
            Nearest::fill(&mut plain, step, &OneByOne(&pool), 1.0, 4.5);
            assert!(
                quick
                    .into_iter()
                    .map(f32::to_bits)
                    .eq(plain.into_iter().map(f32::to_bits))
            );
        }
    }

    #[test]
    fn a_long_silence_stays_empty() {
        let pool =
            Pool::default().with([(0.0, 1.0), (1.0, 2.0), (4.0, 3.0), (10.0, 4.0)].into_iter());
        let mut grid = [f32::NAN; 12];
        Nearest::fill(&mut grid, 1.0, &pool, 1.0, 4.5);
        let cells = grid.map(|value| if value.is_nan() { 0 } else { value as u8 });
        assert_eq!(cells, [1, 2, 2, 3, 3, 0, 0, 0, 0, 0, 4, 0]);
    }
}
