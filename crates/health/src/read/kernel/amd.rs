//! The lines of AMD's kernel module, amdgpu. It logs much when all is well, and numbers none of its errors.

use super::message::{Meaning, Message, has_any};
use super::record::Record;
use crate::PciAddress;

/// The first phrase that a line has gives its rule.
const ERRORS: [(&str, &str); 19] = [
    ("device lost from bus", "gpu.lost"),
    ("uncorrectable hardware error", "amd.uncorrectable"),
    ("deferred hardware error", "amd.uncorrectable"),
    ("poison consumption", "amd.uncorrectable"),
    ("Poison is consumed", "amd.uncorrectable"),
    ("correctable hardware error", "amdgpu.corrected"),
    ("reaches threshold value", "amdgpu.bad_pages"),
    ("exceed threshold", "amdgpu.bad_pages"),
    ("ASIC reset failed", "amdgpu.reset_failed"),
    ("GPU Recovery Failed", "amdgpu.reset_failed"),
    ("GPU reset begin", "amdgpu.resetting"),
    ("timeout, signaled seq", "amdgpu.hang"),
    ("fence wait loop timeout expired", "amdgpu.hang"),
    ("MES failed to respon", "amdgpu.hang"),
    ("GPU over temperature range", "amdgpu.overheated"),
    ("critical temperature fault", "amdgpu.overheated"),
    ("page fault", "amdgpu.application"),
    ("GPU fault detected", "amdgpu.application"),
    ("sq_intr: error", "amdgpu.application"),
];

const INIT_FAILURES: [&str; 3] =
    ["Fatal error during GPU init", "amdgpu: probe of ", "probe with driver amdgpu failed"];

/// These lines name the job that faulted. A job chooses its own name, so nothing else in them is read.
const PROCESS_LINES: [&str; 3] = [":  for process ", ":  in process ", ":  Process "];

/// Lines that read like errors, and that healthy machines log.
const ROUTINE: &[&str] = &[
    // Optional firmware. The lack of any other ends in a failure to start.
    "Direct firmware load for",
    "_ta.bin",
    "psp gfx command LOAD_TA",
    "ucode is not available",
    // A card in a server or a virtual machine has no option ROM, and the driver looks elsewhere.
    "Invalid PCI ROM",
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
        let device = after.strip_prefix(' ').and_then(|rest| rest.split(' ').next());
        let names_device = device.is_some_and(|word| word.ends_with(':') && PciAddress::find(word).is_some());
        names_device || after.starts_with(": ") || after.starts_with("]] *ERROR*")
    })
}

pub fn parse(record: &Record) -> Option<Message> {
    let text = text(&record.text)?;
    Some(Message { gpu: PciAddress::find(text), switch: None, meaning: meaning(text, record) })
}

fn meaning(text: &str, record: &Record) -> Meaning {
    if has_any(text, &PROCESS_LINES) {
        Meaning::Routine
    } else if has_any(text, &INIT_FAILURES) {
        Meaning::InitFailed
    } else if text.contains("GPU reset(") && text.contains("succeeded") {
        Meaning::Update { replaces: &["amdgpu.resetting"], rule: None }
    } else if text.contains("GPU reset(") && text.contains("failed") {
        Meaning::error("amdgpu.reset_failed")
    } else if counts_no_error(text) {
        Meaning::Routine
    } else if let Some((_, rule)) = ERRORS.iter().find(|(phrase, _)| text.contains(phrase)) {
        Meaning::error(rule)
    } else if machine_check_status(text).is_some_and(|status| status & UNCORRECTED_OR_DEFERRED != 0) {
        Meaning::error("amdgpu.machine_check")
    } else if has_any(text, ROUTINE) {
        Meaning::Routine
    } else {
        Meaning::by_wording(text, record)
    }
}

/// `0 uncorrectable hardware errors detected in total`, which the driver logs for each sound die.
fn counts_no_error(text: &str) -> bool {
    let Some((before, _)) = text.split_once(" hardware errors") else { return false };
    let mut words = before.rsplit([' ', '}']).skip(1);
    words.find(|word| *word != "new") == Some("0")
}

/// `aca entry[00].STATUS=0x98000800003e0000`.
fn machine_check_status(text: &str) -> Option<u64> {
    let (_, digits) = text.split_once("].STATUS=0x")?;
    u64::from_str_radix(digits.trim(), 16).ok()
}
