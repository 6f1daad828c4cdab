//! `dcgmi diag`, as JSON or as its table. Both become a [`Run`], which is judged in one way.

mod json;
mod messages;
mod table;

use std::collections::{BTreeMap, BTreeSet};

use crate::{Card, Evidence, Phase, RuleId, Serial, Verdict};

const NOT_RUN: [&str; 6] = [
    "Unable to connect to host engine",
    "Unable to complete diagnostic",
    "Diagnostic could not be run",
    "Diagnostic can only be performed",
    "dcgmi: command not found",
    "dcgmi: not found",
];
const WRONG_DATA: [RuleId; 4] = [
    RuleId::Dcgm(52),
    RuleId::Dcgm(58),
    RuleId::Dcgm(79),
    RuleId::Dcgm(111),
];
/// This many cards do not all return wrong data at once; their test or their host is at fault.
const TOO_MANY_TO_FAIL_ALIKE: usize = 3;

const NO_ERROR: u32 = 0;
const PERSISTENCE_MODE: u32 = 29;
const FAULTY_MEMORY: u32 = 52;

/// One run of the diagnostic, or all of its iterations.
#[derive(Default)]
struct Run {
    /// By DCGM's id for each GPU.
    serials: BTreeMap<u32, Option<Serial>>,
    results: Vec<TestResult>,
    /// Why the run did not start, or did not finish.
    runtime_error: Option<String>,
}

struct TestResult {
    test: String,
    /// The test puts load on the card, where those of the Deployment category only read its state.
    is_hardware: bool,
    /// `None` if the result is for all the GPUs.
    gpu: Option<u32>,
    status: Status,
    errors: Vec<TestError>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct TestError {
    id: Option<u32>,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Status {
    Pass,
    Warn,
    Fail,
    Skip,
    Unreadable,
}

impl Status {
    fn parse(word: &str) -> Self {
        match &*word.trim().to_lowercase() {
            "pass" => Self::Pass,
            "warn" => Self::Warn,
            "fail" => Self::Fail,
            "skip" | "not run" => Self::Skip,
            _ => Self::Unreadable,
        }
    }
}

pub fn read(text: &str, evidence: &mut Evidence) -> bool {
    let has_json = json::read(text, evidence);
    let has_table = table::read(text, evidence);
    let error = text
        .lines()
        .find(|line| NOT_RUN.iter().any(|error| line.contains(error)));
    if let Some(line) = error {
        evidence.note(RuleId::DcgmNotRun, None, line);
    }
    has_json || has_table || error.is_some()
}

impl TestResult {
    /// dcgmi prints Fail for persistence mode being off, and for some tests that do not apply.
    fn outcome(&self) -> Status {
        let is_harmless = |error: &TestError| self.rule(error).default_verdict() == Verdict::Ok;
        if self.status != Status::Fail
            || self.errors.is_empty()
            || !self.errors.iter().all(is_harmless)
        {
            self.status
        } else if self
            .errors
            .iter()
            .all(|error| error.id == Some(PERSISTENCE_MODE))
        {
            Status::Pass
        } else {
            Status::Skip
        }
    }

    fn rule(&self, error: &TestError) -> RuleId {
        let rule = RuleId::Dcgm(error.id.unwrap_or(NO_ERROR));
        let is_explained = error.id.is_some() && rule.default_verdict() != Verdict::Condemn;
        match self.status {
            // The software test gives this id to the driver's flag, and has read no wrong data.
            _ if error.id == Some(FAULTY_MEMORY) && !self.is_hardware => RuleId::MemoryUnrepairable,
            Status::Fail => rule,
            Status::Skip if error.id.is_none() => RuleId::DcgmSomeSkipped,
            _ if is_explained => rule,
            // Only a test that failed condemns.
            _ => RuleId::DcgmPassedWithError,
        }
    }

    /// Each rule that it calls for, with the evidence.
    fn notes(&self) -> Vec<(RuleId, String)> {
        let errors = self
            .errors
            .iter()
            .filter(|error| error.id != Some(NO_ERROR) || self.status == Status::Fail);
        let note = |error: &TestError| {
            (
                self.rule(error),
                format!("{}: {}", self.test, error.message),
            )
        };
        let mut notes = Vec::from_iter(errors.map(note));
        let rule = match self.status {
            Status::Unreadable => RuleId::ReportMangled,
            Status::Fail if notes.is_empty() => RuleId::Dcgm(0),
            Status::Warn if notes.is_empty() => RuleId::DcgmWarning,
            Status::Skip if notes.is_empty() => RuleId::DcgmSomeSkipped,
            _ => return notes,
        };
        notes.push((rule, format!("{}: {:?}", self.test, self.status)));
        notes
    }
}

/// What a run's results come to for one GPU.
#[derive(Clone, Copy, Default)]
struct Tally {
    passed: bool,
    passed_hardware: bool,
    failed: bool,
}

impl Tally {
    fn add(&mut self, result: &TestResult) {
        let outcome = result.outcome();
        let passed = matches!(outcome, Status::Pass | Status::Warn);
        self.passed |= passed;
        self.passed_hardware |= passed && result.is_hardware;
        self.failed |= outcome == Status::Fail;
    }
}

impl Run {
    fn judge(&self, evidence: &mut Evidence) {
        let cards = self.cards(evidence);
        if self.runtime_error.is_some() || self.results.is_empty() {
            evidence.note(
                RuleId::DcgmNotRun,
                None,
                self.runtime_error
                    .as_deref()
                    .unwrap_or("there are no results"),
            );
        }
        if !self.results.is_empty() {
            evidence.phases.insert(Phase::Diagnostics);
            self.note_errors(&cards, evidence);
            self.note_coverage(&cards, evidence);
        }
    }

    /// Each GPU's place in the evidence, by its id.
    fn cards(&self, evidence: &mut Evidence) -> BTreeMap<u32, usize> {
        let mut serials = self.serials.clone();
        for id in self.results.iter().filter_map(|result| result.gpu) {
            serials.entry(id).or_default();
        }
        let place = |(id, serial)| {
            Some((
                id,
                evidence.card(Card {
                    serial,
                    index: Some(id),
                    is_listed: true,
                    ..Card::default()
                })?,
            ))
        };
        serials.into_iter().filter_map(place).collect()
    }

    fn note_errors(&self, cards: &BTreeMap<u32, usize>, evidence: &mut Evidence) {
        let is_wrong_data = |rule: &RuleId| WRONG_DATA.contains(rule);
        let wrong = self
            .results
            .iter()
            .filter(|result| result.notes().iter().any(|(rule, _)| is_wrong_data(rule)));
        let wrong_gpus = BTreeSet::from_iter(wrong.filter_map(|result| result.gpu));
        let all_alike =
            wrong_gpus.len() >= TOO_MANY_TO_FAIL_ALIKE && wrong_gpus.len() == cards.len();
        for result in &self.results {
            let card = result.gpu.and_then(|id| cards.get(&id).copied());
            for (rule, detail) in result.notes() {
                let rule = if all_alike && is_wrong_data(&rule) {
                    RuleId::DcgmAllAlike
                } else {
                    rule
                };
                evidence.note(rule, card, &detail);
            }
        }
    }

    /// A skip is no pass: each card must pass a test of its hardware, if the run had any.
    fn note_coverage(&self, cards: &BTreeMap<u32, usize>, evidence: &mut Evidence) {
        let mut common = Tally::default();
        self.results
            .iter()
            .filter(|result| result.gpu.is_none())
            .for_each(|result| common.add(result));
        let mut tallies = BTreeMap::new();
        for result in &self.results {
            if let Some(card) = result.gpu.and_then(|id| cards.get(&id)) {
                tallies.entry(*card).or_insert(common).add(result);
            }
        }
        let has_hardware_tests = self.results.iter().any(|result| result.is_hardware);
        let is_skipped = |tally: Tally| {
            let passed = if has_hardware_tests {
                tally.passed_hardware
            } else {
                tally.passed
            };
            !passed && !tally.failed
        };
        let why = "every test of its hardware was skipped, or is missing";
        if cards.is_empty() && is_skipped(common) {
            evidence.note(RuleId::DcgmSkipped, None, why);
        }
        for card in cards.values() {
            let tally = tallies.get(card).copied().unwrap_or(common);
            if is_skipped(tally) {
                evidence.note(RuleId::DcgmSkipped, Some(*card), why);
            }
            evidence.cards[*card].is_examined |= tally.passed || tally.failed;
            evidence.cards[*card].is_tested |= tally.passed_hardware && !tally.failed;
        }
    }
}
