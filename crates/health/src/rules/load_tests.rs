//! The rules for tests that put the cards under load. DCGM's numbers are those of `dcgm_errors.h`.

use super::Property::{FailedRun, RebootRequest};
use super::{FABRIC, HOST, NOTHING, POWER_CYCLE, REBOOT, REPLACE, RESET, Rule, rule};
use crate::Phase::{Diagnostics, Network};
use crate::Verdict::{Condemn, Config, Inconclusive, Lost, Ok, Reboot, Reset};

const FIELD_DIAGNOSTIC: &str = "Run the vendor's field diagnostic.";

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule("dcgm.7,80,118,132", Diagnostics, Condemn, &[FailedRun], "DCGM finds NVIDIA's criteria for replacement met", REPLACE),
    rule("dcgm.52,58,79,111", Diagnostics, Condemn, &[FailedRun], "The card returned wrong data under test", REPLACE),
    rule("dcgm.6,83,84,85,125,128", Diagnostics, Reset, &[FailedRun], "DCGM finds a reset due", RESET),
    rule("dcgm.4,8,57,81,103,106", Diagnostics, Reset, &[FailedRun], "DCGM finds uncorrectable memory errors", RESET),
    rule("dcgm.126", Diagnostics, Reboot, &[FailedRun, RebootRequest], "DCGM finds a reboot due", REBOOT),
    rule("dcgm.120", Diagnostics, Lost, &[FailedRun], "DCGM finds the GPU off the bus", POWER_CYCLE),
    rule("dcgm.18,20,22,23,24,89,90,96,124", Diagnostics, Config, &[FailedRun], "DCGM finds a setting or a library wrong", "Change what it names."),
    rule("dcgm.9,95", Diagnostics, Config, &[FailedRun], "DCGM finds the infoROM corrupt, or NVIDIA's own diagnostic failed", FIELD_DIAGNOSTIC),
    rule("dcgm.10,40,41,42,43", Diagnostics, Config, &[FailedRun], "The card overheated, or its clocks were cut under load", HOST),
    rule("dcgm.3,98,104,107", Diagnostics, Config, &[FailedRun], "The PCIe link has errors", "Have the card reseated."),
    rule("dcgm.13,14,70,71,99,119,121", Diagnostics, Config, &[FailedRun], "An NVLink is down, or has errors", "Reset the GPUs and restart Fabric Manager. Either end may be at fault."),
    rule("dcgm.15,17,88,100,108,109,112,122,123", Diagnostics, Config, &[FailedRun], "The NVLink fabric is not up, or has failed", FABRIC),
    rule("dcgm.86,87,113,114,115,116", Diagnostics, Config, &[FailedRun], "A copy between two GPUs gave wrong data", "Check the host's ACS and IOMMU settings, and the links. Either card may be at fault."),
    rule("dcgm.29", Diagnostics, Ok, &[FailedRun], "Persistence mode is off, which only makes jobs start more slowly", "`nvidia-smi -pm 1` turns it on."),
    rule("dcgm.48,55,60,68,74,78,117", Diagnostics, Ok, &[FailedRun], "A test does not apply to this card", NOTHING),
    rule("dcgm.12,30,31,45,50,62,63,72,110", Diagnostics, Inconclusive, &[FailedRun], "The card missed a target for speed or power, which a setting can cause too", "Compare it with the other cards, and check its power limit and clocks."),
    rule("dcgm.46", Diagnostics, Inconclusive, &[FailedRun], "The PCIe link is narrower than DCGM expects, as some cloud types' is by design", "Compare it with the other cards, or set min_pci_width in DCGM's config."),
    rule("dcgm.5,16,33,34,35,36,38,39,101,102,105,131", Diagnostics, Inconclusive, &[FailedRun], "DCGM counted errors that need not be lasting", "Read the kernel log, and test again."),
    rule("dcgm.25,28,56,66,73,127,130", Diagnostics, Inconclusive, &[FailedRun], "Other work, or the test's environment, stood in its way", "Stop the jobs that use the card, and test again."),
    rule("dcgm.11,19,27,32,37,49,51,54,59,61,64,65,67,129", Diagnostics, Inconclusive, &[FailedRun], "A call to the driver or a library failed during the test", "Read the message and the kernel log."),
    rule("dcgm.21,26,44,47,53,69,75,76,77,82,91,92,93,94,97", Diagnostics, Inconclusive, &[FailedRun], "The test itself broke, or was stopped", "Read the message and DCGM's log, and test again."),
    rule("dcgm.passed_with_error", Diagnostics, Inconclusive, &[], "A test reports an error, and did not fail", "Read the message, and test again."),
    rule("dcgm.all_alike", Diagnostics, Inconclusive, &[FailedRun], "Every card failed the same test, which points at the test or the host", "Check the driver and DCGM, and test again."),
    rule("dcgm.not_run", Diagnostics, Inconclusive, &[], "The diagnostic did not run", "Start nv-hostengine, or mend what the error names."),
    rule("dcgm.skipped", Diagnostics, Inconclusive, &[], "No test of the hardware ran on this card", "See DCGM's log for why; GeForce cards and MIG are not supported."),
    rule("dcgm.some_skipped,warning", Diagnostics, Ok, &[], "A test was skipped, or warned and named no error", NOTHING),
    rule("dcgm.*", Diagnostics, Inconclusive, &[FailedRun], "A test failed, for a reason that need not be the card's", "Read the message. `dcgmi diag -j` gives an error id, which can have a rule."),
    rule("burn.faulty", Diagnostics, Config, &[], "gpu-burn computed wrong values", "Confirm it with `dcgmi diag -r 3`, since gpu-burn's numbers for the cards need not be nvidia-smi's."),
    rule("burn.not_run", Diagnostics, Inconclusive, &[], "gpu-burn died on a card, or computed nothing there", "Read its error and the kernel log, and run it again for longer."),
    rule("command.failed", Diagnostics, Inconclusive, &[], "The command failed, and its output does not say why", "Run it by hand."),
    rule("nccl.slow", Network, Config, &[], "The bus bandwidth is below the floor for this hardware", "Check NCCL's settings, the topology and the links; no one card is named."),
    rule("nccl.wrong", Network, Config, &[], "A collective gave wrong values, and names no card", "Run `dcgmi diag -r 3` to find it."),
    rule("nccl.setup", Network, Config, &[], "The test could not start on this driver", "Use a build of nccl-tests that suits the driver."),
    rule("nccl.failed", Network, Inconclusive, &[FailedRun], "The test failed, and names no card", "Run it again with NCCL_DEBUG=WARN."),
    rule("nccl.small", Network, Inconclusive, &[], "The messages are too small to show the bandwidth", "Run it up to 8 GiB, with -e 8G."),
    rule("nccl.no_floor", Network, Ok, &[], "The values were right; the speed was not judged, as no floor is known for it", "To judge it, give `bus_bandwidth` in the profile."),
    rule("nccl.unchecked", Network, Inconclusive, &[], "The test did not check its values, and no floor is known for its speed", "Run it with -c 1, or give `bus_bandwidth` in the profile."),
];
