//! A node's checks and its repair run take turns, since a card that is being read cannot be reset.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use wattchdog_adapters::machine::Machine;
use wattchdog_adapters::slurm::SlurmNode;

use super::Mode;

/// A repair run waits this long for the check that started it.
const PATIENCE: Duration = Duration::from_secs(30);

/// The turn lasts until the file is dropped. Checks share theirs, and one that may not write there goes without.
pub async fn take_turn(
    node: &SlurmNode,
    machine: &Machine,
    mode: Mode,
) -> Result<Option<File>, String> {
    let folder = machine.0.join("run");
    let path = folder.join(format!("wattchdog-repair-{}.lock", node.name));
    let file = fs::create_dir_all(&folder).and_then(|()| File::create(&path));
    let busy = || format!("{} is being repaired, and was not checked", node.name);
    if mode != Mode::Repair {
        return match file {
            Ok(file) if matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) => {
                Err(busy())
            }
            file => Ok(file.ok()),
        };
    }
    let file = file.map_err(|error| format!("{}: {error}", path.display()))?;
    let began = Instant::now();
    while file.try_lock().is_err() {
        if began.elapsed() > PATIENCE {
            return Err(busy());
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    if !node.standing().await?.is_ready_for_repair() {
        return Err(format!("{} is not idle and drained by us", node.name));
    }
    Ok(Some(file))
}

/// Runs this command again with `--repair`. Slurm kills a health check's process group after a minute, so the
/// run has a group of its own.
pub(super) fn start_repair_run() -> io::Result<()> {
    Command::new(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .arg("--repair")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .map(drop)
}
