//! The alerts for a gate's nodes. Each names the node, the card, the cause and the next step.

use std::cmp::Reverse;

use wattchdog_control::gate::{
    AGENT_GONE, AlertKind, LOOK_AT_AGENT, NodeRecord, RESET_BREAKER, STRANDED, State,
};

use wattchdog_text::display::{count, excerpt};

use super::firing::Look;
use super::{GateSummary, Severity};
use crate::store::Watcher;

/// Of one kind. The rest share one alert.
const MOST_SINGLE_ALERTS: usize = 5;
const NAMED_IN_A_GROUP: usize = 3;
const LONGEST_CAUSE: usize = 400;
const LONGEST_CAUSE_IN_A_GROUP: usize = 160;

/// The nodes of one gate that have one kind of alert.
pub struct AlertingNodes {
    pub gate: i64,
    pub kind: AlertKind,
    pub count: usize,
    /// Some of them, with all that have an alert of their own.
    pub nodes: Vec<NodeRecord>,
}

/// What is wrong, with the card if one is at fault.
fn cause(kind: AlertKind, node: &NodeRecord) -> &str {
    match (kind, &node.problem) {
        (AlertKind::AgentGone, _) => AGENT_GONE,
        (AlertKind::Stranded, _) if node.is_stranded() => STRANDED,
        (AlertKind::Stranded, _) => node.refusal.as_ref().map_or("", |refusal| &refusal.text),
        (_, Some(problem)) => &problem.reason,
        (_, None) => &node.reason,
    }
}

fn standing(kind: AlertKind, node: &NodeRecord) -> &'static str {
    match (kind, node.state.name()) {
        (AlertKind::Terminated, _) => "is terminated",
        (AlertKind::Stranded, _) => "keeps the gate's taint",
        (AlertKind::Condemned, _) => "has a condemned card",
        _ if node.is_gone() => "failed, and has left the cluster",
        (AlertKind::AgentGone, _) => "is not watched",
        (_, State::WouldKeepBack | State::WouldTerminate) => {
            "would be kept out, but the gate only reports"
        }
        (AlertKind::Fault, _) if node.is_in_service() => "has a fault, and is still in service",
        (AlertKind::Fault, _) => "has a fault",
        (AlertKind::Unverified, _) if node.is_in_service() => "is in service unchecked",
        (AlertKind::Unverified, _) => "has not passed its tests",
    }
}

fn next_step(gate: &GateSummary, kind: AlertKind, node: &NodeRecord) -> String {
    let waits_for_breaker =
        node.state.termination_reason().is_some() || node.is_confirming_failure();
    let step = match kind {
        AlertKind::Fault | AlertKind::Condemned if gate.trip.is_some() && waits_for_breaker => {
            Some(RESET_BREAKER.into())
        }
        AlertKind::AgentGone => Some(LOOK_AT_AGENT.into()),
        AlertKind::Stranded if !gate.enforce => {
            Some("Set `enforce = true` in [gate], or remove the taint.".into())
        }
        _ => node.next_step(),
    };
    let explain = format!("`wattchdog explain {}` has the details.", node.target.name);
    step.map_or(explain.clone(), |step| format!("{step} {explain}"))
}

fn single_summary(gate: &GateSummary, kind: AlertKind, node: &NodeRecord) -> String {
    let cause = excerpt(cause(kind, node), LONGEST_CAUSE);
    let refusal = match &node.refusal {
        // The standing says it already.
        _ if node.is_in_service() || kind == AlertKind::Stranded => String::new(),
        Some(refusal) => format!("; {}", excerpt(&refusal.text, LONGEST_CAUSE)),
        None => String::new(),
    };
    let cause = if cause.is_empty() {
        cause
    } else {
        format!(": {cause}")
    };
    format!(
        "{} {}{cause}{refusal}. Next: {}",
        node.target.name,
        standing(kind, node),
        next_step(gate, kind, node)
    )
}

/// `nodes` are some of the `all` that it covers. `singles` more have alerts of their own.
fn group_summary(
    gate: &GateSummary,
    kind: AlertKind,
    all: usize,
    singles: usize,
    nodes: &[&NodeRecord],
) -> String {
    let what = match kind {
        AlertKind::Fault => "with a fault",
        AlertKind::Condemned => "with a condemned card",
        AlertKind::Terminated => "terminated",
        AlertKind::AgentGone => "without an agent",
        AlertKind::Stranded => "stuck with the gate's taint",
        AlertKind::Unverified => "without a verdict",
    };
    let mut summary = format!(
        "{} {what}.",
        count(all as u64, if singles > 0 { "more node" } else { "node" })
    );
    for node in nodes.iter().take(NAMED_IN_A_GROUP) {
        summary += &format!(
            " {}: {}.",
            node.target.name,
            excerpt(cause(kind, node), LONGEST_CAUSE_IN_A_GROUP)
        );
    }
    let first = nodes.first().map_or(String::new(), |node| {
        format!(
            " Next, for {}: {}",
            node.target.name,
            next_step(gate, kind, node)
        )
    });
    format!(
        "{summary} `wattchdog status` lists them. If they share a cause, suspect the test or the profile.{first}"
    )
}

impl AlertingNodes {
    /// A node that has an alert of its own keeps it when more join, so that it is not said to be resolved.
    pub(super) fn raise(&self, look: &mut Look, gate: &GateSummary) {
        let (name, before) = (self.kind.into_str(), look.before);
        let subject_of = |node: &NodeRecord| match gate.name.as_str() {
            "gate" => node.target.name.clone(),
            gate => format!("{gate}/{}", node.target.name),
        };
        // A restart of an enforcing gate is no recovery. One that only reported has no more to say.
        let may_fire = |subject: &str| {
            gate.watcher != Watcher::Stopped || gate.enforce && before.has(name, subject)
        };
        let severity = match self.kind {
            AlertKind::Fault | AlertKind::Condemned => Severity::Critical,
            _ => Severity::Warning,
        };
        let (single, mut grouped): (Vec<_>, Vec<_>) = self.nodes.iter().partition(|node| {
            self.count <= MOST_SINGLE_ALERTS || before.has(name, &subject_of(node))
        });
        for node in &single {
            let subject = subject_of(node);
            if may_fire(&subject) {
                look.raise(
                    name,
                    &subject,
                    severity,
                    single_summary(gate, self.kind, node),
                );
            }
        }
        if !grouped.is_empty() && may_fire(&gate.name) {
            grouped
                .sort_by_key(|node| Reverse(node.problem.as_ref().map(|problem| problem.verdict)));
            let summary = group_summary(
                gate,
                self.kind,
                self.count - single.len(),
                single.len(),
                &grouped,
            );
            // Any change of a group is told.
            look.raise_at_stage(name, &gate.name, severity, &summary, summary.clone());
        }
    }
}
