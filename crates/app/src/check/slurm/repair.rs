//! A Slurm node's way up the repair ladder.
//!
//! A health check only finds that a step is due, and starts a repair run. That run checks the node afresh, and takes
//! one step: a reset, a reboot, a condemnation, or the load tests that resume the node.

use std::time::Duration;

use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::{host, secrets};
use wattchdog_control::Moment;
use wattchdog_control::authority::Permit;
use wattchdog_control::authority::actions::{ActionKind, ActionResult};
use wattchdog_control::authority::slurm_repair::{Refusal, Remedy, Situation};
use wattchdog_control::gate::RemedyOutcome;
use wattchdog_control::slurm::{Action, listed, repairable};
use wattchdog_health::ladder::{self, Fault, Next, Progress, RemedyKind, Step};
use wattchdog_health::{Card, Evidence, GpuUuid, Judge, Judgement, Property, RuleId, Verdict};
use wattchdog_runtime::journal;
use wattchdog_runtime::store::StoreError;
use wattchdog_store::SqlStore;
use wattchdog_text::display::excerpt;

use super::drain::{Outcome, orders};
use super::turn::start_repair_run;

use super::{Mode, Visit};

/// After load tests that have neither resumed the node nor called for a remedy.
const TEST_AGAIN_AFTER: Duration = Duration::from_hours(1);

pub(super) struct Plan {
    fault: Fault,
    next: Next,
}

fn uuids(evidence: &Evidence) -> Vec<GpuUuid> {
    evidence
        .cards
        .iter()
        .filter_map(|card| card.uuid.clone())
        .collect()
}

fn in_words(error: StoreError) -> String {
    secrets::scrub(&error.to_string())
}

impl Visit<'_> {
    pub(super) fn confirm_reboot(&mut self, evidence: &Evidence) {
        if let Some(step) = self
            .state
            .step
            .as_mut()
            .filter(|step| step.is_confirmed_by(&self.state.boot))
        {
            step.kind = RemedyKind::Reboot;
            self.confirm(evidence, "it has a new boot id");
        }
    }

    fn confirm(&mut self, evidence: &Evidence, how: &str) {
        let (Some(step), Some(memory)) = (&mut self.state.step, self.memory) else {
            return;
        };
        step.progress = Progress::Confirmed;
        let kind = step.kind;
        self.state.logged_fault = None;
        self.changes.ledger.extend(step.events(
            &uuids(evidence),
            &memory.place,
            &host::operator(),
            host::now().wall,
        ));
        self.change_outage(|outage| outage.remedies.push(kind));
        self.note(journal::slurm_remedied(kind, how));
    }

    /// What the ladder calls for. Where a repair run gives a card up, `evidence` now condemns that card.
    pub(super) async fn plan(&mut self, evidence: &mut Evidence, judge: &Judge) -> Option<Plan> {
        let memory = self.memory?;
        self.note_missing_card(evidence);
        let fault = self.fault(evidence, judge)?;
        let keys = Vec::from_iter(uuids(evidence).iter().map(|uuid| uuid.as_str().to_owned()));
        let history = memory.store.history(Some(&keys)).await.ok()?;
        let since = host::now().wall - ladder::DEFAULT_PROBATION;

        let next = ladder::next(&fault, self.state.step.as_ref(), &history, since);
        let plan = Plan { fault, next };
        if self.mode != Mode::Repair || !self.calls_for_condemnation(&plan) {
            return Some(plan);
        }
        if let Err(why) = self
            .ask(memory.store, ActionKind::Condemn, |situation, now| {
                situation.authorise_condemnation(now)
            })
            .await
        {
            self.refuse(&why);
            return Some(plan);
        }
        for at in 0..evidence.cards.len() {
            if evidence.cards[at]
                .uuid
                .as_ref()
                .is_some_and(|uuid| plan.fault.gpus.contains(uuid))
            {
                evidence.note(RuleId::LedgerUnrepaired, Some(at), &plan.fault.reason);
            }
        }
        self.state.step = None;
        self.state.logged_fault = None;
        None
    }

    /// After a reboot, nothing may name the lost card that the reboot was for. It is then only missing.
    fn note_missing_card(&self, evidence: &mut Evidence) {
        let (Some(step), Some(outage)) = (&self.state.step, &self.state.outage) else {
            return;
        };
        let lost = step
            .fault
            .only_gpu()
            .filter(|gpu| step.fault.verdict == Verdict::Lost && !uuids(evidence).contains(gpu));
        if let Some(gpu) = lost
            && step.progress == Progress::Confirmed
            && listed(evidence) + 1 == outage.cards.len()
            && listed(evidence) > 0
        {
            evidence.cards.push(Card {
                uuid: Some(gpu.clone()),
                ..Card::default()
            });
            evidence.note(
                RuleId::GpuLost,
                Some(evidence.cards.len() - 1),
                "it has not come back after its reboot",
            );
        }
    }

    /// The kernel's log may drop an error while the node's jobs run to their end, so such a fault is remembered.
    fn fault(&mut self, evidence: &Evidence, judge: &Judge) -> Option<Fault> {
        let judgement = judge.weigh(evidence);
        let Some(fault) = repairable(
            evidence,
            &judgement,
            listed(evidence) < self.state.gpus as usize,
        ) else {
            return self
                .state
                .logged_fault
                .clone()
                .filter(|_| judgement.verdict == Verdict::Ok);
        };
        let is_logged = judgement
            .findings
            .first()
            .is_some_and(|worst| worst.rule.is(Property::OnlyLogged));
        self.state.logged_fault = is_logged.then(|| fault.clone());
        let signs = self
            .machine
            .and_then(Machine::uptime)
            .map(|uptime| self.state.links.signs(uptime));
        Some(fault.with_ports(&signs.unwrap_or_default(), self.state.step.as_ref()))
    }

    fn calls_for_condemnation(&self, plan: &Plan) -> bool {
        plan.next == Next::GiveUp
            && plan.fault.only_gpu().is_some()
            && self.settings.policy().strikes > 0
    }

    /// Decides under the drain lock, and draws on the budget before it lets go. Also returns the action's row, which
    /// says that it was interrupted until its result is known.
    async fn ask<T>(
        &self,
        store: &SqlStore,
        kind: ActionKind,
        authorise: impl FnOnce(&Situation, Moment) -> Result<T, Refusal>,
    ) -> Result<(T, i64), String> {
        let name = &self.node.name;
        let mut lock = store.lock_drains().await.map_err(in_words)?;
        let cluster = self.node.cluster().await.unwrap_or_default();
        let held = store.held_drains().await.map_err(in_words)?;
        let inspected = host::now();
        let situation = Situation {
            name,
            standing: &self.node.standing().await?,
            inspected,
            cluster: &cluster,
            held: &Vec::from_iter(held.iter().map(|held| RuleId::parse(&held.rule))),
            budget: self
                .settings
                .slurm_remedy_budget
                .unwrap_or(ladder::DEFAULT_BUDGET),
            spent: &store
                .slurm_remedies(name, inspected)
                .await
                .map_err(in_words)?,
            orders: &orders(name, lock.stand_downs().await),
        };
        let granted = authorise(&situation, host::now()).map_err(|refusal| refusal.in_words())?;
        let result = if kind == ActionKind::Remedy {
            ActionResult::Interrupted
        } else {
            ActionResult::Succeeded
        };
        let action = store
            .record_action(kind, name, host::now(), result)
            .await
            .map_err(in_words)?;
        lock.release().await;
        Ok((granted, action))
    }

    /// It is journalled once, however often it is refused.
    fn refuse(&mut self, why: &str) {
        let next = Some(format!("Its repair waits, as {why}."));
        if self.state.next != next {
            self.note(journal::slurm_unrepaired(why));
        }
        self.state.next = next;
        self.state.is_refused = true;
    }

    fn announce(&mut self, next: impl Into<String>) {
        self.state.next = Some(next.into());
        self.state.is_refused = false;
    }

    /// For a node that the check leaves drained.
    pub(super) async fn go_on_with_repair(
        &mut self,
        evidence: &Evidence,
        judgement: &Judgement,
        outcome: &Outcome,
        plan: Option<Plan>,
    ) {
        let is_just_drained = matches!(outcome.action, Action::Drain(..));
        if outcome.standing.drained_for().is_none() && !is_just_drained {
            self.state.next = None;
            return;
        }
        if outcome.standing.is_down {
            return self.announce("It takes its tests when it is up again.");
        }
        let next = match plan {
            Some(Plan {
                next: Next::Remedy(kind),
                ..
            }) if !self.settings.slurm_repair => {
                return self.announce(format!("It needs a {kind}. With `slurm_repair = true`, it would get that when its jobs have ended."));
            }
            Some(Plan {
                fault,
                next: Next::Remedy(kind),
            }) if self.mode == Mode::Repair => {
                return self.remedy(evidence, kind, fault).await;
            }
            Some(Plan {
                next: Next::Remedy(kind),
                ..
            }) => format!("When its jobs have ended, it gets a {kind}."),
            Some(plan) if self.settings.slurm_repair && self.calls_for_condemnation(&plan) => {
                "A reboot has not helped, so its card is to be condemned.".into()
            }
            Some(Plan {
                next: Next::GiveUp, ..
            }) => return self.announce("A reboot has not helped. Have the machine repaired."),
            Some(Plan {
                next: Next::Stuck, ..
            }) => return self.announce("The remedies have not taken effect. Reboot it by hand."),
            None if judgement.verdict == Verdict::Condemn => {
                return self.announce(
                    "Have the card replaced. `wattchdog ledger claim` writes the evidence.",
                );
            }
            None if outcome.standing.had_more_cards_than(listed(evidence)) => {
                return self.announce(
                    "It has fewer GPUs than it had. Have it repaired, or resume it by hand.",
                );
            }
            None if self.mode == Mode::Repair => return self.fail_tests(evidence, judgement),
            None if self.settings.slurm_repair
                && self.state.owes_load_test
                && judgement.verdict == Verdict::Ok =>
            {
                "When its jobs have ended, it takes its load tests, and is resumed if it passes."
                    .into()
            }
            None => {
                return self.announce(
                    "Fix the problem shown here. The node is resumed when it passes its check.",
                );
            }
        };
        if let Some(by) = &outcome.disarmed_by {
            return self.announce(format!("Its repair waits, as {by} has disarmed it."));
        }
        // Why the last repair run did nothing stays on show.
        if !self.state.is_refused {
            self.announce(next);
        }
        let is_resting = self
            .state
            .rests_until
            .is_some_and(|until| host::now().wall < until);
        // A node that has only just been drained waits for its next check. By then a switch's other nodes are drained too.
        let starts = self.mode == Mode::Cheap
            && self.machine.is_some()
            && outcome.standing.is_ready_for_repair()
            && !is_resting;
        if starts && let Err(error) = start_repair_run() {
            self.refuse(&format!("its repair run cannot be started ({error})"));
        }
    }

    /// A repair run has neither resumed the node nor found a remedy for it.
    fn fail_tests(&mut self, evidence: &Evidence, judgement: &Judgement) {
        let Some(worst) = judgement
            .findings
            .first()
            .filter(|worst| worst.verdict > Verdict::Ok)
        else {
            return;
        };
        let until = host::now().wall_after(TEST_AGAIN_AFTER);
        self.state.rests_until = Some(until);
        self.refuse(&format!(
            "it has not passed its tests ({}). It takes them again after {}",
            excerpt(&worst.in_words(evidence), 400),
            journal::clock(until)
        ));
    }

    async fn remedy(&mut self, evidence: &Evidence, kind: RemedyKind, fault: Fault) {
        let Some(memory) = self.memory else { return };
        let (permit, action) = match self
            .ask(memory.store, ActionKind::Remedy, |situation, now| {
                situation.authorise_remedy(now, kind)
            })
            .await
        {
            Ok(granted) => granted,
            Err(why) => return self.refuse(&why),
        };
        let step = Step::begin(
            kind,
            fault,
            self.state.boot.clone(),
            self.state.step.as_ref(),
            host::now().wall,
        );
        self.state.step = Some(step);
        self.state.rests_until = None;
        self.note(journal::slurm_remedy(kind));
        self.announce(format!("After its {kind}, it takes its load tests."));
        // A step that the store does not know of could be repeated without end.
        if self.save().await.is_ok() {
            let result = self.carry_out(evidence, permit).await;
            // The node's state has the result too, and the next check goes by that.
            let _ = memory
                .store
                .revise_action(action, host::now(), result)
                .await;
        }
    }

    async fn carry_out(&mut self, evidence: &Evidence, permit: Permit<Remedy>) -> ActionResult {
        let (Some(machine), Some(step)) = (self.machine, &mut self.state.step) else {
            return ActionResult::Failed;
        };
        let outcome = self.node.remedy(permit, machine).await;
        step.progress = match outcome {
            RemedyOutcome::NotStarted(_) => Progress::NotStarted,
            _ => Progress::Unconfirmed,
        };
        match outcome {
            RemedyOutcome::Ran => {}
            RemedyOutcome::Reset => {
                self.state.cleared.extend(step.fault.logged.iter().cloned());
                self.confirm(evidence, "the driver's tool has reset its GPUs");
            }
            RemedyOutcome::Failed(why) | RemedyOutcome::NotStarted(why) => {
                let why = format!("its {} failed ({why})", step.kind);
                self.refuse(&why);
                return ActionResult::Failed;
            }
        }
        ActionResult::Succeeded
    }
}
