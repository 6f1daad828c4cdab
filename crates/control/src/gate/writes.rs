//! Keeps each node's taints and condition in step with its state, one write at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use super::hindrances::Task;
use super::policy::back_off;
use super::{
    Cause, Effect, Entry, Gate, NOW, Node, OurCondition, State, TaintChange, TerminationReason,
    Uid, Work,
};

/// A test that is over sooner is not worth a write of its own.
const SHOW_TESTING_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct NodeWrites {
    pub is_busy: bool,
    /// The uptime of our last write.
    pub written: Option<Duration>,
    /// Without `enforce`: we have said that it has the taint.
    pub is_stranded: bool,
    /// An untainting, ours or an earlier process's, has had no reply and may yet arrive. Any write voids it.
    pub may_be_untainted: bool,
    failures: u32,
    not_before: Duration,
}

/// Each node with the second taint makes an autoscaler buy another, so there is a cap.
#[derive(Default)]
pub(super) struct HeldTaints {
    nodes: BTreeSet<Uid>,
    waiting: BTreeSet<Uid>,
}

impl HeldTaints {
    pub fn note(&mut self, node: &Node, state: State) {
        if node.held_taint.is_some() && state != State::Terminated {
            self.nodes.insert(node.target.uid.clone());
        }
    }
}

impl Gate {
    pub(super) fn reconcile_taints(&mut self, uid: &Uid) {
        let Entry {
            record,
            node,
            writes,
            work,
            ..
        } = &self.entries[uid];
        // A node can pass before a taint that it is owed has been put back. Its admission waits for that.
        let is_being_admitted = record.state == State::Passed && !record.flags.owes_taint;
        if !self.policy.enforce || record.flags.is_gone || writes.is_busy || is_being_admitted {
            return;
        }
        if writes.not_before > self.now.uptime {
            return self.wake(uid, writes.not_before);
        }
        if record.is_in_service() && node.held_taint.is_some() {
            return self.taint(uid, TaintChange::Unhold);
        }
        if record.flags.owes_taint {
            return self.taint(uid, TaintChange::Retaint);
        }
        let is_kept = match record.state {
            State::KeptBack | State::Held | State::Quarantined => true,
            State::Failed | State::Rejected | State::Terminating => record.refusal.is_some(),
            _ => false,
        };
        let (lacks_held, is_asking) = (node.held_taint.is_none(), *work == Work::Asking);
        let kept_for = record
            .kept_since
            .filter(|_| record.state == State::KeptBack)
            .map(|at| self.now.since(at));
        let early = kept_for.map_or(Duration::ZERO, |time| {
            self.policy.held_after.saturating_sub(time)
        });
        if lacks_held && !is_kept {
            self.free_held(uid);
        } else if lacks_held && !early.is_zero() {
            self.wake(uid, self.now.uptime + early);
        } else if lacks_held && !is_asking {
            if self.held.nodes.len() < self.policy.max_held || self.held.nodes.contains(uid) {
                self.held.waiting.remove(uid);
                self.held.nodes.insert(uid.clone());
                return self.taint(uid, TaintChange::Hold);
            }
            self.held.waiting.insert(uid.clone());
        }
        if let Some(our_condition) = self.our_condition(uid).filter(|our_condition| {
            self.entries[uid].node.our_condition.as_ref() != Some(our_condition)
        }) {
            let entry = self.entry(uid);
            entry.writes.is_busy = true;
            let node = Box::new(entry.node.clone());
            self.out.effects.push(Effect::Show(node, our_condition));
        }
    }

    fn our_condition(&mut self, uid: &Uid) -> Option<OurCondition> {
        let Entry {
            record,
            node,
            writes,
            ..
        } = &self.entries[uid];
        if !matches!(record.state, State::Waiting | State::Testing) {
            return record.our_condition();
        } else if writes.may_be_untainted {
            let message =
                "its GPUs are being tested again, as its last pass was not acted on".into();
            return Some(OurCondition {
                is_healthy: None,
                reason: "Testing".into(),
                message,
            });
        }
        // Between two attempts, why it was kept back stays on show. An earlier pass does not.
        let left = match &node.our_condition {
            _ if record.attempts > 0
                || record.termination_reason == Some(TerminationReason::Failed) =>
            {
                return None;
            }
            _ if record.cause == Some(Cause::Retainted) => {
                return Some(OurCondition {
                    is_healthy: None,
                    reason: "Recalled".into(),
                    message: record.reason.clone(),
                });
            }
            None if record.state == State::Waiting => return None,
            None => SHOW_TESTING_AFTER.saturating_sub(self.now.since(record.since)),
            Some(_) => Duration::ZERO,
        };
        if !left.is_zero() {
            self.wake(uid, self.now.uptime + left);
        }
        let message = "its GPUs are being tested".into();
        left.is_zero().then(|| OurCondition {
            is_healthy: None,
            reason: "Testing".into(),
            message,
        })
    }

    pub(super) fn taint(&mut self, uid: &Uid, change: TaintChange) {
        let entry = self.entry(uid);
        entry.writes.is_busy = true;
        entry.writes.may_be_untainted |= matches!(change, TaintChange::Admit(_));
        let node = Box::new(entry.node.clone());
        self.out.effects.push(Effect::Taint(node, change));
    }

    pub(super) fn free_held(&mut self, uid: &Uid) {
        self.held.waiting.remove(uid);
        if self.held.nodes.remove(uid) {
            self.touched.extend(std::mem::take(&mut self.held.waiting));
        }
    }

    pub(super) fn node_written(&mut self, uid: &Uid, result: Result<Option<Box<Node>>, String>) {
        self.hindered(Task::WriteNodes, result.as_ref().err().map(String::as_str));
        let now = self.now.uptime;
        let Some(Entry {
            writes,
            record,
            work,
            ..
        }) = self.entries.get_mut(uid)
        else {
            return;
        };
        let has_left = record.flags.is_gone;
        writes.is_busy = false;
        // A write that changed nothing must not be repeated at once either.
        writes.failures = if matches!(result, Ok(Some(_))) {
            0
        } else {
            writes.failures + 1
        };
        if writes.failures > 0 {
            writes.not_before = now
                + back_off(Duration::from_secs(1), writes.failures).min(Duration::from_secs(15));
        }
        if record.state == State::Passed && !self.due.contains_key(uid) {
            *work = if writes.failures > 0 {
                Work::Rest(writes.not_before)
            } else {
                NOW
            };
        }
        self.touched.insert(uid.clone());
        if let Ok(Some(node)) = result
            && !has_left
        {
            writes.written = Some(now);
            writes.may_be_untainted &= !node.is_gated();
            self.seen(*node);
        }
    }
}
