//! A card that needs a reset, or is lost, in boot after boot has failed for good.
//!
//! The card may be missing from the test that finds this out. So the count is kept by the cards that the
//! node is known to have had, and by those that the kernel's log names.

use std::collections::BTreeSet;

use wattchdog_health::ledger::{self, Batch, Event};
use wattchdog_health::{RuleId, Verdict};

use super::hindrances::Task;
use super::lookups::LEDGER_RETRY;
use super::test_run::PhaseResult;
use super::{Cause, Effect, Entry, Gate, Gpu, RequestId, Uid};

impl Gate {
    /// What the present test and the node's agent have to tell the ledger.
    pub(super) fn sightings(&self, uid: &Uid) -> Batch {
        let mut batch = self.findings(uid, self.now.wall);
        let logged = self
            .fault(uid)
            .map(|concern| concern.sightings)
            .unwrap_or_default();
        let mut struck = BTreeSet::from_iter(
            batch
                .events
                .iter()
                .filter(|event| event.strike)
                .map(Event::key),
        );
        let mut strikes = Vec::from_iter(logged.events.into_iter().filter(|event| event.strike));
        if !batch
            .events
            .iter()
            .chain(&strikes)
            .any(|event| event.strike && event.verdict == Some(Verdict::Lost))
        {
            strikes.extend(self.loss(uid));
        }
        for strike in strikes {
            if struck.insert(strike.key()) {
                // The ledger keeps one sighting of a card at a time.
                batch.events.retain(|event| event.key() != strike.key());
                let evidence = strike
                    .evidence
                    .as_ref()
                    .and_then(|digest| logged.evidence.get_key_value(digest));
                batch
                    .evidence
                    .extend(evidence.map(|(digest, text)| (digest.clone(), text.clone())));
                batch.events.push(strike);
            }
        }
        batch
    }

    /// The cards that the node has had, and that its present test does not list beside the others.
    pub(super) fn missing_cards(&self, uid: &Uid) -> Vec<&Gpu> {
        let Entry {
            record, test_run, ..
        } = &self.entries[uid];
        let listed = test_run
            .as_ref()
            .map(|test_run| test_run.gpus())
            .unwrap_or_default();
        let is_missing =
            |known: &&Gpu| !listed.is_empty() && !listed.iter().any(|card| card.is(known));
        record.gpus.iter().filter(is_missing).collect()
    }

    /// A lost card gives no UUID. If a tool says that one is lost, and one is missing, it is that one.
    fn loss(&self, uid: &Uid) -> Option<Event> {
        let test_run = self.entries[uid].test_run.as_ref()?;
        let ([gpu], PhaseResult::Trouble(trouble)) =
            (&self.missing_cards(uid)[..], test_run.result(&self.policy))
        else {
            return None;
        };
        (trouble.verdict == Verdict::Lost && !trouble.is_short_of_profile()).then(|| Event {
            time: self.now.wall,
            uuid: gpu.uuid.clone(),
            serial: gpu.serial.clone(),
            place: Some(test_run.place.clone()),
            verdict: Some(Verdict::Lost),
            strike: true,
            reason: trouble.reason,
            by: self.policy.name.clone(),
            ..Event::default()
        })
    }

    fn cards_with(&self, uid: &Uid, sightings: &Batch) -> Vec<Gpu> {
        let mut gpus = self.entries[uid].record.gpus.clone();
        for event in sightings.events.iter().filter(|event| event.strike) {
            let gpu = Gpu {
                uuid: event.uuid.clone(),
                serial: event.serial.clone(),
                fault: None,
            };
            if !gpus.iter().any(|known| known.is(&gpu)) {
                gpus.push(gpu);
            }
        }
        gpus
    }

    pub(super) fn read_histories(&mut self, uids: Vec<Uid>) {
        if uids.is_empty() {
            return;
        }
        let gpus = uids
            .iter()
            .flat_map(|uid| self.cards_with(uid, &self.sightings(uid)))
            .collect();
        let request_id = self.begin_request(&uids);
        self.lookups.insert(request_id, uids);
        self.out.effects.push(Effect::ReadHistory(request_id, gpus));
    }

    pub(super) fn history_read(
        &mut self,
        request_id: RequestId,
        history: Result<Vec<Event>, String>,
    ) {
        self.hindered(Task::ReadLedger, history.as_ref().err().map(String::as_str));
        for uid in self.lookups.remove(&request_id).unwrap_or_default() {
            match &history {
                _ if !self.awaits(&uid, request_id) => {}
                Ok(history) => self.count_strikes(&uid, history),
                Err(_) => self.rest(&uid, LEDGER_RETRY),
            }
        }
    }

    fn count_strikes(&mut self, uid: &Uid, history: &[Event]) {
        let Some(test_run) = &self.entries[uid].test_run else {
            return;
        };
        let (result, boot) = (test_run.result(&self.policy), test_run.place.boot.clone());
        let sightings = self.sightings(uid);
        let mut gpus = self.cards_with(uid, &sightings);
        for gpu in &mut gpus {
            let events = history
                .iter()
                .chain(&sightings.events)
                .filter(|event| event.key() == gpu.key());
            let events = Vec::from_iter(events.cloned());
            gpu.fault = ledger::struck_out(&events, &boot, self.policy.ledger, self.now.wall);
        }
        if gpus.iter().any(|gpu| gpu.fault.is_some()) {
            self.fail_cards(
                uid,
                Cause::Rule(RuleId::LedgerStrikes),
                gpus,
                sightings,
                None,
            );
        } else if let PhaseResult::Trouble(trouble) = result {
            self.climb(uid, trouble, gpus, sightings, history);
        }
    }
}
