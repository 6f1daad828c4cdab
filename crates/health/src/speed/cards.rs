//! Judges what `burn` measured on a machine's cards: against each other, the ledger's cards, and their own past.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use wattchdog_text::display::{count, figure};

use super::{Better, LATEST_RUNS, Method, Results, median};
use crate::burn::{Figure, GpuResults};
use crate::ledger::Event;
use crate::profile::Shortfall;
use crate::siblings::FormFactor;
use crate::{Card, Evidence, GpuUuid, RuleId, Verdict};

/// A slow card keeps its whole node out of service. At 5%, one good card in a hundred would do that.
const THRESHOLD: f64 = 0.08;
/// A link that is one generation short has half the speed. The other CPU's memory costs less than this.
const LINK_THRESHOLD: f64 = 0.4;
/// Several slow cards lower the median and widen the spread. Good cards are never this far behind the faster ones.
const FAR_BEHIND: f64 = 0.15;

/// A card's run of `burn`, if that gave right answers to its end.
#[derive(Clone, Debug)]
pub struct Measured {
    /// What it shares with the cards that it is compared with.
    pub peers: String,
    pub results: GpuResults,
}

/// What the ledger keeps of that.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    pub peers: String,
    pub figures: BTreeMap<String, f64>,
}

/// An earlier run that a card passed. A slow one is left out, or enough of them would become the card's usual speed.
#[derive(Clone, Debug, PartialEq)]
pub struct PastRun {
    pub uuid: GpuUuid,
    pub measurements: Measurements,
}

/// Which past runs the cards of some machines are to be compared with.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wanted(pub BTreeMap<String, BTreeSet<GpuUuid>>);

impl Measured {
    pub fn for_ledger(&self) -> Measurements {
        Measurements {
            peers: self.peers.clone(),
            figures: self.results.figures(),
        }
    }
}

impl PastRun {
    pub fn of(event: &Event) -> Option<Self> {
        let measurements = event
            .measurements
            .as_ref()
            .filter(|_| event.verdict == Some(Verdict::Ok))?;
        Some(Self {
            measurements: measurements.clone(),
            uuid: event.uuid.clone()?,
        })
    }
}

impl Wanted {
    pub fn add(&mut self, evidence: &Evidence) {
        for measured in evidence
            .cards
            .iter()
            .filter_map(|card| card.measured.as_ref())
        {
            self.0
                .entry(measured.peers.clone())
                .or_default()
                .insert(measured.results.uuid.clone());
        }
    }
}

/// Whether some card's speed could be held neither against another's, nor against its own past.
pub fn has_no_standard(evidence: &Evidence) -> bool {
    let measured = Vec::from_iter(
        evidence
            .cards
            .iter()
            .filter_map(|card| card.measured.as_ref()),
    );
    let is_alone = |peers: &String| {
        measured
            .iter()
            .filter(|other| other.peers == *peers)
            .count()
            == 1
            && evidence
                .past_runs
                .iter()
                .all(|run| run.measurements.peers != *peers)
    };
    measured.iter().any(|card| is_alone(&card.peers))
}

fn method(threshold: f64) -> Method {
    Method {
        better: Better::Higher,
        threshold,
        is_in_order: false,
    }
}

pub(crate) fn shortfalls(evidence: &Evidence) -> Vec<Shortfall> {
    let mut shortfalls = Vec::new();
    if evidence.cards.iter().all(|card| card.measured.is_none()) {
        return shortfalls;
    }
    for figure in [Figure::SustainedTflops, Figure::MemoryGbPerS] {
        let mut all = present(evidence, figure, |_, measured| Some(measured.peers.clone()));
        all.extend(absent(evidence, figure));
        let mut slow = behind_own_past(evidence, figure);
        slow.extend(far_behind(evidence, figure, &all));
        slow.extend(behind_peers(evidence, figure, &all, THRESHOLD));
        shortfalls.extend(
            slow.into_iter()
                .map(|(card, detail)| (RuleId::BurnSlow, Some(card), detail)),
        );
    }
    // A link's speed depends on the host, so only one machine's are compared. A desktop's slots differ by design.
    let alike = |card: &Card, measured: &Measured| {
        let model = &measured.results.model;
        (FormFactor::of(model) != FormFactor::Desktop)
            .then(|| format!("{model} {:?}", card.pcie_width))
    };
    let mut slow = BTreeMap::new();
    for figure in [Figure::ToHostGbPerS, Figure::FromHostGbPerS] {
        slow.extend(behind_peers(
            evidence,
            figure,
            &present(evidence, figure, alike),
            LINK_THRESHOLD,
        ));
    }
    // From Ampere on, every pair of modules on a baseboard has the same links.
    let on_baseboard = |_: &Card, measured: &Measured| {
        let GpuResults { model, load, .. } = &measured.results;
        let is_symmetric = load
            .capability
            .parse()
            .is_ok_and(|capability: f64| capability >= 8.0);
        (FormFactor::of(model) == FormFactor::Module && is_symmetric).then(|| model.clone())
    };
    let to_peers = present(evidence, Figure::ToPeerGbPerS, on_baseboard);
    slow.extend(behind_peers(
        evidence,
        Figure::ToPeerGbPerS,
        &to_peers,
        LINK_THRESHOLD,
    ));
    shortfalls.extend(
        slow.into_iter()
            .map(|(card, detail)| (RuleId::BurnSlowLink, Some(card), detail)),
    );
    shortfalls
}

/// The machine's own cards. One that `group` gives no group is left out.
fn present(
    evidence: &Evidence,
    figure: Figure,
    group: impl Fn(&Card, &Measured) -> Option<String>,
) -> Vec<Results> {
    let results = |card: &Card| {
        let measured = card.measured.as_ref()?;
        Some(Results {
            id: measured.results.uuid.as_str().into(),
            group: group(card, measured)?,
            runs: Some(measured.results.samples(figure)).filter(|runs| !runs.is_empty())?,
        })
    };
    evidence.cards.iter().filter_map(results).collect()
}

/// The ledger's other cards.
fn absent(evidence: &Evidence, figure: Figure) -> Vec<Results> {
    let measured = evidence
        .cards
        .iter()
        .filter_map(|card| card.measured.as_ref());
    let present = BTreeSet::from_iter(measured.map(|measured| &measured.results.uuid));
    let mut runs = BTreeMap::<_, Vec<f64>>::new();
    for PastRun { uuid, measurements } in evidence
        .past_runs
        .iter()
        .filter(|run| !present.contains(&run.uuid))
    {
        if let Some(value) = measurements.figures.get(figure.into_str()) {
            runs.entry((uuid, &measurements.peers))
                .or_default()
                .push(*value);
        }
    }
    let results = |((uuid, peers), runs): ((&GpuUuid, &String), _)| Results {
        id: uuid.as_str().into(),
        group: peers.clone(),
        runs,
    };
    runs.into_iter().map(results).collect()
}

fn in_words(what: Figure, value: f64, slowdown: f64, behind: &str, usual: f64) -> String {
    let unit = what.unit();
    format!(
        "{}: {} {unit}, which is {:.0}% under {behind}, {} {unit}",
        what.label(),
        figure(value, 3),
        100.0 * slowdown,
        figure(usual, 3)
    )
}

/// `None` for a card of the ledger.
fn place(evidence: &Evidence, results: &Results) -> Option<usize> {
    let is_it = |measured: &Measured| measured.results.uuid.as_str() == results.id;
    evidence
        .cards
        .iter()
        .position(|card| card.measured.as_deref().is_some_and(is_it))
}

/// Against the upper quartile of like cards, which of up to four is the fastest.
fn far_behind(evidence: &Evidence, figure: Figure, all: &[Results]) -> BTreeMap<usize, String> {
    let method = method(FAR_BEHIND);
    let mut slow = BTreeMap::new();
    for peers in method.judge(all) {
        let mut values = Vec::from_iter(peers.cards.iter().map(|standing| standing.value));
        values.sort_by(f64::total_cmp);
        let fast = values[(3 * (values.len() - 1)).div_ceil(4)];
        let behind = format!("the faster of {} like cards", values.len());
        for standing in &peers.cards {
            let runs = &standing.results.runs;
            if 2 * method.runs_behind(runs, fast, FAR_BEHIND) > runs.len()
                && let Some(card) = place(evidence, standing.results)
            {
                let slowdown = method.slowdown(standing.value, fast);
                slow.insert(
                    card,
                    in_words(figure, standing.value, slowdown, &behind, fast),
                );
            }
        }
    }
    slow
}

/// By each card's place in the evidence.
fn behind_peers(
    evidence: &Evidence,
    figure: Figure,
    all: &[Results],
    threshold: f64,
) -> BTreeMap<usize, String> {
    let mut slow = BTreeMap::new();
    for peers in method(threshold).judge(all) {
        let behind = format!("the median of {} like cards", peers.cards.len());
        for standing in peers
            .cards
            .iter()
            .filter(|standing| standing.is_behind_peers)
        {
            if let (Some(card), Some(slowdown)) =
                (place(evidence, standing.results), standing.slowdown)
            {
                slow.insert(
                    card,
                    in_words(figure, standing.value, slowdown, &behind, peers.median),
                );
            }
        }
    }
    slow
}

fn behind_own_past(evidence: &Evidence, figure: Figure) -> BTreeMap<usize, String> {
    let mut slow = BTreeMap::new();
    for (card, measured) in evidence
        .cards
        .iter()
        .enumerate()
        .filter_map(|(at, card)| Some((at, card.measured.as_ref()?)))
    {
        let is_own = |run: &&PastRun| {
            run.uuid == measured.results.uuid && run.measurements.peers == measured.peers
        };
        let own = evidence.past_runs.iter().filter(is_own);
        let past = Vec::from_iter(
            own.filter_map(|run| run.measurements.figures.get(figure.into_str()).copied()),
        );
        let samples = measured.results.samples(figure);
        let Some(latest) = samples.last_chunk::<LATEST_RUNS>() else {
            continue;
        };
        if past.is_empty() {
            continue;
        }
        let usual = median(past.iter().copied());
        // One or two earlier runs do not show how much a card varies.
        let method = method(THRESHOLD);
        let threshold = match past.len() < LATEST_RUNS {
            true => FAR_BEHIND,
            false => method.threshold_among(&past, usual).min(FAR_BEHIND),
        };
        if method.runs_behind(latest, usual, threshold) == LATEST_RUNS {
            let value = median(*latest);
            let behind = format!(
                "its own median in {}",
                count(past.len() as u64, "earlier run")
            );
            slow.insert(
                card,
                in_words(figure, value, method.slowdown(value, usual), &behind, usual),
            );
        }
    }
    slow
}
