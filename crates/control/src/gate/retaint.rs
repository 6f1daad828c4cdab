//! Takes a node out of service for a [`Concern`], once the authority allows it.

use std::time::Duration;

use wattchdog_health::Verdict;

use super::breaker::is_most;
use super::concerns::{Certainty, Concern};
use super::controls::Stage;
use super::{Cause, DrainStage, Entry, Gate, Gpu, Kind, NOW, NodeState, Transition, Uid, Work};
use crate::agent_report::AgentReport;
use crate::authority::actions::{self, ActionKind, Facts};
use crate::authority::gate::{Act, Refusal, Request};
use crate::floor::Capacity;
use crate::{RefusalCode, ShownRefusal};

/// A node that someone has released with a bad card would be terminated if it were tainted again. They may
/// have meant to prevent that, so they have this long to pardon the card or hold the node.
const RELEASE_LASTS: Duration = Duration::from_secs(86_400);
const ASK_EVERY: Duration = Duration::from_secs(15);
/// The authority refuses for an order that the gate has not read yet, which it does within this.
const AFTER_A_REFUSAL: Duration = Duration::from_secs(1);

/// Of the GPU nodes that have been in service.
#[derive(Clone, Copy)]
pub(super) struct FleetCount {
    pub capacity: Capacity,
    /// With a condition of another monitor's.
    with_conditions: usize,
    /// They are due to be drained, and their pods still work.
    pub undrained: usize,
}

/// A node that is to be taken out of service.
pub(super) struct Retaint {
    concern: Concern,
    kind: ActionKind,
    /// As it was with this node still in service.
    capacity: Capacity,
}

impl Gate {
    /// Only a node that has a state of its own is stored, where `status` and the watchers can see it.
    pub(super) fn put_on_record(&mut self, uid: &Uid) {
        if self.entries[uid].record.state == NodeState::Outside && self.policy.enforce {
            let record = self.enter(uid, Transition::FoundInService);
            (record.reason, record.flags.has_served) =
                ("it was in service before the gate saw it".into(), true);
        }
    }

    pub(super) fn follow_signals(&mut self, uid: &Uid) {
        let Entry { record, node, .. } = &self.entries[uid];
        if record.flags.is_draining != node.is_draining
            && (node.has_gpus || record.state != NodeState::Outside)
        {
            self.edit(uid).flags.is_draining ^= true;
            self.put_on_record(uid);
        }
        self.skip_old_errors(uid);
        let Entry {
            record,
            node,
            work,
            routine,
            ..
        } = &self.entries[uid];
        let has_problem =
            routine.concern().is_some() || routine.miss().is_some() || record.flags.has_failed_card;
        let is_quiet = self.unread(uid).is_none()
            && node.monitor_conditions.is_empty()
            && record.refusal.is_none()
            && !has_problem;
        match record.state {
            _ if is_quiet && !record.flags.is_suspect
                || record.is_gone()
                || record.flags.owes_taint => {}
            NodeState::Outside | NodeState::Admitted | NodeState::Released { .. }
                if self.policy.enforce =>
            {
                self.watch_over(uid)
            }
            NodeState::Passed if !record.is_by_hand() => {
                if let Some(concern) = self.concerns(uid).pop() {
                    self.start_over(uid, &concern.reason);
                }
            }
            // There is no sense in waiting out a back-off.
            NodeState::KeptBack
            | NodeState::WouldKeepBack
            | NodeState::WouldAdmit
            | NodeState::WouldTerminate => {
                let has_changed = |agent_report: &AgentReport| {
                    agent_report.boot != record.cursor.boot
                        || agent_report.is_refused
                        || !Gpu::are_same(&agent_report.gpus(), &record.gpus)
                };
                let is_due = self.unread(uid).is_some_and(has_changed)
                    || record.state == NodeState::WouldAdmit && !self.concerns(uid).is_empty();
                if is_due && matches!(work, Work::Rest(_)) {
                    self.entry(uid).work = NOW;
                }
            }
            _ => {}
        }
    }

    fn retaint_kind(&mut self, uid: &Uid, concern: &Concern) -> ActionKind {
        let is_certain = match concern.certainty {
            Certainty::Doubt => false,
            Certainty::AfterControl => self.controls.stage(uid) == Some(Stage::Confirmed),
            Certainty::UnlessWidespread => {
                let fleet = self.fleet_count();
                !is_most(fleet.with_conditions, fleet.capacity.all)
            }
            Certainty::Certain => true,
        };
        if concern.verdict <= Verdict::Inconclusive {
            ActionKind::Recheck
        } else if is_certain {
            ActionKind::Retaint
        } else {
            ActionKind::RetaintOnDoubt
        }
    }

    /// A node that takes no work is no capacity to protect.
    pub(super) fn floor_for(&self, uid: &Uid) -> f64 {
        if self.entries[uid].node.takes_work() {
            self.policy.floor
        } else {
            0.0
        }
    }

    /// What the authority would say. It is asked only when that is yes, so a node that waits costs no transaction.
    pub(super) fn preview(&mut self, kind: ActionKind, floor: f64) -> Result<(), Refusal> {
        let facts = Facts {
            is_tripped: self.breaker.is_tripped(),
            floor,
            capacity: Some(self.fleet_count().capacity),
            ..Facts::default()
        };
        actions::check(self.now, kind, &facts).map_err(Refusal::Blocked)
    }

    /// Why the node is not tainted for this concern, as a clause.
    fn obstacle(&mut self, uid: &Uid, concern: &Concern) -> Option<ShownRefusal> {
        let record = &self.entries[uid].record;
        let is_just_released = record.state == (NodeState::Released { is_unfit: true })
            && self.now.since(record.since) < RELEASE_LASTS;
        if concern.verdict == Verdict::Condemn && is_just_released {
            return Some(RefusalCode::Released.with_text(
                "someone took its taint off, so the gate will not taint it again for a day",
            ));
        }
        if let Some(gpu) = self.gpu_to_taint_alone(uid, concern) {
            let text = format!("only {} is, until the node is idle", gpu.as_str());
            return Some(RefusalCode::GpuTainted.with_text(text));
        }
        let kind = self.retaint_kind(uid, concern);
        let refusal = self.preview(kind, self.floor_for(uid)).err()?;
        Some(refusal.shown())
    }

    /// Only the taint goes back on, so what is running there runs on.
    fn watch_over(&mut self, uid: &Uid) {
        if self.retaints.contains_key(uid) || self.entries[uid].retaint_from > self.now.uptime {
            return;
        }
        let weighed = self
            .concerns(uid)
            .into_iter()
            .map(|concern| (self.obstacle(uid, &concern), concern));
        // The worst of those that nothing stands in the way of, or else the worst of all.
        let worst = weighed.max_by_key(|(obstacle, concern)| {
            (obstacle.is_none(), concern.verdict, !concern.may_skip_tests)
        });
        let Some((obstacle, mut concern)) = worst else {
            self.note_suspicions(uid);
            // An error that is no fault by itself may be one beside a fresh reading of the cards.
            if self.unread(uid).is_some() && !self.signals(uid).is_empty() {
                self.check_soon(uid);
            }
            self.catch_up(uid);
            return self.show_last_check(uid);
        };
        let now = self.now;
        let record = &self.entries[uid].record;
        let is_shown = record
            .refusal
            .as_ref()
            .is_some_and(|shown| shown.text.starts_with(&concern.reason));
        if !(is_shown && record.problem.is_some()) {
            self.write_down(uid, std::mem::take(&mut concern.sightings));
            if obstacle.is_some() || concern.verdict > Verdict::Inconclusive {
                self.edit(uid)
                    .note_problem(now, &concern.cause, &concern.reason, concern.verdict);
            }
        }
        match obstacle {
            Some(why) => self.leave_in_service(uid, &concern, &why),
            None => self.request_retaint(uid, concern),
        }
    }

    fn leave_in_service(&mut self, uid: &Uid, concern: &Concern, why: &ShownRefusal) {
        self.put_on_record(uid);
        if why.code == RefusalCode::GpuTainted && self.entries[uid].record.tainted_gpu.is_none() {
            self.edit(uid).tainted_gpu = concern.only_gpu.clone();
        }
        let text = format!("{}; not tainted: {why}", concern.reason);
        self.show_refusal(uid, why.code.with_text(text));
        // On a grid, so that the timers of one node do not pile up.
        let now = self.now.uptime.as_secs();
        let every = ASK_EVERY.as_secs();
        self.wake(uid, Duration::from_secs(now - now % every + every));
    }

    pub(super) fn request_retaint(&mut self, uid: &Uid, concern: Concern) {
        let kind = self.retaint_kind(uid, &concern);
        let capacity = self.fleet_count().capacity;
        if let Some(fleet) = &mut self.fleet
            && self.entries[uid].node.takes_work()
        {
            fleet.capacity.in_service = capacity.in_service.saturating_sub(1);
        }
        self.retaints.insert(
            uid.clone(),
            Retaint {
                concern,
                kind,
                capacity,
            },
        );
    }

    /// A node may have been sent back for another reason, or have gone, since its request.
    pub(super) fn drop_stale_retaint(&mut self, uid: &Uid) {
        let record = &self.entries[uid].record;
        if !record.is_in_service() || record.is_gone() {
            self.retaints.remove(uid);
        }
    }

    pub(super) fn ask_for_retaints(&mut self) {
        for (uid, retaint) in &self.retaints {
            let act = Act::Retaint {
                kind: retaint.kind,
                floor: self.floor_for(uid),
                capacity: retaint.capacity,
            };
            let target = self.entries[uid].record.target.clone();
            self.out.changes.requests.push(Request {
                target,
                act,
                gpus: Vec::new(),
                inspected: None,
                budget: None,
            });
        }
    }

    pub(super) fn retaint_decided(
        &mut self,
        uid: &Uid,
        Retaint { concern, .. }: Retaint,
        answer: Result<(), Refusal>,
    ) {
        let is_control = concern.cause == Cause::Control;
        let is_optional = is_control || matches!(concern.cause, Cause::IdleRetest | Cause::Partner);
        match answer {
            Ok(()) => {
                if is_control {
                    self.note_taken_as_control(uid);
                }
                self.retaint(uid, concern);
            }
            // The search for an idle node goes on by itself.
            Err(_) if is_optional => _ = self.touched.insert(uid.clone()),
            Err(refusal) => {
                self.leave_in_service(uid, &concern, &refusal.shown());

                self.entry(uid).retaint_from = self.now.uptime + AFTER_A_REFUSAL;
                self.wake(uid, self.now.uptime + AFTER_A_REFUSAL);
            }
        }
    }

    fn retaint(&mut self, uid: &Uid, concern: Concern) {
        let Concern {
            cause,
            reason,
            verdict,
            may_skip_tests,
            ..
        } = concern;
        self.send_back(uid, Transition::StartOver);
        let record = self.edit(uid);
        record.cause = Some(Cause::Retainted);
        record.reason = reason.clone();
        record.flags.may_skip_tests = may_skip_tests;
        record.flags.is_control |= cause == Cause::Control;
        record.flags.is_idle_retest = cause == Cause::IdleRetest;
        record.flags.is_for_pairs = cause == Cause::Partner;
        record.flags.failed_in_service = verdict > Verdict::Inconclusive;
        record.flags.has_failed_card |= verdict == Verdict::Condemn && cause != Cause::CONDEMNED;
        let event = self.emit(
            uid,
            Kind::Retainted,
            format!("tainted, and testing it again: {reason}"),
        );
        event.cause = Some(cause.to_string());
        self.note_taken_for_retest(uid);
    }

    /// For a node in service that nothing is known against.
    fn show_last_check(&mut self, uid: &Uid) {
        let (now, entry) = (self.now, &self.entries[uid]);
        if let Some(miss) = entry.routine.miss().cloned() {
            let refusal = RefusalCode::Unchecked
                .with_text(format!("not tainted, and not checked: {}", miss.reason));
            if entry.record.refusal.as_ref() == Some(&refusal) {
                return;
            }
            let is_new = !entry.record.is_refused_for(RefusalCode::Unchecked);
            self.put_on_record(uid);
            let record = self.edit(uid);
            record.note_problem(now, &miss.cause, &miss.reason, Verdict::Inconclusive);
            record.refusal = Some(refusal.clone());
            if is_new {
                self.emit(uid, Kind::Unchecked, refusal.text).cause = Some(miss.cause.to_string());
            }
        } else if entry.record.refusal.is_some()
            && (entry.routine.has_passed() || !entry.is_gpu_node())
        {
            // After a restart, what was stored stands until a check has passed.
            let record = self.edit(uid);
            record.refusal = None;
            record.clear_problem();
        }
    }

    /// Counted once a step.
    pub(super) fn fleet_count(&mut self) -> FleetCount {
        *self.fleet.get_or_insert_with(|| {
            let mut capacity = Capacity {
                in_service: 0,
                all: 0,
            };
            let mut with_conditions = 0;
            let mut undrained = 0;
            for (uid, entry) in &self.entries {
                if !entry.record.is_live() || !entry.is_gpu_node() {
                    continue;
                }
                let stays = entry.is_serving() && !self.retaints.contains_key(uid);
                capacity.in_service += usize::from(stays && entry.node.takes_work());
                capacity.all += usize::from(entry.is_serving() || entry.record.flags.has_served);
                undrained += usize::from(
                    matches!(entry.record.state, NodeState::Draining(_))
                        && entry.record.repair.drain == DrainStage::NotBegun,
                );
                with_conditions += usize::from(!entry.node.monitor_conditions.is_empty());
            }
            FleetCount {
                capacity,
                with_conditions,
                undrained,
            }
        })
    }
}
