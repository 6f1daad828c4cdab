//! The kernel log, from dmesg, /dev/kmsg, syslog or the journal.
//!
//! This is the only grammar of the GPU drivers' messages. `check` judges a log with it, and an agent
//! chooses the lines that it keeps with [`is_from_gpu_driver`] and [`Topic`].

mod amd;
mod boots;
mod events;
mod message;
mod nvidia;
mod pcie;
mod record;
mod xid;

pub use message::{Topic, is_from_gpu_driver};
pub(crate) use xid::NumberedError;

use crate::{Card, Evidence, PciAddress, Phase, RuleId};
use events::{Answers, Event};
use message::{Meaning, Message};
use record::Record;

/// A live check puts this in place of the message of the oldest record that the kernel still has.
pub const FIRST_RECORD: &str = "(the first record)";

/// A mail program wraps a line at any space. These are the breaks that would hide an error.
const WRAPPED: [&str; 6] = [
    "NVRM:\n",
    "Xid\n",
    "):\n",
    "fallen\n",
    "fallen off\n",
    "off the\n",
];

pub(super) fn read(text: &str, evidence: &mut Evidence) -> bool {
    let text = unwrapped(text);
    let mut records = Vec::from_iter(text.lines().map(Record::parse));
    if !records.iter().any(|record| record.is_kernel) {
        return false;
    }
    if boots::is_newest_first(&records) {
        records.reverse();
    }
    if let Some(first) = records
        .iter()
        .find(|record| record.sequence > Some(0) && record.text.ends_with(FIRST_RECORD))
    {
        evidence.note(
            RuleId::KernelOverwritten,
            None,
            &format!("{} records are gone", first.sequence.unwrap_or_default()),
        );
    }
    let boots = boots::split(&records);
    let boot_id = records
        .iter()
        .rev()
        .find_map(|record| record.boot_id.clone());
    evidence.boot = evidence.boot.take().or(boot_id);
    evidence.phases.insert(Phase::Hardware);

    let tools = Answers::of(evidence);
    let current = messages(boots.current);
    name_cards(&current, evidence);
    let standing = events::standing(&current, &tools);
    for event in &standing {
        let card = event.gpu.and_then(|pci| evidence.card(examined_at(pci)));
        for _ in 0..event.count {
            evidence.note_logged(event.rule.clone(), card, event.line);
        }
    }

    let earlier = boots
        .earlier
        .into_iter()
        .flat_map(|boot| events::standing(&messages(boot), &tools));
    // A bug report has the last boot twice, once among the earlier ones.
    let is_new = |old: &Event| {
        !standing
            .iter()
            .any(|event| event.rule == old.rule && event.gpu == old.gpu)
    };
    if let Some(worst) = earlier
        .filter(is_new)
        .max_by_key(|event| event.rule.default_verdict())
    {
        evidence.note(RuleId::KernelEarlierBoot, None, worst.line);
    }
    true
}

fn unwrapped(text: &str) -> String {
    let mut text = text.replace(" \n", "\n");
    for wrapped in WRAPPED {
        text = text.replace(wrapped, &wrapped.replace('\n', " "));
    }
    text
}

fn messages<'a>(boot: Vec<&'a Record>) -> Vec<(Message, &'a str)> {
    let parse = |record: &'a Record| Some((Message::parse(record)?, &*record.text));
    boot.into_iter().filter_map(parse).collect()
}

fn examined_at(pci: PciAddress) -> Card {
    Card {
        pci: Some(pci),
        is_examined: true,
        ..Card::default()
    }
}

/// Before a card's first Xid the driver logs its UUID, and on the next line its serial.
fn name_cards(messages: &[(Message, &str)], evidence: &mut Evidence) {
    let mut last_named = None;
    for (message, _) in messages {
        match (&message.meaning, message.gpu) {
            (Meaning::Uuid(uuid), Some(pci)) => {
                last_named = evidence.card(Card {
                    uuid: Some(uuid.clone()),
                    is_listed: true,
                    ..examined_at(pci)
                });
            }
            (Meaning::Serial(serial), _) => {
                if let Some(card) = last_named.take().map(|at| &mut evidence.cards[at]) {
                    card.serial = card.serial.take().or(serial.clone());
                }
            }
            _ => {}
        }
    }
}
