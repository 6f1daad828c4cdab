//! What each observation means. Users may change any verdict here.

mod kernel;
mod load_tests;

use crate::Phase::{self, Hardware, Host, Identity, Network};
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
    Rule {
        ids,
        phase,
        verdict,
        meaning,
        action,
    }
}

const NOTHING: &str = "Nothing needs doing.";
const REPLACE: &str = "Have the card replaced. `wattchdog ledger claim` writes the evidence.";
const RESET: &str = "Stop its work, run `nvidia-smi --gpu-reset` on it, and check again.";
const REBOOT: &str = "Reboot the machine, and check again.";
const POWER_CYCLE: &str =
    "Restart the physical host, or stop and start the instance, and check again.";
const AGAIN: &str = "Save the whole output again, unedited.";
const DRIVER: &str = "Install or reload the driver and its library, at one version.";
const PROFILE: &str = "Check the instance type and its profile.";
const HOST: &str = "Have the host's power and cooling looked at.";
const FABRIC: &str = "Check Fabric Manager and the switches; no one card is at fault.";
const PORTS: &str = "Check the cables, the switch and the subnet manager.";

#[rustfmt::skip]
const RULES: &[Rule] = &[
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
    rule("gpu.missing", Hardware, Lost, "A GPU is on the PCI bus, and the driver does not list it", POWER_CYCLE),
    rule("gpu.unseen", Hardware, Inconclusive, "The driver's tool lists at most half of the GPUs on the PCI bus", "If it ran in a container, run it on the host. `lspci -k` shows cards that a virtual machine has."),
    rule("gpu.withheld", Hardware, Ok, "Some GPUs belong to a virtual machine, or were not given to this container or job", "To check them too, run this where they are used."),
    rule("gpu.unresponsive", Hardware, Reset, "The driver cannot read the GPU's state", RESET),
    rule("gpu.unlisted", Hardware, Inconclusive, "The output lists fewer GPUs than it counts", "Save it for all the GPUs."),
    rule("gpu.field_error", Hardware, Inconclusive, "The driver could not read a health field", "Check again; if it stays so, reset the card."),
    rule("gpu.needs_a_person", Hardware, Config, "The driver reports a power cable, interrupt or infoROM fault", "Have someone look at the card."),
    rule("recovery.reset", Hardware, Reset, "The driver asks for a reset", RESET),
    rule("recovery.reboot", Hardware, Reboot, "The driver asks for a reboot", REBOOT),
    rule("recovery.imex", Hardware, Config, "The driver asks for the IMEX domain to be recovered", "Stop the jobs that share memory across nodes, restart nvidia-imex on the domain's nodes, and check again."),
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
    rule("throttle.unconfirmed", Hardware, Inconclusive, "One reading shows the hardware cutting the clocks, and nothing says for how long", "Add a second reading, taken a few seconds later."),
    rule("throttle.passing", Hardware, Ok, "The hardware cut the clocks for a moment", NOTHING),
    rule("throttle.thermal", Hardware, Config, "The card is slowed by heat, while others of its model are not", "Have the card's heat sink and airflow looked at."),
    rule("throttle.warm", Hardware, Ok, "The driver is lowering the clocks for heat, and no other card shows that to be a fault", "Better cooling would make it faster."),
    rule("power.limit", Hardware, Config, "The power limit is lower than that of the other cards of its model", "Set it with `nvidia-smi --power-limit`. If it stays low, have the card's power looked at."),
    rule("pcie.width", Hardware, Config, "The PCIe link is narrower than it should be", "Have the card reseated. If its slot is narrow by design, give `pcie_width` in the profile."),
    rule("nvlink.down", Hardware, Config, "NVLinks are down", "Reset the GPUs and restart Fabric Manager. Either end may be at fault."),
    rule("fabric.waiting", Hardware, Inconclusive, "The GPU has not joined the fabric yet", "Wait a minute. If it stays so, check that Fabric Manager runs."),
    rule("fabric.unhealthy", Hardware, Config, "The NVLink fabric is unhealthy", FABRIC),
    rule("nvml.partial", Hardware, Ok, "Without nvidia-smi, the SRAM threshold and the fabric's state are not read", "Install nvidia-smi."),
    rule("table.partial", Hardware, Ok, "nvidia-smi's table has no UUIDs and no memory-repair flags", "Add the output of `nvidia-smi -q -x`."),

    rule("port.count", Network, Config, "Too few network ports are up at their full rate", PORTS),
    rule("port.down", Network, Inconclusive, "A network port is down, and does not look like a spare", "Check its cable and its switch. If it is a spare, give `ports` in the profile: how many of its kind are in use."),
    rule("port.slow", Network, Inconclusive, "A network port is slower than most of its kind", "Check its cable and its switch. If it is slower by design, give its rate as `port_gbps` in the profile."),
    rule("port.error", Network, Inconclusive, "A network device could not be read", "Check its driver."),
];

/// The rules that mean that something was not read, each with a short name for what that is.
pub(crate) const UNREAD: &[(&str, &str)] = &[
    ("kernel.unread", "the kernel log"),
    ("kernel.overwritten", "the start of the kernel log"),
    ("nvml.partial", "the SRAM threshold and the fabric's state"),
    ("table.partial", "the UUIDs and the memory-repair flags"),
    ("gpu.withheld", "the GPUs that cannot be used from here"),
    ("kernel.other_gpu", "an AMD GPU"),
    ("remap.hidden", "the row-remapping flags"),
    ("dcgm.some_skipped", "the tests that DCGM skipped"),
    ("dcgm.skipped", "DCGM's tests of the hardware"),
    ("port.error", "a network device"),
    ("ledger.unreadable", "the ledger"),
];

impl Rule {
    fn has(&self, id: &str) -> bool {
        let (listed, wanted) = (
            self.ids.split_once('.').unwrap_or_default(),
            id.split_once('.').unwrap_or_default(),
        );
        listed.0 == wanted.0 && listed.1.split(',').any(|name| name == wanted.1)
    }
}

pub fn all() -> impl Iterator<Item = &'static Rule> {
    RULES.iter().chain(kernel::RULES).chain(load_tests::RULES)
}

pub fn find(id: &str) -> Option<&'static Rule> {
    let any = id
        .split_once('.')
        .filter(|(_, name)| name.parse::<u32>().is_ok())
        .map(|(family, _)| format!("{family}.*"));
    all()
        .find(|rule| rule.has(id))
        .or_else(|| all().find(|rule| Some(rule.ids) == any.as_deref()))
}

/// Missing evidence cannot be made into a pass or a fault, nor a condemned card into a good one.
pub fn may_override(id: &str) -> Result<(), &'static str> {
    match find(id) {
        None => Err("there is no such rule; `wattchdog check --rules` lists them"),
        Some(_)
            if ["ledger.", "report.", "phase."]
                .iter()
                .any(|family| id.starts_with(family)) =>
        {
            Err("this rule cannot be changed")
        }
        Some(_) => Result::Ok(()),
    }
}
