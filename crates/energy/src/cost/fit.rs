//! The straight line through a fleet's windows, and how far it can be trusted.
//!
//! It is fitted for each device, so that a fleet that grows does not pass for a floor that rises.

use super::windows::{Grid, Window};
use crate::stats::{self, Estimate};
use crate::units::Watts;

const FEWEST_WINDOWS: usize = 8;
/// Neighbouring windows are alike, so intervals come from leaving out whole stretches in turn.
const STRETCHES: usize = 20;
/// In half readings. A counter and a sensor each lag by their own amount.
const SHIFTS: [isize; 9] = [0, 1, -1, 2, -2, 3, -3, 4, -4];
/// Where the bands of load end, as shares of the highest. A hot tail shows at the low end.
const BAND_ENDS: [f64; 8] = [0.0, 0.02, 0.1, 0.25, 0.45, 0.65, 0.85, f64::INFINITY];

/// At 95%.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub value: f64,
    pub margin: f64,
}

/// For the fleet at its mean size.
pub struct Fit {
    pub idle: Interval,
    /// Joules for each further output token, with the prompt that goes with it.
    pub slope: Interval,
    pub r_squared: f64,
    /// An input token's energy over an output token's, where their mix varied enough to tell.
    pub input_weight: Option<f64>,
    /// Tokens a second and watts, in order of time.
    pub points: Vec<(f64, f64)>,
    /// In order of load.
    pub bands: Vec<Band>,
}

/// The windows of like load.
pub struct Band {
    pub rate: f64,
    pub time_share: f64,
    pub measured: Watts,
    pub line: Watts,
    /// Off the line by more than chance, and by enough to matter.
    pub is_off: bool,
}

#[derive(Clone, Copy)]
struct Line {
    intercept: f64,
    slope: f64,
    r_squared: f64,
}

fn line(points: impl Iterator<Item = (f64, f64)> + Clone) -> Option<Line> {
    let (x, y) = (
        stats::mean(points.clone().map(|point| point.0))?,
        stats::mean(points.clone().map(|point| point.1))?,
    );
    let moment = |of: fn(f64, f64) -> f64| {
        stats::mean(points.clone().map(|point| of(point.0 - x, point.1 - y)))
    };
    let (xx, xy, yy) = (
        moment(|x, _| x * x)?,
        moment(|x, y| x * y)?,
        moment(|_, y| y * y)?,
    );
    let r_squared = if yy > 0.0 { xy * xy / (xx * yy) } else { 0.0 };
    (xx > 1e-9 * x * x).then(|| Line {
        intercept: y - xy / xx * x,
        slope: xy / xx,
        r_squared,
    })
}

/// The jackknife.
fn interval<T: Copy>(all: &[T], estimate: impl Fn(&[T]) -> Option<f64>) -> Option<Interval> {
    let count = STRETCHES.min(all.len());
    let without = |at: usize| {
        estimate(
            &[
                &all[..at * all.len() / count],
                &all[(at + 1) * all.len() / count..],
            ]
            .concat(),
        )
    };
    let spread = Estimate::of(&Vec::from_iter((0..count).filter_map(without)))?;
    Some(Interval {
        value: estimate(all)?,
        margin: spread.margin(0.025) * (count - 1) as f64,
    })
}

/// From what the output alone leaves unexplained, of the power and of the input.
fn input_weight(windows: &[Window]) -> Option<f64> {
    let weight = interval(windows, |windows| {
        let of = |pick: fn(&Window) -> f64| {
            line(windows.iter().map(|window| (window.output, pick(window))))
        };
        let (power, input) = (
            of(|window| window.watts)?,
            of(|window| window.input).filter(|mix| mix.r_squared < 0.99)?,
        );
        let left = |window: &Window| {
            (
                window.input - input.slope * window.output,
                window.watts - power.slope * window.output,
            )
        };
        let per_input = line(windows.iter().map(left))?.slope;
        Some(per_input / (power.slope - per_input * input.slope))
    })?;
    (weight.margin < 0.5 * weight.value && weight.value < 2.0).then_some(weight.value)
}

impl Fit {
    /// `None` if the load hardly varies, or there is too little of it.
    pub(super) fn of(grid: &Grid, devices: f64) -> Option<Self> {
        let clear = |shift: isize| {
            Vec::from_iter(
                grid.windows(shift)
                    .into_iter()
                    .filter(|window| window.is_clear)
                    .map(|window| {
                        let [watts, output, input] = [window.watts, window.output, window.input]
                            .map(|sum| sum * devices / window.devices);
                        Window {
                            watts,
                            output,
                            input,
                            ..window
                        }
                    }),
            )
        };
        let fits = SHIFTS
            .into_iter()
            .map(clear)
            .filter(|windows| windows.len() >= FEWEST_WINDOWS)
            .filter_map(|windows| {
                Some((
                    line(windows.iter().map(|window| (window.output, window.watts)))?.r_squared,
                    windows,
                ))
            });
        let (_, windows) = fits.reduce(|best, next| {
            if 1.0 - next.0 < 0.9 * (1.0 - best.0) {
                next
            } else {
                best
            }
        })?;

        let input_weight = input_weight(&windows);
        let work = |window: &Window| window.output + input_weight.unwrap_or(0.0) * window.input;
        let as_output = windows.iter().map(|window| window.output).sum::<f64>()
            / windows.iter().map(work).sum::<f64>();
        let points = Vec::from_iter(
            windows
                .iter()
                .map(|window| (work(window) * as_output, window.watts)),
        );
        let (low, high) = range(&points);
        let whole = line(points.iter().copied()).filter(|_| low < 0.8 * high)?;
        Some(Self {
            idle: interval(&points, |points| {
                Some(line(points.iter().copied())?.intercept)
            })?,
            slope: interval(&points, |points| Some(line(points.iter().copied())?.slope))?,
            r_squared: whole.r_squared,
            input_weight,
            bands: bands(&points, whole, high),
            points,
        })
    }

    /// The lowest and the highest rate, but for a few windows.
    pub fn range(&self) -> (f64, f64) {
        range(&self.points)
    }

    pub fn power(&self, rate: f64) -> Watts {
        Watts(self.idle.value + self.slope.value * rate)
    }

    /// The usual draw once tokens have stopped for a while.
    pub(super) fn resting(&self) -> Option<Watts> {
        let rests = self
            .points
            .windows(2)
            .filter(|pair| pair[0].0 == 0.0 && pair[1].0 == 0.0);
        stats::median(rests.clone().map(|pair| pair[1].1))
            .filter(|_| rests.count() >= 3)
            .map(Watts)
    }
}

fn range(points: &[(f64, f64)]) -> (f64, f64) {
    let mut rates = Vec::from_iter(points.iter().map(|point| point.0));
    let [low, high] = [0.005, 0.995].map(|share| stats::quantile(&mut rates, share).unwrap_or(0.0));
    (
        low,
        if high > 0.0 {
            high
        } else {
            rates.iter().copied().fold(0.0, f64::max)
        },
    )
}

fn bands(points: &[(f64, f64)], line: Line, high: f64) -> Vec<Band> {
    let band = |at: usize| {
        let is_inside = |point: &&(f64, f64)| {
            BAND_ENDS.iter().position(|end| point.0 <= end * high) == Some(at)
        };
        let inside = || points.iter().filter(is_inside);
        let misses =
            Vec::from_iter(inside().map(|point| point.1 - line.intercept - line.slope * point.0));
        let (miss, rate) = (
            Estimate::of(&misses)?,
            stats::mean(inside().map(|point| point.0))?,
        );
        let (expected, time_share) = (
            line.intercept + line.slope * rate,
            misses.len() as f64 / points.len() as f64,
        );
        let is_off =
            miss.mean.abs() > miss.margin(0.001).max(0.05 * expected) && time_share >= 0.02;
        Some(Band {
            rate,
            time_share,
            measured: Watts(expected + miss.mean),
            line: Watts(expected),
            is_off,
        })
    };
    (0..BAND_ENDS.len()).filter_map(band).collect()
}
