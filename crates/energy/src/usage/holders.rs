//! Who holds a card, and which engines' tokens are made on it.

use std::collections::{BTreeMap, BTreeSet};

use super::fleet::Fleet;
use super::grid::Cells;
use super::workload;
use crate::cost::claims::{Claim, CounterIndex, Links};
use crate::read::Owner;

/// One owner of the fleet's list, without its exporter's labels.
pub struct Holder {
    pub owner: Owner,
    /// Its pod's controller. Empty without a pod.
    pub workload: String,
    /// A place in [`Holders::joins`].
    pub join: Option<usize>,
}

#[derive(Clone, Copy, Default)]
pub struct TrafficCell {
    pub is_read: bool,
    pub has_demand: bool,
}

/// The engines that some cards serve.
pub struct Join {
    pub engines: Vec<usize>,
    /// A pod, a job or a model links them. Otherwise they only share a host, or the fleet.
    pub is_exact: bool,
    pub is_probed: bool,
    pub traffic: Cells<TrafficCell>,
}

pub struct Holders {
    pub all: Vec<Holder>,
    pub joins: Vec<Join>,
    /// Some card names a pod or a job, so one that names none may be free.
    pub has_workloads: bool,
}

impl Holder {
    pub fn is_named(&self) -> bool {
        !self.owner.pod.is_empty() || !self.owner.job.is_empty()
    }

    pub fn slice(&self) -> Option<&str> {
        self.owner.slice.as_ref().map(|slice| &*slice.id)
    }
}

impl Join {
    fn of(engines: Vec<usize>, is_exact: bool, fleet: &Fleet) -> Self {
        let mut traffic = Cells::<TrafficCell>::default();
        for engine in engines.iter().map(|at| &fleet.engines[*at]) {
            for at in engine.cells.range() {
                let cell = traffic.get_mut(at);
                cell.is_read |= engine.cells.get(at).is_read;
                cell.has_demand |= engine.cells.get(at).has_demand;
            }
        }
        let is_probed = engines.iter().any(|at| fleet.engines[*at].is_probed);
        Self { engines, is_exact, is_probed, traffic }
    }
}

impl Holders {
    pub fn of(fleet: &Fleet) -> Self {
        let engines = Vec::from_iter(fleet.engines.iter().map(|engine| &engine.owner));
        let links = Links::between(fleet.owners.iter().collect(), &engines, "model");
        let index = CounterIndex::of(engines);
        let mut holders = Self { all: Vec::new(), joins: Vec::new(), has_workloads: links.has_workloads };
        let mut places = BTreeMap::<Claim, Option<usize>>::new();
        for labelled in &fleet.owners {
            let join = *places.entry(links.claim(labelled)).or_insert_with_key(|claim| {
                let engines = Vec::from_iter(index.covered_by(claim));
                // Where pods are known, tokens that match none of them are not theirs.
                if engines.is_empty() || *claim == Claim::Everyone && holders.has_workloads {
                    return None;
                }
                let is_exact = matches!(claim, Claim::Group(_) | Claim::Workload { .. });
                holders.joins.push(Join::of(engines, is_exact, fleet));
                Some(holders.joins.len() - 1)
            });
            let owner = links.without_exporter(labelled);
            holders.all.push(Holder { workload: workload::of_pod(&owner.pod), owner, join });
        }
        holders
    }

    pub fn join_of(&self, holder: usize) -> Option<&Join> {
        self.all[holder].join.map(|at| &self.joins[at])
    }

    /// Divides a card among the owners that its readings name at one time. The shares add up to 1.
    /// MIG slices weigh by their size, and the pods or jobs of one slice or card weigh alike.
    pub fn shares(&self, owners: &[usize]) -> Vec<(usize, f64)> {
        let mut slices = BTreeMap::<_, Vec<usize>>::new();
        for &at in owners {
            slices.entry(self.all[at].owner.slice.as_ref()).or_default().push(at);
        }
        if slices.len() > 1 {
            slices.remove(&None);
        }
        let size = |slice: &Option<&crate::read::MigSlice>| slice.map_or(1.0, |slice| f64::from(slice.size));
        let whole: f64 = slices.keys().map(size).sum();
        let mut shares = Vec::new();
        for (slice, mut sharers) in slices {
            if sharers.iter().any(|at| self.all[*at].is_named()) {
                sharers.retain(|at| self.all[*at].is_named());
            }
            // One pod comes twice if two jobs scrape it, or if it has two containers.
            let mut seen = BTreeSet::new();
            sharers.retain(|at| {
                let Owner { namespace, pod, job, .. } = &self.all[*at].owner;
                seen.insert((namespace, pod, job))
            });
            let share = size(&slice) / whole / sharers.len() as f64;
            shares.extend(sharers.into_iter().map(|at| (at, share)));
        }
        shares
    }
}
