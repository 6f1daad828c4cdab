//! A rejected node's last steps: the report, the hold, the call, and making sure that it has gone.

use std::time::Duration;

use wattchdog_text::duration::show;

use super::policy::back_off;
use super::{
    Effect, Entry, Gate, Kind, Node, NodeState, RequestId, TerminationReason, Transition, Uid,
};
use crate::RefusalCode;
use crate::authority::Permit;
use crate::authority::actions::{ActionKind, ActionResult};
use crate::authority::gate::Terminate;

const CONFIRM_EVERY: Duration = Duration::from_secs(10);
/// An instance that is still there this long after its termination needs a person.
const LINGERING: Duration = Duration::from_secs(900);

/// What a command or a provider did with one node.
#[derive(Clone, Debug, PartialEq)]
pub enum ActionOutcome {
    Done,
    /// Accepted, and not finished yet.
    Begun,
    /// When it was asked whether the instance has gone, the provider knew of none with that id.
    NotFound,
    Failed(String),
    /// The provider wants fewer calls, so smaller ones would make it worse.
    Throttled(String),
}

impl Gate {
    /// If so, the node's permit goes to that, and it then asks again to be terminated. Once its termination has
    /// begun it owes neither, or the answer to the report would be taken for the answer to the termination.
    pub(super) fn owes_report_or_hold(&self, uid: &Uid) -> bool {
        let record = &self.entries[uid].record;
        let is_configured = self.policy.can_report || self.policy.hold_for_replacement.is_some();
        is_configured
            && matches!(record.state, NodeState::Rejected(reason) if reason != TerminationReason::Overdue)
            && !record.flags.is_reported
    }

    /// A node whose last call failed goes alone, so that one bad id cannot sink the rest again.
    pub(super) fn call_provider(
        &mut self,
        mut permits: Vec<Permit<Terminate>>,
        effect: impl Fn(RequestId, Vec<Permit<Terminate>>) -> Effect,
    ) {
        let uid = |permit: &Permit<Terminate>| permit.on().target.uid.clone();
        let alone = permits.extract_if(.., |permit| self.entries[&uid(permit)].shared_failures > 0);
        let mut calls = Vec::from_iter(alone.map(|permit| vec![permit]));
        while !permits.is_empty() {
            calls.push(
                permits
                    .drain(..permits.len().min(self.policy.batch_size))
                    .collect(),
            );
        }
        for permits in calls {
            let request_id = self.begin_request(&Vec::from_iter(permits.iter().map(uid)));
            self.out.effects.push(effect(request_id, permits));
        }
    }

    pub(super) fn reported_to_provider(&mut self, uid: &Uid, failure: Option<&str>) {
        self.finish_action(uid, ActionKind::Terminate, ActionResult::Reported);
        self.enter(uid, Transition::Reported).flags.is_reported = true;
        match failure {
            Some(why) => {
                _ = self.emit(
                    uid,
                    Kind::Reported,
                    format!("the provider was not told, which blocks nothing: {why}"),
                )
            }
            None if self.policy.can_report => {
                _ = self.emit(
                    uid,
                    Kind::Reported,
                    "the provider has been told of the fault".into(),
                )
            }
            None => {}
        }
        if let Some(hold) = self.policy.hold_for_replacement {
            self.enter(uid, Transition::AwaitsReplacement);
            self.emit(
                uid,
                Kind::Quarantined,
                format!(
                    "it runs on until a replacement has come, for at most {}",
                    show(hold)
                ),
            );
        }
    }

    pub(super) fn serve_quarantine(&mut self, uid: &Uid) {
        let served = self.now.since(self.entries[uid].record.since);
        match self
            .policy
            .hold_for_replacement
            .and_then(|hold| hold.checked_sub(served))
            .filter(|left| !left.is_zero())
        {
            Some(left) => {
                self.quarantined.insert(uid.clone());
                self.rest(uid, left);
            }
            None => _ = self.enter(uid, Transition::WaitEnded),
        }
    }

    /// Each newcomer stands in for the node of its type that has waited longest.
    pub(super) fn welcome(&mut self, newcomer: &Node) {
        let alike = self
            .quarantined
            .iter()
            .filter(|uid| self.entries[*uid].node.instance_type == newcomer.instance_type);
        let longest = alike
            .max_by_key(|uid| self.now.since(self.entries[*uid].record.since))
            .cloned();
        if let Some(uid) = longest.filter(|_| newcomer.is_gated()) {
            self.enter(&uid, Transition::WaitEnded);
            self.emit(
                &uid,
                Kind::Quarantined,
                format!("{} has come to replace it", newcomer.target.name),
            );
        }
    }

    /// The provider has answered a call to terminate the node, or to say whether it has gone.
    pub(super) fn termination_answered(&mut self, uid: &Uid, outcome: ActionOutcome) {
        let record = &self.entries[uid].record;
        let flags = record.flags;
        let is_shutting_down = record.state.is_shutting_down();
        let waited = self.now.since(record.since);
        if outcome == ActionOutcome::Begun && !flags.is_known_to_provider {
            self.edit(uid).flags.is_known_to_provider = true;
        }
        match outcome {
            ActionOutcome::NotFound if !flags.is_known_to_provider => {
                self.finish_action(uid, ActionKind::Terminate, ActionResult::Failed);
                let warning = "not terminated: the provider has never known its instance, which may be running in another account";
                let record = self.enter(uid, Transition::Unconfirmed);

                record.refusal = Some(RefusalCode::TerminateFailed.with_text(warning));
                self.emit(uid, Kind::TerminateFailed, warning.into());
            }
            ActionOutcome::Done | ActionOutcome::NotFound => {
                self.finish_action(uid, ActionKind::Terminate, ActionResult::Succeeded);
                self.enter(uid, Transition::InstanceGone);
                self.free_held(uid);
                self.emit(uid, Kind::Terminated, "terminated".into());
            }
            _ if is_shutting_down && waited >= LINGERING => {
                self.finish_action(uid, ActionKind::Terminate, ActionResult::Failed);

                self.enter(uid, Transition::Unconfirmed);
                let warning = format!(
                    "its instance is still there {} after its termination",
                    show(LINGERING)
                );
                self.emit(uid, Kind::Lingers, warning);
            }
            _ if is_shutting_down => self.rest(uid, CONFIRM_EVERY),
            ActionOutcome::Begun => {
                self.edit(uid).apply(Transition::ShutdownBegan);
                self.rest(uid, Duration::ZERO);
            }
            ActionOutcome::Failed(why) => {
                self.finish_action(uid, ActionKind::Terminate, ActionResult::Failed);

                self.entry(uid).shared_failures += 1;
                self.retry_termination(uid, &why);
            }
            ActionOutcome::Throttled(why) => self.retry_termination(uid, &why),
        }
    }

    /// The node stays `Terminating`, since the call may have done its work and its card may come back.
    fn retry_termination(&mut self, uid: &Uid, why: &str) {
        let entry = self.entry(uid);
        entry.failed_calls += 1;
        let pause = back_off(Duration::from_secs(2), entry.failed_calls);
        self.edit(uid).refusal =
            Some(RefusalCode::TerminateFailed.with_text(format!("not terminated: {why}")));
        let message = format!("not terminated, and trying again in {}: {why}", show(pause));
        self.emit(uid, Kind::TerminateFailed, message);
        self.rest(uid, pause);
    }

    pub(super) fn confirm(&mut self, mut uids: Vec<Uid>) {
        uids.sort();
        uids.dedup();
        uids.retain(|uid| {
            matches!(
                self.entries[uid].record.state,
                NodeState::Terminating { .. }
            )
        });
        if !uids.is_empty() {
            let request_id = self.begin_request(&uids);
            self.out
                .effects
                .push(Effect::Confirm(request_id, self.targets(&uids)));
        }
    }

    /// A command can only say that it has done its work. A kubelet that still reports says otherwise.
    pub(super) fn look_for_lingering(&mut self, uid: &Uid) {
        let Entry { record, node, .. } = &self.entries[uid];
        let left = LINGERING.saturating_sub(self.now.since(record.since));
        if left.is_zero() && node.is_ready && record.refusal.is_none() {
            let warning = format!(
                "it is still Ready {} after its termination",
                show(LINGERING)
            );
            self.edit(uid).refusal = Some(RefusalCode::Lingers.with_text(&warning));
            self.emit(uid, Kind::Lingers, warning);
        }
        self.rest(uid, if left.is_zero() { Duration::MAX } else { left });
    }
}
