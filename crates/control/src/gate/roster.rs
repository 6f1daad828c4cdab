//! Which nodes there are, and which cards each has.

use std::collections::BTreeSet;
use std::time::Duration;

use wattchdog_health::Verdict;

use super::hindrances::Task;
use super::routine::Routine;
use super::{
    BY_HAND, Dossier, Entry, Flags, Gate, Gpu, Grounds, Kind, NOW, Node, Outcome, State, Uid, Work,
};

/// For this long after our own write, the watch may still show the node as it was before.
const ECHO: Duration = Duration::from_secs(300);

impl Gate {
    fn add(&mut self, dossier: Dossier) {
        let (uid, arrival) = (dossier.target.uid.clone(), self.next_serial());
        let (node, marks, ruled_after) = Default::default();
        let entry = Entry {
            dossier,
            node,
            work: NOW,
            exam: None,
            batch: 0,
            run: None,
            routine: Routine::default(),
            control_from: Duration::ZERO,
            locate_at: Duration::ZERO,
            recorded_boot: String::new(),
            shared_failures: 0,
            failed_calls: 0,
            ruled_after,
            remedy: Verdict::Ok,
            marks,
            arrival,
        };
        self.entries.insert(uid, entry);
    }

    /// Takes up a node where an earlier process left it. No test that was under way counts.
    pub(super) fn resume(&mut self, mut dossier: Dossier) {
        let (uid, gpus) = (
            dossier.target.uid.clone(),
            std::mem::take(&mut dossier.gpus),
        );
        dossier.state = match (dossier.state, dossier.grounds) {
            (State::Testing | State::Remedy, _) | (State::Rejected, Some(Grounds::Overdue)) => {
                State::Waiting
            }
            // The ledger may or may not have it, which the authority will find out.
            (State::Failed, _) if dossier.condemned_at.is_some() => State::Rejected,
            (state, _) => state,
        };
        self.breaker.resume(&dossier);
        if dossier.state == State::Quarantined && !dossier.flags.is_gone {
            self.quarantined.insert(uid.clone());
        }
        let has_no_agents = self.policy.agent_wait.is_none() && dossier.flags.is_agent_gone;
        self.add(dossier);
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
                entry.dossier.state == State::Passed
                    && entry.dossier.cause != BY_HAND
                    && entry.node.is_gated()
            };
            let stale = self
                .entries
                .values()
                .filter(is_stale)
                .map(|entry| entry.dossier.target.uid.clone());
            for uid in Vec::from_iter(stale) {
                self.enter(&uid, State::Waiting);
                self.entry(&uid).marks.may_be_untainted = true;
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
            self.add(Dossier::new(node.target.clone(), now));
            self.welcome(&node);
        }
        let entry = &self.entries[&uid];
        let is_echo = entry.marks.written.is_some_and(|at| now.uptime < at + ECHO);
        if node.version < entry.node.version && is_echo {
            return;
        }
        if entry.dossier.flags.is_gone {
            self.end_stranding(&uid);
            // Nobody knows what was done to it meanwhile, so a test that was under way counts no more.
            if self.entries[&uid].exam.is_some() {
                self.enter(&uid, State::Waiting);
            }
        }
        let entry = &self.entries[&uid];
        if entry.dossier.target != node.target || entry.dossier.flags.is_gone {
            let dossier = self.edit(&uid);
            (dossier.target, dossier.flags.is_gone) = (node.target.clone(), false);
        }
        self.held.note(&node, self.entries[&uid].dossier.state);
        self.entry(&uid).node = node;
        self.touched.insert(uid);
    }

    pub(super) fn gone(&mut self, uid: &Uid) {
        let Some(dossier) = self.entries.get(uid).map(|entry| &entry.dossier) else {
            return;
        };
        self.touched.insert(uid.clone());
        self.breaker.departed.insert(uid.clone());
        if dossier.flags.is_gone {
            return;
        }
        let (state, is_reported) = (dossier.state, dossier.flags.is_reported);
        let is_out_of_service = !dossier.is_in_service() && state != State::Terminated;
        if self.policy.enforce && is_out_of_service {
            self.edit(uid).flags.may_be_stranded = true;
            self.entry(uid).locate_at = Duration::ZERO;
        }
        match state {
            State::Outside | State::Admitted | State::Released | State::WouldAdmit => {
                let entry = self.entry(uid);
                (entry.work, entry.exam, entry.routine) = (NOW, None, Routine::default());
            }
            State::Terminated => {}
            // Only the provider can say whether the instance went with it.
            State::Terminating => self.edit(uid).flags.is_ending = true,
            _ => {
                let doubt = if is_reported {
                    "; its instance may still be running"
                } else {
                    ""
                };
                self.say(
                    uid,
                    Kind::Gone,
                    format!(
                        "it left the cluster, or our selector, in the state {}{doubt}",
                        state.name()
                    ),
                );
                match (state, self.entries[uid].work) {
                    // What it has printed may yet show a failed card.
                    (State::Testing, Work::Busy(call)) if self.dispatch.is_running(call) => {
                        self.edit(uid).state = State::Waiting;
                    }
                    (State::Testing, _) => _ = self.enter(uid, State::Waiting),
                    (State::Failed, _) => {}
                    _ => _ = self.enter(uid, state),
                }
            }
        }
        if state != State::Failed {
            self.controls.forget(uid);
        }
        self.peers.forget(uid);
        if matches!(
            self.entries[uid].dossier.trial,
            Some((_, Outcome::Pending | Outcome::Unsure))
        ) {
            self.count(uid, None);
        }
        self.edit(uid).flags.is_gone = true;
        self.entry(uid).node = Node::default();
        self.forget_news(uid);
        self.free_held(uid);
    }

    /// The taint says whose turn it is: whoever puts it on asks for a test, and whoever takes it off
    /// has admitted the node.
    pub(super) fn follow_taint(&mut self, uid: &Uid) {
        let Entry {
            dossier,
            node,
            marks,
            work,
            ..
        } = &self.entries[uid];
        let (state, is_gated) = (dossier.state, node.is_gated());
        match state {
            _ if dossier.flags.is_gone => {}
            _ if !self.policy.enforce => self.observe(uid),
            _ if dossier.flags.owes_taint && is_gated && !marks.is_busy => {
                self.edit(uid).flags.owes_taint = false
            }
            _ if dossier.flags.owes_taint => {}
            State::Outside if is_gated => _ = self.enter(uid, State::Waiting),
            State::Admitted | State::Released if is_gated => {
                self.start_over(uid, "it has the taint again")
            }
            State::Testing
            | State::Passed
            | State::Failed
            | State::Rejected
            | State::Quarantined
            | State::Terminating
            | State::Terminated
                if is_gated
                    && dossier.has_rebooted(node)
                    && dossier.cause != BY_HAND
                    && !matches!(work, Work::Busy(_)) =>
            {
                self.start_over(
                    uid,
                    "it has booted since its test, and may be another machine",
                );
            }
            State::Outside if !dossier.flags.has_served => {
                self.entry(uid).dossier.flags.has_served = true
            }
            State::Outside | State::Admitted | State::Released | State::Terminated => {}
            State::Terminating if dossier.flags.is_ending || matches!(work, Work::Busy(_)) => {}
            _ if is_gated => {}
            State::Passed => {
                self.entry(uid).marks.may_be_untainted = false;
                let dossier = self.enter(uid, State::Admitted);
                dossier.flags.has_served = true;
                dossier.clear_problem();
                let message = format!("admitted: {}", dossier.reason);
                self.say(uid, Kind::Admitted, message);
            }
            _ if marks.may_be_untainted => {
                let flags = &mut self.edit(uid).flags;
                (flags.owes_taint, flags.has_served) = (true, true);
                let message =
                    "an admission that no longer holds arrived late; tainting it again".into();
                self.say(uid, Kind::Recalled, message).cause = "gate.late_admission".into();
            }
            _ => {
                let reason = format!(
                    "someone else took its taint off, in the state {}",
                    state.name()
                );
                let is_unfit = dossier.flags.has_failed_card || dossier.faulty().next().is_some();
                // An unfit node is checked at once, so that its card stays on show.
                self.entry(uid).routine = if is_unfit {
                    Routine::default()
                } else {
                    Routine::after_order(self.now.uptime)
                };
                let dossier = self.enter(uid, State::Released);
                dossier.flags.is_released_unfit = is_unfit;
                (dossier.reason, dossier.flags.has_served) = (reason.clone(), true);
                if !dossier.flags.has_failed_card {
                    dossier.clear_problem();
                }
                dossier.grounds = None;
                self.controls.forget(uid);
                self.say(uid, Kind::Released, reason);
                self.count_if_pending(uid, Outcome::Unsure);
                self.waive_all(uid);
            }
        }
    }

    fn observe(&mut self, uid: &Uid) {
        let entry = self.entry(uid);
        let is_gated = entry.node.is_gated();
        let is_news = std::mem::replace(&mut entry.marks.is_stranded, is_gated) != is_gated;
        if entry.dossier.state == State::Outside && (is_gated || entry.node.has_gpus) {
            self.enter(uid, State::Waiting);
        }
        let warning = is_gated
            .then(|| "it has the taint, and without `enforce` nobody will release it".to_owned());
        if self.entries[uid].dossier.refusal != warning {
            self.edit(uid).refusal = warning.clone();
        }
        if let Some(warning) = warning.filter(|_| is_news) {
            self.say(uid, Kind::Stranded, warning);
        }
    }

    /// Forgets how it has fared, and tests it as if it were new.
    pub(super) fn start_over(&mut self, uid: &Uid, why: &str) {
        self.send_back(uid, State::Waiting);
        self.edit(uid).reason = why.to_owned();
        self.say(uid, Kind::Retest, format!("testing it again: {why}"));
    }

    pub(super) fn send_back(&mut self, uid: &Uid, state: State) {
        self.count(uid, None);
        self.controls.forget(uid);
        self.entry(uid).routine = Routine::default();
        let Entry {
            dossier,
            node,
            marks,
            ..
        } = &self.entries[uid];
        // An untainting that is under way would otherwise look like someone else's.
        let is_untainting = dossier.state == State::Passed && marks.is_busy;
        let owes_taint = self.policy.enforce && (!node.is_gated() || is_untainting);
        let dossier = self.enter(uid, state);
        let (old, is_suspended) = (dossier.flags, dossier.flags.is_suspended);
        // What is true of the node and its cards stays. What was true of its last test goes.
        dossier.flags = Flags {
            has_served: old.has_served || owes_taint,
            owes_taint,
            is_suspended,
            has_failed_card: old.has_failed_card,
            failed_in_service: old.failed_in_service,
            is_control: old.is_control,
            is_agent_gone: old.is_agent_gone,
            may_be_stranded: old.may_be_stranded,
            is_stranded: old.is_stranded,
            is_gone: old.is_gone,
            ..Flags::default()
        };
        (
            dossier.grounds,
            dossier.kept_since,
            dossier.attempts,
            dossier.phase,
        ) = (None, None, 0, None);
        dossier.cause.clear();
        // A suspension is settled from these.
        if !is_suspended {
            (dossier.condemned_at, dossier.evidence) = (None, None);
            dossier.gpus.iter_mut().for_each(|gpu| gpu.fault = None);
        }
    }

    /// A node that has served, or has a failed card, is held to the cards that it had. Fewer do not take their place.
    pub(super) fn identify(&mut self, uid: &Uid, gpus: Vec<Gpu>) {
        let dossier = &self.entries[uid].dossier;
        if !(dossier.flags.has_served || dossier.flags.has_failed_card)
            || gpus.len() >= dossier.gpus.len()
            || gpus.iter().any(|gpu| gpu.fault.is_some())
        {
            self.set_cards(uid, gpus);
        }
    }

    pub(super) fn set_cards(&mut self, uid: &Uid, mut gpus: Vec<Gpu>) {
        let dossier = self.edit(uid);
        if dossier.flags.is_suspended {
            for gpu in gpus.iter_mut().filter(|gpu| gpu.fault.is_none()) {
                gpu.fault = dossier
                    .faulty()
                    .find(|old| old.key() == gpu.key())
                    .and_then(|old| old.fault.clone());
            }
        }
        dossier.flags.may_skip_tests &=
            dossier.gpus.is_empty() || Gpu::are_same(&dossier.gpus, &gpus);
        let keys = BTreeSet::from_iter(gpus.iter().filter_map(Gpu::key));
        for key in std::mem::replace(&mut dossier.gpus, gpus)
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
    pub(super) fn twins(&self, uid: &Uid) -> impl Iterator<Item = (&Gpu, &Dossier)> {
        self.entries[uid].dossier.gpus.iter().flat_map(move |gpu| {
            let holders = gpu
                .key()
                .and_then(|key| self.holders.get(&key))
                .into_iter()
                .flatten();
            let others = holders
                .filter(move |holder| *holder != uid)
                .map(|holder| &self.entries[holder].dossier);
            others
                .filter(|other| other.is_live())
                .map(move |other| (gpu, other))
        })
    }

    /// Drops the nodes that have gone, once neither the breaker nor a termination needs them.
    pub(super) fn prune(&mut self) {
        // One that is kept only as history comes up again when it drops out of that.
        let mut departed = std::mem::take(&mut self.breaker.departed);
        departed.retain(|uid| !self.breaker.is_history(&self.entries[uid].dossier));
        self.breaker.departed = departed;
        let is_done = |uid: &&Uid| {
            let Entry { dossier, exam, .. } = &self.entries[*uid];
            dossier.flags.is_gone
                && exam.is_none()
                && self.controls.stage(uid).is_none()
                && !dossier.flags.may_be_stranded
                && dossier.state != State::Terminating
                && !dossier.flags.is_suspended
                && !self.edited.contains(uid)
        };
        for uid in Vec::from_iter(self.breaker.departed.iter().filter(is_done).cloned()) {
            self.count(&uid, None);
            self.set_cards(&uid, Vec::new());
            self.breaker.departed.remove(&uid);
            self.entries.remove(&uid);
            self.out.changes.closed.push(uid);
        }
    }
}
