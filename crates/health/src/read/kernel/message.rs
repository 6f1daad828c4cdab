//! What one line of a GPU driver's says, without regard to the lines around it.

use super::record::Record;
use super::{amd, nvidia, xid};
use crate::{GpuUuid, PciAddress, RuleId, Serial};

/// The drivers that log much when all is well mark their errors with these, in any case.
const ERROR_WORDS: &[&str] = &[
    "error",
    "fail",
    "fatal",
    "timeout",
    "timed out",
    "hang ",
    "hung",
    "should not",
    "unrecoverable",
    "blacklisted",
    "storm",
];

#[derive(Clone, Debug, PartialEq)]
pub struct Message {
    pub vendor: Vendor,
    pub gpu: Option<PciAddress>,
    pub switch: Option<PciAddress>,
    pub meaning: Meaning,
}

/// Whose driver a line is from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Nvidia,
    Amd,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Meaning {
    /// Healthy machines log it, or it only continues the line before.
    Routine,
    Uuid(GpuUuid),
    /// The serial of the card whose UUID came last.
    Serial(Option<Serial>),
    /// An error, with the id of its rule.
    Error(RuleId),
    /// A second line about an error. It counts only where the first is missing.
    Repeat(RuleId),
    OffBus,
    InitFailed,
    /// Some client could not use the driver. The rule applies unless the host's own tool can.
    Setup(RuleId),
    /// The device's new state, which takes the place of its earlier errors of some rules.
    Update {
        replaces: &'static [RuleId],
        rule: Option<RuleId>,
    },
}

impl Meaning {
    /// For a line that no table has, from a driver that also logs when all is well.
    pub fn by_wording(text: &str, record: &Record) -> Self {
        let lower = text.to_lowercase();
        if record.is_error_level || ERROR_WORDS.iter().any(|word| lower.contains(word)) {
            Self::Error(RuleId::KernelUnknown)
        } else {
            Self::Routine
        }
    }
}

impl Message {
    /// `None` for a line that is no GPU driver's.
    pub fn parse(record: &Record) -> Option<Self> {
        xid::parse(&record.text)
            .or_else(|| nvidia::parse(record))
            .or_else(|| amd::parse(record))
    }
}

/// Whether a line of the kernel's log is from NVIDIA's or AMD's driver.
pub fn is_from_gpu_driver(line: &str) -> bool {
    line.contains("SXid (") || nvidia::text(line).is_some() || amd::text(line).is_some()
}

/// What a line is about. Of the lines with one topic, the latest says all that they say.
#[derive(Clone, Debug, PartialEq)]
pub struct Topic(Message);

impl Topic {
    /// `None` for a line that says nothing of the hardware. A version mismatch, for one, may be any
    /// container's.
    pub fn of(line: &str) -> Option<Self> {
        let mut message = Message::parse(&Record::parse(line))?;
        match &mut message.meaning {
            Meaning::Routine | Meaning::Setup(_) => return None,
            // All of a device's updates have one topic, whatever state they name.
            Meaning::Update { rule, .. } => *rule = None,
            _ => {}
        }
        Some(Self(message))
    }

    /// The line gives a card's UUID or serial, and is no error.
    pub fn names_a_card(&self) -> bool {
        matches!(self.0.meaning, Meaning::Uuid(_) | Meaning::Serial(_))
    }
}

pub fn has_any(text: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| text.contains(phrase))
}
