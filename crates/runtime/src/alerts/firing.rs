//! The set of alerts that are firing, and how one look's differs from the last.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use wattchdog_control::Moment;

use super::{Alert, Severity};
use crate::journal::{self, Record};

/// An alert that reaches another stage is told again, at most this often.
pub const TELL_AGAIN_AFTER: Duration = Duration::from_secs(300);

/// By name, and then by subject.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Firing(BTreeMap<String, BTreeMap<String, Alert>>);

/// What has become of an alert since the last look.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Began,
    Ended,
    /// Its receivers are told again.
    Updated,
    /// Only the pages show it.
    Reworded,
}

impl Change {
    pub fn is_told(self) -> bool {
        self != Self::Reworded
    }

    pub fn resolved_at(self, now: Moment) -> Option<Timestamp> {
        (self == Self::Ended).then_some(now.wall)
    }

    pub fn record(self, alert: &Alert, now: Moment) -> Record {
        let subject = if alert.subject.is_empty() {
            journal::SERVICE
        } else {
            &alert.subject
        };
        journal::alert(&alert.name, self != Self::Ended, &alert.summary).about(subject, now)
    }
}

impl Firing {
    pub fn get(&self, name: &str, subject: &str) -> Option<&Alert> {
        self.0.get(name)?.get(subject)
    }

    pub fn has(&self, name: &str, subject: &str) -> bool {
        self.get(name, subject).is_some()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Alert> {
        self.0.values().flat_map(BTreeMap::values)
    }

    pub fn count(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    /// The critical ones first.
    pub fn by_severity(&self) -> Vec<Alert> {
        let mut all = Vec::from_iter(self.iter().cloned());
        all.sort_by_key(|alert| alert.severity != Severity::Critical.into_str());
        all
    }

    /// Takes the place of one with the same name and subject.
    pub fn insert(&mut self, alert: Alert) {
        self.0
            .entry(alert.name.clone())
            .or_default()
            .insert(alert.subject.clone(), alert);
    }

    pub fn apply(&mut self, alert: &Alert, change: Change) {
        match change {
            Change::Ended => {
                _ = self
                    .0
                    .get_mut(&alert.name)
                    .map(|alerts| alerts.remove(&alert.subject))
            }
            Change::Began | Change::Updated | Change::Reworded => self.insert(alert.clone()),
        }
    }

    /// Those that end come first, so the last that a receiver hears of a subject is what fires.
    pub fn changes_to(&self, after: &Self) -> Vec<(Alert, Change)> {
        let mut changes = Vec::new();
        for old in self
            .iter()
            .filter(|old| !after.has(&old.name, &old.subject))
        {
            changes.push((old.clone(), Change::Ended));
        }
        let mut fresh = Vec::new();
        for new in after.iter() {
            match self.get(&new.name, &new.subject) {
                None => fresh.push((new.clone(), Change::Began)),
                Some(old) if old.updated != new.updated => {
                    fresh.push((new.clone(), Change::Updated))
                }
                Some(old) if old != new => fresh.push((new.clone(), Change::Reworded)),
                Some(_) => {}
            }
        }
        fresh.sort_by_key(|(alert, change)| {
            (
                !change.is_told(),
                alert.severity != Severity::Critical.into_str(),
            )
        });
        changes.extend(fresh);
        changes
    }
}

impl FromIterator<Alert> for Firing {
    fn from_iter<Alerts: IntoIterator<Item = Alert>>(alerts: Alerts) -> Self {
        let mut firing = Self::default();
        for alert in alerts {
            firing.insert(alert);
        }
        firing
    }
}

/// Builds one look's alerts on those of the last.
pub(super) struct Look<'a> {
    pub now: Moment,
    pub before: &'a Firing,
    pub after: Firing,
}

impl<'a> Look<'a> {
    pub fn new(now: Moment, before: &'a Firing) -> Self {
        Self {
            now,
            before,
            after: Firing::default(),
        }
    }

    /// Whether its receivers heard of it less than [`TELL_AGAIN_AFTER`] ago.
    pub fn was_just_told(&self, alert: &Alert) -> bool {
        self.now
            .wall
            .duration_since(alert.updated.unwrap_or(alert.since))
            .unsigned_abs()
            < TELL_AGAIN_AFTER
    }

    pub fn raise(&mut self, name: &str, subject: &str, severity: Severity, summary: String) {
        self.raise_at_stage(name, subject, severity, "", summary);
    }

    /// An alert always has the present words and its first time. Its receivers are told again only when
    /// `stage` is not the one that they last heard; an empty one is no change. Of two with one name and
    /// subject, the first stands.
    pub fn raise_at_stage(
        &mut self,
        name: &str,
        subject: &str,
        severity: Severity,
        stage: &str,
        summary: String,
    ) {
        if self.after.has(name, subject) {
            return;
        }
        let mut alert = Alert::new(name, subject, severity, summary, self.now.wall);
        alert.stage = stage.to_owned();
        if let Some(old) = self.before.get(name, subject) {
            alert.since = old.since;
            alert.updated = old.updated;
            let is_new = !stage.is_empty() && !old.stage.is_empty() && stage != old.stage;
            if is_new && !self.was_just_told(old) {
                alert.updated = Some(self.now.wall);
            } else if !old.stage.is_empty() {
                alert.stage.clone_from(&old.stage);
            }
        }
        self.after.insert(alert);
    }

    /// Lets an alert go on as it is, if it was firing.
    pub fn keep(&mut self, name: &str, subject: &str) {
        if let Some(old) = self.before.get(name, subject)
            && !self.after.has(name, subject)
        {
            self.after.insert(old.clone());
        }
    }
}
