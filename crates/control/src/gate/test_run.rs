//! One node's way through the gate's checks. It adds to the shared [`TestRun`] what only the gate must doubt:
//! whether the check ran, on all the cards, and on this very node.

use std::cmp::Reverse;
use std::mem::take;
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use wattchdog_health::checks::{CheckSpec, Group, TestRun, Tool, judge_group};
use wattchdog_health::ledger::{self, Batch, Check, Entries, Place};
use wattchdog_health::read::Format;
use wattchdog_health::speed::cards::PastRun;
use wattchdog_health::{
    Card, Evidence, Finding, GpuUuid, Judge, Phase, Profile, Property, RuleId, Verdict,
};
use wattchdog_text::display::excerpt;

use super::ladder::RepairPlan;
use super::peers::Equipment;
use super::signals::PassiveSignals;
use super::{Cause, Gpu, Policy, Report};

/// Of an identity that passed, this much is kept to stand beside a later phase's evidence.
const IDENTITY_KEPT: usize = 16 << 10;
const TAIL: usize = 2 << 10;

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

/// The ledger's runs of `burn`, which the cards of the latest report are compared with.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PastRuns {
    NotNeeded,
    Unread,
    /// The report passes without them, so they are to be asked for.
    Due,
}

/// The checks that a node's test leaves out.
#[derive(Clone, Copy, Default)]
pub(super) struct Skips {
    pub diagnostics: bool,
    pub groups: bool,
    pub pairs: bool,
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
pub(super) struct NodeTestRun {
    judge: Rc<Judge>,
    /// The judge's profile before the node's peers filled its gaps.
    profile: Rc<Profile>,
    run: TestRun,
    pub place: Place,
    /// The node is in service, and only the cheap phases run.
    pub is_routine: bool,
    /// The findings that an operator has let the node in with.
    accepted: Vec<String>,
    /// It has a fault that counts as a strike, so the ledger's history decides what follows.
    pub needs_history: bool,
    /// What the ladder calls for, once that history has been read.
    pub repair: Option<Box<RepairPlan>>,
    /// Of the first card, as the identity phase gave it.
    model: String,
    /// Its place among the policy's checks.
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
    /// The uptime since which it has waited for a group.
    pub waits_since: Option<Duration>,
    /// The names of the nodes that take its present check together.
    pub group: Rc<[String]>,
    pub skips: Skips,
    pub past_runs: PastRuns,
    /// It is known to have no work on it.
    pub is_idle: bool,
}

impl NodeTestRun {
    pub fn new(judge: Judge, place: Place, is_idle: bool) -> Self {
        Self {
            profile: Rc::new(judge.profile.clone()),
            judge: Rc::new(judge),
            run: TestRun::default(),
            place,
            is_routine: false,
            accepted: Vec::new(),
            needs_history: false,
            repair: None,
            model: String::new(),
            step: 0,
            is_identified: false,
            identified: 0,
            identity: "".into(),
            output: String::new(),
            flaw: None,
            looks_whole: false,
            ledger: None,
            waits_since: None,
            group: Rc::default(),
            skips: Skips::default(),
            past_runs: PastRuns::NotNeeded,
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

    pub fn takes(&self, check: &CheckSpec) -> bool {
        let is_skipped = match check.group {
            Some(_) if check.is_in_pairs() => self.skips.pairs,
            Some(_) => self.skips.groups,
            None => self.skips.diagnostics && check.phase == Phase::Diagnostics,
        };
        !(is_skipped || self.is_routine && check.needs_idle)
    }

    /// The place of its next check, unless this one is its last.
    pub fn next_step(&self, policy: &Policy) -> Option<usize> {
        (self.step + 1..policy.checks.len()).find(|step| self.takes(&policy.checks[*step]))
    }

    pub fn evidence(&self) -> &Evidence {
        &self.run.evidence
    }

    pub fn compare_with(&mut self, past_runs: Vec<PastRun>) {
        self.run.evidence.past_runs = past_runs.into();
        self.past_runs = PastRuns::NotNeeded;
    }

    /// For a check whose result comes from several runs, and not from one report.
    pub fn end_check_with(&mut self, trouble: Option<Trouble>) {
        self.flaw = trouble;
    }

    /// This test run as it would stand with the report taken.
    pub fn with(&self, policy: &Policy, report: Report, signals: &PassiveSignals) -> Self {
        let mut next = self.clone();
        let check = &policy.checks[self.step];
        match check.group {
            Some(group) => next.flaw = self.group_trouble(check, group, &report),
            None => next.take_report(check, &report),
        }
        next.output = report.text;
        // Any sooner, it would end the test before the hardware phase could show something worse.
        if policy
            .checks
            .get(self.step + 1)
            .is_none_or(|next| next.needs_idle)
        {
            signals.add_to(&mut next.run.evidence);
            next.output += &signals.text();
        }
        if matches!(next.result(policy), PhaseResult::Pass) {
            next.output = String::new();
        }
        next
    }

    /// Any node of a group may be the one at fault, so none is blamed, and none is ever replaced for it.
    fn group_trouble(&self, check: &CheckSpec, group: Group, report: &Report) -> Option<Trouble> {
        let failed = format!("its group of {} did not pass the {check}", self.group.len());
        let finding = judge_group(group, &self.group, &report.text, &self.judge);
        // How the command failed says more than that its log is missing.
        let is_telling =
            |finding: &Finding| finding.rule != RuleId::PhaseNotRun || report.remark.is_none();
        if let Some(finding) = finding.filter(is_telling) {
            let reason = format!("{failed}: {} ({})", finding.meaning, finding.detail);
            return Some(Trouble {
                cause: Cause::Rule(finding.rule),
                reason,
                verdict: finding.verdict,
                blame: Blame::Ours,
            });
        }
        let reason = format!("{failed} ({})", report.remark.as_ref()?);
        Some(Trouble::new(
            Cause::Rule(RuleId::CommandFailed),
            reason,
            Blame::Ours,
        ))
    }

    fn take_report(&mut self, check: &CheckSpec, report: &Report) {
        // What this report shows is told apart from what earlier ones did.
        let earlier_phases = take(&mut self.run.evidence.phases);
        let were_examined = Vec::from_iter(
            self.run
                .evidence
                .cards
                .iter_mut()
                .map(|card| take(&mut card.is_examined)),
        );
        self.run.formats.clear();
        match report.tool_outputs() {
            // An agent's tools only read, so each that has a part has run.
            Some(outputs) => {
                for output in &outputs {
                    let _ = self.run.take(output);
                }
            }
            None => _ = self.run.read(&Tool::Unknown, &report.text),
        }

        if self.run.formats.contains(&Format::Burn) {
            self.past_runs = PastRuns::Unread;
        }
        let is_identity = check.phase == Phase::Identity;
        let is_survey = !is_identity
            && self
                .run
                .formats
                .iter()
                .any(|format| format.covers_every_card());
        let evidence = &mut self.run.evidence;
        let has_evidence = match check.phase {
            Phase::Identity => evidence.cards.iter().any(|card| card.is_listed),
            Phase::Host | Phase::Hardware => evidence
                .phases
                .iter()
                .any(|phase| *phase != Phase::Identity),
            // What only reads the cards stands in for no test of them.
            Phase::Diagnostics | Phase::Network => evidence.phases.last() >= Some(&check.phase),
        };
        let covered = evidence
            .cards
            .iter()
            .filter(|card| is_survey && card.is_examined)
            .count();
        // DCGM gives no UUIDs, so without serials or indexes only the count says that it saw them all.
        let is_all = covered > 0 && covered >= self.identified;
        for (card, was_examined) in evidence.cards.iter_mut().zip(were_examined) {
            card.is_examined |= was_examined || is_all;
        }
        let is_named = is_identity || evidence.phases.contains(&check.phase);
        self.looks_whole = has_evidence && is_named && !evidence.has(&RuleId::ReportCut);
        evidence.phases.extend(earlier_phases);

        self.flaw = self.flaw_in(check, report, has_evidence, covered);
        if is_identity {
            self.note_identity(report, has_evidence);
        }
    }

    fn note_identity(&mut self, report: &Report, has_cards: bool) {
        let evidence = &mut self.run.evidence;
        evidence.has_card_list = has_cards;
        self.identified = evidence.cards.len();
        self.is_identified = true;
        self.model = evidence
            .cards
            .iter()
            .find_map(|card| card.model.clone())
            .unwrap_or_default();
        self.identity = report.text[..report.text.floor_char_boundary(IDENTITY_KEPT)].into();
    }

    /// `covered` is how many cards the report has examined.
    fn flaw_in(
        &self,
        check: &CheckSpec,
        report: &Report,
        has_evidence: bool,
        covered: usize,
    ) -> Option<Trouble> {
        let last_line = report.text.lines().rfind(|line| !line.trim().is_empty());
        let said = Vec::from_iter(
            last_line
                .filter(|_| !has_evidence)
                .into_iter()
                .chain(report.remark.as_deref()),
        );
        let said = excerpt(&said.join("; "), 300);
        let missing_tool = report
            .text
            .lines()
            .find(|line| line.trim_end().ends_with(": command not found"));
        let not_run = Cause::Rule(RuleId::PhaseNotRun);
        let (cause, reason) = if !has_evidence && last_line.is_none() {
            (
                Cause::NoAnswer,
                format!("it gave no answer in the {check} ({said})"),
            )
        } else if !has_evidence {
            (not_run, format!("the {check} did not run ({said})"))
        } else if report.remark.is_some() {
            (
                Cause::Rule(RuleId::CommandFailed),
                format!("the {} command failed on it ({said})", check.name),
            )
        } else if (1..self.identified).contains(&covered) {
            (
                not_run,
                format!(
                    "the {check} covered {covered} of its {} GPUs",
                    self.identified
                ),
            )
        } else if let Some(line) = missing_tool
            && check.needs_idle
        {
            (
                not_run,
                format!("part of the {check} did not run ({})", excerpt(line, 300)),
            )
        } else {
            return None;
        };
        Some(Trouble::new(cause, reason, Blame::Unknown))
    }

    pub fn consult(&mut self, entries: Rc<Entries>, now: Timestamp) {
        self.run.consult(&entries, now);
        self.ledger = Some((entries, now));
    }

    fn identified_cards(&self) -> &[Card] {
        &self.run.evidence.cards[..self.identified]
    }

    pub fn gpus(&self) -> Vec<Gpu> {
        let gpu = |(at, card): (usize, &Card)| {
            let against = self.run.evidence.observations.iter().find(|observation| {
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

    pub fn all_findings(&self) -> Vec<Finding> {
        self.judge.weigh(&self.run.evidence).findings
    }

    pub fn only_faulty_gpu(&self) -> Option<GpuUuid> {
        let card = self.judge.weigh(&self.run.evidence).only_faulty_card()?;
        self.run.evidence.cards[card].uuid.clone()
    }

    pub fn unread(&self) -> Vec<&'static str> {
        self.judge.weigh(&self.run.evidence).unread()
    }

    /// What makes two findings the same one. The host's readings, such as its free disk space, drift.
    fn finding_id(&self, finding: &Finding) -> String {
        let subject = match finding.card.map(|at| &self.run.evidence.cards[at]) {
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
        let findings = self.judge.weigh(&self.run.evidence).findings;
        let acceptable = findings
            .iter()
            .filter(|finding| !matches!(finding.verdict, Verdict::Ok | Verdict::Condemn));
        acceptable.map(|finding| self.finding_id(finding)).collect()
    }

    /// The cards that its faults name, each with its fault. What every one of several cards has is the
    /// host's fault or the image's. What a reset or a reboot should mend counts as a strike instead.
    pub fn blamed(&self) -> Vec<Gpu> {
        let findings = self.judge.weigh(&self.run.evidence).findings;
        let cards_with = |rule: &RuleId| {
            findings
                .iter()
                .filter(|other| other.rule == *rule && other.card.is_some())
                .count()
        };
        let is_cards_own = |finding: &&Finding| {
            finding.verdict == Verdict::Config
                && !finding.rule.is(Property::Sign)
                && !finding.rule.is(Property::SparesCard)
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

    /// The cluster says which pods it has, so a gap in the readings is no sign of work.
    pub fn card_in_use(&self) -> Option<String> {
        self.run.card_in_use()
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
        self.run.evidence.cards[self.identified..]
            .iter()
            .find(is_strange)
    }

    pub fn result(&self, policy: &Policy) -> PhaseResult {
        let check = &policy.checks[self.step];
        let phase = check.phase;
        let is_last = self.next_step(policy).is_none();
        if self.run.evidence.has(&RuleId::LedgerCondemned) {
            return PhaseResult::Returner;
        }
        if let Some(card) = self.unknown_gpu() {
            let reason = format!(
                "the {check} shows {}, which the identity phase did not list",
                card.name()
            );
            return PhaseResult::Trouble(Trouble::new(Cause::GpusChanged, reason, Blame::Unknown));
        }
        // Only the phases that were configured can be missed.
        let wants_health = policy.checks[..=self.step].iter().any(|check| {
            matches!(check.phase, Phase::Hardware | Phase::Diagnostics) && self.takes(check)
        });
        // A further load test may be our own, which makes up for a card that DCGM skipped.
        let is_load_test_to_come = self
            .next_step(policy)
            .is_some_and(|step| policy.checks[step].phase == Phase::Diagnostics);
        // The hardware phase shows the PCI bus, which tells a lost card from one that is only out of reach.
        let is_hardware_to_come = policy.checks[self.step + 1..]
            .iter()
            .any(|check| check.phase == Phase::Hardware);
        let counts = |finding: &Finding| {
            finding.verdict > Verdict::Ok
                && (finding.rule != RuleId::GpuCount || !is_hardware_to_come)
                && !(finding.rule.is(Property::BurnMayStandIn) && is_load_test_to_come)
                && (finding.verdict == Verdict::Condemn
                    || !self.accepted.contains(&self.finding_id(finding)))
                && (finding.rule != RuleId::ReportSilent
                    || is_last && wants_health && self.flaw.is_none())
        };
        let findings = self
            .judge
            .weigh(&self.run.evidence)
            .findings
            .into_iter()
            .filter(counts);
        let worst = findings
            .min_by_key(|finding| (Reverse(finding.verdict), finding.rule == RuleId::GpuCount));
        match (worst, &self.flaw, self.run.untested_on_parole().first()) {
            (Some(finding), _, _) if finding.verdict == Verdict::Condemn => {
                PhaseResult::Fault(self.trouble(phase, finding))
            }
            (Some(finding), _, _) => PhaseResult::Trouble(self.trouble(phase, finding)),
            (None, Some(flaw), _) => PhaseResult::Trouble(flaw.clone()),
            (None, None, Some(at)) if is_last && policy.enforce && !self.is_routine => {
                let card = self.run.evidence.cards[*at].name();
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
        let (reason, Finding { rule, verdict, .. }) =
            (finding.in_words(&self.run.evidence), finding);
        // A driver or a fabric that is still coming up fails the first phases for a while.
        let is_settling = phase == Phase::Identity || rule.is(Property::Driver);
        let is_failure =
            rule.is(Property::FailedRun) || verdict > Verdict::Inconclusive && !is_settling;
        let blame = if is_failure {
            Blame::Test
        } else if rule.is(Property::Untestable) {
            Blame::Ours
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
        let mut judgement = self.judge.weigh(&self.run.evidence);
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
                self.identity, policy.checks[self.step].name, self.output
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
