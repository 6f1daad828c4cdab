//! The most that a timer with a known period can be costing.

use rayon::prelude::*;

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
            part.shares.iter().for_each(|share| known[share.device].push((part.beat(), share)));
        }
        let cycles_a_block = (beat.active_time(length) / beat.period / BLOCKS).ceil().max(1.0) as usize;
        let bound = |(device, known): (&Device, &Vec<(&Beat, &super::Share)>)| {
            let mut blocks = std::collections::BTreeMap::<usize, [Tally; SECTORS]>::new();
            let mut known: Vec<_> = known.iter().map(|(beat, share)| (beat.clock(), share)).collect();
            let (mut clock, mut bins) = (beat.clock(), vec![Tally::default(); BINS]);
            for (time, watts) in device
                .power
                .iter()
                .filter(|(time, _)| (audit.searched.start..=audit.searched.end).contains(time))
            {
                let time = Seconds::of_micros(time - audit.searched.start).0;
                let Some((cycle, bin)) = clock.bin(time, BINS) else { continue };
                let theirs = known.iter_mut().filter_map(|(clock, share)| {
                    Some(f64::from(share.profile[clock.bin(time, share.profile.len())?.1]) - share.cold)
                });
                blocks.entry(cycle / cycles_a_block).or_default()[bin * SECTORS / BINS]
                    .add(f64::from(watts) - theirs.sum::<f64>());
                bins[bin].add(0.0);
            }
            // Whatever its phase and shape, a timer costs the mean less the coolest part of its cycle.
            let shortfalls = (0..SECTORS).filter_map(|sector| {
                let below_mean = |block: &[Tally; SECTORS]| {
                    Some(stats::mean(block.iter().filter_map(Tally::mean))? - block[sector].mean()?)
                };
                Estimate::of(&blocks.values().filter_map(below_mean).collect::<Vec<_>>())
            });
            let bounds: Vec<f64> = shortfalls.map(|estimate| estimate.mean + estimate.margin(RISK)).collect();
            (bounds.len() > 2).then(|| (bounds.into_iter().fold(0.0, f64::max), fold::blind_share(&bins)))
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
            unseen: blind.filter(|blind| *blind > (0.02 * beat.period).max(2.0)).map(Seconds),
        }
    }
}
