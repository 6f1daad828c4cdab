//! Alerts and their notifications while the store cannot keep them. Pure.
//!
//! It starts from the alerts that the store last had. Those about this process's servers follow what its
//! loops see, and the rest stay as they were.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use wattchdog_control::Moment;
use wattchdog_text::display::excerpt;

use super::firing::Look;
use super::{Alert, Change, Firing, Notification, Severity, Survey, servers};
use crate::journal::Record;
use crate::vitals::Servers;

pub const STORE_DOWN: &str = "StoreDown";
/// Of records, and of each receiver's notifications. The oldest make room.
const MOST_KEPT: usize = 10_000;
const LONGEST_ERROR: usize = 300;

/// What a store must be told when it is back.
#[derive(Default)]
pub struct Handover {
    /// From the alerts that it had to those that are firing.
    pub changes: Vec<(Alert, Change)>,
    pub records: Vec<Record>,
    /// Each receiver that was notified from memory, with what it has yet to take.
    pub unsent: BTreeMap<String, Vec<Notification>>,
}

impl Handover {
    pub fn size(&self) -> usize {
        self.changes.len() + self.records.len() + self.unsent.values().map(Vec::len).sum::<usize>()
    }
}

struct Waiting {
    notification: Notification,
    /// An uptime. `None` while it is being sent.
    not_before: Option<Duration>,
}

pub(super) struct Memory {
    stored: Firing,
    pub firing: Firing,
    /// The keys of servers that have been unwell meanwhile. Their alerts are ours to end.
    keys: BTreeSet<String>,
    records: VecDeque<Record>,
    queues: BTreeMap<String, VecDeque<Waiting>>,
    last_id: i64,
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MOST_KEPT {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl Memory {
    pub fn new(stored: Firing) -> Self {
        let (keys, records, queues) = Default::default();
        Self {
            firing: stored.clone(),
            stored,
            keys,
            records,
            queues,
            last_id: 0,
        }
    }

    /// One that is new is told what is firing.
    pub fn set_receivers(&mut self, now: Moment, names: &[String]) {
        self.queues.retain(|name, _| names.contains(name));
        for name in names {
            if self.queues.contains_key(name) {
                continue;
            }
            self.queues.insert(name.clone(), VecDeque::new());
            for (alert, change) in self.stored.changes_to(&self.firing) {
                if change.is_told() {
                    self.post(name, &alert, change, now);
                }
            }
        }
    }

    /// Returns the records of what has changed.
    pub fn look(&mut self, now: Moment, host: &str, error: &str, servers: Servers) -> Vec<Record> {
        let Servers {
            unwell,
            well,
            well_workloads,
        } = servers;
        let unwell_keys = BTreeSet::from_iter(unwell.iter().map(|server| server.key().to_owned()));
        self.keys.extend(unwell_keys.iter().cloned());

        let mut look = Look::new(now, &self.firing);
        let summary = format!(
            "wattchdog on {host} cannot use its store, so it restores nothing and new nodes wait: {}",
            excerpt(error, LONGEST_ERROR)
        );
        look.raise(STORE_DOWN, host, Severity::Critical, summary);
        for alert in self.firing.iter() {
            // Of a server that another watcher has taken over, we know nothing more.
            let is_our_server = unwell_keys.contains(&alert.subject)
                || well.contains(&alert.subject)
                || (well_workloads.contains(&alert.subject) && self.keys.contains(&alert.subject));
            if !(is_our_server && servers::FROM_SIGHT.contains(&alert.name.as_str())) {
                look.keep(&alert.name, &alert.subject);
            }
        }
        servers::raise_all(
            &mut look,
            &Survey {
                subjects: unwell,
                ..Survey::default()
            },
        );

        let after = look.after;
        let mut changes = self.firing.changes_to(&after);
        changes.retain(|(_, change)| change.is_told());
        self.firing = after;
        let receivers = Vec::from_iter(self.queues.keys().cloned());
        let mut records = Vec::new();
        for (alert, change) in changes {
            for receiver in &receivers {
                self.post(receiver, &alert, change, now);
            }
            let record = change.record(&alert, now);
            push_bounded(&mut self.records, record.clone());
            records.push(record);
        }
        records
    }

    fn post(&mut self, receiver: &str, alert: &Alert, change: Change, now: Moment) {
        // Far above the store's ids, and not used again after a restart.
        self.last_id = now.wall.as_microsecond().max(self.last_id + 1);
        let resolved = change.resolved_at(now);
        let notification = Notification {
            id: self.last_id,
            alert: alert.clone(),
            resolved,
            attempts: 0,
        };
        if let Some(queue) = self.queues.get_mut(receiver) {
            push_bounded(
                queue,
                Waiting {
                    notification,
                    not_before: Some(Duration::ZERO),
                },
            );
        }
    }

    /// The receiver's oldest that is due, and that has none about its subject before it.
    pub fn take(&mut self, receiver: &str, now: Moment, may_retry: bool) -> Option<Notification> {
        let mut held_subjects = BTreeSet::new();
        for Waiting {
            notification,
            not_before,
        } in self.queues.get_mut(receiver)?
        {
            let is_first = held_subjects.insert(notification.alert.subject.clone());
            let is_due = not_before.is_some_and(|time| time <= now.uptime);
            if is_first && is_due && (may_retry || notification.attempts == 0) {
                *not_before = None;
                notification.attempts += 1;
                return Some(notification.clone());
            }
        }
        None
    }

    /// It was delivered, or is to be tried again at the uptime `retry`.
    pub fn settle(&mut self, receiver: &str, id: i64, retry: Option<Duration>) {
        let Some(queue) = self.queues.get_mut(receiver) else {
            return;
        };
        let Some(place) = queue
            .iter()
            .position(|waiting| waiting.notification.id == id)
        else {
            return;
        };
        match retry {
            Some(time) => queue[place].not_before = Some(time),
            None => _ = queue.remove(place),
        }
    }

    /// Whether a notification is on its way, which the store would send again.
    pub fn is_sending(&self) -> bool {
        self.queues
            .values()
            .flatten()
            .any(|waiting| waiting.not_before.is_none())
    }

    pub fn handover(&self) -> Handover {
        let mut unsent = BTreeMap::new();
        for (receiver, queue) in &self.queues {
            unsent.insert(
                receiver.clone(),
                queue
                    .iter()
                    .map(|waiting| waiting.notification.clone())
                    .collect(),
            );
        }
        let changes = self.stored.changes_to(&self.firing);
        Handover {
            changes,
            records: self.records.iter().cloned().collect(),
            unsent,
        }
    }

    pub fn handed_over(&mut self) {
        self.stored = self.firing.clone();
        self.records.clear();
        self.queues.values_mut().for_each(VecDeque::clear);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_alert_ends_when_its_server_is_well_and_not_when_its_loop_has_gone() {
        let now = Moment {
            wall: jiff::Timestamp::UNIX_EPOCH,
            boot: 1,
            uptime: Duration::ZERO,
        };
        let nothing = Firing::default();
        let mut look = Look::new(now, &nothing);
        look.raise("Zombie", "a", Severity::Critical, String::new());
        let mut memory = Memory::new(look.after);
        memory.keys.insert("a".into());

        memory.look(now, "host", "down", Servers::default());
        assert!(memory.firing.has("Zombie", "a"));
        memory.look(
            now,
            "host",
            "down",
            Servers {
                well: ["a".to_owned()].into(),
                ..Servers::default()
            },
        );
        assert!(!memory.firing.has("Zombie", "a"));
    }
}
