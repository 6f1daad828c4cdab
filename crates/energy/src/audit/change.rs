//! Before and after a fix.

use super::{Audit, Source, timeline};
use crate::stats::Estimate;
use crate::trace::{Device, Trace};
use crate::units::Watts;

const BLOCKS: usize = 12;

pub struct Change {
    /// In microseconds.
    pub at: i64,
    pub before: Audit,
    pub after: Audit,
    /// How far the saving may be off, at 95%, going by how much the draw varies on each side.
    pub margin: Option<Watts>,
    /// Devices that have readings on one side only, and are left out of both.
    pub left_out: usize,
}

impl Change {
    /// `None` if no device has readings on both sides.
    pub fn at(at: i64, trace: &Trace) -> Option<Self> {
        let mut sides = [trace.within(i64::MIN..at), trace.within(at..i64::MAX)];
        let ids = sides.each_ref().map(|side| {
            side.iter()
                .map(|device| device.id.clone())
                .collect::<foldhash::HashSet<_>>()
        });
        sides
            .iter_mut()
            .for_each(|side| side.retain(|device| ids.iter().all(|ids| ids.contains(&device.id))));
        sides[0].first()?;
        let [before, after] = sides.each_ref().map(|side| Audit::of(side));
        let margin = |devices: &[Device], audit: &Audit| {
            let blocks: Vec<f64> = timeline(devices, audit.span.clone(), BLOCKS)
                .into_iter()
                .flatten()
                .collect();
            Some(Estimate::of(&blocks)?.margin(0.025))
        };
        let margin = margin(&sides[0], &before)
            .zip(margin(&sides[1], &after))
            .map(|(a, b)| Watts(a.hypot(b)));
        Some(Self {
            at,
            margin,
            left_out: trace.devices.len() - sides[0].len(),
            before,
            after,
        })
    }

    pub fn saving(&self) -> Watts {
        self.before.mean() - self.after.mean()
    }

    /// Each source with what it is on the other side: gone, still there, or new.
    pub fn sources(&self) -> Vec<(Option<&Source>, Option<&Source>)> {
        let is_same = |a: &Source, b: &Source| (a.period.0 / b.period.0 - 1.0).abs() < 0.005;
        let (before, after) = (&self.before.sources, &self.after.sources);
        let old = before
            .iter()
            .map(|old| (Some(old), after.iter().find(|new| is_same(old, new))));
        let new = after
            .iter()
            .filter(|new| !before.iter().any(|old| is_same(old, new)));
        old.chain(new.map(|new| (None, Some(new)))).collect()
    }
}
