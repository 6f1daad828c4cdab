//! The gate's records. Those about the gate as a whole have its name as their subject.

use wattchdog_control::Moment;
use wattchdog_control::gate::{Event, Kind};

use super::Level::{Notice, Warning};
use super::{Entry, Record};

pub fn gate_event(gate: &str, now: Moment, event: Event) -> Record {
    let Event {
        kind,
        node,
        message,
        cause,
        gpus,
        evidence,
        output,
        order,
        pairs,
    } = event;
    let level = match kind {
        Kind::Admitted | Kind::Retest | Kind::Obeyed | Kind::WouldAdmit | Kind::Unhindered => {
            Notice
        }
        Kind::Checked | Kind::AgentBack | Kind::Reported | Kind::Quarantined | Kind::Terminated => {
            Notice
        }
        Kind::Paired | Kind::Evicted | Kind::Drained | Kind::Remedied => Notice,
        _ => Warning,
    };
    let mut entry = Entry::new(kind.into_str(), level, message).with("gate", gate);
    if let Some(node) = &node {
        entry = entry
            .with("uid", &*node.uid.0)
            .with("provider_id", node.provider_id.as_str());
    }
    let known = [("cause", cause), ("evidence", evidence), ("output", output)];
    entry.fields.extend(
        known
            .into_iter()
            .filter_map(|(name, text)| Some((name.to_owned(), text?.into()))),
    );
    entry
        .fields
        .extend((!gpus.is_empty()).then(|| ("gpus".to_owned(), gpus.into())));
    entry
        .fields
        .extend(order.map(|order| ("order".to_owned(), order.into())));
    if let Some(pairs) = pairs {
        entry = entry.with(
            "pairs",
            serde_json::to_value(pairs).expect("it has only string keys"),
        );
    }
    entry.about(node.as_ref().map_or(gate, |node| &node.name), now)
}

pub fn gate_started(enforce: bool) -> Entry {
    let message = if enforce {
        "the gate is enforcing"
    } else {
        "the gate only reports: `enforce` is off"
    };
    Entry::new("gate.started", Notice, message).with("enforce", enforce)
}

pub fn gate_standing_by(holder: &str) -> Entry {
    let message = format!(
        "{holder} has this gate, so we stand by; a gate for another cluster needs a name of its own"
    );
    Entry::new("gate.standby", Notice, message).with("watcher", holder)
}

pub fn gate_store_failed(error: &str) -> Entry {
    Entry::new(
        "store.failed",
        Warning,
        format!("the store cannot be written, so nodes wait: {error}"),
    )
    .with("detail", error)
}
