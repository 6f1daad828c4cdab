//! Gives the evidence of one machine its verdict.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    Evidence, Phase, Profile, RuleId, Verdict, ledger, ports, rules, siblings, slowdown, speed,
};

#[derive(Clone, Default)]
pub struct Judge {
    pub profile: Profile,
    /// The user's verdicts for rules, and for commands of their own as `custom.NAME`.
    pub verdicts: BTreeMap<RuleId, Verdict>,
    pub custom_phases: BTreeMap<RuleId, Phase>,
    /// The [`Finding::fingerprint`] of each error in the kernel's log that a confirmed reset has dealt with.
    pub cleared: Vec<String>,
    /// Ports that have failed, and must be up again.
    pub repaired_ports: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: RuleId,
    pub phase: Phase,
    pub verdict: Verdict,
    /// Its place among the evidence's cards.
    pub card: Option<usize>,
    pub meaning: &'static str,
    pub detail: String,
    pub count: usize,
    /// Only the kernel's log shows it.
    pub is_logged: bool,
    pub action: &'static str,
}

pub struct Judgement {
    pub verdict: Verdict,
    /// Worst first.
    pub findings: Vec<Finding>,
    /// One for each of the evidence's cards.
    pub cards: Vec<Verdict>,
}

impl Judge {
    pub fn weigh(&self, evidence: &Evidence) -> Judgement {
        let observed = evidence.observations.iter().map(|observation| Finding {
            is_logged: observation.is_logged,
            ..self.finding(
                observation.rule.clone(),
                observation.card,
                observation.detail.clone(),
                observation.count,
            )
        });
        let shortfalls = [
            self.profile.shortfalls(evidence),
            siblings::shortfalls(evidence, &self.profile),
            slowdown::shortfalls(evidence),
            speed::cards::shortfalls(evidence),
            ports::still_down(evidence, &self.repaired_ports),
        ];
        let short = shortfalls
            .into_iter()
            .flatten()
            .map(|(rule, card, detail)| self.finding(rule, card, detail, 1));
        let observed = observed.map(|finding| self.unless_cleared(finding));
        let mut findings = Vec::from_iter(observed.chain(short));

        let unexamined = evidence
            .cards
            .iter()
            .filter(|card| card.is_listed && !card.is_examined)
            .count();
        if findings
            .iter()
            .all(|finding| finding.verdict == Verdict::Ok)
            && (unexamined > 0 || evidence.phases.is_empty())
        {
            let detail = match unexamined {
                0 => "it has no health field".into(),
                _ => format!("GPUs without a health field: {unexamined}"),
            };
            findings.push(self.finding(RuleId::ReportSilent, None, detail, 1));
        }
        findings.sort_by_key(|finding| (std::cmp::Reverse(finding.verdict), finding.phase));
        let cards = evidence.cards.iter().enumerate().map(|(at, card)| {
            let of_card = findings
                .iter()
                .filter(|finding| finding.card == Some(at))
                .map(|finding| finding.verdict);
            of_card.fold(
                if card.is_examined {
                    Verdict::Ok
                } else {
                    Verdict::Inconclusive
                },
                Verdict::max,
            )
        });
        Judgement {
            verdict: findings.first().map_or(Verdict::Ok, |worst| worst.verdict),
            cards: cards.collect(),
            findings,
        }
    }

    /// With the user's changes.
    pub fn verdict_of(&self, id: &RuleId) -> Verdict {
        let changed = self
            .verdicts
            .get(id)
            .or_else(|| self.verdicts.get(&id.stand_in()?));
        changed.copied().unwrap_or_else(|| id.default_verdict())
    }

    fn unless_cleared(&self, finding: Finding) -> Finding {
        if !finding.is_logged
            || self.cleared.is_empty()
            || !self.cleared.contains(&finding.fingerprint())
        {
            return finding;
        }
        self.finding(
            RuleId::KernelCleared,
            finding.card,
            finding.detail,
            finding.count,
        )
    }

    fn finding(&self, id: RuleId, card: Option<usize>, detail: String, count: usize) -> Finding {
        let rule = id.rule();
        let verdict = self.verdict_of(&id);
        let (meaning, action) = match rule {
            Some(rule) => (rule.meaning, rule.action),
            None if matches!(id, RuleId::Condition(_)) => {
                ("Another monitor reports a fault", "See that monitor.")
            }
            None => ("A check of your own failed", "See its output."),
        };
        // Only the card at fault is condemned, so what names none condemns none.
        let is_blind = verdict == Verdict::Condemn && card.is_none();
        Finding {
            phase: rule
                .map(|rule| rule.phase)
                .or(self.custom_phases.get(&id).copied())
                .unwrap_or(Phase::Hardware),
            verdict: if is_blind {
                Verdict::Inconclusive
            } else {
                verdict
            },
            action: if is_blind {
                "It names no card. Test the cards one by one."
            } else {
                action
            },
            rule: id,
            card,
            meaning,
            detail,
            count,
            is_logged: false,
        }
    }
}

impl Finding {
    /// It changes if the same error is logged once more.
    pub fn fingerprint(&self) -> String {
        ledger::digest(&format!("{} {} {}", self.rule, self.count, self.detail))
    }

    pub fn in_words(&self, evidence: &Evidence) -> String {
        let card = self.card.map_or(String::new(), |at| {
            format!("{}: ", evidence.cards[at].name())
        });
        format!("{card}{} ({})", self.meaning, self.detail)
    }
}

impl Judgement {
    /// Short names of what could not be read, such as "the kernel log". The verdict does not cover these.
    pub fn unread(&self) -> Vec<&'static str> {
        let is_found = |rule: &RuleId| self.findings.iter().any(|finding| finding.rule == *rule);
        rules::UNREAD
            .iter()
            .filter(|(rule, _)| is_found(rule))
            .map(|(_, name)| *name)
            .collect()
    }

    /// The place of the one card that all the faults are on, if there is such a card.
    pub fn only_faulty_card(&self) -> Option<usize> {
        let mut faults = self
            .findings
            .iter()
            .filter(|finding| finding.verdict > Verdict::Inconclusive);
        let card = faults.next()?.card?;
        faults
            .all(|finding| finding.card == Some(card))
            .then_some(card)
    }

    /// Whether the check should stop after this phase.
    pub fn fails_by(&self, phase: Phase) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.phase <= phase && finding.verdict > Verdict::Inconclusive)
    }
}
