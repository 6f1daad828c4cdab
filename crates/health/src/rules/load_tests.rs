//! The rules for tests that put the cards under load.

use super::{NOTHING, POWER_CYCLE, REBOOT, REPLACE, RESET, Rule, rule};
use crate::Phase::{Diagnostics, Network};
use crate::Verdict::{Condemn, Config, Inconclusive, Lost, Ok, Reboot, Reset};

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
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
    rule("nccl.slow", Network, Config, "The bus bandwidth is below the floor for this hardware", "Check NCCL's settings, the topology and the links; no one card is named."),
    rule("nccl.wrong", Network, Config, "A collective gave wrong values, and names no card", "Run `dcgmi diag -r 3` to find it."),
    rule("nccl.setup", Network, Config, "The test could not start on this driver", "Use a build of nccl-tests that suits the driver."),
    rule("nccl.failed", Network, Inconclusive, "The test failed, and names no card", "Run it again with NCCL_DEBUG=WARN."),
    rule("nccl.small", Network, Inconclusive, "The messages are too small to show the bandwidth", "Run it up to 8 GiB, with -e 8G."),
    rule("nccl.no_floor", Network, Inconclusive, "There is no floor for this hardware and collective", "Give `bus_bandwidth` in the profile."),
];
