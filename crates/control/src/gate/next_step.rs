//! What happens to a node next, or what a person must do. Its condition, `status`, `explain` and its alert end with it.

use wattchdog_health::Verdict;
use wattchdog_health::ladder::{Next, RemedyKind};

use super::{Cause, Gpu, NodeRecord, NodeState, TerminationReason};
use crate::RefusalCode;

pub const RESET_BREAKER: &str = "The breaker has tripped. Find out whether the test itself is broken, and run `wattchdog gate reset`.";
pub const LOOK_AT_AGENT: &str = "Look at the agent's pod or service on that node.";

impl NodeRecord {
    /// In whole sentences. `None` for a node that is simply in service, or has simply gone.
    pub fn next_step(&self) -> Option<String> {
        if self.is_stranded() {
            return Some(
                "Make the node match the gate's selector again, remove the taint, or delete the Node.".into(),
            );
        }
        if self.is_gone() && self.state.termination_reason().is_none() {
            return None;
        }
        let refused = self
            .refusal
            .as_ref()
            .and_then(|refusal| self.after_refusal(refusal.code));
        refused.or_else(|| self.after_state())
    }

    fn after_refusal(&self, code: RefusalCode) -> Option<String> {
        let name = &self.target.name;
        Some(match code {
            RefusalCode::Tripped => RESET_BREAKER.into(),
            RefusalCode::StoodDown => "The gate continues when the disarm expires, or after `wattchdog arm`.".into(),
            RefusalCode::BudgetSpent => "The gate continues within the hour, when the budget has room.".into(),
            RefusalCode::Floor => "The gate continues when other nodes are back in service.".into(),
            RefusalCode::NoProvider => format!("Move its work away and have the machine replaced. {}", self.claim()),
            RefusalCode::Lingers | RefusalCode::TerminateFailed => "Terminate its instance at the provider.".into(),
            RefusalCode::Stranded => "Set `enforce = true` in [gate], or remove the taint.".into(),
            RefusalCode::Unsafe if !matches!(self.state, NodeState::Draining(_)) => {
                "The gate continues when that has changed. With `drain = true` in `[gate.repair]`, it evicts the pods itself.".into()
            }
            RefusalCode::DrainStuck => "The gate keeps trying. Relax the pod's disruption budget, or delete that pod yourself.".into(),
            RefusalCode::SharedFault => format!("Check the switch and its cables, and then run `wattchdog gate retest {name}`."),
            RefusalCode::GpuTainted => format!("The gate repairs it when it is idle. Run `kubectl drain {name}` to have that happen sooner."),
            RefusalCode::Neighbours => "The gate continues when those tests have ended.".into(),
            _ => return None,
        })
    }

    fn after_state(&self) -> Option<String> {
        let name = &self.target.name;
        Some(match self.state {
            NodeState::Outside
            | NodeState::Admitted
            | NodeState::Released { .. }
            | NodeState::WouldAdmit => {
                return self.in_service();
            }
            NodeState::Waiting | NodeState::Testing
                if self.attempts > 0 || self.flags.has_failed_card =>
            {
                self.after_setback()
            }
            NodeState::Waiting | NodeState::Testing if self.flags.is_agent_gone => {
                LOOK_AT_AGENT.into()
            }
            NodeState::Waiting | NodeState::Testing => {
                "The gate tests it, and admits it if it passes.".into()
            }
            NodeState::Passed => "The gate takes its taint off.".into(),
            NodeState::Held => {
                format!("Run `wattchdog gate retest {name}` when you are done with it.")
            }
            NodeState::Draining(Some(_)) => {
                "When its pods have gone, it is due to be terminated.".into()
            }
            NodeState::Draining(None) => match self.repair.next {
                Some(Next::Remedy(kind)) => {
                    format!("When its pods have gone, it is due for a {kind}.")
                }
                _ => "When its pods have gone, the gate tests it again.".into(),
            },
            NodeState::Remedy(RemedyKind::Reset) => {
                "The gate resets its GPUs, and then tests it.".into()
            }
            NodeState::Remedy(RemedyKind::Reboot) => {
                "The gate reboots it, waits for its new boot id, and then tests it.".into()
            }
            NodeState::KeptBack
            | NodeState::Failed
            | NodeState::WouldKeepBack
            | NodeState::WouldTerminate => self.after_setback(),
            NodeState::Rejected(_) | NodeState::Terminating { .. } => {
                format!("The gate terminates it. {}", self.claim())
            }
            NodeState::Quarantined(_) => format!(
                "The gate terminates it when its replacement has come. {}",
                self.claim()
            ),
            NodeState::Terminated(_) => self.claim(),
        })
    }

    fn in_service(&self) -> Option<String> {
        if self.has_lost_its_agent() {
            return Some(LOOK_AT_AGENT.into());
        }
        if self.problem.is_some() {
            return Some(self.after_setback());
        }
        if let Some(suspicion) = &self.risk.suspicion {
            return Some(format!(
                "It takes its load tests when it is next idle: {suspicion}."
            ));
        }
        let until = self.risk.probation_until?.strftime("%F %R UTC");
        Some(format!(
            "It is on probation until {until}. If it fails again before then, the gate skips the repairs that it has already tried."
        ))
    }

    fn after_setback(&self) -> String {
        let name = &self.target.name;
        let retest = format!("`wattchdog gate retest {name}`");
        let problem = self.problem.as_ref();
        if self.state.termination_reason() == Some(TerminationReason::Failed)
            || problem.is_some_and(|problem| problem.verdict == Verdict::Condemn)
        {
            return format!(
                "If the test was broken, fix it and run {retest}. Otherwise have the card replaced."
            );
        }
        if self.cause == Some(Cause::InUse) {
            return format!(
                "Move its work away so that it can be tested, or run `wattchdog gate admit {name}`."
            );
        }
        let rule = problem.and_then(|problem| problem.cause.rule()?.rule());
        let action = rule.map_or("Fix the problem shown here.", |rule| rule.action);
        match self.repair.next {
            Some(Next::GiveUp) => format!(
                "A reboot has not helped. Have the machine repaired, and run {retest}. With `replace = true`, the gate replaces it."
            ),
            Some(Next::Stuck) => {
                format!("The remedies have not taken effect. {action} Then run {retest}.")
            }
            Some(Next::Remedy(kind)) => format!("It needs a {kind}. {action}"),
            None => format!("{action} The gate keeps testing it."),
        }
    }

    fn claim(&self) -> String {
        let card = self.faulty().map(Gpu::name).next().unwrap_or_default();
        let command = format!(
            "wattchdog ledger claim {}",
            card.trim_start_matches("serial ")
        );
        format!(
            "`{}` writes the evidence for the provider.",
            command.trim_end()
        )
    }
}
