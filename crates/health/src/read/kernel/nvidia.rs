//! The lines of NVIDIA's kernel modules that have no Xid.
//!
//! A release build of the main module, which signs `NVRM`, logs only at its error level. So each of its
//! lines is an error unless it is known to be routine. The other modules also log when all is well.

use super::message::{Meaning, Message, Vendor, has_any};
use super::pcie;
use super::record::Record;
use crate::{GpuUuid, PciAddress, RuleId, Serial};

const OTHER_MODULES: [&str; 4] = [
    "nvidia-uvm: ",
    "nvidia-modeset: ",
    "nvidia-nvlink: ",
    "nvidia-nvswitch",
];
/// The kernel's PCI code begins a line about one of the driver's GPUs with this and its address.
const DEVICE_PREFIX: &str = "nvidia ";

/// A phrase, and the rule for a line that has it. A status in brackets was returned; without them it is
/// only part of a condition that the driver quotes.
const ERRORS: [(&str, RuleId); 6] = [
    ("likely needs to be reset", RuleId::RecoveryReset),
    ("[NV_ERR_RESET_REQUIRED]", RuleId::RecoveryReset),
    ("[NV_ERR_GPU_IS_LOST]", RuleId::GpuLost),
    ("requiring os reboot", RuleId::RecoveryReboot),
    ("necessary power cables", RuleId::GpuNeedsAPerson),
    (
        "PCI I/O region assigned to your NVIDIA device is invalid",
        RuleId::KernelNoAddressSpace,
    ),
];

/// The same, for what a container's library or a first try at loading the driver causes.
const SETUP_ERRORS: [(&str, RuleId); 6] = [
    ("API mismatch", RuleId::DriverMismatch),
    ("nvidia-nvswitch: Version mismatch", RuleId::DriverMismatch),
    ("probe routine was not called", RuleId::DriverMissing),
    ("is already bound to", RuleId::DriverMissing),
    ("No NVIDIA GPU found", RuleId::DriverMissing),
    ("No NVIDIA devices probed", RuleId::DriverMissing),
];

/// What the driver logs on healthy machines as it starts and runs.
const ROUTINE: &[&str] = &[
    "loading NVIDIA",
    "has software scheduler",
    "(HW passthrough mode)",
    "Persistence mode is deprecated",
    "nv-caps-imex channel0 created",
    "UnbindLock acquired",
    "UnbindLock released",
    "Ignoring probe for VF",
    "FBHUB Interrupt detected. Clearing it",
    "CC secret cleanup successful",
    "PAT configuration unsupported",
    "builtin PAT support disabled",
    // The platform lacks something that the driver can do without.
    "LTR is disabled in the hierarchy",
    "Unrecognized AMD processor",
    "Unable to read NV_PF0_INITIAL_AND_TOTAL_VFS",
    "while searching for NVIDIA DVSEC",
    "ceEncodeLceTypeMetadataForPcie unknown",
    "Chipset not recognized",
    "has not been qualified on this platform",
    "DSM called before",
    "PlatformRequestHandler failed to get",
    "RmHandleDNotifierEvent",
    "Failed to enter state 1 (current state: 0, status: 0x00000056)",
    "Chipset Setup Function Error",
    // A laptop's charger was plugged in or out while the GPU slept.
    "Failed to handle Power Source change event, status=0x11",
    // The five lines of older drivers' warning about a framebuffer console.
    "not currently configured to drive a VGA console",
    "on the primary VGA device",
    "requires the use of a text-mode VGA console",
    "drivers including, but not limited to, vesafb",
    "corruption and stability problems, and is not supported",
    // Debugging output that some releases left on.
    "memdescPrintMemdesc",
    "pendingEventNotifyCount == 0",
];

/// A program asked for more than there is, or for what it may not have. The driver refused, and is well.
const REFUSALS: &[&str] = &[
    "[NV_ERR_NO_MEMORY]",
    "[NV_ERR_NOT_SUPPORTED]",
    "[NV_ERR_INSUFFICIENT_PERMISSIONS]",
    "[NV_ERR_INVALID_ARGUMENT]",
    "[NV_ERR_INVALID_OBJECT_HANDLE]",
    "[NV_ERR_OBJECT_NOT_FOUND]",
    "Cannot allocate sysmem through fb heap",
    "failed to allocate page table",
    "VM: invalid mmap",
];

/// The later lines of messages whose first line is judged.
const CONTINUATIONS: &[&str] = &[
    "last print repeated",
    // API mismatch.
    "has the version",
    "Please make sure that this",
    "kernel module and all NVIDIA driver",
    "have the same version",
    // Off the bus.
    "installed in this system has",
    "GPU serial number is",
    "GPU is on Board",
    "A GPU crash dump has been created",
    "nvidia-bug-report.sh as root",
    "the NVIDIA kernel module is unloaded",
    // Another driver has the device.
    "This can occur when",
    "nouveau, rivafb",
    "obtained ownership of the NVIDIA device",
    "Try unloading the conflicting kernel module",
    "reconfigure your kernel without",
    "driver(s)), then try loading",
];

/// The line from the module's name on.
pub fn text(line: &str) -> Option<&str> {
    // Drivers 515 to 530 write `NVRM function: text`.
    let names_function = |at: &usize| {
        line[*at..]
            .split(' ')
            .nth(1)
            .is_some_and(|word| word.ends_with(':'))
    };
    let main = line
        .find("NVRM: ")
        .or_else(|| line.find("NVRM ").filter(names_function));
    let start = main.or_else(|| OTHER_MODULES.iter().find_map(|name| line.find(name)));
    start
        .map(|start| &line[start..])
        .or_else(|| pcie_text(line))
}

/// `nvidia 0000:3a:00.0: text`, if the text is about the PCIe link.
fn pcie_text(line: &str) -> Option<&str> {
    let text = &line[line.rfind(DEVICE_PREFIX)?..];
    let (device, _) = text[DEVICE_PREFIX.len()..].split_once(": ")?;
    let is_address = !device.contains(' ') && PciAddress::find(device).is_some();
    (is_address && pcie::meaning(text).is_some()).then_some(text)
}

pub fn parse(record: &Record) -> Option<Message> {
    let text = text(&record.text)?;
    let gpu = PciAddress::find(text)
        .filter(|_| text.starts_with("NVRM") || text.starts_with(DEVICE_PREFIX));
    Some(Message {
        vendor: Vendor::Nvidia,
        gpu,
        switch: None,
        meaning: meaning(text, record),
    })
}

fn meaning(text: &str, record: &Record) -> Meaning {
    let rule_in = |table: &[(&str, RuleId)]| {
        table
            .iter()
            .find(|(phrase, _)| text.contains(phrase))
            .map(|(_, rule)| rule.clone())
    };
    if text.starts_with(DEVICE_PREFIX) {
        pcie::meaning(text).unwrap_or(Meaning::Routine)
    } else if text.starts_with("NVRM: GPU at PCI:") && !text.contains("fallen off the bus") {
        // People blank a UUID before they share a log.
        GpuUuid::find(text).map_or(Meaning::Routine, Meaning::Uuid)
    } else if let Some((_, serial)) = text.split_once("GPU Board Serial Number:") {
        Meaning::Serial(Serial::parse(serial))
    } else if text.contains("fallen off the bus") {
        Meaning::OffBus
    } else if has_any(text, &["RmInitAdapter failed", "rm_init_adapter failed"]) {
        Meaning::InitFailed
    } else if let Some(rule) = rule_in(&ERRORS) {
        Meaning::Error(rule)
    } else if let Some(rule) = rule_in(&SETUP_ERRORS) {
        Meaning::Setup(rule)
    } else if is_routine(text) {
        Meaning::Routine
    } else if text.starts_with("NVRM") {
        Meaning::Error(RuleId::KernelUnknown)
    } else {
        Meaning::by_wording(text, record)
    }
}

fn is_routine(text: &str) -> bool {
    let words = Vec::from_iter(text.split_whitespace());
    let is_fragment = matches!(
        words[..],
        ["NVRM:", "The", "NVIDIA", "GPU", _] | ["NVRM:", "again."]
    );
    is_fragment
        || [ROUTINE, REFUSALS, CONTINUATIONS]
            .iter()
            .any(|phrases| has_any(text, phrases))
}
