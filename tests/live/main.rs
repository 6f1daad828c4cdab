//! The binary against real servers. `tests/live/run` installs them and runs these tests.

mod browser;
mod database;
mod fabric;
mod gateways;
mod gpu_script;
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
#[path = "../../crates/wattchdog/tests/cli/stand_in.rs"]
mod stand_in;
mod suspects;
mod usage;
