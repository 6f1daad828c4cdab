//! The most that a timer with a known period can be costing.

use std::collections::BTreeMap;

use rayon::prelude::*;
use statrs::distribution::{Binomial, DiscreteCDF};

use super::beat::Beat;
use super::{Audit, Source, fold};
use crate::stats::{self, Estimate, Tally};
use crate::trace::Device;
use crate::units::{Seconds, Watts};

const SECTORS: usize = 8;
const BINS: usize = 256;
const BLOCKS: f64 = 24.0;
/// Of a bound being too low, for each card.
const RISK: f64 = 0.01;

pub struct Suspect {
    pub period: Seconds,
    /// `None` if the trace holds too few of its cycles, or they are too short for the readings.
    pub at_most: Option<Watts>,
    /// The source that has this period.
    pub source: Option<usize>,
    /// A source within 3% of it, as a loop that sleeps this long after its work would be.
    pub near: Option<usize>,
    /// The longest part of its cycle that no reading fell in, where a pulse could hide.
    pub unseen: Option<Seconds>,
}

impl Suspect {
    pub fn of_period(period: Seconds, devices: &[Device], audit: &Audit) -> Self {
        Self::of(&Beat::steady(period.0), devices, audit)
    }

    pub(crate) fn of(beat: &Beat, devices: &[Device], audit: &Audit) -> Self {
        let length = Seconds::of_micros(audit.searched.end - audit.searched.start).0;
        let is_same = |source: &Source| source.parts[0].0.beat().has_period_of(beat, length);
        let source = audit.sources.iter().position(is_same);
        let near = audit
            .sources
            .iter()
            .position(|source| (source.period.0 / beat.period - 1.0).abs() < 0.03)
            .filter(|_| source.is_none());

        // Other sources are known, and would only blur this one.
        let mut known = vec![Vec::new(); devices.len()];
        for (part, _) in audit
            .sources
            .iter()
            .chain(&audit.work)
            .filter(|source| !is_same(source))
            .flat_map(|source| &source.parts)
        {
            part.shares
                .iter()
                .for_each(|share| known[share.device].push((part.beat(), share)));
        }
        let cycles_a_block = (beat.active_time(length) / beat.period / BLOCKS)
            .ceil()
            .max(1.0) as usize;
        let bound = |(device, known): (&Device, &Vec<(&Beat, &super::Share)>)| {
            let mut readings = Vec::new();
            let mut known: Vec<_> = known
                .iter()
                .map(|(beat, share)| (beat.clock(), share))
                .collect();
            let (mut clock, mut bins) = (beat.clock(), vec![Tally::default(); BINS]);
            for (time, watts) in device
                .power
                .iter()
                .filter(|(time, _)| (audit.searched.start..=audit.searched.end).contains(time))
            {
                let time = Seconds::of_micros(time - audit.searched.start).0;
                let Some((cycle, bin)) = clock.bin(time, BINS) else {
                    continue;
                };
                let theirs = known.iter_mut().filter_map(|(clock, share)| {
                    Some(
                        f64::from(share.profile[clock.bin(time, share.profile.len())?.1])
                            - share.cold,
                    )
                });
                let watts = f64::from(watts) - theirs.sum::<f64>();
                readings.push(Reading {
                    block: cycle / cycles_a_block,
                    sector: bin * SECTORS / BINS,
                    watts,
                });
                bins[bin].add(0.0);
            }
            drop_strays(&mut readings);
            let mut blocks = BTreeMap::<usize, [Tally; SECTORS]>::new();
            readings.iter().for_each(|reading| {
                blocks.entry(reading.block).or_default()[reading.sector].add(reading.watts)
            });
            // Whatever its phase and shape, a timer costs the mean less the coolest part of its cycle.
            let shortfalls = (0..SECTORS).filter_map(|sector| {
                let below_mean = |block: &[Tally; SECTORS]| {
                    Some(
                        stats::mean(block.iter().filter_map(Tally::mean))?
                            - block[sector].mean()?,
                    )
                };
                Estimate::of(&blocks.values().filter_map(below_mean).collect::<Vec<_>>())
            });
            let bounds: Vec<f64> = shortfalls
                .map(|estimate| estimate.mean + estimate.margin(RISK))
                .collect();
            (bounds.len() > 2).then(|| {
                (
                    bounds.into_iter().fold(0.0, f64::max),
                    fold::blind_share(&bins),
                )
            })
        };
        let bounds: Vec<(f64, f64)> = devices.par_iter().zip(&known).filter_map(bound).collect();
        let can_tell = bounds.len() * 2 >= devices.len()
            && !bounds.is_empty()
            && beat.period > 2.0 * audit.refresh.unwrap_or(audit.interval).0;
        let blind = stats::median(bounds.iter().map(|bound| bound.1 * beat.period));
        Self {
            period: Seconds(beat.period),
            at_most: can_tell.then(|| Watts(bounds.iter().map(|bound| bound.0).sum())),
            source,
            near,
            unseen: blind
                .filter(|blind| *blind > (0.02 * beat.period).max(2.0))
                .map(Seconds),
        }
    }
}

/// What is left of a reading once the known sources are taken out.
struct Reading {
    block: usize,
    sector: usize,
    watts: f64,
}

/// A few real requests would decide the bound by where they happened to fall. Readings far from the
/// rest are dropped, unless they favour one part of the cycle, as a timer's do.
fn drop_strays(readings: &mut Vec<Reading>) {
    let some = || stats::spread(readings.len(), 4000).map(|at| readings[at].watts);
    let Some(usual) = stats::median(some()) else {
        return;
    };
    let reach = 8.0 * stats::median(some().map(|watts| (watts - usual).abs())).unwrap_or(0.0) + 2.0;
    let (mut rises, mut all) = ([0_u64; SECTORS], [0.0; SECTORS]);
    for pair in readings.windows(2) {
        rises[pair[1].sector] +=
            u64::from(pair[1].watts > usual + reach && pair[0].watts <= usual + reach);
        all[pair[1].sector] += 1.0 / readings.len() as f64;
    }
    let is_favoured = |first: usize| {
        let pair = [first, (first + 1) % SECTORS];
        let (count, share) = (rises[pair[0]] + rises[pair[1]], all[pair[0]] + all[pair[1]]);
        count > 0
            && Binomial::new(share, rises.iter().sum()).is_ok_and(|law| law.sf(count - 1) < 0.002)
    };
    let is_stray = |reading: &Reading| (reading.watts - usual).abs() > reach;
    let are_few = readings.iter().filter(|reading| is_stray(reading)).count() * 10 < readings.len();
    let cycles_are_many = readings.last().is_some_and(|last| last.block >= 10);
    if are_few && cycles_are_many && !(0..SECTORS).any(is_favoured) {
        readings.retain(|reading| !is_stray(reading));
    }
}
