//! Why a step that is due for a server or a node is not being taken.

use std::fmt;

use strum::{EnumString, IntoStaticStr};

/// Code decides by this, and never by a refusal's text. The names are in the journal and in the store.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum RefusalCode {
    // For any action.
    StoodDown,
    BudgetSpent,
    /// An operator has given an order that the decision did not know of.
    OrdersChanged,
    /// It was stored by a release that kept only the text.
    Unknown,

    // For a restore.
    ObserveOnly,
    StaleEvidence,
    GaveUp,
    /// Most servers failed together, and another is restored first.
    Correlated,
    /// Most servers failed together, and restores have cured none.
    OutageUncured,
    NodeLeaving,
    StoreUnwritable,
    /// The command could not be started.
    NotStarted,

    // For a node.
    /// The ledger condemns a card of a node that was to be admitted.
    Condemned,
    /// The ledger no longer condemns the card of a node that was to be terminated.
    Cleared,
    Tripped,
    NoProvider,
    Uninspected,
    /// The inspection found work on the node, or found that it is not the one that was tested.
    Unsafe,
    /// No other node has passed the test that this one failed.
    NoControl,
    /// Nodes that started beside this one could still trip the breaker.
    Neighbours,
    /// Someone took its taint off less than a day ago.
    Released,
    /// Too few nodes would be left in service.
    Floor,
    /// It is in service, and its routine checks give no verdict.
    Unchecked,
    TerminateFailed,
    /// It is still Ready long after its termination.
    Lingers,
    /// It has the taint, and the gate only reports.
    Stranded,
    /// A disruption budget, or a pod that does not end, holds its drain up.
    DrainStuck,
    /// Other nodes' links failed at the same time, so a switch is the likelier cause.
    SharedFault,
    /// Only its faulty GPU is tainted, until the node is idle.
    GpuTainted,
}

/// A refusal as it is stored, and shown for as long as it holds.
#[derive(Clone, Debug, PartialEq)]
pub struct ShownRefusal {
    pub code: RefusalCode,
    pub text: String,
}

impl RefusalCode {
    pub fn with_text(self, text: impl Into<String>) -> ShownRefusal {
        ShownRefusal {
            code: self,
            text: text.into(),
        }
    }
}

impl fmt::Display for ShownRefusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.text)
    }
}
