//! The gate against a real Kubernetes API server and an AWS emulator, which `tests/live/cluster.sh` starts.

mod aws;
mod cluster;
mod crashes;
mod emulator;
mod pool;
mod relay;
#[path = "../../../crates/wattchdog/tests/cli/sandbox.rs"]
mod sandbox;
mod story;

fn setting(name: &str) -> String {
    std::env::var(format!("WATTCHDOG_TEST_{name}")).expect("run this through tests/live/run")
}
