//! Moves the pods off a faulty node, through the Eviction API.
//!
//! The gate's taint keeps new pods away, so the node is never cordoned, and no cordon is ever lifted. A drain is a
//! series of rounds: inspect the node, ask the authority, and evict what is due. Its end permits nothing. Whatever
//! follows has an inspection of its own.

use std::collections::BTreeSet;
use std::time::Duration;

use wattchdog_health::{RuleId, Verdict};
use wattchdog_text::display::{count, excerpt};
use wattchdog_text::duration::show;

use super::asking::INSPECT_EVERY;
use super::ladder::RepairPlan;
use super::policy::back_off;
use super::retaint::FleetCount;
use super::test_run::Trouble;
use super::{
    Cause, DrainStage, Effect, Gate, Inspection, Kind, Pod, RequestId, TerminationReason,
    Transition, Uid,
};
use crate::authority::Permit;
use crate::authority::actions::{ActionKind, ActionResult, Obstacle};
use crate::authority::gate::{Act, DrainRound};
use crate::{Moment, RefusalCode};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
/// Or `retry`, if that is shorter.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A pod that outlasts its grace period by this has no kubelet, or a process that is stuck in the driver.
const STUCK_AFTER: Duration = Duration::from_mins(2);
/// A pod that was made this long after the drain began tolerates the taint, and would come back again.
const LATECOMER: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq)]
pub struct PodRule {
    pub namespace: Option<String>,
    /// A key, and the value that it must have if any is given.
    pub label: Option<(String, Option<String>)>,
    pub action: PodAction,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodAction {
    /// This long after the drain began.
    EvictAfter(Duration),
    LetFinish,
}

/// Of one node's drain. A restart loses it, and pods then get their events again.
#[derive(Default)]
pub(super) struct Progress {
    /// As the latest inspection found it.
    work: Vec<Pod>,
    /// The UIDs of the pods that have had their event.
    told: BTreeSet<String>,
    /// Since a pod was last evicted.
    idle_rounds: u32,
}

impl PodRule {
    /// Whether it fits every pod that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        let covers_label = |(key, value): &(String, Option<String>)| {
            other
                .label
                .as_ref()
                .is_some_and(|label| label.0 == *key && (value.is_none() || label.1 == *value))
        };
        (self.namespace.is_none() || self.namespace == other.namespace)
            && self.label.as_ref().is_none_or(covers_label)
    }

    fn matches(&self, pod: &Pod) -> bool {
        let has_label = |(key, wanted): &(String, Option<String>)| {
            pod.labels
                .get(key)
                .is_some_and(|value| wanted.as_ref().is_none_or(|wanted| wanted == value))
        };
        self.namespace
            .as_deref()
            .is_none_or(|namespace| namespace == pod.namespace())
            && self.label.as_ref().is_none_or(has_label)
    }
}

fn action_for(pod: &Pod, rules: &[PodRule]) -> PodAction {
    match rules.iter().find(|rule| rule.matches(pod)) {
        Some(rule) => rule.action,
        None if pod.asks_to_stay => PodAction::LetFinish,
        None => PodAction::EvictAfter(Duration::ZERO),
    }
}

fn is_latecomer(pod: &Pod, began: Moment) -> bool {
    pod.created
        .is_some_and(|created| created > began.wall_after(LATECOMER))
}

impl Gate {
    /// For a node whose test has just ended. A wrong setting is no reason to evict anything.
    pub(super) fn needs_drain(
        &self,
        uid: &Uid,
        trouble: &Trouble,
        plan: Option<&RepairPlan>,
    ) -> bool {
        let record = &self.entries[uid].record;
        let is_due = match plan {
            Some(plan) => plan.delay.is_none() && record.flags.has_served,
            // Its fault has gone, and it must show that under load.
            None => trouble.cause == Cause::InUse && self.has_needed_a_remedy(uid),
        };
        self.policy.repair.drain && is_due && record.repair.drain != DrainStage::Done
    }

    /// Its present outage began with a fault of its own that a reset or a reboot mends.
    fn has_needed_a_remedy(&self, uid: &Uid) -> bool {
        let record = &self.entries[uid].record;
        let first_rule = record
            .outage
            .as_ref()
            .map(|outage| RuleId::parse(&outage.cause));
        record.flags.failed_in_service
            && first_rule.is_some_and(|rule| {
                self.policy.judge.verdict_of(&rule).is_strike() && rule != RuleId::GpuCount
            })
    }

    /// Work is moved off a condemned card even where nothing can terminate its node.
    pub(super) fn is_drained_before_termination(&self, uid: &Uid) -> bool {
        let record = &self.entries[uid].record;
        let is_for_a_card = record.state.termination_reason() != Some(TerminationReason::Overdue);
        self.policy.repair.drain
            && is_for_a_card
            && record.flags.has_served
            && record.repair.drain != DrainStage::Done
    }

    pub(super) fn drain_inspected(&mut self, uid: &Uid, at: Moment, inspection: &Inspection) {
        let record = &self.entries[uid].record;
        if let Some(why) = inspection.mismatch(&record.target) {
            return self.defer(uid, RefusalCode::Unsafe.with_text(why), INSPECT_EVERY);
        }
        let work = Vec::from_iter(inspection.work().cloned());
        // The config may have changed since the drain began.
        if !self.policy.repair.drain {
            self.interrupt_action(uid);
            self.enter(uid, Transition::Drained);
        } else if work.is_empty() {
            self.end_drain(uid);
        } else {
            self.entry(uid).drain.get_or_insert_default().work = work;
            self.request_action(uid, Some(at));
        }
    }

    fn end_drain(&mut self, uid: &Uid) {
        let record = self.enter(uid, Transition::Drained);
        if let DrainStage::Begun(_) = std::mem::replace(&mut record.repair.drain, DrainStage::Done)
        {
            self.finish_action(uid, ActionKind::Evict, ActionResult::Succeeded);
            self.emit(uid, Kind::Drained, "its last pod has gone".into());
        }
    }

    pub(super) fn drain_act(&mut self, uid: &Uid) -> Act {
        // Its pods still work, so for the floor it is in service until its drain begins.
        let FleetCount {
            mut capacity,
            undrained,
            ..
        } = self.fleet_count();
        let record = &self.entries[uid].record;

        let began = match record.repair.drain {
            DrainStage::Begun(began) => Some(began),
            DrainStage::NotBegun | DrainStage::Done => None,
        };
        let is_for_condemned_card = record.state.termination_reason().is_some();
        let is_lost = record
            .problem
            .as_ref()
            .is_some_and(|problem| problem.verdict >= Verdict::Lost);
        let kind = match began {
            Some(_) => ActionKind::Evict,
            None if is_for_condemned_card || is_lost => ActionKind::BeginDrain,
            None => {
                // Those that ask in the same step may begin before it.
                let is_asking = |request: &&crate::authority::gate::Request| {
                    request.act.kind() == ActionKind::BeginDrainOnDoubt
                };
                let ahead = self.out.changes.requests.iter().filter(is_asking).count();

                capacity.in_service =
                    (capacity.in_service + undrained.saturating_sub(ahead)).min(capacity.all);
                ActionKind::BeginDrainOnDoubt
            }
        };
        let round = self.round(uid, began.unwrap_or(self.now));
        Act::Drain {
            kind,
            floor: self.floor_for(uid),
            capacity,
            is_for_condemned_card,
            round,
        }
    }

    fn round(&self, uid: &Uid, began: Moment) -> DrainRound {
        let entry = &self.entries[uid];
        let Some(progress) = &entry.drain else {
            return DrainRound::default();
        };
        let reason = entry
            .record
            .problem
            .as_ref()
            .map_or(&entry.record.reason, |problem| &problem.reason);
        let why = format!(
            "{} has a fault, and is being drained: {}",
            entry.record.target.name,
            excerpt(reason, 500)
        );
        let mut round = DrainRound::default();
        for pod in progress
            .work
            .iter()
            .filter(|pod| pod.deleted.is_none() && !is_latecomer(pod, began))
        {
            let action = action_for(pod, &self.policy.repair.pods);
            if !progress.told.contains(&pod.uid) {
                let what = match action {
                    PodAction::EvictAfter(Duration::ZERO) => {
                        "is evicted as soon as its disruption budget allows".into()
                    }
                    PodAction::EvictAfter(wait) => {
                        format!(
                            "is evicted at {}, unless it has finished",
                            began.wall_after(wait).strftime("%F %R UTC")
                        )
                    }
                    PodAction::LetFinish => "is left to finish".to_owned(),
                };
                round
                    .notices
                    .push((pod.clone(), format!("{why}. This pod {what}.")));
            }
            if matches!(action, PodAction::EvictAfter(wait) if self.now.since(began) >= wait) {
                round.evictions.push(pod.clone());
            }
        }
        round
    }

    /// Each try costs an inspection, and thousands of nodes may wait for the budget for days.
    pub(super) fn pause_after_refused_drain(&self, obstacle: &Obstacle) -> Duration {
        let retries = match obstacle {
            Obstacle::BudgetSpent { .. } | Obstacle::Floor(_) => 30,
            _ => 6,
        };
        self.policy.retry.saturating_mul(retries)
    }

    pub(super) fn drain_granted(&mut self, uid: &Uid, permit: Permit<DrainRound>) {
        let progress = self.entry(uid).drain.get_or_insert_default();
        progress
            .told
            .extend(permit.on().notices.iter().map(|(pod, _)| pod.uid.clone()));
        let pods = count(progress.work.len() as u64, "pod");
        if !matches!(self.entries[uid].record.repair.drain, DrainStage::Begun(_)) {
            self.edit(uid).repair.drain = DrainStage::Begun(self.now);
            self.finish_action(uid, ActionKind::BeginDrain, ActionResult::Succeeded);
            self.emit(uid, Kind::Draining, format!("draining it of {pods}"));
        }
        let request_id = self.begin_request(std::slice::from_ref(uid));
        let target = self.entries[uid].record.target.clone();
        self.out
            .effects
            .push(Effect::Drain(request_id, target, permit));
    }

    pub(super) fn evicted(
        &mut self,
        request_id: RequestId,
        uid: &Uid,
        results: Vec<(String, Result<(), String>)>,
    ) {
        if !self.awaits(uid, request_id) {
            return;
        }
        let evicted = Vec::from_iter(
            results
                .iter()
                .filter(|(_, result)| result.is_ok())
                .map(|(pod, _)| pod.as_str()),
        );
        if !evicted.is_empty() {
            self.emit(
                uid,
                Kind::Evicted,
                format!("evicted {}", excerpt(&evicted.join(", "), 1000)),
            );
        }
        let refused = results.iter().find_map(|(pod, result)| {
            Some(format!(
                "the pod {pod} cannot be evicted: {}",
                result.as_ref().err()?
            ))
        });
        match refused.or_else(|| self.stuck_pod(uid)) {
            Some(why) => self.show_refusal(
                uid,
                RefusalCode::DrainStuck.with_text(format!("not drained: {why}")),
            ),
            None if self.entries[uid].record.refusal.is_some() => self.edit(uid).refusal = None,
            None => {}
        }
        self.note_awaited_pods(uid);
        let progress = self.entry(uid).drain.get_or_insert_default();
        progress.idle_rounds = if evicted.is_empty() {
            progress.idle_rounds + 1
        } else {
            0
        };
        let pause = back_off(FIRST_PAUSE, progress.idle_rounds);
        self.rest(uid, pause.min(LONGEST_PAUSE).min(self.policy.retry));
    }

    /// A clause for a pod that will not go by itself.
    fn stuck_pod(&self, uid: &Uid) -> Option<String> {
        let entry = &self.entries[uid];
        let DrainStage::Begun(began) = entry.record.repair.drain else {
            return None;
        };
        entry
            .drain
            .as_ref()?
            .work
            .iter()
            .find_map(|pod| match pod.deleted {
                Some(due) if self.now.wall > due + STUCK_AFTER => Some(format!(
                    "the pod {} is still Terminating, over {} after its grace period",
                    pod.name,
                    show(STUCK_AFTER)
                )),
                None if is_latecomer(pod, began) => Some(format!(
                    "the pod {} tolerates the taint, and has come since the drain began",
                    pod.name
                )),
                _ => None,
            })
    }

    /// Names the pods that are left alone for now, after the node's fault.
    fn note_awaited_pods(&mut self, uid: &Uid) {
        let entry = &self.entries[uid];
        let is_awaited = |pod: &&Pod| {
            pod.deleted.is_none()
                && action_for(pod, &self.policy.repair.pods)
                    != PodAction::EvictAfter(Duration::ZERO)
        };
        let mut awaited = entry
            .drain
            .iter()
            .flat_map(|progress| &progress.work)
            .filter(is_awaited);
        let Some(problem) = &entry.record.problem else {
            return;
        };
        let reason = match (awaited.next(), awaited.count()) {
            (None, _) => problem.reason.clone(),
            (Some(pod), 0) => format!("{}; it waits for the pod {}", problem.reason, pod.name),
            (Some(pod), more) => format!(
                "{}; it waits for the pod {} and {more} more",
                problem.reason, pod.name
            ),
        };
        if entry.record.reason != reason {
            self.edit(uid).reason = reason;
        }
    }
}
