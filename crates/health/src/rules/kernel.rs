//! The rules for the kernel log.

use super::{FABRIC, NOTHING, POWER_CYCLE, REBOOT, RESET, Rule, rule};
use crate::Phase::Hardware;
use crate::Verdict::{Config, Inconclusive, Lost, Ok, Reboot, Reset};

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule("kernel.unread", Hardware, Ok, "The kernel log was not read, so no Xid was seen", "Run this as root."),
    rule("kernel.earlier_boot", Hardware, Ok, "Errors from before the last boot were left out", "To judge them, cut the log at that boot."),
    rule("xid.8,11,13,25,31,32,43,69", Hardware, Ok, "An application's fault", "Look at the job; the card is not at fault."),
    rule("xid.45", Hardware, Ok, "Clean-up after another error, or after a job was killed", "If it comes alone and often, restart Fabric Manager."),
    rule("xid.63,92,94", Hardware, Ok, "A memory error that was corrected or contained", "nvidia-smi's flags say whether a reset is due."),
    rule("xid.48,64,95,140", Hardware, Reset, "A memory error that was not contained or repaired", RESET),
    rule("xid.46,62,109,110,119,120,136,143,155,156,158", Hardware, Reset, "The GPU or its firmware stopped answering", RESET),
    rule("xid.79", Hardware, Lost, "The GPU fell off the bus", POWER_CYCLE),
    rule("xid.151", Hardware, Reboot, "Key rotation failed", REBOOT),
    rule("xid.54", Hardware, Config, "Auxiliary power is missing", "Have the power cables looked at."),
    rule("xid.74,144,145,146,147,148,149,150", Hardware, Inconclusive, "An NVLink error", "nvidia-smi's recovery action says what is due."),
    rule("xid.nonfatal", Hardware, Ok, "An NVLink error that the driver calls non-fatal", NOTHING),
    rule("xid.*", Hardware, Inconclusive, "An Xid that has no rule", "Look it up in NVIDIA's Xid catalogue, and give it a rule."),
    rule("sxid.12020,22003,22011", Hardware, Reboot, "An NVSwitch error that stops the whole fabric", POWER_CYCLE),
    rule("sxid.12028", Hardware, Reset, "An NVSwitch error that stalls traffic", "Reset all the GPUs and switches together."),
    rule("sxid.22013,nonfatal", Hardware, Ok, "A harmless NVSwitch error", NOTHING),
    rule("sxid.*", Hardware, Inconclusive, "An NVSwitch error that has no rule", FABRIC),
];
