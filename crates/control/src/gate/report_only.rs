//! A gate without `enforce`. It runs the cheap tests on every GPU node, and says what it would do.

use std::time::Duration;

use wattchdog_health::ladder::{Next, RemedyKind};

use super::intents::{CardFailure, Intent, Setback};
use super::routine::CHECK_EVERY;
use super::{Cause, Gate, Kind, NodeState, Transition, Uid};
use crate::RefusalCode;

impl Gate {
    pub(super) fn report_intent(&mut self, uid: &Uid, intent: Intent) {
        match intent {
            Intent::Admit { reason } => self.would(
                uid,
                Transition::WouldAdmit,
                Cause::Passed,
                reason,
                CHECK_EVERY,
            ),
            Intent::KeepBack(Setback { trouble, pause, .. }) => {
                let reason = trouble.reason + &self.repair_in_words(uid);
                self.would(uid, Transition::WouldKeepBack, trouble.cause, reason, pause)
            }
            Intent::Reject { reason } => self.would(
                uid,
                Transition::WouldTerminate,
                Cause::CONDEMNED,
                reason,
                CHECK_EVERY,
            ),
            Intent::Condemn(CardFailure { cause, reason, .. }) => {
                self.would(uid, Transition::WouldTerminate, cause, reason, CHECK_EVERY)
            }
        }
    }

    /// A clause for what an enforcing gate would do next, or nothing.
    fn repair_in_words(&self, uid: &Uid) -> String {
        let Some(plan) = self
            .test_run(uid)
            .and_then(|test_run| test_run.repair.as_deref())
        else {
            return String::new();
        };
        let last = match plan.next {
            Next::Remedy(RemedyKind::Reset) if self.policy.repair.remedy.is_some() => {
                Some("reset its GPUs")
            }
            Next::Remedy(RemedyKind::Reboot) if self.policy.repair.remedy.is_some() => {
                Some("reboot it")
            }
            Next::GiveUp if self.policy.replace => Some("replace it"),
            Next::Remedy(_) | Next::GiveUp | Next::Stuck => None,
        };
        match (self.policy.repair.drain, last) {
            (true, Some(last)) => format!("; the gate would drain it, and then {last}"),
            (true, None) => "; the gate would drain it".into(),
            (false, Some(last)) => {
                format!("; the gate would wait for its pods to go, and then {last}")
            }
            (false, None) => String::new(),
        }
    }

    /// `pause` is the time until the node's next test.
    fn would(
        &mut self,
        uid: &Uid,
        transition: Transition,
        cause: Cause,
        reason: String,
        pause: Duration,
    ) {
        let record = self.enter(uid, transition);
        let state = record.state;
        let is_new = record.cause.replace(cause.clone()) != Some(cause);
        record.reason = reason.clone();
        if state != NodeState::WouldKeepBack {
            (record.attempts, record.kept_since) = (0, None);
        }
        if state == NodeState::WouldAdmit {
            record.clear_problem();
        }
        let (kind, would) = match state {
            NodeState::WouldAdmit => (Kind::WouldAdmit, "admit it"),
            NodeState::WouldKeepBack => (Kind::WouldKeepBack, "keep it back"),
            _ if self.policy.can_terminate => (Kind::WouldTerminate, "terminate it"),
            _ => (Kind::WouldTerminate, "reject it"),
        };
        if is_new {
            self.emit(uid, kind, format!("would {would}: {reason}"));
        }
        self.rest(uid, pause);
    }

    /// In place of following the taint: every GPU node is tested, and one with the taint gets a warning.
    pub(super) fn observe(&mut self, uid: &Uid) {
        let entry = self.entry(uid);
        let is_gated = entry.node.is_gated();
        let is_new = std::mem::replace(&mut entry.was_gated, is_gated) != is_gated;
        if entry.record.state == NodeState::Outside && (is_gated || entry.node.has_gpus) {
            self.enter(uid, Transition::Arrived);
        }
        let warning = is_gated.then(|| {
            RefusalCode::Stranded
                .with_text("it has the taint, and without `enforce` nobody will release it")
        });
        if self.entries[uid].record.refusal != warning {
            self.edit(uid).refusal = warning.clone();
        }
        if let Some(warning) = warning.filter(|_| is_new) {
            self.emit(uid, Kind::Stranded, warning.text);
        }
    }
}
