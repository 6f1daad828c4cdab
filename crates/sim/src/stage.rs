//! The fleet behind the demo's pages: half a day that is played at once, and then goes on in real time.

use std::f64::consts::TAU;
use std::fmt::Write;
use std::time::Duration;

use jiff::Timestamp;
use wattchdog_control::sentinel::{Mode, Policy, WattBudget};
use wattchdog_runtime::gate::Site;
use wattchdog_runtime::journal::Record;
use wattchdog_runtime::{Server, Subject};

use crate::clock::Clock;
use crate::gate::{self, Cloud, Flaw};
use crate::{Condition, Machine, ServerConfig, hours, minutes, simulate};

pub const PAST: Duration = hours(12);
/// Each of these two has the cards `NAME/*`.
pub const IDLE: &str = "coordinator";
pub const BUSY: &str = "chat";
pub const FULL_RATE: f64 = 6000.0;
const BROKEN: &str = "embeddings";
const QUICK: Duration = Duration::from_secs(1);
const OTHERS: Duration = Duration::from_secs(121);
const NODES: usize = 48;

pub struct Past {
    pub records: Vec<Record>,
    /// Both as CSV.
    pub power: String,
    pub tokens: String,
}

fn policy(name: &str) -> Policy {
    let restoring = Policy {
        mode: Mode::Restore,
        meter_window: Some(minutes(1)),
        ..Policy::default()
    };
    let budget = WattBudget {
        watts: 10.0,
        detect_within: hours(1),
        probe_timeout: minutes(1),
        joules: None,
    };
    match name {
        IDLE => Policy {
            watt_budget: Some(budget),
            ..restoring
        },
        BROKEN => Policy {
            tick: QUICK,
            probe_every: QUICK,
            grace: Duration::ZERO,
            ..Policy::default()
        },
        _ => restoring,
    }
}

fn config(name: &str) -> ServerConfig {
    match name {
        BUSY => ServerConfig {
            tokens_per_minute: 60_000.0,
            ..ServerConfig::default()
        },

        _ => ServerConfig::default(),
    }
}

/// Eight cards under a load that swells and ebbs.
fn serve_users(past: &mut Past, epoch: i64) {
    let (mut total, mut noise) = (0.0, fastrand::Rng::with_seed(1));
    for second in (0..PAST.as_secs() as i64).step_by(15) {
        let swell = (TAU * second as f64 / 50_000.0 - 0.8).sin();
        let load = (0.15 + 0.25 * swell).max(0.0) * (0.7 + 0.6 * noise.f64());
        total += 15.0 * load * FULL_RATE;
        let _ = writeln!(past.tokens, "{},{total:.0}", epoch + second);
        for card in 0..8 {
            let _ = writeln!(
                past.power,
                "{},{BUSY}/{card},{:.1}",
                epoch + second,
                120.0 + 520.0 * load + noise.f64()
            );
        }
    }
}

/// The idle server hangs once and is restored. Someone else's monitor asks another host for a completion
/// every two minutes.
pub fn past(end: Timestamp) -> Past {
    let epoch = (end - PAST).as_second();
    let mut past = Past {
        records: Vec::new(),
        power: "timestamp,device,watts\n".into(),
        tokens: "timestamp,tokens\n".into(),
    };
    for (name, policy) in [
        (IDLE, policy(IDLE)),
        (BUSY, policy(BUSY)),
        (
            "staging",
            Policy {
                tick: OTHERS,
                probe_every: OTHERS,
                ..Policy::default()
            },
        ),
    ] {
        simulate(async |fleet| {
            fleet.jump_clock(Timestamp::constant(epoch, 0).duration_since(fleet.now().wall));
            let machine = fleet.add(name, config(name));
            fleet.watch(&policy);
            fleet.pass(PAST - minutes(100)).await;
            if name == IDLE {
                machine.set(Condition::Zombie);
            }
            fleet.pass(minutes(100)).await;
            if name != BUSY {
                past.power += &machine.power_rows(name, 0..PAST.as_secs(), 1.0, epoch);
            }
            past.records.extend(
                fleet
                    .announced()
                    .into_iter()
                    .filter(|_| [IDLE, BUSY].contains(&name)),
            );
        });
    }
    past.records.sort_by_key(|record| record.time);
    serve_users(&mut past, epoch);
    past
}

/// Three servers, one of them a zombie, and a wave of nodes with a bad card that keeps coming back.
pub fn present(now: Timestamp) -> (Vec<Subject<impl Server>>, impl Site) {
    let clock = Clock::start();
    clock.jump(now.duration_since(clock.now().wall));
    let subject = |(name, node): (&str, &str)| {
        let machine = Machine::new(clock.clone(), config(name));
        let mut subject = machine.subject(
            name,
            Policy {
                tick: QUICK,
                ..policy(name)
            },
            Default::default(),
        );
        if name == BROKEN {
            tokio::task::spawn_local(async move {
                tokio::time::sleep(3 * QUICK).await;
                machine.set(Condition::Erroring);
            });
        }
        subject.claim.node = Some(node.into());
        subject
    };
    let subjects = [(IDLE, "gpu-1"), (BUSY, "gpu-2"), (BROKEN, "gpu-3")]
        .map(subject)
        .into();
    let cloud = Cloud::new(clock);
    {
        let mut cloud_state = cloud.cloud_state();
        (
            cloud_state.is_hurried,
            cloud_state.replaces,
            cloud_state.recycles,
        ) = (true, true, gate::demo::RETURNS);
        cloud_state.boot_time = Duration::from_millis(200);
    }
    for place in 0..NODES {
        cloud.join(
            [
                (6, Flaw::BadCard),
                (19, Flaw::Setting),
                (30, Flaw::MissingCard),
            ]
            .iter()
            .find(|planted| planted.0 == place)
            .map_or(Flaw::None, |planted| planted.1),
        );
    }
    (
        subjects,
        gate::Link {
            cloud,
            crash_point: Default::default(),
            may_change: true,
        },
    )
}
