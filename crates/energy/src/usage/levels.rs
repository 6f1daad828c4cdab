//! What each card draws with nothing on it, and below what its work cannot be real.

use std::collections::BTreeMap;

use rayon::prelude::*;
use wattchdog_text::stamp::SECOND;

use super::card::Card;
use super::grid::Grid;
use crate::stats;
use crate::trace::{PeerGroup, Samples};

/// Words of a model's name, its watts with no context, and its watts with an idle one.
/// From 8bitai/gpu-parking-tax (arXiv 2605.23918), mostly on one card of each kind.
const PUBLISHED: &[(&[&str], f64, f64)] = &[
    (&["H100", "HBM3"], 71.8, 121.6),
    (&["A100", "PCIE"], 53.7, 79.9),
    (&["A100", "SXM4"], 64.0, 75.0),
    (&[" B200"], 182.0, 234.0),
];
/// A card that has just been freed is still warm.
const SHORTEST_BARE_TIME: i64 = 120 * SECOND;
/// Like cards idle this far apart by their silicon and their cooling.
const SPREAD: f64 = 0.15;
/// No card is known to draw more with an idle context, as a multiple of its bare idle.
const MOST_WITH_A_CONTEXT: f64 = 2.0;
/// A spinning card draws at most this much of the way from idle to the most that its kind was seen to draw.
const SPIN_OVER_IDLE: f64 = 0.1;
/// Or at most this share of that peak, where only bare idle is known or none at all.
const SPIN_OF_PEAK: f64 = 0.22;

/// Where a card's bare watts come from, the best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BareFrom {
    SameCard,
    LikeCards,
    Published,
}

#[derive(Clone, Copy)]
pub struct Bare {
    pub watts: f64,
    pub from: BareFrom,
}

#[derive(Clone, Copy, Default)]
pub struct Levels {
    pub bare: Option<Bare>,
    /// At full utilisation and no more watts than this, the card only spins.
    pub spin_ceiling: f64,
}

/// Watts that one card showed.
#[derive(Default)]
struct Seen {
    bare: Option<f64>,
    lowest_idle: Option<f64>,
    usual_idle: Option<f64>,
    peak: Option<f64>,
}

impl Bare {
    /// Whether a card that idles at these watts is clearly above it.
    pub fn is_exceeded_by(self, watts: f64) -> bool {
        let margin = match self.from {
            BareFrom::SameCard => (0.1 * self.watts).max(5.0),
            BareFrom::LikeCards | BareFrom::Published => (SPREAD * self.watts).max(10.0),
        };
        watts - self.watts >= margin
    }
}

impl Seen {
    fn of(card: &Card, grid: &Grid) -> Self {
        let Some(gauges) = card.gauges_of(None) else {
            return Self::default();
        };
        let (mut idle, mut empty, mut busy) = (Samples::default(), Vec::new(), Vec::new());
        for at in card.power.cells.range() {
            let watts = card.power.cells.get(at).watts(grid);
            // A sensor that reads 0 W shows no level.
            match gauges
                .utilisation
                .cells
                .get(at)
                .raised_share()
                .filter(|_| watts > 0.0)
            {
                Some(0.0) => {
                    idle.push(grid.start_of(at), watts as f32);
                    if gauges.memory.cells.get(at).raised_share() == Some(0.0) {
                        empty.push(watts);
                    }
                }
                Some(_) => busy.push(watts),
                None => {}
            }
        }
        let usual_idle = stats::median(idle.values.iter().map(|watts| f64::from(*watts)));
        let lowest_idle = usual_idle.map(|_| idle.floor(4000));
        let is_below_the_usual = |watts: &f64| {
            let bare = Bare {
                watts: *watts,
                from: BareFrom::SameCard,
            };
            usual_idle.is_some_and(|usual| bare.is_exceeded_by(usual))
        };
        let when_empty = match empty.len() >= grid.cells_for(SHORTEST_BARE_TIME) {
            true => stats::median(empty),
            false => None,
        };
        let bare = when_empty.or(lowest_idle.filter(is_below_the_usual));
        Self {
            bare,
            lowest_idle,
            usual_idle,
            peak: stats::quantile(&mut busy, 0.99),
        }
    }

    fn of_peers(peers: &[&Self]) -> Self {
        let lowest = || peers.iter().filter_map(|peer| peer.lowest_idle);
        let coolest = lowest().reduce(f64::min);
        let is_cool =
            |watts: &f64| coolest.is_some_and(|coolest| *watts <= coolest * (1.0 + 2.0 * SPREAD));
        Self {
            bare: stats::median(peers.iter().filter_map(|peer| peer.bare)),
            lowest_idle: stats::median(lowest().filter(is_cool)),
            usual_idle: stats::median(peers.iter().filter_map(|peer| peer.usual_idle)),
            peak: peers.iter().filter_map(|peer| peer.peak).reduce(f64::max),
        }
    }
}

pub fn of(cards: &[Card], grid: &Grid) -> Vec<Levels> {
    let seen: Vec<Seen> = cards.par_iter().map(|card| Seen::of(card, grid)).collect();
    let mut groups = BTreeMap::<&PeerGroup, Vec<&Seen>>::new();
    for (card, seen) in cards.iter().zip(&seen) {
        groups.entry(&card.peer_group).or_default().push(seen);
    }
    let groups = BTreeMap::from_iter(
        groups
            .into_iter()
            .map(|(group, peers)| (group, Seen::of_peers(&peers))),
    );
    let levels = |(card, seen): (&Card, &Seen)| {
        let peers = &groups[&card.peer_group];
        let model = card.identity.model.to_uppercase();
        let published = PUBLISHED
            .iter()
            .find(|known| known.0.iter().all(|word| model.contains(word)));
        // Cards that only share a host may be of any size, and a small one at work is not a large one at rest.
        let is_model_known = matches!(card.peer_group, PeerGroup::Model(_));
        let like = if is_model_known { peers } else { seen };
        let could_be_alike = |bare: &Bare| {
            let is_near = seen
                .usual_idle
                .is_some_and(|idle| idle <= MOST_WITH_A_CONTEXT * bare.watts);
            is_model_known || bare.from != BareFrom::LikeCards || is_near
        };
        Levels {
            bare: bare(seen, peers, published.map(|known| known.1)).filter(could_be_alike),
            spin_ceiling: spin_ceiling(seen, like, published.map(|known| known.2)),
        }
    };
    cards.iter().zip(&seen).map(levels).collect()
}

fn bare(seen: &Seen, peers: &Seen, published: Option<f64>) -> Option<Bare> {
    let is_far_cooler = |cool: &f64| {
        seen.lowest_idle
            .is_some_and(|watts| watts > cool * (1.0 + 2.0 * SPREAD))
    };
    let candidates = [
        (seen.bare, BareFrom::SameCard),
        (peers.bare, BareFrom::LikeCards),
        (peers.lowest_idle.filter(is_far_cooler), BareFrom::LikeCards),
        (published, BareFrom::Published),
    ];
    candidates.into_iter().find_map(|(watts, from)| {
        Some(Bare {
            watts: watts?,
            from,
        })
    })
}

fn spin_ceiling(seen: &Seen, like: &Seen, published_idle: Option<f64>) -> f64 {
    let idle = [seen.usual_idle, like.usual_idle, published_idle]
        .into_iter()
        .flatten()
        .fold(0.0, f64::max);
    let peak = like.peak.unwrap_or(0.0);
    if peak < 2.0 * idle {
        // Nothing like it was seen under load.
        return idle * (1.0 + SPREAD);
    }
    (idle + SPIN_OVER_IDLE * (peak - idle)).max(SPIN_OF_PEAK * peak)
}
