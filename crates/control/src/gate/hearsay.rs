//! Evidence that came unasked: the kernel's errors, and other monitors' conditions.

use wattchdog_health::{Case, read};

use super::Alarm;

#[derive(Default)]
pub(super) struct Hearsay {
    pub log: String,
    pub alarms: Vec<Alarm>,
}

impl Hearsay {
    pub fn is_empty(&self) -> bool {
        self.log.is_empty() && self.alarms.is_empty()
    }

    /// It stands in for no phase.
    pub fn add_to(&self, case: &mut Case) {
        if !self.log.is_empty() {
            let phases = case.phases.clone();
            read::known(&[&self.log], case);
            case.phases = phases;
        }
        for Alarm { kind, message, .. } in &self.alarms {
            let card = Some(case.named_in(message))
                .filter(|named| named.len() == 1)
                .map(|named| named[0]);
            case.note(&Alarm::rule(kind), card, &format!("{kind}: {message}"));
        }
    }

    pub fn text(&self) -> String {
        let alarms = self
            .alarms
            .iter()
            .map(|own| format!("$ condition {}\n{}\n", own.id(), own.message));
        let log = (!self.log.is_empty()).then(|| format!("$ /dev/kmsg\n{}", self.log));
        log.into_iter().chain(alarms).collect()
    }
}
