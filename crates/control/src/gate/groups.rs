//! Forms the groups for a check that several nodes take together.
//!
//! Nodes of one instance type and zone are pooled, whichever batches they are in. Those whose groups have failed
//! least go together, so a good node is soon parted from a bad one.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;
use std::time::Duration;

use wattchdog_health::checks::Grouping;
use wattchdog_text::duration::show;

use super::test_run::{Blame, Trouble};
use super::{Cause, Entry, Gate, NOW, NodeState, Outcome, Uid, Work};

/// Nodes that passed the check before together are ready within this of each other.
pub(super) const GATHER: Duration = Duration::from_secs(3);
/// After this, a group runs with fewer nodes than it should have.
pub(super) const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub(super) struct Waiting {
    pub uid: Uid,
    /// An uptime.
    pub since: Duration,
    failures: u32,
}

#[derive(Default)]
struct Formed {
    groups: Vec<Vec<Uid>>,
    /// It has waited long enough, since this uptime, and nobody has come.
    alone: Option<(Uid, Duration)>,
    /// The uptime at which to look again.
    wake: Option<Duration>,
}

fn form(mut pool: Vec<Waiting>, size: usize, now: Duration) -> Formed {
    let earliest = |nodes: &[Waiting]| nodes.iter().map(|node| node.since).min().unwrap_or(now);
    let uids = |nodes: &[Waiting]| Vec::from_iter(nodes.iter().map(|node| node.uid.clone()));
    let mut formed = Formed::default();
    if now < earliest(&pool) + GATHER {
        formed.wake = Some(earliest(&pool) + GATHER);
        return formed;
    }
    // Nodes that have failed equally often are in another order each time.
    let shuffle = BuildHasherDefault::<DefaultHasher>::default();
    pool.sort_by_key(|node| (node.failures, shuffle.hash_one((&node.uid, node.failures))));
    let (full, left_over) = pool.split_at(pool.len() - pool.len() % size);
    formed.groups = full.chunks(size).map(uids).collect();
    if left_over.is_empty() {
        return formed;
    }
    // One that has failed would make the group that it joins fail again.
    let may_join = left_over.iter().all(|node| node.failures == 0);
    let deadline = earliest(left_over) + LONGEST_WAIT;
    match (formed.groups.last_mut(), left_over) {
        (Some(last), _) if may_join => last.extend(uids(left_over)),
        _ if now < deadline => formed.wake = Some(deadline),
        (_, [alone]) => formed.alone = Some((alone.uid.clone(), alone.since)),
        _ => formed.groups.push(uids(left_over)),
    }
    formed
}

impl Gate {
    /// `ready` are the nodes whose next check is for a group.
    pub(super) fn run_groups(&mut self, ready: Vec<Uid>) {
        let now = self.now.uptime;
        let mut pools = BTreeMap::<_, Vec<Waiting>>::new();
        for uid in ready {
            if self
                .test_run(&uid)
                .is_some_and(|test_run| test_run.waits_since.is_none())
            {
                self.begin_waiting(&uid);
            }
            let entry = self.entry(&uid);
            let Some(test_run) = &mut entry.test_run else {
                continue;
            };
            let since = *test_run.waits_since.get_or_insert(now);
            let alike = (
                test_run.step,
                entry.node.instance_type.clone(),
                entry.node.zone.clone(),
            );
            pools.entry(alike).or_default().push(Waiting {
                uid,
                since,
                failures: entry.group_failures,
            });
        }
        for ((step, ..), pool) in pools {
            let size = match self.policy.checks[step].group.map(|group| group.grouping) {
                Some(Grouping::Together(size)) => size,
                Some(Grouping::Pairs { .. }) => {
                    self.gather_for_pairs(step, pool);
                    continue;
                }
                None => continue,
            };
            let formed = form(pool, size, now);
            if let Some((uid, since)) = formed.alone {
                self.wait_for_partner(&uid, step, since);
            }
            if let Some(at) = formed.wake {
                self.scheduler.wake_by(at);
            }
            for nodes in formed.groups {
                self.start_group(step, nodes);
            }
        }
    }

    fn begin_waiting(&mut self, uid: &Uid) {
        // The breaker weighs the checks of single nodes, and those are over.
        self.set_outcome(uid, Some(Outcome::Passed));
        self.edit(uid).reason =
            "it waits for other nodes of its type and zone, to take a check with them".into();
    }

    /// A lone node waits on while a partner is on its way, for as long as that one's checks may take.
    fn wait_for_partner(&mut self, uid: &Uid, step: usize, since: Duration) {
        let limits = self.policy.checks.iter().map(|check| check.time_limit);
        let deadline = limits.fold(since + LONGEST_WAIT, Duration::saturating_add);
        let partners = self.partners(uid);
        if partners.is_empty() || self.now.uptime >= deadline {
            let reason = format!(
                "the {} needs another node of its type and zone, and none came in {}",
                self.policy.checks[step],
                show(LONGEST_WAIT)
            );
            return self.keep_back(uid, Trouble::new(Cause::NoGroup, reason, Blame::Ours));
        }
        if deadline < Duration::MAX {
            self.scheduler.wake_by(deadline);
        }
        for partner in partners {
            let entry = self.entry(&partner);
            if entry.record.state == NodeState::KeptBack && matches!(entry.work, Work::Rest(_)) {
                entry.work = NOW;
                self.touched.insert(partner);
            }
        }
    }

    /// The other nodes of its type and zone that are being tested, or that lack only a group themselves.
    fn partners(&self, uid: &Uid) -> Vec<Uid> {
        let own = &self.entries[uid].node;
        let is_partner = |(other, Entry { record, node, .. }): &(&Uid, &Entry)| {
            let is_coming = match record.state {
                NodeState::Waiting | NodeState::Testing => true,
                NodeState::KeptBack => record.cause == Some(Cause::NoGroup),
                _ => false,
            };
            let is_alike = node.instance_type == own.instance_type && node.zone == own.zone;
            *other != uid && is_coming && is_alike && !record.is_gone() && !record.skips().groups
        };
        let partners = self.entries.iter().filter(is_partner);
        partners.map(|(uid, _)| uid.clone()).collect()
    }

    fn start_group(&mut self, step: usize, nodes: Vec<Uid>) {
        let names: Rc<[String]> = self
            .targets(&nodes)
            .into_iter()
            .map(|node| node.name)
            .collect();
        let reason = format!(
            "it takes the {} in a group of {}",
            self.policy.checks[step],
            nodes.len()
        );
        for uid in &nodes {
            if let Some(test_run) = &mut self.entry(uid).test_run {
                test_run.waits_since = None;
                test_run.group = names.clone();
            }
            self.edit(uid).reason = reason.clone();
        }
        self.run_check(self.entries[&nodes[0]].batch, step, nodes);
    }

    pub(super) fn is_in_group_check(&self, uid: &Uid) -> bool {
        self.test_run(uid)
            .is_some_and(|test_run| self.policy.checks[test_run.step].group.is_some())
    }
}
