//! Another monitor may leave its condition standing through any number of boots. That is one fault, and one strike.

use wattchdog_health::ledger::{self, Event};
use wattchdog_health::{Card, Finding, RuleId};

use super::{Gate, MonitorCondition, Uid};

impl Gate {
    /// Remembers the boot in which each of the node's conditions was first seen.
    pub(super) fn follow_conditions(&mut self, uid: &Uid) {
        let entry = &self.entries[uid];
        let (standing, known) = (
            &entry.node.monitor_conditions,
            &entry.record.cursor.first_boots,
        );
        if standing.is_empty() && known.is_empty() {
            return;
        }
        let boot = self.place(uid).boot;
        let with_first_boot = |condition: &MonitorCondition| {
            let first = known.get(&condition.id()).unwrap_or(&boot);
            (!first.is_empty()).then(|| (condition.id(), first.clone()))
        };
        let first_boots = standing.iter().filter_map(with_first_boot).collect();
        if *known != first_boots {
            self.edit(uid).cursor.first_boots = first_boots;
        }
    }

    /// `rule` is that of a condition which has stood since an earlier boot.
    pub(super) fn is_old_condition(&self, uid: &Uid, rule: &RuleId) -> bool {
        let entry = &self.entries[uid];
        let conditions = entry.node.monitor_conditions.iter();
        conditions
            .filter(|condition| MonitorCondition::rule(&condition.kind) == *rule)
            .filter_map(|condition| entry.record.cursor.first_boots.get(&condition.id()))
            .any(|first| *first != self.place(uid).boot)
    }

    /// Takes the strike off each card in `events` that only old conditions would give one. `findings` are of `cards`.
    pub(super) fn spare_old_conditions(
        &self,
        uid: &Uid,
        findings: &[Finding],
        cards: &[Card],
        events: &mut [Event],
    ) {
        let is_fresh = |finding: &&Finding| {
            finding.verdict.is_strike() && !self.is_old_condition(uid, &finding.rule)
        };
        let struck = findings
            .iter()
            .filter(is_fresh)
            .filter_map(|finding| cards.get(finding.card?));
        let keys = Vec::from_iter(
            struck.map(|card| ledger::key(card.uuid.as_ref(), card.serial.as_ref())),
        );
        for event in events {
            event.strike &= keys.contains(&event.key());
        }
    }
}
