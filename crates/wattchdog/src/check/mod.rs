//! One check: of saved output, or of this machine phase by phase.

pub mod live;
pub mod memory;
pub mod settings;
pub mod slurm;

use wattchdog_adapters::secrets::scrub;
use wattchdog_health::{Evidence, Judge, Phase, RuleId, read};
use wattchdog_report::check::{Conduct, Ledger};
use wattchdog_runtime::store::Result;

use live::Live;
use memory::Memory;

/// Of one tool's output, this much of each end is kept as evidence.
const KEPT: usize = 2 << 20;
/// DCGM's, for a card on parole.
const FULL_LEVEL: u8 = 3;

#[derive(Default)]
pub struct Inquiry {
    pub evidence: Evidence,
    /// All that the tools printed.
    pub raw: String,
    pub conduct: Conduct,
}

impl Inquiry {
    fn keep(&mut self, name: &str, text: &str) {
        let text = match text.len().checked_sub(KEPT).filter(|end| *end > KEPT) {
            Some(end) => format!(
                "{}{}{}",
                &text[..text.floor_char_boundary(KEPT)],
                read::CUT,
                &text[text.ceil_char_boundary(end)..]
            ),
            None => text.to_owned(),
        };
        self.raw += &format!("$ {name}\n{}\n", scrub(&text));
    }

    fn has_read(&mut self, name: &str, text: &str, kinds: Vec<&'static str>) -> bool {
        self.keep(name, text);
        for kind in &kinds {
            if !self.conduct.read.contains(kind) {
                self.conduct.read.push(kind);
            }
        }
        !kinds.is_empty()
    }

    /// Returns whether it was any tool's output.
    fn take(&mut self, name: &str, text: &str) -> bool {
        let kinds = read::known(&[text], &mut self.evidence).concat();
        self.has_read(name, text, kinds)
    }

    /// Each with its name.
    pub fn take_files(&mut self, files: &[(&str, &str)]) {
        for ((name, text), kinds) in files.iter().zip(read::all(files, &mut self.evidence)) {
            self.has_read(name, text, kinds);
        }
    }

    pub fn unreadable(&mut self, why: &str) {
        self.evidence.note(RuleId::LedgerUnreadable, None, why);
        self.conduct.ledger = Ledger::Unreadable;
    }

    fn or_unreadable<T: Default>(&mut self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.unreadable(&scrub(&error.to_string()));
            T::default()
        })
    }

    async fn consult(&mut self, memory: Option<&Memory<'_>>) -> Vec<usize> {
        let Some(memory) = memory else {
            return Vec::new();
        };
        let result = memory.consult(&mut self.evidence, &mut self.conduct).await;
        self.or_unreadable(result)
    }

    /// Runs the phases in order, up to the first that fails.
    pub async fn examine(
        &mut self,
        mut live: Live<'_>,
        judge: &Judge,
        memory: Option<&Memory<'_>>,
    ) {
        let mut stopped = None;
        for phase in Phase::ALL {
            if let Some(why) = &stopped {
                self.conduct.not_run.push((phase, String::clone(why)));
                continue;
            }
            if let Err(why) = live.run(phase, self).await {
                self.conduct.not_run.push((phase, why));
            }
            // A card on parole takes the full tests, unless all tests have been ruled out.
            if phase == Phase::Identity
                && !self.consult(memory).await.is_empty()
                && live.level != Some(0)
            {
                live.level = live.level.max(Some(FULL_LEVEL));
            }
            if self.evidence.cards.is_empty() && !self.evidence.has(&RuleId::GpuLost) {
                // A driver that hangs or fails often says why there.
                if !self.evidence.has(&RuleId::GpuNone) {
                    live.kernel_log(self);
                }
                stopped = Some("no GPU answered".into());
            } else if judge.weigh(&self.evidence).fails_by(phase) {
                stopped = Some(format!("the check stopped at {phase}"));
            }
        }
    }

    /// Adds what the ledger knows of the cards as they now stand, and what was required and is missing.
    pub async fn conclude(
        &mut self,
        required: &[Phase],
        judge: &Judge,
        memory: Option<&Memory<'_>>,
    ) {
        if let Some(memory) = memory {
            let named = memory.name_the_lost(&mut self.evidence).await;
            self.or_unreadable(named);
        }
        let paroled = self.consult(memory).await;
        if let Some(memory) = memory {
            let counted = memory.count_strikes(&mut self.evidence, judge).await;
            self.or_unreadable(counted);
        }
        let has_hardware = self.evidence.phases.contains(&Phase::Hardware);
        for card in Vec::from_iter(
            paroled
                .into_iter()
                .filter(|card| !(self.evidence.cards[*card].is_tested && has_hardware)),
        ) {
            self.evidence.note(
                RuleId::LedgerParole,
                Some(card),
                "its health flags and a test of its hardware are both needed",
            );
        }
        if judge.weigh(&self.evidence).fails_by(Phase::Network)
            || self.evidence.has(&RuleId::GpuNone)
        {
            return;
        }
        let missing = required.iter().filter_map(|phase| {
            match self
                .conduct
                .not_run
                .iter()
                .find(|skipped| skipped.0 == *phase)
            {
                Some((_, why)) => Some(format!("{phase}: {why}")),
                None => (!self.evidence.phases.contains(phase))
                    .then(|| format!("{phase}: there is no output for it")),
            }
        });
        if let missing @ [_, ..] = &Vec::from_iter(missing)[..] {
            self.evidence
                .note(RuleId::PhaseNotRun, None, &missing.join("; "));
        }
    }
}
