//! Finds a pool's beats, strongest first.
//!
//! Once a beat is found, its hot readings are taken out. Subtracting it would not do: a card is hot
//! or it is not, so two sources do not add, and what is left of them beats at their sum and difference.

use super::beat::Beat;
use super::cohort::{Levels, Pool};
use super::fold::{self, Fold};
use super::pulse::{Contrast, Pulse, Zone};
use super::spectrum::{Analyser, Line, Spectrum};
use super::tune::{self, QUICK};
use super::{FEWEST_CYCLES, LONGEST_PERIOD, drift, spells};

const MOST_BEATS: usize = 8;
/// In one cycle. More is the fold of something slower.
const MOST_PULSES: usize = 6;
/// How many lines are compared at once, and how many may fail in all.
const RIVALS: usize = 4;
const MOST_FAILURES: usize = 8;
/// A beat that explains this share of the variance that levelling leaves owes nothing to a slow cycle.
const CLEAR_WHEN_LEVELLED: f64 = 0.2;

pub struct Found {
    pub beat: Beat,
    pub pulse: Pulse,
    /// Of a drifting beat's cycles, in seconds.
    pub spread: f64,
    /// The period that readings at this pace could not tell from it.
    pub alias: f64,
    pub pace: f64,
    /// The widest share of its cycle in which no reading fell.
    pub blind: f64,
}

#[derive(Default)]
pub struct Search {
    pub found: Vec<Found>,
    pub slow_rhythm: Option<f64>,
    /// Frequencies that led nowhere.
    failed: Vec<f64>,
}

struct Candidate {
    line: Line,
    beat: Beat,
    explained: f64,
}

pub fn beats(mut pool: Pool, analyser: &Analyser) -> Search {
    let (mut search, mut spectrum, mut bridge) =
        (Search::default(), Spectrum::default(), 4.5 * pool.interval);
    while search.found.len() < MOST_BEATS && pool.values.len() >= 20 {
        analyser.analyse(&pool, pool.interval, bridge, &mut spectrum);
        let Some(found) = search.next(&pool, &spectrum, analyser.length) else {
            break;
        };
        let (mut clock, Pulse { zones, profile, .. }) = (found.beat.clock(), &found.pulse);
        let hot = 1.0 - found.pulse.share(Zone::Cold);
        // Nothing else shows in a load that hardly pauses.
        let points = pool.points().filter(|_| hot <= 0.8);
        pool = pool.with(
            points.filter_map(|(time, value)| match clock.bin(time, zones.len()) {
                None => Some((time, value)),
                Some((_, bin)) if zones[bin] == Zone::Cold => {
                    Some((time, value - profile[bin] as f32))
                }
                Some(_) => None,
            }),
        );
        bridge += hot * found.beat.period;
        search.found.push(found);
    }
    search
}

impl Search {
    fn next(&mut self, pool: &Pool, spectrum: &Spectrum, length: f64) -> Option<Found> {
        let mut lines: Vec<Line> = spectrum.lines().collect();
        lines.sort_unstable_by(|a, b| a.power.total_cmp(&b.power));
        let (quick, mut rivals) = (pool.thinned(QUICK), Vec::<Candidate>::new());
        while self.failed.len() < MOST_FAILURES {
            while rivals.len() < RIVALS {
                let Some(line) = lines.pop_if(|line| {
                    rivals
                        .first()
                        .is_none_or(|first| line.power > 0.3 * first.line.power)
                }) else {
                    break;
                };
                let is_rival = |rival: &Candidate| is_harmonic(line.frequency, &rival.beat, length);
                if !self.accounts_for(line.frequency, length) && !rivals.iter().any(is_rival) {
                    rivals.extend(self.candidate(line, &quick, spectrum, length));
                }
            }
            // On a tie the stronger line wins: the other is its alias.
            let best = (0..rivals.len()).reduce(|best, at| {
                if rivals[at].explained > 1.05 * rivals[best].explained {
                    at
                } else {
                    best
                }
            })?;
            let Candidate { line, beat, .. } = rivals.remove(best);
            match confirm_on_a_level(pool, &quick, beat, length)
                .filter(|found| !self.accounts_for(1.0 / found.beat.period, length))
            {
                Some(found) => return Some(found),
                None => self.failed.push(line.frequency),
            }
        }
        None
    }

    fn accounts_for(&self, frequency: f64, length: f64) -> bool {
        let is_near = |other: &f64| {
            (frequency - other).abs() < (8.0 / length).min(0.05 * other).max(0.002 * other)
        };
        self.failed.iter().any(is_near)
            || self
                .found
                .iter()
                .any(|found| is_harmonic(frequency, &found.beat, length))
    }

    fn candidate(
        &mut self,
        line: Line,
        quick: &Pool,
        spectrum: &Spectrum,
        length: f64,
    ) -> Option<Candidate> {
        // The edges of a working day ring up to any frequency. A timer's line stands out from those.
        let is_like =
            |offset: f64| spectrum.power_at((line.frequency + offset).max(0.0)) > line.power / 3.0;
        if self.slow_rhythm.is_some_and(|slow| {
            [-2.0, -1.0, 1.0, 2.0]
                .into_iter()
                .filter(|step| is_like(step / slow))
                .count()
                >= 2
        }) {
            return None;
        }
        let harmonic = tune::harmonic(line, spectrum) as f64;
        let period = harmonic / line.frequency;
        if period > LONGEST_PERIOD.0 || length / period < FEWEST_CYCLES - 0.5 {
            self.slow_rhythm.get_or_insert(period);
            return None;
        }
        let tuned = |harmonic: f64| {
            let beat = tune::sharpen(
                quick,
                &Beat::steady(harmonic / line.frequency),
                length,
                0.6 / harmonic,
            );
            Candidate {
                line,
                explained: tune::explained(quick, &beat),
                beat,
            }
        };
        let fundamental = tuned(1.0);
        // Two unrelated sources also fit a common multiple of their periods, but little better.
        let longer = (harmonic > 1.0)
            .then(|| tuned(harmonic))
            .filter(|longer| longer.explained > 1.4 * fundamental.explained);
        Some(longer.unwrap_or(fundamental))
    }
}

fn is_harmonic(frequency: f64, beat: &Beat, length: f64) -> bool {
    let multiple = frequency * beat.period;
    let slack = if beat.drifts() {
        0.06 * multiple
    } else {
        (2.0 * beat.period / beat.active_time(length)).min(0.1)
    };
    multiple > 0.5 && (multiple - multiple.round()).abs() < slack
}

/// A floor that moves more than the pulse does is levelled first.
fn confirm_on_a_level(pool: &Pool, quick: &Pool, beat: Beat, length: f64) -> Option<Found> {
    // At an even pace of readings, a slow cycle folds into a false pulse at some short periods.
    let levelled = pool.against_surroundings(beat.period);
    let [level, raw] = [&levelled, pool]
        .map(|pool| tune::explained(&pool.with(pool.points().take(5 * QUICK)), &beat));
    // A timer that divides the day shares its fold with the day's swing, and still shows once that is gone.
    let stands_alone = level > CLEAR_WHEN_LEVELLED * levelled.variance();
    if level < 0.2 * raw - 1e-4 && !stands_alone {
        return None;
    }
    if levelled.variance() > 0.6 * pool.variance() {
        return confirm(pool, quick, beat, length);
    }
    let levelled = pool.levelled(beat.period);
    let quick = levelled.thinned(QUICK);
    let mut found = confirm(
        &levelled,
        &quick,
        tune::sharpen(&quick, &beat, length, 0.6),
        length,
    )?;
    // Levelling leaves a ripple between the pulses that the readings do not have.
    let Pulse { zones, profile, .. } = &mut found.pulse;
    profile
        .iter_mut()
        .zip(zones)
        .filter(|(_, zone)| **zone == Zone::Cold)
        .for_each(|(level, _)| *level = 0.0);
    profile.iter().any(|level| *level > 0.15).then_some(found)
}

/// Settles a beat's clock, and keeps it only if its pulse is there cycle after cycle.
fn confirm(pool: &Pool, quick: &Pool, mut beat: Beat, length: f64) -> Option<Found> {
    let fold_on = |beat: &Beat| Fold::of(pool, beat, fold::bins_for(beat.period, pool.interval));
    let levels = Levels::of(pool)?;
    // A faint pulse needs all the readings to place it.
    if pool.values.len() > QUICK
        && tune::explained(quick, &beat) < 0.01 * f64::from(levels.hot - levels.cold).powi(2)
    {
        beat = tune::sharpen(&pool.thinned(20 * QUICK), &beat, length, 0.6);
    }
    beat = tune::centre(pool, beat, levels, length);
    let mut alias;
    (beat, alias) = tune::unalias(quick, beat, length);
    let mut fold = fold_on(&beat);
    if !is_solid(quick, &beat, &Pulse::of(&fold), levels) {
        if let Some(drifting) = drift::follow(pool, &beat, levels, length) {
            beat = drifting;
            fold = fold_on(&beat);
        }
        beat.spells = spells::find(pool, &beat, &Pulse::of(&fold), length);
        if !beat.spells.is_empty() && !beat.drifts() {
            let active = pool
                .with(pool.points().filter(|point| beat.is_active(point.0)))
                .thinned(QUICK);
            (beat, alias) =
                tune::unalias(&active, tune::sharpen(&active, &beat, length, 0.4), length);
        }
    }
    let mut spread = 0.0;
    if beat.drifts() {
        (beat.period, spread) = drift::mean_period(&beat, pool, levels);
    }
    if beat.drifts() || !beat.spells.is_empty() {
        fold = fold_on(&beat);
    }

    let pulse = Pulse::of(&fold);
    let mut contrast = Contrast::of(
        pool,
        pool.values.len(),
        |value| value,
        (&beat, &pulse),
        length,
    );
    let peak = pulse.profile.iter().copied().fold(0.0, f64::max);
    let (_, height) = contrast.undisturbed(contrast.busy(levels.middle().into()));
    let is_real = contrast.chance < 1e-5
        && height > 0.3 * peak
        && pulse.count() <= MOST_PULSES
        && beat.active_time(length) >= (FEWEST_CYCLES - 0.5) * beat.period;
    is_real.then(|| Found {
        blind: fold::blind_share(&contrast.bins),
        beat,
        pulse,
        spread,
        alias,
        pace: pool.pace,
    })
}

/// Whether the middle of the pulse is hot in nearly every cycle, so that it neither drifts nor stops.
fn is_solid(pool: &Pool, beat: &Beat, pulse: &Pulse, levels: Levels) -> bool {
    let peak = pulse.profile.iter().copied().fold(0.0, f64::max);
    let mut clock = beat.clock();
    let in_core = pool.points().filter(|point| {
        clock
            .bin(point.0, pulse.zones.len())
            .is_some_and(|(_, bin)| pulse.profile[bin] > 0.8 * peak)
    });
    let hot = crate::stats::mean(in_core.map(|point| f64::from(point.1 > levels.middle())));
    hot.is_some_and(|share| share > 0.97)
}
