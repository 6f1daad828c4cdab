//! One check: of saved output, or of this machine phase by phase.

pub mod burn;
mod burn_progress;
pub mod live;
pub mod memory;
pub mod settings;
pub mod slurm;

use wattchdog_adapters::secrets::scrub;
use wattchdog_health::checks::{NotRun, TestRun, ToolOutput};
use wattchdog_health::{Judge, Phase, RuleId, read};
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
    pub run: TestRun,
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

    fn note_formats(&mut self) {
        for format in self.run.formats.drain(..) {
            if !self.conduct.read.contains(&format.into_str()) {
                self.conduct.read.push(format.into_str());
            }
        }
    }

    fn take(&mut self, output: &ToolOutput) -> std::result::Result<(), NotRun> {
        self.keep(&output.name, &output.text);
        let ran = self.run.take(output);
        self.note_formats();
        ran
    }

    /// Each with its name.
    pub fn take_files(&mut self, files: &[(&str, &str)]) {
        for (name, text) in files {
            self.keep(name, text);
        }
        self.run.formats = read::all(files, &mut self.run.evidence).concat();
        self.note_formats();
    }

    pub fn unreadable(&mut self, why: &str) {
        self.run.evidence.note(RuleId::LedgerUnreadable, None, why);
        self.conduct.ledger = Ledger::Unreadable;
    }

    fn or_unreadable<T: Default>(&mut self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.unreadable(&scrub(&error.to_string()));
            T::default()
        })
    }

    async fn consult(&mut self, memory: Option<&Memory<'_>>) {
        if let Some(memory) = memory {
            let result = memory.consult(&mut self.run, &mut self.conduct).await;
            self.or_unreadable(result);
        }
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
            if let Err(why) = live.run(phase, judge, self).await {
                self.conduct.not_run.push((phase, why));
            }
            if phase == Phase::Identity {
                self.consult(memory).await;
            }
            // A card on parole takes the full tests, unless all tests have been ruled out.
            if phase == Phase::Identity
                && !self.run.untested_on_parole().is_empty()
                && live.level != Some(0)
            {
                live.level = live.level.max(Some(FULL_LEVEL));
            }
            if self.run.has_no_cards() {
                // A driver that hangs or fails often says why there.
                if !self.run.evidence.has(&RuleId::GpuNone) {
                    live.kernel_log(self);
                }
                stopped = Some("no GPU answered".into());
            } else if judge.weigh(&self.run.evidence).fails_by(phase) {
                stopped = Some(format!("the check stopped at {phase}"));
            }
        }
    }

    /// Reads the cards, and then loads them, whatever else is wrong with the machine. The error is a name of no card.
    pub async fn burn(
        &mut self,
        mut live: Live<'_>,
        plan: &burn::Plan,
        judge: &Judge,
    ) -> std::result::Result<(), String> {
        for phase in Phase::ALL {
            let cards = &self.run.evidence.cards;
            let ran = match phase {
                Phase::Host | Phase::Network => Err("burn does not run this phase".into()),
                Phase::Hardware | Phase::Diagnostics if self.run.has_no_cards() => {
                    Err("no GPU answered".into())
                }
                Phase::Identity | Phase::Hardware => live.run(phase, judge, self).await,
                Phase::Diagnostics => match plan.unknown_name(cards) {
                    Some(name) => return Err(name.clone()),
                    None => live.burn(plan, judge, self).await,
                },
            };
            if let Err(why) = ran {
                self.conduct.not_run.push((phase, why));
            }
        }
        Ok(())
    }

    /// Adds what the ledger knows of the cards as they now stand, and what was required and is missing.
    pub async fn conclude(
        &mut self,
        required: &[Phase],
        judge: &Judge,
        memory: Option<&Memory<'_>>,
    ) {
        if let Some(memory) = memory {
            let named = memory.name_the_lost(&mut self.run.evidence).await;
            self.or_unreadable(named);
        }
        self.consult(memory).await;
        if let Some(memory) = memory {
            let read = memory.read_past_runs(&mut self.run.evidence).await;
            self.or_unreadable(read);
            let counted = memory.count_strikes(&mut self.run.evidence, judge).await;
            self.or_unreadable(counted);
        }
        for card in self.run.untested_on_parole() {
            self.run.evidence.note(
                RuleId::LedgerParole,
                Some(card),
                "its health flags and a test of its hardware are both needed",
            );
        }
        let not_run = self.conduct.not_run.iter().cloned().collect();
        self.run.note_missing(required, &not_run, judge);
    }
}
