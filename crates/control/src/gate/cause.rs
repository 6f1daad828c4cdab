//! Why a node is in its state. The names are public: they are the `cause` of `status --json` and of the journal.

use std::fmt;

use strum::{EnumString, IntoStaticStr};
use wattchdog_health::{Property, RuleId};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
pub enum Cause {
    /// A finding of a test, of the kernel's log or of another monitor.
    #[strum(disabled)]
    Rule(RuleId),
    /// An operator ordered it.
    #[strum(serialize = "operator")]
    Operator,
    /// Without `enforce`: it would have been admitted.
    #[strum(serialize = "passed")]
    Passed,
    /// It was taken out of service, and its test has not ended.
    #[strum(serialize = "gate.recalled")]
    Retainted,
    #[strum(serialize = "gate.rebooted")]
    Rebooted,
    /// Its servers keep needing restores.
    #[strum(serialize = "gate.restores")]
    Restores,
    /// It has other GPUs than those that it was tested with.
    #[strum(serialize = "gate.changed")]
    GpusChanged,
    /// It was taken out of service to show whether a test works.
    #[strum(serialize = "gate.control")]
    Control,
    /// It was idle, and was taken out of service as another node's partner.
    #[strum(serialize = "gate.partner")]
    Partner,
    /// It was idle, and due for a load test.
    #[strum(serialize = "gate.idle_retest")]
    IdleRetest,
    /// It has had a remedy, and its test has not ended.
    #[strum(serialize = "gate.remedied")]
    Remedied,
    /// The API server took its taint off after we had withdrawn its pass.
    #[strum(serialize = "gate.late_admission")]
    LateAdmission,
    /// It runs work that a load test would disturb.
    #[strum(serialize = "gate.in_use")]
    InUse,
    /// The command for a phase could not be started.
    #[strum(serialize = "gate.no_command")]
    NoCommand,
    #[strum(serialize = "gate.no_answer")]
    NoAnswer,
    /// Its batch's command timed out, so its output may be cut off.
    #[strum(serialize = "gate.timed_out")]
    TimedOut,
    /// No other node came to take a check for a group with it.
    #[strum(serialize = "gate.no_group")]
    NoGroup,
    /// A card failed, and the output does not say which.
    #[strum(serialize = "gate.unnamed")]
    UnnamedGpu,
    /// Another live node reports one of its GPU ids.
    #[strum(serialize = "gate.duplicate")]
    DuplicateGpu,
}

impl Cause {
    /// The ledger condemns one of the node's cards.
    pub const CONDEMNED: Self = Self::Rule(RuleId::LedgerCondemned);

    /// Reads a cause as it is displayed.
    pub fn parse(text: &str) -> Self {
        text.parse()
            .unwrap_or_else(|_| Self::Rule(RuleId::parse(text)))
    }

    pub fn rule(&self) -> Option<&RuleId> {
        match self {
            Self::Rule(id) => Some(id),
            _ => None,
        }
    }

    pub fn is(&self, property: Property) -> bool {
        self.rule().is_some_and(|id| id.is(property))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rule(id) => id.fmt(out),
            other => out.write_str(other.into()),
        }
    }
}
