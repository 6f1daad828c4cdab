//! Finds the slow nodes and links of a fabric, by running nccl-tests on pairs of nodes.
//!
//! A [`Search`] says which pairs to run in each round, and takes each run's [`Outcome`]. A pair is judged against the
//! other pairs, so no floor is needed. A node is blamed only once it has been bad with two partners that are good with others.

mod conclusion;
mod outcome;
mod rounds;
mod standing;

use std::collections::BTreeMap;

pub use conclusion::{BadLink, Conclusion, NodeResult, NodeVerdict};
pub use outcome::Outcome;
pub use rounds::FEW_NODES;

/// One of eight network adapters that has stopped costs an eighth.
pub const DEFAULT_THRESHOLD: f64 = 0.1;

#[derive(Clone, Debug, Default)]
pub struct Member {
    pub name: String,
    /// Its leaf switch, or whatever else it shares with its near neighbours. Empty if that is not known.
    pub rack: String,
    /// It has been blamed before, so it says nothing of what a good node reaches.
    pub is_doubted: bool,
}

/// Two members' places.
pub type Pair = [usize; 2];

/// What good nodes reach in GB/s, by the setup that they ran.
pub type Usual = BTreeMap<String, f64>;

#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// The least share by which a slow pair is behind.
    pub threshold: f64,
    /// In GB/s. A pair under it is slow, whatever the others reach.
    pub floor: Option<f64>,
    /// From an earlier search. It counts where there are no other pairs, or all of them are far behind it.
    pub earlier: Usual,
}

struct Run {
    pair: Pair,
    outcome: Outcome,
}

pub struct Search {
    members: Vec<Member>,
    limits: Limits,
    runs: Vec<Run>,
    rounds: usize,
    /// For each member: it takes no further run.
    has_left: Vec<bool>,
}

impl Search {
    pub fn new(mut members: Vec<Member>, limits: Limits) -> Self {
        // Racks that each have one node say nothing.
        let racks =
            std::collections::BTreeSet::from_iter(members.iter().map(|member| &member.rack));
        if racks.len() == members.len() {
            members.iter_mut().for_each(|member| member.rack.clear());
        }
        Self {
            has_left: vec![false; members.len()],
            members,
            limits,
            runs: Vec::new(),
            rounds: 0,
        }
    }

    pub fn names(&self, pair: Pair) -> [String; 2] {
        pair.map(|member| self.members[member].name.clone())
    }

    pub fn record(&mut self, pair: Pair, outcome: Outcome) {
        self.runs.push(Run { pair, outcome });
    }

    pub fn withdraw(&mut self, member: usize) {
        self.has_left[member] = true;
    }

    fn crosses_racks(&self, [a, b]: Pair) -> bool {
        self.members[a].rack != self.members[b].rack
    }
}
