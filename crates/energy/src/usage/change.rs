//! Before and after a fix.

use std::collections::BTreeMap;

use super::Usage;
use super::savings::{Kind, Party};
use super::tally::{Amount, State};
use crate::stats::Estimate;

/// Each side is cut into so many blocks, whose spread gives the margin.
const BLOCKS: usize = 12;

pub struct Change {
    /// In microseconds.
    pub at: i64,
    pub before: Usage,
    pub after: Usage,
}

/// One saving on each side of the change, for a day.
pub struct Compared {
    pub kind: Kind,
    pub party: Party,
    pub before: Amount,
    pub after: Amount,
}

impl Change {
    /// The fall in idle and unallocated GPU-hours a day.
    pub fn idle_fall(&self) -> f64 {
        let [before, after] =
            [&self.before, &self.after].map(|side| side.a_day(side.tally.idle()).gpu_hours());
        before - after
    }

    /// The rise in unknown GPU-hours a day, any of which may have been idle.
    pub fn unknown_rise(&self) -> f64 {
        let [before, after] =
            [&self.before, &self.after].map(|side| side.a_day(side.tally[State::Unknown]).gpu_hours());
        (after - before).max(0.0)
    }

    /// How far the fall may be off, at 95%, going by how much the idle time varies on each side.
    pub fn margin(&self) -> Option<f64> {
        let margin = |side: &Usage| {
            let idle = side.gpus_over_time(&[State::HeldIdle, State::Unallocated]);
            let blocks = idle.chunks(idle.len().div_ceil(BLOCKS));
            let hours =
                Vec::from_iter(blocks.map(|block| 24.0 * block.iter().sum::<f64>() / block.len() as f64));
            Some(Estimate::of(&hours)?.margin(0.025))
        };
        Some(margin(&self.before)?.hypot(margin(&self.after)?))
    }

    /// Whether idle time fell by more than chance and missing readings could explain.
    pub fn is_proved(&self) -> bool {
        self.margin().is_some_and(|margin| self.idle_fall() - self.unknown_rise() > margin.max(1e-6))
    }

    /// In the order of the savings before, and then of the new ones.
    /// Idle cards count as one kind, since the time after a change may be too short to call any abandoned.
    pub fn savings(&self) -> Vec<Compared> {
        let mut all = Vec::<Compared>::new();
        let mut places = BTreeMap::new();
        for (side, is_after) in [(&self.before, false), (&self.after, true)] {
            for saving in &side.savings {
                let family = if saving.kind == Kind::Standby { Kind::Abandoned } else { saving.kind };
                let place = *places.entry((family, &saving.party)).or_insert_with(|| {
                    let nothing = Amount::default();
                    all.push(Compared {
                        kind: saving.kind,
                        party: saving.party.clone(),
                        before: nothing,
                        after: nothing,
                    });
                    all.len() - 1
                });
                let sum = if is_after { &mut all[place].after } else { &mut all[place].before };
                *sum += side.a_day(saving.amount);
            }
        }
        all
    }
}
