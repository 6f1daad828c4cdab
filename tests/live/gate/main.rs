//! The gate and the fleet against a real Kubernetes API server and an AWS emulator, which `tests/live/cluster.sh` starts.

mod agents;
mod aws;
mod chart;
mod cluster;
mod controls;
mod crashes;
mod emulator;
mod fabric;
mod groups;
mod jobs;
#[path = "../../../crates/wattchdog/tests/cli/machine.rs"]
mod machine;
#[path = "../../../crates/wattchdog/tests/cli/mock.rs"]
mod mock;
mod platforms;
mod pods;
mod pool;
mod relay;
mod release;
mod repair;
mod replicas;
#[path = "../../../crates/wattchdog/tests/cli/sandbox.rs"]
mod sandbox;
mod serving;
#[path = "../../../crates/wattchdog/tests/cli/stand_in.rs"]
mod stand_in;
mod story;

fn setting(name: &str) -> String {
    std::env::var(format!("WATTCHDOG_TEST_{name}")).expect("run this through tests/live/run")
}
