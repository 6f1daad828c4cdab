//! Evidence that came unasked: the kernel's errors, the agent's signs, and other monitors' conditions.

use wattchdog_health::signs::Sign;
use wattchdog_health::{Evidence, read};

use super::MonitorCondition;

#[derive(Default)]
pub(super) struct PassiveSignals {
    pub log: String,
    pub signs: Vec<Sign>,
    pub monitor_conditions: Vec<MonitorCondition>,
}

impl PassiveSignals {
    pub fn is_empty(&self) -> bool {
        self.log.is_empty() && self.signs.is_empty() && self.monitor_conditions.is_empty()
    }

    /// It stands in for no phase.
    pub fn add_to(&self, evidence: &mut Evidence) {
        if !self.log.is_empty() {
            let phases = evidence.phases.clone();
            read::known(&[&self.log], evidence);
            evidence.phases = phases;
        }
        for sign in &self.signs {
            sign.add_to(evidence);
        }
        for MonitorCondition { kind, message, .. } in &self.monitor_conditions {
            let card = Some(evidence.named_in(message))
                .filter(|named| named.len() == 1)
                .map(|named| named[0]);
            evidence.note(
                MonitorCondition::rule(kind),
                card,
                &format!("{kind}: {message}"),
            );
        }
    }

    pub fn text(&self) -> String {
        let monitor_conditions = self
            .monitor_conditions
            .iter()
            .map(|condition| format!("$ condition {}\n{}\n", condition.id(), condition.message));
        let log = (!self.log.is_empty()).then(|| format!("$ /dev/kmsg\n{}", self.log));
        let signs = self
            .signs
            .iter()
            .map(|sign| format!("$ sign {}\n{}\n", sign.rule, sign.detail));
        log.into_iter()
            .chain(signs)
            .chain(monitor_conditions)
            .collect()
    }
}
