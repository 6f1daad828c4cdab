//! Runs the user's commands through `sh -c`, each in a session of its own.

mod batch;
pub mod labelled;
mod output;
mod restore;
mod sinks;

use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use process_wrap::tokio::{ChildWrapper, CommandWrap, ProcessSession};
use rustix::process::{Pid, Signal, kill_process_group};
use wattchdog_health::checks::CommandEnd;
use wattchdog_health::checks::{Tool, ToolOutput};

use crate::secrets::quote;
pub use batch::{Commands, Timed};
use output::{Output, Sink};
pub use restore::HeldRestore;
use sinks::{Head, Tail};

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
        [stdout, stderr]: [PipeWriter; 2],
    ) -> io::Result<Self> {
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
        let pid = child
            .id()
            .and_then(|id| Pid::from_raw(id as i32))
            .ok_or(io::ErrorKind::NotFound)?;
        Ok(Self { child, pid })
    }

    /// Waits for the shell alone. The wrapper's own wait would take in its whole group.
    async fn wait(&mut self, time_limit: Duration) -> CommandEnd {
        match tokio::time::timeout(time_limit, self.child.inner_mut().wait()).await {
            Ok(Ok(status)) => status.code().map_or(
                CommandEnd::Signalled(status.signal().unwrap_or(0)),
                CommandEnd::Exited,
            ),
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
    run(command, environment, time_limit, Tail::text).await
}

/// Runs a tool, and returns all that it printed, up to a limit. One that overruns is killed and never
/// waited for, since a process in a hung driver cannot die.
pub async fn capture(
    command: &str,
    environment: Environment<'_>,
    time_limit: Duration,
) -> (CommandEnd, String) {
    run(command, environment, time_limit, Head::text).await
}

async fn run<S: Sink + Default>(
    command: &str,
    environment: Environment<'_>,
    time_limit: Duration,
    read: fn(&S) -> String,
) -> (CommandEnd, String) {
    let start = || {
        let (output, writer) = Output::new(S::default())?;
        let shell = Shell::spawn(
            &[command],
            environment,
            None,
            Stdio::null(),
            [writer.try_clone()?, writer],
        )?;
        Ok::<_, io::Error>((shell, output))
    };
    let (shell, mut output) = match start() {
        Ok(started) => started,
        Err(error) => return (CommandEnd::NotStarted(error.to_string()), String::new()),
    };
    let mut check = Check {
        shell,
        ended: false,
    };
    let end = check.shell.wait(time_limit).await;
    check.ended = end != CommandEnd::TimedOut;
    output.finish();
    let text = read(&output.sink());
    (end, text)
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

/// `name` heads the output where it is kept, and `program` is who its summary speaks of.
pub fn tool_output(
    tool: Tool,
    name: &str,
    program: &str,
    (end, text): (CommandEnd, String),
) -> ToolOutput {
    ToolOutput {
        tool,
        name: name.into(),
        summary: failure(program, &end, &text),
        end,
        text,
    }
}
