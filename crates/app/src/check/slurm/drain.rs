//! Drains or resumes a Slurm node, as its check calls for.

use wattchdog_adapters::host;
use wattchdog_adapters::slurm::SlurmNode;
use wattchdog_control::authority::actions::ActionResult;
use wattchdog_control::authority::slurm::{
    Decision, Orders, authorise, fails_prolog, is_under_floor, kind_of,
};
use wattchdog_control::floor::Capacity;
use wattchdog_control::orders::StandDown;
use wattchdog_control::slurm::{Action, Circumstances, Fault, Standing, decide};
use wattchdog_health::{Evidence, Judgement};
use wattchdog_report::check::Slurm;
use wattchdog_runtime::{AdminStore, store};
use wattchdog_store::SqlStore;

use super::Floor;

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
pub(super) struct Outcome {
    pub action: Action,
    /// Before the action.
    pub standing: Standing,
    pub is_drained: bool,
    /// Who has disarmed it.
    pub disarmed_by: Option<String>,
}

/// There is no outcome if `scontrol` has failed.
pub(super) async fn act(
    node: &SlurmNode,
    evidence: &Evidence,
    judgement: &Judgement,
    circumstances: Circumstances<'_>,
    store: Option<&SqlStore>,
    floor: Floor,
) -> (Slurm, Option<Outcome>) {
    let checked = CheckedNode {
        node,
        evidence,
        judgement,
        circumstances,
        store,
        floor: floor.0,
    };

    let orders = match store {
        Some(store) => orders(&node.name, store.stand_downs().await),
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

    (view, outcome.ok())
}

pub(super) fn orders(node: &str, stand_downs: store::Result<Vec<StandDown>>) -> Orders {
    let Ok(stand_downs) = stand_downs else {
        return Orders::Unknown;
    };
    let covering = stand_downs
        .iter()
        .filter(|stand_down| stand_down.covers(node));
    StandDown::longest(covering, host::now())
        .cloned()
        .map_or(Orders::Armed, Orders::StoodDown)
}

impl CheckedNode<'_> {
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
    async fn settle(&self, first_orders: &Orders) -> Result<Outcome, String> {
        let first = self.propose().await?;
        let needs_lock = is_under_floor(
            &self.authorise(&first, first_orders).action,
            &first.standing,
            self.floor,
        );
        let Some(store) = self.store.filter(|_| needs_lock) else {
            return self.carry_out(&first, first_orders).await;
        };
        let Ok(mut lock) = store.lock_drains().await else {
            return self.carry_out(&first, &Orders::Unknown).await;
        };
        let second = self.propose().await?;
        // Read after the count, since an answer also shows that the lock is still ours.
        let orders = orders(&self.node.name, lock.stand_downs().await);
        let outcome = self.carry_out(&second, &orders).await;
        lock.release().await;
        outcome
    }

    async fn carry_out(&self, proposal: &Proposal, orders: &Orders) -> Result<Outcome, String> {
        let Decision { action, permit } = self.authorise(proposal, orders);
        let disarmed_by = orders.stand_down().map(|stand_down| stand_down.by.clone());
        let Some(permit) = permit else {
            return Ok(Outcome {
                action,
                standing: proposal.standing.clone(),
                is_drained: proposal.standing.is_drained,
                disarmed_by,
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
        Ok(Outcome {
            action,
            standing: proposal.standing.clone(),
            is_drained,
            disarmed_by,
        })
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
        next: None,
        fails_prolog: false,
        is_new,
    }
}
