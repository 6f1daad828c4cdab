//! A fleet's own power and token counts.

use std::ops::Range;

use rayon::prelude::*;

use super::windows::{Grid, Window};
use super::{Fit, Load, Machine, Point, Share};
use crate::read::Scope;
use crate::trace::{Level, TokenLog, Trace};
use crate::units::{Seconds, Watts, percent};
use crate::{Fault, stats};
use wattchdog_text::display::figure;

/// How the idle power is known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Floor {
    Given,
    Fitted,
    /// By a line through loads that never come near zero.
    Extrapolated,
    /// The draw at rest, where the line does not give it.
    Measured,
    Unknown,
}

pub struct Measured {
    /// The stretches of microseconds that have both power and tokens.
    pub(super) stretches: Vec<Range<i64>>,
    pub span: Range<i64>,
    pub duration: Seconds,
    /// The mean over `duration`.
    pub point: Point,
    pub machine: Machine,
    /// On average; and the fewest and the most.
    pub devices: f64,
    pub device_range: [f64; 2],
    pub token_sources: Vec<String>,
    pub output_tokens: f64,
    pub input_tokens: Option<f64>,
    /// Tokens a second in the busiest windows.
    pub peak_rate: f64,
    pub floor: Floor,
    pub fit: Option<Fit>,
    /// Whether the fit's line describes the fleet.
    pub is_straight: bool,
}

impl Measured {
    /// `known` is what the user says of the fleet.
    pub fn of(
        power: Option<&Trace>,
        tokens: &TokenLog,
        within: Range<i64>,
        known: Machine,
    ) -> Result<Self, Fault> {
        let spans = [tokens.span.clone(), within]
            .into_iter()
            .chain(power.map(Trace::span));
        let span = spans
            .reduce(|a, b| a.start.max(b.start)..a.end.min(b.end))
            .unwrap_or_default();
        let apart = || Fault::new("the power and the tokens do not overlap in time");
        if span.is_empty() {
            return Err(apart());
        }
        let grid = Grid::of(
            power.map_or(&[], |trace| &trace.devices),
            tokens,
            span.clone(),
        );
        let (windows, stretches) = (grid.windows(0), grid.measured());
        let mean = |of: fn(&Window) -> f64| stats::mean(windows.iter().map(of)).ok_or_else(apart);
        let (watts, rate, devices) = (
            Watts(mean(|window| window.watts)?),
            mean(|window| window.output)?,
            mean(|window| window.devices)?,
        );
        let duration = Seconds::of_micros(
            stretches
                .iter()
                .map(|stretch| stretch.end - stretch.start)
                .sum(),
        );

        let fit = power.and_then(|_| Fit::of(&grid, devices));
        let lowest = power.map(|trace| lowest(trace, &span) * devices);
        let is_straight = fit
            .as_ref()
            .zip(lowest)
            .is_some_and(|(fit, lowest)| is_straight(fit, lowest, watts));
        let (floor, idle) = match known.idle {
            Some(idle) => (Floor::Given, Some(idle)),
            None if rate == 0.0 && lowest.is_some() => (Floor::Measured, lowest),
            None => floor(fit.as_ref(), is_straight, lowest),
        };
        if let Some(idle) = known
            .idle
            .filter(|idle| power.is_some() && *idle > watts * 1.05)
        {
            return Err(Fault::new(format!(
                "the idle power given, {idle}, is above the mean that was measured, {watts}"
            ))
            .help("--idle must be for the same devices as the power readings"));
        }
        fit.as_ref()
            .filter(|_| is_straight)
            .map_or(Ok(()), |fit| agrees(known, fit))?;
        let machine = complete(
            Machine { idle, ..known },
            fit.as_ref().filter(|_| is_straight),
        )
        .checked()?;
        let utilisation = machine.full_rate.map(|full| {
            Share::new(rate / full).or((rate < 1.005 * full).then_some(Share::ALL)).ok_or_else(|| {
                let (rate, full, share) = (figure(rate, 3), figure(full, 3), percent(rate / full));
                Fault::new(format!(
                    "{rate} tokens a second of a full-load rate of {full} is a utilisation of {share}"
                ))
                .help("give --tokens-per-second and --loaded for the whole fleet at full load")
            })
        });
        let utilisation = utilisation.transpose()?;
        let gpus = power
            .filter(|trace| trace.scope <= Scope::Unnamed)
            .map(|_| devices);
        let point = Point {
            load: Load {
                rate: Some(rate),
                utilisation,
                gpus,
            },
            power: power.map(|_| watts),
            idle,
            naive_power: machine
                .loaded
                .zip(utilisation)
                .map(|(loaded, share)| loaded * share.get()),
            rented: 1.0,
        };
        let mut rates = Vec::from_iter(
            windows
                .iter()
                .map(|window| window.output * devices / window.devices),
        );
        let counts = || windows.iter().map(|window| window.devices);
        Ok(Self {
            output_tokens: rate * duration.0,
            input_tokens: Some(mean(|window| window.input)? * duration.0)
                .filter(|_| tokens.has_input()),
            peak_rate: stats::quantile(&mut rates, 0.995).unwrap_or(rate).max(rate),
            device_range: [
                counts().fold(devices, f64::min),
                counts().fold(devices, f64::max),
            ],
            token_sources: tokens.read_from.clone(),
            stretches,
            span,
            duration,
            point,
            machine,
            devices,
            floor,
            fit,
            is_straight,
        })
    }

    pub fn coverage(&self) -> f64 {
        self.duration.0 / Seconds::of_micros(self.span.end - self.span.start).0
    }

    /// The same fleet at other loads: on the line if that holds, and otherwise as it was measured.
    pub fn curve(&self) -> Vec<Point> {
        let at = |rate: f64, power: Option<Watts>| {
            let utilisation = self
                .machine
                .full_rate
                .and_then(|full| Share::new(rate / full));
            let naive_power = self
                .machine
                .loaded
                .zip(utilisation)
                .map(|(loaded, share)| loaded * share.get());
            Point {
                load: Load {
                    rate: Some(rate),
                    utilisation,
                    ..self.point.load
                },
                power,
                naive_power,
                ..self.point
            }
        };
        let highest = self.machine.full_rate.unwrap_or(self.peak_rate);
        let rates = (1..=100)
            .map(|percent| highest * f64::from(percent) / 100.0)
            .filter(|rate| *rate > 0.0);
        match &self.fit {
            None if self.point.power.is_none() => rates.map(|rate| at(rate, None)).collect(),
            None => Vec::new(),
            // Below the loads that were seen, the line may miss a floor that was given.
            Some(fit) if self.is_straight && self.floor == Floor::Given => {
                let (low, idle) = (
                    fit.range().0.max(1e-9),
                    self.machine.idle.unwrap_or_default(),
                );
                let power = |rate: f64| {
                    if rate < low {
                        idle + (fit.power(low) - idle) * (rate / low)
                    } else {
                        fit.power(rate)
                    }
                };
                rates.map(|rate| at(rate, Some(power(rate)))).collect()
            }
            Some(fit) if self.is_straight && self.floor != Floor::Unknown => {
                rates.map(|rate| at(rate, Some(fit.power(rate)))).collect()
            }
            Some(fit) => {
                let bands = fit.bands.iter().filter(|band| band.rate > 0.0);
                bands
                    .map(|band| at(band.rate, Some(band.measured)))
                    .collect()
            }
        }
    }
}

/// The lowest level that a device holds, on average.
fn lowest(trace: &Trace, span: &Range<i64>) -> Watts {
    let cut = (*span != trace.span()).then(|| trace.within(span.start..span.end + 1));
    let devices = cut.as_ref().unwrap_or(&trace.devices);
    let floors: Vec<f64> = devices
        .par_iter()
        .map(|device| Level::of(device, 2000).floor.0)
        .collect();
    Watts(stats::mean(floors).unwrap_or(0.0))
}

fn is_straight(fit: &Fit, lowest: Watts, mean: Watts) -> bool {
    // Cards that stay hot after every request lift the whole line above the level that they rest at.
    let is_lifted = fit.idle.value - fit.idle.margin > 1.15 * lowest.0;
    let rises = fit.slope.value > fit.slope.margin && fit.r_squared > 0.25;
    let has_floor = fit.idle.value + fit.idle.margin > -0.02 * mean.0;
    rises && has_floor && !is_lifted && !fit.bands.iter().any(|band| band.is_off)
}

fn floor(fit: Option<&Fit>, is_straight: bool, lowest: Option<Watts>) -> (Floor, Option<Watts>) {
    let Some((fit, lowest)) = fit.zip(lowest) else {
        return (Floor::Unknown, None);
    };
    let ((low, high), fitted) = (fit.range(), Watts(fit.idle.value.max(0.0)));
    let idles = low <= 0.05 * high;
    match fit.resting() {
        _ if is_straight && idles => (Floor::Fitted, Some(fitted)),
        _ if is_straight && fit.idle.margin < 0.25 * fitted.0 => {
            (Floor::Extrapolated, Some(fitted))
        }
        Some(resting) if resting < lowest * 1.15 => (Floor::Measured, Some(resting)),
        _ if idles || fitted > lowest * 1.15 => (Floor::Measured, Some(lowest)),
        _ => (Floor::Unknown, None),
    }
}

/// Figures that were given must not contradict what the readings plainly show.
fn agrees(known: Machine, line: &Fit) -> Result<(), Fault> {
    let (low, high) = line.range();
    let idle = known
        .idle
        .filter(|_| low <= 0.05 * high)
        .map(|idle| ("idle", idle, line.power(0.0)));
    let loaded = known
        .loaded
        .zip(known.full_rate)
        .map(|(loaded, rate)| ("loaded", loaded, line.power(rate)));
    match idle
        .into_iter()
        .chain(loaded)
        .find(|(_, given, seen)| (given.0 - seen.0).abs() > 0.15 * seen.0 + line.idle.margin)
    {
        Some((name, given, seen)) => Err(Fault::new(format!(
            "the {name} power given is {given}, and the readings put it at {seen}"
        ))
        .help(format!(
            "leave out --{name}, or give it for the same devices as the readings"
        ))),
        None => Ok(()),
    }
}

/// A line gives the loaded power from the full-load rate, or the other way round.
fn complete(machine: Machine, line: Option<&Fit>) -> Machine {
    let Some(line) = line else { return machine };
    let rate_at = |loaded: Watts| {
        Some((loaded.0 - line.idle.value) / line.slope.value).filter(|rate| *rate > 0.0)
    };
    Machine {
        loaded: machine
            .loaded
            .or(machine.full_rate.map(|rate| line.power(rate))),
        full_rate: machine.full_rate.or(machine.loaded.and_then(rate_at)),
        ..machine
    }
}
