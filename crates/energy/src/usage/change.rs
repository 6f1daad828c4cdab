//! Before and after a fix.

use std::collections::BTreeMap;

use super::Usage;
use super::grid::seconds;
use super::savings::{Kind, Party};
use super::tally::{Amount, State};
use crate::stats::Estimate;

/// A side of fewer days is cut into [`BLOCKS`] to see how much it varies. A longer one is cut into days, so
/// that the rhythm of a day is not taken for chance.
const FEWEST_DAYS: f64 = 3.0;
const BLOCKS: usize = 12;
/// A card's idle watts move by this share with the temperature of its room.
const DRIFT: f64 = 0.03;

/// How much less there is after the change.
#[derive(Clone, Copy)]
pub struct Fall {
    pub size: f64,
    /// How far it may be off, at 95%, going by how much it varies on each side.
    pub margin: Option<f64>,
}

pub struct Change {
    /// In microseconds.
    pub at: i64,
    pub before: Usage,
    pub after: Usage,
    /// The user has said that a GPU without readings is no longer theirs.
    pub(super) absent_is_given_back: bool,
}

/// One saving on each side of the change, for a day.
pub struct Compared {
    /// [`Kind::Abandoned`] stands for standby too.
    pub kind: Kind,
    pub party: Party,
    pub before: Amount,
    pub after: Amount,
}

impl Fall {
    /// Whether it is more than chance.
    pub fn is_clear(self) -> bool {
        self.margin
            .is_some_and(|margin| self.size > margin.max(1e-3))
    }

    pub fn is_a_clear_rise(self) -> bool {
        Self {
            size: -self.size,
            ..self
        }
        .is_clear()
    }
}

impl Change {
    /// In idle and unallocated GPU-hours a day.
    pub fn idle_hours(&self) -> Fall {
        let [before, after] = self
            .sides()
            .map(|side| side.a_day(side.tally.idle()).gpu_hours());
        let margin = self.margin(|side| {
            let gpus = side.gpus_over_time(&[State::HeldIdle, State::Unallocated]);
            let weighed = gpus
                .into_iter()
                .zip(&side.columns)
                .map(|(gpus, span)| (24.0 * gpus * seconds(span), seconds(span)));
            weighed.collect()
        });
        Fall {
            size: before - after,
            margin,
        }
    }

    /// In the watts of one GPU that is held and idle, over the GPUs that were so on both sides.
    pub fn idle_watts(&self) -> Option<Fall> {
        let after = BTreeMap::from_iter(
            self.after
                .rows
                .iter()
                .map(|row| (&row.id, row.tally[State::HeldIdle])),
        );
        let (mut fall, mut before, mut weights) = (0.0, 0.0, 0.0);
        for row in &self.before.rows {
            let sides = [
                row.tally[State::HeldIdle],
                after.get(&row.id).copied().unwrap_or_default(),
            ];
            let weight = sides[0].gpu_seconds.min(sides[1].gpu_seconds);
            if weight > 0.0 {
                let watts = sides.map(|idle| idle.joules / idle.gpu_seconds);
                fall += weight * (watts[0] - watts[1]);
                before += weight * watts[0];
                weights += weight;
            }
        }
        if weights == 0.0 {
            return None;
        }
        let margin = self.margin(|side| {
            let gpus = side.gpus_over_time(&[State::HeldIdle]);
            let gpu_seconds = gpus
                .into_iter()
                .zip(&side.columns)
                .map(|(gpus, span)| gpus * seconds(span));
            side.idle_joules.iter().copied().zip(gpu_seconds).collect()
        });
        Some(Fall {
            size: fall / weights,
            margin: margin.map(|margin| margin.max(DRIFT * before / weights)),
        })
    }

    fn sides(&self) -> [&Usage; 2] {
        [&self.before, &self.after]
    }

    /// Of a ratio, whose numerator and denominator `parts` gives for each column.
    fn margin(&self, parts: impl Fn(&Usage) -> Vec<(f64, f64)>) -> Option<f64> {
        let [before, after] = self.sides().map(|side| {
            let parts = parts(side);
            let days = (side.duration().0 / 86_400.0 + 0.01).floor();
            let count = if days >= FEWEST_DAYS {
                days as usize
            } else {
                BLOCKS
            };
            let mut blocks = vec![(0.0, 0.0); count];
            for (column, (above, below)) in parts.iter().enumerate() {
                let block = &mut blocks[column * count / parts.len()];
                block.0 += above;
                block.1 += below;
            }
            let ratios = Vec::from_iter(
                blocks
                    .iter()
                    .filter(|block| block.1 > 0.0)
                    .map(|block| block.0 / block.1),
            );
            Some(Estimate::of(&ratios)?.margin(0.025))
        });
        Some(before?.hypot(after?))
    }

    /// The GPU-hours a day that are no longer seen, any of which may have been idle.
    pub fn unknown_rise(&self) -> f64 {
        let [before, after] = self.sides().map(|side| {
            let a_day = |amount| side.a_day(amount).gpu_hours();
            let unknown = a_day(side.tally[State::Unknown]);
            if self.absent_is_given_back {
                unknown
            } else {
                unknown - a_day(side.tally.total())
            }
        });
        (after - before).max(0.0)
    }

    /// Whether idle time fell by more than chance and missing readings could explain.
    pub fn proves_fewer_hours(&self) -> bool {
        let fall = self.idle_hours();
        Fall {
            size: fall.size - self.unknown_rise(),
            ..fall
        }
        .is_clear()
    }

    pub fn proves_fewer_watts(&self) -> bool {
        self.idle_watts().is_some_and(Fall::is_clear)
    }

    /// In the order of the savings before, and then of the new ones.
    /// Idle cards count as one kind, since the time after a change may be too short to call any abandoned.
    pub fn savings(&self) -> Vec<Compared> {
        let mut all = Vec::<Compared>::new();
        let mut places = BTreeMap::new();
        for (side, is_after) in [(&self.before, false), (&self.after, true)] {
            for saving in &side.savings {
                let family = if saving.kind == Kind::Standby {
                    Kind::Abandoned
                } else {
                    saving.kind
                };
                let place = *places.entry((family, &saving.party)).or_insert_with(|| {
                    let nothing = Amount::default();
                    all.push(Compared {
                        kind: family,
                        party: saving.party.clone(),
                        before: nothing,
                        after: nothing,
                    });
                    all.len() - 1
                });
                let sum = if is_after {
                    &mut all[place].after
                } else {
                    &mut all[place].before
                };
                *sum += side.a_day(saving.amount);
            }
        }
        all
    }
}
