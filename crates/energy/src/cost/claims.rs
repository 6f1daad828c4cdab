//! Which token counters a card's owner stands for. A label links the two logs only if they share a value
//! of it: a card's `model` may be `H100`, and its `job` the exporter's.

use std::collections::{BTreeSet, HashMap};

use crate::read::Owner;
use crate::trace::{Count, Device};

/// Parts of the names of GPU exporters' pods. A user's pod may be called `onnx-exporter`.
const EXPORTERS: [&str; 6] = [
    "dcgm",
    "gpu-exporter",
    "metrics-exporter",
    "nvidia-exporter",
    "smi-exporter",
    "node-exporter",
];

/// On whose behalf a card was held.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// The card has the very label that the split is by.
    Group(String),
    Workload {
        pod: String,
        namespace: String,
        cluster: String,
        job: String,
    },
    /// The names of its host, all of whose engines may use it.
    Host(Vec<String>),
    /// Nothing links cards to tokens.
    Everyone,
    /// It is held by something that no counter can be of.
    NoTokens,
    Nobody,
}

impl Claim {
    fn covers(&self, owner: &Owner) -> bool {
        match self {
            Self::Group(name) => name.to_lowercase() == owner.group.to_lowercase(),
            Self::Workload {
                pod,
                namespace,
                cluster,
                job,
            } => {
                let agree = |a: &str, b: &str| a.is_empty() || b.is_empty() || a == b;
                let is_the_pod =
                    !pod.is_empty() && *pod == owner.pod && agree(namespace, &owner.namespace);
                let is_the_job = !job.is_empty() && *job == owner.job;
                (is_the_pod || is_the_job) && agree(cluster, &owner.cluster)
            }
            Self::Host(names) => owner.hosts.iter().any(|name| names.contains(name)),
            Self::Everyone => true,
            Self::NoTokens | Self::Nobody => false,
        }
    }
}

/// The counters, by each name in lower case that a claim can have for them.
pub struct CounterIndex<'a> {
    counters: Vec<&'a Owner>,
    by_name: HashMap<String, Vec<usize>>,
}

impl<'a> CounterIndex<'a> {
    pub fn of(counters: Vec<&'a Owner>) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (at, owner) in counters.iter().enumerate() {
            let names = [&owner.group, &owner.pod, &owner.job]
                .into_iter()
                .chain(&owner.hosts);
            for name in names.filter(|name| !name.is_empty()) {
                by_name.entry(name.to_lowercase()).or_default().push(at);
            }
        }
        Self { counters, by_name }
    }

    /// The places of the counters that it stands for.
    pub fn covered_by(&self, claim: &Claim) -> BTreeSet<usize> {
        let names = match claim {
            Claim::Group(name) => vec![name],
            Claim::Workload { pod, job, .. } => vec![pod, job],
            Claim::Host(names) => names.iter().collect(),
            Claim::Everyone => return (0..self.counters.len()).collect(),
            Claim::NoTokens | Claim::Nobody => Vec::new(),
        };
        let candidates = names
            .into_iter()
            .filter_map(|name| self.by_name.get(&name.to_lowercase()))
            .flatten();
        candidates
            .copied()
            .filter(|at| claim.covers(self.counters[*at]))
            .collect()
    }
}

/// What the cards' labels and the counters' have in common.
pub struct Links<'a> {
    by: &'a str,
    exporter_namespaces: BTreeSet<&'a str>,
    pub has_workloads: bool,
    by_group: bool,
    by_workload: bool,
    by_host: bool,
}

impl<'a> Links<'a> {
    pub fn of(devices: &'a [Device], counters: &[Count], by: &'a str) -> Self {
        let allocations = devices.iter().flat_map(|device| &device.allocations);
        let labelled = BTreeSet::from_iter(allocations.map(|allocation| &allocation.owner));
        Self::between(
            labelled,
            &Vec::from_iter(counters.iter().map(|counter| &counter.owner)),
            by,
        )
    }

    /// From the owners of the cards and of the counters.
    pub fn between(labelled: BTreeSet<&'a Owner>, counters: &[&Owner], by: &'a str) -> Self {
        let mut links = Self {
            by,
            exporter_namespaces: labelled
                .iter()
                .filter_map(|owner| owner.exporter_namespace.as_deref())
                .collect(),
            has_workloads: false,
            by_group: false,
            by_workload: false,
            by_host: false,
        };
        let owners = Vec::from_iter(labelled.iter().map(|owner| links.without_exporter(owner)));
        let is_shared = |label: fn(&Owner) -> &String| {
            let of_cards =
                BTreeSet::from_iter(owners.iter().map(|owner| label(owner).to_lowercase()));
            let mut of_counters = counters.iter().map(|counter| label(counter).to_lowercase());
            of_counters.any(|value| !value.is_empty() && of_cards.contains(&value))
        };
        let hosts = BTreeSet::from_iter(owners.iter().flat_map(|owner| &owner.hosts));
        let is_on_a_host = |counter: &&Owner| counter.hosts.iter().any(|name| hosts.contains(name));
        // Cards may show their exporter's pod and nothing else, which does not make them free.
        links.has_workloads = owners.iter().any(has_workload);
        links.by_group = is_shared(|owner| &owner.group);
        links.by_workload = is_shared(|owner| &owner.pod) || is_shared(|owner| &owner.job);
        links.by_host = counters.iter().all(is_on_a_host);
        links
    }

    /// A card that no pod holds keeps the labels of the exporter's pod.
    pub fn without_exporter(&self, owner: &Owner) -> Owner {
        let is_named_so = owner.pod.starts_with("exporter")
            || EXPORTERS.iter().any(|name| owner.pod.contains(name));
        let is_beside_them = self.exporter_namespaces.contains(&*owner.namespace);
        if owner.exporter_namespace.is_none() && (is_named_so || is_beside_them) {
            owner.without_workload(self.by)
        } else {
            owner.clone()
        }
    }

    /// By the closest link there is.
    pub fn claim(&self, owner: &Owner) -> Claim {
        let owner = self.without_exporter(owner);
        if self.by_group && !owner.group.is_empty() {
            Claim::Group(owner.group)
        } else if !has_workload(&owner) && (self.has_workloads || self.by_group) {
            Claim::Nobody
        } else if self.by_workload {
            Claim::Workload {
                pod: owner.pod,
                namespace: owner.namespace,
                cluster: owner.cluster,
                job: owner.job,
            }
        } else if self.by_group {
            Claim::NoTokens
        } else if self.by_host {
            Claim::Host(owner.hosts)
        } else {
            Claim::Everyone
        }
    }
}

fn has_workload(owner: &Owner) -> bool {
    !owner.pod.is_empty() || !owner.job.is_empty()
}
