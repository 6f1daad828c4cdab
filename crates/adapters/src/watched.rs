//! A real server as the runtime sees it: its engine, the host's checks and the restore command.

use std::time::Duration;

use wattchdog_control::evidence::{CommandEnd, Identity, Observation, ProbeReport};
use wattchdog_control::sentinel::Check;
use wattchdog_runtime::Server;

use crate::commands::{self, HeldRestore};
use crate::engines::EngineClient;
use crate::rdma;

pub struct Watched {
    pub name: String,
    pub url: String,
    pub engine: EngineClient,
    pub check_timeout: Duration,
    pub check_command: Option<String>,
    /// Whether to count queue pairs, and on which device if not on all.
    pub rdma: Option<Option<String>>,
    pub restore_command: Option<String>,
}

impl Server for Watched {
    type Command = HeldRestore;

    fn recall(&mut self, identity: &Identity) {
        self.engine.recall(identity);
    }

    async fn check(&mut self, check: Check) -> Observation {
        let queue_pairs =
            async { Some(rdma::queue_pairs(self.rdma.as_ref()?.as_deref(), self.check_timeout).await) };
        let command_failure = async {
            let environment = [("WATTCHDOG_SUBJECT", &*self.name), ("WATTCHDOG_URL", &*self.url)];
            let (end, output) =
                commands::check(self.check_command.as_ref()?, &environment, self.check_timeout).await;
            (end != CommandEnd::Exited(0)).then(|| commands::failure("the check command", &end, &output))
        };
        let (observation, queue_pairs, command_failure) =
            tokio::join!(self.engine.check(check), queue_pairs, command_failure);
        Observation { queue_pairs, command_failure, ..observation }
    }

    async fn probe(&mut self) -> ProbeReport {
        self.engine.probe().await
    }

    fn hold_restore(&mut self, reason: &str) -> Result<HeldRestore, String> {
        let command = self.restore_command.as_ref().ok_or("there is no restore command")?;
        // The reason quotes the server, and a NUL in it would keep the command from starting.
        let reason = wattchdog_text::display::inert(reason);
        let environment = [
            ("WATTCHDOG_SUBJECT", &*self.name),
            ("WATTCHDOG_URL", &*self.url),
            ("WATTCHDOG_REASON", &*reason),
        ];
        self.engine.expect_restart();
        HeldRestore::new(command, &environment).map_err(|error| error.to_string())
    }
}
