//! The binary against real servers. `tests/live/run` installs them and runs these tests.

mod browser;
mod database;
mod gateways;
mod llama;
#[path = "../../crates/wattchdog/tests/cli/machine.rs"]
mod machine;
#[path = "../../crates/wattchdog/tests/cli/mock.rs"]
mod mock;
mod monitoring;
mod prometheus;
mod record;
mod request_logs;
#[path = "../../crates/wattchdog/tests/cli/sandbox.rs"]
mod sandbox;
mod servers;
mod slurm;
mod usage;
