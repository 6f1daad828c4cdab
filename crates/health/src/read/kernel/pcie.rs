//! What the kernel's PCI code logs about a GPU. Such a line begins with the name of the GPU's driver and
//! the GPU's address, although that driver did not write it.

use super::message::{Meaning, has_any};
use crate::RuleId;

/// `Uncorrected` became `Uncorrectable` in later kernels. The kernel logs the other two for each device below a
/// bridge that had such an error.
const UNCORRECTED: [&str; 3] = [
    "severity=Uncorrect",
    "(no error_detected callback)",
    "device has no AER-aware driver",
];

/// The card did not wake from a low power state.
const INACCESSIBLE: [&str; 2] = ["device inaccessible", "config space inaccessible"];

/// The registers that follow the line with an error's severity.
const DETAILS: [&str; 6] = [
    "error status/mask=",
    "TLP Header:",
    "Error of this Agent",
    "aer_status:",
    "aer_layer=",
    "aer_uncor_severity:",
];

/// `None` for a line that is not about the PCIe link.
pub fn meaning(text: &str) -> Option<Meaning> {
    if has_any(text, &UNCORRECTED) {
        Some(Meaning::Error(RuleId::PcieUncorrected))
    } else if text.contains("severity=Correct") {
        Some(Meaning::Error(RuleId::PcieCorrected))
    } else if has_any(text, &INACCESSIBLE) {
        Some(Meaning::InitFailed)
    } else if has_any(text, &DETAILS) || names_status_bit(text) {
        Some(Meaning::Routine)
    } else {
        None
    }
}

/// `amdgpu 0000:03:00.0:    [12] Timeout`.
fn names_status_bit(text: &str) -> bool {
    let bit = text
        .split_once("  [")
        .and_then(|(_, rest)| rest.split_once("] "));
    bit.is_some_and(|(number, _)| number.trim().parse::<u8>().is_ok())
}
