//! Carries out one reset or reboot, and confirms that it has happened.
//!
//! A reboot is confirmed by a new boot id. A reset is confirmed by the driver's tool, or by a flag that has gone.
//! An exit status confirms nothing, so an error in the kernel's log counts until one of those.

use std::time::Duration;

use wattchdog_health::ladder::{Fault, Progress, RemedyKind, Step};
use wattchdog_text::duration::show;

use super::policy::back_off;
use super::{
    Cause, Effect, Entry, Gate, Inspection, Kind, NOW, NodeRecord, NodeState, RemedyRunner,
    RequestId, Transition, Uid, Work,
};
use crate::authority::Permit;
use crate::authority::actions::{ActionKind, ActionResult};
use crate::authority::gate::{Act, Remedy};

/// A remedy whose end nobody saw is given this many times `retry`. By default, that outlasts a Job's permission to start.
const RETRIES_TO_SETTLE: u32 = 12;
/// After this the reset is tried beside the GPU Operator's pods, and a reboot follows if it fails.
const OPERANDS_LEAVE_WITHIN: Duration = Duration::from_mins(3);
const LOOK_EVERY: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub enum RemedyOutcome {
    /// The driver's tool says that it has reset the cards.
    Reset,
    /// It ended with status 0, which proves nothing.
    Ran,
    Failed(String),
    NotStarted(String),
}

/// Of a node in the state `Remedy`. After a restart it has none.
pub(super) enum Stage {
    Planned {
        fault: Fault,
        boot: String,
    },
    /// It has ended, or nobody saw its end. The gate waits for a new boot until this uptime.
    Awaited(Duration),
}

impl NodeRecord {
    pub(super) fn has_remedy_under_way(&self) -> bool {
        let step = self.repair.step.as_ref();
        step.is_some_and(|step| {
            self.state == NodeState::Remedy(step.kind) && step.progress != Progress::Confirmed
        }) && self.cause == Some(Cause::Remedied)
    }
}

impl Gate {
    /// Its agent's goes first, since that comes together with the log of the same boot.
    fn boot_of(&self, uid: &Uid) -> &str {
        self.agent_report_of(uid)
            .map_or(&self.entries[uid].node.boot, |agent_report| {
                &agent_report.boot
            })
    }

    fn settling_time(&self) -> Duration {
        self.policy.retry.saturating_mul(RETRIES_TO_SETTLE)
    }

    pub(super) fn may_be_remedied_any_moment(&self, uid: &Uid) -> bool {
        let entry = &self.entries[uid];
        let is_recent = self.now.since(entry.record.since) < self.settling_time();
        entry.record.has_remedy_under_way() && (is_recent || matches!(entry.work, Work::Busy(_)))
    }

    pub(super) fn plan_remedy(&mut self, uid: &Uid, fault: Fault) {
        let boot = self.boot_of(uid).to_owned();
        self.entry(uid).remedy = Some(Box::new(Stage::Planned { fault, boot }));
        self.edit(uid).repair.pauses_operator = false;
    }

    /// For a node in the state `Remedy` that has nothing under way.
    pub(super) fn pursue_remedy(&mut self, uid: &Uid) {
        match self.entries[uid].remedy.as_deref() {
            Some(Stage::Planned { boot, .. }) if boot != self.boot_of(uid) => {
                self.interrupt_action(uid);
                self.end_remedy(uid, "it has booted by itself");
            }
            Some(Stage::Planned { .. }) => self.request_action(uid, None),
            _ if !self.entries[uid].record.has_remedy_under_way() => {
                self.end_remedy(uid, "it has booted anew")
            }
            Some(&Stage::Awaited(until)) if until > self.now.uptime => {
                self.entry(uid).work = Work::Rest(until)
            }
            Some(Stage::Awaited(_)) => {
                let waited = show(Duration::from_secs(
                    self.now.since(self.entries[uid].record.since).as_secs(),
                ));
                self.end_remedy(
                    uid,
                    &format!("after {waited}, nothing shows that its remedy has happened"),
                );
            }
            None => {
                let has_ended = self.entries[uid]
                    .record
                    .repair
                    .step
                    .as_ref()
                    .is_some_and(|step| step.progress != Progress::Begun);
                let time = if has_ended {
                    self.policy.repair.remedy_time
                } else {
                    self.settling_time()
                };
                self.await_boot(uid, time);
            }
        }
        // The timer for a new rest is set when the node is next looked at.
        self.touched.insert(uid.clone());
    }

    /// `time` counts from the grant.
    fn await_boot(&mut self, uid: &Uid, time: Duration) {
        let left = time.saturating_sub(self.now.since(self.entries[uid].record.since));
        self.entry(uid).remedy = Some(Box::new(Stage::Awaited(
            self.now.uptime.saturating_add(left),
        )));
        self.rest(uid, left);
    }

    pub(super) fn remedy_act(&self, uid: &Uid, kind: RemedyKind) -> Act {
        let boot = match self.entries[uid].remedy.as_deref() {
            Some(Stage::Planned { boot, .. }) => boot.clone(),
            _ => String::new(),
        };
        Act::Remedy { kind, boot }
    }

    /// Returns whether the node's reset waits for the GPU Operator's pods, which hold its cards.
    pub(super) fn waits_for_operands(&mut self, uid: &Uid, inspection: &Inspection) -> bool {
        let record = &self.entries[uid].record;
        let is_pausing =
            matches!(record.state, NodeState::Remedy(_)) && record.repair.pauses_operator;
        let are_there = inspection
            .pods
            .iter()
            .any(|pod| pod.is_operand && !pod.is_finished)
            || inspection
                .node
                .as_ref()
                .is_some_and(|node| node.has_running_operands);
        let waits = is_pausing && are_there && self.now.since(record.since) < OPERANDS_LEAVE_WITHIN;
        if waits {
            self.rest(uid, LOOK_EVERY);
        }
        waits
    }

    pub(super) fn remedies_granted(&mut self, permits: Vec<Permit<Remedy>>) {
        let is_job = self.policy.repair.remedy == Some(RemedyRunner::Job);
        let mut calls = Vec::<Vec<Permit<Remedy>>>::new();
        for permit in permits {
            let (uid, kind) = (permit.on().target.uid.clone(), permit.on().kind);
            let entry = &self.entries[&uid];
            let must_pause = is_job && kind == RemedyKind::Reset && entry.node.has_running_operands;
            if must_pause && !entry.record.repair.pauses_operator {
                // This permit goes to the labels. The reset gets another, on a fresh inspection.
                self.edit(&uid).repair.pauses_operator = true;
                self.rest(&uid, LOOK_EVERY);
                continue;
            }
            self.begin_step(&uid, kind);
            // A command takes all the nodes that need the same.
            match calls
                .iter_mut()
                .find(|call| !is_job && call[0].on().kind == kind)
            {
                Some(call) => call.push(permit),
                None => calls.push(vec![permit]),
            }
        }
        for permits in calls {
            let uids = Vec::from_iter(permits.iter().map(|permit| permit.on().target.uid.clone()));
            let request_id = self.begin_request(&uids);
            self.out.effects.push(Effect::Remedy(request_id, permits));
        }
    }

    fn begin_step(&mut self, uid: &Uid, kind: RemedyKind) {
        let Some(Stage::Planned { fault, boot }) =
            self.entry(uid).remedy.take().map(|stage| *stage)
        else {
            return;
        };
        self.emit(
            uid,
            Kind::Remedy,
            format!("running the remedy, for a {kind}"),
        );
        let now = self.now;
        let record = self.edit(uid);
        let step = Step::begin(kind, fault, boot, record.repair.step.as_deref(), now.wall);
        record.repair.step = Some(Box::new(step));
        record.cause = Some(Cause::Remedied);
        record.since = now;
    }

    pub(super) fn remedied(&mut self, request_id: RequestId, outcomes: Vec<(Uid, RemedyOutcome)>) {
        for (uid, outcome) in outcomes {
            if self.awaits(&uid, request_id) {
                self.remedy_ended(&uid, outcome);
            }
        }
    }

    fn remedy_ended(&mut self, uid: &Uid, outcome: RemedyOutcome) {
        let has_run = matches!(outcome, RemedyOutcome::Reset | RemedyOutcome::Ran);
        let result = if has_run {
            ActionResult::Succeeded
        } else {
            ActionResult::Failed
        };
        self.finish_action(uid, ActionKind::Remedy, result);
        let Some(step) = self
            .edit(uid)
            .repair
            .step
            .as_mut()
            .filter(|step| step.progress == Progress::Begun)
        else {
            return self.rest(uid, Duration::ZERO);
        };
        step.progress = match outcome {
            RemedyOutcome::NotStarted(_) => Progress::NotStarted,
            // If no new boot comes, the order was lost, and is given again.
            RemedyOutcome::Failed(_) if step.kind == RemedyKind::Reboot => Progress::NotStarted,
            _ => Progress::Unconfirmed,
        };
        let Step { kind, tries, .. } = **step;
        let (has_flag, has_boot_id) = (step.fault.has_flag, !step.boot.is_empty());
        match (kind, outcome) {
            (_, RemedyOutcome::NotStarted(why)) => {
                self.end_remedy(uid, &format!("its {kind} could not be started ({why})"));
                self.rest(uid, back_off(self.policy.retry, tries));
            }
            // A reboot cuts off the connection that asked for it, so a failure proves nothing either.
            (RemedyKind::Reboot, outcome) if has_boot_id => {
                if let RemedyOutcome::Failed(why) = outcome {
                    self.edit(uid).reason += &format!("; {why}");
                }
                self.await_boot(uid, self.policy.repair.remedy_time);
            }
            (_, RemedyOutcome::Failed(why)) => {
                self.end_remedy(uid, &format!("the remedy failed ({why})"))
            }
            (RemedyKind::Reset, RemedyOutcome::Reset) => {
                self.clear_logged_errors(uid);
                self.confirm_step(uid, "the driver's tool has reset its GPUs");
                self.end_remedy(uid, "its GPUs have been reset");
            }
            // Unless the reset has happened, the flag fails the next test by itself.
            (RemedyKind::Reset, RemedyOutcome::Ran) if has_flag => {
                self.clear_logged_errors(uid);
                self.end_remedy(uid, "the remedy has run");
            }
            (_, RemedyOutcome::Reset | RemedyOutcome::Ran) => {
                self.end_remedy(
                    uid,
                    &format!("the remedy has run, and nothing shows a {kind}"),
                );
            }
        }
    }

    fn clear_logged_errors(&mut self, uid: &Uid) {
        if self.agent_report_of(uid).is_some() {
            return self.waive_what_a_reset_mends(uid);
        }
        let boot = self.entries[uid].node.boot.clone();
        let record = self.edit(uid);
        let (cleared_boot, cleared) = &mut record.cursor.cleared;
        if *cleared_boot != boot {
            *cleared_boot = boot;
            cleared.clear();
        }
        cleared.extend(
            record
                .repair
                .step
                .iter()
                .flat_map(|step| step.fault.logged.iter().cloned()),
        );
    }

    /// A boot confirms a remedy whenever it comes.
    pub(super) fn follow_boot(&mut self, uid: &Uid) {
        let Entry { record, node, .. } = &self.entries[uid];
        let step = record.repair.step.as_ref();
        if !step.is_some_and(|step| step.is_confirmed_by(self.boot_of(uid))) {
            return;
        }
        // The step may have the agent's id, which the kubelet's can lag behind. So the kubelet's must have changed too.
        if self.agent_report_of(uid).is_none() && node.boot == record.boot {
            return;
        }
        if let Some(step) = &mut self.edit(uid).repair.step {
            step.kind = RemedyKind::Reboot;
        }
        self.confirm_step(uid, "it has a new boot id");
        let entry = self.entry(uid);
        if matches!(entry.record.state, NodeState::Remedy(_)) && matches!(entry.work, Work::Rest(_))
        {
            entry.work = NOW;
        }
    }

    /// The node has passed, so the flag that called for its reset has gone.
    pub(super) fn confirm_by_flag(&mut self, uid: &Uid) {
        let step = self.entries[uid].record.repair.step.as_ref();
        if step.is_some_and(|step| {
            step.kind == RemedyKind::Reset
                && step.fault.has_flag
                && step.progress != Progress::Confirmed
        }) {
            self.confirm_step(uid, "the flag has gone");
        }
    }

    /// Only such a step goes into the ledger, and counts against a card if it does not help.
    fn confirm_step(&mut self, uid: &Uid, how: &str) {
        let (place, by, now) = (self.place(uid), self.policy.name.clone(), self.now.wall);
        let record = self.edit(uid);
        let Some(step) = &mut record.repair.step else {
            return;
        };
        step.progress = Progress::Confirmed;
        let kind = step.kind;
        let cards = Vec::from_iter(record.gpus.iter().filter_map(|gpu| gpu.uuid.clone()));
        let events = step.events(&cards, &place, &by, now);
        self.out.changes.ledger.events.extend(events);
        self.note_remedy(uid, kind);
        self.emit(
            uid,
            Kind::Remedied,
            format!("the {kind} is confirmed: {how}"),
        );
    }

    /// The node takes every test, and has its whole deadline again.
    fn end_remedy(&mut self, uid: &Uid, what: &str) {
        let record = self.enter(uid, Transition::RemedyEnded);
        record.cause = Some(Cause::Remedied);
        record.reason = what.into();
        record.attempts = 0;
        record.kept_since = None;
        record.flags.is_overdue = false;
        record.flags.may_skip_tests = false;
        self.emit(uid, Kind::Retest, format!("testing it again: {what}"));
    }
}
