//! Who holds a card, and which engines' tokens are made on it.

use std::collections::{BTreeMap, BTreeSet};

use super::fleet::Fleet;
use super::grid::Cells;
use super::workload;
use crate::cost::claims::{Claim, CounterIndex, Links};
use crate::read::{MigSlice, Owner};

/// One owner of the fleet's list, without its exporter's labels.
pub struct Holder {
    pub owner: Owner,
    /// Its pod's controller. Empty without a pod.
    pub workload: String,
    /// A place in [`Holders::joins`].
    pub join: Option<usize>,
    /// The first holder that differs from it only by its exporter's address.
    same_as: usize,
}

#[derive(Clone, Copy, Default)]
pub struct TrafficCell {
    pub is_read: bool,
    pub has_demand: bool,
}

/// The engines that some cards serve.
pub struct Join {
    pub engines: Vec<usize>,
    /// A pod, a job or a model links them. Otherwise they only share a workload, a host or the fleet.
    pub is_exact: bool,
    /// Only their host links them, and it runs several workloads, so nothing says whose engines they are.
    pub is_ambiguous: bool,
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
        Self {
            engines,
            is_exact,
            is_ambiguous: false,
            is_probed,
            traffic,
        }
    }
}

impl Holders {
    pub fn of(fleet: &Fleet) -> Self {
        let engines = Vec::from_iter(fleet.engines.iter().map(|engine| &engine.owner));
        let links = Links::between(fleet.owners.iter().collect(), &engines, "model");
        let owners = Vec::from_iter(
            fleet
                .owners
                .iter()
                .map(|owner| links.without_exporter(owner)),
        );
        let pods = BTreeSet::from_iter(
            owners
                .iter()
                .chain(engines.iter().copied())
                .map(|owner| (&*owner.namespace, &*owner.pod)),
        );
        let workload_of =
            |owner: &Owner| workload::of_pod(workload::leader(owner, &pods).unwrap_or(&owner.pod));
        let mut by_workload = BTreeMap::<_, Vec<usize>>::new();
        for (place, engine) in engines
            .iter()
            .enumerate()
            .filter(|(_, engine)| !engine.pod.is_empty())
        {
            by_workload
                .entry((&*engine.cluster, &*engine.namespace, workload_of(engine)))
                .or_default()
                .push(place);
        }
        let index = CounterIndex::of(engines.clone());
        let has_workloads = links.has_workloads;

        // The engines of a pod are its own, or else its leader's, or else those of its workload's other pods.
        let engines_of = |labelled: &Owner, owner: &Owner| {
            let claim = links.claim(labelled);
            // Where pods are known, tokens that match none of them are not theirs.
            if claim == Claim::Everyone && has_workloads {
                return (Vec::new(), false);
            }
            let mut found = index.covered_by(&claim);
            if let Some(pod) = workload::leader(owner, &pods).filter(|_| found.is_empty()) {
                found = index.covered_by(&links.claim(&Owner {
                    pod: pod.into(),
                    ..labelled.clone()
                }));
            }
            match by_workload.get(&(&*owner.cluster, &*owner.namespace, workload_of(owner))) {
                Some(others) if found.is_empty() => (others.clone(), false),
                _ => (
                    Vec::from_iter(found),
                    matches!(claim, Claim::Group(_) | Claim::Workload { .. }),
                ),
            }
        };

        let mut holders = Self {
            all: Vec::new(),
            joins: Vec::new(),
            has_workloads,
        };
        let mut join_places = BTreeMap::new();
        let mut firsts = BTreeMap::new();
        for (place, (labelled, owner)) in fleet.owners.iter().zip(&owners).enumerate() {
            let join = Some(engines_of(labelled, owner))
                .filter(|(engines, _)| !engines.is_empty())
                .map(|key| {
                    *join_places
                        .entry(key)
                        .or_insert_with_key(|(engines, is_exact)| {
                            holders
                                .joins
                                .push(Join::of(engines.clone(), *is_exact, fleet));
                            holders.joins.len() - 1
                        })
                });
            let anywhere = Owner {
                hosts: Vec::new(),
                exporter_namespace: None,
                ..owner.clone()
            };
            let same_as = *firsts.entry((anywhere, join)).or_insert(place);
            holders.all.push(Holder {
                workload: workload_of(owner),
                owner: owner.clone(),
                join,
                same_as,
            });
        }
        let mut first_names = BTreeMap::new();
        for holder in holders.all.iter().filter(|holder| holder.is_named()) {
            if let Some(join) = holder.join.filter(|join| !holders.joins[*join].is_exact) {
                let name = [&holder.owner.namespace, &holder.workload, &holder.owner.job];
                holders.joins[join].is_ambiguous |=
                    *first_names.entry(join).or_insert(name) != name;
            }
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
            slices
                .entry(self.all[at].owner.slice.as_ref())
                .or_default()
                .push(self.all[at].same_as);
        }
        if slices.len() > 1 {
            slices.remove(&None);
        }
        let size = |slice: &Option<&MigSlice>| slice.map_or(1.0, |slice| f64::from(slice.size));
        let whole: f64 = slices.keys().map(size).sum();
        let mut shares = Vec::new();
        for (slice, mut sharers) in slices {
            if sharers.iter().any(|at| self.all[*at].is_named()) {
                sharers.retain(|at| self.all[*at].is_named());
            }
            // One pod comes twice if two jobs scrape it, or if it has two containers.
            let mut seen = BTreeSet::new();
            sharers.retain(|at| {
                let Owner {
                    namespace,
                    pod,
                    job,
                    ..
                } = &self.all[*at].owner;
                seen.insert((namespace, pod, job))
            });
            let share = size(&slice) / whole / sharers.len() as f64;
            shares.extend(sharers.into_iter().map(|at| (at, share)));
        }
        shares
    }
}
