//! What the gate has to say.

use strum::IntoStaticStr;

use wattchdog_health::fabric::Conclusion;

use super::Target;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, IntoStaticStr)]
#[strum(serialize_all = "snake_case", prefix = "gate.", const_into_str)]
pub enum Kind {
    Admitted,
    Checked,
    Unchecked,
    AgentGone,
    AgentBack,
    Released,
    Retest,
    #[strum(serialize = "recalled")]
    Retainted,
    KeptBack,
    Overdue,
    Suspected,
    Paired,
    GpuTainted,
    Draining,
    Evicted,
    Drained,
    Remedy,
    Remedied,
    Failed,
    Condemned,
    Returner,
    Refused,
    Reported,
    Quarantined,
    Terminating,
    Terminated,
    TerminateFailed,
    Lingers,
    Gone,
    Tripped,
    Suspended,
    Obeyed,
    Declined,
    WouldAdmit,
    WouldKeepBack,
    WouldTerminate,
    Stranded,
    Hindered,
    Unhindered,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Kind,
    /// `None` for the gate as a whole.
    pub node: Option<Target>,
    pub message: String,
    /// The name of the node's [`Cause`](super::Cause), or of the refusal or the order that this tells of.
    pub cause: Option<String>,
    /// Those at fault.
    pub gpus: Vec<String>,
    pub evidence: Option<String>,
    /// The end of what the node printed.
    pub output: Option<String>,
    /// The operator's order that this answers.
    pub order: Option<i64>,
    /// What a run in pairs came to, for this node alone.
    pub pairs: Option<Box<Conclusion>>,
}

impl Event {
    pub(super) fn new(kind: Kind, message: String) -> Self {
        Self {
            kind,
            node: None,
            message,
            cause: None,
            gpus: Vec::new(),
            evidence: None,
            output: None,
            order: None,
            pairs: None,
        }
    }
}
