//! A real server as the runtime sees it: its engine, the host's checks and the restore command.

use std::time::Duration;

use tokio::time::timeout;
use wattchdog_control::authority::{Permit, Restore};
use wattchdog_control::evidence::{
    CommandReport, Identity, Observation, ProbeReport, Route, Startup,
};
use wattchdog_control::sentinel::{Check, Probe};
use wattchdog_control::sight::Sight;
use wattchdog_health::checks::CommandEnd;
use wattchdog_runtime::{HeldCommand, Server};

use crate::commands::{self, HeldRestore};
use crate::engines::EngineClient;
use crate::kubernetes::Deletion;
use crate::{LocalServer, host, rdma};

pub const PROCESSES_TIMEOUT: Duration = Duration::from_secs(5);
/// The command could not be run, or `ssh` could not connect.
const SHELL_FAILURES: [i32; 3] = [126, 127, 255];

pub struct Watched {
    pub name: String,
    pub url: String,
    pub engine: EngineClient,
    pub check_timeout: Duration,
    pub check_command: Option<String>,
    pub starting_command: Option<String>,
    pub place: Place,
    /// Whether to count queue pairs, and on which device if not on all.
    pub rdma: Option<Option<String>>,
    pub restorer: Option<Restorer>,
    /// A pod's namespace and name, for its commands.
    pub pod: [String; 2],
}

/// Where a server runs, which decides whether we can see it start.
pub enum Place {
    ThisHost(LocalServer),
    Pod,
    Elsewhere,
}

pub enum Restorer {
    Command(String),
    DeletePod(Box<Deletion>),
}

pub enum PendingRestore {
    Command(HeldRestore),
    Deletion(Box<Deletion>),
}

impl HeldCommand for PendingRestore {
    fn process(&self) -> String {
        match self {
            Self::Command(command) => command.process(),
            Self::Deletion(_) => host::process_name(std::process::id() as i32),
        }
    }

    async fn run(self, permit: Permit<Restore>) -> CommandReport {
        match self {
            Self::Command(command) => command.run(permit).await,
            Self::Deletion(deletion) => deletion.run(permit).await,
        }
    }
}

impl Watched {
    fn environment<'a>(
        name: &'a str,
        url: &'a str,
        pod: &'a [String; 2],
    ) -> Vec<(&'a str, &'a str)> {
        let pod = ["WATTCHDOG_NAMESPACE", "WATTCHDOG_POD"]
            .into_iter()
            .zip(pod.iter().map(String::as_str));
        let variables = [("WATTCHDOG_SUBJECT", name), ("WATTCHDOG_URL", url)];
        variables
            .into_iter()
            .chain(pod.filter(|(_, value)| !value.is_empty()))
            .collect()
    }

    /// By its settings, and by its answers so far.
    pub fn sight(&self) -> Vec<Sight> {
        let startup = match &self.place {
            _ if self.starting_command.is_some() => Sight::StartingCommand,
            Place::ThisHost(server) if server.is_visible() != Some(false) => Sight::Process,
            Place::Pod => Sight::Pod,
            Place::ThisHost(_) | Place::Elsewhere => Sight::NoProcess,
        };
        let mut sight = self.engine.sight();
        sight.push(startup);
        sight.sort();
        sight
    }

    async fn find_listener(&mut self) {
        if let Place::ThisHost(server) = &mut self.place {
            // It is looked for again at the next check.
            let _ = timeout(PROCESSES_TIMEOUT, server.find_listener()).await;
            self.engine.known_idle_timer = server.idle_timer();
        }
    }

    /// The error is how the starting command failed to say anything.
    async fn ask_if_starting(&self, route: &Route) -> Result<Option<Startup>, String> {
        let Some(command) = self.starting_command.as_ref().filter(|_| route.is_closed()) else {
            return Ok(None);
        };
        let environment = Self::environment(&self.name, &self.url, &self.pod);
        match commands::check(command, &environment, self.check_timeout).await {
            (CommandEnd::Exited(0), _) => Ok(Some(Startup::SaysStarting)),
            (CommandEnd::Exited(code), _) if !SHELL_FAILURES.contains(&code) => {
                Ok(Some(Startup::Gone))
            }
            (end, output) => Err(commands::failure("the starting command", &end, &output)),
        }
    }

    async fn look_for_startup(&mut self, route: &Route, check: Check) -> Startup {
        match &mut self.place {
            Place::ThisHost(server) => {
                let search = server.startup(&self.url, route, check.new_process_since);
                timeout(PROCESSES_TIMEOUT, search)
                    .await
                    .unwrap_or(Startup::NotSeenYet)
            }
            Place::Pod => Startup::Pod,
            Place::Elsewhere => Startup::Unknown,
        }
    }
}

impl Server for Watched {
    type Command = PendingRestore;

    fn recall(&mut self, identity: &Identity) {
        self.engine.recall(identity);
    }

    async fn check(&mut self, check: Check) -> Observation {
        let queue_pairs = async {
            Some(rdma::queue_pairs(self.rdma.as_ref()?.as_deref(), self.check_timeout).await)
        };
        let command = self
            .check_command
            .as_ref()
            .map(|command| (command, Self::environment(&self.name, &self.url, &self.pod)));
        let command_failure = async {
            let (command, environment) = command?;
            let (end, output) = commands::check(command, &environment, self.check_timeout).await;
            (end != CommandEnd::Exited(0))
                .then(|| commands::failure("the check command", &end, &output))
        };
        let (mut observation, queue_pairs, mut command_failure) =
            tokio::join!(self.engine.check(check), queue_pairs, command_failure);
        if observation.route == Route::Answers {
            Box::pin(self.find_listener()).await;
            if observation.identity.is_some() {
                observation.sight = self.sight();
            }
        } else if !matches!(observation.route, Route::Failed(_)) {
            let answer = Box::pin(self.ask_if_starting(&observation.route)).await;
            observation.startup = match answer {
                Ok(Some(startup)) => startup,
                _ => Box::pin(self.look_for_startup(&observation.route, check)).await,
            };
            command_failure = answer.err().or(command_failure);
        }
        Observation {
            queue_pairs,
            command_failure,
            ..observation
        }
    }

    async fn probe(&mut self, probe: Probe) -> ProbeReport {
        self.engine.probe(probe).await
    }

    fn hold_restore(&mut self, reason: &str) -> Result<PendingRestore, String> {
        let restorer = self
            .restorer
            .as_ref()
            .ok_or("there is no restore command")?;
        self.engine.expect_restart();
        let command = match restorer {
            Restorer::DeletePod(deletion) => return Ok(PendingRestore::Deletion(deletion.clone())),
            Restorer::Command(command) => command,
        };
        // The reason quotes the server, and a NUL in it would keep the command from starting.
        let reason = wattchdog_text::display::inert(reason);
        let mut environment = Self::environment(&self.name, &self.url, &self.pod);
        environment.push(("WATTCHDOG_REASON", &reason));
        HeldRestore::new(command, &environment)
            .map(PendingRestore::Command)
            .map_err(|error| error.to_string())
    }
}
