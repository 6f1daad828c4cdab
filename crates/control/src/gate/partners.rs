//! Decides when the nodes that wait to run in pairs are enough, and takes idle nodes as partners where they are not.

use std::collections::BTreeMap;
use std::time::Duration;

use wattchdog_health::RuleId;
use wattchdog_health::fabric::FEW_NODES;
use wattchdog_text::duration::show;

use super::concerns::Concern;
use super::groups::{GATHER, LONGEST_WAIT, Waiting};
use super::test_run::{Blame, Trouble};
use super::{Cause, Effect, Entry, Gate, Inspection, NodeState, RequestId, Uid};

/// Fewer nodes make only one pair, which has no other to be judged by.
const FEWEST_NODES: usize = 3;
/// Of those, so many must never have been blamed. Nodes that are all slow would agree with each other.
pub(super) const FEWEST_WITNESSES: usize = 2;
const SEARCH_EVERY: Duration = Duration::from_secs(15);
/// Each is two calls to the API server.
const INSPECTIONS_A_SEARCH: usize = 10;
/// After a node was inspected, whether it was idle or not.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(120);

/// An instance type and a zone.
type Pool = (String, String);

#[derive(Default)]
pub(super) struct Recruiting {
    inspection: Option<Wanted>,
    /// The uptime at which each pool may look for idle nodes again.
    not_before: BTreeMap<Pool, Duration>,
}

struct Wanted {
    request_id: RequestId,
    pool: Pool,
    count: usize,
    /// The name of a node that needs them.
    by: String,
}

impl Recruiting {
    pub fn awaits(&self, request_id: RequestId) -> bool {
        self.inspection
            .as_ref()
            .is_some_and(|wanted| wanted.request_id == request_id)
    }
}

impl Entry {
    pub(super) fn pool(&self) -> Pool {
        (self.node.instance_type.clone(), self.node.zone.clone())
    }

    /// It was taken out of service for these runs, and has never been blamed in any.
    pub(super) fn is_good_in_service(&self) -> bool {
        self.record.flags.may_skip_tests && !self.record.was_blamed_in_pairs()
    }

    pub(super) fn was_unknown_in_pairs(&self) -> bool {
        let cause = self.record.problem.as_ref().map(|problem| &problem.cause);
        cause == Some(&Cause::Rule(RuleId::PairsUnknown))
    }

    /// It is in its first test, and has yet to reach the check at `step`.
    fn is_on_its_way(&self, step: usize) -> bool {
        let is_early = match (self.record.state, &self.test_run) {
            (NodeState::Waiting, _) => true,
            (NodeState::Testing, Some(test_run)) => {
                test_run.step < step || test_run.step == step && !test_run.is_idle
            }
            _ => false,
        };
        is_early
            && self.record.attempts == 0
            && !self.record.is_gone()
            && !self.record.skips().pairs
    }
}

impl Gate {
    /// `waiting` are of one instance type and zone, and are ready for the check at `step`.
    pub(super) fn gather_for_pairs(&mut self, step: usize, waiting: Vec<Waiting>) {
        let now = self.now.uptime;
        let Some(since) = waiting.iter().map(|node| node.since).min() else {
            return;
        };
        let uids = Vec::from_iter(waiting.into_iter().map(|node| node.uid));
        let entries = Vec::from_iter(uids.iter().map(|uid| &self.entries[uid]));
        let pool = entries[0].pool();
        let witnesses = entries
            .iter()
            .filter(|entry| !entry.record.was_blamed_in_pairs())
            .count();
        // With no earlier figure, two new nodes that are both slow would pass beside one partner. So they get two.
        let are_all_new = !entries.iter().any(|entry| entry.is_good_in_service());
        let wanted = if are_all_new && uids.len() == 2 && !self.pairs.knows_usual(&pool) {
            FEW_NODES
        } else {
            FEWEST_NODES
        };
        // Nodes that gave no verdict together would only give none again.
        let untried = entries
            .iter()
            .filter(|entry| !entry.record.was_blamed_in_pairs() && !entry.was_unknown_in_pairs())
            .count();
        let lacking = wanted
            .saturating_sub(uids.len())
            .max(FEWEST_WITNESSES.saturating_sub(untried));

        // Enough nodes still wait for the rest of their batches, and for those that were taken out to join them.
        let is_awaited = |other: &Entry| {
            let belongs = || {
                lacking > 0
                    || other.record.flags.is_for_pairs
                    || entries.iter().any(|entry| entry.batch == other.batch)
            };
            other.is_on_its_way(step) && other.pool() == pool && belongs()
        };
        let deadline = since + LONGEST_WAIT;
        if now < since + GATHER {
            return self.scheduler.wake_by(since + GATHER);
        }
        if now < deadline && self.entries.values().any(is_awaited) {
            return self.scheduler.wake_by(deadline);
        }

        let is_needed = entries
            .iter()
            .any(|entry| !entry.record.is_only_a_partner());

        if lacking == 0 {
            return self.start_pairs(step, uids);
        }
        if is_needed && now < deadline + SEARCH_EVERY && self.recruit(&pool, lacking, &uids[0]) {
            return;
        }
        if is_needed && witnesses >= FEWEST_WITNESSES {
            self.start_pairs(step, uids);
        } else if is_needed && now < deadline {
            self.scheduler.wake_by(deadline.min(now + SEARCH_EVERY));
        } else {
            uids.iter()
                .for_each(|uid| self.end_without_partners(uid, step));
        }
    }

    fn end_without_partners(&mut self, uid: &Uid, step: usize) {
        let record = &self.entries[uid].record;
        if record.flags.may_skip_tests && !record.was_blamed_in_pairs() {
            return self.give_way(uid, "there are too few other nodes to run in pairs");
        }
        let reason = format!(
            "the {} needs new or idle nodes of its type and zone as partners, and too few came in {}",
            self.policy.checks[step],
            show(LONGEST_WAIT)
        );
        self.keep_back(uid, Trouble::new(Cause::NoGroup, reason, Blame::Ours));
    }

    /// Returns whether partners may come of it.
    fn recruit(&mut self, pool: &Pool, count: usize, by: &Uid) -> bool {
        let now = self.now.uptime;
        if self.recruiting.inspection.is_some() || !self.retaints.is_empty() {
            self.scheduler.wake_by(now + GATHER);
            return true;
        }
        if self
            .recruiting
            .not_before
            .get(pool)
            .is_some_and(|time| now < *time)
            || !self.can_spare_a_node()
        {
            return false;
        }
        let mut candidates =
            self.well_nodes(|entry| entry.pool() == *pool && self.may_be_taken(entry));
        candidates.truncate(INSPECTIONS_A_SEARCH);
        if candidates.is_empty() {
            return false;
        }
        let request_id = RequestId(self.next_serial());
        let by = self.entries[by].record.target.name.clone();
        self.recruiting.inspection = Some(Wanted {
            request_id,
            pool: pool.clone(),
            count,
            by,
        });
        self.out
            .effects
            .push(Effect::Inspect(request_id, self.targets(&candidates)));
        true
    }

    /// A partner is tainted for the length of the runs, so that no pod starts on a card under load.
    pub(super) fn partners_inspected(&mut self, found: Vec<(Uid, Result<Inspection, String>)>) {
        let Some(Wanted {
            pool,
            mut count,
            by,
            ..
        }) = self.recruiting.inspection.take()
        else {
            return;
        };
        let now = self.now.uptime;
        self.recruiting.not_before.insert(pool, now + SEARCH_EVERY);
        self.fleet = None;
        for (uid, inspection) in found {
            let Some(entry) = self.entries.get_mut(&uid) else {
                continue;
            };
            let is_idle = entry.is_serving()
                && inspection.is_ok_and(|inspection| inspection.is_idle(&entry.record.target));
            if is_idle && count == 0 {
                continue;
            }
            entry.control_from = now + ASK_AGAIN_AFTER;
            if is_idle && !self.retaints.contains_key(&uid) && self.can_spare_a_node() {
                count -= 1;
                let reason = format!("it is idle, and {by} needs a partner to run in pairs");
                self.request_retaint(&uid, Concern::recheck(Cause::Partner, &reason));
            }
        }
    }
}
