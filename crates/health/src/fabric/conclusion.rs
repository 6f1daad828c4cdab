//! What a search has come to, for each node and for the links between good nodes.

use serde::{Deserialize, Serialize};
use wattchdog_text::display::{count, figure};

use super::standing::{Grade, Standing};
use super::{Outcome, Pair, Search, Usual};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NodeVerdict {
    Ok,
    Slow,
    Failed,
    Unknown,
}

/// The journal has these, so a field may be added and none changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeResult {
    pub name: String,
    pub verdict: NodeVerdict,
    /// Of its best run, in GB/s.
    pub bus_bandwidth: Option<f64>,
    pub reason: String,
    /// Its runs all ended well, and no other pair's speed is known.
    #[serde(skip)]
    pub lacks_only_peers: bool,
}

/// Two nodes that are good with others, and were bad together twice.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BadLink {
    pub nodes: [String; 2],
    /// `None` if they share one.
    pub racks: Option<[String; 2]>,
    pub verdict: NodeVerdict,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conclusion {
    pub rounds: usize,
    /// In the order of the members.
    pub nodes: Vec<NodeResult>,
    pub links: Vec<BadLink>,
    /// What good pairs reached.
    pub usual: Usual,
    pub warnings: Vec<String>,
}

fn gbps(value: f64) -> String {
    format!("{} GB/s", figure(value, 3))
}

impl NodeResult {
    pub fn unknown(name: &str, reason: String) -> Self {
        Self {
            name: name.into(),
            verdict: NodeVerdict::Unknown,
            bus_bandwidth: None,
            reason,
            lacks_only_peers: false,
        }
    }
}

impl Standing<'_> {
    fn run_in_words(&self, run: usize) -> String {
        let pair = self.search.runs[run].pair;
        match &self.search.runs[run].outcome {
            Outcome::Failed(why) | Outcome::Wrong(why) | Outcome::NotRun(why) => why.clone(),
            Outcome::Measured { bus_gbps, setup } => {
                match (self.search.limits.floor, self.reference(pair, setup)) {
                    (Some(floor), _) if *bus_gbps < floor => {
                        format!("{}, under the floor of {}", gbps(*bus_gbps), gbps(floor))
                    }
                    (_, Some(usual)) if self.grades[run] == Grade::Outdone => format!(
                        "{} like most pairs, where a few reach {}; give a floor, or the racks",
                        gbps(*bus_gbps),
                        gbps(usual.fastest_gbps)
                    ),
                    (_, Some(usual)) => format!(
                        "{}, where good pairs reach {}",
                        gbps(*bus_gbps),
                        gbps(usual.gbps)
                    ),
                    (_, None) => gbps(*bus_gbps),
                }
            }
        }
    }

    fn with_partner(&self, member: usize, run: usize) -> String {
        format!(
            "with {}: {}",
            self.search.members[self.partner(member, run)].name,
            self.run_in_words(run)
        )
    }

    fn verdict_of_bad(&self, runs: &[usize]) -> NodeVerdict {
        match runs.iter().any(|run| self.grades[*run] == Grade::Failed) {
            true => NodeVerdict::Failed,
            false => NodeVerdict::Slow,
        }
    }

    fn node(&self, member: usize) -> NodeResult {
        let runs = &self.runs_of[member];
        let speed = |run: &usize| match self.search.runs[*run].outcome {
            Outcome::Measured { bus_gbps, .. } => Some(bus_gbps),
            _ => None,
        };
        // A bad run with a node that is blamed is that node's.
        let own = Vec::from_iter(runs.iter().copied().filter(|run| {
            !self.grades[*run].is_bad() || !self.is_blamed(self.partner(member, *run))
        }));
        let is_unjudged =
            !own.is_empty() && own.iter().all(|run| self.grades[*run] == Grade::Unjudged);
        let wrong = own
            .iter()
            .find(|run| matches!(self.search.runs[**run].outcome, Outcome::Wrong(_)));
        let good = runs.iter().find(|run| self.grades[**run] == Grade::Good);
        let (verdict, reason) = match (good, own.last().or(runs.last())) {
            _ if let Some(run) = wrong
                && !self.is_blamed(member) =>
            {
                (
                    NodeVerdict::Unknown,
                    format!(
                        "{}; run `wattchdog burn` on both nodes",
                        self.with_partner(member, *run)
                    ),
                )
            }
            (Some(run), _) if self.is_erratic(member) => {
                let runs = std::iter::once(*run).chain(self.runs_against(member));
                let each = Vec::from_iter(runs.map(|run| self.with_partner(member, run)));
                (
                    NodeVerdict::Unknown,
                    format!(
                        "it is good only at times, or with some partners: {}",
                        each.join("; ")
                    ),
                )
            }
            (Some(run), _) => (NodeVerdict::Ok, self.with_partner(member, *run)),
            (None, _) if self.is_blamed(member) => {
                let against = self.runs_against(member);
                let each =
                    Vec::from_iter(against.iter().map(|run| self.with_partner(member, *run)));
                (self.verdict_of_bad(&against), each.join("; "))
            }
            (None, Some(run)) if is_unjudged && !self.within_racks.is_empty() => (
                NodeVerdict::Unknown,
                format!(
                    "{}, but with another size, number of ranks or model than the other pairs",
                    self.with_partner(member, *run)
                ),
            ),
            (None, Some(run)) if is_unjudged => (
                NodeVerdict::Unknown,
                format!(
                    "{}, and no other pair to judge that by",
                    self.with_partner(member, *run)
                ),
            ),
            (None, Some(run)) if self.may_be_oversubscribed(member) => (
                NodeVerdict::Unknown,
                format!(
                    "{}; it ran only across racks, which may be slower by design, so give a floor",
                    self.with_partner(member, *run)
                ),
            ),
            (None, Some(run)) if self.grades[*run].is_bad() => (
                NodeVerdict::Unknown,
                format!(
                    "{}; too few partners have passed to say whose fault that is",
                    self.with_partner(member, *run)
                ),
            ),
            (None, Some(run)) => (NodeVerdict::Unknown, self.with_partner(member, *run)),
            (None, None) => (NodeVerdict::Unknown, "it had no partner".into()),
        };
        NodeResult {
            name: self.search.members[member].name.clone(),
            verdict,
            bus_bandwidth: runs.iter().filter_map(speed).reduce(f64::max),
            reason,
            lacks_only_peers: is_unjudged && self.within_racks.is_empty(),
        }
    }

    /// `None` unless it was bad every time, and more than once.
    fn link(&self, pair: Pair, runs: &[usize]) -> Option<BadLink> {
        let [.., _, last] = runs else { return None };
        runs.iter()
            .all(|run| self.grades[*run].is_bad())
            .then(|| BadLink {
                nodes: self.search.names(pair),
                racks: self
                    .search
                    .crosses_racks(pair)
                    .then(|| pair.map(|member| self.search.members[member].rack.clone())),
                verdict: self.verdict_of_bad(runs),
                reason: self.run_in_words(*last),
            })
    }

    fn warnings(&self, passing_faults: usize) -> Vec<String> {
        let mut warnings = Vec::new();
        if passing_faults > 0 {
            warnings.push(format!(
                "{} of good nodes had one bad run, which was not seen again.",
                count(passing_faults as u64, "pair")
            ));
        }
        for (setup, within) in &self.within_racks {
            if within.threshold > self.search.limits.threshold {
                warnings.push(format!(
                    "Good pairs differ so much that only one that is {:.0}% behind counts as slow.",
                    100.0 * within.threshold
                ));
            }
            if let Some(across) = self
                .across_racks
                .get(setup)
                .filter(|across| across.gbps < within.gbps * (1.0 - within.threshold))
            {
                warnings.push(format!(
                    "Pairs across racks reach {}, and those within one {}. That is a fault of the switches between racks, unless they are oversubscribed by design.",
                    gbps(across.gbps),
                    gbps(within.gbps)
                ));
            }
        }
        warnings
    }
}

impl Search {
    pub fn conclusion(&self) -> Conclusion {
        let standing = self.standing();
        let doubtful = standing.doubtful_links();
        let links = Vec::from_iter(
            doubtful
                .iter()
                .filter_map(|(pair, runs)| standing.link(*pair, runs)),
        );
        Conclusion {
            rounds: self.rounds,
            nodes: (0..self.members.len())
                .map(|member| standing.node(member))
                .collect(),
            warnings: standing.warnings(doubtful.len() - links.len()),
            usual: standing
                .within_racks
                .iter()
                .map(|(setup, usual)| (setup.to_string(), usual.gbps))
                .collect(),
            links,
        }
    }
}
