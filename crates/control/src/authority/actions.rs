//! The kinds of action that the gate may ask for, and what binds each.

use strum::{EnumString, IntoStaticStr};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ActionKind {
    Admit,
    Condemn,
    Remedy,
    Terminate,
    /// Of a node that came with a card that the ledger condemns.
    TerminateReturner,
}

/// Each allows so many nodes an hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Budget {
    Terminations,
    Returners,
    Remedies,
}

pub struct Limits {
    /// An action with a budget also needs a provider or a command that carries it out.
    pub budget: Option<Budget>,
    pub is_stopped_by_breaker: bool,
    pub is_stopped_by_stand_down: bool,
    /// A fresh inspection must have raised no objection, such as someone's work on the node.
    pub needs_idle_node: bool,
}

impl ActionKind {
    pub fn limits(self) -> Limits {
        let changes_the_machine = |budget| Limits {
            budget: Some(budget),
            is_stopped_by_breaker: true,
            is_stopped_by_stand_down: true,
            needs_idle_node: true,
        };
        match self {
            Self::Admit => Limits {
                budget: None,
                is_stopped_by_breaker: false,
                is_stopped_by_stand_down: false,
                needs_idle_node: false,
            },
            Self::Condemn => Limits {
                budget: None,
                is_stopped_by_breaker: true,
                is_stopped_by_stand_down: false,
                needs_idle_node: false,
            },
            Self::Remedy => changes_the_machine(Budget::Remedies),
            Self::Terminate => changes_the_machine(Budget::Terminations),
            Self::TerminateReturner => changes_the_machine(Budget::Returners),
        }
    }
}
