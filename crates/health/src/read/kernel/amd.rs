//! The lines of AMD's kernel module, amdgpu. It logs much when all is well, and numbers none of its errors.

use super::message::{Meaning, Message, Vendor, has_any};
use super::pcie;
use super::record::Record;
use crate::{PciAddress, RuleId};

/// The first phrase that a line has gives its rule. They are in lower case, and match any case.
const ERRORS: &[(&str, RuleId)] = &[
    ("device lost from bus", RuleId::GpuLost),
    ("uncorrectable hardware error", RuleId::AmdUncorrectable),
    ("deferred hardware error", RuleId::AmdUncorrectable),
    ("poison consumption", RuleId::AmdUncorrectable),
    ("poison is consumed", RuleId::AmdUncorrectable),
    ("poison is created", RuleId::AmdUncorrectable),
    ("poison detected in", RuleId::AmdUncorrectable),
    ("correctable hardware error", RuleId::AmdgpuCorrected),
    ("reaches threshold value", RuleId::AmdgpuBadPages),
    ("exceed threshold", RuleId::AmdgpuBadPages),
    ("gpu is in bad status", RuleId::AmdgpuBadPages),
    ("asic reset failed", RuleId::AmdgpuResetFailed),
    ("gpu recovery failed", RuleId::AmdgpuResetFailed),
    // The driver logs this only if the result is an error.
    ("gpu reset end with ret", RuleId::AmdgpuResetFailed),
    ("gpu jobs stop begin", RuleId::AmdgpuResetting),
    ("gpu reset begin", RuleId::AmdgpuResetting),
    ("timeout, signaled seq", RuleId::AmdgpuHang),
    ("fence wait loop timeout expired", RuleId::AmdgpuHang),
    ("queue preemption time out", RuleId::AmdgpuHang),
    ("failed to respond to msg", RuleId::AmdgpuHang),
    ("mes failed to respon", RuleId::AmdgpuHang),
    // The driver logs these as errors, but they have no word that says so where the level is not shown.
    ("not done with your previous command", RuleId::KernelUnknown),
    ("smu: response:", RuleId::KernelUnknown),
    (
        "thermal throttling temperature reached",
        RuleId::ThrottlePassing,
    ),
    ("gpu over temperature range", RuleId::AmdgpuOverheated),
    ("critical temperature fault", RuleId::AmdgpuOverheated),
    ("page fault", RuleId::AmdgpuApplication),
    ("gpu fault detected", RuleId::AmdgpuApplication),
    ("sq_intr: error", RuleId::AmdgpuApplication),
];

const INIT_FAILURES: [&str; 3] = [
    "Fatal error during GPU init",
    "amdgpu: probe of ",
    "probe with driver amdgpu failed",
];

/// These lines name the job that faulted. A job chooses its own name, so nothing else in them is read.
const PROCESS_LINES: [&str; 4] = [
    ":  for process ",
    ":  in process ",
    ":  Process ",
    ": Process information: process ",
];

/// Lines that read like errors, and that healthy machines log.
const ROUTINE: &[&str] = &[
    // Optional firmware. The lack of any other ends in a failure to start.
    "Direct firmware load for",
    "_ta.bin",
    "psp gfx command LOAD_TA",
    "ucode is not available",
    // A card in a server or a virtual machine has no option ROM, and the driver looks elsewhere.
    "Invalid PCI ROM",
    // The driver tries for a larger BAR, and goes on with the old one.
    "]: failed to assign",
    ": failed to assign [",
    // The display engine, on which no job runs.
    "REG_WAIT timeout",
    "DMCUB error",
    "No EDID read",
    "Secure display: ",
    "SECUREDISPLAY: ",
    // A program asked for more memory than there is, or gave a bad address.
    "Failed to get user pages",
    "exceeds resident system memory limit",
    "Not enough memory for command submission",
    // The details of a page fault.
    "in page starting at",
    "PROTECTION_FAULT_",
    "Faulty UTCL2 client",
    "MORE_FAULTS:",
    "WALKER_ERROR:",
    "PERMISSION_FAULTS:",
    "MAPPING_ERROR:",
    " RW: 0x",
    "cookie node_id",
    // The registers of a machine check, whose status is judged.
    "[Hardware Error]:",
];

/// The bits of a machine check's status for an error that was not corrected, and for one that was deferred.
const UNCORRECTED_OR_DEFERRED: u64 = 1 << 61 | 1 << 44;

/// The line from the module's name on: `amdgpu 0000:26:00.0: `, `amdgpu: ` or `[amdgpu]] *ERROR*`.
pub fn text(line: &str) -> Option<&str> {
    let mut mentions = line.match_indices("amdgpu").map(|(at, _)| &line[at..]);
    mentions.find(|text| {
        let after = &text["amdgpu".len()..];
        let device = after
            .strip_prefix(' ')
            .and_then(|rest| rest.split(' ').next());
        let names_device =
            device.is_some_and(|word| word.ends_with(':') && PciAddress::find(word).is_some());
        names_device || after.starts_with(": ") || after.starts_with("]] *ERROR*")
    })
}

pub fn parse(record: &Record) -> Option<Message> {
    let text = text(&record.text)?;
    let gpu = PciAddress::find(text);
    Some(Message {
        vendor: Vendor::Amd,
        gpu,
        switch: None,
        meaning: meaning(text, record),
    })
}

fn meaning(text: &str, record: &Record) -> Meaning {
    let lower = text.to_lowercase();
    if has_any(text, &PROCESS_LINES) {
        Meaning::Routine
    } else if has_any(text, &INIT_FAILURES) {
        Meaning::InitFailed
    } else if text.contains("GPU reset(") && text.contains("succeeded") {
        Meaning::Update {
            replaces: &[RuleId::AmdgpuResetting],
            rule: None,
        }
    } else if text.contains("GPU reset(") && text.contains("failed") {
        Meaning::Error(RuleId::AmdgpuResetFailed)
    } else if counts_no_error(text) {
        Meaning::Routine
    } else if let Some((_, rule)) = ERRORS.iter().find(|(phrase, _)| lower.contains(phrase)) {
        Meaning::Error(rule.clone())
    } else if let Some(meaning) = pcie::meaning(text) {
        meaning
    } else if machine_check_status(text).is_some_and(|status| status & UNCORRECTED_OR_DEFERRED != 0)
    {
        Meaning::Error(RuleId::AmdgpuMachineCheck)
    } else if has_any(text, ROUTINE) {
        Meaning::Routine
    } else {
        Meaning::by_wording(text, record)
    }
}

/// `0 uncorrectable hardware errors detected in total`, which the driver logs for each sound die.
fn counts_no_error(text: &str) -> bool {
    let Some((before, _)) = text.split_once(" hardware errors") else {
        return false;
    };
    let mut words = before.rsplit([' ', '}']).skip(1);
    words.find(|word| *word != "new") == Some("0")
}

/// `aca entry[00].STATUS=0x98000800003e0000`.
fn machine_check_status(text: &str) -> Option<u64> {
    let (_, digits) = text.split_once("].STATUS=0x")?;
    u64::from_str_radix(digits.trim(), 16).ok()
}
