//! What each observation means. Users may change any verdict here.

mod id;
mod kernel;
mod load_tests;
mod signs;

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::Phase::{self, Hardware, Host, Identity, Network};
use crate::Verdict::{self, Condemn, Config, Inconclusive, Lost, Ok, Reboot, Reset};

use Property::{Driver, Fixed, FromLedger, Gap, MayBeSetWrong, OnlyLogged, Passive, RebootRequest};
pub use id::RuleId;

/// What a rule's finding means for a decision, apart from its verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Property {
    /// Users cannot change its verdict. Missing evidence must not become a pass or a fault, nor a
    /// condemned card a good one.
    Fixed,
    /// It comes from the ledger, and not from a reading of the card.
    FromLedger,
    /// Part of the output is missing or in doubt, so its list of cards may not be whole.
    Gap,
    /// The driver is missing or does not answer, as it does for a while during an upgrade.
    Driver,
    /// It can happen to a node at work, with no test of ours. It then does not count toward the breaker.
    Passive,
    /// The kernel's log may be its only sign, so no later reading of the cards clears it.
    OnlyLogged,
    /// A load test ran and failed, even if the verdict is inconclusive.
    FailedRun,
    /// A wrong setting of the user's gives it on every node.
    MayBeSetWrong,
    /// After one card has failed, the driver asks this of every card of the machine.
    RebootRequest,
    /// It comes from watching the machine over time. No one reading shows it, or shows that it has gone.
    Sign,
    /// It is no fault, and calls for a load test when the node is next idle.
    Suspicion,
    /// A switch that fails gives it to many nodes at once.
    MayBeShared,
    /// The test, or the card's slot, may be at fault. So the card is not condemned when its node is replaced for this.
    SparesCard,
    /// DCGM has not tested a card. A pass of our own load test makes up for that.
    BurnMayStandIn,
    /// Something in the way that the node is set up kept a test from running. A new node would fare no better.
    Untestable,
}

pub struct Rule {
    /// `xid.13,31` stands for `xid.13` and `xid.31`, and `xid.*` for any that is not listed.
    pub ids: &'static str,
    pub phase: Phase,
    pub verdict: Verdict,
    properties: &'static [Property],
    pub meaning: &'static str,
    pub action: &'static str,
}

const fn rule(
    ids: &'static str,
    phase: Phase,
    verdict: Verdict,
    properties: &'static [Property],
    meaning: &'static str,
    action: &'static str,
) -> Rule {
    Rule {
        ids,
        phase,
        verdict,
        properties,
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
    rule("ledger.condemned", Identity, Condemn, &[Fixed, FromLedger], "The ledger has condemned this card", "Refuse the machine. `wattchdog ledger show` has its history."),
    rule("ledger.board", Identity, Inconclusive, &[Fixed, FromLedger], "A GPU on this board is condemned, and there is no UUID to say which", "Add the output of `nvidia-smi -L`."),
    rule("ledger.parole", Identity, Inconclusive, &[Fixed, FromLedger], "The card is on parole, and has not passed the full tests", "Check it while it is idle, with DCGM or a diagnostics command."),
    rule("ledger.unreadable", Identity, Inconclusive, &[Fixed, FromLedger], "The ledger cannot be read, so a condemned card would pass unseen", "Mend the store, and check again."),
    rule("ledger.strikes", Hardware, Condemn, &[Fixed, FromLedger], "The card keeps failing, boot after boot, while its neighbours do not", REPLACE),
    rule("ledger.unrepaired", Hardware, Condemn, &[Fixed, FromLedger], "A reboot has not mended the card", REPLACE),
    rule("gpu.none", Identity, Inconclusive, &[Passive], "This machine has no NVIDIA or AMD GPU that can be seen", "Run this on a GPU machine, or give saved output with --from."),
    rule("gpu.unnamed", Identity, Ok, &[Passive], "The card is virtual or has no usable id, so the ledger cannot know it", NOTHING),
    rule("driver.missing", Identity, Config, &[Driver], "The driver is not loaded, or its tools are not installed", DRIVER),
    rule("driver.mismatch", Identity, Config, &[Driver], "The driver and its library differ in version", DRIVER),
    rule("driver.permission", Identity, Config, &[Driver], "This user or container may not use the GPUs", "Give it access to the device files."),
    rule("driver.error", Identity, Inconclusive, &[Driver], "The driver's tool failed, and does not say why", "In a container, check that it still has its devices. Then read the kernel log."),
    rule("driver.hung", Identity, Inconclusive, &[Driver], "The driver did not answer in time", "Read the kernel log. If it stays so, reboot."),
    rule("report.empty", Identity, Inconclusive, &[Fixed, Gap], "There is no output", AGAIN),
    rule("report.unknown", Identity, Inconclusive, &[Fixed, Gap], "This is no output of a tool that is known here", "Give `nvidia-smi -q -x`, the kernel log, `dcgmi diag -j`, `ibstat` or an nccl-tests log."),
    rule("report.cut", Identity, Inconclusive, &[Fixed, Gap], "The output is cut off", AGAIN),
    rule("report.mangled", Identity, Inconclusive, &[Fixed, Gap], "Part of the output cannot be read", AGAIN),
    rule("report.doubtful", Identity, Inconclusive, &[Fixed, Gap], "The output shows a fault, and it is not sure of which card", "Save the whole output of one machine again, unedited."),
    rule("report.silent", Hardware, Inconclusive, &[Fixed, Gap], "The output names cards, and says nothing of their health", "Add the output of `nvidia-smi -q -x`, or of `amd-smi metric --ecc --json`."),
    rule("phase.not_run", Identity, Inconclusive, &[Fixed], "A required phase did not run", "Install its tool or free the GPUs, and check again."),

    rule("host.cpus", Host, Config, &[], "The machine has fewer CPUs than it should", PROFILE),
    rule("host.memory", Host, Config, &[], "The machine has less memory than it should", PROFILE),
    rule("host.memory_errors", Host, Config, &[], "The host's own memory has uncorrected errors", "Have the host's memory replaced. No GPU is at fault."),
    rule("host.disk", Host, Config, &[], "The disk has too little free space", "Free some, or give the machine a larger disk."),

    rule("gpu.lost", Hardware, Lost, &[Passive], "A GPU cannot be reached", POWER_CYCLE),
    rule("gpu.count", Hardware, Lost, &[Passive, MayBeSetWrong], "There are fewer GPUs than there should be", POWER_CYCLE),
    rule("gpu.missing", Hardware, Lost, &[Passive], "A GPU is on the PCI bus, and the driver does not list it", POWER_CYCLE),
    rule("gpu.unseen", Hardware, Inconclusive, &[Passive], "The driver's tool lists at most half of the GPUs on the PCI bus", "If it ran in a container, run it on the host. `lspci -k` shows cards that a virtual machine has."),
    rule("gpu.withheld", Hardware, Ok, &[Passive], "Some GPUs belong to a virtual machine, or were not given to this container or job", "To check them too, run this where they are used."),
    rule("gpu.unresponsive", Hardware, Reset, &[Passive], "The driver cannot read the GPU's state", RESET),
    rule("gpu.unlisted", Hardware, Inconclusive, &[Gap, Passive], "The output lists fewer GPUs than it counts", "Save it for all the GPUs."),
    rule("gpu.field_error", Hardware, Inconclusive, &[Passive], "The driver could not read a health field", "Check again; if it stays so, reset the card."),
    rule("gpu.needs_a_person", Hardware, Config, &[Passive], "The driver reports a power cable, interrupt or infoROM fault", "Have someone look at the card."),
    rule("recovery.reset", Hardware, Reset, &[], "The driver asks for a reset", RESET),
    rule("recovery.reboot", Hardware, Reboot, &[OnlyLogged, RebootRequest], "The driver asks for a reboot", REBOOT),
    rule("recovery.imex", Hardware, Config, &[], "The driver asks for the IMEX domain to be recovered", "Stop the jobs that share memory across nodes, restart nvidia-imex on the domain's nodes, and check again."),
    rule("recovery.drain", Hardware, Inconclusive, &[], "The driver asks for peer traffic to stop before it can tell", "Stop the jobs that use the card, and check again."),
    rule("remap.failure", Hardware, Condemn, &[], "Row remapping has failed", REPLACE),
    rule("remap.pending", Hardware, Reset, &[], "A memory repair is waiting for a reset", RESET),
    rule("remap.hidden", Hardware, Ok, &[], "MIG hides the row-remapping flags", "Check the card before it is partitioned."),
    rule("sram.threshold", Hardware, Condemn, &[], "SRAM errors have passed NVIDIA's threshold", REPLACE),
    rule("pages.full", Hardware, Condemn, &[], "63 or more memory pages have been retired", REPLACE),
    rule("memory.unrepairable", Hardware, Inconclusive, &[], "The driver reports memory that it cannot repair", "Run the vendor's field diagnostic."),
    rule("ecc.volatile", Hardware, Reset, &[], "There have been uncorrectable memory errors since the last reset", RESET),
    rule("ecc.off", Hardware, Ok, &[], "ECC is off, so memory errors go unseen", "`nvidia-smi -e 1` and a reboot turn it on."),
    rule("amd.uncorrectable", Hardware, Reset, &[], "There have been uncorrectable or deferred errors", "Run `amd-smi reset --gpureset` on it, and check again."),
    rule("throttle.hardware", Hardware, Config, &[], "The hardware is cutting the clocks, for heat or for power", HOST),
    rule("throttle.unconfirmed", Hardware, Inconclusive, &[], "One reading shows the hardware cutting the clocks, and nothing says for how long", "Add a second reading, taken a few seconds later."),
    rule("throttle.passing", Hardware, Ok, &[], "The hardware cut the clocks for a moment", NOTHING),
    rule("throttle.thermal", Hardware, Config, &[], "The card is slowed by heat, while others of its model are not", "Have the card's heat sink and airflow looked at."),
    rule("throttle.warm", Hardware, Ok, &[], "The driver is lowering the clocks for heat, and no other card shows that to be a fault", "Better cooling would make it faster."),
    rule("power.limit", Hardware, Config, &[], "The power limit is lower than that of the other cards of its model", "Set it with `nvidia-smi --power-limit`. If it stays low, have the card's power looked at."),
    rule("pcie.width", Hardware, Config, &[], "The PCIe link is narrower than it should be", "Have the card reseated. If its slot is narrow by design, give `pcie_width` in the profile."),
    rule("nvlink.down", Hardware, Config, &[], "NVLinks are down", "Reset the GPUs and restart Fabric Manager. Either end may be at fault."),
    rule("fabric.waiting", Hardware, Inconclusive, &[], "The GPU has not joined the fabric yet", "Wait a minute. If it stays so, check that Fabric Manager runs."),
    rule("fabric.unhealthy", Hardware, Config, &[], "The NVLink fabric is unhealthy", FABRIC),
    rule("nvml.partial", Hardware, Ok, &[], "Without nvidia-smi, the SRAM threshold and the fabric's state are not read", "Install nvidia-smi."),
    rule("table.partial", Hardware, Ok, &[], "nvidia-smi's table has no UUIDs and no memory-repair flags", "Add the output of `nvidia-smi -q -x`."),

    rule("port.count", Network, Config, &[], "Too few network ports are up at their full rate", PORTS),
    rule("port.down", Network, Inconclusive, &[], "A network port is down, and does not look like a spare", "Check its cable and its switch. If it is a spare, give `ports` in the profile: how many of its kind are in use."),
    rule("port.slow", Network, Inconclusive, &[], "A network port is slower than most of its kind", "Check its cable and its switch. If it is slower by design, give its rate as `port_gbps` in the profile."),
    rule("port.error", Network, Inconclusive, &[], "A network device could not be read", "Check its driver."),
];

/// The rules that mean that something was not read, each with a short name for what that is.
pub(crate) const UNREAD: &[(RuleId, &str)] = &[
    (RuleId::KernelUnread, "the kernel log"),
    (RuleId::KernelOverwritten, "the start of the kernel log"),
    (
        RuleId::NvmlPartial,
        "the SRAM threshold and the fabric's state",
    ),
    (
        RuleId::TablePartial,
        "the UUIDs and the memory-repair flags",
    ),
    (
        RuleId::GpuWithheld,
        "the GPUs that cannot be used from here",
    ),
    (RuleId::KernelOtherGpu, "an AMD GPU"),
    (RuleId::RemapHidden, "the row-remapping flags"),
    (RuleId::DcgmSomeSkipped, "the tests that DCGM skipped"),
    (RuleId::DcgmSkipped, "DCGM's tests of the hardware"),
    (
        RuleId::BurnOldDriver,
        "the tests that the driver is too old for",
    ),
    (RuleId::PortError, "a network device"),
    (RuleId::LedgerUnreadable, "the ledger"),
];

/// The row of each id that the tables list.
static ROWS: LazyLock<HashMap<RuleId, &Rule>> = LazyLock::new(|| {
    let mut rows = HashMap::new();
    for rule in all() {
        rows.extend(rule.each_id().map(|id| (id, rule)));
    }
    rows
});

impl Rule {
    pub fn each_id(&self) -> impl Iterator<Item = RuleId> {
        let (family, names) = self.ids.split_once('.').unwrap_or_default();
        names
            .split(',')
            .map(move |name| RuleId::parse(&format!("{family}.{name}")))
    }
}

impl RuleId {
    /// `None` for a condition, a command of the user's, and an id that is not known.
    pub fn rule(&self) -> Option<&'static Rule> {
        ROWS.get(self)
            .or_else(|| ROWS.get(&self.wildcard()?))
            .copied()
    }

    /// For a number that has no row of its own, the id whose row it takes.
    pub(crate) fn stand_in(&self) -> Option<Self> {
        self.wildcard().filter(|_| !ROWS.contains_key(self))
    }

    pub fn is(&self, property: Property) -> bool {
        let properties = match self {
            Self::Condition(_) => &[Passive],
            Self::Custom(_) => &[MayBeSetWrong],
            // This release cannot read such a fault, so its absence from a reading shows nothing.
            Self::Unknown(_) => &[OnlyLogged],
            _ => self.rule().map_or(&[][..], |rule| rule.properties),
        };
        properties.contains(&property)
    }

    /// The verdict before any change of the user's.
    pub fn default_verdict(&self) -> Verdict {
        self.rule().map_or(Inconclusive, |rule| rule.verdict)
    }

    /// Whether the config may give it another verdict, or else why not.
    pub fn may_override(&self) -> Result<(), &'static str> {
        if self.rule().is_none() {
            Err("there is no such rule; `wattchdog check --rules` lists them")
        } else if self.is(Fixed) {
            Err("this rule cannot be changed")
        } else {
            Result::Ok(())
        }
    }
}

pub fn all() -> impl Iterator<Item = &'static Rule> {
    [RULES, kernel::RULES, signs::RULES, load_tests::RULES]
        .into_iter()
        .flatten()
}

#[cfg(test)]
mod tests {
    use strum::IntoEnumIterator;

    use super::*;

    #[test]
    fn every_id_has_a_row_and_reads_back() {
        for id in RuleId::iter() {
            let is_users = matches!(
                id,
                RuleId::Condition(_) | RuleId::Custom(_) | RuleId::Unknown(_)
            );
            assert_eq!(id.rule().is_none(), is_users, "{id}");
            assert_eq!(RuleId::parse(&id.to_string()), id);
        }
    }

    #[test]
    fn every_row_has_known_ids_and_no_id_has_two_rows() {
        let ids = Vec::from_iter(all().flat_map(Rule::each_id));
        assert_eq!(ids.iter().find(|id| matches!(id, RuleId::Unknown(_))), None);
        assert_eq!(ids.len(), ROWS.len());
    }

    #[test]
    fn text_that_is_no_id_is_kept_as_it_is() {
        for text in [
            "gpu.melted",
            "xid.{0}",
            "{0}",
            "xid.-1",
            "xid.079",
            "GPU.LOST",
            "xid",
        ] {
            assert_eq!(RuleId::parse(text), RuleId::Unknown(text.into()));
        }
    }
}
