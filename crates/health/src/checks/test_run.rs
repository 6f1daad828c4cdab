//! One machine's way through its checks: what each tool's output and exit status add to the evidence.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{CommandEnd, Tool, ToolOutput};
use crate::ledger::{self, Entries};
use crate::read::{self, Format};
use crate::{Evidence, GpuUuid, Judge, Phase, Property, RuleId, Verdict};

/// The shell's statuses for a command that it cannot run, and for one that it cannot find.
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

/// Why a check did not run. That is no finding against the machine.
pub type NotRun = String;

#[derive(Clone, Default)]
pub struct TestRun {
    pub evidence: Evidence,
    /// Of all the output so far, in order.
    pub formats: Vec<Format>,
    /// The places of the cards on parole.
    paroled: Vec<usize>,
}

impl TestRun {
    /// Reads one tool's output, and notes a failure that the output itself does not explain.
    pub fn take(&mut self, output: &ToolOutput) -> Result<(), NotRun> {
        if output.tool == Tool::Dcgm && output.end == CommandEnd::Exited(NOT_FOUND) {
            return Err("dcgmi is not installed".into());
        }
        let noted_before = self.evidence.observations.len();
        let formats = self.read(&output.tool, &output.text);
        match &output.tool {
            Tool::Nvidia | Tool::Amd => self.judge_driver(output, &formats, noted_before),
            Tool::Dcgm => self.judge_dcgm(output, &formats, noted_before)?,
            Tool::Diagnostics => self.judge_diagnostics(output, &formats, noted_before)?,
            Tool::Nccl => self.judge_nccl(output, &formats)?,
            Tool::Custom(name) => self.judge_custom(name, output),
            Tool::Burn
            | Tool::PciBus
            | Tool::Host
            | Tool::KernelLog
            | Tool::Ports
            | Tool::Unknown => {}
        }
        Ok(())
    }

    /// For output that comes with no exit status. Gives the formats that it holds.
    pub fn read(&mut self, tool: &Tool, text: &str) -> Vec<Format> {
        let formats = read::as_formats(tool.formats(), &[text], &mut self.evidence).concat();
        self.formats.extend(&formats);
        formats
    }

    fn note_failure(&mut self, rule: RuleId, output: &ToolOutput) {
        self.evidence.note(rule, None, &output.summary);
    }

    fn judge_driver(&mut self, output: &ToolOutput, formats: &[Format], noted_before: usize) {
        let is_bad = |rule: &RuleId| rule.rule().is_some_and(|rule| rule.verdict > Verdict::Ok);
        let mut noted = self.evidence.observations.iter().skip(noted_before);
        let is_explained = output.has_succeeded() || noted.any(|noted| is_bad(&noted.rule));
        if output.end == CommandEnd::TimedOut {
            self.note_failure(RuleId::DriverHung, output);
        } else if formats.is_empty() || !is_explained {
            self.note_failure(RuleId::DriverError, output);
        }
    }

    fn judge_dcgm(
        &mut self,
        output: &ToolOutput,
        formats: &[Format],
        noted_before: usize,
    ) -> Result<(), NotRun> {
        // dcgmi fails for any finding, even for persistence mode being off.
        let is_explained =
            output.has_succeeded() || self.evidence.observations.len() > noted_before;
        if output.end == CommandEnd::TimedOut {
            self.note_failure(RuleId::DriverHung, output);
        } else if formats.is_empty() || !is_explained {
            self.note_failure(RuleId::DcgmNotRun, output);
        }
        if self.evidence.phases.contains(&Phase::Diagnostics) {
            return Ok(());
        }
        let observations = &mut self.evidence.observations;
        match observations
            .iter()
            .position(|noted| noted.rule == RuleId::DcgmNotRun)
        {
            Some(place) => Err(observations.remove(place).detail),
            None => Ok(()),
        }
    }

    fn judge_diagnostics(
        &mut self,
        output: &ToolOutput,
        formats: &[Format],
        noted_before: usize,
    ) -> Result<(), NotRun> {
        let has_results = !formats.is_empty() && self.evidence.phases.contains(&Phase::Diagnostics);
        let has_findings = self.evidence.observations.len() > noted_before;
        match output.end {
            CommandEnd::Exited(CANNOT_RUN | NOT_FOUND) => return Err(output.summary.clone()),
            CommandEnd::Exited(0) if !has_results => {
                for card in &mut self.evidence.cards {
                    card.is_tested = true;
                }
            }
            CommandEnd::Exited(status) if has_results && (status == 0 || has_findings) => {}
            _ => self.note_failure(RuleId::CommandFailed, output),
        }
        self.evidence.phases.insert(Phase::Diagnostics);
        Ok(())
    }

    fn judge_nccl(&mut self, output: &ToolOutput, formats: &[Format]) -> Result<(), NotRun> {
        match output.end {
            CommandEnd::Exited(CANNOT_RUN | NOT_FOUND) => return Err(output.summary.clone()),
            CommandEnd::Exited(0) if formats.contains(&Format::NcclTests) => {}
            _ => self.note_failure(RuleId::NcclFailed, output),
        }
        Ok(())
    }

    /// A failure falls on the cards whose UUIDs the command prints.
    fn judge_custom(&mut self, name: &str, output: &ToolOutput) {
        match output.end {
            CommandEnd::Exited(0) => return,
            CommandEnd::Exited(1..CANNOT_RUN) => {}
            _ => return self.note_failure(RuleId::PhaseNotRun, output),
        }
        let rule = RuleId::Custom(name.into());
        let cards = &self.evidence.cards;
        let card_in = |line: &str| {
            let uuid = GpuUuid::find(line)?;
            cards
                .iter()
                .position(|card| card.uuid.as_ref() == Some(&uuid))
        };
        let named = Vec::from_iter(
            output
                .text
                .lines()
                .filter_map(|line| Some((card_in(line)?, line))),
        );
        // A tool that lists its devices and then fails has blamed none of them.
        let with_uuid = cards.iter().filter(|card| card.uuid.is_some()).count();
        let names_all = cards.len() > 1 && self.evidence.named_in(&output.text).len() >= with_uuid;
        if named.is_empty() || names_all {
            return self.note_failure(rule, output);
        }
        for (card, line) in named {
            self.evidence.note(rule.clone(), Some(card), line);
        }
    }

    /// Whether DCGM has left some card untested, which our own load test could make up for.
    pub fn has_card_that_dcgm_skipped(&self) -> bool {
        self.evidence
            .observations
            .iter()
            .any(|noted| noted.rule.is(Property::BurnMayStandIn))
    }

    /// As a clause that names the card.
    pub fn card_in_use(&self) -> Option<String> {
        let card = self.evidence.cards.iter().find(|card| card.is_in_use)?;
        Some(format!("{} is in use", card.name()))
    }

    /// Why no check that needs idle cards may run, as far as the cards' own readings show.
    pub fn idle_objection(&self) -> Option<String> {
        self.card_in_use().or_else(|| self.unknown_use())
    }

    /// A gap in the readings may hide someone's work.
    pub fn unknown_use(&self) -> Option<String> {
        let hides_use = |rule: &RuleId| rule.is(Property::Gap) || rule.is(Property::Driver);
        let is_unknown = self
            .evidence
            .observations
            .iter()
            .any(|noted| hides_use(&noted.rule));
        is_unknown.then(|| "it is not known whether the GPUs are in use".into())
    }

    /// Notes what the ledger has against the cards, in place of what it had before.
    pub fn consult(&mut self, entries: &Entries, now: Timestamp) {
        let from_ledger = [RuleId::LedgerCondemned, RuleId::LedgerBoard];
        self.evidence
            .observations
            .retain(|noted| !from_ledger.contains(&noted.rule));
        self.paroled = ledger::consult(&mut self.evidence, entries, now);
    }

    /// The places of the cards on parole that lack the hardware phase or a test under load.
    pub fn untested_on_parole(&self) -> Vec<usize> {
        let has_hardware = self.evidence.phases.contains(&Phase::Hardware);
        let is_untested = |card: &usize| !(has_hardware && self.evidence.cards[*card].is_tested);
        self.paroled.iter().copied().filter(is_untested).collect()
    }

    /// No tool has shown a card, or said that one is lost.
    pub fn has_no_cards(&self) -> bool {
        self.evidence.cards.is_empty() && !self.evidence.has(&RuleId::GpuLost)
    }

    /// Notes the `required` phases that have no evidence, unless a fault has ended the run.
    pub fn note_missing(
        &mut self,
        required: &[Phase],
        not_run: &BTreeMap<Phase, NotRun>,
        judge: &Judge,
    ) {
        let has_failed = judge.weigh(&self.evidence).fails_by(Phase::Network);
        if has_failed || self.evidence.has(&RuleId::GpuNone) {
            return;
        }
        let mut missing = Vec::new();
        for phase in required {
            if let Some(why) = not_run.get(phase) {
                missing.push(format!("{phase}: {why}"));
            } else if !self.evidence.phases.contains(phase) {
                missing.push(format!("{phase}: there is no output for it"));
            }
        }
        if !missing.is_empty() {
            self.evidence
                .note(RuleId::PhaseNotRun, None, &missing.join("; "));
        }
    }
}
