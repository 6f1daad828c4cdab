//! A check's dealings with the ledger.

use std::time::Duration;

use jiff::Timestamp;
use wattchdog_adapters::host;
use wattchdog_health::checks::TestRun;
use wattchdog_health::ledger::{self, Batch, Check, Entries, Kind, Place, Policy};
use wattchdog_health::speed::cards::Wanted;
use wattchdog_health::{Evidence, Judge, PciAddress};
use wattchdog_report::check::{Conduct, Ledger};
use wattchdog_runtime::store::Result;
use wattchdog_store::SqlStore;

use super::Inquiry;

const LATELY: Duration = Duration::from_secs(7 * 86_400);

pub struct Memory<'a> {
    pub store: &'a SqlStore,
    pub policy: Policy,
    pub place: Place,
}

fn now() -> Timestamp {
    host::now().wall
}

impl Memory<'_> {
    async fn entries(&self, evidence: &Evidence) -> Result<Entries> {
        let uuids = Vec::from_iter(evidence.cards.iter().filter_map(|card| card.uuid.as_ref()));
        self.store
            .look_up(
                &uuids,
                &Vec::from_iter(
                    evidence
                        .cards
                        .iter()
                        .filter_map(|card| card.serial.as_ref()),
                ),
            )
            .await
    }

    pub async fn has_pardon(&self, evidence: &Evidence) -> bool {
        let entries = self.entries(evidence).await.unwrap_or_default();
        entries.0.values().any(|entry| {
            entry
                .decision
                .as_ref()
                .is_some_and(|decision| !decision.is_condemned)
        })
    }

    pub async fn consult(&self, run: &mut TestRun, conduct: &mut Conduct) -> Result<()> {
        let entries = self.entries(&run.evidence).await?;
        conduct.ledger = if self.store.has_ledger_entries().await? {
            Ledger::Consulted
        } else {
            Ledger::Empty
        };
        run.consult(&entries, now());
        Ok(())
    }

    /// A lost GPU gives no UUID. It is the one that was last seen at its address, beside these same
    /// neighbours, in this same instance.
    pub async fn name_the_lost(&self, evidence: &mut Evidence) -> Result<()> {
        let is_nameless = |card: &wattchdog_health::Card| {
            card.uuid.is_none() && !card.is_listed && card.pci.is_some()
        };
        let Some(witness) = evidence
            .cards
            .iter()
            .find_map(|card| card.uuid.clone())
            .filter(|_| evidence.cards.iter().any(is_nameless))
        else {
            return Ok(());
        };
        let is_here = |place: &Place| {
            (&place.node, &place.instance) == (&self.place.node, &self.place.instance)
                && !place.node.is_empty()
        };
        for seen in self
            .store
            .neighbours(&witness)
            .await?
            .into_iter()
            .filter(|seen| seen.place.as_ref().is_some_and(is_here))
        {
            let is_elsewhere = evidence.cards.iter().any(|card| card.uuid == seen.uuid);
            let pci = seen.pci.as_deref().and_then(PciAddress::find);
            if let Some(card) = evidence
                .cards
                .iter_mut()
                .find(|card| is_nameless(card) && card.pci == pci && !is_elsewhere)
            {
                (card.uuid, card.serial, card.model, card.is_listed) =
                    (seen.uuid, seen.serial, seen.model, true);
            }
        }
        Ok(())
    }

    pub async fn read_past_runs(&self, evidence: &mut Evidence) -> Result<()> {
        let mut wanted = Wanted::default();
        wanted.add(evidence);
        evidence.past_runs = self.store.past_runs(&wanted).await?.into();
        Ok(())
    }

    pub async fn count_strikes(&self, evidence: &mut Evidence, judge: &Judge) -> Result<()> {
        let judgement = judge.weigh(evidence);
        for card in (0..evidence.cards.len()).filter(|card| judgement.cards[*card].is_strike()) {
            let Some(key) = ledger::key(evidence.cards[card].uuid.as_ref(), None) else {
                continue;
            };
            let history = self.store.history(Some(&[key])).await?;
            ledger::strikes(
                evidence,
                &judgement,
                card,
                &history,
                &self.place.boot,
                self.policy,
                now(),
            );
        }
        Ok(())
    }

    /// A routine check is left out if it has no decision, and its cards have all been seen lately.
    pub async fn record(
        &self,
        Inquiry { run, raw, conduct }: &mut Inquiry,
        judge: &Judge,
        is_routine: bool,
    ) -> Result<()> {
        let evidence = &run.evidence;
        let judgement = judge.weigh(evidence);
        let entries = self.entries(evidence).await?;
        let digest = ledger::digest(raw);
        let (place, by) = (self.place.clone(), host::operator());
        let check = Check {
            evidence,
            judgement: &judgement,
            entries: &entries,
            place,
            by,
            digest: digest.clone(),
            now: now(),
            policy: self.policy,
        };
        let (events, unnamed) = check.events();
        let is_known = |event: &ledger::Event| {
            let seen = event.key().and_then(|key| entries.0.get(&key)?.last_seen);
            event.kind == Kind::Check && seen.is_some_and(|seen| now() < seen + LATELY)
        };
        if is_routine && unnamed.is_empty() && events.iter().all(is_known) {
            return Ok(());
        }
        let by_serial = events
            .iter()
            .filter(|event| event.kind == Kind::Condemn && event.uuid.is_none())
            .filter_map(|event| event.serial.as_ref());
        conduct.warnings.extend(by_serial.map(|serial| {
            format!(
                "There is no UUID, so every GPU with the serial {} is condemned.",
                serial.as_str()
            )
        }));
        conduct.recorded =
            (!events.is_empty() || !unnamed.is_empty()).then_some(unnamed.is_empty());
        conduct.warnings.extend(unnamed.into_iter().map(|at| {
            format!("{} has no id of its own (serial number or UUID), so the ledger cannot record it. Add the output of `nvidia-smi -q -x`.", evidence.cards[at].name())
        }));
        if !events.is_empty() {
            self.store
                .record(&Batch {
                    events,
                    evidence: [(digest, raw.clone())].into(),
                })
                .await?;
        }
        Ok(())
    }
}
