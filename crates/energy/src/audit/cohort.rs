//! Cards that move together, and their readings pooled.
//!
//! One sum over the fleet would drown a source on a few cards, and hosts that beat out of step would
//! cancel in it.

use rayon::prelude::*;
use realfft::num_complex::Complex32;

use super::card::{Card, Softened};
use super::chunks::{CHUNK, Points};
use super::spectrum::{Analyser, Spectrum};

const SIGNATURE_BINS: usize = 48;
/// The cosine between two cards' signatures that puts them together.
const ALIKE: f32 = 0.85;
/// The bytes in the smallest page of memory.
const PAGE: usize = 4096;

type Members<'a> = Vec<&'a Card<'a>>;

/// The strongest bins of a card's spectrum, in order and of length 1 together.
struct Signature(Vec<(usize, Complex32)>);

impl Signature {
    fn of(spectrum: &Spectrum) -> Option<Self> {
        spectrum.lines().next()?;
        // Weighted so that a daily cycle, which every card shares, does not decide.
        let mut bins: Vec<_> = spectrum
            .raised()
            .map(|at| (at, spectrum.bins[at] * (at as f32).sqrt()))
            .collect();
        if bins.len() > SIGNATURE_BINS {
            bins.select_nth_unstable_by(SIGNATURE_BINS, |a, b| {
                b.1.norm_sqr().total_cmp(&a.1.norm_sqr())
            });
        }
        let bins = &mut bins[..]
            .iter()
            .take(SIGNATURE_BINS)
            .copied()
            .collect::<Vec<_>>();
        bins.sort_unstable_by_key(|bin| bin.0);
        let length = bins.iter().map(|bin| bin.1.norm_sqr()).sum::<f32>().sqrt();
        Some(Self(
            bins.iter()
                .map(|(at, value)| (*at, value / length))
                .collect(),
        ))
    }

    fn cosine(&self, other: &Self) -> f32 {
        let (mut theirs, mut sum) = (other.0.iter().peekable(), 0.0);
        for (at, value) in &self.0 {
            while theirs.next_if(|bin| bin.0 < *at).is_some() {}
            sum += theirs
                .next_if(|bin| bin.0 == *at)
                .map_or(0.0, |bin| (value * bin.1.conj()).re);
        }
        sum
    }
}

/// The cohorts, and the cards that show no line of their own.
pub fn form<'a>(cards: &'a [Card<'a>], analyser: &Analyser) -> (Vec<Members<'a>>, Members<'a>) {
    let sign = |spectrum: &mut Spectrum, card: &Card| {
        analyser.analyse(
            &Softened(card),
            card.interval,
            4.5 * card.interval,
            spectrum,
        );
        Signature::of(spectrum)
    };
    // Through a bridge each thread takes the next card once it is free, and keeps its room to work in.
    let mut signatures: Vec<Option<Signature>> = cards.iter().map(|_| None).collect();
    let jobs = cards.iter().zip(&mut signatures).par_bridge();
    jobs.for_each_init(Spectrum::default, |spectrum, (card, signature)| {
        *signature = sign(spectrum, card)
    });

    let (mut leaders, mut cohorts, mut quiet) =
        (Vec::<Signature>::new(), Vec::<Members>::new(), Vec::new());
    for (card, signature) in cards.iter().zip(signatures) {
        let Some(signature) = signature else {
            quiet.push(card);
            continue;
        };
        match leaders
            .iter()
            .rposition(|leader| leader.cosine(&signature) >= ALIKE)
        {
            Some(at) => cohorts[at].push(card),
            None => {
                leaders.push(signature);
                cohorts.push(vec![card]);
            }
        }
    }
    (cohorts, quiet)
}

/// Softened readings, averaged over the cards within each cell of the grid, at their true mean time.
#[derive(Clone, Default)]
pub struct Pool {
    pub times: Vec<f64>,
    pub values: Vec<f32>,
    pub interval: f64,
    pub pace: f64,
}

impl Pool {
    pub fn of(cards: &[&Card<'_>], analyser: &Analyser) -> Self {
        let Some(finest) = cards
            .iter()
            .min_by(|a, b| a.interval.total_cmp(&b.interval))
        else {
            return Self::default();
        };
        let (first, second) = cards.split_at(cards.len().div_ceil(2));
        let (cells, more) = rayon::join(|| add_up(first, analyser), || add_up(second, analyser));
        let mut pool = Self {
            interval: finest.interval.max(analyser.step),
            pace: finest.pace(),
            ..Self::default()
        };
        pool.times.reserve(cells.len());
        pool.values.reserve(cells.len());
        for (at, cell) in cells.iter().enumerate() {
            let other = more.get(at).unwrap_or(&[0.0; 3]);
            let [offset, value, count] = [0, 1, 2].map(|part| cell[part] + other[part]);
            if count > 0.0 {
                pool.times
                    .push((at as f64 * analyser.step + f64::from(offset / count)).max(0.0));
                pool.values.push(value / count);
            }
        }
        pool
    }

    #[inline]
    pub fn points(&self) -> impl Iterator<Item = (f64, f32)> + Clone {
        self.times.iter().copied().zip(self.values.iter().copied())
    }

    pub fn with(&self, points: impl Iterator<Item = (f64, f32)>) -> Self {
        let most = points.size_hint().1.unwrap_or(0);
        let mut lists = (Vec::with_capacity(most), Vec::with_capacity(most));
        lists.extend(points);
        let (times, values) = lists;
        Self {
            times,
            values,
            interval: self.interval,
            pace: self.pace,
        }
    }

    /// Each reading less the mean of the three cycles around it, which leaves nothing of a long busy
    /// stretch.
    pub fn against_surroundings(&self, period: f64) -> Self {
        let (mut from, mut to, mut sum) = (0, 0, 0.0);
        self.with(self.points().map(|(time, value)| {
            while self
                .times
                .get(to)
                .is_some_and(|later| *later <= time + 1.5 * period)
            {
                (sum, to) = (sum + f64::from(self.values[to]), to + 1);
            }
            while self.times[from] < time - 1.5 * period {
                (sum, from) = (sum - f64::from(self.values[from]), from + 1);
            }
            (time, value - (sum / (to - from) as f64) as f32)
        }))
    }

    /// As if its floor had stood still. Softening flattens a pulse on a raised floor, so it is undone
    /// while the floor is taken out.
    pub fn levelled(&self, period: f64) -> Self {
        let hard = self.with(
            self.points()
                .map(|(time, value)| (time, value / (1.0 - value.abs()).max(0.01))),
        );
        let mut pool = hard.against_surroundings(period);
        let floor =
            crate::stats::quantile(&mut pool.thinned(4000).values, 0.3).unwrap_or(0.0) as f32;
        pool.values
            .iter_mut()
            .for_each(|value| *value = (*value - floor) / ((*value - floor).abs() + 1.0));
        pool
    }

    pub fn variance(&self) -> f64 {
        let values = Vec::from_iter(self.thinned(4000).values.into_iter().map(f64::from));
        crate::stats::Estimate::of(&values).map_or(0.0, |estimate| estimate.deviation.powi(2))
    }

    /// At most so many of its points.
    pub fn thinned(&self, most: usize) -> Self {
        self.with(
            crate::stats::spread(self.times.len(), most)
                .map(|at| (self.times[at], self.values[at])),
        )
    }
}

#[cfg(test)]
impl Pool {
    /// Some chunks' worth of whole values, about a second apart, with jitter and a few silences.
    pub fn random(dice: &mut crate::stats::Dice) -> Self {
        let mut time = 0.0;
        let jitter = dice.share();
        Self::default().with((0..dice.below(5 * CHUNK)).map(|_| {
            let silence = if dice.below(1000) == 0 {
                30.0 * dice.share()
            } else {
                0.0
            };
            time += 1.0 + jitter * (dice.share() - 0.5) + silence;
            (time, dice.below(100) as f32)
        }))
    }
}

impl Points for Pool {
    #[inline]
    fn for_each_chunk(&self, mut visit: impl FnMut(&[f64], &[f32])) {
        for (times, values) in self.times.chunks(CHUNK).zip(self.values.chunks(CHUNK)) {
            visit(times, values);
        }
    }
}

/// For each cell of the grid, three sums over the readings in it: of their seconds from its middle, of
/// their softened values, and of ones.
fn add_up(cards: &[&Card<'_>], analyser: &Analyser) -> Vec<[f32; 3]> {
    if cards.is_empty() {
        return Vec::new();
    }
    let mut sums = vec![[0.0_f32; 3]; analyser.cells];
    // Zeroed memory is mapped once when it is read, and again when it is written. A write to each page
    // saves the first, and `black_box` keeps the compiler from dropping it.
    for sum in sums.iter_mut().step_by(PAGE / size_of::<[f32; 3]>()) {
        *sum = std::hint::black_box([0.0; 3]);
    }
    let mut cells = [0; CHUNK];
    let mut offsets = [0.0; CHUNK];
    for card in cards {
        Softened(card).for_each_chunk(|times, values| {
            for ((cell, offset), time) in cells.iter_mut().zip(&mut offsets).zip(times) {
                *cell = analyser.cell(*time);
                *offset = (time - f64::from(*cell as i32) * analyser.step) as f32;
            }
            for ((cell, offset), value) in cells.iter().zip(&offsets).zip(values) {
                let sum = &mut sums[*cell];
                *sum = [sum[0] + offset, sum[1] + value, sum[2] + 1.0];
            }
        });
    }
    sums
}

/// The levels of a pool that is either hot or cold.
#[derive(Clone, Copy)]
pub struct Levels {
    pub cold: f32,
    pub hot: f32,
}

impl Levels {
    pub fn of(pool: &Pool) -> Option<Self> {
        let some = crate::stats::sorted(pool.thinned(4000).values);
        let mut levels = Self {
            cold: *some.get(some.len() / 20)?,
            hot: some[some.len() - 1 - some.len() / 500],
        };
        for _ in 0..3 {
            let (cold, hot) =
                some.split_at(some.partition_point(|value| *value <= levels.middle()));
            levels = Self {
                cold: *cold.get(cold.len() / 2)?,
                hot: *hot.get(hot.len() / 4)?,
            };
        }
        Some(levels)
    }

    pub fn middle(self) -> f32 {
        self.cold.midpoint(self.hot)
    }
}
