//! A single probe with no store, judged by the same sentinel as a watch.

use std::time::Duration;

use wattchdog_control::Moment;
use wattchdog_control::evidence::Identity;
use wattchdog_control::orders::Orders;
use wattchdog_control::sentinel::{Effect, Event, Input, Memory, Mode, Policy, Sentinel, Verdict};
use wattchdog_control::sight::Sight;

use crate::Server;

#[derive(Debug, Default)]
pub struct Finding {
    pub identity: Option<Identity>,
    pub sight: Vec<Sight>,
    /// What the free checks found wrong.
    pub warnings: Vec<String>,
    /// The verdict and the probe's time; `None` if the model is asleep and nothing was sent.
    pub probe: Option<(Verdict, Duration)>,
}

pub async fn probe(server: &mut impl Server, policy: Policy, now: impl Fn() -> Moment) -> Finding {
    let policy = Policy {
        mode: Mode::Once,
        grace: Duration::ZERO,
        ..policy
    };
    let mut sentinel = Sentinel::new(now(), policy, Memory::default(), &Orders::default());
    let mut finding = Finding::default();
    let mut input = Input::Woke;
    loop {
        let step = sentinel.decide(now(), input);
        for event in step.events {
            match event {
                Event::Identified(identity) => finding.identity = Some(identity),
                Event::Sighted(sight) => finding.sight = sight,
                Event::Dirty(_, detail) | Event::QueuePairsUnknown(detail) => {
                    finding.warnings.push(detail)
                }
                Event::Probed { verdict, took, .. } => finding.probe = Some((verdict, took)),
                _ => {}
            }
        }
        input = match step.effect {
            _ if finding.probe.is_some() => return finding,
            Effect::Check(check) => {
                Input::Checked(server.check(check).await, Some(Orders::default()))
            }
            Effect::Probe(probe) => Input::Probed(server.probe(probe).await),
            Effect::Wait(_) | Effect::Restore(_) => return finding,
        };
    }
}
