//! Finds what repeats in a trace, and what it costs.
//!
//! Cards that move together form a [`cohort`]. The [`search`] finds each cohort's beats, every card is
//! then folded on its own raw times to [`measure`] its share, and the shares make a [`Source`].

pub(crate) mod beat;
mod card;
mod change;
mod chunks;
mod cohort;
mod drift;
mod fold;
mod grid;
mod idle;
mod measure;
mod presence;
mod pulse;
mod regimes;
mod search;
mod source;
mod spectrum;
mod spells;
mod suspect;
pub(crate) mod timeline;
mod tune;

use std::ops::Range;

use rayon::prelude::*;

use crate::stats;
use crate::trace::{Device, Level};
use crate::units::{Joules, Seconds, Watts};
use card::Card;
use cohort::Pool;
use measure::Share;
use search::Found;
use source::Part;

pub(crate) use card::dense_span;
pub use change::Change;
pub use idle::Idle;
pub use source::{CELLS, Compute, Member, Nature, Source};
pub use suspect::Suspect;
pub use timeline::timeline;

/// Fewer repeats than this could be chance.
pub const FEWEST_CYCLES: f64 = 10.0;
/// Anything slower is the rhythm of a day or a week, and no timer.
pub const LONGEST_PERIOD: Seconds = Seconds(6.5 * 3600.0);
/// How many of the fleet's beats are tried on the cards that show none of their own.
const BEATS_TRIED_ON_ALL: usize = 6;
/// Cards differ in what they cost. Left alone, rayon makes a few long jobs, and threads wait for the last.
const CARDS_A_JOB: usize = 4;

pub struct Audit {
    /// In microseconds.
    pub span: Range<i64>,
    /// One for each device, in their order.
    pub levels: Vec<Level>,
    /// For each device, the share of the fleet's time in which it was there.
    pub presence: Vec<f64>,
    /// The usual time between a device's readings.
    pub interval: Seconds,
    /// How often the readings really change, where that is less often than they were taken.
    pub refresh: Option<Seconds>,
    /// `None` if the trace is too short for any.
    pub periods_searched: Option<Range<Seconds>>,
    /// The part of the span that was searched. A stretch far from the rest is left out.
    pub searched: Range<i64>,
    /// Costliest first.
    pub sources: Vec<Source>,
    /// What repeats, and is not waste.
    pub work: Vec<Source>,
    /// Something repeats this slowly: with the day, or too few times to judge.
    pub slow_rhythm: Option<Seconds>,
    /// The control group: devices that take part in nothing, and stay cool at their floors.
    pub flat: Vec<usize>,
    pub idle: Idle,
}

impl Audit {
    pub fn of(devices: &[Device]) -> Self {
        let effort = (2_000_000 / devices.len().max(1)).clamp(400, 8000);
        // One job does both, while the device's times are in the cache.
        let look_at = |device: &Device| (Level::of(device, effort), device.power.times.interval());
        let (levels, steps): (Vec<Level>, Vec<i64>) = devices
            .par_iter()
            .with_max_len(CARDS_A_JOB)
            .map(look_at)
            .unzip();
        let span = devices
            .iter()
            .map(Device::span)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
            .unwrap_or(0..0);
        let searched = card::dense_span(devices, &levels);
        let cards: Vec<Card> = (0..devices.len())
            .into_par_iter()
            .filter_map(|index| {
                Card::new(
                    index,
                    &devices[index],
                    &levels[index],
                    steps[index],
                    &searched,
                )
            })
            .collect();
        let intervals = steps
            .iter()
            .filter(|step| **step > 0)
            .map(|step| *step as f64 / 1e6);
        let held = cards
            .iter()
            .filter(|card| card.is_held())
            .map(|card| card.interval);
        let mut audit = Self {
            interval: Seconds(stats::median(intervals).unwrap_or(0.0)),
            refresh: stats::median(held.clone())
                .filter(|_| held.count() * 2 >= cards.len())
                .map(Seconds),
            span,
            presence: presence::of(devices, &levels, &steps),
            levels,
            searched,
            periods_searched: None,
            sources: Vec::new(),
            work: Vec::new(),
            slow_rhythm: None,
            flat: Vec::new(),
            idle: Idle::default(),
        };
        audit.search(&cards);

        let mut beating = vec![false; devices.len()];
        audit
            .sources
            .iter()
            .chain(&audit.work)
            .flat_map(|source| &source.members)
            .for_each(|member| beating[member.device] = true);
        audit.idle = Idle::of(devices, &audit, &beating);
        let is_flat = |level: &Level| {
            level.measured.0 > 0.0
                && (level.mean - level.floor).0 <= (0.05 * level.floor.0).max(1.0)
        };
        audit.flat = (0..devices.len())
            .filter(|&index| !beating[index] && is_flat(&audit.levels[index]))
            .collect();
        audit
            .flat
            .retain(|device| audit.idle.hot.binary_search(device).is_err());
        audit
    }

    fn search(&mut self, cards: &[Card<'_>]) {
        let length = Seconds::of_micros(self.searched.end - self.searched.start).0;
        let Some(analyser) = spectrum::Analyser::new(cards, length) else {
            return;
        };
        let longest = (length / FEWEST_CYCLES).min(LONGEST_PERIOD.0);
        self.periods_searched = Some(Seconds(analyser.shortest_period())..Seconds(longest));

        let whole;
        (whole, self.slow_rhythm) = self.sources_on(cards, &analyser);
        let (quieter, busier): (Vec<_>, Vec<_>) = cards
            .par_iter()
            .with_max_len(CARDS_A_JOB)
            .filter_map(Card::regimes)
            .map(<(_, _)>::from)
            .unzip();
        let parts = [quieter, busier]
            .into_iter()
            .filter(|cards| !cards.is_empty());
        let parts = parts
            .flat_map(|cards| self.sources_on(&cards, &analyser).0)
            .collect();
        let all = regimes::overrule(whole, parts, length);
        (self.sources, self.work) = all
            .into_iter()
            .partition(|source| source.nature == Nature::Waste);
    }

    /// Also gives any slow rhythm.
    fn sources_on(
        &self,
        cards: &[Card<'_>],
        analyser: &spectrum::Analyser,
    ) -> (Vec<Source>, Option<Seconds>) {
        let length = analyser.length;
        let (cohorts, quiet) = cohort::form(cards, analyser);
        let measure = |found: &Found, cards: &[&Card]| -> Vec<Share> {
            cards
                .par_iter()
                .with_max_len(CARDS_A_JOB)
                .filter_map(|card| Share::of(card, found, length))
                .collect()
        };
        // A search has work for only one thread. So all of them first make the largest cohort's pool,
        // and the other cohorts are pooled and measured during its search.
        let mut jobs = Vec::from_iter(
            cohorts
                .iter()
                .chain([&quiet])
                .map(|members| (members, None)),
        );
        if let Some((members, pool)) = jobs.iter_mut().max_by_key(|(members, _)| members.len()) {
            *pool = Some(Pool::of(members, analyser));
        }
        let search_and_measure = |(members, pool): (&Vec<&Card>, Option<Pool>)| {
            let search = search::beats(
                pool.unwrap_or_else(|| Pool::of(members, analyser)),
                analyser,
            );
            // What is left of a beat has slow swings of its own.
            let slow_rhythm = search.slow_rhythm.filter(|_| search.found.is_empty());
            let parts = search.found.into_par_iter().map(|found| Part {
                shares: measure(&found, members),
                found,
            });
            (parts.collect(), slow_rhythm)
        };
        let (parts, slow_rhythms): (Vec<Vec<Part>>, Vec<Option<f64>>) = jobs
            .into_par_iter()
            .with_max_len(1)
            .map(search_and_measure)
            .unzip();
        let slow_rhythm = slow_rhythms.into_iter().flatten().next().map(Seconds);
        let mut parts: Vec<Part> = parts.into_iter().flatten().collect();
        parts.retain(|part| !part.shares.is_empty());
        parts.sort_by(|a, b| b.excess().total_cmp(&a.excess()));

        // A known beat shows on a card where a blind search would miss it.
        for at in 0..parts.len().min(BEATS_TRIED_ON_ALL) {
            let alike = parts.iter().filter(|other| {
                other
                    .found
                    .beat
                    .has_period_of(&parts[at].found.beat, length)
            });
            let taken: foldhash::HashSet<usize> = alike
                .flat_map(|part| &part.shares)
                .map(|share| share.device)
                .collect();
            let others: Vec<&Card> = quiet
                .iter()
                .copied()
                .filter(|card| !taken.contains(&card.device))
                .collect();
            let more = measure(&parts[at].found, &others);
            parts[at].shares.extend(more);
        }
        for part in &mut parts {
            let card = cards
                .iter()
                .find(|card| card.device == part.shares[0].device);
            part.found
                .beat
                .confine_to(card.map_or(&[], |card| &card.stretches));
        }
        (source::gather(parts, &self.searched), slow_rhythm)
    }

    pub fn duration(&self) -> Seconds {
        Seconds::of_micros(self.span.end - self.span.start)
    }

    pub fn floor(&self) -> Watts {
        self.levels
            .iter()
            .zip(&self.presence)
            .map(|(level, share)| level.floor * *share)
            .sum()
    }

    pub fn mean(&self) -> Watts {
        self.levels
            .iter()
            .zip(&self.presence)
            .map(|(level, share)| level.mean * *share)
            .sum()
    }

    pub fn energy(&self) -> Joules {
        self.levels.iter().map(Level::energy).sum()
    }

    /// The share of all the devices' time that was measured.
    pub fn coverage(&self) -> f64 {
        let measured: Seconds = self.levels.iter().map(|level| level.measured).sum();
        measured.0 / (self.duration().0 * self.levels.len() as f64)
    }

    /// Power above the floor that nothing periodic accounts for.
    pub fn unexplained(&self) -> Watts {
        let explained = self
            .sources
            .iter()
            .chain(&self.work)
            .map(|source| source.excess * source.active_share)
            .sum();
        Watts((self.mean() - self.floor() - explained).0.max(0.0))
    }
}
