//! Finds the cards that are clearly and repeatedly behind their peers, or behind their own past.

pub mod cards;
pub mod table;

use std::collections::BTreeMap;

/// Good cards of one model differ by about 2%.
pub const DEFAULT_THRESHOLD: f64 = 0.05;
/// Of two cards, nothing says which is the usual one.
pub const FEWEST_PEERS: usize = 3;
/// A card must also be behind by this many standard deviations of its peers.
const DEVIATIONS: f64 = 3.0;
/// Turns the median absolute deviation of a normal distribution into its standard deviation.
const MAD_TO_DEVIATION: f64 = 1.4826;
/// A card's present is this many of its latest runs, and its past needs as many.
const LATEST_RUNS: usize = 3;

#[derive(
    Clone, Copy, Debug, PartialEq, serde::Serialize, strum::EnumString, strum::IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Better {
    /// The values are times.
    Lower,
    /// They are rates.
    Higher,
}

/// One card's results in one test.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Results {
    pub id: String,
    /// What it shares with its peers, such as a model and a power limit.
    pub group: String,
    /// Oldest first, if their order is known. There is at least one.
    pub runs: Vec<f64>,
}

#[derive(Clone, Copy)]
pub struct Method {
    pub better: Better,
    /// The least slowdown that counts.
    pub threshold: f64,
    pub is_in_order: bool,
}

#[derive(Debug, PartialEq)]
pub struct Standing<'a> {
    pub results: &'a Results,
    /// The median of its runs.
    pub value: f64,
    /// 0.1 for a card that is 10% worse than its peers' median. `None` with too few peers.
    pub slowdown: Option<f64>,
    /// Of its latest runs against its earlier ones.
    pub own_slowdown: Option<f64>,
    pub is_behind_peers: bool,
    pub is_behind_itself: bool,
}

#[derive(Debug, PartialEq)]
pub struct Peers<'a> {
    pub group: &'a str,
    pub median: f64,
    /// The slowdown from which a card is slow: the method's, or more where good cards differ widely.
    /// `None` if the cards are too few, or most have no result above zero.
    pub threshold: Option<f64>,
    /// The slowest first.
    pub cards: Vec<Standing<'a>>,
}

/// `values` is not empty.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() - 1) / 2].midpoint(values[values.len() / 2])
}

/// How far a value may be from the median by chance, given how far each is. A few that are far off do not raise it.
pub(crate) fn noise(differences: impl Iterator<Item = f64>) -> f64 {
    DEVIATIONS * MAD_TO_DEVIATION * median(differences.map(f64::abs))
}

impl Standing<'_> {
    pub fn is_slow(&self) -> bool {
        self.is_behind_peers || self.is_behind_itself
    }
}

impl Method {
    fn slowdown(self, value: f64, usual: f64) -> f64 {
        match self.better {
            Better::Lower => value / usual - 1.0,
            Better::Higher => 1.0 - value / usual,
        }
    }

    fn runs_behind(self, runs: &[f64], usual: f64, threshold: f64) -> usize {
        runs.iter()
            .filter(|run| self.slowdown(**run, usual) > threshold)
            .count()
    }

    /// The slowdown of the latest runs, and whether every one of them is behind.
    fn against_own_past(self, runs: &[f64]) -> Option<(f64, bool)> {
        let (past, latest) = runs.split_at(runs.len().checked_sub(LATEST_RUNS)?);
        let usual =
            (self.is_in_order && past.len() >= LATEST_RUNS).then(|| median(past.iter().copied()));
        let usual = usual.filter(|usual| *usual > 0.0)?;
        let is_behind =
            self.runs_behind(latest, usual, self.threshold_among(past, usual)) == LATEST_RUNS;
        Some((
            self.slowdown(median(latest.iter().copied()), usual),
            is_behind,
        ))
    }

    fn threshold_among(self, values: &[f64], usual: f64) -> f64 {
        self.threshold.max(noise(
            values.iter().map(|value| self.slowdown(*value, usual)),
        ))
    }

    fn judge_peers<'a>(self, group: &'a str, all: &[&'a Results]) -> Peers<'a> {
        let values = Vec::from_iter(
            all.iter()
                .map(|results| median(results.runs.iter().copied())),
        );
        let usual = median(values.iter().copied());
        let threshold = (all.len() >= FEWEST_PEERS && usual > 0.0)
            .then(|| self.threshold_among(&values, usual));
        let standing = |(results, value): (&&'a Results, f64)| {
            let own = self.against_own_past(&results.runs);
            let runs_behind = threshold.map_or(0, |threshold| {
                self.runs_behind(&results.runs, usual, threshold)
            });
            Standing {
                results,
                value,
                slowdown: threshold.map(|_| self.slowdown(value, usual)),
                own_slowdown: own.map(|(slowdown, _)| slowdown),
                is_behind_peers: 2 * runs_behind > results.runs.len(),
                is_behind_itself: own.is_some_and(|(_, is_behind)| is_behind),
            }
        };
        let mut cards = Vec::from_iter(all.iter().zip(values).map(standing));
        cards.sort_by(|a, b| {
            b.slowdown
                .unwrap_or(0.0)
                .total_cmp(&a.slowdown.unwrap_or(0.0))
        });
        Peers {
            group,
            median: usual,
            threshold,
            cards,
        }
    }

    /// Each card counts once toward its peers' median, however many runs it has.
    pub fn judge(self, all: &[Results]) -> Vec<Peers<'_>> {
        let mut groups = BTreeMap::<&str, Vec<&Results>>::new();
        for results in all {
            groups.entry(&results.group).or_default().push(results);
        }
        groups
            .into_iter()
            .map(|(group, cards)| self.judge_peers(group, &cards))
            .collect()
    }
}
