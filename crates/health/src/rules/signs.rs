//! The rules for what shows only over time. See [`crate::signs`].

use super::Property::{Fixed, MayBeShared, Passive, Sign, Suspicion};
use super::{HOST, PORTS, Rule, rule};
use crate::Phase::Hardware;
use crate::Verdict::{Config, Ok, Reboot, Reset};

const LOAD_TEST: &str = "Test the card under load when it is idle.";

#[rustfmt::skip]
pub const RULES: &[Rule] = &[
    rule("port.dropped", Hardware, Reboot, &[Passive, Sign, MayBeShared], "A network port that was up has gone down, and stays down", PORTS),
    rule("port.flapping", Hardware, Reboot, &[Passive, Sign, MayBeShared], "A network port keeps going down and coming back", PORTS),
    rule("nvlink.flapping", Hardware, Reset, &[Passive, Sign, MayBeShared], "An NVLink keeps going down", "Reset the GPUs and restart Fabric Manager. Either end may be at fault."),
    rule("pcie.fatal", Hardware, Reboot, &[Passive, Sign], "The GPU's PCIe link had a fatal error", "Reboot. If it comes again, have the card, its slot and its riser looked at."),
    rule("pcie.noisy", Hardware, Ok, &[Passive, Sign, Suspicion], "The GPU's PCIe link keeps having errors", LOAD_TEST),
    rule("throttle.sustained", Hardware, Config, &[Passive, Sign], "The hardware has been cutting the clocks for minutes", HOST),
    rule("xid.repeated", Hardware, Ok, &[Passive, Sign, Suspicion], "An application's fault keeps falling on one unit", LOAD_TEST),
    rule("telemetry.clock", Hardware, Ok, &[Fixed, Passive, Suspicion], "Under load, the card's clock is lower than its peers'", LOAD_TEST),
    rule("telemetry.heat", Hardware, Ok, &[Fixed, Passive, Suspicion], "Under load, the card is hotter than those in the same slot of other nodes", LOAD_TEST),
];
