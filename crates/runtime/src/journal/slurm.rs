//! Records of what `check --slurm` did to its node, and of what it was kept from doing.

use serde::{Deserialize, Serialize};
use wattchdog_control::slurm::Action;
use wattchdog_health::Verdict;
use wattchdog_health::ladder::RemedyKind;

use super::Entry;
use super::Level::{Notice, Warning};

/// Kept from one check to the next, so that a drain that stays held back is recorded once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldDrain {
    /// The rule that would drain the node.
    pub rule: String,
    /// The name of what holds the drain back.
    cause: String,
}

/// Gives the drain that is held back after this check, and a record if anything has changed.
pub fn slurm_change(
    action: &Action,
    verdict: Verdict,
    was_held: Option<HeldDrain>,
) -> (Option<HeldDrain>, Option<Entry>) {
    match action {
        Action::Drain(fault, _) => {
            let entry = Entry::new(
                "slurm.drained",
                Warning,
                format!("drained: {}", fault.words),
            );
            (None, Some(entry.with("rule", fault.rule.to_string())))
        }
        Action::Withheld(fault, hold) => {
            let held = Some(HeldDrain {
                rule: fault.rule.to_string(),
                cause: hold.name().into(),
            });
            if held == was_held {
                return (held, None);
            }
            let entry = Entry::new(
                "slurm.held",
                Warning,
                format!("not drained, as {hold}: {}", fault.words),
            );
            (
                held,
                Some(
                    entry
                        .with("rule", fault.rule.to_string())
                        .with("cause", hold.name()),
                ),
            )
        }
        Action::Resume => (
            None,
            Some(Entry::new(
                "slurm.resumed",
                Notice,
                "resumed: it passes its check",
            )),
        ),
        Action::Leave(_) if was_held.is_some() && verdict == Verdict::Ok => (
            None,
            Some(Entry::new(
                "slurm.cleared",
                Notice,
                "the fault whose drain was held back has gone",
            )),
        ),
        Action::Leave(_) => (was_held, None),
    }
}

pub fn slurm_remedy(kind: RemedyKind) -> Entry {
    Entry::new("slurm.remedy", Warning, format!("beginning its {kind}"))
        .with("remedy", kind.to_string())
}

pub fn slurm_remedied(kind: RemedyKind, how: &str) -> Entry {
    Entry::new(
        "slurm.remedied",
        Notice,
        format!("the {kind} is confirmed: {how}"),
    )
    .with("remedy", kind.to_string())
}

pub fn slurm_unrepaired(why: &str) -> Entry {
    Entry::new("slurm.unrepaired", Warning, format!("not repaired: {why}"))
}
