//! The restore command. Whatever it leaves running is neither waited for nor killed.

use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::AsyncWriteExt;
use wattchdog_control::authority::{Permit, Restore};
use wattchdog_control::evidence::CommandReport;
use wattchdog_health::checks::CommandEnd;
use wattchdog_runtime::HeldCommand;

use super::{Environment, Output, Shell, Tail};
use crate::host;

/// Waits for one line. If we die first, the pipe closes and the command never runs.
const GATE: &str = r#"read -r _ || exit 125; exec /bin/sh -c "$1""#;
const TERM_GRACE: Duration = Duration::from_secs(2);

pub struct HeldRestore {
    shell: Shell,
    output: Output<Tail>,
}

impl HeldRestore {
    pub fn new(command: &str, environment: Environment) -> io::Result<Self> {
        let (output, writer) = Output::outliving_us(Tail::default())?;
        let writers = [writer.try_clone()?, writer];
        let shell = Shell::spawn(
            &[GATE, "sh", command],
            environment,
            None,
            Stdio::piped(),
            writers,
        )?;
        Ok(Self { shell, output })
    }

    async fn release(&mut self) -> io::Result<()> {
        self.shell
            .child
            .stdin()
            .take()
            .ok_or(io::ErrorKind::BrokenPipe)?
            .write_all(b"\n")
            .await
    }

    async fn stop(&mut self) {
        let stuck = foreground(self.shell.pid);
        let signal = |signal| {
            for (pid, name) in &stuck {
                if host::is_running(name) != Some(false) {
                    let _ = kill_process(*pid, signal);
                }
            }
        };
        signal(Signal::TERM);
        let deadline = Instant::now() + TERM_GRACE;
        while Instant::now() < deadline
            && stuck
                .iter()
                .any(|(_, name)| host::is_running(name) != Some(false))
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        signal(Signal::KILL);
        self.shell.wait(TERM_GRACE).await;
    }
}

impl HeldCommand for HeldRestore {
    fn process(&self) -> String {
        host::process_name(self.shell.pid.as_raw_pid())
    }

    async fn run(mut self, permit: Permit<Restore>) -> CommandReport {
        let started = Instant::now();
        let end = match self.release().await {
            Ok(()) => self.shell.wait(permit.time_limit()).await,
            Err(error) => CommandEnd::NotStarted(error.to_string()),
        };
        if end == CommandEnd::TimedOut {
            self.stop().await;
        }
        self.output.finish();
        let output = self.output.sink().text();
        let output_file = self
            .output
            .log_the_rest(&output)
            .map(|path| path.display().to_string());
        CommandReport {
            end,
            output,
            output_file,
            took: started.elapsed(),
        }
    }
}

/// The shell and what it is waiting for, parents first.
///
/// A script may hang after it has started the server, so its process group is not ours to kill.
/// A shell gives `/dev/null` as input to what it starts with `&`, and a daemon leaves the group;
/// both are spared with all their children.
fn foreground(shell: Pid) -> Vec<(Pid, String)> {
    let pids = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    let attached: Vec<(i32, i32)> = pids
        .filter_map(|pid| {
            Some((
                pid,
                host::process(pid)
                    .filter(|process| process.group == shell.as_raw_pid())?
                    .parent,
            ))
        })
        .filter(|(pid, _)| {
            fs::read_link(format!("/proc/{pid}/fd/0"))
                .is_ok_and(|input| input != Path::new("/dev/null"))
        })
        .collect();
    let mut found = vec![shell.as_raw_pid()];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(
            attached
                .iter()
                .filter(|(_, its_parent)| *its_parent == parent)
                .map(|(pid, _)| pid),
        );
        next += 1;
    }
    found
        .into_iter()
        .filter_map(|pid| Some((Pid::from_raw(pid)?, host::process_name(pid))))
        .collect()
}
