//! Carries out what a check means for its Slurm node, and writes that in the journal.

use wattchdog_adapters::slurm::SlurmNode;
use wattchdog_adapters::{host, secrets};
use wattchdog_control::authority::actions::ActionResult;
use wattchdog_control::authority::slurm::{
    Decision, Orders, authorise, fails_prolog, is_under_floor, kind_of,
};
use wattchdog_control::floor::Capacity;
use wattchdog_control::orders::StandDown;
use wattchdog_control::slurm::{Action, Circumstances, Fault, Standing, decide};
use wattchdog_health::{Evidence, Judge, Judgement};
use wattchdog_report::check::Slurm;
use wattchdog_runtime::{AdminStore, journal, store};
use wattchdog_store::{SlurmNodeState, SqlStore};

use super::Floor;
use crate::check::Inquiry;
use crate::check::memory::Memory;

/// A check that has ended, and its node.
struct CheckedNode<'a> {
    node: &'a SlurmNode,
    evidence: &'a Evidence,
    judgement: &'a Judgement,
    circumstances: Circumstances<'a>,
    store: Option<&'a SqlStore>,
    floor: f64,
}

/// What a check calls for, and what Slurm showed at the time.
struct Proposal {
    action: Action,
    standing: Standing,
    /// Only counted where the floor has a say.
    capacity: Option<Capacity>,
}

/// What was done, and whether that left the node drained.
struct Outcome {
    action: Action,
    is_drained: bool,
}

pub async fn act(
    node: &SlurmNode,
    inquiry: &mut Inquiry,
    judge: &Judge,
    memory: Option<&Memory<'_>>,
    floor: Floor,
) {
    let evidence = &inquiry.run.evidence;
    let judgement = &judge.weigh(evidence);
    let circumstances = match memory {
        Some(memory) => Circumstances {
            boot: &memory.place.boot,
            has_pardon: memory.has_pardon(evidence).await,
        },
        None => Circumstances::default(),
    };
    let store = memory.map(|memory| memory.store);
    let checked = CheckedNode {
        node,
        evidence,
        judgement,
        circumstances,
        store,
        floor: floor.0,
    };

    let orders = match store {
        Some(store) => checked.orders(store.stand_downs().await),
        None => Orders::Unknown,
    };
    let outcome = checked.settle(&orders).await;
    let mut view = describe(node, &outcome);
    let is_drained = outcome.as_ref().is_ok_and(|outcome| outcome.is_drained);
    view.fails_prolog = fails_prolog(
        Fault::find(evidence, judgement).as_ref(),
        is_drained,
        &orders,
    );

    if let (Some(store), Ok(outcome)) = (store, &outcome) {
        match checked.write_journal(store, &outcome.action).await {
            Ok(is_newly_held) => view.is_new |= is_newly_held,
            Err(error) => {
                let why = secrets::scrub(&error.to_string());
                inquiry
                    .conduct
                    .warnings
                    .push(format!("The journal was not written: {why}."));
            }
        }
    }
    inquiry.conduct.slurm = Some(view);
}

impl CheckedNode<'_> {
    fn orders(&self, stand_downs: store::Result<Vec<StandDown>>) -> Orders {
        let Ok(stand_downs) = stand_downs else {
            return Orders::Unknown;
        };
        let covering = stand_downs
            .iter()
            .filter(|stand_down| stand_down.covers(&self.node.name));
        StandDown::longest(covering, host::now())
            .cloned()
            .map_or(Orders::Armed, Orders::StoodDown)
    }

    async fn propose(&self) -> Result<Proposal, String> {
        let standing = self.node.standing().await?;
        let action = decide(self.evidence, self.judgement, &standing, self.circumstances);
        let mut capacity = None;
        if is_under_floor(&action, &standing, self.floor) {
            capacity = self
                .node
                .cluster()
                .await
                .and_then(|cluster| Capacity::around(&self.node.name, &cluster));
        }
        Ok(Proposal {
            action,
            standing,
            capacity,
        })
    }

    fn authorise(&self, proposal: &Proposal, orders: &Orders) -> Decision {
        authorise(
            host::now(),
            proposal.action.clone(),
            &proposal.standing,
            orders,
            proposal.capacity,
            self.floor,
        )
    }

    /// Every node runs its health check at the same moment, so a drain that the floor allows is decided again
    /// under the drain lock. The first look takes no lock, so nodes that are held back do not queue for it.
    async fn settle(&self, orders: &Orders) -> Result<Outcome, String> {
        let first = self.propose().await?;
        let needs_lock = is_under_floor(
            &self.authorise(&first, orders).action,
            &first.standing,
            self.floor,
        );
        let Some(store) = self.store.filter(|_| needs_lock) else {
            return self.carry_out(&first, orders).await;
        };
        let Ok(mut lock) = store.lock_drains().await else {
            return self.carry_out(&first, &Orders::Unknown).await;
        };
        let second = self.propose().await?;
        // Read after the count, since an answer also shows that the lock is still ours.
        let orders = self.orders(lock.stand_downs().await);
        let outcome = self.carry_out(&second, &orders).await;
        lock.release().await;
        outcome
    }

    async fn carry_out(&self, proposal: &Proposal, orders: &Orders) -> Result<Outcome, String> {
        let Decision { action, permit } = self.authorise(proposal, orders);
        let Some(permit) = permit else {
            return Ok(Outcome {
                action,
                is_drained: proposal.standing.is_drained,
            });
        };
        let began = host::now();
        let changed = self.node.change(permit).await;
        // Slurm's own state is what the next check goes by, so a row that cannot be written stops nothing.
        if let Some(store) = self.store
            && *orders != Orders::Unknown
            && let Some(kind) = kind_of(&action, &proposal.standing)
        {
            let result = if changed.is_ok() {
                ActionResult::Succeeded
            } else {
                ActionResult::Failed
            };
            let _ = store
                .record_action(kind, &self.node.name, began, result)
                .await;
        }
        changed?;
        let is_drained = action != Action::Resume;
        Ok(Outcome { action, is_drained })
    }

    /// Writes only what is new since the node's last check. Returns whether that is a drain that was held back.
    async fn write_journal(&self, store: &SqlStore, action: &Action) -> store::Result<bool> {
        let name = self.node.name.as_str();
        let before = store.slurm_node(name).await?;
        let was_held = before.as_ref().and_then(|state| state.held.clone());
        let (held, entry) = journal::slurm_change(action, self.judgement.verdict, was_held);
        let is_newly_held = held.is_some() && entry.is_some();
        if before.is_none() || entry.is_some() {
            let now = host::now();
            let record = entry.map(|entry| entry.about(name, now));
            store
                .save_slurm_node(name, &SlurmNodeState { held }, record.as_ref(), now)
                .await?;
        }
        Ok(is_newly_held)
    }
}

fn describe(node: &SlurmNode, outcome: &Result<Outcome, String>) -> Slurm {
    let done = outcome.as_ref().map(|outcome| &outcome.action);
    let (action, reason, cause) = match done {
        Ok(Action::Drain(_, reason)) => ("drained", Some(reason.clone()), None),
        Ok(Action::Resume) => ("resumed", None, None),
        Ok(Action::Withheld(_, hold)) => ("held", Some(hold.to_string()), Some(hold.name())),
        Ok(Action::Leave(why)) => (Slurm::NONE, why.clone(), None),
        Err(why) => ("failed", Some(why.clone()), None),
    };
    let is_new = matches!(done, Ok(Action::Drain(..) | Action::Resume));
    Slurm {
        node: node.name.clone(),
        action,
        reason,
        cause,
        fails_prolog: false,
        is_new,
    }
}
