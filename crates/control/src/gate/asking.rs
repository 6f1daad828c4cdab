//! Puts what is due to the authority, and follows its answers.

use std::collections::BTreeSet;
use std::time::Duration;

use wattchdog_health::ledger;

use super::policy::back_off;
use super::reconciler::Write;
use super::{
    ActionOutcome, DrainStage, Effect, Entry, Gate, Inspection, Kind, NodeState, RequestId,
    TaintChange, TerminationReason, Transition, Uid, Work,
};
use crate::authority::actions::{ActionKind, ActionResult, Obstacle};
use crate::authority::gate::{Act, Answers, Budget, Granted, Refusal, Request};
use crate::{Moment, RefusalCode, ShownRefusal};

/// Refused nodes ask again together, on multiples of this, so that they share a call when they may go.
const ASK_EVERY: Duration = Duration::from_secs(5);
pub(super) const INSPECT_EVERY: Duration = Duration::from_secs(15);

impl Refusal {
    /// Its text is a clause that stays the same for as long as it holds.
    pub(super) fn shown(&self) -> ShownRefusal {
        match self {
            Self::Condemned(gpu) => {
                RefusalCode::Condemned.with_text(format!("the ledger condemns {gpu}"))
            }
            Self::Cleared => RefusalCode::Cleared.with_text("its card is not condemned"),
            Self::OrdersChanged => {
                RefusalCode::OrdersChanged.with_text("an operator has given an order")
            }
            Self::Blocked(obstacle) => obstacle.code().with_text(in_words(obstacle)),
        }
    }
}

fn in_words(obstacle: &Obstacle) -> String {
    match obstacle {
        Obstacle::Tripped => "the breaker has tripped".into(),
        Obstacle::NoProvider => "terminate_with is \"none\"".into(),
        Obstacle::StoodDown { until, by } => format!(
            "{by} disarmed it until {}",
            until.strftime("%Y-%m-%d %H:%M UTC")
        ),
        Obstacle::BudgetSpent { kind, .. } => {
            let kind = match kind {
                Budget::Returners => "known-bad returners",
                other => other.into_str(),
            };
            format!("this hour's budget for {kind} is spent")
        }
        Obstacle::Floor(_) | Obstacle::Uncounted => "too few nodes would be left".into(),
        Obstacle::Uninspected => "it has not been inspected".into(),
    }
}

impl Gate {
    pub(super) fn request_action(&mut self, uid: &Uid, inspected: Option<Moment>) {
        self.entry(uid).work = Work::Asking;
        self.due.insert(uid.clone(), inspected);
    }

    /// Gives the node's open action of this kind its result, if it has one.
    pub(super) fn finish_action(&mut self, uid: &Uid, kind: ActionKind, result: ActionResult) {
        self.out.changes.finished.push((uid.clone(), kind, result));
    }

    /// The node is about to leave its state, so the result of its drain, remedy or termination will never be known.
    pub(super) fn interrupt_action(&mut self, uid: &Uid) {
        let record = &self.entries[uid].record;
        if record.has_remedy_under_way() {
            // Its Job may not have started yet, and must not do so under new work.
            self.out
                .effects
                .push(Effect::StopTest(record.target.clone()));
        }
        let kind = match record.state {
            NodeState::Remedy(_) => ActionKind::Remedy,
            NodeState::Draining(_) => ActionKind::Evict,
            NodeState::Terminating { .. } => ActionKind::Terminate,
            _ => return,
        };
        self.finish_action(uid, kind, ActionResult::Interrupted);
    }

    /// Puts every action that is due, and whose node is not being written to, into this step's changes.
    pub(super) fn ask(&mut self) {
        self.ask_for_retaints();
        // A node's condition is written before it is acted on, and its batch waits with it, to share one call.
        let mut waiting_batches = BTreeSet::new();
        for uid in self
            .due
            .keys()
            .filter(|uid| self.reconciler.is_writing(uid))
        {
            let entry = &self.entries[uid];
            if entry.record.state != NodeState::Passed {
                waiting_batches.insert(entry.batch);
            }
        }
        let is_ready = |uid: &&Uid| match self.entries[*uid].record.state {
            NodeState::Passed => !self.reconciler.is_writing(uid),
            NodeState::Failed => true,
            _ => !waiting_batches.contains(&self.entries[*uid].batch),
        };
        let mut fleet_size = None;
        for uid in Vec::from_iter(self.due.keys().filter(is_ready).cloned()) {
            let inspected = self.due.remove(&uid).flatten();
            let Some((act, budget)) = self.action_due(&uid, &mut fleet_size) else {
                continue;
            };
            let record = &self.entries[&uid].record;
            let gpus = match act {
                Act::Admit => record.gpus.clone(),
                _ => record.faulty().cloned().collect(),
            };
            let target = record.target.clone();
            self.out.changes.requests.push(Request {
                target,
                act,
                gpus,
                inspected,
                budget,
            });
        }
    }

    /// What the node's state calls for, with its hourly budget. `fleet_size` is counted when it is first needed.
    fn action_due(
        &mut self,
        uid: &Uid,
        fleet_size: &mut Option<usize>,
    ) -> Option<(Act, Option<u32>)> {
        let entry = &self.entries[uid];
        match entry.record.state {
            NodeState::Passed => Some((Act::Admit, None)),
            NodeState::Remedy(kind) => Some((
                self.remedy_act(uid, kind),
                Some(self.policy.repair.remedy_budget),
            )),
            NodeState::Draining(_) => {
                Some((self.drain_act(uid), Some(self.policy.repair.drain_budget)))
            }
            NodeState::Failed => Some((Act::Condemn(self.date_condemnations(uid)), None)),
            NodeState::Rejected(reason) | NodeState::Terminating { reason, .. } => {
                let fleet_size = *fleet_size.get_or_insert_with(|| self.fleet_size());
                Some(self.termination(uid, reason, fleet_size))
            }
            state => {
                debug_assert!(false, "no action is due in the state {state:?}");
                None
            }
        }
    }

    fn fleet_size(&self) -> usize {
        let counts = |entry: &&Entry| {
            entry.record.is_live() && (entry.node.has_gpus || entry.node.is_gated())
        };
        self.entries.values().filter(counts).count()
    }

    fn termination(
        &mut self,
        uid: &Uid,
        termination_reason: TerminationReason,
        fleet_size: usize,
    ) -> (Act, Option<u32>) {
        let record = &self.entries[uid].record;
        let reason = record.reason.clone();
        let allowance = match termination_reason {
            TerminationReason::Returner => self.policy.returners,
            TerminationReason::Failed | TerminationReason::Overdue => self.policy.terminations,
        };
        let condemnations = if self.is_replaced_for_a_card(uid) {
            self.date_condemnations(uid)
        } else {
            Vec::new()
        };
        let act = Act::Terminate {
            termination_reason,
            reason,
            condemnations,
        };
        (
            act,
            self.policy.can_terminate.then(|| allowance.of(fleet_size)),
        )
    }

    /// The time is saved with the request, so that after a crash the breaker can still find the decision.
    fn date_condemnations(&mut self, uid: &Uid) -> Vec<ledger::Event> {
        let time = self.now.wall.max(self.entries[uid].decided_after);
        self.edit(uid).condemned_at = Some(time);
        self.condemnations(uid, time)
    }

    /// Such a card is condemned as its node goes, or it would come back and wait out the deadline again.
    fn is_replaced_for_a_card(&self, uid: &Uid) -> bool {
        let record = &self.entries[uid].record;
        record.state == NodeState::Rejected(TerminationReason::Overdue)
            && record.faulty().next().is_some()
    }

    fn emit_condemned(&mut self, uid: &Uid) {
        let names = Vec::from_iter(self.entries[uid].record.faulty().map(super::Gpu::name));
        self.emit(
            uid,
            Kind::Condemned,
            format!("the ledger now condemns {}", names.join(", ")),
        );
    }

    pub(super) fn decided(&mut self, answers: Answers) {
        let (mut uninspected, mut remedies, mut reports, mut calls) =
            (vec![], vec![], vec![], vec![]);
        for (uid, answer) in answers {
            if let Some(retaint) = self.retaints.remove(&uid) {
                self.retaint_decided(&uid, retaint, answer.map(drop));
                continue;
            }
            match answer {
                Ok(Granted::Admit(permit)) => {
                    self.write_node(&uid, Write::Taints(TaintChange::Admit(permit)))
                }
                Ok(Granted::Retaint) => {}
                Ok(Granted::Condemned) => {
                    self.finish_action(&uid, ActionKind::Condemn, ActionResult::Succeeded);
                    self.controls.forget(&uid);
                    self.enter(&uid, Transition::CardCondemned)
                        .flags
                        .has_failed_card = false;
                    self.emit_condemned(&uid);
                }
                Ok(Granted::Remedy(permit)) => remedies.push(permit),
                Ok(Granted::Drain(permit)) => self.drain_granted(&uid, permit),
                Ok(Granted::Terminate(permit)) if self.owes_report_or_hold(&uid) => {
                    reports.push(permit)
                }
                Ok(Granted::Terminate(permit)) => {
                    if self.is_replaced_for_a_card(&uid) {
                        self.emit_condemned(&uid);
                    }
                    self.controls.forget(&uid);
                    self.enter(&uid, Transition::TerminationGranted);
                    self.emit(
                        &uid,
                        Kind::Terminating,
                        format!("terminating: {}", permit.on().reason),
                    );
                    calls.push(permit);
                }
                Err(Refusal::Blocked(Obstacle::Uninspected)) => uninspected.push(uid),
                Err(refusal) => self.handle_refusal(&uid, &refusal),
            }
        }
        self.inspect(&uninspected);
        self.remedies_granted(remedies);
        let holds = self.policy.hold_for_replacement.is_some();
        self.call_provider(reports, |request_id, permits| {
            Effect::Report(request_id, permits, holds)
        });
        self.call_provider(calls, Effect::Terminate);
    }

    pub(super) fn refuse_for_breaker(&mut self, uid: &Uid) {
        self.handle_refusal(uid, &Refusal::Blocked(Obstacle::Tripped));
    }

    fn handle_refusal(&mut self, uid: &Uid, refusal: &Refusal) {
        let why = refusal.shown();
        let state = self.entries[uid].record.state;
        let was_to_condemn = state == NodeState::Failed || self.is_replaced_for_a_card(uid);
        if was_to_condemn && self.entries[uid].record.condemned_at.is_some() {
            self.edit(uid).condemned_at = None;
        }
        match refusal {
            Refusal::OrdersChanged => self.rest(uid, Duration::from_secs(1)),
            Refusal::Condemned(_) if self.entries[uid].record.is_by_hand() => {
                self.start_over(uid, &format!("it cannot be admitted by hand, as {why}"));
            }
            Refusal::Condemned(_) | Refusal::Cleared => self.start_over(uid, &why.text),
            // Only a reset moves it.
            Refusal::Blocked(Obstacle::Tripped) if state == NodeState::Failed => {
                self.defer(uid, why, Duration::MAX)
            }
            Refusal::Blocked(obstacle) if matches!(state, NodeState::Draining(_)) => {
                self.defer(uid, why, self.pause_after_refused_drain(obstacle))
            }
            _ => self.defer(uid, why, ASK_EVERY),
        }
    }

    /// Says once why the next step is not taken, and tries again on the next multiple of `every`.
    pub(super) fn defer(&mut self, uid: &Uid, why: ShownRefusal, every: Duration) {
        let record = &self.entries[uid].record;
        let (step, may_mend) = match record.state {
            NodeState::Failed => ("condemned", false),
            NodeState::Remedy(_) => ("remedied", true),
            NodeState::Draining(_) => ("drained", false),
            _ => (
                "terminated",
                record.state.termination_reason() == Some(TerminationReason::Overdue),
            ),
        };
        let refusal = why.code.with_text(format!("not {step}: {why}"));
        let attempts = record.attempts;
        if may_mend {
            // Its tests go on meanwhile, and it may yet pass.
            self.enter(uid, Transition::ActionRefused);
            self.rest(uid, back_off(self.policy.retry, attempts));
        } else if every == Duration::MAX {
            self.rest(uid, every);
        } else {
            let past = Duration::from_nanos_u128(self.now.uptime.as_nanos() % every.as_nanos());
            self.rest(uid, every - past);
        }
        self.show_refusal(uid, refusal);
    }

    pub(super) fn show_refusal(&mut self, uid: &Uid, refusal: ShownRefusal) {
        let shown = self.entries[uid].record.refusal.as_ref();
        if shown == Some(&refusal) {
            return;
        }
        // One that was stored without its code only gains it.
        let is_new = shown.is_none_or(|shown| shown.text != refusal.text);
        self.edit(uid).refusal = Some(refusal.clone());
        if is_new {
            let event = self.emit(uid, Kind::Refused, refusal.text);
            event.cause = Some(refusal.code.into_str().into());
        }
    }

    pub(super) fn inspect(&mut self, uids: &[Uid]) {
        if !uids.is_empty() {
            let request_id = self.begin_request(uids);
            self.out
                .effects
                .push(Effect::Inspect(request_id, self.targets(uids)));
        }
    }

    /// Returns whether a drain or a reset has taken the inspection, so that nothing else follows from it.
    fn repair_inspected(&mut self, uid: &Uid, at: Moment, inspection: &Inspection) -> bool {
        let record = &self.entries[uid].record;
        let state = record.state;
        if matches!(state, NodeState::Draining(_)) {
            self.drain_inspected(uid, at, inspection);
            return true;
        }
        let has_work =
            inspection.mismatch(&record.target).is_none() && inspection.work().next().is_some();
        if !has_work {
            return self.waits_for_operands(uid, inspection);
        }
        if record.repair.drain == DrainStage::Done {
            self.edit(uid).repair.drain = DrainStage::NotBegun;
        }
        let is_for_a_fault = match state {
            // A wrong setting is no reason to evict anything.
            NodeState::Rejected(TerminationReason::Overdue) => {
                self.entries[uid].record.repair.next.is_some()
            }
            NodeState::Remedy(_) | NodeState::Rejected(_) => true,
            _ => false,
        };
        let is_drained = self.policy.repair.drain && is_for_a_fault;
        if is_drained {
            self.interrupt_action(uid);
            self.enter(uid, Transition::NeedsDrain);
        }
        is_drained
    }

    pub(super) fn inspected(
        &mut self,
        request_id: RequestId,
        at: Moment,
        found: Vec<(Uid, Result<Inspection, String>)>,
    ) {
        for (uid, inspection) in found {
            if !self.awaits(&uid, request_id) {
                continue;
            }
            if let Ok(inspection) = &inspection
                && self.repair_inspected(&uid, at, inspection)
            {
                continue;
            }
            let objection = match inspection {
                Ok(Inspection {
                    node: Some(node), ..
                }) if self.entries[&uid].record.has_rebooted(&node) => {
                    Some("it has booted since its test".into())
                }
                Ok(inspection) => inspection.objection(&self.entries[&uid].record.target),
                Err(why) => Some(format!("it cannot be inspected ({why})")),
            };
            let entry = self.entry(&uid);
            match (objection, &mut entry.test_run) {
                (None, Some(test_run)) => (test_run.is_idle, entry.work) = (true, Work::Queued),
                (Some(why), Some(_)) => self.keep_busy_node_back(&uid, &why),
                (objection, None) => match objection.or_else(|| self.duplicate_provider_id(&uid)) {
                    Some(why) => {
                        self.defer(&uid, RefusalCode::Unsafe.with_text(why), INSPECT_EVERY)
                    }
                    None => self.request_action(&uid, Some(at)),
                },
            }
        }
    }

    /// The provider knows an instance by its id, and would end it under whatever name it is serving.
    fn duplicate_provider_id(&self, uid: &Uid) -> Option<String> {
        let target = &self.entries[uid].record.target;
        let mut others = self
            .entries
            .values()
            .map(|entry| &entry.record)
            .filter(|other| other.is_live());
        let other = others.find(|other| {
            other.target.provider_id == target.provider_id && other.target.uid != *uid
        })?;
        (!target.provider_id.is_empty())
            .then(|| format!("{} has the same provider id", other.target.name))
    }

    pub(super) fn acted(&mut self, request_id: RequestId, outcomes: Vec<(Uid, ActionOutcome)>) {
        for (uid, outcome) in outcomes {
            if !self.awaits(&uid, request_id) {
                continue;
            }
            let failure = match &outcome {
                ActionOutcome::Done | ActionOutcome::Begun => None,
                ActionOutcome::NotFound => Some("the provider has no such instance"),
                ActionOutcome::Failed(why) | ActionOutcome::Throttled(why) => Some(why.as_str()),
            };
            match self.entries[&uid].record.state {
                NodeState::Terminating { .. } => self.termination_answered(&uid, outcome),
                _ => self.reported_to_provider(&uid, failure),
            }
        }
    }
}
