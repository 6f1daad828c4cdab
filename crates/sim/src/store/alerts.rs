//! The simulated store's alerts, for one receiver.

use std::collections::HashMap;

use wattchdog_control::Moment;
use wattchdog_control::sentinel::State;
use wattchdog_runtime::alerts::{
    Alert, AlertStore, Change, Firing, Handover, JUST_RESTORED, Notification, Restore, Review,
    Survey,
};
use wattchdog_runtime::store::{Result, StoreError};

use super::{MemoryStore, Outage, Tables};

impl Tables {
    fn survey(&self, now: Moment) -> Survey {
        let mut restores = HashMap::new();
        for (name, row) in &self.subjects {
            let Some(action) = row.restores.last.map(|id| &self.actions[id as usize]) else {
                continue;
            };
            let is_recent = now.since(action.permit.started) < JUST_RESTORED;
            let is_unconfirmed = matches!(row.snapshot.state, State::Restoring | State::Recovering);
            if !action.is_by_hand && (is_recent || is_unconfirmed) {
                restores.insert(
                    name.clone(),
                    Restore {
                        cause: action.cause,
                        is_recent,
                    },
                );
            }
        }
        let subjects = self
            .subjects
            .values()
            .map(|row| self.standing(row))
            .collect();
        Survey {
            subjects,
            restores,
            stand_downs: self.stand_downs.clone(),
            ..Survey::default()
        }
    }

    fn post(&mut self, alert: &Alert, change: Change, now: Moment) {
        self.outbox.push(Notification {
            id: 0,
            alert: alert.clone(),
            resolved: change.resolved_at(now),
            attempts: 0,
        });
    }
}

impl MemoryStore {
    /// The alerts that its rows call for now, whether or not it is down. It stores nothing.
    pub(crate) fn alerts_due(&self, now: Moment, before: &Firing) -> Firing {
        self.0.borrow().survey(now).alerts(now, before)
    }

    pub(crate) fn take_outbox(&self) -> Vec<Notification> {
        let Ok(mut tables) = self.tables() else {
            return Vec::new();
        };
        tables
            .writable()
            .map(|tables| std::mem::take(&mut tables.outbox))
            .unwrap_or_default()
    }
}

impl AlertStore for MemoryStore {
    async fn review(&self, now: Moment, more: &Survey) -> Result<Review> {
        self.unless_hung().await;
        let tables = &mut *self.tables()?;
        if tables.outage == Some(Outage::FailsReviews) {
            return Err(StoreError::Failed("a row is damaged".into()));
        }
        let survey = Survey {
            is_settling: more.is_settling,
            ..tables.survey(now)
        };
        let mut records = Vec::new();
        for (alert, change) in tables
            .alerts
            .changes_to(&survey.alerts(now, &tables.alerts))
        {
            tables.writable()?.alerts.apply(&alert, change);
            if change.is_told() {
                tables.post(&alert, change, now);
                records.push(change.record(&alert, now));
            }
        }
        tables.journal.extend_from_slice(&records);
        Ok(Review {
            records,
            firing: tables.alerts.clone(),
        })
    }

    async fn adopt(&self, now: Moment, handover: &Handover) -> Result<()> {
        self.unless_hung().await;
        let mut tables = self.tables()?;
        let tables = tables.writable()?;
        let pending = Vec::from_iter(
            tables
                .outbox
                .iter()
                .map(|waiting| waiting.alert.subject.clone()),
        );
        tables
            .outbox
            .extend(handover.unsent.values().flatten().cloned());
        for (alert, change) in &handover.changes {
            if tables.alerts.has(&alert.name, &alert.subject) == (*change == Change::Began) {
                continue;
            }
            tables.alerts.apply(alert, *change);
            if change.is_told() && pending.contains(&alert.subject) {
                tables.post(alert, *change, now);
            }
        }
        tables.journal.extend_from_slice(&handover.records);
        Ok(())
    }
}
