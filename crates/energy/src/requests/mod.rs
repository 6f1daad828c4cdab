//! Names a source from a request log: which requests come on a metronome, and on whose beat.

mod access;
mod fields;
mod hidden;
mod metronome;
mod read;

use std::f64::consts::TAU;
use std::ops::Range;

use rayon::prelude::*;

use crate::audit::beat::Beat;
use crate::audit::{Audit, Source, Suspect};
use crate::trace::Device;
use crate::units::Seconds;

pub use fields::Signature;
pub use metronome::Metronome;
pub use read::{Options, RequestLog};

/// How many metronomes that match no source are tested against the power.
const MOST_TESTED: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// It keeps this source's beat, and is logged this long after each pulse begins.
    Causes {
        source: usize,
        lag: Seconds,
    },
    /// It keeps the beat, but is logged outside the pulse: a clock is off, or it is another timer.
    OutOfPhase {
        source: usize,
        lag: Seconds,
    },
    /// Its period is the alias that the readings could not tell from this source's.
    Aliased {
        source: usize,
    },
    /// One period is a whole multiple of the other, as when pings go to several replicas in turn.
    Locked {
        source: usize,
    },
    Unrelated,
}

impl Verdict {
    pub fn source(self) -> Option<usize> {
        match self {
            Self::Causes { source, .. }
            | Self::OutOfPhase { source, .. }
            | Self::Aliased { source }
            | Self::Locked { source } => Some(source),
            Self::Unrelated => None,
        }
    }

    fn is_weak(&self) -> bool {
        !matches!(self, Self::Causes { .. })
    }
}

pub struct Timer {
    pub metronome: Metronome,
    pub verdict: Verdict,
    /// The power, folded on an unrelated timer's own requests.
    pub tested: Option<Suspect>,
}

impl Timer {
    fn is_read_only(&self) -> bool {
        self.metronome.signature.is_read_only()
    }
}

pub struct Naming {
    /// Of the requests within the trace.
    pub requests: usize,
    /// For each source its likeliest cause first, and the unrelated ones last.
    pub timers: Vec<Timer>,
}

impl Naming {
    pub fn of(log: &RequestLog, devices: &[Device], audit: &Audit) -> Self {
        let (requests, metronomes) = metronome::find(log, &audit.searched);
        let mut timers = Vec::from_iter(metronomes.into_iter().map(|metronome| {
            let verdicts = audit
                .sources
                .iter()
                .enumerate()
                .filter_map(|(index, source)| judge(&metronome, index, source, audit));
            let verdict = verdicts
                .min_by_key(Verdict::is_weak)
                .unwrap_or(Verdict::Unrelated);
            Timer {
                metronome,
                verdict,
                tested: None,
            }
        }));
        for (index, source) in audit.sources.iter().enumerate() {
            let is_named = |timer: &Timer| {
                timer.verdict.source() == Some(index)
                    && !timer.verdict.is_weak()
                    && !timer.is_read_only()
            };
            if !timers.iter().any(is_named) {
                let new =
                    Vec::from_iter(hidden::on_beat(log, source, audit).into_iter().filter_map(
                        |metronome| {
                            let verdict = judge(&metronome, index, source, audit)?;
                            let is_known = |timer: &Timer| {
                                timer.metronome.signature.path == metronome.signature.path
                                    && timer.verdict.source() == Some(index)
                                    && !matches!(timer.verdict, Verdict::Locked { .. })
                            };
                            (!timers.iter().any(is_known)).then_some(Timer {
                                metronome,
                                verdict,
                                tested: None,
                            })
                        },
                    ));
                timers.extend(new);
            }
        }
        timers.sort_by_key(|timer| {
            let rank = (
                timer.verdict.source().unwrap_or(usize::MAX),
                timer.verdict.is_weak(),
            );
            // A script that checks /health and then asks for a completion sends both on the beat.
            (
                rank,
                timer.is_read_only(),
                std::cmp::Reverse(timer.metronome.times.len()),
            )
        });
        let unrelated: Vec<&mut Timer> = timers
            .iter_mut()
            .filter(|timer| timer.verdict == Verdict::Unrelated)
            .take(MOST_TESTED)
            .collect();
        unrelated.into_par_iter().for_each(|timer| {
            timer.tested = Some(Suspect::of(
                &beat_of(&timer.metronome, &audit.searched),
                devices,
                audit,
            ))
        });
        Self { requests, timers }
    }

    pub fn cause_of(&self, index: usize) -> Option<&Timer> {
        // Any scrape is locked to a timer of round minutes.
        let is_likely = |timer: &&Timer| {
            !(matches!(timer.verdict, Verdict::Locked { .. }) && timer.is_read_only())
        };
        self.timers
            .iter()
            .filter(is_likely)
            .find(|timer| timer.verdict.source() == Some(index))
    }
}

fn seconds(metronome: &Metronome, searched: &Range<i64>) -> impl Iterator<Item = f64> {
    metronome
        .times
        .iter()
        .map(|time| Seconds::of_micros(time - searched.start).0)
}

fn beat_of(metronome: &Metronome, searched: &Range<i64>) -> Beat {
    let marks: Vec<f64> = seconds(metronome, searched).collect();
    let (period, mut spells) = (metronome.period.0, Vec::new());
    for run in marks.chunk_by(|before, after| after - before < 1.5 * period) {
        spells.push(run[0] - period / 2.0..run[run.len() - 1] + period / 2.0);
    }
    Beat {
        period,
        marks,
        spells,
    }
}

/// `None` if the requests do not keep this source's beat.
fn judge(metronome: &Metronome, source: usize, of: &Source, audit: &Audit) -> Option<Verdict> {
    // A log in whole seconds may put its first and last request a second too close, or too far apart.
    let rounding = 1.0 / metronome.count() as f64;
    let is_period =
        |period: Seconds| (metronome.period.0 - period.0).abs() < 0.02 * period.0 + rounding;
    if !is_period(of.period) {
        // Readings this coarse cannot show the phase, but the log can tell the period from its alias.
        let beats =
            |period: f64| (1.0 / period - 1.0 / metronome.period.0).abs() * of.period.0 < 0.01;
        let is_alias = of.alias.is_some_and(|alias| {
            beats(alias.0) || beats(1.0 / (1.0 / alias.0 + 2.0 / of.period.0))
        });
        let ratio = (of.period.0 / metronome.period.0).max(metronome.period.0 / of.period.0);
        let is_locked = ratio < 32.5 && (ratio / ratio.round() - 1.0).abs() < 5e-4;
        return is_alias
            .then_some(Verdict::Aliased { source })
            .or(is_locked.then_some(Verdict::Locked { source }));
    }
    let verdicts = of.parts.iter().filter_map(|(part, shape)| {
        let mut clock = part.beat().clock();
        let turns: Vec<f64> = seconds(metronome, &audit.searched)
            .filter_map(|time| Some(clock.cycles(time)? - shape.onset))
            .collect();
        let [x, y] =
            [f64::cos, f64::sin].map(|wave| turns.iter().map(|turn| wave(TAU * turn)).sum::<f64>());
        let usual = y.atan2(x) / TAU;
        let off = |turn: &f64| ((turn - usual + 0.5).rem_euclid(1.0) - 0.5).abs();
        let slack = ((audit.interval.0 + 2.0) / of.period.0).clamp(0.03, 0.15);
        if turns.len() < 5
            || turns.iter().filter(|turn| off(turn) <= slack).count() * 4 < turns.len() * 3
        {
            return None;
        }
        // A log stamps a request as it comes or as it ends, and a sensor lags by up to its refresh.
        let early = ((3.0 + audit.refresh.unwrap_or_default().0 + audit.interval.0 / 4.0)
            / of.period.0)
            .min((1.0 - shape.duty) / 2.0);
        let lag = (usual + early).rem_euclid(1.0) - early;
        let latest = if metronome.signature.is_read_only() {
            early
        } else {
            shape.duty
        };
        let is_inside = lag <= latest + 2.0 / of.period.0;
        let lag = Seconds(of.period.0 * if is_inside { lag } else { usual });
        Some(if is_inside {
            Verdict::Causes { source, lag }
        } else {
            Verdict::OutOfPhase { source, lag }
        })
    });
    verdicts.min_by_key(Verdict::is_weak)
}
