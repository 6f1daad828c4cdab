//! What an agent prints. None of it is stored: the gate journals what it makes of an agent's report.

use super::Entry;
use super::Level::{Notice, Warning};

pub fn agent_waiting(said: &str) -> Entry {
    Entry::new(
        "agent.waiting",
        Notice,
        format!("waiting for the driver: {said}"),
    )
}

pub fn agent_cleared() -> Entry {
    Entry::new(
        "agent.cleared",
        Notice,
        "the ledger has nothing against this node's cards",
    )
}

pub fn agent_refused(why: &str) -> Entry {
    Entry::new("agent.refused", Warning, format!("refused: {why}"))
}

pub fn agent_logged(line: &str) -> Entry {
    Entry::new("agent.logged", Notice, format!("the kernel logged: {line}"))
}

pub fn agent_answered(phase: &str) -> Entry {
    Entry::new(
        "agent.answered",
        Notice,
        format!("ran the {phase} phase for the gate"),
    )
    .with("phase", phase)
}

pub fn agent_cut_off(why: &str) -> Entry {
    Entry::new(
        "agent.cut_off",
        Warning,
        format!("keeping its findings, as the service does not take them: {why}"),
    )
}

pub fn agent_back() -> Entry {
    Entry::new("agent.back", Notice, "the service answers again")
}

pub fn agent_noticed(rule: &str, detail: &str) -> Entry {
    Entry::new("agent.noticed", Warning, format!("{rule}: {detail}")).with("rule", rule)
}
