//! The scenarios behind `wattchdog demo`. Every figure is measured on the simulated fleet.

use std::time::Duration;

use wattchdog_control::evidence::Route;
use wattchdog_control::sentinel::{Mode, Policy};
use wattchdog_runtime::journal::Record;

pub use crate::server::{CARDS, FLOOR_WATTS};
use crate::{Condition, Fleet, Machine, ServerConfig, hours, minutes, simulate};

/// How long the idle fleet's power is measured.
pub const IDLE_FOR: Duration = hours(31);
const SUBJECT: &str = "coordinator";

pub struct Story {
    /// A plain health check, once a minute, on a zombie: how many passed, and of how many.
    pub green_checks: (u32, u32),
    /// Watts above the floor at each probe interval.
    pub costs: Vec<(Duration, f64)>,
    pub disarmed_watts: f64,
    pub idle_zombie: Scene,
    pub zombie_with_users: Scene,
    pub busy: Scene,
    pub stand_down: Scene,
}

pub struct Scene {
    /// When the trouble began, since the start.
    pub began: Duration,
    /// From then until the first restore.
    pub restored_after: Option<Duration>,
    /// What the watcher said from then on.
    pub records: Vec<Record>,
}

pub fn story() -> Story {
    let idle = ServerConfig::default;
    let in_use = || ServerConfig {
        tokens_per_minute: 6000.0,
        ..ServerConfig::default()
    };
    Story {
        green_checks: green_checks(),
        costs: [1, 5, 10, 30]
            .map(|every| (minutes(every), idle_watts(minutes(every), false)))
            .into(),
        disarmed_watts: idle_watts(minutes(1), true),
        idle_zombie: scene(idle(), async |_, server| server.set(Condition::Zombie)),
        zombie_with_users: scene(in_use(), async |_, server| server.set(Condition::Zombie)),
        busy: scene(idle(), async |_, server| {
            server.change(|config| {
                *config = ServerConfig {
                    condition: Condition::Saturated,
                    ..in_use()
                }
            });
        }),
        stand_down: scene(idle(), async |fleet, server| {
            fleet
                .disarm(Some(SUBJECT), hours(1), "driver upgrade")
                .await;
            server.set(Condition::Zombie);
        }),
    }
}

fn restoring() -> Policy {
    Policy {
        mode: Mode::Restore,
        ..Policy::default()
    }
}

fn green_checks() -> (u32, u32) {
    simulate(async |fleet| {
        let server = fleet.add(
            SUBJECT,
            ServerConfig {
                condition: Condition::Zombie,
                ..ServerConfig::default()
            },
        );
        let (mut green, mut all) = (0, 0);
        while fleet.elapsed() < hours(10) {
            green += u32::from(server.route() == Route::Answers);
            all += 1;
            fleet.pass(minutes(1)).await;
        }
        (green, all)
    })
}

/// What watching an idle, healthy server costs.
pub fn idle_watts(probe_every: Duration, disarmed: bool) -> f64 {
    simulate(async |fleet| {
        let server = fleet.add(SUBJECT, ServerConfig::default());
        if disarmed {
            fleet.disarm(None, IDLE_FOR + minutes(1), "measuring").await;
        }
        fleet.watch(&Policy {
            probe_every,
            ..restoring()
        });
        fleet.pass(IDLE_FOR).await;
        server.probe_watts()
    })
}

/// The trouble comes at the worst time: just after a probe has passed.
fn scene(config: ServerConfig, trouble: impl AsyncFnOnce(&Fleet, &Machine)) -> Scene {
    simulate(async |fleet| {
        let server = fleet.add(SUBJECT, config);
        fleet.watch(&restoring());
        fleet.pass(hours(1) + Duration::from_secs(1)).await;
        let (began, said) = (fleet.elapsed(), fleet.announced().len());
        trouble(fleet, &server).await;
        fleet.pass(hours(2)).await;
        let restored_after = server.restores().first().map(|&at| at - began);
        Scene {
            began,
            restored_after,
            records: fleet.announced().split_off(said),
        }
    })
}
