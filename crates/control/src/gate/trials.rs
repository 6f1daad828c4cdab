//! Which nodes count toward the breaker, and with what outcome.

use std::collections::BTreeMap;

use wattchdog_health::Phase;

use super::breaker::is_most;
use super::{Cause, Entry, Gate, Outcome, Uid};

/// Of the GPU nodes that have been in service, by instance type.
#[derive(Default)]
pub(super) struct Problems {
    nodes: BTreeMap<String, usize>,
    /// How many of them have a problem with each cause.
    by_cause: BTreeMap<(String, Cause), usize>,
}

impl Problems {
    fn count<'a>(entries: impl Iterator<Item = &'a Entry>) -> Self {
        let mut problems = Self::default();
        for entry @ Entry { record, node, .. } in entries {
            if !record.flags.has_served || !record.is_live() || !entry.is_gpu_node() {
                continue;
            }
            *problems
                .nodes
                .entry(node.instance_type.clone())
                .or_default() += 1;
            if let Some(problem) = &record.problem {
                let key = (node.instance_type.clone(), problem.cause.clone());
                *problems.by_cause.entry(key).or_default() += 1;
            }
        }
        problems
    }

    fn is_on_most_nodes(&self, instance_type: &str, cause: &Cause) -> bool {
        let nodes = self.nodes.get(instance_type);
        let alike = self.by_cause.get(&(instance_type.into(), cause.clone()));
        is_most(*alike.unwrap_or(&0), *nodes.unwrap_or(&0))
    }
}

impl Gate {
    /// Gives the node the next place in the breaker's order of starts.
    pub(super) fn begin_trial(&mut self, uid: &Uid) {
        let place = self.breaker.latest() + 1;
        self.breaker.insert(place, uid.clone());
        self.edit(uid).trial = Some((place, Outcome::Pending));
        if let Some(oldest) = self.breaker.just_aged_out()
            && self.entries[oldest].record.is_gone()
        {
            self.departed.insert(oldest.clone());
        }
    }

    /// `None` takes the node out of the breaker's count.
    pub(super) fn set_outcome(&mut self, uid: &Uid, outcome: Option<Outcome>) {
        if outcome.is_some() && self.entries[uid].record.trial.is_none() {
            self.begin_trial(uid);
        }
        let Some((place, _)) = self.entries[uid].record.trial else {
            return;
        };
        self.edit(uid).trial = outcome.map(|outcome| (place, outcome));
        if outcome.is_none() {
            self.breaker.remove(place);
            if self.entries[uid].record.is_gone() {
                self.departed.insert(uid.clone());
            }
        }
    }

    /// Whether the breaker counts the failure of this node's present test.
    ///
    /// Nodes that fail in service are the only ones to be tainted again, so they fail in a row however good
    /// the tests are. They count only if most nodes of their type have the same problem.
    pub(super) fn counts_toward_breaker(&mut self, uid: &Uid) -> bool {
        let Entry { record, node, .. } = &self.entries[uid];
        let is_found_in_service =
            record.flags.failed_in_service && record.phase.is_none_or(Phase::is_cheap);
        match &record.problem {
            Some(problem) if is_found_in_service => self
                .problems
                .get_or_insert_with(|| Problems::count(self.entries.values()))
                .is_on_most_nodes(&node.instance_type, &problem.cause),
            _ => true,
        }
    }
}
