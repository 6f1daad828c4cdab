//! Sends the writes that the [`super::reconciler`] or an admission calls for, and takes their results.

use super::hindrances::Task;
use super::reconciler::Write;
use super::{Effect, Entry, Gate, NOW, Node, NodeState, Uid, Work};

impl Gate {
    pub(super) fn reconcile(&mut self, uid: &Uid) {
        let Entry {
            record, node, work, ..
        } = &self.entries[uid];
        let is_asking = *work == Work::Asking;
        let next = self
            .reconciler
            .next(record, node, is_asking, &self.policy, self.now);
        self.touched.extend(self.reconciler.take_unblocked());
        if let Some(at) = next.wake {
            self.wake(uid, at);
        }
        if let Some(write) = next.write {
            self.write_node(uid, write);
        }
    }

    pub(super) fn write_node(&mut self, uid: &Uid, write: Write) {
        self.reconciler.write_began(uid, &write);
        let node = Box::new(self.entries[uid].node.clone());
        self.out.effects.push(match write {
            Write::Taints(change) => Effect::Taint(node, change),
            Write::Condition(condition) => Effect::Show(node, condition),
            Write::Operator(change) => Effect::Operator(node, change),
        });
    }

    pub(super) fn free_held(&mut self, uid: &Uid) {
        self.reconciler.free_held(uid);
        self.touched.extend(self.reconciler.take_unblocked());
    }

    pub(super) fn node_written(&mut self, uid: &Uid, result: Result<Option<Box<Node>>, String>) {
        self.hindered(Task::WriteNodes, result.as_ref().err().map(String::as_str));
        let now = self.now.uptime;
        let Some(entry) = self.entries.get_mut(uid) else {
            return;
        };
        let (node, retry) = match result {
            Ok(Some(node)) => {
                let node = (!entry.record.is_gone()).then_some(*node);
                self.reconciler.write_succeeded(uid, node.as_ref(), now);
                (node, NOW)
            }
            // A write that found no Node must not be repeated at once either.
            Ok(None) | Err(_) => (None, Work::Rest(self.reconciler.write_failed(uid, now))),
        };
        if entry.record.state == NodeState::Passed && !self.due.contains_key(uid) {
            entry.work = retry;
        }
        self.touched.insert(uid.clone());
        if let Some(node) = node {
            self.seen(node);
        }
    }
}
