//! Keeps each node's taints and condition in step with its state, one write at a time.

use std::collections::BTreeSet;
use std::time::Duration;

use super::dossier::RECALLED;
use super::hindrances::Task;
use super::policy::back_off;
use super::{Effect, Entry, Gate, Grounds, NOW, Node, Notice, State, Taints, Uid, Work};

/// A test that is over sooner is not worth a write of its own.
const SHOW_TESTING_AFTER: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Marks {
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
pub(super) struct Held {
    nodes: BTreeSet<Uid>,
    waiting: BTreeSet<Uid>,
}

impl Held {
    pub fn note(&mut self, node: &Node, state: State) {
        if node.held_taint.is_some() && state != State::Terminated {
            self.nodes.insert(node.target.uid.clone());
        }
    }
}

impl Gate {
    pub(super) fn mark(&mut self, uid: &Uid) {
        let Entry {
            dossier,
            node,
            marks,
            work,
            ..
        } = &self.entries[uid];
        // A node can pass before a taint that it is owed has been put back. Its admission waits for that.
        let is_being_admitted = dossier.state == State::Passed && !dossier.flags.owes_taint;
        if !self.policy.enforce || dossier.flags.is_gone || marks.is_busy || is_being_admitted {
            return;
        }
        if marks.not_before > self.now.uptime {
            return self.wake(uid, marks.not_before);
        }
        if dossier.is_in_service() && node.held_taint.is_some() {
            return self.taint(uid, Taints::Unhold);
        }
        if dossier.flags.owes_taint {
            return self.taint(uid, Taints::Recall);
        }
        let is_kept = match dossier.state {
            State::KeptBack | State::Held | State::Quarantined => true,
            State::Failed | State::Rejected | State::Terminating => dossier.refusal.is_some(),
            _ => false,
        };
        let (lacks_held, is_asking) = (node.held_taint.is_none(), *work == Work::Asking);
        let kept_for = dossier
            .kept_since
            .filter(|_| dossier.state == State::KeptBack)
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
                return self.taint(uid, Taints::Hold);
            }
            self.held.waiting.insert(uid.clone());
        }
        if let Some(notice) = self
            .notice(uid)
            .filter(|notice| self.entries[uid].node.notice.as_ref() != Some(notice))
        {
            let entry = self.entry(uid);
            entry.marks.is_busy = true;
            let node = Box::new(entry.node.clone());
            self.out.effects.push(Effect::Show(node, notice));
        }
    }

    fn notice(&mut self, uid: &Uid) -> Option<Notice> {
        let Entry {
            dossier,
            node,
            marks,
            ..
        } = &self.entries[uid];
        if !matches!(dossier.state, State::Waiting | State::Testing) {
            return dossier.notice();
        } else if marks.may_be_untainted {
            let message =
                "its GPUs are being tested again, as its last pass was not acted on".into();
            return Some(Notice {
                is_healthy: None,
                reason: "Testing".into(),
                message,
            });
        }
        // Between two attempts, why it was kept back stays on show. An earlier pass does not.
        let left = match &node.notice {
            _ if dossier.attempts > 0 || dossier.grounds == Some(Grounds::Failed) => return None,
            _ if dossier.cause == RECALLED => {
                return Some(Notice {
                    is_healthy: None,
                    reason: "Recalled".into(),
                    message: dossier.reason.clone(),
                });
            }
            None if dossier.state == State::Waiting => return None,
            None => SHOW_TESTING_AFTER.saturating_sub(self.now.since(dossier.since)),
            Some(_) => Duration::ZERO,
        };
        if !left.is_zero() {
            self.wake(uid, self.now.uptime + left);
        }
        let message = "its GPUs are being tested".into();
        left.is_zero().then(|| Notice {
            is_healthy: None,
            reason: "Testing".into(),
            message,
        })
    }

    pub(super) fn taint(&mut self, uid: &Uid, change: Taints) {
        let entry = self.entry(uid);
        entry.marks.is_busy = true;
        entry.marks.may_be_untainted |= matches!(change, Taints::Admit(_));
        let node = Box::new(entry.node.clone());
        self.out.effects.push(Effect::Taint(node, change));
    }

    pub(super) fn free_held(&mut self, uid: &Uid) {
        self.held.waiting.remove(uid);
        if self.held.nodes.remove(uid) {
            self.touched.extend(std::mem::take(&mut self.held.waiting));
        }
    }

    pub(super) fn marked(&mut self, uid: &Uid, result: Result<Option<Box<Node>>, String>) {
        self.hindered(Task::WriteNodes, result.as_ref().err().map(String::as_str));
        let now = self.now.uptime;
        let Some(Entry {
            marks,
            dossier,
            work,
            ..
        }) = self.entries.get_mut(uid)
        else {
            return;
        };
        let has_left = dossier.flags.is_gone;
        marks.is_busy = false;
        // A write that changed nothing must not be repeated at once either.
        marks.failures = if matches!(result, Ok(Some(_))) {
            0
        } else {
            marks.failures + 1
        };
        if marks.failures > 0 {
            marks.not_before =
                now + back_off(Duration::from_secs(1), marks.failures).min(Duration::from_secs(15));
        }
        if dossier.state == State::Passed && !self.due.contains_key(uid) {
            *work = if marks.failures > 0 {
                Work::Rest(marks.not_before)
            } else {
                NOW
            };
        }
        self.touched.insert(uid.clone());
        if let Ok(Some(node)) = result
            && !has_left
        {
            marks.written = Some(now);
            marks.may_be_untainted &= !node.is_gated();
            self.seen(*node);
        }
    }
}
