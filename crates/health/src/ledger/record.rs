//! What the ledger adds to a check, and what a check adds to the ledger.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::{Entries, Event, Kind, Place, Status};
use crate::{Evidence, Finding, Id, Judgement, Property, RuleId, Verdict};

#[derive(Clone, Copy)]
pub struct Policy {
    /// Boots with a failure that condemn a card, if they lie within `window`. 0 is never.
    pub strikes: usize,
    pub window: Duration,
    pub parole: Option<Duration>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            strikes: 3,
            window: Duration::from_secs(90 * 86_400),
            parole: None,
        }
    }
}

/// Notes the cards that the ledger refuses, and returns the places of those on parole.
pub fn consult(evidence: &mut Evidence, entries: &Entries, now: Timestamp) -> Vec<usize> {
    let mut paroled = Vec::new();
    for (at, card) in evidence.cards.clone().iter().enumerate() {
        let known = super::key(card.uuid.as_ref(), None)
            .and_then(|key| entries.0.get(&key))
            .filter(|known| known.last_seen.is_some());
        if let Some(serial) = known
            .and_then(|known| known.serial.as_ref())
            .filter(|known| card.serial.as_ref().is_some_and(|serial| serial != *known))
        {
            evidence.doubt(
                &[at],
                &format!(
                    "the ledger has the serial {} for this UUID, so the files may be of two machines",
                    serial.as_str()
                ),
            );
            evidence.cards[at].serial = None;
        }
        let (uuid, serial) = (card.uuid.as_ref(), card.serial.as_ref());
        let decision = entries.decision_against(uuid, serial);
        let is_shared = evidence
            .cards
            .iter()
            .filter(|other| other.serial.as_ref() == serial)
            .count()
            > 1;
        let rule = if is_shared && decision != entries.decision(uuid, serial) {
            RuleId::LedgerBoard
        } else {
            RuleId::LedgerCondemned
        };
        match (Status::of(decision, now), decision) {
            (Status::Condemned, Some(decision)) => evidence.note(
                rule,
                Some(at),
                &format!("since {:.0}: {}", decision.time, decision.reason),
            ),
            (Status::Parole, _) => paroled.push(at),
            _ => {}
        }
    }
    paroled
}

/// Whether the card failed on its own, and not along with the machine or because of a neighbour.
pub fn is_strike(evidence: &Evidence, judgement: &Judgement, card: usize) -> bool {
    if !judgement.cards[card].is_strike() {
        return false;
    }
    let cards_with = |counts: &dyn Fn(&Finding) -> bool| {
        let places = judgement
            .findings
            .iter()
            .filter(|finding| counts(finding))
            .filter_map(|finding| finding.card);
        BTreeSet::from_iter(places.filter(|at| *at < evidence.cards.len()))
    };
    let has_failed = |finding: &Finding| finding.verdict > Verdict::Config;
    let with_own_fault =
        cards_with(&|finding| has_failed(finding) && !finding.rule.is(Property::RebootRequest));
    let at_fault = if judgement
        .findings
        .iter()
        .any(|finding| finding.verdict == Verdict::Lost)
    {
        // A lost card breaks its peers' NVLinks, also where nothing says which card it is.
        cards_with(&|finding| finding.verdict == Verdict::Lost)
    } else if with_own_fault.is_empty() {
        cards_with(&has_failed)
    } else {
        with_own_fault
    };
    let all_failed = evidence.cards.len() > 1 && at_fault.len() == evidence.cards.len();
    at_fault.contains(&card) && !all_failed
}

/// Notes a card whose failure now is one too many. `history` is that card's, and `boot` is empty if it
/// is not known: the same report, judged three times, is one failure.
pub fn strikes(
    evidence: &mut Evidence,
    judgement: &Judgement,
    card: usize,
    history: &[Event],
    boot: &str,
    policy: Policy,
    now: Timestamp,
) {
    if is_strike(evidence, judgement, card) {
        let place = Place {
            boot: boot.into(),
            ..Place::default()
        };
        let strike = Event {
            time: Timestamp::MAX,
            strike: true,
            place: Some(place),
            ..Event::default()
        };
        if let Some(detail) = struck_out(&[history, &[strike]].concat(), boot, policy, now) {
            evidence.note(RuleId::LedgerStrikes, Some(card), &detail);
        }
    }
}

/// The evidence, if a card's `history` has too many boots with a strike, and `boot` is one of them.
pub fn struck_out(history: &[Event], boot: &str, policy: Policy, now: Timestamp) -> Option<String> {
    let pardoned = history
        .iter()
        .filter(|event| event.kind == Kind::Pardon)
        .map(|event| event.time)
        .max();
    let since = pardoned.max(now.checked_sub(policy.window).ok());
    let strikes = history
        .iter()
        .filter(|event| event.strike && Some(event.time) > since);
    let mut boots =
        BTreeSet::from_iter(strikes.filter_map(|event| Some(&*event.place.as_ref()?.boot)));
    boots.remove("");
    let days = policy.window.as_secs() / 86_400;
    (policy.strikes > 0 && boots.len() >= policy.strikes && boots.contains(boot)).then(|| {
        format!(
            "it needed a reset or was lost in {} boots within {days} days",
            boots.len()
        )
    })
}

/// One check, ready to be written.
pub struct Check<'a> {
    pub evidence: &'a Evidence,
    pub judgement: &'a Judgement,
    pub entries: &'a Entries,
    pub place: Place,
    pub by: String,
    /// What the tools' output is filed under.
    pub digest: String,
    pub now: Timestamp,
    pub policy: Policy,
}

impl Check<'_> {
    /// Also returns the places of the condemned cards that have no name of their own to be kept under.
    pub fn events(&self) -> (Vec<Event>, Vec<usize>) {
        let Self {
            evidence,
            judgement,
            entries,
            now,
            ..
        } = self;
        let (mut events, mut unnamed) = (Vec::new(), Vec::new());
        for (at, (card, verdict)) in evidence.cards.iter().zip(&judgement.cards).enumerate() {
            let of_card = || {
                judgement
                    .findings
                    .iter()
                    .filter(move |finding| finding.card == Some(at) && finding.verdict == *verdict)
            };
            let is_new_fault = *verdict == Verdict::Condemn
                && of_card().any(|finding| finding.rule != RuleId::LedgerCondemned);
            // A serial that two GPUs share would condemn both, and part of a machine may hide the other.
            let is_part = evidence.cards.iter().any(|other| {
                other
                    .index
                    .is_some_and(|index| index as usize >= evidence.cards.len())
            });
            let on_board = |serial| {
                evidence
                    .cards
                    .iter()
                    .filter(|other| other.serial.as_ref() == Some(serial))
                    .count()
                    .max(entries.on_board(serial).count())
            };
            if card.uuid.is_none()
                && card
                    .serial
                    .as_ref()
                    .is_none_or(|serial| is_part || on_board(serial) > 1)
            {
                unnamed.extend(is_new_fault.then_some(at));
                continue;
            }
            let reasons = of_card()
                .filter(|finding| !is_new_fault || finding.rule != RuleId::LedgerCondemned);
            let seen = Event {
                time: *now,
                uuid: card.uuid.clone(),
                serial: card.serial.clone(),
                model: card.model.clone(),
                pci: card.pci.map(|pci| pci.to_string()),
                place: Some(self.place.clone()),
                verdict: Some(*verdict),
                node_verdict: (*verdict == Verdict::Ok).then_some(judgement.verdict),
                strike: is_strike(evidence, judgement, at),
                reason: Vec::from_iter(
                    reasons.map(|finding| format!("{} ({})", finding.meaning, finding.detail)),
                )
                .join("; "),
                by: self.by.clone(),
                evidence: Some(self.digest.clone()),
                measurements: card.measured.as_ref().map(|measured| measured.for_ledger()),
                ..Event::default()
            };
            let decision = Event {
                time: entries.time_after(*now),
                verdict: None,
                strike: false,
                measurements: None,
                ..seen.clone()
            };
            match Status::of(
                entries.decision(card.uuid.as_ref(), card.serial.as_ref()),
                *now,
            ) {
                Status::Condemned => {}
                _ if is_new_fault => {
                    let parole = self
                        .policy
                        .parole
                        .and_then(|time| now.checked_add(time).ok());
                    events.push(Event {
                        kind: Kind::Condemn,
                        parole,
                        ..decision
                    });
                }
                Status::Parole if judgement.verdict == Verdict::Ok && card.is_tested => {
                    let pardon = Event {
                        kind: Kind::Pardon,
                        reason: "It passed the full tests on parole.".into(),
                        ..decision
                    };
                    let id = card
                        .uuid
                        .clone()
                        .map(Id::Uuid)
                        .or(card.serial.clone().map(Id::Serial));
                    let cleared = id
                        .map(|id| entries.pardons(&id, &pardon))
                        .filter(|cleared| !cleared.is_empty());
                    events.extend(cleared.unwrap_or(vec![pardon]));
                }
                _ => {}
            }
            events.push(seen);
        }
        (events, unnamed)
    }
}
