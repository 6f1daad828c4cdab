//! The reasons to test a node again: what its agent, other monitors and its routine check have found.

use wattchdog_health::ledger::{self, Batch, Check, Entries};
use wattchdog_health::{Card, Evidence, GpuUuid, RuleId, Verdict};

use super::{Cause, Entry, Gate, Gpu, MonitorCondition, NodeState, Uid};

/// A reason to test a node again.
#[derive(Clone)]
pub(super) struct Concern {
    pub cause: Cause,
    pub reason: String,
    pub verdict: Verdict,
    pub certainty: Certainty,
    /// The cheap phases will do, if the node has work.
    pub may_skip_tests: bool,
    /// What the ledger is to learn at once, since a later test may find the card gone.
    pub sightings: Batch,
    /// The GPU that all its faults are on, if there is one.
    pub only_gpu: Option<GpuUuid>,
}

/// The floor holds back a doubt. A node with a lost or condemned card is no capacity to protect.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Certainty {
    Doubt,
    /// A card failed a routine check. That is certain once a control has confirmed it.
    AfterControl,
    /// Another monitor says so. That is certain unless it says something of most nodes.
    UnlessWidespread,
    Certain,
}

impl Concern {
    pub fn new(cause: Cause, reason: &str, verdict: Verdict, certainty: Certainty) -> Self {
        let sightings = Batch::default();
        Self {
            cause,
            reason: reason.into(),
            verdict,
            certainty,
            may_skip_tests: false,
            sightings,
            only_gpu: None,
        }
    }

    pub fn condemned() -> Self {
        Self::new(
            Cause::CONDEMNED,
            "the ledger condemns one of its cards",
            Verdict::Condemn,
            Certainty::Certain,
        )
    }

    pub fn changed() -> Self {
        Self::new(
            Cause::GpusChanged,
            "its GPUs have changed",
            Verdict::Inconclusive,
            Certainty::Doubt,
        )
    }

    fn lost(reason: &str) -> Self {
        Self::new(
            Cause::Rule(RuleId::GpuLost),
            reason,
            Verdict::Lost,
            Certainty::Certain,
        )
    }

    /// Nothing is known against the node, and it is only to be looked at.
    pub fn recheck(cause: Cause, reason: &str) -> Self {
        Self {
            may_skip_tests: true,
            ..Self::new(cause, reason, Verdict::Inconclusive, Certainty::Doubt)
        }
    }
}

impl Gate {
    pub(super) fn concerns(&self, uid: &Uid) -> Vec<Concern> {
        let Entry {
            record, routine, ..
        } = &self.entries[uid];
        let suspicion = record
            .flags
            .is_suspect
            .then(|| Concern::recheck(Cause::Restores, "its servers keep needing restores"));
        let failure = record.problem.as_ref().filter(|_| {
            record.flags.has_failed_card && matches!(record.state, NodeState::Released { .. })
        });
        let failure = failure.map(|failure| {
            Concern::new(
                failure.cause.clone(),
                &failure.reason,
                Verdict::Condemn,
                Certainty::Certain,
            )
        });
        [
            suspicion,
            routine.concern().cloned(),
            failure,
            self.concern_in_agent_report(uid),
            self.fault(uid),
        ]
        .into_iter()
        .flatten()
        .collect()
    }

    fn concern_in_agent_report(&self, uid: &Uid) -> Option<Concern> {
        let (record, agent_report) = (&self.entries[uid].record, self.unread(uid)?);
        let listed = agent_report.gpus();
        let gpus = Vec::from_iter(listed.iter().filter(|gpu| gpu.key().is_some()).cloned());
        let has_changed =
            !gpus.is_empty() && !record.gpus.is_empty() && !Gpu::are_same(&gpus, &record.gpus);
        if agent_report.is_refused {
            Some(Concern::condemned())
        } else if listed.is_empty()
            && self.policy.judge.weigh(&agent_report.evidence()).verdict == Verdict::Lost
        {
            // A driver that is being replaced lists no cards either, and says something else.
            Some(Concern::lost("its driver has lost its GPUs"))
        } else if has_changed && gpus.len() < record.gpus.len() {
            let missing = record
                .gpus
                .iter()
                .filter(|known| !gpus.iter().any(|gpu| gpu.is(known)));
            Some(Concern::lost(&format!(
                "its driver no longer lists {}",
                Vec::from_iter(missing.map(Gpu::name)).join(", ")
            )))
        } else if has_changed {
            Some(Concern::changed())
        } else {
            (agent_report.boot != record.cursor.boot)
                .then(|| Concern::recheck(Cause::Rebooted, "it has rebooted"))
        }
    }

    /// The cards to read an agent's log or a condition beside.
    pub(super) fn known_cards(&self, uid: &Uid) -> Evidence {
        let Some(agent_report) = self.agent_report_of(uid) else {
            let card = |gpu: &Gpu| Card {
                uuid: gpu.uuid.clone(),
                serial: gpu.serial.clone(),
                ..Card::default()
            };
            return Evidence {
                cards: self.entries[uid].record.gpus.iter().map(card).collect(),
                ..Evidence::default()
            };
        };
        // A card that the driver lists has started, even if the log says that one try failed.
        let mut cards = agent_report.evidence().cards;
        cards
            .iter_mut()
            .for_each(|card| card.is_examined = card.is_listed);
        Evidence {
            cards,
            ..Evidence::default()
        }
    }

    pub(super) fn fault(&self, uid: &Uid) -> Option<Concern> {
        let signals = self.signals(uid);
        if signals.is_empty() {
            return None;
        }
        let (agent_report, mut evidence) = (self.agent_report_of(uid), self.known_cards(uid));
        signals.add_to(&mut evidence);
        let judgement = self.policy.judge.weigh(&evidence);
        // One that would condemn and names no card is inconclusive, and still the user's choice of a fault.
        let is_condition = |rule: &RuleId| {
            signals
                .monitor_conditions
                .iter()
                .any(|monitor_condition| MonitorCondition::rule(&monitor_condition.kind) == *rule)
        };
        let worst = judgement.findings.iter().find(|finding| {
            finding.verdict > Verdict::Inconclusive || is_condition(&finding.rule)
        })?;

        let raw = format!(
            "$ identity\n{}\n{}",
            agent_report.map_or("", |agent_report| &agent_report.identity),
            signals.text()
        );
        let check = Check {
            evidence: &evidence,
            judgement: &judgement,
            entries: &Entries::default(),
            place: self.place(uid),
            by: self.policy.name.clone(),
            digest: ledger::digest(&raw),
            now: self.now.wall,
            policy: self.policy.ledger,
        };
        // A decision has no verdict, and is left to the test and the authority.
        let mut events = check.events().0;
        events.retain(|event| event.verdict > Some(Verdict::Inconclusive));
        self.spare_old_conditions(uid, &judgement.findings, &evidence.cards, &mut events);
        let sightings = Batch {
            events,
            evidence: [(check.digest, raw)].into(),
        };
        let certainty = match worst.verdict {
            Verdict::Lost | Verdict::Condemn if is_condition(&worst.rule) => {
                Certainty::UnlessWidespread
            }
            Verdict::Lost | Verdict::Condemn => Certainty::Certain,
            _ => Certainty::Doubt,
        };
        // The user chose the condition as a fault, although it names no card.
        let verdict = worst.verdict.max(Verdict::Config);
        Some(Concern {
            sightings,
            only_gpu: judgement
                .only_faulty_card()
                .and_then(|at| evidence.cards[at].uuid.clone()),
            ..Concern::new(
                Cause::Rule(worst.rule.clone()),
                &worst.in_words(&evidence),
                verdict,
                certainty,
            )
        })
    }
}
