//! Records of the service as a whole.

use wattchdog_health::ledger::{Event, Kind};
use wattchdog_health::suspects::Suspect;

use super::Level::{Notice, Warning};
use super::{Entry, Record};

pub const SERVICE: &str = "wattchdog";

pub fn reloaded(file: &str) -> Entry {
    Entry::new("config.reloaded", Notice, format!("{file} is in force"))
}

pub fn rejected(why: &str) -> Entry {
    Entry::new(
        "config.rejected",
        Warning,
        format!("the config stays as it was: {why}"),
    )
    .with("detail", why)
}

pub fn alert(name: &str, is_firing: bool, summary: &str) -> Entry {
    let (kind, level, word) = if is_firing {
        ("alert.firing", Warning, "")
    } else {
        ("alert.resolved", Notice, "over: ")
    };
    Entry::new(kind, level, format!("{word}{summary}")).with("alert", name)
}

pub fn suspect(suspect: &Suspect) -> Entry {
    Entry::new("gpu.suspected", Warning, suspect.in_words())
        .with("gpu", suspect.uuid.as_str())
        .with("cause", suspect.rule.to_string())
}

/// An event of the ledger, as a story across the jobs tells it. It is not stored like this.
pub fn ledger_event(event: &Event) -> Record {
    let (kind, level, what) = match event.kind {
        Kind::Check if let Some(remedy) = event.remedy => {
            ("ledger.remedied", Notice, format!("had a {remedy}"))
        }
        Kind::Check => (
            "ledger.checked",
            Notice,
            event
                .verdict
                .map_or("seen".into(), |verdict| format!("checked: {verdict}")),
        ),
        Kind::Condemn => (
            "ledger.condemned",
            Warning,
            format!("condemned by {}", event.by),
        ),
        Kind::Pardon if event.suspends => (
            "ledger.suspended",
            Notice,
            format!("suspended by {}", event.by),
        ),
        Kind::Pardon => (
            "ledger.pardoned",
            Notice,
            format!("pardoned by {}", event.by),
        ),
    };
    let node = event
        .place
        .as_ref()
        .map(|place| place.node.as_str())
        .filter(|node| !node.is_empty());
    let place = node.map_or(String::new(), |node| format!(", on {node}"));
    let why = if event.reason.is_empty() {
        String::new()
    } else {
        format!(": {}", event.reason)
    };
    let Entry {
        fields, message, ..
    } = Entry::new(kind, level, format!("{what}{place}{why}")).with("node", node);
    Record {
        time: event.time,
        kind: kind.into(),
        subject: event.key(),
        version: 1,
        level,
        message,
        fields,
    }
}
