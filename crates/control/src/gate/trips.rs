//! What follows when the breaker trips, and when an operator resets it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use wattchdog_health::ledger;

use super::breaker::{Trip, Window};
use super::{Event, Gate, Gpu, Kind, NodeState, Outcome, Uid};
use crate::authority::gate::Revision;

/// What the operator who resets the breaker says of the failures that tripped it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Failures {
    /// They were real, so their cards are condemned.
    Upheld,
    /// The test or the image was at fault, so their cards are pardoned and their nodes tested again.
    Cleared,
}

impl Gate {
    /// The first window gives the reason. The others may hold a broken test's first victims, whose
    /// condemnations are suspended too.
    pub(super) fn trip(&mut self, windows: &[Window]) {
        if let Some(worst) = windows.first()
            && !self.breaker.is_tripped()
        {
            let reason = format!(
                "{} of {} nodes that were started in a row have failed",
                worst.failed.len(),
                worst.size
            );
            let message = format!(
                "{reason}, which points at the test or the image. \
                 Nothing more is condemned or terminated until `wattchdog gate reset`"
            );
            self.out.events.push(Event::new(Kind::Tripped, message));
            self.set_trip(Some(Trip {
                at: self.now.wall,
                reason,
            }));
        }
        for uid in windows.iter().flat_map(|window| &window.failed) {
            self.suspend_condemnations(uid);
        }
    }

    fn set_trip(&mut self, trip: Option<Trip>) {
        self.breaker.set_trip(trip);
        self.out.changes.breaker = Some(self.breaker.trip().cloned());
    }

    fn suspend_condemnations(&mut self, uid: &Uid) {
        let record = &self.entries[uid].record;
        let Some(condemned_at) = record.condemned_at.filter(|_| !record.flags.is_suspended) else {
            return;
        };
        for condemnation in self.condemnations(uid, condemned_at) {
            let event = ledger::Event {
                kind: ledger::Kind::Pardon,
                suspends: true,
                reason: "Suspended: the breaker tripped, so the test may be at fault.".into(),
                ..condemnation
            };
            self.out.changes.revisions.push(Revision {
                of: Some(condemned_at),
                event,
            });
        }
        self.edit(uid).flags.is_suspended = true;
        self.emit(
            uid,
            Kind::Suspended,
            "the condemnation of its card is suspended".into(),
        );
    }

    /// The ledger's events for a node's faulty cards.
    pub(super) fn condemnations(&self, uid: &Uid, time: Timestamp) -> Vec<ledger::Event> {
        let record = &self.entries[uid].record;
        let event = |gpu: &Gpu| ledger::Event {
            time,
            kind: ledger::Kind::Condemn,
            uuid: gpu.uuid.clone(),
            serial: gpu.serial.clone(),
            place: (!record.is_gone()).then(|| self.place(uid)),
            reason: gpu.fault.clone().unwrap_or_default(),
            by: self.policy.name.clone(),
            parole: self
                .policy
                .ledger
                .parole
                .and_then(|wait| time.checked_add(wait).ok()),
            evidence: record.evidence.clone(),
            ..ledger::Event::default()
        };
        record.faulty().map(event).collect()
    }

    /// The failures so far no longer count. Returns the names of the cards that were suspended.
    pub(super) fn reset(&mut self, failures: Failures, by: &str, why: &str) -> Vec<String> {
        let is_upheld = failures == Failures::Upheld;
        let mut cards = Vec::new();
        let mut admitted_with_card = BTreeSet::new();
        self.set_trip(None);
        for uid in Vec::from_iter(self.entries.keys().cloned()) {
            let record = &self.entries[&uid].record;
            let state = record.state;
            let flags = record.flags;
            let is_gone = record.is_gone();
            if flags.is_suspended {
                cards.extend(record.faulty().map(Gpu::name));
                // A suspended card may have come back in another node, and been admitted.
                for (gpu, other) in self.duplicate_gpus(&uid) {
                    if is_upheld && gpu.fault.is_some() && other.state == NodeState::Admitted {
                        admitted_with_card.insert(other.target.uid.clone());
                    }
                }
                self.end_suspension(&uid, failures, by, why);
            }
            if self.entries[&uid].record.outcome() == Some(Outcome::Failed) {
                self.set_outcome(&uid, None);
                self.edit(&uid).flags.is_upheld = is_upheld;
                if !is_upheld {
                    self.dismiss_outage(&uid);
                }
            }
            match state {
                // Its card is condemned without it, or its failure is dropped.
                NodeState::Failed if is_gone && is_upheld => _ = self.restart_state(&uid),
                _ if is_gone => self.controls.forget(&uid),
                NodeState::Failed if !is_upheld => {
                    self.start_over(&uid, &format!("{by} has reset the breaker"));
                    let record = self.edit(&uid);
                    record.flags.has_failed_card = false;
                    record.flags.may_skip_tests = flags.may_skip_tests;
                }
                NodeState::Failed | NodeState::KeptBack => _ = self.restart_state(&uid),
                _ => {}
            }
        }
        for uid in &admitted_with_card {
            self.start_over(uid, "one of its cards is condemned again");
        }
        cards
    }

    fn end_suspension(&mut self, uid: &Uid, failures: Failures, by: &str, why: &str) {
        for mut event in self.condemnations(uid, self.now.wall) {
            event.by = by.into();
            if failures == Failures::Cleared {
                event.kind = ledger::Kind::Pardon;
                event.reason = format!("The test that condemned it was at fault: {why}");
                event.parole = None;
            }
            self.out
                .changes
                .revisions
                .push(Revision { of: None, event });
        }
        self.edit(uid).flags.is_suspended = false;
    }
}
