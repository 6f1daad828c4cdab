//! What each observation means. Users may change any verdict here.

use crate::Phase::{self, Diagnostics, Hardware, Host, Identity, Network};
use crate::Verdict::{self, Condemn, Config, Inconclusive, Lost, Ok, Reboot, Reset};

pub struct Rule {
    /// `xid.13,31` stands for `xid.13` and `xid.31`, and `xid.*` for any that is not listed.
    pub ids: &'static str,
    pub phase: Phase,
    pub verdict: Verdict,
    pub meaning: &'static str,
    pub action: &'static str,
}

const fn rule(
    ids: &'static str,
    phase: Phase,
    verdict: Verdict,
    meaning: &'static str,
    action: &'static str,
) -> Rule {
    Rule { ids, phase, verdict, meaning, action }
}

const NOTHING: &str = "Nothing needs doing.";
const REPLACE: &str = "Have the card replaced. `wattchdog ledger claim` writes the evidence.";
const RESET: &str = "Stop its work, run `nvidia-smi --gpu-reset` on it, and check again.";
const REBOOT: &str = "Reboot the machine, and check again.";
const POWER_CYCLE: &str = "Restart the physical host, or stop and start the instance, and check again.";
const AGAIN: &str = "Save the whole output again, unedited.";
const DRIVER: &str = "Install or reload the driver and its library, at one version.";
const PROFILE: &str = "Check the instance type and its profile.";
const HOST: &str = "Have the host's power and cooling looked at.";
const FABRIC: &str = "Check Fabric Manager and the switches; no one card is at fault.";
const PORTS: &str = "Check the cables, the switch and the subnet manager.";

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule("ledger.condemned", Identity, Condemn, "The ledger has condemned this card", "Refuse the machine. `wattchdog ledger show` has its history."),
    rule("ledger.board", Identity, Inconclusive, "A GPU on this board is condemned, and there is no UUID to say which", "Add the output of `nvidia-smi -L`."),
    rule("ledger.parole", Identity, Inconclusive, "The card is on parole, and has not passed the full tests", "Check it while it is idle, with DCGM or a diagnostics command."),
    rule("ledger.unreadable", Identity, Inconclusive, "The ledger cannot be read, so a condemned card would pass unseen", "Mend the store, and check again."),
    rule("ledger.strikes", Hardware, Condemn, "The card keeps failing, boot after boot, while its neighbours do not", REPLACE),
    rule("gpu.none", Identity, Inconclusive, "This machine has no NVIDIA or AMD GPU that can be seen", "Run this on a GPU machine, or give saved output with --from."),
    rule("gpu.unnamed", Identity, Ok, "The card is virtual or has no usable id, so the ledger cannot know it", NOTHING),
    rule("driver.missing", Identity, Config, "The driver is not loaded, or its tools are not installed", DRIVER),
    rule("driver.mismatch", Identity, Config, "The driver and its library differ in version", DRIVER),
    rule("driver.permission", Identity, Config, "This user or container may not use the GPUs", "Give it access to the device files."),
    rule("driver.error", Identity, Inconclusive, "The driver's tool failed, and does not say why", "In a container, check that it still has its devices. Then read the kernel log."),
    rule("driver.hung", Identity, Inconclusive, "The driver did not answer in time", "Read the kernel log. If it stays so, reboot."),
    rule("report.empty", Identity, Inconclusive, "There is no output", AGAIN),
    rule("report.unknown", Identity, Inconclusive, "This is no output of a tool that is known here", "Give `nvidia-smi -q -x`, the kernel log, `dcgmi diag -j`, `ibstat` or an nccl-tests log."),
    rule("report.cut", Identity, Inconclusive, "The output is cut off", AGAIN),
    rule("report.mangled", Identity, Inconclusive, "Part of the output cannot be read", AGAIN),
    rule("report.doubtful", Identity, Inconclusive, "The output shows a fault, and it is not sure of which card", "Save the whole output of one machine again, unedited."),
    rule("report.silent", Hardware, Inconclusive, "The output names cards, and says nothing of their health", "Add the output of `nvidia-smi -q -x`, or of `amd-smi metric --ecc --json`."),
    rule("phase.not_run", Identity, Inconclusive, "A required phase did not run", "Install its tool or free the GPUs, and check again."),

    rule("host.cpus", Host, Config, "The machine has fewer CPUs than it should", PROFILE),
    rule("host.memory", Host, Config, "The machine has less memory than it should", PROFILE),
    rule("host.memory_errors", Host, Config, "The host's own memory has uncorrected errors", "Have the host's memory replaced. No GPU is at fault."),
    rule("host.disk", Host, Config, "The disk has too little free space", "Free some, or give the machine a larger disk."),

    rule("gpu.lost", Hardware, Lost, "A GPU cannot be reached", POWER_CYCLE),
    rule("gpu.count", Hardware, Lost, "There are fewer GPUs than there should be", POWER_CYCLE),
    rule("gpu.unlisted", Hardware, Inconclusive, "The output lists fewer GPUs than it counts", "Save it for all the GPUs."),
    rule("gpu.field_error", Hardware, Inconclusive, "The driver could not read a health field", "Check again; if it stays so, reset the card."),
    rule("gpu.needs_a_person", Hardware, Config, "The driver reports a power cable, interrupt or infoROM fault", "Have someone look at the card."),
    rule("recovery.reset", Hardware, Reset, "The driver asks for a reset", RESET),
    rule("recovery.reboot", Hardware, Reboot, "The driver asks for a reboot", REBOOT),
    rule("recovery.drain", Hardware, Inconclusive, "The driver asks for peer traffic to stop before it can tell", "Stop the jobs that use the card, and check again."),
    rule("remap.failure", Hardware, Condemn, "Row remapping has failed", REPLACE),
    rule("remap.pending", Hardware, Reset, "A memory repair is waiting for a reset", RESET),
    rule("remap.hidden", Hardware, Ok, "MIG hides the row-remapping flags", "Check the card before it is partitioned."),
    rule("sram.threshold", Hardware, Condemn, "SRAM errors have passed NVIDIA's threshold", REPLACE),
    rule("pages.full", Hardware, Condemn, "63 or more memory pages have been retired", REPLACE),
    rule("memory.unrepairable", Hardware, Inconclusive, "The driver reports memory that it cannot repair", "Run the vendor's field diagnostic."),
    rule("ecc.volatile", Hardware, Reset, "There have been uncorrectable memory errors since the last reset", RESET),
    rule("ecc.off", Hardware, Ok, "ECC is off, so memory errors go unseen", "`nvidia-smi -e 1` and a reboot turn it on."),
    rule("amd.uncorrectable", Hardware, Reset, "There have been uncorrectable or deferred errors", "Run `amd-smi reset --gpureset` on it, and check again."),
    rule("throttle.hardware", Hardware, Config, "The hardware is cutting the clocks, for heat or for power", HOST),
    rule("pcie.width", Hardware, Config, "The PCIe link is narrower than the profile's", "Have the card reseated."),
    rule("nvlink.down", Hardware, Config, "NVLinks are down", "Reset the GPUs and restart Fabric Manager. Either end may be at fault."),
    rule("fabric.waiting", Hardware, Inconclusive, "The GPU has not joined the fabric yet", "Wait a minute. If it stays so, check that Fabric Manager runs."),
    rule("fabric.unhealthy", Hardware, Config, "The NVLink fabric is unhealthy", FABRIC),
    rule("nvml.partial", Hardware, Ok, "Without nvidia-smi, the SRAM threshold and the fabric's state are not read", "Install nvidia-smi."),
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

    rule("dcgm.7,80,118", Diagnostics, Condemn, "DCGM finds NVIDIA's criteria for replacement met", REPLACE),
    rule("dcgm.52,58,79", Diagnostics, Condemn, "The card returned wrong data under test", REPLACE),
    rule("dcgm.6,85,125,128", Diagnostics, Reset, "DCGM finds a reset due", RESET),
    rule("dcgm.126", Diagnostics, Reboot, "DCGM finds a reboot due", REBOOT),
    rule("dcgm.120", Diagnostics, Lost, "DCGM finds the GPU off the bus", POWER_CYCLE),
    rule("dcgm.18,22,23,29", Diagnostics, Config, "DCGM finds a setting or a library wrong", "Change what it names."),
    rule("dcgm.all_alike", Diagnostics, Inconclusive, "Every card failed the same test, which points at the test or the host", "Check the driver and DCGM, and test again."),
    rule("dcgm.not_run", Diagnostics, Inconclusive, "The diagnostic did not run", "Start nv-hostengine, or mend what the error names."),
    rule("dcgm.skipped", Diagnostics, Inconclusive, "No test of the hardware ran on this card", "See DCGM's log for why; GeForce cards and MIG are not supported."),
    rule("dcgm.some_skipped,warning", Diagnostics, Ok, "A test was skipped, or passed with a warning", NOTHING),
    rule("dcgm.*", Diagnostics, Inconclusive, "A test failed, for a reason that need not be the card's", "Read the message. `dcgmi diag -j` gives an error id, which can have a rule."),
    rule("command.failed", Diagnostics, Inconclusive, "The command failed, and its output does not say why", "Run it by hand."),

    rule("port.count", Network, Config, "Too few network ports are up at their full rate", PORTS),
    rule("port.down", Network, Inconclusive, "A port is down, and no profile says how many should be up", "Give `ports` in the profile."),
    rule("port.error", Network, Inconclusive, "A network device could not be read", "Check its driver."),
    rule("nccl.slow", Network, Config, "The bus bandwidth is below the floor for this hardware", "Check NCCL's settings, the topology and the links; no one card is named."),
    rule("nccl.wrong", Network, Config, "A collective gave wrong values, and names no card", "Run `dcgmi diag -r 3` to find it."),
    rule("nccl.setup", Network, Config, "The test could not start on this driver", "Use a build of nccl-tests that suits the driver."),
    rule("nccl.failed", Network, Inconclusive, "The test failed, and names no card", "Run it again with NCCL_DEBUG=WARN."),
    rule("nccl.small", Network, Inconclusive, "The messages are too small to show the bandwidth", "Run it up to 8 GiB, with -e 8G."),
    rule("nccl.no_floor", Network, Inconclusive, "There is no floor for this hardware and collective", "Give `bus_bandwidth` in the profile."),
];

impl Rule {
    fn has(&self, id: &str) -> bool {
        let (own, wanted) =
            (self.ids.split_once('.').unwrap_or_default(), id.split_once('.').unwrap_or_default());
        own.0 == wanted.0 && own.1.split(',').any(|name| name == wanted.1)
    }
}

pub fn find(id: &str) -> Option<&'static Rule> {
    let any = id
        .split_once('.')
        .filter(|(_, name)| name.parse::<u32>().is_ok())
        .map(|(family, _)| format!("{family}.*"));
    RULES
        .iter()
        .find(|rule| rule.has(id))
        .or_else(|| RULES.iter().find(|rule| Some(rule.ids) == any.as_deref()))
}

/// Missing evidence cannot be made into a pass or a fault, nor a condemned card into a good one.
pub fn may_override(id: &str) -> Result<(), &'static str> {
    match find(id) {
        None => Err("there is no such rule; `wattchdog check --rules` lists them"),
        Some(_) if ["ledger.", "report.", "phase."].iter().any(|family| id.starts_with(family)) => {
            Err("this rule cannot be changed")
        }
        Some(_) => Result::Ok(()),
    }
}
