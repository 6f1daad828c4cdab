//! Lines in a spectrum that stand out from their own neighbourhood.
//!
//! Power traces are far from white noise, so a line is compared with the median of the bins around it
//! and never with the spectrum as a whole.

use std::f32::consts::PI;
use std::ops::Range;
use std::sync::Arc;

use realfft::num_complex::Complex32;
use realfft::{RealFftPlanner, RealToComplex};

use super::FEWEST_CYCLES;
use super::card::Card;
use super::chunks::{self, Points};
use super::grid::Nearest;
use crate::stats;

/// A longer trace is averaged down to this many cells, which hides only the shortest periods.
const MOST_CELLS: f64 = (1 << 21) as f64;
/// The chance that a whole audit of noise sees a line.
const FALSE_ALARM: f64 = 1e-4;
/// In softened units. Anything fainter is rounding.
const FAINTEST: f32 = 1e-4;
/// The share of the trace that fades in at each end.
const TAPER: f64 = 0.15;
/// How many bins are compared with a level at once.
const GROUP: usize = 32;

pub struct Analyser {
    /// In seconds: of the trace, of a cell of the grid, and between readings.
    pub length: f64,
    pub step: f64,
    interval: f64,
    pub cells: usize,
    fft: Arc<dyn RealToComplex<f32>>,
    taper: Vec<f32>,
    bands: Vec<Band>,
}

struct Band {
    bins: Range<usize>,
    /// The bins whose median is its background.
    around: Vec<usize>,
    /// How many times the background a line must be.
    threshold: f32,
}

/// Room to work in, which one thread uses for card after card.
#[derive(Default)]
pub struct Spectrum {
    grid: Vec<f32>,
    scratch: Vec<Complex32>,
    pub bins: Vec<Complex32>,
    /// The bins that were searched, band by band, each with its background and its threshold.
    bands: Vec<(Range<usize>, f32, f32)>,
    /// In hertz.
    pub bin_width: f64,
    step: f64,
    oversampled: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Line {
    pub frequency: f64,
    pub power: f32,
}

impl Analyser {
    /// `None` if the trace is too short to show anything repeat.
    pub fn new(cards: &[Card<'_>], length: f64) -> Option<Self> {
        let interval = stats::quantile(
            &mut Vec::from_iter(cards.iter().map(|card| card.interval)),
            0.1,
        )?;
        if length < 2.2 * interval * FEWEST_CYCLES {
            return None;
        }
        // On a grid as coarse as the readings, jitter can cancel a period of about two readings.
        let affordable = interval >= 10.0 || length / interval * (cards.len() as f64) < 2e6;
        let step = (if affordable { interval / 2.0 } else { interval }).max(length / MOST_CELLS);
        // Cards that each cover a sliver of a long trace would each cost the whole grid.
        let readings: usize = cards.iter().map(Card::len).sum();
        let step = step.max(length * cards.len() as f64 / (readings as f64 * 50.0).max(1e8));
        let cells = (length / step) as usize + 2;
        let sizes = [16, 18, 20, 24, 27, 30, 32]
            .map(|factor| factor * (cells.next_power_of_two() / 32).max(2));
        let size = sizes.into_iter().find(|size| *size >= cells)?;

        let fading = (cells as f64 * TAPER) as usize;
        let taper = (0..fading)
            .map(|at| 0.5 - 0.5 * (PI * (at as f32 + 0.5) / fading as f32).cos())
            .collect();
        let bands = bands(size, cells, FALSE_ALARM / (cards.len() + 1) as f64);
        Some(Self {
            length,
            step,
            interval,
            cells,
            fft: RealFftPlanner::new().plan_fft_forward(size),
            taper,
            bands,
        })
    }

    pub fn shortest_period(&self) -> f64 {
        2.0 * self.step.max(self.interval)
    }

    #[inline]
    pub fn cell(&self, time: f64) -> usize {
        chunks::floor(chunks::lesser(
            time * (1.0 / self.step) + 0.5,
            (self.cells - 1) as f64,
        ))
    }

    /// Of points that are `interval` apart. A silence up to `bridge` takes the nearest reading, and a
    /// longer one the mean, never 0 W.
    pub fn analyse(&self, points: &impl Points, interval: f64, bridge: f64, into: &mut Spectrum) {
        let grid = &mut into.grid;
        grid.clear();
        grid.resize(self.fft.len(), f32::NAN);
        if self.step > 1.5 * interval {
            self.average(points, grid)
        } else {
            Nearest::fill(&mut grid[..self.cells], self.step, points, interval, bridge)
        }
        let sum = chunks::sum(grid, |value| if value.is_nan() { 0.0 } else { value });
        let count = chunks::sum(grid, |value| if value.is_nan() { 0.0 } else { 1.0 });
        let mean = (sum / count.max(1.0)) as f32;
        grid.iter_mut()
            .for_each(|value| *value = if value.is_nan() { 0.0 } else { *value - mean });
        for (value, weight) in grid.iter_mut().zip(&self.taper) {
            *value *= weight;
        }
        for (value, weight) in grid[..self.cells].iter_mut().rev().zip(&self.taper) {
            *value *= weight;
        }
        into.bins.resize(self.fft.complex_len(), Complex32::ZERO);
        into.scratch
            .resize(self.fft.get_scratch_len(), Complex32::ZERO);
        self.fft
            .process_with_scratch(grid, &mut into.bins, &mut into.scratch)
            .expect("the buffers were sized for it");

        into.bin_width = 1.0 / (self.fft.len() as f64 * self.step);
        (into.step, into.oversampled) = (self.step, self.step < 0.75 * interval);
        let last = ((0.5 / interval / into.bin_width) as usize + 3).min(into.bins.len() - 1);
        let faintest = (FAINTEST * self.cells as f32 / 2.0).powi(2);
        let mut around = Vec::new();
        into.bands.clear();
        for band in self.bands.iter().take_while(|band| band.bins.start < last) {
            around.clear();
            // Powers are never negative, so they sort as their bits do, which are quicker to compare.
            around.extend(
                band.around
                    .iter()
                    .map(|bin| into.bins[*bin].norm_sqr().to_bits()),
            );
            let background = f32::from_bits(*around.select_nth_unstable(band.around.len() / 2).1);
            into.bands.push((
                band.bins.start..band.bins.end.min(last),
                background,
                (background * band.threshold).max(faintest),
            ));
        }
    }

    fn average(&self, points: &impl Points, grid: &mut [f32]) {
        let (mut cell, mut sum, mut count) = (0, 0.0, 0.0);
        points.for_each_chunk(|times, values| {
            for (&time, value) in times.iter().zip(values) {
                if self.cell(time) != cell {
                    grid[cell] = sum / count;
                    (cell, sum, count) = (self.cell(time), 0.0, 0.0);
                }
                (sum, count) = (sum + value, count + 1.0);
            }
        });
        grid[cell] = sum / count;
    }
}

fn bands(size: usize, cells: usize, false_alarm: f64) -> Vec<Band> {
    let (last, independent) = (size / 2, 0.85 * cells as f64 / size as f64);
    let mut start = (FEWEST_CYCLES * size as f64 / cells as f64) as usize - 1;
    let mut bands = Vec::new();
    while start < last {
        let bins = start..(start + (start / 9).max(1)).min(last);
        let centre = bins.start.midpoint(bins.end);
        // As far to each side, so that a steep slope does not tilt the median.
        let reach = (centre / 4).max(16).min(centre - 2);
        let width = (centre + reach + 1).min(last + 1) - (centre - reach);
        let around: Vec<usize> = stats::spread(width, 127)
            .map(|at| centre - reach + at)
            .collect();
        // Each octave gets the same share of the risk.
        let risk = false_alarm / (centre as f64 * (last as f64).ln());
        let threshold = threshold(
            (width as f64 * independent).min(around.len() as f64) as usize,
            risk,
        );
        start = bins.end;
        bands.push(Band {
            bins,
            around,
            threshold,
        });
    }
    bands
}

/// The multiple of the median of `count` bins of noise that one more passes with this chance.
fn threshold(count: usize, risk: f64) -> f32 {
    let chance = |multiple: f64| {
        (0..count.div_ceil(2))
            .map(|rank| (count - rank) as f64)
            .map(|left| left / (left + multiple))
            .product::<f64>()
    };
    let mut multiples =
        std::iter::successors(Some(10.0), |multiple| Some(multiple * 1.03)).take(600);
    multiples
        .find(|multiple| chance(*multiple) < risk)
        .map_or(f32::INFINITY, |multiple| multiple as f32)
}

impl Spectrum {
    fn above(&self, level: impl Fn(f32, f32) -> f32) -> impl Iterator<Item = usize> {
        self.bands
            .iter()
            .flat_map(move |(bins, background, threshold)| {
                let level = level(*background, *threshold);
                let is_above = move |bin: &Complex32| bin.norm_sqr() > level;
                // Few bins are above, and a group is ruled out at once by vector instructions.
                let groups = self.bins[bins.clone()]
                    .chunks(GROUP)
                    .zip((bins.start..).step_by(GROUP));
                groups
                    .filter(move |(group, _)| {
                        group.iter().fold(false, |any, bin| any | is_above(bin))
                    })
                    .flat_map(|(group, start)| group.iter().zip(start..))
                    .filter(move |(bin, _)| is_above(bin))
                    .map(|(_, at)| at)
            })
    }

    /// Bins that are likely to be more than noise.
    pub fn raised(&self) -> impl Iterator<Item = usize> {
        self.above(|_, threshold| threshold / 2.0)
    }

    /// Peaks that are all but certain to be.
    pub fn lines(&self) -> impl Iterator<Item = Line> {
        self.above(|_, threshold| threshold).filter_map(|at| {
            let [below, peak, above] = [at - 1, at, at + 1].map(|at| self.bins[at].norm());
            (peak >= below && peak > above).then(|| {
                let offset = if above > below {
                    above / (peak + above)
                } else {
                    -below / (peak + below)
                };
                let frequency = (at as f64 + f64::from(offset)) * self.bin_width;
                Line {
                    frequency,
                    power: self.power_at(frequency),
                }
            })
        })
    }

    /// Of the two bins around a frequency, without the loss that the grid causes near its limit.
    pub fn power_at(&self, frequency: f64) -> f32 {
        let at = (frequency / self.bin_width) as usize;
        let power: f32 = self
            .bins
            .iter()
            .skip(at)
            .take(2)
            .map(Complex32::norm_sqr)
            .sum();
        let kept = if self.oversampled {
            (PI * (frequency * self.step) as f32).cos().powi(2)
        } else {
            1.0
        };
        power / kept.max(0.4)
    }
}
