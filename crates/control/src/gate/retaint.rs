//! What agents and other monitors say of a node, and taking it out of service for that.

use std::collections::HashMap;
use std::time::Duration;

use wattchdog_health::ledger::{self, Batch, Check, Entries};
use wattchdog_health::{Card, Evidence, RuleId, Verdict, read};
use wattchdog_text::display::excerpt;

use super::breaker::is_most;
use super::controls::Stage;
use super::record::AGENT_GONE;
use super::signals::PassiveSignals;
use super::{
    Cause, Entry, Gate, Gpu, Kind, MonitorCondition, NOW, NodeState, Transition, Uid, Work,
};
use crate::agent_report::AgentReport;
use crate::{RefusalCode, ShownRefusal, floor};

/// A node that someone has released with a bad card would be terminated if it were tainted again. They may
/// have meant to prevent that, so they have this long to pardon the card or hold the node.
const RELEASE_LASTS: Duration = Duration::from_secs(86_400);
const ASK_EVERY: Duration = Duration::from_secs(15);

/// A reason to test a node again.
#[derive(Clone)]
pub(super) struct Concern {
    pub cause: Cause,
    reason: String,
    verdict: Verdict,
    pub certainty: Certainty,
    /// The cheap phases will do, if the node has work.
    pub may_skip_tests: bool,
    /// What the ledger is to learn at once, since a later test may find the card gone.
    pub sightings: Batch,
}

/// The floor holds back a doubt. A node with a lost or condemned card is no capacity to protect.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Certainty {
    Doubt,
    /// A card failed a routine check. That is certain once a control has confirmed it.
    AfterControl,
    /// Another monitor says so. That is certain unless it says something of most nodes.
    UnlessWidespread,
    Certain,
}

impl Concern {
    pub fn new(cause: Cause, reason: &str, verdict: Verdict, certainty: Certainty) -> Self {
        let sightings = Batch::default();
        Self {
            cause,
            reason: reason.into(),
            verdict,
            certainty,
            may_skip_tests: false,
            sightings,
        }
    }

    pub fn condemned() -> Self {
        Self::new(
            Cause::CONDEMNED,
            "the ledger condemns one of its cards",
            Verdict::Condemn,
            Certainty::Certain,
        )
    }

    pub fn changed() -> Self {
        Self::new(
            Cause::GpusChanged,
            "its GPUs have changed",
            Verdict::Inconclusive,
            Certainty::Doubt,
        )
    }

    fn lost(reason: &str) -> Self {
        Self::new(
            Cause::Rule(RuleId::GpuLost),
            reason,
            Verdict::Lost,
            Certainty::Certain,
        )
    }

    /// Nothing is known against the node, and it is only to be looked at.
    fn recheck(cause: Cause, reason: &str) -> Self {
        Self {
            may_skip_tests: true,
            ..Self::new(cause, reason, Verdict::Inconclusive, Certainty::Doubt)
        }
    }
}

/// Of the GPU nodes that have been in service.
#[derive(Clone, Copy)]
pub(super) struct Capacity {
    serving: usize,
    all: usize,
    /// With a condition of another monitor's.
    with_conditions: usize,
}

impl Gate {
    pub(super) fn take_agent_reports(&mut self, all: Vec<AgentReport>) {
        let since = all
            .iter()
            .map(|agent_report| agent_report.serial)
            .min()
            .unwrap_or(i64::MAX);
        self.agent_reports.extend(
            all.into_iter()
                .map(|agent_report| (agent_report.node.clone(), agent_report)),
        );
        let is_fresh = |entry: &Entry| {
            self.agent_reports
                .get(&entry.record.target.name)
                .is_some_and(|report| report.serial >= since)
        };
        self.touched.extend(
            self.entries
                .iter()
                .filter(|(_, entry)| is_fresh(entry))
                .map(|(uid, _)| uid.clone()),
        );
    }

    pub(super) fn agents_calling(&mut self, agents: &HashMap<String, bool>) {
        let has_changed = |entry: &&Entry| {
            let record = &entry.record;
            !record.is_gone()
                && agents.get(&record.target.name) == Some(&record.flags.is_agent_gone)
        };
        for uid in Vec::from_iter(
            self.entries
                .values()
                .filter(has_changed)
                .map(|entry| entry.record.target.uid.clone()),
        ) {
            self.put_on_record(&uid);
            let record = self.edit(&uid);
            record.flags.is_agent_gone ^= true;
            if record.has_lost_its_agent() {
                self.emit(&uid, Kind::AgentGone, AGENT_GONE.into());
            } else if !record.flags.is_agent_gone {
                self.emit(&uid, Kind::AgentBack, "its agent is calling again".into());
                self.check_at_once(&uid);
            }
        }
    }

    /// Not what the last machine with this name said.
    pub(super) fn agent_report_of(&self, uid: &Uid) -> Option<&AgentReport> {
        let Entry { record, node, .. } = &self.entries[uid];
        self.agent_reports
            .get(&record.target.name)
            .filter(|agent_report| match &agent_report.uid {
                Some(named_uid) => named_uid == uid,
                None => node.boot.is_empty() || node.boot == agent_report.boot,
            })
    }

    fn unread(&self, uid: &Uid) -> Option<&AgentReport> {
        self.agent_report_of(uid)
            .filter(|agent_report| agent_report.serial > self.entries[uid].record.cursor.serial)
    }

    pub(super) fn forget_agent_report(&mut self, uid: &Uid) {
        let target = self.entries[uid].record.target.clone();
        if self
            .agent_reports
            .get(&target.name)
            .is_some_and(|agent_report| {
                agent_report
                    .uid
                    .as_ref()
                    .is_none_or(|named_uid| named_uid == uid)
            })
        {
            self.agent_reports.remove(&target.name);
        }
        self.out
            .changes
            .void_reports
            .extend(self.policy.agent_wait.map(|_| target));
    }

    pub(super) fn signals(&self, uid: &Uid) -> PassiveSignals {
        let Entry { record, node, .. } = &self.entries[uid];
        let from = |agent_report: &AgentReport| {
            if agent_report.boot == record.cursor.boot {
                record.cursor.log_from
            } else {
                0
            }
        };
        let monitor_conditions = node
            .monitor_conditions
            .iter()
            .filter(|monitor_condition| !record.cursor.waived.contains(&monitor_condition.id()));
        PassiveSignals {
            log: self
                .agent_report_of(uid)
                .map(|agent_report| agent_report.log.since(from(agent_report)))
                .unwrap_or_default(),
            monitor_conditions: monitor_conditions.cloned().collect(),
        }
    }

    /// What its agent has said so far calls for no further test.
    pub(super) fn catch_up(&mut self, uid: &Uid) {
        let Some((serial, boot)) = self
            .unread(uid)
            .map(|agent_report| (agent_report.serial, agent_report.boot.clone()))
        else {
            return;
        };
        let cursor = &mut self.edit(uid).cursor;
        cursor.log_from = if cursor.boot == boot {
            cursor.log_from
        } else {
            0
        };
        (cursor.serial, cursor.boot) = (serial, boot);
    }

    /// An error stays in the kernel's log after the reset that mended it.
    pub(super) fn waive_log(&mut self, uid: &Uid) {
        self.catch_up(uid);
        if let Some(end) = self
            .agent_report_of(uid)
            .map(|agent_report| agent_report.log.end())
        {
            self.edit(uid).cursor.log_from = end;
        }
    }

    /// Someone has put it into service as it is.
    pub(super) fn waive_all(&mut self, uid: &Uid) {
        self.waive_log(uid);
        if let Some(mut gpus) = self.agent_report_of(uid).map(AgentReport::gpus) {
            gpus.retain(|gpu| gpu.key().is_some());
            if gpus.len() < self.entries[uid].record.gpus.len() {
                self.set_cards(uid, gpus);
            }
        }
        self.edit(uid).cursor.waived = self.entries[uid]
            .node
            .monitor_conditions
            .iter()
            .map(MonitorCondition::id)
            .collect();
    }

    /// A new node joins before its agent and its driver have started, which is no fault.
    pub(super) fn awaits_agent(&mut self, uid: &Uid) -> bool {
        let Some(wait) = self.policy.agent_wait else {
            return false;
        };
        let left = wait.saturating_sub(self.now.since(self.entries[uid].record.since));
        let reason = match self.agent_report_of(uid) {
            _ if left.is_zero() => return false,
            None => "its agent has not called yet".to_owned(),
            Some(agent_report) if agent_report.gpus().is_empty() => {
                format!(
                    "its agent is waiting for the driver ({})",
                    excerpt(&agent_report.identity, 200)
                )
            }
            Some(_) => return false,
        };
        let record = &self.entries[uid].record;
        if record.cause.is_none() && record.reason != reason {
            self.edit(uid).reason = reason;
        }
        self.wake(uid, self.now.uptime + left);
        true
    }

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

    fn concerns(&self, uid: &Uid) -> Vec<Concern> {
        let Entry {
            record, routine, ..
        } = &self.entries[uid];
        let suspicion = record
            .flags
            .is_suspect
            .then(|| Concern::recheck(Cause::Restores, "its servers keep needing restores"));
        let failure = record.problem.as_ref().filter(|_| {
            record.flags.has_failed_card && matches!(record.state, NodeState::Released { .. })
        });
        let failure = failure.map(|failure| {
            Concern::new(
                failure.cause.clone(),
                &failure.reason,
                Verdict::Condemn,
                Certainty::Certain,
            )
        });
        [
            suspicion,
            routine.concern().cloned(),
            failure,
            self.concern_in_agent_report(uid),
            self.fault(uid),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    /// Why the node is not tainted for this concern, as a clause.
    fn obstacle(&mut self, uid: &Uid, concern: &Concern) -> Option<ShownRefusal> {
        let is_certain = match concern.certainty {
            Certainty::Doubt => false,
            Certainty::AfterControl => self.controls.stage(uid) == Some(Stage::Confirmed),
            Certainty::UnlessWidespread => {
                !is_most(self.capacity().with_conditions, self.capacity().all)
            }
            Certainty::Certain => true,
        };
        let Entry { record, node, .. } = &self.entries[uid];
        let is_just_released = record.state == (NodeState::Released { is_unfit: true })
            && self.now.since(record.since) < RELEASE_LASTS;
        if self.breaker.is_tripped() && concern.verdict <= Verdict::Inconclusive {
            // With the tests in doubt, a node that is only to be looked at might never come back.
            Some(RefusalCode::Tripped.with_text("the breaker has tripped"))
        } else if concern.verdict == Verdict::Condemn && is_just_released {
            Some(
                RefusalCode::Released
                    .with_text("someone took its taint off, which holds for a day"),
            )
        } else if node.takes_work() && !is_certain && !self.can_spare_a_node() {
            Some(RefusalCode::Floor.with_text("too few nodes would be left"))
        } else {
            None
        }
    }

    fn concern_in_agent_report(&self, uid: &Uid) -> Option<Concern> {
        let (record, agent_report) = (&self.entries[uid].record, self.unread(uid)?);
        let listed = agent_report.gpus();
        let gpus = Vec::from_iter(listed.iter().filter(|gpu| gpu.key().is_some()).cloned());
        let has_changed =
            !gpus.is_empty() && !record.gpus.is_empty() && !Gpu::are_same(&gpus, &record.gpus);
        if agent_report.is_refused {
            Some(Concern::condemned())
        } else if listed.is_empty()
            && self.policy.judge.weigh(&agent_report.evidence()).verdict == Verdict::Lost
        {
            // A driver that is being replaced lists no cards either, and says something else.
            Some(Concern::lost("its driver has lost its GPUs"))
        } else if has_changed && gpus.len() < record.gpus.len() {
            let missing = record
                .gpus
                .iter()
                .filter(|known| !gpus.iter().any(|gpu| gpu.is(known)));
            Some(Concern::lost(&format!(
                "its driver no longer lists {}",
                Vec::from_iter(missing.map(Gpu::name)).join(", ")
            )))
        } else if has_changed {
            Some(Concern::changed())
        } else {
            (agent_report.boot != record.cursor.boot)
                .then(|| Concern::recheck(Cause::Rebooted, "it has rebooted"))
        }
    }

    /// The cards to read an agent's log or a condition beside.
    fn known_cards(&self, uid: &Uid) -> Evidence {
        let Some(agent_report) = self.agent_report_of(uid) else {
            let card = |gpu: &Gpu| Card {
                uuid: gpu.uuid.clone(),
                serial: gpu.serial.clone(),
                ..Card::default()
            };
            return Evidence {
                cards: self.entries[uid].record.gpus.iter().map(card).collect(),
                ..Evidence::default()
            };
        };
        // A card that the driver lists has started, even if the log says that one try failed.
        let mut cards = agent_report.evidence().cards;
        cards
            .iter_mut()
            .for_each(|card| card.is_examined = card.is_listed);
        Evidence {
            cards,
            ..Evidence::default()
        }
    }

    pub(super) fn fault(&self, uid: &Uid) -> Option<Concern> {
        let signals = self.signals(uid);
        if signals.is_empty() {
            return None;
        }
        let (agent_report, mut evidence) = (self.agent_report_of(uid), self.known_cards(uid));
        signals.add_to(&mut evidence);
        let judgement = self.policy.judge.weigh(&evidence);
        // One that would condemn and names no card is inconclusive, and still the user's choice of a fault.
        let is_condition = |rule: &RuleId| {
            signals
                .monitor_conditions
                .iter()
                .any(|monitor_condition| MonitorCondition::rule(&monitor_condition.kind) == *rule)
        };
        let worst = judgement.findings.iter().find(|finding| {
            finding.verdict > Verdict::Inconclusive || is_condition(&finding.rule)
        })?;

        let raw = format!(
            "$ identity\n{}\n{}",
            agent_report.map_or("", |agent_report| &agent_report.identity),
            signals.text()
        );
        let check = Check {
            evidence: &evidence,
            judgement: &judgement,
            entries: &Entries::default(),
            place: self.place(uid),
            by: self.policy.name.clone(),
            digest: ledger::digest(&raw),
            now: self.now.wall,
            policy: self.policy.ledger,
        };
        // A decision has no verdict, and is left to the test and the authority.
        let mut events = check.events().0;
        events.retain(|event| event.verdict > Some(Verdict::Inconclusive));
        let sightings = Batch {
            events,
            evidence: [(check.digest, raw)].into(),
        };
        let certainty = match worst.verdict {
            Verdict::Lost | Verdict::Condemn if is_condition(&worst.rule) => {
                Certainty::UnlessWidespread
            }
            Verdict::Lost | Verdict::Condemn => Certainty::Certain,
            _ => Certainty::Doubt,
        };
        // The user chose the condition as a fault, although it names no card.
        let verdict = worst.verdict.max(Verdict::Config);
        Some(Concern {
            sightings,
            ..Concern::new(
                Cause::Rule(worst.rule.clone()),
                &worst.in_words(&evidence),
                verdict,
                certainty,
            )
        })
    }

    /// A node that was in service before any agent looked may have had a reset since its old errors. No
    /// reset mends one that calls for a reboot, so the log counts from the first of those.
    fn skip_old_errors(&mut self, uid: &Uid) {
        let Entry { record, node, .. } = &self.entries[uid];
        let is_serving = !node.is_gated() && (record.is_in_service() || !self.policy.enforce);
        let Some(agent_report) = self
            .agent_report_of(uid)
            .filter(|_| is_serving && record.cursor.boot.is_empty())
        else {
            return;
        };
        let outlasts_reset = |line: &str| {
            let mut evidence = self.known_cards(uid);
            read::known(&[line], &mut evidence);
            self.policy.judge.weigh(&evidence).verdict >= Verdict::Reboot
        };
        let first = agent_report
            .log
            .lines()
            .find(|(_, line)| outlasts_reset(line))
            .map_or(u64::MAX, |(number, _)| number);
        let (boot, log_from) = (
            agent_report.boot.clone(),
            first.min(agent_report.log.followed_from),
        );
        let cursor = &mut self.edit(uid).cursor;
        (cursor.boot, cursor.log_from) = (boot, log_from);
    }

    /// Only the taint goes back on, so what is running there runs on.
    fn watch_over(&mut self, uid: &Uid) {
        let weighed = self
            .concerns(uid)
            .into_iter()
            .map(|concern| (self.obstacle(uid, &concern), concern));
        // The worst of those that nothing stands in the way of, or else the worst of all.
        let worst = weighed.max_by_key(|(obstacle, concern)| {
            (obstacle.is_none(), concern.verdict, !concern.may_skip_tests)
        });
        let Some((
            obstacle,
            Concern {
                cause,
                reason,
                verdict,
                may_skip_tests,
                sightings,
                ..
            },
        )) = worst
        else {
            // An error that is no fault by itself may be one beside a fresh reading of the cards.
            if self.unread(uid).is_some() && !self.signals(uid).is_empty() {
                self.check_soon(uid);
            }
            self.catch_up(uid);
            return self.show_last_check(uid);
        };
        let (now, Entry { record, node, .. }) = (self.now, &self.entries[uid]);
        let is_serving = node.takes_work();
        let is_known = record.problem.is_some()
            && record
                .refusal
                .as_ref()
                .is_some_and(|said| said.text.starts_with(&reason));
        if !is_known {
            self.write_down(uid, sightings);
            if obstacle.is_some() || verdict > Verdict::Inconclusive {
                self.edit(uid).note_problem(now, &cause, &reason, verdict);
            }
        }
        if let Some(why) = obstacle {
            self.put_on_record(uid);

            self.show_refusal(
                uid,
                why.code.with_text(format!("{reason}; not tainted: {why}")),
            );
            // On a grid, so that the timers of one node do not pile up.
            let (now, every) = (self.now.uptime.as_secs(), ASK_EVERY.as_secs());
            return self.wake(uid, Duration::from_secs(now - now % every + every));
        }
        if let Some(capacity) = &mut self.capacity {
            capacity.serving = capacity.serving.saturating_sub(is_serving.into());
        }
        self.send_back(uid, Transition::StartOver);
        let record = self.edit(uid);
        (record.cause, record.reason) = (Some(Cause::Retainted), reason.clone());
        record.flags.may_skip_tests = may_skip_tests;
        record.flags.failed_in_service = verdict > Verdict::Inconclusive;
        record.flags.has_failed_card |= verdict == Verdict::Condemn && cause != Cause::CONDEMNED;
        self.emit(
            uid,
            Kind::Retainted,
            format!("tainted, and testing it again: {reason}"),
        )
        .cause = Some(cause.to_string());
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

    pub(super) fn can_spare_a_node(&mut self) -> bool {
        let Capacity { serving, all, .. } = self.capacity();
        floor::can_spare(serving, all, self.policy.floor)
    }

    /// Counted once a step.
    fn capacity(&mut self) -> Capacity {
        *self.capacity.get_or_insert_with(|| {
            let mut capacity = Capacity {
                serving: 0,
                all: 0,
                with_conditions: 0,
            };
            for entry in self
                .entries
                .values()
                .filter(|entry| entry.record.is_live() && entry.is_gpu_node())
            {
                capacity.serving += usize::from(entry.is_serving() && entry.node.takes_work());
                capacity.all += usize::from(entry.is_serving() || entry.record.flags.has_served);
                capacity.with_conditions += usize::from(!entry.node.monitor_conditions.is_empty());
            }
            capacity
        })
    }
}
