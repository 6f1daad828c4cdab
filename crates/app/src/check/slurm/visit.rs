//! One check of a Slurm node, with what the store keeps of that node from each check to the next.

use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::slurm::SlurmNode;
use wattchdog_adapters::{host, secrets};
use wattchdog_control::slurm::{Circumstances, listed};
use wattchdog_health::ladder::Progress;
use wattchdog_health::{Evidence, Judge, RuleId, Verdict};
use wattchdog_runtime::{journal, store};
use wattchdog_store::{SlurmChanges, SlurmNodeState};

use super::drain;
use crate::check::Inquiry;
use crate::check::memory::Memory;
use crate::check::settings::CheckSettings;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// A job may start at any moment.
    Cheap,
    /// Someone has asked for the load tests.
    Full,
    /// The node is drained and idle. It takes the load tests, or its next remedy.
    Repair,
}

pub struct Visit<'a> {
    pub(super) node: &'a SlurmNode,
    /// `None` for saved output.
    pub(super) machine: Option<&'a Machine>,
    /// `None` if the store has not given the node's state.
    pub(super) memory: Option<&'a Memory<'a>>,
    pub(super) settings: &'a CheckSettings,
    pub(super) mode: Mode,
    pub(super) state: SlurmNodeState,
    pub(super) changes: SlurmChanges,
    /// As the store has it.
    saved: Option<SlurmNodeState>,
}

impl<'a> Visit<'a> {
    /// Adds what only the node's earlier checks can show: links that flap, cards that have gone, and errors that a reset has dealt with.
    pub async fn begin(
        node: &'a SlurmNode,
        machine: Option<&'a Machine>,
        mut memory: Option<&'a Memory<'a>>,
        settings: &'a CheckSettings,
        mode: Mode,
        inquiry: &mut Inquiry,
        judge: &mut Judge,
    ) -> Self {
        let mut saved = None;
        if let Some(Memory { store, .. }) = memory {
            match store.slurm_node(&node.name).await {
                Ok(state) => saved = state,
                Err(error) => {
                    inquiry.unreadable(&secrets::scrub(&error.to_string()));
                    memory = None;
                }
            }
        }
        let state = saved.clone().unwrap_or_default();
        let mut visit = Self {
            node,
            machine,
            memory,
            settings,
            mode,
            state,
            changes: SlurmChanges::default(),
            saved,
        };
        if let (Some(memory), Some(machine)) = (memory, machine) {
            visit.forget_earlier_instance();
            visit.recall(
                machine,
                &memory.place.boot,
                &mut inquiry.run.evidence,
                judge,
            );
        }
        visit
    }

    fn recall(
        &mut self,
        machine: &Machine,
        boot: &str,
        evidence: &mut Evidence,
        judge: &mut Judge,
    ) {
        let state = &mut self.state;
        if state.boot != boot {
            *state = SlurmNodeState {
                boot: boot.into(),
                gpus: 0,
                logged_fault: None,
                links: Default::default(),
                cleared: Vec::new(),
                rests_until: None,
                is_refused: false,
                ..std::mem::take(state)
            };
        }
        judge.cleared.clone_from(&state.cleared);
        if let Some(step) = &state.step {
            judge.repaired_ports.clone_from(&step.fault.ports);
        }
        // A prolog may run in its job's cgroup, which hides the other cards.
        if state.gpus > judge.profile.gpus.unwrap_or(0)
            && std::env::var_os("SLURM_JOB_ID").is_none()
        {
            judge.profile.gpus = Some(state.gpus);
            // A card that has only gone to another driver is still on the bus.
            judge.profile.counts_whole_machine = true;
        }
        if let Some(uptime) = machine.uptime() {
            state.links.read(&machine.port_readings(), uptime);
            for sign in state.links.signs(uptime) {
                sign.add_to(evidence);
            }
        }
    }

    /// Carries out what the check means for the node.
    pub async fn end(mut self, inquiry: &mut Inquiry, judge: &Judge) {
        let evidence = &mut inquiry.run.evidence;
        self.state.gpus = self.state.gpus.max(listed(evidence) as u32);
        self.note_machine();
        self.confirm_reboot(evidence);
        if self.mode == Mode::Repair {
            note_untested_cards(evidence);
        }
        let plan = self.plan(evidence, judge).await;
        let judgement = judge.weigh(evidence);
        let circumstances = match self.memory {
            Some(memory) => Circumstances {
                boot: &memory.place.boot,
                has_pardon: memory.has_pardon(evidence).await,
                has_been_reset: self
                    .state
                    .step
                    .as_ref()
                    .is_some_and(|step| step.progress == Progress::Confirmed),
                lacks_load_test: self.settings.slurm_repair && self.mode == Mode::Cheap,
                had_hardware_fault: self.state.owes_load_test,
                has_logged_fault: self.settings.slurm_repair && self.state.logged_fault.is_some(),
                most_cards: self.state.gpus as usize,
            },
            None => Circumstances::default(),
        };
        let store = self.memory.map(|memory| memory.store);
        let (mut view, outcome) = drain::act(
            self.node,
            evidence,
            &judgement,
            circumstances,
            store,
            self.settings.slurm_floor,
        )
        .await;
        if let Some(outcome) = outcome.filter(|_| self.memory.is_some()) {
            let (held, entry) =
                journal::slurm_change(&outcome.action, judgement.verdict, self.state.held.take());
            view.is_new |= held.is_some() && entry.is_some();
            self.state.held = held;
            if let Some(entry) = entry {
                self.note(entry);
            }
            self.follow_outage(evidence, &outcome);
            if outcome.is_drained {
                self.state.owes_load_test |= plan.is_some()
                    || judgement.verdict == Verdict::Condemn
                    || outcome.standing.is_drained_for_hardware();
                self.go_on_with_repair(evidence, &judgement, &outcome, plan)
                    .await;
            } else {
                self.state = SlurmNodeState {
                    step: None,
                    logged_fault: None,
                    owes_load_test: false,
                    rests_until: None,
                    next: None,
                    is_refused: false,
                    ..self.state
                };
            }
            view.next.clone_from(&self.state.next);
        }
        if let Err(error) = self.save().await {
            let why = secrets::scrub(&error.to_string());
            inquiry
                .conduct
                .warnings
                .push(format!("The journal was not written: {why}."));
        }
        inquiry.conduct.slurm = Some(view);
    }

    pub(super) fn note(&mut self, entry: journal::Entry) {
        self.changes
            .records
            .push(entry.about(&*self.node.name, host::now()));
    }

    /// Writes only what is new, since every node checks every few minutes.
    pub(super) async fn save(&mut self) -> store::Result<()> {
        let is_new = self.saved.as_ref() != Some(&self.state) || !self.changes.records.is_empty();
        if let Some(memory) = self.memory.filter(|_| is_new) {
            memory
                .store
                .save_slurm_node(&self.node.name, &self.state, &self.changes, host::now())
                .await?;
            self.saved = Some(self.state.clone());
            self.changes = SlurmChanges::default();
        }
        Ok(())
    }
}

/// A load test that names its cards must name them all.
fn note_untested_cards(evidence: &mut Evidence) {
    let tested = evidence.cards.iter().filter(|card| card.is_tested).count();
    if (1..listed(evidence)).contains(&tested) {
        let detail = format!(
            "the diagnostics covered {tested} of its {} GPUs",
            listed(evidence)
        );
        evidence.note(RuleId::PhaseNotRun, None, &detail);
    }
}
