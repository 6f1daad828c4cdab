//! NVIDIA's numbered errors: a GPU's Xids and an NVSwitch's SXids.

use super::message::{Meaning, Message, Vendor};
use crate::read::fields;
use crate::{PciAddress, RuleId, Verdict};

/// Each of these stands for many errors, and its line says whether this one is fatal.
const NVLINK_XIDS: [u32; 8] = [74, 144, 145, 146, 147, 148, 149, 150];
const RECOVERY_ACTION_CHANGED: u32 = 154;
/// The driver's latest word on what a GPU needs takes the place of these.
const SETTLED_BY_RECOVERY: &[RuleId] = &[
    RuleId::RecoveryReset,
    RuleId::RecoveryReboot,
    RuleId::RecoveryDrain,
    RuleId::RecoveryImex,
    RuleId::Xid(154),
    RuleId::XidCaused,
    RuleId::XidNvlink,
    RuleId::Xid(74),
    RuleId::Xid(144),
    RuleId::Xid(145),
    RuleId::Xid(146),
    RuleId::Xid(147),
    RuleId::Xid(148),
    RuleId::Xid(149),
    RuleId::Xid(150),
];
/// The kernel keeps this many bytes of a process's name.
const LONGEST_PROCESS_NAME: usize = 15;

/// The driver calls these non-fatal, and Fabric Manager's guide says that they stall a GPU's traffic.
const STALLING_SXIDS: [u32; 2] = [11004, 12028];
const THERMAL_EVENT_END: u32 = 10005;

#[derive(Clone, Copy, PartialEq)]
enum Severity {
    Fatal,
    /// Non-fatal, or correctable.
    Mild,
    Unstated,
}

impl Severity {
    fn of(text: &str) -> Self {
        let text = text.to_lowercase().replace("non-fatal", "nonfatal");
        let says = |wanted: &str| {
            text.split(|letter: char| !letter.is_alphabetic())
                .any(|word| word == wanted)
        };
        if says("fatal") {
            Self::Fatal
        } else if says("nonfatal") || says("correctable") {
            Self::Mild
        } else {
            Self::Unstated
        }
    }
}

/// One line's Xid or SXid, as it stands.
pub(crate) struct NumberedError {
    /// `Xid` or `Sxid`.
    pub id: RuleId,
    pub device: PciAddress,
    /// `None` where the driver does not know the process.
    pub pid: Option<u32>,
    /// What follows the process's name.
    pub text: String,
}

impl NumberedError {
    pub fn parse(line: &str) -> Option<Self> {
        let message = &line[start_of_error(line)?..];
        let (device, number, text) = fields_of(message)?;
        let is_of_switch = message.starts_with("SXid");
        let pid = text
            .strip_prefix("pid=")
            .and_then(|rest| rest.split(',').next()?.parse().ok());
        Some(Self {
            id: if is_of_switch {
                RuleId::Sxid(number)
            } else {
                RuleId::Xid(number)
            },
            device: device?,
            pid,
            text: without_process(text).into(),
        })
    }
}

fn start_of_error(line: &str) -> Option<usize> {
    line.find("NVRM: Xid").or_else(|| line.find("SXid ("))
}

/// `NVRM: Xid (PCI:0000:3b:00): 79, text` or `SXid (PCI:0000:84:00.0): 12020, text`.
pub fn parse(line: &str) -> Option<Message> {
    let message = &line[start_of_error(line)?..];
    let Some((pci, number, text)) = fields_of(message) else {
        return Some(Message {
            vendor: Vendor::Nvidia,
            gpu: None,
            switch: None,
            meaning: Meaning::Error(RuleId::ReportMangled),
        });
    };
    Some(if message.starts_with("SXid") {
        Message {
            vendor: Vendor::Nvidia,
            gpu: None,
            switch: pci,
            meaning: switch_error(number, text),
        }
    } else {
        Message {
            vendor: Vendor::Nvidia,
            gpu: pci,
            switch: None,
            meaning: gpu_error(number, without_process(text)),
        }
    })
}

fn fields_of(message: &str) -> Option<(Option<PciAddress>, u32, &str)> {
    let (device, rest) = message.split_once("): ")?;
    let (number, text) = rest.split_once(',')?;
    // People blank an address before they share a log. The error still stands, on no card.
    let pci = PciAddress::find(device);
    if pci.is_none() && !device.contains("(PCI:") {
        return None;
    }
    Some((pci, number.parse().ok()?, text.trim()))
}

/// A job chooses its own name, which must not be read as the driver's words.
fn without_process(text: &str) -> &str {
    let Some((_, named)) = text.split_once(", name=") else {
        return text;
    };
    let commas = named
        .match_indices(',')
        .take_while(|(at, _)| *at <= LONGEST_PROCESS_NAME);
    commas.last().map_or(named, |(at, _)| &named[at..])
}

fn gpu_error(number: u32, text: &str) -> Meaning {
    if number == RECOVERY_ACTION_CHANGED {
        return recovery_action(text);
    }
    let rule = RuleId::Xid(number);
    let severity = Severity::of(text);
    if NVLINK_XIDS.contains(&number) {
        return match severity {
            Severity::Fatal => Meaning::Error(rule),
            Severity::Mild => Meaning::Error(RuleId::XidNonfatal),
            Severity::Unstated => Meaning::Error(RuleId::XidNvlink),
        };
    }
    if rule.default_verdict() > Verdict::Inconclusive {
        Meaning::Error(rule)
    } else if let Some((_, cause)) = text.split_once("caused by previous Xid") {
        consequence_of(cause)
    } else if severity == Severity::Fatal {
        Meaning::Error(RuleId::XidFatal)
    } else if text.contains("RST: Yes") {
        // A contained memory error says whether it needs a reset, or a drain and a reset.
        Meaning::Error(RuleId::RecoveryReset)
    } else {
        Meaning::Error(rule)
    }
}

/// The clean-up after an error may be all that is left of it in the log. It is judged as its cause where
/// the number alone shows a fault.
fn consequence_of(cause: &str) -> Meaning {
    let digits = cause
        .trim_start()
        .split(|letter: char| !letter.is_ascii_digit())
        .next();
    let number = digits.and_then(|digits| digits.parse::<u32>().ok());
    let rule = number
        .filter(|number| !NVLINK_XIDS.contains(number))
        .map(RuleId::Xid);
    match rule {
        Some(rule) if rule.default_verdict() > Verdict::Inconclusive => Meaning::Repeat(rule),
        _ => Meaning::Error(RuleId::XidCaused),
    }
}

/// `GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)`.
fn recovery_action(text: &str) -> Meaning {
    let action = text
        .rsplit_once(" to ")
        .and_then(|(_, to)| to.split_once('(')?.1.split_once(')'));
    match action.and_then(|(action, _)| fields::recovery(action).ok()) {
        Some(rule) => Meaning::Update {
            replaces: SETTLED_BY_RECOVERY,
            rule,
        },
        None => Meaning::Error(RuleId::Xid(154)),
    }
}

/// An error's own line is followed by `Severity 1 Engine instance …` and `Data {…}`.
fn switch_error(number: u32, text: &str) -> Meaning {
    if number == THERMAL_EVENT_END {
        Meaning::Update {
            replaces: &[RuleId::Sxid(10004)],
            rule: None,
        }
    } else if text.starts_with("Data {") {
        if depends_on_line(number) {
            Meaning::Routine
        } else {
            Meaning::Repeat(RuleId::Sxid(number))
        }
    } else if let Some(level) = text.strip_prefix("Severity ") {
        let severity = if level.starts_with('0') {
            Severity::Mild
        } else {
            Severity::Fatal
        };
        Meaning::Repeat(switch_rule(number, severity))
    } else {
        let (first_field, _) = text.split_once(',').unwrap_or((text, ""));
        Meaning::Error(switch_rule(number, Severity::of(first_field)))
    }
}

fn switch_rule(number: u32, severity: Severity) -> RuleId {
    let rule = RuleId::Sxid(number);
    match severity {
        Severity::Fatal if rule.default_verdict() < Verdict::Reset => RuleId::SxidFatal,
        Severity::Mild if depends_on_line(number) => RuleId::SxidNonfatal,
        _ => rule,
    }
}

/// Whether the driver's word decides how bad an SXid is, and not its number.
fn depends_on_line(number: u32) -> bool {
    let id = RuleId::Sxid(number);
    id.stand_in().is_some()
        || id.default_verdict() == Verdict::Reset && !STALLING_SXIDS.contains(&number)
}
