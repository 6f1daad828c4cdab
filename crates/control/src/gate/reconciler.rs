//! The taint reconciler: the next write that brings a Node's taints and condition in step with its record.
//!
//! It compares the two at every step, so a write that was lost is made again. A node has one write at a time.
//! It reads records and never changes one. It never takes the gate's taint off: that needs a permit.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::policy::back_off;
use super::{
    Cause, DrainStage, Node, NodeRecord, NodeState, OperatorChange, OurCondition, Policy,
    TaintChange, Uid,
};
use crate::Moment;

/// A test that is over sooner is not worth a write of its own.
const SHOW_TESTING_AFTER: Duration = Duration::from_secs(30);
/// For this long after our own write, the watch may still show the node as it was before.
const ECHO: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(15);

#[derive(Default)]
pub(super) struct Reconciler {
    writes: HashMap<Uid, Writes>,
    /// Each node with the held taint makes an autoscaler buy another, so `max_held` caps them.
    held: BTreeSet<Uid>,
    waiting_for_held: BTreeSet<Uid>,
    /// Those that were waiting, and may now have room.
    unblocked: BTreeSet<Uid>,
}

/// Of one node. The times are uptimes.
#[derive(Clone, Copy, Default)]
struct Writes {
    is_busy: bool,
    last_success: Option<Duration>,
    /// An untainting, ours or an earlier process's, has had no reply and may yet arrive. Any write voids it.
    may_be_untainted: bool,
    failures: u32,
    not_before: Duration,
}

#[derive(Default)]
pub(super) struct Next {
    pub write: Option<Write>,
    /// The uptime at which to ask again.
    pub wake: Option<Duration>,
}

pub(super) enum Write {
    Taints(TaintChange),
    Condition(OurCondition),
    Operator(OperatorChange),
}

impl Next {
    fn taints(change: TaintChange) -> Self {
        Self {
            write: Some(Write::Taints(change)),
            wake: None,
        }
    }
}

impl Reconciler {
    fn writes(&self, uid: &Uid) -> Writes {
        self.writes.get(uid).copied().unwrap_or_default()
    }

    fn writes_mut(&mut self, uid: &Uid) -> &mut Writes {
        self.writes.entry(uid.clone()).or_default()
    }

    pub fn is_writing(&self, uid: &Uid) -> bool {
        self.writes(uid).is_busy
    }

    pub fn may_be_untainted(&self, uid: &Uid) -> bool {
        self.writes(uid).may_be_untainted
    }

    /// An earlier process may have sent an untainting that is still on its way.
    pub fn expect_late_untainting(&mut self, uid: &Uid) {
        self.writes_mut(uid).may_be_untainted = true;
    }

    pub fn untainting_arrived(&mut self, uid: &Uid) {
        self.writes_mut(uid).may_be_untainted = false;
    }

    /// Whether an older version of the Node may only be the watch lagging behind our own write.
    pub fn wrote_lately(&self, uid: &Uid, now: Duration) -> bool {
        self.writes(uid)
            .last_success
            .is_some_and(|at| now < at + ECHO)
    }

    /// The watch has shown this Node.
    pub fn seen(&mut self, node: &Node, state: NodeState) {
        if node.held_taint.is_some() && !matches!(state, NodeState::Terminated(_)) {
            self.held.insert(node.target.uid.clone());
        }
    }

    /// The node no longer counts toward `max_held`.
    pub fn free_held(&mut self, uid: &Uid) {
        self.waiting_for_held.remove(uid);
        if self.held.remove(uid) {
            self.unblocked.append(&mut self.waiting_for_held);
        }
    }

    pub fn take_unblocked(&mut self) -> BTreeSet<Uid> {
        std::mem::take(&mut self.unblocked)
    }

    pub fn forget(&mut self, uid: &Uid) {
        self.writes.remove(uid);
    }

    /// `is_asking` is whether the authority is about to answer for this node.
    pub fn next(
        &mut self,
        record: &NodeRecord,
        node: &Node,
        is_asking: bool,
        policy: &Policy,
        now: Moment,
    ) -> Next {
        let uid = &record.target.uid;
        let writes = self.writes(uid);
        // A node can pass before a taint that it is owed has been put back. Its admission waits for that.
        let is_being_admitted = record.state == NodeState::Passed && !record.flags.owes_taint;
        if !policy.enforce || record.is_gone() || writes.is_busy || is_being_admitted {
            return Next::default();
        }
        if writes.not_before > now.uptime {
            return Next {
                write: None,
                wake: Some(writes.not_before),
            };
        }
        if record.is_in_service() && node.held_taint.is_some() {
            return Next::taints(TaintChange::Unhold);
        }
        if record.flags.owes_taint {
            return Next::taints(TaintChange::Retaint);
        }

        if let Some(change) = operator_change(record, node) {
            return Next {
                write: Some(Write::Operator(change)),
                wake: None,
            };
        }
        let mut next = Next::default();
        if node.held_taint.is_none() {
            match time_until_held(record, policy, now) {
                None => self.free_held(uid),
                Some(left) if !left.is_zero() => next.wake = Some(now.uptime + left),
                Some(_) if !is_asking && self.claim_held(uid, policy.max_held) => {
                    return Next::taints(TaintChange::Hold);
                }
                Some(_) => {}
            }
        }
        match wanted_condition(record, node, writes, now) {
            Some((_, left)) if !left.is_zero() => next.wake = Some(now.uptime + left),
            Some((condition, _)) if node.our_condition.as_ref() != Some(&condition) => {
                next.write = Some(Write::Condition(condition));
            }
            _ => {}
        }
        next
    }

    /// Returns whether the node has a place under the cap. If not, it waits for one.
    fn claim_held(&mut self, uid: &Uid, max_held: usize) -> bool {
        let has_room = self.held.len() < max_held || self.held.contains(uid);
        if has_room {
            self.waiting_for_held.remove(uid);
            self.held.insert(uid.clone());
        } else {
            self.waiting_for_held.insert(uid.clone());
        }
        has_room
    }

    pub fn write_began(&mut self, uid: &Uid, write: &Write) {
        let writes = self.writes_mut(uid);
        writes.is_busy = true;
        writes.may_be_untainted |= matches!(write, Write::Taints(TaintChange::Admit(_)));
    }

    /// Returns the uptime before which the node is not written to again.
    pub fn write_failed(&mut self, uid: &Uid, now: Duration) -> Duration {
        let writes = self.writes_mut(uid);
        writes.is_busy = false;
        writes.failures += 1;
        writes.not_before = now + back_off(FIRST_RETRY, writes.failures).min(LONGEST_RETRY);
        writes.not_before
    }

    /// `node` is the Node after the write, unless the watch has shown since that it has gone.
    pub fn write_succeeded(&mut self, uid: &Uid, node: Option<&Node>, now: Duration) {
        let writes = self.writes_mut(uid);
        writes.is_busy = false;
        writes.failures = 0;
        if let Some(node) = node {
            writes.last_success = Some(now);
            writes.may_be_untainted &= !node.is_gated();
        }
    }
}

/// A label that we have turned off says so itself, so it is turned on again whatever the store remembers.
fn operator_change(record: &NodeRecord, node: &Node) -> Option<OperatorChange> {
    if matches!(record.state, NodeState::Remedy(_)) && record.repair.pauses_operator {
        node.has_running_operands.then_some(OperatorChange::Pause)
    } else {
        node.has_paused_operands.then_some(OperatorChange::Resume)
    }
}

/// `None` if the node's state calls for no held taint.
fn time_until_held(record: &NodeRecord, policy: &Policy, now: Moment) -> Option<Duration> {
    match (record.state, record.kept_since) {
        (NodeState::KeptBack, Some(since)) => {
            Some(policy.held_after.saturating_sub(now.since(since)))
        }
        (NodeState::KeptBack | NodeState::Held | NodeState::Quarantined(_), _) => {
            Some(Duration::ZERO)
        }
        // Its pods need somewhere to go.
        (NodeState::Draining(_), _) if matches!(record.repair.drain, DrainStage::Begun(_)) => {
            Some(Duration::ZERO)
        }
        (NodeState::Failed | NodeState::Rejected(_) | NodeState::Terminating { .. }, _)
            if record.refusal.is_some() =>
        {
            Some(Duration::ZERO)
        }
        _ => None,
    }
}

/// What our condition should say, and after how long. `None` leaves it as it is.
fn wanted_condition(
    record: &NodeRecord,
    node: &Node,
    writes: Writes,
    now: Moment,
) -> Option<(OurCondition, Duration)> {
    let unknown = |reason: &str, message: &str| OurCondition {
        is_healthy: None,
        reason: reason.into(),
        message: message.into(),
    };
    if !matches!(record.state, NodeState::Waiting | NodeState::Testing) {
        return Some((record.our_condition()?, Duration::ZERO));
    }
    if writes.may_be_untainted {
        let message = "its GPUs are being tested again, as its last pass was not acted on";
        return Some((unknown("Testing", message), Duration::ZERO));
    }
    // Between two attempts, why it was kept back stays on show. An earlier pass does not.
    if record.attempts > 0 || record.is_confirming_failure() {
        return None;
    }
    let with_next_step = || {
        format!(
            "{}. Next: {}",
            record.reason,
            record.next_step().unwrap_or_default()
        )
    };
    match record.cause {
        Some(Cause::Retainted) => {
            return Some((unknown("Recalled", &with_next_step()), Duration::ZERO));
        }
        Some(Cause::Remedied) => {
            return Some((unknown("Remedied", &with_next_step()), Duration::ZERO));
        }
        _ => {}
    }
    let left = match node.our_condition {
        Some(_) => Duration::ZERO,
        None if record.state == NodeState::Waiting => return None,
        None => SHOW_TESTING_AFTER.saturating_sub(now.since(record.since)),
    };
    Some((unknown("Testing", "its GPUs are being tested"), left))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_place_under_the_cap_goes_to_the_node_that_waits_for_it() {
        let mut reconciler = Reconciler::default();
        assert!(reconciler.claim_held(&"a".into(), 1));
        assert!(!reconciler.claim_held(&"b".into(), 1));
        reconciler.free_held(&"a".into());
        assert_eq!(reconciler.take_unblocked(), ["b".into()].into());
    }

    #[test]
    fn the_pause_after_a_failed_write_doubles_until_the_node_is_forgotten() {
        let mut reconciler = Reconciler::default();
        let a = &"a".into();
        assert_eq!(reconciler.write_failed(a, Duration::ZERO), FIRST_RETRY);
        assert_eq!(reconciler.write_failed(a, Duration::ZERO), 2 * FIRST_RETRY);
        reconciler.forget(a);
        assert_eq!(reconciler.write_failed(a, Duration::ZERO), FIRST_RETRY);
    }

    #[test]
    fn a_node_is_held_when_an_operator_says_so_and_not_on_its_way_to_termination() {
        for (state, expected) in [
            (NodeState::Held, Some(Duration::ZERO)),
            (NodeState::Failed, None),
        ] {
            let record = NodeRecord {
                state,
                ..NodeRecord::new(Default::default(), Moment::at(0))
            };
            assert_eq!(
                time_until_held(&record, &Policy::default(), Moment::at(0)),
                expected
            );
        }
    }
}
