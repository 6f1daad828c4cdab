//! The gate's part of `wattchdog demo`: one bad card in a cloud that keeps handing it back.

use std::time::Duration;

use wattchdog_control::gate::Policy;
use wattchdog_health::Phase;

use super::{Flaw, enforcing, simulate_gate};
use crate::{hours, minutes};

pub const NODES: usize = 16;
/// How often the cloud hands the freed host straight back, before it gives another.
pub const RETURNS: u32 = 6;
pub const BOOT: Duration = minutes(4);
pub const PRICE_PER_HOUR: f64 = 98.0;

pub struct Loop {
    /// Instances that had the bad card, and the diagnostics that ran on it.
    pub instances: usize,
    pub tests: usize,
    /// From launch to termination, over all of those.
    pub billed: Duration,
    /// From the first launch until every node was admitted.
    pub complete_after: Duration,
}

pub struct Story {
    pub without_ledger: Loop,
    pub with_ledger: Loop,
    pub with_hold: Loop,
}

pub fn story() -> Story {
    Story {
        without_ledger: play(true, enforcing()),
        with_ledger: play(false, enforcing()),
        with_hold: play(
            false,
            Policy {
                hold_for_replacement: Some(minutes(30)),
                ..enforcing()
            },
        ),
    }
}

fn play(is_forgetful: bool, policy: Policy) -> Loop {
    simulate_gate(async |harness| {
        harness.tables().is_forgetful = is_forgetful;
        {
            let mut cloud_state = harness.cloud.cloud_state();
            (
                cloud_state.replaces,
                cloud_state.recycles,
                cloud_state.boot_time,
            ) = (true, RETURNS, BOOT);
        }
        harness.gate(&policy);
        harness.pass(BOOT).await;
        (0..NODES).for_each(|place| {
            _ = harness.cloud.join(if place == 0 {
                Flaw::BadCard
            } else {
                Flaw::None
            })
        });
        harness.pass(hours(4)).await;
        let all = harness.cloud.instances();
        let bad = || {
            all.iter()
                .filter(|instance| instance.host.flaw == Flaw::BadCard)
        };
        Loop {
            instances: bad().count(),
            tests: bad()
                .flat_map(|instance| &instance.begun)
                .filter(|(_, phase)| *phase == Phase::Diagnostics)
                .count(),
            billed: bad()
                .map(|instance| {
                    instance.terminated.unwrap_or(harness.elapsed()) - instance.launched
                })
                .sum(),
            complete_after: all
                .iter()
                .filter_map(|instance| instance.admitted)
                .max()
                .unwrap_or_default(),
        }
    })
}
