//! The rules for the kernel log. The Xids' classes follow NVIDIA's Xid catalogue and the driver's
//! `nverror.h`, and the SXids' follow Fabric Manager's guide and the switch driver's list of errors.

use super::Property::{MayBeShared, OnlyLogged, Passive};
use super::{FABRIC, HOST, NOTHING, POWER_CYCLE, REBOOT, RESET, Rule, rule};
use crate::Phase::Hardware;
use crate::Verdict::{Config, Inconclusive, Lost, Ok, Reboot, Reset};

const JOB: &str = "Look at the job; the card is not at fault.";
const VENDOR: &str = "Run the vendor's diagnostic, and send the vendor the log if it comes again.";
const RESET_FABRIC: &str = "Reset all the GPUs and switches together.";

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule("kernel.unread", Hardware, Ok, &[OnlyLogged], "The kernel log was not read, so no Xid was seen", "Run this as root."),
    rule("kernel.overwritten", Hardware, Ok, &[OnlyLogged], "The kernel has overwritten its oldest lines, so an early Xid would not be seen", "`journalctl -k | wattchdog check --from -` judges the whole boot."),
    rule("kernel.earlier_boot", Hardware, Ok, &[OnlyLogged], "Errors from before the last boot were left out, and this is the worst", "To judge them, cut the log at that boot."),
    rule("kernel.unknown", Hardware, Inconclusive, &[OnlyLogged], "The GPU driver logged an error that has no rule", "Read the kernel log around this line. If it is harmless, set this rule to ok in `[check.rules]`."),
    rule("kernel.init_failed", Hardware, Lost, &[OnlyLogged], "The driver could not start a GPU", POWER_CYCLE),
    rule("kernel.init_retried", Hardware, Inconclusive, &[OnlyLogged], "The driver failed to start a GPU that answers now", "Read the kernel log for the cause, and reboot to see whether it comes again."),
    rule("kernel.no_address_space", Hardware, Config, &[OnlyLogged], "The firmware gave a GPU no PCI address space", "Turn on decoding above 4 GB in the firmware, or give the virtual machine more MMIO space."),
    rule("kernel.driver_works", Hardware, Ok, &[OnlyLogged], "Some program could not use the driver, and the host's own tool can", "If a container fails, give it the host's driver libraries."),
    rule("kernel.other_gpu", Hardware, Ok, &[OnlyLogged], "amdgpu logged an error, and the GPUs that were checked are NVIDIA's", "If jobs use an AMD GPU here too, add the output of `amd-smi metric --ecc --json`."),
    rule("kernel.cleared", Hardware, Ok, &[OnlyLogged], "A confirmed reset has dealt with this error", NOTHING),
    rule("pcie.corrected", Hardware, Ok, &[], "The GPU's PCIe link had an error that was corrected", "If it comes often, have the card reseated."),
    rule("pcie.uncorrected", Hardware, Inconclusive, &[], "The GPU's PCIe link, or a bridge above it, had an error that was not corrected", "Reboot. If it comes again, have the card, its slot and its riser looked at."),

    rule("xid.8,11,13,25,31,32,43,69,80,174", Hardware, Ok, &[Passive, OnlyLogged], "An application's fault", JOB),
    rule("xid.39,40,41,70,71,72,75,76,77,85", Hardware, Ok, &[Passive, OnlyLogged], "An application's fault in a copy engine", JOB),
    rule("xid.126,127,128,129,130,131,132,133,134,135", Hardware, Ok, &[Passive, OnlyLogged], "An application's fault in a copy engine", JOB),
    rule("xid.60,68,83,84,86,88,89,96,97,98,139", Hardware, Ok, &[Passive, OnlyLogged], "An application's fault in a video engine", JOB),
    rule("xid.82,99,100,101,102,103,104,105", Hardware, Ok, &[Passive, OnlyLogged], "An application's fault in a JPEG engine", JOB),
    rule("xid.14,37,38,44,66,67,93,106,107", Hardware, Ok, &[Passive, OnlyLogged], "An event that NVIDIA says to ignore", NOTHING),
    rule("xid.108,121,137,141,152,153,160", Hardware, Ok, &[Passive, OnlyLogged], "An event that NVIDIA says to ignore", NOTHING),
    rule("xid.162,163,164,165", Hardware, Ok, &[Passive, OnlyLogged], "The circuit that smooths the power draw changed its state", NOTHING),
    rule("xid.45", Hardware, Ok, &[Passive, OnlyLogged], "Clean-up after another error, or after a job was killed", "If it comes alone and often, restart Fabric Manager."),
    rule("xid.caused", Hardware, Inconclusive, &[Passive, OnlyLogged], "Work was stopped because of an earlier Xid", "Find that Xid in the log, and read nvidia-smi's recovery action."),
    rule("xid.63,92,94", Hardware, Ok, &[Passive, OnlyLogged], "A memory error that was corrected or contained", "nvidia-smi's flags say whether a reset is due."),
    rule("xid.48,64,95,140,168,171,172,175", Hardware, Reset, &[Passive, OnlyLogged], "A memory error that was not contained or repaired", RESET),
    rule("xid.46,62,109,110,119,120,143,158,167,169", Hardware, Reset, &[Passive, OnlyLogged], "The GPU or its firmware stopped answering", RESET),
    rule("xid.156", Hardware, Reset, &[Passive, OnlyLogged], "A unit of the GPU is to be retired at the next reset", RESET),
    rule("xid.157,161", Hardware, Inconclusive, &[Passive, OnlyLogged], "A faulty unit of the GPU could not be retired", VENDOR),
    rule("xid.79", Hardware, Lost, &[Passive, OnlyLogged], "The GPU fell off the bus", POWER_CYCLE),
    rule("xid.151", Hardware, Reboot, &[Passive, OnlyLogged], "Key rotation failed", REBOOT),
    rule("xid.54", Hardware, Config, &[Passive, OnlyLogged], "Auxiliary power is missing", "Have the power cables looked at."),
    rule("xid.78", Hardware, Config, &[Passive, OnlyLogged], "A virtual GPU could not start", "Use a guest driver that suits the host's."),
    rule("xid.74,144,145,146,147,148,149,150", Hardware, Reset, &[Passive, OnlyLogged, MayBeShared], "An NVLink error that the driver calls fatal", RESET),
    rule("xid.136,155,173", Hardware, Reset, &[Passive, OnlyLogged], "A link to another chip failed", RESET),
    rule("xid.nonfatal", Hardware, Ok, &[Passive, OnlyLogged], "An NVLink error that the driver calls non-fatal", NOTHING),
    rule("xid.nvlink", Hardware, Inconclusive, &[Passive, OnlyLogged], "An NVLink error whose line does not say whether it is fatal", "nvidia-smi's recovery action says what is due."),
    rule("xid.fatal", Hardware, Reset, &[Passive, OnlyLogged], "An error that the driver calls fatal", RESET),
    rule("xid.154", Hardware, Inconclusive, &[Passive, OnlyLogged], "The driver asks for a recovery that is not known here", "Do what the line says."),
    rule("xid.47,65,73,142", Hardware, Inconclusive, &[Passive, OnlyLogged], "A video encoder failed", VENDOR),
    rule("xid.58,59,61,90,122,123,124,125", Hardware, Inconclusive, &[Passive, OnlyLogged], "An error in the GPU's memory, firmware or flash", VENDOR),
    rule("xid.159,166,170,176", Hardware, Inconclusive, &[Passive, OnlyLogged], "An error on a link, for which NVIDIA names no remedy", VENDOR),
    rule("xid.*", Hardware, Inconclusive, &[Passive, OnlyLogged], "An Xid that NVIDIA's catalogue calls unused, or does not have", "Look it up in the latest catalogue, and give it a rule."),

    rule("sxid.12020,22003,22011", Hardware, Reboot, &[Passive, OnlyLogged], "An NVSwitch error that stops the whole fabric", POWER_CYCLE),
    rule("sxid.23001,23002,23003,23004,23005,23006", Hardware, Reboot, &[Passive, OnlyLogged], "An NVSwitch's crossbar failed, which stops the whole fabric", POWER_CYCLE),
    rule("sxid.23007,23008,23009,23010,23011,23012", Hardware, Reboot, &[Passive, OnlyLogged], "An NVSwitch's crossbar failed, which stops the whole fabric", POWER_CYCLE),
    rule("sxid.23013,23014,23015,23016,23017", Hardware, Reboot, &[Passive, OnlyLogged], "An NVSwitch's crossbar failed, which stops the whole fabric", POWER_CYCLE),
    rule("sxid.10003,10006,10007,10008,10009", Hardware, Reboot, &[Passive, OnlyLogged], "An NVSwitch shut down, or did not start", POWER_CYCLE),
    rule("sxid.11004,12028", Hardware, Reset, &[Passive, OnlyLogged], "An NVSwitch error that stalls traffic", RESET_FABRIC),
    rule("sxid.20034", Hardware, Reset, &[Passive, OnlyLogged, MayBeShared], "A link of an NVSwitch went down", RESET_FABRIC),
    rule("sxid.26001,26002,26006,26007,26008", Hardware, Reset, &[Passive, OnlyLogged], "An NVSwitch's firmware stopped", RESET_FABRIC),
    rule("sxid.fatal", Hardware, Reset, &[Passive, OnlyLogged], "An NVSwitch error that the driver calls fatal", RESET_FABRIC),
    rule("sxid.19084,20012,22012", Hardware, Inconclusive, &[Passive, OnlyLogged], "An NVSwitch lost a link, by a bad connection or an abrupt shutdown", FABRIC),
    rule("sxid.10004", Hardware, Inconclusive, &[Passive, OnlyLogged], "An NVSwitch is too hot, and has slowed its links", HOST),
    rule("sxid.11012,11021,11022,11023,12021,12023", Hardware, Ok, &[Passive, OnlyLogged], "An NVSwitch corrected a single-bit error", NOTHING),
    rule("sxid.15008,15011,24001,24002,24003", Hardware, Ok, &[Passive, OnlyLogged], "An NVSwitch corrected a single-bit error", NOTHING),
    rule("sxid.19049,19055,19057,19059,19062,19065,19068,19071", Hardware, Ok, &[Passive, OnlyLogged], "An NVSwitch corrected a single-bit error", NOTHING),
    rule("sxid.20001,20009,22013,nonfatal", Hardware, Ok, &[Passive, OnlyLogged], "A harmless NVSwitch error", NOTHING),
    rule("sxid.*", Hardware, Inconclusive, &[Passive, OnlyLogged], "An NVSwitch error whose line does not say whether it is fatal", FABRIC),

    rule("amdgpu.application", Hardware, Ok, &[OnlyLogged], "An application's fault", JOB),
    rule("amdgpu.corrected", Hardware, Ok, &[OnlyLogged], "A hardware error that was corrected", NOTHING),
    rule("amdgpu.machine_check", Hardware, Inconclusive, &[OnlyLogged], "The GPU logged a machine check that it did not correct", "`amd-smi metric --ecc` says whether a reset is due."),
    rule("amdgpu.hang", Hardware, Inconclusive, &[OnlyLogged], "Work on the GPU hung, by the job's fault or the card's", VENDOR),
    rule("amdgpu.resetting", Hardware, Inconclusive, &[OnlyLogged], "The driver began to reset the GPU, and has not finished", "Wait a minute. If it stays so, reboot."),
    rule("amdgpu.reset_failed", Hardware, Reboot, &[OnlyLogged], "The driver could not reset the GPU", REBOOT),
    rule("amdgpu.bad_pages", Hardware, Reset, &[OnlyLogged], "The GPU has retired as many memory pages as AMD allows", "Confirm it with `amd-smi bad-pages`, and have the card replaced."),
    rule("amdgpu.overheated", Hardware, Config, &[OnlyLogged], "The GPU passed its critical temperature", HOST),
];
