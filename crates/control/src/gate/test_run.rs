//! One node's way through the phases: what it printed, and what that comes to.

use std::cmp::Reverse;
use std::mem::take;
use std::rc::Rc;

use jiff::Timestamp;
use wattchdog_health::ledger::{self, Batch, Check, Entries, Place};
use wattchdog_health::{
    Card, Evidence, Finding, Judge, Phase, Profile, Property, RuleId, Verdict, read,
};
use wattchdog_text::display::excerpt;

use super::peers::Equipment;
use super::signals::PassiveSignals;
use super::{Cause, Gpu, Policy};

/// Of an identity that passed, this much is kept to stand beside a later phase's evidence.
const IDENTITY_KEPT: usize = 16 << 10;
const TAIL: usize = 2 << 10;

/// What one node printed in one phase, whatever carried it.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub text: String,
    /// What the carrier says went wrong on this node, such as an exit status.
    pub remark: Option<String>,
    /// The carrier knows that no more will come, so the node need not wait for the others.
    pub is_final: bool,
}

impl Report {
    /// Changes if more is printed.
    pub(super) fn size(&self) -> usize {
        self.text.len() + self.remark.as_ref().map_or(0, String::len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Blame {
    /// A test ran, and the node failed it.
    Test,
    /// It may only be slow to boot.
    Unknown,
    /// The fault is in our data or our commands, so a new node would fare no better.
    Ours,
}

#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub cause: Cause,
    pub reason: String,
    pub verdict: Verdict,
    pub blame: Blame,
}

impl Trouble {
    /// With no verdict.
    pub fn new(cause: Cause, reason: String, blame: Blame) -> Self {
        Self {
            cause,
            reason,
            verdict: Verdict::Inconclusive,
            blame,
        }
    }

    /// It has fewer cards than a profile says, and nothing else shows that one is lost.
    pub fn is_short_of_profile(&self) -> bool {
        self.cause == Cause::Rule(RuleId::GpuCount)
    }
}

/// What a test run comes to after its latest phase.
pub(super) enum PhaseResult {
    Pass,
    /// The ledger condemns a card.
    Returner,
    /// A card has failed.
    Fault(Trouble),
    Trouble(Trouble),
}

#[derive(Clone)]
pub(super) struct TestRun {
    judge: Rc<Judge>,
    /// The judge's profile before the node's peers filled its gaps.
    profile: Rc<Profile>,
    evidence: Evidence,
    pub place: Place,
    /// The node is in service, and only the cheap phases run.
    pub is_routine: bool,
    /// The findings that an operator has let the node in with.
    accepted: Vec<String>,
    /// It has a fault that counts as a strike, so the ledger's history decides what follows.
    pub needs_history: bool,
    /// Of the first card, as the identity phase gave it.
    model: String,
    /// Its place among the policy's phases.
    pub step: usize,
    pub is_identified: bool,
    /// How many of the evidence's cards the identity phase named. Only those can be condemned.
    identified: usize,
    identity: Rc<str>,
    /// Of the latest phase, unless that passed.
    output: String,
    /// What is wrong with the latest report, apart from what it says.
    flaw: Option<Trouble>,
    /// The latest report holds evidence of the very phase that was asked for, and is not cut off.
    pub looks_whole: bool,
    /// The ledger's answer, and its time.
    pub ledger: Option<(Rc<Entries>, Timestamp)>,
    paroled: Vec<usize>,
    /// It is known to have no work on it.
    pub is_idle: bool,
}

impl TestRun {
    pub fn new(judge: Judge, place: Place, is_idle: bool) -> Self {
        Self {
            profile: Rc::new(judge.profile.clone()),
            judge: Rc::new(judge),
            evidence: Evidence::default(),
            place,
            is_routine: false,
            accepted: Vec::new(),
            needs_history: false,
            model: String::new(),
            step: 0,
            is_identified: false,
            identified: 0,
            identity: "".into(),
            output: String::new(),
            flaw: None,
            looks_whole: false,
            ledger: None,
            paroled: Vec::new(),
            is_idle,
        }
    }

    pub fn routine(judge: Judge, place: Place, accepted: Vec<String>) -> Self {
        Self {
            is_routine: true,
            accepted,
            ..Self::new(judge, place, false)
        }
    }

    pub fn is_at_last_phase(&self, policy: &Policy) -> bool {
        policy
            .phases
            .get(self.step + 1)
            .is_none_or(|next| self.is_routine && !next.is_cheap())
    }

    /// This test run as it would stand with the report taken.
    pub fn with(&self, policy: &Policy, report: Report, signals: &PassiveSignals) -> Self {
        let (mut next, phase) = (self.clone(), policy.phases[self.step]);
        let earlier = take(&mut next.evidence.phases);
        let examined = Vec::from_iter(
            next.evidence
                .cards
                .iter_mut()
                .map(|card| take(&mut card.is_examined)),
        );
        let kinds = read::known(&[&report.text], &mut next.evidence).concat();
        let has_evidence = match phase {
            Phase::Identity => next.evidence.cards.iter().any(|card| card.is_listed),
            Phase::Host | Phase::Hardware => next
                .evidence
                .phases
                .iter()
                .any(|phase| *phase != Phase::Identity),
            // What only reads the cards stands in for no test of them.
            _ => next.evidence.phases.last() >= Some(&phase),
        };
        // A kernel log names only the cards that it has errors for.
        let is_survey = phase != Phase::Identity
            && kinds
                .iter()
                .any(|kind| kind.contains("smi") || kind.contains("dcgm"));
        let covered = next
            .evidence
            .cards
            .iter()
            .filter(|card| is_survey && card.is_examined)
            .count();
        // DCGM gives no UUIDs, so without serials or indexes only the count says that it saw them all.
        let is_all = covered > 0 && covered >= self.identified;
        next.evidence
            .cards
            .iter_mut()
            .zip(examined)
            .for_each(|(card, before)| card.is_examined |= before || is_all);
        let is_named = phase == Phase::Identity || next.evidence.phases.contains(&phase);
        next.looks_whole = has_evidence && is_named && !next.evidence.has(&RuleId::ReportCut);
        next.evidence.phases.extend(earlier);
        if phase == Phase::Identity {
            (next.identified, next.evidence.has_card_list) =
                (next.evidence.cards.len(), has_evidence);
            next.is_identified = true;
            next.model = next
                .evidence
                .cards
                .iter()
                .find_map(|card| card.model.clone())
                .unwrap_or_default();
            next.identity = report.text[..report.text.floor_char_boundary(IDENTITY_KEPT)].into();
        }

        let last_line = report.text.lines().rfind(|line| !line.trim().is_empty());
        let said = Vec::from_iter(
            last_line
                .filter(|_| !has_evidence)
                .into_iter()
                .chain(report.remark.as_deref()),
        );
        let said = excerpt(&said.join("; "), 300);
        let flaw = |cause, reason| Some(Trouble::new(cause, reason, Blame::Unknown));
        let missing_tool = report
            .text
            .lines()
            .find(|line| line.trim_end().ends_with(": command not found"));
        next.flaw = match (has_evidence, last_line, &report.remark) {
            (true, _, None) if (1..self.identified).contains(&covered) => flaw(
                Cause::Rule(RuleId::PhaseNotRun),
                format!(
                    "the {phase} phase covered {covered} of its {} GPUs",
                    self.identified
                ),
            ),
            (true, _, None) if let Some(line) = missing_tool.filter(|_| !phase.is_cheap()) => flaw(
                Cause::Rule(RuleId::PhaseNotRun),
                format!(
                    "part of the {phase} phase did not run ({})",
                    excerpt(line, 300)
                ),
            ),
            (true, _, None) => None,
            (true, _, Some(_)) => flaw(
                Cause::Rule(RuleId::CommandFailed),
                format!("the {phase} command failed on it ({said})"),
            ),
            (false, None, _) => flaw(
                Cause::NoAnswer,
                format!("it gave no answer in the {phase} phase ({said})"),
            ),
            (false, Some(_), _) => flaw(
                Cause::Rule(RuleId::PhaseNotRun),
                format!("the {phase} phase did not run ({said})"),
            ),
        };
        next.output = report.text;
        // Any sooner, it would end the test before the hardware phase could show something worse.
        if !policy
            .phases
            .get(self.step + 1)
            .is_some_and(|next| next.is_cheap())
        {
            signals.add_to(&mut next.evidence);
            next.output += &signals.text();
        }
        if matches!(next.result(policy), PhaseResult::Pass) {
            next.output = String::new();
        }
        next
    }

    pub fn consult(&mut self, entries: Rc<Entries>, now: Timestamp) {
        self.paroled = ledger::consult(&mut self.evidence, &entries, now);
        self.ledger = Some((entries, now));
    }

    fn identified_cards(&self) -> &[Card] {
        &self.evidence.cards[..self.identified]
    }

    pub fn gpus(&self) -> Vec<Gpu> {
        let gpu = |(at, card): (usize, &Card)| {
            let against = self.evidence.observations.iter().find(|observation| {
                observation.card == Some(at) && observation.rule == RuleId::LedgerCondemned
            });
            Gpu {
                uuid: card.uuid.clone(),
                serial: card.serial.clone(),
                fault: against.map(|observation| observation.detail.clone()),
            }
        };
        self.identified_cards()
            .iter()
            .enumerate()
            .map(gpu)
            .filter(|gpu| gpu.key().is_some())
            .collect()
    }

    /// How many cards its identity lists.
    pub fn listed(&self) -> usize {
        self.identified_cards()
            .iter()
            .filter(|card| card.is_listed)
            .count()
    }

    /// Its model of GPU, and what there is to compare with other nodes.
    pub fn equipment(&self) -> (&str, Equipment) {
        let gpus = Some(self.listed() as u32).filter(|gpus| *gpus > 0);
        let pcie_width = self
            .identified_cards()
            .iter()
            .filter_map(|card| card.pcie_width)
            .min();
        (&self.model, Equipment { gpus, pcie_width })
    }

    pub fn compare_with_peers(&mut self, usual: Profile) {
        let profile = Profile::clone(&self.profile).or(usual);
        let current = &self.judge.profile;
        if (profile.gpus, profile.pcie_width) != (current.gpus, current.pcie_width) {
            Rc::make_mut(&mut self.judge).profile = profile;
        }
    }

    pub fn unread(&self) -> Vec<&'static str> {
        self.judge.weigh(&self.evidence).unread()
    }

    /// What makes two findings the same one. The host's readings, such as its free disk space, drift.
    fn finding_id(&self, finding: &Finding) -> String {
        let subject = match finding.card.map(|at| &self.evidence.cards[at]) {
            Some(card) => {
                ledger::key(card.uuid.as_ref(), card.serial.as_ref()).unwrap_or_else(|| card.name())
            }
            None if finding.phase == Phase::Host => String::new(),
            None => finding.detail.clone(),
        };
        format!("{} {subject}", finding.rule)
    }

    /// The findings that an operator may accept, which a failed card is not.
    pub fn finding_ids(&self) -> Vec<String> {
        let findings = self.judge.weigh(&self.evidence).findings;
        let acceptable = findings
            .iter()
            .filter(|finding| !matches!(finding.verdict, Verdict::Ok | Verdict::Condemn));
        acceptable.map(|finding| self.finding_id(finding)).collect()
    }

    /// The cards that its faults name, each with its fault. What every one of several cards has is the
    /// host's fault or the image's. What a reset or a reboot should mend counts as a strike instead.
    pub fn blamed(&self) -> Vec<Gpu> {
        let findings = self.judge.weigh(&self.evidence).findings;
        let cards_with = |rule: &RuleId| {
            findings
                .iter()
                .filter(|other| other.rule == *rule && other.card.is_some())
                .count()
        };
        let is_cards_own = |finding: &&Finding| {
            finding.verdict == Verdict::Config
                && (self.identified == 1 || cards_with(&finding.rule) < self.identified)
        };
        let blame = |(at, card): (usize, &Card)| {
            let finding = findings
                .iter()
                .filter(is_cards_own)
                .find(|finding| finding.card == Some(at))?;
            let fault = format!("{} ({})", finding.meaning, finding.detail);
            // A serial may be that of two GPUs.
            Some(Gpu {
                uuid: Some(card.uuid.clone()?),
                serial: card.serial.clone(),
                fault: Some(fault),
            })
        };
        self.identified_cards()
            .iter()
            .enumerate()
            .filter_map(blame)
            .collect()
    }

    pub fn in_use(&self) -> Option<String> {
        self.evidence
            .cards
            .iter()
            .find(|card| card.is_in_use)
            .map(Card::name)
    }

    /// A card that a later phase names and the identity did not: the name has reached two machines.
    fn unknown_gpu(&self) -> Option<&Card> {
        let identified = self.identified_cards();
        let is_strange = |card: &&Card| {
            card.uuid.is_some()
                || card.serial.is_some()
                    && identified
                        .iter()
                        .all(|known| known.serial.is_some() && known.serial != card.serial)
        };
        self.evidence.cards[self.identified..]
            .iter()
            .find(is_strange)
    }

    pub fn result(&self, policy: &Policy) -> PhaseResult {
        let (phase, is_last) = (policy.phases[self.step], self.is_at_last_phase(policy));
        if self.evidence.has(&RuleId::LedgerCondemned) {
            return PhaseResult::Returner;
        }
        if let Some(card) = self.unknown_gpu() {
            let reason = format!(
                "the {phase} phase shows {}, which its identity did not",
                card.name()
            );
            return PhaseResult::Trouble(Trouble::new(Cause::GpusChanged, reason, Blame::Unknown));
        }
        // Only the phases that were configured can be missed.
        let wants_health = policy.phases[..=self.step]
            .iter()
            .any(|phase| matches!(phase, Phase::Hardware | Phase::Diagnostics));
        // The hardware phase shows the PCI bus, which tells a lost card from one that is only out of reach.
        let is_hardware_to_come = policy.phases[self.step + 1..].contains(&Phase::Hardware);
        let counts = |finding: &Finding| {
            finding.verdict > Verdict::Ok
                && (finding.rule != RuleId::GpuCount || !is_hardware_to_come)
                && (finding.verdict == Verdict::Condemn
                    || !self.accepted.contains(&self.finding_id(finding)))
                && (finding.rule != RuleId::ReportSilent
                    || is_last && wants_health && self.flaw.is_none())
        };
        let findings = self
            .judge
            .weigh(&self.evidence)
            .findings
            .into_iter()
            .filter(counts);
        let worst = findings
            .min_by_key(|finding| (Reverse(finding.verdict), finding.rule == RuleId::GpuCount));
        let is_untested = |at: &&usize| {
            !(self.evidence.cards[**at].is_tested
                && self.evidence.phases.contains(&Phase::Hardware))
        };
        match (worst, &self.flaw, self.paroled.iter().find(is_untested)) {
            (Some(finding), _, _) if finding.verdict == Verdict::Condemn => {
                PhaseResult::Fault(self.trouble(phase, finding))
            }
            (Some(finding), _, _) => PhaseResult::Trouble(self.trouble(phase, finding)),
            (None, Some(flaw), _) => PhaseResult::Trouble(flaw.clone()),
            (None, None, Some(at)) if is_last && policy.enforce && !self.is_routine => {
                let card = self.evidence.cards[*at].name();
                let reason =
                    format!("{card} is on parole, and needs the hardware and diagnostics phases");
                PhaseResult::Trouble(Trouble::new(
                    Cause::Rule(RuleId::LedgerParole),
                    reason,
                    Blame::Ours,
                ))
            }
            (None, None, _) => PhaseResult::Pass,
        }
    }

    fn trouble(&self, phase: Phase, finding: Finding) -> Trouble {
        let (reason, Finding { rule, verdict, .. }) = (finding.in_words(&self.evidence), finding);
        // A driver or a fabric that is still coming up fails the first phases for a while.
        let is_settling = phase == Phase::Identity || rule.is(Property::Driver);
        let is_failure =
            rule.is(Property::FailedRun) || verdict > Verdict::Inconclusive && !is_settling;
        let blame = if is_failure {
            Blame::Test
        } else {
            Blame::Unknown
        };
        Trouble {
            cause: Cause::Rule(rule),
            reason,
            verdict,
            blame,
        }
    }

    pub fn tail(&self) -> Option<String> {
        let from = self
            .output
            .ceil_char_boundary(self.output.len().saturating_sub(TAIL));
        Some(self.output[from..].to_owned()).filter(|tail| !tail.is_empty())
    }

    /// What the ledger would learn: sightings, and any decisions. Output is kept only for a bad card.
    pub fn record(&self, policy: &Policy, now: Timestamp) -> Batch {
        let Some((entries, _)) = self
            .ledger
            .as_ref()
            .filter(|_| self.unknown_gpu().is_none())
        else {
            return Batch::default();
        };
        let mut judgement = self.judge.weigh(&self.evidence);
        // The rest are what a tool mentioned and we could not match to a card of this node.
        let evidence = Evidence {
            cards: self.identified_cards().to_vec(),
            ..Evidence::default()
        };
        judgement.cards.truncate(self.identified);
        let raw = (judgement.verdict == Verdict::Condemn).then(|| match self.step {
            0 if !self.output.is_empty() => format!("$ identity\n{}", self.output),
            0 => format!("$ identity\n{}", self.identity),
            _ => format!(
                "$ identity\n{}\n$ {}\n{}",
                self.identity, policy.phases[self.step], self.output
            ),
        });
        let digest = raw.as_deref().map(ledger::digest);
        let check = Check {
            evidence: &evidence,
            judgement: &judgement,
            entries,
            place: self.place.clone(),
            by: policy.name.clone(),
            digest: String::new(),
            now,
            policy: policy.ledger,
        };
        let mut events = check.events().0;
        events
            .iter_mut()
            .for_each(|event| event.evidence = digest.clone());
        Batch {
            events,
            evidence: digest.zip(raw).into_iter().collect(),
        }
    }
}
