//! One check of a Slurm node, with what the store keeps of that node from each check to the next.

use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::slurm::SlurmNode;
use wattchdog_adapters::{host, secrets};
use wattchdog_control::slurm::{Action, Circumstances};
use wattchdog_health::history::{self, Ending, Outage, OutageEnd};
use wattchdog_health::{Evidence, Judge, Verdict, ledger};
use wattchdog_runtime::{journal, store};
use wattchdog_store::{SlurmChanges, SlurmNodeState};

use super::drain::{self, Outcome};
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
    /// Adds what only the node's earlier checks can show: links that flap, and errors that a reset has dealt with.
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
        let mut state = saved.clone().unwrap_or_default();
        if let (Some(memory), Some(machine)) = (memory, machine) {
            if state.boot != memory.place.boot {
                state = SlurmNodeState {
                    boot: memory.place.boot.clone(),
                    links: Default::default(),
                    cleared: Vec::new(),
                    rests_until: None,
                    is_refused: false,
                    ..state
                };
            }
            judge.cleared.clone_from(&state.cleared);
            if let Some(uptime) = machine.uptime() {
                state.links.read(&machine.port_readings(), uptime);
                for sign in state.links.signs(uptime) {
                    sign.add_to(&mut inquiry.run.evidence);
                }
            }
        }
        Self {
            node,
            machine,
            memory,
            settings,
            mode,
            state,
            changes: SlurmChanges::default(),
            saved,
        }
    }

    /// Carries out what the check means for the node.
    pub async fn end(mut self, inquiry: &mut Inquiry, judge: &Judge) {
        let evidence = &mut inquiry.run.evidence;
        self.confirm_reboot(evidence);
        let plan = self.plan(evidence, judge).await;
        let judgement = judge.weigh(evidence);
        let circumstances = match self.memory {
            Some(memory) => Circumstances {
                boot: &memory.place.boot,
                has_pardon: memory.has_pardon(evidence).await,
                has_been_reset: !self.state.cleared.is_empty(),
                owes_load_test: self.settings.slurm_repair
                    && self.state.owes_load_test
                    && self.mode == Mode::Cheap,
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
                self.state.owes_load_test |=
                    plan.is_some() || judgement.verdict == Verdict::Condemn;
                self.go_on_with_repair(evidence, judgement.verdict, &outcome, plan)
                    .await;
            } else {
                self.state = SlurmNodeState {
                    step: None,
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

    /// An outage lasts from our drain until the node is in service, whoever puts it back.
    fn follow_outage(&mut self, evidence: &Evidence, outcome: &Outcome) {
        let Some(memory) = self.memory else { return };
        let gpus = evidence.cards.iter().filter(|card| card.is_listed).count() as u32;
        if gpus > self.state.gpus {
            self.state.gpus = gpus;
            let place = memory.place.clone();
            self.changes.history.machines.push(history::Machine {
                uid: self.node.name.clone(),
                place,
                gpus,
            });
        }
        let now = host::now().wall;
        if !outcome.standing.is_drained && !outcome.standing.is_down || !outcome.is_drained {
            self.change_outage(|outage| {
                outage.end = Some(OutageEnd {
                    at: now,
                    how: Ending::Returned,
                })
            });
            self.state.outage = None;
            self.state.step = None;
        }
        if let (Action::Drain(fault, _), None) = (&outcome.action, &self.state.outage) {
            let cards = evidence
                .cards
                .iter()
                .filter_map(|card| ledger::key(card.uuid.as_ref(), card.serial.as_ref()));
            self.state.outage = Some(Outage {
                began: now,
                end: None,
                cause: fault.rule.to_string(),
                reason: fault.words.clone(),
                is_on_arrival: false,
                cards: cards.collect(),
                remedies: Vec::new(),
            });
            self.change_outage(|_| {});
        }
    }

    pub(super) fn change_outage(&mut self, change: impl FnOnce(&mut Outage)) {
        if let Some(outage) = &mut self.state.outage {
            change(outage);
            self.changes
                .history
                .outages
                .push((self.node.name.as_str().into(), outage.clone()));
        }
    }
}
