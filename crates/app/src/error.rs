//! What a command or a job fails with.

use wattchdog_adapters::secrets::scrub;
use wattchdog_energy::Fault;
use wattchdog_report::Exit;
use wattchdog_runtime::store::StoreError;

pub type Result<T> = std::result::Result<T, Error>;

/// What went wrong, and what the reader can do next.
#[derive(Debug)]
pub struct Error {
    message: String,
    help: Option<String>,
    pub exit: Exit,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: None,
            exit: Exit::Unusable,
        }
    }

    pub fn no_cluster(who: &str, why: &str) -> Self {
        Self::new(format!("{who} cannot find its cluster: {why}"))
            .help("set KUBECONFIG, or run it in a Pod that has a service account")
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self {
            help: Some(help.into()),
            ..self
        }
    }

    /// Puts what it means for the reader before the cause.
    pub fn meaning(self, meaning: &str) -> Self {
        Self {
            message: format!("{meaning}: {}", self.message),
            ..self
        }
    }

    pub fn message(&self) -> &str {
        &self.message
    }

    pub fn advice(&self) -> Option<&str> {
        self.help.as_deref()
    }

    pub fn exit(self, exit: Exit) -> Self {
        Self { exit, ..self }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self {
            help: fault.advice().map(String::from),
            ..Self::new(fault.to_string())
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        Self::new(format!("the store failed: {}", scrub(&error.to_string())))
            .exit(Exit::CouldNotTell)
    }
}
