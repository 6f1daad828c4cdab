//! Orders for a watched server.

use std::time::{Duration, Instant};

use wattchdog_adapters::host;
use wattchdog_report::Exit;
use wattchdog_runtime::AdminStore;
use wattchdog_runtime::journal::{RESTORE_REFUSED, RESTORE_STARTED};
use wattchdog_runtime::store::{Page, Watcher};

use super::stand_downs::some_names;
use super::{Operator, OrderError, Result};
use crate::error::Error;

const POLL: Duration = Duration::from_millis(100);
/// A watcher that is in the middle of a probe takes the request up after that.
const PATIENCE: Duration = Duration::from_secs(20);

fn refusal(why: String) -> OrderError {
    OrderError::Conflict(Error::new(why).exit(Exit::Bad))
}

impl Operator<'_> {
    pub async fn unknown_subject(&self, name: &str) -> Error {
        let help = some_names(&self.store.subjects(None).await.unwrap_or_default());
        Error::new(format!(
            "the store {} has no subject {name:?}",
            self.store_name
        ))
        .help(help)
    }

    /// Takes a server that nobody watches, or a gate that does not run, off the list.
    pub async fn forget(&self, name: &str) -> Result<()> {
        let store = self.store;
        if store.forget(host::now(), name, &self.by).await? || store.forget_gate(name).await? > 0 {
            return Ok(());
        }
        let is_gate = store
            .gates(Some(""))
            .await?
            .iter()
            .any(|gate| gate.name == name);
        if !is_gate && store.subjects(Some(name)).await?.is_empty() {
            return Err(OrderError::NotFound(self.unknown_subject(name).await));
        }
        let error = Error::new(format!("{name} is being watched")).help("stop its watcher first");
        Err(OrderError::Conflict(error.exit(Exit::Bad)))
    }

    /// Asks the server's running watcher for a restore, and waits for its answer. Returns whether the restore has begun.
    pub async fn begin_restore(&self, name: &str) -> Result<bool> {
        let Some(server) = self.store.subjects(Some(name)).await?.pop() else {
            return Err(OrderError::NotFound(self.unknown_subject(name).await));
        };
        if !matches!(server.watcher, Watcher::Running(_)) {
            return Err(refusal(format!("nothing is watching {name}")));
        }
        if !server.may_restore {
            return Err(refusal(format!("{name} has no restore command")));
        }
        if server.snapshot.state == wattchdog_control::sentinel::State::Restoring {
            return Err(refusal(format!("a restore of {name} is under way already")));
        }
        let by = match self.reason() {
            Some(reason) => format!("{} (reason: {reason})", self.by),
            None => self.by.clone(),
        };
        let after = self.store.ask_restore(host::now(), name, &by).await?;
        let asked = Instant::now();
        while asked.elapsed() < PATIENCE {
            tokio::time::sleep(POLL).await;
            for (_, record) in self
                .store
                .journal(
                    name,
                    Page {
                        after,
                        limit: 1000,
                        routine: false,
                    },
                )
                .await?
            {
                match record.kind.as_str() {
                    RESTORE_STARTED => return Ok(true),
                    RESTORE_REFUSED if record.text("by").is_some() => {
                        return Err(refusal(record.message));
                    }
                    _ => {}
                }
            }
        }
        Ok(false)
    }
}
