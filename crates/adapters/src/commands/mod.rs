//! Runs the user's commands through `sh -c`, each in a session of its own.
//!
//! Output goes to a file and never a pipe: a server that inherited a pipe would keep us waiting,
//! and would die of SIGPIPE when we closed it.

mod batch;
pub mod labelled;
mod restore;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use rustix::process::{Pid, Signal, kill_process_group};
use wattchdog_control::evidence::CommandEnd;

use crate::secrets::{quote, scrub};
pub use batch::{Commands, Timed};
pub use restore::HeldRestore;

/// How much of the end of a command's output is kept.
const OUTPUT_KEPT: usize = 16 * 1024;
const CAPTURE_LIMIT: u64 = 64 << 20;

/// Values reach a command only as these, so no name or reply is ever read as shell.
pub type Environment<'a> = &'a [(&'a str, &'a str)];

struct Shell {
    child: Box<dyn ChildWrapper>,
    pid: Pid,
}

impl Shell {
    fn spawn(
        arguments: &[&str],
        environment: Environment,
        folder: Option<&Path>,
        input: Stdio,
        [out, err]: [&File; 2],
    ) -> io::Result<Self> {
        let (stdout, stderr) = (out.try_clone()?, err.try_clone()?);
        let mut command = tokio::process::Command::new("/bin/sh");
        command
            .arg("-c")
            .args(arguments)
            .envs(environment.iter().copied())
            .stdin(input)
            .stdout(stdout)
            .stderr(stderr);
        for variable in crate::systemd::VARIABLES {
            command.env_remove(variable);
        }
        if let Some(folder) = folder {
            command.current_dir(folder);
        }
        let child = CommandWrap::from(command).wrap(ProcessSession).spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { child, pid })
    }

    /// Waits for the shell alone. The wrapper's own wait would take in its whole group.
    async fn wait(&mut self, time_limit: Duration) -> CommandEnd {
        match tokio::time::timeout(time_limit, self.child.inner_mut().wait()).await {
            Ok(Ok(status)) => {
                status.code().map_or(CommandEnd::Signalled(status.signal().unwrap_or(0)), CommandEnd::Exited)
            }
            Ok(Err(error)) => CommandEnd::NotStarted(error.to_string()),
            Err(_) => CommandEnd::TimedOut,
        }
    }
}

/// A check runs at every tick, so one that overruns or is abandoned is killed with its group.
struct Check {
    shell: Shell,
    ended: bool,
}

impl Drop for Check {
    fn drop(&mut self) {
        if !self.ended {
            let _ = kill_process_group(self.shell.pid, Signal::KILL);
        }
    }
}

/// Runs a free check, and returns how it ended and the end of what it printed.
pub async fn check(
    command: &str,
    environment: Environment<'_>,
    time_limit: Duration,
) -> (CommandEnd, String) {
    run(command, environment, time_limit, tail).await
}

/// Runs a tool, and returns all that it printed, up to a limit. One that overruns is killed and never
/// waited for, since a process in a hung driver cannot die.
pub async fn capture(
    command: &str,
    environment: Environment<'_>,
    time_limit: Duration,
) -> (CommandEnd, String) {
    run(command, environment, time_limit, |output| {
        let length = output.metadata().map_or(0, |metadata| metadata.len());
        let mut bytes = vec![0; length.min(CAPTURE_LIMIT) as usize];
        let is_whole = output.read_exact_at(&mut bytes, 0).is_ok() && length <= CAPTURE_LIMIT;
        String::from_utf8_lossy(&bytes).into_owned() + if is_whole { "" } else { wattchdog_health::read::CUT }
    })
    .await
}

async fn run(
    command: &str,
    environment: Environment<'_>,
    time_limit: Duration,
    read: fn(&File) -> String,
) -> (CommandEnd, String) {
    let start = || {
        let output = tempfile::tempfile()?;
        Ok::<_, io::Error>((
            Shell::spawn(&[command], environment, None, Stdio::null(), [&output; 2])?,
            output,
        ))
    };
    let (shell, output) = match start() {
        Ok(started) => started,
        Err(error) => return (CommandEnd::NotStarted(error.to_string()), String::new()),
    };
    let mut check = Check { shell, ended: false };
    let end = check.shell.wait(time_limit).await;
    check.ended = end != CommandEnd::TimedOut;
    (end, read(&output))
}

/// One line on how a check failed.
pub fn failure(what: &str, end: &CommandEnd, output: &str) -> String {
    let how = match end {
        CommandEnd::Exited(code) => format!("exited with status {code}"),
        CommandEnd::Signalled(signal) => format!("was ended by signal {signal}"),
        CommandEnd::TimedOut => "timed out".to_owned(),
        CommandEnd::NotStarted(why) => format!("could not start ({why})"),
    };
    match output.lines().rfind(|line| !line.trim().is_empty()) {
        Some(line) => format!("{what} {how}: {}", quote(line)),
        None => format!("{what} {how}"),
    }
}

fn tail(output: &File) -> String {
    // Read more than is kept, so that a secret which the cut would split is still recognised.
    let length = output.metadata().map_or(0, |metadata| metadata.len());
    let from = length.saturating_sub(2 * OUTPUT_KEPT as u64);
    let mut bytes = vec![0; (length - from) as usize];
    let read = output.read_at(&mut bytes, from).unwrap_or(0);
    let text = scrub(&String::from_utf8_lossy(&bytes[..read]));
    match text.len().checked_sub(OUTPUT_KEPT) {
        Some(excess) if excess > 0 => format!("…{}", &text[text.ceil_char_boundary(excess)..]),
        _ => text,
    }
}
