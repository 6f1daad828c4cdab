//! What the gate has to say.

use super::Target;
use crate::named_enum;

named_enum! {
    pub enum Kind {
        Admitted = "gate.admitted",
        Checked = "gate.checked",
        Unchecked = "gate.unchecked",
        AgentGone = "gate.agent_gone",
        AgentBack = "gate.agent_back",
        Released = "gate.released",
        Retest = "gate.retest",
        Retainted = "gate.recalled",
        KeptBack = "gate.kept_back",
        Overdue = "gate.overdue",
        Remedy = "gate.remedy",
        Failed = "gate.failed",
        Condemned = "gate.condemned",
        Returner = "gate.returner",
        Refused = "gate.refused",
        Reported = "gate.reported",
        Quarantined = "gate.quarantined",
        Terminating = "gate.terminating",
        Terminated = "gate.terminated",
        TerminateFailed = "gate.terminate_failed",
        Lingers = "gate.lingers",
        Gone = "gate.gone",
        Tripped = "gate.tripped",
        Suspended = "gate.suspended",
        Obeyed = "gate.obeyed",
        Declined = "gate.declined",
        WouldAdmit = "gate.would_admit",
        WouldKeepBack = "gate.would_keep_back",
        WouldTerminate = "gate.would_terminate",
        Stranded = "gate.stranded",
        Hindered = "gate.hindered",
        Unhindered = "gate.unhindered",
    }
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Kind,
    /// `None` for the gate as a whole.
    pub node: Option<Target>,
    pub message: String,
    pub cause: String,
    /// Those at fault.
    pub gpus: Vec<String>,
    pub evidence: Option<String>,
    /// The end of what the node printed.
    pub output: Option<String>,
    /// The operator's order that this answers.
    pub order: Option<i64>,
}

impl Event {
    pub(super) fn new(kind: Kind, message: String) -> Self {
        let (cause, gpus) = Default::default();
        Self {
            kind,
            node: None,
            message,
            cause,
            gpus,
            evidence: None,
            output: None,
            order: None,
        }
    }
}
