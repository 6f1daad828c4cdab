//! Keeps what each node's agent has said, and how much of that has been dealt with.

use std::collections::HashMap;

use wattchdog_health::signs::Sign;
use wattchdog_health::{RuleId, Verdict, read};
use wattchdog_text::display::excerpt;

use super::record::AGENT_GONE;
use super::signals::PassiveSignals;
use super::{Entry, Gate, Kind, MonitorCondition, Uid};
use crate::agent_report::AgentReport;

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

    pub(super) fn unread(&self, uid: &Uid) -> Option<&AgentReport> {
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
        let signs = self
            .agent_report_of(uid)
            .into_iter()
            .flat_map(|agent_report| &agent_report.signs);
        PassiveSignals {
            signs: signs
                .filter(|sign| !record.cursor.waived.contains(&sign.id()))
                .cloned()
                .collect(),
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

    /// An operator has dealt with all that its agent has told of.
    pub(super) fn waive_log(&mut self, uid: &Uid) {
        self.catch_up(uid);
        if let Some(end) = self
            .agent_report_of(uid)
            .map(|agent_report| agent_report.log.end())
        {
            self.edit(uid).cursor.log_from = end;
        }
        self.waive_signs(uid, |_| true);
    }

    /// An error stays in the kernel's log after the reset that mended it. One that calls for a reboot still counts.
    pub(super) fn waive_what_a_reset_mends(&mut self, uid: &Uid) {
        self.catch_up(uid);
        if let Some(agent_report) = self.agent_report_of(uid) {
            let from = self.entries[uid].record.cursor.log_from;
            let first = self.first_error_past_reset(uid, agent_report, from);
            let log_from = first.unwrap_or(agent_report.log.end());
            self.edit(uid).cursor.log_from = log_from;
        }
        self.waive_signs(uid, |verdict| verdict == Verdict::Reset);
    }

    /// The number of the first line from `from` on that no reset mends.
    fn first_error_past_reset(
        &self,
        uid: &Uid,
        agent_report: &AgentReport,
        from: u64,
    ) -> Option<u64> {
        let outlasts_reset = |line: &str| {
            let mut evidence = self.known_cards(uid);
            read::known(&[line], &mut evidence);
            self.policy.judge.weigh(&evidence).verdict >= Verdict::Reboot
        };
        let mut lines = agent_report.log.lines();
        let (number, _) = lines.find(|(number, line)| *number >= from && outlasts_reset(line))?;
        Some(number)
    }

    /// Returns those that it has waived, which are the ones with such a verdict.
    pub(super) fn waive_signs(
        &mut self,
        uid: &Uid,
        is_waived: impl Fn(Verdict) -> bool,
    ) -> Vec<Sign> {
        let mut signs = self.signals(uid).signs;
        signs.retain(|sign| is_waived(self.policy.judge.verdict_of(&RuleId::parse(&sign.rule))));
        if !signs.is_empty() {
            let standing = self.standing_ids(uid);
            let waived = &mut self.edit(uid).cursor.waived;
            waived.retain(|id| standing.contains(id));
            waived.extend(signs.iter().map(Sign::id));
        }
        signs
    }

    /// Of its agent's signs and other monitors' conditions.
    fn standing_ids(&self, uid: &Uid) -> Vec<String> {
        let signs = self
            .agent_report_of(uid)
            .into_iter()
            .flat_map(|agent_report| &agent_report.signs);
        let conditions = self.entries[uid].node.monitor_conditions.iter();
        signs
            .map(Sign::id)
            .chain(conditions.map(MonitorCondition::id))
            .collect()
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
        self.edit(uid).cursor.waived = self.standing_ids(uid);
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

    /// A node that was in service before any agent looked may have had a reset since its old errors. No
    /// reset mends one that calls for a reboot, so the log counts from the first of those.
    pub(super) fn skip_old_errors(&mut self, uid: &Uid) {
        let Entry { record, node, .. } = &self.entries[uid];
        let is_serving = !node.is_gated() && (record.is_in_service() || !self.policy.enforce);
        let Some(agent_report) = self
            .agent_report_of(uid)
            .filter(|_| is_serving && record.cursor.boot.is_empty())
        else {
            return;
        };
        let first = self
            .first_error_past_reset(uid, agent_report, 0)
            .unwrap_or(u64::MAX);
        let (boot, log_from) = (
            agent_report.boot.clone(),
            first.min(agent_report.log.followed_from),
        );
        let cursor = &mut self.edit(uid).cursor;
        (cursor.boot, cursor.log_from) = (boot, log_from);
    }
}
