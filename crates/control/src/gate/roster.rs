//! Which nodes there are, and which cards each has.

use crate::authority::actions::{ActionKind, ActionResult};
use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::hindrances::Task;
use super::routine::Routine;
use super::{
    Cause, Entry, Flags, Gate, Gpu, Kind, NOW, Node, NodeRecord, NodeState, Outcome, Presence,
    TerminationReason, Transition, Uid, Work,
};

impl Gate {
    fn add(&mut self, record: NodeRecord) {
        let (uid, arrival) = (record.target.uid.clone(), self.next_serial());

        let entry = Entry {
            record,
            node: Node::default(),
            work: NOW,
            test_run: None,
            batch: 0,
            run: None,
            routine: Routine::default(),
            control_from: Duration::ZERO,
            retaint_from: Duration::ZERO,
            locate_at: Duration::ZERO,
            recorded_boot: String::new(),
            shared_failures: 0,
            failed_calls: 0,
            group_failures: 0,
            decided_after: Timestamp::default(),

            was_gated: false,
            arrival,
            remedy: None,
            drain: None,

            idle_retest: Default::default(),
            gpu_taint: Default::default(),
            noted: Default::default(),
        };
        self.entries.insert(uid, entry);
    }

    /// Takes up a node where an earlier process left it. No test that was under way counts.
    pub(super) fn resume(&mut self, mut record: NodeRecord) {
        let (uid, gpus) = (record.target.uid.clone(), std::mem::take(&mut record.gpus));
        match record.state {
            NodeState::Remedy(_) => {
                self.finish_action(&uid, ActionKind::Remedy, ActionResult::Interrupted);
                // One that has begun may still be running, and is waited for.
                if !record.has_remedy_under_way() {
                    record.apply(Transition::TestVoided)
                }
            }
            NodeState::Testing | NodeState::Rejected(TerminationReason::Overdue) => {
                record.apply(Transition::TestVoided)
            }
            // The ledger may or may not have it, which the authority will find out.
            NodeState::Failed if record.condemned_at.is_some() => {
                record.apply(Transition::CardCondemned)
            }
            _ => {}
        }
        if let Some((place, _)) = record.trial {
            self.breaker.insert(place, uid.clone());
        }
        if matches!(record.state, NodeState::Quarantined(_)) && !record.is_gone() {
            self.quarantined.insert(uid.clone());
        }
        let has_no_agents = self.policy.agent_wait.is_none() && record.flags.is_agent_gone;
        self.add(record);
        self.identify(&uid, gpus);
        self.edited.remove(&uid);
        if has_no_agents {
            self.edit(&uid).flags.is_agent_gone = false;
        }
    }

    pub(super) fn listed(&mut self, mut nodes: Vec<Node>) {
        let there = BTreeSet::from_iter(nodes.iter().map(|node| node.target.uid.clone()));
        let missing = Vec::from_iter(
            self.entries
                .keys()
                .filter(|uid| !there.contains(uid))
                .cloned(),
        );
        missing.iter().for_each(|uid| self.gone(uid));
        // Newcomers last, since each may replace a node that is known.
        nodes.sort_by_key(|node| !self.entries.contains_key(&node.target.uid));
        nodes.into_iter().for_each(|node| self.seen(node));
        if !std::mem::replace(&mut self.is_listed, true) {
            // A pass that was never acted on may be any age by now.
            let is_stale = |entry: &&Entry| {
                entry.record.state == NodeState::Passed
                    && !entry.record.is_by_hand()
                    && entry.node.is_gated()
            };
            let stale = self
                .entries
                .values()
                .filter(is_stale)
                .map(|entry| entry.record.target.uid.clone());
            for uid in Vec::from_iter(stale) {
                self.enter(&uid, Transition::TestVoided);
                self.reconciler.expect_late_untainting(&uid);
            }
        }
        self.hindered(Task::Watch, None);
    }

    pub(super) fn seen(&mut self, node: Node) {
        let (uid, now) = (node.target.uid.clone(), self.now);
        if node.is_deleted {
            return self.gone(&uid);
        }
        if !self.entries.contains_key(&uid) {
            self.add(NodeRecord::new(node.target.clone(), now));
            self.welcome(&node);
        }
        let entry = &self.entries[&uid];
        let is_echo = self.reconciler.wrote_lately(&uid, now.uptime);
        if node.version < entry.node.version && is_echo {
            return;
        }
        if entry.record.is_gone() {
            // Nobody knows what was done to it meanwhile, so a test that was under way counts no more.
            if self.entries[&uid].test_run.is_some() {
                self.enter(&uid, Transition::TestVoided);
            }
        }
        let entry = &self.entries[&uid];
        if entry.record.target != node.target || entry.record.is_gone() {
            let record = self.edit(&uid);
            record.target = node.target.clone();
            record.presence = Presence::Present;
        }
        self.reconciler.seen(&node, self.entries[&uid].record.state);
        self.entry(&uid).node = node;
        self.touched.insert(uid);
    }

    pub(super) fn gone(&mut self, uid: &Uid) {
        let Some(record) = self.entries.get(uid).map(|entry| &entry.record) else {
            return;
        };
        self.touched.insert(uid.clone());
        self.departed.insert(uid.clone());
        if record.is_gone() {
            return;
        }
        let (state, is_reported) = (record.state, record.flags.is_reported);
        let is_out_of_service =
            !record.is_in_service() && !matches!(state, NodeState::Terminated(_));
        let presence = if self.policy.enforce && is_out_of_service {
            Presence::MayBeStranded
        } else {
            Presence::Gone
        };
        self.entry(uid).locate_at = Duration::ZERO;
        match state {
            NodeState::Outside
            | NodeState::Admitted
            | NodeState::Released { .. }
            | NodeState::WouldAdmit => {
                let entry = self.entry(uid);
                (entry.work, entry.test_run, entry.routine) = (NOW, None, Routine::default());
            }
            NodeState::Terminated(_) => {}
            // Only the provider can say whether the instance went with it.
            NodeState::Terminating { .. } => self.edit(uid).apply(Transition::ShutdownBegan),
            _ => {
                let doubt = if is_reported {
                    "; its instance may still be running"
                } else {
                    ""
                };
                self.emit(
                    uid,
                    Kind::Gone,
                    format!(
                        "it left the cluster, or our selector, in the state {}{doubt}",
                        state.name().into_str()
                    ),
                );
                match (state, self.entries[uid].work) {
                    // What it has printed may yet show a failed card.
                    (NodeState::Testing, Work::Busy(batch_run))
                        if self.scheduler.is_running(batch_run) =>
                    {
                        self.edit(uid).apply(Transition::TestVoided);
                    }
                    (NodeState::Testing, _) => _ = self.enter(uid, Transition::TestVoided),
                    (NodeState::Failed, _) => {}
                    _ => _ = self.restart_state(uid),
                }
            }
        }
        if state != NodeState::Failed {
            self.controls.forget(uid);
        }
        self.peers.forget(uid);
        if matches!(
            self.entries[uid].record.trial,
            Some((_, Outcome::Pending | Outcome::Unsure))
        ) {
            self.set_outcome(uid, None);
        }
        self.edit(uid).presence = presence;
        self.entry(uid).node = Node::default();
        self.forget_agent_report(uid);
        self.free_held(uid);
    }

    /// The taint says whose turn it is: whoever puts it on asks for a test, and whoever takes it off
    /// has admitted the node.
    pub(super) fn follow_taint(&mut self, uid: &Uid) {
        let Entry {
            record, node, work, ..
        } = &self.entries[uid];
        let (state, is_gated) = (record.state, node.is_gated());
        match state {
            _ if record.is_gone() => {}
            _ if !self.policy.enforce => self.observe(uid),
            _ if record.flags.owes_taint && is_gated && !self.reconciler.is_writing(uid) => {
                self.edit(uid).flags.owes_taint = false;
                self.finish_action(uid, ActionKind::Retaint, ActionResult::Succeeded);
            }
            _ if record.flags.owes_taint => {}
            NodeState::Outside if is_gated => _ = self.enter(uid, Transition::Arrived),
            NodeState::Admitted | NodeState::Released { .. } if is_gated => {
                self.start_over(uid, "it has the taint again")
            }
            NodeState::Testing
            | NodeState::Passed
            | NodeState::Failed
            | NodeState::Rejected(_)
            | NodeState::Quarantined(_)
            | NodeState::Terminating { .. }
            | NodeState::Terminated(_)
                if is_gated
                    && record.has_rebooted(node)
                    && !record.is_by_hand()
                    && !matches!(work, Work::Busy(_)) =>
            {
                self.start_over(
                    uid,
                    "it has booted since its test, and may be another machine",
                );
            }
            NodeState::Outside if !record.flags.has_served => {
                self.entry(uid).record.flags.has_served = true
            }
            NodeState::Outside
            | NodeState::Admitted
            | NodeState::Released { .. }
            | NodeState::Terminated(_) => {}
            NodeState::Terminating { .. }
                if record.state.is_shutting_down() || matches!(work, Work::Busy(_)) => {}
            _ if is_gated => {}
            NodeState::Passed => {
                self.reconciler.untainting_arrived(uid);
                self.finish_action(uid, ActionKind::Admit, ActionResult::Succeeded);
                let record = self.enter(uid, Transition::Untainted);
                record.flags.has_served = true;
                record.clear_problem();
                let message = format!("admitted: {}", record.reason);
                self.emit(uid, Kind::Admitted, message);
            }
            _ if self.reconciler.may_be_untainted(uid) => {
                let flags = &mut self.edit(uid).flags;
                (flags.owes_taint, flags.has_served) = (true, true);
                let message =
                    "an admission that no longer holds arrived late; tainting it again".into();
                self.emit(uid, Kind::Retainted, message).cause =
                    Some(Cause::LateAdmission.to_string());
            }
            _ => {
                let reason = format!(
                    "someone else took its taint off, in the state {}",
                    state.name().into_str()
                );
                let is_unfit = record.flags.has_failed_card || record.faulty().next().is_some();
                // An unfit node is checked at once, so that its card stays on show.
                self.entry(uid).routine = if is_unfit {
                    Routine::default()
                } else {
                    Routine::after_order(self.now.uptime)
                };
                let transition = if is_unfit {
                    Transition::UntaintedWhileUnfit
                } else {
                    Transition::UntaintedByOther
                };
                self.interrupt_action(uid);
                let record = self.enter(uid, transition);
                (record.reason, record.flags.has_served) = (reason.clone(), true);
                if !record.flags.has_failed_card {
                    record.clear_problem();
                }

                self.controls.forget(uid);
                self.emit(uid, Kind::Released, reason);
                if self.entries[uid].record.outcome() == Some(Outcome::Pending) {
                    self.set_outcome(uid, Some(Outcome::Unsure));
                }
                self.waive_all(uid);
            }
        }
    }

    /// Forgets how it has fared, and tests it as if it were new.
    pub(super) fn start_over(&mut self, uid: &Uid, why: &str) {
        self.send_back(uid, Transition::StartOver);
        self.edit(uid).reason = why.to_owned();
        self.emit(uid, Kind::Retest, format!("testing it again: {why}"));
    }

    pub(super) fn send_back(&mut self, uid: &Uid, transition: Transition) {
        self.interrupt_action(uid);
        self.set_outcome(uid, None);
        self.controls.forget(uid);
        self.entry(uid).routine = Routine::default();

        let Entry { record, node, .. } = &self.entries[uid];
        // An untainting that is under way would otherwise look like someone else's.
        let is_untainting = record.state == NodeState::Passed && self.reconciler.is_writing(uid);
        let owes_taint = self.policy.enforce && (!node.is_gated() || is_untainting);
        let record = self.enter(uid, transition);
        let (old, is_suspended) = (record.flags, record.flags.is_suspended);
        // What is true of the node and its cards stays. What was true of its last test goes.
        record.flags = Flags {
            has_served: old.has_served || owes_taint,
            owes_taint,
            is_suspended,
            has_failed_card: old.has_failed_card,
            failed_in_service: old.failed_in_service,
            is_control: old.is_control,
            is_agent_gone: old.is_agent_gone,

            ..Flags::default()
        };
        record.kept_since = None;
        record.attempts = 0;
        record.phase = None;
        record.cause = None;
        // A suspension is settled from these.
        if !is_suspended {
            (record.condemned_at, record.evidence) = (None, None);
            record.gpus.iter_mut().for_each(|gpu| gpu.fault = None);
        }
    }

    /// A node that has served, or has a failed card, is held to the cards that it had. Fewer do not take their place.
    pub(super) fn identify(&mut self, uid: &Uid, gpus: Vec<Gpu>) {
        let record = &self.entries[uid].record;
        if !(record.flags.has_served || record.flags.has_failed_card)
            || gpus.len() >= record.gpus.len()
            || gpus.iter().any(|gpu| gpu.fault.is_some())
        {
            self.set_cards(uid, gpus);
        }
    }

    pub(super) fn set_cards(&mut self, uid: &Uid, mut gpus: Vec<Gpu>) {
        let record = self.edit(uid);
        if record.flags.is_suspended {
            for gpu in gpus.iter_mut().filter(|gpu| gpu.fault.is_none()) {
                gpu.fault = record
                    .faulty()
                    .find(|old| old.key() == gpu.key())
                    .and_then(|old| old.fault.clone());
            }
        }
        record.flags.may_skip_tests &= record.gpus.is_empty() || Gpu::are_same(&record.gpus, &gpus);
        let keys = BTreeSet::from_iter(gpus.iter().filter_map(Gpu::key));
        for key in std::mem::replace(&mut record.gpus, gpus)
            .iter()
            .filter_map(Gpu::key)
        {
            let holders = self.holders.entry(key.clone()).or_default();
            holders.retain(|holder| holder != uid);
            if holders.is_empty() {
                self.holders.remove(&key);
            }
        }
        for key in keys {
            self.holders
                .entry(key)
                .or_insert_with(|| Vec::with_capacity(1))
                .push(uid.clone());
        }
    }

    /// A card of this node, and another live node that has reported it.
    pub(super) fn duplicate_gpus(&self, uid: &Uid) -> impl Iterator<Item = (&Gpu, &NodeRecord)> {
        self.entries[uid].record.gpus.iter().flat_map(move |gpu| {
            let holders = gpu
                .key()
                .and_then(|key| self.holders.get(&key))
                .into_iter()
                .flatten();
            let others = holders
                .filter(move |holder| *holder != uid)
                .map(|holder| &self.entries[holder].record);
            others
                .filter(|other| other.is_live())
                .map(move |other| (gpu, other))
        })
    }

    /// Drops the nodes that have gone, once neither the breaker nor a termination needs them.
    pub(super) fn prune(&mut self) {
        // One that is kept only as history comes up again when it drops out of that.
        self.departed.retain(|uid| {
            let trial = self.entries[uid].record.trial;
            !trial.is_some_and(|(place, _)| self.breaker.needs(place))
        });
        let is_done = |uid: &&Uid| {
            let Entry {
                record, test_run, ..
            } = &self.entries[*uid];
            record.is_gone()
                && test_run.is_none()
                && self.controls.stage(uid).is_none()
                && !record.may_be_stranded()
                && !matches!(record.state, NodeState::Terminating { .. })
                && !record.flags.is_suspended
                && !self.edited.contains(uid)
        };
        for uid in Vec::from_iter(self.departed.iter().filter(is_done).cloned()) {
            self.set_outcome(&uid, None);
            self.set_cards(&uid, Vec::new());
            self.departed.remove(&uid);
            self.entries.remove(&uid);
            self.reconciler.forget(&uid);
            self.out.changes.closed.push(uid);
        }
    }
}
