//! Follows one boot's messages, to find the errors that still stand at its end.

use super::message::{Meaning, Message, Vendor};
use crate::{Card, Evidence, PciAddress, RuleId, Verdict};

/// Far more than the distinct errors of one machine. It bounds the time that a log of anything else takes.
const MOST_EVENTS: usize = 1024;

/// The rules of the lines that any call into the driver may log once a card has failed.
const SYMPTOMS: [RuleId; 3] = [
    RuleId::RecoveryReset,
    RuleId::RecoveryReboot,
    RuleId::GpuLost,
];

/// Only a card with ECC memory logs these, so they are never from a CPU's graphics.
const ECC_ERRORS: [RuleId; 2] = [RuleId::AmdUncorrectable, RuleId::AmdgpuBadPages];

/// All the lines of one rule on one device.
pub struct Event<'a> {
    pub rule: RuleId,
    pub gpu: Option<PciAddress>,
    switch: Option<PciAddress>,
    /// The first of them.
    pub line: &'a str,
    pub count: usize,
}

/// What nvidia-smi or amd-smi showed, before the log adds cards of its own.
pub struct Answers {
    /// A tool reached the driver.
    driver: bool,
    /// A tool read the health of the GPUs at these addresses.
    gpus: Vec<PciAddress>,
    /// The tools listed NVIDIA's GPUs alone, so amdgpu drives something else, such as a CPU's graphics.
    are_all_nvidia: bool,
}

impl Answers {
    pub fn of(evidence: &Evidence) -> Self {
        // Only a tool knows a card's model, or lists all the cards.
        let is_from_tool =
            |card: &&Card| card.is_listed && (card.model.is_some() || evidence.has_card_list);
        let cards = Vec::from_iter(evidence.cards.iter().filter(is_from_tool));
        let examined = cards.iter().filter(|card| card.is_examined);
        let is_nvidia = |card: &&Card| {
            card.uuid
                .as_ref()
                .is_some_and(|uuid| uuid.as_str().starts_with("GPU-"))
        };
        Self {
            driver: !cards.is_empty(),
            gpus: examined.filter_map(|card| card.pci).collect(),
            are_all_nvidia: !cards.is_empty() && cards.iter().all(is_nvidia),
        }
    }
}

pub fn standing<'a>(messages: &[(Message, &'a str)], tools: &Answers) -> Vec<Event<'a>> {
    let mut events = Vec::<Event>::new();
    let mut last_address = None;
    for (message, line) in messages {
        let mut gpu = message.gpu;
        let answers = gpu.is_some_and(|pci| tools.gpus.contains(&pci));
        let rule = match &message.meaning {
            Meaning::Routine | Meaning::Uuid(_) | Meaning::Serial(_) => None,
            Meaning::Error(rule) if ECC_ERRORS.contains(rule) => Some(rule.clone()),
            _ if message.vendor == Vendor::Amd && tools.are_all_nvidia => {
                gpu = None;
                Some(RuleId::KernelOtherGpu)
            }
            Meaning::Error(rule) => Some(rule.clone()),
            Meaning::Repeat(rule) => Some(rule.clone()).filter(|rule| !has(&events, rule, message)),
            Meaning::OffBus => {
                // The message at probe time takes three lines, and only the first has the address.
                gpu = gpu.or(last_address);
                let has_xid = events
                    .iter()
                    .any(|event| event.rule == RuleId::Xid(79) && event.gpu == gpu);
                (!has_xid).then_some(RuleId::GpuLost)
            }
            Meaning::InitFailed if answers => Some(RuleId::KernelInitRetried),
            Meaning::InitFailed => Some(RuleId::KernelInitFailed),
            Meaning::Setup(_) if tools.driver => Some(RuleId::KernelDriverWorks),
            Meaning::Setup(rule) => Some(rule.clone()),
            Meaning::Update { replaces, rule } => {
                events
                    .retain(|event| !(event.may_be_on(message) && replaces.contains(&event.rule)));
                rule.clone()
            }
        };
        last_address = message.gpu;
        if let Some(rule) = rule {
            add(
                &mut events,
                Event {
                    rule,
                    gpu,
                    switch: message.switch,
                    line,
                    count: 1,
                },
            );
        }
    }
    drop_symptoms(&mut events);
    events
}

impl Event<'_> {
    /// An event that names no GPU may be any GPU's.
    fn may_be_on(&self, message: &Message) -> bool {
        self.switch == message.switch && (self.gpu.is_none() || self.gpu == message.gpu)
    }
}

fn has(events: &[Event], rule: &RuleId, message: &Message) -> bool {
    events
        .iter()
        .any(|event| event.rule == *rule && event.may_be_on(message))
}

fn add<'a>(events: &mut Vec<Event<'a>>, mut new: Event<'a>) {
    if events.len() >= MOST_EVENTS {
        new = Event {
            rule: RuleId::ReportMangled,
            gpu: None,
            switch: None,
            ..new
        };
    }
    let is_same =
        |old: &&mut Event| old.rule == new.rule && old.gpu == new.gpu && old.switch == new.switch;
    match events.iter_mut().find(is_same) {
        Some(old) => old.count += 1,
        None => events.push(new),
    }
}

/// Once a card has failed, every call into the driver logs a line that names no card. Those lines must
/// not make one card's fault look like the whole machine's.
fn drop_symptoms(events: &mut Vec<Event>) {
    let on_cards = events.iter().filter(|event| event.gpu.is_some());
    let worst = on_cards
        .map(|event| event.rule.default_verdict())
        .max()
        .unwrap_or(Verdict::Ok);
    events.retain(|event| {
        let is_symptom = event.gpu.is_none() && SYMPTOMS.contains(&event.rule);
        !(is_symptom && event.rule.default_verdict() <= worst)
    });
}
