//! A periodic source: the cards' shares of one period, added up and judged.

use std::ops::Range;

use super::beat::Beat;
use super::cohort::Pool;
use super::fold;
use super::measure::Share;
use super::search::Found;
use crate::read::Quantity;
use crate::stats::{self, Tally};
use crate::trace::Device;
use crate::units::{Joules, Seconds, Watts};

/// How many cells a fold is shown in.
pub const CELLS: usize = 120;

/// What raised clocks add to an idle card. Real work adds more.
const PING_AT_MOST_W: f64 = 150.0;
/// Cards that rest for less of the time between pulses are under a steady load, which no ping wakes.
const SELDOM_AT_REST: f64 = 0.1;

/// One beat, and the cards that keep it.
pub(crate) struct Part {
    pub(super) found: Found,
    pub(super) shares: Vec<Share>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nature {
    /// A pulse above an idle floor, with little work behind it as far as can be seen.
    Waste,
    /// The cards compute while they are hot.
    Computing,
    /// Pauses in a load, such as a training run's checkpoints.
    Dips,
    /// The cards never come near their floors between pulses.
    OnALoad,
}

#[derive(Clone, Copy, Debug)]
pub struct Compute {
    pub duty: f64,
    pub basis: Quantity,
}

pub struct Member {
    pub device: usize,
    pub excess: Watts,
    /// Watts through one cycle.
    pub fold: Vec<f64>,
}

pub struct Source {
    pub nature: Nature,
    pub period: Seconds,
    pub hot: Seconds,
    /// What stopping it would save while it runs.
    pub excess: Watts,
    /// What one pulse costs where nothing else runs.
    pub event: Joules,
    /// Of its cards.
    pub floor: Watts,
    pub members: Vec<Member>,
    pub compute: Option<Compute>,
    /// How much its cycles differ in length, if it drifts.
    pub drift: Option<Seconds>,
    /// In microseconds; empty if it ran throughout.
    pub spells: Vec<Range<i64>>,
    pub active_share: f64,
    /// A period that the readings are too far apart to rule out.
    pub alias: Option<Seconds>,
    /// The longest part of its cycle that no reading fell in, where that could hide much of a pulse.
    pub unseen: Option<Seconds>,
    /// In each cycle.
    pub pulses: usize,
    /// How many groups of its cards pulse at different moments.
    pub groups: usize,
    pub(crate) parts: Vec<(Part, Shape)>,
}

/// Where a part's pulse begins and how long it is, in cycles.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub onset: f64,
    pub duty: f64,
}

impl Part {
    pub(super) fn excess(&self) -> f64 {
        self.shares.iter().map(|share| share.excess).sum()
    }

    pub(crate) fn beat(&self) -> &Beat {
        &self.found.beat
    }

    fn shape(&self) -> Shape {
        let bins = self.found.pulse.zones.len();
        let above = |at: usize| {
            self.shares
                .iter()
                .map(|share| f64::from(share.profile[at]) - share.cold)
                .sum()
        };
        let total: Vec<Tally> = (0..bins)
            .map(|at| Tally {
                sum: above(at),
                count: 1.0,
            })
            .collect();
        let total = fold::profile(&total, self.found.pulse.radius);
        let is_pulse = |at: usize| self.found.pulse.zones[at] != super::pulse::Zone::Cold;
        // The level of most of the pulse, and not of a spike at its start.
        let core = (0..bins).filter(|&at| self.found.pulse.zones[at] == super::pulse::Zone::Core);
        let height =
            stats::quantile(&mut core.map(|at| total[at]).collect::<Vec<_>>(), 0.6).unwrap_or(0.0);
        let runs = fold::runs(bins, |at| is_pulse(at) && total[at] > height / 2.0);
        let onset = runs.iter().max_by_key(|run| run.1).map_or(0, |run| run.0);
        Shape {
            onset: onset as f64 / bins as f64,
            duty: runs.iter().map(|run| run.1).sum::<usize>().max(1) as f64 / bins as f64,
        }
    }

    /// When a pulse near the middle of the trace begins.
    fn moment(&self, shape: Shape, length: f64) -> f64 {
        let Beat { period, marks, .. } = self.beat();
        let cycles = marks
            .get(marks.len() / 2)
            .map_or((length / 2.0 / period).floor(), |mark| mark / period - 0.5);
        (cycles + shape.onset) * period
    }

    fn nature(&self, shape: Shape) -> Nature {
        let busy = || self.shares.iter().filter_map(|share| share.activity);
        let mean = |of: fn(&Share) -> f64| stats::mean(self.shares.iter().map(of)).unwrap_or(0.0);
        let (floor, rest, height) = (
            mean(|share| share.lowest),
            mean(|share| share.rest),
            mean(|share| share.height),
        );
        let computing =
            stats::mean(busy().map(|busy| busy.hot)).zip(stats::mean(busy().map(|busy| busy.cold)));
        // Only the card's own utilisation can clear a shape that looks like work.
        let is_sure = busy().any(|busy| busy.basis == Quantity::Utilisation);
        let never_rests = stats::mean(busy().map(|busy| busy.resting))
            .is_some_and(|share| share < SELDOM_AT_REST);
        // So small a swing is a ping only on a floor that the device never goes below.
        let is_ripple = height < 0.2 * rest;
        let is_like_a_ping = !is_ripple && height < PING_AT_MOST_W && rest - floor < 0.2 * height;
        match computing {
            Some((hot, cold)) if cold > 0.85 || hot - cold > 0.25 * (1.0 - cold) => {
                Nature::Computing
            }
            Some(_) if is_sure && never_rests => Nature::OnALoad,
            Some(_) if is_sure => Nature::Waste,
            _ if is_like_a_ping && shape.duty < 0.9 => Nature::Waste,
            _ if shape.duty > if is_ripple { 0.5 } else { 0.75 } => Nature::Dips,
            _ if is_ripple && (rest - floor).abs() > 0.3 * height => Nature::OnALoad,
            _ if rest > 2.0 * floor && rest - floor > height => Nature::OnALoad,
            _ => Nature::Waste,
        }
    }
}

/// Parts with one period are one source, whose hosts may be out of step. They come costliest first.
pub(super) fn gather(parts: Vec<Part>, searched: &Range<i64>) -> Vec<Source> {
    let length = Seconds::of_micros(searched.end - searched.start).0;
    let mut groups: Vec<(Nature, Vec<(Part, Shape)>)> = Vec::new();
    for part in parts {
        let shape = part.shape();
        let nature = part.nature(shape);
        let is_alike = |(first, other): &(Part, Shape)| {
            let begin_together = apart(
                first.moment(*other, length),
                part.moment(shape, length),
                part.beat().period,
            ) < 0.05;
            first.beat().has_period_of(part.beat(), length)
                && (begin_together || (0.4..2.5).contains(&(other.duty / shape.duty)))
        };
        match groups
            .iter_mut()
            .find(|(group_nature, group)| *group_nature == nature && is_alike(&group[0]))
        {
            Some((_, group)) => group.push((part, shape)),
            None => groups.push((nature, vec![(part, shape)])),
        }
    }
    let mut sources: Vec<Source> = groups
        .into_iter()
        .map(|(nature, parts)| Source::of(nature, parts, searched))
        .collect();
    sources.sort_by(|a, b| b.excess.0.total_cmp(&a.excess.0));
    sources
}

/// A profile in `CELLS` cells, from the phase `start` on.
fn cells(profile: &[f32], start: f64) -> Vec<f64> {
    let bin =
        |cell: usize| ((start + 1.0 + cell as f64 / CELLS as f64) * profile.len() as f64) as usize;
    let mean = |cell| {
        stats::mean((bin(cell)..bin(cell + 1)).map(|at| f64::from(profile[at % profile.len()])))
    };
    (0..CELLS).map(|cell| mean(cell).unwrap_or(0.0)).collect()
}

/// In cycles, either way round.
fn apart(a: f64, b: f64, period: f64) -> f64 {
    (((a - b) / period + 0.5).rem_euclid(1.0) - 0.5).abs()
}

fn lead(shape: Shape) -> f64 {
    ((1.0 - shape.duty) / 2.0).min(0.2)
}

impl Source {
    fn of(nature: Nature, parts: Vec<(Part, Shape)>, searched: &Range<i64>) -> Self {
        let length = Seconds::of_micros(searched.end - searched.start).0;
        let shares = || parts.iter().flat_map(|(part, _)| &part.shares);
        let excess: f64 = shares().map(|share| share.excess).sum();
        let weighted = |of: &dyn Fn(&Part, Shape) -> f64| {
            parts
                .iter()
                .map(|(part, shape)| of(part, *shape) * part.excess())
                .sum::<f64>()
                / excess
        };
        let (period, duty) = (
            weighted(&|part, _| part.beat().period),
            weighted(&|_, shape| shape.duty),
        );
        let (Part { found: main, .. }, main_shape) = &parts[0];

        let mut members: Vec<Member> = Vec::from_iter(parts.iter().flat_map(|(part, shape)| {
            let fold = |share: &Share| cells(&share.profile, shape.onset - lead(*main_shape));
            part.shares.iter().map(move |share| Member {
                device: share.device,
                excess: Watts(share.excess),
                fold: fold(share),
            })
        }));
        members.sort_by_key(|member| member.device);
        let mut moments: Vec<f64> = Vec::new();
        for (part, shape) in &parts {
            let moment = part.moment(*shape, length);
            let is_in_step = |other: &f64| apart(moment, *other, period) < duty / 4.0;
            if !moments.iter().any(is_in_step) {
                moments.push(moment);
            }
        }
        let busy = || shares().filter_map(|share| share.activity);
        let micros = |time: f64| searched.start + (time * 1e6) as i64;
        // An alias is worth a warning if a card could really keep it, and the pace is that of timers.
        let is_coarse = main.pace >= 19.0 || !(3.0..20.0).contains(&(period / main.pace));
        let is_plausible = main.alias * duty >= 3.0 || period < 3.0 * main.pace;
        Self {
            nature,
            period: Seconds(period),
            hot: Seconds(duty * period),
            excess: Watts(excess),
            event: Watts(shares().map(|share| share.alone).sum()).over(Seconds(period)),
            floor: Watts(shares().map(|share| share.floor).sum()),
            members,
            // What the cards compute between the pulses is not this source's.
            compute: stats::mean(
                busy().map(|busy| {
                    (busy.all - busy.cold * f64::from(nature == Nature::Waste)).max(0.0)
                }),
            )
            .zip(busy().map(|busy| busy.basis).min())
            .map(|(duty, basis)| Compute { duty, basis }),
            drift: main.beat.drifts().then_some(Seconds(main.spread)),
            spells: main
                .beat
                .spells
                .iter()
                .map(|spell| micros(spell.start)..micros(spell.end))
                .collect(),
            active_share: weighted(&|part, _| part.beat().active_time(length) / length),
            alias: (is_coarse && is_plausible).then_some(Seconds(main.alias)),
            unseen: (main.blind > duty / 4.0).then_some(Seconds(main.blind * period)),
            pulses: main.pulse.count(),
            groups: moments.len(),
            parts,
        }
    }

    pub fn duty(&self) -> f64 {
        self.hot.0 / self.period.0
    }

    /// What it would cost at another interval. Once the pulses run together the cards are always hot,
    /// and it can cost no more.
    pub fn at_interval(&self, interval: Seconds) -> Watts {
        self.excess
            .over(self.period)
            .per(Seconds(interval.0.max(self.hot.0)))
    }

    /// All its cards' watts through one cycle.
    pub fn fold(&self) -> Vec<f64> {
        (0..CELLS)
            .map(|cell| self.members.iter().map(|member| member.fold[cell]).sum())
            .collect()
    }

    /// Any device's watts through the same cycle. `searched` is the audit's.
    pub fn fold_of(&self, device: &Device, searched: &Range<i64>) -> Vec<f64> {
        let (part, shape) = &self.parts[0];
        let within = device
            .power
            .iter()
            .filter(|(time, _)| (searched.start..=searched.end).contains(time));
        let points =
            within.map(|(time, watts)| (Seconds::of_micros(time - searched.start).0, watts));
        let points = Pool::default().with(points);
        let profile = fold::profile(&fold::Fold::of(&points, part.beat(), 256).whole(), 0);
        cells(
            &Vec::from_iter(profile.iter().map(|watts| *watts as f32)),
            shape.onset - lead(*shape),
        )
    }

    /// Whether one period is a whole multiple of the other, on shared cards, so that their pulses
    /// always meet in the same way.
    pub fn is_locked_to(&self, other: &Self) -> bool {
        let ratio = (self.period.0 / other.period.0).max(other.period.0 / self.period.0);
        ratio > 1.5 && (ratio / ratio.round() - 1.0).abs() < 1e-4 && self.shares_cards_with(other)
    }

    pub(super) fn shares_cards_with(&self, other: &Self) -> bool {
        self.members.iter().any(|ours| {
            other
                .members
                .binary_search_by_key(&ours.device, |member| member.device)
                .is_ok()
        })
    }
}
