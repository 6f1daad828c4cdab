//! What checks and probes can tell us. "Could not look" is always a value of its own.

use std::time::Duration;

use strum::{EnumString, IntoStaticStr};
use wattchdog_health::checks::CommandEnd;

use crate::sight::Sight;

/// One round of the checks that touch no GPU.
#[derive(Clone, Debug, PartialEq)]
pub struct Observation {
    pub route: Route,
    pub counters: Reading,
    /// `None` if the engine did not say.
    pub sleep: Option<Sleep>,
    /// This engine loads a sleeping model for any request, where others hold the request.
    pub wakes: bool,
    /// `None` if this check could not tell.
    pub idle_timer: Option<IdleTimer>,
    /// It is looked for only while the route is closed or not ready.
    pub startup: Startup,
    pub identity: Option<Identity>,
    /// Empty until the server has answered.
    pub sight: Vec<Sight>,
    /// `None` where no number is expected; an error where the kernel could not be asked.
    pub queue_pairs: Option<Result<u64, String>>,
    /// How the user's own check failed, if it did.
    pub command_failure: Option<String>,
}

impl Observation {
    /// What is seen of a server when only its route and counters are.
    pub fn of(route: Route, counters: Reading) -> Self {
        Self {
            route,
            counters,
            sleep: None,
            wakes: false,
            idle_timer: None,
            startup: Startup::Unknown,
            identity: None,
            sight: Vec::new(),
            queue_pairs: None,
            command_failure: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    Awake,
    /// It went to sleep by its own timer, and any request wakes it.
    Idle,
    /// It is not loaded, and loading it could put another model out.
    Unloaded,
    /// Somebody paused it, stopped it or put it to sleep.
    OnPurpose,
}

/// Whether a server falls asleep after a time without requests. Our probes count as requests, and
/// so does reading its counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IdleTimer {
    #[default]
    None,
    /// The engine can have one, and does not say.
    Possible,
    /// The user says that it has one.
    Declared,
    Known(Duration),
}

/// What there is behind a port that does not answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Startup {
    #[default]
    Unknown,
    /// We would see a new server, and the look did not end in time.
    NotSeenYet,
    /// We would see a new server, and there is none.
    Gone,
    /// A process that is newer than the server's last answer.
    Process {
        age: Duration,
        /// What it and its children hold in memory, and have read from and written to disk.
        loaded_bytes: u64,
    },
    /// A running pod. Each restart of a container makes it a new subject.
    Pod,
    /// The user's command says so.
    SaysStarting,
}

/// The answer to a TCP connect and the engine's free route.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    Answers,
    /// Loading or warming up, by the engine's own word.
    NotReady(String),
    /// The same words, from an engine that also says them once it has failed a health check.
    NotReadyOrUnhealthy(String),
    /// Nothing listens.
    Refused(String),
    /// The host is unreachable, or what has the port finds no server behind it.
    NoServer(String),
    /// A server is there, and hangs or gives an error.
    Failed(String),
}

impl Route {
    /// A server that loads behind a closed port looks like this.
    pub fn is_closed(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::NoServer(_))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reading {
    Read(Counters),
    /// This server publishes none.
    Absent,
    /// Not asked for, since asking could wake the model.
    Skipped,
    /// The page hangs, as llama.cpp's does on a zombie and during a long prefill.
    Silent,
    /// The page failed, or was too large.
    Broken(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counters {
    pub lanes: Vec<Lane>,
    /// When the server's process started, on its own clock.
    pub started: Option<f64>,
    pub grain: Grain,
    /// What has reached clients, where progress is counted at an earlier stage that can outlive it.
    pub delivered: Option<f64>,
    /// `None` if the engine does not count how its requests end.
    pub finished: Option<Finished>,
}

/// How many requests have ended in each way. Those that their clients gave up on are in neither count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Finished {
    pub succeeded: f64,
    pub failed: f64,
}

/// What makes a progress counter move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grain {
    #[default]
    Tokens,
    /// It stands still during a long request.
    Requests,
    /// It may move on a dead engine that has clients.
    Arrivals,
}

/// One engine behind the port. Data-parallel servers have several, and a sum would let a live
/// one hide a stuck one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lane {
    pub key: String,
    /// Of a data-parallel rank that has siblings: the number by which a request can ask for it.
    pub rank: Option<u32>,
    pub progress: f64,
    /// Requests running or queued.
    pub demand: f64,
    pub queued: f64,
    /// A gauge that changes while the engine works, even in a prefill, such as the use of its cache.
    pub activity: f64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub engine: String,
    pub model: Option<String>,
}

/// One real completion.
#[derive(Clone, Debug, PartialEq)]
pub struct ProbeReport {
    pub outcome: Outcome,
    /// The model that was asked for.
    pub model: Option<String>,
    /// The most that this probe can add to the progress counters.
    pub own_progress: f64,
    /// Those of the ranks that were asked for which did not pass.
    pub failed_ranks: Vec<u32>,
    /// The engine itself has said that it is dead, which no wrong setting of ours makes it do.
    pub is_admitted: bool,
    pub took: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// `tokens` is `None` for replies that carry no count, such as an embedding.
    Passed {
        tokens: Option<u64>,
    },
    Failed(Fault, String),
    Loading(String),
    /// The engine itself says that it has no room for the request.
    QueueFull(String),
    Blind(Blindness, String),
}

/// How a server failed a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Fault {
    /// Connected, then no reply in time.
    Timeout,
    /// No answer to the connect itself.
    ConnectTimeout,
    /// A gateway gave up waiting for the engine behind it.
    GatewayTimeout,
    /// Refused, reset or unreachable.
    Connection,
    ServerError,
    ErrorInReply,
    NoTokens,
    /// The reply began and never ended, or was cut.
    Unfinished,
    /// A 200 that is not a completion.
    Unreadable,
    WrongAnswer,
    LoadingTooLong,
    /// The engine's queue is full, and its counters stand still.
    QueueStuck,
}

/// Why a probe says nothing about the server. None of these ever leads to a restore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumString, IntoStaticStr)]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Blindness {
    KeyRejected,
    /// The model, path or body.
    RequestRejected,
    Overloaded,
    Certificate,
    Dns,
    /// Our own sockets, files or settings.
    OurSide,
    /// A cache answered in the engine's place.
    Cached,
    /// A failure that a wrong setting would cause too, from a probe that has never passed.
    NeverPassed,
    /// A data-parallel rank seems stuck, and our probes do not get to it.
    RankUnreached,
    /// Tokens are being made, and there is reason to doubt that any request succeeds.
    FailsUnderTraffic,
}

/// How a restore command ended. Success here is not yet a recovery.
#[derive(Clone, Debug, PartialEq)]
pub struct CommandReport {
    pub end: CommandEnd,
    pub output: String,
    /// The file that a process left running still writes to.
    pub output_file: Option<String>,
    pub took: Duration,
}
